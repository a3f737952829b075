import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { DiskFaults } from "./faults.js";
import type { StoreDisk } from "./files.js";
import type { Layout } from "./layout.js";
import type { StoreMeters } from "./meters.js";
import type { FreeSpace } from "./free-space.js";
import type { StoreTuning } from "./tuning.js";

/** What every part of one store shares. */
export interface StoreContext {
  readonly platform: Platform & { readonly disk: StoreDisk };
  readonly logger: Logger;
  readonly layout: Layout;
  readonly tuning: StoreTuning;
  readonly space: FreeSpace;
  readonly faults: DiskFaults;
  readonly meters: StoreMeters;
  /**
   * Stops the server. A failed sync ends here and is never retried: the kernel may have marked the unwritten
   * pages clean, and a second sync would then vouch for bytes that never reached the disk.
   */
  readonly halt: (error: unknown) => void;
}
