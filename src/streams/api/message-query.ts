// Which messages a get asks for, whether it comes through STREAM.MSG.GET or DIRECT.GET.
import type { MaybePromise } from "../../support/maybe.js";
import type { StoredMessage } from "../../store/segments/stored-message.js";
import type { Stream } from "../leader/stream.js";
import { ANY_TAIL, isValidSubject } from "../../subject/syntax.js";
import { formatTime, NANOSECONDS_PER_SECOND } from "../../support/time.js";
import type { MessageQuery } from "./requests.js";

/** Counting the matches of a filter visits each of them, so it stops here. */
const COUNTED_MATCHES_MAX = 100_000;

export function namesNothing(query: MessageQuery): boolean {
  return !hasStart(query) && !query.last_by_subj && !query.next_by_subj && query.multi_last.length === 0;
}

export function isContradictory(query: MessageQuery): boolean {
  const selectors = [query.last_by_subj, query.next_by_subj, query.multi_last.length].filter(Boolean);
  return (
    selectors.length > 1 ||
    (query.last_by_subj !== "" && (hasStart(query) || query.batch > 0)) ||
    (query.seq > 0 && query.start_time !== undefined) ||
    (query.up_to_seq > 0 && query.up_to_time !== undefined)
  );
}

/** The sequence to read for a query of one message; 0 if there is none. */
function findOne(stream: Stream, query: MessageQuery): number {
  if (query.last_by_subj)
    return isValidSubject(query.last_by_subj) ? stream.messages.findLast(query.last_by_subj) : 0;
  if (query.seq > 0 && !query.next_by_subj) return query.seq;
  const filter = filterOf(query);
  return isValidSubject(filter) ? stream.messages.findNext(startOf(stream, query), filter) : 0;
}

/** A message found damaged as it is read leaves the stream, and a search is then made again. */
export function readOne(
  stream: Stream,
  query: MessageQuery,
  tried = 0,
): MaybePromise<StoredMessage | undefined> {
  const sequence = findOne(stream, query);
  if (sequence === 0 || sequence === tried) return undefined;
  const read = stream.messages.read([sequence]);
  if (!(read instanceof Promise)) return read[0];
  return read.then(
    async ([message]) => message ?? ((await stream.barrier()) ? readOne(stream, query, sequence) : undefined),
  );
}

export function startOf(stream: Stream, query: MessageQuery): number {
  return query.start_time === undefined
    ? Math.max(1, query.seq)
    : stream.messages.findByTime(query.start_time);
}

export function filterOf(query: MessageQuery): string {
  return query.next_by_subj || ANY_TAIL;
}

/** The first `limit` sequences at or after `from` that match. */
export function findMany(stream: Stream, from: number, filter: string, limit: number): number[] {
  const sequences = [];
  for (let next = from; sequences.length < limit; next++) {
    next = stream.messages.findNext(next, filter);
    if (next === 0) break;
    sequences.push(next);
  }
  return sequences;
}

export function countFrom(stream: Stream, from: number, filter: string): number {
  const { messages, deleted, firstSequence, lastSequence } = stream.state();
  if (filter === ANY_TAIL && from <= firstSequence) return messages;
  if (filter === ANY_TAIL && deleted === 0) return Math.max(0, lastSequence - from + 1);
  return findMany(stream, from, filter, COUNTED_MATCHES_MAX).length;
}

/** The last sequence up to `upTo` of each subject that matches, ascending; undefined if there are too many. */
export function findLastOfEach(
  stream: Stream,
  filters: readonly string[],
  upTo: number,
  limit: number,
): number[] | undefined {
  const sequences = new Set<number>();
  for (const filter of new Set(filters.filter(isValidSubject))) {
    for (const [subject] of stream.messages.subjectCounts(filter)) {
      const sequence = findLastUpTo(stream, subject, upTo);
      if (sequence > 0) sequences.add(sequence);
      if (sequences.size > limit) return undefined;
    }
  }
  return [...sequences].sort((a, b) => a - b);
}

export function timeOf(message: StoredMessage): string {
  return formatTime(BigInt(message.seconds) * NANOSECONDS_PER_SECOND + BigInt(message.nanoseconds));
}

export function findLastUpTo(stream: Stream, subject: string, upTo: number): number {
  const last = stream.messages.findLast(subject);
  if (last <= upTo) return last;
  // A stream is searched forwards only, so bisect. No match lies above `ceiling` and within `upTo`.
  let found = 0;
  let ceiling = upTo;
  while (found < ceiling) {
    const middle = found + Math.ceil((ceiling - found) / 2);
    const next = stream.messages.findNext(middle, subject);
    if (next > 0 && next <= upTo) found = next;
    else ceiling = middle - 1;
  }
  return found;
}

function hasStart(query: MessageQuery): boolean {
  return query.seq > 0 || query.start_time !== undefined;
}
