// Messages that are judged together, in one command: an atomic batch, a stretch of a fast batch, or increments.
import { type Row, subjectOf } from "../../../store/segments/record.js";
import { isValidSubject, subjectMatches } from "../../../subject/syntax.js";
import { Refusal } from "../../../support/refusal.js";
import { Directives, type Others } from "../../machine/directives.js";
import {
  applyPublish,
  areIndependent,
  checkPublish,
  checkRollup,
  Duplicate,
  isKept,
  storePublished,
} from "../../machine/publish.js";
import * as refusals from "../../machine/refusals.js";
import { removeSlice } from "../../machine/removals.js";
import type { MachineState } from "../../machine/state.js";
import { type CounterReading, CounterTotals, isCurrent } from "../counters/machine.js";

/** What a refusal stops: only its own message, the messages after it too, or all of them. */
export const BATCH_MODES = ["each", "prefix", "atomic"] as const;

export interface PublishBatch<Message> {
  readonly mode: (typeof BATCH_MODES)[number];
  readonly messages: readonly Message[];
}

export interface StoredAck {
  readonly sequence: number;
  readonly duplicate: boolean;
  /** A counter's new total. */
  readonly value: string | undefined;
}

/** One to a message, but a refusal that stops others is the last; and of an atomic batch, the only one. */
export type BatchResults = readonly (StoredAck | Refusal)[];

export interface BatchesCommand<Message = Row> {
  readonly kind: "batches";
  /** In a stream of counters, one for each subject. */
  readonly readings: readonly CounterReading[];
  readonly batches: readonly PublishBatch<Message>[];
}

export interface BatchesOutcome {
  /** Undefined if a counter has changed since it was read, and so nothing was judged. */
  readonly results: readonly BatchResults[] | undefined;
}

type Prepared = { readonly row: Row; readonly value?: string } | Refusal;

export function applyBatches(state: MachineState, { readings, batches }: BatchesCommand): BatchesOutcome {
  if (!readings.every((reading) => isCurrent(state, reading))) return { results: undefined };
  const totals = totalsOf(state, readings);
  return {
    results: batches.map((batch) =>
      (batch.mode === "atomic" ? applyAtomic : applyInTurn)(state, batch, totals),
    ),
  };
}

/** For a command of which every message is known to have been stored. */
export function storeBatches(state: MachineState, { readings, batches }: BatchesCommand): void {
  const totals = totalsOf(state, readings);
  for (const row of batches.flatMap(({ messages }) => messages)) {
    const counted = totals?.add(row);
    const stored = counted === undefined || counted instanceof Refusal ? row : counted.row;
    storePublished(state, stored, Directives.of(stored));
  }
}

function totalsOf({ config }: MachineState, readings: readonly CounterReading[]): CounterTotals | undefined {
  return config.allow_msg_counter === true ? new CounterTotals(readings) : undefined;
}

function applyInTurn(
  state: MachineState,
  { mode, messages }: PublishBatch<Row>,
  totals: CounterTotals | undefined,
): BatchResults {
  const results: (StoredAck | Refusal)[] = [];
  for (const row of messages) {
    const prepared: Prepared = totals?.add(row) ?? { row };
    const result = prepared instanceof Refusal ? prepared : publishOne(state, prepared.row, prepared.value);
    totals?.settle(!(result instanceof Refusal || result.duplicate));
    results.push(result);
    if (result instanceof Refusal && mode === "prefix") break;
  }
  return results;
}

/** Part of a command cannot be postponed, so a removal that an earlier part began has to end here. */
function finishRemovalsBefore(state: MachineState, rows: readonly Row[]): void {
  if (state.removals.isActive && !areIndependent(state, rows)) removeSlice(state, Infinity);
}

function publishOne(state: MachineState, row: Row, value: string | undefined): StoredAck | Refusal {
  finishRemovalsBefore(state, [row]);
  const outcome = applyPublish(state, row, Directives.of(row));
  if (outcome instanceof Refusal) return outcome;
  if (outcome instanceof Duplicate)
    return { sequence: outcome.originalSequence, duplicate: true, value: undefined };
  return { sequence: outcome, duplicate: false, value };
}

function applyAtomic(
  state: MachineState,
  { messages }: PublishBatch<Row>,
  totals: CounterTotals | undefined,
): BatchResults {
  const prepared = messages.map((row): Prepared => totals?.add(row) ?? { row });
  const ready = prepared.flatMap((each) => (each instanceof Refusal ? [] : [each]));
  const rows = ready.map(({ row }) => row);
  finishRemovalsBefore(state, rows);
  const refusal = prepared.find((each) => each instanceof Refusal) ?? checkAtomic(state, rows);
  totals?.settle(refusal === undefined);
  if (refusal !== undefined) return [refusal];
  return ready.map(({ row, value }) => ({
    sequence: storePublished(state, row, Directives.of(row)),
    duplicate: false,
    value,
  }));
}

// Whether every message of an atomic batch (ADR-50) can be stored. Each is judged against the stream as it was
// before the batch, so what an earlier one of them would change has to be ruled out or counted here.

function checkAtomic(state: MachineState, rows: readonly Row[]): Refusal | undefined {
  if (state.config.allow_atomic !== true) return refusals.ATOMIC_DISABLED;
  const ids = new Set<string>();
  const written = new Set<string>();
  for (const [place, row] of rows.entries()) {
    const directives = Directives.of(row);
    const { others, hasId, idStart, idEnd } = directives;
    const id = row.bytes.toString("latin1", idStart, idEnd);
    if (hasId && ids.has(id)) return refusals.ATOMIC_DUPLICATE;
    ids.add(id);
    others?.delete("Nats-Batch-Id");
    const subject = subjectOf(row);
    const result =
      (others && checkAfter(state, place, written, subject, others)) ?? checkPublish(state, row, directives);
    if (result !== undefined) return result instanceof Duplicate ? refusals.ATOMIC_DUPLICATE : result;
    written.add(subject);
  }
  return state.config.discard === "new" ? checkRoomForAll(state, rows) : undefined;
}

/** `place` counts the messages before this one, and `written` holds their subjects. */
function checkAfter(
  state: MachineState,
  place: number,
  written: ReadonlySet<string>,
  subject: string,
  others: Others,
): Refusal | undefined {
  if (others.has("Nats-Expected-Last-Msg-Id")) return refusals.ATOMIC_LAST_ID;
  if (place === 0) return undefined;
  const lastSequence = state.messages.lastSequence + place;
  const expected = others.get("Nats-Expected-Last-Sequence");
  if (expected !== undefined)
    return expected === String(lastSequence)
      ? refusals.EXPECTATION_WITHIN_BATCH
      : refusals.wrongLastSequence(lastSequence);
  if (others.has("Nats-Expected-Last-Subject-Sequence")) {
    const filter = others.get("Nats-Expected-Last-Subject-Sequence-Subject");
    const isWritten =
      filter === undefined
        ? written.has(subject)
        : isValidSubject(filter) && [...written].some((earlier) => subjectMatches(filter, earlier));
    if (isWritten) return refusals.EXPECTATION_WITHIN_BATCH;
  }
  const scheduler = others.get("Nats-Scheduler");
  if (scheduler !== undefined && written.has(scheduler)) return refusals.SCHEDULER_INVALID;
  const forbidden = checkRollup(state, others);
  if (forbidden !== undefined) return forbidden;
  const rollup = others.get("Nats-Rollup")?.toLowerCase();
  if (rollup === "all") return refusals.rollupFailed("batch rollup all invalid");
  return rollup === "sub" && written.has(subject)
    ? refusals.rollupFailed("batch rollup sub invalid")
    : undefined;
}

/** A stream that discards new messages must not lose old ones to make room for the end of a batch. */
function checkRoomForAll(state: MachineState, rows: readonly Row[]): Refusal | undefined {
  const { config, messages } = state;
  const { subjects } = messages.index;
  let { count } = messages.index;
  let { bytes } = messages;
  const added = new Map<string, number[]>();
  for (const row of rows.filter((each) => isKept(state, each, messages.lastSequence + 1))) {
    const subject = subjectOf(row);
    const id = subjects.find(subject);
    const sizes = added.get(subject) ?? [];
    added.set(subject, sizes);
    bytes += messages.sizeOf(row);
    // Of the subject's messages, stored ones first, the one that this would push out.
    const replaced = subjects.count(id) + sizes.push(messages.sizeOf(row)) - 1 - config.max_msgs_per_subject;
    if (config.max_msgs_per_subject <= 0 || replaced < 0) count++;
    else if (config.discard_new_per_subject === true && sizes.length > 1) return refusals.MAX_PER_SUBJECT;
    else if (replaced >= subjects.count(id)) bytes -= sizes[replaced - subjects.count(id)]!;
    else if (replaced === 0) bytes -= messages.sizeOf(messages.describe(subjects.first(id))!);
    if (config.max_msgs > 0 && count > config.max_msgs) return refusals.MAX_MESSAGES;
    if (config.max_bytes > 0 && bytes > config.max_bytes) return refusals.MAX_BYTES;
  }
  return undefined;
}
