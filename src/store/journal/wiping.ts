// Overwrites what the journal's files hold outside the journal: batches that have been released, and what is left
// from a file's last use. Until then the bytes of an erased message may be there.
import type { StoreContext } from "../context.js";
import { using } from "../files.js";
import type { JournalFile } from "./file-list.js";
import type { Journal } from "./journal.js";
import { SECTOR_BYTES, blankSectors } from "./sectors.js";

export class JournalWiper {
  readonly #context: StoreContext;
  readonly #journal: Journal;
  /** Which use of which file, and how much of its start is blank. */
  #wiped = { salt: "", offset: 0 };

  constructor(context: StoreContext, journal: Journal) {
    this.#context = context;
    this.#journal = journal;
  }

  /**
   * Once this gives true, no file of the journal holds anything that was saved before the call. `release` has to
   * move the journal's start up to where it is being written. It rejects if there is no room.
   */
  async wipe(release: () => Promise<boolean>): Promise<boolean> {
    const { files } = this.#journal;
    files.reuses = false;
    try {
      await this.#journal.flushed();
      await this.#journal.trim();
      // Ahead of the writer first, so that every file from the new start on was clean when it was written to.
      if (!(await this.#wipeAhead()) || !(await release())) return false;
      await files.exclusively(() => this.#wipeBehind());
      await this.#context.platform.disk.syncFolder(this.#context.layout.journal);
      return true;
    } finally {
      files.reuses = true;
    }
  }

  async #wipeAhead(): Promise<boolean> {
    const { files } = this.#journal;
    const stale = (): JournalFile[] => {
      const { file } = this.#journal.position;
      return files.record.files
        .slice(-1 - files.after(file).length)
        .filter(({ salt }) => !files.clean.has(salt));
    };
    if (stale().length === 0) return true;
    return this.#journal.betweenBatches(() =>
      files.exclusively(async () => {
        const { position } = this.#journal;
        for (const file of stale()) {
          await this.#blank(file, file.id === position.file ? position.offset : SECTOR_BYTES, Infinity);
          files.clean.add(file.salt);
        }
      }),
    );
  }

  async #wipeBehind(): Promise<void> {
    const { files, start } = this.#journal.files.record;
    const file = files[0]!;
    await this.#blank(file, this.#wiped.salt === file.salt ? this.#wiped.offset : SECTOR_BYTES, start.offset);
    this.#wiped = { salt: file.salt, offset: start.offset };
  }

  async #blank(file: JournalFile, from: number, to: number): Promise<void> {
    const { disk } = this.#context.platform;
    const path = this.#journal.files.pathOf(file);
    // One that is gone holds nothing.
    const length = Math.min(to, await disk.readOr(path, 0, (handle) => handle.size())) - from;
    if (length <= 0) return;
    await using(disk.open(path), async (handle) => {
      await handle.write(from, blankSectors(from, length));
      await handle.sync();
    });
  }
}
