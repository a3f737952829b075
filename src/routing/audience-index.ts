import { ANY_TAIL, ANY_TOKEN, isLiteralSubject, subjectMatches } from "../subject/syntax.js";
import { SubjectTrie } from "../subject/trie.js";
import { Audience } from "./audience.js";

/** A connection's traffic alternates between few: its replies, its acks, and what it publishes. */
const FAMILIES_MAX = 4;
const DOT = 0x2e;

interface Family {
  readonly prefix: string;
  /** In what follows the prefix. */
  readonly dots: number;
  readonly audiences: readonly Audience[];
}

/**
 * Matches for subjects that never come twice, such as replies and acks. Where no filter names a token beyond some
 * prefix, every subject with that prefix and as many tokens has the same match, and need not be hashed or split.
 */
class Families {
  /** Oldest first. */
  #families: Family[] = [];

  find(subject: string): readonly Audience[] | undefined {
    for (const { prefix, dots, audiences } of this.#families) {
      if (hasPrefix(subject, prefix) && dotsFrom(subject, prefix.length) === dots) return audiences;
    }
    return undefined;
  }

  add(subject: string, prefixLength: number, audiences: readonly Audience[]): void {
    const prefix = subject.slice(0, prefixLength);
    if (this.#families.length === FAMILIES_MAX) this.#families.shift();
    this.#families.push({ prefix, dots: dotsFrom(subject, prefixLength), audiences });
  }

  /** Drops the families that a new filter may split or add to. */
  forget(filter: string): void {
    const isSpared = ({ prefix }: Family): boolean => partsFrom(filter, prefix);
    if (!this.#families.every(isSpared)) this.#families = this.#families.filter(isSpared);
  }
}

/** Whether the filter differs from the prefix before it has any wildcard, and so takes nothing that begins with it. */
function partsFrom(filter: string, prefix: string): boolean {
  for (let at = 0; at < prefix.length; at++) {
    if (filter[at] === ANY_TOKEN || filter[at] === ANY_TAIL) return false;
    if (filter[at] !== prefix[at]) return true;
  }
  return false;
}

/** Compares from the end, where one client's inbox differs from another's. */
function hasPrefix(subject: string, prefix: string): boolean {
  if (subject.length < prefix.length) return false;
  for (let at = prefix.length - 1; at >= 0; at--)
    if (subject.charCodeAt(at) !== prefix.charCodeAt(at)) return false;
  return true;
}

function dotsFrom(subject: string, start: number): number {
  let dots = 0;
  for (let at = start; at < subject.length; at++) if (subject.charCodeAt(at) === DOT) dots++;
  return dots;
}

export const CACHED_SUBJECTS_MAX = 4096;
const CACHED_SUBJECT_LENGTH_MAX = 512;
/**
 * Only one miss in this many is cached. A busy subject soon gets its turn, while replies and acks, whose
 * subjects never come again, mostly pass by. It is prime so that no cycle of subjects keeps in step with it.
 */
const MISSES_PER_ADMISSION = 61;
/** Checking a cached subject against more new filters than this costs more than matching it afresh. */
const RECENT_WILDCARDS_MAX = 8;

interface CachedMatch {
  audiences: readonly Audience[];
  /** How many wildcard filters had been added when `audiences` was last known to be complete. */
  wildcardsSeen: number;
}

/**
 * Finds the audiences of a subject. What is cached is filters rather than subscriptions, so joining or
 * leaving a filter that others use changes nothing here. A match may list an audience that has emptied.
 */
export class AudienceIndex {
  readonly #byFilter = new Map<string, Audience>();
  readonly #trie = new SubjectTrie<Audience>();
  readonly #cache = new Map<string, CachedMatch>();
  readonly #families = new Families();
  /** The newest wildcard filters, as a ring. A cached match is checked against them when it is next used. */
  readonly #recentWildcards: string[] = [];
  #wildcardsAdded = 0;
  #misses = 0;
  /** Messages come in runs on one subject, and a run needs no lookup. */
  #lastSubject = "";
  #lastAudiences: readonly Audience[] | undefined = undefined;

  get cachedSubjects(): number {
    return this.#cache.size;
  }

  get(filter: string): Audience | undefined {
    return this.#byFilter.get(filter);
  }

  all(): Iterable<Audience> {
    return this.#byFilter.values();
  }

  add(filter: string): Audience {
    const audience = new Audience(filter);
    this.#byFilter.set(filter, audience);
    this.#trie.insert(filter, audience);
    this.#lastAudiences = undefined;
    this.#families.forget(filter);
    if (isLiteralSubject(filter)) this.#cache.delete(filter);
    else this.#recentWildcards[this.#wildcardsAdded++ % RECENT_WILDCARDS_MAX] = filter;
    return audience;
  }

  remove(audience: Audience): void {
    this.#byFilter.delete(audience.filter);
    this.#trie.remove(audience.filter, audience);
  }

  match(subject: string): readonly Audience[] {
    if (this.#lastAudiences && subject === this.#lastSubject) return this.#lastAudiences;
    this.#lastSubject = subject;
    return (this.#lastAudiences = this.#families.find(subject) ?? this.#matchAlone(subject));
  }

  #matchAlone(subject: string): readonly Audience[] {
    const cached = this.#cache.get(subject);
    return cached ? this.#refresh(subject, cached) : this.#matchUncached(subject);
  }

  #refresh(subject: string, cached: CachedMatch): readonly Audience[] {
    if (this.#mayHaveGrown(subject, cached.wildcardsSeen)) cached.audiences = this.#trie.match(subject);
    cached.wildcardsSeen = this.#wildcardsAdded;
    return cached.audiences;
  }

  #mayHaveGrown(subject: string, wildcardsSeen: number): boolean {
    if (this.#wildcardsAdded - wildcardsSeen > RECENT_WILDCARDS_MAX) return true;
    for (let next = wildcardsSeen; next < this.#wildcardsAdded; next++) {
      if (subjectMatches(this.#recentWildcards[next % RECENT_WILDCARDS_MAX] ?? "", subject)) return true;
    }
    return false;
  }

  #matchUncached(subject: string): readonly Audience[] {
    const audiences = this.#trie.match(subject);
    this.#misses = (this.#misses + 1) % MISSES_PER_ADMISSION;
    if (this.#misses !== 0 || subject.length > CACHED_SUBJECT_LENGTH_MAX) return audiences;
    const { namedLength } = this.#trie;
    if (namedLength <= subject.length) this.#families.add(subject, namedLength, audiences);
    if (this.#cache.size >= CACHED_SUBJECTS_MAX) this.#evictOldest();
    this.#cache.set(subject, { audiences, wildcardsSeen: this.#wildcardsAdded });
    return audiences;
  }

  /** Many at once, because finding a `Map`'s first key means stepping over all that were deleted before it. */
  #evictOldest(): void {
    for (const subject of this.#cache.keys()) {
      this.#cache.delete(subject);
      if (this.#cache.size <= CACHED_SUBJECTS_MAX * 0.875) return;
    }
  }
}
