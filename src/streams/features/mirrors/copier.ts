import type { StoredMessage } from "../../../store/segments/stored-message.js";
import type { ByteWriter } from "../../../support/bytes.js";
import { Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { Filter } from "../../index/filter.js";
import { COPY, type PlainCommand } from "../../machine/commands.js";
import type { Outcome } from "../../machine/machine.js";
import type { MachineState } from "../../machine/state.js";
import { summed } from "../counters/leader.js";
import type { Reading } from "../counters/machine.js";
import type { Placement } from "../migration/machine.js";
import { type CopyRun, type SkipCommand, SUPERSEDED, writeCopy } from "./machine.js";
import type { FeedPosition } from "./state.js";

/** What a copier needs of the stream's leader. */
export interface CopierHost {
  readonly state: MachineState;
  refuse(message: StoredMessage): Refusal | undefined;
  command(done: (outcome: Outcome) => void): ByteWriter;
  ask(command: PlainCommand): Promise<unknown>;
  drained(): Promise<void> | undefined;
  readonly isVolatile: boolean;
  /** Resolves once the journal has synced all that it was given. False if the leader has stopped. */
  flushed(): Promise<boolean>;
  skipLost(through: number): void;
  withCounters<T>(
    subjects: readonly string[],
    use: (readings: Reading[]) => Promise<T>,
  ): Promise<T | undefined>;
}

/** What the index knows of a message. */
export interface Outline {
  readonly seconds: number;
  readonly nanoseconds: number;
  readonly recordBytes: number;
}

/** A stream's leader as the taker of copies, and as their origin. */
export class Copier {
  readonly #host: CopierHost;
  readonly #watchers = new Set<() => void>();

  constructor(host: CopierHost) {
    this.#host = host;
  }

  /** The stream is kept in one server's memory alone, and ends with that process. */
  get isVolatile(): boolean {
    return this.#host.isVolatile;
  }

  /** Waits until a crash cannot take back what has been applied so far. False if the leader stops first. */
  synced(): boolean | Promise<boolean> {
    return this.#host.state.config.persist_mode !== "async" || this.#host.flushed();
  }

  positionOf(feed: string): FeedPosition | undefined {
    return this.#host.state.positions.get(feed);
  }

  firstPosition(): FeedPosition | undefined {
    return this.#host.state.positions.first();
  }

  /** Stores them in order, and stops at the first that it refuses. The feed's position tells how far it got. */
  async take(run: CopyRun): Promise<Refusal | undefined> {
    const { config, version } = this.#host.state;
    if (config.allow_msg_counter !== true || run.keepsStamps) return this.#store(run, undefined);
    const subjects = run.messages.map(({ subject }) => subject);
    const outcome = await this.#host.withCounters(subjects, async (readings) => {
      if (this.#host.state.version !== version) return { refusal: SUPERSEDED };
      const { messages, refusal } = summed(run.messages, readings);
      const bases = readings.map(({ subject, sequence }) => ({ subject, sequence }));
      return { refusal: (await this.#store({ ...run, messages }, bases)) ?? refusal };
    });
    return outcome === undefined ? UNAVAILABLE : outcome.refusal;
  }

  /** Makes this the stream's last sequence and time, if it is ahead. */
  async skipTo(end: Omit<SkipCommand, "kind">): Promise<Refusal | undefined> {
    const { sequence, seconds, nanoseconds } = end;
    const outcome = await this.#host.ask({ kind: "skip", sequence, seconds, nanoseconds });
    return outcome instanceof Refusal ? outcome : this.#raiseCeiling();
  }

  /** Makes the next sequence follow this one. With `isLost`, those that it passes over are reported as lost. */
  resumeAbove(sequence: number, isLost: boolean): Promise<Refusal | undefined> {
    const { lastSeconds: seconds, lastNanoseconds: nanoseconds } = this.#host.state.messages;
    if (!isLost) return this.skipTo({ sequence, seconds, nanoseconds });
    this.#host.skipLost(sequence);
    return Promise.resolve(this.#host.drained()).then(() => this.#raiseCeiling());
  }

  async place(placement: Placement): Promise<Refusal | undefined> {
    const outcome = await this.#host.ask(placement);
    return outcome instanceof Refusal ? outcome : undefined;
  }

  /** The messages that match any of the subjects. */
  matching(subjects: readonly string[]): Pick<Filter, "next" | "countFrom"> {
    return new Filter(this.#host.state.messages.index, subjects);
  }

  /** The last message at or before the sequence; 0 if there is none. */
  previous(sequence: number): number {
    return sequence < 1 ? 0 : this.#host.state.messages.index.previous(sequence);
  }

  /** It holds until the stream is next used. */
  outlineOf(sequence: number): Outline | undefined {
    return this.#host.state.messages.describe(sequence);
  }

  /** Calls back after each log entry, and when the leader stops, until the result is called. */
  watch(callback: () => void): () => void {
    this.#watchers.add(callback);
    return () => this.#watchers.delete(callback);
  }

  onChanged(): void {
    if (this.#watchers.size > 0) for (const watcher of this.#watchers) watcher();
  }

  async #store(run: CopyRun, readings: readonly Reading[] | undefined): Promise<Refusal | undefined> {
    const host = this.#host;
    let unadmitted: Refusal | undefined;
    let refusal: Refusal | undefined;
    const note = (outcome: Outcome): void => {
      if (outcome instanceof Refusal) refusal ??= outcome;
    };
    let turn = this.positionOf(run.feed)?.turn ?? 0;
    for (const [at, message] of run.messages.entries()) {
      unadmitted = host.refuse(message);
      if (unadmitted !== undefined) break;
      const heading = {
        version: host.state.version,
        turn: ++turn,
        readings: at === 0 ? readings : undefined,
      };
      writeCopy(host.command(note).byte(COPY), run, heading, message);
    }
    await host.drained();
    if (run.keepsStamps && host.state.config.mirror === undefined) refusal ??= await this.#raiseCeiling();
    return refusal ?? unadmitted;
  }

  /**
   * The ceiling is raised ahead of each entry, by one for each of its commands, so only the next entry covers a
   * jump. A mirror needs none: its origin gives out the sequences.
   */
  async #raiseCeiling(): Promise<Refusal | undefined> {
    const outcome = await this.#host.ask({ kind: "tick", consumers: [] });
    return outcome instanceof Refusal ? outcome : undefined;
  }
}
