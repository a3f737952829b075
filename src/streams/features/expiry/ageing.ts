// Which messages have had their time, by the stream's `max_age` or by their own TTL.
import type { Messages } from "../../machine/messages.js";
import { Deadlines } from "./deadlines.js";

export class Ageing {
  /** When each message that has a TTL expires. Infinity exempts it from `max_age` too. */
  readonly ttls: Deadlines;
  /** Every message below this is exempt. It only saves looking at them again, so it is in no checkpoint. */
  #exemptBelow = 1;

  constructor(private readonly messages: Messages) {
    this.ttls = new Deadlines("ttl/", messages.index);
  }

  /** When the next message expires; Infinity if none will. */
  earliestMs(maxAgeMs: number): number {
    return Math.min(
      this.ttls.earliestMs,
      maxAgeMs === 0 ? Infinity : this.messages.storedMs(this.#oldest()) + maxAgeMs,
    );
  }

  /** The lowest `limit` sequences that have expired. */
  due(nowMs: number, maxAgeMs: number, limit: number): number[] {
    const aged: number[] = [];
    let at = maxAgeMs === 0 ? 0 : this.#oldest();
    for (
      ;
      aged.length < limit && this.messages.storedMs(at) + maxAgeMs <= nowMs;
      at = this.#nextMortal(at + 1)
    )
      aged.push(at);
    if (this.ttls.earliestMs > nowMs) return aged;
    return [...new Set([...aged, ...this.ttls.due(nowMs, limit)])].sort((a, b) => a - b).slice(0, limit);
  }

  isDue(sequence: number, nowMs: number, maxAgeMs: number): boolean {
    const expiryMs = this.ttls.get(sequence);
    if (expiryMs === Infinity) return false;
    return (
      (expiryMs ?? Infinity) <= nowMs ||
      (maxAgeMs > 0 && this.messages.storedMs(sequence) + maxAgeMs <= nowMs)
    );
  }

  #oldest(): number {
    if (this.ttls.size === 0) return this.messages.index.first;
    const oldest = this.#nextMortal(this.#exemptBelow);
    this.#exemptBelow = oldest || this.messages.lastSequence + 1;
    return oldest;
  }

  #nextMortal(from: number): number {
    const { index } = this.messages;
    let at = index.next(from);
    while (at !== 0 && this.ttls.size > 0 && this.ttls.get(at) === Infinity) at = index.next(at + 1);
    return at;
  }
}
