import type { Clock, Timer } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import type { Credentials } from "./handshake.js";

const REDIAL_MS_MIN = 100;
const REDIAL_MS_MAX = 1000;
/** An address that has failed this often, while no node is missing, is probably nobody's. */
const FAILURES_BEFORE_REST = 30;
const REST_MS = 15_000;

export interface DialContext {
  readonly clock: Clock;
  readonly random: Random;
  readonly self: string;
  isLinked(name: string): boolean;
  isShortOfPeers(): boolean;
  /** Gives the name of the node that answered and could be linked, which may be this one. Never rejects. */
  dial(target: Target): Promise<string | undefined>;
}

/** One address, dialled until the node behind it is linked or turns out to be this one. */
export class Target {
  private failures = 0;
  private timer: Timer | undefined = undefined;
  private dialling = false;
  private stopped = false;

  constructor(
    private readonly context: DialContext,
    readonly address: Address,
    /** Asked for at each dial, since a reload may change them. */
    readonly credentials: () => Credentials | undefined,
    /** An address that a peer passed on is for one node. A route's is for whichever node answers. */
    readonly origin: "route" | "gossip",
    public node: string | undefined,
  ) {}

  private get wanted(): boolean {
    if (this.stopped || this.node === this.context.self) return false;
    return this.node === undefined || !this.context.isLinked(this.node);
  }

  start(): void {
    // A route to the same node, or a dial from it, gets a moment to finish first.
    if (this.origin === "gossip") this.wait();
    else void this.dial();
  }

  /** Begins again with short waits. */
  rouse(): void {
    this.failures = 0;
    if (!this.dialling) this.wait();
  }

  /** Dials even if the node that last answered is linked, since another may answer this time. */
  dialNow(): void {
    if (this.dialling || this.stopped) return;
    this.timer?.cancel();
    void this.attempt();
  }

  stop(): void {
    this.stopped = true;
    this.timer?.cancel();
  }

  private async dial(): Promise<void> {
    if (this.wanted) await this.attempt();
  }

  private async attempt(): Promise<void> {
    this.dialling = true;
    const found = await this.context.dial(this);
    this.dialling = false;
    if (this.origin === "route") this.node = found ?? this.node;
    this.failures++;
    this.wait();
  }

  private wait(): void {
    this.timer?.cancel();
    if (!this.wanted) return;
    const resting = this.failures >= FAILURES_BEFORE_REST && !this.context.isShortOfPeers();
    const delayMs = resting ? REST_MS : Math.min(REDIAL_MS_MIN * 1.5 ** this.failures, REDIAL_MS_MAX);
    this.timer = this.context.clock.after(
      delayMs * (1 - this.context.random.fraction() / 2),
      () => void this.dial(),
    );
  }
}
