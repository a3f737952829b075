// Looks up host names in a child process. `dns.lookup` runs on the thread pool, where in this process it would take
// threads that the journal needs, could not be cancelled, and would be waited for at exit.
import { type ChildProcess, spawn } from "node:child_process";
import { isIP } from "node:net";

/** Names that are being looked up at once. One more fails, and its route is tried again. */
const NAMES_MAX = 256;
/** Longer than the wait between look-ups while a node is missing, so that one process serves them all. */
const IDLE_MS = 10_000;

/** It kills itself when its parent has gone, since an exit would wait for the look-ups. */
const SCRIPT = `
  process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
  process.on("message", (host) =>
    require("node:dns").lookup(host, { all: true }, (error, found = []) =>
      process.send({ host, error: error?.message, addresses: found.map(({ address }) => address) })));`;

interface Answer {
  readonly host: string;
  readonly error?: string;
  readonly addresses: string[];
}

type Waiter = (outcome: string[] | Error) => void;

let current: LookUpProcess | undefined;

/** Every address that the system gives for the name. */
export async function resolveHost(host: string, signal?: AbortSignal): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  signal?.throwIfAborted();
  return (current ??= new LookUpProcess()).lookUp(host, signal);
}

class LookUpProcess {
  readonly #child: ChildProcess;
  /** By name. One that nobody waits for any more stays until it is answered, so that it is not asked twice. */
  readonly #waiters = new Map<string, Set<Waiter>>();
  #idleTimer: NodeJS.Timeout | undefined;

  constructor() {
    // Look-ups may take half of a pool. The server's own options, such as a debugger's port, are not for this process.
    const env = { ...process.env, NODE_OPTIONS: "", UV_THREADPOOL_SIZE: "64" };
    this.#child = spawn(process.execPath, ["-e", SCRIPT], {
      env,
      stdio: ["ignore", "ignore", "ignore", "ipc"],
    })
      .on("message", (answer: Answer) => this.#onAnswer(answer))
      .on("error", (error) => this.#end(error))
      .on("exit", () => this.#end());
  }

  lookUp(host: string, signal: AbortSignal | undefined): Promise<string[]> {
    return new Promise((resolve, reject) => {
      const known = this.#waiters.get(host);
      if (!known && this.#waiters.size >= NAMES_MAX)
        throw new Error(`${NAMES_MAX} other names are being looked up`);
      const waiters = known ?? new Set<Waiter>();
      const settle: Waiter = (outcome) => {
        waiters.delete(settle);
        signal?.removeEventListener("abort", abort);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const abort = (): void => {
        settle(new Error(`the look-up of ${host} was given up`));
        if (!this.#isAwaited) this.#end();
      };
      signal?.addEventListener("abort", abort);
      this.#waiters.set(host, waiters.add(settle));
      clearTimeout(this.#idleTimer);
      this.#child.ref();
      // A process that could not be started has no channel, and its error follows.
      if (!known && this.#child.connected) this.#child.send(host);
    });
  }

  get #isAwaited(): boolean {
    return [...this.#waiters.values()].some(({ size }) => size > 0);
  }

  #onAnswer({ host, error, addresses }: Answer): void {
    for (const settle of this.#waiters.get(host) ?? [])
      settle(error === undefined ? addresses : new Error(error));
    this.#waiters.delete(host);
    if (this.#isAwaited) return;
    this.#child.unref();
    this.#child.channel?.unref();
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(() => this.#end(), IDLE_MS).unref();
  }

  #end(cause = new Error("the process that looks up names has ended")): void {
    if (current === this) current = undefined;
    clearTimeout(this.#idleTimer);
    // Without a pid, the signal would go to this process's whole group.
    if (this.#child.pid !== undefined) this.#child.kill("SIGKILL");
    for (const waiters of this.#waiters.values()) for (const settle of waiters) settle(cause);
  }
}
