import type { Lock } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { StoreContext } from "./context.js";
import { ManifestLostError, StoreInUseError } from "./errors.js";
import { DiskFaults } from "./faults.js";
import { StoreDisk } from "./files.js";
import { JournalFileList } from "./journal/file-list.js";
import { Journal } from "./journal/journal.js";
import { type JournalRecovery, recoverJournal } from "./journal/recovery.js";
import { Layout, listOrEmpty, refuseForeignStore, setAside } from "./layout.js";
import { Manifest } from "./manifest/manifest.js";
import { StoreMeters } from "./meters.js";
import { FreeSpace } from "./free-space.js";
import { BlockCache } from "./segments/block.js";
import { type StoreTuning, tuningFor } from "./tuning.js";

export interface StoreOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly folder: string;
  readonly tuning: Partial<StoreTuning> | undefined;
  /** Other nodes can refill the store, so if its manifest is lost it is set aside rather than refused. */
  readonly mayStartOver?: boolean;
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
    this.cache = new BlockCache(context.tuning, context.platform.budget);
  }

  /** The journal has been read, and is still to be started. */
  static async open(options: StoreOptions): Promise<{ store: Store; recovery: JournalRecovery }> {
    const { logger, folder, halt } = options;
    const faults = new DiskFaults(options.platform.clock, logger);
    const disk = new StoreDisk(options.platform.disk, faults);
    const platform = { ...options.platform, disk };
    const layout = new Layout(folder);
    await refuseForeignStore(options.platform.disk, folder, faults);
    await disk.createFolder(folder);
    const lock = await disk.lock(layout.lock);
    if (lock === undefined) {
      throw new StoreInUseError(
        `${folder} is in use by another Holdfast server. Stop that one, or give this one another store directory.`,
      );
    }

    let space: FreeSpace | undefined;
    let manifest: Manifest | undefined;
    try {
      const freeBytes = await disk.freeBytes(folder);
      const tuning = { ...tuningFor(freeBytes, platform.budget.sizeBytes), ...options.tuning };
      space = new FreeSpace({ platform, logger, layout, tuning, faults, halt }, freeBytes);
      const context = {
        platform,
        logger,
        layout,
        tuning,
        space,
        faults,
        meters: new StoreMeters(platform.clock),
        halt,
      };
      manifest = await openManifest(context, options.mayStartOver === true);
      await Promise.all([disk.createFolder(layout.journal), disk.createFolder(layout.streams)]);
      const files = new JournalFileList(context, manifest);
      const recovery = await recoverJournal(context, files);
      return { store: new Store(context, manifest, new Journal(context, files), lock), recovery };
    } catch (error) {
      await space?.close();
      await manifest?.close();
      await lock.release();
      throw error;
    }
  }

  async close(): Promise<void> {
    try {
      await this.context.space.close();
      await this.journal.close();
      await this.manifest.close();
    } finally {
      await this.lock.release();
    }
  }
}

async function openManifest(context: StoreContext, mayStartOver: boolean): Promise<Manifest> {
  const { layout, logger, platform } = context;
  try {
    return await Manifest.open(context);
  } catch (error) {
    if (!mayStartOver || !(error instanceof ManifestLostError)) throw error;
  }
  context.meters.noteDamage();
  logger.error(
    `Both copies of the manifest in ${layout.root} are damaged or missing. The store's files are moved to ` +
      `${layout.damaged}, and this node joins its cluster again as if it were new`,
  );
  const prefix = platform.random.bytes(4).toString("hex");
  for (const folder of [layout.journal, layout.streams]) {
    for (const name of await listOrEmpty(platform.disk, folder))
      await setAside(platform.disk, layout, folder, name, `${prefix}-${name}`);
    await platform.disk.createFolder(folder);
    await platform.disk.syncFolder(folder);
  }
  // Or a frame that could still be read there might be taken for part of the new history.
  for (const path of layout.manifests) await platform.disk.remove(path);
  return Manifest.open(context);
}
