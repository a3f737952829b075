import { posix } from "node:path";
import { Inode, SECTOR_BYTES } from "./inode.js";
import { Names } from "./names.js";
import type { Scheduler } from "./scheduler.js";
import { systemError } from "./system-error.js";

export type OperationKind = "read" | "write" | "sync" | "writeThrough" | "other";

export type Change = "write" | "writeThrough" | "rename" | "remove";

/** What a process may ask of a device without changing it. */
export type Inquiry = "open" | "size" | "read" | "list" | "freeBytes";

/** Gives the code that the operation fails with, if it does. `range` is the bytes that a read asks for. */
export type ReadFault = (
  inquiry: Inquiry,
  path: string,
  range?: [from: number, to: number],
) => string | undefined;

/** A capacity that no test fills. */
export const ROOMY_BYTES = 2 ** 40;
const NORMAL_PATH = /^(\/[\w-][\w.-]*)+$/;
const RETRIES_MS_MAX = 2000;
const PASSING_CODES = ["EIO", "EIO", "ESTALE", "ETIMEDOUT", "EACCES", "ENOMEM"];

/**
 * A machine's storage, as a test sees it: its faults, its counters and direct access to its files.
 * Direct changes take no time and are durable at once. A process reaches it through `SimulatedDisk`.
 */
export class Device {
  /** May be set below what is in use, as when another program fills the device. */
  capacityBytes = ROOMY_BYTES;
  latencyMs = { min: 0.02, max: 2 };
  /** Operations begun. `writes` counts all that change contents or names; a `writeThrough` is also a sync. */
  readonly counts = {
    operations: 0,
    reads: 0,
    readsAtOnce: 0,
    writes: 0,
    syncs: 0,
    failedSyncs: 0,
    failedReads: 0,
  };
  writtenBytes = 0;
  /** Told as a change begins. `end` is where a write ends. */
  onChange: ((verb: Change, path: string, end?: number) => void) | undefined;
  /** Asked as each operation that changes nothing finishes. */
  readFault: ReadFault | undefined;
  private readonly failures = new Map<string, { readonly count: number; readonly lastMs: number }>();
  /** The most files that have been open at once. */
  openFilesPeak = 0;
  /** Told of each operation as it begins. */
  onOperation: ((description: string) => void) | undefined;
  /** The latest `writeThrough` to finish: the journal's last synced batch. */
  lastWriteThrough: { readonly path: string; readonly position: number; readonly length: number } | undefined;
  readonly names = new Names();
  readonly folders = new Set(["/"]);
  /** A removed file keeps its room for as long as it is open. */
  readonly openFiles = new Set<{ readonly inode: Inode }>();
  private stalledUntilMs = 0;
  private syncsUntilFailure = Infinity;
  private armed: { readonly operation: number; readonly spring: () => void } | undefined;

  constructor(private readonly scheduler: Scheduler) {}

  get usedBytes(): number {
    const inodes = new Set(this.names.visible.values());
    for (const { inode } of this.openFiles) inodes.add(inode);
    let sectors = 0;
    for (const inode of inodes) sectors += inode.allocatedSectors;
    return sectors * SECTOR_BYTES;
  }

  get freeBytes(): number {
    return Math.max(0, this.capacityBytes - this.usedBytes);
  }

  get freeSectors(): number {
    return this.capacityBytes >= ROOMY_BYTES ? Infinity : Math.floor(this.freeBytes / SECTOR_BYTES);
  }

  /** The `count`th `sync` or `writeThrough` from now fails with EIO. `Infinity` calls that off. */
  failSync(count = 1): void {
    this.syncsUntilFailure = count;
  }

  /** Reads, opens, sizes and listings fail by this chance, as on a network volume, but only so many times for a path. */
  failReads(chance: number, perPathMax = Infinity): void {
    const { random } = this.scheduler;
    const { failures } = this;
    // The attempts at one operation may outlast one spell of failures and meet the next.
    for (const [path, { lastMs }] of failures)
      if (this.scheduler.nowMs - lastMs > RETRIES_MS_MAX) failures.delete(path);
    // A store that is known to be out of handles tries nothing twice, so that fault cannot be kept below a count.
    const codes = perPathMax === Infinity ? [...PASSING_CODES, "EMFILE"] : PASSING_CODES;
    this.readFault = (_, path) => {
      const count = failures.get(path)?.count ?? 0;
      if (count >= perPathMax || !random.chance(chance)) return undefined;
      failures.set(path, { count: count + 1, lastMs: this.scheduler.nowMs });
      return random.pick(codes);
    };
  }

  /** Throws if the operation is to fail. */
  inquire(...[inquiry, path, range]: Parameters<ReadFault>): void {
    const code = this.readFault?.(inquiry, normalize(path), range);
    if (code === undefined) return;
    this.counts.failedReads++;
    throw systemError(code, `${inquiry} ${path}`);
  }

  /** No operation that begins in this time finishes before it is over. */
  stall(durationMs: number): void {
    this.stalledUntilMs = this.scheduler.nowMs + durationMs;
  }

  /** Calls `spring` while the `count`th operation from now is in flight. */
  trap(count: number, spring: () => void): void {
    this.armed = { operation: this.counts.operations + count, spring };
  }

  cancelTrap(): void {
    this.armed = undefined;
  }

  /** The path of every file at any depth under the folder, sorted. */
  list(folder = "/"): string[] {
    const prefix = posix.join(normalize(folder), "/");
    return [...this.names.visible.keys()].filter((path) => path.startsWith(prefix)).sort();
  }

  read(path: string): Buffer {
    return this.inode(path).read(0, Infinity);
  }

  /** Creates or replaces a file, and the folders above it. */
  write(path: string, bytes: Buffer): void {
    const inode = new Inode();
    inode.write(0, bytes, Infinity);
    inode.sync(inode.version);
    this.createFolder(posix.dirname(normalize(path)));
    this.names.change(inode, undefined, normalize(path));
    this.names.syncPath(normalize(path));
  }

  flipBit(path: string, position: number, bit = 0): void {
    const inode = this.inode(path);
    if (position >= inode.size) throw new Error(`${path} has no byte ${position}`);
    inode.write(position, Buffer.of(inode.read(position, 1)[0]! ^ (1 << bit)), Infinity);
    inode.syncRange(position, 1);
  }

  truncate(path: string, length: number): void {
    const inode = this.inode(path);
    inode.resize(length);
    inode.sync(inode.version);
  }

  empty(path: string): void {
    this.truncate(path, 0);
  }

  delete(path: string): void {
    this.names.change(this.inode(path), normalize(path), undefined);
    this.names.syncPath(normalize(path));
  }

  inode(path: string): Inode {
    const inode = this.names.visible.get(normalize(path));
    if (inode === undefined) throw systemError("ENOENT", path);
    return inode;
  }

  createFolder(path: string): void {
    for (let folder = normalize(path); !this.folders.has(folder); folder = posix.dirname(folder)) {
      if (this.names.visible.has(folder)) throw systemError("ENOTDIR", folder);
      this.folders.add(folder);
    }
  }

  losePower(): void {
    this.names.losePower(this.scheduler.random);
    for (const inode of this.names.visible.values()) inode.losePower(this.scheduler.random);
  }

  /** Counts an operation and gives the time it will take. */
  begin(kind: OperationKind, description: string): number {
    this.onOperation?.(description);
    this.counts.operations++;
    if (kind === "read") this.counts.reads++;
    if (kind === "write" || kind === "writeThrough") this.counts.writes++;
    if (kind === "sync" || kind === "writeThrough") this.counts.syncs++;
    const { random, nowMs } = this.scheduler;
    const durationMs =
      Math.max(0, this.stalledUntilMs - nowMs) + random.spread(this.latencyMs.min, this.latencyMs.max);
    const armed = this.armed;
    if (armed?.operation === this.counts.operations) {
      this.scheduler.schedule(durationMs * random.fraction(), () => {
        if (this.armed === armed) armed.spring();
      });
    }
    return durationMs;
  }

  /** Whether the sync that is finishing now is the one that fails. */
  takeSyncFailure(): boolean {
    if (--this.syncsUntilFailure > 0) return false;
    this.syncsUntilFailure = Infinity;
    this.counts.failedSyncs++;
    return true;
  }
}

/** Every process has the root as its working folder. Windows joins paths with backslashes. */
export function normalize(path: string): string {
  return NORMAL_PATH.test(path) ? path : posix.resolve("/", path.replaceAll("\\", "/"));
}
