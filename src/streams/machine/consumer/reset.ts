// A reset (ADR-60) leaves a consumer as if it had just been made to start at a sequence.
import { releaseUnwanted } from "../retention.js";
import type { MachineState } from "../state.js";
import { type ConsumerState, LOCAL } from "./consumer-state.js";
import { EXHAUSTED, NONE, SETTLED } from "./pending.js";

/** With 0 for `sequence`, it goes back to its oldest unacknowledged message. Gives the sequence it starts at. */
export function resetConsumer(state: MachineState, consumer: ConsumerState, sequence: number): number {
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
  state.change(consumer);
  state.effects.put.push(consumer);
  if (consumer.id !== LOCAL) releaseUnwanted(state);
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
