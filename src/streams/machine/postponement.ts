// What may be applied while a removal is half done. A command whose result could depend on the messages that are going
// is postponed: it changes nothing, and the leader gives it again afterwards. So is each command after it, which keeps
// them in order.
import type { StreamCommand } from "./commands.js";
import { areIndependent } from "./publish.js";
import type { MachineState } from "./state.js";

/** The outcome of a command that was not applied. */
export class Postponed {
  constructor(
    /** The command, as it lies in its entry. */
    readonly bytes: Buffer,
    /** The most sequences that it can take. */
    readonly sequenceCount: number,
  ) {}
}

/** These have no place in the order of the other commands. */
export function isNeverPostponed({ kind }: StreamCommand<unknown>): boolean {
  return kind === "removeSlice" || kind === "resume" || kind === "setSlice" || kind === "setClock";
}

/** True if the command is not to be applied. */
export function postpones(state: MachineState, command: StreamCommand): boolean {
  const { removals } = state;
  if (!(removals.isActive || removals.isPostponing) || isNeverPostponed(command)) return false;
  return (removals.isPostponing ||= mustWait(state, command));
}

function mustWait(state: MachineState, command: StreamCommand): boolean {
  const removal = state.removals.waiting[0]!;
  switch (command.kind) {
    case "publish":
    case "receive":
      return !areIndependent(state, [command.message]);
    case "copy":
      return command.readings !== undefined || !areIndependent(state, [command.message]);
    case "batches": {
      const rows = command.batches.flatMap(({ messages }) => messages);
      return command.readings.length > 0 || !areIndependent(state, rows);
    }
    // An ack may make room, and would save messages that an acknowledged publish has pushed out.
    case "acknowledge":
    case "post":
      return (
        state.config.retention !== "limits" && removal.kind === "limits" && removal.updatedAt === undefined
      );
    // These do nothing during a removal, and the leader comes back to whatever is still due.
    case "deliver":
    case "expire":
    case "plan":
    case "fire":
      return false;
    case "rewind":
    case "handBack":
    case "tick":
    case "forgetSources":
    case "skip":
    case "skipLost":
    case "placeFeed":
      return false;
    default:
      return true;
  }
}
