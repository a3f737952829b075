// `holdfast.order: stream`. Due messages are always delivered oldest first and before anything new, so to go
// back is to make every unacknowledged message due. Those that did not fail get their delivery refunded.
import type { ConsumerState } from "./consumer-state.js";
import { DUE, LEASED, NONE, type Pending } from "./pending.js";

/** Takes back, uncharged, every message after `afterSequence` that is out. One that is delayed keeps its delay. */
export function rewind(pending: Pending, afterSequence = 0): void {
  if (pending.awaitedCount === pending.dueCount + pending.delayedCount) return;
  pending.forEach((row) => {
    if (pending.state(row) !== LEASED || pending.isDelayed(row) || pending.sequence(row) <= afterSequence)
      return;
    pending.refund(row);
    pending.setState(row, DUE);
  });
}

/** Whether a delayed message comes before everything that could be delivered. */
export function isHeldBack(pending: Pending): boolean {
  return pending.delayedCount > 0 && (pending.dueCount === 0 || pending.firstDelayed() < pending.firstDue());
}

/**
 * Whether a nak is of a delivery that a rewind has taken back. A client that turns down one message often turns
 * down all that it holds, and each of those must not be charged, nor send delivery back once more.
 */
export function isOvertaken(pending: Pending, row: number, deliveryCount = 0): boolean {
  return pending.state(row) !== LEASED || (deliveryCount > 0 && deliveryCount < pending.deliveries(row));
}

/**
 * Of the leases that have ended, only the oldest has failed: the client may never have got to the others. None
 * has, while an older message is still in one of the longer waits of its backoff.
 */
export function expireInOrder(consumer: ConsumerState, nowMs: number, fail: (row: number) => void): void {
  const { pending } = consumer;
  const hasBackoff = consumer.config.backoff !== undefined;
  let [backingOff, failed, ended, delaysEnded] = [NONE, NONE, 0, 0];
  pending.forEach((row) => {
    if (pending.state(row) !== LEASED) return;
    if (pending.deadlineMs(row) > nowMs) {
      if (hasBackoff && ended === 0 && backingOff === NONE && pending.charges(row) > 1) backingOff = row;
    } else if (pending.isDelayed(row)) {
      delaysEnded++;
      fail(row);
    } else if (ended++ === 0) failed = row;
  });
  if (ended > 0 && backingOff !== NONE) {
    pending.delay(backingOff, pending.deadlineMs(backingOff));
    return rewind(pending, pending.sequence(backingOff));
  }
  // A message that has run out of deliveries is not delivered again, and so is no reason to go back.
  const comesAgain = delaysEnded > 0 || ended > 1 || (ended === 1 && !consumer.isOutOfDeliveries(failed));
  if (ended > 0) fail(failed);
  if (comesAgain) rewind(pending);
}
