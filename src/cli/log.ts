import { openSync } from "node:fs";
import pino from "pino";
import type { Options } from "../config/options.js";
import type { Logger } from "../platform/logger.js";

const STANDARD_ERROR = 2;
/** Lines wait here while the log cannot be written, as on a full disk. Further ones are dropped. */
const BACKLOG_BYTES_MAX = 1024 * 1024;
const LINE_LENGTH_MAX = 64 * 1024;

const LABELS = new Map([
  ["trace", "TRC"],
  ["debug", "DBG"],
  ["info", "INF"],
  ["warn", "WRN"],
  ["error", "ERR"],
  ["fatal", "FTL"],
]);

const SHORT_ESCAPES = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);

const ignore = (): void => {};

export interface Log extends Logger {
  /** The reason that the process is about to exit. */
  fatal(line: string): void;
  /** Opens the log file again, after a tool has moved it away. */
  reopen(): void;
}

type LogOptions = Pick<Options, "debug" | "trace" | "logTime" | "logTimeUtc" | "logFile">;
type Destination = ReturnType<typeof pino.destination>;

/** Throws if the log file cannot be opened. */
export function openLog(options: LogOptions): Log {
  const lines = new Lines(options);
  const logger = pino({ level: "trace", base: null, timestamp: false }, lines);
  return {
    tracing: options.trace,
    // In nats-server neither implies the other, so they are not one threshold.
    trace: options.trace ? (line) => logger.trace(line) : ignore,
    debug: options.debug ? (line) => logger.debug(line) : ignore,
    info: (line) => logger.info(line),
    warn: (line) => logger.warn(line),
    error: (line) => logger.error(line),
    fatal: (line) => logger.fatal(line),
    reopen: () => lines.reopen(),
  };
}

/** Keeps users' text from forging a line or driving a terminal. */
export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (control) => SHORT_ESCAPES.get(control) ?? `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Writes pino's records in nats-server's format, which operators' tools already parse. */
class Lines {
  // The flag asks pino to set the two fields below before each write.
  readonly [pino.symbols.needsMetadataGsym] = true;
  lastLevel = 0;
  lastMsg = "";
  private destination: Destination;

  constructor(private readonly options: LogOptions) {
    this.destination = openDestination(options.logFile);
  }

  write(): void {
    const time = this.options.logTime ? `${formatTime(new Date(), this.options.logTimeUtc)} ` : "";
    const label = LABELS.get(pino.levels.labels[this.lastLevel] ?? "");
    const text =
      this.lastMsg.length > LINE_LENGTH_MAX ? `${this.lastMsg.slice(0, LINE_LENGTH_MAX)}...` : this.lastMsg;
    this.destination.write(`[${process.pid}] ${time}[${label}] ${escapeControls(text)}\n`);
  }

  reopen(): void {
    if (this.options.logFile === undefined) return;
    const previous = this.destination;
    this.destination = openDestination(this.options.logFile);
    previous.end();
  }
}

function openDestination(file: string | undefined): Destination {
  const dest = file === undefined ? STANDARD_ERROR : openSync(file, "a", 0o640);
  // Synchronous, so that the line explaining a crash is out before the exit.
  const destination = pino.destination({ dest, sync: true, maxLength: BACKLOG_BYTES_MAX });
  // A log that cannot be written is no reason to stop serving.
  return destination.on("error", ignore);
}

/** As "2024/01/31 23:59:59.123000". */
function formatTime(now: Date, utc: boolean): string {
  const shifted = utc ? now : new Date(now.getTime() - now.getTimezoneOffset() * 60_000);
  return shifted.toISOString().replaceAll("-", "/").replace("T", " ").replace("Z", "000");
}
