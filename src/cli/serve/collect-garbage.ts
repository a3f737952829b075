import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/** Less than this is not worth the pause. */
const BUFFER_BYTES_MIN = 32 * 1024 * 1024;
/** The clients that waited for the start are served first. */
const RECOVERY_COLLECTION_DELAY_MS = 500;

/** A recovery leaves the journal that it read as garbage, which an idle server would otherwise hold on to. */
export function collectAfterRecovery(): void {
  if (process.memoryUsage().arrayBuffers < BUFFER_BYTES_MIN) return;
  setTimeout(() => {
    setFlagsFromString("--expose-gc");
    runInNewContext("gc()");
  }, RECOVERY_COLLECTION_DELAY_MS).unref();
}
