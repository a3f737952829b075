import { addReplicated, expectStored, managing } from "./api.js";
import {
  consume,
  fanOut,
  fill,
  INBOX,
  LARGE,
  namesOf,
  numbered,
  publishFrame,
  repeating,
  request,
  SMALL,
  withIdFrame,
} from "./load.js";

/**
 * Each takes a server and a duration, and gives how many messages it moved and in what time. One that is marked
 * `isClustered` takes three servers.
 */
export const workloads = new Map([
  ["core-1to1", core(1)],
  ["core-1to8", core(8)],
  ["publish-pipelined", publish(1, {})],
  ["publish-100-streams", publish(100, {})],
  ["publish-64-in-flight", publish(1, { inFlight: 64 })],
  ["publish-one-by-one", publish(1, { inFlight: 1 })],
  ["publish-16KiB", publish(1, { inFlight: 256, payload: LARGE })],
  ["publish-with-ids", publishWithIds],
  ["publish-replicated", Object.assign(publishReplicated, { isClustered: true })],
  ["workqueue-drain", drainWorkQueue],
]);

function core(subscriberCount) {
  const inFlight = 16_384;
  return ({ port }, durationMs) => {
    const frames = repeating([publishFrame("ticks", "", SMALL)], inFlight);
    return fanOut(port, "ticks", subscriberCount, { frames, inFlight, durationMs });
  };
}

function publish(streamCount, load) {
  const names = namesOf("orders", streamCount);
  return ({ port }, durationMs) =>
    managing(port, async ({ streams }) => {
      for (const name of names) await streams.add({ name, subjects: [name] });
      const result = await fill(port, names, { ...load, durationMs });
      await expectStored(streams, names, result.count);
      return result;
    });
}

/** As applications publish: an id to deduplicate by, many subjects, and a reply subject for each message. */
function publishWithIds({ port }, durationMs) {
  const frames = numbered((number) =>
    withIdFrame(`orders.customer${number % 10_000}`, `${INBOX}.${number}`, `order-${number}`, SMALL),
  );
  return managing(port, async ({ streams }) => {
    await streams.add({ name: "orders", subjects: ["orders.*"] });
    const result = await request(port, { frames, inFlight: 4096, durationMs });
    await expectStored(streams, ["orders"], result.count);
    return result;
  });
}

async function publishReplicated(nodes, durationMs) {
  const { port } = await addReplicated(nodes, { name: "orders", subjects: ["orders"] });
  const result = await fill(port, ["orders"], { durationMs });
  await managing(port, ({ streams }) => expectStored(streams, ["orders"], result.count));
  return result;
}

function drainWorkQueue({ port }, durationMs) {
  return managing(port, async ({ streams, consumers }) => {
    await streams.add({ name: "jobs", subjects: ["jobs"], retention: "workqueue" });
    await consumers.add("jobs", { durable_name: "worker", ack_policy: "explicit", max_ack_pending: 20_000 });
    const filled = await fill(port, ["jobs"], { durationMs });
    const result = await consume(port, "jobs", "worker", filled.count, durationMs);
    await expectStored(streams, ["jobs"], filled.count - result.count);
    return result;
  });
}
