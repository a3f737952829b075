import { unshared } from "../../support/bytes.js";
import { Serial, forEachLimited } from "../../support/serial.js";
import type { StoreContext } from "../context.js";
import { ManifestLostError } from "../errors.js";
import { checkFileHeader } from "../format.js";
import { listOrEmpty } from "../layout.js";
import { ManifestCopy } from "./copy.js";
import {
  type Change,
  type ManifestFrame,
  beginFrame,
  changesOf,
  decodeFrame,
  encodeFrame,
  writeChange,
  mergeCopies,
  readCopy,
} from "./frames.js";
import { mendCopies } from "./mend.js";

const CHANGES_PER_TURN = 500;

/** The owner of records that belong to no group. */
export const NODE = 0;

const NO_RECORDS: ReadonlyMap<string, Buffer> = new Map();

/**
 * Everything small and vital: votes, checkpoints, ceilings, and the list of files that should exist. It is a
 * map from an owner and a key to bytes, kept as a log of changes in two files, either of which is enough.
 */
export class Manifest {
  /** The serial of the last save that is in both files. No crash takes it back. */
  savedSerial = 0;
  readonly #records = new Map<number, Map<string, Buffer>>();
  readonly #writes = new Serial();
  readonly #copies: ManifestCopy[] = [];
  #recordBytes = 0;
  #serial = 0;
  #unsaved: Change[] = [];
  #nextSave: Promise<void> | undefined;
  #failure: { readonly cause: unknown } | undefined;

  private constructor(private readonly context: StoreContext) {}

  static async open(context: StoreContext): Promise<Manifest> {
    const manifest = new Manifest(context);
    try {
      await manifest.#recover();
      return manifest;
    } catch (error) {
      await manifest.close();
      throw error;
    }
  }

  /** As last saved. */
  records(owner: number): ReadonlyMap<string, Buffer> {
    return this.#records.get(owner) ?? NO_RECORDS;
  }

  owners(): number[] {
    return [...this.#records.keys()];
  }

  /** Stores the changes, all or none, in both files. Saves asked for meanwhile share the next sync. */
  save(changes: Iterable<Change>): Promise<void> {
    for (const change of changes) this.#unsaved.push(change);
    return (this.#nextSave ??= this.#writes.run(async () => {
      this.#nextSave = undefined;
      if (this.#failure !== undefined) throw this.#failure.cause;
      try {
        await this.#write(this.#unsaved.splice(0));
      } catch (cause) {
        this.#failure = { cause };
        throw cause;
      }
    }));
  }

  async close(): Promise<void> {
    await this.#writes.idle();
    for (const copy of this.#copies.splice(0)) await copy.close();
  }

  async #write(changes: readonly Change[]): Promise<void> {
    const frame = await this.#encode(++this.#serial, false, changes);
    await forEachLimited(this.#copies, 2, (copy) => copy.append([frame]));
    this.savedSerial = frame.serial;
    const copied: Change[] = [];
    await this.#inSlices(changesOf(frame), (change) => copied.push(copyOf(change)));
    this.#apply(copied);

    const lengthMax = 2 * this.#recordBytes + this.context.tuning.manifestGarbageBytes;
    if (this.#copies.every((copy) => copy.length <= lengthMax)) return;
    const snapshot = await this.#encode(this.#serial, true, this.#everything());
    for (const [index, copy] of this.#copies.entries()) this.#copies[index] = await copy.compacted(snapshot);
  }

  *#everything(): Generator<Change> {
    for (const [owner, records] of this.#records)
      for (const [key, value] of records) yield { owner, key, value };
  }

  async #encode(serial: number, snapshot: boolean, changes: Iterable<Change>): Promise<ManifestFrame> {
    const writer = beginFrame(serial, snapshot);
    await this.#inSlices(changes, (change) => writeChange(writer, change));
    return decodeFrame(writer.view());
  }

  /** Clients are served meanwhile. The records stay as they are, since only one write runs at a time. */
  async #inSlices(changes: Iterable<Change>, visit: (change: Change) => void): Promise<void> {
    let count = 0;
    for (const change of changes) {
      visit(change);
      if (++count % CHANGES_PER_TURN === 0)
        await new Promise<void>((resolve) => this.context.platform.clock.defer(resolve));
    }
  }

  /** In one step, so that no reader sees half of a checkpoint. */
  #apply(changes: readonly Change[]): void {
    for (const { owner, key, value } of changes) {
      const records = this.#records.get(owner) ?? new Map<string, Buffer>();
      for (const old of key === undefined ? [...records.keys()] : [key]) {
        const oldValue = records.get(old);
        if (oldValue !== undefined) this.#recordBytes -= old.length + oldValue.length;
        records.delete(old);
      }
      if (key !== undefined && value !== undefined) {
        records.set(key, value);
        this.#recordBytes += key.length + value.length;
      }
      if (records.size > 0) this.#records.set(owner, records);
      else this.#records.delete(owner);
    }
  }

  async #recover(): Promise<void> {
    const { context } = this;
    const { layout, logger, platform } = context;
    const copies = [];
    for (const path of layout.manifests) {
      const bytes = await platform.disk.readWholeOrEmpty(path);
      const headerIsWhole = checkFileHeader("manifest", bytes, path);
      copies.push({ path, bytes, last: headerIsWhole ? readCopy(bytes).last : undefined });
    }
    const history = await this.#historyOf(copies[0]!.bytes, copies[1]!.bytes);
    for (const frame of history) {
      this.savedSerial = this.#serial = frame.serial;
      this.#apply(Array.from(changesOf(frame), copyOf));
    }

    for (const { path, last } of copies) {
      // One save behind is what a power cut between the two writes leaves.
      if (this.#serial > 0 && (last === undefined || last.frame.serial < this.#serial - 1)) {
        context.meters.noteDamage();
        logger.warn(`${path} was damaged or missing, and is restored from its twin. Nothing was lost`);
      }
      const opening =
        last === undefined
          ? ManifestCopy.replace(context, path, history)
          : ManifestCopy.resume(context, path, last, history);
      this.#copies.push(await opening);
    }
    // The process before this one may have died between a rename and its sync.
    await platform.disk.syncFolder(layout.root);
  }

  async #historyOf(first: Buffer, second: Buffer): Promise<ManifestFrame[]> {
    const { layout, logger } = this.context;
    const { files, hasMendedSave, hasBrokenSave } = mendCopies(first, second);
    const history = mergeCopies(files.map(readCopy));
    if (history === undefined) return this.#emptyHistory();
    if (hasMendedSave || hasBrokenSave) this.context.meters.noteDamage();
    if (hasMendedSave)
      logger.warn(`Both manifests in ${layout.root} were damaged, and are mended from each other`);
    if (hasBrokenSave) {
      logger.warn(
        `The last save is whole in neither manifest in ${layout.root}, so the one before it is used. ` +
          "A power cut during a save leaves this and costs nothing; otherwise the disk has damaged both files",
      );
    }
    return history;
  }

  async #emptyHistory(): Promise<ManifestFrame[]> {
    const { layout, platform } = this.context;
    for (const folder of [layout.journal, layout.streams]) {
      if ((await listOrEmpty(platform.disk, folder)).length === 0) continue;
      throw new ManifestLostError(
        `${layout.root} holds files, but no manifest that can be read: manifest.1 and manifest.2 are both ` +
          "damaged or missing. Restore the directory from a backup, or give Holdfast an empty one.",
      );
    }
    return [encodeFrame(0, true, [])];
  }
}

function copyOf(change: Change): Change {
  return change.value === undefined ? change : { ...change, value: unshared(change.value) };
}
