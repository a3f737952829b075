// The leader's part in batches: it turns away what must not enter the log, and reads the counters that they add to.
import { type Content, sizeOf } from "../../../support/headers.js";
import { Queue } from "../../../support/queue.js";
import { Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { Serial } from "../../../support/serial.js";
import type { StreamLog } from "../../leader/log.js";
import { type CounterReading, countOf, ZERO } from "../counters/machine.js";
import { vetSchedule } from "../schedules/leader.js";
import { rewritten } from "../transforms/config.js";
import type { PublishBatch, BatchResults } from "./machine.js";

/** A counter changes under a round only when a message is removed, so this many times in a row is not bad luck. */
const READINGS_MAX = 16;
/** What a waiting batch costs besides its messages. */
const BATCH_OVERHEAD_BYTES = 256;

interface Waiting extends PublishBatch<Content> {
  readonly bytes: number;
  readonly done: (results: BatchResults) => void;
}

export class BatchProposer {
  /** The size of the batches that are not in the log yet. */
  waitingBytes = 0;
  readonly #waiting = new Queue<Waiting>();
  #counting = false;
  /** Rounds take turns with sources, or each would keep outdating the readings of the other. */
  readonly #turns = new Serial();
  readonly #log: StreamLog;

  constructor(log: StreamLog) {
    this.#log = log;
  }

  /** The messages' bytes must not change. `done` may be called at once. */
  submit({ mode, messages }: PublishBatch<Content>, done: (results: BatchResults) => void): void {
    const log = this.#log;
    const { config } = log.state;
    const taken: Content[] = [];
    const refusals: (Refusal | undefined)[] = [];
    let bytes = BATCH_OVERHEAD_BYTES;
    for (const published of messages) {
      const message = rewritten(config.subject_transform, published, log.random);
      const refusal =
        vetSchedule(config, message, log.clock.nowMs()) ?? log.refuse(message, this.waitingBytes + bytes);
      if (refusal !== undefined && mode === "atomic") return done([refusal]);
      refusals.push(refusal);
      if (refusal !== undefined && mode === "prefix") break;
      if (refusal !== undefined) continue;
      taken.push(message);
      bytes += sizeOf(message);
    }
    const merge = (results: BatchResults): void =>
      done(mode === "atomic" ? results : interleave(refusals, results, mode === "prefix"));
    if (taken.length === 0) return merge([]);
    const batch = { mode, messages: taken, bytes, done: merge };
    if (config.allow_msg_counter === true) this.#enqueue(batch);
    else void this.#send([batch], []);
  }

  /** Resolves once every batch given so far has been judged; undefined if all are in the log already. */
  drained(): Promise<void> | undefined {
    if (!this.#counting) return undefined;
    return new Promise((resolve) =>
      this.#enqueue({ mode: "each", messages: [], bytes: 0, done: () => resolve() }),
    );
  }

  /** No other addition is under way until `use` resolves. Undefined if a counter's message could not be read. */
  withCounters<T>(
    subjects: readonly string[],
    use: (readings: CounterReading[]) => Promise<T>,
  ): Promise<T | undefined> {
    return this.#turns.run(async () => {
      const readings = await this.#read([...new Set(subjects)]);
      return readings && use(readings);
    });
  }

  #enqueue(batch: Waiting): void {
    this.#waiting.push(batch);
    this.waitingBytes += batch.bytes;
    if (this.#counting) return;
    this.#counting = true;
    this.#log.clock.defer(
      () => void this.#count().catch((error: unknown) => this.#log.group.quarantine(error)),
    );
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
      if (!isJudged) for (const batch of round) refuseAll(batch, UNAVAILABLE);
    }
    this.#counting = false;
  }

  #takeRound(): Waiting[] {
    const { counterRoundMessages, counterRoundBytes } = this.#log.tuning;
    const round: Waiting[] = [];
    for (let count = 0, bytes = 0; count < counterRoundMessages && bytes < counterRoundBytes;) {
      const batch = this.#waiting.shift();
      if (batch === undefined) break;
      round.push(batch);
      count += batch.messages.length;
      bytes += batch.bytes;
      this.waitingBytes -= batch.bytes;
    }
    return round;
  }

  async #read(subjects: readonly string[]): Promise<CounterReading[] | undefined> {
    const table = this.#log.state.messages.index.subjects;
    const sequences = subjects.map((subject) => table.last(table.find(subject)));
    const messages = await this.#log.tryRead(sequences);
    if (sequences.some((sequence, at) => sequence !== 0 && messages[at] === undefined)) return undefined;
    return subjects.map((subject, at) => {
      const message = messages[at];
      return { subject, sequence: sequences[at]!, ...(message === undefined ? ZERO : countOf(message)) };
    });
  }

  /** False if the readings were out of date. */
  #send(batches: readonly Waiting[], readings: readonly CounterReading[]): Promise<boolean> {
    return new Promise((resolve) => {
      this.#log.send({ kind: "batches", readings, batches }, (outcome) => {
        if (outcome instanceof Refusal) for (const batch of batches) refuseAll(batch, outcome);
        else outcome.results?.forEach((results, at) => batches[at]!.done(results));
        resolve(outcome instanceof Refusal || outcome.results !== undefined);
      });
    });
  }
}

function refuseAll({ mode, messages, done }: Waiting, refusal: Refusal): void {
  done(mode === "each" ? messages.map(() => refusal) : [refusal]);
}

/** Puts the machine's results in the places that the leader's refusals left for them. */
function interleave(
  refusals: readonly (Refusal | undefined)[],
  judged: BatchResults,
  stops: boolean,
): BatchResults {
  const results: BatchResults[number][] = [];
  let next = 0;
  for (const refusal of refusals) {
    const result = refusal ?? judged[next++]!;
    results.push(result);
    if (stops && result instanceof Refusal) break;
  }
  return results;
}
