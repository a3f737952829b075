import { join } from "node:path";
import { Serial } from "../../support/serial.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { StoreContext } from "../context.js";
import { using, writeWhole } from "../files.js";
import { SALT_BYTES } from "../frames.js";
import { setAside } from "../layout.js";
import { NODE, type Superblock } from "../superblock.js";
import { SECTOR_BYTES, blankFile, blankSectors } from "./sectors.js";

const KEY = "journal";

export interface JournalFile {
  readonly id: number;
  /** Written in full before the file is listed, so a shorter file has been damaged. */
  readonly size: number;
  /** In hexadecimal. New for each use of the file. */
  readonly salt: string;
  /** Absent for format 1. The file's header says the same, but may be damaged. */
  readonly format?: 2;
}

/** Where a batch begins. */
export interface JournalPosition {
  readonly file: number;
  readonly offset: number;
  readonly batch: number;
}

interface FileListRecord {
  /** In the order of writing: those in use, then spares. */
  readonly files: readonly JournalFile[];
  /** Checkpoints cover everything before it. */
  readonly start: JournalPosition;
  /** The server stopped with nothing after `start`, so the files could all be lost at no cost. */
  readonly empty: boolean;
}

/** Which journal files there are. The superblock lists a file before a batch goes into it. */
export class JournalFileList {
  /** While false, files that are freed are removed. */
  reuses = true;
  /** The salts of the files that are known to hold nothing from an earlier use. */
  readonly clean = new Set<string>();
  readonly #context: StoreContext;
  readonly #superblock: Superblock;
  #record: FileListRecord;
  readonly #changes = new Serial();

  constructor(context: StoreContext, superblock: Superblock) {
    this.#context = context;
    this.#superblock = superblock;
    const saved = superblock.records(NODE).get(KEY);
    this.#record =
      saved === undefined
        ? { files: [], start: { file: 0, offset: 0, batch: 1 }, empty: true }
        : decodeJson(saved);
  }

  get record(): FileListRecord {
    return this.#record;
  }

  /** A save that damage has undone may be the one that said that batches follow the start again. */
  get isSurelyEmpty(): boolean {
    return this.#record.empty && !this.#superblock.hasLostSaves;
  }

  pathOf(file: JournalFile): string {
    return join(this.#context.layout.journal, `${file.id.toString().padStart(6, "0")}.journal`);
  }

  /** The files that follow this one. */
  after(id: number): readonly JournalFile[] {
    return this.#record.files.slice(this.#indexOf(id) + 1);
  }

  /** Writes a new file in full, so that syncing a batch in it changes no metadata, and lists it. */
  addSpare(): Promise<void> {
    return this.#changes.run(async () => {
      const { files } = this.#record;
      const largest = Math.max(...files.map((file) => file.size));
      const { space, tuning } = this.#context;
      // On a full disk only acks and purges are written, and a file for them has to fit where the ballast was.
      const size = space.full ? tuning.firstJournalFileBytes : Math.min(tuning.journalFileBytes, 4 * largest);
      const file = await this.#create(size);
      await this.#save({ ...this.#record, files: [...files, file] });
    });
  }

  /** Makes room for a batch that is larger than the file. A cut in the new part is then known for damage. */
  grow(file: JournalFile, size: number): Promise<JournalFile> {
    return this.#changes.run(async () => {
      await using(this.#context.platform.disk.open(this.pathOf(file)), async (handle) => {
        await handle.write(file.size, blankSectors(file.size, size - file.size));
        await handle.sync();
      });
      const grown = { ...file, size };
      const files = this.#record.files.map((each) => (each.id === file.id ? grown : each));
      if (files.includes(grown)) await this.#save({ ...this.#record, files });
      return grown;
    });
  }

  /**
   * Moves the start. Of the files that this frees, enough are reused to make `spares` after the one being
   * written, and the rest are removed.
   */
  release(start: JournalPosition, writing: () => number, spares: number, empty: boolean): Promise<void> {
    return this.#changes.run(async () => {
      const { files } = this.#record;
      const kept = files.slice(this.#indexOf(start.file));
      const largest = Math.max(...files.map((file) => file.size));
      const sizeMin = this.#context.space.full ? 0 : Math.min(largest, this.#context.tuning.journalFileBytes);
      const wanted = this.reuses ? Math.max(0, spares - this.after(writing()).length) : 0;
      const reused = files
        .slice(0, this.#indexOf(start.file))
        .filter((file) => file.size >= sizeMin)
        .slice(0, wanted)
        .map((file) => ({ ...file, salt: this.#newSalt() }));
      await this.#save({ files: [...kept, ...reused], start, empty });
      await this.#removeUnlisted();
    });
  }

  /** Gives back the spares beyond the first. */
  trim(writing: () => number): Promise<void> {
    return this.#changes.run(async () => {
      const files = this.#record.files.slice(0, this.#indexOf(writing()) + 2);
      if (files.length === this.#record.files.length) return;
      // Forgotten here before they are on disk, so that no batch goes into one of them in between.
      this.#record = { ...this.#record, files };
      await this.#save(this.#record);
      await this.#removeUnlisted();
    });
  }

  /** Says that batches may follow the start again. */
  async reopen(): Promise<void> {
    if (this.#record.empty) await this.#save({ ...this.#record, empty: false });
    await this.#removeUnlisted();
  }

  /** Replaces every file with one new one, which `fill` may write to and grow before the superblock names it. */
  async restart(
    batch: number,
    damaged: readonly JournalFile[],
    fill: (file: JournalFile) => Promise<JournalFile>,
  ): Promise<void> {
    const { layout, platform, space, tuning } = this.#context;
    const file = await fill(await space.persist(() => this.#create(tuning.firstJournalFileBytes)));
    await this.#save({ files: [file], start: { file: file.id, offset: SECTOR_BYTES, batch }, empty: false });
    for (const old of damaged) await setAside(platform.disk, layout, this.pathOf(old), `${old.salt}.journal`);
    await this.#removeUnlisted();
  }

  /** Runs while no file is added, reused or removed. */
  exclusively(work: () => Promise<void>): Promise<void> {
    return this.#changes.run(work);
  }

  idle(): Promise<void> {
    return this.#changes.idle();
  }

  #indexOf(id: number): number {
    return this.#record.files.findIndex((file) => file.id === id);
  }

  #newSalt(): string {
    return this.#context.platform.random.bytes(SALT_BYTES).toString("hex");
  }

  async #create(bytes: number): Promise<JournalFile> {
    const { disk } = this.#context.platform;
    const id = Math.max(0, ...this.#record.files.map((file) => file.id)) + 1;
    const size = Math.ceil(bytes / SECTOR_BYTES) * SECTOR_BYTES;
    const file = { id, size, salt: this.#newSalt(), format: 2 as const };
    await writeWhole(disk, this.pathOf(file), blankFile(size), this.#context.tuning.syncStepBytes);
    await disk.syncFolder(this.#context.layout.journal);
    this.clean.add(file.salt);
    return file;
  }

  async #save(record: FileListRecord): Promise<void> {
    await this.#superblock.save([{ owner: NODE, key: KEY, value: encodeJson(record) }]);
    this.#record = record;
  }

  async #removeUnlisted(): Promise<void> {
    const { layout, platform } = this.#context;
    for (const salt of this.clean)
      if (!this.#record.files.some((file) => file.salt === salt)) this.clean.delete(salt);
    const listed = new Set(this.#record.files.map((file) => this.pathOf(file)));
    for (const name of await platform.disk.list(layout.journal)) {
      const path = join(layout.journal, name);
      if (/^\d+\.journal$/.test(name) && !listed.has(path)) await platform.disk.remove(path);
    }
  }
}
