import { once } from "node:events";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { eventually, LONG, range, setUp } from "./harness.js";

/** Together they pass the 64 MiB that may be queued for a client. */
const COUNT = 100;
const PAYLOAD_BYTES = 1_000_000;

async function withLargeBacklog(count = COUNT) {
  const t = await setUp();
  const payload = Buffer.alloc(PAYLOAD_BYTES);
  for (const _ of range(1, count)) await t.js.publish("s.a", payload);
  return t;
}

/** A client that reads nothing until it is told to. */
async function stoppedClient(t, commands) {
  const { hostname, port } = new URL(t.server.url);
  const socket = connect(Number(port), hostname);
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  socket.write(`CONNECT {"verbose":false,"headers":true}\r\n${commands}`);
  return { socket, payloadsRead: () => Math.floor(socket.bytesRead / PAYLOAD_BYTES) };
}

const pullCommand = (body) => `PUB $JS.API.CONSUMER.MSG.NEXT.S.C out ${body.length}\r\n${body}\r\n`;
const hasStarted = (t, name = "C") => eventually(async () => (await t.info(name)).delivered.consumer_seq);

test.for([
  ["one large pull", {}, pullCommand(`${COUNT}`)],
  ["many single pulls", {}, pullCommand("").repeat(COUNT)],
  ["a push without flow control", { deliver_subject: "out" }, ""],
] as const)("%s waits for a slow reader instead of getting it dropped", async ([, config, pulls]) => {
  const t = await withLargeBacklog();
  await t.consumer({ ack_wait: LONG, ...config });
  const client = await stoppedClient(t, `SUB out 1\r\n${pulls}`);
  await hasStarted(t).toBeGreaterThan(0);
  client.socket.resume();
  await eventually(client.payloadsRead).toBe(COUNT);
});

test.for([
  ["pull", {}, pullCommand("1000")],
  ["push", { deliver_subject: "out" }, ""],
] as const)("slow_subscriber is named for a %s client until it reads", async ([, config, pulls]) => {
  const t = await withLargeBacklog(40);
  await t.consumer({ ack_wait: LONG, ...config });
  const client = await stoppedClient(t, `SUB out 1\r\n${pulls}`);
  const why = async () => (await t.nc.request("$JS.API.CONSUMER.WHY.S.C", "", { timeout: 20_000 })).json();
  await eventually(why).toMatchObject({ status: "slow_subscriber" });
  client.socket.resume();
  await eventually(why).toMatchObject({ status: "caught_up" });
});

test("a client that has stopped reading does not hold up the others", async () => {
  const t = await withLargeBacklog(60);
  await t.consumer({ ack_wait: LONG });
  await stoppedClient(t, `SUB out 1\r\n${pullCommand("1000")}`);
  await hasStarted(t).toBeGreaterThan(0);
  const other = t.pull(1000);
  await eventually(async () => (await t.info()).num_pending).toBe(0);
  expect((await t.info()).num_waiting).toBe(2);
  await eventually(() => other.messages.length).toBeGreaterThan(10);
});
