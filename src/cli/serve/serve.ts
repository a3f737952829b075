import { renameSync, rmSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";
import { ConfigError, locate } from "../../config/language/tree.js";
import type { Options } from "../../config/options.js";
import type { Logger } from "../../platform/logger.js";
import { machineMemoryBytes } from "../../platform/node/machine.js";
import { createNodePlatform } from "../../platform/node/platform.js";
import { poller } from "../../platform/node/poller.js";
import { localUrl, schemesOf } from "../../server/addresses.js";
import { launch, type Launched } from "../../server/launch.js";
import type { Commit, Reloadable } from "../../server/reload.js";
import { HOLDFAST_VERSION } from "../../server/version.js";
import { describeError } from "../../support/errors.js";
import { Serial } from "../../support/serial.js";
import type { Invocation } from "../arguments/flags.js";
import { type Settled, settleOptions } from "../arguments/command-line.js";
import { EXECUTABLE_NAME } from "../executable-name.js";
import { ServerLog } from "../output/log.js";
import { HeapGovernor } from "./heap.js";
import { nameProcess } from "./signal.js";

const STANDARD_OUTPUT = 1;
const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;
const LAME_DUCK_SIGNAL = "SIGUSR2";

/** Serves until a signal says to stop, and gives the exit code. */
export async function serve(invocation: Invocation, settled: Settled, welcome: boolean): Promise<number> {
  const { options, warnings } = settled;
  const log = new ServerLog(options);
  const limitBytes = machineMemoryBytes(options.memoryLimitBytes);
  const platform = createNodePlatform(limitBytes);
  const heap = new HeapGovernor(limitBytes, platform.budget, log);
  poller.isEnabled = true;
  optimiseEarly();
  process.on("exit", () => log.drain());
  // Before the start, so that a signal during recovery does not cut it short.
  const stopAsked = trapSignals(log);
  const lameDuckAsked = new Promise((resolve) => process.on(LAME_DUCK_SIGNAL, resolve));
  const files = new ProcessFiles(log);
  let launched: Launched | undefined;
  log.info(`Starting Holdfast ${HOLDFAST_VERSION}`);
  if (invocation.configFile !== undefined) log.info(`Using configuration file: ${invocation.configFile}`);
  const { budget } = platform;
  const stateLimit = inMebibytes(budget.stateBytesMax);
  log.info(
    `Memory: ${inMebibytes(limitBytes)}, with a budget of ${inMebibytes(budget.sizeBytes)}, of which ${stateLimit} is for state`,
  );
  if ((options.memoryLimitBytes ?? 0) > limitBytes)
    log.warn("memory_limit is more than the machine or the container has, so it has no effect");
  for (const warning of warnings) log.warn(warning);
  const starting: Promise<Launched> = launch(options, log, {
    platform,
    onFailure: (error) => exitAtOnce(log, error),
    readAgain: async () => reloader.reloadNow(await starting),
  });
  const reloader = new Reloader(invocation, settled, log, [log, files]);
  process.on("SIGHUP", () => reloader.request(starting));
  nameProcess();
  try {
    launched = await starting;
    heap.collectAfterRecovery();
    if (budget.stateBytes > budget.stateBytesMax)
      log.warn(
        `What is stored takes ${inMebibytes(budget.stateBytes)} of memory, and the limit for state is ${stateLimit}. Publishes are refused until a stream is purged or the server has more memory`,
      );
    files.write(options, launched);
    log.info("Server is ready");
    if (welcome) printWelcome(welcomeText(options, launched));
    const { server } = launched;
    await Promise.race([stopAsked, lameDuckAsked.then(() => server.lameDuck())]);
    log.info("Initiating Shutdown...");
    await launched.close();
    files.remove();
    log.info("Server Exiting..");
    return 0;
  } catch (error) {
    for (const line of error instanceof ConfigError ? error.problems : [describeError(error)])
      log.fatal(line);
    if (error instanceof Error) log.debug(error.stack ?? "");
    // Whoever ran the command is looking at the terminal and not at the file.
    if (options.logFile !== undefined) throw error;
    return 1;
  } finally {
    await launched?.close().catch(() => {});
    files.remove();
  }
}

/**
 * Node.js 20 has no compiler between its baseline and its best, and by default takes ten thousand commits to optimise a
 * path so long. With a quarter of that wait, a fresh server acks lone publishes a quarter faster. Later versions do not have the flag.
 */
function optimiseEarly(): void {
  if (process.versions.v8.startsWith("11.")) setFlagsFromString("--interrupt-budget=16384");
}

function inMebibytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20)} MiB`;
}

/** Nothing more may be written or acknowledged after a failed sync. The next start recovers from the disk. */
function exitAtOnce(log: ServerLog, error: Error): never {
  log.fatal(`Stopping, because the store failed: ${describeError(error)}`);
  process.exit(1);
}

function trapSignals(log: ServerLog): Promise<void> {
  // Left alone, this one would make Node.js open its debugger's port.
  process.on("SIGUSR1", () => log.reopen());
  // A repeat is not taken as impatience: `npm start` passes on the Ctrl-C that the terminal also sent.
  return new Promise((resolve) => {
    for (const signal of STOP_SIGNALS) {
      process.on(signal, () => {
        log.info(`Trapped ${signal}, stopping`);
        resolve();
      });
    }
  });
}

function printWelcome(text: string): void {
  try {
    writeSync(STANDARD_OUTPUT, text);
  } catch {
    // A closed pipe or a full disk is no reason to stop serving, as it would be for `process.stdout`.
  }
}

function welcomeText({ storeDir }: Options, { server, monitorAddress }: Launched): string {
  const dashboard = monitorAddress ? `Its dashboard is at ${localUrl("http", monitorAddress)}\n` : "";
  return `
Holdfast is serving NATS and JetStream at ${localUrl("nats", server.address)}, to this machine only.
${dashboard}Data is kept in ${storeDir}

Try it with any NATS client, such as the nats command:
  nats stream add ORDERS --subjects "orders.>" --defaults
  nats publish --jetstream orders.new hello
  nats stream get ORDERS 1

Ctrl-C stops it, and --help lists the flags.

`;
}

/** Reads the config file again, under the same flags, and says in the log what came of it. */
export class Reloader {
  readonly #invocation: Invocation;
  #current: Settled;
  readonly #log: Logger;
  /** Those of the process around the server. */
  readonly #parts: readonly Reloadable[];
  readonly #serial = new Serial();
  #queued = false;

  constructor(invocation: Invocation, current: Settled, log: Logger, parts: readonly Reloadable[]) {
    this.#invocation = invocation;
    this.#current = current;
    this.#log = log;
    this.#parts = parts;
  }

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
      const next = settleOptions(this.#invocation);
      if (next.hasEmptyFile && !this.#current.hasEmptyFile) {
        // Caught between being truncated and being written, most likely. Taking it would let everyone in.
        throw new Error(`${this.#invocation.configFile} is empty`);
      }
      const sourceOf = (option: keyof Options) => next.source(option) ?? this.#current.source(option);
      const changed = await launched.reload(next.options, this.#parts, (option) => {
        const entry = sourceOf(option);
        return entry ? locate(entry.position, entry.key) : option;
      });
      for (const warning of next.warnings) this.#log.warn(warning);
      for (const key of new Set(changed.map((option) => sourceOf(option)?.key ?? option))) {
        this.#log.info(`Reloaded: ${key}`);
      }
      this.#current = next;
      this.#log.info("Reloaded server configuration");
      return [];
    } catch (error) {
      const problems = error instanceof ConfigError ? error.problems : [describeError(error)];
      for (const problem of problems) this.#log.error(`Failed to reload server configuration: ${problem}`);
      return problems;
    }
  }
}

/** The pid file and the ports file, by which scripts find a running server. */
export class ProcessFiles implements Reloadable {
  readonly options = ["pidFile", "portsFileDir"] as const;
  readonly #logger: Logger;
  readonly #written: string[] = [];
  #launched: Launched | undefined;

  constructor(logger: Logger) {
    this.#logger = logger;
  }

  /** Every reload writes them again, since it may change the schemes in the ports file. */
  prepare(next: Options): Commit {
    return () => {
      const before = this.#written.splice(0);
      try {
        if (this.#launched !== undefined) this.write(next, this.#launched, before);
        for (const path of before) if (!this.#written.includes(path)) rmSync(path, { force: true });
      } catch (error) {
        this.#written.push(...before);
        this.#logger.error(`Cannot write the pid or ports file: ${describeError(error)}`);
      }
    };
  }

  write(options: Options, launched: Launched, before: readonly string[] = []): void {
    const { server, monitorAddress } = (this.#launched = launched);
    const { pidFile, portsFileDir } = options;
    if (pidFile !== undefined) {
      // Rewriting it would leave it empty for a moment, just when a script may be signalling by it.
      if (!before.includes(pidFile)) writeFileSync(pidFile, String(process.pid));
      this.#written.push(pidFile);
    }
    if (portsFileDir !== undefined) {
      const schemes = schemesOf(options);
      const ports = {
        nats: [localUrl(schemes.nats, server.address)],
        cluster: server.cluster && [localUrl(schemes.cluster, server.cluster.address)],
        mqtt: server.mqttAddress && [localUrl(schemes.mqtt, server.mqttAddress)],
        websocket: server.websocketAddress && [localUrl(schemes.websocket, server.websocketAddress)],
        leafnodes: server.leafAddress && [localUrl(schemes.leaf, server.leafAddress)],
        monitoring: monitorAddress && [localUrl(schemes.monitoring, monitorAddress)],
      };
      // Behind a wrapper script named nats-server, the name that its caller waits for cannot be learned.
      for (const name of new Set([EXECUTABLE_NAME, "nats-server"])) {
        const path = join(portsFileDir, `${name}_${process.pid}.ports`);
        // Whoever waits for the file must never find it half written.
        writeFileSync(`${path}.new`, JSON.stringify(ports));
        renameSync(`${path}.new`, path);
        this.#written.push(path);
      }
    }
  }

  remove(): void {
    for (const path of this.#written.splice(0)) rmSync(path, { force: true });
  }
}
