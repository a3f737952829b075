import type { File } from "../../platform/disk.js";
import type { StoreContext } from "../context.js";
import { isTransient } from "../errors.js";
import { writeWhole, zeroParts } from "../files.js";
import { byteLengthOf, fileHeader } from "../format.js";
import { type CopyContents, type ManifestFrame, partsOf } from "./frames.js";

/** Zeros written ahead of the last frame: a sync then changes no metadata, and a save fits on a full disk. */
const SLACK_BYTES = 64 * 1024;

/** One of the manifest's two files. */
export class ManifestCopy {
  private constructor(
    private readonly context: StoreContext,
    private readonly path: string,
    private readonly file: File,
    /** Where the next frame goes. */
    public length: number,
    private size: number,
  ) {}

  /** Writes the file anew and puts it in the old one's place. */
  static async replace(
    context: StoreContext,
    path: string,
    frames: readonly ManifestFrame[],
  ): Promise<ManifestCopy> {
    const { disk } = context.platform;
    const parts = [fileHeader("manifest"), ...partsOf(frames)];
    const length = byteLengthOf(parts);
    await writeWhole(disk, `${path}.new`, [...parts, ...zeroParts(SLACK_BYTES)]);
    await disk.rename(`${path}.new`, path);
    // The old file is gone now, so there is no giving up.
    const file = await context.space.persist(async () => {
      await disk.syncFolder(context.layout.root);
      return disk.open(path);
    });
    return new ManifestCopy(context, path, file, length, length + SLACK_BYTES);
  }

  /** Brings the file up to `history` in place, which needs no room. */
  static async resume(
    context: StoreContext,
    path: string,
    last: NonNullable<CopyContents["last"]>,
    history: readonly ManifestFrame[],
  ): Promise<ManifestCopy> {
    const file = await context.platform.disk.open(path);
    try {
      const size = await context.faults.attempt(path, () => file.size());
      const copy = new ManifestCopy(context, path, file, last.offset, size);
      // An earlier release must refuse the store before it holds anything which that release would misread.
      const header = fileHeader("manifest");
      const found = await context.faults.attempt(path, () => file.read(0, header.length));
      if (!header.equals(found)) await file.write(0, [header]);
      // The last frame is written again, because after a failed sync it reads back whole without being on disk.
      await copy.append([last.frame, ...history.filter((frame) => frame.serial > last.frame.serial)]);
      return copy;
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  async append(frames: readonly ManifestFrame[]): Promise<void> {
    const parts = partsOf(frames);
    await this.context.space.persist(() => this.file.write(this.length, parts));
    this.length += byteLengthOf(parts);
    this.size = Math.max(this.size, this.length);
    if (this.size - this.length < SLACK_BYTES / 2) await this.#addSlack();
    await this.file.sync();
  }

  /** The same history in less room. Gives this copy back if there is no room to write another. */
  async compacted(snapshot: ManifestFrame): Promise<ManifestCopy> {
    try {
      const copy = await ManifestCopy.replace(this.context, this.path, [snapshot]);
      await this.close();
      return copy;
    } catch (error) {
      if (isTransient(error)) return this;
      throw error;
    }
  }

  close(): Promise<void> {
    return this.file.close();
  }

  async #addSlack(): Promise<void> {
    try {
      await this.file.write(this.size, zeroParts(SLACK_BYTES));
      this.size += SLACK_BYTES;
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
  }
}
