// Applies a stream's log to its state.
import type { CommandBatch } from "../../replica/command-batch.js";
import { assert } from "../../support/assert.js";
import { ByteReader } from "../../support/bytes.js";
import { restore } from "../features/backup/machine.js";
import { applyBatches } from "../features/batches/machine.js";
import { recordLetterProgress } from "../features/dead-letters/machine.js";
import { expire } from "../features/expiry/machine.js";
import { placeConsumer, placeOrigin } from "../features/migration/machine.js";
import { takeCopy } from "../features/mirrors/machine.js";
import { advanceSchedule } from "../features/schedules/machine.js";
import { type OutcomeOf, readStreamCommand, sequencesOf, type StreamCommand } from "./commands.js";
import { EMPTY_GRANT } from "./consumer/consumer.js";
import { acknowledge, applyDeliver, expireLeases, handBack, rewind } from "./consumer/delivery.js";
import { applyReset, putConsumer, removeConsumer } from "./consumer/lifecycle.js";
import { directivesOf } from "./directives.js";
import { receiveFromOutbox } from "./outbox.js";
import { Postponed, postpones } from "./postponement.js";
import { applyPublish, storePublished } from "./publish.js";
import { CONSUMER_NOT_FOUND } from "./refusals.js";
import { configure, loseMessages, purge, removeSlice } from "./removals.js";
import { applyDelete, skipLost } from "./retention.js";
import type { MachineState } from "./state.js";
import { advanceStreamTime, setClock } from "./time.js";

export function* streamCommandsOf(batch: CommandBatch): Generator<StreamCommand> {
  for (const reader = new ByteReader(batch.commands); !reader.done;) yield readStreamCommand(reader);
}

/** Gives each command's outcome. What else follows from them gathers in `state.effects`. */
export function applyStreamBatch(state: MachineState, batch: CommandBatch): (OutcomeOf | Postponed)[] {
  advanceStreamTime(state, batch);
  const outcomes: (OutcomeOf | Postponed)[] = [];
  for (const reader = new ByteReader(batch.commands); !reader.done;) {
    const start = reader.at;
    const command = readStreamCommand(reader);
    outcomes.push(
      postpones(state, command)
        ? new Postponed(batch.commands.subarray(start, reader.at), sequencesOf(command))
        : applyCommand(state, command),
    );
  }
  assert(state.messages.index.first <= state.messages.lastSequence, "no message is past the last sequence");
  return outcomes;
}

export function applyCommand(state: MachineState, command: StreamCommand): OutcomeOf {
  switch (command.kind) {
    case "publish":
      return applyPublish(state, command.message, directivesOf(command.message));
    case "deliver":
    case "acknowledge":
    case "rewind":
    case "handBack":
    case "post":
    case "resetConsumer":
    case "deleteConsumer":
    case "placeConsumer":
      return applyToConsumer(state, command);
    case "putConsumer": {
      const created = BigInt(state.nowMicroseconds + 1000 * state.messages.clockSteps.offsetMs) * 1000n;
      putConsumer(state, command.consumer, command.config, created, command);
      break;
    }
    case "tick":
      for (const consumer of command.consumers.map((id) => state.consumers.get(id)))
        if (consumer !== undefined) expireLeases(state, consumer);
      break;
    case "batches":
      return applyBatches(state, command);
    case "expire":
      expire(state, command);
      break;
    case "plan":
      advanceSchedule(state, command);
      break;
    case "fire": {
      const { config, messages } = state;
      // A firing that is larger than the stream would push out every other message, and then itself.
      const fits = config.max_bytes <= 0 || messages.sizeOf(command.message) <= config.max_bytes;
      if (advanceSchedule(state, command) && fits)
        storePublished(state, command.message, directivesOf(command.message));
      break;
    }
    case "receive":
      return receiveFromOutbox(state, command);
    case "forgetSources":
      for (const source of command.sources) state.sources.forget(source);
      break;
    case "copy":
      return takeCopy(state, command, directivesOf(command.message));
    case "skip":
      if (command.sequence > state.messages.lastSequence) state.messages.endAt(command);
      break;
    case "skipLost":
      skipLost(state, command.through);
      break;
    case "placeFeed":
      placeOrigin(state, command.feed, command.sequence);
      break;
    case "purge":
      return purge(state, command.request);
    case "deleteMessage":
      return applyDelete(state, command.sequence, command.erase === true);
    case "lose":
      loseMessages(state, command.range);
      break;
    case "restoreStart":
    case "restoreIds":
    case "restoreMessages":
    case "restoreEnd":
    case "restoreConsumer":
      return restore(state, command);
    case "configure":
      if (command.version > state.version) configure(state, command.version, command.config);
      break;
    case "setSlice":
      state.removals.slice = command.slice;
      break;
    case "removeSlice":
      return removeSlice(state, command.size);
    case "resume":
      state.removals.isPostponing = false;
      break;
    case "setClock":
      setClock(state, command);
      break;
    default:
      throw new Error(`unknown stream command '${(command satisfies never as StreamCommand).kind}'`);
  }
  return undefined;
}

type ConsumerCommand = Exclude<Extract<StreamCommand, { consumer: number }>, { kind: "putConsumer" }>;

/** The consumer may have been deleted since the leader gave the command. */
function applyToConsumer(state: MachineState, command: ConsumerCommand): OutcomeOf {
  const consumer = state.consumers.get(command.consumer);
  switch (command.kind) {
    case "deliver":
      return consumer === undefined ? EMPTY_GRANT : applyDeliver(state, consumer, command.limits);
    case "resetConsumer":
      return consumer === undefined ? CONSUMER_NOT_FOUND : applyReset(state, consumer, command.sequence);
    case "deleteConsumer":
      if (consumer !== undefined) removeConsumer(state, consumer);
      return consumer !== undefined;
  }
  if (consumer === undefined) return undefined;
  state.change(consumer);
  if (command.kind === "acknowledge") acknowledge(state, consumer, command.ack);
  else if (command.kind === "handBack") handBack(consumer, command.unsent);
  else if (command.kind === "post") recordLetterProgress(state, consumer, command.posting);
  else if (command.kind === "placeConsumer")
    placeConsumer(state, consumer, command.sequence, command.deliveries);
  else if (consumer.order === "stream") rewind(consumer.pending);
  return undefined;
}
