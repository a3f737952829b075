// The commands of the publishing features: their layouts, which are part of the store's format, and their effects.
import { readRow, type Row, writeMessage } from "../../store/segments/record.js";
import { type ByteReader, type ByteWriter, readChoice } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { Directives } from "../machine/directives.js";
import { storePublished } from "../machine/publish.js";
import { recordLoss } from "../machine/retention.js";
import type { MachineState } from "../machine/state.js";
import { applyRuns, RUN_MODES, type RunsCommand, type RunsOutcome, storeRuns } from "./batches/machine.js";
import type { Reading } from "./counters/machine.js";
import { expire, type ExpireCommand, storeMarker } from "./expiry/machine.js";
import { type Advance, advance } from "./schedules/machine.js";

const KINDS = ["runs", "expire", "plan", "fire", "skip"] as const;

type Command<Message> =
  | RunsCommand<Message>
  | ExpireCommand
  | ({ readonly kind: "plan" } & Advance)
  | ({ readonly kind: "fire"; readonly message: Message } & Advance)
  /** Sequences through this one may have been acknowledged before a crash, and not stored. */
  | { readonly kind: "skip"; readonly through: number };

/** As the leader gives it. */
export type FeatureOrder = Command<Content>;
/** As it is read from the log. */
export type FeatureCommand = Command<Row>;

/** The most sequences that its messages can take. */
export function sequencesOf(command: Command<unknown>): number {
  if (command.kind === "runs") return command.runs.reduce((sum, { messages }) => sum + messages.length, 0);
  return command.kind === "fire" || (command.kind === "expire" && command.marks !== undefined) ? 1 : 0;
}

export function applyFeature(state: MachineState, command: FeatureCommand): RunsOutcome | undefined {
  const { messages, config } = state;
  switch (command.kind) {
    case "runs":
      return applyRuns(state, command);
    case "expire":
      expire(state, command);
      break;
    case "plan":
      advance(state, command);
      break;
    case "fire": {
      // Storing it would push out every other message, and then itself.
      const fits = config.max_bytes <= 0 || messages.sizeOf(command.message) <= config.max_bytes;
      if (advance(state, command) && fits)
        storePublished(state, command.message, Directives.of(command.message));
      break;
    }
    case "skip":
      if (command.through <= messages.lastSequence) break;
      recordLoss(state, [[messages.lastSequence + 1, command.through]]);
      messages.lastSequence = command.through;
  }
  return undefined;
}

/** For the salvage of a command that is known to have taken all of its sequences, whatever the state now says. */
export function storeFeature(state: MachineState, command: FeatureCommand): void {
  if (command.kind === "runs") storeRuns(state, command);
  else if (command.kind === "expire" && command.marks !== undefined) storeMarker(state, command.marks);
  else if (command.kind === "fire") {
    if (state.schedules.get(command.schedule) !== undefined)
      state.schedules.move(command.schedule, command.nextMs);
    storePublished(state, command.message, Directives.of(command.message));
  }
}

export function writeFeature(writer: ByteWriter, order: FeatureOrder): void {
  writer.byte(KINDS.indexOf(order.kind));
  switch (order.kind) {
    case "runs":
      writer.bytes(encodeJson(order.readings)).count(order.runs.length);
      for (const { mode, messages } of order.runs) {
        writer.byte(RUN_MODES.indexOf(mode)).count(messages.length);
        for (const message of messages) writeMessage(writer, message);
      }
      break;
    case "expire":
      writer.count(order.sequence).text(order.marks ?? "");
      break;
    case "plan":
    case "fire":
      writer.count(order.schedule).float(order.dueMs).float(order.nextMs);
      if (order.kind === "fire") writeMessage(writer, order.message);
      break;
    case "skip":
      writer.count(order.through);
  }
}

export function readFeature(reader: ByteReader): FeatureCommand {
  const kind = readChoice(reader, KINDS, "feature command");
  switch (kind) {
    case "runs": {
      const readings = decodeJson<Reading[]>(reader.bytes());
      const runs = Array.from({ length: reader.count() }, () => ({
        mode: readChoice(reader, RUN_MODES, "batch mode"),
        messages: Array.from({ length: reader.count() }, () => readRow(reader)),
      }));
      return { kind, readings, runs };
    }
    case "expire": {
      const [sequence, marks] = [reader.count(), reader.text()];
      return marks === "" ? { kind, sequence } : { kind, sequence, marks };
    }
    case "plan":
    case "fire": {
      const step = { schedule: reader.count(), dueMs: reader.float(), nextMs: reader.float() };
      return kind === "plan" ? { kind, ...step } : { kind, ...step, message: readRow(reader) };
    }
    case "skip":
      return { kind, through: reader.count() };
  }
}
