// Every simulation by name, and the one way to run a seed of it.
import { simulateBackups } from "./backups.js";
import { simulateCluster } from "./cluster/simulation.js";
import { simulateDeadLetters } from "./dead-letters.js";
import { simulateImports } from "./imports.js";
import { simulateMirrors } from "./mirrors.js";
import { World } from "./platform/index.js";
import { simulatePublishing } from "./publishing/simulation.js";
import { WORKLOADS } from "./publishing/workloads.js";
import { runToEnd } from "./run-to-end.js";
import { simulateServer } from "./simulation.js";
import { Site } from "./site.js";
import { simulateStreaming } from "./streaming.js";
import { Trace } from "./trace.js";

const CLUSTER_SIZE = 3;
const FEATURE_RUN_MS_MAX = 3_600_000;

/** Streams and consumers, under every kind of fault. */
export const CORE = "core";

/** Each uses one feature while servers lose power and links break. */
export const FEATURES: Readonly<Record<string, (site: Site) => Promise<void>>> = {
  backups: simulateBackups,
  "dead-letters": simulateDeadLetters,
  imports: simulateImports,
  mirrors: simulateMirrors,
  streaming: simulateStreaming,
  ...Object.fromEntries(
    Object.entries(WORKLOADS).map(([name, workload]) => [
      name,
      (site: Site) => simulatePublishing(site, workload),
    ]),
  ),
};

/** All that decides a run. */
export interface Run {
  readonly name: string;
  readonly seed: number;
  readonly cluster?: boolean | undefined;
}

/** If it fails, the error says how to see it again. */
export async function simulate(
  { name, seed, cluster }: Run,
  onTraceLine?: (line: string) => void,
): Promise<void> {
  const world = new World(seed);
  const trace = new Trace(world, onTraceLine);
  try {
    if (name === CORE) return await (cluster ? simulateCluster : simulateServer)(world, trace);
    const site = new Site(world, cluster ? CLUSTER_SIZE : 1, trace);
    await runToEnd(world, FEATURES[name]!(site), FEATURE_RUN_MS_MAX);
  } catch (cause) {
    const reason = cause instanceof Error ? cause.message : String(cause);
    const command = `npm run simulate${cluster ? ":cluster" : ""} -- ${name} --seed ${seed} --verbose`;
    throw new Error(`Seed ${seed} of ${name} failed: ${reason}\nReplay it with: ${command}`, { cause });
  }
}

/** The seeds of the core that `npm test` runs. The slow tests run those after them. */
export const QUICK_SEEDS = Array.from({ length: 10 }, (_, at) => at + 1);
