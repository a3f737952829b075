// Clients use one publishing feature while servers lose power and links break.
import type { NatsClient } from "../client/nats-client.js";
import { World } from "../platform/index.js";
import { runToEnd } from "../run-to-end.js";
import { Site } from "../site.js";
import { Visitor } from "./visitor.js";
import { WORKLOADS } from "./workloads.js";

const WORKERS = 3;
const RUN_MS_MAX = 1_800_000;
/** Longer than any TTL or delay that is meant to have passed. */
const SETTLING_MS = 15_000;

export function simulatePublishing(feature: string, seed: number, size: number): Promise<void> {
  const world = new World(seed);
  return runToEnd(world, run(world, feature, size), RUN_MS_MAX);
}

async function run(world: World, feature: string, size: number): Promise<void> {
  const workload = WORKLOADS[feature]!;
  const site = new Site(world, size);
  let onSent = (): void => {};
  const progress = { finished: false };
  const connect = (): Promise<NatsClient> => site.connect();
  const visitor = (): Visitor => new Visitor(world, connect, () => onSent());
  await site.start();
  await visitor().create("S", { num_replicas: size, ...workload.config });

  /** Soon after something is sent, which is when it can do most harm. */
  const strike = async (): Promise<void> => {
    while (!progress.finished) {
      await new Promise<void>((resolve) => (onSent = resolve));
      await site.strike();
    }
  };
  const striking = strike();
  const checks = await Promise.all(
    Array.from({ length: WORKERS }, (_, worker) => workload.run(visitor(), "S", worker)),
  );
  progress.finished = true;
  onSent();
  await striking;
  await world.sleep(SETTLING_MS);
  const stored = await visitor().messages("S");
  for (const check of checks) check(stored);
}
