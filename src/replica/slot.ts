import type { TaskScope } from "../platform/task-scope.js";
import type { Entry } from "../raft/raft.js";
import { filesNamedBy, watchFile } from "../store/checkpoint-files.js";
import { FileAccessError, IndexReadError, unlessTransient } from "../store/errors.js";
import { removeLeftovers } from "../store/group-files.js";
import { recoverJournal } from "../store/journal/recovery.js";
import type { Store } from "../store/store.js";
import { Serial } from "../support/serial.js";
import type { Checkpointer } from "./checkpointer.js";
import { baseOf } from "./group-store.js";
import type { AnyGroup } from "./group.js";
import type { Peers } from "./peers.js";
import { type RecoveredLog, recoveredLog, wholeLog } from "./recovered-log.js";

export interface Hosted {
  readonly group: AnyGroup;
  /** This file of it is damaged, so it is to serve nothing until it is repaired. A replica with no files has no need of it. */
  awaitRepair?(path: string): void;
  /** It is loaded in the place of that one, all of whose entries have been synced. */
  takeOverFrom?(previous: this): void;
  close(): Promise<void>;
}

/** What catch-up, the scrub and erasure need of the node that holds the replicas. */
export interface SlotHost extends Pick<TaskScope, "clock" | "stopping" | "spawn" | "sleep" | "within"> {
  readonly self: string;
  readonly store: Store;
  readonly peers: Peers;
  readonly checkpointer: Checkpointer;
  readonly slots: ReadonlyMap<number, Slot<Hosted>>;
}

/**
 * This node's place in one group. Installing another replica's checkpoint closes the replica that is here and
 * opens one from the new records, exactly as a start would, so there is no second way to load a state.
 */
export class Slot<Replica extends Hosted> {
  current: Replica;
  /** It was added while the node was serving, so its catching up says nothing of the node's health. */
  isNew = false;
  readonly #host: SlotHost;
  readonly #make: () => Replica;
  /** Called after `current` has been replaced. */
  readonly #onReplaced: () => void;
  readonly #changes = new Serial();

  constructor(host: SlotHost, make: () => Replica, onReplaced: () => void) {
    this.#host = host;
    this.#make = make;
    this.#onReplaced = onReplaced;
    this.current = make();
  }

  /** The files that the records name must be on disk. False if this replica has got further, or has stopped. */
  install(records: ReadonlyMap<string, Buffer>): Promise<boolean> {
    return this.#exclusively(() => this.#install(records));
  }

  /** For a damaged replica that is its group's only voter: keeps what can be read, if there is room to. */
  salvage(): Promise<void> {
    return this.#exclusively(() => this.#goOnAlone(true));
  }

  /** For a replica whose log names other voters, none of which has a copy any more. */
  standAlone(): Promise<void> {
    return this.#exclusively(() => this.#goOnAlone(false));
  }

  /** For a replica whose history its group has not kept. It becomes as one that has just joined, but for its vote. */
  startOver(): Promise<void> {
    return this.#exclusively(async () => {
      const { group } = this.current;
      if (group.stopped || !(await this.#closeCurrent())) return;
      await group.store.saveRepair("amnesia");
      await this.#reopen(new Map(), [], false);
    });
  }

  /** Takes up the checkpoint and the log, at a start. If it finds its index damaged, it begins again knowing that. */
  async recover(log: RecoveredLog, alone: boolean): Promise<void> {
    await this.current.group.recover(log, alone);
    while (this.current.group.indexFault?.isDamage === true) {
      await this.current.close();
      this.current = await this.#remake();
      await this.current.group.recover(log, alone);
    }
  }

  /**
   * For a replica that its index has stopped, perhaps in the middle of a command. It is loaded from its checkpoint and the
   * journal, as at a start. It leaves the replica as it is if the journal cannot be read. If it rejects, the node must
   * stop, since the group may then have no replica to keep its entries in the journal.
   */
  restart(alone: () => boolean): Promise<void> {
    return this.#exclusively(async () => {
      const { group } = this.current;
      const { journal, context } = this.#host.store;
      const fault = group.indexFault;
      if (fault === undefined || group.store.closed) return;
      await group.checkpointsIdle();
      await journal.flushed();
      const extract = { groups: new Set([group.id]), before: journal.nextBatch };
      const log = await recoverJournal(context, journal.files, extract)
        .then((recovery) => recoveredLog(recovery, group.store))
        .catch(unlessTransient);
      if (log === undefined || !(await this.#closeCurrent())) return;
      const next = await this.#remake();
      next.takeOverFrom?.(this.current);
      const isAlone = alone();
      // The other replicas are to serve meanwhile, and to repair this one if the fault lasts.
      if (!isAlone && context.faults.has(fault.path)) next.group.unreadablePaths.add(fault.path);
      try {
        await next.group.recover(log, isAlone);
      } catch (error) {
        if (!(error instanceof FileAccessError)) throw error;
        watchFile(context, error);
        next.group.quarantine(new IndexReadError(error.path, error.cause, false));
      }
      this.#serve(next);
    });
  }

  /** For a volatile replica whose state has been saved under these records, and which `make` now opens on disk. */
  reload(records: ReadonlyMap<string, Buffer>): Promise<void> {
    return this.#changes.run(async () => {
      if (await this.#closeCurrent()) await this.#reopen(records, [], true);
    });
  }

  async destroy(): Promise<void> {
    await this.#changes.run(async () => {
      await this.current.close();
      await this.current.group.store.destroy();
    });
  }

  #exclusively<T>(change: () => Promise<T>): Promise<T> {
    return this.#host.checkpointer.exclusively(() => this.#changes.run(change));
  }

  async #install(records: ReadonlyMap<string, Buffer>): Promise<boolean> {
    const { group } = this.current;
    const base = baseOf(records);
    const raft = group.consensus?.raft;
    if (raft === undefined || base === undefined || group.stopped || base.index < raft.appliedIndex)
      return false;

    // Entries after the checkpoint may have been acknowledged, so they stay unless they conflict with it.
    const keepsLog = raft.termAt(base.index) === base.term;
    const entries = keepsLog ? raft.entriesAfter(base.index) : [];
    if (!(await this.#closeCurrent())) return false;
    await this.#reopen(records, entries, keepsLog);
    return true;
  }

  async #goOnAlone(onlyIfDamaged: boolean): Promise<void> {
    const { group } = this.current;
    const raft = group.consensus?.raft;
    if (
      raft === undefined ||
      (onlyIfDamaged && group.sound) ||
      !(await group.tryCheckpoint()) ||
      group.stopped
    )
      return;
    // What is lost is in no entry. No learner has this one, so each will fetch the checkpoint that it ends.
    const end: Entry = {
      index: raft.lastIndex + 1,
      term: raft.term + 1,
      kind: "empty",
      data: Buffer.alloc(0),
    };
    const log = wholeLog([...group.unapplied(), end]);
    if (!(await this.#closeCurrent())) return;
    await group.store.install(await group.store.readCheckpoint(), true);

    const { space } = group.store.store.context;
    const store = await space.persist(async () => {
      const remains = this.#make();
      try {
        await remains.group.recover(log, true);
        await space.persist(() => remains.group.checkpoint());
        return remains.group.store;
      } finally {
        if (remains.group.quarantineCause === undefined) await remains.close();
        else this.current = remains;
      }
    });
    if (!store.closed) return this.#onReplaced();
    // Damaged segments have been written anew. A damaged file of ids would fail every learner's check.
    const records = await store.readCheckpoint();
    const damagedIds = store.files?.damagedNames("ids") ?? [];
    for (const { key, name } of filesNamedBy(store.id, records))
      if (damagedIds.includes(name)) records.delete(key);
    await this.#reopen(records, [], true);
  }

  /** False if the node is stopping. */
  async #closeCurrent(): Promise<boolean> {
    const { group } = this.current;
    group.stop();
    await group.store.store.journal.flushed();
    if (this.#host.stopping) return false;
    await this.current.close();
    return true;
  }

  async #reopen(
    records: ReadonlyMap<string, Buffer>,
    entries: readonly Entry[],
    keepsLog: boolean,
  ): Promise<void> {
    await this.current.group.store.install(records, keepsLog);
    await this.#removeOtherFiles(records);
    this.#host.store.context.space.refresh();

    const next = this.#make();
    await next.group.recover(wholeLog(entries), false);
    this.#serve(next);
  }

  /** After the present replica has been closed: another on the same checkpoint, which knows what that one found damaged. */
  async #remake(): Promise<Replica> {
    const { store } = this.current.group;
    await this.#removeOtherFiles(store.fileRecords);
    const next = this.#make();
    for (const name of store.files?.damagedNames() ?? []) next.group.store.files?.markDamaged(name);
    return next;
  }

  #serve(next: Replica): void {
    this.current = next;
    next.group.start();
    if (this.#host.stopping) next.group.stop();
    this.#onReplaced();
  }

  async #removeOtherFiles(records: ReadonlyMap<string, Buffer>): Promise<void> {
    const { id, store } = this.current.group;
    const { context } = store.store;
    const named = new Set(filesNamedBy(id, records).map((file) => file.name));
    const names = await context.space.persist(() =>
      context.platform.disk.listNumbered(context.layout.streams, id),
    );
    await removeLeftovers(
      context,
      names.filter((name) => !named.has(name)),
      (group) => group === id,
    );
  }
}
