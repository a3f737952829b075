import { basename, join } from "node:path";
import type { Lock } from "../platform/disk.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import { Checkpoints } from "./checkpoints/checkpoints.js";
import { LogTails } from "./checkpoints/tails.js";
import { type StoreContext, StoreMeters } from "./context.js";
import { StoreInUseError, StoreLostError } from "./errors.js";
import { DiskFaults } from "./faults.js";
import { StoreDisk } from "./files.js";
import { JournalFileList } from "./journal/file-list.js";
import { Journal } from "./journal/journal.js";
import { type JournalRecovery, recoverJournal } from "./journal/recovery.js";
import { LargeReads } from "./large-reads.js";
import { Layout, listOrEmpty, refuseForeignStore, setAside } from "./layout.js";
import { FreeSpace } from "./free-space.js";
import { ReplayPace } from "./replay-pace.js";
import { BlockCache } from "./segments/block.js";
import { IndexCache } from "./segments/index-cache.js";
import { NODE, Superblock } from "./superblock.js";
import { type StoreTuning, tuningFor } from "./tuning.js";
import { upgradeFromFormat1 } from "./upgrade/format-1.js";

export interface StoreOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly folder: string;
  readonly tuning: Partial<StoreTuning> | undefined;
  /** Other nodes can refill the store, so if its superblock is lost it is set aside rather than refused. */
  readonly mayStartOver?: boolean;
  readonly halt: (error: unknown) => void;
}

/** A node's files, locked for its use alone. */
export class Store {
  readonly cache: BlockCache;
  readonly indexCache: IndexCache;
  readonly replayPace: ReplayPace;
  readonly tails: LogTails;
  readonly largeReads: LargeReads;
  readonly #lock: Lock;

  private constructor(
    readonly context: StoreContext,
    readonly superblock: Superblock,
    readonly checkpoints: Checkpoints,
    readonly journal: Journal,
    lock: Lock,
  ) {
    this.#lock = lock;
    this.tails = new LogTails(context, superblock);
    this.largeReads = new LargeReads(context);
    this.cache = new BlockCache(context.tuning, context.platform.budget);
    this.replayPace = new ReplayPace(context.platform);
    this.indexCache = new IndexCache(context.tuning, context.platform.budget);
  }

  /** The journal has been read, and is still to be started. */
  static async open(options: StoreOptions): Promise<{ store: Store; recovery: JournalRecovery }> {
    const { logger, folder, halt } = options;
    const faults = new DiskFaults(options.platform.clock, logger, halt);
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
    let records: Records | undefined;
    try {
      const freeBytes = await disk.freeBytes(folder);
      const tuning = { ...tuningFor(freeBytes, platform.budget.sizeBytes), ...options.tuning };
      const diskContext = { platform, logger, layout, tuning, faults, halt };
      space = new FreeSpace(diskContext, freeBytes);
      const context = { ...diskContext, space, meters: new StoreMeters(platform.clock) };
      records = await openRecords(context).catch(async (error: unknown) => {
        if (options.mayStartOver !== true || !(error instanceof StoreLostError)) throw error;
        await setStoreAside(context, error);
        return openRecords(context);
      });
      const { superblock, checkpoints } = records;
      await upgradeFromFormat1(superblock, checkpoints);
      const files = new JournalFileList(context, superblock);
      const recovery = await recoverJournal(context, files);
      const store = new Store(context, superblock, checkpoints, new Journal(context, files), lock);
      await store.tails.removeLeftovers();
      return { store, recovery };
    } catch (error) {
      await space?.close();
      await records?.checkpoints.close();
      await records?.superblock.close();
      await lock.release();
      throw error;
    }
  }

  /** The groups that have any record here. */
  groups(): number[] {
    const owners = new Set([...this.superblock.owners(), ...this.checkpoints.groups()]);
    return [...owners].filter((owner) => owner !== NODE);
  }

  /** Deletes all of the group's records, and its tail. */
  dropGroup(owner: number): Promise<void> {
    return this.tails.drop(owner, () => this.checkpoints.save([{ owner }], [{ owner }]));
  }

  async close(): Promise<void> {
    try {
      await this.context.space.close();
      await this.journal.close();
      await this.checkpoints.close();
      await this.superblock.close();
    } finally {
      await this.#lock.release();
    }
  }
}

type Records = Pick<Store, "superblock" | "checkpoints">;

async function openRecords(context: StoreContext): Promise<Records> {
  const superblock = new Superblock(context);
  const checkpoints = new Checkpoints(context, superblock);
  try {
    await superblock.recover();
    await Promise.all(context.layout.folders.map((folder) => context.platform.disk.createFolder(folder)));
    await checkpoints.recover();
    return { superblock, checkpoints };
  } catch (error) {
    await checkpoints.close();
    await superblock.close();
    throw error;
  }
}

async function setStoreAside(context: StoreContext, { problem }: StoreLostError): Promise<void> {
  const { layout, logger, platform } = context;
  context.meters.noteDamage();
  logger.error(
    `${problem}. The store's files are moved to ${layout.damaged}, and this node joins its cluster again as if it were new`,
  );
  const prefix = platform.random.bytes(4).toString("hex");
  // First, so that a power cut leaves a store that is still plainly lost, and none of its saves joins the new history.
  for (const path of layout.superblocks)
    await setAside(platform.disk, layout, path, `${prefix}-${basename(path)}`);
  await platform.disk.syncFolder(layout.root);
  for (const folder of layout.folders) {
    for (const name of await listOrEmpty(platform.disk, folder))
      await setAside(platform.disk, layout, join(folder, name), `${prefix}-${name}`);
    await platform.disk.createFolder(folder);
    await platform.disk.syncFolder(folder);
  }
}
