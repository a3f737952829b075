import { fstatSync, openSync, readdirSync, renameSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import pino from "pino";
import type { Options } from "../../config/options.js";

const STANDARD_ERROR = 2;
/** Lines wait here while the log cannot be written, as on a full disk. Further ones are dropped. */
const BACKLOG_BYTES_MAX = 1024 * 1024;
/** After the log's own name, as nats-server has it: the time, down to nanoseconds. */
const BACKUP_SUFFIX = /^\.\d{4}(?:\.\d\d){5}\.\d{9}$/;

const ignore = (): void => {};

export type LogFileOptions = Pick<Options, "logFile" | "logFileBytesMax" | "logFilesMax">;

/** Where lines go: standard error, or a file that is renamed and begun again when it has grown too large. */
export class LogFile {
  #destination: ReturnType<typeof pino.destination>;
  #bytes = 0;
  #rotations = 0;

  /** Throws if the file cannot be opened. */
  constructor(private options: LogFileOptions) {
    this.#destination = this.#open(options.logFile);
  }

  write(line: string): void {
    this.#destination.write(line);
    this.#bytes += Buffer.byteLength(line);
    const { logFile, logFileBytesMax = Infinity } = this.options;
    if (logFile !== undefined && this.#bytes > logFileBytesMax) this.#rotate(logFile);
  }

  /** Throws if the file cannot be opened, and then goes on with the one that it had. */
  reopen(options: LogFileOptions = this.options): void {
    const [previous, wasFile] = [this.#destination, this.options.logFile !== undefined];
    if (wasFile || options.logFile !== undefined) this.#destination = this.#open(options.logFile);
    this.options = options;
    if (wasFile) previous.end();
  }

  #open(file: string | undefined): ReturnType<typeof pino.destination> {
    const dest = file === undefined ? STANDARD_ERROR : openLogFile(file);
    const stats = file === undefined ? undefined : fstatSync(dest);
    // A device, such as /dev/stdout, must never be renamed.
    this.#bytes = stats?.isFile() ? stats.size : -Infinity;
    // Synchronous, so that the line explaining a crash is out before the exit.
    const destination = pino.destination({ dest, sync: true, maxLength: BACKLOG_BYTES_MAX });
    // A log that cannot be written is no reason to stop serving.
    return destination.on("error", ignore);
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
    const excess = backups.length + 1 - (this.options.logFilesMax ?? Infinity);
    for (const backup of backups.slice(0, Math.max(excess, 0))) rmSync(join(folder, backup));
  }
}

export function openLogFile(path: string): number {
  return openSync(path, "a", 0o640);
}
