// Every group's checkpoint is a map from keys to records. All groups share one log of changes to those maps, so a
// round over thousands of groups costs a few syncs and two handles. Memory holds only where each record lies.
//
//   A save     appends what changed to both copies of the last file, and syncs them. It then names the new length
//              in the superblock, which commits it. What lies beyond that length was never acknowledged.
//   A start    reads the files in order, and takes each frame from a copy that has it whole.
//   Cleaning   moves the oldest file's live records to the end, and removes the file. Taking the oldest means that
//              a deletion always outlasts the record that it deleted.
import { join } from "node:path";
import type { Allocation } from "../../platform/budget.js";
import { nextTurn } from "../../platform/clock.js";
import { ByteReader, ByteWriter, unshared } from "../../support/bytes.js";
import { FailStopSerial } from "../../support/serial.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { isAppendFileKind } from "../append-file.js";
import type { StoreContext } from "../context.js";
import { StoreLostError, unlessTransient } from "../errors.js";
import { type Extent, SALT_BYTES } from "../frames.js";
import { type Change, NODE, type Superblock, readChange, writeChange } from "../superblock.js";
import { CheckpointFile } from "./checkpoint-file.js";

/** The record that says where in its group's log a checkpoint stands. */
export const BASE_KEY = "base";

const FILE_KEY_PREFIX = "checkpoints/";
/** Cleaning may move this many live bytes for each byte that has died, so its cost follows what changes. */
const CLEANING_RATIO = 2;
/** About what a change takes in a frame besides its key and value. */
const CHANGE_OVERHEAD_BYTES = 6;
const WRITES_PER_FILE = 8;
const NO_RECORDS: ReadonlyMap<string, Buffer> = new Map();

/** These few records also stay in memory, for those who ask where a checkpoint stands and which files it names. */
export function isFileRecord(key: string): boolean {
  return key === BASE_KEY || isAppendFileKind(/^(\w+)\//.exec(key)?.[1]);
}

interface ListedFile {
  /** In hexadecimal. */
  readonly salt: string;
  readonly length: number;
}

interface LogFile {
  readonly file: CheckpointFile;
  /** As the superblock has it; 0 until it is listed there. */
  listedLength: number;
  readonly live: Set<StoredRecord>;
  liveBytes: number;
  /** A file that has been cleaned is removed once it has no readers. */
  readers: number;
}

interface Place extends Extent {
  readonly log: LogFile;
}

/** Which of a save's frames a change is in, and where it ends in that frame's body. */
interface Written {
  readonly frame: number;
  readonly end: number;
}

interface StoredRecord {
  readonly group: number;
  readonly key: string;
  readonly frame: Place;
  /** Of the value, within the frame's body. */
  readonly start: number;
  readonly length: number;
  /** Of a file record. In a small store any other has it too, from the start until it is first read. */
  value: Buffer | undefined;
}

interface Directory {
  readonly records: Map<string, StoredRecord>;
  readonly fileRecords: Map<string, Buffer>;
}

/** A checkpoint as it was when this was opened, whatever is saved later. Its file records come first. */
export interface CheckpointReader {
  /** Of all of its keys and values. */
  readonly bytes: number;
  readonly done: boolean;
  /** The next records up to this size, and at least one. It waits for a file that is out of reach. */
  next(bytesMax: number): Promise<Map<string, Buffer>>;
  close(): void;
}

/** The last checkpoint of every group on the node. */
export class Checkpoints {
  readonly #context: StoreContext;
  readonly #superblock: Superblock;
  readonly #groups = new Map<number, Directory>();
  /** Oldest first. The last is appended to. */
  readonly #files: LogFile[] = [];
  /** A failure ends all writing, since a second sync would succeed without the pages that the first one lost. */
  readonly #writes = new FailStopSerial();
  readonly #held: Allocation;
  /** The steps that remain of bringing `#groups` up to a save that is committed. */
  #entering: Iterator<void> | undefined;
  #unsaved: Change[] = [];
  #unsavedAlong: Change[] = [];
  #nextSave: Promise<void> | undefined;
  /** The live bytes that cleaning may move. */
  #allowanceBytes = 0;
  #closed = false;

  constructor(context: StoreContext, superblock: Superblock) {
    this.#context = context;
    this.#superblock = superblock;
    this.#held = context.platform.budget.allocation("checkpoints");
  }

  groups(): number[] {
    return [...this.#committed.keys()];
  }

  keysOf(group: number): Iterable<string> {
    return this.#committed.get(group)?.records.keys() ?? [];
  }

  /** The base, and the records that name files. */
  fileRecords(group: number): ReadonlyMap<string, Buffer> {
    return this.#committed.get(group)?.fileRecords ?? NO_RECORDS;
  }

  /** All of the group's records, or those of `keys` that it has. */
  read(group: number, keys?: Iterable<string>): Promise<Map<string, Buffer>> {
    const reader = this.openReader(group, keys);
    return reader.next(Infinity).finally(() => reader.close());
  }

  openReader(group: number, keys?: Iterable<string>): CheckpointReader {
    const all = this.#committed.get(group)?.records ?? new Map<string, StoredRecord>();
    const chosen = keys === undefined ? [...all.values()] : [...keys].flatMap((key) => all.get(key) ?? []);
    const records = [
      ...chosen.filter(({ key }) => isFileRecord(key)),
      ...chosen.filter(({ key }) => !isFileRecord(key)),
    ];
    let at = 0;
    return {
      bytes: records.reduce((sum, { key, length }) => sum + key.length + length, 0),
      get done() {
        return at === records.length;
      },
      next: async (bytesMax) => {
        const first = at;
        for (let bytes = 0; at < records.length; at++) {
          bytes += sizeOf(records[at]!);
          if (bytes > bytesMax && at > first) break;
        }
        const part = records.slice(first, at);
        // A reader may be closed while its last read is under way.
        const unpin = this.#pin(part);
        const values = await this.#context.space.persist(() => this.#valuesOf(part)).finally(unpin);
        return new Map(part.map(({ key }, index) => [key, values[index]!]));
      },
      close: this.#pin(records),
    };
  }

  /**
   * Stores the changes and those that go `along` in the superblock, all or none. Saves asked for meanwhile share
   * the next syncs. It waits for free space.
   */
  save(changes: Iterable<Change>, along: Iterable<Change> = []): Promise<void> {
    for (const change of changes) {
      this.#unsaved.push(change);
      this.#held.draw(change.value?.length ?? 0);
    }
    for (const change of along) this.#unsavedAlong.push(change);
    return (this.#nextSave ??= this.#writes.run(async () => {
      const [batch, superblockChanges] = [this.#unsaved.splice(0), this.#unsavedAlong.splice(0)];
      this.#nextSave = undefined;
      try {
        const garbageBefore = this.#totalBytes - this.#liveBytes;
        const steps = await this.#append(batch, (attempt) => this.#context.space.persist(attempt));
        await this.#commit(superblockChanges);
        await this.#enter(steps);
        const garbageBytes = this.#totalBytes - this.#liveBytes - garbageBefore;
        this.#allowanceBytes =
          this.#excessBytes > 0 ? this.#allowanceBytes + CLEANING_RATIO * garbageBytes : 0;
      } finally {
        this.#held.release(batch.reduce((sum, { value }) => sum + (value?.length ?? 0), 0));
      }
      this.#cleanSoon();
    }));
  }

  /** Restores what has been damaged in one copy since the start. Saves go on between the files. */
  async scrub(): Promise<void> {
    for (const log of this.#files.slice()) await this.#restore(log);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#writes.idle();
    for (const { file } of this.#files) await file.close();
  }

  /** Reads the files that the superblock lists, and removes any others. It comes before any other call. */
  async recover(): Promise<void> {
    const { layout, platform, tuning } = this.#context;
    for (const [key, value] of this.#superblock.records(NODE)) {
      if (!key.startsWith(FILE_KEY_PREFIX)) continue;
      const { salt, length } = decodeJson<ListedFile>(value);
      const id = Number(key.slice(FILE_KEY_PREFIX.length));
      this.#addFile(new CheckpointFile(this.#context, id, Buffer.from(salt, "hex"), length), length);
    }
    this.#files.sort((a, b) => a.file.id - b.file.id);

    // Thousands of small groups would otherwise each open a file to read what has just been read.
    const keepsValues = this.#totalBytes <= tuning.cacheBytes;
    for (const log of this.#files) {
      for (const { offset, end, body } of await log.file.verify()) {
        const frame = { log, position: offset, length: end - offset };
        for (const reader = new ByteReader(body); !reader.done;)
          this.#apply(readChange(reader), frame, reader.at, keepsValues);
      }
    }
    this.#allowanceBytes = CLEANING_RATIO * Math.max(0, this.#excessBytes);
    await this.#files.at(-1)?.file.openToAppend();

    const listed = new Set(this.#files.flatMap(({ file }) => file.names));
    for (const name of await platform.disk.list(layout.checkpoints)) {
      if (name.endsWith(".checkpoint") && !listed.has(name))
        await platform.disk.remove(join(layout.checkpoints, name));
    }
  }

  /** Nobody sees part of a save: whoever asks while one is being entered enters the rest at once. */
  get #committed(): ReadonlyMap<number, Directory> {
    while (this.#entering?.next().done === false);
    return this.#groups;
  }

  async #enter(steps: Iterator<void>): Promise<void> {
    this.#entering = steps;
    while (steps.next().done !== true) await nextTurn(this.#context.platform.clock);
    this.#entering = undefined;
  }

  #addFile(file: CheckpointFile, listedLength: number): void {
    this.#files.push({ file, listedLength, live: new Set(), liveBytes: 0, readers: 0 });
  }

  /** Brings the directory up to a change that ends at `end` in its frame's body. */
  #apply({ owner: group, key, value }: Change, frame: Place, end: number, keepsValue: boolean): void {
    const directory: Directory = this.#groups.get(group) ?? { records: new Map(), fileRecords: new Map() };
    const { records, fileRecords } = directory;
    for (const oldKey of key === undefined ? records.keys() : [key]) {
      const old = records.get(oldKey);
      if (old === undefined) continue;
      old.frame.log.live.delete(old);
      old.frame.log.liveBytes -= sizeOf(old);
      records.delete(oldKey);
      fileRecords.delete(oldKey);
    }
    if (key !== undefined && value !== undefined) {
      const { length } = value;
      const kept = keepsValue ? value : undefined;
      const record = { group, key, frame, start: end - length, length, value: kept };
      if (isFileRecord(key)) fileRecords.set(key, (record.value = unshared(value)));
      records.set(key, record);
      frame.log.live.add(record);
      frame.log.liveBytes += sizeOf(record);
    }
    if (records.size > 0) this.#groups.set(group, directory);
    else this.#groups.delete(group);
  }

  get #liveBytes(): number {
    return this.#files.reduce((sum, { liveBytes }) => sum + liveBytes, 0);
  }

  get #totalBytes(): number {
    return this.#files.reduce((sum, { file }) => sum + file.length, 0);
  }

  /** How far the files are beyond the size at which they are cleaned. */
  get #excessBytes(): number {
    return this.#totalBytes - 2 * this.#liveBytes - this.#context.tuning.checkpointFileBytes / 2;
  }

  /**
   * Writes part of a file at a time, so that a large save neither stalls clients nor is in memory twice. Gives the
   * steps that bring the directory up to it once it is committed.
   */
  async #append(
    changes: readonly Change[],
    run: <T>(attempt: () => Promise<T>) => Promise<T>,
  ): Promise<Iterator<void>> {
    const { checkpointFileBytes, checkpointFrameBytes } = this.#context.tuning;
    const frames: Place[] = [];
    const written: Written[] = [];
    while (written.length < changes.length) {
      const log = await this.#lastFile(run);
      const roomBytes = Math.min(
        checkpointFileBytes - log.file.length,
        checkpointFileBytes / WRITES_PER_FILE,
      );
      const spaceBytes = Math.max(roomBytes, checkpointFrameBytes);
      const writer = new ByteWriter();
      const bodies: Buffer[] = [];
      while (written.length < changes.length && writer.length < spaceBytes) {
        const start = writer.length;
        while (written.length < changes.length && writer.length - start < checkpointFrameBytes) {
          writeChange(writer, changes[written.length]!);
          written.push({ frame: frames.length + bodies.length, end: writer.length - start });
        }
        bodies.push(writer.view().subarray(start));
      }
      for (const { position, length } of await run(() => log.file.append(bodies)))
        frames.push({ log, position, length });
    }
    return this.#applyInSteps(changes, frames, written);
  }

  *#applyInSteps(
    changes: readonly Change[],
    frames: readonly Place[],
    written: readonly Written[],
  ): Iterator<void> {
    for (const [at, { frame, end }] of written.entries()) {
      if (at > 0 && at % this.#context.tuning.directoryRecordsPerTurn === 0) yield;
      this.#apply(changes[at]!, frames[frame]!, end, false);
    }
  }

  /** The file to append to. While the disk has no space for a new one, the last grows past its size. */
  async #lastFile(run: (attempt: () => Promise<void>) => Promise<void>): Promise<LogFile> {
    const { space, tuning } = this.#context;
    const last = this.#files.at(-1);
    if (last === undefined) await run(() => this.#beginFile());
    else if (last.file.length >= tuning.checkpointFileBytes && !space.full)
      await this.#beginFile().catch(unlessTransient);
    return this.#files.at(-1)!;
  }

  async #beginFile(): Promise<void> {
    const last = this.#files.at(-1);
    const salt = this.#context.platform.random.bytes(SALT_BYTES);
    const file = new CheckpointFile(this.#context, (last?.file.id ?? 0) + 1, salt);
    if (last !== undefined && last.file.length > last.listedLength) await last.file.sync();
    await file.create();
    this.#addFile(file, 0);
    await last?.file.close();
  }

  /** Syncs what has been appended, and has the superblock say so. */
  async #commit(along: readonly Change[]): Promise<void> {
    const grown = this.#files.filter(({ file, listedLength }) => file.length > listedLength);
    if (grown.length > 0) await this.#context.space.persist(() => this.#files.at(-1)!.file.sync());
    const listings = grown.map(({ file: { id, salt, length } }) => {
      const listed: ListedFile = { salt: salt.toString("hex"), length };
      return { owner: NODE, key: FILE_KEY_PREFIX + id, value: encodeJson(listed) };
    });
    await this.#superblock.save([...listings, ...along]);
    for (const log of grown) log.listedLength = log.file.length;
  }

  #cleanSoon(): void {
    if (this.#isCleaningDue) this.#writes.run(() => this.#clean()).catch(this.#context.halt);
  }

  get #isCleaningDue(): boolean {
    return !this.#closed && this.#excessBytes > 0 && this.#files[0]!.liveBytes <= this.#allowanceBytes;
  }

  /**
   * It gives up rather than wait for free space, because a checkpoint behind it might be the one to free some. What
   * it has written by then repeats live records, and so does no harm.
   */
  async #clean(): Promise<void> {
    if (!this.#isCleaningDue) return;
    const oldest = this.#files[0]!;
    const { live, liveBytes } = oldest;
    if (liveBytes > 0 && 4 * liveBytes > this.#context.space.freeBytes) return;
    const records = [...live];
    let steps;
    try {
      const values = await this.#valuesOf(records);
      if (this.#files.length === 1) await this.#beginFile();
      const moved = records.map(({ group, key }, at) => ({ owner: group, key, value: values[at] }));
      steps = await this.#append(moved, (attempt) => attempt());
    } catch (error) {
      return unlessTransient(error);
    }
    await this.#commit([{ owner: NODE, key: FILE_KEY_PREFIX + oldest.file.id }]);
    await this.#enter(steps);
    this.#files.shift();
    this.#allowanceBytes -= liveBytes;
    if (oldest.readers === 0) await oldest.file.remove();
    this.#cleanSoon();
  }

  /** The files that hold these records stay until the returned function is first called. */
  #pin(records: readonly StoredRecord[]): () => void {
    const files = new Set(records.map(({ frame }) => frame.log));
    for (const log of files) log.readers++;
    return () => {
      for (const log of files) {
        if (--log.readers === 0 && !this.#closed && log.file.id < this.#files[0]!.file.id)
          this.#writes.run(() => log.file.remove()).catch(this.#context.halt);
      }
      files.clear();
    };
  }

  async #valuesOf(records: readonly StoredRecord[]): Promise<Buffer[]> {
    const values: Buffer[] = [];
    const wanted = new Map<LogFile, number[]>();
    for (const [at, record] of records.entries()) {
      const { key, value, frame } = record;
      values.push(value!);
      if (!isFileRecord(key)) record.value = undefined;
      if (value !== undefined) continue;
      if (wanted.get(frame.log)?.push(at) === undefined) wanted.set(frame.log, [at]);
    }
    for (const [log, places] of wanted) {
      const frames = [...new Set(places.map((at) => records[at]!.frame))];
      const bodies = await log.file.read(frames, () => void this.#restore(log).catch(this.#context.halt));
      for (const at of places) {
        const { frame, start, length } = records[at]!;
        // Copied, since the frames also hold other groups' records and dead ones.
        values[at] = Buffer.from(bodies.get(frame)!.subarray(start, start + length));
      }
    }
    return values;
  }

  #restore(log: LogFile): Promise<void> {
    return this.#writes.run(async () => {
      if (this.#closed || !this.#files.includes(log)) return;
      await log.file.verify().catch((error: unknown) => {
        if (!(error instanceof StoreLostError)) return unlessTransient(error);
        // A frame that neither copy has may be a dead one. If it is not, its reader stops the node.
        this.#context.meters.noteDamage();
        this.#context.logger.error(`${error.problem}. The next start may find this store lost`);
      });
    });
  }
}

function sizeOf({ key, length }: StoredRecord): number {
  return CHANGE_OVERHEAD_BYTES + key.length + length;
}
