// Ack latency at a fixed rate, and the server's longest stall, while it does its heaviest chores.
import { setTimeout as sleep } from "node:timers/promises";
import { addConsumers, managing } from "./api.js";
import {
  FILL_MS_MAX,
  fill,
  INBOX,
  namesOf,
  numbered,
  publishFrame,
  request,
  SMALL,
  withIdFrame,
} from "./load.js";
import { publishPaced } from "./paced.js";
import { attempt, printHeading, printRow, verdict } from "./report.js";
import { freePort, holdfast, HOST, natsServer, probed, withServer } from "./servers.js";

const GOALS = { latencyMs: 20, stallMs: 50 };
const WARM_UP_MS = 1000;
const MEDIUM = "m".repeat(1024);
const BIG_COUNT = 1_000_000;
/** A step that visits each of `BIG_COUNT` keys once. */
const SCATTER = 618_033;
const SECOND_NS = 1e9;

/** Each readies a server, and gives the publishes to time. It may add a `chore` to be done during them. */
export const TRIALS = new Map([
  ["latency-churn", churning],
  ["latency-growth", growing],
  ["latency-bucket", replacing],
  ["latency-purge", removing((streams) => streams.purge("big", { filter: "big.*", keep: 1 }))],
  [
    "latency-mass-expiry",
    removing((streams) => streams.update("big", { max_age: SECOND_NS, duplicate_window: SECOND_NS })),
  ],
  ["latency-consumers", scraped],
]);

export async function measureLatency(trials, { rate, seconds, dir }) {
  printHeading(`ms, at ${rate.toLocaleString("en")} a second`, [
    "median",
    "p99",
    "p99.9",
    "longest stall",
    "its processor",
    "goals",
  ]);
  for (const [name, trial] of trials) {
    const httpPort = await freePort();
    const server = natsServer(holdfast.label, holdfast.command, {}, (port) => ({
      port,
      http_port: httpPort,
    }));
    const load = { perSecond: rate, durationMs: 2000 * seconds, warmUpMs: WARM_UP_MS };
    const run = (node) =>
      managing(node.port, async (api) => {
        const { frameOf, chore } = await trial({ api, port: node.port, httpPort, load });
        const disturb = async () => {
          await sleep(WARM_UP_MS);
          await node.ask("watchStalls");
          await chore?.();
        };
        const [{ latencies }] = await Promise.all([publishPaced(node.port, { ...load, frameOf }), disturb()]);
        const stall = await node.ask("longestStall");
        const figures = [
          ...[50, 99, 99.9].map((percent) => latencies.percentileMs(percent)),
          stall.ms,
          stall.cpuMs,
        ];
        const holds = latencies.percentileMs(99.9) < GOALS.latencyMs && stall.ms < GOALS.stallMs;
        printRow(name, [...figures.map((ms) => ms.toFixed(1)), verdict(holds)]);
      });
    await attempt(name, () => withServer(probed(server), dir, run));
  }
}

/** Half of the messages age out. The others replace each other, but for a few that keep their segments alive. */
async function churning({ api: { streams } }) {
  await streams.add({ name: "events", subjects: ["events"], max_age: 2 * SECOND_NS });
  await streams.add({ name: "state", subjects: ["state.*"], max_msgs_per_subject: 1 });
  const subjectOf = (number) =>
    number % 2 === 1 ? "events" : `state.${number % 10 === 0 ? number : number % 2000}`;
  return { frameOf: (number, reply) => publishFrame(subjectOf(number), reply, MEDIUM) };
}

/** The tables of subjects and ids pass a power of two halfway through. */
async function growing({ api: { streams }, port, load }) {
  await streams.add({ name: "big", subjects: ["big.*"] });
  const frameOf = (number, reply) => withIdFrame(`big.${number}`, reply, `id-${number}`, SMALL);
  const count = Math.max(
    1,
    2 ** 20 - Math.floor((load.perSecond * (WARM_UP_MS + load.durationMs / 2)) / 1000),
  );
  const frames = numbered((number) => frameOf(number, `${INBOX}.ack`));
  await request(port, { frames, inFlight: 4096, durationMs: FILL_MS_MAX, count });
  return { frameOf: (number, reply) => frameOf(count + number, reply) };
}

/** Keys are replaced all over a million, so each checkpoint has to say what is left of every segment. */
async function replacing({ api: { streams }, port }) {
  const keys = namesOf("big.", BIG_COUNT);
  const scattered = (number) => keys[(number * SCATTER) % BIG_COUNT];
  await streams.add({ name: "big", subjects: ["big.*"], max_msgs_per_subject: 1 });
  await fill(port, keys, { count: BIG_COUNT });
  const frames = numbered((number) => publishFrame(scattered(number), `${INBOX}.ack`, SMALL));
  await request(port, { frames, inFlight: 4096, durationMs: FILL_MS_MAX, count: BIG_COUNT / 4 });
  return { frameOf: (number, reply) => publishFrame(scattered(BIG_COUNT / 4 + number), reply, MEDIUM) };
}

/** The publishes go to another stream. Every removed message is the last of its subject. */
function removing(remove) {
  return async ({ api: { streams }, port }) => {
    await streams.add({ name: "big", subjects: ["big.*"] });
    await streams.add({ name: "live", subjects: ["live"] });
    await fill(port, namesOf("big.", BIG_COUNT), { count: BIG_COUNT });
    const chore = async () => {
      await remove(streams);
      while ((await streams.info("big")).state.messages > 1) await sleep(100);
    };
    return { frameOf: (_, reply) => publishFrame("live", reply, SMALL), chore };
  };
}

/** A purge changes every consumer, so the checkpoint after it saves them all. */
async function scraped({ api: { streams }, port, httpPort, load }) {
  const subjects = namesOf("orders.", 10_000);
  await streams.add({ name: "orders", subjects: ["orders.*"], max_age: 2 * SECOND_NS });
  await addConsumers(port, "orders", subjects);
  const chore = async () => {
    await streams.purge("orders", { keep: 1 });
    for (const endMs = performance.now() + load.durationMs; performance.now() < endMs; await sleep(1000))
      await (await fetch(`http://${HOST}:${httpPort}/metrics`)).arrayBuffer();
  };
  return {
    frameOf: (number, reply) => publishFrame(subjects[number % subjects.length], reply, SMALL),
    chore,
  };
}
