// The leader's part in runs: it turns away what must not enter the log, and reads the counters that they add to.
import { type Content, sizeOf } from "../../../support/headers.js";
import { Queue } from "../../../support/queue.js";
import { Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { Serial } from "../../../support/serial.js";
import type { Lead } from "../../leader/timers.js";
import { countOf, type Reading, ZERO } from "../counters/machine.js";
import { vetSchedule } from "../schedules/leader.js";
import type { Run, Verdicts } from "./machine.js";

const ROUND_MESSAGES_MAX = 4096;
const ROUND_BYTES_MAX = 1024 * 1024;
/** A counter changes under a round only when a message is removed, so this many times in a row is not bad luck. */
const READINGS_MAX = 16;
/** What a waiting run costs besides its messages. */
const RUN_OVERHEAD_BYTES = 256;

interface Waiting extends Run<Content> {
  readonly bytes: number;
  readonly done: (verdicts: Verdicts) => void;
}

export class RunSender {
  /** Of runs that are not in the log yet. */
  waitingBytes = 0;
  readonly #waiting = new Queue<Waiting>();
  #counting = false;
  /** Rounds take turns with sources, or each would keep outdating the readings of the other. */
  readonly #turns = new Serial();

  constructor(private readonly lead: Lead) {}

  /** The messages' bytes must not change. `done` may be called at once. */
  submit({ mode, messages }: Run<Content>, done: (verdicts: Verdicts) => void): void {
    const { state, clock, refuse } = this.lead;
    const taken: Content[] = [];
    const refusals: (Refusal | undefined)[] = [];
    let bytes = RUN_OVERHEAD_BYTES;
    for (const message of messages) {
      const refusal =
        vetSchedule(state.config, message, clock.nowMs()) ?? refuse(message, this.waitingBytes + bytes);
      if (refusal !== undefined && mode === "atomic") return done([refusal]);
      refusals.push(refusal);
      if (refusal !== undefined && mode === "prefix") break;
      if (refusal !== undefined) continue;
      taken.push(message);
      bytes += sizeOf(message);
    }
    const merge = (verdicts: Verdicts): void =>
      done(mode === "atomic" ? verdicts : interleave(refusals, verdicts, mode === "prefix"));
    if (taken.length === 0) return merge([]);
    const run = { mode, messages: taken, bytes, done: merge };
    if (state.config.allow_msg_counter === true) this.#enqueue(run);
    else void this.#send([run], []);
  }

  /** Resolves once every run given so far has been judged; undefined if all are in the log already. */
  drained(): Promise<void> | undefined {
    if (!this.#counting) return undefined;
    return new Promise((resolve) =>
      this.#enqueue({ mode: "each", messages: [], bytes: 0, done: () => resolve() }),
    );
  }

  /** No other addition is under way until `use` resolves. Undefined if a counter's message could not be read. */
  withCounters<T>(
    subjects: readonly string[],
    use: (readings: Reading[]) => Promise<T>,
  ): Promise<T | undefined> {
    return this.#turns.run(async () => {
      const readings = await this.#read([...new Set(subjects)]);
      return readings && use(readings);
    });
  }

  #enqueue(run: Waiting): void {
    this.#waiting.push(run);
    this.waitingBytes += run.bytes;
    if (this.#counting) return;
    this.#counting = true;
    this.lead.clock.defer(() => void this.#count().catch(this.lead.fail));
  }

  /** One round is in the log at a time, since the next one's readings are its results. */
  async #count(): Promise<void> {
    while (this.#waiting.peek() !== undefined) {
      const round = this.#takeRound();
      let isJudged = round.every(({ messages }) => messages.length === 0);
      if (isJudged) for (const { done } of round) done([]);
      for (let tries = 0; !isJudged && tries < READINGS_MAX; tries++) {
        const subjects = round.flatMap(({ messages }) => messages.map(({ subject }) => subject));
        isJudged = (await this.withCounters(subjects, (readings) => this.#send(round, readings))) ?? false;
      }
      if (!isJudged) for (const run of round) refuseAll(run, UNAVAILABLE);
    }
    this.#counting = false;
  }

  #takeRound(): Waiting[] {
    const round: Waiting[] = [];
    for (let count = 0, bytes = 0; count < ROUND_MESSAGES_MAX && bytes < ROUND_BYTES_MAX;) {
      const run = this.#waiting.shift();
      if (run === undefined) break;
      round.push(run);
      count += run.messages.length;
      bytes += run.bytes;
      this.waitingBytes -= run.bytes;
    }
    return round;
  }

  async #read(subjects: readonly string[]): Promise<Reading[] | undefined> {
    const table = this.lead.state.messages.index.subjects;
    const sequences = subjects.map((subject) => table.last(table.find(subject)));
    const messages = await this.lead.read(sequences);
    if (sequences.some((sequence, at) => sequence !== 0 && messages[at] === undefined)) return undefined;
    return subjects.map((subject, at) => {
      const message = messages[at];
      return { subject, sequence: sequences[at]!, ...(message === undefined ? ZERO : countOf(message)) };
    });
  }

  /** False if the readings were out of date. */
  #send(runs: readonly Waiting[], readings: readonly Reading[]): Promise<boolean> {
    return new Promise((resolve) => {
      this.lead.send({ kind: "runs", readings, runs }, (outcome) => {
        if (outcome instanceof Refusal) for (const run of runs) refuseAll(run, outcome);
        else outcome.verdicts?.forEach((verdicts, at) => runs[at]!.done(verdicts));
        resolve(outcome instanceof Refusal || outcome.verdicts !== undefined);
      });
    });
  }
}

function refuseAll({ mode, messages, done }: Waiting, refusal: Refusal): void {
  done(mode === "each" ? messages.map(() => refusal) : [refusal]);
}

/** Puts the machine's verdicts in the places that the leader's refusals left for them. */
function interleave(refusals: readonly (Refusal | undefined)[], judged: Verdicts, stops: boolean): Verdicts {
  const verdicts: Verdicts[number][] = [];
  let next = 0;
  for (const refusal of refusals) {
    const verdict = refusal ?? judged[next++]!;
    verdicts.push(verdict);
    if (stops && verdict instanceof Refusal) break;
  }
  return verdicts;
}
