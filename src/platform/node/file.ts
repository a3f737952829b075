import { constants, fstat, ftruncate } from "node:fs";
import { promisify } from "node:util";
import type { File } from "../disk.js";
import { closeDescriptor, openDescriptor, readFully, syncData, writeFully } from "./descriptor.js";
import { backgroundDisk } from "./limiter.js";

const statDescriptor = promisify(fstat);
const truncateDescriptor = promisify(ftruncate);

export class NodeFile implements File {
  /** A second descriptor whose writes are syncs too, which saves the journal a trip to the thread pool. */
  private syncing: Promise<number | undefined> | undefined = undefined;
  /** The same once it is open, so that a write is under way when its call returns. */
  private syncingDescriptor: number | undefined = undefined;
  private unfinished = 0;
  private onFinished: (() => void) | undefined = undefined;
  private closing: Promise<void> | undefined = undefined;

  constructor(private readonly descriptor: number) {}

  size(): Promise<number> {
    return this.inBackground(async () => (await statDescriptor(this.descriptor)).size);
  }

  read(position: number, length: number): Promise<Buffer> {
    return this.inBackground(() => readFully(this.descriptor, position, length));
  }

  write(position: number, parts: readonly Buffer[]): Promise<void> {
    return this.inBackground(() => writeFully(this.descriptor, position, parts));
  }

  writeThrough(position: number, parts: readonly Buffer[]): Promise<void> {
    return this.whileOpen(async () => {
      const syncing = (this.syncingDescriptor ??= await (this.syncing ??= openSyncing(this.descriptor)));
      await writeFully(syncing ?? this.descriptor, position, parts);
      if (syncing === undefined) await syncData(this.descriptor);
    });
  }

  resize(length: number): Promise<void> {
    return this.inBackground(() => truncateDescriptor(this.descriptor, length));
  }

  sync(): Promise<void> {
    return this.inBackground(() => syncData(this.descriptor));
  }

  close(): Promise<void> {
    return (this.closing ??= this.closeWhenFinished());
  }

  /** A descriptor's number is reused at once, so a late write would land in some other file. */
  private async closeWhenFinished(): Promise<void> {
    if (this.unfinished > 0) await new Promise<void>((resolve) => (this.onFinished = resolve));
    const syncing = await this.syncing;
    await backgroundDisk.run(async () => {
      try {
        if (syncing !== undefined) await closeDescriptor(syncing);
      } finally {
        await closeDescriptor(this.descriptor);
      }
    });
  }

  private inBackground<T>(operation: () => Promise<T>): Promise<T> {
    return this.whileOpen(() => backgroundDisk.run(operation));
  }

  private async whileOpen<T>(operation: () => Promise<T>): Promise<T> {
    if (this.closing !== undefined) throw Object.assign(new Error("the file is closed"), { code: "EBADF" });
    this.unfinished++;
    try {
      return await operation();
    } finally {
      if (--this.unfinished === 0) this.onFinished?.();
    }
  }
}

/** Gives undefined where a write and a sync have to be separate calls. */
async function openSyncing(descriptor: number): Promise<number | undefined> {
  // Elsewhere O_DSYNC does not flush the drive's own cache.
  if (process.platform !== "linux") return undefined;
  // By descriptor, because the file may have been renamed since it was opened.
  const path = `/proc/self/fd/${descriptor}`;
  return openDescriptor(path, constants.O_WRONLY | constants.O_DSYNC).catch(() => undefined);
}
