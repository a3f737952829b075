// Takes publishes to their channels' streams, in the order that they came.
import type { Allocation } from "../../platform/budget.js";
import type { Timer } from "../../platform/clock.js";
import type { Endpoint, Message } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { Queue } from "../../support/queue.js";
import { type Context, listenAsClient, messageOf, newId, sendToClient } from "./context.js";
import type { Channels } from "./channels.js";
import {
  describeStanError,
  SERVER_ERROR,
  StreamingError,
  TOO_MANY_REQUESTS,
  STORE_UNAVAILABLE,
} from "./errors.js";
import { readAnswer } from "./jetstream-client.js";
import { isInbox, ownSubject, channelSubject } from "./names.js";
import { encodePublishAck } from "./wire.js";

const WAITING_BYTES_MAX = 128 * 1024 * 1024;
/** Charged for each waiting publish, so that one limit bounds their number too. */
const OVERHEAD_BYTES = 256;
const WAIT_MS_MAX = 10_000;
const LOOK_AGAIN_MS = 50;

export interface StanPublish {
  readonly channel: string;
  readonly data: Buffer;
  /** From `Receipts`. */
  readonly receipt: string;
  /** Held back while the stream is congested. */
  readonly origin: Endpoint | undefined;
}

/** The publishes for a channel whose stream is being created or has no leader. */
interface Line {
  readonly waiting: Queue<StanPublish & { readonly deadlineMs: number }>;
  timer: Timer | undefined;
}

export class Publishing {
  readonly #lines = new Map<string, Line>();
  readonly #waiting: Allocation;

  constructor(
    private readonly context: Context,
    private readonly channels: Channels,
    private readonly receipts: Receipts,
  ) {
    this.#waiting = context.platform.budget.allocation("publishes");
  }

  publish(publish: StanPublish): void {
    const { channel, data, receipt } = publish;
    const known = this.#lines.get(channel);
    if (!known && this.#send(publish)) return;
    if (this.#waiting.bytes + costOf(publish) > this.context.platform.budget.share(8, WAITING_BYTES_MAX))
      return this.receipts.answer(receipt, TOO_MANY_REQUESTS);
    this.#waiting.draw(costOf(publish));
    const line: Line = known ?? { waiting: new Queue(), timer: undefined };
    const deadlineMs = this.context.platform.clock.monotonicMs() + WAIT_MS_MAX;
    line.waiting.push({ ...publish, data: Buffer.from(data), deadlineMs });
    if (known) return;
    this.#lines.set(channel, line);
    void this.#serve(channel, line);
  }

  close(): void {
    for (const [channel, line] of this.#lines) this.#refuseAll(channel, line, STORE_UNAVAILABLE);
  }

  /** False if no stream can have got it, so that sending it again cannot store it twice. */
  #send({ channel, data, receipt, origin }: StanPublish): boolean {
    if (!this.channels.isServed(channel)) return false;
    return this.context.account.router.publish(messageOf(channelSubject(channel), data, receipt, origin));
  }

  async #serve(channel: string, line: Line): Promise<void> {
    const { platform, logger } = this.context;
    try {
      await this.channels.ensure(channel);
    } catch (error) {
      if (error instanceof StreamingError) return this.#refuseAll(channel, line, error.message);
      logger.error(`Could not create channel ${JSON.stringify(channel)}: ${describeStanError(error)}`);
      return this.#refuseAll(channel, line, SERVER_ERROR);
    }
    for (let next = line.waiting.peek(); next; next = line.waiting.peek()) {
      if (!this.#send(next)) {
        if (platform.clock.monotonicMs() >= next.deadlineMs)
          return this.#refuseAll(channel, line, STORE_UNAVAILABLE);
        line.timer = platform.clock.after(LOOK_AGAIN_MS, () => void this.#serve(channel, line));
        return;
      }
      line.waiting.shift();
      this.#waiting.release(costOf(next));
    }
    this.#lines.delete(channel);
  }

  /** All of them, since storing the later ones would leave a gap in what a publisher sent. */
  #refuseAll(channel: string, line: Line, error: string): void {
    line.timer?.cancel();
    this.#lines.delete(channel);
    for (let next = line.waiting.shift(); next; next = line.waiting.shift()) {
      this.#waiting.release(costOf(next));
      this.receipts.answer(next.receipt, error);
    }
  }
}

function costOf({ data, receipt }: StanPublish): number {
  return data.length + receipt.length + OVERHEAD_BYTES;
}

// Turns a stream's answer to a publish into the client's ack. The reply subject carries all that this takes,
//   <prefix>.<guid in base64url>.<the client's reply subject>
// so nothing is remembered of a publish in flight, and nothing is left behind by one that gets no answer.

const GUID_BYTES_MAX = 256;
/** How a stream's confirmation begins, which spares parsing it. */
const STORED = '{"stream":';

/** It lasts as long as the server, so that what is in flight when another takes over is still acknowledged. */
export class Receipts {
  readonly close: () => void;
  readonly #router: Router;
  readonly #prefix: string;

  constructor(context: Context) {
    this.#router = context.account.router;
    this.#prefix = `${ownSubject("stored", newId(context))}.`;
    this.close = listenAsClient(this.#router, `${this.#prefix}*.>`, (message) => this.#onAnswer(message));
  }

  /** Empty if the client wants no ack, and undefined if it cannot be given one. */
  issue(guid: Buffer, reply: string): string | undefined {
    if (guid.length === 0 || guid.length > GUID_BYTES_MAX) return undefined;
    if (reply === "") return "";
    return isInbox(reply) ? `${this.#prefix}${guid.toString("base64url")}.${reply}` : undefined;
  }

  /** An empty error means stored. */
  answer(receipt: string, error: string): void {
    const dot = receipt.indexOf(".", this.#prefix.length);
    const reply = receipt.slice(dot + 1);
    if (dot < 0 || !isInbox(reply)) return;
    const guid = Buffer.from(receipt.slice(this.#prefix.length, dot), "base64url");
    sendToClient(this.#router, reply, encodePublishAck(guid, error));
  }

  #onAnswer(message: Message): void {
    const { subject, bytes, start, end } = message;
    if (bytes.toString("latin1", start, Math.min(start + STORED.length, end)) === STORED) {
      return this.answer(subject, "");
    }
    // Anything but a refusal is from some other subscriber, and says nothing of the stream.
    const answer = readAnswer(message);
    if (answer instanceof StreamingError && answer.code !== 0) this.answer(subject, answer.message);
  }
}
