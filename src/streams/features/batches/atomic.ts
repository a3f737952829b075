// Whether every message of an atomic batch (ADR-50) can be stored. Each is judged against the stream as it was
// before the batch, so what an earlier one of them would change has to be ruled out or counted here.
import { type Row, subjectOf } from "../../../store/segments/record.js";
import { isValidSubject, subjectMatches } from "../../../subject/syntax.js";
import { Directives, type Others } from "../../machine/directives.js";
import { checkRollup } from "../../machine/expectations.js";
import { judge } from "../../machine/publish.js";
import type { Refusal } from "../../../support/refusal.js";
import {
  MAX_BYTES,
  MAX_MESSAGES,
  MAX_PER_SUBJECT,
  rollupFailed,
  wrongLastSequence,
} from "../../machine/refusals.js";
import type { MachineState } from "../../machine/state.js";
import { isKept } from "../../machine/store.js";
import * as refusals from "../refusals.js";

export function checkAtomic(state: MachineState, rows: readonly Row[]): Refusal | undefined {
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
    const verdict =
      (others && checkAfter(state, place, written, subject, others)) ?? judge(state, row, directives);
    if (verdict !== undefined) return typeof verdict === "number" ? refusals.ATOMIC_DUPLICATE : verdict;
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
      : wrongLastSequence(lastSequence);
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
  if (rollup === "all") return rollupFailed("batch rollup all invalid");
  return rollup === "sub" && written.has(subject) ? rollupFailed("batch rollup sub invalid") : undefined;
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
    else if (config.discard_new_per_subject === true && sizes.length > 1) return MAX_PER_SUBJECT;
    else if (replaced >= subjects.count(id)) bytes -= sizes[replaced - subjects.count(id)]!;
    else if (replaced === 0) bytes -= messages.sizeOf(messages.describe(subjects.first(id))!);
    if (config.max_msgs > 0 && count > config.max_msgs) return MAX_MESSAGES;
    if (config.max_bytes > 0 && bytes > config.max_bytes) return MAX_BYTES;
  }
  return undefined;
}
