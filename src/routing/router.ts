import type { Permissions } from "../auth/permissions.js";
import type { SharingKind } from "../config/account-options.js";
import { IMPORT_CHAIN_MAX } from "../config/sharing-rules.js";
import { ANY_TAIL, isSubjectSubset } from "../subject/syntax.js";
import type { SubjectTransform } from "../subject/transform.js";
import { SubjectTrie } from "../subject/trie.js";
import { assert } from "../support/assert.js";
import { UTF8_BYTES_PER_UNIT_MAX } from "../support/bytes.js";
import { Watchers } from "../support/watchers.js";
import { AudienceIndex } from "./audience-index.js";
import {
  type ArrivedShare,
  type Audience,
  deliver,
  Fanout,
  type Members,
  type RemoteInterest,
} from "./audience.js";
import { afterImport, afterMapping } from "./leaves.js";
import type { Mappings } from "./mappings.js";
import {
  type Endpoint,
  type IsRevoked,
  type Message,
  messageOf,
  type Reach,
  type RevocationWatcher,
  type Subscriber,
  type Subscription,
} from "./message.js";
import { isCommandSubject } from "./reserved.js";
import { withHopCounted, withRequestInfo } from "./sharing/requests.js";

/** Whether the server answers a request in this account, so that an import of the same subject must not. */
type RequestClaim = (subject: string, crossing: Crossing) => boolean;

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
  readonly #claims = new Set<RequestClaim>();
  readonly #index = new AudienceIndex();
  readonly #watchers = new SubjectTrie<() => void>();
  readonly #revocationWatchers = new Watchers<[IsRevoked]>();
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
  readonly #observers = new Watchers<[Subscription, number]>();
  readonly #remoteObservers = new Watchers<[RemoteInterest, number]>();
  #expectsLeaves = false;

  /** On this node. */
  get subscriptionCount(): number {
    return this.#subscriptionCount;
  }

  /** Whether a node with clients in this account is silent. They count as no interest, but they may be back. */
  get hasSilentClients(): boolean {
    return this.#silentCount > 0;
  }

  /** Whether clients may hold deliveries from the consumers of other accounts or sites, and send their acks here. */
  get mayGetForeignAcks(): boolean {
    return this.#expectsLeaves || this.border?.isShared === true;
  }

  /** Clients may hold another site's deliveries from before this server started, and before its link is up again. */
  expectLeaves(): void {
    this.#expectsLeaves = true;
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
    if (this.#expectsLeaves) this.#fanout.ackOwners.noteRemoval(subscription);
    this.#changed(subscription, -1);
  }

  /** Reports the subscriptions there are, and then each that comes (+1) or goes (-1), until the result is called. */
  observe(observer: (subscription: Subscription, change: number) => void): () => void {
    for (const audience of this.#index.all()) {
      for (const subscription of audience.allMembers().flatMap(({ list }) => list))
        observer(subscription, +1);
    }
    return this.#observers.add(observer);
  }

  /** As `observe`, for the interest of other nodes and of leaf links. The change is that of its weight. */
  observeRemote(observer: (interest: RemoteInterest, change: number) => void): () => void {
    for (const audience of this.#index.all()) {
      for (const interest of audience.allMembers().flatMap(({ remote }) => remote))
        observer(interest, interest.weight);
    }
    return this.#remoteObservers.add(observer);
  }

  /** Lasts until the result is called. */
  claimRequests(claim: RequestClaim): () => void {
    this.#claims.add(claim);
    return () => void this.#claims.delete(claim);
  }

  keepsRequest(subject: string, crossing: Crossing): boolean {
    for (const claim of this.#claims) if (claim(subject, crossing)) return true;
    return false;
  }

  addRemote(interest: RemoteInterest): void {
    (this.#index.get(interest.subject) ?? this.#index.add(interest.subject)).addRemote(interest);
    this.#remoteCount++;
    if (interest.silent && !interest.shared) this.#silentCount++;
    if (interest.leaf) this.#expectsLeaves = true;
    this.#remoteObservers.notify(interest, interest.weight);
    this.tellWatchers(interest.subject);
  }

  removeRemote(interest: RemoteInterest): void {
    const audience = this.#index.get(interest.subject);
    assert(audience !== undefined, "only interest that was added is removed");
    audience.removeRemote(interest);
    if (audience.empty) this.#index.remove(audience);
    this.#remoteCount--;
    if (interest.silent && !interest.shared) this.#silentCount--;
    if (this.#expectsLeaves) this.#fanout.ackOwners.noteRemoval(interest);
    this.#remoteObservers.notify(interest, -interest.weight);
    this.tellWatchers(interest.subject);
  }

  /** Its queue group has gained or lost members, and still has some. */
  reweighRemote(interest: RemoteInterest, weight: number): void {
    const change = weight - interest.weight;
    interest.weight = weight;
    this.#remoteObservers.notify(interest, change);
  }

  /** Delivers a message that another node has routed. It goes no further than this node's leaves. */
  accept(target: string, message: Message, arrival: ArrivedShare): void {
    const aimed = this.#aimed;
    const outerTarget = this.#target;
    this.#aim(message, target);
    this.#fanout.accept(this.#index.match(target), target, message, arrival);
    this.#aim(aimed, outerTarget);
  }

  /** True if anyone took it, or it is on its way to a node that has a subscriber. */
  publish(message: Message, path?: Path): boolean {
    const mapped = this.border ? this.border.map(message) : message;
    // What each node serves for itself, such as the API, must be served once however many nodes a hub has sent it to.
    const reach = message.leaf?.isChosen === false ? "shared" : "all";
    return !mapped || this.route(mapped.subject, mapped, reach, path);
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

  /**
   * As `publishTo`, for another site's delivery, which this account's streams and devices take too. That site cannot tell
   * their interest from a client's, so it takes a delivery to them as made.
   */
  publishToAll(target: string, message: Message): void {
    const aimed = this.#aimed;
    const outerTarget = this.#target;
    this.#aim(message, target);
    this.#deliver(target, message, "shared");
    this.border?.cross(target, message, "clients", undefined);
    this.#aim(aimed, outerTarget);
  }

  /** The subscription that `publishTo` would reach, if that is just one, on this node and in this account. */
  soleClient(target: string): Subscription | undefined {
    if (this.border?.isShared === true) return undefined;
    let sole: Subscription | undefined;
    for (const { plain, queues } of this.#index.match(target)) {
      if (queues !== undefined) return undefined;
      if (plain === undefined) continue;
      if (sole !== undefined || plain.list.length > 1 || plain.remote.length > 0) return undefined;
      sole = plain.list[0];
    }
    return sole?.endpoint === undefined ? undefined : sole;
  }

  /** For a message that this account's streams and sessions have from a log. Other accounts' have not. */
  publishLogged(message: Message): void {
    this.#deliver(message.subject, message, "clients");
    this.border?.cross(message.subject, message, "all", undefined);
  }

  /** For a message that the log had no room for. In this account's streams it could overtake those that the log took. */
  publishUnlogged(message: Message): void {
    this.#deliver(message.subject, { ...message, skipsStreams: true }, "all");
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
      return this.route(subject, this.#compose(subject, headers, payload), "clients");
    } finally {
      this.#scratchUsed = mark;
    }
  }

  /** Publishes a message of the server's own. True if anyone took it. */
  send(subject: string, payload: string | Buffer): boolean {
    const mark = this.#scratchUsed;
    try {
      return this.publish(this.#compose(subject, "", payload));
    } finally {
      this.#scratchUsed = mark;
    }
  }

  /**
   * Whether a client of any node or account subscribes to it. Behind a service import a stream or a device counts
   * too, since deliveries reach those.
   */
  hasInterest(subject: string): boolean {
    if (this.#hasClients(subject)) return true;
    return this.#hops(subject, "clients").some(
      ({ router, subject: there, isService }) =>
        router.#hasClients(there) || (isService && router.#subscribers(there).some(isTaker(there))),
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
    return this.#revocationWatchers.add(watcher);
  }

  revoke(isRevoked: IsRevoked): void {
    this.#revocationWatchers.notify(isRevoked);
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

  #hasClients(subject: string): boolean {
    return this.#index.match(subject).some(hasClients);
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
    const audiences = this.#index.match(subject);
    for (const { plain, queues } of audiences) {
      const congested = plain && congestedAmong(plain, audiences);
      if (congested) return congested;
      if (!queues) continue;
      for (const members of queues.values()) {
        const endpoint = congestedAmong(members, audiences);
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
    if (this.#remoteCount === 0 && message.leaf === undefined) return deliver(audiences, message, reach);
    return this.#fanout.deliver(audiences, target, message, reach);
  }

  #changed(subscription: Subscription, change: number): void {
    this.#subscriptionCount += change;
    this.#observers.notify(subscription, change);
    if (subscription.endpoint || subscription.shared) this.tellWatchers(subscription.subject);
  }

  #compose(subject: string, headers: string, payload: string | Buffer): Message {
    const isText = typeof payload === "string";
    if (!isText && headers === "") return messageOf(subject, payload);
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
    return { subject, reply: "", bytes, start, end, headerBytes, origin: undefined };
  }
}

/** The server's shared subscriptions are those of streams and devices, except where it takes commands. */
function isTaker(subject: string): (subscriber: Subscriber) => boolean {
  return ({ shared }) => shared === true && !isCommandSubject(subject);
}

function hasClients(audience: Audience): boolean {
  return includesClient(audience.members("")) || audience.allMembers().some(includesClient);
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

function congestedAmong({ list, remote }: Members, audiences: readonly Audience[]): Endpoint | undefined {
  const local = list.find(isCongested);
  if (local !== undefined || remote.length === 0) return local?.endpoint;
  return remote.find((each) => isCongested(each) && !(each.leaf && isOverhearing(each, audiences)))?.endpoint;
}

/** Whether a sender is more likely to mean another receiver, one that is keeping up, and must not wait for this link. */
function isOverhearing({ subject: filter }: RemoteInterest, audiences: readonly Audience[]): boolean {
  const isKeepingUp = ({ endpoint }: Subscriber): boolean => endpoint?.congested === false;
  return audiences
    .filter((audience) => isSubjectSubset(audience.filter, filter))
    .some((audience) =>
      audience.allMembers().some(({ list, remote }) => list.some(isKeepingUp) || remote.some(isKeepingUp)),
    );
}

function isCongested(subscriber: Subscriber): boolean {
  return subscriber.endpoint?.congested === true;
}

// Messages cross between accounts on the node where they are published, and are then routed in the other
// account like any of its own. Other nodes only deliver, so each subscriber gets one copy.

const NOWHERE: readonly Hop[] = [];
const WILDCARD_FIRST = /^[*>](?:\.|$)/;

/** One import, as the way from one account into another. */
export interface Crossing {
  readonly kind: SharingKind;
  readonly from: Router;
  readonly to: Router;
  readonly toAccount: string;
  readonly transform: SubjectTransform;
  readonly allowsTrace: boolean;
  /** Undefined for a stream. */
  readonly service?: {
    /** The JSON of `Nats-Request-Info`. */
    describe(message: Message): string;
    /**
     * Gives `route` the request as the exporter is to see it, with a way back for its responses. `rights` are the
     * requester's in the importing account, if it is a client of that account.
     */
    request(message: Message, route: (request: Message) => boolean, rights?: Permissions): boolean;
  };
}

/** The crossings that a message has taken, last first. */
export interface Path {
  readonly crossing: Crossing;
  readonly before: Path | undefined;
  readonly length: number;
}

/** An account that a subject leads into, and the subject's name there. */
export interface Hop {
  readonly router: Router;
  readonly subject: string;
  /** Whether a service import is on the way. */
  readonly isService: boolean;
}

interface Entrance {
  readonly crossing: Crossing;
  readonly back: SubjectTransform;
}

/** What happens at the edge of one account: its mappings, and the imports that lead out of it and into it. */
export class Border {
  /** By the subjects that they have in this account. */
  readonly #exits = new SubjectTrie<Crossing>();
  readonly #entrances = new SubjectTrie<Entrance>();

  constructor(
    readonly mappings: Mappings | undefined,
    exits: readonly Crossing[],
    entrances: readonly Crossing[],
  ) {
    for (const crossing of exits) this.#exits.insert(crossing.transform.source, crossing);
    for (const crossing of entrances) {
      const back = crossing.transform.reverse();
      this.#entrances.insert(back.source, { crossing, back });
    }
  }

  /** Whether any import leads out of the account or into it. */
  get isShared(): boolean {
    return this.#exits.size + this.#entrances.size > 0;
  }

  /** The subjects that a mapping or an import may lead elsewhere, which are wanted whoever subscribes to them. */
  get redirected(): string[] {
    const exported = this.#exits.overlapping(ANY_TAIL).map(({ transform }) => transform.source);
    return [...(this.mappings?.sources ?? []), ...exported];
  }

  /** Undefined if a mapping drops it. The server's own messages are not mapped. */
  map(message: Message): Message | undefined {
    if (!this.mappings || !message.origin) return message;
    const subject = this.mappings.apply(message.subject);
    if (subject === message.subject) return message;
    if (subject === undefined) return undefined;
    message.trace?.note({ type: "sm", to: subject });
    return message.leaf ? { ...message, subject, leaf: afterMapping(message.leaf) } : { ...message, subject };
  }

  /** True if anyone in another account took it. */
  cross(target: string, message: Message, reach: Reach, before: Path | undefined): boolean {
    if (this.#exits.size === 0) return false;
    let taken = false;
    for (const crossing of this.#exits.match(target)) {
      if (!mayCross(crossing, reach, before)) continue;
      if (crossing.service && !takesAsRequest(crossing, target, message, reach)) continue;
      if (carry(target, message, reach, extend(before, crossing))) taken = true;
    }
    return taken;
  }

  /** Whether a service import leads to this subject. */
  serves(subject: string): boolean {
    return this.#entrances.match(subject).some(({ crossing }) => crossing.service !== undefined);
  }

  exitsFor(subject: string): readonly Crossing[] {
    return this.#exits.match(subject);
  }

  /** The paths by which some subject of the filter may go one account further. */
  pathsOn(filter: string, before: Path | undefined): Path[] {
    const exits = this.#exits.overlapping(filter).filter((crossing) => mayCross(crossing, "all", before));
    return exits.map((crossing) => extend(before, crossing));
  }

  /** Every account that a message of the server's own on this subject would enter. */
  hops(subject: string, reach: Reach, before?: Path, isBehindService = false): readonly Hop[] {
    if (this.#exits.size === 0) return NOWHERE;
    const hops: Hop[] = [];
    for (const crossing of this.#exits.match(subject)) {
      if (!mayCross(crossing, reach, before)) continue;
      const { to: router, transform, service } = crossing;
      const there = transform.apply(subject);
      const isService = isBehindService || service !== undefined;
      for (const each of (service && router.border?.mappings?.outcomes(there)) ?? [there]) {
        const onward = router.border?.hops(each, reach, extend(before, crossing), isService) ?? NOWHERE;
        hops.push({ router, subject: each, isService }, ...onward);
      }
    }
    return hops;
  }

  /** The subjects by which the clients of a router can send a request to this subject, through service imports. */
  namesIn(router: Router, subject: string, after?: Path): string[] {
    const names = this.mappings?.sourcesOf(subject) ?? [];
    return [subject, ...names].flatMap((name) =>
      this.#entrances.match(name).flatMap(({ crossing, back }) => {
        if (!crossing.service || isOn(after, crossing)) return [];
        const there = back.apply(name);
        if (crossing.from === router) return [there];
        return crossing.from.border?.namesIn(router, there, extend(after, crossing)) ?? [];
      }),
    );
  }

  /** Someone in this account has subscribed or unsubscribed, which watchers in other accounts may care about. */
  onInterest(changed: string, after: Path | undefined): void {
    if (this.#entrances.size === 0) return;
    for (const filter of [changed, ...(this.mappings?.sourcesOf(changed) ?? [])]) {
      for (const { crossing, back } of this.#entrances.overlapping(filter)) {
        if (isOn(after, crossing)) continue;
        const there = isSubjectSubset(filter, back.source) ? back.apply(filter) : back.destinationFilter;
        crossing.from.tellWatchers(there, extend(after, crossing));
      }
    }
  }
}

function extend(before: Path | undefined, crossing: Crossing): Path {
  return { crossing, before, length: (before?.length ?? 0) + 1 };
}

/** The config has no cycle of one kind of import, but may have one of both kinds or through a mapping. */
function isOn(path: Path | undefined, crossing: Crossing): boolean {
  for (let step = path; step; step = step.before) if (step.crossing === crossing) return true;
  return false;
}

function mayCross(crossing: Crossing, reach: Reach, path: Path | undefined): boolean {
  if (crossing.service) {
    // An import of every subject covers the account's inboxes, and was not meant to give away what is sent to them.
    if (reach === "clients" && WILDCARD_FIRST.test(crossing.transform.source)) return false;
    // The exporter has had it already, or it is a delivery or an answer, whose ack has no way back over a stream import.
    const last = path?.crossing;
    if (last?.kind === "stream" && (last.from === crossing.to || reach === "clients")) return false;
  }
  return !isOn(path, crossing) && (path?.length ?? 0) < IMPORT_CHAIN_MAX;
}

function takesAsRequest(crossing: Crossing, target: string, message: Message, reach: Reach): boolean {
  if (message.origin === undefined) return true;
  // A client's message is kept to clients where it must not be a request, so it must not become one further on.
  return reach !== "clients" && !crossing.from.keepsRequest(target, crossing);
}

function carry(target: string, message: Message, reach: Reach, path: Path): boolean {
  const { to, toAccount, transform, allowsTrace, service } = path.crossing;
  if (message.trace?.only === true && !allowsTrace) return true;
  const there = transform.apply(target);
  const moved = renamed(message, target, there);
  if (message.leaf) moved.leaf = afterImport(message.leaf);
  if (message.trace) {
    moved.trace = allowsTrace ? message.trace : undefined;
    const event = service ? { type: "si", from: target } : { type: "se" };
    moved.trace?.note({ ...event, acc: toAccount, to: there });
  }
  if (!service) return enter(there, moved, reach, path);
  if (message.origin) {
    const rights = path.before === undefined ? message.origin.permissions : undefined;
    return service.request(moved, (request) => to.publish(request, path), rights);
  }

  const mapped = to.border?.mappings ? to.border.mappings.apply(there) : there;
  if (mapped === undefined) return true;
  if (message.reply.startsWith("$JS.ACK.") && to.isTakenByServer(mapped, path)) {
    // A stream stores a message under the subject that it shows, and the export allows no subject but its own.
    const delivery = withHopCounted({ ...moved, subject: mapped });
    return delivery !== undefined && service.request(delivery, (each) => enter(mapped, each, "all", path));
  }
  const request = renamed(moved, there, mapped);
  // Clients read a delivery's place from its reply subject, and answer it through an import of their own.
  if (message.reply.startsWith("$JS."))
    return enter(mapped, withRequestInfo(request, service.describe(request)), reach, path);
  return service.request(request, (each) => enter(mapped, each, reach, path));
}

/** A consumer's delivery shows another subject than it is routed by, and keeps that one. */
function renamed(message: Message, target: string, name: string): Message {
  return { ...message, subject: message.subject === target ? name : message.subject };
}

/** For all but a client's request, which alone may command the server in another account. */
function enter(target: string, message: Message, reach: Reach, path: Path): boolean {
  const { to } = path.crossing;
  if (reach === "clients" || isCommandSubject(target)) return to.publishTo(target, message, path);
  return to.route(target, message, reach, path);
}
