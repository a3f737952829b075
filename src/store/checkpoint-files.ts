// The files that a checkpoint names, as one replica sends them to another and as a scrub checks them.
import { join } from "node:path";
import { type Range, appendRange } from "../support/ranges.js";
import { ByteReader } from "../support/bytes.js";
import { firstIndexWhere } from "../support/search.js";
import { type AppendFileKind, type CheckedFrame, fileName, isAppendFileKind } from "./append-file.js";
import type { StoreContext } from "./context.js";
import type { FileAccessError } from "./errors.js";
import {
  type Extent,
  FILE_HEADER_BYTES,
  FRAME_HEADER_BYTES,
  SALT_BYTES,
  encodeFrame,
  fileHeader,
} from "./frames.js";
import { covering } from "./segments/block.js";
import { type SegmentRecord, decodeSegmentRecord, encodeSegmentRecord } from "./segments/segment.js";

type Records = ReadonlyMap<string, Buffer>;

export interface NamedFile {
  /** Its record's key, which is its kind and its salt. The record begins with its length. */
  readonly key: string;
  readonly record: Buffer;
  readonly kind: AppendFileKind;
  readonly salt: Buffer;
  readonly name: string;
  readonly length: number;
}

type FileToCheck = Pick<NamedFile, "kind" | "salt" | "name" | "length">;

export function filesNamedBy(group: number, records: Records): NamedFile[] {
  return [...records].flatMap(([key, record]) => {
    const [, kind, hex] = /^(\w+)\/([0-9a-f]{16})$/.exec(key) ?? [];
    if (!isAppendFileKind(kind) || hex === undefined) return [];
    const salt = Buffer.from(hex, "hex");
    return [
      { key, record, kind, salt, name: fileName(group, kind, salt), length: new ByteReader(record).count() },
    ];
  });
}

/** Short where the file is. */
export function readPart(
  context: StoreContext,
  file: FileToCheck,
  position: number,
  length: number,
): Promise<Buffer> {
  const path = join(context.layout.streams, file.name);
  return context.platform.disk.readOr(path, Buffer.alloc(0), (handle) => handle.read(position, length));
}

/** Reports a file that could not be read, until the whole of it can be or it is gone. */
export function watchFile({ faults, platform }: StoreContext, error: FileAccessError): void {
  faults.watch(error, error.path, () => platform.disk.readWholeOrEmpty(error.path));
}

/** Checks every byte of a file that comes in pages, which may be cut anywhere. */
export class FileChecker {
  readonly #file: FileToCheck;
  #leftBytes: number;
  /** What the next bytes are: the file's header, a frame's, or the body that follows this header. */
  #expected: "file" | "frame" | Buffer = "file";
  #expectedBytes = FILE_HEADER_BYTES;
  #held: Buffer[] = [];
  #heldBytes = 0;

  constructor(file: FileToCheck) {
    this.#file = file;
    this.#leftBytes = file.length;
  }

  /** Gives the frames that end in this page; undefined if the file is damaged. */
  push(page: Buffer): CheckedFrame[] | undefined {
    const { kind, salt } = this.#file;
    const frames: CheckedFrame[] = [];
    for (let at = 0; ;) {
      const piece = page.subarray(at, at + this.#expectedBytes - this.#heldBytes);
      if (piece.length > 0) this.#held.push(piece);
      this.#heldBytes += piece.length;
      at += piece.length;
      if (this.#heldBytes < this.#expectedBytes) break;
      const bytes = this.#held.length === 1 ? this.#held[0]! : Buffer.concat(this.#held);
      const expected = this.#expected;
      this.#leftBytes -= bytes.length;
      [this.#held, this.#heldBytes] = [[], 0];
      if (expected === "frame") {
        [this.#expected, this.#expectedBytes] = [bytes, bytes.readUInt32LE(SALT_BYTES)];
        continue;
      }
      if (
        expected === "file"
          ? !fileHeader(kind).equals(bytes)
          : !encodeFrame(salt, [bytes])[0]!.equals(expected)
      )
        return undefined;
      if (expected !== "file") frames.push({ header: expected, body: bytes });
      [this.#expected, this.#expectedBytes] = ["frame", FRAME_HEADER_BYTES];
    }
    const hasEnded = this.#leftBytes === 0 && this.#expected === "frame";
    return hasEnded || this.#expectedBytes <= this.#leftBytes ? frames : undefined;
  }
}

/** The parts in which to read a file. One that comes short shows damage. */
export function* pagesOf(file: FileToCheck, pageBytes: number): Generator<Extent> {
  for (let position = 0; position < file.length; position += pageBytes)
    yield { position, length: Math.min(pageBytes, file.length - position) };
}

/** Whether every byte of a file on this node checks. It visits the frames up to any damage. */
export async function isSound(
  context: StoreContext,
  file: FileToCheck,
  visit?: (body: Buffer) => Promise<void>,
): Promise<boolean> {
  const checker = new FileChecker(file);
  for (const { position, length } of pagesOf(file, context.tuning.transferPageBytes)) {
    const page = await readPart(context, file, position, length);
    const frames = page.length < length ? undefined : checker.push(page);
    if (frames === undefined) return false;
    if (visit !== undefined) for (const { body } of frames) await visit(body);
  }
  return true;
}

export interface CatchUpPlan {
  /** Of the new checkpoint, all but those of the files to fetch. */
  readonly records: Map<string, Buffer>;
  readonly fetch: readonly NamedFile[];
}

/** The same records, saying of each of these segments that it is damaged. */
export function withDamage(group: number, records: Records, names: readonly string[]): Map<string, Buffer> {
  const marked = new Map(records);
  for (const { key, kind, name, record } of filesNamedBy(group, records)) {
    if (kind === "segment" && names.includes(name))
      marked.set(key, encodeSegmentRecord({ ...decodeSegmentRecord(record), damaged: true }));
  }
  return marked;
}

/**
 * How to make the later of two replicas' checkpoints whole here; undefined if neither has some message sound.
 * A message never changes, so any sound segment that holds it will do, and one's own costs nothing to fetch.
 * Only which messages are live is for the later checkpoint to say. `staged` names files that an earlier attempt
 * fetched, for a checkpoint no later than that one.
 */
export function planCatchUp(
  group: number,
  own: Records,
  theirs: Records,
  later: "own" | "theirs",
  staged: Records = new Map(),
): CatchUpPlan | undefined {
  const [ownFiles, theirFiles] = [filesNamedBy(group, own), filesNamedBy(group, theirs)];
  const [ownSegments, theirSegments] = [segmentsOf(ownFiles), segmentsOf(theirFiles)];
  const stagedSegments = segmentsOf(filesNamedBy(group, staged));
  const laterSegments = later === "own" ? ownSegments : theirSegments;
  const records = new Map(later === "own" ? own : theirs);
  const fetch = later === "own" ? [] : theirFiles.filter(({ kind }) => kind !== "segment");
  for (const { key } of [...fetch, ...laterSegments.map(({ file }) => file)]) records.delete(key);

  // Two replicas' segments end in different places, and the ranges in a record must not touch.
  const live: Range[] = [];
  for (const [first, last] of laterSegments.flatMap(({ segment }) => segment.live))
    appendRange(live, first, last);
  for (let next = liveAfter(live, 0); next !== undefined;) {
    const kept = soundHolder(ownSegments, next) ?? soundHolder(stagedSegments, next);
    const holder = kept ?? soundHolder(theirSegments, next);
    if (holder === undefined) return undefined;
    const record = encodeSegmentRecord({ ...holder.segment, live: clip(live, next, holder.last) });
    if (kept === undefined) fetch.push({ ...holder.file, record });
    else records.set(kept.file.key, record);
    next = liveAfter(live, holder.last);
  }
  return { records, fetch };
}

interface NamedSegment {
  readonly file: NamedFile;
  readonly segment: SegmentRecord;
  readonly first: number;
  readonly last: number;
}

function segmentsOf(files: readonly NamedFile[]): NamedSegment[] {
  return files
    .filter(({ kind }) => kind === "segment")
    .map((file) => {
      const segment = decodeSegmentRecord(file.record);
      return { file, segment, first: segment.live[0]![0], last: segment.live.at(-1)![1] };
    })
    .sort((a, b) => a.first - b.first);
}

function soundHolder(segments: readonly NamedSegment[], sequence: number): NamedSegment | undefined {
  const holder = covering(segments, sequence);
  return holder?.segment.damaged === false ? holder : undefined;
}

function liveAfter(live: readonly Range[], sequence: number): number | undefined {
  const range = live[firstIndexWhere(live.length, (at) => live[at]![1] > sequence)];
  return range && Math.max(range[0], sequence + 1);
}

function clip(ranges: readonly Range[], from: number, to: number): Range[] {
  return ranges
    .filter(([first, last]) => last >= from && first <= to)
    .map(([first, last]) => [Math.max(first, from), Math.min(last, to)]);
}
