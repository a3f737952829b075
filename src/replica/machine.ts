import type { RecordChanges } from "../store/group-files.js";
import type { CommandBatch } from "./command-batch.js";
import type { RecoveredLog } from "./recovered-log.js";

/**
 * What a group runs. A `Waiter` is whatever the machine needs in order to answer one command, and `Effects` say what
 * applying a batch has brought about. `perform`, `abandon` and `onLeading` are called from the node's run queue, so they
 * may give commands and drive any group.
 */
export interface Machine<Waiter, Effects = unknown> {
  /** See `CommandBatch.mark`. */
  readonly mark: number;
  /** A checkpoint would give back enough disk space to be worth it. */
  readonly hasGarbage: boolean;

  /** False once its files are found damaged while other replicas exist. It is then replaced from one of them. */
  readonly sound: boolean;

  /** Whether `load` is spared this record, and reads it with `GroupStore.readInParts`, so that not all are held at once. */
  loadsItself?(key: string): boolean;
  /** Takes up the last checkpoint. If it is `alone`, it makes the best of damage. */
  load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void>;
  /** Applies the log of a group's only replica, all of which is committed, as well as its damage allows. */
  replay(log: RecoveredLog): Promise<void>;
  /** By its own log it is the group's only member, though in a move the catalog may name another. */
  onStartingAlone?(): void;

  /** Room is short, so `hasGarbage` is to count what would otherwise not be worth rewriting. */
  squeeze?(): void;
  /** The node is about to stop, and waits for the commands that are given now. */
  onStopping?(): void;

  /** A batch is being proposed. Gives the time that it is to carry, in milliseconds, if that is not the wall time. */
  closeBatch?(): number | undefined;
  /** Anything that has to be done before the batch may be applied. It is asked again afterwards. */
  prepare(batch: CommandBatch): Promise<void> | undefined;
  /** Changes the state and nothing else. A replay discards the effects. */
  apply(batch: CommandBatch): Effects;
  /** Comes before the next batch is applied. There are waiters, one to a command, only on the replica that proposed it. */
  perform(effects: Effects, waiters: readonly Waiter[]): void;
  /** These commands may or may not take effect, and this replica will not learn which. */
  abandon(waiters: readonly Waiter[]): void;
  /** The replica now leads and has applied all that came before; or it no longer leads. */
  onLeading(leading: boolean): void;
  /** Raft has taken a step, which may have changed the leader, the members or the commit index. */
  onProgress?(): void;

  /** Work that a checkpoint should include, and that may take its time. */
  compact(): Promise<void>;
  /** Describes what has changed since the last call, as of the last batch applied. */
  freeze(changes: RecordChanges): void;
}
