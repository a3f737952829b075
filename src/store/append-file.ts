import { join } from "node:path";
import type { File } from "../platform/disk.js";
import { Serial } from "../support/serial.js";
import type { StoreContext } from "./context.js";
import { isTransient, unlessTransient } from "./errors.js";
import { using } from "./files.js";
import {
  FILE_HEADER_BYTES,
  SALT_BYTES,
  byteLengthOf,
  checkFileHeader,
  type Extent,
  encodeFrame,
  fileHeader,
  type Frame,
  readFrame,
  readFrames,
  scanFrames,
} from "./frames.js";
import { setAside } from "./layout.js";

const APPEND_FILE_KINDS = ["segment", "ids", "census"] as const;
export type AppendFileKind = (typeof APPEND_FILE_KINDS)[number];

export function isAppendFileKind(word: string | undefined): word is AppendFileKind {
  return APPEND_FILE_KINDS.some((kind) => kind === word);
}

export interface CheckedFrame {
  readonly header: Buffer;
  readonly body: Buffer;
}

export function fileName(group: number, kind: AppendFileKind, salt: Buffer): string {
  return `${group}-${salt.toString("hex")}.${kind}`;
}

/**
 * A group's file that grows by frames. A frame gets its place at once and is written later, so a checkpoint
 * can describe the file without waiting. Only the length that a checkpoint names is ever trusted.
 */
export class AppendFile {
  readonly name: string;
  /** Includes frames that are not written yet. */
  length: number;
  /** A damaged file is never appended to, and is set aside rather than removed. */
  damaged = false;

  #unwritten: { readonly parts: readonly Buffer[]; readonly onWritten: (() => void) | undefined }[] = [];
  #writtenLength: number;
  #unsyncedBytes = 0;
  /** Held from the first write to the sync, so that the sync reports any failure in between. */
  #handle: File | undefined;
  /** It counts among the files that are held open until their sync. */
  #isHeld = false;
  #syncing: Promise<void> | undefined;
  #exists: boolean;
  #nameIsSynced: boolean;
  readonly #writes = new Serial();
  readonly #reads = new Set<Promise<unknown>>();

  /** A `length` of 0 makes a new file. */
  constructor(
    readonly context: StoreContext,
    group: number,
    readonly kind: AppendFileKind,
    readonly salt: Buffer,
    length: number,
  ) {
    this.name = fileName(group, kind, salt);
    this.length = this.#writtenLength = length;
    this.#exists = this.#nameIsSynced = length > 0;
    if (length === 0) this.#enqueue([fileHeader(kind)], undefined);
  }

  get path(): string {
    return join(this.context.layout.streams, this.name);
  }

  /** Of its record in a checkpoint. */
  get key(): string {
    return `${this.kind}/${this.salt.toString("hex")}`;
  }

  get synced(): boolean {
    return this.#unwritten.length === 0 && this.#handle === undefined && this.#nameIsSynced;
  }

  append(body: readonly Buffer[], onWritten?: () => void): Extent {
    const position = this.length;
    this.#enqueue(encodeFrame(this.salt, body), onWritten);
    return { position, length: this.length - position };
  }

  /** Appends a frame of the file that this one copies, whose salt must be a twin of this one's. */
  appendCopy({ header, body }: CheckedFrame): void {
    this.#enqueue([Buffer.concat([this.salt, header.subarray(SALT_BYTES)]), body], undefined);
  }

  /** Writes what was appended, and need not sync it. */
  write(): Promise<void> {
    return this.#writes.run(() => this.#write());
  }

  /** Starts writing what was appended. If there is no room for it, the next checkpoint tries again. */
  writeBehind(): void {
    const { space, halt } = this.context;
    if (space.full) return;
    this.write()
      .catch((error: unknown) => (isTransient(error) ? space.noteFailure(error) : halt(error)))
      .catch(halt);
  }

  sync(): Promise<void> {
    return this.#writes.run(async () => {
      await this.#write();
      await this.#syncAndClose();
      if (this.#nameIsSynced) return;
      await this.context.platform.disk.syncFolder(this.context.layout.streams);
      this.#nameIsSynced = true;
    });
  }

  /** The bodies of those of the frames that are whole. Neighbours share a read. */
  async read(extents: readonly Extent[], gapBytes = 0): Promise<Map<Extent, Buffer>> {
    const bodies = new Map<Extent, Buffer>();
    await this.#readOr(undefined, (file) => readFrames(file, this.salt, extents, gapBytes, bodies));
    return bodies;
  }

  /** As `read`, while everything else waits. It throws what the system does, even that the file is not there. */
  readNow(extents: readonly Extent[]): Map<Extent, Buffer> {
    const bodies = new Map<Extent, Buffer>();
    for (const [at, bytes] of this.context.platform.disk.readNow(this.path, extents).entries()) {
      const body = readFrame(this.salt, bytes, 0);
      if (body !== undefined) bodies.set(extents[at]!, body);
    }
    return bodies;
  }

  /** Every frame that is whole. */
  async scan(): Promise<Iterable<Frame>> {
    return scanFrames(this.salt, await this.#readOr(Buffer.alloc(0), (file) => file.read(0, this.length)));
  }

  /** Checks a file that a checkpoint names, and cuts off what was written after that checkpoint. */
  async verify(): Promise<void> {
    const { disk } = this.context.platform;
    const size = await disk.readOr(this.path, 0, async (file) =>
      checkFileHeader(this.kind, await file.read(0, FILE_HEADER_BYTES), this.path) ? file.size() : 0,
    );
    if (size < this.length) this.damaged = true;
    if (size > this.length) {
      // Synced, since what is cut off may hold a message that is later erased.
      await disk.brieflyOpen.run(() =>
        using(disk.open(this.path), (file) => file.resize(this.length).then(() => file.sync())),
      );
    }
  }

  /** Drops what is unwritten, and waits for what is under way. */
  async close(): Promise<void> {
    await this.#writes.run(async () => {
      this.context.space.owedBytes -= this.length - this.#writtenLength;
      this.length = this.#writtenLength;
      this.#unwritten = [];
      await this.#closeHandle();
    });
    await Promise.allSettled(this.#reads);
  }

  async remove(): Promise<void> {
    const { layout, platform, space } = this.context;
    await this.close();
    // With no room for even a folder, the evidence has to give way to the messages.
    await space.persist(() =>
      this.damaged && !space.full
        ? setAside(platform.disk, layout, this.path, this.name)
        : platform.disk.remove(this.path),
    );
  }

  /** The file is not removed while this is under way. */
  #readOr<T>(fallback: T, read: (file: File) => Promise<T>): Promise<T> {
    const reading = this.context.platform.disk.readOr(this.path, fallback, read);
    this.#reads.add(reading);
    return reading.finally(() => this.#reads.delete(reading));
  }

  #enqueue(parts: readonly Buffer[], onWritten: (() => void) | undefined): void {
    const length = byteLengthOf(parts);
    this.#unwritten.push({ parts, onWritten });
    this.length += length;
    this.context.space.owedBytes += length;
  }

  /** Only so many files stay open until their checkpoint. Any other is synced as soon as it is written. */
  async #write(): Promise<void> {
    if (this.#unwritten.length === 0) return;
    const { disk } = this.context.platform;
    if (!this.#isHeld && disk.unsyncedCount < this.context.tuning.unsyncedFilesMax) {
      this.#isHeld = true;
      disk.unsyncedCount++;
    }
    if (this.#isHeld) return this.#writeInSteps();
    await disk.brieflyOpen.run(() => this.#writeInSteps().then(() => this.#syncAndClose()));
  }

  async #writeInSteps(): Promise<void> {
    const { syncStepBytes } = this.context.tuning;
    for (let left = this.#unwritten.length; left > 0;) {
      if (this.#unsyncedBytes >= syncStepBytes) await this.#syncHandle();
      let count = 0;
      for (let bytes = this.#unsyncedBytes; count < left && bytes < syncStepBytes; count++)
        bytes += byteLengthOf(this.#unwritten[count]!.parts);
      await this.#writeFrames(count);
      left -= count;
    }
  }

  async #writeFrames(count: number): Promise<void> {
    const frames = this.#unwritten.slice(0, count);
    const { disk } = this.context.platform;
    const parts = frames.flatMap((frame) => frame.parts);
    try {
      this.#handle ??= await (this.#exists ? disk.open(this.path) : disk.create(this.path));
      this.#exists = true;
      await this.#handle.write(this.#writtenLength, parts);
    } catch (error) {
      if (!isTransient(error)) throw error;
      // The part that did fit is of no use, and has taken the last room from the journal and other streams.
      await this.#handle?.resize(this.#writtenLength).catch(unlessTransient);
      // Thousands of streams may be waiting for room, and must not each hold a handle meanwhile.
      await this.#syncAndClose();
      throw error;
    }
    const length = byteLengthOf(parts);
    this.#writtenLength += length;
    this.#unsyncedBytes += length;
    this.context.space.owedBytes -= length;
    for (const { onWritten } of this.#unwritten.splice(0, frames.length)) onWritten?.();
  }

  async #syncAndClose(): Promise<void> {
    await this.#syncHandle();
    await this.#closeHandle();
  }

  async #syncHandle(): Promise<void> {
    // A failure is kept, since a second sync would succeed without the pages that the first one lost.
    await (this.#syncing ??= this.#handle?.sync());
    this.#syncing = undefined;
    this.#unsyncedBytes = 0;
  }

  async #closeHandle(): Promise<void> {
    await this.#handle?.close();
    this.#handle = undefined;
    if (this.#isHeld) this.context.platform.disk.unsyncedCount--;
    this.#isHeld = false;
  }
}
