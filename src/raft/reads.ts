import type { Host } from "./types.js";

/**
 * Reads that wait for proof of leadership: a majority's answers to appends sent after the read arrived.
 * One round is out at a time, and all the reads that arrive meanwhile share the next.
 */
export class Reads {
  /** Answers to appends from this one on prove the round that is out. 0 when none is. */
  sequence = 0;
  private asked: number[] = [];
  private waiting: number[] = [];

  get count(): number {
    return this.asked.length + this.waiting.length;
  }

  add(id: number): void {
    this.waiting.push(id);
  }

  /** False if a round is already out, or no read needs one. */
  startRound(sequence: number): boolean {
    if (this.sequence !== 0 || this.waiting.length === 0) return false;
    this.sequence = sequence;
    this.asked = this.waiting;
    this.waiting = [];
    return true;
  }

  finishRound(host: Host, index: number): void {
    for (const id of this.asked) host.onRead(id, index);
    this.asked = [];
    this.sequence = 0;
  }

  abandon(host: Host): void {
    for (const id of [...this.asked, ...this.waiting]) host.onRead(id, undefined);
  }
}
