// What the dashboard's page is sent. The page imports this file too, so it imports nothing.

export const ROWS_PER_PAGE = 50;
/** A page of another site cannot send it without a preflight, which is never granted. */
export const SIGN_IN_HEADER = "holdfast-sign-in";

export type Tone = "good" | "quiet" | "notice" | "warning" | "critical";

/** Whatever was put together from the servers' answers. */
export interface Gathered {
  /** Those that are linked and did not answer in time, so that what they hold is left out. */
  readonly silent: readonly string[];
}

export interface Overview {
  readonly status: "ok" | "warning" | "critical";
  /** The server that was asked. */
  readonly self: string;
  readonly cluster: string | undefined;
  readonly attention: readonly Attention[];
  readonly attentionOmitted: number;
  readonly servers: readonly ServerSummary[];
  readonly missingServers: readonly string[];
}

export interface Attention {
  readonly severity: "critical" | "warning";
  readonly kind: string;
  readonly about: string;
  readonly detail: string;
}

/** By the monotonic clock of the server that counted, which is what rates are worked out with. */
export interface Sampled {
  readonly server: string;
  readonly sampledAtMs: number;
}

/** Streams and consumers are those that it leads. */
export interface ServerSummary extends Sampled {
  readonly version: string;
  readonly uptimeMs: number;
  readonly leadsCatalog: boolean;
  readonly connections: number;
  readonly streams: number;
  readonly consumers: number;
  readonly messages: number;
  readonly bytes: number;
  readonly pending: number;
  readonly inMessages: number;
  readonly outMessages: number;
  readonly cpuPercent: number;
  readonly memoryBytes: number;
  readonly disk: { readonly freeBytes: number; readonly sizeBytes: number } | undefined;
}

export interface TableRow {
  /** Unique in its table, across the cluster. */
  readonly id: string;
  readonly account: string;
  /** Higher is worse. */
  readonly trouble: number;
}

export interface StreamRow extends TableRow, Sampled {
  readonly name: string;
  /** The first few. */
  readonly subjects: readonly string[];
  readonly subjectCount: number;
  readonly health: "healthy" | "degraded" | "held_up" | "data_lost" | "no_quorum" | "quarantined";
  readonly replicas: readonly Replica[];
  /** These are undefined while it has no leader. */
  readonly messages: number | undefined;
  readonly bytes: number | undefined;
  readonly lastSequence: number | undefined;
  readonly consumers: number | undefined;
}

export interface Replica {
  readonly name: string;
  readonly standing: "leader" | "current" | "behind" | "offline" | "unknown";
  readonly lag: number;
}

export interface ConsumerRow extends TableRow, Sampled {
  readonly stream: string;
  /** "*" stands for all those of a stream that has no leader. */
  readonly name: string;
  readonly status: string;
  readonly stuck: boolean;
  readonly detail: string;
  /** These are undefined while its stream has no leader. */
  readonly pending: number | undefined;
  readonly ackPending: number | undefined;
  readonly deadLetters: number | undefined;
}

export interface ConnectionRow extends TableRow {
  readonly server: string;
  readonly number: number;
  readonly name: string;
  readonly protocol: "nats" | "websocket" | "mqtt";
  readonly library: string;
  readonly address: string;
  readonly user: string;
  readonly subscriptions: number;
  readonly inMessages: number;
  readonly outMessages: number;
  readonly pendingBytes: number;
  readonly ageMs: number;
}

/** A leaf link that is up, or a remote whose link is down. */
export interface LeafLinkRow extends TableRow {
  readonly server: string;
  /** The other server's, or the first URL of a remote that is down. */
  readonly name: string;
  /** Undefined while it is up. */
  readonly problem: string | undefined;
  /** How long it has been up, or down. */
  readonly ageMs: number;
  /** What is known of the other end and of the connection, in a few words each. */
  readonly traits: readonly string[];
  /** These are undefined while it is down. */
  readonly inMessages: number | undefined;
  readonly outMessages: number | undefined;
  readonly pendingBytes: number | undefined;
  readonly droppedMessages: number | undefined;
}

/** A stream's mirror, or one of its sources. */
export interface OriginRow extends TableRow {
  readonly name: string;
  /** Empty for an origin in the same account and domain. */
  readonly api: string;
  /** The first few. */
  readonly filters: readonly string[];
  readonly filterCount: number;
  readonly lag: number;
  /** Undefined if it has never been heard. */
  readonly silentMs: number | undefined;
  /** Why it is held up, if it is. */
  readonly error: string | undefined;
}

export interface SessionRow extends TableRow {
  readonly name: string;
  /** Where its device is connected: empty on a standalone server, and undefined while it is away. */
  readonly server: string | undefined;
  readonly awayMs: number;
  /** The first few. */
  readonly filters: readonly string[];
  readonly subscriptions: number;
  readonly queued: number;
  readonly queuedBytes: number;
  readonly inFlight: number;
}

/** One subject that consumers send their dead letters to. */
export interface DeadLetterRow extends TableRow {
  readonly name: string;
  readonly consumers: number;
  /** Not yet stored. */
  readonly waiting: number;
  /** Undefined if no stream with a leader captures the subject. */
  readonly stream: string | undefined;
  readonly stored: number;
}

export interface Rows {
  readonly streams: StreamRow;
  readonly consumers: ConsumerRow;
  readonly connections: ConnectionRow;
  readonly "leaf-links": LeafLinkRow;
  readonly origins: OriginRow;
  readonly sessions: SessionRow;
  readonly "dead-letters": DeadLetterRow;
}

export type TableName = keyof Rows;

export const SORTS = {
  streams: ["trouble", "name", "messages", "bytes", "consumers"],
  consumers: ["trouble", "name", "stream", "pending", "ackPending", "deadLetters"],
  connections: ["name", "server", "subscriptions", "inMessages", "outMessages", "pendingBytes", "ageMs"],
  "leaf-links": ["trouble", "name", "server", "inMessages", "outMessages", "pendingBytes", "droppedMessages"],
  origins: ["trouble", "name", "lag", "silentMs"],
  sessions: ["queued", "name", "awayMs", "subscriptions", "inFlight"],
  "dead-letters": ["trouble", "name", "consumers", "waiting", "stored"],
} as const satisfies { [Name in TableName]: readonly (keyof Rows[Name])[] };

export interface Table<Shown extends TableRow> extends Gathered {
  readonly rows: readonly Shown[];
  /** How many match the filter, and how many of those come before this page. */
  readonly total: number;
  readonly before: number;
  /** The `after` of the next page, if there is one. */
  readonly next: string | undefined;
}

/** Its totals cover every subject, whatever the filter. */
export interface DeadLetterTable extends Table<DeadLetterRow> {
  readonly waiting: number;
  readonly stored: number;
}

export interface StreamDetail {
  readonly row: StreamRow;
  /** The JSON of its stream info. */
  readonly info: string;
}

export interface ConsumerDetail {
  readonly row: ConsumerRow;
  /** The JSON of its consumer info; undefined while its stream has no leader. */
  readonly info: string | undefined;
}

/** Newest first. */
export interface MessagePage {
  readonly messages: readonly (ShownMessage | WithheldMessage)[];
  /** The `through` of the next page, if there are older messages. */
  readonly older: number | undefined;
}

export interface ShownMessage {
  readonly sequence: number;
  readonly subject: string;
  readonly time: string;
  /** The start of each, in base 64. */
  readonly headers: string;
  readonly payload: string;
  readonly headerBytes: number;
  readonly payloadBytes: number;
}

export interface WithheldMessage {
  readonly sequence: number;
  readonly withheld: true;
}

export interface SignedIn {
  readonly token: string;
  readonly user: string;
  readonly account: string;
}
