// The rows of the sessions' state.
import type { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import type { Qos, SubscribeRequest } from "../sessions.js";
import { type StreamLimits, type WillRecord, readLevel, readOptional, writeOptional } from "./commands.js";
import type { Scheduled } from "./deadlines.js";
import { PagedQueue } from "./paged-queue.js";

/** A message in the segments. It is stored once, and removed when it has no holder and is not retained. */
export interface MessageRef {
  readonly sequence: number;
  readonly bytes: number;
  readonly qos: Qos;
  /** Infinity for never. */
  readonly expiresAtMs: number;
  /** The queue entries, flights and outboxes that have it. */
  holders: number;
  isRetained: boolean;
}

/** Rows say all that the machine decides by, so a log replays the same even if segments have been lost. */
export function writeMessageRef(writer: ByteWriter, { sequence, bytes, qos, expiresAtMs }: MessageRef): void {
  writer.count(sequence).count(bytes).byte(qos);
  writeOptional(writer, expiresAtMs === Infinity ? undefined : expiresAtMs);
}

/** Gives a message that has no holder yet. */
export function readMessageRef(reader: ByteReader, isRetained: boolean): MessageRef {
  return {
    sequence: reader.count(),
    bytes: reader.count(),
    qos: readLevel(reader),
    expiresAtMs: readOptional(reader) ?? Infinity,
    holders: 0,
    isRetained,
  };
}

/** A message on its way to a session. Sessions that take it alike share one. */
export interface QueueEntry {
  readonly message: MessageRef;
  readonly qos: Qos;
  readonly retain: boolean;
  /** A retained message for a new subscription. These have an allowance of their own in the queue. */
  readonly replayed: boolean;
  readonly subscriptionIds: readonly number[];
  /** The filter of the shared subscription that it came by; empty if it did not. */
  readonly share: string;
}

/** A delivery that has its packet id. One at QoS 0 has too, and is acknowledged by the device's node. */
export interface Flight {
  readonly packetId: number;
  /** Counts the session's deliveries, so that a node can tell one that a new leader sends again. */
  readonly ordinal: number;
  /** Undefined once the device has the message, and only PUBREL and PUBCOMP remain. */
  entry: QueueEntry | undefined;
}

export interface SubscriptionRow {
  readonly session: Session;
  readonly options: SubscribeRequest;
  /** In a shared subscription, the last message that fell to this member. */
  lastTurn: number;
}

/** A session's connection. */
export interface Presence {
  readonly gateway: GatewayRow;
  readonly connection: number;
  readonly version: 4 | 5;
  readonly receiveMaximum: number;
  /** Flights through this ordinal began on an earlier connection. */
  readonly resumedThrough: number;
  /** How long its node may be out of touch before the device is taken for gone. */
  silenceMsMax: number;
}

/** A checkpoint saves each part of a session in a record of its own, so that a publish rewrites little. */
export const SessionPart = {
  /** The queue's record also has the connection, and whatever else is small. */
  queue: 1,
  /** The record of flights also has the packet ids that were received. */
  flights: 2,
  /** The record of subscriptions also has the will. */
  subscriptions: 4,
  all: 7,
} as const;

export const SESSION_RECORDS = [
  { part: SessionPart.queue, prefix: "session/" },
  { part: SessionPart.flights, prefix: "flights/" },
  { part: SessionPart.subscriptions, prefix: "subscriptions/" },
] as const;

export class Session implements Scheduled {
  expirySeconds = 0;
  presence: Presence | undefined = undefined;
  /** When its last connection ended. */
  leftAtMs = 0;
  will: WillRecord | undefined = undefined;
  /** It has lost messages to damage, or may have, and ends once it has delivered the rest. */
  isDamaged = false;
  readonly subscriptions = new Map<string, SubscriptionRow>();
  readonly queue = new PagedQueue<QueueEntry>();
  /** What is in the queue, with the entries that are replayed apart. */
  readonly queued = { count: 0, bytes: 0 };
  readonly replaying = { count: 0, bytes: 0 };
  /** How many entries in the queue came by a shared subscription, and how many of them all `precedesLive`. */
  sharedCount = 0;
  precedingCount = 0;
  /** By packet id, oldest first. */
  readonly flights = new Map<number, Flight>();
  flightBytes = 0;
  lastOrdinal = 0;
  lastPacketId = 0;
  /** The ids of the device's QoS 2 publishes that are taken and not yet released. */
  readonly received = new Set<number>();
  /** The parts that the last checkpoint has, and those that have changed since. */
  savedParts = 0;
  unsavedParts = 0;
  dueAtMs = Infinity;
  place = -1;

  constructor(readonly clientId: string) {}

  /** How many deliveries it has finished. */
  get finishedCount(): number {
    return this.lastOrdinal - this.flights.size;
  }

  /** It is connected, to a node that the leader is in touch with. */
  get isReachable(): boolean {
    return this.presence?.gateway.silentMs === 0;
  }
}

/** One node's connections, and how far its requests have been applied. */
export class GatewayRow {
  applied = 0;
  /** How long the node has been out of touch, as a leader last said; 0 if it is not. */
  silentMs = 0;
  /** Those that are not empty, by request, until the node says that it has them. */
  readonly answers = new Map<number, Buffer>();
  readonly connections = new Map<number, Session>();

  constructor(
    readonly node: string,
    readonly token: number,
  ) {}
}

/** Names the messages after a sequence to the streams, which tell a repeat by incarnation and sequence. */
export interface Incarnation {
  readonly id: number;
  readonly after: number;
}

/** The publishes that a stream captures and has yet to store. */
export class OutboxRow {
  subjects: readonly string[] = [];
  limits: StreamLimits | undefined = undefined;
  readonly queue = new PagedQueue<MessageRef>();
  bytes = 0;

  constructor(readonly stream: number) {}
}

/** Whether a message that goes by the router must wait for it. Others are at a QoS that MQTT lets it overtake. */
export function precedesLive({ replayed, message }: QueueEntry): boolean {
  return replayed || message.qos === 0;
}

/** Tells apart the few entries that a message can have for plain subscriptions. It is below 8. */
export function variantOf({ qos, retain }: QueueEntry): number {
  return qos | (retain ? 4 : 0);
}

export function byClientId(a: Session, b: Session): number {
  return a.clientId < b.clientId ? -1 : 1;
}

// What the sessions' state takes of a node's memory. The machine refuses by these figures, so they are the same on
// every replica and after every start, and changing one changes the format.

/** In bytes, with what the checkpoint's directory keeps, and what a start needs while it loads. */
export const MemoryCost = {
  /** A queued message, with its row in the index and one entry that plain subscribers share. */
  message: 256,
  /** What a retained message adds while it is queued. */
  heldRetained: 128,
  place: 32,
  /** A queue entry that is one session's own, and what subscription identifiers add to that. */
  ownEntry: 72,
  subscriptionIds: 64,
  flight: 256,
  receivedId: 48,
  session: 1800,
  will: 512,
  subscription: 500,
  filterLevel: 330,
} as const;

/** The part of `memoryBytesMax` at which each kind of growth is refused. */
export const MemoryShare = {
  /** These two are compared with what does not drain, so that queues always have some memory. */
  retained: 5 / 8,
  lastingSessions: 3 / 4,
  /** The rest is for sessions that end with their connections. */
  queues: 15 / 16,
} as const;

export function entryMemoryBytes({ replayed, share, subscriptionIds }: QueueEntry): number {
  const { place, ownEntry } = MemoryCost;
  if (subscriptionIds.length > 0)
    return place + ownEntry + MemoryCost.subscriptionIds + 8 * subscriptionIds.length;
  return replayed || share !== "" ? place + ownEntry : place;
}

/** Its id is also in the key of each of its three records, and a character may take two bytes. */
export function sessionMemoryBytes(clientId: string): number {
  return MemoryCost.session + 8 * clientId.length;
}

export function willMemoryBytes(will: WillRecord | undefined): number {
  return will === undefined ? 0 : MemoryCost.will + will.message.length + 2 * will.user.length;
}

/** It counts every level as a node of the trie, though filters that begin alike share theirs. */
export function subscriptionMemoryBytes({ filter }: SubscribeRequest): number {
  return MemoryCost.subscription + 4 * filter.length + MemoryCost.filterLevel * filter.split("/").length;
}
