import { setTimeout as sleep } from "node:timers/promises";
import { addReplicated, managing } from "./api.js";
import { ackSubjectOf, publishFrame, pullFrame, SMALL, withIdFrame } from "./load.js";
import { publishPaced } from "./paced.js";
import { RawClient } from "./raw-client.js";
import { median, MIB, printHeading, printRow, verdict, whole } from "./report.js";
import { clustered, holdfast, withCluster } from "./servers.js";

const SAMPLE_MS = 2000;
const ROWS_PRINTED = 15;
const PULL_BATCH = 200;
const WORKER_LIFE_MS = 20_000;
/** One delivery in this many is put off, for long enough to leave a survivor in a segment. */
const DEFERRED_ONE_IN = 500;
const DEFERRAL = `-NAK ${JSON.stringify({ delay: 45e9 })}`;
const RETRY_MS = 5000;
const DRAIN_MS_MAX = 300_000;
const GROWTH_MAX = 1.1;

/** Each is of the three nodes together. Disk use is a sawtooth, so its peaks are what is compared. */
const GAUGES = [
  { name: "memory, MiB", level: median, read: async (node) => (await node.memory()).residentBytes / MIB },
  { name: "file handles", level: median, read: (node) => node.handleCount() },
  {
    name: "disk, MiB",
    level: (all) => Math.max(...all),
    read: async (node) => (await node.diskBytes()) / MIB,
  },
];

/**
 * A work queue on three nodes at a fixed rate. Every job has an id and a subject of its own, some are put off, and
 * workers come and go on each node in turn. A gauge is flat if the last third is within a tenth of the middle third.
 */
export function measureSoak({ minutes, rate, dir }) {
  return withCluster(clustered(holdfast), dir, async (nodes) => {
    await addReplicated(nodes, { name: "jobs", subjects: ["jobs.*"], retention: "workqueue" });
    const config = { durable_name: "worker", ack_policy: "explicit", max_ack_pending: 100_000 };
    await managing(nodes[0].port, ({ consumers }) => consumers.add("jobs", config));

    const durationMs = minutes * 60_000;
    const frameOf = (number, reply) => withIdFrame(`jobs.${number}`, reply, `job-${number}`, SMALL);
    const shift = { over: false };
    const run = async () => {
      const publishing = publishPaced(nodes[0].port, {
        frameOf,
        perSecond: rate,
        durationMs,
        retryMs: RETRY_MS,
      });
      const [{ latencies, retries }, samples] = await Promise.all([publishing, sample(nodes, durationMs)]);
      printVerdicts(samples);
      await expectDrained(nodes[0].port, latencies.count);
      console.log(
        `All ${whole(latencies.count)} jobs were stored once and done. ${whole(retries)} publishes were retried.`,
      );
    };
    await Promise.all([run().finally(() => (shift.over = true)), work(nodes, shift)]);
  });
}

async function work(nodes, shift) {
  let deliveries = 0;
  for (let turn = 0; !shift.over; turn++) {
    const client = await RawClient.connect(nodes[turn % nodes.length].port);
    await client.subscribe(`_INBOX.worker${turn}`);
    const pull = pullFrame("jobs", "worker", `_INBOX.worker${turn}`, PULL_BATCH);
    let output = "";
    client.onMessage = (bytes, lineStart, lineEnd) => {
      const subject = ackSubjectOf(bytes, lineStart, lineEnd);
      if (!subject) return;
      output += publishFrame(subject, "", ++deliveries % DEFERRED_ONE_IN === 0 ? DEFERRAL : "");
      if (deliveries % PULL_BATCH === 0) output += pull;
    };
    client.onRead = () => {
      if (output) client.write(output);
      output = "";
    };
    // A change of leader drops the pulls that were waiting.
    for (let leftMs = WORKER_LIFE_MS; leftMs > 0; leftMs -= RETRY_MS) {
      client.write(pull.repeat(3));
      await Promise.race([sleep(RETRY_MS), client.failed]);
    }
    client.close();
  }
}

async function sample(nodes, durationMs) {
  printHeading(
    "soak, minute",
    GAUGES.map(({ name }) => name),
  );
  const samples = [];
  const startedMs = performance.now();
  for (let elapsedMs = 0, printed = 0; elapsedMs < durationMs; elapsedMs = performance.now() - startedMs) {
    const totals = GAUGES.map(async ({ read }) =>
      (await Promise.all(nodes.map(read))).reduce((a, b) => a + b),
    );
    samples.push(await Promise.all(totals));
    if (elapsedMs >= (printed * durationMs) / ROWS_PRINTED) {
      printRow((elapsedMs / 60_000).toFixed(1), samples.at(-1).map(whole));
      printed++;
    }
    await sleep(SAMPLE_MS);
  }
  return samples;
}

function printVerdicts(samples) {
  const third = Math.ceil(samples.length / 3);
  printHeading("soak", ["middle third", "last third", "flat"]);
  for (const [column, { name, level }] of GAUGES.entries()) {
    const values = samples.map((row) => row[column]);
    const [middle, last] = [level(values.slice(-2 * third, -third)), level(values.slice(-third))];
    printRow(name, [whole(middle), whole(last), verdict(last <= middle * GROWTH_MAX)]);
  }
}

function expectDrained(port, published) {
  return managing(port, async ({ streams }) => {
    for (const deadlineMs = performance.now() + DRAIN_MS_MAX; ; await sleep(1000)) {
      const { messages, last_seq: stored } = (await streams.info("jobs")).state;
      if (stored !== published) throw new Error(`${published} jobs were published and ${stored} stored`);
      if (messages === 0) return;
      if (performance.now() > deadlineMs) throw new Error(`${messages} jobs were never done`);
    }
  });
}
