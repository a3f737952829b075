import { watchClock } from "../../platform/clock-watch.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Mesh, Peer } from "../../mesh/mesh.js";

const METHOD = "clock";
const ASK = Buffer.alloc(0);
/** The caller's clock has been set, so the peer should ask for it in turn. */
const ASK_AND_BE_ASKED = Buffer.of(1);
/** Clocks that differ by less than this agree. */
const TOLERANCE_MS = 2000;
/** An answer that took longer says too little about when it was given. */
const ANSWER_WAIT_MS = 1000;
/** A clock that is put right by slewing is never seen to be set, so a reading is not relied on for longer. */
const ASK_AGAIN_MS = 60_000;
/** The first readings may be too few, so a difference is reported only when it has lasted this long. */
const WARNING_DELAY_MS = 5000;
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
 * Peers are asked as they link, when either clock is set, and while this node is using their time and not its own.
 */
export class ClusterClock implements Clock {
  readonly #own: Clock;
  readonly #mesh: Mesh;
  readonly #logger: Logger;
  readonly #readings = new Map<string, Reading>();
  /** The median is this node's own origin, held between these two. */
  #leastMs = -Infinity;
  #mostMs = Infinity;
  #askAgainAtMs = 0;
  /** Set for as long as the clocks disagree, so that each disagreement is reported once. */
  #warning: Timer | undefined;
  #closed = false;
  readonly #stopWatching: (() => void)[];

  constructor(own: Clock, mesh: Mesh, logger: Logger) {
    this.#own = own;
    this.#mesh = mesh;
    this.#logger = logger;
    mesh.serve(METHOD, async (from, request) => {
      if (request.equals(ASK_AND_BE_ASKED)) void this.#ask(from, ASK);
      return Buffer.from(String(own.nowMs()));
    });
    const stopWatchingPeers = mesh.watch({
      onPeerUp: (peer) => void this.#ask(peer, ASK),
      onPeerDown: ({ name }) => {
        const reading = this.#readings.get(name);
        if (reading !== undefined) reading.goneAtMs = own.monotonicMs();
      },
    });
    this.#stopWatching = [stopWatchingPeers, watchClock(own, () => this.#askAll(ASK_AND_BE_ASKED))];
    this.#askAll(ASK);
  }

  nowMs(): number {
    const nowMs = this.#own.nowMs();
    const leadMs = this.#leadMs(nowMs);
    if (leadMs === 0) return nowMs;
    if (this.#own.monotonicMs() >= this.#askAgainAtMs) this.#askAll(ASK);
    return nowMs - leadMs;
  }

  monotonicMs(): number {
    return this.#own.monotonicMs();
  }

  after(delayMs: number, callback: () => void): Timer {
    return this.#own.after(delayMs, callback);
  }

  defer(callback: () => void): void {
    this.#own.defer(callback);
  }

  close(): void {
    this.#closed = true;
    for (const stop of this.#stopWatching) stop();
    this.#warning?.cancel();
  }

  /** How far this node's clock is ahead of the median; 0 if they agree. */
  #leadMs(nowMs: number): number {
    const originMs = nowMs - this.#own.monotonicMs();
    const leadMs = originMs - Math.max(this.#leastMs, Math.min(this.#mostMs, originMs));
    return Math.abs(leadMs) > TOLERANCE_MS ? leadMs : 0;
  }

  #askAll(request: Buffer): void {
    const nowMs = this.#own.monotonicMs();
    this.#askAgainAtMs = nowMs + ASK_AGAIN_MS;
    for (const [name, { goneAtMs }] of this.#readings)
      if (nowMs - goneAtMs > ABSENCE_MS_MAX) this.#readings.delete(name);
    this.#count();
    for (const peer of this.#mesh.peers.values()) void this.#ask(peer, request);
  }

  #warn(): void {
    const leadMs = this.#leadMs(this.#own.nowMs());
    if (leadMs === 0) return;
    const difference = `${Math.round(Math.abs(leadMs) / 1000)} s ${leadMs > 0 ? "ahead of" : "behind"}`;
    this.#logger.warn(`This server's clock is ${difference} its peers'. Streams and sessions go by theirs`);
  }

  async #ask(peer: Peer, request: Buffer): Promise<void> {
    if (peer.profile.format < 2 || !peer.profile.jetstream) return;
    while (!this.#closed && this.#mesh.peers.get(peer.name) === peer) {
      const askedMs = this.#own.monotonicMs();
      const answer = await this.#mesh.call(peer.name, METHOD, request, "raft", Infinity);
      const [theirMs, answeredMs] = [Number(answer?.toString()), this.#own.monotonicMs()];
      if (!Number.isFinite(theirMs)) return;
      if (answeredMs - askedMs > ANSWER_WAIT_MS) continue;
      this.#readings.set(peer.name, { originMs: theirMs - (askedMs + answeredMs) / 2, goneAtMs: Infinity });
      return this.#count();
    }
  }

  #count(): void {
    const originsMs = Array.from(this.#readings.values(), ({ originMs }) => originMs).sort((a, b) => a - b);
    const middle = originsMs.length >> 1;
    this.#leastMs = originsMs[middle - 1] ?? -Infinity;
    this.#mostMs = originsMs[middle] ?? Infinity;
    if (this.#leadMs(this.#own.nowMs()) !== 0 && !this.#closed) {
      this.#warning ??= this.#own.after(WARNING_DELAY_MS, () => this.#warn());
    } else {
      this.#warning?.cancel();
      this.#warning = undefined;
    }
  }
}
