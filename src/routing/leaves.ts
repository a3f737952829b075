// Routing across leaf links. What the other end of a link subscribes to is remote interest, as another node's is.
//
// The two ends route differently, as nats-server's do. A hub's cluster shares its leaves: their interest spreads to
// every node, and the node that a message enters by forwards it to the others. In a leaf's cluster each node has a link
// of its own, so a hub's interest and messages stay on the node that the link ends at.
import type { LeafArrival, LeafEnd, Message, Reach } from "./message.js";
import { isCommand } from "./reserved.js";

export const ACK_PREFIX = "$JS.ACK.";
const NO_QUEUES: readonly string[] = [];
/** Past this, the consumers that deliver across links are learned afresh. */
const FOREIGN_CONSUMERS_MAX = 65_536;

/** Each link has interest in this for as long as it lasts, which tells every node when it ends. Nobody may publish there. */
export function presenceSubject(cluster: string): string {
  return `_GR_.link.${Buffer.from(cluster).toString("base64url")}`;
}

/** Whether a message may leave by this link, or be forwarded to another node for it. */
export function mayLeaveBy(end: LeafEnd, target: string, message: Message, queue: string): boolean {
  const { leaf: arrival } = message;
  if (arrival !== undefined) {
    if (arrival.cluster === end.cluster) return false;
    // Two hubs are not told of each other's interest, so only a mapping or an import leads from one to the other.
    if (arrival.isFromHub && end.isHub && arrival.queues !== undefined) return false;
  }
  return end.accepts?.(target, message, queue) ?? true;
}

/** The other end cannot tell a reply or a delivery from a client's request, so none may be aimed at its API. */
export function mayLeaveAtAll(target: string, message: Message, reach: Reach): boolean {
  return message.isPrivate !== true && (reach !== "clients" || !isCommand(target));
}

/** For a message that a mapping or an import has renamed. The other end chose queue groups by its old name. */
export function afterBorder(arrival: LeafArrival): LeafArrival {
  return { ...arrival, queues: arrival.isChosen ? undefined : NO_QUEUES };
}

/** For a request to another account, or its response. It is a new message there, so it may go back where it came from. */
export function afterService(arrival: LeafArrival): LeafArrival {
  return { ...afterBorder(arrival), cluster: "" };
}

/**
 * The consumers whose deliveries have come by a link. An ack subject names no site, and the sites of a fleet use the same
 * names, so an ack for one of this site's consumers crosses a link only if it may be meant for such a namesake.
 */
export class ForeignConsumers {
  readonly #prefixes = new Set<string>();
  #lastPrefix = " ";

  note({ reply }: Message): void {
    if (reply.startsWith(this.#lastPrefix) || !reply.startsWith(ACK_PREFIX)) return;
    if (this.#prefixes.size >= FOREIGN_CONSUMERS_MAX) this.#prefixes.clear();
    this.#prefixes.add((this.#lastPrefix = consumerPrefixOf(reply)));
  }

  has(ackSubject: string): boolean {
    return this.#prefixes.has(consumerPrefixOf(ackSubject));
  }
}

function consumerPrefixOf(ackSubject: string): string {
  return `${ackSubject.split(".", 4).join(".")}.`;
}
