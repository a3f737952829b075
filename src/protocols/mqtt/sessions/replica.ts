import { type CommandBatch, decodeCommandBatch } from "../../../replica/command-batch.js";
import { Group } from "../../../replica/group.js";
import type { Machine } from "../../../replica/machine.js";
import { Payloads } from "../../../replica/payloads.js";
import { type RecoveredLog, isWhole } from "../../../replica/recovered-log.js";
import type { RecordChanges } from "../../../store/group-files.js";
import type { RecoveredEntry } from "../../../store/journal/recovery.js";
import { MessageIndex } from "../../../streams/index/message-index.js";
import type { ReplicaSetup } from "../../../node/kind.js";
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

  make(setup: ReplicaSetup, account: string): SessionsReplica {
    const replica = new SessionsReplica(setup, account, this);
    setup.store.store.context.space.onActivity = () => this.onWrite();
    setup.usage.onRefused = (bytes) => this.onRefused(bytes);
    this.open.add(replica);
    return replica;
  }
}

/** This node's copy of an account's sessions: how it is loaded, recovered and checkpointed, and its leader if any. */
export class SessionsReplica implements Machine<Waiter, void> {
  readonly group: Group<Waiter>;
  readonly mark = 0;
  leader: SessionsLeader | undefined;

  readonly state: SessionState;
  readonly #payloads: Payloads;
  /** Its segments lacked messages that its checkpoint names. */
  #hasLostMessages = false;

  constructor(
    readonly setup: ReplicaSetup,
    readonly account: string,
    private readonly replicas: SessionsReplicas,
  ) {
    const index = new MessageIndex(setup.store.store.context.platform.random.bytes(4).readInt32LE());
    this.#payloads = new Payloads(setup, {
      title: `MQTT sessions of account '${account}'`,
      index,
      group: () => this.group,
      describeLoss: (lost) => this.#describeLoss(lost),
      logLoss: ([first, last], done) => {
        this.leader?.command({ kind: "lose", first, last }, done);
        return this.leader !== undefined;
      },
    });
    this.state = new SessionState(index, this.#payloads);
    this.group = new Group(setup, this);
  }

  get sound(): boolean {
    return this.#payloads.sound;
  }

  get hasGarbage(): boolean {
    return this.#payloads.hasGarbage;
  }

  awaitRepair(path: string): void {
    this.#payloads.awaitRepair(path);
  }

  async close(): Promise<void> {
    this.replicas.open.delete(this);
    await this.group.close();
    this.#payloads.close();
  }

  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    const lost = await this.#payloads.load(records, alone);
    if (lost === undefined) return;
    restoreState(this.state, records);
    this.#hasLostMessages = lost.length > 0;
    this.#settle();
  }

  replay(log: RecoveredLog): Promise<void> {
    const { state } = this;
    for (const batch of batchesOf(log.entries.slice(0, log.intactCount))) {
      this.apply(batch);
      this.#settle();
    }
    if (this.#hasLostMessages) forgetMessages(state, (sequence) => !state.index.has(sequence));
    if (!isWhole(log)) {
      salvage(state, batchesOf(log.entries.slice(log.intactCount)));
      const cost =
        "Messages, subscriptions and sessions from after the last checkpoint may be lost, " +
        "and messages delivered since then may be delivered again, even at QoS 2" +
        (state.format >= 2 ? ". Every session ends once it has delivered what it has" : "");
      this.#payloads.noteSalvage();
      if (log.orphaned === true) this.#payloads.report(`they go on without their other copies. ${cost}`);
      else this.#payloads.reportDamage("the journal", cost);
    }
    this.#settle();
    return Promise.resolve();
  }

  squeeze(): void {
    this.#payloads.squeeze();
  }

  onStopping(): void {
    this.leader?.logClockStep();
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

  compact(): Promise<void> {
    return this.#payloads.compact();
  }

  freeze(changes: RecordChanges): void {
    this.#payloads.freeze(changes);
    freezeState(this.state, changes);
  }

  #settle(): void {
    this.#payloads.settle();
    this.#payloads.count(this.state.index.contentBytes);
  }

  #describeLoss(lost: readonly Range[]): string {
    const count = lost.reduce((sum, [first, last]) => sum + last - first + 1, 0);
    return `Queued or retained messages are lost: ${count}. Sessions that awaited them may end`;
  }
}

function batchesOf(entries: readonly RecoveredEntry[]): CommandBatch[] {
  return entries
    .filter(({ kind, lost }) => kind === "command" && !lost)
    .map(({ data }) => decodeCommandBatch(data));
}
