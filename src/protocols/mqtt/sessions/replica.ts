import type { GroupLeader, ReplicaSetup } from "../../../node/kind.js";
import { type Allocation, type Budget, Shortage } from "../../../platform/budget.js";
import { SteadyClock } from "../../../platform/clock-watch.js";
import { Alarm } from "../../../replica/alarm.js";
import { type CommandBatch, decodeCommandBatch } from "../../../replica/command-batch.js";
import { Group } from "../../../replica/group.js";
import type { Machine } from "../../../replica/machine.js";
import { INCARNATION_MAX } from "../../../replica/outbox.js";
import { Payloads } from "../../../replica/payloads.js";
import { type RecoveredLog, isWhole } from "../../../replica/recovered-log.js";
import type { StoreContext } from "../../../store/context.js";
import type { RecordChanges } from "../../../store/group-files.js";
import type { RecoveredEntry } from "../../../store/journal/recovery.js";
import type { MessageStore } from "../../../store/segments/message-store.js";
import type { Range } from "../../../support/ranges.js";
import { CLOCK_STEP_MS } from "../../../support/time.js";
import { Watchers } from "../../../support/watchers.js";
import { describeEviction } from "./limit-log.js";
import { type Command, writeCommand } from "./machine/commands.js";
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
    const { logger } = this.setup.store.store.context;
    for (const batch of batchesOf(log.entries.slice(0, log.intactCount))) {
      // A crash may have come between an eviction's sync and its line in the log.
      for (const effect of this.apply(batch))
        if (effect.kind === "eviction")
          logger.warn(`Before this start: ${describeEviction(this.account, effect)}`);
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
    this.group.guard(() => this.leader?.stop());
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

/** Deadlines that come one after another are taken this long's worth at a time. */
const TICK_GRAIN_MS = 20;
/** The limit on memory is logged again when it has moved by one part in this many. */
const MEMORY_LIMIT_STEPS = 64;
/** However much streams hold, MQTT may have one part in this many of the memory for state. */
const MQTT_MEMORY_PARTS = 4;

/** Told whether its command was applied. */
type Waiter = (applied: boolean) => void;

const UNAWAITED: Waiter = () => {};

/** Gives the sessions their commands and their time, for one term. `ServedSessions` acts on what comes of them. */
export class SessionsLeader implements GroupLeader {
  readonly context: StoreContext;
  readonly applied = new Watchers<[effects: readonly SessionEffect[]]>();
  readonly stopping = new Watchers();
  stopped = false;
  /** Whether its commands are applied by the rules of format 2. */
  hasIncarnation = false;

  readonly #steadyClock: SteadyClock;
  /** How far the wall clock was ahead of the sessions' time as this leader began, and as it has last logged. */
  readonly #firstOffsetMs: number;
  #loggedOffsetMs: number;
  #loggedMemoryBytesMax = 0;
  readonly #alarm: Alarm;

  constructor(
    readonly setup: ReplicaSetup,
    readonly account: string,
    readonly group: Group<Waiter>,
    readonly state: SessionState,
    readonly payloads: MessageStore,
  ) {
    this.context = setup.store.store.context;
    const { clock } = group;
    this.#firstOffsetMs = this.#loggedOffsetMs = state.clockOffsetMs;
    this.#steadyClock = new SteadyClock(clock, state.nowMs + state.clockOffsetMs);
    this.#alarm = new Alarm(clock, this, () => this.#onAlarm());
    if (state.format >= 2) this.beginIncarnation();
    this.#setAlarm();
  }

  get version(): number {
    return this.state.version;
  }

  /** Every deadline of a session is a duration, which setting the wall clock must neither end nor prolong. */
  nowMs(): number {
    return this.#steadyClock.nowMs() - this.#firstOffsetMs;
  }

  /** Only once every member knows format 2. A second call does nothing. */
  beginIncarnation(): void {
    if (this.hasIncarnation) return;
    this.hasIncarnation = true;
    const drawn = this.context.platform.random.bytes(6).readUIntLE(0, 6);
    this.command({
      kind: "lead",
      incarnation: 1 + (drawn % INCARNATION_MAX),
      memoryBytesMax: (this.#loggedMemoryBytesMax = this.#memoryBytesMax()),
      releasesPerEntry: this.context.tuning.releasesPerEntry,
    });
  }

  configure(version: number): Promise<void> {
    return new Promise((resolve) => this.command({ kind: "configure", version }, () => resolve()));
  }

  command(command: Command, waiter = UNAWAITED): void {
    if (this.stopped || !this.group.leading) return waiter(false);
    try {
      writeCommand(this.group.command(waiter), command);
    } catch (error) {
      // A call from another node survives a throw, and would leave half of the command in the batch.
      this.group.quarantine(error);
      throw error;
    }
  }

  onApplied(effects: readonly SessionEffect[], waiters: readonly Waiter[]): void {
    this.applied.notify(effects);
    for (const waiter of waiters) waiter(true);
    this.logClockStep();
    this.#setAlarm();
  }

  stop(): void {
    this.stopped = true;
    this.#alarm.cancel();
    this.stopping.notify();
  }

  /** Only the machine knows what a request will take, so it is told the limit as the node's other state moves it. */
  logMemoryLimit(): void {
    const memoryBytesMax = this.#memoryBytesMax();
    const change = Math.abs(memoryBytesMax - this.#loggedMemoryBytesMax);
    if (!this.hasIncarnation || change <= this.#loggedMemoryBytesMax / MEMORY_LIMIT_STEPS) return;
    this.#loggedMemoryBytesMax = memoryBytesMax;
    this.command({ kind: "limitMemory", memoryBytesMax });
  }

  /** Otherwise the next leader would take a clock that was set forward for time that has passed. */
  logClockStep(): void {
    const clockOffsetMs = Math.max(0, Math.round(this.context.platform.clock.nowMs() - this.nowMs()));
    if (!this.hasIncarnation || Math.abs(clockOffsetMs - this.#loggedOffsetMs) <= CLOCK_STEP_MS) return;
    this.#loggedOffsetMs = clockOffsetMs;
    this.command({ kind: "tick", clockOffsetMs });
  }

  #memoryBytesMax(): number {
    const { context } = this;
    const { budget } = context.platform;
    const mustStop =
      budget.shortage >= Shortage.RefusePublishers || this.group.consensus?.lacksMemory === true;
    const freeBytes = Math.min(
      mqttMemoryBytesMax(context) - mqttMemoryBytes(budget),
      mustStop ? 0 : Infinity,
    );
    return Math.max(0, Math.floor(this.state.memoryBytes + freeBytes));
  }

  #setAlarm(): void {
    if (!this.stopped) this.#alarm.ringBy(this.state.nextDeadlineMs, TICK_GRAIN_MS);
  }

  #onAlarm(): void {
    if (this.state.nextDeadlineMs <= this.nowMs()) this.command({ kind: "tick" });
    else this.#setAlarm();
  }
}

/** What the sessions of all accounts hold on this node. */
export function mqttMemoryBytes(budget: Budget): number {
  return budget.bytesOf("sessions") + budget.bytesOf("retained");
}

/** What they may hold, as the node's other state stands. */
export function mqttMemoryBytesMax({ platform: { budget }, tuning }: StoreContext): number {
  const leftByOthers = mqttMemoryBytes(budget) + budget.freeObjectBytes;
  return Math.min(tuning.mqttMemoryBytes, Math.max(leftByOthers, budget.objectBytesMax / MQTT_MEMORY_PARTS));
}
