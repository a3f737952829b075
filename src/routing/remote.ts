// Routing among several nodes. The node where a message is published decides everything: which nodes get a
// copy, and which of them serves each queue group. The others deliver what they are told to, and no more.
import { type Audience, deliverToOne, type Members, queueGroups } from "./audience.js";
import type { Endpoint, Message, Reach, Subscriber, Subscription } from "./message.js";

/** Another node's subscriptions of one kind, with one filter and one queue. */
export interface RemoteInterest extends Subscriber {
  readonly shared: boolean;
  readonly destination: Destination;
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
  readonly queues: readonly QueueShare[];
}

/** A share, as the node that is to serve it sees it. */
export interface ArrivedShare extends Share {
  /** Which subscriptions in no queue group may have the message, if not all of them. */
  readonly admits: ((subscription: Subscription) => boolean) | undefined;
  /** Hears of the subscribers that are congested once they have it, if its sender can wait for them. */
  readonly onCongested: ((endpoint: Endpoint) => void) | undefined;
}

export interface QueueShare {
  readonly queue: string;
  /** Whether the member may be a shared subscription. */
  readonly shared: boolean;
}

/** One account on another node. It gathers that node's share of the message being routed. */
export class Destination implements Share {
  chosen = false;
  shared = false;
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
      this.chosen = this.shared = false;
      while (this.queues.length > 0) this.queues.pop();
    }
  }
}

/** Delivers a message that was published on this node, here and elsewhere. */
export class Fanout {
  readonly #chosen: Destination[] = [];

  deliver(audiences: readonly Audience[], target: string, message: Message, reach: Reach): boolean {
    let taken = false;
    let queued = false;
    for (const { plain, queues } of audiences) {
      if (plain?.deliverToAll(message, reach)) taken = true;
      if (queues) queued = true;
    }
    let picked: RemoteInterest[] | undefined;
    if (queued) {
      for (const parts of queueGroups(audiences)) {
        const outcome = serveGroup(parts, message, reach);
        if (outcome === true) taken = true;
        else if (outcome) (picked ??= []).push(outcome);
      }
    }
    // Shares are gathered only now, because a subscription on this node may publish while it is served.
    if (picked) for (const interest of picked) this.#choose(interest);
    for (const { plain } of audiences) {
      if (!plain) continue;
      for (const interest of plain.remote) {
        if (isWithin(interest, reach) && (!interest.silent || waitsFor(interest, plain, message)))
          this.#choose(interest);
      }
    }
    return this.#dispatch(target, message) || taken;
  }

  #choose(interest: RemoteInterest): void {
    const { destination } = interest;
    if (!destination.chosen) this.#chosen.push(destination);
    destination.chosen = true;
    if (interest.queue !== "") destination.queues.push(interest);
    else if (interest.shared) destination.shared = true;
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

/** Gives the message to this node's share of its audience. */
export function deliverForwarded(
  audiences: readonly Audience[],
  message: Message,
  arrival: ArrivedShare,
): void {
  const { admits, onCongested } = arrival;
  for (const { plain } of audiences) {
    if (!plain) continue;
    plain.deliverToAll(message, arrival.shared ? "shared" : "clients", admits);
    if (onCongested) reportCongested(plain, onCongested);
  }
  for (const { queue, shared } of arrival.queues) {
    const parts = audiences.map(({ queues }) => queues?.get(queue)).filter((part) => part !== undefined);
    deliverToOne(parts, message, shared ? "shared" : "clients");
    if (onCongested) for (const part of parts) reportCongested(part, onCongested);
  }
}

function reportCongested({ list }: Members, onCongested: (endpoint: Endpoint) => void): void {
  for (const { endpoint } of list) if (endpoint?.congested) onCongested(endpoint);
}

/**
 * Gives the interest to forward to, or else whether a member on this node took it. Those are preferred,
 * except for a consumer's deliveries: all of them start at the stream's leader, and would never leave it.
 * A member on a silent node comes last.
 */
function serveGroup(parts: readonly Members[], message: Message, reach: Reach): RemoteInterest | boolean {
  if (reach === "clients") {
    const remote = takeTurn(parts, reach, true);
    if (remote) return remote;
  }
  if (deliverToOne(parts, message, reach)) return true;
  return takeTurn(parts, reach, false) ?? takeTurn(parts, reach, false, true) ?? false;
}

/** Undefined if there is no member on another node, or the turn falls to a client of this one. */
function takeTurn(
  parts: readonly Members[],
  reach: Reach,
  withLocal: boolean,
  silent = false,
): RemoteInterest | undefined {
  let size = 0;
  for (const { clients, remote } of parts) {
    if (withLocal) size += clients;
    for (const interest of remote)
      if (interest.silent === silent && isWithin(interest, reach)) size += interest.weight;
  }
  const keeper = parts[0];
  if (!keeper || size === 0) return undefined;
  let rest = keeper.clusterTurn++ % size;
  for (const { remote } of parts) {
    for (const interest of remote) {
      if (interest.silent === silent && isWithin(interest, reach) && (rest -= interest.weight) < 0)
        return interest;
    }
  }
  return undefined;
}

function isWithin(interest: RemoteInterest, reach: Reach): boolean {
  return reach !== "clients" || !interest.shared;
}
