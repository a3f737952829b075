// How a message enters a stream, whoever sent it.
import type { Row } from "../../store/segments/record.js";
import { LOCAL } from "./consumer/consumer-state.js";
import type { Directives } from "./directives.js";
import { noteDeadlines } from "../features/directed.js";
import type { Stamp } from "./messages.js";
import { purge, trimSubject, trimToLimits } from "./retention.js";
import type { MachineState } from "./state.js";

/** Stores a message that has passed every check, and gives its sequence. A copy may bring its own `stamp`. */
export function store(state: MachineState, row: Row, directives: Directives, stamp?: Stamp): number {
  const { config, messages } = state;
  if (stamp === undefined) messages.stamp(row, state.nowMicroseconds);
  else messages.stampAs(row, stamp);
  const { sequence } = row;
  rememberId(state, row, directives);
  if (config.republish !== undefined) noteArrival(state, row);
  if (!isKept(state, row, sequence)) return sequence;

  const subjectId = messages.add(row);
  if (directives.others !== undefined) noteDeadlines(state, row, directives.others);
  tellConsumers(state, subjectId, sequence);
  const rollup = directives.others?.get("Nats-Rollup")?.toLowerCase();
  if (rollup === "sub") state.effects.purged = true;
  if (rollup === "all") purge(state, { keep: 1 });
  else if (rollup === "sub") trimSubject(state, subjectId, 1, true);
  else if (config.max_msgs_per_subject > 0) trimSubject(state, subjectId, config.max_msgs_per_subject);
  trimToLimits(state);
  return sequence;
}

export function tellConsumers(state: MachineState, subjectId: number, sequence: number): void {
  for (const consumer of state.consumers.matchingId(subjectId)) {
    consumer.cursor.onStored(sequence);
    // Set aside at once, so that a publish to a blocked subject does not cost a grant.
    if (consumer.lanes?.passBlocked(1)) state.change(consumer);
    if (!consumer.awaitsPull) state.effects.touched.add(consumer);
  }
}

/** An interest stream gives a sequence to a message that no consumer wants, and drops it. */
export function isKept(state: MachineState, row: Row, sequence: number): boolean {
  if (state.config.retention !== "interest") return true;
  const subject = row.bytes.toString("utf8", row.subjectStart, row.subjectEnd);
  return state.consumers.matching(subject).some(({ id, cursor }) => id !== LOCAL && cursor.awaits(sequence));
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
