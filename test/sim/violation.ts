import type { World } from "./platform/index.js";

/** The server broke a promise. */
export class Violation extends Error {
  override readonly name = "Violation";
}

export function demand(condition: boolean, complaint: string): asserts condition {
  if (!condition) throw new Violation(complaint);
}

/** Fails the run from inside the server's own code, where a throw would pass for the server's failure. */
export function failRun(world: World, error: unknown): void {
  world.schedule(0, () => {
    throw error;
  });
}
