// Routing across leaf links. What the other end of a link subscribes to is remote interest, as another node's is.
//
// The two ends route differently, as nats-server's do. A hub's cluster shares its leaves: their interest spreads to
// every node, and the node that a message enters by forwards it to the others. In a leaf's cluster each node has a link
// of its own, so a hub's interest and messages stay on the node that the link ends at.
import type { LeafArrival, LeafEnd, Message, Reach, Subscriber } from "./message.js";
import { isCommand } from "./reserved.js";

export const ACK_PREFIX = "$JS.ACK.";
const NO_QUEUES: readonly string[] = [];
/** Of the consumers of either kind that an account remembers. One more takes the place of the oldest. */
const CONSUMERS_KNOWN_MAX = 16_384;

/**
 * Each link, of whatever account, has interest in this in the global account for as long as it lasts, which tells every
 * node when it comes and goes. Nobody may publish there.
 */
export function presenceSubject(cluster: string): string {
  return `_GR_.link.${Buffer.from(cluster).toString("base64url")}`;
}

/** Whether it is a link of this node to a leaf. */
export function isOwnLeaf(end: LeafEnd | undefined): boolean {
  return end !== undefined && end.isOwn && !end.isHub;
}

/** Whether a message may leave by this link, or be forwarded to another node for it. */
export function mayLeaveBy(end: LeafEnd, target: string, message: Message, queue: string): boolean {
  const { leaf: arrival } = message;
  if (arrival !== undefined) {
    // In another account it is a new message, which the site that it came from has not had there.
    if (arrival.cluster === end.cluster && arrival.redirect !== "imported") return false;
    // Two hubs are not told of each other's interest, so only a mapping or an import leads from one to the other.
    if (arrival.isFromHub && end.isHub && (arrival.redirect === "none" || !arrival.isChosen)) return false;
  }
  return end.accepts(target, message, queue);
}

/** The other end cannot tell a reply or a delivery from a client's request, so none may be aimed at its API. */
export function mayLeaveAtAll(target: string, reach: Reach): boolean {
  return reach !== "clients" || !isCommand(target);
}

/** The only queue groups that are to be served, or undefined for all. The other end chose by the name that it sent. */
export function queuesLeft({ redirect, queues, isChosen }: LeafArrival): readonly string[] | undefined {
  if (redirect === "none") return queues;
  return isChosen ? undefined : NO_QUEUES;
}

export function afterMapping(arrival: LeafArrival): LeafArrival {
  return arrival.redirect === "none" ? { ...arrival, redirect: "mapped" } : arrival;
}

export function afterImport(arrival: LeafArrival): LeafArrival {
  return { ...arrival, redirect: "imported" };
}

/** For a message of which no other node has a copy, or has one no longer. It goes wherever a client's would. */
export function asOnlyCopy(arrival: LeafArrival): LeafArrival {
  return { ...afterImport(arrival), isFromHub: false, isChosen: true };
}

/**
 * Whose consumer an ack is for. An ack subject names no site, and the sites of a fleet use the same names, so an ack for
 * one of this site's consumers crosses a link only if a namesake has delivered by one.
 */
export class AckOwners {
  readonly #foreign = new Set<string>();
  /** This site's consumers that have been deleted or have lost their leader, whose acks may still come. */
  readonly #former = new Set<string>();
  #lastForeign = " ";

  /** For a message that came by a link. */
  noteArrival({ reply }: Message): void {
    if (reply.startsWith(this.#lastForeign) || !reply.startsWith(ACK_PREFIX)) return;
    remember(this.#foreign, (this.#lastForeign = consumerPrefixOf(reply)));
  }

  noteRemoval({ subject, elected }: Subscriber): void {
    if (elected === true && subject.startsWith(ACK_PREFIX)) remember(this.#former, consumerPrefixOf(subject));
  }

  /** `isServed` says whether a consumer's leader in this cluster subscribes to it. */
  isOwn(target: string, isServed: () => boolean): boolean {
    if (!target.startsWith(ACK_PREFIX)) return false;
    const prefix = consumerPrefixOf(target);
    return !this.#foreign.has(prefix) && (this.#former.has(prefix) || isServed());
  }
}

function remember(prefixes: Set<string>, prefix: string): void {
  prefixes.delete(prefix);
  if (prefixes.size >= CONSUMERS_KNOWN_MAX) prefixes.delete(prefixes.values().next().value!);
  prefixes.add(prefix);
}

function consumerPrefixOf(ackSubject: string): string {
  return `${ackSubject.split(".", 4).join(".")}.`;
}
