// Takes publishes to their channels' streams, in the order that they came.
import type { Timer } from "../../platform/clock.js";
import type { Endpoint } from "../../routing/message.js";
import { Queue } from "../../support/queue.js";
import { messageOf } from "./bus.js";
import type { Channels } from "./channels.js";
import type { Context } from "./context.js";
import { describeError, INTERNAL_ERROR, StreamingError, TOO_MANY_REQUESTS, UNAVAILABLE } from "./errors.js";
import { subjectOf } from "./names.js";
import type { Receipts } from "./receipts.js";

const WAITING_BYTES_MAX = 128 * 1024 * 1024;
/** Charged for each waiting publish, so that one limit bounds their number too. */
const OVERHEAD_BYTES = 256;
const WAIT_MS_MAX = 10_000;
const LOOK_AGAIN_MS = 50;

export interface Publish {
  readonly channel: string;
  readonly data: Buffer;
  /** From `Receipts`. */
  readonly receipt: string;
  /** Held back while the stream is congested. */
  readonly origin: Endpoint | undefined;
}

/** The publishes for a channel whose stream is being created or has no leader. */
interface Line {
  readonly waiting: Queue<Publish & { readonly deadlineMs: number }>;
  timer: Timer | undefined;
}

export class Publishing {
  readonly #lines = new Map<string, Line>();
  #waitingBytes = 0;

  constructor(
    private readonly context: Context,
    private readonly channels: Channels,
    private readonly receipts: Receipts,
  ) {}

  publish(publish: Publish): void {
    const { channel, data, receipt } = publish;
    const known = this.#lines.get(channel);
    if (!known && this.#send(publish)) return;
    if (this.#waitingBytes + costOf(publish) > WAITING_BYTES_MAX)
      return this.receipts.answer(receipt, TOO_MANY_REQUESTS);
    this.#waitingBytes += costOf(publish);
    const line: Line = known ?? { waiting: new Queue(), timer: undefined };
    const deadlineMs = this.context.platform.clock.monotonicMs() + WAIT_MS_MAX;
    line.waiting.push({ ...publish, data: Buffer.from(data), deadlineMs });
    if (known) return;
    this.#lines.set(channel, line);
    void this.#serve(channel, line);
  }

  close(): void {
    for (const [channel, line] of this.#lines) this.#refuseAll(channel, line, UNAVAILABLE);
  }

  /** False if no stream can have got it, so that sending it again cannot store it twice. */
  #send({ channel, data, receipt, origin }: Publish): boolean {
    if (!this.channels.isServed(channel)) return false;
    return this.context.account.router.publish(messageOf(subjectOf(channel), data, receipt, origin));
  }

  async #serve(channel: string, line: Line): Promise<void> {
    const { platform, logger } = this.context;
    try {
      await this.channels.ensure(channel);
    } catch (error) {
      if (error instanceof StreamingError) return this.#refuseAll(channel, line, error.message);
      logger.error(`Could not create channel ${JSON.stringify(channel)}: ${describeError(error)}`);
      return this.#refuseAll(channel, line, INTERNAL_ERROR);
    }
    for (let next = line.waiting.peek(); next; next = line.waiting.peek()) {
      if (!this.#send(next)) {
        if (platform.clock.monotonicMs() >= next.deadlineMs)
          return this.#refuseAll(channel, line, UNAVAILABLE);
        line.timer = platform.clock.after(LOOK_AGAIN_MS, () => void this.#serve(channel, line));
        return;
      }
      line.waiting.shift();
      this.#waitingBytes -= costOf(next);
    }
    this.#lines.delete(channel);
  }

  /** All of them, since storing the later ones would leave a gap in what a publisher sent. */
  #refuseAll(channel: string, line: Line, error: string): void {
    line.timer?.cancel();
    this.#lines.delete(channel);
    for (let next = line.waiting.shift(); next; next = line.waiting.shift()) {
      this.#waitingBytes -= costOf(next);
      this.receipts.answer(next.receipt, error);
    }
  }
}

function costOf({ data, receipt }: Publish): number {
  return data.length + receipt.length + OVERHEAD_BYTES;
}
