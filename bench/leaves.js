import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { addStream, managing } from "./api.js";
import { fanOut, fill, INBOX, publishFrame, repeating, request, responding, SMALL } from "./load.js";
import { RawClient } from "./raw-client.js";
import { median, MIB, printHeading, printRow } from "./report.js";
import { freePort, HOST, natsServer, withServer } from "./servers.js";

const PHASE_MS_MAX = 300_000;
const START_MS = 5000;
/** Either server goes on collecting the garbage of the joining for a while. */
const SETTLE_MS = 20_000;
const IDLE_MS = 30_000;
/** As a Holdfast leaf's. */
const PING_INTERVAL_MS = 10_000;
const SOURCED_COUNT = 200_000;
/** As a nats-server leaf does, when the hub has turned it away or timed it out. */
const REDIAL_MS = 1000;

/** As `workloads`, for a hub and a leaf of one kind with one link between them. */
export const linkWorkloads = new Map(
  Object.entries({
    "link-up": ({ hub, leaf }) => across(leaf, hub),
    "link-down": ({ hub, leaf }) => across(hub, leaf),
    "link-request-reply": requestAcross,
    "link-source": sourceAcross,
  }).map(([name, workload]) => [name, Object.assign(workload, { isLinked: true })]),
);

/** Gives a client of `from`, once that server knows of every subscription that has been made at `to`. */
async function awaitInterest(from, to) {
  const [sender, listener] = [await RawClient.connect(from.port), await RawClient.connect(to.port)];
  const subject = `probe.${randomUUID()}`;
  let isHeard = false;
  listener.onMessage = () => (isHeard = true);
  await listener.subscribe(subject);
  await untilTrue(() => {
    sender.write(publishFrame(subject, "", ""));
    return isHeard;
  });
  listener.close();
  return sender;
}

function across(from, to) {
  const inFlight = 16_384;
  const frames = repeating([publishFrame("ticks", "", SMALL)], inFlight);
  return (durationMs) =>
    fanOut(to.port, "ticks", 1, { frames, inFlight, durationMs }, () => awaitInterest(from, to));
}

function requestAcross({ hub, leaf }) {
  const frames = repeating([publishFrame("service", `${INBOX}.answer`, SMALL)], 1);
  const answer = (reply) => publishFrame(reply, "", SMALL);
  return (durationMs) =>
    responding(hub.port, "service", answer, async () => {
      (await awaitInterest(leaf, hub)).close();
      return request(leaf.port, { frames, inFlight: 1, durationMs });
    });
}

/** Each run has the hub copy the whole of the leaf's stream. */
async function sourceAcross({ hub, leaf }) {
  await addStream(leaf.port, { name: "readings", subjects: ["readings"] });
  await fill(leaf.port, ["readings"], { count: SOURCED_COUNT });
  (await awaitInterest(hub, leaf)).close();
  let runs = 0;
  return () =>
    managing(hub.port, async ({ streams }) => {
      const [name, startedMs] = [`copy${runs++}`, performance.now()];
      await streams.add({ name, sources: [{ name: "readings", external: { api: "$JS.leaf.API" } }] });
      await untilTrue(async () => (await streams.info(name)).state.messages === SOURCED_COUNT);
      return { count: SOURCED_COUNT, elapsedMs: performance.now() - startedMs };
    });
}

async function untilTrue(probe) {
  const deadlineMs = performance.now() + PHASE_MS_MAX;
  while (!(await probe())) {
    if (performance.now() > deadlineMs) throw new Error("The link did not carry what was sent");
    await sleep(10);
  }
}

/**
 * A hub with many leaves, which are played by this process: they join, lie idle, and all reconnect at once. Each has
 * three subjects of its own and one that all share, so by default each is told of three for every other leaf.
 */
export async function measureLeafFleet(servers, { leaves: size, rounds, dir }) {
  for (const isolates of [false, true]) {
    printHeading(`${size} ${isolates ? "isolated " : ""}leaves`, [
      ...servers.map(({ label }) => label),
      "ratio",
    ]);
    const runs = servers.map(() => []);
    for (let round = 0; round < rounds; round++)
      for (const [at, { label, command }] of servers.entries()) {
        const leafnodes = {
          host: HOST,
          port: await freePort(),
          isolate_leafnode_interest: isolates,
        };
        const hub = natsServer(label, command, {}, (port) => ({ port, leafnodes }));
        runs[at].push(await withServer(hub, dir, (node) => runFleet(node, leafnodes.port, size)));
      }
    for (const figure of Object.keys(runs[0][0])) {
      const values = runs.map((each) => median(each.map((run) => run[figure])));
      const ratio = values.length > 1 ? (values[0] / values[1]).toFixed(2) : "-";
      printRow(figure, [...values.map((value) => value.toFixed(2)), ratio]);
    }
  }
}

async function runFleet(hub, port, size) {
  const residentMib = async () => (await hub.memory()).residentBytes / MIB;
  let leaves = [];
  const join = async () => {
    const [startedMs, cpuMs] = [performance.now(), await hub.cpuMs()];
    for (const leaf of leaves) leaf.close();
    // By the first answer the hub has a leaf's interest. The second follows all that it is told of the others'.
    leaves = await Promise.all(Array.from({ length: size }, (_, number) => linkLeaf(port, `leaf${number}`)));
    const relink = async (number) => (leaves[number] = await linkLeaf(port, `leaf${number}`));
    await Promise.all(leaves.map((leaf, number) => leaf.roundTrip().catch(() => relink(number))));
    return {
      seconds: (performance.now() - startedMs) / 1000,
      cpuSeconds: ((await hub.cpuMs()) - cpuMs) / 1000,
    };
  };
  try {
    await sleep(START_MS);
    const baseMib = await residentMib();
    const joined = await join();
    await sleep(SETTLE_MS);
    const cpuMs = await hub.cpuMs();
    await sleep(IDLE_MS);
    const idleShare = ((await hub.cpuMs()) - cpuMs) / IDLE_MS;
    const linkedMib = await residentMib();
    const rejoined = await join();
    return {
      "joining, s": joined.seconds,
      "idle, % of a core": 100 * idleShare,
      "base memory, MiB": baseMib,
      "memory added, MiB": linkedMib - baseMib,
      "reconnecting, s": rejoined.seconds,
      "its processor time, s": rejoined.cpuSeconds,
      "peak memory added, MiB": (await hub.memory()).peakBytes / MIB - baseMib,
    };
  } finally {
    for (const leaf of leaves) leaf.close();
  }
}

async function linkLeaf(port, name) {
  const deadlineMs = performance.now() + PHASE_MS_MAX;
  for (;;) {
    const leaf = new RawLeaf(port, name);
    try {
      await leaf.admitted;
      await leaf.roundTrip();
      return leaf;
    } catch (error) {
      leaf.close();
      if (performance.now() > deadlineMs) throw error;
      await sleep(REDIAL_MS);
    }
  }
}

/** The least leaf that a hub will take. It looks only for the lines that it has to answer. */
class RawLeaf {
  admitted;
  #socket;
  #failed;
  #awaitingPong = [];
  #tail = "";
  #timer;

  constructor(port, name) {
    const socket = (this.#socket = connect({ host: HOST, port, noDelay: true }).setEncoding("latin1"));
    this.#failed = once(socket, "close").then(() => Promise.reject(new Error(`The hub hung up on ${name}`)));
    this.#failed.catch(() => {});
    socket.on("error", () => {});
    const login = {
      name,
      cluster: name,
      version: "2.15.3",
      remote_account: "$G",
      headers: true,
      compress_mode: "off",
    };
    const subjects = [
      `$LDS.${name}`,
      `$JS.${name}.API.>`,
      `_INBOX.${name}.*`,
      `commands.${name}`,
      "commands.all",
    ];
    const logIn = async () => {
      await once(socket, "data");
      socket.write(`CONNECT ${JSON.stringify(login)}\r\n`);
      socket.on("data", (text) => this.#read(text));
      await once(socket, "data");
      socket.write(subjects.map((subject) => `LS+ ${subject}\r\n`).join(""));
      this.#pingAfter(Math.random() * PING_INTERVAL_MS);
    };
    this.admitted = Promise.race([logIn(), this.#failed]);
  }

  roundTrip() {
    this.#socket.write("PING\r\n");
    return Promise.race([new Promise((resolve) => this.#awaitingPong.push(resolve)), this.#failed]);
  }

  close() {
    clearTimeout(this.#timer);
    this.#socket.destroy();
  }

  #pingAfter(delayMs) {
    this.#timer = setTimeout(() => {
      this.roundTrip().catch(() => {});
      this.#pingAfter(PING_INTERVAL_MS);
    }, delayMs);
  }

  #read(text) {
    const lines = this.#tail + text;
    for (const [line] of lines.matchAll(/P[IO]NG\r\n/g)) {
      if (line === "PING\r\n") this.#socket.write("PONG\r\n");
      else this.#awaitingPong.shift()?.();
    }
    this.#tail = lines.slice(-"PING\r".length);
  }
}
