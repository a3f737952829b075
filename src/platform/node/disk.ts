import { constants } from "node:fs";
import { mkdir, open, readdir, rename, unlink } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { tryLock } from "fs-native-extensions";
import { errorCode, isMissing, type Disk, type File, type Lock } from "../disk.js";
import { closeDescriptor, openDescriptor, syncFailure } from "./descriptor.js";
import { diskSpace } from "./disk-space.js";
import { NodeFile } from "./file.js";
import { backgroundDisk } from "./limiter.js";

const FILE_MODE = 0o600;
const FOLDER_MODE = 0o700;

export class NodeDisk implements Disk {
  open(path: string): Promise<File> {
    return backgroundDisk.run(async () => new NodeFile(await openDescriptor(path, "r+")));
  }

  create(path: string): Promise<File> {
    return backgroundDisk.run(async () => new NodeFile(await openDescriptor(path, "w+", FILE_MODE)));
  }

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
    if (topmost === undefined) return this.syncParentIfReadable(folder);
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
  private async syncParentIfReadable(folder: string): Promise<void> {
    try {
      await this.syncFolder(dirname(folder));
    } catch (error) {
      const code = errorCode(error instanceof Error ? (error.cause ?? error) : error);
      if (code !== "EACCES" && code !== "EPERM" && code !== "EROFS" && code !== "EINVAL") throw error;
    }
  }
}
