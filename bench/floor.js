import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { compare } from "./comparison.js";
import { fill } from "./load.js";
import { RawClient } from "./raw-client.js";
import { holdfast, HOST } from "./servers.js";
import { DISK_BOUND, workloads } from "./workloads.js";

const BARE_LOOP = fileURLToPath(new URL("bare-loop.js", import.meta.url));

/** The bare loop has no streams to set up or to check, so it gets only the load. */
export const FLOORS = new Map(
  [...DISK_BOUND].map(([name, load]) => [
    `floor-${name}`,
    (node) =>
      node.server === holdfast
        ? workloads.get(name)(node)
        : (durationMs) => fill(node.port, ["orders0"], { ...load, durationMs }),
  ]),
);

/** Holdfast's share of what Node.js and the disk do with no broker between them. */
export function measureFloor(parts, options) {
  const bareLoop = {
    label: "bare loop",
    command: [holdfast.command[0], BARE_LOOP],
    config: (folder, port) => JSON.stringify({ host: HOST, port, path: join(folder, "journal") }),
    connect: (port) => RawClient.connect(port),
  };
  return compare(parts, [holdfast, bareLoop], options, "share");
}
