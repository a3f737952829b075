import { isAtLeast, type Position } from "./types.js";

/**
 * A replica that has just started cannot be sure of its log's end, since a disk that took back a synced write leaves
 * the same bytes as a torn one. Whatever it helped to commit, another voter has too. So until a leader has brought it
 * level, it backs no candidate, itself included, that is behind any voter which is up.
 *
 * It never waits for a voter that is down, or an ordinary power cut could stop the group.
 */
export class Doubt {
  readonly #ticksMax: number;
  /** By voter, a position that its log is not past. A voter without a leader states that whenever it campaigns. */
  readonly #ends = new Map<string, Position>();
  /** Since a vote was first withheld. Undefined until then. */
  #ticks: number | undefined;

  /** A voter that is up may still be unable to answer or to win, so votes are withheld for `ticksMax` at most. */
  constructor(ticksMax: number) {
    this.#ticksMax = ticksMax;
  }

  get isWithholding(): boolean {
    return this.#ticks !== undefined;
  }

  get isSpent(): boolean {
    return (this.#ticks ?? 0) >= this.#ticksMax;
  }

  hear(voter: string, end: Position): void {
    this.#ends.set(voter, end);
  }

  /** The voter may have restarted, and has the full time to answer. */
  onPeerUp(voter: string): void {
    this.#ends.delete(voter);
    this.#ticks = undefined;
  }

  allows(last: Position, liveVoters: readonly string[]): boolean {
    const isCovered = (voter: string): boolean => {
      const end = this.#ends.get(voter);
      return end !== undefined && isAtLeast(last, end);
    };
    if (liveVoters.every(isCovered)) return true;
    this.#ticks ??= 0;
    return false;
  }

  tick(): void {
    if (this.#ticks !== undefined) this.#ticks++;
  }
}
