// How a journal file tells a torn write from damage, with one write and one sync for each batch.
//
// A power cut leaves each sector of a write either as it was or as it was meant to be. So every sector begins with
// a stamp that checks itself and names the batch that wrote it, from the moment that the file is made. A broken
// batch that lacks one of its sectors was torn, and was never acknowledged. One that has them all was written
// whole, and has been damaged since. A sector with no valid stamp, such as one of zeros or one that was meant for
// another place, is never a power cut's work.
//
//   stamp: the file's use (4), the batch's tag (4), its count of sectors or else 0 after the first (4), a check (4)
import type { Allocation } from "../../platform/budget.js";
import { assert } from "../../support/assert.js";
import { wordsOf } from "../../support/bytes.js";
import { repeated } from "../files.js";
import {
  FRAME_HEADER_BYTES,
  type Frame,
  byteLengthOf,
  checkFileHeader,
  fileHeader,
  scanFrames,
  sealFrame,
} from "../frames.js";

/** The least that any disk writes as one. A file's first sector holds only its header. */
export const SECTOR_BYTES = 512;
const STAMP_BYTES = 16;
export const SECTOR_PAYLOAD_BYTES = SECTOR_BYTES - STAMP_BYTES;
/** Blank sectors repeat at this distance, so that one block serves any file. No power of two is a multiple of it. */
const BLANK_BLOCK_BYTES = 509 * SECTOR_BYTES;

/** A journal file as it was read, in any format. Offsets are the file's own. */
export interface JournalFileContents {
  /** It is not as a power cut could have left it, whether or not that has cost a batch. */
  readonly isDamaged: boolean;
  /** It has its header and its length, so any damage is to sectors. */
  readonly keepsShape: boolean;
  /** Every whole frame from this offset on. */
  frames(offset: number): Iterable<Frame>;
  /** Whether a batch that was synced may lie at this offset, where no whole one does. */
  mayHaveLostBatchAt(offset: number): boolean;
}

/**
 * Each step is one to one, so a change to any one word changes the result. Zeros do not pass. Even a blank sector, whose
 * use is 0, depends on its offset, or one that was written in a batch's place by mistake would pass for a torn write.
 */
function checkOf(offset: number, use: number, tag: number, count: number): number {
  const odd = 0x9e3779b1;
  const place = use === 0 ? offset % BLANK_BLOCK_BYTES : offset;
  return Math.imul(Math.imul(Math.imul(~use, odd) ^ tag, odd) ^ count, odd) ^ place;
}

let blankBlock: Buffer | undefined;

/** Parts that write sectors which belong to no batch, over at least `length` bytes from `offset`. */
export function blankSectors(offset: number, length: number): Buffer[] {
  assert(offset % SECTOR_BYTES === 0, "blanks begin at a sector");
  if (blankBlock === undefined) {
    blankBlock = Buffer.alloc(BLANK_BLOCK_BYTES);
    for (let at = 0; at < BLANK_BLOCK_BYTES; at += SECTOR_BYTES)
      blankBlock.writeInt32LE(checkOf(at, 0, 0, 0), at + 12);
  }
  const skipped = offset % BLANK_BLOCK_BYTES;
  const [first, ...rest] = repeated(blankBlock, skipped + Math.ceil(length / SECTOR_BYTES) * SECTOR_BYTES);
  return [first!.subarray(skipped), ...rest];
}

export function blankFile(size: number): Buffer[] {
  return [
    Buffer.concat([fileHeader("journal")], SECTOR_BYTES),
    ...blankSectors(SECTOR_BYTES, size - SECTOR_BYTES),
  ];
}

/** Lays frames over sectors, one frame at a time, in a buffer that lasts for a busy spell. */
export class SectorWriter {
  readonly #held: Allocation;
  #buffer: Buffer = Buffer.alloc(0);
  #words = wordsOf(this.#buffer);

  constructor(held: Allocation) {
    this.#held = held;
  }

  /** Frames a body, given in parts. The result is to be written at `offset`, and is good until the next call. */
  lay(salt: Buffer, body: readonly Buffer[], offset: number): Buffer {
    const count = Math.ceil((FRAME_HEADER_BYTES + byteLengthOf(body)) / SECTOR_PAYLOAD_BYTES);
    const length = count * SECTOR_BYTES;
    if (length > this.#buffer.length) this.#resize(length + (length >> 2));
    const buffer = this.#buffer;
    const words = this.#words;
    // The frame is gathered behind the room for all the stamps, and then moved forward a sector at a time.
    let from = count * STAMP_BYTES;
    let end = from + FRAME_HEADER_BYTES;
    for (const part of body) {
      buffer.set(part, end);
      end += part.length;
    }
    sealFrame(salt, buffer, from, end);
    buffer.fill(0, end, length);
    const use = salt.readInt32LE(0);
    // The frame's checksum sets a batch apart from a torn one that had the same number and place.
    const tag = buffer.readInt32LE(from + FRAME_HEADER_BYTES - 4);
    for (let at = 0; at < length; at += SECTOR_BYTES, from += SECTOR_PAYLOAD_BYTES) {
      if (from !== at + STAMP_BYTES) buffer.copyWithin(at + STAMP_BYTES, from, from + SECTOR_PAYLOAD_BYTES);
      const begins = at === 0 ? count : 0;
      words.setInt32(at, use, true);
      words.setInt32(at + 4, tag, true);
      words.setInt32(at + 8, begins, true);
      words.setInt32(at + 12, checkOf(offset + at, use, tag, begins), true);
    }
    return buffer.subarray(0, length);
  }

  release(): void {
    this.#resize(0);
  }

  #resize(length: number): void {
    this.#buffer = Buffer.allocUnsafe(length);
    this.#words = wordsOf(this.#buffer);
    this.#held.set(length);
  }
}

/** Reads a file of stamped sectors. It takes over `bytes`, in which it closes the gaps that the stamps leave. */
export class SectorReader implements JournalFileContents {
  readonly isDamaged: boolean;
  readonly keepsShape: boolean;
  readonly #salt: Buffer;
  readonly #listedSize: number;
  readonly #payload: Buffer;
  /** By sector, its batch's tag. Undefined if it has no valid stamp, or is missing. */
  readonly #tags: (number | undefined)[] = [undefined];
  /** By the first sector of each batch of this use of the file, the batch's count of sectors. */
  readonly #counts = new Map<number, number>();

  constructor(bytes: Buffer, salt: Buffer, listedSize: number, path: string) {
    this.#salt = salt;
    this.#listedSize = listedSize;
    this.keepsShape = checkFileHeader("journal", bytes, path) && bytes.length >= listedSize;
    const words = wordsOf(bytes);
    // No batch lies past the listed size, where a growth that was cut short may have left anything.
    const length = Math.min(bytes.length, listedSize);
    let end = 0;
    for (let at = SECTOR_BYTES; at + STAMP_BYTES <= length; at += SECTOR_BYTES) {
      const use = words.getInt32(at, true);
      const tag = words.getInt32(at + 4, true);
      const count = words.getInt32(at + 8, true);
      const isValid = words.getInt32(at + 12, true) === checkOf(at, use, tag, count);
      if (isValid && count > 0 && use === salt.readInt32LE(0)) this.#counts.set(this.#tags.length, count);
      this.#tags.push(isValid && at + SECTOR_BYTES <= length ? tag : undefined);
      bytes.copyWithin(end, at + STAMP_BYTES, at + SECTOR_BYTES);
      end += Math.min(SECTOR_BYTES, length - at) - STAMP_BYTES;
    }
    this.#payload = bytes.subarray(0, end);
    this.isDamaged = !this.keepsShape || this.#tags.includes(undefined, 1);
  }

  *frames(offset: number): Generator<Frame> {
    const inFile = (place: number): number => (1 + Math.ceil(place / SECTOR_PAYLOAD_BYTES)) * SECTOR_BYTES;
    const from = (offset / SECTOR_BYTES - 1) * SECTOR_PAYLOAD_BYTES;
    for (const frame of scanFrames(this.#salt, this.#payload, from))
      yield { offset: inFile(frame.offset), end: inFile(frame.end), body: frame.body };
  }

  mayHaveLostBatchAt(offset: number): boolean {
    const first = offset / SECTOR_BYTES;
    const tag = this.#tags[first];
    if (tag === undefined) return offset < this.#listedSize;
    // Even a torn batch shows that the one before it had been synced, and so was not torn itself.
    for (const sector of this.#counts.keys()) if (sector > first) return true;
    const count = this.#counts.get(first);
    if (count === undefined) return false;
    return this.#tags.slice(first, first + count).every((other) => other === tag || other === undefined);
  }
}
