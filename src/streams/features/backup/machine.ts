// Fills a new stream from an archive. No client sees the stream until all of it is there.
import { forEachRecord, type Row } from "../../../store/segments/record.js";
import { Refusal } from "../../../support/refusal.js";
import { NANOSECONDS_PER_SECOND } from "../../../support/time.js";
import type { ConsumerConfig } from "../../machine/config.js";
import type { ConsumerState } from "../../machine/consumer/consumer-state.js";
import { putConsumer, type PutOptions } from "../../machine/consumer/lifecycle.js";
import { DUE, EXHAUSTED, NONE } from "../../machine/consumer/pending.js";
import { Directives, directivesOf } from "../../machine/directives.js";
import { timeMsOf, timeOf } from "../../machine/messages.js";
import { addMessage } from "../../machine/publish.js";
import { trimToLimits } from "../../machine/removals.js";
import type { MachineState } from "../../machine/state.js";
import { addDeadLetter } from "../dead-letters/machine.js";
import type { DeadLetter } from "../dead-letters/state.js";
import type { OriginPosition } from "../mirrors/state.js";

/** How far the stream has copied each of its sources, or what it mirrors. */
export type OriginPositionList = readonly (readonly [originKey: string, OriginPosition])[];

/** An id of the duplicate window, whose message may be gone. It has a character for each byte. */
export type RecentId = readonly [sequence: number, timeMs: number, id: string];

export interface PlacedConsumer {
  readonly config: ConsumerConfig;
  readonly created: bigint;
  readonly position: ConsumerPosition;
}

/** In this order: the ids, the messages, where the stream ends, the consumers. */
export type RestoreStep =
  /** The first step, from format 2. The archive's sequences stand, though an update had raised `first_seq` above them. */
  | { readonly kind: "restoreStart" }
  | { readonly kind: "restoreIds"; readonly ids: readonly RecentId[] }
  /** Laid out as in a block. */
  | { readonly kind: "restoreMessages"; readonly records: Buffer }
  | {
      readonly kind: "restoreEnd";
      readonly lastSequence: number;
      readonly lastTime: bigint;
      readonly lastId: string | undefined;
      readonly feeds: OriginPositionList;
    }
  | ({ readonly kind: "restoreConsumer" } & PlacedConsumer & Pick<PutOptions, "keepsPending">);

const OUT_OF_ORDER = new Refusal(500, 10062, "the archive begins below the stream's first_seq");

const NO_ID = Buffer.alloc(0);

export function restore(state: MachineState, step: RestoreStep): Refusal | undefined {
  const { messages } = state;
  switch (step.kind) {
    case "restoreStart":
      messages.lastSequence = 0;
      return undefined;
    case "restoreIds":
      for (const [sequence, timeMs, id] of step.ids)
        addId(state, Buffer.from(id, "latin1"), sequence, timeMs);
      return undefined;
    case "restoreMessages":
      if (step.records.readDoubleLE(0) <= messages.lastSequence) return OUT_OF_ORDER;
      forEachRecord(step.records, (row) => restoreMessage(state, row));
      return undefined;
    case "restoreEnd":
      messages.lastSequence = Math.max(messages.lastSequence, step.lastSequence);
      advanceLastTime(state, step.lastTime);
      if (step.lastId !== undefined) state.setLastId(Buffer.from(step.lastId, "latin1"));
      for (const [originKey, position] of step.feeds) state.positions.move(originKey, position, state.config);
      return undefined;
    case "restoreConsumer": {
      const consumer = putConsumer(state, state.lastConsumerId + 1, step.config, step.created);
      takePosition(state, consumer, step.position, step.keepsPending === true);
      state.consumers.notePending(consumer);
      return undefined;
    }
  }
}

/** The message's headers have had their effect on its first stream, so a rollup or an expectation is only text. */
function restoreMessage(state: MachineState, row: Row): void {
  state.messages.lastSequence = row.sequence;
  advanceLastTime(state, timeOf(row));
  const directives = directivesOf(row);
  rememberOriginalId(state, row, directives);
  trimToLimits(state, addMessage(state, row, directives));
}

/** What is stored next comes after every message, though the times of migrated ones may go back. */
function advanceLastTime({ messages }: MachineState, time: bigint): void {
  if (time <= timeOf(messages.lastStamp)) return;
  messages.lastSeconds = Number(time / NANOSECONDS_PER_SECOND);
  messages.lastNanoseconds = Number(time % NANOSECONDS_PER_SECOND);
}

/** An archive need not list the ids of the messages that it holds. */
export function rememberOriginalId(
  state: MachineState,
  row: Row,
  { hasId, idStart, idEnd }: Directives,
): void {
  const id = hasId ? row.bytes.subarray(idStart, idEnd) : NO_ID;
  state.setLastId(id);
  if (hasId) addId(state, id, row.sequence, timeMsOf(row));
}

/** The window runs from when the message was first stored, and is kept in order. */
function addId(state: MachineState, id: Buffer, sequence: number, storedMs: number): void {
  const { duplicates } = state;
  const timeMs = Math.floor(Math.min(state.nowMs, storedMs - state.messages.clockSteps.offsetMs));
  if (timeMs <= state.nowMs - state.duplicateWindowMs || duplicates.find(id, 0, id.length) !== 0) return;
  if (duplicates.size > 0 && sequence <= duplicates.newestSequence) return;
  duplicates.append(id, 0, id.length, sequence, timeMs);
  state.idLog?.append(id, 0, id.length, sequence, timeMs);
}

// Where a consumer stands, in terms that mean the same in any copy of its stream.

/** Awaiting an ack; waiting out a nak's delay; to be delivered again now; out of deliveries. */
export const STANDINGS = ["leased", "delayed", "due", "exhausted"] as const;

type Unacknowledged = readonly [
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
    readonly (readonly [sequence: number, deliveries: number, DeadLetter["reason"]])[] | undefined;
}

export function positionOf(consumer: ConsumerState): ConsumerPosition {
  const { pending, cursor, lanes, deadLetters } = consumer;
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
    letters:
      deadLetters && Array.from(deadLetters.all(), (each) => [each.sequence, each.deliveries, each.reason]),
  };
}

/** For a consumer that has just been made. What names a message that it cannot have is passed over. */
function takePosition(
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

  // A letter is made pending first, since that is the only way into a dead-letter queue.
  for (const [sequence, deliveries, reason] of position.letters ?? []) {
    if (!isNew(sequence)) continue;
    const row = pending.add(sequence, 1, deliveries, 0);
    if (!addDeadLetter(state, consumer, row, reason)) pending.setState(row, EXHAUSTED);
  }
  for (const each of position.unacknowledged) {
    const [sequence, consumerSequence, deliveries, charges, wallDeadlineMs, standing] = each;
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
