import { setTimeout as sleep } from "node:timers/promises";
import { addReplicated, addStream, expectStored, managing, storing } from "./api.js";
import { addBucket, addLog, BUCKET, KEY_COUNT, keyIndexOf, LOG, LOG_LENGTH } from "./contents.js";
import {
  consume,
  fanOut,
  fill,
  fillFromMany,
  INBOX,
  inRuns,
  LARGE,
  namesOf,
  numbered,
  publishFrame,
  readAll,
  repeating,
  request,
  responding,
  SMALL,
  withIdFrame,
} from "./load.js";

const SETTLE_MS_MAX = 10_000;
const ZERO = "0".charCodeAt(0);

/** The loads whose rate the disk bounds, which `floor` also puts on its bare loop. */
export const DISK_BOUND = new Map([
  ["publish-64-in-flight", { inFlight: 64 }],
  ["publish-one-by-one", { inFlight: 1 }],
  ["publish-16KiB", { inFlight: 256, payload: LARGE }],
]);

/**
 * Each sets a server up and gives a load, which may be run repeatedly. A load takes a duration, and gives how many
 * messages it moved and in what time. If it has to prepare each run, it awaits its second argument once it has.
 *
 * A workload that is marked `isClustered` takes three servers, and its load names their `leader`. One that is marked
 * `skipsSyncingPeer` only reads, and would take minutes to set up on a server that syncs each message alone.
 */
export const workloads = new Map([
  ["core-1to1", core(1)],
  ["core-1to8", core(8)],
  ["request-reply", requestReply],
  ["publish-pipelined", publish(1, {})],
  ["publish-100-streams", publish(100, {})],
  ["publish-100-clients", publishFromMany],
  ...[...DISK_BOUND].map(([name, load]) => [name, publish(1, load)]),
  ["publish-with-ids", publishWithIds],
  ["publish-replicated", publishReplicated({})],
  ["replicated-one-by-one", publishReplicated({ inFlight: 1 })],
  ["job-round-trip", jobRoundTrip],
  ["workqueue-drain", drainWorkQueue],
  ["replay", Object.assign(replay, { skipsSyncingPeer: true })],
  ["kv-get", getKeys],
]);

function core(subscriberCount) {
  const inFlight = 16_384;
  return ({ port }) => {
    const frames = repeating([publishFrame("ticks", "", SMALL)], inFlight);
    return (durationMs) => fanOut(port, "ticks", subscriberCount, { frames, inFlight, durationMs });
  };
}

function requestReply({ port }) {
  const frames = repeating([publishFrame("service", `${INBOX}.answer`, SMALL)], 1);
  const answer = (reply) => publishFrame(reply, "", SMALL);
  return async (durationMs) => {
    let wrong = 0;
    const onBody = (_, start, end) => (wrong += Number(end - start !== SMALL.length));
    const ask = () => request(port, { frames, inFlight: 1, durationMs, onBody });
    const result = await responding(port, "service", answer, ask);
    if (wrong > 0) throw new Error(`${wrong} answers were not the service's`);
    return result;
  };
}

function publish(streamCount, load) {
  const names = namesOf("orders", streamCount);
  return async ({ port }) => {
    await managing(port, async ({ streams }) => {
      for (const name of names) await streams.add({ name, subjects: [name] });
    });
    return storing(port, names, (durationMs) => fill(port, names, { ...load, durationMs }));
  };
}

async function publishFromMany({ port }) {
  await addStream(port, { name: "orders", subjects: ["orders"] });
  return storing(port, ["orders"], (durationMs) => fillFromMany(port, "orders", 100, durationMs));
}

/** As applications publish: an id to deduplicate by, many subjects, and a reply subject for each message. */
async function publishWithIds({ port }) {
  const frameOf = (number) =>
    withIdFrame(`orders.customer${number % 10_000}`, `${INBOX}.${number}`, `order-${number}`, SMALL);
  await addStream(port, { name: "orders", subjects: ["orders.*"] });
  return storing(port, ["orders"], (durationMs, stored) => {
    const frames = numbered((number) => frameOf(stored + number));
    return request(port, { frames, inFlight: 4096, durationMs });
  });
}

function publishReplicated(load) {
  const setUp = async (nodes) => {
    const leader = await addReplicated(nodes, { name: "orders", subjects: ["orders"] });
    const run = (durationMs) => fill(leader.port, ["orders"], { ...load, durationMs });
    return Object.assign(storing(leader.port, ["orders"], run), { leader });
  };
  return Object.assign(setUp, { isClustered: true });
}

/** The publisher sends the next job once the worker has acknowledged this one and said so. */
async function jobRoundTrip({ port }) {
  await managing(port, async ({ streams, consumers }) => {
    await streams.add({ name: "jobs", subjects: ["jobs"], retention: "workqueue" });
    await consumers.add("jobs", { durable_name: "worker", ack_policy: "explicit", deliver_subject: "work" });
  });
  const frames = repeating([publishFrame("jobs", "", SMALL)], 1);
  const finish = (ackSubject) => publishFrame(ackSubject, "", "") + publishFrame(`${INBOX}.done`, "", "");
  let total = 0;
  return async (durationMs) => {
    const submit = () => request(port, { frames, inFlight: 1, durationMs });
    const result = await responding(port, "work", finish, submit);
    total += result.count;
    await managing(port, ({ streams }) => expectWorkedOff(streams, "jobs", total));
    return result;
  };
}

/** Nobody waits for the last ack, so the queue may take a moment to empty. */
async function expectWorkedOff(streams, name, total) {
  const deadlineMs = performance.now() + SETTLE_MS_MAX;
  for (;;) {
    const { messages, last_seq } = (await streams.info(name)).state;
    if (messages === 0 && last_seq === total) return;
    if (performance.now() > deadlineMs)
      throw new Error(`${total} jobs were done, but the queue took ${last_seq} and still holds ${messages}`);
    await sleep(10);
  }
}

/** Each run has a new queue, because the one before leaves deliveries that await an ack. */
function drainWorkQueue({ port }) {
  let isUsed = false;
  return (durationMs, onPrepared) =>
    managing(port, async ({ streams, consumers }) => {
      if (isUsed) await streams.delete("jobs");
      isUsed = true;
      await streams.add({ name: "jobs", subjects: ["jobs"], retention: "workqueue" });
      await consumers.add("jobs", {
        durable_name: "worker",
        ack_policy: "explicit",
        max_ack_pending: 20_000,
      });
      const filled = await fill(port, ["jobs"], { durationMs });
      await onPrepared?.();
      const result = await consume(port, "jobs", "worker", filled.count, durationMs);
      await expectStored(streams, ["jobs"], filled.count - result.count);
      return result;
    });
}

async function replay({ port }) {
  await addLog(port);
  const readOnce = async ({ consumers }) => {
    const { name } = await consumers.add(LOG, { ack_policy: "none", mem_storage: true });
    const result = await readAll(port, LOG, name, LOG_LENGTH);
    await consumers.delete(LOG, name);
    return result;
  };
  return (durationMs) => managing(port, (api) => inRuns(durationMs, () => readOnce(api)));
}

/** Answers may overtake each other, so the check is that each value came as often as its key was asked for. */
async function getKeys({ port }) {
  const inFlight = 64;
  const keys = namesOf("", KEY_COUNT);
  await addBucket(port, keys);
  const getFrame = (key) =>
    publishFrame(`$JS.API.DIRECT.GET.KV_${BUCKET}.$KV.${BUCKET}.${key}`, `${INBOX}.value`, "");
  const frames = repeating(
    keys.map((_, number) => getFrame(keys[keyIndexOf(number)])),
    inFlight,
  );
  return async (durationMs) => {
    const surplus = new Int32Array(KEY_COUNT);
    const onBody = (bytes, _, end) => {
      let index = 0;
      for (let at = end - keys[0].length; at < end; at++) index = index * 10 + bytes[at] - ZERO;
      surplus[index]++;
    };
    const result = await request(port, { frames, inFlight, durationMs, onBody });
    for (let number = 0; number < result.count; number++) surplus[keyIndexOf(number)]--;
    const wrong = surplus.findIndex((count) => count !== 0);
    if (wrong >= 0) throw new Error(`The gets of key ${keys[wrong]} were answered wrongly`);
    return result;
  };
}
