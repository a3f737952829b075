// The headers with which a publish says what must be true of the stream.
import type { Row } from "../../store/segments/record.js";
import { isValidSubject } from "../../subject/syntax.js";
import { concealed, isConcealed } from "./concealed-id.js";
import type { Others } from "./directives.js";
import { Filter } from "../index/filter.js";
import type { Refusal } from "../../support/refusal.js";
import * as refusals from "./refusals.js";
import type { MachineState } from "./state.js";

export function checkExpectations(state: MachineState, row: Row, others: Others): Refusal | undefined {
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

export function checkLastId(state: MachineState, others: Others): Refusal | undefined {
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
