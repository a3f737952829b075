// Where a consumer stands, in terms that mean the same in any copy of its stream.
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";
import { bury } from "../dead-letters/dead-letters.js";
import type { Letter } from "../dead-letters/outbox.js";
import { DUE, EXHAUSTED, NONE } from "../../machine/consumer/pending.js";
import type { MachineState } from "../../machine/state.js";

/** Awaiting an ack; waiting out a nak's delay; to be delivered again now; out of deliveries. */
export const STANDINGS = ["leased", "delayed", "due", "exhausted"] as const;

export type Unacknowledged = readonly [
  sequence: number,
  consumerSequence: number,
  deliveries: number,
  /** The deliveries that count against `max_deliver`. */
  charges: number,
  deadlineMs: number,
  standing: (typeof STANDINGS)[number],
];

export interface ConsumerPosition {
  /** How many deliveries it has made. */
  readonly consumerSequence: number;
  /** Messages through this one are done with, unless they are named below. */
  readonly streamSequence: number;
  /** In order of sequence. */
  readonly unacknowledged: readonly Unacknowledged[];
  /** By default, just below the oldest unacknowledged message. */
  readonly ackFloor?: { readonly consumerSequence: number; readonly streamSequence: number } | undefined;
  /** Of the later messages up to `through`, only these are to come. */
  readonly choice?: { readonly through: number; readonly sequences: readonly number[] } | undefined;
  /** In subject order: where each subject's waiting messages begin. */
  readonly lanes?:
    | {
        readonly highestDelivered: number;
        readonly backlogs: readonly (readonly [subject: string, next: number])[];
      }
    | undefined;
  /** Dead letters that no other stream is known to have, oldest first. */
  readonly letters?:
    readonly (readonly [sequence: number, deliveries: number, Letter["reason"]])[] | undefined;
}

export function positionOf(consumer: ConsumerState): ConsumerPosition {
  const { pending, cursor, lanes, outbox } = consumer;
  const unacknowledged: Unacknowledged[] = [];
  pending.forEach((row) => {
    const state = pending.state(row);
    const waiting = pending.isDelayed(row) ? "delayed" : "leased";
    unacknowledged.push([
      pending.sequence(row),
      pending.consumerSequence(row),
      pending.deliveries(row),
      pending.charges(row),
      Math.max(0, Math.min(Number.MAX_SAFE_INTEGER, Math.ceil(consumer.wallDeadlineMs(row)))),
      state === DUE ? "due" : state === EXHAUSTED ? "exhausted" : waiting,
    ]);
  });
  return {
    consumerSequence: consumer.consumerSequence,
    streamSequence: cursor.passed,
    unacknowledged,
    ackFloor: { consumerSequence: consumer.floorConsumerSequence, streamSequence: consumer.floorSequence },
    choice: cursor.choice,
    lanes: lanes && { highestDelivered: lanes.highestDelivered, backlogs: lanes.backlogs() },
    letters: outbox && Array.from(outbox.all(), (each) => [each.sequence, each.deliveries, each.reason]),
  };
}

/** For a consumer that has just been made. What names a message that it cannot have is passed over. */
export function takePosition(
  state: MachineState,
  consumer: ConsumerState,
  position: ConsumerPosition,
  keepsPending: boolean,
): void {
  const { pending, cursor, lanes } = consumer;
  const passed = Math.min(position.streamSequence, state.messages.lastSequence);
  const isNew = (sequence: number): boolean =>
    sequence <= passed && state.messages.index.has(sequence) && pending.find(sequence) === NONE;
  consumer.consumerSequence = position.consumerSequence;
  cursor.resume(passed, position.choice);

  // Through the pending messages, which is the only way into an outbox.
  for (const [sequence, deliveries, reason] of position.letters ?? []) {
    if (!isNew(sequence)) continue;
    const row = pending.add(sequence, 1, deliveries, 0);
    if (!bury(state, consumer, row, reason)) pending.setState(row, EXHAUSTED);
  }
  for (const [
    sequence,
    consumerSequence,
    deliveries,
    charges,
    wallDeadlineMs,
    standing,
  ] of position.unacknowledged) {
    if (!isNew(sequence) || !(keepsPending || cursor.filter.includes(sequence))) continue;
    const deadlineMs = wallDeadlineMs - state.messages.clockSteps.offsetMs;
    // The clock that set the deadline may have been ahead of this one.
    const leaseEndMs = Math.min(deadlineMs, state.nowMs + consumer.leaseMs(charges));
    const row = pending.add(sequence, consumerSequence, deliveries, leaseEndMs);
    pending.setCharges(row, charges);
    if (standing === "delayed") pending.delay(row, deadlineMs);
    else if (standing !== "leased") pending.setState(row, standing === "due" ? DUE : EXHAUSTED);
  }
  if (lanes !== undefined) {
    lanes.highestDelivered = Math.min(position.lanes?.highestDelivered ?? passed, passed);
    lanes.restore([...new Map(position.lanes?.backlogs)]);
  }

  consumer.raiseFloor();
  if (position.ackFloor === undefined) return;
  consumer.floorSequence = Math.min(position.ackFloor.streamSequence, passed);
  consumer.floorConsumerSequence = Math.min(position.ackFloor.consumerSequence, consumer.consumerSequence);
}
