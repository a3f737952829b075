// Batches as publishers see them: the protocols of atomic and fast batches, served by the stream's leader.
import type { BatchLimits } from "../../../config/jetstream-limits.js";
import type { Allocation, Budget } from "../../../platform/budget.js";
import type { Clock, Timer } from "../../../platform/clock.js";
import type { Message } from "../../../routing/message.js";
import { type Content, copyOf, headerOf, rewrite, sizeOf } from "../../../support/headers.js";
import { Queue } from "../../../support/queue.js";
import { errorView, Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import type { Advisories } from "../../advisories.js";
import type { Stream } from "../../leader/stream.js";
import { checkApiLevel } from "../../machine/publish.js";
import * as refusals from "../../machine/refusals.js";
import type { StoredAck } from "./machine.js";

const BATCH_ID_LENGTH_MAX = 64;
/** Bounds all the messages that a node holds for batches and has not given to their streams. */
const HELD_BYTES_MAX = 256 * 1024 * 1024;
/** What holding a message costs besides its bytes. */
const HELD_OVERHEAD_BYTES = 200;

/** What the open batches of all of a node's streams add up to. */
export class BatchTotals {
  atomic = 0;
  fast = 0;
  readonly held: Allocation;
  readonly heldBytesMax: number;

  constructor(
    public limits: BatchLimits,
    budget: Budget,
  ) {
    this.held = budget.allocation("batches");
    this.heldBytesMax = budget.share(8, HELD_BYTES_MAX);
  }
}

export interface BatchContext {
  readonly clock: Clock;
  readonly stream: Stream;
  readonly advisories: Advisories;
  readonly totals: BatchTotals;
  /** These three send nothing where no answer is wanted. */
  readonly send: (reply: string, text: string) => void;
  readonly confirm: (reply: string, receipt: StoredAck, batch?: { id: string; count: number }) => void;
  readonly refuse: (reply: string, refusal: Refusal) => void;
}

/** A stream's open batches by id, with one timer for all, set only while there are any. */
class OpenBatches<Batch> {
  readonly #entries = new Map<string, { readonly batch: Batch; activeMs: number }>();
  #timer: Timer | undefined;
  readonly #context: BatchContext;
  readonly #onIdle: (batch: Batch) => void;

  constructor(context: BatchContext, onIdle: (batch: Batch) => void) {
    this.#context = context;
    this.#onIdle = onIdle;
  }

  get size(): number {
    return this.#entries.size;
  }

  all(): Batch[] {
    return Array.from(this.#entries.values(), ({ batch }) => batch);
  }

  /** Counts as activity. */
  touch(id: string): Batch | undefined {
    const entry = this.#entries.get(id);
    if (entry !== undefined) entry.activeMs = this.#context.clock.monotonicMs();
    return entry?.batch;
  }

  add(id: string, batch: Batch): void {
    const { clock, totals } = this.#context;
    this.#entries.set(id, { batch, activeMs: clock.monotonicMs() });
    this.#timer ??= clock.after(totals.limits.idleMsMax, () => this.#sweep());
  }

  delete(id: string): void {
    this.#entries.delete(id);
    if (this.size > 0) return;
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  #sweep(): void {
    const { clock, totals } = this.#context;
    const nowMs = clock.monotonicMs();
    let oldestMs = nowMs;
    for (const { batch, activeMs } of this.#entries.values()) {
      if (activeMs + totals.limits.idleMsMax <= nowMs) this.#onIdle(batch);
      else oldestMs = Math.min(oldestMs, activeMs);
    }
    const waitMs = Math.max(1, oldestMs + totals.limits.idleMsMax - nowMs);
    this.#timer = this.size === 0 ? undefined : clock.after(waitMs, () => this.#sweep());
  }
}

// Gathers the messages of atomic batches (ADR-50) on the leader. Nothing enters the log before the commit, and then
// all of a batch does in one command, so no fault can leave a part of one.

const ATOMIC_PER_STREAM_MAX = 50;
const ATOMIC_PER_NODE_MAX = 1000;

type AbandonReason = "timeout" | "large" | "incomplete" | "unsupported";

interface AtomicBatch {
  readonly id: string;
  readonly messages: Content[];
  bytes: number;
}

type Fault = readonly [Refusal, AbandonReason];

export class AtomicBatches {
  readonly #open: OpenBatches<AtomicBatch>;
  readonly #context: BatchContext;

  constructor(context: BatchContext) {
    this.#context = context;
    this.#open = new OpenBatches(context, (batch) => this.#abandon(batch, "timeout"));
  }

  take(id: string, message: Message): void {
    const { refuse, send, totals } = this.#context;
    const { reply } = message;
    const { max_msg_size } = this.#context.stream.config;
    if (max_msg_size > 0 && message.end - message.start > max_msg_size)
      return refuse(reply, refusals.TOO_LARGE_FOR_STREAM);
    if (Buffer.byteLength(id) > BATCH_ID_LENGTH_MAX) return refuse(reply, refusals.ATOMIC_ID_INVALID);
    const place = headerOf(message, "Nats-Batch-Sequence") ?? "";
    if (!/^\d+$/.test(place)) return refuse(reply, refusals.ATOMIC_SEQUENCE_MISSING);
    const batch = this.#open.touch(id) ?? this.#begin(id, Number(place));
    if (batch instanceof Refusal) return refuse(reply, batch);

    const commit = headerOf(message, "Nats-Batch-Commit") || undefined;
    const fault = this.#check(batch, message, Number(place), commit);
    if (fault !== undefined) {
      this.#abandon(batch, fault[1]);
      return refuse(reply, fault[0]);
    }
    if (commit === "eob") {
      batch.messages.push(rewrite(batch.messages.pop()!, { set: { "Nats-Batch-Commit": "1" } }));
    } else {
      batch.messages.push(copyOf(message));
      batch.bytes += sizeOf(message) + HELD_OVERHEAD_BYTES;
      totals.held.draw(sizeOf(message) + HELD_OVERHEAD_BYTES);
    }
    if (commit === undefined) send(reply, "");
    else this.#commit(batch, reply);
  }

  /** The stream has stopped being served here, or no longer allows them. */
  abandonAll(): void {
    for (const batch of this.#open.all()) this.#abandon(batch, "incomplete");
  }

  #begin(id: string, place: number): AtomicBatch | Refusal {
    const { totals } = this.#context;
    if (place !== 1) return refusals.ATOMIC_INCOMPLETE;
    const { perStreamMax = ATOMIC_PER_STREAM_MAX, perNodeMax = ATOMIC_PER_NODE_MAX } = totals.limits;
    if (this.#open.size >= perStreamMax || totals.atomic >= perNodeMax) return refusals.ATOMIC_TOO_MANY;
    const batch = { id, messages: [], bytes: 0 };
    this.#open.add(id, batch);
    totals.atomic++;
    return batch;
  }

  #check(batch: AtomicBatch, message: Content, place: number, commit: string | undefined): Fault | undefined {
    const unmet = checkApiLevel(headerOf(message, "Nats-Required-Api-Level"));
    if (unmet !== undefined) return [unmet, "unsupported"];
    if (commit !== undefined && commit !== "1" && commit !== "eob")
      return [refusals.ATOMIC_COMMIT_INVALID, "incomplete"];
    if (place !== batch.messages.length + 1) return [refusals.ATOMIC_INCOMPLETE, "incomplete"];
    if (commit === "eob") return place === 1 ? [refusals.ATOMIC_INCOMPLETE, "incomplete"] : undefined;
    const { limits, held, heldBytesMax } = this.#context.totals;
    if (place > limits.messagesMax) return [refusals.atomicTooLarge(`${limits.messagesMax}`), "large"];
    const bytesMax = Math.min(this.#context.stream.log.tuning.atomicBatchBytesMax, heldBytesMax);
    if (batch.bytes + sizeOf(message) > bytesMax)
      return [refusals.atomicTooLarge(`${bytesMax} bytes`), "large"];
    const isFull = held.bytes + sizeOf(message) > heldBytesMax;
    return isFull ? [refusals.ATOMIC_TOO_MANY, "large"] : undefined;
  }

  #commit(batch: AtomicBatch, reply: string): void {
    const { stream, confirm, refuse } = this.#context;
    const { id, messages } = batch;
    this.#close(batch);
    stream.ingress.batches.submit({ mode: "atomic", messages }, (results) => {
      const last = results.at(-1)!;
      if (last instanceof Refusal) refuse(reply, last);
      else confirm(reply, last, { id, count: results.length });
    });
  }

  #abandon(batch: AtomicBatch, reason: AbandonReason): void {
    const { advisories, stream } = this.#context;
    this.#close(batch);
    advisories.batchAbandoned(stream.config.name, batch.id, reason);
  }

  #close({ id, bytes }: AtomicBatch): void {
    const { totals } = this.#context;
    this.#open.delete(id);
    totals.atomic--;
    totals.held.release(bytes);
  }
}

// A stream's fast-ingest batches (ADR-50): which may begin, and which a message belongs to.

const FAST_PER_STREAM_MAX = 1000;
const FAST_PER_NODE_MAX = 50_000;

export class FastBatches {
  readonly #open: OpenBatches<FastBatch>;
  /** Until then, a batch that is unknown here may be one that the last leader had open. */
  readonly #inheritsUntilMs: number;
  readonly #context: BatchContext;

  constructor(context: BatchContext) {
    this.#context = context;
    this.#open = new OpenBatches(context, (batch) => batch.busy || batch.close());
    this.#inheritsUntilMs = context.clock.monotonicMs() + context.totals.limits.idleMsMax;
  }

  take(message: Message): void {
    const { stream, refuse } = this.#context;
    if (stream.config.allow_batched !== true) return refuse(message.reply, refusals.FAST_DISABLED);
    const terms = parseFastReply(message.reply);
    if (terms === undefined) return refuse(message.reply, refusals.FAST_PATTERN_INVALID);
    const batch = this.#open.touch(terms.id) ?? this.#begin(terms);
    if (batch instanceof Refusal) refuse(message.reply, batch);
    else batch.take(terms, message);
  }

  closeAll(): void {
    for (const batch of this.#open.all()) batch.close();
  }

  #begin(terms: FastReply): FastBatch | Refusal {
    const { totals, clock, stream } = this.#context;
    const { id, place, operation, allowsGaps } = terms;
    if (Buffer.byteLength(id) > BATCH_ID_LENGTH_MAX) return refusals.FAST_ID_INVALID;
    const isNew = place === 1 && (operation === "start" || operation === "commit");
    const isInherited =
      allowsGaps && stream.config.num_replicas > 1 && clock.monotonicMs() < this.#inheritsUntilMs;
    if (!isNew && !isInherited) return refusals.FAST_ID_UNKNOWN;
    const { perStreamMax = FAST_PER_STREAM_MAX, perNodeMax = FAST_PER_NODE_MAX } = totals.limits;
    if (this.#open.size >= perStreamMax || totals.fast >= perNodeMax) return refusals.FAST_TOO_MANY;
    const batch = new FastBatch(this.#context, terms, () => {
      this.#open.delete(id);
      totals.fast--;
    });
    this.#open.add(id, batch);
    totals.fast++;
    return batch;
  }
}

// A fast batch is told by its reply subjects: <prefix>.<id>.<flow>.<ok or fail>.<place>.<operation>.$FI

const SUFFIX = ".$FI";
const SUFFIX_LAST = SUFFIX.charCodeAt(SUFFIX.length - 1);
const PATTERN = /\.([^.]+)\.(\d{1,15})\.(ok|fail)\.(\d{1,15})\.([0-4])\.\$FI$/;
const OPERATIONS = ["start", "append", "commit", "end", "ping"] as const;
const FLOW_DEFAULT = 10;
const FLOW_MAX = 0xffff;

interface FastReply {
  readonly id: string;
  /** The most messages that the publisher wants to one ack. */
  readonly flowMax: number;
  readonly allowsGaps: boolean;
  /** In the batch, from 1. A ping repeats the last. */
  readonly place: number;
  /** `commit` has a message to store, and `end` has none. */
  readonly operation: (typeof OPERATIONS)[number];
}

/** The look at one character spares nearly every publish the comparison. */
export function isFastReply(reply: string): boolean {
  return reply.charCodeAt(reply.length - 1) === SUFFIX_LAST && reply.endsWith(SUFFIX);
}

function parseFastReply(reply: string): FastReply | undefined {
  const [, id, flow, gaps, placeText, code] = PATTERN.exec(reply) ?? [];
  const operation = OPERATIONS[Number(code)];
  const place = Number(placeText);
  if (id === undefined || operation === undefined || place === 0) return undefined;
  if (
    (operation === "start" && place !== 1) ||
    ((operation === "append" || operation === "end") && place === 1)
  )
    return undefined;
  const flowMax = Math.min(Number(flow) || FLOW_DEFAULT, FLOW_MAX);
  return { id, flowMax, allowsGaps: gaps === "ok", place, operation };
}

// One fast-ingest batch (ADR-50). It has one slice in the log at a time, so that where gaps are forbidden nothing is
// stored after a message that was refused.

/** All of a node's fast publishers are told to send this part of what it may hold, for one ack each. They send further ahead. */
const FLOW_SHARE = 1 / 8;

interface Item {
  readonly place: number;
  readonly reply: string;
  readonly message: Content;
}

class FastBatch {
  /** It is waiting for the stream, and not the stream for its publisher. */
  busy = false;
  readonly #terms: FastReply;
  readonly #waiting = new Queue<Item>();
  #received = 0;
  #receivedCount = 0;
  #receivedBytes = 0;
  /** The place of the last message that is stored, or where gaps are allowed, judged. */
  #settled = 0;
  #lastReceipt: StoredAck = { sequence: 0, duplicate: false, value: undefined };
  #acked = 0;
  #flow = 1;
  /** Where the final ack goes, once the batch takes no more. */
  #finalReply: string | undefined;
  #closed = false;
  readonly #context: BatchContext;
  readonly #onClosed: () => void;

  constructor(context: BatchContext, terms: FastReply, onClosed: () => void) {
    this.#context = context;
    this.#onClosed = onClosed;
    this.#terms = terms;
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
    this.#onClosed();
  }

  #isBehind(): boolean {
    return !this.busy && this.#received - this.#acked >= this.#flow;
  }

  #hold(place: number, message: Message): void {
    const { totals } = this.#context;
    const { reply } = message;
    const bytes = sizeOf(message) + HELD_OVERHEAD_BYTES;
    this.#received = place;
    if (totals.held.bytes + bytes > totals.heldBytesMax) {
      this.#tellRefusal(reply, place, refusals.OVERLOADED);
      if (!this.#terms.allowsGaps) this.#finish(reply);
      return;
    }
    this.#receivedCount++;
    this.#receivedBytes += bytes;
    totals.held.draw(bytes);
    this.#waiting.push({ place, reply, message: copyOf(message) });
    this.#wake();
  }

  #shift(): Item | undefined {
    const item = this.#waiting.shift();
    if (item !== undefined) this.#context.totals.held.release(sizeOf(item.message) + HELD_OVERHEAD_BYTES);
    return item;
  }

  #finish(reply: string): void {
    this.#finalReply ??= reply;
    this.#wake();
  }

  /** After this turn, so that messages that arrive together share a slice. */
  #wake(): void {
    if (this.busy) return;
    this.busy = true;
    this.#context.clock.defer(() => this.#proceed());
  }

  #proceed(): void {
    if (this.#closed) return;
    const { stream, clock } = this.#context;
    const items: Item[] = [];
    for (let bytes = 0; bytes < stream.log.tuning.fastSliceBytes && this.#waiting.length > 0;) {
      items.push(this.#shift()!);
      bytes += sizeOf(items.at(-1)!.message);
    }
    this.busy = items.length > 0;
    if (!this.busy) return this.#finalReply === undefined ? undefined : this.#conclude(this.#finalReply);
    const mode = this.#terms.allowsGaps ? "each" : "prefix";
    stream.ingress.batches.submit({ mode, messages: items.map(({ message }) => message) }, (results) => {
      for (const [at, result] of results.entries()) if (!this.#closed) this.#settle(items[at]!, result);
      clock.defer(() => this.#proceed());
    });
  }

  #settle({ place, reply }: Item, result: StoredAck | Refusal): void {
    const { allowsGaps } = this.#terms;
    const isLast = reply === this.#finalReply;
    if (result instanceof Refusal) {
      // There is no count to give if nothing was stored, or it is not known what was.
      if (result === UNAVAILABLE || (place === 1 && (isLast || !allowsGaps))) {
        if (!allowsGaps || this.#finalReply !== undefined)
          this.#context.refuse(this.#finalReply ?? reply, result);
        return this.close();
      }
      this.#tellRefusal(reply, place, result);
      if (isLast) this.#received = place - 1;
      if (!allowsGaps) return this.#conclude(reply);
    } else this.#lastReceipt = result;
    this.#settled = place;
    if (!isLast && place - this.#acked >= this.#flow) this.#acknowledge(reply, place);
  }

  #conclude(reply: string): void {
    const count = this.#terms.allowsGaps ? this.#received : this.#settled;
    this.#context.confirm(reply, { ...this.#lastReceipt, duplicate: false }, { id: this.#terms.id, count });
    this.close();
  }

  #acknowledge(reply: string, place: number): void {
    const messageBytes = this.#receivedBytes / this.#receivedCount || HELD_OVERHEAD_BYTES;
    const { totals, stream } = this.#context;
    const share = Math.floor((FLOW_SHARE * totals.heldBytesMax) / totals.fast / messageBytes);
    const wanted = stream.ingress.congested ? Math.min(share, this.#flow >> 1) : share;
    // A ping must not change the terms of an ack that is on its way.
    if (place > this.#acked || this.#receivedCount <= 1)
      this.#flow = Math.max(1, Math.min(this.#terms.flowMax, wanted));
    this.#acked = place;
    this.#tell(reply, { type: "ack", seq: place, msgs: this.#flow });
  }

  #tellRefusal(reply: string, seq: number, refusal: Refusal): void {
    this.#tell(reply, { type: "err", seq, error: errorView(refusal) });
  }

  #tell(reply: string, notice: object): void {
    this.#context.send(reply, JSON.stringify(notice));
  }
}
