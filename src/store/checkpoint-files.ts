// The files that a checkpoint names, as one replica sends them to another and as a scrub checks them.
import { join } from "node:path";
import { type Range, appendRange } from "../support/ranges.js";
import { ByteReader } from "../support/bytes.js";
import { firstIndexWhere } from "../support/search.js";
import { type AppendFileKind, fileName } from "./append-file.js";
import type { StoreContext } from "./context.js";
import type { FileAccessError } from "./errors.js";
import { writeWhole } from "./files.js";
import { FILE_HEADER_BYTES, SALT_BYTES, encodeFrame, fileHeader, scanFrames } from "./frames.js";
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

export function filesNamedBy(group: number, records: Records): NamedFile[] {
  return [...records].flatMap(([key, record]) => {
    const [, kind, hex] = /^(segment|ids)\/([0-9a-f]{16})$/.exec(key) ?? [];
    if ((kind !== "segment" && kind !== "ids") || hex === undefined) return [];
    const salt = Buffer.from(hex, "hex");
    return [
      { key, record, kind, salt, name: fileName(group, kind, salt), length: new ByteReader(record).count() },
    ];
  });
}

/** Short where the file is. */
export function readPart(
  context: StoreContext,
  file: NamedFile,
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

/** The bodies of the file's frames; undefined unless every byte of it checks. */
export function wholeFrames(file: NamedFile, bytes: Buffer): Buffer[] | undefined {
  if (!fileHeader(file.kind).equals(bytes.subarray(0, FILE_HEADER_BYTES))) return undefined;
  const bodies: Buffer[] = [];
  let next = FILE_HEADER_BYTES;
  for (const { offset, end, body } of scanFrames(file.salt, bytes, next)) {
    if (offset !== next) return undefined;
    bodies.push(body);
    next = end;
  }
  return next === file.length ? bodies : undefined;
}

/**
 * Stores another replica's file under a salt of its own, and gives its key. From here on the two may grow
 * differently, so they must not share a name. The name is not yet synced.
 */
export async function adoptFile(
  context: StoreContext,
  group: number,
  kind: AppendFileKind,
  bodies: readonly Buffer[],
): Promise<string> {
  const { disk, random } = context.platform;
  const salt = random.bytes(SALT_BYTES);
  const frames = bodies.flatMap((body) => encodeFrame(salt, [body]));
  const path = join(context.layout.streams, fileName(group, kind, salt));
  await disk.brieflyOpen.run(() => writeWhole(disk, path, [fileHeader(kind), ...frames]));
  return `${kind}/${salt.toString("hex")}`;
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
 * Only which messages are live is for the later checkpoint to say.
 */
export function planCatchUp(
  group: number,
  own: Records,
  theirs: Records,
  later: "own" | "theirs",
): CatchUpPlan | undefined {
  const [ownFiles, theirFiles] = [filesNamedBy(group, own), filesNamedBy(group, theirs)];
  const [ownSegments, theirSegments] = [segmentsOf(ownFiles), segmentsOf(theirFiles)];
  const laterSegments = later === "own" ? ownSegments : theirSegments;
  const records = new Map(later === "own" ? own : theirs);
  const fetch = later === "own" ? [] : theirFiles.filter(({ kind }) => kind === "ids");
  for (const { key } of [...fetch, ...laterSegments.map(({ file }) => file)]) records.delete(key);

  // Two replicas' segments end in different places, and the ranges in a record must not touch.
  const live: Range[] = [];
  for (const [first, last] of laterSegments.flatMap(({ segment }) => segment.live))
    appendRange(live, first, last);
  for (let next = liveAfter(live, 0); next !== undefined;) {
    const kept = soundHolder(ownSegments, next);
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
