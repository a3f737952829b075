import { once } from "node:events";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { addReplicated, managing } from "./api.js";
import { fill, INBOX, LARGE, publishFrame } from "./load.js";
import { RawClient } from "./raw-client.js";
import { MIB, printHeading, printRow, verdict, whole } from "./report.js";
import { clustered, freePort, HOST, withCluster } from "./servers.js";

const LIVE_BYTES_PER_MS = 15_000;
const LIVE_IN_FLIGHT_MAX = 2048;
const GROWTH_BYTES_MAX = 128 * MIB;
const CATCH_UP_MS_MAX = 120_000;
const POLL_MS = 100;
/** What the proxy holds in each direction before it stops reading. */
const PROXY_BYTES_MAX = 16 * MIB;

/** Stops a follower, leaves it behind, and times it from its start until it is level again under live writes. */
export async function measureCatchUp(servers, { behind, delay, dir }) {
  console.log(`\nA follower ${whole(behind)} MB behind, under ${LIVE_BYTES_PER_MS / 1000} MB/s of writes`);
  printHeading("", ["level in, s", "ratio to peer", "live, MB/s", "leader, +MiB", "goal"]);
  for (const delayMs of [0, delay]) {
    // The peer goes first, so that each row can be printed as soon as it is known.
    let peerMs;
    for (const server of servers.toReversed()) {
      const { elapsedMs, liveBytesPerMs, growthBytes } = await measureOne(server, behind * 1e6, delayMs, dir);
      const isPeer = server !== servers[0];
      if (isPeer) peerMs = elapsedMs;
      const holds =
        elapsedMs <= Math.min(peerMs ?? Infinity, CATCH_UP_MS_MAX) && growthBytes < GROWTH_BYTES_MAX;
      printRow(`${server.label}, ${delayMs} ms each way`, [
        elapsedMs === Infinity ? `over ${CATCH_UP_MS_MAX / 1000}` : (elapsedMs / 1000).toFixed(1),
        isPeer || peerMs === undefined ? "" : (elapsedMs / peerMs).toFixed(2),
        (liveBytesPerMs / 1000).toFixed(1),
        whole(growthBytes / MIB),
        isPeer ? "" : verdict(holds),
      ]);
    }
  }
}

async function measureOne(server, behindBytes, delayMs, dir) {
  const link = { delayMs: 0 };
  const proxies = new Map();
  const proxyOf = async (port) => {
    if (!proxies.has(port)) proxies.set(port, await delayingProxy(port, link));
    return `${HOST}:${proxies.get(port).address().port}`;
  };
  const monitorPorts = new Map();
  const describe = async ({ cluster, server_name }) => {
    monitorPorts.set(server_name, await freePort());
    const settings = { server_name, http: `${HOST}:${monitorPorts.get(server_name)}` };
    if (delayMs === 0) return clustered(server)({ cluster, ...settings });
    const routes = [];
    for (const route of cluster.routes) routes.push(`nats://${await proxyOf(Number(new URL(route).port))}`);
    const advertise = await proxyOf(cluster.port);
    return clustered(server)({ cluster: { ...cluster, routes, advertise }, ...settings });
  };
  try {
    return await withCluster(describe, dir, async (nodes) => {
      const leader = await addReplicated(nodes, { name: "S", subjects: ["s"] });
      const follower = nodes.find((node) => node !== leader);
      await fill(leader.port, ["s"], { payload: LARGE, inFlight: 1, count: 10 });
      await follower.kill();
      await fill(leader.port, ["s"], {
        payload: LARGE,
        inFlight: 256,
        count: Math.ceil(behindBytes / LARGE.length),
      });
      link.delayMs = delayMs;
      return timeCatchUp(leader, follower, monitorPorts.get(follower.name));
    });
  } finally {
    for (const proxy of proxies.values()) proxy.close();
  }
}

async function timeCatchUp(leader, follower, monitorPort) {
  const writer = await writeSteadily(leader.port);
  try {
    await sleep(2000);
    const beforeBytes = (await leader.memory()).residentBytes;
    const [startedMs, ackedBefore] = [performance.now(), writer.ackedBytes];
    let [peakBytes, isLevel] = [beforeBytes, false];
    await follower.start();
    await managing(leader.port, async ({ streams }) => {
      // A leader may call a follower current while it has yet to store a snapshot's messages, so the follower is asked.
      while (!isLevel && performance.now() - startedMs < CATCH_UP_MS_MAX) {
        const { state, cluster } = await streams.info("S");
        if (cluster.leader !== leader.name) throw new Error("The stream changed its leader");
        await sleep(POLL_MS);
        peakBytes = Math.max(peakBytes, (await leader.memory()).residentBytes);
        isLevel = (await lastSequenceOn(monitorPort)) >= state.last_seq;
      }
    });
    const elapsedMs = performance.now() - startedMs;
    return {
      elapsedMs: isLevel ? elapsedMs : Infinity,
      liveBytesPerMs: (writer.ackedBytes - ackedBefore) / elapsedMs,
      growthBytes: peakBytes - beforeBytes,
    };
  } finally {
    writer.stop();
  }
}

async function lastSequenceOn(monitorPort) {
  const url = `http://${HOST}:${monitorPort}/jsz?streams=true`;
  const report = await fetch(url, { signal: AbortSignal.timeout(1000) })
    .then((answer) => answer.json())
    .catch(() => ({}));
  return report.account_details?.[0]?.stream_detail?.[0]?.state?.last_seq ?? 0;
}

async function writeSteadily(port) {
  const client = await RawClient.connect(port);
  await client.subscribe(`${INBOX}.*`);
  const frame = Buffer.from(publishFrame("s", `${INBOX}.ack`, LARGE), "latin1");
  const startedMs = performance.now();
  let [sent, answered] = [0, 0];
  const timer = setInterval(() => {
    const due = ((performance.now() - startedMs) * LIVE_BYTES_PER_MS) / LARGE.length;
    for (; sent < due && sent - answered < LIVE_IN_FLIGHT_MAX; sent++) client.write(frame);
  }, 5);
  const writer = {
    ackedBytes: 0,
    stop() {
      clearInterval(timer);
      client.close();
    },
  };
  client.onMessage = (bytes, _lineStart, _lineEnd, bodyStart, bodyEnd) => {
    answered++;
    if (bytes.toString("latin1", bodyStart, bodyEnd).startsWith('{"stream"'))
      writer.ackedBytes += LARGE.length;
  };
  return writer;
}

/** Passes connections on to a port, and holds their bytes for `link.delayMs` in each direction. */
async function delayingProxy(port, link) {
  const relay = (from, to) => {
    let heldBytes = 0;
    const onWritten = (bytes) => (heldBytes -= bytes.length) < PROXY_BYTES_MAX && from.resume();
    from.on("data", (bytes) => {
      if ((heldBytes += bytes.length) >= PROXY_BYTES_MAX) from.pause();
      const pass = () => to.write(bytes, () => onWritten(bytes));
      if (link.delayMs === 0) pass();
      else setTimeout(pass, link.delayMs);
    });
    from.on("error", () => {}).on("close", () => to.destroy());
  };
  const proxy = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: HOST, port, noDelay: true });
    relay(near, far);
    relay(far, near);
  });
  await once(proxy.listen(0, HOST), "listening");
  return proxy;
}
