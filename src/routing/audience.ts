import type { Message, Reach, Subscription } from "./message.js";
import type { RemoteInterest } from "./remote.js";

const NOBODY: readonly RemoteInterest[] = [];

/** Subscriptions that share a filter and a queue name. Adding and removing one takes constant time. */
export class Members {
  /** In no lasting order: the last one moves into the place of one that leaves. */
  readonly list: Subscription[] = [];
  readonly #positions = new Map<Subscription, number>();
  #snapshot: readonly Subscription[] | undefined = undefined;
  /** How many of them have an endpoint. */
  clients = 0;
  /** Whose turn it is, in a queue group. */
  turn = 0;
  /** At most two for each other node: its clients, and its shared subscriptions. */
  remote = NOBODY;
  /** Whose turn it is, when those on other nodes are counted. */
  clusterTurn = 0;

  add(subscription: Subscription): boolean {
    if (this.#positions.has(subscription)) return false;
    this.#positions.set(subscription, this.list.push(subscription) - 1);
    this.#snapshot = undefined;
    if (subscription.endpoint) this.clients++;
    return true;
  }

  remove(subscription: Subscription): boolean {
    const position = this.#positions.get(subscription);
    if (position === undefined) return false;
    this.#positions.delete(subscription);
    const last = this.list.pop();
    if (last && last !== subscription) {
      this.list[position] = last;
      this.#positions.set(last, position);
    }
    this.#snapshot = undefined;
    if (subscription.endpoint) this.clients--;
    return true;
  }

  /** Offers it to each, oldest first. One that joins meanwhile is left out, and so is one that leaves. */
  deliverToAll(message: Message, reach: Reach, admits?: (subscription: Subscription) => boolean): boolean {
    const snapshot = (this.#snapshot ??= [...this.#positions.keys()]);
    let taken = false;
    for (const subscription of snapshot) {
      if (this.#snapshot !== snapshot && !this.#positions.has(subscription)) continue;
      if (admits?.(subscription) !== false && offer(subscription, message, reach)) taken = true;
    }
    return taken;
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
export function queueGroups(audiences: readonly Audience[]): Iterable<Members[]> {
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
export function deliverToOne(parts: readonly Members[], message: Message, reach: Reach): boolean {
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
