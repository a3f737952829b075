import { simulate } from "./simulation.js";

/** Runs a seed. If it fails, the error says how to see it again. */
export async function runSeed(seed: number, onTraceLine?: (line: string) => void): Promise<void> {
  try {
    await simulate(seed, onTraceLine);
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message : String(cause);
    const command = `npm run simulate -- --seed ${seed} --verbose`;
    throw new Error(`Seed ${seed} failed: ${reason}\nReplay it with: ${command}`, { cause });
  }
}
