import { errorCode, isDiskFull } from "../platform/disk.js";
import { describeError } from "../support/errors.js";

/** The store cannot be used as it is. The message says why, and what to do. */
export class StoreRefusedError extends Error {
  override readonly name = "StoreRefusedError";
  readonly code = "HOLDFAST_STORE_REFUSED";
}

export class StoreInUseError extends StoreRefusedError {}

/** Both copies of the superblock or of some checkpoints are damaged, so nothing says what the other files hold. */
export class StoreLostError extends StoreRefusedError {
  constructor(readonly problem: string) {
    super(`${problem}. Restore the directory from a backup, or give Holdfast an empty one.`);
  }
}

/** A file or a folder could not be opened, measured or read. That says nothing of its bytes, so it is not damage. */
export class FileAccessError extends Error {
  override readonly name: string = "FileAccessError";
  readonly code: string | undefined;
  /** In the system's words. */
  readonly reason: string;

  constructor(
    readonly path: string,
    cause: unknown,
  ) {
    const reason = describeError(cause);
    super(`${path} cannot be read (${reason}). ${adviceFor(cause)}`, { cause });
    this.code = errorCode(cause);
    this.reason = reason;
  }
}

/**
 * A part of a stream's index that is only on disk could not be read, or is damaged. A request that meets it only fails.
 * A command may have been cut short by it, so that replica is loaded again.
 */
export class IndexReadError extends FileAccessError {
  override readonly name = "IndexReadError";

  constructor(
    path: string,
    cause: unknown,
    readonly isDamage: boolean,
  ) {
    super(path, cause);
  }

  get summary(): string {
    return `the index in ${this.path} ${this.isDamage ? "is damaged" : `cannot be read (${this.reason})`}`;
  }
}

export function adviceFor(error: unknown): string {
  const code = errorCode(error);
  if (isOutOfHandles(error)) return "Raise the limit on open files (ulimit -n), or close some";
  if (code === "EACCES" || code === "EPERM" || code === "EROFS")
    return "Nothing is lost. Give the server the right to read and write it";
  return (
    "Nothing is taken for lost. If the fault lasts, stop the server and put a copy of what can be read in " +
    "the file's place (dd conv=noerror,sync), or move the file away"
  );
}

export function isOutOfHandles(error: unknown): boolean {
  const code = errorCode(error);
  return code === "EMFILE" || code === "ENFILE";
}

/** The disk or the system has failed, as opposed to a bug having thrown. Node.js's own codes have an underscore. */
export function isStoreFault(error: unknown): boolean {
  const isOwnKind = error instanceof FileAccessError || error instanceof StoreRefusedError;
  return isOwnKind || /^(E[A-Z0-9]+|UNKNOWN)$/.test(errorCode(error) ?? "");
}

/** The disk is full, file handles have run out, or a file is out of reach. The same work may succeed later. */
export function isTransient(error: unknown): boolean {
  return error instanceof FileAccessError || isDiskFull(error) || isOutOfHandles(error);
}

/** Throws the error, unless the same work may succeed later. */
export function unlessTransient(error: unknown): void {
  if (!isTransient(error)) throw error;
}

/** Throws the error, unless a file was out of reach. */
export function unlessUnreadable(error: unknown): undefined {
  if (!(error instanceof FileAccessError)) throw error;
}
