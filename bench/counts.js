// What one operation costs a warmed Holdfast, in counts, which vary less with the machine than rates do.
import { attempt, printHeading, printRow, whole } from "./report.js";
import { clustered, holdfast, probed, withCluster, withServer } from "./servers.js";
import { workloads } from "./workloads.js";

export const COUNTED = new Map([...workloads].map(([name, workload]) => [`counts-${name}`, workload]));

export async function measureCounts(parts, { warm, seconds, dir }) {
  printHeading("for one operation", ["heap bytes", "promises", "reads + writes", "wake-ups"]);
  for (const [name, workload] of parts) {
    const run = async (started) => {
      const load = await workload(started);
      const node = load.leader ?? started;
      if (warm > 0) await load(warm * 1000);
      const { tally: heapBytes, calls, wakeUps } = await perOperation(node, load, seconds, "heapBytes");
      // Promises have a run of their own, because the hook that counts them slows the server and allocates.
      const { tally: promises } = await perOperation(node, load, seconds, "promises");
      printRow(name, [whole(heapBytes), ...[promises, calls, wakeUps].map((count) => count.toFixed(3))]);
    };
    await attempt(name, () =>
      workload.isClustered
        ? withCluster((settings) => probed(clustered(holdfast)(settings)), dir, run)
        : withServer(probed(holdfast), dir, run),
    );
  }
}

/** `tallied` is what the probe counts meanwhile. */
async function perOperation(node, load, seconds, tallied) {
  let before;
  const begin = async () => {
    await node.ask("startTally", tallied);
    before = await node.kernelCounts();
  };
  await begin();
  const { count } = await load(seconds * 1000, begin);
  const after = await node.kernelCounts();
  return {
    tally: (await node.ask("endTally")) / count,
    calls: (after.calls - before.calls) / count,
    wakeUps: (after.wakeUps - before.wakeUps) / count,
  };
}
