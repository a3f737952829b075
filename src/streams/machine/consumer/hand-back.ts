import type { MachineState } from "../state.js";
import type { Unsent } from "../../leader/stream.js";
import type { ConsumerState } from "./consumer-state.js";
import { DUE, LEASED, NONE } from "./pending.js";
import { rewind } from "./stream-order.js";

/** Undoes deliveries that reached nobody. The messages are due again, and their counts are as they were. */
export function handBack(state: MachineState, consumer: ConsumerState, unsent: readonly Unsent[]): void {
  const { pending } = consumer;
  const dueBefore = pending.dueCount;
  state.change(consumer);
  for (const delivery of unsent) {
    const row =
      consumer.config.ack_policy === "none" ? recall(consumer, delivery) : pending.find(delivery.sequence);
    if (row === NONE || pending.deliveries(row) !== delivery.deliveryCount) continue;
    // One that is due has been through a rewind, which refunded it, or has outlasted its lease.
    if (pending.state(row) === LEASED) pending.refund(row);
    else if (pending.state(row) !== DUE) continue;
    pending.uncountDelivery(row);
    pending.setState(row, DUE);
  }
  if (consumer.order === "stream" && pending.dueCount > dueBefore) rewind(pending);
}

/** A consumer that takes no acks forgot the message as it was delivered. */
function recall(consumer: ConsumerState, { sequence }: Unsent): number {
  const { pending, cursor } = consumer;
  if (pending.find(sequence) !== NONE || !cursor.filter.includes(sequence)) return NONE;
  return pending.add(sequence, consumer.consumerSequence, 1, Infinity);
}
