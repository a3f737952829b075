import type { Mesh, Peer } from "../../mesh/mesh.js";
import type { Allocation, Budget } from "../../platform/budget.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import { ByteWriter } from "../../support/bytes.js";
import type { Endpoint, Message, Subscriber } from "../message.js";
import type { Share } from "../audience.js";
import { SendWindow } from "./flow.js";
import {
  type Interest,
  INTEREST_WEIGHT_MAX,
  type LocalInterest,
  MessageWriter,
  writeInterest,
  writeResume,
} from "./wire.js";

const MIB = 1024 * 1024;
/** A frame leaves once it is this large, so that the link's congestion shows within a turn. */
const FRAME_BYTES = 32 * 1024;
/** Frames are cut from a slab one after another, so that a small one costs no buffer of its own. */
const SLAB_BYTES = 128 * 1024;
/** For each read from a publisher, as for a slow subscriber: a hold also delays its acks and pongs. */
export const ROUTE_STALL_MS_MAX = 10;
/** Many publishers together can outrun brief holds. From this part of the backlog's limit they are held longer, or the lane would overflow. */
const LONG_STALL_SHARE = 4 / 7;
const LONG_STALL_MS_MAX = 1000;
/** What is kept for a peer without a link. It has to fit the core lane of the next one. */
export const BACKLOG_BYTES_MAX = 224 * MIB;
const BACKLOG_BUDGET_DIVISOR = 8;
/** About what a frame takes in memory beside its bytes, which matters when each has one small message. */
const FRAME_OVERHEAD_BYTES = 192;
/**
 * Publishers are slowed for a peer without a link only from this part of that, and only for as long as nats-server would
 * slow them before it gave the route up. They have other subscribers, and the peer may never come back.
 */
const BACKLOG_STALL_SHARE = 1 / 7;
const BACKLOG_STALL_PERIOD_MS = 30_000;

export interface OutboundOptions {
  readonly clock: Clock;
  readonly budget: Budget;
  readonly logger: Logger;
  readonly mesh: Mesh;
  readonly peerName: string;
  readonly routeId: number;
  /** The backlog has been dropped, and nothing more should be routed to the peer until it has a link. */
  readonly onOverflow: () => void;
}

/**
 * What goes to one peer: interest and messages, in the order they arose, gathered until the turn ends. While the
 * peer has no link its messages are kept, behind those that the last link may not have delivered.
 */
export class Outbound {
  readonly #options: OutboundOptions;
  readonly #clock: Clock;
  readonly #messages: MessageWriter;
  #link: { readonly peer: Peer; readonly window: SendWindow } | undefined = undefined;
  #backlog: (readonly Buffer[])[] = [];
  readonly #backlogMemory: Allocation;
  readonly #backlogBytesMax: number;
  /** The number of the backlog's first frame, or of the link's first while there is one. */
  #first = 0;
  /** Frames below this number have been given to a link. */
  #sentEnd = 0;
  #lastFrameAtMs = -Infinity;
  /** When the last link that went down had last brought anything. */
  #heardAtMs = 0;
  /** Senders that wait to learn whether the peer is back or silent. */
  readonly #awaitingLink: (() => void)[] = [];
  /** Each held publisher, and how to let it go. */
  readonly #stalled = new Map<Endpoint, () => void>();
  #stallTimer: Timer | undefined = undefined;
  #awaitingDrain = false;
  #slab = new ByteWriter(SLAB_BYTES);
  #frameStart = 0;
  #topic: "interest" | "messages" = "interest";
  #flushDue = false;
  #hasNewInterest = false;
  #closed = false;

  constructor(options: OutboundOptions, peer: Peer) {
    this.#messages = new MessageWriter(peer.profile.format >= 2);
    this.#options = options;
    this.#clock = options.clock;
    this.#backlogMemory = options.budget.allocation("routes");
    this.#backlogBytesMax = options.budget.share(BACKLOG_BUDGET_DIVISOR, BACKLOG_BYTES_MAX);
  }

  /** A peer that fell silent after its last message was made is taken to have it. */
  get mayOweMessages(): boolean {
    if (this.#link) return this.#lastFrameAtMs > -Infinity;
    return this.#backlog.length > 0 && this.#lastFrameAtMs >= this.#heardAtMs;
  }

  /** Interest goes first, so that a late request finds its reply subject known. */
  open(peer: Peer, interests: readonly LocalInterest[]): void {
    const { mesh, routeId } = this.#options;
    this.flush();
    this.#link = { peer, window: new SendWindow(this.#clock, peer) };
    for (const local of interests) for (const interest of local.all()) this.addInterest(interest);
    this.flush();
    const lateEnd = this.#first + this.#backlog.length;
    const resume = { routeId, next: this.#first, sentEnd: this.#sentEnd, lateEnd };
    if (peer.resumable) mesh.send(peer.name, "resume", [writeResume(resume)]);
    for (const parts of this.#backlog) mesh.send(peer.name, "messages", parts);
    this.#clearBacklog();
    this.wakeSenders();
  }

  /** The link has gone down. */
  suspend(peer: Peer): void {
    const { confirmedCount, frames } = peer.unconfirmed();
    this.#link?.window.close();
    this.#link = undefined;
    this.#heardAtMs = peer.heardAtMs;
    this.#first += confirmedCount;
    this.#sentEnd = this.#first + frames.length;
    for (const parts of frames) this.#keep(parts);
    this.flush();
  }

  /** Throws if the frame is malformed. */
  onFlow(frame: Buffer): void {
    this.#link?.window.onFrame(frame);
  }

  /** Whether a sender who can wait should, before it sends to these clients of the peer. */
  isCongested(account: string, interest: Subscriber): boolean {
    return this.#link?.window.isClosedTo(account, interest) ?? !this.#closed;
  }

  whenDrained(account: string, interest: Subscriber, callback: () => void): void {
    if (this.#link) this.#link.window.whenOpenTo(account, interest, callback);
    else if (this.#closed) this.#clock.defer(callback);
    else this.#awaitingLink.push(callback);
  }

  wakeSenders(): void {
    for (const callback of this.#awaitingLink.splice(0)) this.#clock.defer(callback);
  }

  addInterest(interest: Interest): void {
    if (!this.#link || (interest.leafCluster !== undefined && !this.#link.peer.resumable)) return;
    this.#hasNewInterest ||= interest.weight > 0;
    this.#begin("interest");
    const told =
      interest.weight > INTEREST_WEIGHT_MAX ? { ...interest, weight: INTEREST_WEIGHT_MAX } : interest;
    writeInterest(this.#slab, told, this.#link.peer.resumable);
    this.#end();
  }

  addMessage(account: string, target: string, message: Message, share: Share): void {
    const trace = message.trace?.handOver(this.#options.peerName);
    this.#begin("messages");
    this.#messages.write(this.#slab, account, target, message, share, trace);
    this.#end();
    const link = this.#link;
    if (!message.origin || message.origin.isServer) link?.window.charge(message);
    else if (link ? link.peer.congested("core") : this.#isBacklogPressing) this.#stall(message.origin);
  }

  flush(): void {
    const { buffer, length } = this.#slab;
    if (length === this.#frameStart) return;
    const frame = buffer.subarray(this.#frameStart, length);
    if (length + FRAME_BYTES > SLAB_BYTES) this.#slab = new ByteWriter(SLAB_BYTES);
    this.#frameStart = this.#slab.length;
    this.#messages.beginFrame();
    // The mesh sends by name, and what was meant for this route must not reach the one that replaces it.
    if (this.#closed) return;
    const isMessages = this.#topic === "messages";
    if (isMessages) this.#lastFrameAtMs = this.#clock.monotonicMs();
    if (this.#link) this.#options.mesh.send(this.#options.peerName, this.#topic, [frame]);
    else if (isMessages) this.#keep([frame]);
  }

  /** Drops the backlog, and what has not been flushed. */
  close(): void {
    const { logger, peerName } = this.#options;
    if (this.#backlog.length > this.#sentEnd - this.#first && !this.#link)
      logger.warn(`Dropped the messages that were kept for ${peerName}, which has not come back`);
    this.#closed = true;
    this.#link?.window.close();
    this.#link = undefined;
    this.#clearBacklog();
    this.wakeSenders();
    this.#releasePublishers();
  }

  get #isBacklogPressing(): boolean {
    if (this.#backlogMemory.bytes < BACKLOG_STALL_SHARE * this.#backlogBytesMax) return false;
    return this.#clock.monotonicMs() < this.#heardAtMs + BACKLOG_STALL_PERIOD_MS;
  }

  #keep(parts: readonly Buffer[]): void {
    const { logger, peerName, onOverflow } = this.#options;
    this.#backlog.push(parts);
    for (const part of parts) this.#backlogMemory.draw(FRAME_OVERHEAD_BYTES + part.length);
    if (this.#backlogMemory.bytes <= this.#backlogBytesMax) return;
    logger.warn(
      `Dropped the messages that were kept for ${peerName}: they passed ${Math.floor(this.#backlogBytesMax / MIB)} MiB while it was silent`,
    );
    this.#first += this.#backlog.length;
    this.#sentEnd = Math.max(this.#sentEnd, this.#first);
    this.#clearBacklog();
    // A message is being routed, perhaps by the very interest that has to go.
    this.#clock.defer(() => this.#link ?? onOverflow());
  }

  #clearBacklog(): void {
    this.#backlog = [];
    this.#backlogMemory.set(0);
  }

  #begin(topic: "interest" | "messages"): void {
    if (topic !== this.#topic) this.flush();
    this.#topic = topic;
  }

  #end(): void {
    if (this.#slab.length - this.#frameStart >= FRAME_BYTES) return this.flush();
    if (this.#flushDue) return;
    this.#flushDue = true;
    this.#clock.defer(this.#endTurn);
  }

  readonly #endTurn = (): void => {
    this.#flushDue = false;
    this.flush();
    // A client that has its PONG takes its subscription to be known, and may at once publish through another node.
    if (this.#hasNewInterest) this.#link?.peer.flush();
    this.#hasNewInterest = false;
  };

  #stall(publisher: Endpoint): void {
    if (this.#closed || this.#stalled.has(publisher)) return;
    const peer = this.#link?.peer;
    const stallMs =
      peer && peer.queuedBytes("core") >= LONG_STALL_SHARE * this.#backlogBytesMax
        ? LONG_STALL_MS_MAX
        : ROUTE_STALL_MS_MAX;
    this.#stalled.set(publisher, publisher.holdReads());
    this.#stallTimer ??= this.#clock.after(stallMs, () => this.#releasePublishers());
    if (this.#awaitingDrain || !peer) return;
    this.#awaitingDrain = true;
    peer.whenDrained("core", () => {
      this.#awaitingDrain = false;
      this.#releasePublishers();
    });
  }

  #releasePublishers(): void {
    this.#stallTimer?.cancel();
    this.#stallTimer = undefined;
    // A released publisher may publish at once, and be held anew.
    const releases = [...this.#stalled.values()];
    this.#stalled.clear();
    for (const release of releases) release();
  }
}
