// A journal file of format 1 has its frames back to back, after a header, over zeros or the frames of its last use.
// It is only ever read: a start checkpoints what it holds, and goes on in new files.
import { SALT_BYTES, checkFileHeader, scanFrames } from "../frames.js";
import type { JournalFileContents } from "../journal/sectors.js";

/** Nothing in such a file tells damage to its last batch from a torn write. */
export function readFormat1Journal(
  bytes: Buffer,
  salt: Buffer,
  listedSize: number,
  path: string,
): JournalFileContents {
  const headerIsWhole = checkFileHeader("journal", bytes, path);
  const isCut = bytes.length < listedSize;
  return {
    isDamaged: !headerIsWhole || isCut,
    keepsShape: headerIsWhole && !isCut,
    frames: (offset) => scanFrames(salt, bytes, offset),
    mayHaveLostBatchAt(offset) {
      const next = bytes.subarray(offset, offset + SALT_BYTES);
      if (isCut && (next.length < SALT_BYTES || next.equals(salt))) return true;
      // Overwritten from its first byte, a file keeps its size and would pass for one that was never used.
      if (!headerIsWhole && !bytes.includes(salt)) return true;
      // Even a torn batch shows that the one before it had been synced, and so was not torn itself.
      return bytes.includes(salt, offset + 1);
    },
  };
}
