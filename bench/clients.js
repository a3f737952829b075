// The same work through the clients that applications use, which take much of the processor themselves.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { jetstream } from "@nats-io/jetstream";
import { connect, headers } from "@nats-io/transport-node";
import { expectStored, managing } from "./api.js";
import { SMALL } from "./load.js";
import { HOST } from "./servers.js";

const SUBJECT_COUNT = 10_000;
const ACK_MS_MAX = 30_000;
/** `nats bench` takes a count and not a time. This is a guess of its rate, to make a count from. */
const GUESSED_PER_SECOND = 100_000;

/** `cli` gives the path of the `nats` executable. */
export function clientWorkloads(cli) {
  return new Map([
    ["node-1-connection", intoStream(nodeClient(1, 1000))],
    ["node-100-connections", intoStream(nodeClient(100, 10))],
    ["nats-bench-1-connection", intoStream(natsBench(cli, 1, 4000))],
    ["nats-bench-100-connections", intoStream(natsBench(cli, 100, 40))],
  ]);
}

function intoStream(publish) {
  return (node, durationMs) =>
    managing(node.port, async ({ streams }) => {
      await streams.add({ name: "orders", subjects: ["orders.>"] });
      const result = await publish(node, durationMs);
      await expectStored(streams, ["orders"], result.count);
      return result;
    });
}

function nodeClient(connectionCount, inFlightEach) {
  const payload = Buffer.from(SMALL);
  return async ({ port }, durationMs) => {
    const open = () => connect({ servers: `${HOST}:${port}`, reconnect: false, noAsyncTraces: true });
    const connections = await Promise.all(Array.from({ length: connectionCount }, open));
    const startedMs = performance.now();
    let count = 0;
    const publishInTurn = async (client) => {
      while (performance.now() - startedMs < durationMs) {
        const options = { msgID: `order-${++count}`, headers: headers() };
        options.headers.set("Trace", "bench");
        await client.publish(`orders.${count % SUBJECT_COUNT}`, payload, options);
      }
    };
    try {
      const clients = connections.map((connection) => jetstream(connection, { timeout: ACK_MS_MAX }));
      await Promise.all(
        clients.flatMap((client) => Array.from({ length: inFlightEach }, () => publishInTurn(client))),
      );
      return { count, elapsedMs: performance.now() - startedMs };
    } finally {
      await Promise.all(connections.map((connection) => connection.close()));
    }
  };
}

function natsBench(cli, connectionCount, batch) {
  return async ({ port }, durationMs) => {
    const count = Math.ceil((GUESSED_PER_SECOND * durationMs) / 1000);
    const flags = {
      server: `${HOST}:${port}`,
      timeout: `${ACK_MS_MAX}ms`,
      stream: "orders",
      msgs: count,
      size: SMALL.length,
      clients: connectionCount,
      batch,
      multisubjectmax: SUBJECT_COUNT,
      header: "Trace:bench",
    };
    const { stdout } = await promisify(execFile)(cli(), [
      ..."bench js pub async orders --no-context --no-progress --dedup --multisubject".split(" "),
      ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`),
    ]);
    const rate = /stats: ([\d,]+) msgs\/sec/.exec(stdout)?.[1].replaceAll(",", "");
    if (rate === undefined) throw new Error(`nats bench gave no rate: ${stdout}`);
    return { count, elapsedMs: (count / Number(rate)) * 1000 };
  };
}
