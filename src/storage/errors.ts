import { errorCode, isDiskFull } from "../platform/disk.js";

/** The store cannot be used as it is. The message says why, and what to do. */
export class StoreRefusedError extends Error {
  override readonly name = "StoreRefusedError";
  readonly code = "HOLDFAST_STORE_REFUSED";
}

export class StoreInUseError extends StoreRefusedError {}

/** Neither copy of the manifest can be read, so nothing says what the store's other files are. */
export class ManifestLostError extends StoreRefusedError {}

/** The machine is short of disk room or file handles. Nothing is harmed, and the same work may succeed later. */
export function isShortage(error: unknown): boolean {
  const code = errorCode(error);
  return isDiskFull(error) || code === "EMFILE" || code === "ENFILE";
}

/** A read failed because the file is gone or the device cannot give those bytes back. */
export function isUnreadable(error: unknown): boolean {
  const code = errorCode(error);
  return code === "ENOENT" || code === "EIO";
}
