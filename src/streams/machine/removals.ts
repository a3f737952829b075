// Whatever may remove very many messages. The command that begins a removal does one slice of it, which is usually
// all. The rest waits in the state for the leader's `removeSlice` commands, and ends as if it had been done at once:
// `postponement.ts` says what may be applied meanwhile.
//
// A removal walks in order of sequence, and its cost is counted from what every replica has alike.
import { appendRange, type Range } from "../../support/ranges.js";
import { Filter } from "../index/filter.js";
import { isHeld, type StreamConfig } from "./config.js";
import type { ConsumerState } from "./consumer/consumer-state.js";
import type { Messages } from "./messages.js";
import type { Purge, Remaining, Removal, Trim } from "./removal-queue.js";
import { expireMessages, recordLoss, releaseMessage, removeAll, removeMessage } from "./retention.js";
import type { MachineState } from "./state.js";

// Costs, where removing a message is 1. They are powers of two, so that sums are exact.
const VISIT_COST = 1 / 4;
/** The next match may be on another page of the index, or be found by trying each message before it. */
const GAP_COST = 1 / 8;
const GAP_MAX = 1024;
/** A stream of no more than so many slices has its index in memory, where gaps cost too little to count. */
const SHORT_STREAM_SLICES = 16;

/** Commands of format 2. */
export type RemovalCommand =
  /** From here on, a removal goes in slices of this size. */
  | { readonly kind: "setSlice"; readonly slice: number }
  /** `size` is more than a slice where publishes have added to the work. */
  | { readonly kind: "removeSlice"; readonly size: number }
  /** The commands that were postponed follow this one. */
  | { readonly kind: "resume" };

/** Gives how many messages a purge removed, if one has ended. */
export function removeSlice(state: MachineState, size: number): number | undefined {
  if (!state.removals.isActive) return undefined;
  const purgedCount = work(state, size);
  if (state.removals.isActive) return purgedCount;
  expireMessages(state);
  // Publishes to blocked subjects could not be set aside while a message that was going lay before them.
  for (const consumer of state.consumers.hasLanes ? state.consumers.all() : [])
    if (consumer.lanes?.passBlocked(state.messages.limits.passedPerGrantMax)) state.change(consumer);
  return purgedCount;
}

function begin(state: MachineState, removal: Removal): number | undefined {
  const { waiting, slice } = state.removals;
  state.removals.filter = undefined;
  // Limits come after a roll-up, which may leave them nothing to do.
  const isAhead = removal.kind !== "release" && waiting.at(-1)?.kind === "limits";
  waiting.splice(waiting.length - Number(isAhead), 0, removal);
  return waiting.length === 1 ? work(state, slice) : undefined;
}

function work(state: MachineState, size: number): number | undefined {
  const { removals } = state;
  const end = removals.spent + size;
  let purgedCount: number | undefined;
  for (let removal; (removal = removals.waiting[0]) !== undefined && advance(state, removal, end);) {
    removals.waiting.shift();
    removals.filter = undefined;
    if (removal.kind === "purge") purgedCount = removal.removedCount;
  }
  return purgedCount;
}

/** Works until `removals.spent` reaches `end`. True if the removal is done. */
function advance(state: MachineState, removal: Removal, end: number): boolean {
  const { messages, removals } = state;
  const { index } = messages;
  const subjects = "subjects" in removal ? removal.subjects : [];
  const filter = (removals.filter ??= new Filter(index, subjects));
  switch (removal.kind) {
    case "purge":
      return advancePurge(state, removal, filter, end);
    case "subject": {
      const name = Buffer.from(removal.subject, "latin1");
      const id = index.subjects.names.find(name, 0, name.length);
      for (let at = index.subjects.first(id); at !== 0 && at <= removal.through;) {
        if (removals.spent >= end) return false;
        const next = index.nextOfSubject(at);
        removals.spent += gapCost(state, at, next);
        removeMessage(state, at, true);
        at = next;
      }
      state.effects.purged = true;
      return true;
    }
    case "limits":
      return trimSubjects(state, removal, filter, end) && trimOldest(state, end);
    case "release":
      return walk(state, removal, filter, end, (sequence) => releaseMessage(state, sequence));
    case "lose": {
      const lost: Range[] = [];
      const bytesBefore = messages.bytes;
      const isDone = walk(state, removal, filter, end, (sequence) => {
        appendRange(lost, sequence, sequence);
        removeMessage(state, sequence, true);
      });
      state.lostBytes += bytesBefore - messages.bytes;
      recordLoss(state, lost);
      return isDone;
    }
  }
}

/** Visits the matches that remain, until `visit` gives false. True unless the slice ends first. */
function walk(
  state: MachineState,
  remaining: Remaining,
  filter: Filter,
  end: number,
  visit: (sequence: number) => unknown,
): boolean {
  const { messages, removals } = state;
  const { index } = messages;
  const isScanned = filter.matchesAll || remaining.isBroad === true;
  const source = isScanned ? index : filter;
  let at = remaining.from > remaining.through ? 0 : source.next(remaining.from);
  while (at !== 0 && at <= remaining.through) {
    remaining.from = at;
    if (removals.spent >= end) return false;
    // Found before the removal, while the subject's chain still leads on from here.
    const next = at === remaining.through ? 0 : source.next(at + 1);
    removals.spent += VISIT_COST + (isScanned ? 0 : gapCost(state, at, next));
    if ((remaining.isBroad !== true || filter.includes(at)) && visit(at) === false) break;
    at = next;
  }
  remaining.from = remaining.through + 1;
  return true;
}

/** A stream that has a limit for each subject keeps its index in memory too. */
function gapCost({ messages, config, removals }: MachineState, at: number, next: number): number {
  if (config.max_msgs_per_subject > 0 || messages.index.count <= SHORT_STREAM_SLICES * removals.slice)
    return 0;
  return GAP_COST * Math.min(GAP_MAX, Math.max(0, next - at - 1));
}

/** One search for a filter's next match may look at each of its subjects, so with many it is tried on each message. */
export function isBroad({ messages, removals: { slice } }: MachineState, filter: Filter): boolean {
  if (filter.matchesAll || messages.index.subjects.size <= slice) return false;
  let count = 0;
  return filter.someSubject(() => ++count > slice);
}

// Purges.

export interface PurgeRequest {
  readonly filter?: string;
  /** Removes only messages below this sequence. */
  readonly below?: number;
  /** Keeps this many of the newest that match. */
  readonly keep?: number;
  /** A leader of format 1 sends a long purge in parts, each of which looks at nothing before this sequence. */
  readonly from?: number;
  /** On the last part: whether the others removed anything, since only then are consumers moved up. */
  readonly hasRemoved?: boolean;
}

/** Gives the number of messages removed; undefined if there is more to do. */
export function purge(state: MachineState, request: PurgeRequest): number | undefined {
  const { index, lastSequence } = state.messages;
  const { below = 0 } = request;
  const filter = Filter.of(index, request.filter);
  if (request.from !== undefined) return purgePart(state, filter, request.from, below, request.hasRemoved);

  const keep = below > 0 ? 0 : (request.keep ?? 0);
  const through = below > 0 ? Math.min(below - 1, lastSequence) : lastSequence;
  const isCounted = !isBroad(state, filter);
  const matchCount = isCounted ? filter.countFrom(1) : 0;
  if (matchCount > 0 && matchCount === index.count && keep === 0 && index.next(through + 1) === 0) {
    removeAll(state);
    endPurge(state, true);
    return matchCount;
  }
  return begin(state, {
    kind: "purge",
    subjects: filter.subjects,
    isBroad: !isCounted,
    from: 1,
    through,
    keep,
    countedBelow: isCounted || keep === 0 ? through + 1 : 1,
    matchCount,
    removedCount: 0,
  });
}

function advancePurge(state: MachineState, purging: Purge, filter: Filter, end: number): boolean {
  const uncounted = { from: purging.countedBelow, through: purging.through, isBroad: purging.isBroad };
  const isCounted = walk(state, uncounted, filter, end, () => purging.matchCount++);
  purging.countedBelow = uncounted.from;
  const remove = (sequence: number): boolean => {
    if (purging.keep > 0 && purging.matchCount <= purging.keep) return false;
    removeMessage(state, sequence, true);
    purging.matchCount--;
    purging.removedCount++;
    return true;
  };
  if (!isCounted || !walk(state, purging, filter, end, remove)) return false;
  endPurge(state, purging.removedCount > 0);
  return true;
}

function purgePart(
  state: MachineState,
  filter: Filter,
  from: number,
  below: number,
  hasRemoved = false,
): number {
  let count = 0;
  walk(state, { from, through: below - 1, isBroad: !filter.isLiteral }, filter, Infinity, (sequence) => {
    removeMessage(state, sequence, true);
    count++;
  });
  endPurge(state, hasRemoved);
  return count;
}

/** Clients expect a purge to move consumers up to what is left. That gives none of them anything to deliver. */
function endPurge(state: MachineState, hasRemoved: boolean): void {
  state.effects.purged = true;
  if (!hasRemoved) return;
  for (const consumer of state.consumers.all())
    if (skipPurged(consumer, state.messages)) state.unsavedConsumers.add(consumer.id);
  state.watcher?.onPurged(state.effects);
}

/** True if the consumer may have changed. */
export function skipPurged(consumer: ConsumerState, { firstSequence }: Messages): boolean {
  consumer.lanes?.skipThrough(firstSequence - 1);
  if (consumer.cursor.passed >= firstSequence) return consumer.lanes !== undefined;
  consumer.cursor.skipThrough(firstSequence - 1);
  consumer.raiseFloor();
  return true;
}

/** Quietly removes the subject's messages through this sequence. */
export function purgeSubject(state: MachineState, subjectId: number, through: number): void {
  const { subjects } = state.messages.index;
  if (subjects.count(subjectId) === 0 || subjects.first(subjectId) > through) return;
  begin(state, { kind: "subject", subject: subjects.decode(subjectId, "latin1"), through });
}

/** Removes messages whose bytes have been found damaged, so that no consumer waits on them, and says so. */
export function loseMessages(state: MachineState, [from, last]: Range): void {
  begin(state, { kind: "lose", from, through: Math.min(last, state.messages.lastSequence) });
}

// Limits.

/** Follows the storing of a message. */
export function trimToLimits(state: MachineState, subjectId: number): void {
  const { messages, config, removals } = state;
  const { waiting } = removals;
  if (waiting.length > 0) {
    // What is being removed may yet make the room.
    if (waiting.at(-1)!.kind !== "limits") waiting.push({ kind: "limits", from: messages.lastSequence });
    return;
  }
  const { subjects } = messages.index;
  while (config.max_msgs_per_subject > 0 && subjects.count(subjectId) > config.max_msgs_per_subject)
    removeMessage(state, subjects.first(subjectId));
  if (isOverLimits(state) && !trimOldest(state, removals.spent + removals.slice))
    waiting.push({ kind: "limits", from: messages.lastSequence + 1 });
}

/** A stream that discards new messages keeps its old ones even when a limit is lowered beneath them. */
function isOverLimits({ messages, config: { discard, max_msgs, max_bytes } }: MachineState): boolean {
  if (discard === "new") return false;
  return (max_msgs > 0 && messages.index.count > max_msgs) || (max_bytes > 0 && messages.bytes > max_bytes);
}

function trimOldest(state: MachineState, end: number): boolean {
  while (isOverLimits(state)) {
    if (state.removals.spent >= end) return false;
    removeMessage(state, state.messages.index.first);
  }
  return true;
}

/** One removal for each message is enough: of those that have been visited, no subject has more than its limit. */
function trimSubjects(state: MachineState, trim: Trim, all: Filter, end: number): boolean {
  const { index, lastSequence } = state.messages;
  const countMax = state.config.max_msgs_per_subject;
  if (countMax <= 0) return true;
  const remaining = { from: trim.from, through: lastSequence };
  const isDone = walk(state, remaining, all, end, (sequence) => {
    const id = index.subjectOf(sequence);
    if (index.subjects.count(id) <= countMax) return;
    // A subject that has not grown since the update has had none spared, which saves a search for its first.
    const isFirst = index.subjects.last(id) <= (trim.updatedAt ?? 0);
    removeMessage(state, isFirst ? sequence : index.subjects.first(id));
  });
  trim.from = remaining.from;
  return isDone;
}

/** No subject that has too many messages has one before this. */
function firstInExcess({ messages, config, removals }: MachineState, before: StreamConfig): number {
  const { subjects, count } = messages.index;
  const [countMax, countMaxBefore] = [config.max_msgs_per_subject, before.max_msgs_per_subject];
  const none = messages.lastSequence + 1;
  if (countMax <= 0 || count - subjects.size < countMax) return none;
  if (countMaxBefore > 0 && countMaxBefore <= countMax && !isHeld(before)) return none;
  if (subjects.size > removals.slice) return 1;
  const crowded = subjects.ids((id) => subjects.count(id) > countMax);
  return crowded.reduce((first, id) => Math.min(first, subjects.first(id)), none);
}

export function configure(state: MachineState, version: number, config: StreamConfig): void {
  const { messages, config: before } = state;
  if (state.version === 0)
    messages.lastSequence = Math.max(messages.lastSequence, (config.first_seq ?? 0) - 1);
  state.version = version;
  state.config = config;
  state.effects.configured = true;

  if (isHeld(config)) return;
  begin(state, { kind: "limits", from: firstInExcess(state, before), updatedAt: messages.lastSequence });
  expireMessages(state);
  if (config.retention !== before.retention) releaseUnwanted(state, EVERYTHING);
}

// Interest.

/** Covers the messages that a consumer keeps in an interest stream. */
interface Interest {
  readonly subjects: readonly string[];
  readonly from: number;
}

const EVERYTHING: Interest = { subjects: [], from: 1 };

/** To be taken before the consumer changes. Undefined if it keeps nothing. */
export function interestOf(state: MachineState, consumer: ConsumerState): Interest | undefined {
  if (state.config.retention !== "interest") return undefined;
  // This also finds what no consumer was keeping, as a log of format 1 requires.
  if (state.messages.index.count <= state.removals.slice) return EVERYTHING;
  const { cursor, pending, lanes, deadLetters } = consumer;
  let from = Math.min(cursor.count > 0 ? cursor.passed + 1 : Infinity, lanes?.firstWaiting || Infinity);
  let { subjects } = cursor.filter;
  const include = (sequence: number): void => {
    from = Math.min(from, sequence);
    // It came by an earlier filter.
    if (subjects.length > 0 && !cursor.filter.includes(sequence)) subjects = [];
  };
  pending.forEach((row) => include(pending.sequence(row)));
  for (const { sequence } of deadLetters?.all() ?? []) include(sequence);
  return from === Infinity ? undefined : { subjects, from };
}

/** After an interest stream has lost a consumer or a filter, or has only now become one. */
export function releaseUnwanted(state: MachineState, interest: Interest | undefined): void {
  if (interest === undefined || state.config.retention !== "interest" || isHeld(state.config)) return;
  const { subjects } = interest;
  let through = state.messages.lastSequence;
  for (const { cursor } of state.consumers.all()) {
    const { matchesAll, subjects: taken } = cursor.filter;
    if (matchesAll || (subjects.length > 0 && subjects.every((subject) => taken.includes(subject))))
      through = Math.min(through, cursor.awaitsAllAfter);
  }
  const filter = new Filter(state.messages.index, subjects);
  begin(state, { kind: "release", ...interest, through, isBroad: isBroad(state, filter) });
}
