import type { Timer } from "../../../src/platform/clock.js";

export class ScheduledEvent implements Timer {
  constructor(
    readonly atMs: number,
    readonly order: number,
    public callback: (() => void) | undefined,
  ) {}

  cancel(): void {
    this.callback = undefined;
  }

  precedes(other: ScheduledEvent): boolean {
    return this.atMs < other.atMs || (this.atMs === other.atMs && this.order < other.order);
  }
}

/** A binary heap by time. Events of the same instant leave in the order they came. */
export class EventQueue {
  private readonly heap: ScheduledEvent[] = [];
  private added = 0;

  add(atMs: number, callback: () => void): ScheduledEvent {
    const event = new ScheduledEvent(atMs, this.added++, callback);
    let index = this.heap.length;
    while (index > 0 && event.precedes(this.heap[(index - 1) >> 1]!)) {
      this.heap[index] = this.heap[(index - 1) >> 1]!;
      index = (index - 1) >> 1;
    }
    this.heap[index] = event;
    return event;
  }

  /** Removes the earliest event that was not cancelled. */
  take(): ScheduledEvent | undefined {
    let event = this.takeFirst();
    while (event !== undefined && event.callback === undefined) event = this.takeFirst();
    return event;
  }

  private takeFirst(): ScheduledEvent | undefined {
    const heap = this.heap;
    const first = heap[0];
    const last = heap.pop();
    if (last === undefined || last === first) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && heap[child + 1]!.precedes(heap[child]!)) child++;
      if (!heap[child]!.precedes(last)) break;
      heap[index] = heap[child]!;
      index = child;
    }
    heap[index] = last;
    return first;
  }
}
