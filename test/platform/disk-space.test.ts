import { statfsSync } from "node:fs";
import { tmpdir } from "node:os";
import { expect, test } from "vitest";
import { spaceOf, unitFromStat } from "../../src/platform/node/disk-space.js";

const MIB = 1024 * 1024;
const COUNTS = { blocks: 1000, bfree: 300, bavail: 200 };
const VIRTIOFS = { ...COUNTS, type: 0x65735546, bsize: MIB };
const EXT4 = { ...COUNTS, type: 0xef53, bsize: 4096 };
const NFS = { ...COUNTS, type: 0x6969, bsize: MIB };
const OVERLAY = { ...COUNTS, type: 0x794c7630, bsize: MIB };

const never = () => expect.unreachable("there is no need to ask");
const answers = (unitBytes) => () => Promise.resolve(unitBytes);

test.each([
  ["virtiofs, where Node.js reports frsize", { ...VIRTIOFS, frsize: 4096 }, never, 4096],
  ["virtiofs, where stat has to be asked", VIRTIOFS, answers(512), 512],
  ["virtiofs, where there is no stat", VIRTIOFS, answers(undefined), 4096],
  ["an overlay on virtiofs", OVERLAY, answers(4096), 4096],
  ["NFS, where there is no stat", NFS, answers(undefined), MIB],
  ["ext4", EXT4, never, 4096],
])("room is counted in the file system's own unit on %s", async (_, counts, askUnit, unitBytes) => {
  expect(await spaceOf(counts, askUnit)).toEqual({ freeBytes: 200 * unitBytes, sizeBytes: 900 * unitBytes });
});

test.runIf(process.platform === "linux")(
  "stat gives the unit of a real file system, or nothing",
  async () => {
    const { bsize, frsize = bsize } = statfsSync(tmpdir());
    expect(await unitFromStat(tmpdir())).toBe(frsize);
    expect(await unitFromStat("--no-such-folder")).toBeUndefined();
  },
);
