import type { Content } from "../../support/headers.js";
import { Queue } from "../../support/queue.js";
import { UNAVAILABLE } from "../../support/refusal.js";
import { BatchProposer } from "../features/batches/leader.js";
import { rewritten } from "../features/transforms/config.js";
import type { PublishOutcome } from "../machine/publish.js";
import type { CommandWaiter, StreamLog } from "./log.js";

/** A waiting publish's reply subject as an object, its places in the queues, and its outcome. */
const PUBLISH_OVERHEAD_BYTES = 80;
/** Small publishes are counted this many bytes at a time, since that costs a twentieth of handling one. */
const REVIEW_BYTES = 2048;

/** How publishes enter a stream's log, and when their publishers should be held back. */
export class Ingress {
  readonly batches: BatchProposer;
  readonly #log: StreamLog;
  readonly #answer: (reply: string, outcome: PublishOutcome) => void;
  readonly #onLone: (subject: string) => void;
  /** The reply subjects of the publishes in the log. Outcomes come in their order, so one waiter serves them all. */
  readonly #replies = new Queue<string>();
  #repliesBytes = 0;
  #unreviewedBytes = 0;
  readonly #whenDrained: (() => void)[] = [];

  /** `onLone` hears of a publish that has entered the log with no other waiting there. */
  constructor(
    log: StreamLog,
    answer: (reply: string, outcome: PublishOutcome) => void,
    onLone: (subject: string) => void,
  ) {
    this.#log = log;
    this.#answer = answer;
    this.#onLone = onLone;
    this.batches = new BatchProposer(log);
  }

  /** Whether publishers should be held back, because storage or readers are behind. Well past it they are refused. */
  get congested(): boolean {
    return this.#isBackedUp || this.#log.admission.waitsForCheckpoint;
  }

  /** Calls back once, and never from within this call, when it is no longer congested or has stopped. */
  whenDrained(callback: () => void): void {
    const log = this.#log;
    if (log.admission.waitsForCheckpoint) log.setup.checkpointer.afterRound(callback);
    else if (this.congested) this.#whenDrained.push(callback);
    else log.clock.defer(callback);
  }

  /** Copies the message. The outcome goes to the stream's listener, with `reply`; at once if there is no room for it. */
  publish(published: Content & { readonly reply: string }): void {
    const log = this.#log;
    const message = rewritten(log.state.config.subject_transform, published, log.random);
    const refusal = log.refuse(message);
    if (refusal !== undefined) return this.#answer(message.reply, refusal);
    log.sendPublish(message, this.#answerOldest);
    this.#replies.push(message.reply);
    this.#repliesBytes += PUBLISH_OVERHEAD_BYTES + message.reply.length;
    if (this.#replies.length === 1) this.#onLone(message.subject);
  }

  /** Is told of each publish's size, and says whether its publisher should be held back. */
  review(bytes: number): boolean {
    if (this.#log.removals.starvesReaders) return true;
    if ((this.#unreviewedBytes += PUBLISH_OVERHEAD_BYTES + bytes) < REVIEW_BYTES) return false;
    this.count();
    // While it is congested every publish is reviewed, so that every publisher is held.
    if (this.congested) return true;
    this.#unreviewedBytes = 0;
    return false;
  }

  /** The commands are counted here as well as in the log, for the spare room in their buffers and the journal's copy. */
  count(): void {
    const { admission, pendingBytes, stopped } = this.#log;
    admission.waiting.set(stopped ? 0 : this.#repliesBytes + pendingBytes + this.batches.waitingBytes);
  }

  onApplied(): void {
    this.count();
    if (this.#whenDrained.length > 0 && !this.#isBackedUp) this.#release();
  }

  /** Answers every publish in the log, which may or may not be stored, so that no later outcome goes astray. */
  abandon(): void {
    const replies = [...this.#replies];
    this.#replies.clear();
    this.#repliesBytes = 0;
    this.count();
    for (const reply of replies) this.#answer(reply, UNAVAILABLE);
  }

  stop(): void {
    this.count();
    this.#release();
  }

  readonly #answerOldest: CommandWaiter = (outcome) => {
    const reply = this.#replies.shift();
    if (reply === undefined) return;
    this.#repliesBytes -= PUBLISH_OVERHEAD_BYTES + reply.length;
    this.#answer(reply, outcome as PublishOutcome);
  };

  get #isBackedUp(): boolean {
    const { admission, pendingBytes, removals } = this.#log;
    return removals.starvesReaders || admission.isBackedUp(pendingBytes + this.batches.waitingBytes);
  }

  #release(): void {
    for (const callback of this.#whenDrained.splice(0)) callback();
  }
}
