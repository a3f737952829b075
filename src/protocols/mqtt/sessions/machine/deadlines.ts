export interface Scheduled {
  /** Infinity while it is not scheduled. */
  dueAtMs: number;
  /** In the heap; -1 while it is not scheduled. */
  place: number;
}

/** A heap whose items can be moved and taken out, so that any number of deadlines need one timer. */
export class DeadlineHeap<Item extends Scheduled> {
  readonly #heap: Item[] = [];

  get first(): Item | undefined {
    return this.#heap[0];
  }

  get nextMs(): number {
    return this.#heap[0]?.dueAtMs ?? Infinity;
  }

  /** Infinity takes it out. */
  set(item: Item, dueAtMs: number): void {
    item.dueAtMs = dueAtMs;
    if (dueAtMs !== Infinity) return this.#settle(item, item.place < 0 ? this.#heap.length : item.place);
    if (item.place < 0) return;
    const last = this.#heap.pop()!;
    if (last !== item) this.#settle(last, item.place);
    item.place = -1;
  }

  /** In an order that may differ between replicas. */
  takeDue(nowMs: number): Item[] {
    const due: Item[] = [];
    while (this.nextMs <= nowMs) {
      due.push(this.#heap[0]!);
      this.set(this.#heap[0]!, Infinity);
    }
    return due;
  }

  #settle(item: Item, from: number): void {
    const heap = this.#heap;
    let place = from;
    const moveTo = (other: number): void => {
      (heap[place] = heap[other]!).place = place;
      place = other;
    };
    while (place > 0 && heap[(place - 1) >> 1]!.dueAtMs > item.dueAtMs) moveTo((place - 1) >> 1);
    for (let left = 2 * place + 1; left < heap.length; left = 2 * place + 1) {
      const child = (heap[left + 1]?.dueAtMs ?? Infinity) < heap[left]!.dueAtMs ? left + 1 : left;
      if (heap[child]!.dueAtMs >= item.dueAtMs) break;
      moveTo(child);
    }
    (heap[place] = item).place = place;
  }
}
