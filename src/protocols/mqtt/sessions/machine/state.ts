import type { PayloadWriter } from "../../../../store/segments/message-store.js";
import { Row } from "../../../../store/segments/record.js";
import type { MessageIndex } from "../../../../streams/index/message-index.js";
import { SubjectTrie } from "../../../../subject/trie.js";
import { DEFAULT_SESSION_SETTINGS, type LimitName, NO_LIMIT, type SessionLimits } from "../sessions.js";
import { Deadlines } from "./deadlines.js";
import type { Posting } from "./requests.js";
import { Retained } from "./retained.js";
import type { Flight, GatewayRow, Held, Incarnation, Outbox, Presence, Session } from "./rows.js";
import { Subscriptions } from "./subscriptions.js";

/** What a queued message takes of memory, and what each place in a queue adds. Changing them changes the format. */
export const MESSAGE_MEMORY_BYTES = 224;
export const PARCEL_MEMORY_BYTES = 32;

/** Hears what the machine does that calls for action. Only a leader has one, and it changes no state. */
export interface Observer {
  onAnswer(gateway: GatewayRow, request: number, answer: Buffer): void;
  onFlight(session: Session, presence: Presence, flight: Flight): void;
  /** The session's queue holds parcels that messages by the router must wait for. */
  onBacklog(session: Session, presence: Presence): void;
  onTakenOver(presence: Presence): void;
  /** The session is about to end for having lost messages. */
  onDamaged(presence: Presence): void;
  /** The sessions are about to end. */
  onEvicted(sessions: readonly Session[], shortage: string): void;
  onWill(will: Posting): void;
  onOutbox(outbox: Outbox): void;
  onLimit(limit: LimitName, clientId: string): void;
}

/** All that an account's group knows. Nothing that the machine decides may depend on the order of a map or a trie. */
export class SessionState {
  /** Of the group's definition. */
  version = 0;
  /** Whose rules apply. It rises by a command, so that every release applies an earlier log with the same result. */
  format = 1;
  limits: SessionLimits = DEFAULT_SESSION_SETTINGS;
  memoryBytesMax = NO_LIMIT;
  /** Oldest first. Messages from before them all are of incarnation 0. */
  incarnations: readonly Incarnation[] = [];
  nowMs = 0;
  /** How far the wall clock is ahead of `nowMs`, for having been set forward. */
  clockOffsetMs = 0;
  lastSequence = 0;
  /** In all sessions' queues together. */
  queuedCount = 0;
  /** The messages that have a holder. */
  heldCount = 0;
  observer: Observer | undefined = undefined;

  readonly sessions = new Map<string, Session>();
  readonly gateways = new Map<string, GatewayRow>();
  readonly subscriptions = new Subscriptions();
  readonly retained = new Retained();
  /** Of absent sessions' wills and ends. */
  readonly deadlines = new Deadlines<Session>();
  readonly outboxes = new Map<number, Outbox>();
  readonly captures = new SubjectTrie<Outbox>();

  readonly unsavedSessions = new Set<string>();
  readonly unsavedGateways = new Set<string>();
  readonly unsavedOutboxes = new Set<number>();
  /** The last number given to a page of a queue, and the pages that have been emptied since the last checkpoint. */
  lastPage = 0;
  readonly emptiedPages: number[] = [];
  readonly #row = new Row();

  constructor(
    readonly index: MessageIndex,
    private readonly payloads: PayloadWriter,
  ) {}

  get nextDeadlineMs(): number {
    return Math.min(this.deadlines.nextMs, this.retained.deadlines.nextMs);
  }

  /** What the queues and outboxes take. It is counted from the rows, since the index may have lost messages. */
  get memoryBytes(): number {
    const messages = this.heldCount - this.retained.byKey.size;
    return messages * MESSAGE_MEMORY_BYTES + this.queuedCount * PARCEL_MEMORY_BYTES;
  }

  touch(session: Session): void {
    this.unsavedSessions.add(session.clientId);
  }

  /** The caller is its first holder. */
  store({ message, qos, expirySeconds = Infinity }: Posting): Held {
    const row = this.#row;
    row.readMessage(message, 0);
    row.sequence = ++this.lastSequence;
    row.seconds = Math.floor(this.nowMs / 1000);
    row.nanoseconds = 0;
    this.payloads.append(row);
    this.index.add(row);
    this.heldCount++;
    const expiresAtMs = this.nowMs + expirySeconds * 1000;
    return { sequence: row.sequence, bytes: message.length, qos, expiresAtMs, holders: 1 };
  }

  release(message: Held): void {
    if (--message.holders > 0) return;
    this.heldCount--;
    const row = this.#row;
    const subject = this.index.read(message.sequence, row);
    // Damage may have taken it already.
    if (subject === 0) return;
    this.payloads.remove(message.sequence, row.recordBytes);
    this.index.remove(row, subject);
  }
}
