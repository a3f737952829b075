import type { CommandBatch } from "../replica/command-batch.js";
import type { GroupStore } from "../replica/group-store.js";
import { Group } from "../replica/group.js";
import type { Machine } from "../replica/machine.js";
import type { ReplicaSetup } from "../node/kind.js";
import type { RecoveredLog } from "../replica/recovered-log.js";
import type { RecordChanges } from "../store/group-files.js";
import { StreamLeader } from "./leader/leader.js";
import type { CommandWaiter } from "./leader/log.js";
import type { OutcomeOf } from "./machine/commands.js";
import type { StreamConfig } from "./machine/config.js";
import type { Effects } from "./machine/effects.js";
import { applyStreamBatch } from "./machine/machine.js";
import { isPageKey } from "./machine/snapshot.js";
import { type StreamState, summarize } from "./machine/state.js";
import { StoredStream } from "./stored-stream.js";

interface StreamIdentity {
  /** The id of the stream's group, which is never reused. */
  readonly id: number;
  readonly account: string;
  readonly created: bigint;
  /** Counts changes, from 1. */
  readonly version: number;
  readonly config: StreamConfig;
}

interface Applied {
  readonly outcomes: readonly OutcomeOf[];
  readonly effects: Effects;
  readonly hasErased: boolean;
}

/** This node's copy of a stream: the machine that its group runs, and its leader while this node leads. */
export class StreamReplica implements Machine<CommandWaiter, Applied> {
  readonly group: Group<CommandWaiter>;
  leader: StreamLeader | undefined;
  readonly #stored: StoredStream;

  constructor(
    private readonly setup: ReplicaSetup,
    private readonly identity: StreamIdentity,
  ) {
    this.#stored = new StoredStream(setup, identity.account, identity.config, {
      group: () => this.group,
      logLoss: (range, done) => {
        this.leader?.lose(range, done);
        return this.leader !== undefined;
      },
    });
    this.group = new Group(setup, this);
    if (identity.config.persist_mode === "async")
      setup.store.saveEagerly(() => this.group.consensus?.hasPeers === false);
  }

  get mark(): number {
    return this.#stored.state.messages.lastSequence;
  }

  get consumerNames(): string[] {
    return Array.from(this.#stored.state.consumers.all(), ({ config }) => config.name);
  }

  /** The stream's state, as far as this copy has applied its log. */
  state(): StreamState {
    return summarize(this.#stored.state);
  }

  get hasGarbage(): boolean {
    return this.#stored.hasGarbage;
  }

  get erasureCount(): number {
    return this.#stored.state.erasures.count;
  }

  /** Takes a checkpoint, and gives how many of the erased messages are then in none of its segments. */
  async expunge(): Promise<number> {
    await this.group.checkpoint();
    const count = this.#stored.expungedCount;
    // Another checkpoint may have begun, and counted what it has yet to save.
    await this.group.checkpoint();
    return this.group.store.files?.lingering === true || !this.sound ? 0 : count;
  }

  get owesSweep(): boolean {
    return this.#stored.owesSweep;
  }

  sweep(): Promise<number> {
    return this.#stored.sweep(this.group);
  }

  get sound(): boolean {
    return this.#stored.payloads.sound;
  }

  awaitRepair(path: string): void {
    this.#stored.payloads.awaitRepair(path);
  }

  get bytes(): number {
    return this.#stored.payloads.countedBytes;
  }

  /** Stops a volatile replica, and makes its state the first checkpoint of a store that is on disk. */
  async saveTo(store: GroupStore): Promise<void> {
    this.group.stop();
    await this.#stored.saveTo(store.files!, store.unsaved);
    await store.store.context.space.persist(() => store.saveCheckpoint(this.group.appliedBase()));
  }

  async close(): Promise<void> {
    this.group.stop();
    // If this is not saved, the next start leaves a gap, which is safe.
    const isSaved = !this.group.needsCheckpoint && this.group.quarantineCause === undefined;
    if (this.group.consensus?.hasPeers === false && isSaved)
      await this.#stored.noteCleanStop().catch(() => {});
    await this.group.close();
    this.#stored.payloads.close();
    this.#stored.memory.close();
  }

  loadsItself(key: string): boolean {
    return isPageKey(key);
  }

  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    await this.#stored.load(records, alone);
    this.#stored.payloads.count(this.#stored.state.messages.bytes);
    this.#stored.memory.recount();
  }

  async replay(log: RecoveredLog): Promise<void> {
    await this.#stored.replay(log);
    this.#stored.payloads.count(this.#stored.state.messages.bytes);
    this.#stored.memory.recount();
  }

  onStartingAlone(): void {
    this.#stored.allowForEarlyAcks();
  }

  squeeze(): void {
    this.#stored.payloads.squeeze();
  }

  onStopping(): void {
    this.leader?.onStopping();
  }

  closeBatch(): number | undefined {
    return this.leader?.closeBatch();
  }

  prepare(batch: CommandBatch): Promise<void> | undefined {
    return this.#stored.prepare(batch);
  }

  apply(batch: CommandBatch): Applied {
    const { state } = this.#stored;
    const { erasureCount } = this;
    const outcomes = applyStreamBatch(state, batch);
    return { outcomes, effects: state.takeEffects(), hasErased: this.erasureCount > erasureCount };
  }

  perform({ outcomes, effects, hasErased }: Applied, waiters: readonly CommandWaiter[]): void {
    const { state, payloads, memory } = this.#stored;
    payloads.count(state.messages.bytes);
    this.leader?.onApplied(waiters, outcomes, effects);
    payloads.settle();
    memory.count(effects);
    if (effects.purged) this.#stored.notePurge();
    if (hasErased || effects.purged) this.setup.onErasure?.();
  }

  abandon(waiters: readonly CommandWaiter[]): void {
    this.leader?.onAbandoned(waiters);
  }

  onLeading(leading: boolean): void {
    this.leader?.stop();
    const leads = leading && this.setup.mayLead?.() !== false;
    this.leader = leads ? new StreamLeader(this.setup, this.identity, this.group, this.#stored) : undefined;
    this.setup.onLeader();
  }

  async compact(): Promise<void> {
    if (this.sound) await this.#stored.compact();
  }

  freeze(changes: RecordChanges): void {
    this.#stored.freeze(changes);
  }
}
