import { type Base, type Entry, type Host, type Membership, Raft } from "../raft/raft.js";
import type { LogWriter } from "../storage/journal/journal.js";
import type { JournalRecovery } from "../storage/journal/recovery.js";
import { assert } from "../support/assert.js";
import type { ByteWriter } from "../support/bytes.js";
import { Serial } from "../support/serial.js";
import type { Checkpointed, Checkpointer } from "./checkpointer.js";
import { decodeCommandBatch, finishCommandBatch } from "./command-batch.js";
import type { GroupStore } from "./group-store.js";
import type { Machine } from "./machine.js";
import { type Proposal, Proposals } from "./proposals.js";
import { isWhole, recoveredLog } from "./recovered-log.js";

export interface GroupSetup {
  readonly self: string;
  /** Who the group began with. Once there is a checkpoint, it knows better. */
  readonly founders: Membership;
  readonly store: GroupStore;
  readonly checkpointer: Checkpointer;
}

/** Runs a state machine on Raft and the journal: commands go in, and are applied once they are safe. */
export class Group<Waiter> implements LogWriter, Checkpointed {
  readonly id: number;

  #raft: Raft | undefined;
  /** Where the machine stands until Raft takes over. */
  #base: Base;
  #checkpointIndex: number;
  #savedIndex = 0;
  readonly #proposals = new Proposals<Waiter>();
  readonly #checkpoints = new Serial();
  #nextCheckpoint: Promise<void> | undefined;
  #applying = false;
  #leading = false;
  #stopped = false;

  constructor(
    private readonly setup: GroupSetup,
    private readonly machine: Machine<Waiter>,
  ) {
    this.id = setup.store.id;
    this.#base = setup.store.base ?? { index: 0, term: 0, membership: setup.founders };
    this.#checkpointIndex = this.#base.index;
  }

  /** Whether it takes commands. */
  get leading(): boolean {
    return this.#leading;
  }

  /** Of commands given and not yet applied. */
  get pendingBytes(): number {
    return this.#proposals.bytes;
  }

  get needsCheckpoint(): boolean {
    return this.#checkpointIndex < (this.#raft?.appliedIndex ?? this.#base.index) || this.machine.hasGarbage;
  }

  get hasUnapplied(): boolean {
    return this.#raft !== undefined && this.#savedIndex > this.#raft.appliedIndex;
  }

  /** Brings the machine up to the end of the journal. The group has no other replica, so all of it is committed. */
  async recover(recovery: JournalRecovery): Promise<void> {
    const log = recoveredLog(recovery, this.id, this.#base.index);
    await this.machine.load(this.setup.store.records);
    await this.machine.replay(log);
    const { index, term } = log.entries.at(-1) ?? this.#base;
    // A salvage changes the state as an entry would, and a checkpoint must not take it for the same state.
    this.#base = { ...this.#base, index: isWhole(log) ? index : index + 1, term };
  }

  start(): void {
    const { self, store, checkpointer } = this.setup;
    const vote = store.vote ?? { term: 0, votedFor: null };
    this.#raft = new Raft({ self, vote, base: this.#base, entries: [], host: this.#host() });
    if (store.files !== undefined) checkpointer.add(this);
    this.#drive((raft) => raft.campaign());
  }

  /** Gives the writer to put one command in, at once. Only while `leading`. */
  command(waiter: Waiter): ByteWriter {
    assert(this.#leading, "only a leader is given commands");
    const { log, store } = this.setup.store;
    if ((this.#proposals.open?.writer.length ?? 0) >= store.context.tuning.entryBytes) this.collect();
    let { open } = this.#proposals;
    if (open === undefined) {
      open = this.#proposals.begin();
      log.wake(this);
    }
    open.waiters.push(waiter);
    return open.writer;
  }

  /** Resolves once every command given so far has been applied or given up; undefined if that is so already. */
  barrier(): Promise<void> | undefined {
    const { newest } = this.#proposals;
    return newest && new Promise((resolve) => newest.barriers.push(resolve));
  }

  collect(): void {
    const { open } = this.#proposals;
    if (open !== undefined) this.#propose(open);
  }

  onSaved(index: number, term: number): void {
    this.#savedIndex = index;
    this.#drive((raft) => raft.entriesSaved(index, term));
  }

  carryForward(): void {
    const raft = this.#raft!;
    this.setup.store.log.append(this, raft.entriesAfter(raft.appliedIndex));
  }

  /** Resolves once a checkpoint holds everything applied so far. It rejects if there is no room for one. */
  checkpoint(): Promise<void> {
    if (this.setup.store.files === undefined) return Promise.resolve();
    return (this.#nextCheckpoint ??= this.#checkpoints.run(async () => {
      this.#nextCheckpoint = undefined;
      if (!this.needsCheckpoint) return;
      await this.machine.compact();
      const base = this.#appliedBase();
      this.machine.freeze(this.setup.store.unsaved);
      await this.setup.store.saveCheckpoint(base);
      this.#checkpointIndex = base.index;
      if (this.machine.hasGarbage) this.setup.checkpointer.noteApplied(this, true);
    }));
  }

  /** It applies nothing more, and gives up the commands that are waiting. It can still be checkpointed. */
  stop(): void {
    this.#stopped = true;
    this.#followLeadership();
  }

  async close(): Promise<void> {
    this.stop();
    this.setup.checkpointer.remove(this);
    await this.#checkpoints.idle();
    await this.setup.store.files?.close();
  }

  #host(): Host {
    const { store } = this.setup;
    const alone = (): never => {
      throw new Error("Holdfast bug: a group with one member has no peer to talk to");
    };
    // The core is asked what has changed after each call into it, when it may be called again.
    const askedLater = (): void => {};
    return {
      saveVote: (vote) => {
        const saved = store.saveVote(vote).then(() => this.#drive((raft) => raft.voteSaved(vote)));
        saved.catch(store.store.context.halt);
      },
      appendEntries: (entries) => store.log.append(this, entries),
      send: alone,
      sendCheckpoint: alone,
      onTransferFailed: alone,
      onRepaired: alone,
      onRead: askedLater,
      onCommit: askedLater,
      onLeaderChange: askedLater,
    };
  }

  #drive(call: (raft: Raft) => void): void {
    if (this.#stopped || this.#raft === undefined) return;
    call(this.#raft);
    this.#applyCommitted(this.#raft);
    this.#followLeadership();
  }

  #propose(open: Proposal<Waiter>): void {
    const raft = this.#raft!;
    const { platform, tuning } = this.setup.store.store.context;
    const data = finishCommandBatch(open.writer, {
      timeMicroseconds: Math.round(platform.clock.nowMs() * 1000),
      markIndex: raft.appliedIndex,
      mark: this.machine.mark,
      count: open.waiters.length,
    });
    const index = raft.propose(data);
    assert(index !== undefined, "a leader's proposals are given up when it stops leading");
    this.#proposals.log(open, index, raft.term, 2 * tuning.entryBytes);
  }

  #applyCommitted(raft: Raft): void {
    if (this.#applying) return;
    const appliedBefore = raft.appliedIndex;
    this.#applying = true;
    for (
      let entry = raft.nextCommitted();
      entry !== undefined && !this.#stopped;
      entry = raft.nextCommitted()
    ) {
      if (!this.#apply(raft, entry)) return;
    }
    this.#applying = false;
    if (raft.appliedIndex === appliedBefore) return;
    raft.compact(raft.appliedIndex);
    this.setup.checkpointer.noteApplied(this, this.machine.hasGarbage);
  }

  /** False if the machine has something to do first, after which applying goes on. */
  #apply(raft: Raft, entry: Entry): boolean {
    const batch = entry.kind === "command" ? decodeCommandBatch(entry.data) : undefined;
    const preparing = batch && this.machine.prepare(batch);
    if (preparing !== undefined) {
      const resume = (): void => this.#drive(() => (this.#applying = false));
      preparing.then(resume).catch(this.setup.store.store.context.halt);
      return false;
    }
    const proposal = this.#proposals.take(entry.index);
    assert(proposal === undefined || proposal.term === entry.term, "a deposed leader has no proposals");
    raft.applied(entry.index);
    if (batch !== undefined) this.machine.apply(batch, proposal?.waiters);
    for (const resolve of proposal?.barriers ?? []) resolve();
    return true;
  }

  #followLeadership(): void {
    const leading = !this.#stopped && this.#raft?.ready === true;
    if (leading === this.#leading) return;
    this.#leading = leading;
    for (const { waiters, barriers } of this.#proposals.takeAll()) {
      this.machine.abandon(waiters);
      for (const resolve of barriers) resolve();
    }
    this.machine.onLeading(leading);
  }

  #appliedBase(): Base {
    const raft = this.#raft;
    if (raft === undefined) return this.#base;
    const index = raft.appliedIndex;
    return { index, term: raft.termAt(index)!, membership: raft.membershipAt(index) };
  }
}
