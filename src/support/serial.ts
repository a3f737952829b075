/** Runs tasks one after another. A task's failure is its caller's, and does not stop the next. */
export class Serial {
  #last: Promise<unknown> = Promise.resolve();

  run<T>(task: () => Promise<T>): Promise<T> {
    const result = this.#last.then(task);
    this.#last = result.catch(() => {});
    return result;
  }

  /** Resolves once every task given so far has ended. */
  async idle(): Promise<void> {
    await this.#last;
  }
}

/** As `Serial`, but once a task has failed, every later one fails in the same way without being run. */
export class FailStopSerial extends Serial {
  #failure: { readonly cause: unknown } | undefined;

  override run<T>(task: () => Promise<T>): Promise<T> {
    return super.run(async () => {
      if (this.#failure !== undefined) throw this.#failure.cause;
      try {
        return await task();
      } catch (cause) {
        this.#failure = { cause };
        throw cause;
      }
    });
  }
}

/** Runs `task` on every item, a few at a time. Rejects with the first failure, but only once all have ended. */
export async function forEachLimited<T>(
  items: Iterable<T>,
  limit: number,
  task: (item: T) => Promise<void>,
): Promise<void> {
  const all = [...items];
  const waiting = all.values();
  const failures: unknown[] = [];
  const work = async (): Promise<void> => {
    for (const item of waiting) await task(item).catch((error: unknown) => failures.push(error));
  };
  await Promise.all(all.slice(0, limit).map(work));
  if (failures.length > 0) throw failures[0];
}
