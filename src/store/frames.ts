// What every file shares: a header that names its kind and format, and then checksummed frames. Every body goes
// to the disk through `encodeFrame` or `sealFrame` and comes back through `readFrame`, so those are where a cipher goes:
// inside the checksum, which then tells damage from a wrong key.
import { crc32 } from "node:zlib";
import type { Random } from "../platform/random.js";
import type { File } from "../platform/disk.js";
import { StoreRefusedError } from "./errors.js";

export const FORMAT_VERSION = 2;

export const FILE_HEADER_BYTES = 16;
export const SALT_BYTES = 8;
/** The salt, the length of the body, and a checksum of all three. */
export const FRAME_HEADER_BYTES = 16;
const CHECKSUM_BYTES = 4;

const MAGIC = {
  superblock: "HOLDFSTM",
  checkpoint: "HOLDFSTC",
  tail: "HOLDFSTT",
  journal: "HOLDFSTJ",
  segment: "HOLDFSTS",
  ids: "HOLDFSTI",
  census: "HOLDFSTN",
};
export type FileKind = keyof typeof MAGIC;

/**
 * The superblock is read first, so its header is what keeps an earlier release out of the store. The other files
 * name the format that their layout dates from, so that a replica on an earlier release can still fetch them.
 */
const FORMAT_OF: Record<FileKind, number> = {
  superblock: FORMAT_VERSION,
  checkpoint: 2,
  tail: 2,
  journal: 2,
  segment: 1,
  ids: 1,
  census: 2,
};

export function fileHeader(kind: FileKind, version = FORMAT_OF[kind]): Buffer {
  const header = Buffer.alloc(FILE_HEADER_BYTES);
  header.write(MAGIC[kind], "latin1");
  header.writeUInt32LE(version, 8);
  header.writeUInt32LE(crc32(header.subarray(0, 12)), 12);
  return header;
}

/**
 * False if the header is damaged. Throws if it is whole and names what this release predates: a later format, or in
 * the upper half of that field a feature, such as a cipher, without which the store would only look damaged.
 */
export function checkFileHeader(kind: FileKind, bytes: Buffer, path: string): boolean {
  if (bytes.length < FILE_HEADER_BYTES) return false;
  const field = bytes.readUInt32LE(8);
  if (!fileHeader(kind, field).equals(bytes.subarray(0, FILE_HEADER_BYTES))) return false;
  if (field <= FORMAT_VERSION) return true;
  const [version, features] = [field & 0xffff, field >>> 16];
  const problem =
    version > FORMAT_VERSION
      ? `has store format ${version}, and this release of Holdfast reads up to format ${FORMAT_VERSION}`
      : `uses features (0x${features.toString(16)}) that this release of Holdfast does not know`;
  throw new StoreRefusedError(`${path} ${problem}. Upgrade Holdfast, or give it another store directory.`);
}

/**
 * The salt is random for each use of a file. It marks where frames begin, so that a scan can pick up again
 * after damage, and neither a frame from the file's last use nor one forged inside a payload can pass.
 */
export function encodeFrame(salt: Buffer, body: readonly Buffer[]): Buffer[] {
  return [frameHeader(salt, body), ...body];
}

/** As `encodeFrame`, in place: the body lies in `bytes` up to `end`, behind room for its header at `start`. */
export function sealFrame(salt: Buffer, bytes: Buffer, start: number, end: number): void {
  // The salt and the length first lie right before the body, so that one call sums all three.
  const summed = start + CHECKSUM_BYTES;
  bytes.set(salt, summed);
  bytes.writeUInt32LE(end - start - FRAME_HEADER_BYTES, summed + SALT_BYTES);
  const checksum = crc32(bytes.subarray(summed, end));
  bytes.copyWithin(start, summed, start + FRAME_HEADER_BYTES);
  bytes.writeUInt32LE(checksum, start + FRAME_HEADER_BYTES - CHECKSUM_BYTES);
}

/**
 * A new salt with the same checksum as this one, so that a copy of a file need not sum its frames again. The checksum of
 * eight bytes depends only on that of the first four XOR the last four.
 */
export function twinSalt(salt: Buffer, random: Random): Buffer {
  const twin = Buffer.concat([random.bytes(4)], SALT_BYTES);
  const difference = crc32(salt.subarray(0, 4)) ^ crc32(twin.subarray(0, 4));
  twin.writeInt32LE(salt.readInt32LE(4) ^ difference, 4);
  return twin;
}

function frameHeader(salt: Buffer, body: readonly Buffer[]): Buffer {
  const header = Buffer.allocUnsafe(FRAME_HEADER_BYTES);
  salt.copy(header);
  header.writeUInt32LE(byteLengthOf(body), SALT_BYTES);
  let checksum = crc32(header.subarray(0, 12));
  // zlib takes an empty buffer as a request for the initial value, which would discard the sum so far.
  for (const part of body) if (part.length > 0) checksum = crc32(part, checksum);
  header.writeUInt32LE(checksum, 12);
  return header;
}

/** The body of the frame at `offset`, if it is whole. */
export function readFrame(salt: Buffer, bytes: Buffer, offset: number): Buffer | undefined {
  const start = offset + FRAME_HEADER_BYTES;
  if (start > bytes.length) return undefined;
  const end = start + bytes.readUInt32LE(offset + SALT_BYTES);
  if (end > bytes.length) return undefined;
  const body = bytes.subarray(start, end);
  return frameHeader(salt, [body]).equals(bytes.subarray(offset, start)) ? body : undefined;
}

/** As `readFrame`, with where the frame ends, which its body's length need not tell. */
export function frameAt(salt: Buffer, bytes: Buffer, offset: number): Frame | undefined {
  const body = readFrame(salt, bytes, offset);
  return body && { offset, end: offset + FRAME_HEADER_BYTES + bytes.readUInt32LE(offset + SALT_BYTES), body };
}

/** Where a frame lies in its file. */
export interface Extent {
  readonly position: number;
  readonly length: number;
}

/** Adds to `bodies` the frames that it lacks and the file has whole. Those within `gapBytes` of each other share a read. */
export async function readFrames(
  file: File,
  salt: Buffer,
  extents: readonly Extent[],
  gapBytes: number,
  bodies: Map<Extent, Buffer>,
): Promise<void> {
  const endOf = ({ position, length }: Extent): number => position + length;
  const runs: Extent[][] = [];
  for (const extent of extents.filter((each) => !bodies.has(each)).sort((a, b) => a.position - b.position)) {
    const run = runs.at(-1);
    if (run !== undefined && extent.position - endOf(run.at(-1)!) <= gapBytes) run.push(extent);
    else runs.push([extent]);
  }
  for (const run of runs) {
    const start = run[0]!.position;
    const bytes = await file.read(start, endOf(run.at(-1)!) - start);
    for (const extent of run) {
      const body = readFrame(salt, bytes, extent.position - start);
      if (body !== undefined) bodies.set(extent, body);
    }
  }
}

export interface Frame {
  readonly offset: number;
  readonly end: number;
  readonly body: Buffer;
}

/** Every whole frame from `from` on, passing over whatever lies between them. */
export function* scanFrames(salt: Buffer, bytes: Buffer, from = 0): Generator<Frame> {
  for (let offset = bytes.indexOf(salt, from); offset >= 0;) {
    const frame = frameAt(salt, bytes, offset);
    if (frame !== undefined) yield frame;
    offset = bytes.indexOf(salt, frame?.end ?? offset + 1);
  }
}

export function byteLengthOf(parts: readonly { readonly length: number }[]): number {
  let length = 0;
  for (const part of parts) length += part.length;
  return length;
}
