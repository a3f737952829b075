import { errorCode } from "../platform/disk.js";
import { FileAccessError, StoreRefusedError } from "../store/errors.js";

const SYSTEM_CODE = /^E[A-Z\d]+$/;
const REASONS = new Map([
  ["EACCES", "this user may not write there"],
  ["EPERM", "this user may not write there"],
  ["EROFS", "the file system is read-only"],
  ["EEXIST", "a file stands where a folder should be"],
  ["ENOTDIR", "a file stands where a folder should be"],
  ["ENOSPC", "the disk is full"],
  ["EDQUOT", "the disk quota is used up"],
]);

/** Why a store did not open, in words for whoever chose its folder. */
export function storeFailure(storeDir: string, cause: unknown): unknown {
  const code = errorCode(cause);
  if (cause instanceof StoreRefusedError || !(cause instanceof Error)) return cause;
  if (!(cause instanceof FileAccessError) && !SYSTEM_CODE.test(code ?? "")) {
    // Damage fails a checksum, and is dealt with. This is what passed one and still makes no sense.
    return new StoreRefusedError(
      `Cannot open the store in ${storeDir}: what it holds could not be loaded (${cause.message}). ` +
        "Unless its files were edited, this is a bug. Keep them for a report, and give Holdfast another store directory.",
      { cause },
    );
  }
  const reason = REASONS.get(code ?? "");
  const detail = reason === undefined ? cause.message : `${reason} (${cause.message})`;
  return Object.assign(new Error(`Cannot open the store in ${storeDir}: ${detail}`, { cause }), { code });
}
