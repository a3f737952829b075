// The leader's part in a removal that goes in slices: it gives the slices, keeps the commands that the machine has
// postponed, and makes readers wait.
import type { StreamTuning } from "../../config/stream-tuning.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { ByteWriter } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import type { MaybePromise } from "../../support/maybe.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import type { OutcomeOf, StreamCommand } from "../machine/commands.js";
import type { Postponed } from "../machine/postponement.js";
import { STILL_PURGING, STILL_REMOVING } from "../machine/refusals.js";
import type { PurgeRequest } from "../machine/removals.js";
import type { MachineState } from "../machine/state.js";

/** A slice grows by this for each message that has come since the last, so that a trim outruns any publisher. */
const WORK_PER_ARRIVAL = 4;
/** What a held command takes beside its bytes. */
const HELD_OVERHEAD_BYTES = 64;
/** Publishers are held back once readers have waited through this many removals in a row. */
const REMOVALS_IN_A_ROW_MAX = 3;

type Waiter = (outcome: OutcomeOf) => void;

/** What it needs of `StreamLog`. */
interface Log {
  readonly state: MachineState;
  readonly clock: Clock;
  readonly tuning: StreamTuning;
  readonly group: { readonly pendingBytes: number };
  readonly hasFormat2: boolean;
  readonly stopped: boolean;
  send<Command extends StreamCommand<Content>>(
    command: Command,
    done?: (outcome: OutcomeOf<Command["kind"]>) => void,
  ): void;
}

/** Gives the writer to put one command in. */
type Begin = (waiter: Waiter, count: number) => ByteWriter;

/** Commands that wait outside the log, in their order. */
class HeldCommands {
  readonly #writer = new ByteWriter();
  readonly commands: { readonly waiter: Waiter; readonly count: number; readonly start: number }[] = [];

  get bytes(): number {
    return this.#writer.length + HELD_OVERHEAD_BYTES * this.commands.length;
  }

  begin(waiter: Waiter, count: number): ByteWriter {
    this.commands.push({ waiter, count, start: this.#writer.length });
    return this.#writer;
  }

  giveTo(begin: Begin): void {
    const bytes = this.#writer.view();
    for (const [at, { waiter, count, start }] of this.commands.entries())
      begin(waiter, count).raw(bytes, start, this.commands[at + 1]?.start);
  }
}

export class RemovalDriver {
  readonly #log: Log;
  readonly #beginInLog: Begin;
  /** Those that came back from the log are older than any that was given since the first of them did. */
  #held: { readonly returned: HeldCommands; readonly later: HeldCommands } | undefined;
  /** How many lots of held commands are in the log again, and have yet to be applied. */
  #resumingCount = 0;
  /** How many removals in a row have ended, and the next begun, with readers waiting. */
  #inARowCount = 0;
  #isSliceSet = false;
  #isSlicing = false;
  /** Of the commands given since the last slice. */
  #arrivalCount = 0;
  #onPurged: ((count: number | Refusal) => void) | undefined;
  readonly #waiting = new Set<() => void>();

  constructor(log: Log, beginInLog: Begin) {
    this.#log = log;
    this.#beginInLog = beginInLog;
  }

  /** The state shows a removal half done, or lacks commands that have waited for one. Nothing may be read from it. */
  get isBusy(): boolean {
    return this.#log.state.removals.isActive || this.hasPostponed;
  }

  get hasPostponed(): boolean {
    return this.#held !== undefined || this.#resumingCount > 0;
  }

  /** A roll-up is acknowledged as it begins, so a run of them leaves readers no gap unless its publisher is held. */
  get starvesReaders(): boolean {
    return this.#inARowCount >= REMOVALS_IN_A_ROW_MAX && this.#waiting.size > 0;
  }

  get heldBytes(): number {
    return this.#held === undefined ? 0 : this.#held.returned.bytes + this.#held.later.bytes;
  }

  /** Takes up where an earlier leader left off. The commands that it held have gone with it. */
  start(): void {
    if (this.#log.state.removals.isPostponing) this.#log.send({ kind: "resume" });
    this.review();
  }

  /** Comes before the first command of each batch, so that an idle stream writes nothing. */
  checkSlice(): void {
    const log = this.#log;
    if (this.#isSliceSet || !log.hasFormat2) return;
    this.#isSliceSet = true;
    const slice = log.tuning.removalSlice;
    if (log.state.removals.slice !== slice) log.send({ kind: "setSlice", slice });
  }

  /** Gives the number of messages removed. */
  purge(request: PurgeRequest): Promise<number | Refusal> {
    const log = this.#log;
    return new Promise((resolve) =>
      log.send({ kind: "purge", request }, (outcome) => {
        if (outcome !== undefined) return resolve(outcome);
        const timer = this.#after(log.tuning.removalWaitMs, () => resolve(STILL_PURGING));
        this.#onPurged = (count) => (timer?.cancel(), resolve(count));
      }),
    );
  }

  /** Only while it is busy. Calls back once, however often it was asked, when that ends or the leader stops. */
  afterwards(callback: () => void): void {
    if (!this.#log.stopped) this.#waiting.add(callback);
  }

  /** Calls `use` at a moment when it is not busy, unless the leader stops or the time runs out first. */
  whenDone<T>(use: () => MaybePromise<T>, waitMs = Infinity): MaybePromise<T | Refusal> {
    if (this.#log.stopped) return UNAVAILABLE;
    if (!this.isBusy) return use();
    return new Promise((resolve) => {
      const proceed = (): void => {
        timer?.cancel();
        // A throw is the caller's, as it would have been without the wait.
        resolve(this.#log.stopped ? UNAVAILABLE : new Promise<T>((give) => give(use())));
      };
      const timer = this.#after(waitMs, () => (this.#waiting.delete(proceed), resolve(STILL_REMOVING)));
      this.#waiting.add(proceed);
    });
  }

  /** Gives the writer to put a command in, if the machine would only postpone it. */
  hold(waiter: Waiter, count: number): ByteWriter | undefined {
    if (this.#isSlicing && this.#held === undefined) this.#arrivalCount += count;
    return this.#held?.later.begin(waiter, count);
  }

  onPostponed(waiter: Waiter, { bytes, sequenceCount }: Postponed): void {
    if (this.#log.stopped) return waiter(UNAVAILABLE);
    this.#held ??= { returned: new HeldCommands(), later: new HeldCommands() };
    this.#held.returned.begin(waiter, Math.max(1, sequenceCount)).raw(bytes);
  }

  /** To be called after each entry. */
  review(): void {
    const log = this.#log;
    if (log.stopped) return;
    if (!this.isBusy) this.#inARowCount = 0;
    if (log.state.removals.isActive) this.#slice();
    else if (this.#held === undefined) this.#wake();
    // Any command that is still in the log is on its way back.
    else if (log.group.pendingBytes === 0) this.#resume();
  }

  stop(): void {
    const held = this.#held;
    this.#held = undefined;
    for (const { commands } of held === undefined ? [] : [held.returned, held.later])
      for (const { waiter } of commands) waiter(UNAVAILABLE);
    this.#endPurge(UNAVAILABLE);
    this.#wake();
  }

  /** One at a time, so that the slowest of a majority sets the pace and other commands get between them. */
  #slice(): void {
    if (this.#isSlicing) return;
    const log = this.#log;
    this.#isSlicing = true;
    const size = log.tuning.removalSlice + WORK_PER_ARRIVAL * this.#arrivalCount;
    this.#arrivalCount = 0;
    log.send({ kind: "removeSlice", size }, (purgedCount) => {
      this.#isSlicing = false;
      if (purgedCount !== undefined) this.#endPurge(purgedCount);
    });
  }

  #endPurge(outcome: number | Refusal): void {
    this.#onPurged?.(outcome);
    this.#onPurged = undefined;
  }

  #resume(): void {
    const log = this.#log;
    const { returned, later } = this.#held!;
    this.#held = undefined;
    this.#resumingCount++;
    this.#inARowCount = this.#waiting.size > 0 ? this.#inARowCount + 1 : 0;
    log.send({ kind: "resume" });
    returned.giveTo(this.#beginInLog);
    later.giveTo(this.#beginInLog);
    log.send({ kind: "tick", consumers: [] }, () => this.#resumingCount--);
  }

  #wake(): void {
    if (this.#waiting.size === 0) return;
    const log = this.#log;
    let left = log.tuning.wakesPerTurn;
    for (const callback of this.#waiting) {
      if (!log.stopped && (this.isBusy || left-- === 0)) break;
      this.#waiting.delete(callback);
      callback();
    }
    if (left < 0) log.clock.defer(() => this.#wake());
  }

  #after(delayMs: number, callback: () => void): Timer | undefined {
    return delayMs === Infinity ? undefined : this.#log.clock.after(delayMs, callback);
  }
}
