// Subjects that a message names in its headers, and front ends that meet one another.
import { jetstreamManager } from "@nats-io/jetstream";
import { headers } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { device, publish, RawDevice } from "../mqtt/harness.js";
import { connectLine, rawClient } from "../nats/harness.js";
import * as streaming from "../stan/harness.js";
import { testAuthority } from "../support/certificates.js";
import { testClient } from "../support/server.js";
import { guardedServer, listen, MQTT, PASSWORD, signIn, user, users } from "./harness.js";

const NOT_AUTHORIZED = 0x87;
const as = (username: string) => ({ username, password: Buffer.from(PASSWORD) });

function withHeaders(subject: string, fields: Record<string, string>) {
  const lines = Object.entries(fields).map(([name, value]) => `${name}: ${value}\r\n`);
  const block = `NATS/1.0\r\n${lines.join("")}\r\n`;
  return `HPUB ${subject} ${block.length} ${block.length}\r\n${block}\r\n`;
}

async function rawUser(server: { port: number }, name: string) {
  const raw = await rawClient(server);
  await raw.exchange(connectLine({ user: name, pass: PASSWORD, headers: true }));
  return raw;
}

test("a user who is known by a certificate cannot be logged in as by name, on a port that asks for none", async () => {
  const own = await (await testAuthority()).issue({ name: "server" });
  const server = await guardedServer(`jetstream: on
    mqtt { listen: "127.0.0.1:-1", tls { ${own.config}, verify_and_map: true } }
    ${users("{ user: ann@example.com }", user("bob"))}`);
  await expect(testClient(server, { user: "ann@example.com" })).rejects.toThrow(/Authorization Violation/);
  await signIn(server, "bob");
});

test("a schedule cannot write to, or copy from, a subject that its publisher is denied", async () => {
  const denied = `permissions: { publish: { deny: jobs.secret }, subscribe: { deny: jobs.secret } }`;
  const server = await guardedServer(`${MQTT}\n${users(user("admin"), user("a", denied))}`);
  const jsm = await jetstreamManager(await signIn(server, "admin"));
  await jsm.streams.add({ name: "JOBS", subjects: ["jobs.*"], allow_msg_schedules: true });
  const raw = await rawUser(server, "a");
  const schedule = (target: string, more = {}) => ({
    "Nats-Schedule": "@every 1h",
    "Nats-Schedule-Target": target,
    ...more,
  });
  expect(await raw.exchange(withHeaders("jobs.plan", schedule("jobs.open")))).toBe("");
  expect(await raw.exchange(withHeaders("jobs.plan", schedule("jobs.secret")))).toBe(
    `-ERR 'Permissions Violation for Publish to "jobs.secret"'\r\n`,
  );
  const copying = schedule("jobs.open", { "Nats-Schedule-Source": "jobs.secret" });
  expect(await raw.exchange(withHeaders("jobs.plan", copying))).toContain("Permissions Violation");

  const properties = { userProperties: schedule("jobs.secret") };
  const mqtt = await RawDevice.connected(server, 5, as("a"));
  mqtt.send(publish("jobs/plan", "", { qos: 1, messageId: 1, properties }));
  expect(await mqtt.next()).toMatchObject({ cmd: "puback", reasonCode: NOT_AUTHORIZED });
  const will = { topic: "jobs/plan", payload: Buffer.from(""), properties };
  const leaver = (await RawDevice.open(server, 5)).sendConnect({ ...as("a"), will });
  expect(await leaver.next()).toMatchObject({ cmd: "connack", reasonCode: NOT_AUTHORIZED });
  expect((await jsm.streams.info("JOBS")).state.last_seq).toBe(1);
});

const STREAMER = `permissions: {
  publish: ["open", "ask", "alias.>", "_STAN.>"], subscribe: ["open", "ask", "_STAN.acks.>", "_INBOX.>"]
  allow_responses: true
}`;
const streamingServer = () =>
  guardedServer(`${MQTT}\nstreaming {}\nmappings { "alias.>": "_STAN.channel.>" }
    ${users(user("admin"), user("a", STREAMER))}`);

test("a device cannot write to a denied channel by the subjects behind it", async () => {
  const server = await streamingServer();
  const raw = await RawDevice.connected(server, 5, as("a"));
  for (const topic of ["_STAN/channel/secret", "_STAN/pub/test-cluster/secret", "alias/secret"]) {
    raw.send(publish(topic, "", { qos: 1, messageId: 1 }));
    expect(await raw.next()).toMatchObject({ cmd: "puback", reasonCode: NOT_AUTHORIZED });
  }
  const will = { topic: "_STAN/channel/secret", payload: Buffer.from("") };
  const leaver = (await RawDevice.open(server, 5)).sendConnect({ ...as("a"), will });
  expect(await leaver.next()).toMatchObject({ cmd: "connack", reasonCode: NOT_AUTHORIZED });
});

test.each([
  ["a trace", withHeaders("open", { "Nats-Trace-Dest": "_STAN.channel.secret" })],
  ["a mapping", "PUB alias.secret 0\r\n\r\n"],
  ["a reply subject", "PUB ask _STAN.channel.secret 0\r\n\r\n"],
])("nor can a NATS client, by %s", async (_, operation) => {
  const raw = await rawUser(await streamingServer(), "a");
  expect(await raw.exchange(operation)).toContain("Permissions Violation");
});

test("a wildcard over the inboxes does not overhear a denied channel", async () => {
  const server = await streamingServer();
  const listener = await signIn(server, "a");
  const payloads: string[] = [];
  listener.subscribe("_INBOX.>", { callback: (_, message) => void payloads.push(message.string()) });
  await listener.flush();
  const admin = await streaming.open(server, "admin", { user: "admin", pass: PASSWORD });
  for (const channel of ["secret", "open"]) {
    const subscription = await streaming.subscribe(admin, channel);
    await streaming.publish(admin, channel);
    await subscription.received(1);
  }
  await listener.flush();
  expect(payloads.join()).toContain("open");
  expect(payloads.join()).not.toContain("secret");
});

test("a NATS client cannot give a device a response topic in the API", async () => {
  const server = await guardedServer(MQTT);
  const { client, received } = await device(server, 5);
  await client.subscribeAsync("ask");
  const nc = await testClient(server);
  for (const topic of ["$JS/API/STREAM/DELETE/JOBS", "answer"]) {
    const fields = headers();
    fields.set("Nmqtt-Response-Topic", topic);
    nc.publish("ask", "", { headers: fields });
  }
  const topics = (await received(2)).map(({ properties }) => properties?.responseTopic);
  expect(topics).toEqual([undefined, "answer"]);
});

test("a device cannot have a responder acknowledge a consumer's message", async () => {
  const raw = await RawDevice.connected(await guardedServer(MQTT), 5);
  const properties = { responseTopic: "$JS/ACK/JOBS/work/1/1/1/1/0" };
  raw.send(publish("ask", "", { qos: 1, messageId: 1, properties }));
  expect(await raw.next()).toMatchObject({ cmd: "puback", reasonCode: NOT_AUTHORIZED });
});

test("a request from another account cannot choose where its answer goes in the service's", async () => {
  const server = await guardedServer(`accounts {
    A: { users: [${user("a")}], imports: [{ service: { account: B, subject: ask } }] }
    B: { users: [${user("b")}], exports: [{ service: ask }] }
  }`);
  const b = await signIn(server, "b");
  b.subscribe("ask", { callback: (_, message) => void message.respond() });
  const inB = await listen(b, "$JS.>");
  const a = await signIn(server, "a");
  a.publish("ask", "", { reply: "$JS.FC.JOBS.work.chosen" });
  await a.request("ask");
  await b.flush();
  expect(inB).toEqual([]);
});
