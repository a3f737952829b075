import { assert } from "../../../support/assert.js";
import { configureDeadLetters } from "../../features/dead-letters/machine.js";
import type { ConsumerConfig } from "../config.js";
import { interestOf, releaseUnwanted, removeSlice } from "../removals.js";
import { dropRecordsOf } from "../snapshot.js";
import type { MachineState } from "../state.js";
import { ConsumerState } from "./consumer-state.js";
import { fallDue, rewind } from "./delivery.js";
import { DUE, EXHAUSTED, LEASED, NONE, SETTLED } from "./pending.js";

/** What the leader adds in format 2, where a command without it must keep the result that it had in format 1. */
export interface PutOptions {
  /** The sequence at which a new consumer's start time lies. */
  readonly start?: number | undefined;
  /** Messages that await an ack go on doing so, though the filter leaves them out. */
  readonly keepsPending?: true | undefined;
}

/** Creates the consumer, or reconfigures the one that has this name and id. */
export function putConsumer(
  state: MachineState,
  id: number,
  config: ConsumerConfig,
  created: bigint,
  { start, keepsPending }: PutOptions = {},
): ConsumerState {
  let consumer = state.consumers.byName.get(config.name);
  if (consumer?.id === id) reconfigure(state, consumer, config, keepsPending === true);
  else {
    if (consumer !== undefined) {
      removeConsumer(state, consumer);
      // The new consumer must not start among messages that are going. No leader gives a name a new id without a
      // delete between, so this is only for a log that has lost one.
      removeSlice(state, Infinity);
    }
    assert(state.consumers.get(id) === undefined, "no two consumers have one id");
    consumer = startConsumer(new ConsumerState(id, config, created, state.messages), start);
    state.consumers.add(consumer);
    state.lastConsumerId = Math.max(state.lastConsumerId, id);
  }
  state.change(consumer);
  (state.effects.put ??= []).push(consumer);
  return consumer;
}

/** Puts a new consumer where its deliver policy says, or at `start`. */
export function startConsumer(consumer: ConsumerState, start: number | undefined): ConsumerState {
  consumer.cursor.start(consumer.config, start);
  consumer.lanes?.skipThrough(consumer.cursor.passed);
  consumer.raiseFloor();
  return consumer;
}

export function removeConsumer(state: MachineState, consumer: ConsumerState): void {
  state.change(consumer);
  state.consumers.delete(consumer);
  state.withDeadLetters.delete(consumer);
  dropRecordsOf(state, consumer);
  (state.effects.deleted ??= []).push(consumer);
  releaseUnwanted(state, interestOf(state, consumer));
}

function reconfigure(
  state: MachineState,
  consumer: ConsumerState,
  config: ConsumerConfig,
  keepsPending: boolean,
): void {
  const { pending } = consumer;
  const grantedMs: number[] = [];
  pending.forEach((row) => grantedMs.push(pending.deadlineMs(row) - consumer.leaseMs(pending.charges(row))));
  const { order } = consumer;
  consumer.configure(config);
  // A new ack_wait or max_deliver applies to what is already out.
  const granted = grantedMs.values();
  pending.forEach((row) => {
    const deadlineMs = granted.next().value! + consumer.leaseMs(pending.charges(row));
    if (pending.state(row) === LEASED && !pending.isDelayed(row)) pending.lease(row, deadlineMs);
    else if (pending.state(row) === DUE) fallDue(state, consumer, row);
  });
  configureDeadLetters(state, consumer);
  if (consumer.order === "stream" && order !== "stream") rewind(pending);
  const interest = interestOf(state, consumer);
  if (state.consumers.refilter(consumer, keepsPending)) releaseUnwanted(state, interest);
}

// A reset (ADR-60) leaves a consumer as if it had just been made to start at a sequence.

export function applyReset(state: MachineState, consumer: ConsumerState, sequence: number): number {
  const interest = interestOf(state, consumer);
  const start = restartConsumer(consumer, sequence);
  state.change(consumer);
  (state.effects.put ??= []).push(consumer);
  releaseUnwanted(state, interest);
  return start;
}

/** With 0 for `sequence`, it goes back to its oldest unacknowledged message. Gives the sequence it starts at. */
export function restartConsumer(consumer: ConsumerState, sequence: number): number {
  const { pending, cursor, lanes } = consumer;
  const start = sequence || oldestUnacknowledged(consumer);
  if (sequence === 0) cursor.goBackTo(start, (each) => consumer.needs(each));
  else cursor.restartAt(start);
  pending.forEach((row) => {
    // One that ran out of deliveries was never acknowledged, and this row may be all that keeps it in the stream.
    if (pending.state(row) !== EXHAUSTED || pending.sequence(row) >= start) pending.setState(row, SETTLED);
  });
  lanes?.restart();
  consumer.consumerSequence = 0;
  consumer.lastDeliveryMs = consumer.lastAckMs = 0;
  consumer.raiseFloor();
  consumer.resetCount++;
  return start;
}

function oldestUnacknowledged({ pending, cursor, lanes }: ConsumerState): number {
  const row = pending.firstAwaited();
  return Math.min(
    row === NONE ? Infinity : pending.sequence(row),
    lanes?.firstReady || Infinity,
    cursor.passed + 1,
  );
}
