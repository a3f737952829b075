import type { Clock } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";

const PERIOD_MS = 10 * 60_000;
const LINES_PER_PERIOD_MAX = 256;

/** Warnings about what is tried again every second. Each is logged once in a period. */
export class Notices {
  private readonly logged = new Set<string>();
  private periodEndsAtMs = 0;

  constructor(
    private readonly logger: Logger,
    private readonly clock: Clock,
  ) {}

  warn(line: string): void {
    const nowMs = this.clock.monotonicMs();
    if (nowMs >= this.periodEndsAtMs) {
      this.logged.clear();
      this.periodEndsAtMs = nowMs + PERIOD_MS;
    }
    if (this.logged.has(line) || this.logged.size >= LINES_PER_PERIOD_MAX) return this.logger.debug(line);
    this.logged.add(line);
    this.logger.warn(line);
  }
}
