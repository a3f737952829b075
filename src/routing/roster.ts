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
export class Visit extends Traffic {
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
export interface Visitor {
  readonly visit: Visit;
  readonly pendingBytes: number;
  readonly subscriptionCount: number;
  profile(): ClientProfile;
  subscriptions(): Iterable<ClientSubscriptionReport>;
}

export interface PresentVisitor extends Visitor {
  /** What its messages carry as their `origin`. */
  readonly endpoint: Endpoint;
  kick(): void;
  /** Tells it to move to another server. False if its protocol has no way to. */
  askToMove(): boolean;
}

export interface DepartedVisitor extends Visitor {
  readonly stopMs: number;
}

export class Tally extends Traffic {
  connections = 0;
  subscriptions = 0;
  slowConsumers = 0;
  staleConnections = 0;
}

export interface RosterWatcher {
  onAdmitted(visitor: Visitor): void;
  onDeparted(visitor: DepartedVisitor): void;
}

/** The clients of every front end on this node, and the last ones to have left. */
export class Roster {
  watcher: RosterWatcher | undefined = undefined;
  readonly #present = new Map<number, PresentVisitor>();
  readonly #byEndpoint = new Map<Endpoint, PresentVisitor>();
  readonly #departed = new Queue<DepartedVisitor>();
  /** By account, of all who have ever left. */
  readonly #past = new Map<string, Tally>();
  #lastId = 0;

  /** By id, oldest first. */
  get present(): ReadonlyMap<number, PresentVisitor> {
    return this.#present;
  }

  get departed(): Iterable<DepartedVisitor> {
    return this.#departed;
  }

  get totalConnections(): number {
    return this.#lastId;
  }

  beginVisit(nowMs: number): Visit {
    return new Visit(++this.#lastId, nowMs);
  }

  add(visitor: PresentVisitor): void {
    this.#present.set(visitor.visit.id, visitor);
    this.#byEndpoint.set(visitor.endpoint, visitor);
  }

  /** It has said who it is, and has an account. */
  admit(visitor: Visitor): void {
    this.watcher?.onAdmitted(visitor);
  }

  remove(visitor: PresentVisitor, stopMs: number): void {
    if (!this.#present.delete(visitor.visit.id)) return;
    this.#byEndpoint.delete(visitor.endpoint);
    const departed = departure(visitor, stopMs);
    this.#departed.push(departed);
    if (this.#departed.length > DEPARTED_MAX) this.#departed.shift();
    const tally = tallyOf(this.#past, departed.profile().account);
    const { reason } = visitor.visit;
    tally.add(visitor.visit);
    if (reason?.startsWith("Slow Consumer") === true) tally.slowConsumers++;
    if (reason === "Stale Connection") tally.staleConnections++;
    this.watcher?.onDeparted(departed);
  }

  publisherOf(origin: Endpoint | undefined): PresentVisitor | undefined {
    return origin && this.#byEndpoint.get(origin);
  }

  /** By account, since the start. It takes a pass over the clients, which spares each message a second count. */
  tallies(): Map<string, Tally> {
    const tallies = new Map<string, Tally>();
    for (const [account, past] of this.#past) Object.assign(tallyOf(tallies, account), past);
    for (const visitor of this.#present.values()) {
      const tally = tallyOf(tallies, visitor.profile().account);
      tally.add(visitor.visit);
      tally.connections++;
      tally.subscriptions += visitor.subscriptionCount;
    }
    return tallies;
  }
}

function tallyOf(tallies: Map<string, Tally>, account: string): Tally {
  let tally = tallies.get(account);
  if (tally === undefined) tallies.set(account, (tally = new Tally()));
  return tally;
}

/** Keeps nothing of the connection alive. */
function departure(visitor: Visitor, stopMs: number): DepartedVisitor {
  const whole = visitor.profile();
  const profile = {
    ...whole,
    user: clip(whole.user),
    name: clip(whole.name),
    lang: clip(whole.lang),
    version: clip(whole.version),
    mqttClientId: clip(whole.mqttClientId),
  };
  const { visit } = visitor;
  return {
    visit,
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
