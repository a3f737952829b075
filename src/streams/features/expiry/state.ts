// Which messages have had their time, by the stream's `max_age` or by their own TTL.
import type { RecordChanges } from "../../../store/group-files.js";
import { assert } from "../../../support/assert.js";
import { ByteReader, ByteWriter } from "../../../support/bytes.js";
import { parseGoDuration } from "../../../support/go-duration.js";
import type { Refusal } from "../../../support/refusal.js";
import { firstIndexWhere } from "../../../support/search.js";
import { nanosecondsToMs } from "../../../support/time.js";
import type { MessageIndex } from "../../index/message-index.js";
import type { StreamConfig } from "../../machine/config.js";
import type { Messages } from "../../machine/messages.js";
import { TTL_DISABLED, TTL_INVALID } from "../../machine/refusals.js";

export class Ageing {
  /** When each message that has a TTL expires. Infinity exempts it from `max_age` too. */
  readonly ttls: MessageDeadlines;
  /** Every message below this is exempt. It only saves looking at them again, so it is in no checkpoint. */
  #exemptBelow = 1;
  readonly #messages: Messages;

  constructor(messages: Messages) {
    this.#messages = messages;
    this.ttls = new MessageDeadlines("ttl/", messages.index);
  }

  /** When the next message expires; Infinity if none will. */
  earliestMs(maxAgeMs: number): number {
    return Math.min(
      this.ttls.earliestMs,
      maxAgeMs === 0 ? Infinity : this.#messages.storedMs(this.#oldest()) + maxAgeMs,
    );
  }

  /** The lowest `limit` sequences that have expired. */
  due(nowMs: number, maxAgeMs: number, limit: number): number[] {
    const aged: number[] = [];
    let at = maxAgeMs === 0 ? 0 : this.#oldest();
    while (aged.length < limit && this.#messages.storedMs(at) + maxAgeMs <= nowMs) {
      aged.push(at);
      at = this.#nextMortal(at + 1);
    }
    if (this.ttls.earliestMs > nowMs) return aged;
    return [...new Set([...aged, ...this.ttls.due(nowMs, limit)])].sort((a, b) => a - b).slice(0, limit);
  }

  isDue(sequence: number, nowMs: number, maxAgeMs: number): boolean {
    const expiryMs = this.ttls.get(sequence);
    if (expiryMs === Infinity) return false;
    const isAged = maxAgeMs > 0 && this.#messages.storedMs(sequence) + maxAgeMs <= nowMs;
    return isAged || (expiryMs ?? Infinity) <= nowMs;
  }

  #oldest(): number {
    if (this.ttls.size === 0) return this.#messages.index.first;
    const oldest = this.#nextMortal(this.#exemptBelow);
    this.#exemptBelow = oldest || this.#messages.lastSequence + 1;
    return oldest;
  }

  #nextMortal(from: number): number {
    const { index } = this.#messages;
    let at = index.next(from);
    while (at !== 0 && this.ttls.size > 0 && this.ttls.get(at) === Infinity) at = index.next(at + 1);
    return at;
  }
}

/** A checkpoint rewrites a whole page for one change in it, and a search for what is due reads each page's earliest. */
const PAGE_ENTRIES_MAX = 256;

interface Page {
  /** No sequence in it is lower, and every sequence of the pages before it is. */
  readonly key: number;
  /** Ascending. */
  readonly sequences: number[];
  readonly timesMs: number[];
  earliestMs: number;
}

/** A time for each of some of a stream's messages. An entry takes 16 bytes, and goes when its message does. */
export class MessageDeadlines {
  size = 0;
  #pages: Page[] = [];
  /** Undefined when it has to be worked out again. */
  #earliestMs: number | undefined = Infinity;
  /** By key; undefined for a page that has gone. Only what a checkpoint holds needs removing from the next. */
  readonly #unsaved = new Map<number, Page | undefined>();
  #savedThroughKey = 0;
  readonly #keyPrefix: string;
  readonly #index: Pick<MessageIndex, "has">;

  constructor(keyPrefix: string, index: Pick<MessageIndex, "has">) {
    this.#keyPrefix = keyPrefix;
    this.#index = index;
  }

  /** Infinity if there is none. */
  get earliestMs(): number {
    return (this.#earliestMs ??= this.#pages.reduce((ms, page) => Math.min(ms, page.earliestMs), Infinity));
  }

  get(sequence: number): number | undefined {
    const page = this.#pages[this.#placeOf(sequence)];
    return page?.timesMs[page.sequences.indexOf(sequence)];
  }

  add(sequence: number, timeMs: number): void {
    let page = this.#pages.at(-1);
    assert(sequence > (page?.sequences.at(-1) ?? 0), "deadlines are added in the order of their messages");
    if (page === undefined || page.sequences.length >= PAGE_ENTRIES_MAX)
      this.#pages.push((page = { key: sequence, sequences: [], timesMs: [], earliestMs: Infinity }));
    page.sequences.push(sequence);
    page.timesMs.push(timeMs);
    page.earliestMs = Math.min(page.earliestMs, timeMs);
    if (this.#earliestMs !== undefined) this.#earliestMs = Math.min(this.#earliestMs, timeMs);
    this.#unsaved.set(page.key, page);
    this.size++;
  }

  /** The sequence must have an entry. */
  move(sequence: number, timeMs: number): void {
    const page = this.#pages[this.#placeOf(sequence)]!;
    page.timesMs[page.sequences.indexOf(sequence)] = timeMs;
    this.#review(page);
  }

  /** Makes each time from that sequence on so much earlier, where the amount is above 0. */
  bringForward(from: number, amountMs: (sequence: number) => number): void {
    for (const page of this.#pages.slice(Math.max(0, this.#placeOf(from)))) {
      const amountsMs = page.sequences.map((sequence) =>
        sequence < from ? 0 : Math.max(0, amountMs(sequence)),
      );
      if (!amountsMs.some(Boolean)) continue;
      for (const [at, ms] of amountsMs.entries()) page.timesMs[at]! -= ms;
      this.#review(page);
    }
  }

  delete(sequence: number): void {
    const place = this.#placeOf(sequence);
    const page = this.#pages[place];
    const at = page?.sequences.indexOf(sequence) ?? -1;
    if (page === undefined || at < 0) return;
    page.sequences.splice(at, 1);
    const [timeMs] = page.timesMs.splice(at, 1);
    this.size--;
    if (timeMs === page.earliestMs) this.#review(page);
    else this.#unsaved.set(page.key, page);
    if (page.sequences.length > 0) return;
    this.#pages.splice(place, 1);
    this.#drop(page);
  }

  clear(): void {
    for (const page of this.#pages.splice(0)) this.#drop(page);
    this.size = 0;
    this.#earliestMs = Infinity;
  }

  /** The lowest `limit` sequences above `after` whose time has come. */
  due(nowMs: number, limit: number, after = 0): number[] {
    const due: number[] = [];
    for (const { sequences, timesMs, earliestMs } of this.earliestMs <= nowMs ? this.#pages : []) {
      for (let at = 0; earliestMs <= nowMs && at < sequences.length; at++)
        if (timesMs[at]! <= nowMs && sequences[at]! > after && due.push(sequences[at]!) === limit) return due;
    }
    return due;
  }

  freeze(changes: RecordChanges): void {
    for (const [key, page] of this.#unsaved) {
      changes.set(this.#keyPrefix + key, page && encode(page));
      this.#savedThroughKey = Math.max(this.#savedThroughKey, key);
    }
    this.#unsaved.clear();
  }

  /** In the order of their keys. The index of messages is there already. */
  loadPage(key: number, bytes: Buffer): void {
    const page = decode(key, bytes);
    this.#pages.push(page);
    this.#savedThroughKey = key;
    this.#earliestMs = undefined;
    this.size += page.sequences.length;
    // Their messages were in a damaged file.
    for (const sequence of page.sequences.filter((each) => !this.#index.has(each))) this.delete(sequence);
  }

  /** The place of the only page that could hold the sequence; -1 if none could. */
  #placeOf(sequence: number): number {
    return firstIndexWhere(this.#pages.length, (place) => this.#pages[place]!.key > sequence) - 1;
  }

  #review(page: Page): void {
    page.earliestMs = Math.min(...page.timesMs);
    this.#earliestMs = undefined;
    this.#unsaved.set(page.key, page);
  }

  #drop({ key }: Page): void {
    if (key <= this.#savedThroughKey) this.#unsaved.set(key, undefined);
    else this.#unsaved.delete(key);
  }
}

function encode({ key, sequences, timesMs }: Page): Buffer {
  const writer = new ByteWriter();
  for (const [at, sequence] of sequences.entries()) writer.count(sequence - key).float(timesMs[at]!);
  return writer.view();
}

function decode(key: number, bytes: Buffer): Page {
  const sequences: number[] = [];
  const timesMs: number[] = [];
  for (const reader = new ByteReader(bytes); !reader.done;) {
    sequences.push(key + reader.count());
    timesMs.push(reader.float());
  }
  return { key, sequences, timesMs, earliestMs: Math.min(...timesMs) };
}

// A message's own time to live (ADR-43).

const TTL_MS_MIN = 1000;

/** Infinity for `never`; undefined unless the text is seconds or a duration, of at least a second. */
export function parseTtlMs(text: string): number | undefined {
  if (text.toLowerCase() === "never") return Infinity;
  const ms = /^\d{1,18}$/.test(text) ? 1000 * Number(text) : nanosecondsToMs(parseGoDuration(text) ?? 0n);
  return ms >= TTL_MS_MIN ? ms : undefined;
}

export function checkTtl(config: StreamConfig, ttl: string | undefined): Refusal | undefined {
  if (ttl === undefined) return undefined;
  if (parseTtlMs(ttl) === undefined) return TTL_INVALID;
  return config.allow_msg_ttl === true ? undefined : TTL_DISABLED;
}

/**
 * What the header has to be raised to, if it has. A value that expired before the marker that it follows would
 * leave a watcher no sign of its going. With one message to a subject, it has replaced that marker.
 */
export function raisedTtl(config: StreamConfig, ttl: string | undefined): string | undefined {
  if (ttl === undefined || config.max_msgs_per_subject === 1) return undefined;
  const floorMs = nanosecondsToMs(config.subject_delete_marker_ttl ?? 0n);
  return (parseTtlMs(ttl) ?? Infinity) < floorMs ? String(Math.ceil(floorMs / 1000)) : undefined;
}
