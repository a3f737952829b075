// Replays what is left of a damaged log when there is no other replica to ask.
//
// A message gets its sequence as it is applied, so after a lost entry a plain replay would give later messages
// sequences that were acknowledged for others. But each entry notes the last sequence as of some earlier entry.
// Between two such marks, if the sequence moved by just the number of publishes, each was stored and its
// sequence is certain. Where it is not, the sequences are reported lost and never used again.
//
// A whole log needs the same care if the checkpoint under it has lost messages or ids, since those decided
// which publishes were refused and which messages were delivered.
import { type CommandBatch, decodeCommandBatch } from "../../replica/command-batch.js";
import { isWhole, type RecoveredLog } from "../../replica/recovered-log.js";
import type { RecoveredEntry } from "../../store/journal/recovery.js";
import { storeBatches } from "../features/batches/machine.js";
import { storeMarker } from "../features/expiry/machine.js";
import { type CopyCommand, storeCopy } from "../features/mirrors/machine.js";
import { sequencesOf, type StreamCommand } from "./commands.js";
import { directivesOf } from "./directives.js";
import { applyStreamBatch, applyCommand, streamCommandsOf } from "./machine.js";
import { storeReceived } from "./outbox.js";
import { postpones } from "./postponement.js";
import { storePublished } from "./publish.js";
import { removeSlice } from "./removals.js";
import { skipLost } from "./retention.js";
import type { MachineState } from "./state.js";
import { advanceStreamTime } from "./time.js";

/** Whole entries in a row, and the last sequence before and after them where that is known. */
interface Span {
  readonly batches: CommandBatch[];
  readonly before: number | undefined;
  after: number | undefined;
  lastIndex: number;
}

/** The parts of the state that may not be as they were when the log was first applied. */
export interface Doubts {
  readonly messages: boolean;
  readonly ids: boolean;
}

const EVERY_DOUBT: Doubts = { messages: true, ids: true };

/** No sequence above `ceiling` has been used; a mirror has none. `settle` is called after each entry. */
export function salvageStream(
  state: MachineState,
  log: RecoveredLog,
  checkpoint: Doubts,
  ceiling: number | undefined,
  settle: () => void,
): void {
  const { entries, intactCount, openEnded } = log;
  const exactCount = checkpoint.messages || checkpoint.ids ? 0 : intactCount;
  for (const { kind, data } of entries.slice(0, exactCount)) {
    if (kind === "command") applyStreamBatch(state, decodeCommandBatch(data));
    settle();
  }

  let doubts = isWhole(log) ? checkpoint : EVERY_DOUBT;
  if (ceiling === undefined) {
    const next = exactCount < intactCount ? entries[exactCount]!.index : undefined;
    return salvageMirror(state, entries.slice(exactCount), next, doubts, settle);
  }

  let isEndKnown = false;
  const start = exactCount < intactCount ? state.messages.lastSequence : undefined;
  const spans = spansOf(
    entries.slice(exactCount).filter((entry) => !entry.lost),
    start,
  );
  const lastResumed = spans.findLastIndex(({ batches }) => batches.some(resumes));
  for (const [place, span] of spans.entries()) {
    const isLast = span === spans.at(-1);
    const treatment = treatmentOf(state, span, doubts, { isLast, mayBePostponed: place <= lastResumed });
    if (treatment === "drop" && span.before !== span.after) doubts = EVERY_DOUBT;
    skipLost(state, treatment === "renumber" ? ceiling : (span.before ?? 0));
    for (const batch of span.batches) {
      replay(state, batch, treatment, doubts);
      settle();
    }
    skipLost(state, span.after ?? 0);
    isEndKnown = isLast && treatment !== "drop" && span.lastIndex === entries.at(-1)?.index;
  }
  if (openEnded || !isEndKnown) skipLost(state, ceiling);
}

/**
 * A mirror's sequences are its origin's. Copies after a hole are out of turn, and are fetched again with what the
 * hole held, unless the origin has given them up. `nextIndex` is of the entry that would follow the state, if known.
 */
function salvageMirror(
  state: MachineState,
  entries: readonly RecoveredEntry[],
  nextIndex: number | undefined,
  doubts: Doubts,
  settle: () => void,
): void {
  let [expectedIndex, followsHole] = [nextIndex, false];
  for (const { kind, data, index } of entries.filter(({ lost }) => !lost)) {
    followsHole ||= index !== expectedIndex;
    expectedIndex = index + 1;
    if (kind !== "command") continue;
    const batch = decodeCommandBatch(data);
    for (const command of followsHole ? streamCommandsOf(batch) : []) {
      if (command.kind !== "copy") continue;
      if (command.isOnlyCopy) makeNext(state, command);
      followsHole = false;
      break;
    }
    replay(state, batch, "judge", doubts);
    settle();
  }
}

/** Gives up what lay between the stored position and this copy. */
function makeNext(state: MachineState, { originKey, position }: CopyCommand): void {
  const [turn, sequence] = [position.turn - 1, position.sequence - 1];
  if (turn <= (state.positions.get(originKey)?.turn ?? 0) || sequence < state.messages.lastSequence) return;
  skipLost(state, sequence);
  state.positions.move(originKey, { ...position, turn, sequence }, state.config);
}

/** `start` is the last sequence before the first entry, if that is known. */
function spansOf(entries: readonly RecoveredEntry[], start: number | undefined): Span[] {
  const batches = entries.map(({ kind, data }) =>
    kind === "command" ? decodeCommandBatch(data) : undefined,
  );
  const marks = new Map(
    batches.filter((batch) => batch !== undefined).map((batch) => [batch.markIndex, batch.mark]),
  );
  if (start !== undefined) marks.set(entries[0]!.index - 1, start);
  const spans: Span[] = [];
  for (const [at, { index }] of entries.entries()) {
    let span = spans.at(-1);
    if (span?.lastIndex !== index - 1 || marks.has(index - 1)) {
      spans.push((span = { batches: [], before: marks.get(index - 1), after: undefined, lastIndex: index }));
    }
    if (batches[at] !== undefined) span.batches.push(batches[at]);
    span.lastIndex = index;
    span.after = marks.get(index);
  }
  return spans;
}

/**
 * What becomes of a span's publishes: all are stored; they are judged again, which cannot differ from the first
 * time; they are judged again and go above the ceiling, since nothing follows them; or they are given up.
 */
type Treatment = "store" | "judge" | "renumber" | "drop";

function resumes(batch: CommandBatch): boolean {
  for (const { kind } of streamCommandsOf(batch)) if (kind === "resume") return true;
  return false;
}

/** `mayBePostponed` says that publishes which were postponed may have others after them that were stored. */
function treatmentOf(
  state: MachineState,
  span: Span,
  doubts: Doubts,
  { isLast, mayBePostponed }: { isLast: boolean; mayBePostponed: boolean },
): Treatment {
  const { before, after } = span;
  if (before !== undefined && before >= state.messages.lastSequence) {
    const found = survey(state, span);
    const stored = after === undefined ? undefined : after - before;
    if (stored === found.publishes) return "store";
    // Which were postponed depended on how long a removal took, and so on which messages existed.
    if (mayBePostponed && stored !== found.publishes - found.repeats) found.readsMessages = true;
    if (canJudge(found, stored, doubts)) return "judge";
  }
  return isLast ? "renumber" : "drop";
}

/** `stored` is how many of the publishes took a sequence the first time, if that is known. */
function canJudge(found: Survey, stored: number | undefined, doubts: Doubts): boolean {
  if (found.publishes === 0) return true;
  if (found.readsMessages && doubts.messages) return false;
  const fresh = found.publishes - found.repeats;
  if (stored !== undefined) return stored === fresh || !(doubts.ids && (found.hasIds || doubts.messages));
  // A forgotten id can only turn a repeat into a new message, which moves those after it. But a leader
  // follows a batch that held a repeat with a mark, so where only ids are lost this batch held none.
  return !(found.hasIds && doubts.ids && doubts.messages) || fresh <= 1;
}

interface Survey {
  publishes: number;
  /** Publishes whose ids are known already. */
  repeats: number;
  hasIds: boolean;
  /** Whether one is stored may depend on which messages exist. */
  readsMessages: boolean;
}

function survey(state: MachineState, { batches }: Span): Survey {
  const found = { publishes: 0, repeats: 0, hasIds: false, readsMessages: state.config.discard === "new" };
  const ids = new Set<string>();
  if (batches[0] !== undefined) advanceStreamTime(state, batches[0]);
  for (const batch of batches) {
    for (const command of streamCommandsOf(batch)) {
      if (command.kind === "configure") found.readsMessages = true;
      if (command.kind !== "publish" && sequencesOf(command) > 0) {
        // Whether it is stored depends on positions, counters or deadlines, which are in doubt whenever messages are.
        found.publishes += sequencesOf(command);
        found.readsMessages = true;
        found.hasIds ||= command.kind === "batches";
      }
      if (command.kind !== "publish") continue;
      const { hasId, idStart, idEnd, others } = directivesOf(command.message);
      found.publishes++;
      found.readsMessages ||= others !== undefined;
      if (!hasId) continue;
      const { bytes } = command.message;
      const id = bytes.toString("latin1", idStart, idEnd);
      found.hasIds = true;
      if (ids.has(id) || state.duplicates.find(bytes, idStart, idEnd) !== 0) found.repeats++;
      ids.add(id);
    }
  }
  return found;
}

function replay(state: MachineState, batch: CommandBatch, treatment: Treatment, doubts: Doubts): void {
  advanceStreamTime(state, batch);
  for (const command of streamCommandsOf(batch)) {
    // The slices in the log may no longer fit the removal, so it ends at once and nothing waits for it.
    if (doubts.messages) finishRemovals(state);
    else if (postpones(state, command)) continue;
    // It would now choose messages that were never sent. Without it they are delivered again, which is safe.
    if (command.kind === "deliver" && doubts.messages) continue;
    // A copy that brings its own sequence may jump, and so make a count of sequences agree by chance.
    const isUsed =
      command.kind === "copy" &&
      command.keepsStamp &&
      command.position.sequence <= state.messages.lastSequence;
    if (isUsed) continue;
    if (sequencesOf(command) === 0 || treatment === "judge" || treatment === "renumber")
      applyCommand(state, command);
    else if (treatment === "store") storeUnjudged(state, command);
  }
}

function finishRemovals(state: MachineState): void {
  state.removals.isPostponing = false;
  removeSlice(state, Infinity);
}

/** For a command that is known to have taken all of its sequences, whatever the state now says. */
function storeUnjudged(state: MachineState, command: StreamCommand): void {
  if (command.kind === "fire" && state.schedules.get(command.schedule) !== undefined)
    state.schedules.move(command.schedule, command.nextMs);
  if (command.kind === "publish" || command.kind === "fire")
    storePublished(state, command.message, directivesOf(command.message));
  else if (command.kind === "receive") storeReceived(state, command);
  else if (command.kind === "copy") storeCopy(state, command, directivesOf(command.message));
  else if (command.kind === "batches") storeBatches(state, command);
  else if (command.kind === "expire") storeMarker(state, command.marks!);
}
