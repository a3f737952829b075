// Replays what is left of a damaged log when there is no other replica to ask.
//
// A message gets its sequence as it is applied, so after a lost entry a plain replay would give later messages
// sequences that were acknowledged for others. But each entry notes the last sequence as of some earlier entry.
// Between two such marks, if the sequence moved by just the number of publishes, each was stored and its
// sequence is certain. Where it is not, the sequences are reported lost and never used again.
import { type CommandBatch, decodeCommandBatch } from "../group/command-batch.js";
import type { RecoveredLog } from "../group/recovered-log.js";
import type { RecoveredEntry } from "../storage/journal/recovery.js";
import { advanceTime, applyBatch, applyCommand, commandsOf, directivesOf } from "./machine.js";
import { store } from "./publish.js";
import { recordLoss } from "./retention.js";
import type { MachineState } from "./state.js";

/** Whole entries in a row, and the last sequence before and after them where that is known. */
interface Span {
  readonly batches: CommandBatch[];
  readonly before: number | undefined;
  after: number | undefined;
  lastIndex: number;
}

/** No sequence above `ceiling` has been used. `settle` is called after each entry. */
export function salvage(state: MachineState, log: RecoveredLog, ceiling: number, settle: () => void): void {
  const { entries, intactCount, openEnded } = log;
  for (const { kind, data } of entries.slice(0, intactCount)) {
    if (kind === "command") applyBatch(state, decodeCommandBatch(data));
    settle();
  }

  let isEndKnown = false;
  const spans = spansOf(entries.slice(intactCount).filter((entry) => !entry.lost));
  for (const span of spans) {
    const isLast = span === spans.at(-1);
    const treatment = treatmentOf(state, span, isLast);
    skipTo(state, treatment === "renumber" ? ceiling : (span.before ?? 0));
    for (const batch of span.batches) {
      replay(state, batch, treatment);
      settle();
    }
    skipTo(state, span.after ?? 0);
    isEndKnown = isLast && treatment !== "drop" && span.lastIndex === entries.at(-1)?.index;
  }
  if (openEnded || !isEndKnown) skipTo(state, ceiling);
}

function spansOf(entries: readonly RecoveredEntry[]): Span[] {
  const batches = entries.map(({ kind, data }) =>
    kind === "command" ? decodeCommandBatch(data) : undefined,
  );
  const marks = new Map(
    batches.filter((batch) => batch !== undefined).map((batch) => [batch.markIndex, batch.mark]),
  );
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

function treatmentOf(state: MachineState, { batches, before, after }: Span, isLast: boolean): Treatment {
  let publishes = 0;
  let dependsOnHistory = state.config.discard === "new";
  for (const batch of batches) {
    for (const command of commandsOf(batch)) {
      if (command.kind === "configure") dependsOnHistory = true;
      if (command.kind !== "publish") continue;
      const { hasId, others } = directivesOf(command.row);
      dependsOnHistory ||= hasId || others !== undefined;
      publishes++;
    }
  }
  if (before !== undefined && before >= state.messages.lastSequence) {
    if (after === before + publishes) return "store";
    if (after === undefined && (publishes === 0 || !dependsOnHistory)) return "judge";
  }
  return isLast ? "renumber" : "drop";
}

function replay(state: MachineState, batch: CommandBatch, treatment: Treatment): void {
  advanceTime(state, batch.timeMicroseconds);
  for (const command of commandsOf(batch)) {
    // It would now choose messages that were never sent. Without it they are delivered again, which is safe.
    if (command.kind === "deliver") continue;
    if (command.kind !== "publish" || treatment === "judge" || treatment === "renumber")
      applyCommand(state, command);
    else if (treatment === "store") store(state, command.row, directivesOf(command.row));
  }
}

function skipTo(state: MachineState, sequence: number): void {
  const { messages } = state;
  if (sequence <= messages.lastSequence) return;
  recordLoss(state, [[messages.lastSequence + 1, sequence]]);
  messages.lastSequence = sequence;
}
