import type { Payloads } from "../storage/segments/message-store.js";
import { Row } from "../storage/segments/record.js";
import { NANOSECONDS_PER_SECOND } from "../support/time.js";
import type { StreamConfig } from "./config.js";
import type { MessageIndex } from "./index/message-index.js";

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

export type Stamp = Readonly<Pick<Row, "sequence" | "seconds" | "nanoseconds">>;

/** A stream's messages: the index and the payloads kept in step, and the sequence and time of the newest. */
export class Messages {
  /** The last sequence given out, whether or not its message still exists. */
  lastSequence = 0;
  lastSeconds = 0;
  lastNanoseconds = 0;
  readonly #row = new Row();
  readonly #overheadBytes: number;
  readonly #headerOverheadBytes: number;

  constructor(
    readonly index: MessageIndex,
    private readonly payloads: Payloads,
    storage: StreamConfig["storage"],
  ) {
    this.#overheadBytes = OVERHEAD_BYTES[storage];
    this.#headerOverheadBytes = HEADER_OVERHEAD_BYTES[storage];
  }

  /** One past the last when it has been emptied, and 0 when nothing was ever stored. */
  get firstSequence(): number {
    return this.index.first || (this.lastSequence === 0 ? 0 : this.lastSequence + 1);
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
    return this.index.read(sequence, this.#row) === 0 ? undefined : this.#row;
  }

  /** Gives the message the next sequence, and a time after the last one's even if the clock says otherwise. */
  stamp(row: Row, nowMicroseconds: number): void {
    const seconds = Math.floor(nowMicroseconds / 1e6);
    const nanoseconds = (nowMicroseconds - seconds * 1e6) * 1000;
    if (seconds > this.lastSeconds || (seconds === this.lastSeconds && nanoseconds > this.lastNanoseconds)) {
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

  /** Gives the message the stamp that it has in another stream. The sequence must be above the last. */
  stampAs(row: Row, stamp: Stamp): void {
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
    this.payloads.append(row);
    return this.index.add(row);
  }

  /** The message must exist. */
  remove(sequence: number): void {
    const row = this.#row;
    const id = this.index.read(sequence, row);
    this.payloads.remove(sequence, row.recordBytes);
    this.index.remove(row, id);
  }

  removeAll(): void {
    this.payloads.removeAll();
    this.index.clear();
  }

  /** The first message stored at or after `time`; the next sequence if there is none. */
  findByTime(time: bigint): number {
    let low = Math.max(1, this.firstSequence);
    let high = this.lastSequence + 1;
    while (low < high) {
      const middle = low + Math.floor((high - low) / 2);
      const row = this.describe(this.index.next(middle));
      if (row === undefined || timeOf(row) >= time) high = middle;
      else low = row.sequence + 1;
    }
    return this.index.next(low) || this.lastSequence + 1;
  }
}
