import type { MakeReplica } from "../../../node/session-groups.js";
import { type CommandBatch, decodeCommandBatch } from "../../../replica/command-batch.js";
import { Group } from "../../../replica/group.js";
import type { Machine } from "../../../replica/machine.js";
import { type RecoveredLog, isWhole } from "../../../replica/recovered-log.js";
import type { RecordChanges } from "../../../store/group-files.js";
import type { RecoveredEntry } from "../../../store/journal/recovery.js";
import { MessageStore } from "../../../store/segments/message-store.js";
import { MessageIndex } from "../../../streams/index/message-index.js";
import type { ReplicaSetup } from "../../../streams/replica.js";
import type { Range } from "../../../support/ranges.js";
import { SessionsLeader, type Waiter } from "./leader.js";
import { forgetMessages, salvage } from "./machine/loss.js";
import { applyBatch } from "./machine/machine.js";
import { freezeState, restoreState } from "./machine/snapshot.js";
import { SessionState } from "./machine/state.js";

/** With more than this in queues, ending one session would hold a node up for too long. */
const MEMORY_BYTES_MAX = 1024 * 1024 * 1024;
/** Queues may take one part in this many of the memory that the process can have. */
const MEMORY_PARTS = 3;

/** This node's copies of sessions, of every account. They share its disk and its memory. */
export class SessionsReplicas {
  readonly open = new Set<SessionsReplica>();
  /** What their queues may take together. */
  readonly memoryBytesMax: number;
  /** Called as the store is written to, for whichever group. */
  onWrite: () => void = () => {};
  /** Called as the store refuses a publish of this size, likewise. */
  onRefused: (bytes: number) => void = () => {};

  constructor(processBytesMax = Infinity) {
    this.memoryBytesMax = Math.min(MEMORY_BYTES_MAX, Math.floor(processBytesMax / MEMORY_PARTS));
  }

  readonly make: MakeReplica = (setup, { account }) => {
    const replica = new SessionsReplica(setup, account, this);
    setup.store.store.context.space.onActivity = () => this.onWrite();
    setup.usage.onRefused = (bytes) => this.onRefused(bytes);
    this.open.add(replica);
    return replica;
  };
}

/** For a store that serves no devices. */
export const makeSessionsReplica: MakeReplica = (setup, definition) =>
  new SessionsReplicas().make(setup, definition);

/** This node's copy of an account's sessions: how it is loaded, recovered and checkpointed, and its leader if any. */
export class SessionsReplica implements Machine<Waiter, void> {
  readonly group: Group<Waiter>;
  readonly mark = 0;
  leader: SessionsLeader | undefined;
  sound = true;

  readonly state: SessionState;
  readonly #payloads: MessageStore;
  #countedBytes = 0;
  /** Damage was made the best of while loading. That is in no log entry, so only a checkpoint can record it. */
  #salvaged = false;

  constructor(
    readonly setup: ReplicaSetup,
    readonly account: string,
    private readonly replicas: SessionsReplicas,
  ) {
    const { context, cache } = setup.store.store;
    const index = new MessageIndex(context.platform.random.bytes(4).readInt32LE());
    this.#payloads = new MessageStore(index, setup.store.files, cache, context.tuning);
    this.#payloads.onDamage = (range, path) => this.#onDamagedBlock(range, path);
    this.state = new SessionState(index, this.#payloads);
    this.group = new Group(setup, this);
  }

  get hasGarbage(): boolean {
    return this.sound && (this.#salvaged || this.#payloads.hasGarbage);
  }

  /** Stops serving and applying until another replica's checkpoint has taken its place. */
  awaitRepair(path: string): void {
    this.#becomeUnsound(path);
    this.group.consensus?.drive(() => {});
    this.group.consensus?.yieldIfReluctant();
    this.setup.onUnsound();
  }

  async close(): Promise<void> {
    this.replicas.open.delete(this);
    await this.group.close();
    this.#payloads.close();
    this.#count(0);
  }

  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    const { lost, damaged } = await this.#payloads.load(records);
    if (!alone && damaged.length > 0) return this.#becomeUnsound(damaged.join(", "));
    restoreState(this.state, records);
    this.#salvaged = damaged.length > 0;
    if (this.#salvaged) this.#reportLoss(damaged.join(", "), lost);
    this.#settle();
  }

  replay(log: RecoveredLog): Promise<void> {
    const state = this.state;
    for (const batch of batchesOf(log.entries.slice(0, log.intactCount))) {
      this.apply(batch);
      this.#settle();
    }
    if (this.#salvaged) forgetMessages(state, (sequence) => !state.index.has(sequence));
    if (!isWhole(log)) {
      salvage(state, batchesOf(log.entries.slice(log.intactCount)));
      this.#salvaged = true;
      this.#report(
        "damage in the journal. Messages, subscriptions and sessions from after the last checkpoint may be lost, " +
          `and messages delivered since then may be delivered again, even at QoS 2. ` +
          (state.format >= 2 ? "Every session ends once it has delivered what it has. " : "") +
          this.#whereKept,
      );
    }
    this.#settle();
    return Promise.resolve();
  }

  closeBatch(): number | undefined {
    return this.leader?.nowMs();
  }

  prepare(): undefined {
    return undefined;
  }

  apply(batch: CommandBatch): void {
    applyBatch(this.state, batch);
  }

  perform(_effects: void, waiters: readonly Waiter[]): void {
    this.leader?.onApplied(waiters);
    this.#settle();
  }

  abandon(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter?.(false);
  }

  onLeading(leading: boolean): void {
    this.leader?.stop();
    this.leader = leading
      ? new SessionsLeader(
          this.setup,
          this.account,
          this.group,
          this.state,
          this.#payloads,
          this.replicas.memoryBytesMax,
        )
      : undefined;
    this.setup.onLeader();
  }

  async compact(): Promise<void> {
    if (this.sound) await this.#payloads.compact();
  }

  freeze(changes: RecordChanges): void {
    this.#salvaged = false;
    this.#payloads.freeze(changes);
    freezeState(this.state, changes);
  }

  get #whereKept(): string {
    return `Damaged files are kept in ${this.setup.store.store.context.layout.damaged}`;
  }

  #settle(): void {
    this.#payloads.settle();
    this.#count(this.state.index.contentBytes);
  }

  #count(bytes: number): void {
    this.setup.usage.bytes += bytes - this.#countedBytes;
    this.#countedBytes = bytes;
  }

  #onDamagedBlock(range: Range, path: string): void {
    if (!this.setup.isAlone()) return this.awaitRepair(path);
    const lost = this.state.index.rangesIn(...range);
    if (this.leader?.lose(range) === true) this.#reportLoss(path, lost);
  }

  #becomeUnsound(where: string): void {
    if (this.sound)
      this.#report(`damage in ${where}. This replica serves nothing until it is repaired from another`);
    this.sound = false;
  }

  #reportLoss(where: string, lost: readonly Range[]): void {
    const count = lost.reduce((sum, [first, last]) => sum + last - first + 1, 0);
    const ending =
      this.state.format >= 2 ? ". Sessions that awaited them end once they have delivered the rest" : "";
    const cost =
      count === 0 ? "No message is lost" : `Queued or retained messages are lost: ${count}${ending}`;
    this.#report(`damage in ${where}. ${cost}. ${this.#whereKept}`);
  }

  #report(line: string): void {
    this.setup.store.store.context.logger.error(`MQTT sessions of account '${this.account}': ${line}`);
  }
}

function batchesOf(entries: readonly RecoveredEntry[]): CommandBatch[] {
  return entries
    .filter(({ kind, lost }) => kind === "command" && !lost)
    .map(({ data }) => decodeCommandBatch(data));
}
