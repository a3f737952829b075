// How a run shows from outside that it has hit a limit. The budget's signs are in `bounds.ts`, and those of Raft's logs in `Wire`.
import type { Host } from "./host.js";

const OPERATION = /^(\w+) (?:(\d+)\+(\d+) )?(\S+)/;
const COMPLAINTS: readonly (readonly [limit: string, sign: RegExp])[] = [
  ["marginBytes", /^The disk under .* is full/],
  ["room for MQTT's sessions", /is short in .*, so the MQTT sessions/],
  ["output for clients", /slow consumer/i],
];

export function noteLimitOnDisk({ trace, tuning, server, machine }: Host, operation: string): void {
  // A start replaces and reads files whatever their sizes are.
  if (server === undefined) return;
  const [, verb, position, length, path = ""] = OPERATION.exec(operation) ?? [];
  const end = Number(position) + Number(length);
  if (verb === "write") {
    if (path.endsWith(".segment") && end >= tuning.segmentBytes) trace.reach("limit", "segmentBytes");
    if (path.endsWith(".checkpoint") && end >= tuning.checkpointFileBytes)
      trace.reach("limit", "checkpointFileBytes");
  } else if (verb === "writeThrough") {
    const last = machine.disk.lastWriteThrough;
    if (last !== undefined && last.path !== path && last.position >= tuning.journalFileBytes / 2)
      trace.reach("limit", "journalFileBytes");
  } else if (verb === "rename" && path.includes("/manifest.")) trace.reach("limit", "superblockGarbageBytes");
  else if (verb === "remove" && path.endsWith("/ballast")) trace.reach("limit", "ballastBytes");
}

export function noteLimitInLog({ trace }: Host, line: string): void {
  for (const [limit, sign] of COMPLAINTS) if (sign.test(line)) trace.reach("limit", limit);
}
