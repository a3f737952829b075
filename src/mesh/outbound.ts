import type { Clock } from "../platform/clock.js";
import type { Connection } from "../platform/network.js";
import type { Lane, Unconfirmed } from "./mesh.js";
import { OutboundLane } from "./outbound-lane.js";
import { CHUNK_BYTES_MAX, FRAME_BYTES_MAX, header, LANES, NO_BYTES, Signal } from "./wire.js";

const LANE_BYTES_MAX = 256 * 1024 * 1024;
/** A ready lane gets a chunk after this many of others', whatever its precedence. */
const PASSED_OVER_MAX: Readonly<Record<Lane, number>> = { raft: 0, core: 4, bulk: 9 };
/** From this size, a write of its own costs less than a copy. */
const UNCOPIED_BYTES_MIN = 64 * 1024;
const CREDIT_BYTES = 4;

/**
 * Decides what a link writes next. Frames wait here, and not in the connection, so that a Raft frame can
 * overtake them.
 */
export class Outbound {
  writes = 0;
  writtenBytes = 0;
  private readonly lanes = {
    raft: new OutboundLane("raft"),
    core: new OutboundLane("core"),
    bulk: new OutboundLane("bulk"),
  };
  private readonly ranked = LANES.map((name) => this.lanes[name]);
  /** A later signal replaces an unsent one of its kind, so they cannot pile up. */
  private readonly signals = new Map<number, Buffer>();
  private readonly owedBytes: Record<Lane, number> = { raft: 0, core: 0, bulk: 0 };
  private gathered: Buffer[] = [];
  private gatheredBytes = 0;
  private state: "open" | "finishing" | "ended" = "open";
  private deferred = false;
  private hurried = false;
  private blocked = false;
  private quiet = true;

  constructor(
    private readonly connection: Connection,
    private readonly clock: Clock,
    private readonly onOverflow: (reason: string) => void,
  ) {}

  /** With `keep`, the frame is among the lane's `unconfirmed` until the other end has handled it. */
  send(name: Lane, tag: number, parts: readonly Buffer[], keep = false): void {
    if (this.state !== "open") return;
    const lane = this.lanes[name];
    let length = 0;
    for (const part of parts) length += part.length;
    if (length > FRAME_BYTES_MAX) return this.overflow(`a frame of ${length} bytes is too large to send`);
    if (lane.queuedBytes + length > LANE_BYTES_MAX)
      return this.overflow(`over ${LANE_BYTES_MAX} bytes are waiting on its ${name} lane`);
    lane.push(tag, parts, length, keep);
    this.schedule();
    if (name === "raft") this.hurry();
  }

  signal(tag: number, body = NO_BYTES): void {
    this.signals.set(tag, body);
    this.schedule();
  }

  /** Sends a heartbeat, unless something else was sent since the last call. */
  beat(): void {
    if (this.quiet) {
      this.signals.set(Signal.heartbeat, NO_BYTES);
      this.flush();
    }
    this.quiet = true;
  }

  giveCredit(name: Lane, bytes: number): void {
    this.owedBytes[name] += bytes;
    const body = Buffer.allocUnsafe(LANES.length * CREDIT_BYTES);
    LANES.forEach((lane, index) => body.writeUInt32LE(this.owedBytes[lane], index * CREDIT_BYTES));
    this.signal(Signal.credit, body);
  }

  takeCredit(body: Buffer): void {
    this.ranked.forEach((lane, index) => lane.credit(body.readUInt32LE(index * CREDIT_BYTES)));
    this.schedule();
  }

  unconfirmed(name: Lane): Unconfirmed {
    return this.lanes[name].unconfirmed;
  }

  queuedBytes(name: Lane): number {
    return this.lanes[name].queuedBytes;
  }

  congested(name: Lane): boolean {
    return this.lanes[name].congested;
  }

  whenDrained(name: Lane, callback: () => void): void {
    if (this.congested(name)) this.lanes[name].waiters.push(callback);
    else this.clock.defer(callback);
  }

  /** Takes no more frames, and says goodbye after those that wait. */
  finish(): void {
    if (this.state === "open") this.state = "finishing";
    this.schedule();
  }

  end(): void {
    this.state = "ended";
    for (const lane of this.ranked) lane.clear();
    this.wakeWaiters();
  }

  private overflow(reason: string): void {
    // Nothing may follow a frame that was dropped.
    this.state = "ended";
    this.clock.defer(() => this.onOverflow(reason));
  }

  private schedule(): void {
    if (this.deferred || this.state === "ended") return;
    this.deferred = true;
    this.clock.defer(() => {
      this.deferred = false;
      this.hurried = false;
      this.flush();
    });
  }

  /** The first Raft frames of a turn leave as soon as their sender returns; the rest share one write. */
  private hurry(): void {
    if (this.hurried) return;
    this.hurried = true;
    void Promise.resolve().then(() => this.flush());
  }

  flush(): void {
    if (this.state === "ended" || this.blocked) return;
    this.gatherSignals();
    while (this.connection.pendingBytes < CHUNK_BYTES_MAX) {
      const lane = this.nextLane();
      if (lane === undefined) break;
      lane.takeChunk(this.gather);
      if (this.gatheredBytes >= CHUNK_BYTES_MAX) this.writeGathered();
    }
    if (this.state === "finishing" && this.ranked.every((lane) => lane.queuedBytes === 0)) {
      this.gather(header(Signal.goodbye, 0));
      this.state = "ended";
    }
    this.writeGathered();
    this.blocked = this.connection.pendingBytes >= CHUNK_BYTES_MAX;
    this.wakeWaiters();
  }

  private gatherSignals(): void {
    if (this.signals.size === 0) return;
    for (const [tag, body] of this.signals) {
      this.gather(header(tag, body.length));
      this.gather(body);
    }
    this.signals.clear();
    for (const lane of LANES) this.owedBytes[lane] = 0;
  }

  private nextLane(): OutboundLane | undefined {
    let next: OutboundLane | undefined;
    for (const lane of this.ranked) {
      if (!lane.ready) continue;
      const starved = ++lane.passedOver > PASSED_OVER_MAX[lane.name];
      if (next === undefined || starved) next = lane;
    }
    if (next !== undefined) next.passedOver = 0;
    return next;
  }

  private readonly gather = (bytes: Buffer): void => {
    if (bytes.length >= UNCOPIED_BYTES_MIN) {
      this.writeGathered();
      this.write(bytes);
    } else {
      this.gathered.push(bytes);
      this.gatheredBytes += bytes.length;
    }
  };

  private writeGathered(): void {
    if (this.gatheredBytes === 0) return;
    const bytes = Buffer.concat(this.gathered, this.gatheredBytes);
    this.gathered = [];
    this.gatheredBytes = 0;
    this.write(bytes);
  }

  private write(bytes: Buffer): void {
    this.quiet = false;
    this.writes++;
    this.writtenBytes += bytes.length;
    this.connection.write(bytes, this.onWritten);
  }

  private readonly onWritten = (): void => {
    if (!this.blocked) return;
    this.blocked = false;
    this.flush();
  };

  private wakeWaiters(): void {
    for (const lane of this.ranked) {
      if (lane.congested || lane.waiters.length === 0) continue;
      for (const waiter of lane.waiters.splice(0)) waiter();
    }
  }
}
