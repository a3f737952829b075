import { closeSync, fdatasyncSync, mkdtempSync, openSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { LARGE, SMALL } from "./load.js";
import { median, MIB, printHeading, printRow, whole } from "./report.js";

const FILE_BYTES = 64 * MIB;

/** The workloads that the disk bounds, with the most that each can put in one sync. */
const BOUND = [
  { name: "publish-one-by-one", messageBytes: SMALL.length, perSync: 1 },
  { name: "publish-16KiB", messageBytes: LARGE.length, perSync: 256 },
];

/** What the disk does with no server. `results` are the rates that this run has measured, by workload. */
export function measureDisk({ dir, seconds, rounds }, results) {
  printHeading("messages a second", ["disk alone", "Holdfast", "share"]);
  for (const { name, messageBytes, perSync } of BOUND) {
    const measure = () => perSync * syncsPerSecond(dir, Buffer.alloc(messageBytes * perSync, "m"), seconds);
    const alone = median(Array.from({ length: rounds }, measure));
    const own = results.get(name)?.[0];
    printRow(name, [whole(alone), ...(own ? [whole(own), `${whole((100 * own) / alone)}%`] : [])]);
  }
}

/** It overwrites a file that is already full, as the journal does, so that a sync changes no metadata. */
function syncsPerSecond(parent, bytes, seconds) {
  const folder = mkdtempSync(join(parent, "holdfast-bench-"));
  const file = openSync(join(folder, "disk"), "w");
  try {
    // Page by page, or the cache may hold the file in larger pieces, and write a whole one for each small change.
    const page = Buffer.alloc(4096);
    for (let at = 0; at < FILE_BYTES; at += page.length) writeSync(file, page);
    fdatasyncSync(file);
    const startedMs = performance.now();
    let count = 0;
    for (; performance.now() - startedMs < seconds * 1000; count++) {
      writeSync(file, bytes, 0, bytes.length, (count * bytes.length) % FILE_BYTES);
      fdatasyncSync(file);
    }
    return (count / (performance.now() - startedMs)) * 1000;
  } finally {
    closeSync(file);
    rmSync(folder, { recursive: true });
  }
}
