// How a message enters a stream: the checks that a publish has to pass, and storing it, whoever sent it.
import { HEADER_BYTES_MAX, type Row, rowOf } from "../../store/segments/record.js";
import { rewrite } from "../../support/headers.js";
import type { Refusal } from "../../support/refusal.js";
import { checkTtl, parseTtlMs, raisedTtl } from "../features/expiry/state.js";
import { cancelSchedule, checkScheduling, UNPLANNED } from "../features/schedules/machine.js";
import { Filter } from "../index/filter.js";
import { type DirectiveName, Directives, type Others } from "./directives.js";
import { concealed, isConcealed } from "./duplicates.js";
import { type Stamp, timeMsOf } from "./messages.js";
import * as refusals from "./refusals.js";
import { purge, purgeSubject, trimToLimits } from "./removals.js";
import type { MachineState } from "./state.js";

/** A publish that was not stored, since an earlier one had its id. */
export class Duplicate {
  constructor(readonly originalSequence: number) {}
}

/** A number is the new message's sequence. */
export type PublishOutcome = number | Duplicate | Refusal;

export function applyPublish(state: MachineState, row: Row, directives: Directives): PublishOutcome {
  return checkPublish(state, row, directives) ?? storePublished(state, row, directives);
}

/** The outcome of a publish that is not to be stored; undefined if it is. It changes nothing. */
export function checkPublish(
  state: MachineState,
  row: Row,
  directives: Directives,
): Duplicate | Refusal | undefined {
  const { others } = directives;
  if (state.config.sealed) return refusals.SEALED;
  // In nats-server's order, since a retried publish may both repeat an id and miss its expectation.
  const unmet = others && (checkFeatures(state, row, others) ?? checkExpectations(state, row, others));
  if (unmet !== undefined) return unmet;
  const original = directives.hasId
    ? state.duplicates.find(row.bytes, directives.idStart, directives.idEnd)
    : 0;
  if (original !== 0) return new Duplicate(original);
  const refusal = others && (checkLastId(state, others) ?? checkRollup(state, others));
  return refusal ?? checkLimits(state, row, others);
}

/** Stores a publish that has passed every check, does what its headers ask, and gives its sequence. */
export function storePublished(state: MachineState, row: Row, directives: Directives): number {
  const { others } = directives;
  if (others === undefined) return storeMessage(state, row, directives);
  cancelSchedule(state, others);
  const changed = amended(state, row, others);
  return changed === undefined
    ? storeMessage(state, row, directives)
    : storeMessage(state, changed, Directives.of(changed));
}

// The headers with which a publish says what must be true of the stream.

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
    else last = Filter.lastOn(index, subject);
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
  const lastId = state.lastId.view();
  const asked = Buffer.from(expected);
  if (isConcealed(lastId)) return concealed(asked).equals(lastId) ? undefined : refusals.wrongLastId("");
  return asked.equals(lastId) ? undefined : refusals.wrongLastId(lastId.toString());
}

export function checkRollup({ config }: MachineState, others: Others): Refusal | undefined {
  const rollup = others.get("Nats-Rollup")?.toLowerCase();
  if (rollup === undefined) return undefined;
  if (!config.allow_rollup_hdrs || config.deny_purge) return refusals.rollupFailed("rollup not permitted");
  return rollup === "sub" || rollup === "all"
    ? undefined
    : refusals.rollupFailed(`rollup value invalid: ${JSON.stringify(rollup)}`);
}

// Whether a stream has room for a message.

export function checkLimits(state: MachineState, row: Row, others: Others | undefined): Refusal | undefined {
  const { config } = state;
  if (config.max_msg_size >= 0 && row.headerBytes + row.payloadBytes > config.max_msg_size)
    return refusals.TOO_LARGE_FOR_STREAM;
  return checkRoom(state, row, others);
}

export function checkRoom(state: MachineState, row: Row, others: Others | undefined): Refusal | undefined {
  const refusal = shortageOf(state, row, others);
  return refusal && isKept(state, row, state.messages.lastSequence + 1) ? refusal : undefined;
}

function shortageOf(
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
  // A stream may be over a limit that was lowered, and a message that leaves it no fuller is still taken.
  return config.max_bytes > 0 && size > freedBytes && messages.bytes + size - freedBytes > config.max_bytes
    ? refusals.MAX_BYTES
    : undefined;
}

// Whether a publish may be applied while a removal is half done.

const READS_MESSAGES: readonly DirectiveName[] = [
  "Nats-Expected-Last-Subject-Sequence",
  "Nats-Rollup",
  "Nats-Schedule",
  "Nats-Scheduler",
];

/** Whether these messages fare the same, and leave the same stream, however much of a removal has been done. */
export function areIndependent({ config, messages }: MachineState, rows: readonly Row[]): boolean {
  const { discard, max_msgs, max_bytes, max_msgs_per_subject } = config;
  const { subjects, count } = messages.index;
  let { bytes } = messages;
  for (const row of rows) {
    const others = row.headerBytes === 0 ? undefined : Directives.of(row).others;
    if (others !== undefined && READS_MESSAGES.some((name) => others.has(name))) return false;
    bytes += messages.sizeOf(row);
    if (config.discard_new_per_subject !== true || max_msgs_per_subject <= 0) continue;
    const id = subjects.names.find(row.bytes, row.subjectStart, row.subjectEnd);
    if (subjects.count(id) + rows.length > max_msgs_per_subject) return false;
  }
  const lacksBytes = max_bytes > 0 && bytes > max_bytes;
  // Trimming afterwards gives the same stream, unless a smaller message may replace the one that needed the room.
  if (discard === "old") return !(lacksBytes && max_msgs_per_subject > 0);
  return !lacksBytes && !(max_msgs > 0 && count + rows.length > max_msgs);
}

// Where the features meet a publish that has headers for them.

/** Storing the message as a plain one, when its feature is off, would betray what its sender asked. */
function checkFeatures(state: MachineState, row: Row, others: Others): Refusal | undefined {
  const { config } = state;
  if (others.has("Nats-Batch-Id")) return refusals.ATOMIC_DISABLED;
  if (others.has("Nats-Incr") && config.allow_msg_counter !== true) return refusals.COUNTERS_DISABLED;
  return (
    checkApiLevel(others.get("Nats-Required-Api-Level")) ??
    checkTtl(config, others.get("Nats-TTL")) ??
    checkScheduling(state, row, others)
  );
}

/** The message with the headers that the stream sets; undefined if there are none to set. */
function amended({ config }: MachineState, row: Row, others: Others): Row | undefined {
  const ttl = raisedTtl(config, others.get("Nats-TTL"));
  const needsRollup = others.has("Nats-Schedule") && !others.has("Nats-Rollup");
  if (ttl === undefined && !needsRollup) return undefined;
  const set = { ...(ttl && { "Nats-TTL": ttl }), ...(needsRollup && { "Nats-Rollup": "sub" }) };
  const message = rewrite(row.toMessage(), { set });
  return message.headerBytes > HEADER_BYTES_MAX ? undefined : rowOf(message);
}

/** The message has just been added. */
function noteDeadlines(
  { config, ageing, schedules, messages }: MachineState,
  row: Row,
  others: Others,
): void {
  const ttl = config.allow_msg_ttl === true ? others.get("Nats-TTL") : undefined;
  const ttlMs = ttl === undefined ? undefined : parseTtlMs(ttl);
  if (ttlMs !== undefined)
    ageing.ttls.add(row.sequence, messages.clockSteps.storedMs(row.sequence, timeMsOf(row)) + ttlMs);
  if (config.allow_msg_schedules === true && others.has("Nats-Schedule"))
    schedules.add(row.sequence, UNPLANNED);
}

/** Not the level that is announced: when that rises, a log must still be applied as it first was. */
export const PUBLISH_API_LEVEL = 4;

export function checkApiLevel(required: string | undefined): Refusal | undefined {
  if (required === undefined || required === "") return undefined;
  return /^[+-]?\d+$/.test(required) && Number(required) <= PUBLISH_API_LEVEL
    ? undefined
    : refusals.LEVEL_TOO_LOW;
}

// Storing.

/** Stores a message that has passed every check, and gives its sequence. A copy may bring its own `stamp`. */
export function storeMessage(state: MachineState, row: Row, directives: Directives, stamp?: Stamp): number {
  const { config, messages } = state;
  if (stamp === undefined) messages.stamp(row, state.nowMicroseconds);
  else messages.stampAs(row, stamp);
  const { sequence } = row;
  rememberId(state, row, directives);
  if (config.republish !== undefined) noteArrival(state, row);
  if (!isKept(state, row, sequence)) return sequence;

  const subjectId = addMessage(state, row, directives);
  const rollup = directives.others?.get("Nats-Rollup")?.toLowerCase();
  if (rollup === "sub") state.effects.purged = true;
  if (rollup === "all") purge(state, { below: sequence });
  else if (rollup === "sub") purgeSubject(state, subjectId, sequence - 1);
  trimToLimits(state, subjectId);
  return sequence;
}

/** Puts a stamped message in the index, and tells all that follows it. Gives its subject's id. */
export function addMessage(state: MachineState, row: Row, { others }: Directives): number {
  const { sequence } = row;
  const subjectId = state.messages.add(row);
  if (others !== undefined) noteDeadlines(state, row, others);
  const consumers = state.consumers.noteStored(subjectId, sequence);
  // Set aside at once, so that a publish to a blocked subject does not cost a grant.
  if (state.consumers.hasLanes)
    for (const consumer of consumers) if (consumer.lanes?.passBlocked(1)) state.change(consumer);
  state.effects.noteMatched(consumers);
  state.watcher?.onStored(subjectId, sequence, state.effects);
  return subjectId;
}

/** An interest stream gives a sequence to a message that no consumer wants, and drops it. */
export function isKept(state: MachineState, row: Row, sequence: number): boolean {
  if (state.config.retention !== "interest") return true;
  const subject = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  return state.consumers.matching(subject).some(({ cursor }) => cursor.awaits(sequence));
}

function noteArrival({ messages, effects }: MachineState, row: Row): void {
  const { subjects } = messages.index;
  const previousOnSubject = subjects.last(subjects.names.find(row.bytes, row.subjectStart, row.subjectEnd));
  (effects.arrivals ??= []).push({ message: row.toMessage(), previousOnSubject });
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
