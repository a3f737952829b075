import { crc32 } from "node:zlib";
import type { Logger } from "../../src/platform/logger.js";
import { SeededRandom } from "../sim/platform/random.js";

/** What each file in targets/ exports. */
export interface Target {
  /** Throws if the code under test does anything with the input that it does not promise. */
  fuzz(input: Buffer): void | Promise<void>;
  /** Inputs to start from. */
  seeds(): Buffer[] | Promise<Buffer[]>;
  /** Text that the fuzzer may put in, and would be slow to find by itself. */
  readonly WORDS: readonly string[];
  /** The parts of src/ whose coverage guides the fuzzer. */
  readonly GUIDES: readonly string[];
}

/** The bytes in pieces, which are the same each time for the same bytes. */
export function cutAnywhere(bytes: Buffer): Buffer[] {
  const random = new SeededRandom(crc32(bytes));
  const lengthMax = Math.max(random.pick([1, 3, 16, 200]), bytes.length >> 6);
  const pieces = [];
  for (let at = 0; at < bytes.length; at += pieces.at(-1)!.length)
    pieces.push(Buffer.from(bytes.subarray(at, at + random.integer(1, lengthMax))));
  return pieces;
}

/** Keeps what is logged as a warning, and as an error. */
export function recordingLogger(): Logger & { readonly warnings: string[]; readonly errors: string[] } {
  const [warnings, errors]: [string[], string[]] = [[], []];
  const ignore = (): void => {};
  return {
    tracing: false,
    trace: ignore,
    debug: ignore,
    info: ignore,
    warn: (line) => void warnings.push(line),
    error: (line) => void errors.push(line),
    warnings,
    errors,
  };
}
