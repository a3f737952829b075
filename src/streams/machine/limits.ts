// Whether a stream has room for a message.
import type { Row } from "../../store/segments/record.js";
import type { Others } from "./directives.js";
import type { Refusal } from "../../support/refusal.js";
import * as refusals from "./refusals.js";
import type { MachineState } from "./state.js";
import { isKept } from "./store.js";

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
