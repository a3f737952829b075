// How a message leaves a stream, which its consumers have to hear of. `removals.ts` has the ways in which many leave.
import { assert } from "../../support/assert.js";
import { appendRange, type Range } from "../../support/ranges.js";
import { Filter } from "../index/filter.js";
import { isStill } from "./config.js";
import type { ConsumerState } from "./consumer/consumer-state.js";
import type { Abandoned } from "./consumer/consumer.js";
import { EXHAUSTED, NONE, SETTLED } from "./consumer/pending.js";
import type { MachineState } from "./state.js";

/** Telling this many consumers of a removal costs as much as the rest of it. */
const CONSUMERS_PER_REMOVAL = 16;
/** The leader looks again at a consumer that is left with nothing to deliver, which costs as much as this many removals. */
const DRAINED_COST = 16;
/** The part of `expirySlice` that a batch takes from format 2 on. A busy stream applies several batches in a turn. */
const EXPIRY_SHARE = 1 / 8;

/** Reports that the consumer will not deliver this pending message again. */
export function abandon(
  state: MachineState,
  consumer: ConsumerState,
  row: number,
  cause: Abandoned["cause"],
  reason = "",
): void {
  const { pending } = consumer;
  const [sequence, consumerSequence] = [pending.sequence(row), pending.consumerSequence(row)];
  const abandoned = { cause, sequence, consumerSequence, deliveryCount: pending.deliveries(row), reason };
  (state.effects.abandoned ??= []).push([consumer, abandoned]);
}

/** The message must exist. Unless `quietly`, a consumer that was awaiting its ack reports it as abandoned. */
export function removeMessage(state: MachineState, sequence: number, quietly = false): void {
  const { messages, consumers } = state;
  const subjectId = messages.index.subjectOf(sequence);
  assert(subjectId !== 0, "a message that is removed exists");
  state.watcher?.onRemoving(subjectId, sequence, state.effects);
  const { drainedCount } = consumers;
  const matching = consumers.noteRemoving(subjectId, sequence, state.effects);
  // Forgetting a subject costs as much again.
  const isLast = messages.index.subjects.count(subjectId) === 1;
  state.removals.spent += 1 + Number(isLast) + matching.length / CONSUMERS_PER_REMOVAL;
  state.removals.spent += DRAINED_COST * (consumers.drainedCount - drainedCount);
  for (const consumer of matching) {
    if (consumer.lanes?.onRemoving(sequence)) state.change(consumer);
    dropPending(state, consumer, sequence, quietly);
  }
  if (consumers.refiltered.size > 0) {
    for (const consumer of consumers.refiltered) {
      dropPending(state, consumer, sequence, quietly);
      if (consumer.pending.size === 0) consumers.refiltered.delete(consumer);
    }
  }
  if (state.withDeadLetters.size > 0) loseLetters(state, sequence, quietly);
  if (state.ageing.ttls.size > 0) state.ageing.ttls.delete(sequence);
  if (state.schedules.size > 0) state.schedules.delete(sequence);
  messages.remove(sequence);
}

function dropPending(state: MachineState, consumer: ConsumerState, sequence: number, quietly: boolean): void {
  const row = consumer.pending.find(sequence);
  if (row === NONE) return;
  if (!quietly && consumer.pending.state(row) !== EXHAUSTED) abandon(state, consumer, row, "removed");
  state.change(consumer);
  consumer.conclude(row, SETTLED);
}

/** Gives false if there is no such message. */
export function applyDelete(state: MachineState, sequence: number, erases: boolean): boolean {
  if (!state.messages.index.has(sequence)) return false;
  removeMessage(state, sequence);
  if (erases) state.erasures.add(sequence, state.messages.limits.erasuresMax);
  else state.effects.purged = true;
  return true;
}

/** A consumer is done with the message, which may have been all that kept it. */
export function releaseMessage(state: MachineState, sequence: number): void {
  const { retention } = state.config;
  if (retention === "limits") return;
  const subjectId = state.messages.index.subjectOf(sequence);
  if (subjectId === 0 || isDeadLetter(state, sequence)) return;
  if (retention === "interest") {
    for (const other of state.consumers.matchingId(subjectId)) if (other.needs(sequence)) return;
    for (const other of state.consumers.refiltered) if (other.pending.find(sequence) !== NONE) return;
  }
  // A purge that keeps some of its matches would otherwise remove another in this one's place.
  for (const removal of state.removals.waiting) {
    if (removal.kind !== "purge" || removal.keep === 0 || sequence >= removal.countedBelow) continue;
    if (new Filter(state.messages.index, removal.subjects).includes(sequence)) removal.matchCount--;
  }
  removeMessage(state, sequence, true);
}

/** When time alone will next remove a message. Where that may leave a marker, it is the leader's task instead. */
export function nextExpiryMs({ config, ageing, maxAgeMs, removals }: MachineState): number {
  // A postponed command may be the one that raises `max_age`.
  if (removals.isActive || removals.isPostponing) return Infinity;
  return isStill(config) || config.subject_delete_marker_ttl !== undefined
    ? Infinity
    : ageing.earliestMs(maxAgeMs);
}

/** Beyond a slice, it removes as many as are `arriving`, so that expiry keeps up with any rate. */
export function expireMessages(state: MachineState, arriving = 0): void {
  const { ageing, maxAgeMs, nowMs } = state;
  if (nextExpiryMs(state) > nowMs) return;
  const { expirySlice } = state.messages.limits;
  const slice = state.removals.slice === Infinity ? expirySlice : Math.ceil(EXPIRY_SHARE * expirySlice);
  for (const sequence of ageing.due(nowMs, maxAgeMs, slice + arriving)) removeMessage(state, sequence);
}

/** Empties the stream, without a look at each message. */
export function removeAll(state: MachineState): void {
  state.messages.removeAll();
  state.ageing.ttls.clear();
  state.schedules.clear();
  loseAllLetters(state);
  for (const consumer of state.consumers.all()) {
    if (consumer.pendingCount + consumer.pending.size === 0) continue;
    state.change(consumer);
    consumer.forgetMissing();
  }
  state.watcher?.onEmptied();
}

/** Passes over the sequences through this one, and reports them as lost. */
export function skipLost(state: MachineState, sequence: number): void {
  const { messages } = state;
  if (sequence <= messages.lastSequence) return;
  recordLoss(state, [[messages.lastSequence + 1, sequence]]);
  messages.lastSequence = sequence;
}

/** Past the limit, the oldest ranges are merged: the report grows vaguer but never leaves a loss out. */
export function recordLoss(state: MachineState, lost: readonly Range[]): void {
  const ranges: Range[] = [];
  for (const [first, last] of [...state.lostRanges, ...lost].sort((a, b) => a[0] - b[0]))
    appendRange(ranges, first, last);
  const excess = ranges.length - state.messages.limits.lostRangesMax;
  if (excess > 0) ranges.splice(0, excess + 1, [ranges[0]![0], ranges[excess]![1]]);
  state.lostRanges = ranges;
  if (lost.length > 0) state.removals.forgetCounts();
}

// What retention has to know of dead letters. A letter may outlast its consumer's filter, so these do not go by subject.

function isDeadLetter(state: MachineState, sequence: number): boolean {
  if (state.withDeadLetters.size === 0) return false;
  for (const { deadLetters } of state.withDeadLetters) if (deadLetters?.has(sequence) === true) return true;
  return false;
}

/** The stream is losing the message. Unless `quietly`, its consumers report that. */
function loseLetters(state: MachineState, sequence: number, quietly: boolean): void {
  for (const consumer of state.withDeadLetters) {
    const letter = consumer.deadLetters?.get(sequence);
    if (letter === undefined) continue;
    dropLetter(state, consumer, sequence);
    state.change(consumer);
    if (quietly) continue;
    (state.effects.abandoned ??= []).push([
      consumer,
      { cause: "removed", sequence, consumerSequence: 0, deliveryCount: letter.deliveries, reason: "" },
    ]);
  }
}

/** The stream has been emptied. */
function loseAllLetters(state: MachineState): void {
  for (const consumer of state.withDeadLetters) {
    state.change(consumer);
    for (const { sequence } of consumer.deadLetters?.all() ?? []) dropLetter(state, consumer, sequence);
  }
}

export function dropLetter(state: MachineState, consumer: ConsumerState, sequence: number): void {
  consumer.deadLetters?.delete(sequence);
  if (consumer.deadLetters?.size === 0) state.withDeadLetters.delete(consumer);
}
