import type { Clock } from "../platform/clock.js";
import type { Base, Vote } from "../raft/raft.js";
import { GroupFiles, type RecordChanges } from "../storage/group-files.js";
import type { LogEntry } from "../storage/journal/batch.js";
import type { Log, LogWriter } from "../storage/journal/journal.js";
import type { Store } from "../storage/store.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";

const VOTE_KEY = "vote";
const BASE_KEY = "base";
const NO_RECORDS: ReadonlyMap<string, Buffer> = new Map();

/** One group's share of the store: its log, its records in the manifest, and its files. */
export class GroupStore {
  readonly log: Log;
  /** Undefined for a volatile group, which never touches the disk and ends with the process. */
  readonly files: GroupFiles | undefined;
  /** Frozen and not yet saved. They outlast a checkpoint that found no room, and go with the next. */
  readonly unsaved: RecordChanges = new Map();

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
    return this.read<Vote>(VOTE_KEY);
  }

  /** Where the last checkpoint stands. */
  get base(): Base | undefined {
    return this.read<Base>(BASE_KEY);
  }

  /** A record that `write` saved from a `T`. */
  read<T>(key: string): T | undefined {
    const bytes = this.records.get(key);
    return bytes === undefined ? undefined : decodeJson<T>(bytes);
  }

  /** Saves one record now, apart from any checkpoint. */
  async write(key: string, value: unknown): Promise<void> {
    if (this.files !== undefined)
      await this.store.manifest.save([{ owner: this.id, key, value: encodeJson(value) }]);
  }

  saveVote(vote: Vote): Promise<void> {
    return this.write(VOTE_KEY, vote);
  }

  /** Makes what has been frozen durable: the files first, then the records that name them. */
  async saveCheckpoint(base: Base): Promise<void> {
    const { files, unsaved, id, store } = this;
    if (files === undefined) return;
    unsaved.set(BASE_KEY, encodeJson(base));
    await files.sync();
    await store.manifest.save([...unsaved].map(([key, value]) => ({ owner: id, key, value })));
    unsaved.clear();
    if (await files.removeRetired()) store.context.room.refresh();
  }

  async destroy(): Promise<void> {
    if (this.files === undefined) return;
    // The files go first: on a full disk they are the room that saving the manifest may need.
    await this.files.removeAll();
    await this.store.manifest.save([{ owner: this.id }]);
    this.store.context.room.refresh();
  }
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
