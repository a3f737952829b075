import type { Payloads } from "../../storage/segments/message-store.js";
import { Row } from "../../storage/segments/record.js";
import type { MessageIndex } from "../../stream/index/message-index.js";
import { SubjectTrie } from "../../subject/trie.js";
import { DEFAULT_SESSION_SETTINGS, type LimitName, type SessionLimits } from "../sessions.js";
import { Deadlines } from "./deadlines.js";
import type { Posting } from "./requests.js";
import { Retained } from "./retained.js";
import type { Flight, GatewayRow, Held, Outbox, Presence, Session } from "./rows.js";
import { Subscriptions } from "./subscriptions.js";

/** Hears what the machine does that calls for action. Only a leader has one, and it changes no state. */
export interface Observer {
  onAnswer(gateway: GatewayRow, request: number, answer: Buffer): void;
  onFlight(session: Session, presence: Presence, flight: Flight): void;
  onTakenOver(presence: Presence): void;
  onWill(will: Posting): void;
  onOutbox(outbox: Outbox): void;
  onLimit(limit: LimitName, clientId: string): void;
}

/** All that an account's group knows. Nothing that the machine decides may depend on the order of a map or a trie. */
export class SessionState {
  /** Of the group's definition. */
  version = 0;
  limits: SessionLimits = DEFAULT_SESSION_SETTINGS;
  nowMs = 0;
  lastSequence = 0;
  /** In all sessions' queues together. */
  queuedCount = 0;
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
  readonly #row = new Row();

  constructor(
    readonly index: MessageIndex,
    private readonly payloads: Payloads,
  ) {}

  get nextDeadlineMs(): number {
    return Math.min(this.deadlines.nextMs, this.retained.deadlines.nextMs);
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
    const expiresAtMs = this.nowMs + expirySeconds * 1000;
    return { sequence: row.sequence, bytes: message.length, qos, expiresAtMs, holders: 1 };
  }

  release(message: Held): void {
    if (--message.holders > 0) return;
    const row = this.#row;
    const subject = this.index.read(message.sequence, row);
    // Damage may have taken it already.
    if (subject === 0) return;
    this.payloads.remove(message.sequence, row.recordBytes);
    this.index.remove(row, subject);
  }
}
