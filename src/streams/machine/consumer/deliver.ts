import type { Row } from "../../../store/segments/record.js";
import { assert } from "../../../support/assert.js";
import { type ConsumerConfig, PIN_ID_LENGTH } from "../config.js";
import { releaseMessage } from "../retention.js";
import type { MachineState } from "../state.js";
import type { Budget, Delivery, Grant } from "../../leader/stream.js";
import { expireLeases } from "./acknowledge.js";
import { type ConsumerState, LOCAL } from "./consumer-state.js";
import { NONE, SETTLED } from "./pending.js";

/** `$JS.ACK.`, the six dots after it, and a time in nanoseconds. */
const ACK_SUBJECT_FIXED_BYTES = 8 + 6 + 19;
/** `Nats-Msg-Size: ` and its line's end; and what surrounds it when there were no other headers. */
const SIZE_HEADER_BYTES = 15 + 2;
const EMPTY_HEADERS_BYTES = 12;
/** `Nats-Pin-Id: `, the id, and its line's end. */
const PIN_HEADER_BYTES = 13 + PIN_ID_LENGTH + 2;
/** A long run of blocked messages is passed in slices, so that no one command stalls the event loop. */
const PASSED_PER_GRANT_MAX = 50_000;

/**
 * Chooses the consumer's next deliveries and records them. The choice is made here, as the command is applied,
 * so the leader keeps no guess of the state and `max_ack_pending` holds through any change of leader.
 */
export function deliver(state: MachineState, consumer: ConsumerState, budget: Budget, wallMs: number): Grant {
  const { cursor, pending, lanes, config } = consumer;
  const deliveries: Delivery[] = [];
  const namesBytes = Buffer.byteLength(state.config.name) + Buffer.byteLength(config.name);
  let totalBytes = 0;
  expireLeases(state, consumer);
  let passedCount = lanes?.passBlocked(PASSED_PER_GRANT_MAX) ?? 0;
  if (passedCount > 0) state.change(consumer);

  while (
    deliveries.length < budget.messages &&
    totalBytes < budget.softBytes &&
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
      digits(deliveryCount) + digits(sequence) + digits(consumerSequence) + digits(pendingCount);
    const bytes = ACK_SUBJECT_FIXED_BYTES + namesBytes + numbersBytes + sentBytes(row, config);
    if (totalBytes + bytes > budget.bytes) return { deliveries, nextTooLarge: true, passedCount };

    if (deliveries.length === 0) state.change(consumer);
    totalBytes += bytes;
    deliveries.push({ sequence, consumerSequence, deliveryCount, pendingCount, bytes });
    consumer.consumerSequence = consumerSequence;
    consumer.lastDeliveryMs = wallMs;
    if (due === NONE) recordFirstDelivery(state, consumer, sequence);
    else recordRedelivery(state, consumer, due);
    if (lanes !== undefined) passedCount += lanes.passBlocked(PASSED_PER_GRANT_MAX - passedCount);
  }
  return { deliveries, nextTooLarge: false, passedCount };
}

function recordFirstDelivery(state: MachineState, consumer: ConsumerState, sequence: number): void {
  if (consumer.lanes === undefined) consumer.cursor.advance();
  else consumer.lanes.take(sequence);
  if (consumer.config.ack_policy !== "none") {
    consumer.pending.add(sequence, consumer.consumerSequence, 1, state.nowMs + consumer.leaseMs(1));
    return;
  }
  consumer.raiseFloor();
  if (consumer.id !== LOCAL) releaseMessage(state, sequence);
}

function recordRedelivery(state: MachineState, consumer: ConsumerState, row: number): void {
  const { pending } = consumer;
  if (consumer.config.ack_policy !== "none")
    return pending.lease(row, state.nowMs + consumer.leaseMs(pending.countDelivery(row)));
  const sequence = pending.sequence(row);
  consumer.conclude(row, SETTLED);
  if (consumer.id !== LOCAL) releaseMessage(state, sequence);
}

function sentBytes(row: Row, { headers_only, priority_policy }: ConsumerConfig): number {
  const addedBytes =
    (headers_only ? SIZE_HEADER_BYTES + digits(row.payloadBytes) : 0) +
    (priority_policy === "pinned_client" ? PIN_HEADER_BYTES : 0);
  const headerBytes =
    addedBytes === 0 ? row.headerBytes : (row.headerBytes || EMPTY_HEADERS_BYTES) + addedBytes;
  return row.subjectBytes + headerBytes + (headers_only ? 0 : row.payloadBytes);
}

function digits(value: number): number {
  let count = 1;
  for (let bound = 10; value >= bound; bound *= 10) count++;
  return count;
}
