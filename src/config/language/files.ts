import { closeSync, openSync, readSync, realpathSync } from "node:fs";

const READ_BYTES = 64 * 1024;

/** Where a config file and its includes come from. */
export interface Files {
  /** Stops once it has more than `bytesMax`. Throws the system's error. */
  read(path: string, bytesMax: number): Uint8Array;
  /** The same for every path to one file. */
  identify(path: string): string;
}

export const diskFiles: Files = {
  // Its size is not asked for, since a pipe or a device has none.
  read(path, bytesMax) {
    const descriptor = openSync(path, "r");
    try {
      const [scratch, parts]: [Buffer, Buffer[]] = [Buffer.allocUnsafe(READ_BYTES), []];
      for (let total = 0; total <= bytesMax;) {
        const length = readSync(descriptor, scratch);
        if (length === 0) break;
        parts.push(Buffer.from(scratch.subarray(0, length)));
        total += length;
      }
      return Buffer.concat(parts);
    } finally {
      closeSync(descriptor);
    }
  },

  identify(path) {
    try {
      return realpathSync(path);
    } catch {
      // A pipe, as in `-c <(command)`, can be read but has no real path.
      return path;
    }
  },
};
