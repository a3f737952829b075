import { UTF8_BYTES_PER_UNIT_MAX } from "../support/bytes.js";
import { ANY_TAIL } from "../subject/syntax.js";
import { SubjectTrie } from "../subject/trie.js";
import { assert } from "../support/assert.js";
import { AudienceIndex } from "./audience-index.js";
import { type Audience, deliver, type Members } from "./audience.js";
import type { Endpoint, Message, Reach, Subscriber, Subscription } from "./message.js";
import { type ArrivedShare, deliverForwarded, Fanout, type RemoteInterest } from "./remote.js";
import { isCommandSubject } from "./reserved.js";
import type { IsRevoked, RevocationWatcher } from "./revocations.js";
import type { Border, Crossing, Hop, Path } from "./sharing/border.js";

export interface SendOptions {
  readonly reply?: string;
  /** The whole header block, from `NATS/1.0` through its blank line. */
  readonly headers?: string;
}

const SCRATCH_BYTES = 8 * 1024;
const NO_HOPS: readonly Hop[] = [];

/**
 * Who is subscribed to what in one account. Delivery is synchronous and re-entrant: a subscription may
 * publish, subscribe or unsubscribe while it is handed a message. Every message published on this node
 * passes through `#deliver`, and every change of its subscriptions through `#changed`.
 */
export class Router {
  /** Undefined for an account with no mappings that shares nothing. */
  border: Border | undefined = undefined;
  /** Whether the server answers a request in this account, so that an import of the same subject must not. */
  keepsRequest: ((subject: string, crossing: Crossing) => boolean) | undefined = undefined;
  readonly #index = new AudienceIndex();
  readonly #watchers = new SubjectTrie<() => void>();
  readonly #revocationWatchers = new Set<RevocationWatcher>();
  /** Holds the bytes of small messages that `send` is delivering, as a stack, since sends may nest. */
  readonly #scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES);
  #scratchUsed = 0;
  #subscriptionCount = 0;
  readonly #fanout = new Fanout();
  #remoteCount = 0;
  #silentCount = 0;
  /** The message being routed by another subject than the one that it shows, and that subject. */
  #aimed: Message | undefined = undefined;
  #target = "";
  #observer: ((subscription: Subscription, change: number) => void) | undefined = undefined;

  /** On this node. */
  get subscriptionCount(): number {
    return this.#subscriptionCount;
  }

  /** Whether a node with clients in this account is silent. They count as no interest, but they may be back. */
  get hasSilentClients(): boolean {
    return this.#silentCount > 0;
  }

  /** Its subject must be valid. Subscribing it again changes nothing. */
  subscribe(subscription: Subscription): void {
    const audience = this.#index.get(subscription.subject) ?? this.#index.add(subscription.subject);
    if (audience.add(subscription)) this.#changed(subscription, +1);
  }

  /** It gets nothing more, not even a message that is being delivered. Unsubscribing it again changes nothing. */
  unsubscribe(subscription: Subscription): void {
    const audience = this.#index.get(subscription.subject);
    if (!audience?.remove(subscription)) return;
    if (audience.empty) this.#index.remove(audience);
    this.#changed(subscription, -1);
  }

  /** Reports the subscriptions there are, and then each that comes (+1) or goes (-1), until the result is called. */
  observe(observer: (subscription: Subscription, change: number) => void): () => void {
    assert(!this.#observer, "a router has one observer");
    this.#observer = observer;
    for (const audience of this.#index.all()) {
      for (const subscription of audience.allMembers().flatMap(({ list }) => list))
        observer(subscription, +1);
    }
    return () => (this.#observer = undefined);
  }

  addRemote(interest: RemoteInterest): void {
    (this.#index.get(interest.subject) ?? this.#index.add(interest.subject)).addRemote(interest);
    this.#remoteCount++;
    if (interest.silent && !interest.shared) this.#silentCount++;
    this.tellWatchers(interest.subject);
  }

  removeRemote(interest: RemoteInterest): void {
    const audience = this.#index.get(interest.subject);
    assert(audience !== undefined, "only interest that was added is removed");
    audience.removeRemote(interest);
    if (audience.empty) this.#index.remove(audience);
    this.#remoteCount--;
    if (interest.silent && !interest.shared) this.#silentCount--;
    this.tellWatchers(interest.subject);
  }

  /** Delivers a message that another node has routed. It goes no further. */
  accept(target: string, message: Message, arrival: ArrivedShare): void {
    const aimed = this.#aimed;
    const outerTarget = this.#target;
    this.#aim(message, target);
    deliverForwarded(this.#index.match(target), message, arrival);
    this.#aim(aimed, outerTarget);
  }

  /** True if anyone took it, or it is on its way to a node that has a subscriber. */
  publish(message: Message, path?: Path): boolean {
    const mapped = this.border ? this.border.map(message) : message;
    return !mapped || this.route(mapped.subject, mapped, "all", path);
  }

  /**
   * Routes by `target` a message that shows its own subject, as a consumer's deliveries do. Only clients
   * get it: users choose the target, and must not be able to aim stored messages at the server's API.
   */
  publishTo(target: string, message: Message, path?: Path): boolean {
    const aimed = this.#aimed;
    const outerTarget = this.#target;
    this.#aim(message, target);
    const taken = this.route(target, message, "clients", path);
    this.#aim(aimed, outerTarget);
    return taken;
  }

  /** For a message that this account's streams and sessions have from a log. Other accounts' have not. */
  publishLogged(message: Message): void {
    this.#deliver(message.subject, message, "clients");
    this.border?.cross(message.subject, message, "all", undefined);
  }

  /** Delivers a message as it is, in this account alone. */
  deliver(message: Message, reach: Reach): boolean {
    return this.#deliver(message.subject, message, reach);
  }

  /** The subject that a message is being routed by, for a subscription that is handed it. */
  targetOf(message: Message): string {
    return message === this.#aimed ? this.#target : message.subject;
  }

  /** Answers a request. Only clients get it, since the requester chose the subject. */
  reply(subject: string, payload: string | Buffer, headers = ""): boolean {
    const mark = this.#scratchUsed;
    try {
      return this.route(subject, this.#compose(subject, "", headers, payload), "clients");
    } finally {
      this.#scratchUsed = mark;
    }
  }

  /** Publishes a message of the server's own. True if anyone took it. */
  send(subject: string, payload: string | Buffer, options?: SendOptions): boolean {
    const mark = this.#scratchUsed;
    try {
      return this.publish(this.#compose(subject, options?.reply ?? "", options?.headers ?? "", payload));
    } finally {
      this.#scratchUsed = mark;
    }
  }

  /**
   * Whether a client of any node or account subscribes to it: in the queue group named, in none for "", or else in any
   * way. Behind a service import a stream or a device counts too, since deliveries reach those.
   */
  hasInterest(subject: string, queue?: string): boolean {
    if (this.#hasClients(subject, queue)) return true;
    return this.#hops(subject, "clients").some(
      ({ router, subject: there, isService }) =>
        router.#hasClients(there, queue) || (isService && router.#subscribers(there).some(isTaker(there))),
    );
  }

  /** Whether anyone would get what the server publishes there: a client, a stream or a device, of any node or account. */
  isHeard(subject: string): boolean {
    if (this.#subscribers(subject, true).length > 0) return true;
    return this.#hops(subject, "all").some((hop) => hop.router.#subscribers(hop.subject, true).length > 0);
  }

  /** Whether a stream or a device takes it, here or through a further import. */
  isTakenByServer(subject: string, path: Path): boolean {
    const hops = [{ router: this, subject }, ...(this.border?.hops(subject, "clients", path) ?? [])];
    return hops.some(({ router, subject: there }) => router.#subscribers(there).some(isTaker(there)));
  }

  /**
   * Every subscription that matches, the server's own and each member of a queue group included. Another node's are
   * listed once for each filter and queue. Those of accounts that import it as a stream are listed too, and one whose
   * filter is just this subject under its other name shows this name.
   */
  subscribers(subject: string): readonly Subscriber[] {
    const imported = this.#hops(subject, "clients").flatMap((hop) =>
      (hop.isService ? [] : hop.router.#subscribers(hop.subject)).map(
        ({ subject: filter, queue, endpoint }) => ({
          subject: filter === hop.subject ? subject : ANY_TAIL,
          queue,
          endpoint,
        }),
      ),
    );
    return [...this.#subscribers(subject), ...imported];
  }

  /**
   * Who binds a push consumer. A wildcard does not count: someone who watches all traffic must not drain consumers or
   * keep them alive. Behind a service import anyone does, since the import names the subject for them.
   */
  receivers(subject: string, queue: string): Subscriber[] {
    const hops = [{ router: this, subject, isService: false }, ...this.#hops(subject, "clients")];
    return hops.flatMap(({ router, subject: there, isService }) =>
      router.#subscribers(there).filter((each) => {
        if (isService) return each.endpoint !== undefined || isTaker(there)(each);
        return each.endpoint !== undefined && each.subject === there && each.queue === queue;
      }),
    );
  }

  /** Whether an answer or a delivery that is sent there would enter another account as a request. */
  leadsToService(subject: string): boolean {
    return this.#hops(subject, "clients").some(({ isService }) => isService);
  }

  /** What other nodes have of the queue group with just this filter. */
  remoteMembers(filter: string, queue: string): readonly RemoteInterest[] {
    return this.#index.get(filter)?.members(queue)?.remote.filter(isAnswering) ?? [];
  }

  /** A subscriber's connection, or the link to its node, that a sender on this subject should wait for, if there is one. */
  congestedEndpoint(subject: string): Endpoint | undefined {
    let endpoint = this.#congested(subject);
    for (const hop of this.#hops(subject, "clients")) endpoint ??= hop.router.#congested(hop.subject);
    return endpoint;
  }

  /** Calls back just after a client's or a shared subscription that matches comes or goes, until the result is called. */
  watchInterest(literalSubject: string, callback: () => void): () => void {
    let watching = true;
    const watcher = (): void => {
      if (watching) callback();
    };
    this.#watchers.insert(literalSubject, watcher);
    return () => {
      watching = false;
      this.#watchers.remove(literalSubject, watcher);
    };
  }

  /** Calls back when a reload on any node has taken rights from users, until the result is called. */
  watchRevocations(watcher: RevocationWatcher): () => void {
    this.#revocationWatchers.add(watcher);
    return () => void this.#revocationWatchers.delete(watcher);
  }

  revoke(isRevoked: IsRevoked): void {
    for (const watcher of this.#revocationWatchers) watcher(isRevoked);
  }

  /** Delivers a message as it is, unmapped, here and in the accounts that import it. */
  route(target: string, message: Message, reach: Reach, path?: Path): boolean {
    const taken = this.#deliver(target, message, reach);
    return this.border?.cross(target, message, reach, path) === true || taken;
  }

  /** Who subscribes to some subject of this filter may have changed, here or in an account that it leads into. */
  tellWatchers(filter: string, path?: Path): void {
    if (this.#watchers.size > 0) for (const watcher of this.#watchers.overlapping(filter)) watcher();
    this.border?.onInterest(filter, path);
  }

  #hops(subject: string, reach: Reach): readonly Hop[] {
    return this.border?.hops(subject, reach) ?? NO_HOPS;
  }

  #hasClients(subject: string, queue: string | undefined): boolean {
    return this.#index.match(subject).some((audience) => hasClients(audience, queue));
  }

  #subscribers(subject: string, withSilent = false): Subscriber[] {
    return this.#index
      .match(subject)
      .flatMap((audience) =>
        audience
          .allMembers()
          .flatMap(({ list, remote }) => [...list, ...(withSilent ? remote : remote.filter(isAnswering))]),
      );
  }

  #congested(subject: string): Endpoint | undefined {
    for (const { plain, queues } of this.#index.match(subject)) {
      const congested = plain && congestedAmong(plain);
      if (congested) return congested;
      if (!queues) continue;
      for (const members of queues.values()) {
        const endpoint = congestedAmong(members);
        if (endpoint) return endpoint;
      }
    }
    return undefined;
  }

  #aim(message: Message | undefined, target: string): void {
    this.#aimed = message;
    this.#target = target;
  }

  #deliver(target: string, message: Message, reach: Reach): boolean {
    const audiences = this.#index.match(target);
    if (this.#remoteCount === 0) return deliver(audiences, message, reach);
    return this.#fanout.deliver(audiences, target, message, reach);
  }

  #changed(subscription: Subscription, change: number): void {
    this.#subscriptionCount += change;
    this.#observer?.(subscription, change);
    if (subscription.endpoint || subscription.shared) this.tellWatchers(subscription.subject);
  }

  #compose(subject: string, reply: string, headers: string, payload: string | Buffer): Message {
    const isText = typeof payload === "string";
    if (!isText && headers === "") {
      return {
        subject,
        reply,
        bytes: payload,
        start: 0,
        end: payload.length,
        headerBytes: 0,
        origin: undefined,
      };
    }
    const bytesMax = (headers.length + payload.length) * UTF8_BYTES_PER_UNIT_MAX;
    const fits = bytesMax <= SCRATCH_BYTES - this.#scratchUsed;
    const bytes = fits
      ? this.#scratch
      : Buffer.allocUnsafe(Buffer.byteLength(headers) + Buffer.byteLength(payload));
    const start = fits ? this.#scratchUsed : 0;
    const headerBytes = headers === "" ? 0 : bytes.write(headers, start);
    const payloadStart = start + headerBytes;
    const end =
      payloadStart + (isText ? bytes.write(payload, payloadStart) : payload.copy(bytes, payloadStart));
    if (fits) this.#scratchUsed = end;
    return { subject, reply, bytes, start, end, headerBytes, origin: undefined };
  }
}

/** The server's shared subscriptions are those of streams and devices, except where it takes commands. */
function isTaker(subject: string): (subscriber: Subscriber) => boolean {
  return ({ shared }) => shared === true && !isCommandSubject(subject);
}

function hasClients(audience: Audience, queue: string | undefined): boolean {
  if (queue !== undefined) return includesClient(audience.members(queue));
  return hasClients(audience, "") || audience.allMembers().some(includesClient);
}

function includesClient(members: Members | undefined): boolean {
  return (
    members !== undefined &&
    (members.clients > 0 || members.remote.some(({ endpoint }) => endpoint !== undefined))
  );
}

function isAnswering({ silent }: RemoteInterest): boolean {
  return !silent;
}

function congestedAmong({ list, remote }: Members): Endpoint | undefined {
  return (list.find(isCongested) ?? remote.find(isCongested))?.endpoint;
}

function isCongested(subscriber: Subscriber): boolean {
  return subscriber.endpoint?.congested === true;
}
