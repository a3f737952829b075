// Fills a new stream from an archive. No client sees the stream until all of it is there.
import { type Row, forEachRecord } from "../../storage/segments/record.js";
import { NANOSECONDS_PER_SECOND } from "../../support/time.js";
import { putConsumer } from "../consumer/lifecycle.js";
import { Directives } from "../directives.js";
import { noteDeadlines } from "../features/directed.js";
import { timeOf } from "../messages.js";
import { Refusal } from "../refusal.js";
import { trimSubject, trimToLimits } from "../retention.js";
import type { MachineState } from "../state.js";
import type { Feeds, PlacedConsumer } from "./capture.js";
import { takePosition } from "./position.js";

/** In this order: the messages, where the stream ends, the consumers. */
export type RestoreStep =
  /** Laid out as in a block. */
  | { readonly kind: "restoreMessages"; readonly records: Buffer }
  | {
      readonly kind: "restoreEnd";
      readonly lastSequence: number;
      readonly lastTime: bigint;
      readonly feeds: Feeds;
    }
  | ({ readonly kind: "restoreConsumer" } & PlacedConsumer);

const OUT_OF_ORDER = new Refusal(400, 10062, "the archive begins below the stream's first_seq");

const directives = new Directives();

export function restore(state: MachineState, step: RestoreStep): Refusal | undefined {
  const { messages } = state;
  switch (step.kind) {
    case "restoreMessages":
      if (step.records.readDoubleLE(0) <= messages.lastSequence) return OUT_OF_ORDER;
      forEachRecord(step.records, (row) => restoreMessage(state, row));
      return undefined;
    case "restoreEnd":
      messages.lastSequence = Math.max(messages.lastSequence, step.lastSequence);
      advanceLastTime(state, step.lastTime);
      for (const [feed, position] of step.feeds) state.positions.move(feed, position, state.config);
      return undefined;
    case "restoreConsumer": {
      const consumer = putConsumer(state, state.lastConsumerId + 1, step.config, step.created);
      takePosition(state, consumer, step.position);
      return undefined;
    }
  }
}

/** Its headers have had their effect on the stream that it comes from, so a rollup or an expectation is only text. */
function restoreMessage(state: MachineState, row: Row): void {
  const { messages, config } = state;
  messages.lastSequence = row.sequence;
  advanceLastTime(state, timeOf(row));
  row.seconds = messages.lastSeconds;
  row.nanoseconds = messages.lastNanoseconds;
  directives.read(row.bytes, row.subjectEnd, row.subjectEnd + row.headerBytes);
  rememberId(state, row, directives);
  const subjectId = messages.add(row);
  if (directives.others !== undefined) noteDeadlines(state, row, directives.others);
  if (config.max_msgs_per_subject > 0) trimSubject(state, subjectId, config.max_msgs_per_subject);
  trimToLimits(state);
}

/** Time in a stream never goes back. */
function advanceLastTime({ messages }: MachineState, time: bigint): void {
  if (time <= timeOf({ seconds: messages.lastSeconds, nanoseconds: messages.lastNanoseconds })) return;
  messages.lastSeconds = Number(time / NANOSECONDS_PER_SECOND);
  messages.lastNanoseconds = Number(time % NANOSECONDS_PER_SECOND);
}

/** The window runs from when the message was first stored. */
export function rememberId(state: MachineState, row: Row, { hasId, idStart, idEnd }: Directives): void {
  const { bytes, sequence, seconds, nanoseconds } = row;
  state.lastId.length = 0;
  if (!hasId) return;
  state.lastId.raw(bytes, idStart, idEnd);
  const timeMs = Math.floor(Math.min(state.nowMs, seconds * 1000 + nanoseconds / 1e6));
  if (timeMs <= state.nowMs - state.duplicateWindowMs) return;
  state.duplicates.append(bytes, idStart, idEnd, sequence, timeMs);
  state.idLog?.append(bytes, idStart, idEnd, sequence, timeMs);
}
