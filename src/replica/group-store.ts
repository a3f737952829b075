import type { Base, Membership, Position, Vote } from "../raft/raft.js";
import { withDamage } from "../store/checkpoint-files.js";
import { BASE_KEY, type CheckpointReader } from "../store/checkpoints/checkpoints.js";
import type { LogTail } from "../store/checkpoints/tails.js";
import { GroupFiles, type RecordChanges } from "../store/group-files.js";
import type { Log } from "../store/journal/journal.js";
import type { Store } from "../store/store.js";
import { type Change, REPAIR_KEY } from "../store/superblock.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import { EagerLog, VolatileLog } from "./eager-log.js";

const ORIGIN_KEY = "origin";
const VOTE_KEY = "vote";
const CEILING_KEY = "ceiling";
const ERASED_KEY = "erased";
const NOBODY = -1;

interface Origin {
  readonly founders: readonly string[];
  readonly firstBatch: number;
}

/**
 * Entries that it may have acknowledged are lost: its log reached this far, or it cannot tell how far. `brokenBatch` is
 * an amnesia that came of the journal's last batch, which one power cut may give every node if disks tear sectors.
 */
export type RepairMark = { readonly reached: Position } | "amnesia" | "brokenBatch";

export function baseOf(records: ReadonlyMap<string, Buffer>): Base | undefined {
  const bytes = records.get(BASE_KEY);
  return bytes === undefined ? undefined : decodeJson<Base>(bytes);
}

/** Whether this node has a replica of the group on disk, as opposed to only being meant to. */
export function hasReplica({ superblock }: Store, id: number): boolean {
  return superblock.records(id).has(ORIGIN_KEY);
}

/** One group's share of the store: its log, what it knows of itself in the superblock, its checkpoint, and its files. */
export class GroupStore {
  log: Log;
  /** Undefined for a volatile group, which never touches the disk and ends with the process. */
  readonly files: GroupFiles | undefined;
  /** Frozen and not yet saved. They outlast a checkpoint that found no room, and go with the next. */
  readonly unsaved: RecordChanges = new Map();
  closed = false;
  #volatileFounders: readonly string[] = [];

  constructor(
    readonly store: Store,
    readonly id: number,
    volatile: boolean,
  ) {
    this.log = volatile ? new VolatileLog(store.context.platform.clock) : store.journal;
    this.files = volatile ? undefined : new GroupFiles(store.context, id, store.checkpoints.fileRecords(id));
  }

  get vote(): Vote | undefined {
    return this.#read<Vote>(VOTE_KEY);
  }

  /** Where the last checkpoint stands. */
  get base(): Base | undefined {
    return baseOf(this.store.checkpoints.fileRecords(this.#owner));
  }

  get founders(): Membership {
    return { voters: this.#origin.founders, learners: [] };
  }

  /** Entries in earlier batches of the journal belong to a log that has been discarded. */
  get firstBatch(): number {
    return this.#origin.firstBatch;
  }

  get repair(): RepairMark | undefined {
    return this.#read<RepairMark>(REPAIR_KEY);
  }

  /** A sequence that the group's stream has not passed. */
  get ceiling(): number {
    return this.#read<number>(CEILING_KEY) ?? 0;
  }

  /** How many of its stream's erased messages are in none of this node's files. */
  get erasedCount(): number {
    return this.files === undefined ? Infinity : (this.#read<number>(ERASED_KEY) ?? 0);
  }

  /** Of the checkpoint's records, the base and those that name files, with the damage found since. A save may change them. */
  get fileRecords(): ReadonlyMap<string, Buffer> {
    const records = this.store.checkpoints.fileRecords(this.#owner);
    const damaged = this.files?.damagedNames() ?? [];
    return damaged.length === 0 ? records : withDamage(this.id, records, damaged);
  }

  /** The records that make up the checkpoint, and mean the same on any replica, with the damage found since. */
  openCheckpoint(): CheckpointReader {
    const reader = this.store.checkpoints.openReader(this.#owner);
    const damaged = this.files?.damagedNames() ?? [];
    if (damaged.length === 0) return reader;
    return {
      bytes: reader.bytes,
      get done() {
        return reader.done;
      },
      next: async (bytesMax) => withDamage(this.id, await reader.next(bytesMax), damaged),
      close: () => reader.close(),
    };
  }

  /** All that `openCheckpoint` would give now. */
  readCheckpoint(): Promise<Map<string, Buffer>> {
    const reader = this.openCheckpoint();
    return reader.next(Infinity).finally(() => reader.close());
  }

  checkpointKeys(): Iterable<string> {
    return this.store.checkpoints.keysOf(this.#owner);
  }

  /**
   * Gives these records of the checkpoint, file records first and the rest in their order, in at least one part. Each
   * part counts against the budget until the next is asked for.
   */
  async *readInParts(
    keys: Iterable<string>,
    bytesMax = this.store.context.tuning.checkpointFileBytes,
  ): AsyncGenerator<Map<string, Buffer>> {
    const reader = this.store.checkpoints.openReader(this.#owner, keys);
    const held = this.store.context.platform.budget.allocation("checkpoints");
    try {
      held.set(Math.min(reader.bytes, bytesMax));
      do yield await reader.next(bytesMax);
      while (!reader.done);
    } finally {
      held.set(0);
      reader.close();
    }
  }

  /**
   * Keeps the log after the checkpoint where freeing the journal does not touch it, until a checkpoint has passed it.
   * It replaces an earlier tail, and rejects if the disk has no space for it.
   */
  async saveTail(log: LogTail): Promise<void> {
    if (this.files !== undefined) await this.store.tails.save(this.id, log);
  }

  get hasTail(): boolean {
    return this.store.tails.recordOf(this.#owner) !== undefined;
  }

  /** With no `founders` it joins a group that may once have known it, and so may have votes that it has forgotten. */
  async create(founders: readonly string[]): Promise<void> {
    this.#volatileFounders = founders;
    const origin = { founders, firstBatch: this.store.journal.position.batch };
    await this.#write({ [ORIGIN_KEY]: origin, [REPAIR_KEY]: founders.length === 0 ? "amnesia" : undefined });
  }

  /** From now on commands count as saved before they are synced, for as long as the replica `isAlone`. */
  saveEagerly(isAlone: () => boolean): void {
    if (this.files !== undefined) this.log = new EagerLog(this.store, isAlone);
  }

  saveVote(vote: Vote): Promise<void> {
    return this.#write({ [VOTE_KEY]: vote });
  }

  saveRepair(repair: RepairMark | undefined): Promise<void> {
    return this.#write({ [REPAIR_KEY]: repair });
  }

  saveCeiling(ceiling: number): Promise<void> {
    return this.#write({ [CEILING_KEY]: ceiling });
  }

  saveErasedCount(count: number): Promise<void> {
    return this.#write({ [ERASED_KEY]: count });
  }

  /** Puts another replica's checkpoint in the place of this one's. The journal must hold no unwritten entry of it. */
  async install(records: ReadonlyMap<string, Buffer>, keepsLog: boolean): Promise<void> {
    if (this.files === undefined) return;
    const { checkpoints, journal, tails } = this.store;
    const changes = [{ owner: this.id }, ...this.#changes(records)];
    // The other replica may have had yet to rid these files of an erased message.
    const own = this.#ownChanges({ [ERASED_KEY]: undefined });
    if (keepsLog) return this.#commit(changes, own, baseOf(records));
    own.push(...this.#ownChanges({ [ORIGIN_KEY]: { founders: [], firstBatch: journal.position.batch } }));
    await tails.drop(this.id, (dropped) => checkpoints.save(changes, [...own, ...dropped]));
  }

  /** Makes what has been frozen durable: the files first, then the records that name them. */
  async saveCheckpoint(base: Base): Promise<void> {
    const { files, unsaved } = this;
    if (files === undefined) return;
    unsaved.set(BASE_KEY, encodeJson(base));
    // The store counts them from the moment that it is given them.
    const held = this.store.context.platform.budget.allocation("checkpoints");
    for (const value of unsaved.values()) held.draw(value?.length ?? 0);
    await files.sync().finally(() => held.set(0));
    if (!(await this.#changesNothing())) await this.#commit(this.#changes(unsaved), [], base);
    unsaved.clear();
    await files.removeRetired();
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.files?.close();
  }

  async destroy(): Promise<void> {
    if (this.files === undefined) return;
    // The files go first: on a full disk they are the space that dropping the records may need.
    await this.files.removeAll();
    await this.store.dropGroup(this.id);
  }

  /** A volatile group has no records, though its move to the disk may have begun to save some under its id. */
  get #owner(): number {
    return this.files === undefined ? NOBODY : this.id;
  }

  get #origin(): Origin {
    return this.#read<Origin>(ORIGIN_KEY) ?? { founders: this.#volatileFounders, firstBatch: 0 };
  }

  #read<T>(key: string): T | undefined {
    const bytes = this.store.superblock.records(this.#owner).get(key);
    return bytes === undefined ? undefined : decodeJson<T>(bytes);
  }

  async #write(values: Record<string, unknown>): Promise<void> {
    if (this.files !== undefined) await this.store.superblock.save(this.#ownChanges(values));
  }

  #ownChanges(values: Record<string, unknown>): Change[] {
    return Object.entries(values).map(([key, value]) => ({
      owner: this.id,
      key,
      value: value === undefined ? undefined : encodeJson(value),
    }));
  }

  #changes(records: ReadonlyMap<string, Buffer | undefined>): Change[] {
    return Array.from(records, ([key, value]) => ({ owner: this.id, key, value }));
  }

  /** A tail goes with the checkpoint that reaches its end, or whose later term shows that the rest was replaced. */
  #commit(changes: readonly Change[], own: readonly Change[], base: Base | undefined): Promise<void> {
    const { checkpoints, tails } = this.store;
    const tail = tails.recordOf(this.id);
    if (tail === undefined || base === undefined || (base.index < tail.index && base.term <= tail.term))
      return checkpoints.save(changes, own);
    return tails.drop(this.id, (dropped) => checkpoints.save(changes, [...own, ...dropped]));
  }

  /** Work that has to wait, such as a compaction on a full disk, asks for checkpoints that change nothing. */
  async #changesNothing(): Promise<boolean> {
    const { id, store, unsaved } = this;
    if (!isSame(unsaved.get(BASE_KEY), store.checkpoints.fileRecords(id).get(BASE_KEY))) return false;
    const saved = await store.checkpoints.read(id, unsaved.keys());
    return [...unsaved].every(([key, value]) => isSame(value, saved.get(key)));
  }
}

function isSame(one: Buffer | undefined, other: Buffer | undefined): boolean {
  return one === undefined || other === undefined ? one === other : one.equals(other);
}
