import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Mesh, Peer } from "../links/mesh.js";

const METHOD = "clock";
/** Clocks that differ by less than this agree. */
const TOLERANCE_MS = 2000;
/** An answer that took longer says too little about when it was given. */
const ANSWER_WAIT_MS = 1000;
const ASK_AGAIN_MS = 5000;
/** A peer that has gone still has its vote for this long, so that a restart does not leave two clocks to argue. */
const ABSENCE_MS_MAX = 600_000;

interface Reading {
  /** The peer's wall time when this node's monotonic clock began. */
  readonly originMs: number;
  goneAtMs: number;
}

/**
 * This node's clock, unless it disagrees with the median of the cluster's, and then that. A new leader whose clock
 * is a day ahead would otherwise expire a day's messages. Of two clocks the earlier counts, as it expires nothing.
 * Peers are asked as they link, and again only while this node disagrees with them.
 */
export class ClusterClock implements Clock {
  readonly #readings = new Map<string, Reading>();
  /** The median is this node's own origin, held between these two. */
  #leastMs = -Infinity;
  #mostMs = Infinity;
  #timer: Timer | undefined;
  #hasWarned = false;
  #closed = false;
  readonly #stopWatching: () => void;

  constructor(
    private readonly own: Clock,
    private readonly mesh: Mesh,
    private readonly logger: Logger,
  ) {
    mesh.serve(METHOD, async () => Buffer.from(String(own.nowMs())));
    this.#stopWatching = mesh.watch({
      onPeerUp: (peer) => void this.#ask(peer),
      onPeerDown: ({ name }) => {
        const reading = this.#readings.get(name);
        if (reading !== undefined) reading.goneAtMs = own.monotonicMs();
      },
    });
    for (const peer of mesh.peers.values()) void this.#ask(peer);
  }

  nowMs(): number {
    const nowMs = this.own.nowMs();
    const leadMs = this.#leadMs(nowMs);
    if (leadMs === 0) return nowMs;
    if (this.#timer === undefined) this.#askAll();
    return nowMs - leadMs;
  }

  monotonicMs(): number {
    return this.own.monotonicMs();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.own.after(delayMs, callback);
  }

  defer(callback: () => void): void {
    this.own.defer(callback);
  }

  close(): void {
    this.#closed = true;
    this.#stopWatching();
    this.#timer?.cancel();
  }

  /** How far this node's clock is ahead of the median; 0 if they agree. */
  #leadMs(nowMs: number): number {
    const originMs = nowMs - this.own.monotonicMs();
    const leadMs = originMs - Math.max(this.#leastMs, Math.min(this.#mostMs, originMs));
    return Math.abs(leadMs) > TOLERANCE_MS ? leadMs : 0;
  }

  #askAll(): void {
    if (this.#closed) return;
    for (const [name, { goneAtMs }] of this.#readings)
      if (this.own.monotonicMs() - goneAtMs > ABSENCE_MS_MAX) this.#readings.delete(name);
    this.#count();
    for (const peer of this.mesh.peers.values()) void this.#ask(peer);
    this.#timer = this.own.after(ASK_AGAIN_MS, () => this.#review());
  }

  /** The readings may have been old, or too few, so only a difference that has outlasted fresh ones is reported. */
  #review(): void {
    const leadMs = this.#leadMs(this.own.nowMs());
    this.#timer = undefined;
    if (leadMs !== 0 && !this.#hasWarned) {
      const difference = `${Math.round(Math.abs(leadMs) / 1000)} s ${leadMs > 0 ? "ahead of" : "behind"}`;
      this.logger.warn(`This server's clock is ${difference} its peers'. Streams and sessions go by theirs`);
    }
    this.#hasWarned = leadMs !== 0;
    if (leadMs !== 0) this.#askAll();
  }

  async #ask(peer: Peer): Promise<void> {
    const { own, mesh } = this;
    if (peer.profile.format < 2 || !peer.profile.jetstream) return;
    while (!this.#closed && mesh.peers.get(peer.name) === peer) {
      const askedMs = own.monotonicMs();
      const answer = await mesh.call(peer.name, METHOD, Buffer.alloc(0), "raft", Infinity);
      const [theirMs, answeredMs] = [Number(answer?.toString()), own.monotonicMs()];
      if (!Number.isFinite(theirMs)) return;
      if (answeredMs - askedMs > ANSWER_WAIT_MS) continue;
      this.#readings.set(peer.name, { originMs: theirMs - (askedMs + answeredMs) / 2, goneAtMs: Infinity });
      this.#count();
      return void this.nowMs();
    }
  }

  #count(): void {
    const originsMs = Array.from(this.#readings.values(), ({ originMs }) => originMs).sort((a, b) => a - b);
    const middle = originsMs.length >> 1;
    this.#leastMs = originsMs[middle - 1] ?? -Infinity;
    this.#mostMs = originsMs[middle] ?? Infinity;
  }
}
