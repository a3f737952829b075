import { describe, expect, test } from "vitest";
import { device, lasting, publish, RawDevice, VERSIONS } from "../mqtt/harness.js";
import { until } from "../support/server.js";
import { guardedServer, HASH, listen, MQTT, PASSWORD, signIn, user, users } from "./harness.js";

const as = (username: string) => ({ username, password: Buffer.from(PASSWORD) });
const THING = `permissions: { publish: { deny: "secret.>" }, subscribe: { deny: "secret.>" } }`;
const CONFIG = `${MQTT}\n${users(user("admin"), user("thing", THING), `{ user: hashed, password: "${HASH}" }`)}`;
const will = (topic: string) => ({ topic, payload: Buffer.from("gone"), qos: 1, retain: false });

describe.each(VERSIONS)("at level %i", (version) => {
  test("a refusal has the protocol's code, and does not say which part was wrong", async () => {
    const server = await guardedServer(CONFIG);
    for (const fields of [{}, as("nobody"), { ...as("hashed"), password: Buffer.from("no") }]) {
      const raw = (await RawDevice.open(server, version)).sendConnect(fields).send(publish("a", ""));
      const v5 = { reasonCode: 0x87, properties: { reasonString: "Authorization Violation" } };
      expect(await raw.closed()).toMatchObject([
        { cmd: "connack", ...(version === 5 ? v5 : { returnCode: 5 }) },
      ]);
    }
    expect(server.log.join("\n")).not.toContain(PASSWORD);
  });

  test("packets behind a CONNECT wait for bcrypt, and SUBACK answers for each filter", async () => {
    const server = await guardedServer(CONFIG.replace(`"${HASH}"`, `"${HASH}", ${THING}`));
    const raw = await RawDevice.open(server, version);
    const subscriptions = ["secret/a", "a", "secret/#", "b"].map((topic) => ({ topic, qos: 1 }));
    raw.sendConnect(as("hashed")).send({ cmd: "subscribe", messageId: 1, subscriptions }, publish("b", "hi"));
    const failure = version === 5 ? 0x87 : 0x80;
    expect(await raw.next()).toMatchObject({ cmd: "connack" });
    expect(await raw.next()).toMatchObject({ cmd: "suback", granted: [failure, 1, failure, 1] });
    expect(await raw.next()).toMatchObject({ cmd: "publish", topic: "b" });
  });

  test("a denied message is not retained, and one that is retained is not shown", async () => {
    const server = await guardedServer(CONFIG);
    const [admin, thing] = [
      await device(server, version, as("admin")),
      await device(server, version, as("thing")),
    ];
    await admin.client.publishAsync("secret/plan", "admin's", { qos: 1, retain: true });
    await thing.client.publishAsync("secret/plan", "forged", { retain: true });
    await thing.client.publishAsync("z", "public", { qos: 1, retain: true });
    await thing.client.subscribeAsync("#", { qos: 1 });
    await thing.client.publishAsync("z", "live", { qos: 1 });
    expect(await thing.texts(2)).toEqual(["public", "live"]);
    await admin.client.subscribeAsync("secret/#");
    expect(await admin.texts(1)).toEqual(["admin's"]);
  });

  test("a session that another user resumes gives up its denied messages and subscriptions", async () => {
    const server = await guardedServer(CONFIG);
    const owner = await device(server, version, { ...as("admin"), ...lasting(version, "id") });
    await owner.client.subscribeAsync(["secret/a", "open"], { qos: 1 });
    await owner.client.endAsync();
    const admin = await device(server, version, as("admin"));
    for (const topic of ["secret/a", "open"]) await admin.client.publishAsync(topic, topic, { qos: 1 });
    const heir = await device(server, version, { ...as("thing"), ...lasting(version, "id") });
    expect(await heir.texts(1)).toEqual(["open"]);
    await until(() => server.server.sessionStats()?.subscriptions === 1);
  });
});

test("MQTT 5 is told of a refused publish in its turn, and goes on", async () => {
  const raw = await RawDevice.connected(await guardedServer(CONFIG), 5, as("thing"));
  const properties = { responseTopic: "$JS/API/STREAM/PURGE/A" };
  raw.send(
    publish("a", "", { qos: 1, messageId: 1 }),
    publish("secret/a", "", { qos: 2, messageId: 2 }),
    publish("a", "", { qos: 1, messageId: 3, properties }),
    publish("a", "", { qos: 1, messageId: 4 }),
  );
  await until(() => raw.packets.length === 4);
  expect(raw.packets.map(({ cmd, messageId, reasonCode }) => [cmd, messageId, reasonCode])).toEqual([
    ["puback", 1, 0],
    ["pubrec", 2, 0x87],
    ["puback", 3, 0x87],
    ["puback", 4, 0],
  ]);
});

test("a denied will refuses an MQTT 5 device, and is never sent for an MQTT 3.1.1 one", async () => {
  const server = await guardedServer(CONFIG);
  const heard = await listen(await signIn(server, "admin"), ">");
  const refused = (await RawDevice.open(server, 5)).sendConnect({ ...as("thing"), will: will("secret/a") });
  expect(await refused.closed()).toMatchObject([{ cmd: "connack", reasonCode: 0x87 }]);
  (await RawDevice.connected(server, 4, { ...as("thing"), will: will("secret/b") })).socket.destroy();
  await until(() => server.server.mqttStats()?.connections === 0);
  (await RawDevice.connected(server, 4, { ...as("thing"), will: will("open") })).socket.destroy();
  await until(() => heard.includes("open"));
  expect(heard.filter((subject) => !subject.startsWith("$"))).toEqual(["open"]);
});

test("a shared subscription that spans a denied subject is refused, as it would swallow the group's", async () => {
  const raw = await RawDevice.connected(await guardedServer(CONFIG), 5, as("thing"));
  const subscriptions = ["$share/g/+/a", "$share/g/open/a"].map((topic) => ({ topic, qos: 1 }));
  expect(await raw.send({ cmd: "subscribe", messageId: 1, subscriptions }).next()).toMatchObject({
    granted: [0x87, 1],
  });
});

test("a CONNECT may not run on before a login", async () => {
  const server = await guardedServer(CONFIG);
  const raw = await RawDevice.open(server, 4);
  raw.send(Buffer.from([0x10, 0x80, 0x80, 0x20]), Buffer.alloc(200_000));
  await raw.closed();
  expect(server.log.join("\n")).toContain("bytes that may come before a login");
});

test("each account has its own sessions and retained messages", async () => {
  const account = (name: string) => `${name}: { jetstream: on, users: [${user(name)}] }`;
  const server = await guardedServer(`${MQTT}\naccounts { ${account("a")}, ${account("b")} }`);
  const a = await device(server, 4, { ...as("a"), ...lasting(4, "same") });
  await a.client.publishAsync("t", "a's", { qos: 1, retain: true });
  const b = await device(server, 4, { ...as("b"), ...lasting(4, "same") });
  expect(b.connack).toMatchObject({ sessionPresent: false });
  await b.client.subscribeAsync("t", { qos: 1 });
  await a.client.publishAsync("t", "a's again", { qos: 1 });
  await b.client.publishAsync("t", "b's", { qos: 1 });
  expect(await b.texts(1)).toEqual(["b's"]);
});
