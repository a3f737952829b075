import type { World } from "./platform/index.js";

/** The story of a run. A line is built only if someone is listening. */
export class Trace {
  constructor(
    private readonly world: World,
    private readonly onLine: ((line: string) => void) | undefined,
  ) {}

  note(line: () => string): void {
    this.onLine?.(`${this.world.nowMs.toFixed(3).padStart(12)} ${line()}`);
  }
}
