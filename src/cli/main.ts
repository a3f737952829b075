#!/usr/bin/env node
import { CommanderError } from "commander";
import { ConfigError } from "../config/language/tree.js";
import { UNASKED_MONITOR } from "../config/options.js";
import { silentLogger } from "../platform/logger.js";
import { NodeTransports } from "../server/node-transports.js";
import { describeError } from "../support/errors.js";
import { createProgram, fromGoFlags, settleOptions } from "./arguments/command-line.js";
import { UsageError, type Invocation } from "./arguments/flags.js";
import { EXECUTABLE_NAME } from "./executable-name.js";
import { escapeControls } from "./output/log.js";
import { sendSignal } from "./serve/signal.js";

const EXIT_FAILED = 1;
const EXIT_USAGE = 2;

/** Commands that run no server. Each parses its own arguments, and gives the exit code. */
const CLIENT_COMMANDS = new Map<string, (args: readonly string[]) => Promise<number>>([
  ["status", async (rest) => (await import("./client/status.js")).status(rest)],
  ["check", async (rest) => (await import("./offline/check.js")).check(rest)],
  ["why", async (rest) => (await import("./client/why.js")).why(rest)],
  ["migrate", async (rest) => (await import("./migrate/command.js")).migrate(rest)],
  ["redrive", async (rest) => (await import("./client/redrive.js")).redrive(rest)],
]);

const args = process.argv.slice(2);
const isRecovery = args[0] === "recover";

async function run(invocation: Invocation): Promise<void> {
  if (invocation.confirmed && !isRecovery) throw new UsageError("--yes is only for holdfast recover");
  if (invocation.signal !== undefined) return sendSignal(invocation.signal);
  if (invocation.checkOnly) return check(invocation);
  if (args.length === 0) Object.assign(invocation.options, UNASKED_MONITOR);
  const settled = settleOptions(invocation);
  if (isRecovery) {
    const { recover } = await import("./offline/recover.js");
    return recover(settled, invocation.confirmed);
  }
  // Loaded only now, so that help and a check do not wait for the whole server to load.
  const { serve } = await import("./serve/serve.js");
  process.exitCode = await serve(invocation, settled, args.length === 0);
}

async function check(invocation: Invocation): Promise<void> {
  if (invocation.configFile === undefined) throw new UsageError("-t needs a config file, given with -c");
  const { options, warnings } = settleOptions(invocation);
  const warn = (warning: string): void => tell(`warning: ${warning}`);
  for (const warning of warnings) warn(warning);
  await NodeTransports.load(options, { ...silentLogger, warn });
  tell(`configuration file ${invocation.configFile} is valid`);
}

function tell(line: string): void {
  process.stderr.write(`${EXECUTABLE_NAME}: ${escapeControls(line)}\n`);
}

/** Gives the exit code. */
function report(error: unknown): number {
  // Commander has already printed what it has to say, which may be the help that was asked for.
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : EXIT_USAGE;
  if (error instanceof UsageError) {
    tell(`${error.message} (holdfast --help lists the flags)`);
    return EXIT_USAGE;
  }
  for (const line of error instanceof ConfigError ? error.problems : [describeError(error)]) tell(line);
  return EXIT_FAILED;
}

try {
  const clientCommand = CLIENT_COMMANDS.get(args[0] ?? "");
  if (clientCommand) process.exitCode = await clientCommand(args.slice(1));
  else await createProgram(run).parseAsync(fromGoFlags(args.slice(isRecovery ? 1 : 0)), { from: "user" });
} catch (error) {
  process.exitCode = report(error);
}
