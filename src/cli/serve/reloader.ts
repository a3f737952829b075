import { ConfigError, locate } from "../../config/language/tree.js";
import type { Options } from "../../config/options.js";
import type { Logger } from "../../platform/logger.js";
import type { Launched } from "../../server/launch.js";
import type { Reloadable } from "../../server/reload.js";
import { describeError } from "../../support/errors.js";
import { Serial } from "../../support/serial.js";
import type { Invocation } from "../arguments/flags.js";
import { settleOptions, type Settled } from "../arguments/settle-options.js";

/** Reads the config file again, under the same flags, and says in the log what came of it. */
export class Reloader {
  readonly #serial = new Serial();
  #queued = false;

  constructor(
    private readonly invocation: Invocation,
    private current: Settled,
    private readonly log: Logger,
    /** Those of the process around the server. */
    private readonly parts: readonly Reloadable[],
  ) {}

  /** One that has yet to begin will read the latest file, so it serves for any number of requests. */
  request(started: Promise<Launched>): void {
    if (this.#queued) return;
    this.#queued = true;
    void this.#serial.run(async () => {
      const launched = await started.catch(() => undefined);
      this.#queued = false;
      if (launched?.server.isServing) await this.#reload(launched);
    });
  }

  /** For one who waits for the outcome. Rejects with the reasons if the change is refused. */
  async reloadNow(launched: Launched): Promise<void> {
    const problems = await this.#serial.run(() => this.#reload(launched));
    if (problems.length > 0) throw new Error(problems.join("; "));
  }

  /** Gives what was wrong, if anything was. */
  async #reload(launched: Launched): Promise<readonly string[]> {
    try {
      const next = settleOptions(this.invocation);
      if (next.hasEmptyFile && !this.current.hasEmptyFile) {
        // Caught between being truncated and being written, most likely. Taking it would let everyone in.
        throw new Error(`${this.invocation.configFile} is empty`);
      }
      const sourceOf = (option: keyof Options) => next.source(option) ?? this.current.source(option);
      const changed = await launched.reload(next.options, this.parts, (option) => {
        const entry = sourceOf(option);
        return entry ? locate(entry.position, entry.key) : option;
      });
      for (const warning of next.warnings) this.log.warn(warning);
      for (const key of new Set(changed.map((option) => sourceOf(option)?.key ?? option))) {
        this.log.info(`Reloaded: ${key}`);
      }
      this.current = next;
      this.log.info("Reloaded server configuration");
      return [];
    } catch (error) {
      const problems = error instanceof ConfigError ? error.problems : [describeError(error)];
      for (const problem of problems) this.log.error(`Failed to reload server configuration: ${problem}`);
      return problems;
    }
  }
}
