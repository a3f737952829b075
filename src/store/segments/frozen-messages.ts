import type { Range } from "../../support/ranges.js";
import { firstIndexWhere } from "../../support/search.js";
import type { Block } from "./block.js";
import { type Row, forEachRecord } from "./record.js";
import { Segment } from "./segment.js";

const BLOCKS_PER_READ = 16;

/** A block as it was. One that was in memory may never reach a file, so its bytes are held. */
export type FrozenBlock =
  | { readonly records: Buffer; readonly first: number }
  | { readonly segment: Segment; readonly block: Block; readonly first: number };

interface Frozen {
  /** A cold segment stands for its blocks, which are looked up when it is reached. */
  readonly blocks: readonly (FrozenBlock | Segment)[];
  readonly live: readonly Range[];
  readonly read: (segment: Segment, blocks: readonly Block[]) => Promise<Map<Block, Buffer | undefined>>;
}

/** The messages that a store had at one moment, to be read once and in order, whatever becomes of them meanwhile. */
export class FrozenMessages {
  readonly #frozen: Frozen;
  #nextBlock = 0;
  /** Taken from `blocks`, and not yet read. */
  #upcoming: FrozenBlock[] = [];
  #range = 0;
  #visitedThrough = 0;

  constructor(
    frozen: Frozen,
    /** Lets the files go. To be called once. */
    readonly release: () => void,
  ) {
    this.#frozen = frozen;
  }

  get done(): boolean {
    return this.#nextBlock === this.#frozen.blocks.length && this.#upcoming.length === 0;
  }

  /** Visits the messages of the next few blocks. False if some are damaged; it rejects if some cannot be read. */
  async readMore(visit: (row: Row) => void): Promise<boolean> {
    const { blocks } = this.#frozen;
    while (this.#upcoming.length < BLOCKS_PER_READ && this.#nextBlock < blocks.length) {
      const next = blocks[this.#nextBlock++]!;
      this.#upcoming.push(...(next instanceof Segment ? await this.#blocksOf(next) : [next]));
    }
    const slice = this.#upcoming.splice(0, BLOCKS_PER_READ);
    const cold = slice.filter((frozen) => "segment" in frozen);
    const loaded = new Map<Block, Buffer>();
    for (const segment of new Set(cold.map((frozen) => frozen.segment))) {
      const own = cold.filter((frozen) => frozen.segment === segment).map(({ block }) => block);
      for (const [block, records] of await this.#frozen.read(segment, own)) {
        if (records === undefined) return false;
        loaded.set(block, records);
      }
    }
    for (const frozen of slice) {
      forEachRecord("records" in frozen ? frozen.records : loaded.get(frozen.block)!, (row) => {
        if (row.sequence >= frozen.first && this.#takes(row.sequence)) visit(row);
      });
    }
    return true;
  }

  async #blocksOf(segment: Segment): Promise<FrozenBlock[]> {
    const { live } = this.#frozen;
    return (await segment.allBlocks()).flatMap((block) => {
      const { first, last } = block;
      const range = live[firstIndexWhere(live.length, (at) => live[at]![1] >= first)];
      return range !== undefined && Math.max(first, range[0]) <= last ? [{ segment, block, first }] : [];
    });
  }

  #takes(sequence: number): boolean {
    const live = this.#frozen.live;
    if (sequence <= this.#visitedThrough) return false;
    while (this.#range < live.length && live[this.#range]![1] < sequence) this.#range++;
    if (sequence < (live[this.#range]?.[0] ?? Infinity)) return false;
    this.#visitedThrough = sequence;
    return true;
  }
}
