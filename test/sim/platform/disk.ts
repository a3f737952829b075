import { posix } from "node:path";
import { type Disk, errorCode, type File, type Lock } from "../../../src/platform/disk.js";
import { type Device, normalize, type OperationKind } from "./device.js";
import { Inode } from "./inode.js";
import type { Process } from "./process.js";
import type { SeededRandom } from "./random.js";
import { systemError } from "./system-error.js";

/** One process's view of a device. An operation takes effect as it finishes, so they land in any order. */
export class SimulatedDisk implements Disk {
  private readonly locks = new Set<string>();
  /** What each unfinished operation may leave behind if the process dies. */
  private readonly inFlight = new Set<() => unknown>();

  constructor(
    readonly device: Device,
    private readonly process: Process,
    random: SeededRandom,
  ) {
    process.onDeath(() => {
      for (const effect of this.inFlight) if (random.chance(0.7)) attempt(effect);
      device.openFiles.clear();
    });
  }

  open(path: string): Promise<File> {
    return this.perform("other", `open ${path}`, () => {
      this.device.inquire("open", path);
      return new SimulatedFile(this, this.device.inode(path), path);
    });
  }

  create(path: string): Promise<File> {
    return this.perform("write", `create ${path}`, () => {
      const inode = this.findOrCreate(path);
      if (inode.size > 0) inode.resize(0);
      return new SimulatedFile(this, inode, path);
    });
  }

  readNow(path: string, parts: Parameters<Disk["readNow"]>[1]): Buffer[] {
    this.device.counts.readsAtOnce++;
    this.device.inquire("open", path);
    return parts.map(({ position, length }) => {
      this.device.inquire("read", path, [position, position + length]);
      return this.device.inode(path).read(position, length);
    });
  }

  rename(from: string, to: string): Promise<void> {
    this.device.onChange?.("rename", from);
    return this.perform("write", `rename ${from} ${to}`, () => {
      this.existingFolder(posix.dirname(normalize(to)));
      this.device.names.change(this.device.inode(from), normalize(from), normalize(to));
    });
  }

  remove(path: string): Promise<void> {
    this.device.onChange?.("remove", path);
    return this.perform("write", `remove ${path}`, () => {
      const inode = this.device.names.visible.get(normalize(path));
      if (inode !== undefined) this.device.names.change(inode, normalize(path), undefined);
    });
  }

  createFolder(path: string): Promise<void> {
    return this.perform("write", `createFolder ${path}`, () => this.device.createFolder(path));
  }

  list(path: string): Promise<string[]> {
    return this.perform("read", `list ${path}`, () => {
      this.device.inquire("list", path);
      const folder = this.existingFolder(path);
      return [...this.device.names.visible.keys(), ...this.device.folders]
        .filter((entry) => entry !== folder && posix.dirname(entry) === folder)
        .map((entry) => posix.basename(entry))
        .sort();
    });
  }

  syncFolder(path: string): Promise<void> {
    const { names } = this.device;
    const version = names.version;
    return this.perform("sync", `syncFolder ${path}`, () =>
      names.syncFolder(this.existingFolder(path), version),
    );
  }

  freeBytes(path: string): Promise<number> {
    return this.perform("other", `freeBytes ${path}`, () => {
      this.device.inquire("freeBytes", path);
      return this.device.freeBytes;
    });
  }

  lock(path: string): Promise<Lock | undefined> {
    const name = normalize(path);
    return this.perform("other", `lock ${path}`, () => {
      if (this.locks.has(name)) return undefined;
      this.findOrCreate(path);
      this.locks.add(name);
      return { release: () => this.perform("other", `unlock ${path}`, () => void this.locks.delete(name)) };
    });
  }

  perform<Result>(
    kind: OperationKind,
    description: string,
    effect: () => Result,
    effectIfInterrupted: () => unknown = effect,
  ): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (!this.process.alive) return;
      this.inFlight.add(effectIfInterrupted);
      this.process.schedule(this.device.begin(kind, description), () => {
        this.inFlight.delete(effectIfInterrupted);
        try {
          resolve(effect());
        } catch (error) {
          reject(error);
        }
      });
    });
  }

  private existingFolder(path: string): string {
    const folder = normalize(path);
    if (!this.device.folders.has(folder)) throw systemError("ENOENT", path);
    return folder;
  }

  private findOrCreate(path: string): Inode {
    const name = normalize(path);
    const existing = this.device.names.visible.get(name);
    if (existing !== undefined) return existing;
    if (this.device.folders.has(name)) throw systemError("EISDIR", path);
    this.existingFolder(posix.dirname(name));
    const inode = new Inode();
    this.device.names.change(inode, undefined, name);
    return inode;
  }
}

class SimulatedFile implements File {
  private readonly device: Device;

  constructor(
    private readonly disk: SimulatedDisk,
    readonly inode: Inode,
    private readonly path: string,
  ) {
    this.device = disk.device;
    this.device.openFiles.add(this);
    this.device.openFilesPeak = Math.max(this.device.openFilesPeak, this.device.openFiles.size);
  }

  size(): Promise<number> {
    return this.perform("other", "size", () => {
      this.device.inquire("size", this.path);
      return this.inode.size;
    });
  }

  read(position: number, length: number): Promise<Buffer> {
    return this.perform("read", `read ${position}+${length}`, () => {
      this.device.inquire("read", this.path, [position, position + length]);
      return this.inode.read(position, length);
    });
  }

  write(position: number, parts: readonly Buffer[]): Promise<void> {
    const length = lengthOf(parts);
    this.device.onChange?.("write", this.path, position + length);
    return this.perform("write", `write ${position}+${length}`, () => this.store(position, parts));
  }

  writeThrough(position: number, parts: readonly Buffer[]): Promise<void> {
    const length = lengthOf(parts);
    this.device.onChange?.("writeThrough", this.path, position + length);
    const writeOnly = (): void => this.store(position, parts);
    const writeAndSync = (): void => {
      writeOnly();
      if (this.device.takeSyncFailure()) this.failSync(position, length);
      this.inode.syncRange(position, length);
      this.device.lastWriteThrough = { path: this.path, position, length };
    };
    return this.perform("writeThrough", `writeThrough ${position}+${length}`, writeAndSync, writeOnly);
  }

  resize(length: number): Promise<void> {
    return this.perform("write", `resize ${length}`, () => this.inode.resize(length));
  }

  sync(): Promise<void> {
    const version = this.inode.version;
    const sync = (): void => {
      if (this.device.takeSyncFailure()) this.failSync(0, Infinity);
      this.inode.sync(version);
    };
    return this.perform("sync", "sync", sync, () => {});
  }

  close(): Promise<void> {
    this.device.openFiles.delete(this);
    return this.disk.perform("other", `close ${this.path}`, () => {});
  }

  private perform<Result>(
    kind: OperationKind,
    action: string,
    effect: () => Result,
    effectIfInterrupted?: () => unknown,
  ): Promise<Result> {
    const description = `${action} ${this.path}`;
    if (!this.device.openFiles.has(this)) {
      return this.disk.perform("other", description, () => {
        throw systemError("EBADF", description);
      });
    }
    return this.disk.perform(kind, description, effect, effectIfInterrupted);
  }

  /** The parts are read only now, so a caller that reuses a buffer too early is found out. */
  private store(position: number, parts: readonly Buffer[]): void {
    const bytes = parts.length === 1 ? parts[0]! : Buffer.concat(parts);
    const written = this.inode.write(position, bytes, this.device.freeSectors);
    this.device.writtenBytes += written;
    if (written < bytes.length) throw systemError("ENOSPC", `write ${this.path}`);
  }

  private failSync(position: number, length: number): never {
    this.inode.forgetDirty(position, length);
    throw systemError("EIO", `sync ${this.path}`);
  }
}

function lengthOf(parts: readonly Buffer[]): number {
  return parts.reduce((sum, part) => sum + part.length, 0);
}

function attempt(effect: () => unknown): void {
  try {
    effect();
  } catch (error) {
    // The process that would have heard of a missing file or a full disk is dead.
    if (errorCode(error) === undefined) throw error;
  }
}
