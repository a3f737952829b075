import type { Row } from "../storage/segments/record.js";
import { isValidSubject } from "../subject/syntax.js";
import { LOCAL } from "./consumer/consumer-state.js";
import type { DirectiveName, Directives } from "./directives.js";
import { Filter } from "./index/filter.js";
import type { Refusal } from "./refusal.js";
import * as refusals from "./refusals.js";
import { purge, trimSubject, trimToLimits } from "./retention.js";
import type { MachineState } from "./state.js";

type Others = ReadonlyMap<DirectiveName, string>;

/** The new sequence; or, negated, that of the message which this one repeats; or why it was refused. */
export type PublishOutcome = number | Refusal;

export function publish(state: MachineState, row: Row, directives: Directives): PublishOutcome {
  const { others } = directives;
  if (state.config.sealed) return refusals.SEALED;
  // In nats-server's order, since a retried publish may both repeat an id and miss its expectation.
  const unmet = others && (checkFeatures(others) ?? checkExpectations(state, row, others));
  if (unmet !== undefined) return unmet;
  const original = directives.hasId
    ? state.duplicates.find(row.bytes, directives.idStart, directives.idEnd)
    : 0;
  if (original !== 0) return -original;
  const refusal = others && (checkLastId(state, others) ?? checkRollup(state, others));
  return refusal ?? checkLimits(state, row, others) ?? store(state, row, directives);
}

/** Stores a message that has passed every check, and gives its sequence. */
export function store(state: MachineState, row: Row, directives: Directives): number {
  const { config, messages } = state;
  messages.stamp(row, state.nowMicroseconds);
  const { sequence } = row;
  rememberId(state, row, directives);
  if (!isKept(state, row, sequence)) return sequence;

  const subjectId = messages.add(row);
  for (const consumer of state.consumers.matchingId(subjectId)) {
    consumer.cursor.onStored(sequence);
    // Set aside at once, so that a publish to a blocked subject does not cost a grant.
    if (consumer.lanes?.passBlocked(1)) state.change(consumer);
    state.effects.touched.add(consumer);
  }
  const rollup = directives.others?.get("Nats-Rollup")?.toLowerCase();
  if (rollup === "all") purge(state, { keep: 1 });
  else if (rollup === "sub") trimSubject(state, subjectId, 1, true);
  else if (config.max_msgs_per_subject > 0) trimSubject(state, subjectId, config.max_msgs_per_subject);
  trimToLimits(state);
  return sequence;
}

/** An interest stream gives a sequence to a message that no consumer wants, and drops it. */
function isKept(state: MachineState, row: Row, sequence: number): boolean {
  if (state.config.retention !== "interest") return true;
  const subject = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  return state.consumers.matching(subject).some(({ id, cursor }) => id !== LOCAL && cursor.awaits(sequence));
}

function rememberId(state: MachineState, { bytes, sequence }: Row, directives: Directives): void {
  const { idStart, idEnd } = directives;
  state.lastId.length = 0;
  if (!directives.hasId) return;
  state.lastId.raw(bytes, idStart, idEnd);
  if (state.duplicateWindowMs === 0) return;
  const timeMs = Math.floor(state.nowMs);
  state.duplicates.append(bytes, idStart, idEnd, sequence, timeMs);
  state.idLog?.append(bytes, idStart, idEnd, sequence, timeMs);
}

/** No stream can turn these on, and storing the message as a plain one would betray what its sender asked. */
function checkFeatures(others: Others): Refusal | undefined {
  if (others.has("Nats-Batch-Id")) return refusals.ATOMIC_DISABLED;
  if (others.has("Nats-Incr")) return refusals.COUNTERS_DISABLED;
  if (others.has("Nats-TTL")) return refusals.TTL_DISABLED;
  return others.has("Nats-Schedule") ? refusals.SCHEDULES_DISABLED : undefined;
}

function checkExpectations(state: MachineState, row: Row, others: Others): Refusal | undefined {
  const { messages, config } = state;
  const { index } = messages;
  if ((others.get("Nats-Expected-Stream") ?? config.name) !== config.name) return refusals.WRONG_STREAM;

  const onSubject = others.get("Nats-Expected-Last-Subject-Sequence");
  const subject = others.get("Nats-Expected-Last-Subject-Sequence-Subject");
  if (onSubject !== undefined) {
    let last = 0;
    if (subject === undefined)
      last = index.subjects.last(index.subjects.names.find(row.bytes, row.subjectStart, row.subjectEnd));
    else if (isValidSubject(subject)) last = Filter.of(index, subject).last();
    if (!isSequence(onSubject, last)) return refusals.wrongLastSequence(last);
  } else if (subject !== undefined) return refusals.SUBJECT_WITHOUT_SEQUENCE;

  const overall = others.get("Nats-Expected-Last-Sequence");
  const isMet = overall === undefined || isSequence(overall, messages.lastSequence);
  return isMet ? undefined : refusals.wrongLastSequence(messages.lastSequence);
}

function isSequence(text: string, sequence: number): boolean {
  return /^\d+$/.test(text) && Number(text) === sequence;
}

function checkLastId(state: MachineState, others: Others): Refusal | undefined {
  const expected = others.get("Nats-Expected-Last-Msg-Id");
  if (expected === undefined) return undefined;
  const lastId = state.lastId.view().toString();
  return expected === lastId ? undefined : refusals.wrongLastId(lastId);
}

function checkRollup({ config }: MachineState, others: Others): Refusal | undefined {
  const rollup = others.get("Nats-Rollup")?.toLowerCase();
  if (rollup === undefined) return undefined;
  if (!config.allow_rollup_hdrs || config.deny_purge) return refusals.rollupFailed("rollup not permitted");
  return rollup === "sub" || rollup === "all"
    ? undefined
    : refusals.rollupFailed(`rollup value invalid: ${JSON.stringify(rollup)}`);
}

export function checkLimits(state: MachineState, row: Row, others: Others | undefined): Refusal | undefined {
  const { config, messages } = state;
  if (config.max_msg_size >= 0 && row.headerBytes + row.payloadBytes > config.max_msg_size)
    return refusals.TOO_LARGE_FOR_STREAM;
  const refusal = checkRoom(state, row, others);
  return refusal && isKept(state, row, messages.lastSequence + 1) ? refusal : undefined;
}

function checkRoom(
  { config, messages }: MachineState,
  row: Row,
  others: Others | undefined,
): Refusal | undefined {
  const size = messages.sizeOf(row);
  // nats-server acknowledges such a message, then discards it and every other to get under the limit.
  if (config.max_bytes > 0 && size > config.max_bytes) return refusals.MAX_BYTES;
  if (config.discard === "old") return undefined;

  const { subjects, count } = messages.index;
  const subjectId = subjects.names.find(row.bytes, row.subjectStart, row.subjectEnd);
  const replaces =
    config.max_msgs_per_subject > 0 && subjects.count(subjectId) >= config.max_msgs_per_subject;
  if (replaces && config.discard_new_per_subject === true && others?.has("Nats-Rollup") !== true)
    return refusals.MAX_PER_SUBJECT;
  if (config.max_msgs > 0 && count >= config.max_msgs && !replaces) return refusals.MAX_MESSAGES;
  const freedBytes = replaces ? messages.sizeOf(messages.describe(subjects.first(subjectId))!) : 0;
  return config.max_bytes > 0 && messages.bytes + size - freedBytes > config.max_bytes
    ? refusals.MAX_BYTES
    : undefined;
}
