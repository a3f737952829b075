// Whether the publish rate falls when the server carries something large. A server with the burden and one without take turns.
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
      withStream(options, (plain) =>
        withStream(options, (burdened) => carry(burden, plain, burdened, options)),
      ),
    );
  }
}

function withStream(options, body) {
  return withServer(holdfast, options.dir, (node) =>
    managing(node.port, async (api) => body({ node, api, publish: await addStream(node, api) })),
  );
}

/** Gives the function that publishes to it. */
async function addStream(node, api) {
  await api.streams.add({ name: "orders", subjects: ["orders.*"] });
  let stored = 0;
  return async (load) => {
    const cpuBeforeMs = await node.cpuMs();
    const result = await fill(node.port, SUBJECTS, load);
    const cpuMs = (await node.cpuMs()) - cpuBeforeMs;
    await expectStored(api.streams, ["orders"], (stored += result.count));
    return { rate: rateOf(result), perCpuMs: result.count / cpuMs };
  };
}

/** Each ratio is of two neighbouring rounds, since the machine's speed drifts by more than a burden costs. */
async function carry(burden, plain, burdened, options) {
  const durationMs = options.seconds * 1000;
  const report = async (name, alongside = async () => {}) => {
    for (const { publish } of [plain, burdened]) await publish({ durationMs: WARM_UP_MS });
    const rounds = [];
    while (rounds.length < options.rounds) {
      const without = await plain.publish({ durationMs });
      rounds.push([
        without,
        (await Promise.all([burdened.publish({ durationMs }), alongside(durationMs)]))[0],
      ]);
    }
    const rates = [0, 1].map((at) => whole(median(rounds.map((round) => round[at].rate))));
    const ratioOf = (key) => median(rounds.map(([one, other]) => other[key] / one[key])).toFixed(2);
    printRow(name, [...rates, ratioOf("rate"), ratioOf("perCpuMs")]);
  };
  await burden({ ...burdened, options, report });
}

/** Every publish is for one of them. */
async function withConsumers({ node, report }) {
  await addConsumers(node.port, "orders", SUBJECTS);
  await report(`${whole(SUBJECTS.length)} filtered consumers`);
}

/**
 * Half have a wildcard. None matches, since that would be work of its own. Near ones begin with a subject that is
 * published, and siblings have as many tokens as it, so only a search among them tells that they differ.
 */
async function withSubscriptions({ node, report }) {
  for (const [where, filtersOf] of Object.entries({
    far: (id) => [`users.${id}.paid`, `users.${id}.*.sent`],
    near: (id) => [`orders.${id}.paid`, `orders.${id}.*.sent`],
    siblings: (id) => [`orders.${id}-paid`, `*.${id}-sent`],
  })) {
    const client = await RawClient.connect(node.port);
    for (const [sid, filter] of namesOf("", SUBSCRIPTION_COUNT / 2)
      .flatMap(filtersOf)
      .entries())
      client.write(`SUB ${filter} ${sid}\r\n`);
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
