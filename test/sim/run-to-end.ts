import type { World } from "./platform/index.js";

/** Fails if the work does, or if any promise in the world is rejected unheard. */
export async function runToEnd(world: World, work: Promise<void>, limitMs: number): Promise<void> {
  const unhandled: unknown[] = [];
  const onUnhandled = (reason: unknown): void => void unhandled.push(reason);
  process.on("unhandledRejection", onUnhandled);
  const failures = await world.run(work, limitMs).then(
    () => [],
    (error: unknown) => [error],
  );
  // Node.js reports unhandled rejections only when its own event loop turns.
  await new Promise((resolve) => setImmediate(resolve));
  process.off("unhandledRejection", onUnhandled);
  for (const error of [...unhandled, ...failures]) throw error;
}
