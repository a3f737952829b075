import { randomBytes } from "node:crypto";
import type { Platform } from "../platform.js";
import { NodeClock } from "./clock.js";
import { nodeCompression } from "./compression.js";
import { NodeDisk } from "./disk.js";
import { NodeNetwork } from "./network.js";

export function createNodePlatform(): Platform {
  return {
    clock: new NodeClock(),
    compression: nodeCompression,
    disk: new NodeDisk(),
    network: new NodeNetwork(),
    random: { fraction: () => Math.random(), bytes: (length) => randomBytes(length) },
  };
}
