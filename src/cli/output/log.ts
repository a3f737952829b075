import pino from "pino";
import {
  closeSync,
  constants,
  fstatSync,
  openSync,
  readdirSync,
  renameSync,
  rmSync,
  writeSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Options } from "../../config/options.js";
import { errorCode } from "../../platform/disk.js";
import type { Logger } from "../../platform/logger.js";
import type { Commit, Reloadable } from "../../server/reload.js";
import { describeError } from "../../support/errors.js";
import { Queue } from "../../support/queue.js";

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
export class ServerLog implements Logger, Reloadable {
  readonly options = LOG_OPTIONS;
  tracing: boolean;
  #settings: LogOptions;
  readonly #file: LogFile;
  readonly #json: pino.Logger;

  /** Throws if the log file cannot be opened. */
  constructor(settings: LogOptions) {
    this.#settings = settings;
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
    if (this.#settings.debug) this.#write("debug", line);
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
      this.#file.reopen(this.#settings);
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
    if (next.logFile !== undefined && next.logFile !== this.#settings.logFile)
      closeSync(openLogFile(next.logFile));
    return () => {
      this.#settings = next;
      this.tracing = next.trace;
      this.reopen();
    };
  }

  #write(level: keyof typeof LABELS, line: string): void {
    const { logJson, logTime, logTimeUtc } = this.#settings;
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

const STANDARD_ERROR = 2;
/** Lines wait while the log takes nothing, as when its pipe is not read or its disk is full. Further ones are dropped. */
export const LOG_BACKLOG_BYTES_MAX = 8 * 1024 * 1024;
const RETRY_MS_MIN = 2;
const RETRY_MS_MAX = 500;
/** How long an exit waits for a slow reader to take the last lines, which may explain it. */
const EXIT_WAIT_MS_MAX = 1000;
/** After the log's own name, as nats-server has it: the time, down to nanoseconds. */
const BACKUP_SUFFIX = /^\.\d{4}(?:\.\d\d){5}\.\d{9}$/;

export type LogFileOptions = Pick<Options, "logFile" | "logFileBytesMax" | "logFilesMax">;

/**
 * Where lines go: standard error, or a file that is renamed and begun again when it has grown too large. A write
 * is synchronous, so that the line explaining a crash is out before the exit, but it never waits for a reader.
 * Node's and pino's streams do one or the other: they block, or they give up for good at the first error.
 */
class LogFile {
  #options: LogFileOptions;
  readonly #onGap: (droppedLines: number, cause: string) => void;
  #descriptor = STANDARD_ERROR;
  #bytes = -Infinity;
  #rotations = 0;
  readonly #backlog = new Queue<Buffer>();
  #backlogBytes = 0;
  /** How much of the oldest line in the backlog has been written. */
  #offset = 0;
  #droppedLines = 0;
  #obstacle: unknown;
  #retry: NodeJS.Timeout | undefined;
  #retryMs = RETRY_MS_MIN;

  /** Throws if the file cannot be opened. `onGap` is called where the dropped lines would have stood. */
  constructor(options: LogFileOptions, onGap: (droppedLines: number, cause: string) => void) {
    this.#options = options;
    this.#onGap = onGap;
    this.reopen();
  }

  write(line: string): void {
    if (this.#droppedLines > 0 || this.#backlogBytes >= LOG_BACKLOG_BYTES_MAX) {
      this.#droppedLines++;
      return;
    }
    const bytes = Buffer.from(line);
    this.#backlog.push(bytes);
    this.#backlogBytes += bytes.length;
    if (this.#retry === undefined) this.#flush();
  }

  /** Throws if the file cannot be opened, and then goes on with the one that it had. */
  reopen(options: LogFileOptions = this.#options): void {
    const previous = this.#descriptor;
    this.#descriptor = options.logFile === undefined ? STANDARD_ERROR : openLogFile(options.logFile);
    this.#options = options;
    // Without `bigint`, Node.js 20 keeps the result where its `realpath` looks. After a pipe's it stops following
    // symbolic links, and a package that is loaded later through one, as pnpm installs them, has no exports.
    const stats = fstatSync(this.#descriptor, { bigint: true });
    // A device, such as /dev/stdout, must never be renamed.
    this.#bytes = stats.isFile() ? Number(stats.size) : -Infinity;
    if (previous !== STANDARD_ERROR) closeSync(previous);
  }

  /** Blocks for a moment if lines are waiting, so it is only for a process that is about to exit. */
  drain(): void {
    const endMs = performance.now() + EXIT_WAIT_MS_MAX;
    const neverSignalled = new Int32Array(new SharedArrayBuffer(4));
    const awaitsReader = (): boolean => this.#backlog.length > 0 && errorCode(this.#obstacle) === "EAGAIN";
    for (this.#flush(); awaitsReader() && performance.now() < endMs; this.#flush())
      Atomics.wait(neverSignalled, 0, 0, RETRY_MS_MIN);
  }

  #flush(): void {
    clearTimeout(this.#retry);
    this.#retry = undefined;
    if (this.#descriptor === STANDARD_ERROR) unblockStandardError();
    try {
      for (let line = this.#backlog.peek(); line !== undefined; line = this.#backlog.peek())
        this.#writeRest(line);
    } catch (error) {
      this.#obstacle = error;
      this.#retry = setTimeout(() => this.#flush(), this.#retryMs).unref();
      this.#retryMs = Math.min(this.#retryMs * 2, RETRY_MS_MAX);
      return;
    }
    const droppedLines = this.#droppedLines;
    this.#droppedLines = 0;
    if (droppedLines > 0) this.#onGap(droppedLines, describeError(this.#obstacle));
  }

  #writeRest(line: Buffer): void {
    this.#offset += writeSync(this.#descriptor, line, this.#offset);
    this.#retryMs = RETRY_MS_MIN;
    if (this.#offset < line.length) return;
    this.#offset = 0;
    this.#backlog.shift();
    this.#backlogBytes -= line.length;
    this.#bytes += line.length;
    const { logFile, logFileBytesMax = Infinity } = this.#options;
    if (logFile !== undefined && this.#bytes > logFileBytesMax) this.#rotate(logFile);
  }

  #rotate(file: string): void {
    // The count stands in for the digits that the clock lacks, and keeps two in one millisecond apart.
    const count = String(this.#rotations++ % 1e6).padStart(6, "0");
    try {
      renameSync(file, `${file}.${new Date().toISOString().replace(/[-T:]/g, ".").replace("Z", count)}`);
      this.reopen();
      this.#removeOldBackups(file);
    } catch {
      // It is tried again once as much more has been written.
      this.#bytes = 0;
    }
  }

  #removeOldBackups(file: string): void {
    const [folder, name] = [dirname(file), basename(file)];
    const backups = readdirSync(folder)
      .filter((entry) => entry.startsWith(name) && BACKUP_SUFFIX.test(entry.slice(name.length)))
      .sort();
    const excess = backups.length + 1 - (this.#options.logFilesMax ?? Infinity);
    for (const backup of backups.slice(0, Math.max(excess, 0))) rmSync(join(folder, backup));
  }
}

/** The path may name a pipe or a terminal, whose reader may stop. */
function openLogFile(path: string): number {
  const { O_WRONLY, O_RDWR, O_CREAT, O_APPEND, O_NONBLOCK } = constants;
  try {
    return openSync(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0o640);
  } catch (error) {
    if (errorCode(error) !== "ENXIO") throw error;
    // A named pipe whose reader has yet to come can be opened only by one who counts as a reader itself.
    return openSync(path, O_RDWR | O_NONBLOCK);
  }
}

/**
 * This is done before every write, because the mode belongs to the pipe or terminal, and any other process that
 * shares it may set it back. Node.js has no public way to do it, and a plain file has no such handle.
 */
function unblockStandardError(): void {
  (process.stderr as { _handle?: { setBlocking?(blocks: boolean): void } })._handle?.setBlocking?.(false);
}
