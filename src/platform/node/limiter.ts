interface Waiter {
  readonly admit: () => void;
  next: Waiter | undefined;
}

/** Runs a bounded number of tasks at a time, and starts them in the order they came. */
export class Limiter {
  private first: Waiter | undefined = undefined;
  private last: Waiter | undefined = undefined;

  constructor(private free: number) {}

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.free > 0) this.free--;
    else await new Promise<void>((admit) => this.enqueue({ admit, next: undefined }));
    try {
      return await task();
    } finally {
      this.handOver();
    }
  }

  private enqueue(waiter: Waiter): void {
    if (this.last === undefined) this.first = waiter;
    else this.last.next = waiter;
    this.last = waiter;
  }

  private handOver(): void {
    const waiter = this.first;
    if (waiter === undefined) {
      this.free++;
      return;
    }
    this.first = waiter.next;
    if (this.first === undefined) this.last = undefined;
    waiter.admit();
  }
}

/**
 * All disk work but the journal's writes. Node.js has four pool threads for the whole process, so with two
 * at most taken here, a journal write always finds one free.
 */
export const backgroundDisk = new Limiter(2);
