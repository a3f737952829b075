// One fast-ingest batch (ADR-50). It has one run in the log at a time, so that where gaps are forbidden nothing is
// stored after a message that was refused.
import type { Message } from "../../../routing/message.js";
import { type Content, copyOf, sizeOf } from "../../../support/headers.js";
import type { Receipt } from "./runs.js";
import { Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { OVERLOADED } from "../../machine/refusals.js";
import { Queue } from "../../../support/queue.js";
import { HELD_BYTES_MAX, HELD_OVERHEAD_BYTES, type PublishingContext } from "./context.js";
import type { FastReply } from "./fast-reply.js";

const RUN_BYTES_MAX = 4 * 1024 * 1024;
/** What all of a node's fast publishers together are told to send for one ack each. They send two or three times it. */
const FLOW_BYTES = 32 * 1024 * 1024;

interface Item {
  readonly place: number;
  readonly reply: string;
  readonly message: Content;
}

export class FastBatch {
  readonly id: string;
  readonly #terms: FastReply;
  readonly #waiting = new Queue<Item>();
  #received = 0;
  #receivedCount = 0;
  #receivedBytes = 0;
  /** The place of the last message that is stored, or where gaps are allowed, judged. */
  #settled = 0;
  #lastReceipt: Receipt = { sequence: 0, duplicate: false, value: undefined };
  #acked = 0;
  #flow = 1;
  /** Where the final ack goes, once the batch takes no more. */
  #finalReply: string | undefined;
  #busy = false;
  #closed = false;

  constructor(
    private readonly context: PublishingContext,
    terms: FastReply,
    private readonly onClosed: () => void,
  ) {
    this.id = terms.id;
    this.#terms = terms;
  }

  /** It is waiting for the stream, and not the stream for its publisher. */
  get busy(): boolean {
    return this.#busy;
  }

  take({ place, operation }: FastReply, message: Message): void {
    const { reply } = message;
    if (this.#finalReply !== undefined) return;
    const isFirst = this.#received === 0;
    const expected = operation === "ping" ? this.#received : this.#received + 1;
    // A ping that is behind says nothing, but a message that goes back would be stored twice.
    if (place > expected || (place < expected && operation !== "ping")) {
      const seq = operation === "ping" ? place + 1 : place;
      this.#tell(reply, { type: "gap", last_seq: this.#received + 1, seq });
      if (!this.#terms.allowsGaps || place < expected) return this.#finish(reply);
      this.#received = operation === "ping" ? place : place - 1;
    }
    if (operation === "end") return this.#finish(reply);
    if (operation !== "ping") this.#hold(place, message);
    if (operation === "commit") this.#finish(reply);
    // What was skipped will never be judged, and a publisher that waits to hear of it would wait for ever.
    else if (operation === "ping") this.#acknowledge(reply, this.#isBehind() ? this.#received : this.#acked);
    else if (isFirst) this.#acknowledge(reply, place - 1);
  }

  /** Drops what has not been given to the stream. */
  close(): void {
    if (this.#closed) return;
    this.#closed = true;
    while (this.#shift() !== undefined);
    this.onClosed();
  }

  #isBehind(): boolean {
    return !this.#busy && this.#received - this.#acked >= this.#flow;
  }

  #hold(place: number, message: Message): void {
    const { totals } = this.context;
    const { reply } = message;
    const bytes = sizeOf(message) + HELD_OVERHEAD_BYTES;
    this.#received = place;
    if (totals.heldBytes + bytes > HELD_BYTES_MAX) {
      this.#tellRefusal(reply, place, OVERLOADED);
      if (!this.#terms.allowsGaps) this.#finish(reply);
      return;
    }
    this.#receivedCount++;
    this.#receivedBytes += bytes;
    totals.heldBytes += bytes;
    this.#waiting.push({ place, reply, message: copyOf(message) });
    this.#wake();
  }

  #shift(): Item | undefined {
    const item = this.#waiting.shift();
    if (item !== undefined) this.context.totals.heldBytes -= sizeOf(item.message) + HELD_OVERHEAD_BYTES;
    return item;
  }

  #finish(reply: string): void {
    this.#finalReply ??= reply;
    this.#wake();
  }

  /** After this turn, so that messages that arrive together share a run. */
  #wake(): void {
    if (this.#busy) return;
    this.#busy = true;
    this.context.clock.defer(() => this.#proceed());
  }

  #proceed(): void {
    if (this.#closed) return;
    const items: Item[] = [];
    for (let bytes = 0; bytes < RUN_BYTES_MAX && this.#waiting.peek() !== undefined;) {
      items.push(this.#shift()!);
      bytes += sizeOf(items.at(-1)!.message);
    }
    this.#busy = items.length > 0;
    if (!this.#busy) return this.#finalReply === undefined ? undefined : this.#conclude(this.#finalReply);
    const mode = this.#terms.allowsGaps ? "each" : "prefix";
    this.context.stream.publishRun({ mode, messages: items.map(({ message }) => message) }, (verdicts) => {
      for (const [at, verdict] of verdicts.entries()) if (!this.#closed) this.#settle(items[at]!, verdict);
      this.context.clock.defer(() => this.#proceed());
    });
  }

  #settle({ place, reply }: Item, verdict: Receipt | Refusal): void {
    const { allowsGaps } = this.#terms;
    const isLast = reply === this.#finalReply;
    if (verdict instanceof Refusal) {
      // There is no count to give if nothing was stored, or it is not known what was.
      if (verdict === UNAVAILABLE || (place === 1 && (isLast || !allowsGaps))) {
        if (!allowsGaps || this.#finalReply !== undefined)
          this.context.refuse(this.#finalReply ?? reply, verdict);
        return this.close();
      }
      this.#tellRefusal(reply, place, verdict);
      if (isLast) this.#received = place - 1;
      if (!allowsGaps) return this.#conclude(reply);
    } else this.#lastReceipt = verdict;
    this.#settled = place;
    if (!isLast && place - this.#acked >= this.#flow) this.#acknowledge(reply, place);
  }

  #conclude(reply: string): void {
    const count = this.#terms.allowsGaps ? this.#received : this.#settled;
    this.context.confirm(reply, { ...this.#lastReceipt, duplicate: false }, { id: this.id, count });
    this.close();
  }

  #acknowledge(reply: string, place: number): void {
    const messageBytes = this.#receivedBytes / this.#receivedCount || HELD_OVERHEAD_BYTES;
    const share = Math.floor(FLOW_BYTES / this.context.totals.fast / messageBytes);
    const wanted = this.context.stream.congested ? Math.min(share, this.#flow >> 1) : share;
    // A ping must not change the terms of an ack that is on its way.
    if (place > this.#acked || this.#receivedCount <= 1)
      this.#flow = Math.max(1, Math.min(this.#terms.flowMax, wanted));
    this.#acked = place;
    this.#tell(reply, { type: "ack", seq: place, msgs: this.#flow });
  }

  #tellRefusal(reply: string, seq: number, { status, code, description }: Refusal): void {
    this.#tell(reply, { type: "err", seq, error: { code: status, err_code: code, description } });
  }

  #tell(reply: string, notice: object): void {
    this.context.send(reply, JSON.stringify(notice));
  }
}
