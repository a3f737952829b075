// Messages that another group's outbox sends to this stream. The stream remembers how far it has got in each
// outbox, so a sender that never heard the answer can send again.
import type { OutboxSource } from "../../replica/outbox.js";
import type { Row } from "../../store/segments/record.js";
import { Refusal } from "../../support/refusal.js";
import { isHeld } from "./config.js";
import { Directives } from "./directives.js";
import { checkLimits, checkRoom, storeMessage } from "./publish.js";
import { HELD, INCREMENT_MISSING, SEALED } from "./refusals.js";
import type { MachineState } from "./state.js";

const TOO_MANY_SOURCES = new Refusal(503, 10077, "too many senders");
/** Final: no message that is addressed to this version of the stream will ever be stored. */
export const OUTDATED = new Refusal(503, 10077, "the stream has changed");
const OUT_OF_TURN = new Refusal(503, 10077, "an earlier message was refused");

/** Headers spoke to the stream that first took the message, and here they are only text. */
const NO_DIRECTIVES = new Directives();

/** One message of an outbox, in the log. Each is a command, so that a command still takes at most one sequence. */
export interface ReceiveCommand<Message = Row> {
  readonly kind: "receive";
  readonly source: OutboxSource;
  /** The stream's version in which the sender found that it captures the subject. */
  readonly version: number;
  /** The position before this one in its batch; 0 for the first. */
  readonly after: number;
  readonly position: number;
  readonly isPromised: boolean;
  readonly message: Message;
}

/** Gives why the message was refused, unless it is stored now or was before. */
export function receiveFromOutbox(state: MachineState, command: ReceiveCommand): Refusal | undefined {
  const through = state.sources.through(command.source);
  if (command.position <= through) return undefined;
  if (command.version < state.version) return OUTDATED;
  if (command.after > through) return OUT_OF_TURN;
  if (through === 0 && state.sources.size >= state.messages.limits.outboxSourcesMax) return TOO_MANY_SOURCES;
  const { isPromised, message: row } = command;
  if (state.config.sealed && !isPromised) return SEALED;
  if (isHeld(state.config)) return HELD;
  if (state.config.allow_msg_counter === true) return INCREMENT_MISSING;
  // A sealed stream never makes room, so the message is stored though the stream is full.
  const refusal = state.config.sealed
    ? undefined
    : (isPromised ? checkRoom : checkLimits)(state, row, undefined);
  if (refusal === undefined) storeReceived(state, command);
  return refusal;
}

/** Stores a message that has passed every check. */
export function storeReceived(state: MachineState, { source, position, message }: ReceiveCommand): void {
  state.sources.raise(source, position, state.wallMs);
  storeMessage(state, message, NO_DIRECTIVES);
}
