import { MACHINE_LIMITS, type MachineLimits } from "../../config/stream-tuning.js";
import type { RecordChanges } from "../../store/group-files.js";
import type { PayloadWriter } from "../../store/segments/message-store.js";
import { Row } from "../../store/segments/record.js";
import { assert } from "../../support/assert.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";
import { NANOSECONDS_PER_SECOND } from "../../support/time.js";
import type { MessageIndex } from "../index/message-index.js";
import type { StreamConfig } from "./config.js";

// What nats-server adds to a message's size, so that `max_bytes` holds as many messages here as there.
const OVERHEAD_BYTES = { file: 30, memory: 16 };
const HEADER_OVERHEAD_BYTES = { file: 4, memory: 0 };

/** What a message that has headers counts for against `max_bytes`, beyond its own bytes. */
export function overheadWithHeaders(storage: StreamConfig["storage"]): number {
  return OVERHEAD_BYTES[storage] + HEADER_OVERHEAD_BYTES[storage];
}

export function timeOf(stamp: { readonly seconds: number; readonly nanoseconds: number }): bigint {
  return BigInt(stamp.seconds) * NANOSECONDS_PER_SECOND + BigInt(stamp.nanoseconds);
}

export function timeMsOf({ seconds, nanoseconds }: Pick<Row, "seconds" | "nanoseconds">): number {
  return seconds * 1000 + nanoseconds / 1e6;
}

export type Stamp = Readonly<Pick<Row, "sequence" | "seconds" | "nanoseconds">>;

/** A stream's messages: the index and the payloads kept in step, and the sequence and time of the newest. */
export class Messages {
  /** The last sequence given out, whether or not its message still exists. */
  lastSequence = 0;
  lastSeconds = 0;
  lastNanoseconds = 0;
  readonly clockSteps = new ClockSteps();
  readonly #row = new Row();
  readonly #overheadBytes: number;
  readonly #headerOverheadBytes: number;
  readonly #payloads: PayloadWriter;

  constructor(
    readonly index: MessageIndex,
    payloads: PayloadWriter,
    storage: StreamConfig["storage"],
    readonly limits: MachineLimits = MACHINE_LIMITS,
  ) {
    this.#payloads = payloads;
    this.#overheadBytes = OVERHEAD_BYTES[storage];
    this.#headerOverheadBytes = HEADER_OVERHEAD_BYTES[storage];
  }

  /** One past the last when it has been emptied, and 0 when nothing was ever stored. */
  get firstSequence(): number {
    return this.index.first || (this.lastSequence === 0 ? 0 : this.lastSequence + 1);
  }

  get lastStamp(): Stamp {
    return { sequence: this.lastSequence, seconds: this.lastSeconds, nanoseconds: this.lastNanoseconds };
  }

  get bytes(): number {
    const { contentBytes, count, countWithHeaders } = this.index;
    return contentBytes + count * this.#overheadBytes + countWithHeaders * this.#headerOverheadBytes;
  }

  sizeOf(row: Row): number {
    const headerBytes = row.headerBytes === 0 ? 0 : row.headerBytes + this.#headerOverheadBytes;
    return this.#overheadBytes + row.subjectBytes + headerBytes + row.payloadBytes;
  }

  /** The row holds until the next call on this object. */
  describe(sequence: number): Row | undefined {
    return this.index.readRow(sequence, this.#row) ? this.#row : undefined;
  }

  /** When the message was stored, in the stream's time; Infinity if there is no such message. */
  storedMs(sequence: number): number {
    const row = this.describe(sequence);
    return row === undefined ? Infinity : this.clockSteps.storedMs(sequence, timeMsOf(row));
  }

  /** Gives the message the next sequence and the wall time. That is after the last one's, unless the clock was set. */
  stamp(row: Row, nowMicroseconds: number): void {
    const { offsetMs, latestSequence } = this.clockSteps;
    const wallMicroseconds = nowMicroseconds + 1000 * offsetMs;
    const seconds = Math.floor(wallMicroseconds / 1e6);
    const nanoseconds = (wallMicroseconds - seconds * 1e6) * 1000;
    const isLater =
      seconds > this.lastSeconds || (seconds === this.lastSeconds && nanoseconds > this.lastNanoseconds);
    if (isLater || (latestSequence === this.lastSequence + 1 && seconds >= 0)) {
      this.lastSeconds = seconds;
      this.lastNanoseconds = nanoseconds;
    } else if (++this.lastNanoseconds === 1e9) {
      this.lastSeconds++;
      this.lastNanoseconds = 0;
    }
    row.sequence = ++this.lastSequence;
    row.seconds = this.lastSeconds;
    row.nanoseconds = this.lastNanoseconds;
  }

  /** Gives the message the stamp that it has in another stream. */
  stampAs(row: Row, stamp: Stamp): void {
    assert(stamp.sequence > this.lastSequence, "no sequence is given out twice");
    this.endAt(stamp);
    row.sequence = stamp.sequence;
    row.seconds = stamp.seconds;
    row.nanoseconds = stamp.nanoseconds;
  }

  endAt({ sequence, seconds, nanoseconds }: Stamp): void {
    this.lastSequence = sequence;
    this.lastSeconds = seconds;
    this.lastNanoseconds = nanoseconds;
  }

  /** Gives the subject's id. */
  add(row: Row): number {
    assert(row.sequence === this.lastSequence, "a message is added as the newest");
    this.#payloads.append(row);
    return this.index.add(row);
  }

  /** The message must exist. */
  remove(sequence: number): void {
    const row = this.#row;
    const id = this.index.read(sequence, row);
    this.#payloads.remove(sequence, row.recordBytes);
    this.index.remove(row, id);
  }

  removeAll(): void {
    this.#payloads.removeAll();
    this.index.clear();
  }

  /** The first message from `start` and before `end` that is reached, as all after it must be; or else `end`. */
  firstWhere(start: number, end: number, isReached: (row: Row) => boolean): number {
    let low = start;
    let high = end;
    while (low < high) {
      const middle = low + Math.floor((high - low) / 2);
      const found = this.index.next(middle);
      if (found === 0 || found >= end || isReached(this.describe(found)!)) high = middle;
      else low = found + 1;
    }
    return Math.min(this.index.next(low) || end, end);
  }
}

const CLOCK_KEY = "clock";

interface ClockStep {
  /** The first sequence given out after it. */
  readonly sequence: number;
  /** The stream's time when it was logged. No earlier message is younger than that, whatever its stamp says. */
  readonly atMs: number;
  /** How far the wall clock is ahead of the stream's time from then on. A whole number. */
  offsetMs: number;
}

/** When the wall clock was set, and by how much. It tells a message's age from its stamp. */
class ClockSteps {
  /** How far the wall clock is ahead of the stream's time now. */
  offsetMs = 0;
  /** The first sequence given out after the latest step; 0 if there has been none. */
  latestSequence = 0;
  /** Oldest first. */
  readonly #steps: ClockStep[] = [];
  #changed = false;

  /** Steps that concern only sequences below `oldest` are forgotten. */
  add(step: ClockStep, oldest: number, stepsMax = Infinity): void {
    const steps = this.#steps;
    if (step.sequence === this.latestSequence) steps.at(-1)!.offsetMs = step.offsetMs;
    else steps.push(step);
    while (steps.length > 1 && steps[1]!.sequence <= oldest) steps.shift();
    // The lower offset makes messages younger, so a merge can put their expiry off but never bring it forward.
    if (steps.length > stepsMax)
      steps[0]!.offsetMs = Math.min(steps[0]!.offsetMs, steps.splice(1, 1)[0]!.offsetMs);
    this.offsetMs = step.offsetMs;
    this.latestSequence = step.sequence;
    this.#changed = true;
  }

  /** When the message with this stamp was stored, in the stream's time. */
  storedMs(sequence: number, stampMs: number): number {
    if (sequence >= this.latestSequence) return stampMs - this.offsetMs;
    const steps = this.#steps;
    const next = firstIndexWhere(steps.length, (at) => steps[at]!.sequence > sequence);
    return Math.min(stampMs - (steps[next - 1]?.offsetMs ?? 0), steps[next]!.atMs);
  }

  /** Every sequence below this is known to have been given out by then, in the stream's time. */
  sequenceAt(timeMs: number): number {
    if (this.latestSequence === 0) return 0;
    const steps = this.#steps;
    return steps[firstIndexWhere(steps.length, (at) => steps[at]!.atMs > timeMs) - 1]?.sequence ?? 0;
  }

  freeze(changes: RecordChanges): void {
    if (!this.#changed) return;
    this.#changed = false;
    const writer = new ByteWriter();
    for (const { sequence, atMs, offsetMs } of this.#steps)
      writer.count(sequence).float(atMs).float(offsetMs);
    changes.set(CLOCK_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    for (const reader = new ByteReader(records.get(CLOCK_KEY) ?? Buffer.alloc(0)); !reader.done;)
      this.add({ sequence: reader.count(), atMs: reader.float(), offsetMs: reader.float() }, 0);
    this.#changed = false;
  }
}
