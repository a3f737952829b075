import { simulate } from "./simulation.js";

export type RunSeed = (seed: number, onTraceLine?: (line: string) => void) => Promise<void>;

/** If a seed fails, the error says how to see it again with that npm script. */
export function replayable(script: string, run: RunSeed): RunSeed {
  return async (seed, onTraceLine) => {
    try {
      await run(seed, onTraceLine);
    } catch (cause) {
      const reason = cause instanceof Error ? cause.message : String(cause);
      const command = `npm run ${script} -- --seed ${seed} --verbose`;
      throw new Error(`Seed ${seed} failed: ${reason}\nReplay it with: ${command}`, { cause });
    }
  };
}

export const runSeed = replayable("simulate", simulate);
