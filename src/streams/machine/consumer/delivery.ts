// The life of a delivery in the machine: it is granted, and then handed back, acknowledged, or due again.
import type { Row } from "../../../store/segments/record.js";
import { assert } from "../../../support/assert.js";
import { decimalDigits } from "../../../support/put.js";
import { addDeadLetter } from "../../features/dead-letters/machine.js";
import { type ConsumerConfig, PIN_ID_LENGTH } from "../config.js";
import { abandon, releaseMessage } from "../retention.js";
import type { MachineState } from "../state.js";
import type { ConsumerState } from "./consumer-state.js";
import {
  type Ack,
  type Delivery,
  EMPTY_GRANT,
  type Grant,
  type GrantLimits,
  LOCAL,
  type Nak,
  type Unsent,
} from "./consumer.js";
import { DUE, EXHAUSTED, LEASED, NONE, type Pending, SETTLED } from "./pending.js";

/** `$JS.ACK.`, the six dots after it, and a time in nanoseconds. */
const ACK_SUBJECT_FIXED_BYTES = 8 + 6 + 19;
/** `Nats-Msg-Size: ` and its line's end; and what surrounds it when there were no other headers. */
const SIZE_HEADER_BYTES = 15 + 2;
const EMPTY_HEADERS_BYTES = 12;
/** `Nats-Pin-Id: `, the id, and its line's end. */
const PIN_HEADER_BYTES = 13 + PIN_ID_LENGTH + 2;

/**
 * Chooses the consumer's next deliveries and records them. The choice is made here, as the command is applied,
 * so the leader keeps no guess of the state and `max_ack_pending` holds through any change of leader.
 */
export function applyDeliver(state: MachineState, consumer: ConsumerState, limits: GrantLimits): Grant {
  if (state.removals.isActive) {
    // Whoever asked is woken, and then waits for the removal.
    state.effects.touch(consumer);
    return EMPTY_GRANT;
  }
  expireLeases(state, consumer);
  const grant = grantDeliveries(state, consumer, limits, state.wallMs);
  if (grant.deliveries.length > 0 || grant.passedCount > 0) state.change(consumer);
  return grant;
}

/** For a consumer that is `LOCAL`, it changes nothing else. */
export function grantDeliveries(
  state: MachineState,
  consumer: ConsumerState,
  limits: GrantLimits,
  wallMs: number,
): Grant {
  const { cursor, pending, lanes, config } = consumer;
  const { passedPerGrantMax } = state.messages.limits;
  const deliveries: Delivery[] = [];
  const namesBytes = Buffer.byteLength(state.config.name) + Buffer.byteLength(config.name);
  let totalBytes = 0;
  let passedCount = lanes?.passBlocked(passedPerGrantMax) ?? 0;

  while (
    deliveries.length < limits.messages &&
    totalBytes < limits.softBytes &&
    consumer.obstacle(wallMs) === undefined
  ) {
    const due = pending.firstDue();
    const sequence = due === NONE ? lanes?.firstReady || cursor.peek() : pending.sequence(due);
    if (due === NONE && lanes?.isTaken(sequence)) break;
    const row = state.messages.describe(sequence);
    assert(row !== undefined, "a consumer counts only messages that exist");
    const consumerSequence = consumer.consumerSequence + 1;
    const deliveryCount = due === NONE ? 1 : pending.deliveries(due) + 1;
    const pendingCount = consumer.pendingCount - Number(due === NONE || config.ack_policy === "none");
    const numbersBytes =
      decimalDigits(deliveryCount) +
      decimalDigits(sequence) +
      decimalDigits(consumerSequence) +
      decimalDigits(pendingCount);
    const bytes = ACK_SUBJECT_FIXED_BYTES + namesBytes + numbersBytes + sentBytes(row, config);
    if (totalBytes + bytes > limits.bytes) return { deliveries, nextTooLarge: true, passedCount };

    totalBytes += bytes;
    deliveries.push({ sequence, consumerSequence, deliveryCount, pendingCount, bytes });
    consumer.consumerSequence = consumerSequence;
    consumer.lastDeliveryMs = wallMs;
    if (due === NONE) recordFirstDelivery(state, consumer, sequence);
    else recordRedelivery(state, consumer, due);
    // Before the next is chosen, since a message that was handed back after a reset is also ahead of the cursor.
    if (config.ack_policy === "none" && consumer.id !== LOCAL) releaseMessage(state, sequence);
    if (lanes !== undefined) passedCount += lanes.passBlocked(passedPerGrantMax - passedCount);
  }
  return { deliveries, nextTooLarge: false, passedCount };
}

function recordFirstDelivery(state: MachineState, consumer: ConsumerState, sequence: number): void {
  if (consumer.lanes === undefined) consumer.cursor.advance();
  else consumer.lanes.take(sequence);
  if (consumer.config.ack_policy === "none") consumer.raiseFloor();
  else consumer.pending.add(sequence, consumer.consumerSequence, 1, state.nowMs + consumer.leaseMs(1));
}

function recordRedelivery(state: MachineState, consumer: ConsumerState, row: number): void {
  const { pending } = consumer;
  if (consumer.config.ack_policy === "none") consumer.conclude(row, SETTLED);
  else pending.lease(row, state.nowMs + consumer.leaseMs(pending.countDelivery(row)));
}

function sentBytes(row: Row, { headers_only, priority_policy }: ConsumerConfig): number {
  const addedBytes =
    (headers_only ? SIZE_HEADER_BYTES + decimalDigits(row.payloadBytes) : 0) +
    (priority_policy === "pinned_client" ? PIN_HEADER_BYTES : 0);
  const headerBytes =
    addedBytes === 0 ? row.headerBytes : (row.headerBytes || EMPTY_HEADERS_BYTES) + addedBytes;
  return row.subjectBytes + headerBytes + (headers_only ? 0 : row.payloadBytes);
}

/** Undoes deliveries that reached nobody. The messages are due again, and their counts are as they were. */
export function handBack(consumer: ConsumerState, unsent: readonly Unsent[]): void {
  const { pending } = consumer;
  const dueBefore = pending.dueCount;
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

export function acknowledge(state: MachineState, consumer: ConsumerState, ack: Ack): void {
  const { pending } = consumer;
  const row = pending.find(ack.sequence);
  if (ack.kind === "ack" || ack.kind === "term") {
    if (ack.kind === "term" && row !== NONE) abandon(state, consumer, row, "terminated", ack.reason);
    const isDeadLettered =
      ack.kind === "term" && row !== NONE && addDeadLetter(state, consumer, row, "terminated");
    consumer.lastAckMs = state.wallMs;
    if (consumer.config.ack_policy === "all" || consumer.config.ack_policy === "flow_control")
      settleThrough(state, consumer, ack.sequence);
    else if (row !== NONE && !isDeadLettered) settle(state, consumer, row);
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
  if (addDeadLetter(state, consumer, row, "max_deliver")) return;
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

// `holdfast.order: stream`. Due messages are always delivered oldest first and before anything new, so to go
// back is to make every unacknowledged message due. Those that did not fail get their delivery refunded.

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

/**
 * Whether a nak is of a delivery that a rewind has taken back. A client that turns down one message often turns
 * down all that it holds, and each of those must not be charged, nor send delivery back once more.
 */
function isOvertaken(pending: Pending, row: number, deliveryCount = 0): boolean {
  return pending.state(row) !== LEASED || (deliveryCount > 0 && deliveryCount < pending.deliveries(row));
}

/**
 * Of the leases that have ended, only the oldest has failed: the client may never have got to the others. None
 * has, while an older message is still in one of the longer waits of its backoff.
 */
function expireInOrder(consumer: ConsumerState, nowMs: number, fail: (row: number) => void): void {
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
