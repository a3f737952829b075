import type { World } from "./platform/index.js";

/** The story of a run. A line is built only if someone is listening. */
export class Trace {
  /** The faults that struck and the limits that were hit, each as `kind: name`. */
  readonly reached = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly onLine: ((line: string) => void) | undefined,
  ) {}

  note(line: () => string): void {
    this.onLine?.(`${this.world.nowMs.toFixed(3).padStart(12)} ${line()}`);
  }

  reach(kind: "fault" | "limit" | "ending", name: string): void {
    this.reached.add(`${kind}: ${name}`);
  }
}
