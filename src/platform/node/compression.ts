import { promisify } from "node:util";
import { constants, deflateRaw, inflateRaw } from "node:zlib";
import { Limiter } from "../../support/limiter.js";
import type { Compression } from "../compression.js";

const deflate = promisify(deflateRaw);
const inflate = promisify(inflateRaw);
/** Room for a whole block, so that it takes one trip to the pool. */
const chunkSize = 36 * 1024;

/** Other disk work may have two of the four pool threads, and the journal must always find one. */
const oneThread = new Limiter(1);

export const nodeCompression: Compression = {
  deflate: (bytes) => oneThread.run(() => deflate(bytes, { level: constants.Z_BEST_SPEED, chunkSize })),
  inflate: (bytes) => oneThread.run(() => inflate(bytes, { chunkSize })),
};
