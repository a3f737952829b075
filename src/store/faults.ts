import type { Clock } from "../platform/clock.js";
import { errorCode, isDiskFull, isMissing } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import { TaskScope } from "../platform/task-scope.js";
import { describeError } from "../support/errors.js";
import { Watchers } from "../support/watchers.js";
import { adviceFor, FileAccessError, isOutOfHandles, StoreRefusedError } from "./errors.js";

/** The pauses between the attempts at one operation. They are short, since a client may be waiting. */
const PAUSES_MS = [10, 40, 150];
/** A start that is refused costs more than one that is late. */
const PAUSES_AT_START_MS = [...PAUSES_MS, 400, 800, 1600];
const CHECK_MS = 500;
/** A fault that only other work can find again is over once that work has not failed for this long. */
const QUIET_MS = 2000;
/** After this long, a replica stops waiting for its own file and turns to the others. */
const LASTING_MS = 5000;
/** When a whole volume fails, the log names this many of its files. */
const LOGGED_MAX = 16;
/** Running out of file handles is one fault, whichever files meet it. */
const HANDLES = "";

interface Fault {
  readonly description: string;
  readonly isLogged: boolean;
  readonly sinceMs: number;
  failedAtMs: number;
  retry: (() => Promise<unknown>) | undefined;
}

/** Retries what fails without harming a file, and knows which such faults have not yet passed. */
export class DiskFaults {
  /** Told again and again of a file that has been out of reach for some seconds. */
  readonly lasting = new Watchers<[path: string]>();
  /** Until this is set, a fault that outlasts its retries refuses the start. */
  serving = false;

  readonly #clock: Clock;
  readonly #logger: Logger;
  /** By path. */
  readonly #faults = new Map<string, Fault>();
  readonly #tasks: TaskScope;
  #isChecking = false;

  constructor(clock: Clock, logger: Logger, halt: (error: unknown) => void) {
    this.#clock = clock;
    this.#logger = logger;
    this.#tasks = new TaskScope(clock, halt);
  }

  /** The oldest fault that has not passed, for a health check. */
  get trouble(): string | undefined {
    return this.#faults.values().next().value?.description;
  }

  has(path: string): boolean {
    return this.#faults.has(path);
  }

  /**
   * Runs an operation that is safe to repeat, a few times if it must, and then throws a `FileAccessError`.
   * That the path is not there, or that the disk is full, is an answer and is thrown as it is.
   */
  async attempt<T>(path: string, operation: () => Promise<T>): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        return await operation();
      } catch (error) {
        if (isAnswer(error)) throw error;
        const pauseMs = (this.serving ? PAUSES_MS : PAUSES_AT_START_MS)[failures];
        const isKnown = this.has(isOutOfHandles(error) ? HANDLES : path);
        this.#logger.debug(`An attempt on ${path} failed: ${describeError(error)}`);
        if (isKnown || pauseMs === undefined || !(await this.sleep(pauseMs)))
          throw new FileAccessError(path, error);
      }
    }
  }

  /** As `attempt`, with no pauses, for a caller that cannot wait. It throws what the operation does. */
  attemptNow<T>(path: string, operation: () => T): T {
    for (let left = this.has(path) ? 0 : PAUSES_MS.length; ; left--) {
      try {
        return operation();
      } catch (error) {
        if (left === 0 || isAnswer(error)) throw error;
      }
    }
  }

  /** Reports a fault that its finder will meet again for as long as it lasts. */
  note(error: unknown): void {
    if (isOutOfHandles(error))
      this.#add(HANDLES, `the store is out of file handles (${errorCode(error)})`, error);
    else if (error instanceof FileAccessError)
      this.#add(error.path, `${error.path} is out of reach (${error.reason})`, error);
  }

  /** Reports that `what` cannot be read, until `retry` succeeds. */
  watch(error: FileAccessError, what: string, retry: () => Promise<unknown>): void {
    if (isOutOfHandles(error)) return this.note(error);
    this.#add(error.path, `${what} cannot be read (${error.reason})`, error).retry ??= retry;
  }

  /** False if the store closes first. */
  sleep(delayMs: number): Promise<boolean> {
    return this.#tasks.sleep(delayMs);
  }

  /** From here on nothing is tried twice. */
  close(): Promise<void> {
    this.#tasks.stop();
    return this.#tasks.idle();
  }

  #add(key: string, description: string, error: unknown): Fault {
    const nowMs = this.#clock.monotonicMs();
    let fault = this.#faults.get(key);
    if (fault === undefined) {
      const isLogged = this.#faults.size < LOGGED_MAX;
      fault = { description, isLogged, sinceMs: nowMs, failedAtMs: nowMs, retry: undefined };
      this.#faults.set(key, fault);
      if (isLogged)
        this.#logger.error(`The store waits and tries again: ${description}. ${adviceFor(error)}`);
    }
    fault.failedAtMs = nowMs;
    if (!this.#isChecking) this.#tasks.spawn(this.#checkUntilOver());
    return fault;
  }

  async #checkUntilOver(): Promise<void> {
    this.#isChecking = true;
    while (this.#faults.size > 0 && (await this.sleep(CHECK_MS))) await this.#checkAll();
    this.#isChecking = false;
  }

  async #checkAll(): Promise<void> {
    for (const [key, fault] of this.#faults) {
      const hasPassed = await this.#hasPassed(fault);
      if (this.#tasks.stopping) return;
      if (hasPassed) {
        this.#faults.delete(key);
        if (fault.isLogged) this.#logger.info(`A fault of the store is over: ${fault.description}`);
      } else if (key !== HANDLES && fault.failedAtMs - fault.sinceMs >= LASTING_MS) this.lasting.notify(key);
    }
  }

  async #hasPassed(fault: Fault): Promise<boolean> {
    if (fault.retry === undefined) return this.#clock.monotonicMs() - fault.failedAtMs >= QUIET_MS;
    try {
      await fault.retry();
      return true;
    } catch {
      fault.failedAtMs = this.#clock.monotonicMs();
      return false;
    }
  }
}

function isAnswer(error: unknown): boolean {
  if (error instanceof FileAccessError || error instanceof StoreRefusedError) return true;
  return isMissing(error) || errorCode(error) === "ENOTDIR" || isDiskFull(error);
}
