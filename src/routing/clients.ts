import { Queue } from "../support/queue.js";
import type { Endpoint } from "./message.js";

/** As many as nats-server remembers. */
export const DEPARTED_MAX = 10_000;
/** A name is the client's to choose, and is kept long after the client has gone. */
const DEPARTED_TEXT_MAX = 256;

/** Bytes are those of headers and payloads. "In" is from the client. */
export class Traffic {
  inMessages = 0;
  inBytes = 0;
  outMessages = 0;
  outBytes = 0;

  add(other: Traffic): void {
    this.inMessages += other.inMessages;
    this.inBytes += other.inBytes;
    this.outMessages += other.outMessages;
    this.outBytes += other.outBytes;
  }
}

/** In nats-server's words, which tools match on. */
export type CloseReason =
  | "Client Closed"
  | "Authentication Failure"
  | "Authentication Timeout"
  | "Authentication Expired"
  | "Slow Consumer (Pending Bytes)"
  | "Slow Consumer (Write Deadline)"
  | "Stale Connection"
  | "Protocol Violation"
  | "Maximum Message Payload Exceeded"
  | "Maximum Control Line Exceeded"
  | "Maximum Connections Exceeded"
  | "Duplicate Client ID"
  | "Server Shutdown"
  | "Kicked";

/** One connection's figures, which its front end keeps. Times are by the wall clock. */
export class ClientStats extends Traffic {
  activeMs: number;
  roundTripMs: number | undefined = undefined;
  /** The first that is given stands. Without one, the client hung up. */
  reason: CloseReason | undefined = undefined;
  #messagesNoted = 0;

  constructor(
    readonly id: number,
    readonly startMs: number,
  ) {
    super();
    this.activeMs = startMs;
  }

  /** Called for each read and write, so that no message has to look at the clock. */
  noteActivity(clock: { nowMs(): number }): void {
    const messages = this.inMessages + this.outMessages;
    if (messages === this.#messagesNoted) return;
    this.#messagesNoted = messages;
    this.activeMs = clock.nowMs();
  }
}

/** Who a client is. It holds no secret. What is not known is empty. */
export interface ClientProfile {
  readonly type: "nats" | "websocket" | "mqtt";
  readonly host: string;
  readonly port: number;
  /** Empty until it has been let in. */
  readonly account: string;
  readonly user: string;
  readonly name: string;
  readonly lang: string;
  readonly version: string;
  readonly mqttClientId: string;
  readonly tls?: { readonly version: string; readonly cipher: string } | undefined;
}

export interface ClientSubscriptionReport {
  readonly subject: string;
  readonly queue: string;
  readonly sid: string;
  readonly delivered: number;
  readonly deliveredMax: number;
}

/** A client of any protocol, as monitoring sees it. */
export interface ClientReport {
  readonly stats: ClientStats;
  readonly pendingBytes: number;
  readonly subscriptionCount: number;
  profile(): ClientProfile;
  subscriptions(): Iterable<ClientSubscriptionReport>;
}

export interface OpenClient extends ClientReport {
  /** What its messages carry as their `origin`. */
  readonly endpoint: Endpoint;
  kick(): void;
  /** Tells it to move to another server. False if its protocol has no way to. */
  askToMove(): boolean;
}

export interface ClosedClient extends ClientReport {
  readonly stopMs: number;
}

export class AccountStats extends Traffic {
  connections = 0;
  subscriptions = 0;
  slowConsumers = 0;
  staleConnections = 0;
}

export interface ClientWatcher {
  onAdmitted(client: ClientReport): void;
  onDeparted(client: ClosedClient): void;
}

/** The clients of every front end on this node, and the last ones to have left. */
export class ClientTable {
  watcher: ClientWatcher | undefined = undefined;
  readonly #present = new Map<number, OpenClient>();
  readonly #byEndpoint = new Map<Endpoint, OpenClient>();
  readonly #departed = new Queue<ClosedClient>();
  /** By account, of all who have ever left. */
  readonly #past = new Map<string, AccountStats>();
  readonly #departedMax: number;
  #lastId = 0;

  constructor(departedMax = DEPARTED_MAX) {
    this.#departedMax = departedMax;
  }

  /** By id, oldest first. */
  get present(): ReadonlyMap<number, OpenClient> {
    return this.#present;
  }

  get departed(): Iterable<ClosedClient> {
    return this.#departed;
  }

  get totalConnections(): number {
    return this.#lastId;
  }

  newStats(nowMs: number): ClientStats {
    return new ClientStats(++this.#lastId, nowMs);
  }

  add(client: OpenClient): void {
    this.#present.set(client.stats.id, client);
    this.#byEndpoint.set(client.endpoint, client);
  }

  /** It has said who it is, and has an account. */
  admit(client: ClientReport): void {
    this.watcher?.onAdmitted(client);
  }

  remove(client: OpenClient, stopMs: number): void {
    if (!this.#present.delete(client.stats.id)) return;
    this.#byEndpoint.delete(client.endpoint);
    const departed = departure(client, stopMs);
    this.#departed.push(departed);
    if (this.#departed.length > this.#departedMax) this.#departed.shift();
    const tally = tallyOf(this.#past, departed.profile().account);
    const { reason } = client.stats;
    tally.add(client.stats);
    if (reason?.startsWith("Slow Consumer") === true) tally.slowConsumers++;
    if (reason === "Stale Connection") tally.staleConnections++;
    this.watcher?.onDeparted(departed);
  }

  publisherOf(origin: Endpoint | undefined): OpenClient | undefined {
    return origin && this.#byEndpoint.get(origin);
  }

  /** By account, since the start. It takes a pass over the clients, which spares each message a second count. */
  tallies(): Map<string, AccountStats> {
    const tallies = new Map<string, AccountStats>();
    for (const [account, past] of this.#past) Object.assign(tallyOf(tallies, account), past);
    for (const client of this.#present.values()) {
      const tally = tallyOf(tallies, client.profile().account);
      tally.add(client.stats);
      tally.connections++;
      tally.subscriptions += client.subscriptionCount;
    }
    return tallies;
  }
}

function tallyOf(tallies: Map<string, AccountStats>, account: string): AccountStats {
  let tally = tallies.get(account);
  if (tally === undefined) tallies.set(account, (tally = new AccountStats()));
  return tally;
}

/** Keeps nothing of the connection alive. */
function departure(client: ClientReport, stopMs: number): ClosedClient {
  const whole = client.profile();
  const profile = {
    ...whole,
    user: clip(whole.user),
    name: clip(whole.name),
    lang: clip(whole.lang),
    version: clip(whole.version),
    mqttClientId: clip(whole.mqttClientId),
  };
  const { stats } = client;
  return {
    stats,
    stopMs,
    pendingBytes: 0,
    subscriptionCount: 0,
    profile: () => profile,
    subscriptions: () => [],
  };
}

/** By way of bytes, since a slice of a string keeps the whole of it alive. */
function clip(text: string): string {
  return text.length <= DEPARTED_TEXT_MAX ? text : Buffer.from(text.slice(0, DEPARTED_TEXT_MAX)).toString();
}
