import type { PayloadWriter } from "../../../../store/segments/message-store.js";
import { Row } from "../../../../store/segments/record.js";
import type { StoreTuning } from "../../../../store/tuning.js";
import { MessageIndex } from "../../../../streams/index/message-index.js";
import { SubjectTrie } from "../../../../subject/trie.js";
import { assert } from "../../../../support/assert.js";
import { Queue } from "../../../../support/queue.js";
import {
  DEFAULT_SESSION_SETTINGS,
  type Ending,
  type LimitName,
  NO_LIMIT,
  type SessionLimits,
} from "../sessions.js";
import type { PublishRecord, WillRecord } from "./commands.js";
import { DeadlineHeap } from "./deadlines.js";
import type { PagedQueue } from "./paged-queue.js";
import { Retained } from "./retained.js";
import {
  type Flight,
  type GatewayRow,
  type Incarnation,
  MemoryCost,
  type MessageRef,
  type OutboxRow,
  type Presence,
  type QueueEntry,
  type Session,
  SessionPart,
  willMemoryBytes,
} from "./rows.js";
import { Subscriptions } from "./subscriptions.js";

export interface FlightEffect {
  readonly kind: "flight";
  readonly session: Session;
  readonly presence: Presence;
  readonly flight: Flight;
}

export interface EvictionEffect {
  readonly kind: "eviction";
  readonly clientIds: readonly string[];
  readonly messageCount: number;
  readonly wasAnyConnected: boolean;
  readonly shortage: string;
}

/** What applying a batch has done that calls for action by a leader. */
export type SessionEffect =
  | FlightEffect
  | EvictionEffect
  | {
      readonly kind: "answer";
      readonly gateway: GatewayRow;
      readonly request: number;
      readonly answer: Buffer;
    }
  /** The session's queue holds entries that messages by the router must wait for. */
  | { readonly kind: "backlog"; readonly session: Session; readonly presence: Presence }
  | { readonly kind: Ending; readonly presence: Presence }
  | { readonly kind: "will"; readonly will: PublishRecord }
  | { readonly kind: "outbox"; readonly outbox: OutboxRow }
  | { readonly kind: "limit"; readonly limit: LimitName; readonly clientId: string };

const NO_EFFECTS: readonly SessionEffect[] = [];

/** Knows which messages exist and how large they are. Nothing asks it for a topic, so it keeps none. */
export class SizeIndex extends MessageIndex {
  readonly #row = new Row();

  constructor() {
    super(0);
  }

  override findSubjects(_: Buffer, bounds: Uint32Array): Uint32Array {
    return new Uint32Array(bounds.length / 2);
  }

  override add({ sequence, subjectBytes, headerBytes, payloadBytes }: Row): number {
    this.#row.sequence = sequence;
    this.#row.payloadBytes = subjectBytes + headerBytes + payloadBytes;
    return super.add(this.#row);
  }
}

/** All that an account's group knows. Nothing that the machine decides may depend on the order of a map or a trie. */
export class SessionState {
  /** The version of the group's definition that the log has reached. */
  version = 0;
  /** Whose rules apply. It rises by a command, so that every release applies an earlier log with the same result. */
  format = 1;
  limits: SessionLimits = DEFAULT_SESSION_SETTINGS;
  /** These two are as a leader last logged them. */
  memoryBytesMax = NO_LIMIT;
  releasesPerEntry = NO_LIMIT;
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
  /** The memory of queue entries and flights, apart from their messages. */
  entryMemoryBytes = 0;
  /** The memory of sessions, with their wills and the packet ids that they have received. */
  sessionMemoryBytes = 0;

  readonly sessions = new Map<string, Session>();
  readonly gateways = new Map<string, GatewayRow>();
  readonly subscriptions = new Subscriptions();
  readonly retained: Retained;
  /** By sequence, the retained messages that also have a holder. No other is an object. */
  readonly heldRetained = new Map<number, MessageRef>();
  /** When absent sessions' wills are sent, and when the sessions end. */
  readonly deadlines = new DeadlineHeap<Session>();
  readonly outboxes = new Map<number, OutboxRow>();
  readonly captures = new SubjectTrie<OutboxRow>();
  /** The queues of sessions that have ended. Each log entry lets go of some of their messages. */
  readonly endedQueues = new Queue<PagedQueue<QueueEntry>>();

  readonly unsavedSessions = new Set<Session>();
  readonly unsavedGateways = new Set<string>();
  readonly unsavedOutboxes = new Set<number>();
  /** Records of the last checkpoint whose owners have gone. */
  readonly obsoleteKeys: string[] = [];
  lastQueueId = 0;

  readonly #payloads: PayloadWriter;
  #effects: SessionEffect[] = [];
  readonly #row = new Row();

  constructor(
    readonly index: SizeIndex,
    payloads: PayloadWriter,
    readonly tuning: StoreTuning,
  ) {
    this.#payloads = payloads;
    this.retained = new Retained(tuning.retainedPageBytes);
  }

  get nextDeadlineMs(): number {
    if (this.endedQueues.length > 0) return this.nowMs;
    return Math.min(this.deadlines.nextMs, this.retained.nextDeadlineMs);
  }

  /** What the queues and outboxes take. It is counted from the rows, since the index may have lost messages. */
  get queueMemoryBytes(): number {
    const { size } = this.heldRetained;
    return (
      (this.heldCount - size) * MemoryCost.message + size * MemoryCost.heldRetained + this.entryMemoryBytes
    );
  }

  /** What does not drain by itself: sessions, subscriptions and retained messages. */
  get lastingMemoryBytes(): number {
    return this.sessionMemoryBytes + this.subscriptions.memoryBytes + this.retained.memoryBytes;
  }

  get memoryBytes(): number {
    return this.queueMemoryBytes + this.lastingMemoryBytes;
  }

  emit(effect: SessionEffect): void {
    this.#effects.push(effect);
  }

  noteLimit(limit: LimitName, clientId: string): void {
    this.emit({ kind: "limit", limit, clientId });
  }

  takeEffects(): readonly SessionEffect[] {
    const effects = this.#effects;
    if (effects.length === 0) return NO_EFFECTS;
    this.#effects = [];
    return effects;
  }

  /** The next checkpoint is to save these parts of it. */
  touch(session: Session, parts: number = SessionPart.queue): void {
    if (session.unsavedParts === 0) this.unsavedSessions.add(session);
    session.unsavedParts |= parts;
  }

  setWill(session: Session, will: WillRecord | undefined): void {
    if (will === session.will) return;
    this.sessionMemoryBytes += willMemoryBytes(will) - willMemoryBytes(session.will);
    session.will = will;
    this.touch(session, SessionPart.subscriptions);
  }

  /** Stores a message, whose first holder is the caller. */
  store({ message, qos, expirySeconds = Infinity }: PublishRecord): MessageRef {
    const row = this.#row;
    row.readMessage(message, 0);
    row.sequence = ++this.lastSequence;
    row.seconds = Math.floor(this.nowMs / 1000);
    row.nanoseconds = 0;
    this.#payloads.append(row);
    this.index.add(row);
    this.heldCount++;
    const expiresAtMs = this.nowMs + expirySeconds * 1000;
    return { sequence: row.sequence, bytes: message.length, qos, expiresAtMs, holders: 1, isRetained: false };
  }

  hold(message: MessageRef): void {
    if (message.holders++ > 0) return;
    assert(message.isRetained, "only a retained message outlives its holders");
    this.heldCount++;
    this.heldRetained.set(message.sequence, message);
  }

  release(message: MessageRef): void {
    assert(message.holders > 0, "a message is released only by a holder");
    if (--message.holders > 0) return;
    this.heldCount--;
    if (message.isRetained) this.heldRetained.delete(message.sequence);
    else this.#remove(message);
  }

  /** For a message that its topic no longer retains. */
  readonly releaseRetained = (message: MessageRef): void => {
    const held = this.heldRetained.get(message.sequence);
    if (held === undefined) return this.#remove(message);
    held.isRetained = false;
    this.heldRetained.delete(message.sequence);
  };

  #remove({ sequence }: MessageRef): void {
    const row = this.#row;
    const subject = this.index.read(sequence, row);
    // Damage may have taken it already.
    if (subject === 0) return;
    this.#payloads.remove(sequence, row.recordBytes);
    this.index.remove(row, subject);
  }
}
