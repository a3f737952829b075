// The files that a checkpoint names, as one replica sends them to another and as a scrub checks them.
import { join } from "node:path";
import { type Range, appendRange } from "../support/ranges.js";
import { ByteReader } from "../support/bytes.js";
import { type AppendFileKind, fileName } from "./append-file.js";
import type { StoreContext } from "./context.js";
import { readOr, writeWhole } from "./files.js";
import { FILE_HEADER_BYTES, SALT_BYTES, fileHeader, frameHeader, scanFrames } from "./format.js";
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
  return readOr(context.platform.disk, path, Buffer.alloc(0), (handle) => handle.read(position, length));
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
  const frames = bodies.flatMap((body) => [frameHeader(salt, [body]), body]);
  await writeWhole(disk, join(context.layout.streams, fileName(group, kind, salt)), [
    fileHeader(kind),
    ...frames,
  ]);
  return `${kind}/${salt.toString("hex")}`;
}

export interface CatchUpPlan {
  /** Of the new checkpoint, all but those of the files to fetch. */
  readonly records: Map<string, Buffer>;
  readonly fetch: readonly NamedFile[];
}

/**
 * How to get from one's own checkpoint to a later one of another replica. A message never changes, so one's own
 * segments are as good as theirs, as far as the first that is damaged. Only which messages are live is theirs to say.
 */
export function planCatchUp(
  group: number,
  own: Records,
  damaged: readonly string[],
  theirs: Records,
): CatchUpPlan {
  const ownSegments = segmentsOf(filesNamedBy(group, own));
  const firstDamaged = ownSegments.findIndex(
    ({ file, segment }) => segment.damaged || damaged.includes(file.name),
  );
  const kept = firstDamaged < 0 ? ownSegments : ownSegments.slice(0, firstDamaged);
  const heldThrough = kept.at(-1)?.last ?? 0;

  const theirFiles = filesNamedBy(group, theirs);
  const theirSegments = segmentsOf(theirFiles);
  // Their segments end elsewhere than one's own, and the ranges in a record must not touch.
  const live: Range[] = [];
  for (const [first, last] of theirSegments.flatMap(({ segment }) => segment.live))
    appendRange(live, first, last);
  const records = new Map(theirs);
  for (const { key } of theirFiles) records.delete(key);
  for (const { file, segment, first, last } of kept) {
    const stillLive = clip(live, first, last);
    if (stillLive.length > 0) records.set(file.key, encodeSegmentRecord({ ...segment, live: stillLive }));
  }
  const lacking = theirSegments
    .filter(({ last }) => last > heldThrough)
    .map(({ file, segment }) => ({
      ...file,
      record: encodeSegmentRecord({ ...segment, live: clip(segment.live, heldThrough + 1, Infinity) }),
    }));
  return { records, fetch: [...lacking, ...theirFiles.filter(({ kind }) => kind === "ids")] };
}

function segmentsOf(
  files: readonly NamedFile[],
): { file: NamedFile; segment: SegmentRecord; first: number; last: number }[] {
  return files
    .filter(({ kind }) => kind === "segment")
    .map((file) => {
      const segment = decodeSegmentRecord(file.record);
      return { file, segment, first: segment.live[0]![0], last: segment.live.at(-1)![1] };
    })
    .sort((a, b) => a.first - b.first);
}

function clip(ranges: readonly Range[], from: number, to: number): Range[] {
  return ranges
    .filter(([first, last]) => last >= from && first <= to)
    .map(([first, last]) => [Math.max(first, from), Math.min(last, to)]);
}
