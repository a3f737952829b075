import type { MessageStore } from "../storage/segments/message-store.js";
import type { StoredMessage } from "../storage/segments/stored-message.js";
import { ByteWriter } from "../support/bytes.js";
import { Queue } from "../support/queue.js";
import { type Notice, writeNotice } from "./frames.js";
import type { Flight, GatewayRow, Presence, Session } from "./state/rows.js";
import type { SessionState } from "./state/state.js";

const FRAME_BYTES = 512 * 1024;
const FLIGHT_NOTICE_BYTES = 16;

/** The way to one node's gateway. */
export interface Channel {
  readonly congested: boolean;
  whenDrained(callback: () => void): void;
  send(notices: Buffer): void;
}

/** Its message is read only when its turn comes, so a long queue of these costs little. */
interface Sending {
  readonly kind: "flight";
  readonly session: Session;
  readonly presence: Presence;
  readonly flight: Flight;
}

/** Tells one gateway, in order, all that the log has done for its connections since it was welcomed. */
export class Downlink {
  readonly #queue = new Queue<Notice | Sending>();
  /** Of the entry being applied. They follow its answers, so that CONNACK and SUBACK come before any PUBLISH. */
  #fresh: (Notice | Sending)[] = [];
  readonly #answers = new Map<number, Buffer>();
  #answered: number;
  #waiting = false;
  #closed = false;

  constructor(
    readonly gateway: GatewayRow,
    private readonly state: SessionState,
    private readonly payloads: MessageStore,
    private readonly channel: Channel,
    private readonly halt: (error: unknown) => void,
  ) {
    this.#answered = gateway.applied;
    this.#queueAnswers(gateway.answers);
    this.#queue.push({ kind: "welcome", connections: [...gateway.connections.keys()] });
    for (const session of gateway.connections.values()) {
      for (const flight of session.flights.values()) this.addFlight(session, session.presence!, flight);
    }
  }

  addAnswer(request: number, answer: Buffer): void {
    this.#answers.set(request, answer);
  }

  addFlight(session: Session, presence: Presence, flight: Flight): void {
    this.#fresh.push({ kind: "flight", session, presence, flight });
  }

  addTakeover(connection: number): void {
    this.#fresh.push({ kind: "takenOver", connection });
  }

  /** To be called after each entry. */
  flush(): void {
    if (this.gateway.applied > this.#answered) {
      this.#answered = this.gateway.applied;
      this.#queueAnswers(this.#answers);
      this.#answers.clear();
    }
    for (const item of this.#fresh) this.#queue.push(item);
    this.#fresh = [];
    this.#pump();
  }

  close(): void {
    this.#closed = true;
  }

  /** A resumed session's answer lists its subscriptions, so together they may be more than a link takes at once. */
  #queueAnswers(all: ReadonlyMap<number, Buffer>): void {
    let answers = new Map<number, Buffer>();
    let bytes = 0;
    for (const [request, answer] of all) {
      answers.set(request, answer);
      if ((bytes += answer.length) < FRAME_BYTES) continue;
      this.#queue.push({ kind: "answers", through: request, answers });
      answers = new Map();
      bytes = 0;
    }
    this.#queue.push({ kind: "answers", through: this.#answered, answers });
  }

  #pump(): void {
    while (this.#queue.length > 0 && !this.#waiting && !this.#closed) {
      if (this.channel.congested) {
        this.#waiting = true;
        return this.channel.whenDrained(() => this.#resume());
      }
      const { items, sequences } = this.#takeFrame();
      const messages = this.payloads.read(sequences);
      if (Array.isArray(messages)) this.#send(items, messages);
      else {
        this.#waiting = true;
        const sent = messages.then((loaded) => this.#send(items, loaded));
        sent.then(() => this.#resume()).catch((error: unknown) => this.#closed || this.halt(error));
      }
    }
  }

  #resume(): void {
    this.#waiting = false;
    this.#pump();
  }

  /** There is a sequence for each item: 0 unless it is the first of a row of flights that have one message. */
  #takeFrame(): { items: (Notice | Sending)[]; sequences: number[] } {
    const items: (Notice | Sending)[] = [];
    const sequences: number[] = [];
    let last = 0;
    for (let bytes = 0; bytes < FRAME_BYTES && this.#queue.length > 0; bytes += FLIGHT_NOTICE_BYTES) {
      const item = this.#queue.shift()!;
      const message = item.kind === "flight" ? item.flight.parcel?.message : undefined;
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

  #send(items: readonly (Notice | Sending)[], messages: readonly (StoredMessage | undefined)[]): void {
    if (this.#closed) return;
    const writer = new ByteWriter();
    let message: StoredMessage | undefined;
    let written: StoredMessage | undefined;
    for (const [at, item] of items.entries()) {
      message = messages[at] ?? message;
      if (item.kind !== "flight") writeNotice(writer, item);
      else if (this.#writeFlight(writer, item, message, message === written)) written = message;
    }
    if (writer.length > 0) this.channel.send(writer.view());
  }

  /** Whether it went with its message. A flight may have ended, or been found damaged, while it waited. */
  #writeFlight(
    writer: ByteWriter,
    { session, presence, flight }: Sending,
    message: StoredMessage | undefined,
    isWritten: boolean,
  ): boolean {
    const { connection } = presence;
    const { packetId, ordinal, parcel } = flight;
    if (session.presence !== presence || session.flights.get(packetId) !== flight) return false;
    if (parcel === undefined) writeNotice(writer, { kind: "release", connection, ordinal, packetId });
    if (parcel === undefined || message?.sequence !== parcel.message.sequence) return false;

    const leftMs = Math.max(0, parcel.message.expiresAtMs - this.state.nowMs);
    const expirySeconds = leftMs === Infinity ? undefined : Math.ceil(leftMs / 1000);
    if (!isWritten) writeNotice(writer, { kind: "message", message, expirySeconds });
    const { qos, retain, subscriptionIds } = parcel;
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
