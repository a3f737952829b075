import type { Permissions } from "../auth/permissions.js";
import { tokenCount } from "../subject/syntax.js";
import type { ByteWriter } from "../support/bytes.js";
import type { Content } from "../support/headers.js";

/**
 * A message on its way through the server. Its sender reuses the object and its bytes, so both hold only
 * until the call returns: copy what has to last.
 */
export interface Message {
  subject: string;
  /** Empty when there is none. */
  reply: string;
  /** The header block, if any, and then the payload lie in `bytes` from `start` to `end`. */
  bytes: Buffer;
  start: number;
  end: number;
  /** The length of the header block, from `NATS/1.0` through its blank line; 0 when there is none. */
  headerBytes: number;
  /** The connection that published it, or the link it came by; undefined when the server did. */
  origin: Endpoint | undefined;
  /** Only connections of the user who published it may get it. */
  isPrivate?: boolean | undefined;
  /** No stream may capture it. */
  skipsStreams?: boolean | undefined;
  /** Only on a copy of a message that is being traced. */
  trace?: Trace | undefined;
  /** Only on a message that came by a leaf link, of this node or another. */
  leaf?: LeafArrival | undefined;
}

/** How a message came by a leaf link, which limits where it may go. */
export interface LeafArrival {
  /** That of the link's `LeafEnd`. No link with the same one is sent the message back. */
  readonly cluster: string;
  /** The hub sends each node of this cluster a copy of its own. */
  readonly isFromHub: boolean;
  /** The queue groups that the other end has left to this one. */
  readonly queues: readonly string[];
  /** What has led it elsewhere since, at an account's border. */
  readonly redirect: "none" | "mapped" | "imported";
  /** Of the copies that this cluster's nodes get, this is the one for what has to be done just once. */
  readonly isChosen: boolean;
}

/** The server at the other end of a leaf link. */
export interface LeafEnd {
  /** The same for every link to one leaf's cluster, and never empty. Each link to a hub has its own. */
  readonly cluster: string;
  readonly isHub: boolean;
  /** The link ends at this node. */
  readonly isOwn: boolean;
  /** Whether the link would carry the message. Another node's is taken to. */
  accepts(target: string, message: Message, queue: string): boolean;
}

/** Records where a message goes. */
export interface Trace {
  /** Nobody is to get the message. */
  readonly only: boolean;
  note(event: object): void;
  /** In place of the subscription's `deliver`. */
  offer(subscription: Subscription, message: Message): boolean;
  /** Gives what the other node needs to carry on with the trace. */
  handOver(peerName: string): string;
}

/** A connection, as far as its messages' senders and receivers may act on it. */
export interface Endpoint {
  /** Who is logged in on it. Undefined if no user is named, or if the node that it is on has not said. */
  readonly user?: string | undefined;
  /** Only for a NATS client of this node. */
  readonly permissions?: Permissions | undefined;
  /** It stands for a part of the server that sends to clients, and waits for them as a consumer does. */
  readonly isServer?: true;
  /** It passes what it is sent on to a requester, so a private message is judged there. */
  readonly isRelay?: true;
  /** Whether so much is queued for it that a sender who can wait should. */
  readonly congested: boolean;
  /** Calls back once, when it is no longer congested or has closed. */
  whenDrained(callback: () => void): void;
  /** Stops reading from it until the returned function is called. Holds may overlap. */
  holdReads(): () => void;
}

/** A subscription on this node, or what another node has told of its own. */
export interface Subscriber {
  /** May hold wildcards. */
  readonly subject: string;
  /** Empty when it is in no queue group. */
  readonly queue: string;
  /** Undefined for the server's own subscriptions. */
  readonly endpoint: Endpoint | undefined;
  /** Makes one of the server's own subscriptions reachable from other nodes. It must not change. */
  readonly shared?: boolean;
  /** Marks a shared subscription of a leader, which another node may come to hold instead. It must not change. */
  readonly elected?: boolean;
  /** Only for what the other end of a leaf link subscribes to. */
  readonly leaf?: LeafEnd | undefined;
}

export interface Subscription extends Subscriber {
  /** The stream that it captures for, which a trace shows. */
  readonly stream?: string;
  /** False when it declines the message, which then goes to another member of its queue group. */
  deliver(message: Message): boolean;
  /**
   * As `deliver`, with the reply subject in bytes, which spares making it a string and encoding that. It does no more than
   * write to a connection, and declines whenever there would be more to do.
   */
  deliverStored?(message: Content, reply: ByteWriter): boolean;
}

/** Who may get a message: clients alone, the server's shared subscriptions too, or all of the server's. */
export type Reach = "clients" | "shared" | "all";

/** Who made a request, and its subject in the account that serves it. */
export interface Requester {
  /** Empty if no user is named. */
  readonly user: string;
  readonly subject: string;
}

export type IsRevoked = (requester: Requester) => boolean;
export type RevocationWatcher = (isRevoked: IsRevoked) => void;

/** The message is all of `bytes`. */
export function messageOf(subject: string, bytes: Buffer, reply = "", origin?: Endpoint): Message {
  return { subject, reply, bytes, start: 0, end: bytes.length, headerBytes: 0, origin };
}

/** Stands for a connection inside the server, which never falls behind. */
export function innerEndpoint(): Endpoint {
  return { congested: false, whenDrained: (callback) => callback(), holdReads: () => () => {} };
}

export function requesterOf({ origin, subject }: Message): Requester {
  return { user: origin?.user ?? "", subject };
}

/** A subscription's objects at its client and in the router. Each token that no other subscription shares is a node of the trie. */
export function subscriptionBytes(subject: string, queue: string, sid = ""): number {
  const textBytes = 2 * (subject.length + queue.length + sid.length);
  return 800 + 150 * tokenCount(subject) + (queue === "" ? 0 : 400) + textBytes;
}
