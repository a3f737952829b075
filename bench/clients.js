// The same work through the clients that applications use, which take much of the processor themselves.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { jetstream } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { connect, headers } from "@nats-io/transport-node";
import { addStream, storing } from "./api.js";
import { addBucket, addLog, BUCKET, KEY_COUNT, keyIndexOf, LOG, LOG_LENGTH, valueOf } from "./contents.js";
import { inRuns, SMALL } from "./load.js";
import { HOST } from "./servers.js";

const SUBJECT_COUNT = 10_000;
const ANSWER_MS_MAX = 30_000;
const GETS_IN_FLIGHT = 64;
/** As `nats bench` names them. */
const KEYS = Array.from({ length: KEY_COUNT }, (_, number) => String(number));

/** `cli` gives the path of the `nats` executable. The workloads have the form of those in `workloads.js`. */
export function clientWorkloads(cli) {
  return new Map([
    ["node-1-connection", nodePublish(1, 1000)],
    ["node-100-connections", nodePublish(100, 10)],
    ["node-one-by-one", nodePublish(1, 1)],
    ["node-kv-get", nodeGet],
    ["node-replay", nodeReplay],
    ["nats-bench-1-connection", cliPublish(cli, "async", 50_000, { clients: 1, batch: 4000 })],
    ["nats-bench-100-connections", cliPublish(cli, "async", 50_000, { clients: 100, batch: 40 })],
    ["nats-bench-one-by-one", cliPublish(cli, "sync", 1000, { clients: 1 })],
    ["nats-bench-kv-get", cliGet(cli)],
  ]);
}

async function intoStream(port, publish) {
  await addStream(port, { name: "orders", subjects: ["orders.>"] });
  return storing(port, ["orders"], publish);
}

/** Runs `body` with a JetStream client on each of so many connections. */
async function withClients(port, count, body) {
  const open = () => connect({ servers: `${HOST}:${port}`, reconnect: false, noAsyncTraces: true });
  const connections = await Promise.all(Array.from({ length: count }, open));
  try {
    return await body(connections.map((connection) => jetstream(connection, { timeout: ANSWER_MS_MAX })));
  } finally {
    await Promise.all(connections.map((connection) => connection.close()));
  }
}

/** Keeps `inFlightEach` operations going on each client. An operation gets its client and its number. */
async function keepBusy(clients, inFlightEach, durationMs, operate) {
  const startedMs = performance.now();
  let count = 0;
  const inTurn = async (client) => {
    while (performance.now() - startedMs < durationMs) await operate(client, count++);
  };
  await Promise.all(clients.flatMap((client) => Array.from({ length: inFlightEach }, () => inTurn(client))));
  return { count, elapsedMs: performance.now() - startedMs };
}

function nodePublish(connectionCount, inFlightEach) {
  const payload = Buffer.from(SMALL);
  const publish = (client, number) => {
    const options = { msgID: `order-${number}`, headers: headers() };
    options.headers.set("Trace", "bench");
    return client.publish(`orders.${number % SUBJECT_COUNT}`, payload, options);
  };
  return ({ port }) =>
    intoStream(port, (durationMs, stored) =>
      withClients(port, connectionCount, (clients) =>
        keepBusy(clients, inFlightEach, durationMs, (client, number) => publish(client, stored + number)),
      ),
    );
}

async function nodeGet({ port }) {
  await addBucket(port, KEYS);
  const get = async (bucket, number) => {
    const key = KEYS[keyIndexOf(number)];
    const entry = await bucket.get(key);
    if (entry?.string() !== valueOf(key)) throw new Error(`The get of key ${key} was answered wrongly`);
  };
  return (durationMs) =>
    withClients(port, 1, async ([client]) => {
      const bucket = await new Kvm(client).open(BUCKET, { allow_direct: true });
      return keepBusy([bucket], GETS_IN_FLIGHT, durationMs, get);
    });
}

async function nodeReplay({ port }) {
  await addLog(port);
  return (durationMs) =>
    withClients(port, 1, ([client]) => inRuns(durationMs, (leftMs) => readInOrder(client, leftMs)));
}

/** From the start of the log, through an ordered consumer as it comes, until the log or the time ends. */
async function readInOrder(client, durationMs) {
  const startedMs = performance.now();
  const consumer = await client.consumers.get(LOG);
  const messages = await consumer.consume();
  const stuck = new Error("The server stopped delivering");
  const timer = setTimeout(() => messages.stop(stuck), durationMs + ANSWER_MS_MAX).unref();
  let [count, elapsedMs] = [0, 0];
  for await (const { seq } of messages) {
    if (seq !== ++count) throw new Error(`Message ${count} had sequence ${seq}`);
    elapsedMs = performance.now() - startedMs;
    if (count === LOG_LENGTH || elapsedMs >= durationMs) break;
  }
  clearTimeout(timer);
  if (count < LOG_LENGTH && elapsedMs < durationMs) throw stuck;
  await consumer.delete();
  return { count, elapsedMs };
}

function cliPublish(cli, mode, guessedPerSecond, flags) {
  const command = `js pub ${mode} orders --dedup --multisubject`;
  const shared = { stream: "orders", multisubjectmax: SUBJECT_COUNT, header: "Trace:bench" };
  return ({ port }) =>
    intoStream(port, natsBench(cli, port, command, guessedPerSecond, { ...shared, ...flags }));
}

/** One get at a time. */
function cliGet(cli) {
  return async ({ port }) => {
    await addBucket(port, KEYS);
    return natsBench(cli, port, "kv get", 5000, { bucket: BUCKET, clients: 1, randomize: KEY_COUNT });
  };
}

/** `nats bench` takes a count and not a time. The first count comes from a guess, and each later one from the last rate. */
function natsBench(cli, port, command, guessedPerSecond, flags) {
  let perSecond = guessedPerSecond;
  const run = async (durationMs) => {
    const count = flags.clients * Math.ceil((perSecond * durationMs) / 1000 / flags.clients);
    const shared = {
      server: `${HOST}:${port}`,
      timeout: `${ANSWER_MS_MAX}ms`,
      msgs: count,
      size: SMALL.length,
    };
    const { stdout } = await promisify(execFile)(cli(), [
      ...`bench ${command} --no-context --no-progress`.split(" "),
      ...Object.entries({ ...shared, ...flags }).map(([flag, value]) => `--${flag}=${value}`),
    ]);
    perSecond = Number(/stats: ([\d,]+) msgs\/sec/.exec(stdout)?.[1].replaceAll(",", ""));
    if (!(perSecond > 0)) throw new Error(`nats bench gave no rate: ${stdout}`);
    return { count, elapsedMs: (count / perSecond) * 1000 };
  };
  return (durationMs) => inRuns(durationMs, run);
}
