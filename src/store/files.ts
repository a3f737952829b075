import { basename, dirname } from "node:path";
import { type Disk, type File, isMissing } from "../platform/disk.js";
import { Limiter } from "../support/limiter.js";
import { FileAccessError, unlessTransient } from "./errors.js";
import type { DiskFaults } from "./faults.js";
import { BRIEFLY_OPEN_FILES_MAX } from "./tuning.js";

/** Zeros written ahead of a log's last frame: a sync then changes no metadata, and a save fits on a full disk. */
export const SLACK_BYTES = 64 * 1024;
const ZEROS_BYTES = 256 * 1024;
let zeros: Buffer | undefined;

/** The disk as a store uses it. What is safe to repeat is retried, and fails with a `FileAccessError`. */
export class StoreDisk implements Disk {
  /** Bounds the files that are opened for one read, or for one write and its sync. */
  readonly brieflyOpen = new Limiter(BRIEFLY_OPEN_FILES_MAX);
  /** How many streams' files are being held open until their sync. */
  unsyncedCount = 0;
  readonly #disk: Disk;
  readonly #faults: DiskFaults;
  /** By folder, once `listNumbered` has been asked of it. */
  readonly #indexes = new Map<string, FolderIndex>();

  constructor(disk: Disk, faults: DiskFaults) {
    this.#disk = disk;
    this.#faults = faults;
  }

  readonly open: Disk["open"] = (path) => this.#faults.attempt(path, () => this.#disk.open(path));
  /** A creation that fails may still leave the file. */
  readonly create: Disk["create"] = (path) =>
    this.#faults
      .attempt(path, () => this.#disk.create(path))
      .finally(() => this.#indexes.get(dirname(path))?.add(basename(path)));
  readonly list: Disk["list"] = (path) => this.#faults.attempt(path, () => this.#disk.list(path));
  readonly freeBytes: Disk["freeBytes"] = (path) =>
    this.#faults.attempt(path, () => this.#disk.freeBytes(path));
  readonly readNow: Disk["readNow"] = (path, parts) =>
    this.#faults.attemptNow(path, () => this.#disk.readNow(path, parts));
  readonly rename: Disk["rename"] = (from, to) => this.#disk.rename(from, to);
  readonly remove: Disk["remove"] = async (path) => {
    await this.#disk.remove(path);
    this.#indexes.get(dirname(path))?.delete(basename(path));
  };
  readonly createFolder: Disk["createFolder"] = (path) => this.#disk.createFolder(path);
  readonly lock: Disk["lock"] = (path) => this.#disk.lock(path);

  /**
   * The names in a folder that begin with this number, and perhaps some that have just been removed. The folder is read
   * only once, or thousands of groups that catch up would each read the names of all the others' files.
   */
  async listNumbered(folder: string, number: number): Promise<string[]> {
    const index = this.#indexes.get(folder) ?? new FolderIndex();
    this.#indexes.set(folder, index);
    if (!index.isWhole) for (const name of await this.list(folder)) index.add(name);
    index.isWhole = true;
    return index.namesOf(number);
  }

  /** A folder that could not be opened is tried again. One whose sync failed must never be. */
  async syncFolder(path: string): Promise<void> {
    const failure = await this.#faults.attempt(path, () =>
      this.#disk.syncFolder(path).catch((error: unknown) => {
        if (error instanceof Error && "syscall" in error && error.syscall === "open") throw error;
        return { error };
      }),
    );
    if (failure !== undefined) throw failure.error;
  }

  /** Gives `fallback` if the file is gone, which callers treat as damage. `read` may be run more than once. */
  readOr<T>(path: string, fallback: T, read: (file: File) => Promise<T>): Promise<T> {
    const readOnce = async (): Promise<T> => {
      const file = await this.#disk.open(path).catch((error: unknown) => this.#confirmMissing(path, error));
      if (file === undefined) return fallback;
      try {
        return await read(file);
      } finally {
        // Nothing was written, so a failure to close costs nothing.
        await file.close().catch(() => {});
      }
    };
    // Opened anew for each attempt, which is what mends a stale handle on a network volume.
    return this.#faults.attempt(path, () => this.brieflyOpen.run(readOnce));
  }

  readWholeOrEmpty(path: string): Promise<Buffer> {
    return this.readOr(path, Buffer.alloc(0), async (file) => file.read(0, await file.size()));
  }

  /** A volume that has come unmounted makes every file look gone, so only the folder's listing is believed. */
  async #confirmMissing(path: string, error: unknown): Promise<undefined> {
    if (!isMissing(error)) throw error;
    const names = await this.#disk.list(dirname(path)).catch((cause: unknown) => {
      throw isMissing(cause) ? new FileAccessError(path, cause) : cause;
    });
    if (names.includes(basename(path)))
      throw new Error("it is listed, and yet is not found", { cause: error });
    return undefined;
  }
}

/** A folder's names, by the number that each begins with. */
class FolderIndex {
  /** It has the files that were there before it was made. */
  isWhole = false;
  readonly #names = new Map<number, Set<string>>();

  namesOf(number: number): string[] {
    return [...(this.#names.get(number) ?? [])];
  }

  add(name: string): void {
    const number = parseInt(name, 10);
    this.#names.set(number, (this.#names.get(number) ?? new Set<string>()).add(name));
  }

  delete(name: string): void {
    const number = parseInt(name, 10);
    const names = this.#names.get(number);
    if (names?.delete(name) === true && names.size === 0) this.#names.delete(number);
  }
}

/** Parts that write `length` zeros. Written, unlike a hole, they take their room now. */
export function zeroParts(length: number): Buffer[] {
  return repeated((zeros ??= Buffer.alloc(ZEROS_BYTES)), length);
}

/** Parts that write the block again and again, up to `length` bytes. */
export function repeated(block: Buffer, length: number): Buffer[] {
  const count = Math.ceil(length / block.length);
  return Array.from({ length: count }, (_, at) => block.subarray(0, length - at * block.length));
}

/** Writes more zeros once less than half of the slack lies beyond `length`, if they fit. Gives the file's size. */
export async function keepSlack(
  file: File,
  length: number,
  size: number,
  slackBytes: number,
): Promise<number> {
  const end = Math.max(size, length);
  if (end - length >= slackBytes / 2) return end;
  try {
    await file.write(end, zeroParts(slackBytes));
    return end + slackBytes;
  } catch (error) {
    unlessTransient(error);
    return end;
  }
}

export async function using<T>(opening: File | Promise<File>, use: (file: File) => Promise<T>): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Creates a file with synced contents, and leaves nothing behind if that fails. Its name is not yet synced. */
export async function writeWhole(
  disk: Disk,
  path: string,
  parts: readonly Buffer[],
  syncStepBytes = Infinity,
): Promise<void> {
  const created = await disk.create(path);
  try {
    await using(created, async (file) => {
      let [first, position, stepBytes] = [0, 0, 0];
      for (const [at, { length }] of parts.entries()) {
        if ((stepBytes += length) < syncStepBytes && at + 1 < parts.length) continue;
        await file.write(position, parts.slice(first, at + 1));
        await file.sync();
        [first, position, stepBytes] = [at + 1, position + stepBytes, 0];
      }
    });
  } catch (error) {
    await disk.remove(path);
    throw error;
  }
}
