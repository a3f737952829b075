// Applies a stream's log to its state.
import type { CommandBatch } from "../../replica/command-batch.js";
import { Row } from "../../store/segments/record.js";
import { ByteReader } from "../../support/bytes.js";
import type { Refusal } from "../../support/refusal.js";
import { restore } from "../features/backup/machine.js";
import type { RunsOutcome } from "../features/batches/machine.js";
import { applyFeature } from "../features/commands.js";
import { recordPosting } from "../features/dead-letters/machine.js";
import { place } from "../features/migration/machine.js";
import { skip, takeCopy } from "../features/mirrors/machine.js";
import { type Command, type PublishCommand, readCommand } from "./commands.js";
import { EMPTY_GRANT, type Grant } from "./consumer/consumer.js";
import { acknowledge, deliver, expireLeases, handBack } from "./consumer/delivery.js";
import { deleteConsumer, putConsumer, resetConsumer } from "./consumer/lifecycle.js";
import { rewind } from "./consumer/stream-order.js";
import { Directives } from "./directives.js";
import { takeCarried } from "./outbox.js";
import { publish } from "./publish.js";
import { configure, loseMessages, purge, removeMessage } from "./retention.js";
import type { MachineState } from "./state.js";
import { advanceTime, setClock } from "./time.js";

/** A publish gives a `PublishOutcome`, a purge a count, a delete whether it found anything, a deliver a grant. */
export type Outcome = number | boolean | Refusal | Grant | RunsOutcome | undefined;

// Applying is synchronous, so one of each serves every stream.
const publishCommand: PublishCommand = { kind: "publish", row: new Row() };
const directives = new Directives();

export function* commandsOf(batch: CommandBatch): Generator<Command> {
  for (const reader = new ByteReader(batch.commands); !reader.done;)
    yield readCommand(reader, publishCommand);
}

export function directivesOf(row: Row): Directives {
  directives.read(row.bytes, row.subjectEnd, row.subjectEnd + row.headerBytes);
  return directives;
}

/** Gives each command's outcome. What else follows from them gathers in `state.effects`. */
export function applyBatch(state: MachineState, batch: CommandBatch): Outcome[] {
  advanceTime(state, batch);
  const outcomes: Outcome[] = [];
  for (const reader = new ByteReader(batch.commands); !reader.done;) {
    outcomes.push(applyCommand(state, readCommand(reader, publishCommand)));
  }
  return outcomes;
}

export function applyCommand(state: MachineState, command: Command): Outcome {
  switch (command.kind) {
    case "publish":
      return publish(state, command.row, directivesOf(command.row));
    case "feature":
      return applyFeature(state, command.feature);
    case "carry":
      return takeCarried(state, command);
    case "copy":
      return takeCopy(state, command, directivesOf(command.row));
    case "skip":
      skip(state, command);
      return undefined;
    case "forgetSources":
      for (const source of command.sources) state.sources.forget(source);
      return undefined;
    case "acknowledge": {
      const consumer = state.consumers.get(command.consumer);
      if (consumer !== undefined) acknowledge(state, consumer, command.ack);
      return undefined;
    }
    case "deliver": {
      const consumer = state.consumers.get(command.consumer);
      return consumer === undefined ? EMPTY_GRANT : deliver(state, consumer, command.budget, state.wallMs);
    }
    case "rewind": {
      const consumer = state.consumers.get(command.consumer);
      if (consumer?.order !== "stream") return undefined;
      state.change(consumer);
      rewind(consumer.pending);
      return undefined;
    }
    case "handBack": {
      const consumer = state.consumers.get(command.consumer);
      if (consumer !== undefined) handBack(state, consumer, command.unsent);
      return undefined;
    }
    case "post": {
      const consumer = state.consumers.get(command.consumer);
      if (consumer !== undefined) recordPosting(state, consumer, command.posting);
      return undefined;
    }
    case "tick":
      for (const consumer of command.consumers.map((id) => state.consumers.get(id))) {
        if (consumer !== undefined) expireLeases(state, consumer);
      }
      return undefined;
    case "purge":
      return purge(state, command.request);
    case "deleteMessage": {
      const exists = state.messages.index.has(command.sequence);
      if (exists) removeMessage(state, command.sequence);
      if (exists && command.erase) state.erasures.add(command.sequence);
      else if (exists) state.effects.purged = true;
      return exists;
    }
    case "lose":
      loseMessages(state, command.range);
      return undefined;
    case "placeFeed":
    case "placeConsumer":
      place(state, command);
      return undefined;
    case "restoreStart":
    case "restoreIds":
    case "restoreMessages":
    case "restoreEnd":
    case "restoreConsumer":
      return restore(state, command);
    case "configure":
      if (command.version > state.version) configure(state, command.version, command.config);
      return undefined;
    case "setClock":
      setClock(state, command);
      return undefined;
    case "putConsumer": {
      const created = BigInt(state.nowMicroseconds + 1000 * state.messages.clockSteps.offsetMs) * 1000n;
      putConsumer(state, command.consumer, command.config, created, command);
      return undefined;
    }
    case "resetConsumer": {
      const consumer = state.consumers.get(command.consumer);
      return consumer && resetConsumer(state, consumer, command.sequence);
    }
    case "deleteConsumer": {
      const consumer = state.consumers.get(command.consumer);
      if (consumer !== undefined) deleteConsumer(state, consumer);
      return consumer !== undefined;
    }
    default:
      throw new Error(`unknown stream command '${(command satisfies never as Command).kind}'`);
  }
}
