import type { Lock } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { StoreContext } from "./context.js";
import { StoreRefusedError } from "./errors.js";
import { JournalFileList } from "./journal/file-list.js";
import { Journal } from "./journal/journal.js";
import { type JournalRecovery, recoverJournal } from "./journal/recovery.js";
import { Layout, refuseForeignStore } from "./layout.js";
import { Manifest } from "./manifest/manifest.js";
import { Room } from "./room.js";
import { BlockCache } from "./segments/block.js";
import { type StoreTuning, tuningFor } from "./tuning.js";

export interface StoreOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly folder: string;
  readonly tuning: Partial<StoreTuning> | undefined;
  readonly halt: (error: unknown) => void;
}

/** A node's files, locked for its use alone. */
export class Store {
  readonly cache: BlockCache;

  private constructor(
    readonly context: StoreContext,
    readonly manifest: Manifest,
    readonly journal: Journal,
    private readonly lock: Lock,
  ) {
    this.cache = new BlockCache(context.tuning.cacheBytes);
  }

  /** The journal has been read, and is still to be started. */
  static async open(options: StoreOptions): Promise<{ store: Store; recovery: JournalRecovery }> {
    const { platform, logger, folder, halt } = options;
    const { disk } = platform;
    const layout = new Layout(folder);
    await refuseForeignStore(disk, folder);
    await disk.createFolder(folder);
    const lock = await disk.lock(layout.lock);
    if (lock === undefined) {
      throw new StoreRefusedError(
        `${folder} is in use by another Holdfast server. Stop that one, or give this one another store directory.`,
      );
    }

    let room: Room | undefined;
    let manifest: Manifest | undefined;
    try {
      const freeBytes = await disk.freeBytes(folder);
      const tuning = { ...tuningFor(freeBytes), ...options.tuning };
      room = new Room(platform, logger, layout, tuning, freeBytes, halt);
      const context = { platform, logger, layout, tuning, room, halt };
      manifest = await Manifest.open(context);
      await Promise.all([disk.createFolder(layout.journal), disk.createFolder(layout.streams)]);
      const files = new JournalFileList(context, manifest);
      const recovery = await recoverJournal(context, files);
      return { store: new Store(context, manifest, new Journal(context, files), lock), recovery };
    } catch (error) {
      await room?.close();
      await manifest?.close();
      await lock.release();
      throw error;
    }
  }

  async close(): Promise<void> {
    try {
      await this.context.room.close();
      await this.journal.close();
      await this.manifest.close();
    } finally {
      await this.lock.release();
    }
  }
}
