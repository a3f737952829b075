import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { until } from "../support/server.js";
import { device, mqttServer, publish, RawDevice, VERSIONS } from "./harness.js";

test("a connection that never finishes its CONNECT is closed", async () => {
  const node = await mqttServer({ mqttConnectTimeoutMs: 100 });
  const raw = await RawDevice.open(node, 4);
  expect(await raw.send(Buffer.from([0x10, 20, 0])).closed()).toEqual([]);
  expect(node.server.mqttStats().closedFor.connectTimeout).toBe(1);
});

test.each(VERSIONS)("a silent device at level %i is closed, and its will is sent", async (version) => {
  const node = await mqttServer();
  const watcher = await RawDevice.connected(node, version, { keepalive: 0 });
  await watcher.subscribe("gone");
  const silent = await RawDevice.connected(node, version, {
    keepalive: 1,
    will: { topic: "gone", payload: "x" },
  });
  expect(await silent.closed()).toMatchObject(version === 5 ? [{ reasonCode: 0x8d }] : []);
  expect(await watcher.next()).toMatchObject({ topic: "gone" });
  expect(node.server.mqttStats().closedFor.keepAlive).toBe(1);
});

test("pings keep a connection open past its keep-alive", async () => {
  const raw = await RawDevice.connected(await mqttServer(), 4, { keepalive: 2 });
  for (let ping = 0; ping < 18; ping++) {
    expect(await raw.send({ cmd: "pingreq" }).next()).toMatchObject({ cmd: "pingresp" });
    await sleep(200);
  }
});

test("the server's keep-alive binds an MQTT 5 device that asked for none", async () => {
  const raw = await RawDevice.connected(await mqttServer({ mqttKeepAliveSecondsMax: 1 }), 5, {
    keepalive: 0,
  });
  expect(await raw.closed()).toMatchObject([{ reasonCode: 0x8d }]);
});

test("a packet over the limit is refused before its body comes", async () => {
  const node = await mqttServer({ mqttPacketBytesMax: 1000 });
  const raw = await RawDevice.connected(node, 5);
  expect(await raw.send(Buffer.from([0x30, 0xff, 0x7f])).closed()).toMatchObject([{ reasonCode: 0x95 }]);
  expect(node.server.mqttStats().closedFor.packetSize).toBe(1);
  expect(node.log.join()).toContain("max_packet_size of 1000");
});

test("a message larger than a device takes is passed over, and the next is sent", async () => {
  const node = await mqttServer();
  const properties = { maximumPacketSize: 64, receiveMaximum: 1 };
  const small = await RawDevice.connected(node, 5, { clientId: "small", properties });
  await small.subscribe("a", 1);
  const { client } = await device(node, 5);
  for (const size of [57, 56]) await client.publishAsync("a", Buffer.alloc(size), { qos: 1 });
  expect((await small.next()).payload).toHaveLength(56);
  expect(node.server.mqttStats().oversizedDeliveries).toBe(1);
});

test("a device is sent no more at once than its receive maximum", async () => {
  const node = await mqttServer();
  const raw = await RawDevice.connected(node, 5, { properties: { receiveMaximum: 2 } });
  await raw.subscribe("a", 1);
  const { client } = await device(node, 5);
  for (const text of ["1", "2", "3"]) await client.publishAsync("a", text, { qos: 1 });
  const [first] = [await raw.next(), await raw.next()];
  expect(await raw.send({ cmd: "pingreq" }).next()).toMatchObject({ cmd: "pingresp" });
  raw.send({ cmd: "puback", messageId: first.messageId, reasonCode: 0 });
  expect(String((await raw.next()).payload)).toBe("3");
});

test("a device with too many unfinished QoS 2 publishes is told so", async () => {
  const node = await mqttServer({ mqttReceiveMaximum: 2 });
  const raw = await RawDevice.connected(node, 5);
  const begin = (messageId: number) => raw.send(publish("a", "", { qos: 2, messageId })).next();
  for (const messageId of [1, 2, 2]) expect(await begin(messageId)).toMatchObject({ cmd: "pubrec" });
  await raw.send({ cmd: "pubrel", messageId: 1, reasonCode: 0 }).next();
  expect(await begin(3)).toMatchObject({ cmd: "pubrec" });
  expect(await begin(4)).toMatchObject({ cmd: "disconnect", reasonCode: 0x93 });
  expect(node.server.mqttStats().closedFor.receiveMaximum).toBe(1);
});

test.each(VERSIONS)("a connection over the limit is refused at level %i", async (version) => {
  const node = await mqttServer({ maxConnections: 1 });
  await RawDevice.connected(node, version);
  const refused = await (await RawDevice.open(node, version)).sendConnect().closed();
  expect(refused).toMatchObject([version === 5 ? { reasonCode: 0x97 } : { returnCode: 3 }]);
});

test.each(VERSIONS)("a subscription over the limit is refused at level %i", async (version) => {
  const raw = await RawDevice.connected(await mqttServer({ mqttSubscriptionsMax: 1 }), version);
  const subscriptions = ["a", "b"].map((topic) => ({ topic, qos: 1 }));
  const { granted } = await raw.send({ cmd: "subscribe", messageId: 1, subscriptions }).next();
  expect(granted).toEqual([1, version === 5 ? 0x97 : 0x80]);
});

test.each(VERSIONS)("a retained message over the limit is not acknowledged at level %i", async (version) => {
  const raw = await RawDevice.connected(await mqttServer({ mqttRetainedMessagesMax: 1 }), version);
  const retain = (topic: string) =>
    raw.send(publish(topic, "x", { qos: 1, messageId: 1, retain: true })).next();
  expect(await retain("a")).toMatchObject({ cmd: "puback" });
  expect((await retain("b"))?.reasonCode).toBe(version === 5 ? 0x97 : undefined);
  expect(raw.isClosed).toBe(version === 4);
});

test("QoS 2 can be turned off", async () => {
  const node = await mqttServer({ mqttRejectQos2Publish: true, mqttDowngradeQos2Subscribe: true });
  const raw = await RawDevice.connected(node, 5);
  expect(raw.connack.properties.maximumQoS).toBe(1);
  raw.send({ cmd: "subscribe", messageId: 1, subscriptions: [{ topic: "a", qos: 2 }] });
  expect((await raw.next()).granted).toEqual([1]);
  const last = await raw.send(publish("a", "", { qos: 2, messageId: 1 })).closed();
  expect(last).toMatchObject([{ reasonCode: 0x9b }]);
});

test("a device that never reads is dropped, while another gets every message", async () => {
  const node = await mqttServer({ writeDeadlineMs: 1500 });
  const deaf = await RawDevice.connected(node, 4);
  await deaf.subscribe("bulk", 1);
  deaf.socket.pause();
  const reader = await device(node, 4);
  await reader.client.subscribeAsync("bulk", { qos: 1 });
  const { client } = await device(node, 4);
  for (let sent = 0; sent < 64; sent++) await client.publishAsync("bulk", Buffer.alloc(400_000), { qos: 1 });
  expect(await reader.received(64)).toHaveLength(64);
  await until(() => node.server.mqttStats().connections === 2);
  expect(node.server.mqttStats().closedFor.slowConsumer).toBe(1);
});

test("/metrics counts connections, messages and each limit reached", async () => {
  const node = await mqttServer({ monitorPort: 0, mqttPacketBytesMax: 100, mqttSubscriptionsMax: 1 });
  const raw = await RawDevice.connected(node, 5);
  await raw.subscribe("a");
  await raw.send({ cmd: "subscribe", messageId: 2, subscriptions: [{ topic: "b", qos: 0 }] }).next();
  await raw.send(publish("a", "four")).next();
  await (await RawDevice.connected(node, 4)).send(publish("a", Buffer.alloc(100))).closed();
  await until(() => node.server.mqttStats().connections === 1);
  const response = await fetch(`http://127.0.0.1:${node.monitorAddress.port}/metrics`);
  expect((await response.text()).split("\n")).toEqual(
    expect.arrayContaining([
      "holdfast_mqtt_connections 1",
      "holdfast_mqtt_subscriptions 1",
      'holdfast_mqtt_payload_bytes_total{direction="out"} 4',
      'holdfast_mqtt_closed_total{reason="packet_size"} 1',
      'holdfast_mqtt_limit_reached_total{limit="subscriptions"} 1',
    ]),
  );
});
