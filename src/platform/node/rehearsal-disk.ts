// A view of the real disk in which changes are kept in memory. Real files are only ever opened to read, so the
// real recovery can be run on a store, even a read-only one, without changing a byte of it.
import { open, readdir, stat } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { tryLock } from "fs-native-extensions";
import { type Disk, errorCode, type File, isMissing, type Lock } from "../disk.js";
import { readFully, readNow } from "./descriptor.js";
import { diskSpace } from "./disk-space.js";

const done = (): Promise<void> => Promise.resolve();

export class RehearsalDisk implements Disk {
  /** Undefined for a name that has been removed. */
  readonly #files = new Map<string, RehearsedFile | undefined>();
  readonly #folders = new Set<string>();

  async open(path: string): Promise<File> {
    if (!this.#files.has(path)) {
      const { size } = await stat(path);
      if (!this.#files.has(path)) this.#files.set(path, new RehearsedFile(path, size));
    }
    const file = this.#files.get(path);
    if (file === undefined) throw Object.assign(new Error(`no such file: ${path}`), { code: "ENOENT" });
    return file;
  }

  create(path: string): Promise<File> {
    const file = new RehearsedFile(path, 0);
    this.#files.set(path, file);
    return Promise.resolve(file);
  }

  readonly readNow: Disk["readNow"] = (path, parts) =>
    this.#files.get(path)?.readNow(parts) ?? readNow(path, parts);

  async rename(from: string, to: string): Promise<void> {
    await this.open(from);
    this.#files.set(to, this.#files.get(from)).set(from, undefined);
  }

  remove(path: string): Promise<void> {
    this.#files.set(path, undefined);
    return done();
  }

  createFolder(path: string): Promise<void> {
    this.#folders.add(path);
    return done();
  }

  async list(path: string): Promise<string[]> {
    const real = await readdir(path).catch((error: unknown) => {
      if (isMissing(error) && this.#folders.has(path)) return [];
      throw error;
    });
    const names = new Set<string>(real);
    for (const [changed, file] of this.#files) {
      if (dirname(changed) !== path) continue;
      if (file === undefined) names.delete(basename(changed));
      else names.add(basename(changed));
    }
    return [...names].sort();
  }

  readonly syncFolder = done;

  async freeBytes(path: string): Promise<number> {
    return (await diskSpace(path)).freeBytes;
  }

  /** A shared lock, which needs no right to write and still excludes a server. */
  async lock(path: string): Promise<Lock | undefined> {
    const handle = await open(path, "r").catch((error: unknown) => {
      if (isMissing(error)) return undefined;
      throw error;
    });
    if (handle === undefined) return { release: done };
    let locked = false;
    try {
      locked = tryLock(handle.fd, { shared: true });
    } catch (error) {
      // How Windows says that it is held.
      if (errorCode(error) !== "EBUSY") throw error;
    } finally {
      if (!locked) await handle.close();
    }
    return locked ? { release: () => handle.close() } : undefined;
  }
}

/** The start of a real file, with writes laid over it. */
class RehearsedFile implements File {
  #length: number;
  #writes: { readonly position: number; readonly bytes: Buffer }[] = [];
  readonly #realPath: string;
  #realLength: number;

  constructor(realPath: string, realLength: number) {
    this.#realPath = realPath;
    this.#realLength = realLength;
    this.#length = realLength;
  }

  size(): Promise<number> {
    return Promise.resolve(this.#length);
  }

  async read(position: number, length: number): Promise<Buffer> {
    const real = await this.#readReal(position, Math.min(length, this.#realLength - position));
    return this.#overlay(real, position, length);
  }

  readNow(parts: Parameters<Disk["readNow"]>[1]): Buffer[] {
    return parts.map(({ position, length }) => {
      const real = { position, length: Math.min(length, this.#realLength - position) };
      return this.#overlay(
        real.length > 0 ? readNow(this.#realPath, [real])[0]! : Buffer.alloc(0),
        position,
        length,
      );
    });
  }

  #overlay(real: Buffer, position: number, length: number): Buffer {
    const wanted = Math.max(0, Math.min(length, this.#length - position));
    const result = real.length === wanted ? real : Buffer.concat([real], wanted);
    for (const write of this.#writes) {
      const offset = write.position - position;
      if (offset < wanted && -offset < write.bytes.length)
        write.bytes.copy(result, Math.max(0, offset), Math.max(0, -offset));
    }
    return result;
  }

  write(position: number, parts: readonly Buffer[]): Promise<void> {
    const bytes = Buffer.concat(parts);
    this.#writes.push({ position, bytes });
    this.#length = Math.max(this.#length, position + bytes.length);
    return done();
  }

  writeThrough(position: number, parts: readonly Buffer[]): Promise<void> {
    return this.write(position, parts);
  }

  resize(length: number): Promise<void> {
    this.#length = length;
    this.#realLength = Math.min(this.#realLength, length);
    this.#writes = this.#writes.map(({ position, bytes }) => ({
      position,
      bytes: bytes.subarray(0, Math.max(0, length - position)),
    }));
    return done();
  }

  readonly sync = done;
  readonly close = done;

  async #readReal(position: number, length: number): Promise<Buffer> {
    if (length <= 0) return Buffer.alloc(0);
    const handle = await open(this.#realPath, "r");
    try {
      return await readFully(handle.fd, position, length);
    } finally {
      await handle.close();
    }
  }
}
