// A device runs a server of its own, as a leaf of a hub. It records readings in a local work queue whether or not the hub
// is there, and a stream at the hub takes them over whenever the link is up.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { startServer } from "holdfast";

// The hub would be on another machine. Here it is in this process, so that the program can switch it off.
const hubStore = await mkdtemp(join(tmpdir(), "hub-"));

async function startHub(leafPort) {
  const server = await startServer({
    port: 0,
    storeDir: hubStore,
    domain: "hub",
    leafnodes: { port: leafPort },
  });
  const nc = await connect({ servers: server.url });
  const jsm = await jetstreamManager(nc);
  return { leafUrl: server.leafUrl, jsm, close: () => nc.close().then(() => server.close()) };
}

let hub = await startHub(0);

// A real device gives a storeDir too, so that its readings outlast a restart.
const device = await startServer({
  port: 0,
  serverName: "meter-7",
  domain: "meter-7",
  leafnodes: { remotes: [{ url: hub.leafUrl }], reconnectMs: 100 },
});
const nc = await connect({ servers: device.url });
const [js, jsm] = [jetstream(nc), await jetstreamManager(nc)];

// A work queue gives a reading up only once the hub has stored it.
await jsm.streams.add({ name: "OUTBOX", subjects: ["readings.meter-7"], retention: "workqueue" });
await hub.jsm.streams.add({
  name: "READINGS",
  sources: [{ name: "OUTBOX", external: { api: "$JS.meter-7.API" } }],
});

const record = (reading) => js.publish("readings.meter-7", reading);
const waiting = async () => (await jsm.streams.info("OUTBOX")).state.messages;
const isOnline = () => device.leafRemotes()[0].isOnline;

async function until(condition) {
  while (!(await condition())) await setTimeout(20);
}

async function atTheHub() {
  const { state } = await hub.jsm.streams.info("READINGS");
  const readings = [];
  for (let seq = 1; seq <= state.last_seq; seq++)
    readings.push((await hub.jsm.streams.getMessage("READINGS", { seq })).string());
  return readings.join(", ");
}

await record("20.1");
await until(async () => (await waiting()) === 0);
console.log(`online: the hub has ${await atTheHub()}`);

await hub.close();
await until(() => !isOnline());
for (const reading of ["20.4", "20.9", "21.3"]) await record(reading);
console.log(`offline: ${await waiting()} readings wait on the device`);

hub = await startHub(Number(new URL(hub.leafUrl).port));
await until(async () => (await waiting()) === 0);
console.log(`online again: the hub has ${await atTheHub()}`);
console.log(`${await waiting()} readings wait on the device`);

await nc.close();
await device.close();
await hub.close();
await rm(hubStore, { recursive: true });
