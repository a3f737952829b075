import { rateOf } from "./load.js";
import { attempt, median, printHeading, printRow, whole } from "./report.js";
import { clustered, withCluster, withLink, withServer } from "./servers.js";

/**
 * Prints each workload's rate on each server, of which Holdfast is the first, and gives the rates by name. The last
 * column is Holdfast's rate while it warmed up, as a share of that which was measured afterwards.
 */
export async function compare(workloads, servers, options, ratioLabel = "ratio") {
  const [{ label: ownLabel }, ...others] = servers;
  const labels = others.flatMap(({ label }) => [label, ratioLabel]);
  printHeading("messages a second", [ownLabel, ...labels, "fresh server"]);
  const results = new Map();
  for (const [name, workload] of workloads) {
    await attempt(name, async () => {
      const { rates, freshShare } = await measure(workload, servers, options);
      results.set(name, rates);
      const [own, ...rest] = rates;
      const cells = rest.flatMap((rate) => (rate ? [whole(rate), (own / rate).toFixed(2)] : ["-", "-"]));
      printRow(name, [whole(own), ...cells, freshShare?.toFixed(2) ?? "-"]);
    });
  }
  return results;
}

/** The servers take turns within each round, so that a busy spell on the machine falls on them alike. */
async function measure(workload, servers, { rounds, warm, seconds, dir }) {
  const runs = servers.map(() => []);
  const run = async (started) => {
    const load = await workload(started);
    const freshRate = warm > 0 ? rateOf(await load(warm * 1000)) : undefined;
    const rate = rateOf(await load(seconds * 1000));
    return { rate, freshShare: freshRate && freshRate / rate };
  };
  for (let round = 0; round < rounds; round++) {
    for (const [index, server] of servers.entries()) {
      if (workload.skipsSyncingPeer && server.jetstream.sync_interval === "always") continue;
      const running = workload.isClustered
        ? withCluster(clustered(server), dir, run)
        : (workload.isLinked ? withLink : withServer)(server, dir, run);
      runs[index].push(await running);
    }
  }
  return {
    rates: runs.map((each) => median(each.map(({ rate }) => rate))),
    freshShare: median(runs[0].map(({ freshShare }) => freshShare)),
  };
}
