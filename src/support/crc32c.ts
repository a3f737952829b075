// The Castagnoli checksum, which Node.js lacks. Eight tables let it take eight bytes a step.
import { wordsOf } from "./bytes.js";

const POLYNOMIAL = 0x82f63b78;
const TABLES = new Int32Array(8 * 256);
for (let entry = 0; entry < TABLES.length; entry++) {
  let value = entry < 256 ? entry : TABLES[entry - 256]!;
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? POLYNOMIAL : 0);
  TABLES[entry] = value;
}

export function crc32c(bytes: Buffer): number {
  const words = wordsOf(bytes);
  let sum = -1;
  let at = 0;
  for (; at + 8 <= bytes.length; at += 8)
    sum = fold(sum ^ words.getInt32(at, true), 4 * 256) ^ fold(words.getInt32(at + 4, true), 0);
  for (; at < bytes.length; at++) sum = (sum >>> 8) ^ TABLES[(sum ^ bytes[at]!) & 255]!;
  return ~sum >>> 0;
}

function fold(word: number, table: number): number {
  return (
    TABLES[table + 768 + (word & 255)]! ^
    TABLES[table + 512 + ((word >>> 8) & 255)]! ^
    TABLES[table + 256 + ((word >>> 16) & 255)]! ^
    TABLES[table + (word >>> 24)]!
  );
}
