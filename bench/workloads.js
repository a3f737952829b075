import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { consume, fanOut, numbered, publishFrame, repeating, request } from "./load.js";

const INBOX = "_INBOX.bench";
const SMALL = "m".repeat(128);
const LARGE = "m".repeat(16 * 1024);

/** Each takes a port and a duration, and gives how many messages it moved and in what time. */
export const workloads = new Map([
  ["core-1to1", core(1)],
  ["core-1to8", core(8)],
  ["publish-pipelined", publish({ inFlight: 4096 })],
  ["publish-100-streams", publish({ inFlight: 4096, streamCount: 100 })],
  ["publish-64-in-flight", publish({ inFlight: 64 })],
  ["publish-one-by-one", publish({ inFlight: 1 })],
  ["publish-16KiB", publish({ inFlight: 256, payload: LARGE })],
  ["publish-with-ids", publishWithIds],
  ["workqueue-drain", drainWorkQueue],
]);

function core(subscriberCount) {
  const inFlight = 16_384;
  return (port, durationMs) => {
    const frames = repeating([publishFrame("ticks", "", SMALL)], inFlight);
    return fanOut(port, "ticks", subscriberCount, { frames, inFlight, durationMs });
  };
}

function publish({ inFlight, streamCount = 1, payload = SMALL }) {
  const names = Array.from({ length: streamCount }, (_, index) => `orders${String(index).padStart(3, "0")}`);
  return (port, durationMs) =>
    managing(port, async (streams) => {
      for (const name of names) await streams.add({ name, subjects: [name] });
      const result = await fill(port, names, payload, inFlight, durationMs);
      await expectStored(streams, names, result.count);
      return result;
    });
}

/** As applications publish: an id to deduplicate by, many subjects, and a reply subject for each message. */
function publishWithIds(port, durationMs) {
  const frames = numbered((number) => {
    const headers = `NATS/1.0\r\nNats-Msg-Id: order-${number}\r\n\r\n`;
    const sizes = `${headers.length} ${headers.length + SMALL.length}`;
    return `HPUB orders.customer${number % 10_000} ${INBOX}.${number} ${sizes}\r\n${headers}${SMALL}\r\n`;
  });
  return managing(port, async (streams) => {
    await streams.add({ name: "orders", subjects: ["orders.*"] });
    const result = await request(port, INBOX, { frames, inFlight: 4096, durationMs });
    await expectStored(streams, ["orders"], result.count);
    return result;
  });
}

function drainWorkQueue(port, durationMs) {
  return managing(port, async (streams, consumers) => {
    await streams.add({ name: "jobs", subjects: ["jobs"], retention: "workqueue" });
    await consumers.add("jobs", { durable_name: "worker", ack_policy: "explicit", max_ack_pending: 20_000 });
    const filled = await fill(port, ["jobs"], SMALL, 4096, durationMs);
    const result = await consume(port, "jobs", "worker", filled.count, durationMs);
    await expectStored(streams, ["jobs"], filled.count - result.count);
    return result;
  });
}

function fill(port, subjects, payload, inFlight, durationMs) {
  const cycle = subjects.map((subject) => publishFrame(subject, `${INBOX}.ack`, payload));
  return request(port, INBOX, { frames: repeating(cycle, inFlight), inFlight, durationMs });
}

async function managing(port, body) {
  const connection = await connect({ servers: `127.0.0.1:${port}`, reconnect: false });
  try {
    const { streams, consumers } = await jetstreamManager(connection);
    return await body(streams, consumers);
  } finally {
    await connection.close();
  }
}

/** A refusal is an answer too, and a fast one, so a rate counts only if the streams agree with it. */
async function expectStored(streams, names, expected) {
  let stored = 0;
  for (const name of names) stored += (await streams.info(name)).state.messages;
  if (stored !== expected) throw new Error(`The streams hold ${stored} messages and should hold ${expected}`);
}
