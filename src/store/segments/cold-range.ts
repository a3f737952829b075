import type { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";
import type { SequenceBitmap } from "../../support/sequence-bitmap.js";
import type { AppendFile } from "../append-file.js";
import { FileAccessError, IndexReadError } from "../errors.js";
import { byteLengthOf, type Extent } from "../frames.js";
import { type Block, type BlockCache, covering } from "./block.js";
import { type Cached, type IndexCache, Miss } from "./index-cache.js";
import { IndexFrame, IndexPage } from "./index-frame.js";
import { framesFor, readPostings, type SubjectChoice } from "./postings.js";
import type { LiveMessages } from "./record.js";

/** Where a cold segment's index lies in its file. It never changes, and is the same on any replica that has the file. */
export interface ColdLayout {
  /** The first sequence in the file. */
  readonly lowest: number;
  /** The last sequence of each index frame. */
  readonly lasts: readonly number[];
  /** Where each frame of postings begins, and where the last one ends. */
  readonly postings: Float64Array;
  /** How many messages the postings list. */
  readonly postedCount: number;
  /** The bytes of records in its blocks, as written. */
  readonly writtenBytes: number;
}

export function writeColdLayout(writer: ByteWriter, layout: ColdLayout): void {
  const { lowest, lasts, postings } = layout;
  writer.count(lowest).count(layout.postedCount).count(layout.writtenBytes);
  writer.count(lasts.length);
  lasts.forEach((last, at) => writer.count(last - (lasts[at - 1] ?? lowest)));
  writer.count(postings.length);
  postings.forEach((position, at) => writer.count(position - (postings[at - 1] ?? 0)));
}

export function readColdLayout(reader: ByteReader): ColdLayout {
  const [lowest, postedCount, writtenBytes] = [reader.count(), reader.count(), reader.count()];
  let last = lowest;
  const lasts = Array.from({ length: reader.count() }, () => (last += reader.count()));
  const postings = new Float64Array(reader.count());
  for (let at = 0, position = 0; at < postings.length; at++) postings[at] = position += reader.count();
  return { lowest, lasts, postings, postedCount, writtenBytes };
}

/** An index whose older rows may stay on disk. Its `describe` is only for those that are in memory. */
export interface PagedMessages extends LiveMessages {
  /** What the rows in memory take. */
  readonly hotBytes: number;
  /** Takes a range of a checkpoint. Its messages exist from now on, and have yet to be counted. */
  attach(range: ColdRange): void;
  /** Lets go of the rows of these messages, which the range has on disk. They come in order. */
  cool(range: ColdRange, first: number, last: number): void;
  /** The range has all of the messages that the others had. */
  replace(others: readonly ColdRange[], range: ColdRange): void;
}

export interface RangeOwner {
  /** As in the middle of a sentence. */
  readonly title: string;
  readonly cache: IndexCache;
  readonly blocks: BlockCache;
  isClosed(): boolean;
  /** The file has been marked as damaged. */
  onDamage(error: IndexReadError): void;
}

/** Something that is worked out from some of the file's frames. */
interface Recipe<Value> {
  readonly extents: readonly Extent[];
  make(bodies: readonly Buffer[]): readonly [value: Value, bytes: number];
  onDrop?(value: Value): void;
}

interface Tally {
  readonly version: number;
  readonly count: number;
}

const RANGE_OBJECT_BYTES = 1024;
const INDEX_FRAME_OBJECT_BYTES = 56;

/**
 * The index of a segment that no longer grows, left on disk. Memory holds only which of its messages exist. A method that
 * needs more reads it at once, or in a rehearsal throws a `Miss`. Any of them may throw an `IndexReadError`.
 */
export class ColdRange {
  readonly #file: AppendFile;
  readonly #owner: RangeOwner;
  #pages: Map<number, Cached<IndexPage>> | undefined = undefined;
  /** Most reads are of the message after the last. It is held no longer than the cache holds it. */
  #recentPage: IndexPage | undefined = undefined;
  #matches: Map<string, Cached<Float64Array>> | undefined = undefined;
  #tallies: Map<string, Cached<Tally>> | undefined = undefined;
  #loading: Map<string, Promise<void>> | undefined = undefined;

  constructor(
    file: AppendFile,
    readonly indexFrames: readonly Extent[],
    readonly layout: ColdLayout,
    readonly live: SequenceBitmap,
    owner: RangeOwner,
  ) {
    this.#file = file;
    this.#owner = owner;
  }

  get cache(): IndexCache {
    return this.#owner.cache;
  }

  /** With its segment's own objects, and without what is cached. */
  get memoryBytes(): number {
    const layoutBytes = INDEX_FRAME_OBJECT_BYTES * this.indexFrames.length + this.layout.postings.byteLength;
    return RANGE_OBJECT_BYTES + layoutBytes + this.live.memoryBytes;
  }

  /** The page that describes a message of the range. */
  pageOf(sequence: number): IndexPage {
    if (this.#recentPage?.covers(sequence) === true) return this.#recentPage;
    const place = this.#placeOf(sequence);
    const pages = (this.#pages ??= new Map<number, Cached<IndexPage>>());
    return (this.#recentPage =
      this.#cached(pages.get(place)) ?? this.#obtain(pages, place, "page", this.#pageRecipe(place)));
  }

  /** The block of a message of the range, if that is known without a read. */
  knownBlockOf(sequence: number): Block | undefined {
    const page = this.#cached(this.#pages?.get(this.#placeOf(sequence)));
    return page && covering(page.frame.blocks, sequence);
  }

  /** The blocks of the pages that describe these messages, in order. It reads in the background. */
  async blocksAround(sequences: readonly number[]): Promise<Block[]> {
    const pages = (this.#pages ??= new Map<number, Cached<IndexPage>>());
    const blocks: Block[] = [];
    for (const place of [...new Set(sequences.map((each) => this.#placeOf(each)))].sort((a, b) => a - b)) {
      const recipe = this.#pageRecipe(place);
      const page =
        this.#cached(pages.get(place)) ?? this.#keep(pages, place, recipe, await this.#read(recipe.extents));
      for (const block of page.frame.blocks) blocks.push(block);
    }
    return blocks;
  }

  /** It reads in the background, and leaves the cache as it is. */
  async readFrame(place: number): Promise<IndexFrame> {
    const [body] = await this.#read([this.indexFrames[place]!]);
    return this.#frameOf(body!);
  }

  /** The sequences that the subjects have had in it, ascending. Some may have been removed. */
  matches(choice: SubjectChoice): Float64Array {
    const lists = (this.#matches ??= new Map<string, Cached<Float64Array>>());
    return (
      this.knownMatches(choice) ??
      this.#obtain(lists, choice.key, "matches", {
        extents: this.#postingsFor(choice),
        make: (bodies) => {
          const sequences: number[] = [];
          readPostings(bodies, this.layout.lowest, choice, (sequence) => sequences.push(sequence));
          const sorted = Float64Array.from(sequences).sort();
          return [sorted, sorted.byteLength + choice.key.length];
        },
      })
    );
  }

  /** As `matches`, if that needs no read. */
  knownMatches({ key }: Pick<SubjectChoice, "key">): Float64Array | undefined {
    return this.#cached(this.#matches?.get(key));
  }

  /** How many messages the subjects have in it now. */
  tally(choice: SubjectChoice): number {
    const { live, layout } = this;
    const tallies = (this.#tallies ??= new Map<string, Cached<Tally>>());
    const known = this.#cached(tallies.get(choice.key));
    if (known?.version === live.version) return known.count;
    return this.#obtain(tallies, choice.key, "tally", {
      extents: this.#postingsFor(choice),
      make: (bodies) => {
        let count = 0;
        if (live.count === layout.postedCount) count = readPostings(bodies, layout.lowest, choice);
        else readPostings(bodies, layout.lowest, choice, (each) => (count += Number(live.has(each))));
        return [{ version: live.version, count }, choice.key.length];
      },
    }).count;
  }

  /** It will not be asked again. */
  dropCached(): void {
    for (const table of [this.#pages, this.#matches, this.#tallies])
      for (const entry of table?.values() ?? []) this.cache.remove(entry);
  }

  #placeOf(sequence: number): number {
    const { lasts } = this.layout;
    return firstIndexWhere(lasts.length, (place) => lasts[place]! >= sequence);
  }

  #pageRecipe(place: number): Recipe<IndexPage> {
    return {
      extents: [this.indexFrames[place]!],
      make: ([body]) => {
        const page = new IndexPage(this.#frameOf(body!));
        return [page, page.memoryBytes];
      },
      onDrop: (page) => {
        if (page === this.#recentPage) this.#recentPage = undefined;
        for (const block of page.frame.blocks) this.#owner.blocks.drop(block);
      },
    };
  }

  #frameOf(body: Buffer): IndexFrame {
    const frame = new IndexFrame(body);
    for (const block of frame.blocks) {
      // A file that came from another replica may begin with messages that are another segment's.
      block.first = Math.max(block.first, this.live.base);
      // Removals are not counted by block, so all of it is taken to be live.
      block.liveBytes = block.extent!.length;
    }
    return frame;
  }

  #postingsFor(choice: SubjectChoice): Extent[] {
    const { postings } = this.layout;
    return framesFor(choice, postings.length - 1).map((frame) => ({
      position: postings[frame]!,
      length: postings[frame + 1]! - postings[frame]!,
    }));
  }

  #cached<Value>(entry: Cached<Value> | undefined): Value | undefined {
    if (entry !== undefined) this.cache.touch(entry);
    return entry?.value;
  }

  #obtain<Key, Value>(table: Map<Key, Cached<Value>>, key: Key, kind: string, recipe: Recipe<Value>): Value {
    const keep = (bodies: readonly Buffer[]): Value => this.#keep(table, key, recipe, bodies);
    if (!this.cache.isRehearsing) return keep(this.#readNow(recipe.extents));
    const name = `${this.#file.name} ${kind} ${String(key)}`;
    throw new Miss(name, () => this.#load(name, recipe.extents, keep));
  }

  #keep<Key, Value>(
    table: Map<Key, Cached<Value>>,
    key: Key,
    recipe: Recipe<Value>,
    bodies: readonly Buffer[],
  ): Value {
    const [value, bytes] = recipe.make(bodies);
    const before = table.get(key);
    if (before !== undefined) this.cache.remove(before);
    if (this.#isGone) return value;
    const drop = (): void => {
      table.delete(key);
      recipe.onDrop?.(value);
    };
    const entry = { value, bytes, drop };
    table.set(key, entry);
    this.cache.add(entry);
    return value;
  }

  /** Many readers may miss the same page together. */
  #load(name: string, extents: readonly Extent[], keep: (bodies: Buffer[]) => unknown): Promise<void> {
    const loads = (this.#loading ??= new Map<string, Promise<void>>());
    const load = async (): Promise<void> => {
      try {
        keep(await this.#read(extents));
      } catch (error) {
        if (!(error instanceof IndexReadError && this.#isGone)) throw error;
      } finally {
        loads.delete(name);
      }
    };
    const loading = loads.get(name) ?? load();
    loads.set(name, loading);
    return loading;
  }

  get #isGone(): boolean {
    return this.live.count === 0 || this.#owner.isClosed();
  }

  #readNow(extents: readonly Extent[]): Buffer[] {
    let bodies;
    try {
      bodies = this.#file.readNow(extents);
    } catch (error) {
      throw this.#unreadable(error, extents);
    }
    return this.#whole(extents, bodies);
  }

  async #read(extents: readonly Extent[]): Promise<Buffer[]> {
    const { reading } = this.cache;
    const bytes = byteLengthOf(extents);
    reading.draw(bytes);
    const bodies = await this.#file
      .read(extents)
      .catch((error: unknown) => Promise.reject(this.#unreadable(error, extents)))
      .finally(() => reading.release(bytes));
    return this.#whole(extents, bodies);
  }

  #whole(extents: readonly Extent[], bodies: ReadonlyMap<Extent, Buffer>): Buffer[] {
    if (bodies.size === extents.length) return extents.map((extent) => bodies.get(extent)!);
    const error = new IndexReadError(this.#file.path, new Error("its index is damaged"), true);
    // The file of a range that is gone may rightly have been removed.
    if (!this.#isGone) {
      this.#file.damaged = true;
      this.#owner.onDamage(error);
    }
    throw error;
  }

  #unreadable(cause: unknown, extents: readonly Extent[]): IndexReadError {
    const { path, context } = this.#file;
    const { first, last } = this.live;
    const error = new IndexReadError(path, cause instanceof FileAccessError ? cause.cause : cause, false);
    const what = `${path}, where it has the index of messages ${first} to ${last} of ${this.#owner.title},`;
    if (!this.#isGone)
      context.faults.watch(error, what, async () => this.#isGone || this.#file.read(extents));
    return error;
  }
}
