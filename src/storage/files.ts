import type { Disk, File } from "../platform/disk.js";
import { isUnreadable } from "./errors.js";

const ZEROS_BYTES = 256 * 1024;
let zeros: Buffer | undefined;

/** Parts that write `length` zeros. Written, unlike a hole, they take their room now. */
export function zeroParts(length: number): Buffer[] {
  const block = (zeros ??= Buffer.alloc(ZEROS_BYTES));
  const parts: Buffer[] = [];
  for (let left = length; left > 0; left -= ZEROS_BYTES)
    parts.push(block.subarray(0, Math.min(left, ZEROS_BYTES)));
  return parts;
}

export async function using<T>(opening: Promise<File>, use: (file: File) => Promise<T>): Promise<T> {
  const file = await opening;
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Gives `fallback` where the file is gone or the device cannot read it, which callers treat as damage. */
export async function readOr<T>(
  disk: Disk,
  path: string,
  fallback: T,
  read: (file: File) => Promise<T>,
): Promise<T> {
  try {
    return await using(disk.open(path), read);
  } catch (error) {
    if (isUnreadable(error)) return fallback;
    throw error;
  }
}

export function readWholeOrEmpty(disk: Disk, path: string): Promise<Buffer> {
  return readOr(disk, path, Buffer.alloc(0), async (file) => file.read(0, await file.size()));
}

/** Creates a file with synced contents, and leaves nothing behind if that fails. Its name is not yet synced. */
export async function writeWhole(disk: Disk, path: string, parts: readonly Buffer[]): Promise<void> {
  try {
    await using(disk.create(path), async (file) => {
      await file.write(0, parts);
      await file.sync();
    });
  } catch (error) {
    await disk.remove(path);
    throw error;
  }
}
