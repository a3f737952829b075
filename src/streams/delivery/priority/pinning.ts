import type { Timer } from "../../../platform/clock.js";
import { PIN_ID_LENGTH } from "../../machine/config.js";
import { nanosecondsToMs } from "../../../support/time.js";
import { randomName } from "../../api/random-name.js";
import type { OutletHost } from "../outlet.js";
import { type Status, unfilled } from "../status.js";
import type { Contender, PriorityPolicy } from "./policy.js";

export interface Pin {
  readonly id: string;
  readonly group: string;
  /** On the wall clock. */
  readonly sinceMs: number;
}

/**
 * The `pinned_client` policy: the first pull to be served is given an id, and only pulls that bear it are served
 * until none has come for `priority_timeout`. A new leader knows no pin, and so chooses again.
 */
export class Pinning implements PriorityPolicy {
  readonly obstacle = "pinned_elsewhere";
  #pin: Pin | undefined;
  /** The pull that took the pin, while it lasts. */
  #claimant: Contender | undefined;
  #timer: Timer | undefined;

  constructor(private readonly host: OutletHost) {}

  get pin(): Pin | undefined {
    return this.#pin;
  }

  allowance({ pinId }: Contender): number {
    return pinId === (this.#pin?.id ?? "") ? Infinity : 0;
  }

  /** Unlike nats-server's, a refusal says how much it leaves unfilled, without which nats.js waits for it. */
  admit(pull: Contender): Status | undefined {
    if (pull.pinId === "" || this.#pin === undefined) return this.dismissal(pull);
    if (pull.pinId !== this.#pin.id)
      return unfilled("423 Nats-Pin-Id mismatch", pull.messagesLeft, pull.bytesLeft);
    this.#renew();
    return undefined;
  }

  dismissal({ pinId, messagesLeft, bytesLeft }: Contender): Status | undefined {
    const isStale = pinId !== "" && pinId !== this.#pin?.id;
    return isStale ? unfilled("423 Nats-Wrong-Pin-Id", messagesLeft, bytesLeft) : undefined;
  }

  onOffer(pull: Contender): void {
    if (this.#pin !== undefined) return;
    const { consumer, context } = this.host;
    const { platform, advisories, stream } = context;
    const group = pull.request.group || (consumer.config.priority_groups?.[0] ?? "");
    pull.pinId = randomName(platform.random, PIN_ID_LENGTH);
    this.#pin = { id: pull.pinId, group, sinceMs: platform.clock.nowMs() };
    this.#claimant = pull;
    this.#renew();
    advisories.consumerPinned(stream, consumer.config.name, group, pull.pinId);
  }

  /** A client learns its id from a message. One that was sent none could only hold the others up. */
  onEnded(pull: Contender): void {
    if (pull !== this.#claimant) return;
    this.#claimant = undefined;
    if (pull.messagesLeft === pull.request.batch) this.release();
  }

  unpin(group: string, reason: "admin" | "timeout"): void {
    const { consumer, context } = this.host;
    this.release();
    context.advisories.consumerUnpinned(context.stream, consumer.config.name, group, reason);
  }

  release(): void {
    this.#timer?.cancel();
    this.#pin = this.#claimant = this.#timer = undefined;
    this.host.wake();
  }

  #renew(): void {
    const { consumer, context } = this.host;
    const timeoutMs = nanosecondsToMs(consumer.config.priority_timeout ?? 0n);
    this.#timer?.cancel();
    this.#timer = context.platform.clock.after(timeoutMs, () => this.unpin(this.#pin!.group, "timeout"));
  }
}
