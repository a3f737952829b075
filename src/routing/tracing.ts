// Message tracing (ADR-41). Each node that a traced message reaches reports what it did with it, in one message.
import { z } from "zod";
import type { TraceOptions } from "../config/account-options.js";
import type { Platform } from "../platform/platform.js";
import type { Message, Subscription, Trace } from "./message.js";
import type { ClientTable } from "./clients.js";
import type { Router } from "./router.js";

/** Of one report. Later ones are left out. */
export const TRACE_EVENTS_MAX = 4096;

const CLIENT = 0;
const ROUTE = 1;
const LINE_FEED = 0x0a;
const LOWER_CASE = 0x20;
const SAMPLED = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f][13579bdf]$/i;
const YES = /^(?:1|true|on)$/i;

/** What a node tells the next along with the message. */
const handover = z.object({
  account: z.string(),
  destination: z.string(),
  only: z.boolean(),
  hop: z.string(),
});
type Order = z.infer<typeof handover>;

type Headers = Map<string, string[]>;

/** What tracing reads of an account, and of all of them. */
interface Account {
  readonly name: string;
  readonly router: Router;
  readonly settings: { readonly trace: TraceOptions | undefined };
}

interface Accounts {
  readonly clients: ClientTable;
  get(name: string): Account;
}

export class Tracer {
  #sequence = 0;
  readonly #server: object;

  constructor(
    readonly platform: Pick<Platform, "clock" | "random">,
    readonly accounts: Accounts,
    /** How reports name this server. */
    server: object,
  ) {
    this.#server = server;
  }

  /** For a client's message, if its headers ask for a trace. */
  begin(account: Account, message: Message): MessageTrace | undefined {
    if (!mayAskForTrace(message)) return undefined;
    const headers = headersOf(message);
    const asked = headers.get("Nats-Trace-Dest")?.[0];
    const destination = asked ?? this.#sampledDestination(account, headers);
    // nats-server puts this in the copy that a stream stores.
    if (destination === undefined || destination === "trace disabled") return undefined;
    const only = asked !== undefined && YES.test(headers.get("Nats-Trace-Only")?.[0] ?? "");
    const order = { account: account.name, destination, only, hop: "" };
    const client = this.accounts.clients.publisherOf(message.origin);
    const from = { kind: CLIENT, cid: client?.stats.id, name: client?.profile().name || undefined };
    return new MessageTrace(this, order, message, headers, { ...from, acc: account.name });
  }

  /** For a message that another node was tracing. Throws if what it said is malformed. */
  resume(said: string, peerName: string, account: Account, message: Message): MessageTrace {
    const order = handover.parse(JSON.parse(said));
    const headers = headersOf(message).set("Nats-Trace-Hop", [order.hop]);
    return new MessageTrace(this, order, message, headers, {
      kind: ROUTE,
      name: peerName,
      acc: account.name,
    });
  }

  report({ account, destination }: Order, report: object): void {
    const server = { ...this.#server, seq: ++this.#sequence, time: this.now() };
    this.accounts.get(account).router.send(destination, JSON.stringify({ server, ...report }));
  }

  now(): string {
    return new Date(this.platform.clock.nowMs()).toISOString();
  }

  #sampledDestination({ settings: { trace } }: Account, headers: Headers): string | undefined {
    const parent = trace && [...headers].find(([name]) => name.toLowerCase() === "traceparent")?.[1][0];
    if (!trace || !SAMPLED.test(parent ?? "")) return undefined;
    return this.platform.random.fraction() * 100 < trace.percent ? trace.destination : undefined;
  }
}

export class MessageTrace implements Trace {
  readonly only: boolean;
  /** Undefined if the account's config chose it, and not the publisher. */
  readonly askedDestination: string | undefined;
  readonly #request: object;
  readonly #events: object[] = [];
  #hops = 0;
  readonly #tracer: Tracer;
  readonly #order: Order;
  readonly #ingress: { readonly acc: string } & Record<string, unknown>;

  constructor(
    tracer: Tracer,
    order: Order,
    message: Message,
    headers: Headers,
    ingress: { readonly acc: string } & Record<string, unknown>,
  ) {
    this.#tracer = tracer;
    this.#order = order;
    this.#ingress = ingress;
    this.only = order.only;
    this.askedDestination = headers.has("Nats-Trace-Dest") ? order.destination : undefined;
    this.#request = { header: Object.fromEntries(headers), msgsize: message.end - message.start };
    this.note({ type: "in", ...ingress, subj: message.subject });
  }

  /** Gives `route` the message with this trace on it, and then reports. */
  follow<Result>(message: Message, route: (traced: Message) => Result): Result {
    const result = route({ ...message, trace: this });
    this.#report();
    return result;
  }

  /** Reports that the message went nowhere. */
  refuse(error: string): void {
    this.#events[0] = { ...this.#events[0], error };
    this.#report();
  }

  note(event: object): void {
    if (this.#events.length < TRACE_EVENTS_MAX) this.#events.push({ ...event, ts: this.#tracer.now() });
  }

  offer(subscription: Subscription, message: Message): boolean {
    const { stream, endpoint, subject: sub, queue } = subscription;
    // Asked first, since a delivery may end the connection.
    const client = this.#tracer.accounts.clients.publisherOf(endpoint);
    // Without the trace, since a subscriber may keep the message or pass it on.
    if (!this.only && !subscription.deliver({ ...message, trace: undefined })) return false;
    if (stream !== undefined) this.note({ type: "js", stream, subject: message.subject });
    if (!client) return true;
    const { account, name } = client.profile();
    const acc = account === this.#ingress.acc ? undefined : account;
    const to = { kind: CLIENT, cid: client.stats.id, name: name || undefined };
    this.note({ type: "eg", ...to, acc, sub, queue: queue || undefined });
    return true;
  }

  handOver(peerName: string): string {
    const hop = String(++this.#hops);
    this.note({ type: "eg", kind: ROUTE, name: peerName, hop });
    return JSON.stringify({ ...this.#order, hop });
  }

  #report(): void {
    this.#tracer.report(this.#order, {
      request: this.#request,
      hops: this.#hops || undefined,
      events: this.#events,
    });
  }
}

/** Whether a header's name has `Trace` after five characters, or begins with it. It allocates nothing. */
function mayAskForTrace({ bytes, start, headerBytes }: Message): boolean {
  const last = start + headerBytes - "traceparent".length;
  for (let at = start; at < last; at++) {
    if (bytes[at] === LINE_FEED && (spellsTr(bytes, at + 1) || spellsTr(bytes, at + 6))) return true;
  }
  return false;
}

function spellsTr(bytes: Buffer, at: number): boolean {
  return ((bytes[at] ?? 0) | LOWER_CASE) === 0x74 && ((bytes[at + 1] ?? 0) | LOWER_CASE) === 0x72;
}

function headersOf({ bytes, start, headerBytes }: Message): Headers {
  const headers: Headers = new Map();
  const [, ...lines] = bytes.toString("utf8", start, start + headerBytes).split("\r\n");
  for (const line of lines) {
    const colon = line.indexOf(":");
    if (colon <= 0) continue;
    const name = line.slice(0, colon);
    const values = headers.get(name) ?? [];
    values.push(line.slice(colon + 1).trim());
    headers.set(name, values);
  }
  return headers;
}
