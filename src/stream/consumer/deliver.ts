import type { Row } from "../../storage/segments/record.js";
import { assert } from "../../support/assert.js";
import { releaseMessage } from "../retention.js";
import type { MachineState } from "../state.js";
import type { Budget, Delivery, Grant } from "../stream.js";
import { expireLeases } from "./acknowledge.js";
import { type ConsumerState, LOCAL } from "./consumer-state.js";
import { NONE } from "./pending.js";

/** `$JS.ACK.`, the six dots after it, and a time in nanoseconds. */
const ACK_SUBJECT_FIXED_BYTES = 8 + 6 + 19;
/** `Nats-Msg-Size: ` and its line's end; and what surrounds it when there were no other headers. */
const SIZE_HEADER_BYTES = 15 + 2;
const EMPTY_HEADERS_BYTES = 12;

/**
 * Chooses the consumer's next deliveries and records them. The choice is made here, as the command is applied,
 * so the leader keeps no guess of the state and `max_ack_pending` holds through any change of leader.
 */
export function deliver(state: MachineState, consumer: ConsumerState, budget: Budget, nowMs: number): Grant {
  const { cursor, pending, config } = consumer;
  const deliveries: Delivery[] = [];
  const namesBytes = Buffer.byteLength(state.config.name) + Buffer.byteLength(config.name);
  let totalBytes = 0;
  expireLeases(state, consumer);

  while (
    deliveries.length < budget.messages &&
    totalBytes < budget.softBytes &&
    consumer.obstacle(nowMs) === undefined
  ) {
    const due = pending.firstDue();
    const sequence = due === NONE ? cursor.peek() : pending.sequence(due);
    const row = state.messages.describe(sequence);
    assert(row !== undefined, "a consumer counts only messages that exist");
    const consumerSequence = consumer.consumerSequence + 1;
    const deliveryCount = due === NONE ? 1 : pending.deliveries(due) + 1;
    const pendingCount = due === NONE ? cursor.count - 1 : cursor.count;
    const numbersBytes =
      digits(deliveryCount) + digits(sequence) + digits(consumerSequence) + digits(pendingCount);
    const bytes =
      ACK_SUBJECT_FIXED_BYTES + namesBytes + numbersBytes + sentBytes(row, config.headers_only === true);
    if (totalBytes + bytes > budget.bytes) return { deliveries, nextTooLarge: true };

    if (deliveries.length === 0) state.change(consumer);
    totalBytes += bytes;
    deliveries.push({ sequence, consumerSequence, deliveryCount, pendingCount, bytes });
    consumer.consumerSequence = consumerSequence;
    consumer.lastDeliveryMs = nowMs;
    if (due === NONE) recordFirstDelivery(state, consumer, sequence, nowMs);
    else pending.lease(due, nowMs + consumer.leaseMs(pending.countDelivery(due)));
  }
  return { deliveries, nextTooLarge: false };
}

function recordFirstDelivery(
  state: MachineState,
  consumer: ConsumerState,
  sequence: number,
  nowMs: number,
): void {
  consumer.cursor.advance();
  if (consumer.config.ack_policy !== "none") {
    consumer.pending.add(sequence, consumer.consumerSequence, 1, nowMs + consumer.leaseMs(1));
    return;
  }
  consumer.raiseFloor();
  if (consumer.id !== LOCAL) releaseMessage(state, sequence);
}

function sentBytes(row: Row, headersOnly: boolean): number {
  if (!headersOnly) return row.subjectBytes + row.headerBytes + row.payloadBytes;
  return (
    row.subjectBytes + (row.headerBytes || EMPTY_HEADERS_BYTES) + SIZE_HEADER_BYTES + digits(row.payloadBytes)
  );
}

function digits(value: number): number {
  let count = 1;
  for (let bound = 10; value >= bound; bound *= 10) count++;
  return count;
}
