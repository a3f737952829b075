import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/** Less than this is not worth the pause. */
const BUFFER_BYTES_MIN = 32 * 1024 * 1024;

/** A recovery leaves the journal that it read as garbage, which an idle server would otherwise hold on to. */
export function collectAfterRecovery(): void {
  if (process.memoryUsage().arrayBuffers < BUFFER_BYTES_MIN) return;
  setFlagsFromString("--expose-gc");
  runInNewContext("gc()");
}
