import { AckOwners, isOwnLeaf, mayLeaveAtAll, mayLeaveBy, queuesLeft } from "./leaves.js";
import type { Endpoint, Message, Reach, Subscriber, Subscription } from "./message.js";

// Routing among several nodes. The node where a message is published decides everything: which nodes get a
// copy, and which of them serves each queue group. The others deliver what they are told to, and no more.

/** The subscriptions of one kind, with one filter and one queue, that another node or the other end of a leaf link has. */
export interface RemoteInterest extends Subscriber {
  readonly shared: boolean;
  readonly destination: RemoteDestination;
  /**
   * Its node has stopped answering, and may only be paused. Messages are kept for it, but it is no reason to send
   * one, and whatever another subscriber can take in its place goes there.
   */
  readonly silent: boolean;
  /** How many members of the queue group it stands for. */
  weight: number;
}

/** The part of a message's audience that one node is to serve, besides its clients in no queue group. */
export interface Share {
  /** Whether that includes its shared subscriptions in no queue group. */
  readonly shared: boolean;
  /** Whether it includes what its leaves subscribe to in no queue group. */
  readonly leaves: boolean;
  readonly queues: readonly QueueShare[];
}

/** A share, as the node that is to serve it sees it. */
export interface ArrivedShare extends Share {
  /** Which subscriptions in no queue group may have the message, if not all of them. */
  readonly admits: ((subscriber: Subscriber) => boolean) | undefined;
  /** Hears of the subscribers that are congested once they have it, if its sender can wait for them. */
  readonly onCongested: ((endpoint: Endpoint) => void) | undefined;
}

export interface QueueShare {
  readonly queue: string;
  /** Whether the member may be a shared subscription. */
  readonly shared: boolean;
}

/** One account on another node, or one leaf link. It gathers its share of the message being routed. */
export class RemoteDestination implements Share {
  chosen = false;
  shared = false;
  leaves = false;
  readonly queues: QueueShare[] = [];
  readonly #forward: (target: string, message: Message, share: Share) => void;

  /** `forward` must not publish, nor keep the share. */
  constructor(forward: (target: string, message: Message, share: Share) => void) {
    this.#forward = forward;
  }

  dispatch(target: string, message: Message): void {
    try {
      this.#forward(target, message, this);
    } finally {
      this.chosen = this.shared = this.leaves = false;
      while (this.queues.length > 0) this.queues.pop();
    }
  }
}

/** Delivers a message on this node, and gathers the shares of the other nodes and the leaf links. */
export class Fanout {
  readonly ackOwners = new AckOwners();
  readonly #chosen: RemoteDestination[] = [];

  /** For a message that was published on this node, or came by one of its leaf links. */
  deliver(audiences: readonly Audience[], target: string, message: Message, reach: Reach): boolean {
    const { leaf: arrival } = message;
    if (arrival) this.ackOwners.noteArrival(message);
    let taken = false;
    let queued = false;
    for (const { plain, queues } of audiences) {
      if (plain?.deliverToAll(message, reach)) taken = true;
      if (queues) queued = true;
    }
    let picked: RemoteInterest[] | undefined;
    if (queued) {
      const left = arrival && queuesLeft(arrival);
      for (const parts of left?.map((queue) => partsOf(audiences, queue)) ?? queueGroups(audiences)) {
        const outcome = serveGroup(parts, target, message, reach);
        if (outcome === true) taken = true;
        else if (outcome) (picked ??= []).push(outcome);
      }
    }
    // Shares are gathered only now, because a subscription on this node may publish while it is served.
    if (picked) for (const interest of picked) this.#choose(interest);
    this.#choosePlain(audiences, target, message, reach);
    return this.#dispatch(target, message) || taken;
  }

  /** Gives a message that another node has routed to this node's share of its audience. */
  accept(audiences: readonly Audience[], target: string, message: Message, arrival: ArrivedShare): void {
    const { admits, onCongested } = arrival;
    if (message.leaf) this.ackOwners.noteArrival(message);
    for (const { plain } of audiences) {
      // A hub has sent this node a copy of its own, so this one is only for a queue group.
      if (!plain || message.leaf?.isFromHub === true) continue;
      plain.deliverToAll(message, arrival.shared ? "shared" : "clients", admits);
      if (onCongested) reportCongested(plain, onCongested);
    }
    let unserved: Members[][] | undefined;
    for (const { queue, shared } of arrival.queues) {
      const parts = partsOf(audiences, queue);
      if (!deliverToOne(parts, message, shared ? "shared" : "clients")) (unserved ??= []).push(parts);
      if (onCongested) for (const part of parts) reportCongested(part, onCongested);
    }
    if (unserved === undefined && !arrival.leaves) return;

    const mayTake = ({ leaf, queue }: RemoteInterest): boolean =>
      leaf !== undefined && isOwnLeaf(leaf) && mayLeaveBy(leaf, target, message, queue);
    const members = unserved?.flatMap((parts) => takeTurn(parts, mayTake) ?? []) ?? [];
    const others = arrival.leaves
      ? audiences.flatMap(({ plain }) => plain?.remote.filter(mayTake) ?? [])
      : [];
    const served = [...members, ...(admits ? others.filter(admits) : others)];
    for (const interest of served) this.#choose(interest);
    this.#dispatch(target, message);
    if (onCongested) for (const { endpoint } of served) if (endpoint?.congested) onCongested(endpoint);
  }

  #choosePlain(audiences: readonly Audience[], target: string, message: Message, reach: Reach): void {
    const staysOnNode = message.leaf?.isFromHub === true;
    let mayLeave: boolean | undefined;
    for (const { plain } of audiences) {
      if (!plain) continue;
      for (const interest of plain.remote) {
        const { leaf } = interest;
        if (staysOnNode && leaf?.isOwn !== true) continue;
        if (leaf !== undefined) {
          mayLeave ??=
            mayLeaveAtAll(target, reach) && !this.ackOwners.isOwn(target, () => audiences.some(hasElected));
          if (mayLeave && mayLeaveBy(leaf, target, message, "")) this.#choose(interest);
        } else if (
          isRemoteWithin(interest, reach) &&
          (!interest.silent || waitsFor(interest, plain, message))
        )
          this.#choose(interest);
      }
    }
  }

  #choose(interest: RemoteInterest): void {
    const { destination } = interest;
    if (!destination.chosen) this.#chosen.push(destination);
    destination.chosen = true;
    if (interest.queue !== "") destination.queues.push(interest);
    else if (interest.shared) destination.shared = true;
    else if (interest.leaf) destination.leaves = true;
  }

  #dispatch(target: string, message: Message): boolean {
    const any = this.#chosen.length > 0;
    for (let next = this.#chosen.pop(); next; next = this.#chosen.pop()) next.dispatch(target, message);
    return any;
  }
}

/**
 * Whether a message is kept for a silent node. A leader is about to be replaced, so a request is better refused, and
 * its sender tries again. Any other message would be lost with nobody the wiser, unless there is a successor.
 */
function waitsFor(interest: RemoteInterest, { list, remote }: Members, message: Message): boolean {
  if (!interest.elected) return true;
  const hasSuccessor =
    list.some(({ elected }) => elected) || remote.some((each) => each.elected && !each.silent);
  return message.reply === "" && !hasSuccessor;
}

function hasElected({ plain }: Audience): boolean {
  return plain !== undefined && [...plain.list, ...plain.remote].some(({ elected }) => elected);
}

function partsOf(audiences: readonly Audience[], queue: string): Members[] {
  return audiences.map(({ queues }) => queues?.get(queue)).filter((part) => part !== undefined);
}

function reportCongested({ list }: Members, onCongested: (endpoint: Endpoint) => void): void {
  for (const { endpoint } of list) if (endpoint?.congested) onCongested(endpoint);
}

/**
 * Gives the interest to forward to, or else whether a member on this node took it. Those are preferred,
 * except for a consumer's deliveries: all of them start at the stream's leader, and would never leave it.
 * Then come the rest of the cluster, this node's leaf links and the other nodes'. A member on a silent node comes last.
 */
function serveGroup(
  parts: readonly Members[],
  target: string,
  message: Message,
  reach: Reach,
): RemoteInterest | boolean {
  const isInCluster = (interest: RemoteInterest): boolean =>
    !interest.leaf && !interest.silent && isRemoteWithin(interest, reach);
  if (reach === "clients") {
    const remote = takeTurn(parts, isInCluster, true);
    if (remote) return remote;
  }
  if (deliverToOne(parts, message, reach)) return true;
  const mayTake = (interest: RemoteInterest): boolean =>
    interest.leaf
      ? mayLeaveAtAll(target, reach) && mayLeaveBy(interest.leaf, target, message, interest.queue)
      : isRemoteWithin(interest, reach);
  return (
    takeTurn(parts, isInCluster) ??
    takeTurn(parts, (each) => each.leaf?.isOwn === true && mayTake(each)) ??
    takeTurn(parts, (each) => !each.silent && mayTake(each)) ??
    takeTurn(parts, mayTake) ??
    false
  );
}

/** Undefined if there is no such member elsewhere, or the turn falls to a client of this node. */
function takeTurn(
  parts: readonly Members[],
  isCandidate: (interest: RemoteInterest) => boolean,
  withLocal = false,
): RemoteInterest | undefined {
  let size = 0;
  for (const { clients, remote } of parts) {
    if (withLocal) size += clients;
    for (const interest of remote) if (isCandidate(interest)) size += interest.weight;
  }
  const keeper = parts[0];
  if (!keeper || size === 0) return undefined;
  let rest = keeper.clusterTurn++ % size;
  for (const { remote } of parts) {
    for (const interest of remote)
      if (isCandidate(interest) && (rest -= interest.weight) < 0) return interest;
  }
  return undefined;
}

function isRemoteWithin(interest: RemoteInterest, reach: Reach): boolean {
  return reach !== "clients" || !interest.shared;
}

const NOBODY: readonly RemoteInterest[] = [];

/** Subscriptions that share a filter and a queue name. Adding and removing one takes constant time. */
export class Members {
  /** In no lasting order: the last one moves into the place of one that leaves. */
  list: Subscription[] = [];
  /** Oldest first. Most filters never have a second member, and a map would be most of their memory. */
  #positions: Map<Subscription, number> | undefined = undefined;
  #snapshot: readonly Subscription[] | undefined = undefined;
  /** How many of them have an endpoint. */
  clients = 0;
  /** Whose turn it is, in a queue group. */
  turn = 0;
  /** At most two for each other node: its clients, and its shared subscriptions. Leaf links add one each. */
  remote = NOBODY;
  /** Whose turn it is, when those on other nodes are counted. */
  clusterTurn = 0;

  add(subscription: Subscription): boolean {
    if (this.#positionOf(subscription) !== undefined) return false;
    const [first] = this.list;
    // A push would reserve room for sixteen more.
    if (first === undefined) this.list = [subscription];
    else (this.#positions ??= new Map([[first, 0]])).set(subscription, this.list.push(subscription) - 1);
    this.#snapshot = undefined;
    if (subscription.endpoint) this.clients++;
    return true;
  }

  remove(subscription: Subscription): boolean {
    const position = this.#positionOf(subscription);
    if (position === undefined) return false;
    this.#positions?.delete(subscription);
    const last = this.list.pop();
    if (last && last !== subscription) {
      this.list[position] = last;
      this.#positions?.set(last, position);
    }
    if (this.list.length === 0) this.#positions = undefined;
    this.#snapshot = undefined;
    if (subscription.endpoint) this.clients--;
    return true;
  }

  /** Offers it to each, oldest first. One that joins meanwhile is left out, and so is one that leaves. */
  deliverToAll(message: Message, reach: Reach, admits?: (subscription: Subscription) => boolean): boolean {
    const snapshot = (this.#snapshot ??= [...(this.#positions?.keys() ?? this.list)]);
    let taken = false;
    for (const subscription of snapshot) {
      if (this.#snapshot !== snapshot && this.#positionOf(subscription) === undefined) continue;
      if (admits?.(subscription) !== false && offer(subscription, message, reach)) taken = true;
    }
    return taken;
  }

  #positionOf(subscription: Subscription): number | undefined {
    if (this.#positions) return this.#positions.get(subscription);
    return this.list[0] === subscription ? 0 : undefined;
  }
}

/** Everyone who subscribes with one filter. */
export class Audience {
  readonly filter: string;
  plain: Members | undefined = undefined;
  queues: Map<string, Members> | undefined = undefined;

  constructor(filter: string) {
    this.filter = filter;
  }

  get empty(): boolean {
    return !this.plain && !this.queues;
  }

  /** The members of a queue group, or for the empty name those who are in none. */
  members(queue: string): Members | undefined {
    return queue === "" ? this.plain : this.queues?.get(queue);
  }

  allMembers(): Members[] {
    const groups = this.queues ? [...this.queues.values()] : [];
    if (this.plain) groups.push(this.plain);
    return groups;
  }

  add(subscription: Subscription): boolean {
    return this.#open(subscription.queue).add(subscription);
  }

  remove(subscription: Subscription): boolean {
    const members = this.members(subscription.queue);
    if (!members?.remove(subscription)) return false;
    this.#prune(subscription.queue, members);
    return true;
  }

  addRemote(interest: RemoteInterest): void {
    const members = this.#open(interest.queue);
    members.remote = [...members.remote, interest];
  }

  removeRemote(interest: RemoteInterest): void {
    const members = this.#open(interest.queue);
    members.remote = members.remote.filter((other) => other !== interest);
    this.#prune(interest.queue, members);
  }

  #open(queue: string): Members {
    let members = this.members(queue);
    if (!members) {
      members = new Members();
      if (queue === "") this.plain = members;
      else (this.queues ??= new Map()).set(queue, members);
    }
    return members;
  }

  #prune(queue: string, members: Members): void {
    if (members.list.length > 0 || members.remote.length > 0) return;
    if (queue === "") this.plain = undefined;
    else if (this.queues?.delete(queue) && this.queues.size === 0) this.queues = undefined;
  }
}

/** Gives the message to every plain subscription and to one member of each queue group, on this node. */
export function deliver(audiences: readonly Audience[], message: Message, reach: Reach): boolean {
  let taken = false;
  let queued = false;
  for (const audience of audiences) {
    if (audience.plain?.deliverToAll(message, reach)) taken = true;
    if (audience.queues) queued = true;
  }
  if (!queued) return taken;
  for (const parts of queueGroups(audiences)) {
    if (deliverToOne(parts, message, reach)) taken = true;
  }
  return taken;
}

/** A queue group is known by its name alone, so it has a part for each filter that its members use. */
function queueGroups(audiences: readonly Audience[]): Iterable<Members[]> {
  const only = audiences.length === 1 ? audiences[0]?.queues : undefined;
  if (only) {
    const groups = [];
    for (const members of only.values()) groups.push([members]);
    return groups;
  }
  const byName = new Map<string, Members[]>();
  for (const { queues } of audiences) {
    for (const [name, members] of queues ?? []) {
      const parts = byName.get(name);
      if (parts) parts.push(members);
      else byName.set(name, [members]);
    }
  }
  return byName.values();
}

/** Members take turns, and one that declines passes the message to the next. */
function deliverToOne(parts: readonly Members[], message: Message, reach: Reach): boolean {
  const keeper = parts[0];
  if (!keeper) return false;
  let size = 0;
  for (const part of parts) size += part.list.length;
  const first = keeper.turn;
  for (let tried = 0; tried < size; tried++) {
    const position = (first + tried) % size;
    keeper.turn = position + 1;
    const member = memberAt(parts, position);
    if (member && offer(member, message, reach)) return true;
  }
  return false;
}

function memberAt(parts: readonly Members[], position: number): Subscription | undefined {
  let rest = position;
  for (const { list } of parts) {
    if (rest < list.length) return list[rest];
    rest -= list.length;
  }
  return undefined;
}

function offer(subscription: Subscription, message: Message, reach: Reach): boolean {
  if (!isWithin(subscription, reach)) return false;
  if (message.isPrivate === true && !isOfUser(subscription, message.origin?.user)) return false;
  return message.trace ? message.trace.offer(subscription, message) : subscription.deliver(message);
}

function isOfUser({ endpoint }: Subscription, user: string | undefined): boolean {
  return user !== undefined && (endpoint?.user === user || endpoint?.isRelay === true);
}

function isWithin(subscription: Subscription, reach: Reach): boolean {
  if (reach === "all" || subscription.endpoint !== undefined) return true;
  return reach === "shared" && subscription.shared === true;
}
