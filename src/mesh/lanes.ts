// The two ends of a link: frames wait in lanes, are sent in chunks as credit allows, and are put together again.
import type { Allocation, Budget } from "../platform/budget.js";
import type { Clock } from "../platform/clock.js";
import type { Connection } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { assert } from "../support/assert.js";
import { Queue } from "../support/queue.js";
import type { Lane, Unconfirmed } from "./mesh.js";
import {
  Assembler,
  BULK_WINDOW_BYTES_MAX,
  FRAME_BYTES_MAX,
  header,
  HEADER_BYTES,
  LANES,
  LINK_CHUNK_BYTES_MAX,
  NO_BYTES,
  type RecordSink,
  Signal,
  Splitter,
  WINDOW_BYTES,
} from "./wire.js";

/** Congestion begins with this much queued, or with less under a small budget, and ends with half of it. */
const CONGESTED_BYTES: Readonly<Record<Lane, number>> = { raft: 4 << 20, core: 4 << 20, bulk: 2 << 20 };
const CONGESTED_BUDGET_DIVISOR = 32;
/** What a buffer's object and its place in the queue take. */
const PART_OVERHEAD_BYTES = 128;
/** A buffer counts as no more than this towards `LANE_BYTES_MAX`, or four of the largest messages would end a link. */
const PART_BYTES_COUNTED_MAX = 4 << 20;
/** Credit is given in steps of this share of a window, so that light traffic needs almost none. */
const CREDIT_STEP = 1 / 4;
/** How much longer than its quickest a round trip may take because of bulk bytes that wait in the network. */
const BULK_QUEUEING_MS_MAX = 25;
/** A queue in the network delays every round trip, and a busy processor only some. So many in a row show a queue. */
const LATE_TRIPS_MAX = 6;

/**
 * Sizes the bulk lane's window. What has been written cannot be overtaken, so a wide window on a slow link would
 * hold up votes and heartbeats, and a narrow one on a long link would set the rate of catch-up. The window is
 * therefore as wide as it can be while credit comes back nearly as soon as it does with the narrowest.
 */
class BulkWindow {
  bytes = WINDOW_BYTES.bulk;
  readonly #clock: Clock;
  #baseMs = Infinity;
  /** The round trip that is being timed. It ends when the lane has been credited through `endBytes`. */
  #trip:
    { readonly endBytes: number; readonly uncreditedBytes: number; readonly beganMs: number } | undefined;
  #lateTripsMs: number[] = [];

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Only a round trip behind a good deal of data says anything about the link, and one behind a full window most. */
  onSent(sentBytes: number, uncreditedBytes: number): void {
    const isFuller =
      uncreditedBytes >= this.bytes && this.#trip !== undefined && this.#trip.uncreditedBytes < this.bytes;
    if (!isFuller && (this.#trip !== undefined || uncreditedBytes < WINDOW_BYTES.bulk)) return;
    // Less than a step may stay uncredited for good.
    const endBytes = sentBytes - WINDOW_BYTES.bulk * CREDIT_STEP;
    this.#trip = { endBytes, uncreditedBytes, beganMs: this.#clock.monotonicMs() };
  }

  onCredit(creditedBytes: number): void {
    const trip = this.#trip;
    if (trip === undefined || creditedBytes < trip.endBytes) return;
    this.#trip = undefined;
    const tripMs = this.#clock.monotonicMs() - trip.beganMs;
    this.#baseMs = Math.min(this.#baseMs, tripMs);
    const allowedMs = this.#baseMs + BULK_QUEUEING_MS_MAX;
    if (tripMs <= allowedMs) {
      this.#resize(Math.max(this.bytes, trip.uncreditedBytes * Math.min(2, allowedMs / tripMs)));
    } else if (this.#lateTripsMs.push(tripMs) === LATE_TRIPS_MAX) {
      const quickestMs = Math.min(...this.#lateTripsMs);
      // With the narrowest window, it is the link or the other node that has become slower.
      if (this.bytes === WINDOW_BYTES.bulk) this.#baseMs = quickestMs;
      this.#resize(this.bytes * Math.min(0.9, allowedMs / quickestMs));
    }
  }

  #resize(bytes: number): void {
    this.bytes = Math.max(WINDOW_BYTES.bulk, Math.min(BULK_WINDOW_BYTES_MAX, Math.floor(bytes)));
    this.#lateTripsMs = [];
  }
}

/** The sending end of one lane: frames that wait, and the credit to send them with. */
class SendLane {
  queuedBytes = 0;
  congested = false;
  /** Chunks of other lanes that were sent while this one was ready. */
  passedOver = 0;
  /** Called when the congestion ends. */
  readonly waiters: (() => void)[] = [];
  readonly #congestedBytes: number;
  readonly #window: BulkWindow | undefined;
  readonly #parts = new Queue<Buffer>();
  /** How much of the first part has been sent. */
  #offset = 0;
  #pushedBytes = 0;
  /** What the parts have beyond `PART_BYTES_COUNTED_MAX`. */
  #uncountedBytes = 0;
  #creditedBytes = 0;
  /** Frames that may have to be sent again, until they are credited, and where in the lane's bytes each ends. */
  readonly #kept = new Queue<readonly Buffer[]>();
  readonly #keptEnds = new Queue<number>();
  #confirmedCount = 0;

  constructor(
    readonly name: Lane,
    budget: Budget,
    window?: BulkWindow,
  ) {
    this.#congestedBytes = budget.share(CONGESTED_BUDGET_DIVISOR, CONGESTED_BYTES[name]);
    this.#window = window;
  }

  get ready(): boolean {
    return this.queuedBytes > 0 && this.#creditBytes > 0;
  }

  get memoryBytes(): number {
    return this.queuedBytes + this.#parts.length * PART_OVERHEAD_BYTES;
  }

  get countedBytes(): number {
    return this.queuedBytes + this.#offset - this.#uncountedBytes;
  }

  get #sentBytes(): number {
    return this.#pushedBytes - this.queuedBytes;
  }

  get #creditBytes(): number {
    return (this.#window?.bytes ?? WINDOW_BYTES[this.name]) - (this.#sentBytes - this.#creditedBytes);
  }

  get unconfirmed(): Unconfirmed {
    return { confirmedCount: this.#confirmedCount, frames: [...this.#kept] };
  }

  push(tag: number, parts: readonly Buffer[], length: number, keep: boolean): void {
    this.#parts.push(header(tag, length));
    for (const part of parts) {
      if (part.length > 0) this.#parts.push(part);
      this.#uncountedBytes += uncountedBytesOf(part);
    }
    this.queuedBytes += HEADER_BYTES + length;
    this.#pushedBytes += HEADER_BYTES + length;
    if (this.queuedBytes >= this.#congestedBytes) this.congested = true;
    if (!keep) return;
    this.#kept.push(parts);
    this.#keptEnds.push(this.#pushedBytes);
  }

  credit(bytes: number): void {
    if (this.#creditedBytes + bytes > this.#sentBytes)
      throw new Error("credit was given for bytes never sent");
    this.#creditedBytes += bytes;
    this.#window?.onCredit(this.#creditedBytes);
    while ((this.#keptEnds.peek() ?? Infinity) <= this.#creditedBytes) {
      this.#kept.shift();
      this.#keptEnds.shift();
      this.#confirmedCount++;
    }
  }

  /** Gives the next chunk to `emit`, as a header and then views of the parts. */
  takeChunk(emit: (bytes: Buffer) => void): void {
    let length = Math.min(this.queuedBytes, this.#creditBytes, LINK_CHUNK_BYTES_MAX);
    this.queuedBytes -= length;
    this.#window?.onSent(this.#sentBytes, this.#sentBytes - this.#creditedBytes);
    if (this.queuedBytes <= this.#congestedBytes / 2) this.congested = false;
    emit(header(LANES.indexOf(this.name), length));
    while (length > 0) {
      const piece = this.#takePiece(length);
      length -= piece.length;
      emit(piece);
    }
  }

  clear(): void {
    this.#parts.clear();
    this.#kept.clear();
    this.#keptEnds.clear();
    this.queuedBytes = this.#uncountedBytes = this.#offset = 0;
    this.congested = false;
  }

  #takePiece(bytesMax: number): Buffer {
    const part = this.#parts.peek();
    assert(part !== undefined, "queued bytes are in queued parts");
    const whole = this.#offset === 0 && part.length <= bytesMax;
    const piece = whole ? part : part.subarray(this.#offset, this.#offset + bytesMax);
    this.#offset += piece.length;
    if (this.#offset === part.length) {
      this.#parts.shift();
      this.#offset = 0;
      this.#uncountedBytes -= uncountedBytesOf(part);
    }
    return piece;
  }
}

function uncountedBytesOf(part: Buffer): number {
  return Math.max(0, part.length - PART_BYTES_COUNTED_MAX);
}

const LANE_BYTES_MAX = 256 * 1024 * 1024;
/** With all of a node's lanes over the first of these shares of its budget, a link with a lane over the second ends. */
const [ALL_LANES_BUDGET_DIVISOR, LANE_BUDGET_DIVISOR] = [2, 8];
/** A ready lane gets a chunk after this many of others', whatever its precedence. */
const PASSED_OVER_MAX: Readonly<Record<Lane, number>> = { raft: 0, core: 4, bulk: 9 };
/** From this size, a write of its own costs less than a copy. */
const UNCOPIED_BYTES_MIN = 64 * 1024;
const CREDIT_BYTES = 4;

/**
 * Decides what a link writes next. Frames wait here, and not in the connection, so that a Raft frame can
 * overtake them.
 */
export class LinkWriter {
  writes = 0;
  writtenBytes = 0;
  readonly #connection: Connection;
  readonly #onOverflow: (reason: string) => void;
  readonly #lanes: Readonly<Record<Lane, SendLane>>;
  readonly #ranked: readonly SendLane[];
  readonly #clock: Clock;
  readonly #budget: Budget;
  readonly #allocation: Allocation;
  /** A later signal replaces an unsent one of its kind, so they cannot pile up. */
  readonly #signals = new Map<number, Buffer>();
  readonly #owedBytes: Record<Lane, number> = { raft: 0, core: 0, bulk: 0 };
  #gathered: Buffer[] = [];
  #gatheredBytes = 0;
  #state: "open" | "finishing" | "ended" = "open";
  #deferred = false;
  #hurried = false;
  #blocked = false;
  #quiet = true;

  constructor(
    connection: Connection,
    { clock, budget }: Pick<Platform, "clock" | "budget">,
    widensBulk: boolean,
    onOverflow: (reason: string) => void,
  ) {
    this.#connection = connection;
    this.#onOverflow = onOverflow;
    this.#clock = clock;
    this.#budget = budget;
    this.#allocation = budget.allocation("links");
    this.#lanes = {
      raft: new SendLane("raft", budget),
      core: new SendLane("core", budget),
      bulk: new SendLane("bulk", budget, widensBulk ? new BulkWindow(clock) : undefined),
    };
    this.#ranked = LANES.map((name) => this.#lanes[name]);
  }

  /** With `keep`, the frame is among the lane's `unconfirmed` until the other end has handled it. */
  send(name: Lane, tag: number, parts: readonly Buffer[], keep = false): void {
    if (this.#state !== "open") return;
    const lane = this.#lanes[name];
    let length = 0;
    for (const part of parts) length += part.length;
    if (length > FRAME_BYTES_MAX) return this.#overflow(`a frame of ${length} bytes is too large to send`);
    if (lane.countedBytes > LANE_BYTES_MAX || this.#exhaustsBudget(lane))
      return this.#overflow(`${lane.queuedBytes} bytes are waiting on its ${name} lane, which is too many`);
    lane.push(tag, parts, length, keep);
    this.#count();
    this.#schedule();
    if (name === "raft") this.#hurry();
  }

  signal(tag: number, body = NO_BYTES): void {
    this.#signals.set(tag, body);
    this.#schedule();
  }

  /** Sends a heartbeat, unless something else was sent since the last call. */
  beat(): void {
    if (this.#quiet) {
      this.#signals.set(Signal.heartbeat, NO_BYTES);
      this.flush();
    }
    this.#quiet = true;
  }

  giveCredit(name: Lane, bytes: number): void {
    this.#owedBytes[name] += bytes;
    const body = Buffer.allocUnsafe(LANES.length * CREDIT_BYTES);
    LANES.forEach((lane, index) => body.writeUInt32LE(this.#owedBytes[lane], index * CREDIT_BYTES));
    this.signal(Signal.credit, body);
  }

  takeCredit(body: Buffer): void {
    this.#ranked.forEach((lane, index) => lane.credit(body.readUInt32LE(index * CREDIT_BYTES)));
    this.#schedule();
  }

  unconfirmed(name: Lane): Unconfirmed {
    return this.#lanes[name].unconfirmed;
  }

  queuedBytes(name: Lane): number {
    return this.#lanes[name].queuedBytes;
  }

  congested(name: Lane): boolean {
    return this.#lanes[name].congested;
  }

  whenDrained(name: Lane, callback: () => void): void {
    if (this.congested(name)) this.#lanes[name].waiters.push(callback);
    else this.#clock.defer(callback);
  }

  /** Takes no more frames, and says goodbye after those that wait. */
  finish(): void {
    if (this.#state === "open") this.#state = "finishing";
    this.#schedule();
  }

  end(): void {
    this.#state = "ended";
    for (const lane of this.#ranked) lane.clear();
    this.#count();
    this.#wakeWaiters();
  }

  #exhaustsBudget(lane: SendLane): boolean {
    const budget = this.#budget;
    return (
      lane.memoryBytes > budget.share(LANE_BUDGET_DIVISOR) &&
      budget.bytesOf("links") > budget.share(ALL_LANES_BUDGET_DIVISOR)
    );
  }

  #count(): void {
    const { raft, core, bulk } = this.#lanes;
    this.#allocation.set(raft.memoryBytes + core.memoryBytes + bulk.memoryBytes);
  }

  #overflow(reason: string): void {
    // Nothing may follow a frame that was dropped.
    this.#state = "ended";
    this.#clock.defer(() => this.#onOverflow(reason));
  }

  #schedule(): void {
    if (this.#deferred || this.#state === "ended") return;
    this.#deferred = true;
    this.#clock.defer(this.#onTurnEnd);
  }

  readonly #onTurnEnd = (): void => {
    this.#deferred = this.#hurried = false;
    this.flush();
  };

  /** The first Raft frames of a turn leave as soon as their sender returns; the rest share one write. */
  #hurry(): void {
    if (this.#hurried) return;
    this.#hurried = true;
    void Promise.resolve().then(() => this.flush());
  }

  flush(): void {
    this.writeQueued();
    this.#wakeWaiters();
  }

  /** Whatever lets it write more also schedules a flush, which wakes those who wait for a lane. */
  writeQueued(): void {
    if (this.#state === "ended" || this.#blocked) return;
    const { raft, core, bulk } = this.#lanes;
    if (
      this.#state === "open" &&
      this.#signals.size + raft.queuedBytes + core.queuedBytes + bulk.queuedBytes === 0
    )
      return;
    this.#gatherSignals();
    while (this.#connection.pendingBytes < LINK_CHUNK_BYTES_MAX) {
      const lane = this.#nextLane();
      if (lane === undefined) break;
      lane.takeChunk(this.#gather);
      if (this.#gatheredBytes >= LINK_CHUNK_BYTES_MAX) this.#writeGathered();
    }
    if (this.#state === "finishing" && this.#ranked.every((lane) => lane.queuedBytes === 0)) {
      this.#gather(header(Signal.goodbye, 0));
      this.#state = "ended";
    }
    this.#writeGathered();
    this.#count();
    this.#blocked = this.#connection.pendingBytes >= LINK_CHUNK_BYTES_MAX;
  }

  #gatherSignals(): void {
    if (this.#signals.size === 0) return;
    for (const [tag, body] of this.#signals) {
      this.#gather(header(tag, body.length));
      this.#gather(body);
    }
    this.#signals.clear();
    for (const lane of LANES) this.#owedBytes[lane] = 0;
  }

  #nextLane(): SendLane | undefined {
    let next: SendLane | undefined;
    for (const lane of this.#ranked) {
      if (!lane.ready) continue;
      const starved = ++lane.passedOver > PASSED_OVER_MAX[lane.name];
      if (next === undefined || starved) next = lane;
    }
    if (next !== undefined) next.passedOver = 0;
    return next;
  }

  readonly #gather = (bytes: Buffer): void => {
    if (bytes.length >= UNCOPIED_BYTES_MIN) {
      this.#writeGathered();
      this.#write(bytes);
    } else {
      this.#gathered.push(bytes);
      this.#gatheredBytes += bytes.length;
    }
  };

  #writeGathered(): void {
    if (this.#gatheredBytes === 0) return;
    const bytes = Buffer.concat(this.#gathered, this.#gatheredBytes);
    this.#gathered = [];
    this.#gatheredBytes = 0;
    this.#write(bytes);
  }

  #write(bytes: Buffer): void {
    this.#quiet = false;
    this.writes++;
    this.writtenBytes += bytes.length;
    this.#connection.write(bytes, this.#onWritten);
  }

  readonly #onWritten = (): void => {
    if (!this.#blocked) return;
    this.#blocked = false;
    this.flush();
  };

  #wakeWaiters(): void {
    for (const lane of this.#ranked) {
      if (lane.congested || lane.waiters.length === 0) continue;
      for (const waiter of lane.waiters.splice(0)) waiter();
    }
  }
}

/**
 * The credit that follows a hold, which is one read of a client's socket. A whole window after each brief hold would
 * let a link bring a slow subscriber thirty times what a publisher on its own node can.
 */
const RESTART_BYTES = 64 * 1024;

export interface LinkReaderHandler {
  onSignal(tag: number, body: Buffer): void;
  onFrame(lane: Lane, tag: number, body: Buffer): void;
  /** The other end may send this many more bytes on the lane. */
  onConsumed(lane: Lane, bytes: number): void;
}

/** The receiving end of one lane. */
class ReceiveLane {
  readonly #handler: LinkReaderHandler;
  #holds = 0;
  #uncreditedBytes = 0;
  /** What the other end is owed and is not given yet. It shrinks as bytes come that cause no further hold. */
  #withheldBytes = 0;
  readonly #frames: Splitter;

  constructor(
    readonly name: Lane,
    handler: LinkReaderHandler,
  ) {
    this.#handler = handler;
    this.#frames = new Splitter(
      new Assembler(FRAME_BYTES_MAX, (tag, body) => handler.onFrame(name, tag, body)),
    );
  }

  push(bytes: Buffer): void {
    this.#uncreditedBytes += bytes.length;
    if (this.#uncreditedBytes > (this.name === "bulk" ? BULK_WINDOW_BYTES_MAX : WINDOW_BYTES[this.name]))
      throw new Error(`the ${this.name} lane passed its credit`);
    this.#frames.push(bytes);
    if (this.#holds > 0) return;
    if (this.#withheldBytes > 0) this.#creditAllBut(Math.max(this.#withheldBytes - bytes.length, 0));
    else if (this.#uncreditedBytes >= WINDOW_BYTES[this.name] * CREDIT_STEP) this.#creditAllBut(0);
  }

  hold(): () => void {
    this.#holds++;
    let released = false;
    return () => {
      if (released) return;
      released = true;
      if (--this.#holds > 0) return;
      const owedBytes = this.#uncreditedBytes - RESTART_BYTES;
      if (owedBytes > 0 || this.#withheldBytes > 0) this.#creditAllBut(Math.max(owedBytes, 0));
    };
  }

  #creditAllBut(withheldBytes: number): void {
    this.#handler.onConsumed(this.name, this.#uncreditedBytes - withheldBytes);
    this.#uncreditedBytes = this.#withheldBytes = withheldBytes;
  }
}

/** Turns a link's input into signals and frames. */
export class LinkReader implements RecordSink {
  readonly #chunks = new Splitter(this);
  readonly #signals: Assembler;
  readonly #lanes: readonly ReceiveLane[];

  constructor(handler: LinkReaderHandler) {
    this.#signals = new Assembler(LINK_CHUNK_BYTES_MAX, (tag, body) => handler.onSignal(tag, body));
    this.#lanes = LANES.map((name) => new ReceiveLane(name, handler));
  }

  /** Throws if the bytes are malformed, or if the handler does. */
  push(bytes: Buffer): void {
    this.#chunks.push(bytes);
  }

  /** Withholds the lane's credit until the returned function is called. */
  hold(name: Lane): () => void {
    return this.#lanes[LANES.indexOf(name)]!.hold();
  }

  begin(tag: number, length: number): void {
    // Chunks of both kinds have the same limit.
    this.#signals.begin(tag, length);
  }

  piece(tag: number, bytes: Buffer, last: boolean): void {
    const lane = this.#lanes[tag];
    if (lane === undefined) this.#signals.piece(tag, bytes, last);
    else lane.push(bytes);
  }
}
