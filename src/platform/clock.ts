export interface Clock {
  /** Wall time in milliseconds since 1970, with a fraction good to a microsecond. It may jump either way. */
  nowMs(): number;
  /** Milliseconds from an arbitrary start. It never goes back. */
  monotonicMs(): number;
  /** Calls back once, after any delay however long. */
  after(delayMs: number, callback: () => void): Timer;
  /** Calls back once the input that is ready now has been handled, which is how work is batched. */
  defer(callback: () => void): void;
}

export interface Timer {
  cancel(): void;
}

/** Lets long work give way to whatever input is ready. */
export function nextTurn(clock: Pick<Clock, "defer">): Promise<void> {
  return new Promise((resolve) => clock.defer(resolve));
}
