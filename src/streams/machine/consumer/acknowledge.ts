import { abandon, releaseMessage } from "../retention.js";
import type { MachineState } from "../state.js";
import type { Ack, Nak } from "../../leader/stream.js";
import type { ConsumerState } from "./consumer-state.js";
import { bury } from "../../features/dead-letters/dead-letters.js";
import { DUE, EXHAUSTED, LEASED, NONE, SETTLED } from "./pending.js";
import { expireInOrder, isOvertaken, rewind } from "./stream-order.js";

export function acknowledge(state: MachineState, consumer: ConsumerState, ack: Ack): void {
  const { pending } = consumer;
  const row = pending.find(ack.sequence);
  state.change(consumer);
  if (ack.kind === "ack" || ack.kind === "term") {
    if (ack.kind === "term" && row !== NONE) abandon(state, consumer, row, "terminated", ack.reason);
    const isBuried = ack.kind === "term" && row !== NONE && bury(state, consumer, row, "terminated");
    consumer.lastAckMs = state.wallMs;
    if (consumer.config.ack_policy === "all" || consumer.config.ack_policy === "flow_control")
      settleThrough(state, consumer, ack.sequence);
    else if (row !== NONE && !isBuried) settle(state, consumer, row);
    return;
  }
  if (row === NONE || pending.state(row) === EXHAUSTED) return;
  if (ack.kind === "nak") nak(state, consumer, row, ack);
  // In stream order a due message must be delivered in its turn, whoever is still at work on it.
  else if (consumer.order !== "stream" || pending.state(row) === LEASED)
    pending.lease(row, state.nowMs + consumer.leaseMs(pending.charges(row)));
}

function nak(state: MachineState, consumer: ConsumerState, row: number, ack: Nak): void {
  const { pending, order } = consumer;
  if (order === "stream" && isOvertaken(pending, row, ack.deliveryCount)) return;
  // Nothing should be held behind a message that will not be delivered again.
  if (ack.delayMs > 0 && !(order !== undefined && consumer.isOutOfDeliveries(row))) {
    pending.delay(row, state.nowMs + ack.delayMs);
    if (order === "stream") rewind(pending, ack.sequence);
    return;
  }
  const isLast = consumer.isOutOfDeliveries(row);
  fallDue(state, consumer, row);
  if (order === "stream" && !isLast) rewind(pending);
}

export function expireLeases(state: MachineState, consumer: ConsumerState): void {
  const { pending } = consumer;
  if (pending.deadlineBoundMs > state.nowMs) return;
  state.change(consumer);
  if (consumer.order === "stream")
    expireInOrder(consumer, state.nowMs, (row) => fallDue(state, consumer, row));
  else
    pending.forEach((row) => {
      if (pending.state(row) === LEASED && pending.deadlineMs(row) <= state.nowMs)
        fallDue(state, consumer, row);
    });
  pending.tightenDeadline();
}

/** The message is to be delivered again, if it has deliveries left. */
export function fallDue(state: MachineState, consumer: ConsumerState, row: number): void {
  if (!consumer.isOutOfDeliveries(row)) return consumer.pending.setState(row, DUE);
  abandon(state, consumer, row, "max_deliver");
  if (bury(state, consumer, row, "max_deliver")) return;
  // Where acks remove messages it stays for inspection, until a late ack or a delete.
  consumer.conclude(row, state.config.retention === "limits" ? SETTLED : EXHAUSTED);
}

function settle(state: MachineState, consumer: ConsumerState, row: number): void {
  const sequence = consumer.pending.sequence(row);
  consumer.conclude(row, SETTLED);
  releaseMessage(state, sequence);
}

function settleThrough(state: MachineState, consumer: ConsumerState, sequence: number): void {
  const { pending } = consumer;
  for (let row = pending.first(); row !== NONE && pending.sequence(row) <= sequence; row = pending.first()) {
    settle(state, consumer, row);
  }
}
