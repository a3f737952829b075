import { errorCode } from "../platform/disk.js";
import { StoreRefusedError } from "../storage/errors.js";

const REASONS = new Map([
  ["EACCES", "this user may not write there"],
  ["EPERM", "this user may not write there"],
  ["EROFS", "the file system is read-only"],
  ["EEXIST", "a file stands where a folder should be"],
  ["ENOTDIR", "a file stands where a folder should be"],
  ["ENOSPC", "the disk is full"],
  ["EDQUOT", "the disk quota is used up"],
]);

/** Why a store did not open, in words for whoever chose its folder. A bug is passed on as it is. */
export function storeFailure(storeDir: string, cause: unknown): unknown {
  const code = errorCode(cause);
  if (cause instanceof StoreRefusedError || !(cause instanceof Error) || code === undefined) return cause;
  const reason = REASONS.get(code);
  const detail = reason === undefined ? cause.message : `${reason} (${cause.message})`;
  return Object.assign(new Error(`Cannot open the store in ${storeDir}: ${detail}`, { cause }), { code });
}
