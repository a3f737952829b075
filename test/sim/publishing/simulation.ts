// Clients use one publishing feature while servers lose power and links break.
import type { Site } from "../site.js";
import type { Workload } from "./workloads.js";

const WORKERS = 3;
/** Longer than any TTL or delay that is meant to have passed. */
const SETTLING_MS = 15_000;

export async function simulatePublishing(site: Site, workload: Workload): Promise<void> {
  await site.start();
  await site.visitor().create("S", { num_replicas: site.size, ...workload.config });
  const checks = await site.underFaults(() =>
    Promise.all(
      Array.from({ length: WORKERS }, (_, worker) =>
        workload.run(site.visitor({ provokes: true }), "S", worker),
      ),
    ),
  );
  await site.world.sleep(SETTLING_MS);
  const stored = await site.visitor().messages("S");
  for (const check of checks) check(stored);
}
