import { setTimeout as sleep } from "node:timers/promises";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { HOST } from "./servers.js";

const REQUEST_MS_MAX = 60_000;
const CREATING_AT_ONCE = 100;
const LEADER_MS_MAX = 30_000;

/** Runs `body` with the JetStream API of the server at `port`. */
export async function managing(port, body, timeout = REQUEST_MS_MAX) {
  const connection = await connect({ servers: `${HOST}:${port}`, reconnect: false });
  try {
    return await body(await jetstreamManager(connection, { checkAPI: false, timeout }));
  } finally {
    await connection.close();
  }
}

/** Adds a stream on all the nodes of a cluster that may still be forming, and gives the node that leads it. */
export async function addReplicated(nodes, config) {
  const add = ({ streams }) => streams.add({ ...config, num_replicas: nodes.length });
  const deadlineMs = performance.now() + LEADER_MS_MAX;
  let problem = "It has no leader";
  while (performance.now() < deadlineMs) {
    const info = await managing(nodes[0].port, add, 1000).catch((error) => (problem = error.message));
    const leader = nodes.find(({ name }) => name === info.cluster?.leader);
    if (leader) return leader;
    await sleep(100);
  }
  throw new Error(`Cannot add the stream. ${problem}`);
}

/** One durable consumer for each subject. A connection's changes are made in turn, so it opens many. */
export async function addConsumers(port, stream, subjects) {
  const waiting = subjects.entries();
  const addRest = async ({ consumers }) => {
    for (const [number, subject] of waiting)
      await consumers.add(stream, {
        durable_name: `c${number}`,
        ack_policy: "explicit",
        filter_subject: subject,
      });
  };
  await Promise.all(Array.from({ length: CREATING_AT_ONCE }, () => managing(port, addRest)));
}

/** A refusal is an answer too, and a fast one, so a rate counts only if the streams agree with it. */
export async function expectStored(streams, names, expected) {
  let stored = 0;
  for (const name of names) stored += (await streams.info(name)).state.messages;
  if (stored !== expected) throw new Error(`The streams hold ${stored} messages and should hold ${expected}`);
}

/** Makes a load of `publish` that checks, after each run, that the streams hold what all its runs have counted. */
export function storing(port, names, publish) {
  let total = 0;
  return async (durationMs) => {
    const result = await publish(durationMs, total);
    total += result.count;
    await managing(port, ({ streams }) => expectStored(streams, names, total));
    return result;
  };
}

export function addStream(port, config) {
  return managing(port, ({ streams }) => streams.add(config));
}
