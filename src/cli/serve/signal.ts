import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { decodeText } from "../../config/language/document.js";
import { errorCode } from "../../platform/disk.js";
import { UsageError } from "../arguments/flags.js";
import { EXECUTABLE_NAME } from "../executable-name.js";

/** As in nats-server, where `stop` is the abrupt one. Nothing acknowledged is lost by it. */
const SIGNALS = new Map<string, NodeJS.Signals>([
  ["stop", "SIGKILL"],
  ["quit", "SIGINT"],
  ["term", "SIGTERM"],
  ["reload", "SIGHUP"],
  ["reopen", "SIGUSR1"],
  ["ldm", "SIGUSR2"],
]);

/** All that Linux keeps of a process's name. */
const PROCESS_NAME = EXECUTABLE_NAME.slice(0, 15);

/** Lets `--signal` and `pgrep` tell this server from other Node.js programs. `process.title` would hide its flags. */
export function nameProcess(): void {
  try {
    if (process.platform === "linux") writeFileSync("/proc/self/comm", PROCESS_NAME);
  } catch {
    // It can still be found by its process id.
  }
}

/** Carries out `--signal command[=target]`. The target is a process id, its first digits and "*", or a pid file. */
export function sendSignal(request: string): void {
  const [, command = "", target = ""] = /^([^=]*)(?:=(.*))?$/s.exec(request) ?? [];
  const signal = SIGNALS.get(command);
  if (signal === undefined) {
    throw new UsageError(
      `--signal takes ${[...SIGNALS.keys()].join(", ")}, but is ${JSON.stringify(command)}`,
    );
  }
  // An unset shell variable must not come to mean whichever server is running.
  if (request.endsWith("=")) throw new UsageError(`--signal ${command}= needs a process id or a pid file`);
  // There Node.js would end the process, whatever the signal.
  if (process.platform === "win32" && command !== "stop") {
    throw new Error(`Windows has no signal for ${command}, only for stop`);
  }
  for (const pid of findTargets(target)) {
    try {
      process.kill(pid, signal);
    } catch (cause) {
      const reason = errorCode(cause) === "ESRCH" ? "there is no such process" : "permission is denied";
      throw new Error(`cannot signal ${pid}: ${reason}`, { cause });
    }
  }
}

function findTargets(target: string): number[] {
  if (/^-?\d+$/.test(target)) return [toPid(target, target)];
  if (!/^(?:\d*\*)?$/.test(target)) return [toPid(readPidFile(target), `what ${target} holds`)];
  const pids = runningServers().filter((pid) => pid.startsWith(target.replace("*", "")));
  if (pids.length === 0) throw new Error(`no ${EXECUTABLE_NAME} processes are running`);
  if (pids.length === 1 || target !== "") return pids.map(Number);
  throw new Error(`several ${EXECUTABLE_NAME} processes are running, so name one: ${pids.join(", ")}`);
}

/** Zero and below would signal whole groups of processes. */
function toPid(text: string, what: string): number {
  if (/^[1-9]\d{0,8}$/.test(text)) return Number(text);
  throw new Error(`${what} is not a process id`);
}

function readPidFile(path: string): string {
  try {
    return decodeText(readFileSync(path)).trim();
  } catch (cause) {
    throw new Error(`${path} is neither a process id nor a pid file that can be read`, { cause });
  }
}

function runningServers(): string[] {
  if (process.platform !== "linux") throw new UsageError("--signal needs =PID or =FILE on this system");
  return readdirSync("/proc").filter((entry) => {
    if (!/^\d+$/.test(entry) || Number(entry) === process.pid) return false;
    try {
      return readFileSync(`/proc/${entry}/comm`, "utf8") === `${PROCESS_NAME}\n`;
    } catch {
      // It ended since the folder was read.
      return false;
    }
  });
}
