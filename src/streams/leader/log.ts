import type { ReplicaSetup } from "../../node/kind.js";
import type { Clock } from "../../platform/clock.js";
import type { Random } from "../../platform/random.js";
import type { Group } from "../../replica/group.js";
import type { Payloads } from "../../replica/payloads.js";
import { FileAccessError } from "../../store/errors.js";
import type { ReplayPace } from "../../store/replay-pace.js";
import { giveUp, type OnUnreadable } from "../../store/segments/message-store.js";
import { HEADER_BYTES_MAX, isStorableSubject, writeMessage } from "../../store/segments/record.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { StoreTuning } from "../../store/tuning.js";
import { assert } from "../../support/assert.js";
import type { ByteWriter } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import type { MaybePromise } from "../../support/maybe.js";
import { type Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { Watchers } from "../../support/watchers.js";
import type { CopyCommand } from "../features/mirrors/machine.js";
import {
  type OutcomeOf,
  PUBLISH,
  sequencesOf,
  type StreamCommand,
  writeStreamCommand,
} from "../machine/commands.js";
import type { Stamp } from "../machine/messages.js";
import type { ReceiveCommand } from "../machine/outbox.js";
import { isNeverPostponed } from "../machine/postponement.js";
import { DISK_FULL, HEADERS_TOO_LARGE, OUT_OF_MEMORY, TOO_LARGE_TO_STORE } from "../machine/refusals.js";
import type { MachineState } from "../machine/state.js";
import type { StreamMemory } from "../memory.js";
import { Admission, type Quota } from "./admission.js";
import { StreamClock } from "./clock.js";
import { RemovalDriver } from "./removals.js";

/** Is called with a command's outcome. */
export type CommandWaiter = (outcome: OutcomeOf) => void;

/** Work that comes due with time and needs what the machine may not touch: payloads, or time zones. */
export interface TimedTask {
  /** In the stream's time, as `nowMs` is; Infinity if nothing will come due. */
  dueMs(log: StreamLog): number;
  /** Sends commands for some of what is due. False if something has to be tried again later. */
  run(log: StreamLog, nowMs: number): Promise<boolean>;
}

const ignore = (): void => {};

/**
 * A leader's end of its stream's log, for one spell of leadership. It admits and proposes commands, which are applied
 * in the order they were given, and `state` shows all that has been committed. The leader's other parts build on it.
 */
export class StreamLog {
  readonly state: MachineState;
  readonly payloads: Payloads;
  readonly memory: StreamMemory;
  readonly clock: Clock;
  readonly random: Random;
  readonly tuning: StoreTuning;
  readonly replayPace: ReplayPace;
  readonly streamClock: StreamClock;
  readonly admission: Admission;
  readonly removals: RemovalDriver;
  /** From the first step of a restore until the configuration that reveals it. Nothing else may take a sequence. */
  isRestoring = false;
  stopped = false;
  /** An entry has been applied, or the leader has stopped. */
  readonly progressed = new Watchers();
  #quota: Quota | undefined;
  /** The wall clock has been looked at since the last batch was proposed. */
  #isClockChecked = false;
  /** The time of the last batch that this leader proposed. */
  #proposedMs: number | undefined;
  #holdsTime = false;

  constructor(
    readonly setup: ReplicaSetup,
    readonly group: Group<CommandWaiter>,
    stored: Pick<StreamLog, "state" | "payloads" | "memory">,
  ) {
    const { store } = setup.store;
    this.state = stored.state;
    this.payloads = stored.payloads;
    this.memory = stored.memory;
    this.clock = group.clock;
    this.random = store.context.platform.random;
    this.tuning = store.context.tuning;
    this.replayPace = store.replayPace;
    this.streamClock = new StreamClock(this.clock, this.state, () => this.hasFormat2);
    this.admission = new Admission(store, setup.checkpointer, setup.usage, !this.isVolatile);
    this.removals = new RemovalDriver(this, (waiter, count) => this.#beginInLog(waiter, count));
  }

  /** Of commands given and not yet applied. */
  get pendingBytes(): number {
    return this.group.pendingBytes + this.removals.heldBytes;
  }

  /** Whether every replica can apply the commands of format 2. */
  get hasFormat2(): boolean {
    return this.setup.format() >= 2;
  }

  /** The stream is kept in one server's memory alone, and ends with that process. */
  get isVolatile(): boolean {
    return this.setup.store.files === undefined;
  }

  /** Why this node would not take the message now, with `earlierBytes` more ahead of it. */
  refuse(message: Content, earlierBytes = 0): Refusal | undefined {
    const { subject, start, end, headerBytes } = message;
    if (this.stopped) return UNAVAILABLE;
    if (headerBytes > HEADER_BYTES_MAX) return HEADERS_TOO_LARGE;
    if (!isStorableSubject(subject)) return TOO_LARGE_TO_STORE;
    return this.refuseBytes(subject.length + end - start, earlierBytes, message);
  }

  refuseBytes(bytes: number, earlierBytes = 0, message?: Content): Refusal | undefined {
    if (this.group.consensus!.lacksSpace) return DISK_FULL;
    if (this.group.consensus!.lacksMemory) return OUT_OF_MEMORY;
    const pendingBytes = this.pendingBytes + earlierBytes;
    return (
      this.admission.refuse(bytes, pendingBytes) ??
      (this.memory.admits(pendingBytes + bytes, message) ? undefined : OUT_OF_MEMORY) ??
      this.#quota?.refuse(this.state.messages.bytes + pendingBytes + bytes)
    );
  }

  /** Holds the stream to a limit that it shares with others, until the result is called. */
  limitBy(quota: Quota): () => void {
    assert(this.#quota === undefined, "a stream has one quota");
    this.#quota = quota;
    return () => (this.#quota = undefined);
  }

  /**
   * `done` is called once the command is applied or given up, and at once if the leader has stopped. One that is not
   * awaited may wait a moment to share a sync.
   */
  send<Command extends StreamCommand<Content>>(
    command: Command,
    done: (outcome: OutcomeOf<Command["kind"]>) => void = ignore,
    isAwaited = true,
  ): void {
    if (this.stopped) return done(UNAVAILABLE);
    try {
      // The machine answers each kind of command with the outcome that `OutcomeOf` names for it.
      const [waiter, count] = [done as CommandWaiter, Math.max(1, sequencesOf(command))];
      const writer = isNeverPostponed(command)
        ? this.#beginInLog(waiter, count)
        : this.#begin(waiter, count, isAwaited);
      writeStreamCommand(writer, command);
    } catch (error) {
      // The API survives a throw in a request, and would leave half of the command in the batch.
      this.group.quarantine(error);
      throw error;
    }
  }

  ask<Command extends StreamCommand<Content>>(command: Command): Promise<OutcomeOf<Command["kind"]>> {
    return new Promise((resolve) => this.send(command, resolve));
  }

  /** As `send`, with no object made for the command. `refuse` must have let it through, and the caller be guarded. */
  sendPublish(message: Content, done: CommandWaiter): void {
    writeMessage(this.#begin(done, 1).byte(PUBLISH), message);
  }

  /** Sends commands of one message each until one is not admitted. Gives the first refusal, once all are applied. */
  async sendEach(
    commands: Iterable<ReceiveCommand<Content> | CopyCommand<Content>>,
  ): Promise<Refusal | undefined> {
    let unadmitted: Refusal | undefined;
    let refusal: Refusal | undefined;
    const note = (outcome: Refusal | undefined): void => void (refusal ??= outcome);
    for (const command of commands) {
      unadmitted = this.refuse(command.message);
      if (unadmitted !== undefined) break;
      this.send(command, note);
    }
    await this.drained();
    return refusal ?? unadmitted;
  }

  /** Makes this the stream's last sequence and time, if it is ahead. */
  async skipTo({ sequence, seconds, nanoseconds }: Stamp): Promise<Refusal | undefined> {
    return (await this.ask({ kind: "skip", sequence, seconds, nanoseconds })) ?? this.raiseCeiling();
  }

  /** The ceiling is raised ahead of each entry, by one for each of its commands, so only the next entry covers a jump. */
  raiseCeiling(): Promise<Refusal | undefined> {
    return this.ask({ kind: "tick", consumers: [] });
  }

  /** Resolves once every command given so far has been applied or given up; undefined if that is so already. */
  drained(): Promise<void> | undefined {
    const { removals } = this;
    const afterHeld = (): Promise<void> | undefined =>
      removals.hasPostponed ? Promise.resolve(removals.whenDone(ignore)).then(ignore) : undefined;
    return this.group.drained()?.then(afterHeld) ?? afterHeld();
  }

  /** Waits until a crash cannot take back what has been applied so far. False if the leader stops first. */
  synced(): boolean | Promise<boolean> {
    if (this.state.config.persist_mode !== "async") return true;
    return this.setup.store.store.journal.flushed().then(() => !this.stopped);
  }

  /** Messages by sequence, undefined for each that is gone. By default it rejects if the disk will not give some. */
  read(
    sequences: readonly number[],
    onUnreadable: OnUnreadable = giveUp,
  ): MaybePromise<(StoredMessage | undefined)[]> {
    const { index } = this.state.messages;
    return this.payloads.read(
      sequences.map((at) => (index.has(at) ? at : 0)),
      onUnreadable,
    );
  }

  /** As `read`, but gives no message if the disk fails or the leader has stopped, for work that is tried again. */
  tryRead(sequences: readonly number[]): MaybePromise<(StoredMessage | undefined)[]> {
    const messages = this.stopped ? [] : this.read(sequences);
    if (Array.isArray(messages)) return messages;
    return messages.catch((error: unknown) => {
      if (error instanceof FileAccessError) return [];
      throw error;
    });
  }

  /** Logs it if the wall clock has been set. */
  checkClock(): void {
    const correction = this.stopped ? undefined : this.streamClock.takeCorrection();
    if (correction !== undefined) this.send(correction);
  }

  /** Lets no time pass with this leader's first batch, if that has yet to be proposed. */
  holdTime(): void {
    this.#holdsTime ||= this.#proposedMs === undefined;
  }

  /** The time for the batch that is being proposed. */
  closeBatch(): number {
    const nowMs = this.#holdsTime ? this.state.nowMs : this.streamClock.nowMs();
    this.#isClockChecked = this.#holdsTime = false;
    // A clock may be behind by less than a step. Were the time to go back, message ids would be out of order, and
    // when one of them expires would depend on how large each replica's table had grown.
    const earliestMs = this.hasFormat2 ? (this.#proposedMs ?? this.state.nowMs) : -Infinity;
    return (this.#proposedMs = Math.max(nowMs, earliestMs));
  }

  onApplied(): void {
    this.#quota?.onApplied(this.state.messages.bytes + this.pendingBytes);
    this.progressed.notify();
  }

  stop(): void {
    this.stopped = true;
    this.removals.stop();
    this.progressed.notify();
  }

  #begin(waiter: CommandWaiter, count: number, isAwaited = true): ByteWriter {
    return this.removals.hold(waiter, count) ?? this.#beginInLog(waiter, count, isAwaited);
  }

  #beginInLog(waiter: CommandWaiter, count: number, isAwaited = true): ByteWriter {
    if (!this.#isClockChecked) {
      this.#isClockChecked = true;
      this.removals.checkSlice();
      this.checkClock();
    }
    return this.group.command(waiter, count, isAwaited);
  }
}
