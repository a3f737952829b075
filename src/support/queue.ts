const CAPACITY_MIN = 8;
/** An emptied ring larger than this is let go, so that one burst does not hold its memory for good. */
const CAPACITY_KEPT_MAX = 16_384;

/** First in, first out, on a ring buffer: `Array.shift` moves every element once an array is large. */
export class Queue<T> implements Iterable<T> {
  /** Its length is zero or a power of two. */
  #ring: (T | undefined)[] = [];
  #head = 0;
  #length = 0;

  get length(): number {
    return this.#length;
  }

  push(item: T): void {
    if (this.#length === this.#ring.length) this.#grow();
    this.#ring[this.#slot(this.#length)] = item;
    this.#length++;
  }

  shift(): T | undefined {
    if (this.#length === 0) return undefined;
    const item = this.#ring[this.#head];
    this.#ring[this.#head] = undefined;
    this.#head = this.#slot(1);
    this.#length--;
    if (this.#length === 0 && this.#ring.length > CAPACITY_KEPT_MAX) this.clear();
    return item;
  }

  /** The item that `shift` would give. */
  peek(): T | undefined {
    return this.at(0);
  }

  /** Counts from the oldest item, or back from the newest when `index` is negative. */
  at(index: number): T | undefined {
    const offset = index < 0 ? index + this.#length : index;
    return offset >= 0 && offset < this.#length ? this.#ring[this.#slot(offset)] : undefined;
  }

  clear(): void {
    this.#ring = [];
    this.#head = 0;
    this.#length = 0;
  }

  /** Oldest first. The queue must not be shifted meanwhile. */
  *[Symbol.iterator](): Iterator<T> {
    for (let offset = 0; offset < this.#length; offset++) {
      const item = this.#ring[this.#slot(offset)];
      if (item !== undefined) yield item;
    }
  }

  #slot(offset: number): number {
    return (this.#head + offset) & (this.#ring.length - 1);
  }

  #grow(): void {
    const ring = this.#ring.slice(this.#head).concat(this.#ring.slice(0, this.#head));
    const capacity = Math.max(CAPACITY_MIN, ring.length * 2);
    while (ring.length < capacity) ring.push(undefined);
    this.#ring = ring;
    this.#head = 0;
  }
}
