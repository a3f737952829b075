import { join } from "node:path";
import { type File, isMissing } from "../../platform/disk.js";
import { forEachLimited } from "../../support/serial.js";
import type { StoreContext } from "../context.js";
import { FileAccessError, StoreLostError } from "../errors.js";
import { SLACK_BYTES, keepSlack, using, zeroParts } from "../files.js";
import {
  type Extent,
  FILE_HEADER_BYTES,
  type Frame,
  byteLengthOf,
  checkFileHeader,
  encodeFrame,
  fileHeader,
  frameAt,
  readFrames,
} from "../frames.js";

/**
 * One file of the checkpoints' log, in two copies that are alike byte for byte, so a frame that is damaged in one
 * lies at the same place in the other. Only the length that the superblock names is ever trusted.
 */
export class CheckpointFile {
  readonly id: number;
  readonly salt: Buffer;
  readonly names: readonly string[];
  /** Where the next frame goes. */
  length: number;
  readonly #context: StoreContext;
  readonly #paths: readonly string[];
  readonly #slackBytes: number;
  /** Only while it is the file that is appended to. */
  #copies: { readonly path: string; file: File; size: number }[] = [];
  #namesAreSynced = true;

  constructor(context: StoreContext, id: number, salt: Buffer, length = FILE_HEADER_BYTES) {
    this.#context = context;
    this.id = id;
    this.salt = salt;
    this.length = length;
    this.names = [1, 2].map((copy) => `${id.toString().padStart(6, "0")}-${copy}.checkpoint`);
    this.#paths = this.names.map((name) => join(context.layout.checkpoints, name));
    this.#slackBytes = Math.min(SLACK_BYTES, context.tuning.checkpointFileBytes);
  }

  /** Leaves nothing behind if it fails. */
  async create(): Promise<void> {
    const parts = [fileHeader("checkpoint"), ...zeroParts(this.#slackBytes)];
    this.#namesAreSynced = false;
    try {
      await forEachLimited(this.#paths, 2, async (path) => {
        const file = await this.#context.platform.disk.create(path);
        this.#copies.push({ path, file, size: byteLengthOf(parts) });
        await file.write(0, parts);
      });
    } catch (error) {
      await this.remove();
      throw error;
    }
  }

  async openToAppend(): Promise<void> {
    const { faults, platform } = this.#context;
    for (const path of this.#paths) {
      const copy = { path, file: await platform.disk.open(path), size: 0 };
      this.#copies.push(copy);
      copy.size = await faults.attempt(path, () => copy.file.size());
    }
  }

  /** Gives where each body's frame lies. After a failure the file is as long as it was. */
  async append(bodies: readonly Buffer[]): Promise<Extent[]> {
    const frames = bodies.map((body) => encodeFrame(this.salt, [body]));
    const parts = frames.flat();
    await forEachLimited(this.#copies, 2, ({ file }) => file.write(this.length, parts));
    return frames.map((frame) => {
      const extent = { position: this.length, length: byteLengthOf(frame) };
      this.length += extent.length;
      return extent;
    });
  }

  async sync(): Promise<void> {
    await forEachLimited(this.#copies, 2, async (copy) => {
      copy.size = await keepSlack(copy.file, this.length, copy.size, this.#slackBytes);
      await copy.file.sync();
    });
    if (!this.#namesAreSynced) await this.#context.platform.disk.syncFolder(this.#context.layout.checkpoints);
    this.#namesAreSynced = true;
  }

  /** The bodies of these frames. `onDamage` is called if a copy lacks one. */
  async read(extents: readonly Extent[], onDamage: () => void): Promise<Map<Extent, Buffer>> {
    const { disk } = this.#context.platform;
    const bodies = new Map<Extent, Buffer>();
    let unreadable: FileAccessError | undefined;
    for (const path of this.#paths) {
      try {
        await disk.readOr(path, undefined, (file) =>
          readFrames(file, this.salt, extents, this.#context.tuning.checkpointGapBytes, bodies),
        );
        if (bodies.size === extents.length) return bodies;
        onDamage();
      } catch (error) {
        if (!(error instanceof FileAccessError)) throw error;
        unreadable = error;
      }
    }
    throw unreadable ?? this.#lost();
  }

  /** Gives every frame, and restores in each copy those that only the other has whole. */
  async verify(): Promise<Frame[]> {
    const { disk } = this.#context.platform;
    const copies = await Promise.all(
      this.#paths.map(async (path) => {
        const bytes = await disk.readOr(path, Buffer.alloc(0), (file) => file.read(0, this.length));
        const patches = new Map<number, Buffer>();
        if (!checkFileHeader("checkpoint", bytes, path)) patches.set(0, fileHeader("checkpoint"));
        return { path, bytes, patches };
      }),
    );
    const frames: Frame[] = [];
    for (let offset = FILE_HEADER_BYTES; offset < this.length;) {
      const found = copies.map(({ bytes }) => frameAt(this.salt, bytes, offset));
      const sound = found.findIndex((each) => each !== undefined);
      const frame = found[sound];
      if (frame === undefined) throw this.#lost();
      copies[found.indexOf(undefined)]?.patches.set(offset, copies[sound]!.bytes.subarray(offset, frame.end));
      frames.push(frame);
      offset = frame.end;
    }
    for (const { path, patches } of copies) if (patches.size > 0) await this.#restore(path, patches);
    return frames;
  }

  async close(): Promise<void> {
    for (const { file } of this.#copies.splice(0)) await file.close();
  }

  async remove(): Promise<void> {
    await this.close();
    for (const path of this.#paths) await this.#context.platform.disk.remove(path);
  }

  /** Only what is damaged is written, since the rest may hold the last good copy of another frame. */
  async #restore(path: string, patches: ReadonlyMap<number, Buffer>): Promise<void> {
    const { layout, logger, meters, platform, space } = this.#context;
    const { disk } = platform;
    let wasMissing = false;
    const openOrCreate = (): Promise<File> =>
      disk.open(path).catch((error: unknown) => {
        if (!isMissing(error)) throw error;
        wasMissing = true;
        return disk.create(path);
      });
    meters.noteDamage();
    logger.warn(`${path} was damaged or missing, and is restored from its twin. Nothing was lost`);
    await space.persist(async () => {
      await using(openOrCreate(), async (file) => {
        for (const [position, bytes] of patches) await file.write(position, [bytes]);
        await file.sync();
      });
      await disk.syncFolder(layout.checkpoints);
    });
    const copy = this.#copies.find((each) => each.path === path);
    if (!wasMissing || copy === undefined) return;
    // The open handle is of the file that was deleted, so a save that went to it would be lost.
    const deleted = copy.file;
    [copy.file, copy.size] = [await space.persist(() => disk.open(path)), this.length];
    await deleted.close();
  }

  #lost(): StoreLostError {
    return new StoreLostError(`${this.#paths.join(" and ")} are both damaged in one place, or missing`);
  }
}
