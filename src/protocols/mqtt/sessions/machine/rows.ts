// The rows of the sessions' state.
import type { TransformConfig } from "../../../../streams/features/transforms/config.js";
import type { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import type { Qos, SubscribeRequest } from "../sessions.js";
import type { Scheduled } from "./deadlines.js";
import { PagedQueue } from "./paged-queue.js";
import { type PostedWill, readLevel, readOptional, writeOptional } from "./requests.js";

/** A message in the segments. It is stored once, and removed when it has no holder and is not retained. */
export interface Held {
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
export function writeHeld(writer: ByteWriter, { sequence, bytes, qos, expiresAtMs }: Held): void {
  writer.count(sequence).count(bytes).byte(qos);
  writeOptional(writer, expiresAtMs === Infinity ? undefined : expiresAtMs);
}

/** It has no holder yet. */
export function readHeld(reader: ByteReader, isRetained: boolean): Held {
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
export interface Parcel {
  readonly message: Held;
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
  parcel: Parcel | undefined;
}

export interface Subscription {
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
  /** With its connection, and whatever else is small. */
  queue: 1,
  /** With the packet ids that it has received. */
  flights: 2,
  /** With its will. */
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
  will: PostedWill | undefined = undefined;
  /** It has lost messages to damage, or may have, and ends once it has delivered the rest. */
  isDamaged = false;
  readonly subscriptions = new Map<string, Subscription>();
  readonly queue = new PagedQueue<Parcel>();
  /** What is in the queue, with the parcels that are replayed apart. */
  readonly queued = { count: 0, bytes: 0 };
  readonly replaying = { count: 0, bytes: 0 };
  /** How many parcels in the queue came by a shared subscription, and how many of them all `precedesLive`. */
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

/** The largest message that a stream can ever take. Both are 0 if it can take none. */
export interface StreamLimits {
  /** Of headers and payload. */
  readonly messageBytesMax: number;
  /** Of subject, headers and payload. */
  readonly storedBytesMax: number;
  /** It changes the subject, and so what a message takes of `storedBytesMax`. */
  readonly transform?: TransformConfig | undefined;
}

/** Names the messages after a sequence to the streams, which tell a repeat by incarnation and sequence. */
export interface Incarnation {
  readonly id: number;
  readonly after: number;
}

/** The publishes that a stream captures and has yet to store. */
export class Outbox {
  subjects: readonly string[] = [];
  limits: StreamLimits | undefined = undefined;
  readonly queue = new PagedQueue<Held>();
  bytes = 0;

  constructor(readonly stream: number) {}
}

/** Whether a message that goes by the router must wait for it. Others are at a QoS that MQTT lets it overtake. */
export function precedesLive({ replayed, message }: Parcel): boolean {
  return replayed || message.qos === 0;
}

/** Tells apart the few parcels that a message can have for plain subscriptions. It is below 8. */
export function variantOf({ qos, retain }: Parcel): number {
  return qos | (retain ? 4 : 0);
}

export function byClientId(a: Session, b: Session): number {
  return a.clientId < b.clientId ? -1 : 1;
}
