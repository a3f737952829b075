import type { OutletHost } from "../outlet.js";
import type { Contender, PriorityPolicy } from "./policy.js";

/** The `overflow` policy: a pull that names thresholds is served only while the consumer has reached either. */
export class Overflow implements PriorityPolicy {
  readonly obstacle = "below_threshold";

  constructor(private readonly host: OutletHost) {}

  allowance({ request: { pendingMin, ackPendingMin } }: Contender): number {
    const { consumer, dispatcher } = this.host;
    if (pendingMin === 0 && ackPendingMin === 0) return Infinity;
    // Deliveries only add to this count, so it holds for a whole grant.
    if (ackPendingMin > 0 && consumer.ackPendingCount >= ackPendingMin) return Infinity;
    if (pendingMin === 0) return 0;
    return Math.max(0, consumer.pendingCount - dispatcher.reserved - pendingMin + 1);
  }
}
