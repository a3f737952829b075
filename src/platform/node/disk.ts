import { constants, fstat, ftruncate } from "node:fs";
import { mkdir, open, readdir, rename, unlink } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { promisify } from "node:util";
import { tryLock } from "fs-native-extensions";
import { type Disk, errorCode, type File, isMissing, type Lock } from "../disk.js";
import {
  backgroundDisk,
  closeDescriptor,
  openDescriptor,
  readFully,
  readNow,
  syncData,
  syncFailure,
  writeFully,
} from "./descriptor.js";
import { diskSpace } from "./disk-space.js";
import { poller } from "./poller.js";

const FILE_MODE = 0o600;
const FOLDER_MODE = 0o700;

export class NodeDisk implements Disk {
  open(path: string): Promise<File> {
    return backgroundDisk.run(async () => new NodeFile(await openDescriptor(path, "r+")));
  }

  create(path: string): Promise<File> {
    return backgroundDisk.run(async () => new NodeFile(await openDescriptor(path, "w+", FILE_MODE)));
  }

  readonly readNow = readNow;

  rename(from: string, to: string): Promise<void> {
    return backgroundDisk.run(() => rename(from, to));
  }

  async remove(path: string): Promise<void> {
    try {
      await backgroundDisk.run(() => unlink(path));
    } catch (error) {
      if (!isMissing(error)) throw error;
    }
  }

  async createFolder(path: string): Promise<void> {
    const folder = resolve(path);
    const topmost = await backgroundDisk.run(() => mkdir(folder, { recursive: true, mode: FOLDER_MODE }));
    if (topmost === undefined) return this.#syncParentIfReadable(folder);
    for (let created = folder; created.length >= topmost.length; created = dirname(created)) {
      await this.syncFolder(dirname(created));
    }
  }

  async list(path: string): Promise<string[]> {
    return (await backgroundDisk.run(() => readdir(path))).sort();
  }

  async syncFolder(path: string): Promise<void> {
    // Windows cannot open a folder, and NTFS journals its names.
    if (process.platform === "win32") return;
    await backgroundDisk.run(async () => {
      const folder = await open(path, "r");
      try {
        await folder.sync();
      } catch (error) {
        throw syncFailure(error);
      } finally {
        await folder.close();
      }
    });
  }

  async freeBytes(path: string): Promise<number> {
    return (await diskSpace(path)).freeBytes;
  }

  /** The lock belongs to the descriptor and not to the process, so it also excludes a server in this one. */
  lock(path: string): Promise<Lock | undefined> {
    return backgroundDisk.run(async () => {
      const descriptor = await openDescriptor(path, constants.O_RDWR | constants.O_CREAT, FILE_MODE);
      let locked = false;
      try {
        locked = tryLock(descriptor);
      } catch (error) {
        // How Windows says that it is held.
        if (errorCode(error) !== "EBUSY") throw error;
      } finally {
        if (!locked) await closeDescriptor(descriptor);
      }
      if (!locked) return undefined;
      let released: Promise<void> | undefined;
      return { release: () => (released ??= backgroundDisk.run(() => closeDescriptor(descriptor))) };
    });
  }

  /**
   * Whoever made the folder may not have synced its name: an operator, or a server that was then killed.
   * The parent may be someone else's, or a container's read-only root that cannot be synced at all.
   */
  async #syncParentIfReadable(folder: string): Promise<void> {
    try {
      await this.syncFolder(dirname(folder));
    } catch (error) {
      const code = errorCode(error instanceof Error ? (error.cause ?? error) : error);
      if (code !== "EACCES" && code !== "EPERM" && code !== "EROFS" && code !== "EINVAL") throw error;
    }
  }
}

const statDescriptor = promisify(fstat);
const truncateDescriptor = promisify(ftruncate);

export class NodeFile implements File {
  /** A second descriptor whose writes are syncs too, which saves the journal a trip to the thread pool. */
  #syncing: Promise<number | undefined> | undefined = undefined;
  /** The same once it is open, so that a write is under way when its call returns. */
  #syncingDescriptor: number | undefined = undefined;
  #unfinished = 0;
  #onFinished: (() => void) | undefined = undefined;
  #closing: Promise<void> | undefined = undefined;
  readonly #descriptor: number;

  constructor(descriptor: number) {
    this.#descriptor = descriptor;
  }

  size(): Promise<number> {
    return this.#inBackground(async () => (await statDescriptor(this.#descriptor)).size);
  }

  read(position: number, length: number): Promise<Buffer> {
    return this.#inBackground(() => readFully(this.#descriptor, position, length));
  }

  write(position: number, parts: readonly Buffer[]): Promise<void> {
    return this.#inBackground(() => writeFully(this.#descriptor, position, parts));
  }

  writeThrough(position: number, parts: readonly Buffer[]): Promise<void> {
    if (this.#closing !== undefined) return Promise.reject(closedError());
    const syncing = this.#syncingDescriptor;
    const writing =
      syncing === undefined ? this.#writeAndSync(position, parts) : writeFully(syncing, position, parts);
    this.#unfinished++;
    // The journal is given the write's own promise, so that it hears of the sync with no step in between.
    writing.then(this.#onSynced, this.#onSynced);
    return writing;
  }

  resize(length: number): Promise<void> {
    return this.#inBackground(() => truncateDescriptor(this.#descriptor, length));
  }

  sync(): Promise<void> {
    return this.#inBackground(() => syncData(this.#descriptor));
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#closeWhenFinished());
  }

  async #writeAndSync(position: number, parts: readonly Buffer[]): Promise<void> {
    const syncing = (this.#syncingDescriptor = await (this.#syncing ??= openSyncing(this.#descriptor)));
    await writeFully(syncing ?? this.#descriptor, position, parts);
    if (syncing === undefined) await syncData(this.#descriptor);
  }

  /** A descriptor's number is reused at once, so a late write would land in some other file. */
  async #closeWhenFinished(): Promise<void> {
    if (this.#unfinished > 0) await new Promise<void>((resolve) => (this.#onFinished = resolve));
    const syncing = await this.#syncing;
    await backgroundDisk.run(async () => {
      try {
        if (syncing !== undefined) await closeDescriptor(syncing);
      } finally {
        await closeDescriptor(this.#descriptor);
      }
    });
  }

  async #inBackground<T>(operation: () => Promise<T>): Promise<T> {
    if (this.#closing !== undefined) throw closedError();
    this.#unfinished++;
    try {
      return await backgroundDisk.run(operation);
    } finally {
      this.#finish();
    }
  }

  #finish(): void {
    if (--this.#unfinished === 0) this.#onFinished?.();
  }

  readonly #onSynced = (): void => {
    poller.noteEvent();
    this.#finish();
  };
}

function closedError(): Error {
  return Object.assign(new Error("the file is closed"), { code: "EBADF" });
}

/** Gives undefined where a write and a sync have to be separate calls. */
async function openSyncing(descriptor: number): Promise<number | undefined> {
  // Elsewhere O_DSYNC does not flush the drive's own cache.
  if (process.platform !== "linux") return undefined;
  // By descriptor, because the file may have been renamed since it was opened.
  const path = `/proc/self/fd/${descriptor}`;
  return openDescriptor(path, constants.O_WRONLY | constants.O_DSYNC).catch(() => undefined);
}
