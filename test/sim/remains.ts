import { inflateRawSync } from "node:zlib";
import { FILE_HEADER_BYTES, SALT_BYTES, scanFrames } from "../../src/store/frames.js";
import { PACKED_FRAME } from "../../src/store/segments/segment.js";
import type { Device } from "./platform/device.js";

/** The files in which these bytes are, as they stand or in a compressed block. */
export function filesHolding(disk: Device, sought: Buffer | string): string[] {
  return disk.list().filter((path) => {
    const bytes = disk.read(path);
    if (bytes.includes(sought)) return true;
    if (!path.endsWith(".segment") || bytes.length < FILE_HEADER_BYTES + SALT_BYTES) return false;
    const salt = Buffer.from(/([0-9a-f]{16})\.segment$/.exec(path)![1]!, "hex");
    return [...scanFrames(salt, bytes)].some(
      ({ body }) => body[0] === PACKED_FRAME && inflateRawSync(body.subarray(1)).includes(sought),
    );
  });
}
