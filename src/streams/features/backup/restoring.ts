// Fills a new stream from an archive. No client sees the stream until all of it is there.
import { type Row, forEachRecord } from "../../../store/segments/record.js";
import { NANOSECONDS_PER_SECOND } from "../../../support/time.js";
import { putConsumer, type PutOptions } from "../../machine/consumer/lifecycle.js";
import { Directives } from "../../machine/directives.js";
import { noteDeadlines } from "../directed.js";
import { timeMsOf, timeOf } from "../../machine/messages.js";
import { Refusal } from "../../../support/refusal.js";
import { trimSubject, trimToLimits } from "../../machine/retention.js";
import type { MachineState } from "../../machine/state.js";
import type { Feeds, PlacedConsumer, RecentId } from "./capture.js";
import { takePosition } from "./position.js";

/** In this order: the ids, the messages, where the stream ends, the consumers. */
export type RestoreStep =
  /** Of format 2, and first. The archive's sequences stand, though an update had raised `first_seq` above them. */
  | { readonly kind: "restoreStart" }
  | { readonly kind: "restoreIds"; readonly ids: readonly RecentId[] }
  /** Laid out as in a block. */
  | { readonly kind: "restoreMessages"; readonly records: Buffer }
  | {
      readonly kind: "restoreEnd";
      readonly lastSequence: number;
      readonly lastTime: bigint;
      readonly lastId: string | undefined;
      readonly feeds: Feeds;
    }
  | ({ readonly kind: "restoreConsumer" } & PlacedConsumer & Pick<PutOptions, "keepsPending">);

const OUT_OF_ORDER = new Refusal(500, 10062, "the archive begins below the stream's first_seq");

const NO_ID = Buffer.alloc(0);
const directives = new Directives();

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
      if (step.lastId !== undefined) setLastId(state, Buffer.from(step.lastId, "latin1"));
      for (const [feed, position] of step.feeds) state.positions.move(feed, position, state.config);
      return undefined;
    case "restoreConsumer": {
      const consumer = putConsumer(state, state.lastConsumerId + 1, step.config, step.created);
      takePosition(state, consumer, step.position, step.keepsPending === true);
      state.consumers.notePending(consumer);
      return undefined;
    }
  }
}

/** Its headers have had their effect on the stream that it comes from, so a rollup or an expectation is only text. */
function restoreMessage(state: MachineState, row: Row): void {
  const { messages, config } = state;
  messages.lastSequence = row.sequence;
  advanceLastTime(state, timeOf(row));
  directives.read(row.bytes, row.subjectEnd, row.subjectEnd + row.headerBytes);
  rememberId(state, row, directives);
  const subjectId = messages.add(row);
  if (directives.others !== undefined) noteDeadlines(state, row, directives.others);
  if (config.max_msgs_per_subject > 0) trimSubject(state, subjectId, config.max_msgs_per_subject);
  trimToLimits(state);
}

/** What is stored next comes after every message, though the times of migrated ones may go back. */
function advanceLastTime({ messages }: MachineState, time: bigint): void {
  if (time <= timeOf({ seconds: messages.lastSeconds, nanoseconds: messages.lastNanoseconds })) return;
  messages.lastSeconds = Number(time / NANOSECONDS_PER_SECOND);
  messages.lastNanoseconds = Number(time % NANOSECONDS_PER_SECOND);
}

/** An archive need not list the ids of the messages that it holds. */
export function rememberId(state: MachineState, row: Row, { hasId, idStart, idEnd }: Directives): void {
  const id = hasId ? row.bytes.subarray(idStart, idEnd) : NO_ID;
  setLastId(state, id);
  if (hasId) addId(state, id, row.sequence, timeMsOf(row));
}

function setLastId({ lastId }: MachineState, id: Buffer): void {
  lastId.length = 0;
  lastId.raw(id);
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
