import { isDeepStrictEqual } from "node:util";
import type { Clock, Timer } from "../platform/clock.js";
import type { Address, Connection, ConnectionHandler } from "../platform/network.js";
import type { Platform } from "../platform/platform.js";
import { describeError } from "../support/errors.js";
import { Calls } from "./calls.js";
import type { RemoteNode } from "./handshake.js";
import { LinkReader, type LinkReaderHandler, LinkWriter } from "./lanes.js";
import type { Lane, Peer, Profile, Unconfirmed } from "./mesh.js";
import {
  ANSWER_TAG,
  fromJson,
  header,
  membersSchema,
  type PeerAddress,
  profileSchema,
  REQUEST_TAG,
  Signal,
} from "./wire.js";

export interface LinkOwner {
  onFrame(link: PeerLink, topicNumber: number, bytes: Buffer): void;
  /** Never rejects. */
  onRequest(link: PeerLink, method: string, request: Buffer): Promise<Buffer | undefined>;
  onProfile(link: PeerLink): void;
  onMembers(members: readonly PeerAddress[]): void;
  /** The first bytes have come, so the other node too has made this connection its link. */
  onConfirmed(link: PeerLink): void;
  /** It carries nothing more. It has been suspended, or else `onClosed` follows. */
  onDown(link: PeerLink, reason: string): void;
  onClosed(link: PeerLink): void;
}

/** Of everything on the link: messages, Raft and its own upkeep. */
export interface LinkReport {
  readonly name: string;
  readonly remote: Address;
  readonly ageMs: number;
  readonly idleMs: number;
  readonly pendingBytes: number;
  readonly reads: number;
  readonly readBytes: number;
  readonly writes: number;
  readonly writtenBytes: number;
}

/** A connection to another node, from the end of its handshake. */
export class PeerLink implements Peer, ConnectionHandler, LinkReaderHandler {
  readonly name: string;
  readonly writer: LinkWriter;
  readonly calls: Calls;
  profile: Profile;
  heardAtMs: number;
  /** How long this node has listened without hearing anything, which leaves out its own stalls. */
  silentMs = 0;
  readonly #connection: Connection;
  readonly #owner: LinkOwner;
  readonly #reader = new LinkReader(this);
  readonly #probes: ((alive: boolean) => void)[] = [];
  readonly #clock: Clock;
  readonly #madeAtMs: number;
  #reads = 0;
  #readBytes = 0;
  #state: "up" | "suspended" | "closed" = "up";

  constructor(
    readonly node: RemoteNode,
    /** Rises with each link that the pair's arbiter accepts in one run. */
    readonly serial: number,
    readonly resumable: boolean,
    connection: Connection,
    platform: Pick<Platform, "clock" | "budget">,
    owner: LinkOwner,
  ) {
    this.#connection = connection;
    this.#owner = owner;
    const clock = (this.#clock = platform.clock);
    this.name = node.name;
    this.profile = node.profile;
    this.heardAtMs = this.#madeAtMs = clock.monotonicMs();
    this.writer = new LinkWriter(connection, platform, resumable, (reason) => this.end(reason));
    this.calls = new Calls(this.writer, clock, (method, request) => owner.onRequest(this, method, request));
  }

  report(): LinkReport {
    const { name } = this;
    const reads = this.#reads;
    const readBytes = this.#readBytes;
    const { remote, pendingBytes } = this.#connection;
    const { writes, writtenBytes } = this.writer;
    const nowMs = this.#clock.monotonicMs();
    const [ageMs, idleMs] = [nowMs - this.#madeAtMs, nowMs - this.heardAtMs];
    return { name, remote, ageMs, idleMs, pendingBytes, reads, readBytes, writes, writtenBytes };
  }

  unconfirmed(): Unconfirmed {
    return this.writer.unconfirmed("core");
  }

  queuedBytes(lane: Lane): number {
    return this.writer.queuedBytes(lane);
  }

  flush(): void {
    this.writer.flush();
  }

  writeQueued(): void {
    this.writer.writeQueued();
  }

  congested(lane: Lane): boolean {
    return this.writer.congested(lane);
  }

  whenDrained(lane: Lane, callback: () => void): void {
    this.writer.whenDrained(lane, callback);
  }

  holdCore(): () => void {
    return this.#reader.hold("core");
  }

  /** Whether the other end answers before the link ends. */
  probe(): Promise<boolean> {
    if (this.#state !== "up") return Promise.resolve(false);
    this.writer.signal(Signal.ping);
    return new Promise((resolve) => this.#probes.push(resolve));
  }

  /**
   * Takes the link down at both ends, and leaves its connection open. Nothing more is sent on it or taken from it,
   * so that nothing stale arrives and a heal never waits for TCP to try again. It stays only to show, by closing,
   * that the other node's process has ended.
   */
  suspend(reason: string): void {
    if (this.#state !== "up") return;
    if (!this.resumable) return this.end(reason);
    this.#state = "suspended";
    this.#connection.write(header(Signal.suspend, 0));
    this.#takeDown(reason);
  }

  end(reason: string): void {
    const state = this.#state;
    if (state === "closed") return;
    this.#state = "closed";
    this.#connection.destroy();
    if (state === "up") this.#takeDown(reason);
    this.#owner.onClosed(this);
  }

  onData(bytes: Buffer): void {
    if (this.#state !== "up") return;
    this.heardAtMs = this.#clock.monotonicMs();
    this.silentMs = 0;
    if (this.#reads++ === 0) this.#owner.onConfirmed(this);
    this.#readBytes += bytes.length;
    try {
      this.#reader.push(bytes);
    } catch (error) {
      this.end(`it sent something malformed: ${describeError(error)}`);
    }
  }

  onClose(): void {
    this.end("the connection closed");
  }

  onFrame(lane: Lane, tag: number, body: Buffer): void {
    if (this.#state !== "up") return;
    if (tag === REQUEST_TAG) this.calls.onRequest(lane, body);
    else if (tag === ANSWER_TAG) this.calls.onAnswer(body);
    else this.#owner.onFrame(this, tag, body);
  }

  onConsumed(lane: Lane, bytes: number): void {
    this.writer.giveCredit(lane, bytes);
  }

  onSignal(tag: number, body: Buffer): void {
    if (this.#state !== "up") return;
    switch (tag) {
      case Signal.heartbeat:
        return;
      case Signal.ping:
        return this.writer.signal(Signal.pong);
      case Signal.pong:
        return this.#settleProbes(true);
      case Signal.credit:
        return this.writer.takeCredit(body);
      case Signal.profile:
        return this.#adopt(fromJson(profileSchema, body));
      case Signal.members:
        return this.#owner.onMembers(fromJson(membersSchema, body));
      case Signal.goodbye:
        return this.end("it is stopping");
      case Signal.suspend:
        return this.suspend("it has heard nothing from this node");
      default:
        throw new Error(`no chunk has the tag ${tag}`);
    }
  }

  #takeDown(reason: string): void {
    this.#owner.onDown(this, reason);
    this.writer.end();
    this.calls.failAll();
    this.#settleProbes(false);
  }

  #adopt(profile: Profile): void {
    if (isDeepStrictEqual(profile, this.profile)) return;
    this.profile = profile;
    this.#owner.onProfile(this);
  }

  #settleProbes(alive: boolean): void {
    for (const resolve of this.#probes.splice(0)) resolve(alive);
  }
}

const BEAT_MS = 250;
/** Judged on a beat, so a silent link is suspended up to a beat later than this. */
const SILENCE_MS_MAX = 1100;
/** A beat later than this means that this node was not running, and so was not listening either. */
const LISTENED_MS_MAX = BEAT_MS + 50;

/** Heartbeats and the judgement of silence, for every link on one timer. */
export class Liveness {
  readonly #clock: Clock;
  readonly #links: ReadonlyMap<string, PeerLink>;
  #timer: Timer | undefined;
  #beatAtMs = 0;

  constructor(clock: Clock, links: ReadonlyMap<string, PeerLink>) {
    this.#clock = clock;
    this.#links = links;
  }

  /** Runs the timer while there are links, and only then. */
  adjust(): void {
    if (this.#links.size === 0) {
      this.#timer?.cancel();
      this.#timer = undefined;
    } else if (this.#timer === undefined) {
      this.#beatAtMs = this.#clock.monotonicMs();
      this.#timer = this.#clock.after(BEAT_MS, () => this.#beat());
    }
  }

  #beat(): void {
    const nowMs = this.#clock.monotonicMs();
    const listenedMs = Math.min(nowMs - this.#beatAtMs, LISTENED_MS_MAX);
    this.#timer = undefined;
    this.adjust();
    for (const link of this.#links.values()) {
      link.writer.beat();
      link.silentMs += Math.min(listenedMs, nowMs - link.heardAtMs);
      // Timers run before input is read, and what would clear the link may be waiting.
      if (link.silentMs >= SILENCE_MS_MAX) this.#clock.defer(() => judge(link));
    }
  }
}

function judge(link: PeerLink): void {
  if (link.silentMs >= SILENCE_MS_MAX) link.suspend(`nothing was heard for ${Math.round(link.silentMs)} ms`);
}
