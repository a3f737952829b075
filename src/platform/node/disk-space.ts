// How much room a file system has. Linux counts it in units of `frsize`, and `bsize` is only the best size for a
// write: virtiofs gives 4 KiB for the one and 1 MiB for the other. Node.js reports `frsize` only in its later releases.
import type { StatsFs } from "node:fs";
import { statfs } from "node:fs/promises";
import { promisify } from "node:util";
import { backgroundDisk } from "./descriptor.js";

/** The type of every file system that is served by FUSE, as virtiofs is. */
const FUSE_TYPE = 0x65735546;
const USUAL_UNIT_BYTES = 4096;
const STAT_TIMEOUT_MS = 2000;
const STAT_AGAIN_AFTER_MS = 60_000;

export interface DiskSpace {
  readonly freeBytes: number;
  /** Without what is kept for the superuser, so that the share which is used is the one that `df` shows. */
  readonly sizeBytes: number;
}

type Counts = Pick<StatsFs, "type" | "bsize" | "blocks" | "bfree" | "bavail"> & { readonly frsize?: number };

/** What `stat` said of each path, since starting a program for every measure would cost too much. */
const statAnswers = new Map<
  string,
  { readonly unitBytes: Promise<number | undefined>; readonly atMs: number }
>();

export async function diskSpace(path: string): Promise<DiskSpace> {
  return spaceOf(await backgroundDisk.run(() => statfs(path)), () => unitFromStat(path));
}

/** `askUnit` gives the file system's `frsize`, if there is a way to learn it. */
export async function spaceOf(
  counts: Counts,
  askUnit: () => Promise<number | undefined>,
): Promise<DiskSpace> {
  const { type, bsize, frsize, blocks, bfree, bavail } = counts;
  const isFuse = type === FUSE_TYPE;
  const isInDoubt = !frsize && (isFuse || bsize > USUAL_UNIT_BYTES);
  const asked = isInDoubt ? await askUnit() : undefined;
  // The kernel's own file systems give the two sizes alike. For the rest, too little is the safer guess.
  const unitBytes = frsize || (asked ?? (isFuse ? Math.min(bsize, USUAL_UNIT_BYTES) : bsize));
  return { freeBytes: bavail * unitBytes, sizeBytes: (blocks - bfree + bavail) * unitBytes };
}

export async function unitFromStat(path: string): Promise<number | undefined> {
  // Elsewhere `bsize` is the unit.
  if (process.platform !== "linux") return undefined;
  const known = statAnswers.get(path);
  const nowMs = performance.now();
  if (
    known !== undefined &&
    (nowMs - known.atMs < STAT_AGAIN_AFTER_MS || (await known.unitBytes) !== undefined)
  )
    return known.unitBytes;
  const unitBytes = runStat(path).catch(() => undefined);
  statAnswers.set(path, { unitBytes, atMs: nowMs });
  return unitBytes;
}

/** Both GNU's and BusyBox's `stat` take these flags. */
async function runStat(path: string): Promise<number | undefined> {
  const { execFile } = await import("node:child_process");
  const options = { timeout: STAT_TIMEOUT_MS };
  const { stdout } = await promisify(execFile)("stat", ["-f", "-c", "%S", "--", path], options);
  return /^[1-9]\d*\n$/.test(stdout) ? Number(stdout) : undefined;
}
