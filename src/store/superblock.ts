import { nextTurn } from "../platform/clock.js";
import type { File } from "../platform/disk.js";
import { ByteReader, ByteWriter, unshared } from "../support/bytes.js";
import { Serial, forEachLimited } from "../support/serial.js";
import type { StoreContext } from "./context.js";
import { StoreLostError, isTransient } from "./errors.js";
import { keepSlack, writeWhole, zeroParts } from "./files.js";
import {
  FILE_HEADER_BYTES,
  SALT_BYTES,
  byteLengthOf,
  checkFileHeader,
  encodeFrame,
  fileHeader,
  scanFrames,
} from "./frames.js";
import { listOrEmpty } from "./layout.js";

/** The owner of records that belong to no group. */
export const NODE = 0;

/** Fixed, as there is no other file to keep it in. It is not UTF-8, so no name or setting can contain it. */
const SALT = Buffer.from([0xff, 0x48, 0xfe, 0x4d, 0xc0, 0x9e, 0xf8, 0x01]);
/** Zeros written ahead of the last frame: a sync then changes no metadata, and a save fits on a full disk. */
const SLACK_BYTES = 64 * 1024;
const RECORDS_PER_TURN = 500;
const NO_RECORDS: ReadonlyMap<string, Buffer> = new Map();

/** Without a value it deletes the record, and without a key all of the owner's. */
export interface Change {
  readonly owner: number;
  readonly key?: string;
  readonly value?: Buffer | undefined;
}

const DROP = 0;
const DELETE = 1;
const PUT = 2;

/** A value comes last, so it ends where the writer then stands. */
export function writeChange(writer: ByteWriter, { owner, key, value }: Change): void {
  if (key === undefined) writer.byte(DROP).count(owner);
  else if (value === undefined) writer.byte(DELETE).count(owner).text(key);
  else writer.byte(PUT).count(owner).text(key).bytes(value);
}

export function readChange(reader: ByteReader): Change {
  const [operation, owner] = [reader.byte(), reader.count()];
  if (operation === DROP) return { owner };
  return { owner, key: reader.text(), value: operation === PUT ? reader.bytes() : undefined };
}

/**
 * What is small and vital: votes, ceilings, repair marks, and the lists of files that should exist. It is a map from
 * an owner and a key to bytes, kept in memory and as a log of changes in two files, either of which is enough.
 */
export class Superblock {
  /** The serial of the last save that is in both files. No crash takes it back. */
  savedSerial = 0;
  readonly #context: StoreContext;
  readonly #records = new Map<number, Map<string, Buffer>>();
  readonly #writes = new Serial();
  readonly #copies: Copy[] = [];
  #recordBytes = 0;
  #unsaved: Change[] = [];
  #nextSave: Promise<void> | undefined;
  #failure: { readonly cause: unknown } | undefined;

  private constructor(context: StoreContext) {
    this.#context = context;
  }

  static async open(context: StoreContext): Promise<Superblock> {
    const superblock = new Superblock(context);
    try {
      await superblock.#recover();
      return superblock;
    } catch (error) {
      await superblock.close();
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
    const writer = beginSave(this.savedSerial + 1, false);
    for (const change of changes) writeChange(writer, change);
    const save = decodeSave(writer.view());
    await forEachLimited(this.#copies, 2, (copy) => copy.append([save]));
    this.#apply(save);

    const lengthMax = 2 * this.#recordBytes + this.#context.tuning.superblockGarbageBytes;
    if (this.#copies.every((copy) => copy.length <= lengthMax)) return;
    const snapshot = await this.#snapshot();
    for (const [index, copy] of this.#copies.entries()) this.#copies[index] = await copy.compacted(snapshot);
  }

  /** Clients are served meanwhile. The records stay as they are, since only one write runs at a time. */
  async #snapshot(): Promise<Save> {
    const writer = beginSave(this.savedSerial, true);
    let count = 0;
    for (const [owner, records] of this.#records) {
      for (const [key, value] of records) {
        writeChange(writer, { owner, key, value });
        if (++count % RECORDS_PER_TURN === 0) await nextTurn(this.#context.platform.clock);
      }
    }
    return decodeSave(writer.view());
  }

  #apply({ serial, body, changesAt }: Save): void {
    this.savedSerial = serial;
    for (const reader = new ByteReader(body, changesAt); !reader.done;) {
      const { owner, key, value } = readChange(reader);
      const records = this.#records.get(owner) ?? new Map<string, Buffer>();
      for (const old of key === undefined ? [...records.keys()] : [key]) {
        const oldValue = records.get(old);
        if (oldValue !== undefined) this.#recordBytes -= old.length + oldValue.length;
        records.delete(old);
      }
      if (key !== undefined && value !== undefined) {
        records.set(key, unshared(value));
        this.#recordBytes += key.length + value.length;
      }
      if (records.size > 0) this.#records.set(owner, records);
      else this.#records.delete(owner);
    }
  }

  async #recover(): Promise<void> {
    const context = this.#context;
    const { layout, logger, meters, platform } = context;
    const copies: CopyContents[] = [];
    for (const path of layout.superblocks)
      copies.push(readCopy(path, await platform.disk.readWholeOrEmpty(path)));
    const history = mergeCopies(copies) ?? (await this.#emptyHistory());
    for (const save of history) this.#apply(save);

    if (copies.every(({ brokenAfter }) => brokenAfter === this.savedSerial)) {
      meters.noteDamage();
      logger.warn(
        `The last save is whole in neither copy of the superblock in ${layout.root}, so the one before it is used. ` +
          "A power cut during a save leaves this and costs nothing; otherwise the disk has damaged both files",
      );
    }
    for (const { path, last } of copies) {
      // One save behind is what a power cut between the two writes leaves.
      if (this.savedSerial > 0 && (last === undefined || last.save.serial < this.savedSerial - 1)) {
        meters.noteDamage();
        logger.warn(`${path} was damaged or missing, and is restored from its twin. Nothing was lost`);
      }
      const opening =
        last === undefined ? Copy.replace(context, path, history) : Copy.resume(context, path, last, history);
      this.#copies.push(await opening);
    }
    // The process before this one may have died between a rename and its sync.
    await platform.disk.syncFolder(layout.root);
  }

  async #emptyHistory(): Promise<Save[]> {
    const { layout, platform } = this.#context;
    for (const folder of layout.folders) {
      if ((await listOrEmpty(platform.disk, folder)).length === 0) continue;
      throw new StoreLostError(
        `${layout.root} holds files, but no superblock that can be read: manifest.1 and manifest.2 are both ` +
          "damaged or missing",
      );
    }
    return [decodeSave(beginSave(0, true).view())];
  }
}

/** One frame of the log. */
interface Save {
  /** Counts saves. A snapshot has the serial of the last save that it includes. */
  readonly serial: number;
  readonly snapshot: boolean;
  readonly body: Buffer;
  readonly changesAt: number;
}

function beginSave(serial: number, snapshot: boolean): ByteWriter {
  return new ByteWriter().count(serial).byte(Number(snapshot));
}

function decodeSave(body: Buffer): Save {
  const reader = new ByteReader(body);
  return { serial: reader.count(), snapshot: reader.byte() === 1, body, changesAt: reader.at };
}

function framesOf(saves: readonly Save[]): Buffer[] {
  return saves.flatMap(({ body }) => encodeFrame(SALT, [body]));
}

interface CopyContents {
  readonly path: string;
  /** Every whole save, even those after damage. */
  readonly saves: readonly Save[];
  /** The last save that follows from the start of the file without a break, and where it begins. */
  readonly last: { readonly save: Save; readonly offset: number } | undefined;
  /** The serial of its last whole save, if a broken one follows that. */
  readonly brokenAfter: number | undefined;
}

function readCopy(path: string, bytes: Buffer): CopyContents {
  const saves: Save[] = [];
  let last: CopyContents["last"];
  let unbrokenEnd = checkFileHeader("superblock", bytes, path) ? FILE_HEADER_BYTES : -1;
  let lastEnd = 0;
  for (const { offset, end, body } of scanFrames(SALT, bytes)) {
    const save = decodeSave(body);
    saves.push(save);
    lastEnd = end;
    if (offset === unbrokenEnd && (save.snapshot || save.serial - 1 === last?.save.serial)) {
      last = { save, offset };
      unbrokenEnd = end;
    }
  }
  const endsBroken = bytes.subarray(lastEnd, lastEnd + SALT_BYTES).equals(SALT);
  return { path, saves, last, brokenAfter: endsBroken ? saves.at(-1)?.serial : undefined };
}

/** The newest snapshot and every save after it, from whichever copy has each; undefined if one is in neither. */
function mergeCopies(copies: readonly CopyContents[]): Save[] | undefined {
  const saves = copies.flatMap((copy) => copy.saves).sort((a, b) => a.serial - b.serial);
  const snapshot = saves.findLast((save) => save.snapshot);
  if (snapshot === undefined) return undefined;
  const history = [snapshot];
  for (const save of saves) {
    const next = snapshot.serial + history.length;
    if (save.serial > next) return undefined;
    if (save.serial === next) history.push(save);
  }
  return history;
}

/** One of the superblock's two files. */
class Copy {
  /** Where the next frame goes. */
  length: number;
  readonly #context: StoreContext;
  readonly #path: string;
  readonly #file: File;
  #size: number;

  private constructor(context: StoreContext, path: string, file: File, length: number, size: number) {
    this.#context = context;
    this.#path = path;
    this.#file = file;
    this.length = length;
    this.#size = size;
  }

  /** Writes the file anew and puts it in the old one's place. */
  static async replace(context: StoreContext, path: string, saves: readonly Save[]): Promise<Copy> {
    const { disk } = context.platform;
    const parts = [fileHeader("superblock"), ...framesOf(saves)];
    const length = byteLengthOf(parts);
    await writeWhole(disk, `${path}.new`, [...parts, ...zeroParts(SLACK_BYTES)]);
    await disk.rename(`${path}.new`, path);
    // The old file is gone now, so there is no giving up.
    const file = await context.space.persist(async () => {
      await disk.syncFolder(context.layout.root);
      return disk.open(path);
    });
    return new Copy(context, path, file, length, length + SLACK_BYTES);
  }

  /** Brings the file up to `history` in place, which needs no free space. */
  static async resume(
    context: StoreContext,
    path: string,
    last: NonNullable<CopyContents["last"]>,
    history: readonly Save[],
  ): Promise<Copy> {
    const file = await context.platform.disk.open(path);
    try {
      const size = await context.faults.attempt(path, () => file.size());
      const copy = new Copy(context, path, file, last.offset, size);
      // An earlier release must refuse the store before it holds anything which that release would misread.
      const header = fileHeader("superblock");
      const found = await context.faults.attempt(path, () => file.read(0, header.length));
      if (!header.equals(found)) await file.write(0, [header]);
      // The last save is written again, because after a failed sync it reads back whole without being on disk.
      await copy.append([last.save, ...history.filter((save) => save.serial > last.save.serial)]);
      return copy;
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  async append(saves: readonly Save[]): Promise<void> {
    const parts = framesOf(saves);
    await this.#context.space.persist(() => this.#file.write(this.length, parts));
    this.length += byteLengthOf(parts);
    this.#size = await keepSlack(this.#file, this.length, this.#size, SLACK_BYTES);
    await this.#file.sync();
  }

  /** The same history in less space. Gives this copy back if the disk cannot take another. */
  async compacted(snapshot: Save): Promise<Copy> {
    try {
      const copy = await Copy.replace(this.#context, this.#path, [snapshot]);
      await this.close();
      return copy;
    } catch (error) {
      if (isTransient(error)) return this;
      throw error;
    }
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}
