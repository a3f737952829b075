import { ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";
import type { Extent } from "../append-file.js";
import type { LiveMessages } from "./live-messages.js";
import { Row, forEachRecord } from "./record.js";
import type { StoredMessage } from "./stored-message.js";

/** Records of consecutive messages, some of which may since have been removed. */
export class Block {
  liveBytes = 0;
  /** Undefined while they are only on disk. */
  records: Buffer | undefined;
  /** The records compressed, from then until they are given a place. */
  packed: Buffer | undefined;
  /** Where its frame lies in its segment, once it has one. */
  extent: Extent | undefined;
  /** Where the last search ended, since the next is usually for the message after. */
  #cursor = 0;

  constructor(
    public first: number,
    public last: number,
  ) {}

  find(records: Buffer, sequence: number, row: Row): StoredMessage | undefined {
    const resumes = this.#cursor < records.length && records.readDoubleLE(this.#cursor) <= sequence;
    for (let at = resumes ? this.#cursor : 0; at < records.length; at = row.end) {
      row.readRecord(records, at);
      if (row.sequence < sequence) continue;
      this.#cursor = at;
      return row.sequence === sequence ? row.toMessage() : undefined;
    }
    return undefined;
  }

  /** Copies what is live to new bytes. Only for a block that has no place on disk yet. */
  shrink(records: Buffer, live: LiveMessages): void {
    const writer = new ByteWriter(this.liveBytes);
    forEachRecord(records, (row) => live.has(row.sequence) && row.writeRecord(writer));
    this.records = writer.view();
    this.packed = undefined;
    this.#cursor = 0;
  }
}

/** The one, of ascending runs of sequences, that holds `sequence`. */
export function covering<T extends { readonly first: number; readonly last: number }>(
  runs: readonly T[],
  sequence: number,
): T | undefined {
  const run = runs[firstIndexWhere(runs.length, (index) => runs[index]!.last >= sequence)];
  return run !== undefined && run.first <= sequence ? run : undefined;
}

/** Keeps recently written or read blocks in memory, for all streams together. */
export class BlockCache {
  readonly #sizes = new Map<Block, number>();
  #bytes = 0;

  constructor(private readonly bytesMax: number) {}

  /** The block must be on disk. */
  add(block: Block, records: Buffer): void {
    this.drop(block);
    if (block.liveBytes === 0) return;
    block.records = records;
    this.#sizes.set(block, records.length);
    this.#bytes += records.length;
    for (const oldest of this.#sizes.keys()) {
      if (this.#bytes <= this.bytesMax) break;
      this.drop(oldest);
    }
  }

  drop(block: Block): void {
    this.#bytes -= this.#sizes.get(block) ?? 0;
    this.#sizes.delete(block);
    block.records = undefined;
  }
}
