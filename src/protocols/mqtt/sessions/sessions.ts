// The values that the MQTT front end, the sessions' service and their machine have in common.

export type Qos = 0 | 1 | 2;

/** The expiry interval of a session that never ends. */
export const NEVER_EXPIRES = 0xffff_ffff;
/** Stands for no limit in `SessionLimits`, which travel as JSON and so cannot hold Infinity. */
export const NO_LIMIT = Number.MAX_SAFE_INTEGER;
/** How long a device with no keep-alive is waited for while its server is out of touch. */
export const SILENCE_MS_DEFAULT = 90_000;

/** What a publisher says of a message, and its subscribers are told. */
export interface Properties {
  readonly payloadIsText?: boolean | undefined;
  /** In a delivery, what is left of it. */
  readonly expirySeconds?: number | undefined;
  readonly contentType?: string | undefined;
  readonly responseTopic?: string | undefined;
  /** The user who chose the response topic, where `allow_responses` needs to know. No packet carries it. */
  readonly requester?: string | undefined;
  readonly correlationData?: Buffer | undefined;
  /** In order. A name may repeat. */
  readonly user?: readonly (readonly [name: string, value: string])[] | undefined;
}

/** Whichever side is handed one copies the bytes that it needs after the call. */
export interface Publication {
  /** Valid, and never an alias. */
  readonly topic: string;
  readonly payload: Buffer;
  readonly qos: Qos;
  readonly retain: boolean;
  readonly properties: Properties;
}

export interface LastWill extends Publication {
  readonly delaySeconds: number;
}

export interface DeviceDelivery extends Publication {
  /** 0 at QoS 0. */
  readonly packetId: number;
  readonly duplicate: boolean;
  readonly subscriptionIds: readonly number[];
}

export interface ConnectRequest {
  /** Never empty: the front end assigns one. */
  readonly clientId: string;
  readonly cleanStart: boolean;
  /** In MQTT 3.1.1, 0 for a clean session and otherwise `NEVER_EXPIRES`. */
  readonly expirySeconds: number;
  /** How many QoS 1 and 2 deliveries the device takes at once; 65,535 if it does not say. */
  readonly receiveMaximum: number;
  /** MQTT 3.1.1 allows resending on a live connection, and cannot refuse a publish except by closing. */
  readonly version: 4 | 5;
  /** How long its keep-alive lets it be silent. Infinity if it has none. */
  readonly silenceMsMax: number;
  /** With the name of the user who leaves it, so that it can be judged again once the device has gone. */
  readonly will: (LastWill & { readonly user: string }) | undefined;
}

export interface SubscribeRequest {
  /** Valid, and as the device wrote it: a shared one begins with `$share/NAME/`. */
  readonly filter: string;
  readonly qos: Qos;
  readonly noLocal: boolean;
  readonly retainAsPublished: boolean;
  /** Send retained messages: 0 always, 1 if the subscription is new, 2 never. */
  readonly retainHandling: 0 | 1 | 2;
  /** The subscription identifier, or 0 for none. */
  readonly id: number;
}

/** They travel in the log, so replicas agree. Where nodes differ, those of the last to reach the leader apply. */
export interface SessionLimits {
  /** In an account. One more is refused with `quotaExceeded`. */
  readonly sessionsMax: number;
  /** In a session. One more is refused with `quotaExceeded`. */
  readonly subscriptionsMax: number;
  /**
   * Waiting for one session, or one stream, if an operator sets them. A full session drops its oldest message that
   * has not been sent; but an MQTT 5 publish that only full sessions want, like any for a full stream, is refused
   * with `quotaExceeded`.
   */
  readonly queuedMessagesMax: number;
  readonly queuedBytesMax: number;
  /** In an account. A retained publish beyond either is refused with `quotaExceeded`. */
  readonly retainedMessagesMax: number;
  readonly retainedBytesMax: number;
  /** Deliveries that one session has not acknowledged: `max_ack_pending`. */
  readonly inFlightMax: number;
}

export interface SessionSettings extends SessionLimits {
  /** After this long an MQTT 3.1.1 device is sent again what it has not acknowledged: `ack_wait`. */
  readonly ackWaitMs: number;
  /** Of the group, when it is made; 0 for as many as there are nodes, up to three: `stream_replicas`. */
  readonly replicas: number;
}

export const DEFAULT_SESSION_SETTINGS: SessionSettings = {
  sessionsMax: 1_000_000,
  subscriptionsMax: 1000,
  queuedMessagesMax: NO_LIMIT,
  queuedBytesMax: NO_LIMIT,
  retainedMessagesMax: 1_000_000,
  retainedBytesMax: 1024 * 1024 * 1024,
  inFlightMax: 1024,
  ackWaitMs: 30_000,
  replicas: 0,
};

/** `storage` is a full disk or a limit on the store, and `stream` a message that its stream can never take. */
export type LimitName = "sessions" | "subscriptions" | "queue" | "retained" | "memory" | "storage" | "stream";

/** How a connection loses its session: to another, to damage, or for acknowledging nothing while space is short. */
export type Ending = "takenOver" | "damaged" | "evicted";

/** Of the groups that this node leads, so that the nodes' figures add up. */
export interface SessionStats {
  readonly sessions: number;
  readonly subscriptions: number;
  readonly storedMessages: number;
  readonly retainedMessages: number;
  /** How often each was reached on this node since it started. */
  readonly limitsReached: Readonly<Record<LimitName, number>>;
  /** How many this node has ended to free space since it started. */
  readonly evictedSessions: number;
}
