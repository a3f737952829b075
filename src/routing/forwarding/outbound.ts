import type { Mesh, Peer } from "../../cluster/links/mesh.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { ByteWriter } from "../../support/bytes.js";
import type { Endpoint, Message } from "../message.js";
import type { Share } from "../remote.js";
import { type Interest, writeInterest } from "./interest.js";
import { MessageWriter } from "./messages.js";

/** A frame leaves once it is this large, so that the link's congestion shows within a turn. */
const FRAME_BYTES = 32 * 1024;
/** Frames are cut from a slab one after another, so that a small one costs no buffer of its own. */
const SLAB_BYTES = 128 * 1024;
/** For each read from a publisher, as for a slow subscriber: a hold also delays its acks and pongs. */
export const STALL_MS_MAX = 10;

/** What goes to one peer: interest and messages, in the order they arose, gathered until the turn ends. */
export class Outbound {
  readonly #clock: Clock;
  readonly #mesh: Mesh;
  readonly #peer: Peer;
  readonly #messages: MessageWriter;
  /** Each held publisher, and how to let it go. */
  readonly #stalled = new Map<Endpoint, () => void>();
  #stallTimer: Timer | undefined = undefined;
  #awaitingDrain = false;
  #slab = new ByteWriter(SLAB_BYTES);
  #frameStart = 0;
  #topic: "interest" | "messages" = "interest";
  #flushDue = false;
  #closed = false;

  constructor(clock: Clock, mesh: Mesh, peer: Peer) {
    this.#clock = clock;
    this.#mesh = mesh;
    this.#peer = peer;
    this.#messages = new MessageWriter(peer.profile.format >= 2);
  }

  addInterest(interest: Interest): void {
    this.#begin("interest");
    writeInterest(this.#slab, interest);
    this.#end();
  }

  addMessage(account: string, target: string, message: Message, share: Share): void {
    this.#begin("messages");
    this.#messages.write(
      this.#slab,
      account,
      target,
      message,
      share,
      message.trace?.handOver(this.#peer.name),
    );
    this.#end();
    if (message.origin && this.#peer.congested("core")) this.#stall(message.origin);
  }

  flush(): void {
    const { buffer, length } = this.#slab;
    if (length === this.#frameStart) return;
    const frame = buffer.subarray(this.#frameStart, length);
    if (length + FRAME_BYTES > SLAB_BYTES) this.#slab = new ByteWriter(SLAB_BYTES);
    this.#frameStart = this.#slab.length;
    this.#messages.beginFrame();
    // The mesh sends by name, and what was meant for this link must not reach the one that replaces it.
    if (!this.#closed) this.#mesh.send(this.#peer.name, this.#topic, [frame]);
  }

  /** Drops what has not been flushed. */
  close(): void {
    this.#closed = true;
    this.#releasePublishers();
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
  };

  #stall(publisher: Endpoint): void {
    if (this.#closed || this.#stalled.has(publisher)) return;
    this.#stalled.set(publisher, publisher.holdReads());
    this.#stallTimer ??= this.#clock.after(STALL_MS_MAX, () => this.#releasePublishers());
    if (this.#awaitingDrain) return;
    this.#awaitingDrain = true;
    this.#peer.whenDrained("core", () => {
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
