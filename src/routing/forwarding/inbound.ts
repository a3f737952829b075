import type { Peer } from "../../mesh/mesh.js";
import type { Allocation, Budget } from "../../platform/budget.js";
import type { Logger } from "../../platform/logger.js";
import { ByteReader } from "../../support/bytes.js";
import { describeBug } from "../../support/errors.js";
import type { Account, Accounts } from "../account.js";
import { type Endpoint, type LeafEnd, type Subscriber, subscriptionBytes } from "../message.js";
import { RemoteDestination, type RemoteInterest } from "../audience.js";
import type { ReceiveWindow } from "./flow.js";
import { type Interest, isForPulls, keyOf, MessageReader, readInterest, type Resume } from "./wire.js";
import type { Outbound } from "./outbound.js";

export interface InboundOptions {
  readonly accounts: Accounts;
  readonly budget: Budget;
  readonly logger: Logger;
  readonly outbound: Outbound;
  readonly onCongested: (endpoint: Endpoint) => void;
}

/** What the peer wants of one account. */
interface Wants {
  readonly account: Account;
  readonly outbound: Outbound;
  readonly destination: RemoteDestination;
  readonly byKey: Map<string, PeerInterest>;
}

/** What comes from one peer, over each of its links in turn: its interest and its messages. */
export class Inbound {
  readonly #options: InboundOptions;
  /** Its latest link. */
  #peer: Peer;
  /** The origin of what the peer's clients publish. */
  readonly #endpoint = new LinkEndpoint(() => this.#peer, undefined);
  /** The same for each of its users who has made a request. */
  readonly #byUser = new Map<string, Endpoint>();
  readonly #wants = new Map<Account, Wants>();
  /** What an earlier link told of, and this one has not yet. */
  readonly #unconfirmed = new Set<PeerInterest>();
  /** The peer has admitted its subscriptions. Counting them here leaves less room for this node's own. */
  readonly #memory: Allocation;
  #window: ReceiveWindow | undefined = undefined;
  #routeId: number | undefined = undefined;
  /** The number of the frame of messages that comes next. */
  #next = 0;
  /** Frames below this number have been handled, or may have been. */
  #handledEnd = 0;
  #lateEnd = 0;
  /** The subscriptions made since the peer's messages stopped coming on time; undefined while they do. */
  #newer: WeakSet<Subscriber> | undefined = undefined;

  constructor(options: InboundOptions, peer: Peer) {
    this.#options = options;
    this.#peer = peer;
    this.#memory = options.budget.allocation("subscriptions");
  }

  open(peer: Peer, window: ReceiveWindow): void {
    this.#peer = peer;
    this.#window = window;
    for (const interest of this.#all()) this.#unconfirmed.add(interest);
  }

  /** The link has gone down. */
  suspend(): void {
    this.#newer ??= new WeakSet();
    for (const interest of this.#all()) if (isForPulls(interest)) this.#remove(interest);
  }

  /** It has not come back at once. */
  silence(): void {
    for (const interest of this.#all()) if (!interest.silent) this.#put(interest.wants, interest, true);
  }

  onSubscribed(subscription: Subscriber): void {
    this.#newer?.add(subscription);
  }

  forgetInterest(): void {
    for (const interest of this.#all()) this.#remove(interest);
  }

  /** Throws if the frame is malformed. */
  onInterest(frame: Buffer): void {
    for (const reader = new ByteReader(frame); !reader.done;) this.#apply(readInterest(reader));
  }

  onResume({ routeId, next, sentEnd, lateEnd }: Resume): void {
    for (const interest of this.#unconfirmed) this.#remove(interest);
    // A node that has given the route up has lost its count, so it leaves out every frame that it may have had.
    if (this.#routeId === undefined) this.#handledEnd = sentEnd;
    else if (this.#routeId !== routeId) this.#handledEnd = 0;
    this.#routeId = routeId;
    this.#next = next;
    this.#lateEnd = lateEnd;
    if (next === lateEnd) this.#newer = undefined;
  }

  /** Throws if the frame is malformed. */
  onMessages(frame: Buffer): void {
    const number = this.#next++;
    if (number >= this.#handledEnd) {
      this.#handledEnd = number + 1;
      this.#deliverAll(frame, number < this.#lateEnd);
    }
    if (this.#next === this.#lateEnd) this.#newer = undefined;
  }

  #all(): PeerInterest[] {
    return [...this.#wants.values()].flatMap(({ byKey }) => [...byKey.values()]);
  }

  #apply(interest: Interest): void {
    const wants = this.#wantsOf(this.#options.accounts.get(interest.account));
    const known = wants.byKey.get(keyOf(interest));
    if (interest.weight === 0) {
      if (known) this.#remove(known);
    } else if (known && interest.queue !== "" && !this.#unconfirmed.has(known)) {
      wants.account.router.reweighRemote(known, interest.weight);
    } else {
      this.#put(wants, interest, false);
    }
  }

  #put(wants: Wants, interest: Omit<Interest, "account">, silent: boolean): void {
    const { account, byKey } = wants;
    const key = keyOf(interest);
    const known = byKey.get(key);
    const added = new PeerInterest(wants, interest, silent);
    byKey.set(key, added);
    account.router.addRemote(added);
    if (!known) return this.#memory.draw(subscriptionBytes(interest.subject, interest.queue));
    // Watchers see a subscriber come and another go, and never a moment without one.
    this.#unconfirmed.delete(known);
    account.router.removeRemote(known);
  }

  #remove(interest: PeerInterest): void {
    const { account, byKey } = interest.wants;
    this.#unconfirmed.delete(interest);
    if (byKey.delete(keyOf(interest)))
      this.#memory.release(subscriptionBytes(interest.subject, interest.queue));
    account.router.removeRemote(interest);
  }

  #wantsOf(account: Account): Wants {
    const { outbound } = this.#options;
    let wants = this.#wants.get(account);
    if (!wants) {
      const destination = new RemoteDestination((target, message, share) =>
        outbound.addMessage(account.name, target, message, share),
      );
      this.#wants.set(account, (wants = { account, outbound, destination, byKey: new Map() }));
    }
    return wants;
  }

  #deliverAll(frame: Buffer, isLate: boolean): void {
    const { accounts, onCongested } = this.#options;
    const record = new MessageReader(frame);
    let account = accounts.global;
    if (isLate) record.admits = (subscription) => this.#admitsLate(subscription, record.fromServer);
    while (record.next()) {
      if (record.account !== account.name) account = accounts.get(record.account);
      if (record.fromServer && !isLate) this.#window?.charge(record.message);
      record.onCongested = record.fromServer ? onCongested : undefined;
      if (!isLate || !this.#isFromDeposed(account, record)) this.#deliver(account, record);
    }
    this.#window?.credit();
  }

  /**
   * A leader that was elected meanwhile may have taken the sender's later messages by another way. A client that
   * subscribed meanwhile may be one that has come back, which a consumer must begin again for. A leaf that
   * linked meanwhile may have had the message already, by a link to another node.
   */
  #admitsLate(subscription: Subscriber, fromServer: boolean): boolean {
    if (isForPulls(subscription)) return false;
    if (!subscription.elected && !subscription.leaf && !(fromServer && subscription.endpoint)) return true;
    return this.#newer?.has(subscription) === false;
  }

  /** A delivery whose acks go to another node would come after that node's, which include it. */
  #isFromDeposed(account: Account, { fromServer, message }: MessageReader): boolean {
    if (!fromServer || message.reply === "") return false;
    const wants = this.#wants.get(account);
    return account.router
      .subscribers(message.reply)
      .some((each) => each.elected && !(each instanceof PeerInterest && each.wants === wants));
  }

  #endpointOf(user: string | undefined): Endpoint {
    if (user === undefined) return this.#endpoint;
    let endpoint = this.#byUser.get(user);
    if (!endpoint) this.#byUser.set(user, (endpoint = new LinkEndpoint(() => this.#peer, user)));
    return endpoint;
  }

  #deliver(account: Account, record: MessageReader): void {
    const { target, trace, isPrivate, skipsStreams, leaf } = record;
    const message =
      isPrivate || skipsStreams || leaf
        ? { ...record.message, isPrivate, skipsStreams, leaf }
        : record.message;
    const { accounts, logger } = this.#options;
    const { name } = this.#peer;
    // The server's subscriptions tell its own messages from clients' requests by their having no origin.
    const anonymous = record.fromServer && (record.shared || record.queues.some(({ shared }) => shared));
    message.origin = anonymous ? undefined : this.#endpointOf(record.user);
    try {
      if (trace === undefined) return account.router.accept(target, message, record);
      accounts.tracer
        ?.resume(trace, name, account, message)
        .follow(message, (traced) => account.router.accept(target, traced, record));
    } catch (error) {
      // The frame is not at fault, and remaking the link would cost every other message on it.
      logger.error(`Could not deliver to ${target} from ${name}: ${describeBug(error)}`);
    }
  }
}

/** To those who send to it, an interest of clients is the connection of those clients. */
class PeerInterest implements RemoteInterest, Endpoint {
  readonly subject: string;
  readonly queue: string;
  readonly shared: boolean;
  readonly elected: boolean;
  readonly leafCluster: string | undefined;
  readonly leaf: LeafEnd | undefined;
  readonly endpoint: Endpoint | undefined;
  readonly destination: RemoteDestination;
  weight: number;

  constructor(
    readonly wants: Wants,
    { subject, queue, shared, elected, leafCluster, weight }: Omit<Interest, "account">,
    readonly silent: boolean,
  ) {
    this.subject = subject;
    this.queue = queue;
    this.shared = shared;
    this.elected = elected;
    this.leafCluster = leafCluster;
    this.leaf =
      leafCluster === undefined
        ? undefined
        : { cluster: leafCluster, isHub: false, isOwn: false, accepts: () => true };
    this.endpoint = shared || silent ? undefined : this;
    this.destination = wants.destination;
    this.weight = weight;
  }

  get congested(): boolean {
    return this.wants.outbound.isCongested(this.wants.account.name, this);
  }

  whenDrained(callback: () => void): void {
    this.wants.outbound.whenDrained(this.wants.account.name, this, callback);
  }

  holdReads(): () => void {
    return () => {};
  }
}

class LinkEndpoint implements Endpoint {
  readonly #peer: () => Peer;

  constructor(
    peer: () => Peer,
    readonly user: string | undefined,
  ) {
    this.#peer = peer;
  }

  get congested(): boolean {
    return this.#peer().congested("core");
  }

  whenDrained(callback: () => void): void {
    this.#peer().whenDrained("core", callback);
  }

  holdReads(): () => void {
    return this.#peer().holdCore();
  }
}
