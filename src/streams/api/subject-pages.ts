// One page of a stream's subjects, in the order of their bytes. Sorting them all would take memory for each, so a pass
// over the table takes a sample, which gives two names that the page lies between, and the next pass keeps only those
// between them. Passes take turns with other work, and copy names, since an id may pass to another subject meanwhile.
import type { Allocation } from "../../platform/budget.js";
import { nextTurn } from "../../platform/clock.js";
import { Refusal } from "../../support/refusal.js";
import { Filter } from "../index/filter.js";
import type { SubjectTable } from "../index/subject-table.js";
import type { Stream } from "../leader/stream.js";
import { OVERLOADED, STILL_REMOVING } from "../machine/refusals.js";
import type { ApiAnswer, ApiContext } from "./context.js";
import { Rendered } from "./json.js";
import { withWholeStream } from "./leader-calls.js";
import { pageBytesMax } from "./views.js";

/** What a subject takes in a page beside its name. */
const LISTED_SUBJECT_BYTES = 64;
/** An answer is sent in one step. */
const PAGE_BYTES_MAX = 10 * 1024 * 1024;
/** Looking at so many subjects costs about as much as keeping one. */
const LOOKS_PER_SUBJECT = 8;
/** A pass keeps at most so many pages' worth of subjects, and otherwise a sample of between these sizes. */
const PAGES_KEPT = 3;
const SAMPLE_MIN = 256;
const SAMPLE_MAX = 8192;
/** Two or three are enough, unless the subjects change faster than a page can be found among them. */
const PASSES_MAX = 24;
const ATTEMPTS_MAX = 3;
/** Clients have given up by then. */
const QUEUED_MS_MAX = 10_000;

const UNSETTLED = new Refusal(
  503,
  10008,
  "the stream's subjects are changing too fast to list; try again later",
);

export interface SubjectPage {
  readonly total: number;
  readonly limit: number;
  /** Each subject's count of messages; undefined if the page is empty. */
  readonly counts: Rendered | undefined;
}

/**
 * Calls `show` at a moment when the stream may be read. A long list counts every subject that has messages throughout,
 * and gives it a count that it had meanwhile. The node makes one such list at a time.
 */
export function withSubjectPage(
  context: ApiContext,
  stream: Stream,
  query: { readonly filter: string; readonly offset: number },
  show: (page: SubjectPage) => object,
): ApiAnswer {
  const { clock, budget } = context.platform;
  const { state, tuning, removals } = stream.log;
  const { index } = state.messages;
  const filter = Filter.of(index, query.filter);
  const bytesMax = Math.min(pageBytesMax(context), PAGE_BYTES_MAX);
  const memory = budget.allocation("requests");
  const begin = (): Steps<SubjectPage | Refusal> =>
    new PageSearch(index.subjects, filter, { ...tuning, bytesMax }, memory).find(query.offset);
  const answer = (page: SubjectPage | Refusal): object => (page instanceof Refusal ? page : show(page));

  if (filter.candidateCount() <= tuning.subjectsPerTurn) {
    try {
      for (const steps = begin(); ;) {
        const step = steps.next();
        if (step.done) return answer(step.value);
      }
    } finally {
      memory.set(0);
    }
  }

  const deadlineMs = clock.monotonicMs() + QUEUED_MS_MAX;
  /** Undefined if a long removal cuts it short, of which no reader may see a part. */
  const attempt = async (): Promise<object | undefined> => {
    if (clock.monotonicMs() > deadlineMs) return OVERLOADED;
    const [steps, table] = [begin(), index.subjects];
    try {
      for (; !stream.stopped && !removals.isBusy && index.subjects === table; await nextTurn(clock)) {
        const step = steps.next();
        if (step.done) return answer(step.value);
      }
      return undefined;
    } finally {
      memory.set(0);
    }
  };
  const persist = async (attemptsLeft: number): Promise<object> =>
    (await withWholeStream(stream, () => context.features.subjectLists.run(attempt))) ??
    (attemptsLeft > 1 ? persist(attemptsLeft - 1) : STILL_REMOVING);
  return persist(ATTEMPTS_MAX);
}

/** Work that yields wherever other work may have a turn. */
type Steps<Result> = Generator<undefined, Result>;

interface Listed {
  /** With each byte as a character. */
  readonly name: string;
  readonly count: number;
}

/** The names from `low` and before `high`. */
interface Bounds {
  readonly low?: string | undefined;
  readonly high?: string | undefined;
}

/** What a pass has found. */
interface Tally {
  total: number;
  /** How many subjects come before the bounds. */
  before: number;
  /** Of those within the bounds, about one in `stride`. */
  kept: Listed[];
  stride: number;
  /** How many names have each length. */
  readonly lengths: Map<number, number>;
}

interface Limits {
  readonly subjectsPerPage: number;
  readonly subjectsPerTurn: number;
  readonly bytesMax: number;
}

const bytesOf = ({ name }: Listed): number => LISTED_SUBJECT_BYTES + name.length;

class PageSearch {
  readonly #table: SubjectTable;
  readonly #filter: Filter;
  readonly #limits: Limits;
  readonly #memory: Allocation;
  #work = 0;
  /** Ids follow a pattern of the names too often for every so many of them to be a fair sample. */
  #random = 1;

  constructor(table: SubjectTable, filter: Filter, limits: Limits, memory: Allocation) {
    this.#table = table;
    this.#filter = filter;
    this.#limits = limits;
    this.#memory = memory;
  }

  *find(offset: number): Steps<SubjectPage | Refusal> {
    let [bounds, keptMax, slack]: [Bounds, number, number] = [{}, SAMPLE_MAX, 0];
    for (let passes = 0; passes < PASSES_MAX; passes++) {
      const { total, before, kept, stride, lengths } = yield* this.#pass(bounds, keptMax);
      const limit = this.#limitFor(lengths);
      if (offset >= total) return { total, limit, counts: undefined };
      const sorted = yield* this.#sort(kept);
      const [start, end] = [offset - before, offset - before + limit];
      if (start < 0 || (stride === 1 && end > sorted.length && bounds.high !== undefined)) {
        // The sample was unlucky, or subjects have come or gone since it was taken.
        [bounds, keptMax, slack] = [{}, SAMPLE_MAX, limit / 4];
      } else if (stride === 1) {
        const counts = yield* this.#render(sorted.slice(start, end));
        return { total: total - (kept.length - sorted.length), limit, counts };
      } else {
        // A place in a sample is off by at most half the root of its size, as a standard deviation.
        const margin = 1.5 * Math.sqrt(sorted.length) + slack / stride;
        const [low, high] = [Math.floor(start / stride - margin), Math.ceil(end / stride + margin)];
        bounds = {
          low: sorted[Math.min(low, sorted.length - 1)]?.name ?? bounds.low,
          high: sorted[high]?.name ?? bounds.high,
        };
        const expected = stride * (Math.min(high, sorted.length) - Math.max(low, 0));
        keptMax = Math.max(SAMPLE_MAX, expected < PAGES_KEPT * limit ? PAGES_KEPT * limit : 0);
      }
    }
    return UNSETTLED;
  }

  *#pass({ low, high }: Bounds, keptMax: number): Steps<Tally> {
    const [table, filter, memory] = [this.#table, this.#filter, this.#memory];
    const { names } = table;
    const { subjectsPerTurn, bytesMax } = this.#limits;
    const tally: Tally = { total: 0, before: 0, kept: [], stride: 1, lengths: new Map() };
    const ids =
      filter.candidateCount() <= LOOKS_PER_SUBJECT * subjectsPerTurn ? filter.subjectIds() : undefined;
    memory.set(0);
    // Subjects that come later are left out, so that the pass ends however fast they come.
    for (let at = 0, end = ids?.length ?? names.idLimit; at < end; at++) {
      if (this.#isDue(1 / LOOKS_PER_SUBJECT)) yield;
      const id = ids?.[at] ?? at;
      if (!names.has(id) || !filter.takesId(id)) continue;
      const length = names.lengthOf(id);
      tally.total++;
      tally.lengths.set(length, (tally.lengths.get(length) ?? 0) + 1);
      if (low !== undefined && table.isBefore(id, low)) tally.before++;
      else if ((high === undefined || table.isBefore(id, high)) && this.#isChosen(tally.stride)) {
        const listed = { name: table.decode(id, "latin1"), count: table.count(id) };
        const count = tally.kept.push(listed);
        memory.draw(bytesOf(listed));
        this.#work += bytesOf(listed) / LISTED_SUBJECT_BYTES;
        if (count > keptMax || (count > SAMPLE_MIN && memory.bytes > PAGES_KEPT * bytesMax))
          this.#thin(tally);
      }
    }
    return tally;
  }

  #thin(tally: Tally): void {
    tally.stride *= 2;
    tally.kept = tally.kept.filter(() => this.#isChosen(2));
    this.#memory.set(tally.kept.reduce((sum, listed) => sum + bytesOf(listed), 0));
  }

  /** Halved until even the longest names fit, since nats.js takes the first page's length for that of all. */
  #limitFor(lengths: ReadonlyMap<number, number>): number {
    let freeBytes = this.#limits.bytesMax;
    let fitting = 0;
    for (const [length, count] of [...lengths].sort(([one], [other]) => other - one)) {
      const taken = Math.min(count, Math.floor(freeBytes / (LISTED_SUBJECT_BYTES + length)));
      freeBytes -= taken * (LISTED_SUBJECT_BYTES + length);
      fitting += taken;
      if (taken === count) continue;
      let limit = this.#limits.subjectsPerPage;
      while (limit > Math.max(1, fitting)) limit >>= 1;
      return limit;
    }
    return this.#limits.subjectsPerPage;
  }

  /** A merge sort. A subject that went and came again during a pass may be there twice, and is kept once. */
  *#sort(all: readonly Listed[]): Steps<readonly Listed[]> {
    if (all.length <= 1) return all;
    const isShort = all.length <= this.#limits.subjectsPerTurn / LOOKS_PER_SUBJECT;
    if (isShort) {
      const sorted = all.toSorted((one, other) => (one.name < other.name ? -1 : 1));
      if (this.#isDue(all.length)) yield;
      return sorted.filter(({ name }, at) => at === 0 || name !== sorted[at - 1]!.name);
    }
    const left = yield* this.#sort(all.slice(0, all.length >> 1));
    const right = yield* this.#sort(all.slice(all.length >> 1));
    const merged: Listed[] = [];
    for (let atLeft = 0, atRight = 0; atLeft < left.length || atRight < right.length;) {
      if (this.#isDue(1 / LOOKS_PER_SUBJECT)) yield;
      const isLeft =
        atRight === right.length || (atLeft < left.length && left[atLeft]!.name < right[atRight]!.name);
      const next = isLeft ? left[atLeft++]! : right[atRight++]!;
      if (next.name !== merged.at(-1)?.name) merged.push(next);
    }
    return merged;
  }

  *#render(page: readonly Listed[]): Steps<Rendered | undefined> {
    const parts: string[] = [];
    for (let at = 0; at < page.length; yield) {
      const fields: string[] = [];
      do fields.push(`${JSON.stringify(page[at]!.name)}:${page[at]!.count}`);
      while (!this.#isDue(bytesOf(page[at++]!) / LISTED_SUBJECT_BYTES) && at < page.length);
      parts.push(Buffer.from(fields.join(","), "latin1").toString());
    }
    return parts.length === 0 ? undefined : new Rendered(`{${parts.join(",")}}`);
  }

  /** Whether, with this much more done, other work is to have a turn. */
  #isDue(work: number): boolean {
    if ((this.#work += work) < this.#limits.subjectsPerTurn) return false;
    this.#work = 0;
    return true;
  }

  #isChosen(oneIn: number): boolean {
    this.#random = (Math.imul(this.#random, 1_664_525) + 1_013_904_223) >>> 0;
    return this.#random * oneIn < 2 ** 32;
  }
}
