import type { Clock } from "../platform/clock.js";
import type { Base, Entry, Raft } from "../raft/raft.js";
import { isAtLeast } from "../raft/types.js";
import { watchFile } from "../store/checkpoint-files.js";
import { FileAccessError, IndexReadError, isStoreFault, isTransient } from "../store/errors.js";
import type { JournalRecovery } from "../store/journal/recovery.js";
import { assert } from "../support/assert.js";
import type { ByteWriter } from "../support/bytes.js";
import { describeBug, describeError } from "../support/errors.js";
import { Serial } from "../support/serial.js";
import type { Checkpointed, Checkpointer } from "./checkpointer.js";
import { decodeCommandBatch, finishCommandBatch } from "./command-batch.js";
import { Consensus, type ConsensusClient, type ConsensusSetup } from "./consensus.js";
import { GroupClock } from "./group-clock.js";
import type { GroupStore } from "./group-store.js";
import type { Machine } from "./machine.js";
import { type Proposal, Proposals } from "./proposals.js";
import { type RecoveredLog, isWhole, recoveredLog } from "./recovered-log.js";
import type { RunQueue, Runnable } from "./run-queue.js";

const CAUSE_LENGTH_MAX = 200;
const NO_WAITERS: readonly never[] = [];

export interface GroupSetup extends ConsensusSetup {
  readonly checkpointer: Checkpointer;
  readonly runQueue: RunQueue;
  /** How the group is named to an operator. Undefined for the catalog, whose faults are the node's. */
  readonly title: string | undefined;
  /** It has been quarantined because its index could not be read, which loading it again can mend. */
  readonly onIndexFault?: (error: IndexReadError) => void;
}

/** A group, whatever its machine. */
export type AnyGroup = Omit<Group<unknown>, "command">;

/** Runs a state machine on Raft and the journal: commands go in, and are applied once they are safe. */
export class Group<Waiter> implements ConsensusClient, Checkpointed, Runnable {
  readonly id: number;
  /** For its leader's timers. */
  readonly clock: Clock;

  /** Its files that it has stopped waiting for. While there are any, it leaves the group to the other replicas. */
  readonly unreadablePaths = new Set<string>();

  readonly #setup: GroupSetup;
  readonly #machine: Machine<Waiter>;
  #consensus: Consensus | undefined;
  #loaded = true;
  /** Where the machine stands, and the entries after that, until Raft takes over. */
  #base: Base = { index: 0, term: 0, membership: { voters: [], learners: [] } };
  #entries: readonly Entry[] = [];
  #checkpointIndex = 0;
  readonly #proposals = new Proposals<Waiter>();
  #awaitingIndex: { readonly index: number; readonly resolve: (applied: boolean) => void }[] = [];
  readonly #checkpoints = new Serial();
  #nextCheckpoint: Promise<void> | undefined;
  /** The machine has something to do before the next entry can be applied. */
  #isPreparing = false;
  /** It is in the run queue, or running. */
  #isQueued = false;
  /** The term in which it takes commands; 0 if it does not. */
  #leadingTerm = 0;
  #stopped = false;
  #quarantineCause: string | undefined;
  #indexFault: IndexReadError | undefined;
  /** A fault that stops the node has thrown in it, and may have left its state half changed. */
  #fatal: { readonly error: unknown } | undefined;
  /** Once it is quarantined: its tail has its entries from the journal's batches before this one. */
  #tailBatch = 0;
  /** Once it is quarantined and its last entry is written: no batch from this one on has an entry of it. */
  #endBatch = Infinity;
  /** The proposal whose effects are being performed. */
  #performing: Proposal<Waiter> | undefined;

  constructor(setup: GroupSetup, machine: Machine<Waiter>) {
    this.#setup = setup;
    this.#machine = machine;
    this.id = setup.store.id;
    this.clock = new GroupClock(setup.store.store.context.platform.clock, this);
  }

  get store(): GroupStore {
    return this.#setup.store;
  }

  /** Undefined before `start`. */
  get consensus(): Consensus | undefined {
    return this.#consensus;
  }

  /** Whether it takes commands. */
  get leading(): boolean {
    return this.#leadingTerm !== 0;
  }

  get sound(): boolean {
    return this.#machine.sound && this.unreadablePaths.size === 0;
  }

  /** False if a file could not be read as it started, which leaves its machine with half a state. */
  get loaded(): boolean {
    return this.#loaded;
  }

  get hasGarbage(): boolean {
    try {
      return this.#loaded && this.#quarantineCause === undefined && this.#machine.hasGarbage;
    } catch (error) {
      this.quarantine(error);
      return false;
    }
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  /** One line that names the fault which has stopped it, if one has. */
  get quarantineCause(): string | undefined {
    return this.#quarantineCause;
  }

  /** That fault, if it is no bug but a read of the index. */
  get indexFault(): IndexReadError | undefined {
    return this.#indexFault;
  }

  get appliedIndex(): number {
    return this.#consensus?.raft.appliedIndex ?? this.#base.index;
  }

  /** Of commands given and not yet applied. */
  get pendingBytes(): number {
    return this.#proposals.bytes;
  }

  get needsCheckpoint(): boolean {
    const isDue = this.#checkpointIndex < this.appliedIndex || this.hasGarbage || this.store.unsaved.size > 0;
    return isDue && this.#quarantineCause === undefined;
  }

  get hasUnapplied(): boolean {
    if (this.#quarantineCause !== undefined) return false;
    return (this.#consensus?.savedIndex ?? 0) > this.appliedIndex && this.unapplied().length > 0;
  }

  get unappliedBytes(): number {
    return this.unapplied().reduce((sum, { data }) => sum + data.length, 0);
  }

  unapplied(): readonly Entry[] {
    return this.#consensus?.raft.entriesAfter(this.appliedIndex) ?? this.#entries;
  }

  /**
   * Takes up the checkpoint and the log after it. With no other replica, all of the log is committed and damage
   * has to be made the best of. With others, it keeps what is whole and is marked to be sent the rest.
   */
  async recover(log: RecoveredLog, alone: boolean): Promise<void> {
    try {
      await this.#recover(log, alone);
    } catch (error) {
      if (!this.#isOwnFault(error)) throw error;
      this.quarantine(error);
    }
  }

  async #recover(log: RecoveredLog, alone: boolean): Promise<void> {
    const { store, self } = this.#setup;
    this.#base = store.base ?? { index: 0, term: 0, membership: store.founders };
    this.#checkpointIndex = this.#base.index;
    const keys = [...store.checkpointKeys()].filter((key) => this.#machine.loadsItself?.(key) !== true);
    try {
      for await (const records of store.readInParts(keys, Infinity)) await this.#machine.load(records, alone);
    } catch (error) {
      if (alone || !(error instanceof FileAccessError) || (error instanceof IndexReadError && error.isDamage))
        throw error;
      this.#loaded = false;
      this.unreadablePaths.add(error.path);
      watchFile(store.store.context, error);
    }
    const { index, term } = log.entries.at(-1) ?? this.#base;
    if (alone) {
      await this.#machine.replay(log);
      if (store.repair !== undefined) await store.saveRepair(undefined);
      // A salvage changes the state as an entry would, and a checkpoint must not take it for the same state.
      this.#base = {
        index: isWhole(log) ? index : index + 1,
        term,
        membership: { voters: [self], learners: [] },
      };
      return;
    }
    this.#entries = log.entries.slice(0, log.intactCount);
    const { repair } = store;
    if (isWhole(log) || typeof repair === "string") return;
    if (log.openEnded) await store.saveRepair(log.lastBatchIsBroken === true ? "brokenBatch" : "amnesia");
    else if (repair === undefined || !isAtLeast(repair.reached, { index, term }))
      await store.saveRepair({ reached: { index, term } });
  }

  start(): void {
    if (this.#stopped) return;
    this.#consensus = new Consensus(this.#setup, this, this.#base, this.#entries);
    this.#entries = [];
    if (!this.#consensus.hasPeers) this.#machine.onStartingAlone?.();
    if (this.store.files !== undefined) this.#setup.checkpointer.add(this);
    this.#consensus.start();
  }

  /**
   * Stops the group for the rest of this run, because a bug has thrown in it. Its state may be half changed and is never
   * saved, so the next start takes up its last checkpoint and its log again. A fault of the store stops the node instead.
   */
  quarantine(error: unknown): void {
    const { title, quarantines, checkpointer } = this.#setup;
    const { halt, logger } = this.store.store.context;
    if (!this.#isOwnFault(error)) {
      this.#fatal ??= { error };
      halt(error);
      // A node that is still starting stops no group, and this one would meet the same entry again without end.
      return this.stop();
    }
    if (this.store.closed && error instanceof IndexReadError) return;
    if (this.store.closed)
      return logger.error(`A fault in ${title}, which has been closed: ${describeBug(error)}`);
    if (this.#quarantineCause !== undefined)
      return logger.debug(`A further fault in ${title}: ${describeBug(error)}`);
    const indexFault = error instanceof IndexReadError ? error : undefined;
    const cause = indexFault?.summary ?? describeError(error).replace(/\p{Cc}+/gu, " ");
    this.#quarantineCause = cause.slice(0, CAUSE_LENGTH_MAX).toWellFormed();
    this.#indexFault = indexFault;
    logger.error(
      indexFault === undefined
        ? `A fault has stopped ${title} on this server. It is quarantined, with its files and log kept, and the next ` +
            `start tries it again. Please report this: ${describeBug(error)}`
        : `This server stops serving ${title} until it has loaded it again: ${cause}`,
    );
    if (this.store.files !== undefined) checkpointer.add(this);
    quarantines.setOwn(this.id, this.#quarantineCause);
    this.guard(() => this.#consensus?.resign());
    this.stop();
    const { journal } = this.store.store;
    void journal.flushed().then(() => (this.#endBatch = journal.nextBatch));
    if (indexFault !== undefined) this.#setup.onIndexFault?.(indexFault);
  }

  /** Runs some of the group's own code for a caller that must not pay for a bug in it. */
  guard(call: () => void): void {
    try {
      call();
    } catch (error) {
      this.quarantine(error);
    }
  }

  /**
   * As `guard`, for a callback that is registered outside the group. It is wrapped once, so a call allocates nothing.
   * A quarantined group's code is not entered, and the result says whether the call ran to its end.
   */
  guarded<Argument = void>(call: (argument: Argument) => unknown): (argument: Argument) => boolean {
    return (argument) => {
      if (this.#quarantineCause !== undefined) return false;
      try {
        call(argument);
        return true;
      } catch (error) {
        this.quarantine(error);
        return false;
      }
    };
  }

  lacksTail(batch: number): boolean {
    return this.#quarantineCause !== undefined && this.#tailBatch < Math.min(batch, this.#endBatch);
  }

  saveTail(recovery: JournalRecovery, batch: number): Promise<void> {
    return this.#checkpoints.run(async () => {
      if (!this.store.closed) await this.store.saveTail(await recoveredLog(recovery, this.store));
      this.#tailBatch = batch;
    });
  }

  /** It stops serving and applying, until it is replaced from another replica or `resume` is called. */
  noteUnreadable(path: string): void {
    this.unreadablePaths.add(path);
    this.#consensus?.drive(() => {});
    this.#consensus?.yieldIfReluctant();
  }

  /** Its files can be read again. */
  resume(): void {
    assert(this.#loaded, "only a whole state is resumed");
    this.unreadablePaths.clear();
    this.#consensus?.drive(() => {});
  }

  /**
   * Gives the writer to put one command in, at once. Only while `leading`. It stands for `count` of them. A throw while
   * writing must quarantine the group, which drops the batch, since half a command would stop every replica for good.
   * Unless it `isAwaited`, it starts no sync of its own at once, which the next command would have to wait out.
   */
  command(waiter: Waiter, count = 1, isAwaited = true): ByteWriter {
    assert(this.leading, "only a leader is given commands");
    const { log, store } = this.store;
    if ((this.#proposals.open?.writer.length ?? 0) >= store.context.tuning.entryBytes) this.#propose();
    let { open } = this.#proposals;
    if (open === undefined) {
      open = this.#proposals.begin(store.context.platform.clock.monotonicMs());
      if (!isAwaited) log.wakeSoon?.(this.#consensus!);
    }
    if (isAwaited || log.wakeSoon === undefined) this.#hurry(open);
    log.noteCommand?.();
    open.waiters.push(waiter);
    open.count += count;
    return open.writer;
  }

  /** Has the checkpoints from here on give back more room than they otherwise would. */
  squeeze(): void {
    if (this.#loaded && this.sound && !this.#stopped) this.guard(() => this.#machine.squeeze?.());
  }

  /** The node is about to stop. */
  noteStopping(): void {
    this.guard(() => this.#machine.onStopping?.());
  }

  /** Resolves once every command given so far has been applied or given up; undefined if that is so already. */
  drained(): Promise<void> | undefined {
    const { open, newest } = this.#proposals;
    if (open !== undefined) this.#hurry(open);
    return newest && new Promise((resolve) => newest.barriers.push(resolve));
  }

  /** Whether, with every command given so far applied, it is still the leader that a majority knows. */
  barrier(): boolean | Promise<boolean> {
    const term = this.#leadingTerm;
    const drained = this.drained();
    if (term === 0 || (drained === undefined && !this.#consensus!.hasPeers)) return term !== 0;
    const confirmed = this.#consensus!.readIndex().then(
      (index) => index !== undefined && this.whenApplied(index),
    );
    return Promise.all([confirmed, drained]).then(([ok]) => ok && this.#leadingTerm === term);
  }

  /** False if it stops, or stops leading, first. */
  whenApplied(index: number): boolean | Promise<boolean> {
    if (index <= this.appliedIndex || this.#stopped) return !this.#stopped;
    return new Promise((resolve) => this.#awaitingIndex.push({ index, resolve }));
  }

  collect(): void {
    if (this.#proposals.open !== undefined) this.#consensus!.drive(this.#propose);
  }

  onStep(): void {
    if (this.#hasWork || this.#machine.onProgress !== undefined) this.#enqueue();
  }

  run(): void {
    this.#consensus!.drive(this.#advance);
    this.#isQueued = false;
    if (this.#hasWork) this.#enqueue();
  }

  carryForward(): void {
    this.store.log.append(this.#consensus!, this.unapplied());
  }

  /** Resolves once a checkpoint holds everything applied so far. It rejects if there is no room for one. */
  checkpoint(): Promise<void> {
    if (this.store.files === undefined) return Promise.resolve();
    return (this.#nextCheckpoint ??= this.#checkpoints.run(async () => {
      this.#nextCheckpoint = undefined;
      if (!this.needsCheckpoint || this.store.closed) return;
      const base = await this.#freeze();
      if (base === undefined) return;
      await this.store.saveCheckpoint(base);
      this.#checkpointIndex = base.index;
      if (this.hasGarbage) this.#setup.checkpointer.noteApplied(this, true);
    }));
  }

  appliedBase(): Base {
    const raft = this.#consensus?.raft;
    if (raft === undefined) return this.#base;
    const index = raft.appliedIndex;
    return { index, term: raft.termAt(index)!, membership: raft.membershipAt(index) };
  }

  /** Resolves once the checkpoints that have been asked for have ended. */
  checkpointsIdle(): Promise<void> {
    return this.#checkpoints.idle();
  }

  /** False if there is no room for a checkpoint, a file is out of reach, or it is quarantined. */
  async tryCheckpoint(): Promise<boolean> {
    try {
      await this.checkpoint();
      return this.#quarantineCause === undefined;
    } catch (error) {
      const { faults, halt } = this.store.store.context;
      if (isTransient(error)) faults.note(error);
      else halt(error);
      return false;
    }
  }

  /** It applies nothing more, and gives up the commands that are waiting. It can still be checkpointed. */
  stop(): void {
    this.#stopped = true;
    this.#consensus?.stop();
    this.#followLeadership();
    this.#endWaits(Infinity, false);
  }

  async close(): Promise<void> {
    this.stop();
    this.#setup.checkpointer.remove(this);
    await this.#checkpoints.run(() => this.store.close());
    this.#setup.quarantines.setOwn(this.id, undefined);
  }

  #hurry(open: Proposal<Waiter>): void {
    if (open.isAwaited) return;
    open.isAwaited = true;
    this.store.log.wake(this.#consensus!);
  }

  #isOwnFault(error: unknown): boolean {
    return this.#setup.title !== undefined && (error instanceof IndexReadError || !isStoreFault(error));
  }

  /** Gives where the frozen state stands; undefined if the group is quarantined before there is one. */
  async #freeze(): Promise<Base | undefined> {
    try {
      await this.#machine.compact();
      if (this.#fatal !== undefined) throw this.#fatal.error;
      if (this.#quarantineCause !== undefined) return undefined;
      this.#machine.freeze(this.store.unsaved);
      return this.appliedBase();
    } catch (error) {
      if (!this.#isOwnFault(error)) throw error;
      this.quarantine(error);
      return undefined;
    }
  }

  /** Does nothing during a hand-over, which commands wait out. */
  readonly #propose = (): void => {
    const { open } = this.#proposals;
    const raft = this.#consensus?.raft;
    if (open === undefined || raft?.takesProposals !== true || raft.term !== this.#leadingTerm) return;
    const { platform, tuning } = this.store.store.context;
    const data = finishCommandBatch(open.writer, {
      timeMicroseconds: Math.round((this.#machine.closeBatch?.() ?? platform.clock.nowMs()) * 1000),
      markIndex: raft.appliedIndex,
      mark: this.#machine.mark,
      count: open.count,
    });
    this.#proposals.log(open, raft.propose(data)!, raft.term, 2 * tuning.entryBytes);
  };

  /** The term in which it should be taking commands; 0 if it should not. */
  get #readyTerm(): number {
    const raft = this.#consensus?.raft;
    return !this.#stopped && this.sound && raft?.ready === true ? raft.term : 0;
  }

  get #nextEntry(): Entry | undefined {
    if (this.#isPreparing || this.#stopped || !this.sound) return undefined;
    return this.#consensus!.raft.nextCommitted();
  }

  get #hasWork(): boolean {
    return this.#nextEntry !== undefined || this.#readyTerm !== this.#leadingTerm;
  }

  #enqueue(): void {
    if (this.#isQueued) return;
    this.#isQueued = true;
    this.#setup.runQueue.push(this);
  }

  readonly #advance = (raft: Raft): void => {
    // A leadership that has ended is given up first, so that none of its proposals is matched to another leader's entry.
    if (this.leading) this.#followLeadership();
    const appliedBefore = raft.appliedIndex;
    for (let entry; (entry = this.#nextEntry) !== undefined;) this.#apply(raft, entry);
    if (raft.appliedIndex > appliedBefore) {
      this.#endWaits(raft.appliedIndex, true);
      this.#setup.checkpointer.noteApplied(this, this.#machine.hasGarbage);
    }
    this.#followLeadership();
    this.#machine.onProgress?.();
  };

  #apply(raft: Raft, entry: Entry): void {
    const batch = entry.kind === "command" ? decodeCommandBatch(entry.data) : undefined;
    const preparing = batch && this.#machine.prepare(batch);
    if (preparing !== undefined) {
      this.#isPreparing = true;
      const resume = (): void => {
        this.#isPreparing = false;
        this.onStep();
      };
      return void preparing.then(resume, (error: unknown) => this.quarantine(error));
    }
    const effects = batch && this.#machine.apply(batch);
    raft.applied(entry.index);
    const proposal = this.#proposals.take(entry.index);
    assert(proposal === undefined || proposal.term === entry.term, "a deposed leader has no proposals");
    this.#performing = proposal;
    if (batch !== undefined) this.#machine.perform(effects, proposal?.waiters ?? NO_WAITERS);
    this.#performing = undefined;
    if (proposal !== undefined) {
      const { meters, platform } = this.store.store.context;
      meters.commit.record(platform.clock.monotonicMs() - proposal.beganMs);
      meters.commands += proposal.waiters.length;
      for (const resolve of proposal.barriers) resolve();
    }
    this.#consensus!.keep(entry);
  }

  #endWaits(throughIndex: number, applied: boolean): void {
    if (this.#awaitingIndex.length === 0) return;
    for (const { index, resolve } of this.#awaitingIndex) if (index <= throughIndex) resolve(applied);
    this.#awaitingIndex = this.#awaitingIndex.filter(({ index }) => index > throughIndex);
  }

  #followLeadership(): void {
    const term = this.#readyTerm;
    if (term === this.#leadingTerm) return;
    if (this.leading) {
      this.#leadingTerm = 0;
      // Effects that threw may have left any of their waiters unanswered.
      const interrupted = this.#quarantineCause === undefined ? [] : (this.#performing ?? []);
      for (const { waiters, barriers } of [interrupted, this.#proposals.takeAll()].flat()) {
        this.guard(() => this.#machine.abandon(waiters));
        for (const resolve of barriers) resolve();
      }
      this.#endWaits(Infinity, false);
      this.guard(() => this.#machine.onLeading(false));
    }
    this.#leadingTerm = term;
    if (this.leading) this.#machine.onLeading(true);
  }
}
