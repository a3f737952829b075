import { SUBJECT_BYTES_MAX } from "../../store/segments/record.js";
import {
  ANY_TAIL,
  ANY_TOKEN,
  isLiteralSubject,
  type Spelling,
  subjectMatches,
} from "../../subject/syntax.js";
import {
  ByteTable,
  OWN_FIRST_NUMBER,
  OWN_SECOND_NUMBER,
  OWN_WORD,
  type Records,
} from "../../support/byte-table.js";
import { ByteWriter } from "../../support/bytes.js";
import { Column } from "../../support/column.js";
import { TokenIndex } from "./token-index.js";

// The columns of a subject's hot messages.
const COUNT = OWN_WORD;
const FIRST = OWN_FIRST_NUMBER;
const LAST = OWN_SECOND_NUMBER;
// Those of its cold ones.
const COLD_COUNT = 0;
const COLD_LOW = 1;
const COLD_HIGH = 2;
const COLD_STRIDE = 3;

const TEXTS_CACHED = 1024;
const SOUGHT = new ByteWriter();

class Undecoded implements Spelling {
  bytes: Buffer = Buffer.alloc(0);
  start = 0;
  length = 0;

  charCodeAt(at: number): number {
    return this.bytes[this.start + at]!;
  }

  indexOf(character: string, from: number): number {
    const { bytes, start, length } = this;
    const code = character.charCodeAt(0);
    for (let at = from; at < length; at++) if (bytes[start + at] === code) return at;
    return -1;
  }
}

const UNDECODED = new Undecoded();

/** A subject with each of its bytes as a character, until the next call. */
export function undecoded(bytes: Buffer, start: number, end: number): Spelling {
  UNDECODED.bytes = bytes;
  UNDECODED.start = start;
  UNDECODED.length = end - start;
  return UNDECODED;
}

/** Finds the ends of a subject that has cold messages, which may take a read. */
interface ColdEnds {
  firstOn(id: number): number;
  lastOn(id: number): number;
}

/** Hears of each subject whose messages have changed, while its name can still be read. */
export interface SubjectWatcher {
  onChange(id: number): void;
  onEmptied(id: number): void;
}

/**
 * The subjects that have messages, each with its count and its ends. Ids differ between replicas, so no result may
 * depend on their order.
 */
export class SubjectTable {
  readonly names: ByteTable;
  /** Undefined while the subjects are few enough to be scanned. */
  tokens: TokenIndex | undefined = undefined;
  /** A narrow filter that takes every subject which it has had, with each byte as a character; empty before the first. */
  shape = "";
  watcher: SubjectWatcher | undefined = undefined;
  readonly #records: Records;
  #cold = new Column(Float64Array);
  readonly #texts = new Map<number, string>();
  readonly #seed: number;
  readonly #scannedMax: number;
  readonly #coldEnds: () => ColdEnds;

  constructor(seed: number, scannedMax: number, coldEnds: () => ColdEnds) {
    this.names = new ByteTable(seed);
    this.#records = this.names.records;
    this.#seed = seed;
    this.#scannedMax = scannedMax;
    this.#coldEnds = coldEnds;
  }

  get size(): number {
    return this.names.size;
  }

  get memoryBytes(): number {
    return this.names.memoryBytes + this.#cold.memoryBytes + (this.tokens?.memoryBytes ?? 0);
  }

  count(id: number): number {
    return this.hotCount(id) + this.coldCount(id);
  }

  first(id: number): number {
    const hot = this.hotFirst(id);
    if (this.coldCount(id) === 0 || (hot !== 0 && hot <= this.coldLow(id))) return hot;
    return Math.min(hot || Infinity, this.#coldEnds().firstOn(id));
  }

  last(id: number): number {
    const hot = this.hotLast(id);
    if (this.coldCount(id) === 0 || hot >= this.coldHigh(id)) return hot;
    return Math.max(hot, this.#coldEnds().lastOn(id));
  }

  /** 0, whose figures are all 0, if the subject has no messages. */
  find(subject: string): number {
    if (subject.length > SUBJECT_BYTES_MAX) return 0;
    SOUGHT.length = 0;
    const { buffer, length } = SOUGHT.utf8(subject);
    return this.names.find(buffer, 0, length);
  }

  /** The subject must be given messages, or else `noteChange` be called. */
  intern(bytes: Buffer, start: number, end: number): number {
    const { names } = this;
    const { size } = names;
    const id = names.intern(bytes, start, end);
    if (names.size > size && this.#scannedMax < Infinity) this.#noteNew(id);
    return id;
  }

  /** Follows each change of a subject's messages. One that has none is forgotten. */
  noteChange(id: number): void {
    if (this.hotCount(id) > 0 || this.coldCount(id) > 0) return this.watcher?.onChange(id);
    this.watcher?.onEmptied(id);
    this.tokens?.remove(id);
    this.names.release(id);
    if (this.#texts.size > 0) this.#texts.delete(id);
  }

  hotCount(id: number): number {
    return this.#records.word(id, COUNT);
  }

  hotFirst(id: number): number {
    return this.#records.number(id, FIRST);
  }

  hotLast(id: number): number {
    return this.#records.number(id, LAST);
  }

  setHot(id: number, count: number, first: number, last: number): void {
    this.#records.setWord(id, COUNT, count);
    this.#records.setNumber(id, FIRST, first);
    this.#records.setNumber(id, LAST, last);
  }

  coldCount(id: number): number {
    return this.#cold.get(COLD_STRIDE * id + COLD_COUNT);
  }

  /**
   * No cold message of the subject lies outside these two. Each was once a message of the subject, so it is the end
   * itself if it is still cold. A removal leaves them as they are, since finding the next would take a read.
   */
  coldLow(id: number): number {
    return this.#cold.get(COLD_STRIDE * id + COLD_LOW);
  }

  coldHigh(id: number): number {
    return this.#cold.get(COLD_STRIDE * id + COLD_HIGH);
  }

  setCold(id: number, count: number, low: number, high: number): void {
    this.#cold.set(COLD_STRIDE * id + COLD_COUNT, count);
    this.#cold.set(COLD_STRIDE * id + COLD_LOW, low);
    this.#cold.set(COLD_STRIDE * id + COLD_HIGH, high);
  }

  /** Leaves what the hot messages alone would make of it. */
  forgetCold(): void {
    this.#cold = new Column(Float64Array);
    for (const id of this.ids()) this.noteChange(id);
  }

  /** As `undecoded`. */
  spell(id: number): Spelling {
    const { names } = this;
    const start = names.startOf(id);
    return undecoded(names.bytesOf(id), start, start + names.lengthOf(id));
  }

  /** As `decode`, from a cache where the subjects are few enough for it to hit. */
  text(id: number): string {
    if (this.size > TEXTS_CACHED) return this.decode(id);
    let text = this.#texts.get(id);
    if (text === undefined) this.#texts.set(id, (text = this.decode(id)));
    return text;
  }

  decode(id: number, encoding: "utf8" | "latin1" = "utf8"): string {
    const { names } = this;
    const start = names.startOf(id);
    return names.bytesOf(id).toString(encoding, start, start + names.lengthOf(id));
  }

  /** In the order of bytes. The other subject has each of its bytes as a character. */
  isBefore(id: number, other: string): boolean {
    const { names } = this;
    const [bytes, start, length] = [names.bytesOf(id), names.startOf(id), names.lengthOf(id)];
    for (let at = 0; at < length && at < other.length; at++) {
      const difference = bytes[start + at]! - other.charCodeAt(at);
      if (difference !== 0) return difference < 0;
    }
    return length < other.length;
  }

  ids(isWanted: (id: number) => boolean = () => true): number[] {
    const ids = [];
    for (let id = 1; id < this.names.idLimit; id++) if (this.names.has(id) && isWanted(id)) ids.push(id);
    return ids;
  }

  #noteNew(id: number): void {
    if (!subjectMatches(this.shape, this.spell(id)))
      this.shape = widened(this.shape, this.decode(id, "latin1"));
    if (this.tokens !== undefined) return this.tokens.add(id);
    if (this.size <= this.#scannedMax) return;
    this.tokens = new TokenIndex(this.names, this.#seed);
    for (const each of this.ids()) this.tokens.add(each);
  }
}

/** A filter that takes the subject too. */
function widened(shape: string, subject: string): string {
  if (!isLiteralSubject(subject)) return ANY_TAIL;
  if (shape === "") return subject;
  const [before, tokens] = [shape.split("."), subject.split(".")];
  const length = Math.min(before.length, tokens.length);
  const common = before.slice(0, length).map((token, at) => (token === tokens[at] ? token : ANY_TOKEN));
  if (before.length !== tokens.length || before.at(-1) === ANY_TAIL) common[length - 1] = ANY_TAIL;
  return common.join(".");
}
