import { escapeControls } from "./log.js";

/** Work that ends sooner shows nothing. */
const QUIET_MS = 500;
const REDRAW_MS = 100;
const BAR_COLUMNS = 24;
const CLEAR_LINE = "\r\x1b[K";

export interface ProgressOptions {
  /** Writes an amount. The default is for bytes. */
  readonly format?: (amount: number) => string;
  readonly output?: { readonly isTTY?: boolean; readonly columns?: number; write(text: string): unknown };
  readonly nowMs?: () => number;
}

/** A bar on standard error, if that is a terminal. End it before printing anything else; it may be used again. */
export class ProgressLine {
  readonly #options: Required<ProgressOptions>;
  readonly #startedMs: number;
  #dueMs: number;
  #shown = false;

  constructor(
    public label: string,
    { format = formatBytes, output = process.stderr, nowMs = () => performance.now() }: ProgressOptions = {},
  ) {
    this.#options = { format, output, nowMs };
    this.#startedMs = nowMs();
    this.#dueMs = this.#startedMs + QUIET_MS;
  }

  /** Cheap enough to call for every item. */
  update(done: number, total: number): void {
    const { format, output, nowMs } = this.#options;
    if (output.isTTY !== true || nowMs() < this.#dueMs) return;
    this.#dueMs = nowMs() + REDRAW_MS;
    const share = total > 0 ? Math.max(0, Math.min(1, done / total)) : 1;
    const bar = "#".repeat(Math.floor(share * BAR_COLUMNS)).padEnd(BAR_COLUMNS, "-");
    const left =
      share > 0 ? `, ${formatSeconds(((nowMs() - this.#startedMs) / 1000) * (1 / share - 1))} left` : "";
    const line = `${escapeControls(this.label)} [${bar}] ${Math.floor(100 * share)}%, ${format(done)} of ${format(total)}${left}`;
    // A line that wraps could not be drawn over.
    output.write(CLEAR_LINE + line.slice(0, (output.columns || 80) - 1));
    this.#shown = true;
  }

  end(): void {
    if (this.#shown) this.#options.output.write(CLEAR_LINE);
    this.#shown = false;
  }
}

export function formatBytes(bytes: number, units = ["B", "KB", "MB", "GB", "TB"]): string {
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

function formatSeconds(seconds: number): string {
  return seconds < 100 ? `${Math.ceil(seconds)} s` : `${Math.ceil(seconds / 60)} min`;
}
