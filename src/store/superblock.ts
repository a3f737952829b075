import { nextTurn } from "../platform/clock.js";
import type { File } from "../platform/disk.js";
import { assert } from "../support/assert.js";
import { ByteReader, ByteWriter, unshared } from "../support/bytes.js";
import { FailStopSerial } from "../support/serial.js";
import { encodeJson } from "../support/stored-json.js";
import type { StoreContext } from "./context.js";
import { StoreLostError, isTransient, unlessTransient } from "./errors.js";
import { SLACK_BYTES, keepSlack, writeWhole, zeroParts } from "./files.js";
import {
  FILE_HEADER_BYTES,
  FRAME_HEADER_BYTES,
  byteLengthOf,
  checkFileHeader,
  encodeFrame,
  fileHeader,
  scanFrames,
} from "./frames.js";
import { listOrEmpty } from "./layout.js";
import { hasFormat1Superblock } from "./upgrade/superblock.js";

/** The owner of records that belong to no group. */
export const NODE = 0;
/** A group's record that says it may have forgotten what it promised. */
export const REPAIR_KEY = "repair";

/** Fixed, as there is no other file to keep it in. It is not UTF-8, so no name or setting can contain it. */
const SALT = Buffer.from([0xff, 0x48, 0xfe, 0x4d, 0xc0, 0x9e, 0xf8, 0x01]);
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
  /** This start found that damage to both files may have taken saves that were acknowledged. */
  hasLostSaves = false;
  readonly #context: StoreContext;
  readonly #records = new Map<number, Map<string, Buffer>>();
  /** A failure ends all writing, since a second sync would succeed without the pages that the first one lost. */
  readonly #writes = new FailStopSerial();
  readonly #copies: readonly Copy[];
  #recordBytes = 0;
  #unsaved: Change[] = [];
  #nextSave: Promise<void> | undefined;

  constructor(context: StoreContext) {
    this.#context = context;
    this.#copies = context.layout.superblocks.map((path) => new Copy(context, path));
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
    return (this.#nextSave ??= this.#writes.run(() => {
      this.#nextSave = undefined;
      return this.#write(this.#unsaved.splice(0));
    }));
  }

  /** Writes anew, from memory, a copy that has been damaged since the start. */
  scrub(): Promise<void> {
    const { logger, meters, platform } = this.#context;
    return this.#writes.run(async () => {
      for (const copy of this.#copies) {
        const bytes = await platform.disk.readWholeOrEmpty(copy.path).catch(unlessTransient);
        if (bytes === undefined || readCopy(copy.path, bytes).last?.save.serial === this.savedSerial)
          continue;
        meters.noteDamage();
        logger.warn(`${copy.path} is damaged or missing, and is being written anew. Nothing was lost`);
        await copy.replace([await this.#snapshot()], { mayGiveUp: true });
      }
    });
  }

  async close(): Promise<void> {
    await this.#writes.idle();
    for (const copy of this.#copies) await copy.close();
  }

  async #write(changes: readonly Change[]): Promise<void> {
    const save = encodeSave(this.savedSerial + 1, changes);
    // One after the other, so that no power cut leaves a save broken in both. Only damage does.
    for (const copy of this.#copies) await copy.append([save]);
    this.#apply(save);

    const lengthMax = 2 * this.#recordBytes + this.#context.tuning.superblockGarbageBytes;
    if (this.#copies.every((copy) => copy.length <= lengthMax)) return;
    const snapshot = await this.#snapshot();
    for (const copy of this.#copies) await copy.replace([snapshot], { mayGiveUp: true });
  }

  /** Clients are served meanwhile. The records stay as they are, since only one write runs at a time. */
  async #snapshot(): Promise<Save> {
    const writer = beginSave(this.savedSerial, true);
    let count = 0;
    for (const [owner, records] of this.#records) {
      for (const [key, value] of records) {
        writeChange(writer, { owner, key, value });
        if (++count % this.#context.tuning.superblockRecordsPerTurn === 0)
          await nextTurn(this.#context.platform.clock);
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

  /** Reads both files, and brings each up to what they hold between them. It comes before any other call. */
  async recover(): Promise<void> {
    const { layout, logger, meters, platform } = this.#context;
    const copies: CopyContents[] = [];
    for (const path of layout.superblocks)
      copies.push(readCopy(path, await platform.disk.readWholeOrEmpty(path)));
    const history = mergeCopies(copies) ?? (await this.#emptyHistory());
    for (const save of history) this.#apply(save);

    // A copy that ends cleanly, at most one save behind, shows that no later save was ever in both.
    const witnesses = copies.filter(
      ({ saves }) => (saves.at(-1)?.serial ?? -Infinity) >= this.savedSerial - 1,
    );
    if (witnesses.length > 0 && witnesses.every(({ endsBroken }) => endsBroken)) {
      if (witnesses.some(({ bytes }) => hasFormat1Superblock(bytes)))
        logger.warn(
          `The last save in ${layout.root} is whole in neither manifest, as after a power cut. It is dropped`,
        );
      else history.push(this.#noteLostSaves());
    }
    for (const [at, copy] of this.#copies.entries()) {
      const { bytes, last } = copies[at]!;
      // One save behind is what a power cut between the two writes leaves.
      if (this.savedSerial > 0 && (last === undefined || last.save.serial < this.savedSerial - 1)) {
        meters.noteDamage();
        logger.warn(`${copy.path} was damaged or missing, and is restored from its twin. Nothing was lost`);
      }
      await (last === undefined ? copy.replace(history) : copy.resume(bytes, last, history));
    }
    // The process before this one may have died between a rename and its sync.
    await platform.disk.syncFolder(layout.root);
  }

  /** Gives the save that takes the lost one's place. That may have been a vote, so no group may trust its own. */
  #noteLostSaves(): Save {
    const { layout, logger, meters } = this.#context;
    meters.noteDamage();
    logger.error(
      `Both copies of the superblock in ${layout.root} are damaged at their end, so the last change to it is undone. ` +
        "Replicas here do not vote until they are repaired. Anything else that is lost with it is reported as it is found",
    );
    const groups = this.owners().filter((owner) => owner !== NODE);
    const marks = groups.map((owner) => ({ owner, key: REPAIR_KEY, value: encodeJson("amnesia") }));
    const save = encodeSave(this.savedSerial + 1, marks);
    this.#apply(save);
    this.hasLostSaves = true;
    return save;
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

function encodeSave(serial: number, changes: readonly Change[]): Save {
  const writer = beginSave(serial, false);
  for (const change of changes) writeChange(writer, change);
  return decodeSave(writer.view());
}

function decodeSave(body: Buffer): Save {
  const reader = new ByteReader(body);
  return { serial: reader.count(), snapshot: reader.byte() === 1, body, changesAt: reader.at };
}

function framesOf(saves: readonly Save[]): Buffer[] {
  return saves.flatMap(({ body }) => encodeFrame(SALT, [body]));
}

interface CopyContents {
  readonly bytes: Buffer;
  /** Every whole save, even those after damage. */
  readonly saves: readonly Save[];
  /** The last save that follows from the start of the file without a break, and where it begins. */
  readonly last: { readonly save: Save; readonly offset: number } | undefined;
  /** A save that is torn or damaged follows its last whole one. */
  readonly endsBroken: boolean;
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
  const endsBroken = bytes.subarray(lastEnd, lastEnd + FRAME_HEADER_BYTES).some((byte) => byte !== 0);
  return { bytes, saves, last, endsBroken };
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
  length = 0;
  readonly #context: StoreContext;
  #file: File | undefined;
  #size = 0;

  constructor(
    context: StoreContext,
    readonly path: string,
  ) {
    this.#context = context;
  }

  /** Writes the file anew and puts it in the old one's place. To give up is to keep the old one. */
  async replace(saves: readonly Save[], { mayGiveUp = false } = {}): Promise<void> {
    const { layout, platform, space } = this.#context;
    const parts = [fileHeader("superblock"), ...framesOf(saves)];
    try {
      await writeWhole(platform.disk, `${this.path}.new`, [...parts, ...zeroParts(SLACK_BYTES)]);
      await platform.disk.rename(`${this.path}.new`, this.path);
    } catch (error) {
      if (mayGiveUp && isTransient(error)) return;
      throw error;
    }
    // The old file has lost its name, so there is no giving up: a save that went to it would be lost.
    await this.close();
    this.#file = await space.persist(async () => {
      await platform.disk.syncFolder(layout.root);
      return platform.disk.open(this.path);
    });
    this.length = byteLengthOf(parts);
    this.#size = this.length + SLACK_BYTES;
  }

  /** Brings the file, which holds `bytes`, up to `history` in place. That needs no free space. */
  async resume(bytes: Buffer, last: NonNullable<CopyContents["last"]>, history: Save[]): Promise<void> {
    const file = (this.#file = await this.#context.platform.disk.open(this.path));
    this.length = last.offset;
    this.#size = bytes.length;
    // An earlier release must refuse the store before it holds anything which that release would misread.
    const header = fileHeader("superblock");
    if (!header.equals(bytes.subarray(0, header.length))) await file.write(0, [header]);
    // The last save is written again, because after a failed sync it reads back whole without being on disk.
    const saves = [last.save, ...history.filter((save) => save.serial > last.save.serial)];
    // What is left of a torn save would pass for damage once the other copy was torn too.
    const end = last.offset + byteLengthOf(framesOf(saves));
    const leftBytes = bytes.subarray(end).findLastIndex((byte) => byte !== 0) + 1;
    if (leftBytes > 0) await this.#context.space.persist(() => file.write(end, zeroParts(leftBytes)));
    await this.append(saves);
  }

  async append(saves: readonly Save[]): Promise<void> {
    const file = this.#file;
    assert(file !== undefined, "the superblock is open");
    const parts = framesOf(saves);
    await this.#context.space.persist(() => file.write(this.length, parts));
    this.length += byteLengthOf(parts);
    this.#size = await keepSlack(file, this.length, this.#size, SLACK_BYTES);
    await file.sync();
  }

  async close(): Promise<void> {
    const file = this.#file;
    this.#file = undefined;
    await file?.close();
  }
}
