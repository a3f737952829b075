import { headers } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { jetstreamClient, testClient, until } from "../support/server.js";
import { device, lasting, mqttCluster, mqttServer, VERSIONS } from "./harness.js";

const QOS = [0, 1, 2] as const;
const numbers = (count: number) => Array.from({ length: count }, (_, index) => String(index));

/** QoS 0 does not wait for a subscription to reach other nodes. Once a later one has, so has every earlier one. */
async function interestCrosses(from, to) {
  let isHeard = false;
  (await testClient(from)).subscribe("probe", { callback: () => void (isHeard = true) });
  const sender = await testClient(to);
  await until(() => (sender.publish("probe"), isHeard));
}

/** Three places to connect to. */
const deployments = {
  "one server": async () => Array(3).fill(await mqttServer()),
  "three nodes": async () => (await mqttCluster()).nodes,
};

describe.each(Object.entries(deployments))("on %s", (_, deploy) => {
  describe.each(VERSIONS)("at protocol level %i", (version) => {
    test("messages arrive once and in order at each QoS", async () => {
      const [a, b] = await deploy();
      const sender = await device(a, version);
      for (const qos of QOS) {
        const receiver = await device(b, version);
        await receiver.client.subscribeAsync(`q${qos}/+`, { qos: 2 });
        if (qos === 0) await interestCrosses(b, a);
        await Promise.all(numbers(300).map((text) => sender.client.publishAsync(`q${qos}/x`, text, { qos })));
        expect(await receiver.texts(300)).toEqual(numbers(300));
        expect(new Set(receiver.messages.map((message) => message.qos))).toEqual(new Set([qos]));
      }
    });

    test("a device finds its subscription, its queue and a retained message wherever it returns", async () => {
      const [a, b, c] = await deploy();
      const first = await device(a, version, lasting(version, "roamer"));
      await first.client.subscribeAsync("mail/#", { qos: 2 });
      await first.client.endAsync();
      const { client } = await device(b, version);
      await client.publishAsync("mail", "parent", { qos: 1 });
      await client.publishAsync("mail/a/b", "child", { qos: 2 });
      await client.publishAsync("state", "kept", { qos: 1, retain: true });

      const second = await device(c, version, lasting(version, "roamer"));
      expect(second.connack.sessionPresent).toBe(true);
      expect(await second.texts(2)).toEqual(["parent", "child"]);
      await second.client.subscribeAsync("state");
      expect((await second.received(3))[2]).toMatchObject({ text: "kept", retain: true });
    });

    test("a client id is taken over, and a lost connection's will is sent", async () => {
      const [a, b, c] = await deploy();
      const watcher = await device(c, version);
      await watcher.client.subscribeAsync("gone", { qos: 1 });
      const old = await device(a, version, { clientId: "twin" });
      const reasons = [];
      old.client.on("disconnect", ({ reasonCode }) => reasons.push(reasonCode));
      const will = { topic: "gone", payload: Buffer.from("twin"), qos: 1 };
      const usurper = await device(b, version, { clientId: "twin", will });
      await until(() => !old.client.connected);
      expect(reasons).toEqual(version === 5 ? [0x8e] : []);
      usurper.client.stream.destroy();
      expect(await watcher.texts(1)).toEqual(["twin"]);
    });

    test("messages cross to NATS and back, and a stream stores each publish once", async () => {
      const [a, b, c] = await deploy();
      const { jsm } = await jetstreamClient(c);
      await jsm.streams.add({ name: "UP", subjects: ["up.>"] });
      const nc = await testClient(a);
      const heard = [];
      nc.subscribe("up.>", { queue: "backend", callback: (_error, message) => void heard.push(message) });
      await nc.flush();
      const { client, messages } = await device(a, version);
      for (const qos of QOS) await client.publishAsync("up/v1.2//x", String(qos), { qos });
      await until(() => heard.length >= 3);
      expect(heard.map((each) => [each.subject, each.string(), each.headers.get("Nmqtt-Pub")])).toEqual(
        QOS.map((qos) => ["up.v1//2./.x", String(qos), String(qos)]),
      );
      await until(async () => (await jsm.streams.info("UP")).state.messages >= 3);
      expect((await jsm.streams.info("UP")).state.messages).toBe(3);

      await client.subscribeAsync("down/#");
      const backend = await testClient(b);
      // Interest takes a moment to reach another node, and core NATS does not wait for it.
      await until(() => (backend.publish("down.v1//2", "order"), messages.length > 0));
      expect(messages[0]).toMatchObject({ topic: "down/v1.2", text: "order", qos: 0 });
    });
  });

  test("MQTT 5 properties reach subscribers, and user properties are NATS headers both ways", async () => {
    const [a, b] = await deploy();
    const nc = await testClient(a);
    const fromDevice = nc.subscribe("ask", { max: 1 });
    await nc.flush();
    const [receiver, older] = [await device(a, 5), await device(b, 4)];
    await receiver.client.subscribeAsync("ask", { qos: 1, properties: { subscriptionIdentifier: 300 } });
    await older.client.subscribeAsync("ask", { qos: 1 });
    const properties = {
      payloadFormatIndicator: true,
      contentType: "text/plain",
      responseTopic: "answer/1",
      correlationData: Buffer.from([0, 255]),
      userProperties: { Site: "oslo" },
    };
    await (await device(a, 5)).client.publishAsync("ask", "?", { qos: 1, properties });
    expect((await receiver.received(1))[0].properties).toEqual({
      ...properties,
      subscriptionIdentifier: 300,
    });
    expect(await older.texts(1)).toEqual(["?"]);
    for await (const message of fromDevice) expect(message.headers.get("Site")).toBe("oslo");

    const sent = headers();
    sent.set("Trace", "abc");
    nc.publish("ask", "!", { headers: sent });
    expect((await receiver.received(2))[1].properties.userProperties).toEqual({ Trace: "abc" });
  });

  test("a shared subscription gives each message to one member", async () => {
    const [a, b, c] = await deploy();
    const members = [await device(a, 5), await device(b, 5)];
    for (const { client } of members) await client.subscribeAsync("$share/pool/jobs", { qos: 1 });
    const { client } = await device(c, 5);
    for (const text of numbers(40)) await client.publishAsync("jobs", text, { qos: 1 });
    const all = () => members.flatMap(({ messages }) => messages.map(({ text }) => text));
    await until(() => all().length >= 40);
    expect(all().sort((x, y) => x - y)).toEqual(numbers(40));
    expect(members.every(({ messages }) => messages.length > 0)).toBe(true);
  });
});
