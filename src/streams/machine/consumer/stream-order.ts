// `holdfast.order: stream`. Due messages are always delivered oldest first and before anything new, so to go
// back is to make every unacknowledged message due. Those that did not fail get their delivery refunded.
import { DUE, LEASED, type Pending } from "./pending.js";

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
