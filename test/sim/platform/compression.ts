import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Clock } from "../../../src/platform/clock.js";
import type { Compression } from "../../../src/platform/compression.js";
import type { Random } from "../../../src/platform/random.js";

/** Usually quicker than a sync, and now and then much slower. */
export function simulatedCompression(clock: Clock, random: Random): Compression {
  const later = (result: Buffer): Promise<Buffer> =>
    new Promise((resolve) => clock.after(5 * random.fraction() ** 8, () => resolve(result)));
  return {
    deflate: (bytes) => later(deflateRawSync(bytes, { level: 1 })),
    inflate: (bytes) => later(inflateRawSync(bytes)),
  };
}
