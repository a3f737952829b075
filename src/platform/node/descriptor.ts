import fs from "node:fs";
import { promisify } from "node:util";
import { describeError } from "../../support/errors.js";
import { Limiter } from "../../support/limiter.js";
import type { Disk } from "../disk.js";

/** The kernel's limit on the parts of one write. */
const PARTS_MAX = 1024;

export const openDescriptor = promisify(fs.open);
export const closeDescriptor = promisify(fs.close);

/** Writes every byte, however few the kernel takes at a time. */
export function writeFully(descriptor: number, position: number, parts: readonly Buffer[]): Promise<void> {
  return new Promise((resolve, reject) => {
    const writeFrom = (at: number, rest: readonly Buffer[]): void => {
      if (rest.every((part) => part.length === 0)) return resolve();
      fs.writev(descriptor, rest, at, (error, written) => {
        if (error) reject(error);
        else if (written === 0) reject(Object.assign(new Error("the disk took no bytes"), { code: "EIO" }));
        else writeFrom(at + written, skipBytes(rest, written));
      });
    };
    // One copy costs less than several writes, each of which may be a sync.
    writeFrom(position, parts.length > PARTS_MAX ? [Buffer.concat(parts)] : parts);
  });
}

function skipBytes(parts: readonly Buffer[], count: number): readonly Buffer[] {
  let left = count;
  for (let index = 0; index < parts.length; index++) {
    const part = parts[index]!;
    if (left < part.length) return [part.subarray(left), ...parts.slice(index + 1)];
    left -= part.length;
  }
  return [];
}

export async function readFully(descriptor: number, position: number, length: number): Promise<Buffer> {
  // Outside the shared pool, so that the bytes are aligned and keep nothing else alive.
  const bytes = Buffer.allocUnsafeSlow(length);
  let filled = 0;
  while (filled < length) {
    const count = await new Promise<number>((resolve, reject) =>
      fs.read(descriptor, bytes, filled, length - filled, position + filled, (error, read) =>
        error ? reject(error) : resolve(read),
      ),
    );
    if (count === 0) return bytes.subarray(0, filled);
    filled += count;
  }
  return bytes;
}

/** Syncs the contents and the length. */
export function syncData(descriptor: number): Promise<void> {
  return new Promise((resolve, reject) =>
    fs.fdatasync(descriptor, (error) => (error ? reject(syncFailure(error)) : resolve())),
  );
}

/** A sync can fail with ENOSPC, after the kernel dropped the bytes. That must not pass for a full disk. */
export function syncFailure(cause: unknown): Error {
  const reason = describeError(cause);
  return Object.assign(new Error(`a sync failed: ${reason}`, { cause }), { code: "EIO" });
}

/**
 * All disk work but the journal's writes. Node.js has four pool threads for the whole process, so with two
 * at most taken here, a journal write always finds one free.
 */
export const backgroundDisk = new Limiter(2);

export const readNow: Disk["readNow"] = (path, parts) => {
  const descriptor = fs.openSync(path, "r");
  try {
    return parts.map(({ position, length }) => {
      const bytes = Buffer.allocUnsafeSlow(length);
      let filled = 0;
      for (let count = -1; count !== 0 && filled < length; filled += count)
        count = fs.readSync(descriptor, bytes, filled, length - filled, position + filled);
      return bytes.subarray(0, filled);
    });
  } finally {
    fs.closeSync(descriptor);
  }
};
