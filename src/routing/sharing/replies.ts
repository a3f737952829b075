// A request that crosses into another account gets a reply subject of that account, `_R_.<table>.<id>`, which
// leads back to the requester and nowhere else. The table is on the node where the request was published.
import type { Permissions } from "../../auth/permissions.js";
import type { Platform } from "../../platform/platform.js";
import { asOnlyCopy } from "../leaves.js";
import type { Endpoint, Message, Subscription } from "../message.js";
import { isCommandSubject } from "../reserved.js";
import type { Router } from "../router.js";
import { withRequestInfo } from "./requests.js";

/** From one account to another, on one node. Past this the oldest are forgotten. */
export const PENDING_REPLIES_MAX = 131_072;
/** Each takes about a sixteenth of this. */
const BUDGET_BYTES_PER_REPLY = 4096;
const SWEEP_COUNT_MIN = 256;
const ID_BYTES = 9;

/** The importer answers these through its own imports, and clients read a message's place from them. */
const JETSTREAM_REPLY = /^\$JS\.(?:ACK|FC)\./;

/** A stream reads a fast batch's id and place from the last tokens of each reply subject. */
const FAST_BATCH_ENDING = /(?:\.[^.]+){5}\.\$FI$/;

export interface ReplyTerms {
  readonly hasManyResponses: boolean;
  readonly responseThresholdMs: number;
}

/** As the responders' account sees it, but with the requester's own reply subject. */
type Request = Pick<Message, "subject" | "reply">;

interface Pending {
  /** Where the request went. Undefined for a response that asks for an answer itself. */
  readonly service: string | undefined;
  /** Whether the requester may publish to its reply subject, so that streams and devices may take the responses. */
  readonly isPublic: boolean;
  /** The requester's own reply subject. */
  readonly reply: string;
  readonly terms: ReplyTerms;
  expiresAtMs: number;
  readonly release: (() => void) | undefined;
}

export class Replies {
  readonly #platform: Pick<Platform, "clock" | "random" | "budget">;
  readonly #requesters: Router;
  readonly #responders: Router;
  readonly #pendingMax: number;
  readonly #prefix: string;
  /** By the subject that the responder is given, oldest first. */
  readonly #pending = new Map<string, Pending>();
  /** Those subjects, by the inbox that pulls. */
  readonly #pulls = new Map<string, string>();
  readonly #subscription: Subscription;
  /** For responses that ask for an answer themselves. */
  #opposite: Replies | undefined = undefined;
  #sweepCount = SWEEP_COUNT_MIN;

  constructor(
    platform: Pick<Platform, "clock" | "random" | "budget">,
    requesters: Router,
    responders: Router,
  ) {
    this.#platform = platform;
    this.#pendingMax = platform.budget.share(BUDGET_BYTES_PER_REPLY, PENDING_REPLIES_MAX);
    this.#requesters = requesters;
    this.#responders = responders;
    this.#prefix = `_R_.${this.#newId()}`;
    this.#subscription = {
      subject: `${this.#prefix}.>`,
      queue: "",
      endpoint: new RequesterEndpoint(() => undefined),
      deliver: (message) => this.#respond(message.subject, message),
    };
    responders.subscribe(this.#subscription);
  }

  get size(): number {
    return this.#pending.size;
  }

  /** Gives the reply subject for the responder. */
  open({ subject: service, reply }: Request, exported: ReplyTerms, rights?: Permissions): string {
    const isPublic = rights?.mayPublish(reply) === true && !isCommandSubject(reply);
    return this.#open({ service, isPublic, reply }, exported);
  }

  /**
   * A pull's reply subject has a subscription of its own for as long as the inbox has one, so that the
   * consumer's leader, on whichever node, stops delivering when the client goes.
   */
  openPull({ subject: service, reply: inbox }: Request, terms: ReplyTerms, waitMs: number): string {
    const subject = this.#pulls.get(inbox) ?? `${this.#prefix}-pull.${this.#newId()}`;
    const expiresAtMs = this.#deadline(terms) + waitMs;
    const known = this.#pending.get(subject);
    if (known) known.expiresAtMs = Math.max(known.expiresAtMs, expiresAtMs);
    else if (this.#requesters.hasInterest(inbox)) {
      const release = this.#follow(subject, inbox);
      const way = { service, isPublic: false, reply: inbox };
      this.#add(subject, { ...way, terms: { ...terms, hasManyResponses: true }, expiresAtMs, release });
    }
    return subject;
  }

  forget(subject: string): void {
    const pending = this.#pending.get(subject);
    this.#pending.delete(subject);
    pending?.release?.();
  }

  /** Forgets the requests to services that are no longer imported. */
  keepOnly(isImported: (service: string) => boolean): void {
    for (const [subject, { service }] of this.#pending)
      if (service !== undefined && !isImported(service)) this.forget(subject);
  }

  close(): void {
    for (const table of this.#opposite ? [this, this.#opposite] : [this]) {
      table.#responders.unsubscribe(table.#subscription);
      for (const subject of table.#pending.keys()) table.forget(subject);
    }
  }

  #open(way: Pick<Pending, "service" | "isPublic" | "reply">, exported: ReplyTerms): string {
    const ending = way.reply.endsWith(".$FI") ? (FAST_BATCH_ENDING.exec(way.reply)?.[0] ?? "") : "";
    const terms = ending === "" ? exported : { ...exported, hasManyResponses: true };
    const subject = `${this.#prefix}.${this.#newId()}${ending}`;
    this.#add(subject, { ...way, terms, expiresAtMs: this.#deadline(terms), release: undefined });
    return subject;
  }

  #follow(subject: string, inbox: string): () => void {
    const subscription: Subscription = {
      subject,
      queue: "",
      endpoint: new RequesterEndpoint(() => this.#requesters.congestedEndpoint(inbox)),
      deliver: (message) => this.#respond(subject, message),
    };
    const stopWatching = this.#requesters.watchInterest(inbox, () => {
      if (!this.#requesters.hasInterest(inbox)) this.forget(subject);
    });
    this.#pulls.set(inbox, subject);
    this.#responders.subscribe(subscription);
    return () => {
      stopWatching();
      this.#pulls.delete(inbox);
      this.#responders.unsubscribe(subscription);
    };
  }

  #respond(target: string, message: Message): boolean {
    const pending = this.#pending.get(target);
    if (!pending) return false;
    const { reply: inbox, terms } = pending;
    const isLate = pending.expiresAtMs < this.#platform.clock.monotonicMs();
    if (isLate || !terms.hasManyResponses) this.forget(target);
    if (isLate) return false;
    pending.expiresAtMs = Math.max(pending.expiresAtMs, this.#deadline(terms));
    if (inbox.startsWith("$JS.ACK.")) return this.#acknowledge(inbox, message);
    const subject = message.subject === target ? inbox : message.subject;
    const response = { ...message, subject, reply: this.#replyOf(message, terms) };
    if (response.trace) response.trace = undefined;
    if (response.leaf) response.leaf = asOnlyCopy(response.leaf);
    if (!pending.isPublic || subject !== inbox) return this.#requesters.publishTo(inbox, response);
    const taken = this.#requesters.deliver(response, "all");
    return this.#requesters.border?.cross(inbox, response, "clients", undefined) === true || taken;
  }

  /** The request was a consumer's delivery, since no client may name this reply subject. A stream's receipt is its ack. */
  #acknowledge(subject: string, { bytes, start, end, headerBytes }: Message): boolean {
    const answer = bytes.toString("utf8", start + headerBytes, end);
    if (answer.startsWith('{"error"')) return true;
    return this.#requesters.send(subject, answer.startsWith("{") ? "" : answer);
  }

  #replyOf({ reply }: Message, { responseThresholdMs }: ReplyTerms): string {
    if (reply === "" || JETSTREAM_REPLY.test(reply)) return reply;
    this.#opposite ??= new Replies(this.#platform, this.#responders, this.#requesters);
    this.#opposite.#opposite = this;
    return this.#opposite.#open(
      { service: undefined, isPublic: false, reply },
      { hasManyResponses: false, responseThresholdMs },
    );
  }

  /** There is no timer: those that have expired are swept out as others come. */
  #add(subject: string, pending: Pending): void {
    if (this.#pending.size >= this.#sweepCount) {
      const nowMs = this.#platform.clock.monotonicMs();
      const isFull = this.#pending.size >= this.#pendingMax;
      for (const [each, { expiresAtMs }] of this.#pending) if (expiresAtMs < nowMs) this.forget(each);
      for (const each of isFull ? this.#pending.keys() : []) {
        if (this.#pending.size <= this.#pendingMax * 0.875) break;
        this.forget(each);
      }
      this.#sweepCount = Math.min(Math.max(SWEEP_COUNT_MIN, this.#pending.size * 2), this.#pendingMax);
    }
    this.#pending.set(subject, pending);
  }

  #deadline({ responseThresholdMs }: ReplyTerms): number {
    return this.#platform.clock.monotonicMs() + responseThresholdMs;
  }

  /** Unpredictable, so that only one who has seen a request can answer it. */
  #newId(): string {
    return this.#platform.random.bytes(ID_BYTES).toString("base64url");
  }
}

/** Stands in the responders' account for a client of the other. */
class RequesterEndpoint implements Endpoint {
  readonly isRelay = true;
  readonly #findCongested: () => Endpoint | undefined;

  constructor(findCongested: () => Endpoint | undefined) {
    this.#findCongested = findCongested;
  }

  get congested(): boolean {
    return this.#findCongested() !== undefined;
  }

  whenDrained(callback: () => void): void {
    const endpoint = this.#findCongested();
    if (endpoint) endpoint.whenDrained(callback);
    else callback();
  }

  holdReads(): () => void {
    return () => {};
  }
}

/** Under any prefix, since the request may have more imports to pass. */
const PULL = ".CONSUMER.MSG.NEXT.";
const DIRECT_GET = ".DIRECT.GET.";
const NANOSECONDS_PER_MS = 1e6;

export function sendRequest(
  service: { readonly replies: Replies; readonly terms: ReplyTerms },
  message: Message,
  requester: { readonly json: string; readonly rights: Permissions | undefined },
  route: (request: Message) => boolean,
): boolean {
  const request = withRequestInfo(message, requester.json);
  if (message.reply === "" || message.trace?.only === true) return route(request);
  const { replies, terms } = service;
  const waitMs = message.origin && pullWaitMs(message);
  if (waitMs !== undefined) return route({ ...request, reply: replies.openPull(message, terms, waitMs) });
  // A batch of gets that lost all but its first message would look like a timeout.
  const isGet = message.subject.includes(DIRECT_GET) && message.end > message.start + message.headerBytes;
  const isBatch = isGet && /"(?:batch|multi_last)"/.test(payloadOf(message));
  request.reply = replies.open(
    message,
    isBatch ? { ...terms, hasManyResponses: true } : terms,
    requester.rights,
  );
  const taken = route(request);
  if (!taken) replies.forget(request.reply);
  return taken;
}

/** How long a pull may wait for its first message; undefined for any other request. */
function pullWaitMs(message: Message): number | undefined {
  const { subject } = message;
  const isPull =
    subject.includes(PULL) || (subject.includes(".ACK.") && payloadOf(message).startsWith("+NXT"));
  if (!isPull) return undefined;
  const request = payloadOf(message);
  const waitMs = Number(/"expires"\s*:\s*(\d+)/.exec(request)?.[1] ?? 0) / NANOSECONDS_PER_MS;
  return waitMs > 0 || /"no_wait"\s*:\s*true/.test(request) ? waitMs : Infinity;
}

function payloadOf({ bytes, start, end, headerBytes }: Message): string {
  return bytes.toString("latin1", start + headerBytes, end);
}
