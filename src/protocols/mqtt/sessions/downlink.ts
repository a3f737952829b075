import { FileAccessError } from "../../../store/errors.js";
import { type MessageStore, giveUp } from "../../../store/segments/message-store.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { ByteWriter } from "../../../support/bytes.js";
import { Queue } from "../../../support/queue.js";
import { type GatewayNotice, writeNotice } from "./frames.js";
import { type GatewayRow, type Presence, type Session, precedesLive } from "./machine/rows.js";
import type { FlightEffect, SessionState } from "./machine/state.js";
import { type Ending, NO_LIMIT } from "./sessions.js";

const FLIGHT_NOTICE_BYTES = 16;

/** The way to one node's gateway. */
export interface Channel {
  readonly congested: boolean;
  whenDrained(callback: () => void): void;
  send(notices: Buffer): void;
}

/** Has no notice. It is told when all before it has been sent. */
interface Marker {
  readonly kind: "marker";
  readonly resolve: () => void;
}

type Item = GatewayNotice | FlightEffect | Marker;

/** Tells one gateway, in order, all that the log has done for its connections since it was welcomed. */
export class Downlink {
  readonly #state: SessionState;
  readonly #payloads: MessageStore;
  readonly #channel: Channel;
  readonly #queue = new Queue<Item>();
  /** Of the entry being applied. They follow its answers, so that CONNACK and SUBACK come before any PUBLISH. */
  #fresh: Item[] = [];
  readonly #answers = new Map<number, Buffer>();
  /** The connections that this entry has left with a backlog, and the last ordinal of each that has been told of one. */
  readonly #freshBacklogs = new Map<Presence, Session>();
  readonly #backlogs = new Map<Presence, { readonly session: Session; readonly through: number }>();
  /** The connections that wait for a message that cannot be read, with its sequence; and the sequences that are tried. */
  readonly #parked = new Map<number, number>();
  readonly #awaited = new Set<number>();
  readonly #fail: (error: unknown) => void;
  #answered: number;
  #waiting = false;
  #closed = false;

  constructor(
    readonly gateway: GatewayRow,
    state: SessionState,
    payloads: MessageStore,
    channel: Channel,
    fail: (error: unknown) => void,
  ) {
    this.#state = state;
    this.#payloads = payloads;
    this.#channel = channel;
    this.#fail = (error) => this.#closed || fail(error);
    this.#answered = gateway.applied;
    for (const session of gateway.connections.values()) this.#addAll(session);
    this.#queueBacklogs();
    this.#queueAnswers(gateway.answers);
    this.#queue.push({ kind: "welcome", connections: [...gateway.connections.keys()] });
  }

  addAnswer(request: number, answer: Buffer): void {
    this.#answers.set(request, answer);
  }

  /** Its message is read only when its turn comes, so a long queue of these costs little. */
  addFlight(effect: FlightEffect): void {
    this.#fresh.push(effect);
    if (effect.flight.entry?.replayed === true) this.addBacklog(effect.session, effect.presence);
  }

  addBacklog(session: Session, presence: Presence): void {
    if (this.#state.format >= 2) this.#freshBacklogs.set(presence, session);
  }

  addClose(kind: Ending, connection: number): void {
    this.#fresh.push({ kind, connection });
  }

  /** Resolves once what has been applied so far is on its way. It never does if the downlink closes first. */
  whenSent(): Promise<void> | undefined {
    if (!this.#waiting) return undefined;
    return new Promise((resolve) => this.#queue.push({ kind: "marker", resolve }));
  }

  /** To be called after each entry. */
  flush(): void {
    this.#queueBacklogs();
    if (this.gateway.applied > this.#answered) {
      this.#answered = this.gateway.applied;
      this.#queueAnswers(this.#answers);
      this.#answers.clear();
    }
    for (const item of this.#fresh) this.#queue.push(item);
    this.#fresh = [];
    for (const [presence, { session, through }] of this.#backlogs) {
      const isOver =
        session.presence !== presence || session.precedingCount === 0 || session.lastOrdinal >= through;
      if (!isOver) continue;
      // The gateway cannot tell by the ordinals alone, since a message may leave the queue without being sent.
      this.#queue.push({ kind: "backlog", connection: presence.connection, through: 0 });
      this.#backlogs.delete(presence);
    }
    this.#pump();
  }

  close(): void {
    this.#closed = true;
  }

  /** They go before the answers, since a subscription gets the router's messages from its answer on. */
  #queueBacklogs(): void {
    if (this.#freshBacklogs.size === 0) return;
    for (const [presence, session] of this.#freshBacklogs) {
      const through = session.lastOrdinal + (session.precedingCount > 0 ? session.queue.length : 0);
      if (this.#backlogs.get(presence)?.through === through) continue;
      this.#backlogs.set(presence, { session, through });
      this.#queue.push({ kind: "backlog", connection: presence.connection, through });
    }
    this.#freshBacklogs.clear();
  }

  /** A resumed session's answer lists its subscriptions, so together they may be more than a link takes at once. */
  #queueAnswers(all: ReadonlyMap<number, Buffer>): void {
    let answers = new Map<number, Buffer>();
    let bytes = 0;
    for (const [request, answer] of all) {
      answers.set(request, answer);
      if ((bytes += answer.length) < this.#state.tuning.downlinkFrameBytes) continue;
      this.#queue.push({ kind: "answers", through: request, answers });
      answers = new Map();
      bytes = 0;
    }
    this.#queue.push({ kind: "answers", through: this.#answered, answers });
  }

  #pump(): void {
    while (this.#queue.length > 0 && !this.#waiting && !this.#closed) {
      if (this.#channel.congested) {
        this.#waiting = true;
        return this.#channel.whenDrained(() => this.#resume());
      }
      const { items, sequences } = this.#takeFrame();
      const messages = this.#payloads.read(sequences, giveUp);
      if (Array.isArray(messages)) this.#send(items, messages);
      else {
        this.#waiting = true;
        messages
          .then(
            (loaded) => this.#send(items, loaded),
            (error: unknown) => this.#sendReadable(items, error),
          )
          .then(() => this.#resume())
          .catch(this.#fail);
      }
    }
  }

  /** Some message of the frame cannot be read. The connections that need it wait, and the others go on. */
  async #sendReadable(frame: readonly Item[], error: unknown): Promise<void> {
    if (!(error instanceof FileAccessError)) throw error;
    const read = new Map<number, StoredMessage | undefined>();
    const unreadable = new Set<number>();
    const items: Item[] = [];
    const messages: (StoredMessage | undefined)[] = [];
    for (const taken of frame) {
      const sequence = taken.kind === "flight" ? taken.flight.entry?.message.sequence : undefined;
      if (taken.kind === "flight" && sequence !== undefined && !this.#parked.has(taken.presence.connection)) {
        if (!read.has(sequence) && !unreadable.has(sequence)) {
          try {
            read.set(sequence, (await this.#payloads.read([sequence], giveUp))[0]);
          } catch (cause) {
            if (!(cause instanceof FileAccessError)) throw cause;
            unreadable.add(sequence);
          }
        }
        if (unreadable.has(sequence)) this.#parked.set(taken.presence.connection, sequence);
      }
      const item = this.#unlessParked(taken);
      if (item === undefined) continue;
      items.push(item);
      messages.push(read.get(sequence ?? 0));
    }
    this.#send(items, messages);
    for (const sequence of unreadable) this.#unparkOnceReadable(sequence).catch(this.#fail);
  }

  /** It also ends once the message is removed, as it is when its sessions end. */
  async #unparkOnceReadable(sequence: number): Promise<void> {
    if (this.#awaited.has(sequence)) return;
    this.#awaited.add(sequence);
    if (this.#state.index.has(sequence))
      await this.#payloads.read([sequence], (error) => this.#closed && giveUp(error));
    this.#awaited.delete(sequence);
    // Their flights that are queued would come before those that were passed over.
    for (let left = this.#queue.length; left > 0; left--) {
      const item = this.#queue.shift()!;
      if (item.kind !== "flight" || this.#parked.get(item.presence.connection) !== sequence)
        this.#queue.push(item);
    }
    for (const [connection, awaited] of this.#parked) {
      if (awaited !== sequence) continue;
      this.#parked.delete(connection);
      const session = this.gateway.connections.get(connection);
      if (session !== undefined) this.#addAll(session);
    }
    this.flush();
  }

  /** A parked connection is sent no flight, and what the router brings it still waits for those that it must follow. */
  #unlessParked(item: Item): Item | undefined {
    if (this.#parked.size === 0) return item;
    if (item.kind === "backlog")
      return item.through === 0 && this.#parked.has(item.connection) ? undefined : item;
    if (item.kind !== "flight" || !this.#parked.has(item.presence.connection)) return item;
    const { entry } = item.flight;
    if (entry === undefined || !precedesLive(entry) || this.#state.format < 2) return undefined;
    return { kind: "backlog", connection: item.presence.connection, through: NO_LIMIT };
  }

  /** The gateway tells the flights that it has had by their ordinals. It may have heard of a backlog, and not of its end. */
  #addAll(session: Session): void {
    const presence = session.presence!;
    this.#backlogs.delete(presence);
    this.addBacklog(session, presence);
    for (const flight of session.flights.values())
      this.addFlight({ kind: "flight", session, presence, flight });
  }

  #resume(): void {
    this.#waiting = false;
    try {
      this.#pump();
    } catch (error) {
      this.#fail(error);
    }
  }

  /** There is a sequence for each item: 0 unless it is the first of a row of flights that have one message. */
  #takeFrame(): { items: Item[]; sequences: number[] } {
    const items: Item[] = [];
    const sequences: number[] = [];
    let last = 0;
    const { downlinkFrameBytes } = this.#state.tuning;
    for (let bytes = 0; bytes < downlinkFrameBytes && this.#queue.length > 0; bytes += FLIGHT_NOTICE_BYTES) {
      const item = this.#unlessParked(this.#queue.shift()!);
      if (item === undefined) continue;
      const message = item.kind === "flight" ? item.flight.entry?.message : undefined;
      const isNext = message !== undefined && message.sequence !== last;
      items.push(item);
      sequences.push(isNext ? message.sequence : 0);
      if (item.kind === "answers") for (const answer of item.answers.values()) bytes += answer.length;
      if (!isNext) continue;
      last = message.sequence;
      bytes += message.bytes;
    }
    return { items, sequences };
  }

  #send(items: readonly Item[], messages: readonly (StoredMessage | undefined)[]): void {
    if (this.#closed) return;
    const writer = new ByteWriter();
    let message: StoredMessage | undefined;
    let written: StoredMessage | undefined;
    for (const [at, item] of items.entries()) {
      message = messages[at] ?? message;
      if (item.kind === "marker") item.resolve();
      else if (item.kind !== "flight") writeNotice(writer, item);
      else if (this.#writeFlight(writer, item, message, message === written)) written = message;
    }
    if (writer.length > 0) this.#channel.send(writer.view());
  }

  /** Whether it went with its message. A flight may have ended, or been found damaged, while it waited. */
  #writeFlight(
    writer: ByteWriter,
    { session, presence, flight }: FlightEffect,
    message: StoredMessage | undefined,
    isWritten: boolean,
  ): boolean {
    const { connection } = presence;
    const { packetId, ordinal, entry } = flight;
    if (session.presence !== presence || session.flights.get(packetId) !== flight) return false;
    if (entry === undefined) writeNotice(writer, { kind: "release", connection, ordinal, packetId });
    if (entry === undefined || message?.sequence !== entry.message.sequence) return false;

    const leftMs = Math.max(0, entry.message.expiresAtMs - this.#state.nowMs);
    const expirySeconds = leftMs === Infinity ? undefined : Math.ceil(leftMs / 1000);
    if (!isWritten) writeNotice(writer, { kind: "message", message, expirySeconds });
    const { qos, retain, subscriptionIds } = entry;
    const duplicate = qos > 0 && ordinal <= presence.resumedThrough;
    writeNotice(writer, {
      kind: "dispatch",
      connection,
      ordinal,
      packetId,
      qos,
      retain,
      duplicate,
      subscriptionIds,
    });
    return true;
  }
}
