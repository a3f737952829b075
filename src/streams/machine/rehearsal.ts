// What commands are about to read of the index, for `MessageIndex.prefetch`. Nothing here changes the state, and nothing
// depends on its being complete: whatever it leaves out is read when the command needs it, while the node waits.
import type { CommandBatch } from "../../replica/command-batch.js";
import { ByteReader } from "../../support/bytes.js";
import { Filter } from "../index/filter.js";
import { readStreamCommand, skipPublishes, type StreamCommand } from "./commands.js";
import { type ConsumerConfig, filtersOf } from "./config.js";
import { ConsumerState } from "./consumer/consumer-state.js";
import { type GrantLimits, LOCAL } from "./consumer/consumer.js";
import { startConsumer } from "./consumer/lifecycle.js";
import { NONE } from "./consumer/pending.js";
import { isBroad } from "./removals.js";
import type { MachineState } from "./state.js";

/** About the most matches that a slice takes, when each is on a page of its own. */
const SCATTERED_MATCHES_MAX = 16;

export function rehearseBatch(state: MachineState, batch: CommandBatch): void {
  const { messages, config } = state;
  const { index } = messages;
  if (config.max_msgs > 0 || config.max_bytes > 0 || state.maxAgeMs > 0 || config.retention !== "limits") {
    messages.describe(index.next(index.first + 1));
    messages.describe(index.next(index.first + batch.count + messages.limits.expirySlice));
  }
  for (const reader = new ByteReader(batch.commands); skipPublishes(reader);)
    rehearseCommand(state, readStreamCommand(reader));
}

function rehearseCommand(state: MachineState, command: StreamCommand<unknown>): void {
  const { messages, consumers } = state;
  const { index } = messages;
  switch (command.kind) {
    case "deliver": {
      const consumer = consumers.get(command.consumer);
      if (consumer !== undefined) rehearseGrant(state, consumer, command.limits);
      return;
    }
    case "putConsumer":
      return rehearseConsumer(state, consumers.get(command.consumer), command.config, command.start);
    case "resetConsumer": {
      const consumer = consumers.get(command.consumer);
      return consumer && rehearseReset(consumer, command.sequence);
    }
    case "deleteMessage":
      return void messages.describe(command.sequence);
    case "purge": {
      const filter = Filter.of(index, command.request.filter);
      return rehearseWalk(state, filter, 1, isBroad(state, filter));
    }
    case "removeSlice":
      return rehearseSlice(state);
    case "lose":
      return void messages.describe(index.next(command.range[0]));
    default:
  }
}

function rehearseSlice(state: MachineState): void {
  const { index, lastSequence } = state.messages;
  const [removal] = state.removals.waiting;
  if (removal === undefined) return;
  if (removal.kind === "subject") {
    const subject = Buffer.from(removal.subject, "latin1").toString();
    return rehearseWalk(state, Filter.of(index, subject), 1, false);
  }
  const filter = new Filter(index, "subjects" in removal ? removal.subjects : []);
  if (removal.kind === "limits")
    return rehearseWalk(state, filter, removal.from > lastSequence ? 1 : removal.from, false);
  const isCounting = removal.kind === "purge" && removal.countedBelow <= removal.through;
  rehearseWalk(state, filter, isCounting ? removal.countedBelow : removal.from, removal.isBroad === true);
}

function rehearseWalk(
  { messages, removals }: MachineState,
  filter: Filter,
  from: number,
  isScanned: boolean,
): void {
  const { index } = messages;
  const source = isScanned ? index : filter;
  let at = source.next(from);
  messages.describe(at && index.next(at + Math.min(removals.slice, index.count)));
  for (let left = SCATTERED_MATCHES_MAX; left > 0 && at !== 0; left--, at = source.next(at + 1))
    messages.describe(at);
}

/** For a consumer that is made, or that takes the place of `before`. */
export function rehearseConsumer(
  { messages }: MachineState,
  before: ConsumerState | undefined,
  config: ConsumerConfig,
  start: number | undefined,
): void {
  const subjects = filtersOf(config);
  if (before === undefined) startConsumer(new ConsumerState(LOCAL, config, 0n, messages), start);
  else if (subjects.join(" ") !== before.cursor.filter.subjects.join(" "))
    new Filter(messages.index, subjects).countFrom(before.cursor.awaitsAllAfter + 1);
}

export function rehearseReset({ cursor, floorSequence }: ConsumerState, sequence: number): void {
  cursor.filter.countFrom(sequence || floorSequence + 1);
}

export interface RehearsedGrant {
  /** Where the rehearsal of the next grant goes on. */
  readonly through: number;
  /** More messages than this would lie on too many pages. */
  readonly messagesMax: number;
}

/**
 * Goes on `from` where an earlier grant's rehearsal ended, or with 0 from the cursor. A cursor finds its next message as
 * it moves on, so this looks at one more than the grant may take.
 */
export function rehearseGrant(
  { messages }: MachineState,
  { cursor, pending }: ConsumerState,
  limits: Pick<GrantLimits, "messages" | "softBytes">,
  from = 0,
): RehearsedGrant {
  const { index } = messages;
  const { cold } = index;
  const due = pending.firstDue();
  if (due !== NONE) messages.describe(pending.sequence(due));
  if (cursor.passed >= cold.last) return { through: 0, messagesMax: Infinity };
  const reaches = index.reach();
  let at = from === 0 ? cursor.peek() : cursor.peekFrom(from);
  for (let count = 0, bytes = 0; at !== 0 && at <= cold.last; at = cursor.peekFrom(at + 1), count++) {
    const { recordBytes } = messages.describe(at)!;
    if (count >= limits.messages || bytes >= limits.softBytes) break;
    if (!reaches(at)) return { through: at, messagesMax: count };
    bytes += recordBytes;
  }
  return { through: at || cold.last + 1, messagesMax: Infinity };
}
