// The digest that stands for a message id where the id itself must not be kept: that of an erased message, whose
// repeats have still to be recognised, and any id in the manifest, which is never wiped.
import { createHash } from "node:crypto";

/** No header's value can hold a line feed. */
const MARK = 10;

export function isConcealed(bytes: Buffer, start = 0): boolean {
  return bytes[start] === MARK;
}

/** An id that is empty, or concealed already, stays as it is. */
export function concealed(id: Buffer): Buffer {
  if (id.length === 0 || isConcealed(id)) return id;
  return Buffer.concat([Buffer.of(MARK), createHash("sha256").update(id).digest().subarray(0, 16)]);
}
