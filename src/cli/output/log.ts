import { closeSync } from "node:fs";
import pino from "pino";
import type { Options } from "../../config/options.js";
import type { Logger } from "../../platform/logger.js";
import type { Commit, Reloadable } from "../../server/reload.js";
import { describeError } from "../../support/errors.js";
import { LogFile, openLogFile } from "./log-file.js";

const LINE_LENGTH_MAX = 64 * 1024;

const LABELS = { trace: "TRC", debug: "DBG", info: "INF", warn: "WRN", error: "ERR", fatal: "FTL" } as const;

const SHORT_ESCAPES = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);

const LOG_OPTIONS = [
  "debug",
  "trace",
  "logTime",
  "logTimeUtc",
  "logJson",
  "logFile",
  "logFileBytesMax",
  "logFilesMax",
] as const;
type LogOptions = Pick<Options, (typeof LOG_OPTIONS)[number]>;

/** Lines in nats-server's format, which operators' tools already parse, or in pino's JSON. */
export class Log implements Logger, Reloadable {
  readonly options = LOG_OPTIONS;
  tracing: boolean;
  readonly #file: LogFile;
  readonly #json: pino.Logger;

  /** Throws if the log file cannot be opened. */
  constructor(private settings: LogOptions) {
    this.tracing = settings.trace;
    this.#file = new LogFile(settings, (droppedLines, cause) =>
      this.warn(`${droppedLines} lines are missing here, because the log could not be written: ${cause}`),
    );
    const formatters = { level: (level: string) => ({ level }) };
    const timestamp = pino.stdTimeFunctions.isoTime;
    this.#json = pino({ level: "trace", base: { pid: process.pid }, formatters, timestamp }, this.#file);
  }

  // In nats-server neither of these two implies the other, so they are not one threshold.
  trace(line: string): void {
    if (this.tracing) this.#write("trace", line);
  }

  debug(line: string): void {
    if (this.settings.debug) this.#write("debug", line);
  }

  info(line: string): void {
    this.#write("info", line);
  }

  warn(line: string): void {
    this.#write("warn", line);
  }

  error(line: string): void {
    this.#write("error", line);
  }

  /** The reason that the process is about to exit. */
  fatal(line: string): void {
    this.#write("fatal", line);
  }

  /** Opens the log file again, after a tool has moved it away. */
  reopen(): void {
    try {
      this.#file.reopen(this.settings);
    } catch (error) {
      this.error(`Cannot reopen the log: ${describeError(error)}`);
    }
  }

  /** For a process that is about to exit. */
  drain(): void {
    this.#file.drain();
  }

  prepare(next: LogOptions): Commit {
    // Trouble with the file that it already has open must not keep the rest of a reload from taking effect.
    if (next.logFile !== undefined && next.logFile !== this.settings.logFile)
      closeSync(openLogFile(next.logFile));
    return () => {
      this.settings = next;
      this.tracing = next.trace;
      this.reopen();
    };
  }

  #write(level: keyof typeof LABELS, line: string): void {
    const { logJson, logTime, logTimeUtc } = this.settings;
    const text = escapeControls(
      line.length > LINE_LENGTH_MAX ? `${line.slice(0, LINE_LENGTH_MAX)}...` : line,
    );
    if (logJson) return this.#json[level](text);
    const time = logTime ? `${formatTime(new Date(), logTimeUtc)} ` : "";
    this.#file.write(`[${process.pid}] ${time}[${LABELS[level]}] ${text}\n`);
  }
}

/** Keeps users' text from forging a line or driving a terminal. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (control) => SHORT_ESCAPES.get(control) ?? `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** As "2024/01/31 23:59:59.123000". */
function formatTime(now: Date, utc: boolean): string {
  const shifted = utc ? now : new Date(now.getTime() - now.getTimezoneOffset() * 60_000);
  return shifted.toISOString().replaceAll("-", "/").replace("T", " ").replace("Z", "000");
}
