/**
 * Files and folders. Nothing survives a power cut until it is synced: contents by `File.sync`, and a
 * name's creation, change or removal by `syncFolder`. Errors carry Node.js's `code`, such as `ENOENT`.
 */
export interface Disk {
  /** Opens a file that exists, to read and write. */
  open(path: string): Promise<File>;
  /** Creates a file, or empties the one that is there. */
  create(path: string): Promise<File>;
  /** Reads parts of a file while everything else waits. A part is short only at the end of the file. */
  readNow(path: string, parts: readonly { readonly position: number; readonly length: number }[]): Buffer[];
  /** Replaces `to` in one step. */
  rename(from: string, to: string): Promise<void>;
  /** Removes a file. One that is not there is no error. */
  remove(path: string): Promise<void>;
  /** Creates the folder and its missing parents, durably. */
  createFolder(path: string): Promise<void>;
  /** The names in a folder, sorted. */
  list(path: string): Promise<string[]>;
  syncFolder(path: string): Promise<void>;
  /** Bytes that this process may still write on the device that holds `path`. */
  freeBytes(path: string): Promise<number>;
  /** Takes the lock that the file stands for, or gives undefined if it is held. It ends with the process. */
  lock(path: string): Promise<Lock | undefined>;
}

export interface File {
  size(): Promise<number>;
  /** Gives fewer bytes only at the end of the file. */
  read(position: number, length: number): Promise<Buffer>;
  /** Writes all of the parts, back to back. After a failure any of the bytes may have been written. */
  write(position: number, parts: readonly Buffer[]): Promise<void>;
  /** Writes and syncs those bytes without queueing behind any other disk work. For the journal alone. */
  writeThrough(position: number, parts: readonly Buffer[]): Promise<void>;
  /** Cuts the file, or extends it with a hole that reads as zeros and takes no room yet. */
  resize(length: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

export interface Lock {
  release(): Promise<void>;
}

export function errorCode(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}

/** A write found no room. A failed sync never has these codes, whatever its cause: it is not safe to retry. */
export function isDiskFull(error: unknown): boolean {
  const code = errorCode(error);
  return code === "ENOSPC" || code === "EDQUOT";
}

export function isMissing(error: unknown): boolean {
  return errorCode(error) === "ENOENT";
}

const READ_FAILURES = new Map([
  ["ENOENT", "there is no such file"],
  ["EISDIR", "it is a folder"],
  ["EACCES", "permission is denied"],
]);

export function describeReadFailure(path: string, error: unknown): string {
  return `cannot read ${path}: ${READ_FAILURES.get(errorCode(error) ?? "") ?? String(error)}`;
}
