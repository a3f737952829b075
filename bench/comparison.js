import { rateOf } from "./load.js";
import { attempt, median, printHeading, printRow, whole } from "./report.js";
import { clustered, withCluster, withServer } from "./servers.js";

/** Prints each workload's rate on each server, of which Holdfast is the first, and gives the rates by name. */
export async function compare(workloads, servers, options) {
  const [{ label: ownLabel }, ...others] = servers;
  printHeading("messages a second", [ownLabel, ...others.flatMap(({ label }) => [label, "ratio"])]);
  const results = new Map();
  for (const [name, workload] of workloads) {
    await attempt(name, async () => {
      results.set(name, await measure(workload, servers, options));
      const [own, ...rest] = results.get(name);
      printRow(name, [whole(own), ...rest.flatMap((rate) => [whole(rate), (own / rate).toFixed(2)])]);
    });
  }
  return results;
}

/** The servers take turns within each round, so that a busy spell on the machine falls on them alike. */
async function measure(workload, servers, { rounds, seconds, dir }) {
  const rates = servers.map(() => []);
  const run = (started) => workload(started, seconds * 1000);
  for (let round = 0; round < rounds; round++) {
    for (const [index, server] of servers.entries()) {
      const running = workload.isClustered
        ? withCluster(clustered(server), dir, run)
        : withServer(server, dir, run);
      rates[index].push(rateOf(await running));
    }
  }
  return rates.map(median);
}
