/** The subscribers to one kind of event. They are called in the order in which they subscribed. */
export class Watchers<Args extends unknown[] = []> {
  readonly #callbacks = new Set<(...args: Args) => void>();

  /** Subscribes until the returned function is called. */
  add(callback: (...args: Args) => void): () => void {
    this.#callbacks.add(callback);
    return () => void this.#callbacks.delete(callback);
  }

  notify(...args: Args): void {
    if (this.#callbacks.size > 0) for (const callback of this.#callbacks) callback(...args);
  }

  /** Resolves once the condition holds, which is checked now and after each event. */
  until(holds: () => boolean): Promise<void> {
    return new Promise((resolve) => {
      if (holds()) return resolve();
      const stop = this.add(() => {
        if (!holds()) return;
        stop();
        resolve();
      });
    });
  }
}
