// Takes publishes to their channels' streams, in the order that they came.
import type { Allocation } from "../../platform/budget.js";
import { type Endpoint, type Message, messageOf } from "../../routing/message.js";
import type { Router } from "../../routing/router.js";
import { Queue } from "../../support/queue.js";
import { type Context, type ServiceContext, listenAsClient, newId, sendToClient } from "./context.js";
import type { Channels } from "./channels.js";
import * as errors from "./errors.js";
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
type Line = Queue<StanPublish & { readonly deadlineMs: number }>;

export class Publishing {
  readonly #context: ServiceContext;
  readonly #channels: Channels;
  readonly #receipts: Receipts;
  readonly #lines = new Map<string, Line>();
  readonly #waiting: Allocation;

  constructor(context: ServiceContext, channels: Channels, receipts: Receipts) {
    this.#context = context;
    this.#channels = channels;
    this.#receipts = receipts;
    this.#waiting = context.platform.budget.allocation("publishes");
    context.tasks.stopped.add(() => {
      for (const [channel, line] of this.#lines) this.#refuseAll(channel, line, errors.STORE_UNAVAILABLE);
    });
  }

  publish(publish: StanPublish): void {
    const { channel, data, receipt } = publish;
    const known = this.#lines.get(channel);
    if (!known && this.#send(publish)) return;
    if (this.#waiting.bytes + costOf(publish) > this.#context.platform.budget.share(8, WAITING_BYTES_MAX))
      return this.#receipts.answer(receipt, errors.TOO_MANY_REQUESTS);
    this.#waiting.draw(costOf(publish));
    const line: Line = known ?? new Queue();
    const deadlineMs = this.#context.platform.clock.monotonicMs() + WAIT_MS_MAX;
    line.push({ ...publish, data: Buffer.from(data), deadlineMs });
    if (known) return;
    this.#lines.set(channel, line);
    void this.#serve(channel, line);
  }

  /** False if no stream can have got it, so that sending it again cannot store it twice. */
  #send({ channel, data, receipt, origin }: StanPublish): boolean {
    if (!this.#channels.isServed(channel)) return false;
    return this.#context.account.router.publish(messageOf(channelSubject(channel), data, receipt, origin));
  }

  async #serve(channel: string, line: Line): Promise<void> {
    const { platform, logger, tasks } = this.#context;
    try {
      await this.#channels.ensure(channel);
    } catch (error) {
      if (error instanceof errors.StreamingError) return this.#refuseAll(channel, line, error.message);
      logger.error(`Could not create channel ${JSON.stringify(channel)}: ${errors.describeStanError(error)}`);
      return this.#refuseAll(channel, line, errors.SERVER_ERROR);
    }
    for (let next = line.peek(); next; next = line.peek()) {
      if (!this.#send(next)) {
        if (platform.clock.monotonicMs() >= next.deadlineMs)
          return this.#refuseAll(channel, line, errors.STORE_UNAVAILABLE);
        return void tasks.after(LOOK_AGAIN_MS, () => void this.#serve(channel, line));
      }
      line.shift();
      this.#waiting.release(costOf(next));
    }
    this.#lines.delete(channel);
  }

  /** All of them, since storing the later ones would leave a gap in what a publisher sent. */
  #refuseAll(channel: string, line: Line, error: string): void {
    this.#lines.delete(channel);
    for (let next = line.shift(); next; next = line.shift()) {
      this.#waiting.release(costOf(next));
      this.#receipts.answer(next.receipt, error);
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
    if (answer instanceof errors.StreamingError && answer.code !== 0) this.answer(subject, answer.message);
  }
}
