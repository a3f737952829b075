import { Violation } from "../violation.js";
import { delivered, type Delivery, isRefusal, NO_ROOM } from "./answers.js";
import { describeOperation, type Operation } from "./operations.js";
import { State } from "./state.js";
import type { StreamModel } from "./stream-model.js";

const NEEDS_ROOM = new Set<Operation["kind"]>(["publish", "createStream", "updateStream", "putConsumer"]);
/** Each cut connection multiplies the states, and many more than this exhaust the heap. */
const STATES_MAX = 50_000;

/** The model can no longer follow the run, which has then neither passed nor failed. */
export class Undecided extends Error {}

/**
 * Every state that one stream may be in, given what its client has seen. Usually there is one. An operation
 * whose answer never came adds states, an answer rules some out, and one that rules out all is a violation.
 */
export class Possibilities {
  /** Whether an operation that needs room on the disk may be refused for lack of it. */
  roomInDoubt = false;
  private states: State[];

  constructor(
    private readonly name: string,
    passedMax: number,
  ) {
    this.states = [new State(0, passedMax)];
  }

  get streams(): (StreamModel | undefined)[] {
    return this.states.map(({ stream }) => stream);
  }

  passTime(tick: number): void {
    for (const state of this.states) state.passTime(tick);
    this.merge();
  }

  serverRestarted(): void {
    for (const state of this.states) {
      const { stream } = state;
      for (const consumer of stream?.consumers.values() ?? []) consumer.rewind(stream!.tick);
      if (stream?.settings.storage === "memory") state.stream = undefined;
    }
    this.merge();
  }

  subscriberReturned(consumer: string): void {
    for (const stream of this.streams) stream?.consumers.get(consumer)?.rewind(stream.tick);
  }

  /** Operations sent in order on one connection take effect in that order, so a success vouches for all before it. */
  record(operations: readonly Operation[], answers: readonly (string | undefined)[]): void {
    const complete = !answers.includes(undefined);
    const certain = complete
      ? operations.length
      : answers.findLastIndex((answer) => answer !== undefined && !isRefusal(answer)) + 1;
    for (const [index, operation] of operations.slice(0, certain).entries()) {
      this.recordCertain(operation, answers[index]);
    }
    if (certain === operations.length) return;
    this.recordInDoubt(operations.filter((_, index) => index >= certain && answers[index] === undefined));
  }

  /** `undefined` stands for having waited in vain. */
  recordDelivery(consumer: string, delivery: Delivery | undefined, withPendingCount: boolean): void {
    this.narrow(`consumer ${consumer}`, delivered(delivery, withPendingCount), ({ stream }) => [
      delivered(stream?.deliver(consumer), withPendingCount),
    ]);
  }

  /**
   * The server may have made up to `limit` more deliveries, which never arrived, and handed back the last so many
   * of them. Gives their sequences.
   */
  recordUnseenDeliveries(consumer: string, limit: number): Set<number> {
    const sequences = new Set<number>();
    for (const state of this.states.slice()) {
      let latest = state;
      const unseen: number[] = [];
      for (let count = 0; count < limit; count++) {
        latest = latest.clone();
        const delivery = latest.stream?.deliver(consumer);
        if (delivery === undefined) break;
        sequences.add(delivery.sequence);
        unseen.unshift(delivery.sequence);
        this.states.push(latest);
        let undone = latest;
        for (const sequence of unseen) {
          undone = undone.clone();
          undone.stream?.handBack(consumer, sequence);
          this.states.push(undone);
        }
        this.checkCount();
      }
    }
    return sequences;
  }

  /** The most deliveries that the consumer could make now, in any of the states. */
  deliverable(consumer: string, limit: number): number {
    const counts = this.states.map((state) => {
      const { stream } = state.clone();
      let count = 0;
      while (count < limit && stream?.deliver(consumer) !== undefined) count++;
      return count;
    });
    return Math.max(...counts);
  }

  private recordCertain(operation: Operation, answer: string | undefined): void {
    if (answer === undefined) {
      for (const state of this.states) state.apply(operation);
    } else if (answer !== NO_ROOM || !this.mayLackRoom(operation)) {
      this.narrow(describeOperation(operation), answer, (state) => state.apply(operation));
    }
  }

  /** Any prefix of the operations may have happened, less those that were refused for lack of room. */
  private recordInDoubt(operations: readonly Operation[]): void {
    let frontier = this.states;
    for (const operation of operations) {
      const next = frontier.map((state) => state.clone());
      for (const state of next) state.apply(operation);
      this.states = [...this.states, ...next];
      this.checkCount();
      frontier = this.mayLackRoom(operation) ? [...frontier, ...next] : next;
    }
    this.merge();
  }

  private checkCount(): void {
    if (this.states.length > STATES_MAX)
      throw new Undecided(`the model of ${this.name} has over ${STATES_MAX} possible states`);
  }

  private mayLackRoom(operation: Operation): boolean {
    return this.roomInDoubt && NEEDS_ROOM.has(operation.kind);
  }

  private narrow(question: string, answer: string, rightAnswers: (state: State) => string[]): void {
    const allowed = this.states.map(rightAnswers);
    const remaining = this.states.filter((_, index) => allowed[index]!.includes(answer));
    if (remaining.length === 0) {
      const expected = [...new Set(allowed.flat())].join("\n        or: ");
      throw new Violation(`${this.name}: ${question}\n  answered: ${answer}\n  expected: ${expected}`);
    }
    this.states = remaining;
  }

  private merge(): void {
    if (this.states.length === 1) return;
    this.states = [...new Map(this.states.map((state) => [state.stream?.fingerprint(), state])).values()];
  }
}
