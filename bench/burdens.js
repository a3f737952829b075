// Whether the publish rate falls when the server carries something large. One server is measured with and without.
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { addConsumers, expectStored, managing } from "./api.js";
import { consume, fill, namesOf, rateOf } from "./load.js";
import { RawClient } from "./raw-client.js";
import { attempt, median, MIB, printHeading, printRow, whole } from "./report.js";
import { holdfast, withServer } from "./servers.js";

const SUBJECTS = namesOf("orders.", 10_000);
const SUBSCRIPTION_COUNT = 100_000;
const BACKLOG_PAYLOAD = "m".repeat(1024);
const WARM_UP_MS = 1000;

/** Each is given a server with a stream, and `report`, which measures that stream under a name. */
export const BURDENS = new Map([
  ["burden-consumers", withConsumers],
  ["burden-subscriptions", withSubscriptions],
  ["burden-backlog", withBacklog],
]);

export async function measureBurdens(burdens, options) {
  printHeading("publishes a second", ["without", "with", "ratio", "by processor"]);
  for (const [name, burden] of burdens) {
    await attempt(name, () =>
      withServer(holdfast, options.dir, (node) =>
        managing(node.port, (api) => carry(burden, node, api, options)),
      ),
    );
  }
}

async function carry(burden, node, api, options) {
  await api.streams.add({ name: "orders", subjects: ["orders.*"] });
  let stored = 0;
  const publish = async (load) => {
    const cpuBeforeMs = await node.cpuMs();
    const result = await fill(node.port, SUBJECTS, load);
    const cpuMs = (await node.cpuMs()) - cpuBeforeMs;
    await expectStored(api.streams, ["orders"], (stored += result.count));
    return { rate: rateOf(result), perCpuMs: result.count / cpuMs };
  };
  const measure = async (alongside = async () => {}) => {
    await publish({ durationMs: WARM_UP_MS });
    const durationMs = options.seconds * 1000;
    const rounds = [];
    while (rounds.length < options.rounds)
      rounds.push((await Promise.all([publish({ durationMs }), alongside(durationMs)]))[0]);
    return ["rate", "perCpuMs"].map((key) => median(rounds.map((round) => round[key])));
  };
  const without = await measure();
  const report = async (name, alongside) => {
    const burdened = await measure(alongside);
    const ratios = burdened.map((value, at) => (value / without[at]).toFixed(2));
    printRow(name, [whole(without[0]), whole(burdened[0]), ...ratios]);
  };
  await burden({ node, api, options, publish, report });
}

/** Every publish is for one of them. */
async function withConsumers({ node, report }) {
  await addConsumers(node.port, "orders", SUBJECTS);
  await report(`${whole(SUBJECTS.length)} filtered consumers`);
}

/** Half have a wildcard. None matches, since that would be work of its own, but near ones differ only at the end. */
async function withSubscriptions({ node, report }) {
  for (const [where, prefix] of [
    ["far", "users."],
    ["near", "orders."],
  ]) {
    const client = await RawClient.connect(node.port);
    for (const [number, name] of namesOf(prefix, SUBSCRIPTION_COUNT / 2).entries())
      client.write(`SUB ${name}.paid a${number}\r\nSUB ${name}.*.sent b${number}\r\n`);
    await client.roundTrip();
    await report(`${whole(SUBSCRIPTION_COUNT)} subscriptions, ${where}`).finally(() => client.close());
  }
}

async function withBacklog({ node, api, options, publish, report }) {
  const { last_seq: before } = (await api.streams.info("orders")).state;
  const count = Math.ceil((options.backlog * MIB) / BACKLOG_PAYLOAD.length);
  const config = { ack_policy: "explicit", max_ack_pending: 20_000, deliver_policy: "by_start_sequence" };
  await api.consumers.add("orders", { ...config, durable_name: "late", opt_start_seq: before + 1 });
  await publish({ payload: BACKLOG_PAYLOAD, count });
  await dropFromPageCache(node);
  await report(`${whole(options.backlog)} MiB uncached backlog`);

  const replays = [];
  await report("while that is replayed", async (durationMs) => {
    replays.push(rateOf(await consume(node.port, "orders", "late", Infinity, durationMs)));
  });
  printRow("  the replay, of 1 KiB each", ["", whole(median(replays))]);
}

/** GNU dd can do this for a file without privileges. */
export async function dropFromPageCache(node) {
  for (const { path } of await node.files()) {
    try {
      execFileSync("dd", [`of=${path}`, "oflag=nocache", "conv=nocreat,notrunc,fdatasync", "count=0"], {
        stdio: "pipe",
      });
    } catch (error) {
      // The server removes journal files as it goes quiet.
      if (existsSync(path)) throw error;
    }
  }
}
