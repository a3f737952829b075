// Many replicated streams and consumers, at a quarter of their number and at all of it. Work that is proportional to
// the number takes four times as long the second time.
import { setTimeout as sleep } from "node:timers/promises";
import { addReplicated, managing } from "./api.js";
import { MIB, printHeading, printRow, whole } from "./report.js";
import { clustered, freePort, holdfast, HOST, probed, withCluster } from "./servers.js";

const CONSUMERS_EACH = 10;
const CREATING_AT_ONCE = 50;
const POLL_MS = 100;
const STEP_MS_MAX = 300_000;

/** Each gives the number of streams that the consumers are spread over. */
export const SPREADS = new Map([
  ["many-streams", (size) => size],
  ["many-consumers", () => 1],
]);

export async function measureMany(spreads, { streams: size, dir }) {
  for (const [, streamCountOf] of spreads) {
    const measure = (part) => measureSteps(streamCountOf(part), CONSUMERS_EACH * part, dir);
    const quarter = await measure(Math.ceil(size / 4));
    const all = await measure(size);
    console.log(
      `\nStreams of three replicas: ${whole(streamCountOf(size))}. Consumers: ${whole(CONSUMERS_EACH * size)}. ` +
        `The most memory on a node: ${whole(all.peakBytes / MIB)} MiB`,
    );
    printHeading("", ["quarter, s", "all, s", "processor, s", "its ratio", "stall, ms", "lost links"]);
    for (const [step, { ms, cpuMs, stallMs, lostLinks }] of all.steps) {
      const small = quarter.steps.get(step);
      const seconds = [small.ms, ms, cpuMs].map((each) => (each / 1000).toFixed(1));
      printRow(step, [...seconds, (cpuMs / small.cpuMs).toFixed(1), whole(stallMs), whole(lostLinks)]);
    }
  }
}

async function measureSteps(streamCount, consumerCount, dir) {
  const monitorPorts = new Map();
  const describe = async (settings) => {
    monitorPorts.set(settings.server_name, await freePort());
    const http = `${HOST}:${monitorPorts.get(settings.server_name)}`;
    return probed(clustered(holdfast)({ ...settings, http }));
  };
  return withCluster(describe, dir, async (nodes) => {
    const steps = new Map();
    const time = async (name, running, starting, work) =>
      steps.set(name, await timeStep(running, starting, work));
    const isHealthy = ({ name }) =>
      fetch(`http://${HOST}:${monitorPorts.get(name)}/healthz`).then(({ ok }) => ok);
    // The account's count leaves out the consumers of a stream that has no leader.
    const isServed = ({ port }) =>
      managing(port, async (api) => (await api.getAccountInfo()).consumers === consumerCount);

    const leader = await addReplicated(nodes, { name: "s0", subjects: ["s0.*"] });
    const others = nodes.filter((node) => node !== leader);
    for (const node of nodes) await until(() => isHealthy(node));
    for (const node of nodes) await node.ask("watchStalls");
    if (streamCount > 1)
      await time("Make the streams", nodes, [], () => addStreams(leader.port, streamCount));
    await time("Make the consumers", nodes, [], () => addConsumers(leader.port, streamCount, consumerCount));
    const memories = await Promise.all(nodes.map((node) => node.memory()));

    await time("Fail over", others, [], async () => {
      await leader.kill();
      await until(() => isServed(others[0]));
    });
    await time("Take the node back", others, [leader], () => until(() => isHealthy(leader)));
    await Promise.all(nodes.map((node) => node.kill()));
    await time("Restart every node", [], nodes, async () => {
      for (const node of nodes) await until(() => isHealthy(node));
      await until(() => isServed(leader));
    });
    return { steps, peakBytes: Math.max(...memories.map(({ peakBytes }) => peakBytes)) };
  });
}

/** The processor time is that of all the nodes. The stall is the longest that any one ran without looking at its links. */
async function timeStep(running, starting, work) {
  const nodes = [...running, ...starting];
  const cpuMsOf = async (some) => sum(await Promise.all(some.map((node) => node.cpuMs())));
  const [startedMs, cpuMsBefore] = [performance.now(), await cpuMsOf(running)];
  for (const node of nodes) node.log = "";
  await Promise.all(starting.map((node) => node.start().then(() => node.untilServing())));
  for (const node of starting) await node.ask("watchStalls");
  for (const node of running) await node.ask("takeLongestStall");
  await work();
  const [ms, cpuMs] = [performance.now() - startedMs, (await cpuMsOf(nodes)) - cpuMsBefore];
  const stalls = await Promise.all(nodes.map((node) => node.ask("takeLongestStall")));
  const lostLinks = sum(nodes.map(({ log }) => log.split("nothing was heard").length - 1));
  return { ms, cpuMs, stallMs: Math.max(...stalls.map((stall) => stall.cpuMs)), lostLinks };
}

function addStreams(port, count) {
  return inParallel(port, count, ({ streams }, number) =>
    streams.add({ name: `s${number}`, subjects: [`s${number}.*`], num_replicas: 3 }),
  );
}

function addConsumers(port, streamCount, count) {
  return inParallel(port, count, ({ consumers }, number) => {
    const stream = `s${number % streamCount}`;
    const filter_subject = `${stream}.${number}`;
    return consumers.add(stream, { durable_name: `c${number}`, ack_policy: "explicit", filter_subject });
  });
}

/** A connection's changes are made in turn, so it opens many. */
async function inParallel(port, count, change) {
  let next = 0;
  const changeRest = async (api) => {
    while (next < count) await change(api, next++);
  };
  await Promise.all(Array.from({ length: CREATING_AT_ONCE }, () => managing(port, changeRest)));
}

async function until(holds) {
  const deadlineMs = performance.now() + STEP_MS_MAX;
  while (!(await holds().catch(() => false))) {
    if (performance.now() > deadlineMs) throw new Error("The cluster did not recover");
    await sleep(POLL_MS);
  }
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
