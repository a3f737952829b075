import type { ByteReader, ByteWriter } from "../../../support/bytes.js";
import type { Messages } from "../../machine/messages.js";

/** A consumer with this many letters waiting and messages out delivers nothing new. */
export const LETTERS_MAX = 1_000_000;

const REASONS = ["terminated", "max_deliver"] as const;

/** A message that has died. Its bytes stay where they are, in the stream. */
export interface DeadLetter {
  readonly position: number;
  readonly sequence: number;
  readonly deliveries: number;
  readonly reason: (typeof REASONS)[number];
}

/** Where letters may have been sent: a subject, and the version of the stream that captured it. */
export interface LetterRoute {
  readonly subject: string;
  readonly id: number;
  readonly name: string;
  readonly version: number;
}

/** What a consumer's leader sees of its outbox. */
export interface DeadLetters {
  /** How many wait to be stored elsewhere. */
  readonly size: number;
  readonly lastPosition: number;
  /** Where the oldest goes. */
  readonly subject: string;
  /** Nothing may be sent without one, nor anywhere else. */
  readonly route: LetterRoute | undefined;
  /** Those after that position that go to `subject`, ending with the one whose message takes their size to `bytes`. */
  oldest(countMax: number, bytes: number, after?: number): DeadLetter[];
}

/** A consumer's dead letters in order of dying, from then until another stream is known to have them. */
export class DeadLetterQueue implements DeadLetters {
  /** By sequence. */
  readonly #letters = new Map<number, DeadLetter>();
  #lastPosition = 0;
  /** The newest that the consumer was given. It outlasts the setting, for letters that still wait. */
  #subject: string;
  #route: LetterRoute | undefined;
  /** Once the subject has changed, the last letter that may have taken the old route, and so has to keep to it. */
  #routedThrough = Infinity;

  constructor(
    subject: string,
    private readonly messages: Messages,
  ) {
    this.#subject = subject;
  }

  get size(): number {
    return this.#letters.size;
  }

  get lastPosition(): number {
    return this.#lastPosition;
  }

  get subject(): string {
    return this.#route?.subject ?? this.#subject;
  }

  get route(): LetterRoute | undefined {
    return this.#route;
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

  oldest(countMax: number, bytes: number, after = 0): DeadLetter[] {
    const letters: DeadLetter[] = [];
    let leftBytes = bytes;
    for (const letter of this.all()) {
      if (letters.length === countMax || leftBytes <= 0 || letter.position > this.#routedThrough) break;
      if (letter.position <= after) continue;
      letters.push(letter);
      leftBytes -= this.messages.describe(letter.sequence)?.recordBytes ?? 0;
    }
    return letters;
  }

  /**
   * Positions follow the clock. If they merely counted, then after damage had cost this stream the end of its log
   * a new letter could get an old position, and its target would take it for a repeat.
   */
  add(letter: Omit<DeadLetter, "position">, nowMicroseconds: number): void {
    const position = (this.#lastPosition = Math.max(this.#lastPosition + 1, nowMicroseconds));
    if (!this.has(letter.sequence)) this.#letters.set(letter.sequence, { position, ...letter });
  }

  delete(sequence: number): void {
    this.#letters.delete(sequence);
    if (this.#routedThrough !== Infinity) this.#leaveOldRoute();
  }

  /** A route that was chosen for an earlier subject is ignored. */
  reroute(route: LetterRoute | undefined): void {
    this.#route = route?.subject === this.#subject ? route : undefined;
    this.#routedThrough = Infinity;
  }

  changeSubject(subject: string): void {
    if (subject === this.#subject) return;
    this.#subject = subject;
    if (this.#route === undefined) return;
    this.#routedThrough = Math.min(this.#routedThrough, this.#lastPosition);
    this.#leaveOldRoute();
  }

  encode(writer: ByteWriter): void {
    const route = this.#route;
    writer.text(this.#subject).count(this.#lastPosition).float(this.#routedThrough);
    writer.count(route?.id ?? 0);
    if (route !== undefined) writer.count(route.version).text(route.name).text(route.subject);
    writer.count(this.size);
    let previous = 0;
    for (const { position, sequence, deliveries, reason } of this.all()) {
      writer
        .count(position - previous)
        .count(sequence)
        .count(deliveries)
        .byte(REASONS.indexOf(reason));
      previous = position;
    }
  }

  static decode(reader: ByteReader, messages: Messages): DeadLetterQueue {
    const outbox = new DeadLetterQueue(reader.text(), messages);
    outbox.#lastPosition = reader.count();
    outbox.#routedThrough = reader.float();
    const id = reader.count();
    if (id !== 0)
      outbox.#route = { id, version: reader.count(), name: reader.text(), subject: reader.text() };
    for (let left = reader.count(), position = 0; left > 0; left--) {
      position += reader.count();
      const [sequence, deliveries, reason] = [reader.count(), reader.count(), REASONS[reader.byte()]!];
      if (messages.index.has(sequence))
        outbox.#letters.set(sequence, { position, sequence, deliveries, reason });
    }
    outbox.#leaveOldRoute();
    return outbox;
  }

  #leaveOldRoute(): void {
    const [first] = this.all();
    if ((first?.position ?? Infinity) > this.#routedThrough) this.reroute(undefined);
  }
}
