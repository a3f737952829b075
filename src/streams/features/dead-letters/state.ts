import type { OutboxDestination } from "../../../replica/outbox.js";
import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import type { Messages } from "../../machine/messages.js";
import { PagedTable, SequenceSet } from "../../machine/paged-table.js";

const REASONS = ["terminated", "max_deliver"] as const;

/** A message that has died. Its bytes stay where they are, in the stream. */
export interface DeadLetter {
  readonly position: number;
  readonly sequence: number;
  readonly deliveries: number;
  readonly reason: (typeof REASONS)[number];
}

/** Where letters may have been sent: a subject, and the version of the stream that captured it. */
export interface LetterRoute extends OutboxDestination {
  readonly subject: string;
}

/** What a consumer's leader sees of its dead letters. */
export type DeadLetters = Readonly<
  Pick<DeadLetterQueue, "size" | "lastPosition" | "subject" | "route" | "oldest">
>;

/** A consumer's dead letters in order of dying, from then until another stream is known to have them. */
export class DeadLetterQueue extends PagedTable {
  lastPosition = 0;
  /** No letter may be sent without a route, nor by any other. */
  route: LetterRoute | undefined;
  /** By sequence, and in the order of their positions. */
  #letters = new Map<number, DeadLetter>();
  readonly #sequences = new SequenceSet();
  /** The newest that the consumer was given. It outlasts the setting, for letters that still wait. */
  #subject: string;
  /** Once the subject has changed, the last letter that may have taken the old route, and so has to keep to it. */
  #routedThrough = Infinity;
  readonly #messages: Messages;

  constructor(subject: string, messages: Messages) {
    super();
    this.#messages = messages;
    this.#subject = subject;
  }

  get size(): number {
    return this.#letters.size;
  }

  /** Where the oldest goes. */
  get subject(): string {
    return this.route?.subject ?? this.#subject;
  }

  has(sequence: number): boolean {
    return this.#letters.has(sequence);
  }

  get(sequence: number): DeadLetter | undefined {
    return this.#letters.get(sequence);
  }

  all(): Iterable<DeadLetter> {
    return this.#letters.values();
  }

  /** The letters after that position that go to `subject`, ending with the one that takes their size to `bytes`. */
  oldest(countMax: number, bytes: number, after = 0): DeadLetter[] {
    const letters: DeadLetter[] = [];
    let leftBytes = bytes;
    for (const letter of this.all()) {
      if (letters.length === countMax || leftBytes <= 0 || letter.position > this.#routedThrough) break;
      if (letter.position <= after) continue;
      letters.push(letter);
      leftBytes -= this.#messages.describe(letter.sequence)?.recordBytes ?? 0;
    }
    return letters;
  }

  /**
   * Positions follow the clock. If they merely counted, then after damage had cost this stream the end of its log
   * a new letter could get an old position, and its target would take it for a repeat.
   */
  add(letter: Omit<DeadLetter, "position">, nowMicroseconds: number): void {
    const position = (this.lastPosition = Math.max(this.lastPosition + 1, nowMicroseconds));
    if (!this.has(letter.sequence)) this.#put({ position, ...letter });
  }

  delete(sequence: number): void {
    if (this.#letters.delete(sequence)) this.#sequences.delete(sequence);
    this.touch(sequence);
    if (this.#routedThrough !== Infinity) this.#leaveOldRoute();
  }

  /** A route that was chosen for an earlier subject is ignored. */
  reroute(route: LetterRoute | undefined): void {
    this.route = route?.subject === this.#subject ? route : undefined;
    this.#routedThrough = Infinity;
  }

  changeSubject(subject: string): void {
    if (subject === this.#subject) return;
    this.#subject = subject;
    if (this.route === undefined) return;
    this.#routedThrough = Math.min(this.#routedThrough, this.lastPosition);
    this.#leaveOldRoute();
  }

  override encode(writer: ByteWriter): void {
    const { route } = this;
    writer.text(this.#subject).count(this.lastPosition).float(this.#routedThrough);
    writer.count(route?.id ?? 0);
    if (route !== undefined) writer.count(route.version).text(route.name).text(route.subject);
    super.encode(writer);
  }

  override decode(reader: ByteReader): void {
    this.#subject = reader.text();
    this.lastPosition = reader.count();
    this.#routedThrough = reader.float();
    const id = reader.count();
    if (id !== 0) this.route = { id, version: reader.count(), name: reader.text(), subject: reader.text() };
    super.decode(reader);
  }

  /** Follows the last page. Pages go by sequence, which need not be the order of dying. */
  finishLoading(): void {
    this.#letters = new Map([...this.all()].sort(byPosition).map((letter) => [letter.sequence, letter]));
    this.#leaveOldRoute();
  }

  protected sequencesFrom(first: number, limit: number): number[] {
    return this.#sequences.from(first, limit);
  }

  protected encodeRows(writer: ByteWriter, sequences: readonly number[]): void {
    const letters = sequences.map((sequence) => this.#letters.get(sequence)!).sort(byPosition);
    writer.count(letters.length);
    let previous = 0;
    for (const { position, sequence, deliveries, reason } of letters) {
      writer
        .count(position - previous)
        .count(sequence)
        .count(deliveries)
        .byte(REASONS.indexOf(reason));
      previous = position;
    }
  }

  protected decodeRows(reader: ByteReader): void {
    for (let left = reader.count(), position = 0; left > 0; left--) {
      position += reader.count();
      const [sequence, deliveries, reason] = [reader.count(), reader.count(), REASONS[reader.byte()]!];
      if (this.#messages.index.has(sequence)) this.#put({ position, sequence, deliveries, reason });
    }
  }

  #put(letter: DeadLetter): void {
    this.#letters.set(letter.sequence, letter);
    this.#sequences.add(letter.sequence);
    this.touch(letter.sequence);
  }

  #leaveOldRoute(): void {
    const [first] = this.all();
    if ((first?.position ?? Infinity) > this.#routedThrough) this.reroute(undefined);
  }
}

function byPosition(one: DeadLetter, other: DeadLetter): number {
  return one.position - other.position;
}
