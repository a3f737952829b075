// How a run shows from outside that it has hit a limit. The budget's signs are in `bounds.ts`, and those of Raft's logs in `Wire`.
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import type { Host } from "./host.js";
import type { Change } from "./platform/device.js";

const COMPLAINTS: readonly (readonly [limit: string, sign: RegExp])[] = [
  ["a replica loaded again for its index", /until it has loaded it again/],
  ["marginBytes", /^The disk under .* is full/],
  ["room for MQTT's sessions", /is short in .*, so the MQTT sessions/],
  ["output for clients", /slow consumer/i],
];

export function noteLimitOnDisk(
  { trace, tuning, server, machine }: Host,
  verb: Change,
  path: string,
  end = 0,
): void {
  // A start replaces files whatever their sizes are.
  if (server === undefined) return;
  if (verb === "write") {
    if (end >= tuning.segmentBytes && path.endsWith(".segment")) trace.reach("limit", "segmentBytes");
    if (path.endsWith(".census")) trace.reach("limit", "hotIndexBytes");
    if (end >= tuning.checkpointFileBytes && path.endsWith(".checkpoint"))
      trace.reach("limit", "checkpointFileBytes");
  } else if (verb === "writeThrough") {
    for (const stream of server.directory?.streams(GLOBAL_ACCOUNT_NAME).values() ?? [])
      if (stream.log.removals.isBusy) trace.reach("limit", "removalSlice");
    const last = machine.disk.lastWriteThrough;
    if (last !== undefined && last.path !== path && last.position >= tuning.journalFileBytes / 2)
      trace.reach("limit", "journalFileBytes");
  } else if (verb === "rename" && path.includes("/manifest.")) trace.reach("limit", "superblockGarbageBytes");
  else if (verb === "remove" && path.endsWith("/ballast")) trace.reach("limit", "ballastBytes");
}

export function noteLimitInLog({ trace }: Host, line: string): void {
  for (const [limit, sign] of COMPLAINTS) if (sign.test(line)) trace.reach("limit", limit);
}
