import { ANY_TAIL, ANY_TOKEN } from "../../../../subject/syntax.js";
import { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import { hashBytes } from "../../../../support/hash.js";
import { firstIndexWhere } from "../../../../support/search.js";
import { isHiddenFrom, patternToKeys } from "../topics.js";
import { DeadlineHeap, type Scheduled } from "./deadlines.js";
import { type MessageRef, readMessageRef, writeMessageRef } from "./rows.js";

/** An entry begins with the lengths of its key (2) and of its message's description (1), and those two follow. */
const ENTRY_HEAD_BYTES = 3;
/** What a topic takes beyond twice its key, since pages may be half empty: the rest of its entry, and its index row. */
const TOPIC_MEMORY_BYTES = 80;
/** A checkpoint of format 1 has a record for the topics of each run of this many sequences. */
const FORMAT_1_PAGE_SEQUENCES = 1024;
/** A page of 4 KiB has 4,096 bits for a hundred or two of distinct levels, and then errs about once in 200. */
const PAGE_BYTES_PER_BLOOM_BYTE = 8;
/** After passing over so many pages, a search looks at a key, which may show that it can leap or end. */
const PAGES_PASSED_MAX = 32;
const DOT = 0x2e;
const DOLLAR = 0x24;
const NO_LEVEL = Buffer.alloc(0);

/** Stands for a level at its depth. No level is empty, so one that is stands for the end of a key. */
function levelHash(depth: number, bytes: Buffer, start = 0, end = bytes.length): number {
  return hashBytes(bytes, start, end, Math.imul(depth, 0x9e3779b1));
}

/** Entries in the order of their keys. It is never empty, and is due no later than its first expiry. */
class TopicPage implements Scheduled {
  length = 0;
  dueAtMs = Infinity;
  place = -1;
  /** Of the entries that have gone, and whose levels the Bloom filter still has. */
  staleBytes = 0;
  /** A Bloom filter of its keys' levels. */
  readonly #bloom: Uint8Array;

  constructor(
    readonly id: number,
    public bytes: Buffer,
  ) {
    this.#bloom = new Uint8Array(Math.ceil(bytes.length / PAGE_BYTES_PER_BLOOM_BYTE));
  }

  /** False only if one of the levels is in none of its keys. */
  mayHave(hashes: readonly number[]): boolean {
    return hashes.every((hash) => this.#hasBit(hash) && this.#hasBit(hash >>> 16));
  }

  noteLevels(at: number): void {
    const { bytes } = this;
    let depth = 0;
    for (let start = at + ENTRY_HEAD_BYTES, end = start, keyEnd = this.keyEnd(at); end <= keyEnd; end++) {
      if (end < keyEnd && bytes[end] !== DOT) continue;
      this.#noteHash(levelHash(depth++, bytes, start, end));
      start = end + 1;
    }
    this.#noteHash(levelHash(depth, NO_LEVEL));
  }

  renewLevels(): void {
    this.#bloom.fill(0);
    this.staleBytes = 0;
    for (let at = 0; at < this.length; at = this.next(at)) this.noteLevels(at);
  }

  #hasBit(bit: number): boolean {
    return (this.#bloom[(bit >>> 3) % this.#bloom.length]! & (1 << (bit & 7))) !== 0;
  }

  #noteHash(hash: number): void {
    const bloom = this.#bloom;
    bloom[(hash >>> 3) % bloom.length]! |= 1 << (hash & 7);
    bloom[(hash >>> 19) % bloom.length]! |= 1 << ((hash >>> 16) & 7);
  }

  keyEnd(at: number): number {
    return at + ENTRY_HEAD_BYTES + (this.bytes[at]! | (this.bytes[at + 1]! << 8));
  }

  next(at: number): number {
    return this.keyEnd(at) + this.bytes[at + 2]!;
  }

  key(at: number): Buffer {
    return this.bytes.subarray(at + ENTRY_HEAD_BYTES, this.keyEnd(at));
  }

  message(at: number): MessageRef {
    return readMessageRef(new ByteReader(this.bytes, this.keyEnd(at)), true);
  }

  /** Negative if the entry's key is before this one. */
  compare(at: number, key: Buffer): number {
    const { bytes } = this;
    const start = at + ENTRY_HEAD_BYTES;
    const length = this.keyEnd(at) - start;
    for (let offset = 0, end = Math.min(length, key.length); offset < end; offset++) {
      const difference = bytes[start + offset]! - key[offset]!;
      if (difference !== 0) return difference;
    }
    return length - key.length;
  }
}

/**
 * The retained message of each topic, sorted by key in pages of bytes, so that a topic is no object on the heap. The
 * topics under a level are neighbours, and a filter skips from one run of them to the next. It passes over a page
 * that lacks one of its levels, since after a `+` each run may be a single topic. A page is also a record of the
 * checkpoint. Replicas may divide the topics into pages differently.
 */
export class Retained {
  count = 0;
  /** What the messages take in the segments. */
  bytes = 0;
  memoryBytes = 0;
  /** By id, the pages that have changed since the last checkpoint; undefined for one that has gone. */
  readonly unsavedPages = new Map<number, TopicPage | undefined>();
  /** While checkpoints are of format 1, the pages of that format, and whether each has changed. */
  format1Pages: Map<number, boolean> | undefined = new Map();

  readonly #pageBytes: number;
  readonly #pages: TopicPage[] = [];
  #lastPageId = 0;
  readonly #deadlines = new DeadlineHeap<TopicPage>();
  readonly #scratch = new ByteWriter();
  /** Where the last search ended: a page's index, and a place in that page, which may be its end. */
  #index = 0;
  #at = 0;

  constructor(pageBytes: number) {
    this.#pageBytes = pageBytes;
  }

  /** Nothing expires before this. */
  get nextDeadlineMs(): number {
    return this.#deadlines.nextMs;
  }

  get(key: Buffer): MessageRef | undefined {
    return this.#seek(key) ? this.#pages[this.#index]!.message(this.#at) : undefined;
  }

  set(key: Buffer, message: MessageRef): void {
    const isKnown = this.#seek(key);
    const page = (this.#pages[this.#index] ??= this.#newPage(this.#pageBytes));
    const at = this.#at;
    if (isKnown) this.#cut(page, at);
    const entry = this.#scratch;
    entry.length = ENTRY_HEAD_BYTES;
    writeMessageRef(entry.raw(key), message);
    entry.buffer.writeUInt16LE(key.length, 0);
    entry.buffer[2] = entry.length - ENTRY_HEAD_BYTES - key.length;
    this.#insert(this.#index, at, entry.view(), message.expiresAtMs);
    this.#tally(key.length, message, +1);
  }

  delete(key: Buffer): void {
    if (!this.#seek(key)) return;
    this.#cut(this.#pages[this.#index]!, this.#at);
    this.#mergeIfThin(this.#index);
  }

  takeExpired(nowMs: number, take: (message: MessageRef) => void): void {
    const isExpired = ({ expiresAtMs }: MessageRef): boolean => expiresAtMs <= nowMs;
    while (this.nextDeadlineMs <= nowMs) {
      this.#seek(this.#deadlines.first!.key(0));
      this.#takeFrom(this.#index, isExpired, take);
    }
  }

  takeWhere(picks: (message: MessageRef) => boolean, take: (message: MessageRef) => void): void {
    for (let index = this.#pages.length - 1; index >= 0; index--) this.#takeFrom(index, picks, take);
  }

  /** Oldest first. If more than `countMax` match, it gives only that many, and not always the oldest. */
  matching(pattern: string, countMax = Infinity): MessageRef[] {
    const found: MessageRef[] = [];
    for (const filter of this.count === 0 ? [] : patternToKeys(pattern))
      this.#collect(filter, isHiddenFrom(pattern, "$"), found, countMax);
    return found.sort((a, b) => a.sequence - b.sequence);
  }

  forEach(visit: (key: Buffer, message: MessageRef) => void): void {
    for (const page of this.#pages)
      for (let at = 0; at < page.length; at = page.next(at)) visit(page.key(at), page.message(at));
  }

  /** Takes up the pages of a checkpoint, in any order. */
  restore(records: readonly (readonly [id: number, bytes: Buffer])[]): void {
    for (const [id, bytes] of records) {
      const page = new TopicPage(id, Buffer.allocUnsafeSlow(Math.max(this.#pageBytes, bytes.length)));
      let dueAtMs = Infinity;
      page.length = bytes.copy(page.bytes);
      for (let at = 0; at < page.length; at = page.next(at)) {
        const message = page.message(at);
        dueAtMs = Math.min(dueAtMs, message.expiresAtMs);
        this.#tally(page.keyEnd(at) - at - ENTRY_HEAD_BYTES, message, +1);
      }
      page.renewLevels();
      this.#deadlines.set(page, dueAtMs);
      this.#pages.push(page);
      this.#lastPageId = Math.max(this.#lastPageId, id);
    }
    this.#pages.sort((a, b) => a.compare(0, b.key(0)));
  }

  /** Finds the key, or else where it belongs. */
  #seek(key: Buffer): boolean {
    const pages = this.#pages;
    this.#index = Math.max(0, firstIndexWhere(pages.length, (at) => pages[at]!.compare(0, key) > 0) - 1);
    this.#at = 0;
    return pages.length > 0 && this.#scanTo(key);
  }

  #scanTo(key: Buffer): boolean {
    const page = this.#pages[this.#index]!;
    for (; this.#at < page.length; this.#at = page.next(this.#at)) {
      const order = page.compare(this.#at, key);
      if (order >= 0) return order === 0;
    }
    return false;
  }

  #collect(filter: string, hidesDollar: boolean, found: MessageRef[], countMax: number): void {
    const levels = filter
      .split(".")
      .map((token) => (token === ANY_TOKEN || token === ANY_TAIL ? token : Buffer.from(token)));
    const hashes = [...levels, NO_LEVEL].flatMap((level, depth) =>
      typeof level === "string" || levels[depth - 1] === ANY_TAIL ? [] : levelHash(depth, level),
    );
    let promising: TopicPage | undefined;
    this.#index = this.#at = 0;
    for (let page = this.#pages[0]; page && found.length < countMax; page = this.#pages[this.#index]) {
      const at = this.#at;
      if (at === page.length) {
        this.#index++;
        this.#at = 0;
        continue;
      }
      const key = page.key(at);
      const verdict = hidesDollar && key[0] === DOLLAR ? Buffer.of(DOLLAR + 1) : this.#judge(key, levels);
      if (verdict === "past") return;
      if (verdict === "match") found.push(page.message(at));
      if (page !== promising && page.mayHave(hashes)) promising = page;
      const isLeap =
        typeof verdict !== "string" && (this.#pages[this.#index + 1]?.compare(0, verdict) ?? 1) <= 0;
      if (isLeap) this.#seek(verdict);
      else if (page !== promising) this.#passPages(hashes);
      else if (typeof verdict === "string") this.#at = page.next(at);
      else this.#scanTo(verdict);
    }
  }

  /** Goes on from a page that lacks one of the levels. */
  #passPages(hashes: readonly number[]): void {
    const end = this.#index + PAGES_PASSED_MAX;
    do this.#index++;
    while (this.#index < end && this.#pages[this.#index]?.mayHave(hashes) === false);
    this.#at = 0;
  }

  /** Whether a filter takes the key. If not, the least later key that it might take, where that is known. */
  #judge(
    key: Buffer,
    levels: readonly (Buffer | typeof ANY_TOKEN | typeof ANY_TAIL)[],
  ): "match" | "short" | "past" | Buffer {
    const target = this.#scratch;
    let start = 0;
    for (const [depth, level] of levels.entries()) {
      if (start > key.length) return "short";
      if (level === ANY_TAIL) return "match";
      let end = start;
      while (end < key.length && key[end] !== DOT) end++;
      if (level !== ANY_TOKEN && key.compare(level, 0, level.length, start, end) !== 0) {
        target.length = 0;
        target.raw(key, 0, start).raw(level);
        if (depth < levels.length - 1) target.byte(DOT);
        if (key.compare(target.buffer, 0, target.length) < 0) return target.view();
        if (depth === 0) return "past";
        break;
      }
      start = end + 1;
    }
    if (start > key.length) return "match";
    // Nothing else that begins with the key's levels so far can match.
    target.length = 0;
    return target
      .raw(key, 0, start - 1)
      .byte(DOT + 1)
      .view();
  }

  #insert(index: number, at: number, entry: Buffer, expiresAtMs: number): void {
    const page = this.#pages[index]!;
    const length = page.length + entry.length;
    if (length > this.#pageBytes && page.length > 0) {
      const isLast = index === this.#pages.length - 1;
      if (at === page.length && !isLast) return this.#insert(index + 1, 0, entry, expiresAtMs);
      // Where topics come in order, the page that they leave behind stays full.
      let from = at;
      if (at < page.length && page.next(0) < page.length) {
        from = page.next(0);
        while (page.next(from) <= page.length / 2) from = page.next(from);
      }
      const upper = this.#split(index, from);
      if (at < from || (at === 0 && upper.length > 0)) return this.#insert(index, at, entry, expiresAtMs);
      return this.#insert(index + 1, at - from, entry, expiresAtMs);
    }
    // An entry that is larger than a page has one to itself.
    const capacity = Math.max(this.#pageBytes, length);
    if (page.length === 0 && page.bytes.length !== capacity) page.bytes = Buffer.allocUnsafeSlow(capacity);
    page.bytes.copyWithin(at + entry.length, at, page.length);
    page.bytes.set(entry, at);
    page.length = length;
    if (page.staleBytes > this.#pageBytes) page.renewLevels();
    else page.noteLevels(at);
    this.unsavedPages.set(page.id, page);
    if (expiresAtMs < page.dueAtMs) this.#deadlines.set(page, expiresAtMs);
  }

  /** Gives the new page, which has the entries from that place on. */
  #split(index: number, from: number): TopicPage {
    const page = this.#pages[index]!;
    const upper = this.#newPage(Math.max(this.#pageBytes, page.length - from));
    upper.length = page.bytes.copy(upper.bytes, 0, from, page.length);
    page.length = from;
    upper.renewLevels();
    if (upper.length > 0) page.renewLevels();
    this.#pages.splice(index + 1, 0, upper);
    this.#deadlines.set(upper, page.dueAtMs);
    this.unsavedPages.set(page.id, page).set(upper.id, upper);
    return upper;
  }

  #newPage(bytes: number): TopicPage {
    return new TopicPage(++this.#lastPageId, Buffer.allocUnsafeSlow(bytes));
  }

  #cut(page: TopicPage, at: number): void {
    const next = page.next(at);
    this.#tally(page.keyEnd(at) - at - ENTRY_HEAD_BYTES, page.message(at), -1);
    page.bytes.copyWithin(at, next, page.length);
    page.length -= next - at;
    page.staleBytes += next - at;
    this.unsavedPages.set(page.id, page);
  }

  #takeFrom(
    index: number,
    picks: (message: MessageRef) => boolean,
    take: (message: MessageRef) => void,
  ): void {
    const page = this.#pages[index]!;
    let dueAtMs = Infinity;
    for (let at = 0; at < page.length;) {
      const message = page.message(at);
      if (picks(message)) {
        this.#cut(page, at);
        take(message);
      } else {
        dueAtMs = Math.min(dueAtMs, message.expiresAtMs);
        at = page.next(at);
      }
    }
    this.#deadlines.set(page, dueAtMs);
    this.#mergeIfThin(index);
  }

  #mergeIfThin(index: number): void {
    if (this.#pages[index]!.length === 0) return this.#drop(index);
    for (const first of [index, index - 1]) {
      const [page, upper] = [this.#pages[first], this.#pages[first + 1]];
      if (!page || !upper || page.length + upper.length > this.#pageBytes * 0.75) continue;
      page.length += upper.bytes.copy(page.bytes, page.length, 0, upper.length);
      page.renewLevels();
      this.#deadlines.set(page, Math.min(page.dueAtMs, upper.dueAtMs));
      this.unsavedPages.set(page.id, page);
      this.#drop(first + 1);
    }
  }

  #drop(index: number): void {
    const page = this.#pages.splice(index, 1)[0]!;
    this.#deadlines.set(page, Infinity);
    // No checkpoint has had the page while those of format 1 are written, and none would clear the note.
    if (this.format1Pages !== undefined) this.unsavedPages.delete(page.id);
    else this.unsavedPages.set(page.id, undefined);
  }

  #tally(keyBytes: number, message: MessageRef, sign: number): void {
    this.count += sign;
    this.bytes += sign * message.bytes;
    this.memoryBytes += sign * topicMemoryBytes(keyBytes);
    this.format1Pages?.set(format1PageOf(message), true);
  }
}

/** Changing it changes the format, since the machine refuses by it. */
export function topicMemoryBytes(keyBytes: number): number {
  return TOPIC_MEMORY_BYTES + 2 * keyBytes;
}

export function format1PageOf({ sequence }: MessageRef): number {
  return Math.floor(sequence / FORMAT_1_PAGE_SEQUENCES);
}
