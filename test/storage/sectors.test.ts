import fc from "fast-check";
import { expect, test } from "vitest";
import { Budget } from "../../src/platform/budget.js";
import {
  SECTOR_BYTES,
  SectorReader,
  SectorWriter,
  blankFile,
  blankSectors,
} from "../../src/store/journal/sectors.js";

const SIZE = 8 * SECTOR_BYTES;
const [SALT, EARLIER_SALT] = [Buffer.from("this use"), Buffer.from("last use")];

function sectorsOf(body: Buffer, salt = SALT) {
  const writer = new SectorWriter(new Budget(2 ** 20, { defer: () => {} }).allocation("batches"));
  return writer.lay(salt, [body], SECTOR_BYTES);
}

/** Writes after the file's header. Only the sectors that are `kept` reach the disk. */
function written(file: Buffer, sectors: Buffer, isKept: (sector: number) => boolean = () => true) {
  const bytes = Buffer.from(file);
  for (let at = 0; at < sectors.length; at += SECTOR_BYTES) {
    if (isKept(at / SECTOR_BYTES)) sectors.copy(bytes, at + SECTOR_BYTES, at, at + SECTOR_BYTES);
  }
  return bytes;
}

function read(file: Buffer) {
  const reader = new SectorReader(Buffer.from(file), SALT, SIZE, "file");
  const [frame] = reader.frames(SECTOR_BYTES);
  const isLost = frame === undefined && reader.mayHaveLostBatchAt(SECTOR_BYTES);
  return { body: frame?.body, isLost, isDamaged: reader.isDamaged };
}

// Bodies of one repeated byte are the ones most like what a sector held before.
const bodies = fc
  .tuple(fc.nat(SIZE - 2 * SECTOR_BYTES), fc.nat(1))
  .map(([length, byte]) => Buffer.alloc(length, byte));

test("no run of torn writes in one place is taken for damage, whatever the file held before", () => {
  const tears = fc.array(fc.tuple(bodies, fc.nat(2 ** 20)), { minLength: 1, maxLength: 4 });
  const property = fc.property(bodies, tears, (earlier, writes) => {
    let file = written(Buffer.concat(blankFile(SIZE)), sectorsOf(earlier, EARLIER_SALT));
    for (const [body, mask] of writes) {
      file = written(file, sectorsOf(body), (sector) => (mask & (1 << sector)) === 0);
      expect(read(file)).toMatchObject({ isLost: false, isDamaged: false });
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("every flipped bit of a batch either leaves it whole or is known for damage", () => {
  const body = Buffer.alloc(700, "body");
  const file = written(Buffer.concat(blankFile(SIZE)), sectorsOf(body));
  const unseen = [];
  for (let bit = 8 * SECTOR_BYTES; bit < 8 * 3 * SECTOR_BYTES; bit++) {
    file[bit >> 3] ^= 1 << (bit & 7);
    const found = read(file);
    if (found.body?.equals(body) !== true && !found.isLost) unseen.push(bit);
    file[bit >> 3] ^= 1 << (bit & 7);
  }
  expect(unseen).toEqual([]);
});

test("a frame of any length comes back as it was", () => {
  for (let length = 0; length < 3 * SECTOR_BYTES; length++) {
    const body = Buffer.alloc(length, "0123456");
    expect(read(written(Buffer.concat(blankFile(SIZE)), sectorsOf(body))).body?.equals(body)).toBe(true);
  }
});

test("any other sector that lands on a batch is known for damage, a blank one too", () => {
  const file = written(Buffer.concat(blankFile(SIZE)), sectorsOf(Buffer.from("acknowledged")));
  for (let from = 2 * SECTOR_BYTES; from < SIZE; from += SECTOR_BYTES)
    expect(read(written(file, file.subarray(from, from + SECTOR_BYTES))).isLost).toBe(true);
});

test("blanks that are written into a file are those that it was made with", () => {
  const file = Buffer.concat(blankFile(2000 * SECTOR_BYTES));
  const property = fc.property(
    fc.integer({ min: 1, max: 999 }),
    fc.integer({ min: 1, max: 999 }),
    (first, count) => {
      const [offset, length] = [first * SECTOR_BYTES, count * SECTOR_BYTES];
      expect(Buffer.concat(blankSectors(offset, length)).equals(file.subarray(offset, offset + length))).toBe(
        true,
      );
    },
  );
  fc.assert(property, { seed: 1 });
  expect(new SectorReader(file, SALT, file.length, "file").isDamaged).toBe(false);
});
