import { isValidSubject } from "../../subject/syntax.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { ArrivedShare, QueueShare, Share } from "../audience.js";
import type { LeafArrival, Message, Subscriber, Subscription } from "../message.js";

/** Ends the interest with which a link begins. A route's frames of messages are numbered from 0, across its links. */
export interface Resume {
  /** Differs from that of any earlier route between the same runs of the two nodes. */
  readonly routeId: number;
  /** The number of the frame that comes next. */
  readonly next: number;
  /** Frames below this number were given to an earlier link, which may have delivered them. */
  readonly sentEnd: number;
  /** Frames below this number were made before this link. */
  readonly lateEnd: number;
}

export function writeResume({ routeId, next, sentEnd, lateEnd }: Resume): Buffer {
  return new ByteWriter(32).count(routeId).count(next).count(sentEnd).count(lateEnd).view();
}

/** Throws if the frame is malformed. */
export function readResume(frame: Buffer): Resume {
  const reader = new ByteReader(frame);
  const resume = {
    routeId: reader.count(),
    next: reader.count(),
    sentEnd: reader.count(),
    lateEnd: reader.count(),
  };
  if (!Object.values(resume).every(Number.isSafeInteger)) throw new Error("a route resumes at no number");
  return resume;
}

/** As `ByteWriter.text` does, but allocating nothing. */
function writeText(writer: ByteWriter, text: string): void {
  const mark = writer.length;
  const start = writer.count(text.length).skip(text.length);
  const { buffer } = writer;
  let allBits = 0;
  for (let index = 0; index < text.length; index++) allBits |= buffer[start + index] = text.charCodeAt(index);
  if (allBits < 0x80) return;
  writer.length = mark;
  const size = Buffer.byteLength(text);
  const at = writer.count(size).skip(size);
  writer.buffer.write(text, at);
}

/** As `ByteReader.text` does, but allocating only the string. */
function readSizedText(reader: ByteReader): string {
  const start = reader.skip(reader.count());
  return reader.buffer.toString("utf8", start, reader.at);
}

function readBoolean(reader: ByteReader): boolean {
  const byte = reader.byte();
  if (byte > 1) throw new Error(`a flag is ${byte}`);
  return byte === 1;
}

// Forwarded messages. A frame is a run of records:
//   flags, [account], [target], [subject], [reply], [count, (shared, queue)...], [trace], [user], [leaf], header size, size, bytes
// An account, target, subject or user that is left out is that of the record before it in the frame.

const NEW_ACCOUNT = 1;
const NEW_TARGET = 2;
const NEW_SUBJECT = 4;
/** The subject shown is the target. */
const SHOWS_TARGET = 8;
const HAS_REPLY = 16;
const HAS_QUEUES = 32;
const SHARED = 64;
const FROM_SERVER = 128;
const TRACED = 256;
/** A request or a private message names its publisher's user, to a node of format 2 or later. */
const HAS_USER = 512;
const NEW_USER = 1024;
const PRIVATE = 2048;
/** A node of format 1 ignores it. */
const SKIPS_STREAMS = 4096;
const FOR_LEAVES = 8192;
/** It came by a leaf link, whose cluster it names, to a node of format 2 or later. */
const FROM_LEAF = 16_384;
/** That link leads to a hub. */
const FROM_HUB = 32_768;
/** An import has brought it from the account of that link. */
const IMPORTED = 65_536;

const NO_QUEUES: readonly QueueShare[] = [];

export class MessageWriter {
  #account = "";
  #target = "";
  #subject = "";
  #user = "";
  readonly #hasFormat2: boolean;

  constructor(hasFormat2: boolean) {
    this.#hasFormat2 = hasFormat2;
  }

  beginFrame(): void {
    this.#account = this.#target = this.#subject = this.#user = "";
  }

  write(
    writer: ByteWriter,
    account: string,
    target: string,
    message: Message,
    share: Share,
    trace?: string,
  ): void {
    const flags = this.#flagsOf(account, target, message, share) | (trace === undefined ? 0 : TRACED);
    writer.count(flags);
    if (flags & NEW_ACCOUNT) writeText(writer, (this.#account = account));
    if (flags & NEW_TARGET) writeText(writer, (this.#target = target));
    if (flags & NEW_SUBJECT) writeText(writer, (this.#subject = message.subject));
    if (flags & HAS_REPLY) writeText(writer, message.reply);
    if (flags & HAS_QUEUES) {
      writer.count(share.queues.length);
      for (const { shared, queue } of share.queues) writeText(writer.byte(shared ? 1 : 0), queue);
    }
    if (trace !== undefined) writeText(writer, trace);
    if (flags & NEW_USER) writeText(writer, (this.#user = message.origin?.user ?? ""));
    if (flags & FROM_LEAF) writeText(writer, message.leaf?.cluster ?? "");
    writer.count(message.headerBytes).bytes(message.bytes, message.start, message.end);
  }

  #flagsOf(account: string, target: string, message: Message, share: Share): number {
    let flags = 0;
    if (account !== this.#account) flags |= NEW_ACCOUNT;
    if (target !== this.#target) flags |= NEW_TARGET;
    if (message.subject === target) flags |= SHOWS_TARGET;
    else if (message.subject !== this.#subject) flags |= NEW_SUBJECT;
    if (message.reply !== "") flags |= HAS_REPLY;
    if (share.queues.length > 0) flags |= HAS_QUEUES;
    if (share.shared) flags |= SHARED;
    if (share.leaves) flags |= FOR_LEAVES;
    if (message.leaf && this.#hasFormat2) flags |= arrivalFlags(message.leaf);
    if (message.skipsStreams) flags |= SKIPS_STREAMS;
    if (!message.origin || message.origin.isServer) flags |= FROM_SERVER;
    const user = message.reply !== "" || message.isPrivate ? message.origin?.user : undefined;
    if (user === undefined || !this.#hasFormat2) return flags;
    return flags | HAS_USER | (user === this.#user ? 0 : NEW_USER) | (message.isPrivate ? PRIVATE : 0);
  }
}

/** Steps through a frame. Its fields, and its one message, are those of the record read last. */
export class MessageReader implements ArrivedShare {
  readonly message: Message;
  account = "";
  target = "";
  shared = false;
  leaves = false;
  queues = NO_QUEUES;
  /** Whether the other server made it, rather than one of its clients. */
  fromServer = false;
  /** What the other node said of the message's trace, if it has one. */
  trace: string | undefined = undefined;
  /** Who published it, if the other node said. */
  user: string | undefined = undefined;
  isPrivate = false;
  skipsStreams = false;
  leaf: LeafArrival | undefined = undefined;
  admits: ArrivedShare["admits"] = undefined;
  onCongested: ArrivedShare["onCongested"] = undefined;
  readonly #reader: ByteReader;
  #user = "";
  #subject = "";

  constructor(bytes: Buffer) {
    this.#reader = new ByteReader(bytes);
    this.message = { subject: "", reply: "", bytes, start: 0, end: 0, headerBytes: 0, origin: undefined };
  }

  /** False at the end of the frame. Throws if the record is malformed. */
  next(): boolean {
    const reader = this.#reader;
    if (reader.done) return false;
    const { message } = this;
    const flags = reader.count();
    if (flags & NEW_ACCOUNT) this.account = readSizedText(reader);
    if (flags & NEW_TARGET) this.target = readSizedText(reader);
    if (flags & NEW_SUBJECT) this.#subject = readSizedText(reader);
    message.subject = flags & SHOWS_TARGET ? this.target : this.#subject;
    message.reply = flags & HAS_REPLY ? readSizedText(reader) : "";
    this.queues = flags & HAS_QUEUES ? readQueues(reader) : NO_QUEUES;
    this.trace = flags & TRACED ? readSizedText(reader) : undefined;
    if (flags & NEW_USER) this.#user = readSizedText(reader);
    this.user = flags & HAS_USER ? this.#user : undefined;
    this.leaf = flags & FROM_LEAF ? readArrival(reader, flags) : undefined;
    this.leaves = (flags & FOR_LEAVES) !== 0;
    this.isPrivate = (flags & PRIVATE) !== 0;
    this.skipsStreams = (flags & SKIPS_STREAMS) !== 0;
    this.shared = (flags & SHARED) !== 0;
    this.fromServer = (flags & FROM_SERVER) !== 0;
    message.headerBytes = reader.count();
    message.start = reader.skip(reader.count());
    message.end = reader.at;
    if (this.account === "") throw new Error("a message names no account");
    if (message.headerBytes <= message.end - message.start) return true;
    throw new Error("a message is shorter than its headers");
  }
}

function arrivalFlags({ isFromHub, redirect }: LeafArrival): number {
  return FROM_LEAF | (isFromHub ? FROM_HUB : 0) | (redirect === "imported" ? IMPORTED : 0);
}

/** The node that the message entered by has chosen the queue groups already. */
function readArrival(reader: ByteReader, flags: number): LeafArrival {
  const [isFromHub, redirect] = [(flags & FROM_HUB) !== 0, flags & IMPORTED ? "imported" : "none"] as const;
  return { cluster: readSizedText(reader), isFromHub, queues: [], redirect, isChosen: true };
}

function readQueues(reader: ByteReader): QueueShare[] {
  const queues = [];
  for (let left = reader.count(); left > 0; left--) {
    queues.push({ shared: readBoolean(reader), queue: readSizedText(reader) });
  }
  return queues;
}

// What nodes tell each other of their subscriptions. A frame is a run of records:
//   kind (a byte: 0 for clients, 1 for shared, 2 for shared and elected, 3 for a leaf), weight, account, subject, queue, [leaf]

/** Far above the members that one node can hold, and low enough that weights add up exactly. Leaves may claim more. */
export const INTEREST_WEIGHT_MAX = 2 ** 32;
const CLIENTS = 0;
const BY_SERVER = 1;
const ELECTED = 2;
const BY_LEAF = 3;

export interface Interest {
  readonly account: string;
  readonly subject: string;
  readonly queue: string;
  /** Whether it is of the server's shared subscriptions rather than of clients'. */
  readonly shared: boolean;
  /** The cluster of the leaf that has the subscriptions, unless they are the node's own. */
  readonly leafCluster?: string | undefined;
  /** Whether every subscription that it stands for is `elected`. */
  elected: boolean;
  /** How many subscriptions there are, which is kept up to date only for a queue group. 0 withdraws it. */
  weight: number;
}

/** Unique within an account, since a subject has no blank, nor has the queue of a leaf. */
export function keyOf({ shared, subject, queue, leafCluster }: Omit<Interest, "account">): string {
  return leafCluster === undefined
    ? `${shared ? "s" : "c"}${subject} ${queue}`
    : `l${subject} ${queue} ${leafCluster}`;
}

/** A pull never waits for a link, since its client's node ends it when the link goes down. */
export function isForPulls({ subject, elected }: Pick<Subscription, "subject" | "elected">): boolean {
  return elected === true && subject.startsWith("$JS.API.");
}

/** Counts one account's subscriptions on this node, and those of its leaves. */
export class LocalInterest {
  readonly #account: string;
  readonly #byKey = new Map<string, Interest & { electedCount: number }>();

  constructor(account: string) {
    this.#account = account;
  }

  all(): Iterable<Interest> {
    return this.#byKey.values();
  }

  /** Gives what other nodes have to be told, if anything. */
  count(
    { subject, queue, endpoint, shared, elected, leaf }: Subscriber,
    change: number,
  ): Interest | undefined {
    if (!endpoint && !shared) return undefined;
    const fresh = {
      account: this.#account,
      subject,
      queue,
      shared: !endpoint,
      leafCluster: leaf?.cluster,
      weight: 0,
      elected: false,
      electedCount: 0,
    };
    const key = keyOf(fresh);
    const interest = this.#byKey.get(key) ?? fresh;
    const wasElected = interest.elected;
    interest.weight += change;
    if (elected) interest.electedCount += change;
    interest.elected = interest.shared && interest.electedCount === interest.weight;
    if (interest.weight === 0) this.#byKey.delete(key);
    else if (interest === fresh) this.#byKey.set(key, interest);
    else if (interest.elected !== wasElected) return interest;
    // One more client may be one that has come back, which a consumer in stream order must hear of.
    else if (queue === "" && (change < 0 || !endpoint)) return undefined;
    return interest;
  }
}

/** A peer that is not `resumable` does not know the third kind, and must not be given the fourth. */
export function writeInterest(writer: ByteWriter, interest: Interest, resumable = true): void {
  const sharedKind = interest.elected && resumable ? ELECTED : BY_SERVER;
  const clientKind = interest.leafCluster === undefined ? CLIENTS : BY_LEAF;
  writer.byte(interest.shared ? sharedKind : clientKind).count(interest.weight);
  writeText(writer, interest.account);
  writeText(writer, interest.subject);
  writeText(writer, interest.queue);
  if (interest.leafCluster !== undefined) writeText(writer, interest.leafCluster);
}

/** Throws if the record is malformed. */
export function readInterest(reader: ByteReader): Interest {
  const kind = reader.byte();
  if (kind > BY_LEAF) throw new Error(`no interest has the kind ${kind}`);
  const [shared, elected] = [kind === BY_SERVER || kind === ELECTED, kind === ELECTED];
  const weight = reader.count();
  const interest = {
    account: reader.text(),
    subject: reader.text(),
    queue: reader.text(),
    leafCluster: kind === BY_LEAF ? reader.text() : undefined,
    shared,
    elected,
    weight,
  };
  if (!Number.isInteger(weight) || weight > INTEREST_WEIGHT_MAX)
    throw new Error(`interest has a weight of ${weight}`);
  if (!isValidSubject(interest.subject)) throw new Error("interest has an invalid subject");
  return interest;
}
