import type { World } from "./platform/index.js";

/** The story of a run. A line is built only if someone is listening. */
export class Trace {
  /** The faults that struck and the limits that were hit, each as `kind: name`. */
  readonly reached = new Set<string>();

  /** The most that each bounded quantity came to. */
  readonly peaks = new Map<string, number>();

  constructor(
    private readonly world: World,
    private readonly onLine: ((line: string) => void) | undefined,
  ) {}

  note(line: () => string): void {
    this.onLine?.(`${this.world.nowMs.toFixed(3).padStart(12)} ${line()}`);
  }

  measure(name: string, value: number): void {
    if (value > (this.peaks.get(name) ?? -Infinity)) this.peaks.set(name, value);
  }

  reach(kind: "fault" | "limit" | "ending", name: string): void {
    this.reached.add(`${kind}: ${name}`);
  }
}
