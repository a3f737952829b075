// A push consumer that a user made to read from, as a watch of a bucket is, stands for a request that never ends. It is
// deleted when that user may no longer make it.
import { z } from "zod";
import type { IsRevoked, Requester } from "../../routing/message.js";
import { isOrderedPush } from "../machine/config.js";
import type { ApiContext, ApiRequest } from "./endpoint.js";
import { ENDPOINTS } from "./endpoints.js";
import { describeFailure } from "./errors.js";
import { handleOnLeader } from "./forwarded.js";

const SWEEP_COUNT_MIN = 256;
/** A client may subscribe only after it has made its consumer. */
const SUBSCRIBE_WAIT_MS = 10_000;
const NO_PAYLOAD = Buffer.alloc(0);

const created = z.object({
  name: z.string(),
  config: z.looseObject({ deliver_subject: z.string(), durable_name: z.undefined().optional() }),
});

interface Ephemeral {
  readonly stream: string;
  readonly consumer: string;
  readonly target: string;
  readonly isOrdered: boolean;
  readonly requester: Requester;
  readonly createdAtMs: number;
}

/** Those that this node's clients have made in one account. */
export class EphemeralConsumers {
  readonly close: () => void;
  /** By the names of the stream and the consumer. */
  readonly #all = new Map<string, Ephemeral>();
  #sweepCount = SWEEP_COUNT_MIN;

  constructor(private readonly context: ApiContext) {
    this.close = context.router.watchRevocations((isRevoked) => this.#deleteRevoked(isRevoked));
  }

  /** `response` is the JSON that answered a request to create a consumer. */
  note({ stream, requester }: ApiRequest, response: string): void {
    if (!requester?.user || !response.includes('"deliver_subject"')) return;
    const { data } = created.safeParse(JSON.parse(response));
    if (data === undefined) return;
    const createdAtMs = this.context.platform.clock.monotonicMs();
    if (this.#all.size >= this.#sweepCount) this.#sweep(createdAtMs);
    const { name: consumer, config } = data;
    this.#all.set(`${stream} ${consumer}`, {
      stream,
      consumer,
      target: config.deliver_subject,
      isOrdered: isOrderedPush(config),
      requester,
      createdAtMs,
    });
  }

  #deleteRevoked(isRevoked: IsRevoked): void {
    for (const [key, each] of this.#all) {
      if (!isRevoked(each.requester)) continue;
      this.#all.delete(key);
      // One that was made for others to read must outlast its maker's rights. Only this node's readers can be told
      // apart, but a client makes an ordered consumer for itself alone.
      const readers = this.context.router.subscribers(each.target);
      if (each.isOrdered || readers.some(({ endpoint }) => endpoint?.user === each.requester.user))
        void this.#delete(each);
    }
  }

  async #delete({ stream, consumer }: Ephemeral): Promise<void> {
    const endpoint = ENDPOINTS.find(({ response }) => response === "consumer_delete")!;
    try {
      await handleOnLeader(this.context, endpoint, { stream, consumer, filter: "", payload: NO_PAYLOAD });
    } catch (error) {
      this.context.logger.error(
        `Could not delete consumer ${stream} > ${consumer}: ${describeFailure(error)}`,
      );
    }
  }

  /** There is no timer: those that nobody reads are swept out as others come. */
  #sweep(nowMs: number): void {
    for (const [key, { target, createdAtMs }] of this.#all)
      if (createdAtMs + SUBSCRIBE_WAIT_MS < nowMs && !this.context.router.hasInterest(target))
        this.#all.delete(key);
    this.#sweepCount = Math.max(SWEEP_COUNT_MIN, this.#all.size * 2);
  }
}
