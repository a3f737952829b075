import { FILE_HEADER_BYTES, fileHeader } from "../frames.js";

/** Format 1 wrote its two copies at once, so there an ordinary power cut can leave a save broken in both. */
export function hasFormat1Superblock(bytes: Buffer): boolean {
  return fileHeader("superblock", 1).equals(bytes.subarray(0, FILE_HEADER_BYTES));
}
