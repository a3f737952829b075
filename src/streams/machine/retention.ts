// Every way in which a message leaves a stream, each of which its consumers have to hear of.
import { assert } from "../../support/assert.js";
import { appendRange, type Range } from "../../support/ranges.js";
import { Filter } from "../index/filter.js";
import { isHeld, isStill, type StreamConfig } from "./config.js";
import type { ConsumerState } from "./consumer/consumer-state.js";
import type { Abandoned } from "./consumer/consumer.js";
import { EXHAUSTED, NONE, SETTLED } from "./consumer/pending.js";
import type { Messages } from "./messages.js";
import type { MachineState } from "./state.js";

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
  for (const consumer of consumers.noteRemoving(subjectId, sequence, state.effects)) {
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
  removeMessage(state, sequence, true);
}

/** After an interest stream has lost a consumer or a filter, or has only now become one. */
export function releaseUnwanted(state: MachineState): void {
  if (state.config.retention !== "interest" || isHeld(state.config)) return;
  const { index } = state.messages;
  let through = Infinity;
  for (const { cursor } of state.consumers.all()) {
    if (cursor.filter.matchesAll) through = Math.min(through, cursor.awaitsAllAfter);
  }
  for (let at = index.first; at !== 0 && at <= through; at = index.next(at + 1)) releaseMessage(state, at);
}

export function trimSubject(state: MachineState, subjectId: number, countMax: number, quietly = false): void {
  const { subjects } = state.messages.index;
  while (subjects.count(subjectId) > countMax) removeMessage(state, subjects.first(subjectId), quietly);
}

/** A stream that discards new messages keeps its old ones even when a limit is lowered beneath them. */
export function trimToLimits(state: MachineState): void {
  const { messages, config } = state;
  if (config.discard === "new") return;
  const { index } = messages;
  while (config.max_msgs > 0 && index.count > config.max_msgs) removeMessage(state, index.first);
  while (config.max_bytes > 0 && messages.bytes > config.max_bytes) removeMessage(state, index.first);
}

/** When time alone will next remove a message. Where that may leave a marker, it is the leader's task instead. */
export function nextExpiryMs({ config, ageing, maxAgeMs }: MachineState): number {
  return isStill(config) || config.subject_delete_marker_ttl !== undefined
    ? Infinity
    : ageing.earliestMs(maxAgeMs);
}

/** Beyond a slice, it removes as many as are `arriving`, so that expiry keeps up with any rate. */
export function expireMessages(state: MachineState, arriving = 0): void {
  const { ageing, maxAgeMs, nowMs } = state;
  if (nextExpiryMs(state) > nowMs) return;
  for (const sequence of ageing.due(nowMs, maxAgeMs, state.messages.limits.expirySlice + arriving))
    removeMessage(state, sequence);
}

export interface PurgeRequest {
  readonly filter?: string;
  /** Makes it one slice of a long purge, which looks at nothing before this sequence. It needs `below`. */
  readonly from?: number;
  /** On the last slice: whether the others removed anything, since only then are consumers moved up. */
  readonly hasRemoved?: boolean;
  /** Removes only messages below this sequence. */
  readonly below?: number;
  /** Keeps this many of the newest that match. */
  readonly keep?: number;
}

/** Gives the number of messages removed. */
export function purge(
  state: MachineState,
  { filter: subject, from, hasRemoved, below = 0, keep = 0 }: PurgeRequest,
): number {
  const { messages } = state;
  state.effects.purged = true;
  const filter = Filter.of(messages.index, subject);
  const count =
    from === undefined ? removeOldest(state, filter, below, keep) : removeBetween(state, filter, from, below);

  // Clients expect a purge to move consumers up to what is left.
  if (from === undefined ? count === 0 : hasRemoved !== true) return count;
  for (const consumer of state.consumers.all()) {
    state.change(consumer);
    skipPurged(consumer, messages);
  }
  state.watcher?.onPurged(state.effects);
  return count;
}

export function skipPurged(consumer: ConsumerState, { firstSequence }: Messages): void {
  consumer.lanes?.skipThrough(firstSequence - 1);
  if (consumer.cursor.passed >= firstSequence) return;
  consumer.cursor.skipThrough(firstSequence - 1);
  consumer.raiseFloor();
}

function removeOldest(state: MachineState, filter: Filter, below: number, keep: number): number {
  const { messages } = state;
  const { index } = messages;
  const count = Math.max(0, filter.countFrom(1) - (below > 0 ? filter.countFrom(below) : keep));

  if (count > 0 && count === index.count) {
    messages.removeAll();
    state.ageing.ttls.clear();
    state.schedules.clear();
    loseAllLetters(state);
    for (const consumer of state.consumers.all()) consumer.forgetMissing();
    state.watcher?.onEmptied();
  } else {
    for (let left = count, at = count > 0 ? filter.next(1) : 0; left > 0; left--) {
      // Found before the removal, while the subject's chain still leads on from here.
      const next = left > 1 ? filter.next(at + 1) : 0;
      removeMessage(state, at, true);
      at = next;
    }
  }
  return count;
}

function removeBetween(state: MachineState, filter: Filter, from: number, below: number): number {
  let count = 0;
  for (let at = filter.candidateFrom(from); at !== 0 && at < below; at = filter.candidateFrom(at + 1)) {
    if (!filter.includes(at)) continue;
    removeMessage(state, at, true);
    count++;
  }
  return count;
}

/** Removes messages whose bytes have been found damaged, so that no consumer waits on them, and says so. */
export function loseMessages(state: MachineState, [first, last]: Range): void {
  const { messages } = state;
  const lost = messages.index.rangesIn(first, last);
  const bytesBefore = messages.bytes;
  for (const [from, to] of lost) for (let at = from; at <= to; at++) removeMessage(state, at, true);
  state.lostBytes += bytesBefore - messages.bytes;
  recordLoss(state, lost);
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
}

// What a new configuration does to the messages that a stream has.

export function configure(state: MachineState, version: number, config: StreamConfig): void {
  const { messages, config: before } = state;
  if (state.version === 0)
    messages.lastSequence = Math.max(messages.lastSequence, (config.first_seq ?? 0) - 1);
  state.version = version;
  state.config = config;
  state.effects.configured = true;

  if (isHeld(config)) return;
  const wasLimited = config.max_msgs_per_subject === before.max_msgs_per_subject && !isHeld(before);
  if (config.max_msgs_per_subject > 0 && !wasLimited) {
    for (const id of messages.index.subjects.ids()) trimSubject(state, id, config.max_msgs_per_subject);
  }
  trimToLimits(state);
  expireMessages(state);
  if (config.retention !== before.retention) releaseUnwanted(state);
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
  for (const consumer of state.withDeadLetters)
    for (const { sequence } of consumer.deadLetters?.all() ?? []) dropLetter(state, consumer, sequence);
}

export function dropLetter(state: MachineState, consumer: ConsumerState, sequence: number): void {
  consumer.deadLetters?.delete(sequence);
  if (consumer.deadLetters?.size === 0) state.withDeadLetters.delete(consumer);
}
