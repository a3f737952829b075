import type { ReplicaSetup } from "../../../node/kind.js";
import type { Allocation } from "../../../platform/budget.js";
import { type CommandBatch, decodeCommandBatch } from "../../../replica/command-batch.js";
import { Group } from "../../../replica/group.js";
import type { Machine } from "../../../replica/machine.js";
import { Payloads } from "../../../replica/payloads.js";
import { type RecoveredLog, isWhole } from "../../../replica/recovered-log.js";
import type { RecordChanges } from "../../../store/group-files.js";
import type { RecoveredEntry } from "../../../store/journal/recovery.js";
import type { Range } from "../../../support/ranges.js";
import { SessionsLeader, type Waiter } from "./leader.js";
import { forgetMessages, salvageSessions } from "./machine/lifecycle.js";
import { applySessionBatch } from "./machine/machine.js";
import { freezeSessions, restoreSessions } from "./machine/snapshot.js";
import { type SessionEffect, SessionState, SizeIndex } from "./machine/state.js";

/** This node's copy of an account's sessions: how it is loaded, recovered and checkpointed, and its leader if any. */
export class SessionsReplica implements Machine<Waiter, readonly SessionEffect[]> {
  readonly group: Group<Waiter>;
  readonly mark = 0;
  leader: SessionsLeader | undefined;

  readonly state: SessionState;
  readonly #payloads: Payloads;
  readonly #sessionsMemory: Allocation;
  readonly #retainedMemory: Allocation;
  /** Its segments lacked messages that its checkpoint names. */
  #hasLostMessages = false;

  constructor(
    readonly setup: ReplicaSetup,
    readonly account: string,
  ) {
    const { platform, tuning } = setup.store.store.context;
    const index = new SizeIndex();
    this.#sessionsMemory = platform.budget.allocation("sessions");
    this.#retainedMemory = platform.budget.allocation("retained");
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
    this.state = new SessionState(index, this.#payloads, tuning);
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
    await this.group.close();
    this.#payloads.close();
    this.#sessionsMemory.set(0);
    this.#retainedMemory.set(0);
  }

  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    const lost = await this.#payloads.load(records, alone);
    if (lost === undefined) return;
    restoreSessions(this.state, records);
    this.#hasLostMessages = lost.length > 0;
    this.#settle();
    this.#countMemory();
  }

  replay(log: RecoveredLog): Promise<void> {
    const { state } = this;
    for (const batch of batchesOf(log.entries.slice(0, log.intactCount))) {
      this.apply(batch);
      this.#settle();
    }
    if (this.#hasLostMessages) forgetMessages(state, (sequence) => !state.index.has(sequence));
    if (!isWhole(log)) {
      salvageSessions(state, batchesOf(log.entries.slice(log.intactCount)));
      const cost =
        "Messages, subscriptions and sessions from after the last checkpoint may be lost, " +
        "and messages delivered since then may be delivered again, even at QoS 2" +
        (state.format >= 2 ? ". Every session ends once it has delivered what it has" : "");
      this.#payloads.noteSalvage();
      if (log.orphaned === true) this.#payloads.report(`they go on without their other copies. ${cost}`);
      else this.#payloads.reportDamage("the journal", cost);
    }
    state.takeEffects();
    this.#settle();
    this.#countMemory();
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

  apply(batch: CommandBatch): readonly SessionEffect[] {
    return applySessionBatch(this.state, batch);
  }

  perform(effects: readonly SessionEffect[], waiters: readonly Waiter[]): void {
    this.#countMemory();
    this.leader?.onApplied(effects, waiters);
    this.#settle();
  }

  abandon(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter(false);
  }

  onLeading(leading: boolean): void {
    this.leader?.stop();
    const { setup, account, group, state } = this;
    this.leader = leading ? new SessionsLeader(setup, account, group, state, this.#payloads) : undefined;
    this.setup.onLeader();
  }

  compact(): Promise<void> {
    return this.#payloads.compact();
  }

  freeze(changes: RecordChanges): void {
    this.#payloads.freeze(changes);
    freezeSessions(this.state, changes);
  }

  #settle(): void {
    this.#payloads.settle();
    this.#payloads.count(this.state.index.contentBytes);
  }

  #countMemory(): void {
    const { retained, memoryBytes } = this.state;
    this.#retainedMemory.set(retained.memoryBytes);
    this.#sessionsMemory.set(memoryBytes - retained.memoryBytes);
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
