import type { Clock } from "../platform/clock.js";
import type { Base, Membership, Position, Vote } from "../raft/raft.js";
import { withDamage } from "../store/checkpoint-files.js";
import { GroupFiles, type RecordChanges } from "../store/group-files.js";
import type { LogEntry } from "../store/journal/batch.js";
import type { Log, LogWriter } from "../store/journal/journal.js";
import type { Store } from "../store/store.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import { EagerLog } from "./eager-log.js";

const ORIGIN_KEY = "origin";
const VOTE_KEY = "vote";
const REPAIR_KEY = "repair";
const CEILING_KEY = "ceiling";
const ERASED_KEY = "erased";
/** What a replica knows of itself. Every other record is part of its checkpoint. */
const OWN_KEYS = [ORIGIN_KEY, VOTE_KEY, REPAIR_KEY, CEILING_KEY, ERASED_KEY];
const BASE_KEY = "base";
const NO_RECORDS: ReadonlyMap<string, Buffer> = new Map();

interface Origin {
  readonly founders: readonly string[];
  readonly firstBatch: number;
}

/** Entries that it may have acknowledged are lost: its log reached this far, or it cannot tell how far. */
export type RepairMark = { readonly reached: Position } | "amnesia";

export function baseOf(records: ReadonlyMap<string, Buffer>): Base | undefined {
  const bytes = records.get(BASE_KEY);
  return bytes === undefined ? undefined : decodeJson<Base>(bytes);
}

/** One group's share of the store: its log, its records in the manifest, and its files. */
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
    this.files = volatile ? undefined : new GroupFiles(store.context, id);
  }

  get records(): ReadonlyMap<string, Buffer> {
    return this.files === undefined ? NO_RECORDS : this.store.manifest.records(this.id);
  }

  get vote(): Vote | undefined {
    return this.#read<Vote>(VOTE_KEY);
  }

  /** Where the last checkpoint stands. */
  get base(): Base | undefined {
    return baseOf(this.records);
  }

  /** Whether this node has a replica of the group, as opposed to only being meant to. */
  get exists(): boolean {
    return this.records.has(ORIGIN_KEY);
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

  /** The records that make up the checkpoint, and mean the same on any replica, with the damage found since. */
  get checkpointRecords(): Map<string, Buffer> {
    const records = new Map([...this.records].filter(([key]) => !OWN_KEYS.includes(key)));
    return withDamage(this.id, records, this.files?.damagedNames() ?? []);
  }

  /** With no `founders` it joins a group that may once have known it, and so may have votes that it has forgotten. */
  async create(founders: readonly string[]): Promise<void> {
    this.#volatileFounders = founders;
    const origin = { founders, firstBatch: this.store.journal.position.batch };
    await this.#write({ [ORIGIN_KEY]: origin, [REPAIR_KEY]: founders.length === 0 ? "amnesia" : undefined });
  }

  /** From now on commands count as saved before they are synced, for as long as the replica `isAlone`. */
  saveEagerly(isAlone: () => boolean): void {
    const { journal, context } = this.store;
    if (this.files !== undefined) this.log = new EagerLog(journal, context.platform.clock, isAlone);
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
    const changes: RecordChanges = new Map([...this.checkpointRecords.keys()].map((key) => [key, undefined]));
    for (const [key, value] of records) changes.set(key, value);
    // The other replica may have had yet to rid these files of an erased message.
    changes.set(ERASED_KEY, undefined);
    if (!keepsLog)
      changes.set(ORIGIN_KEY, encodeJson({ founders: [], firstBatch: this.store.journal.position.batch }));
    await this.#save(changes);
  }

  /** Makes what has been frozen durable: the files first, then the records that name them. */
  async saveCheckpoint(base: Base): Promise<void> {
    const { files, unsaved } = this;
    if (files === undefined) return;
    unsaved.set(BASE_KEY, encodeJson(base));
    await files.sync();
    // Work that has to wait, such as a compaction on a full disk, asks for checkpoints that change nothing.
    if ([...unsaved].some(([key, value]) => !isSame(value, this.records.get(key)))) await this.#save(unsaved);
    unsaved.clear();
    await files.removeRetired();
  }

  async close(): Promise<void> {
    this.closed = true;
    await this.files?.close();
  }

  async destroy(): Promise<void> {
    if (this.files === undefined) return;
    // The files go first: on a full disk they are the room that saving the manifest may need.
    await this.files.removeAll();
    await this.store.manifest.save([{ owner: this.id }]);
  }

  get #origin(): Origin {
    return this.#read<Origin>(ORIGIN_KEY) ?? { founders: this.#volatileFounders, firstBatch: 0 };
  }

  #read<T>(key: string): T | undefined {
    const bytes = this.records.get(key);
    return bytes === undefined ? undefined : decodeJson<T>(bytes);
  }

  #write(values: Record<string, unknown>): Promise<void> {
    const entries = Object.entries(values);
    return this.#save(
      new Map(entries.map(([key, value]) => [key, value === undefined ? undefined : encodeJson(value)])),
    );
  }

  async #save(changes: RecordChanges): Promise<void> {
    if (this.files === undefined) return;
    await this.store.manifest.save([...changes].map(([key, value]) => ({ owner: this.id, key, value })));
  }
}

function isSame(one: Buffer | undefined, other: Buffer | undefined): boolean {
  return one === undefined || other === undefined ? one === other : one.equals(other);
}

/** Batches as the journal does, and calls everything saved at once. */
class VolatileLog implements Log {
  #scheduled = false;
  #last: LogEntry | undefined;

  constructor(private readonly clock: Clock) {}

  wake(writer: LogWriter): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    this.clock.defer(() => {
      writer.collect();
      const last = this.#last;
      this.#scheduled = false;
      this.#last = undefined;
      if (last !== undefined) writer.onSaved(last.index, last.term);
    });
  }

  append(writer: LogWriter, entries: readonly LogEntry[]): void {
    this.#last = entries.at(-1);
    this.wake(writer);
  }
}
