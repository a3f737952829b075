import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { FRAME_HEADER_BYTES } from "../frames.js";

/** A Raft log entry, as far as the journal needs to know. */
export interface LogEntry {
  readonly index: number;
  readonly term: number;
  readonly kind: (typeof KINDS)[number];
  readonly data: Buffer;
}

const KINDS = ["command", "empty", "membership"] as const;

export interface GroupEntry {
  readonly group: number;
  readonly entry: LogEntry;
}

/** What a batch says of each of its entries, and the next batch says again. */
export interface Listing extends Omit<LogEntry, "data"> {
  readonly group: number;
  readonly length: number;
}

export interface Batch {
  /** Counts from 1 over the life of the store, so a batch that is missing shows. */
  readonly number: number;
  /** It closes its file: the next batch is in the next one. */
  readonly closesFile: boolean;
  /** The directory of the batch before, which was synced before this one was begun. */
  readonly vouchesFor: Buffer;
  readonly directory: Buffer;
  readonly data: readonly Buffer[];
}

export function directoryOf(entries: readonly GroupEntry[]): Buffer {
  const writer = new ByteWriter(16 * entries.length);
  for (const { group, entry } of entries) {
    writer.count(group).count(entry.index).count(entry.term);
    writer.byte(KINDS.indexOf(entry.kind)).count(entry.data.length);
  }
  return writer.view();
}

export function listingsOf(directory: Buffer): Listing[] {
  const reader = new ByteReader(directory);
  const listings: Listing[] = [];
  while (!reader.done) {
    const [group, index, term] = [reader.count(), reader.count(), reader.count()];
    listings.push({ group, index, term, kind: KINDS[reader.byte()]!, length: reader.count() });
  }
  return listings;
}

/** The most that a batch takes beyond its directories and data. */
export const BATCH_OVERHEAD_BYTES = FRAME_HEADER_BYTES + 24;

/** The body of its frame, in parts. */
export function encodeBatch(batch: Batch): Buffer[] {
  const head = new ByteWriter(24 + batch.vouchesFor.length + batch.directory.length);
  head.count(batch.number).byte(Number(batch.closesFile)).bytes(batch.vouchesFor).bytes(batch.directory);
  return [head.view(), ...batch.data];
}

export function decodeBatch(body: Buffer): Batch {
  const reader = new ByteReader(body);
  const number = reader.count();
  const closesFile = reader.byte() === 1;
  const vouchesFor = reader.bytes();
  const directory = reader.bytes();
  const data = listingsOf(directory).map(({ length }) => reader.raw(length));
  return { number, closesFile, vouchesFor, directory, data };
}
