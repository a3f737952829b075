// Every simulation by name, and the one way to run a seed of it.
import { simulateBacklog } from "./backlog.js";
import { simulateBackups } from "./backups.js";
import { simulateCluster } from "./cluster/simulation.js";
import { simulateDeadLetters } from "./dead-letters.js";
import { simulateFlood } from "./flood.js";
import { simulateImports } from "./imports.js";
import { simulateLeaves } from "./leaves.js";
import { simulateMirrors } from "./mirrors.js";
import { simulateMqtt } from "./mqtt.js";
import { World } from "./platform/index.js";
import { simulatePublishing } from "./publishing/simulation.js";
import { WORKLOADS } from "./publishing/workloads.js";
import { simulateQuarantine } from "./quarantine.js";
import { simulateRemovals } from "./removals.js";
import { runToEnd } from "./run-to-end.js";
import { simulateServer } from "./simulation.js";
import { Site } from "./site.js";
import { simulateStreaming } from "./streaming.js";
import { Trace } from "./trace.js";

const CLUSTER_SIZE = 3;
const RUN_MS_MAX = 12_000_000;
const RUN_EVENTS_MAX = 750_000;
const FEATURE_RUN_MS_MAX = 1_800_000;

/** Streams and consumers: against an exact model on one server, and against a ledger on a cluster. */
export const CORE = "core";

/** Each uses one feature, under the faults of `cluster/upsets.ts`. */
export const FEATURES: Readonly<Record<string, (site: Site) => Promise<void>>> = {
  backlog: simulateBacklog,
  backups: simulateBackups,
  "dead-letters": simulateDeadLetters,
  flood: simulateFlood,
  imports: simulateImports,
  leaves: simulateLeaves,
  mirrors: simulateMirrors,
  mqtt: simulateMqtt,
  quarantine: simulateQuarantine,
  removals: simulateRemovals,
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

/** Its trace has the faults and limits that it reached. If it fails, the error says how to see it again. */
export async function simulate(
  { name, seed, cluster }: Run,
  onTraceLine?: (line: string) => void,
): Promise<Trace> {
  const world = new World(seed);
  world.eventCountMax = RUN_EVENTS_MAX;
  const trace = new Trace(world, onTraceLine);
  try {
    if (name === CORE)
      await runToEnd(world, (cluster ? simulateCluster : simulateServer)(world, trace), RUN_MS_MAX);
    else
      await runToEnd(
        world,
        new Site(world, cluster ? CLUSTER_SIZE : 1, trace).play(FEATURES[name]!),
        FEATURE_RUN_MS_MAX,
      );
    trace.measure("events", world.eventCount);
    return trace;
  } catch (cause) {
    const command = `npm run simulate${cluster ? ":cluster" : ""} -- ${name} --seed ${seed} --verbose`;
    throw new Error(`Seed ${seed} of ${name} failed: ${reasonOf(cause)}\nReplay it with: ${command}`, {
      cause,
    });
  }
}

function reasonOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.cause === undefined ? error.message : `${error.message}: ${reasonOf(error.cause)}`;
}

/** The seeds of the core that `npm test` runs. The slow tests run those after them. */
export const QUICK_SEEDS = Array.from({ length: 10 }, (_, at) => at + 1);
