import { type Allocation, Shortage } from "../../../platform/budget.js";
import type { Timer } from "../../../platform/clock.js";
import type { Platform } from "../../../platform/platform.js";
import type { StoreTuning } from "../../../store/tuning.js";
import { Queue } from "../../../support/queue.js";
import type { Answers, GatewayFrame } from "./frames.js";
import { type SessionAnswer, decodeAnswer, encodeRequest } from "./machine/commands.js";
import type { SessionSettings } from "./sessions.js";

/** What a request costs in memory beyond its bytes. */
const REQUEST_OVERHEAD_BYTES = 768;
const GREET_AGAIN_MS = 1000;
const UNLINKED_TICK_MS = 1000;
const NOTHING = encodeRequest(0, { kind: "nothing" });

/** A request from when it is made until it is answered. */
export interface PendingRequest {
  bytes: Buffer;
  /** It is not to be sent to a leader that has not had it. */
  withdrawn: boolean;
  readonly onAnswer: ((answer: SessionAnswer) => void) | undefined;
}

export interface UplinkSetup {
  readonly platform: Platform;
  readonly tuning: StoreTuning;
  readonly settings: () => SessionSettings;
  /** Undefined until the group has been made. */
  readonly group: () => number | undefined;
  readonly createGroup: () => void;
  /** Sends to the group's leader. The frame is dropped if there is none. */
  readonly send: (frame: GatewayFrame) => void;
}

/**
 * One unbroken run of a node's requests. Each is numbered and kept until it is answered, and whatever is left is
 * sent again to a new leader or over a new link, so that it is applied once and in its turn.
 */
export class Uplink {
  /** Changes with each leader or link, so that what an earlier one says is not heeded. */
  link = 0;
  readonly token: number;
  readonly #setup: UplinkSetup;
  /** Called each second while there is no leader. A pause of this node's own is not counted. */
  readonly #onUnlinked: (forMs: number) => void;
  #isNew = true;
  #linked = false;
  #answered = 0;
  readonly #pending = new Queue<PendingRequest>();
  #sentCount = 0;
  #sentBytes = 0;
  readonly #held: Allocation;
  #closed = false;
  #flushIsDue = false;
  #drainWaiters: (() => void)[] = [];
  #retry: Timer | undefined;
  #patience: Timer | undefined;

  constructor(setup: UplinkSetup, onUnlinked: (forMs: number) => void) {
    this.#setup = setup;
    this.#onUnlinked = onUnlinked;
    this.token = this.#draw();
    this.#held = setup.platform.budget.allocation("publishes");
  }

  get linked(): boolean {
    return this.#linked;
  }

  get congested(): boolean {
    return this.#held.bytes > this.#heldBytesMax;
  }

  whenDrained(callback: () => void): void {
    this.#drainWaiters.push(callback);
  }

  /** Counts memory that waits on an answer; or, if negative, that no longer does. */
  weigh(bytes: number): void {
    if (this.#closed) return;
    this.#held.draw(bytes + Math.sign(bytes) * REQUEST_OVERHEAD_BYTES);
    if (bytes < 0 && this.#held.bytes <= this.#heldBytesMax / 2) this.#tellDrained();
  }

  ask(bytes: Buffer, onAnswer: PendingRequest["onAnswer"]): PendingRequest {
    const pending = { bytes, withdrawn: false, onAnswer };
    this.#pending.push(pending);
    this.weigh(bytes.length);
    this.#flushSoon();
    return pending;
  }

  /** To be called at first, and whenever the leader may have changed. */
  relink(): void {
    this.link = this.#draw();
    this.#linked = false;
    if (this.#patience === undefined) this.#countUnlinked(UNLINKED_TICK_MS);
    this.#greetAfter(0);
  }

  onWelcome(): void {
    this.#cancelTimers();
    this.#isNew = false;
    this.#linked = true;
    this.#sentCount = this.#sentBytes = 0;
    for (const pending of this.#pending) {
      if (!pending.withdrawn) continue;
      this.#held.draw(NOTHING.length - pending.bytes.length);
      pending.bytes = NOTHING;
    }
    this.#flushSoon();
  }

  onAnswers({ through, answers }: Answers): void {
    while (this.#answered < through) {
      const pending = this.#pending.shift();
      if (pending === undefined) break;
      this.weigh(-pending.bytes.length);
      if (this.#sentCount > 0) {
        this.#sentCount--;
        this.#sentBytes -= pending.bytes.length;
      }
      const answer = answers.get(++this.#answered);
      pending.onAnswer?.(decodeAnswer(answer));
    }
    if (this.#sentCount < this.#pending.length) this.#flushSoon();
  }

  close(): void {
    this.#cancelTimers();
    this.#linked = false;
    this.#closed = true;
    this.#pending.clear();
    this.#held.set(0);
    this.#tellDrained();
  }

  /** Sends what has been asked, as far as the window allows. */
  flush(): void {
    const group = this.#setup.group();
    if (group === undefined) return;
    const { uplinkRunBytes, uplinkWindowBytes } = this.#setup.tuning;
    while (this.#linked && this.#sentCount < this.#pending.length && this.#sentBytes < uplinkWindowBytes) {
      const first = this.#answered + this.#sentCount + 1;
      const parts: Buffer[] = [];
      let bytes = 0;
      while (bytes < uplinkRunBytes && this.#sentCount < this.#pending.length) {
        const request = this.#pending.at(this.#sentCount++)!.bytes;
        parts.push(request);
        bytes += request.length;
      }
      this.#sentBytes += bytes;
      const run = {
        token: this.token,
        first,
        answered: this.#answered,
        requests: Buffer.concat(parts, bytes),
      };
      this.#setup.send({ group, kind: "run", run });
    }
  }

  /** When memory is short some requests are still read, since acknowledgements are among them. */
  get #heldBytesMax(): number {
    const { budget } = this.#setup.platform;
    const { uplinkRunBytes, uplinkHeldBytes } = this.#setup.tuning;
    return budget.shortage >= Shortage.HoldPublishers ? uplinkRunBytes : budget.share(16, uplinkHeldBytes);
  }

  #flushSoon(): void {
    if (this.#flushIsDue) return;
    this.#flushIsDue = true;
    this.#setup.platform.clock.defer(() => {
      this.#flushIsDue = false;
      this.flush();
    });
  }

  #greetAfter(delayMs: number): void {
    const { platform, settings, send, createGroup } = this.#setup;
    this.#retry?.cancel();
    this.#retry = platform.clock.after(delayMs, () => {
      const group = this.#setup.group();
      const greeting = {
        token: this.token,
        isNew: this.#isNew,
        answered: this.#answered,
        limits: settings(),
      };
      this.#greetAfter(GREET_AGAIN_MS);
      if (group === undefined) createGroup();
      else send({ group, kind: "greeting", link: this.link, greeting });
    });
  }

  #countUnlinked(forMs: number): void {
    this.#patience = this.#setup.platform.clock.after(UNLINKED_TICK_MS, () => {
      this.#countUnlinked(forMs + UNLINKED_TICK_MS);
      this.#onUnlinked(forMs);
    });
  }

  #cancelTimers(): void {
    this.#retry?.cancel();
    this.#patience?.cancel();
    this.#retry = this.#patience = undefined;
  }

  #tellDrained(): void {
    if (this.#drainWaiters.length > 0) for (const callback of this.#drainWaiters.splice(0)) callback();
  }

  #draw(): number {
    return this.#setup.platform.random.bytes(6).readUIntLE(0, 6);
  }
}
