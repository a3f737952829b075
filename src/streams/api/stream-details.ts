// The lists that a stream's info gives only when asked: its subjects, and its deleted sequences.
import { Filter } from "../index/filter.js";
import type { Stream } from "../leader/stream.js";

/** What a subject takes in a page beside its name. */
const LISTED_SUBJECT_BYTES = 64;

/**
 * The message counts of one page of the subjects that match, in the order of their bytes. `limit` is halved until
 * every page fits, since nats.js takes the first page's length for that of all, and a shorter page for the last.
 */
export function subjectCounts(
  stream: Stream,
  filter: string,
  page: { readonly offset: number; readonly limit: number; readonly bytesMax: number },
): { total: number; limit: number; counts: Map<string, number> } {
  const { index } = stream.log.state.messages;
  const { subjects } = index;
  const ids = Filter.of(index, filter)
    .subjectIds()
    .sort((a, b) => subjects.compare(a, b));
  const fits = (length: number): boolean => {
    let bytes = 0;
    return ids.every((id, at) => {
      bytes = (at % length === 0 ? 0 : bytes) + LISTED_SUBJECT_BYTES + subjects.names.lengthOf(id);
      return bytes <= page.bytesMax;
    });
  };
  let { limit } = page;
  while (limit > 1 && !fits(limit)) limit >>= 1;
  const listed = ids.slice(page.offset, page.offset + limit);
  const counts = new Map(listed.map((id) => [subjects.decode(id), subjects.count(id)]));
  return { total: ids.length, limit, counts };
}

/** The first `limit` sequences missing between the first message and the last. */
export function deletedSequences(stream: Stream, limit: number): number[] {
  const { index, firstSequence, lastSequence } = stream.log.state.messages;
  const deleted: number[] = [];
  let next = Math.max(1, firstSequence);
  for (const [first, last] of [
    ...index.rangesIn(next, lastSequence),
    [lastSequence + 1, lastSequence] as const,
  ]) {
    while (next < first && deleted.length < limit) deleted.push(next++);
    next = last + 1;
  }
  return deleted;
}
