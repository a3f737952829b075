import { writeSync } from "node:fs";
import { ConfigError } from "../../config/language/tree.js";
import type { Options } from "../../config/options.js";
import { localUrl } from "../../server/addresses.js";
import { launch, type Launched } from "../../server/launch.js";
import { HOLDFAST_VERSION } from "../../server/version.js";
import { describeError } from "../../support/errors.js";
import type { Invocation } from "../arguments/flags.js";
import type { Settled } from "../arguments/settle-options.js";
import { Log } from "../output/log.js";
import { HeapGovernor } from "./heap.js";
import { ProcessFiles } from "./process-files.js";
import { Reloader } from "./reloader.js";
import { nameProcess } from "./signal.js";
import { machineMemoryBytes } from "../../platform/node/machine.js";
import { createNodePlatform } from "../../platform/node/platform.js";

const STANDARD_OUTPUT = 1;
const STOP_SIGNALS = ["SIGTERM", "SIGINT"] as const;
const LAME_DUCK_SIGNAL = "SIGUSR2";

/** Serves until a signal says to stop, and gives the exit code. */
export async function serve(invocation: Invocation, settled: Settled, welcome: boolean): Promise<number> {
  const { options, warnings } = settled;
  const log = new Log(options);
  const limitBytes = machineMemoryBytes(options.memoryLimitBytes);
  const platform = createNodePlatform(limitBytes);
  const heap = new HeapGovernor(limitBytes, platform.budget, log);
  process.on("exit", () => log.drain());
  // Before the start, so that a signal during recovery does not cut it short.
  const stopAsked = trapSignals(log);
  const lameDuckAsked = new Promise((resolve) => process.on(LAME_DUCK_SIGNAL, resolve));
  const files = new ProcessFiles(log);
  let launched: Launched | undefined;
  log.info(`Starting Holdfast ${HOLDFAST_VERSION}`);
  if (invocation.configFile !== undefined) log.info(`Using configuration file: ${invocation.configFile}`);
  log.info(`Memory: ${inMebibytes(limitBytes)}, with a budget of ${inMebibytes(platform.budget.sizeBytes)}`);
  for (const warning of warnings) log.warn(warning);
  const starting = launch(options, log, (error) => exitAtOnce(log, error), platform);
  const reloader = new Reloader(invocation, settled, log, [log, files]);
  process.on("SIGHUP", () => reloader.request(starting));
  nameProcess();
  try {
    launched = await starting;
    heap.collectAfterRecovery();
    launched.onReloadRequest(async () => reloader.reloadNow(await starting));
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

function inMebibytes(bytes: number): string {
  return `${Math.round(bytes / 2 ** 20)} MiB`;
}

/** Nothing more may be written or acknowledged after a failed sync. The next start recovers from the disk. */
function exitAtOnce(log: Log, error: Error): never {
  log.fatal(`Stopping, because the store failed: ${describeError(error)}`);
  process.exit(1);
}

function trapSignals(log: Log): Promise<void> {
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
