import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import mqtt from "mqtt";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { runExecutable, spawnServer, temporaryFolder, testServer } from "../support/server.js";
import { device, lasting, mqttCluster, mqttServer, RawDevice } from "./harness.js";

function configFile(text: string) {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, text);
  return path;
}
const read = (text: string) => readConfigFile(configFile(text), {});

test("the mqtt block takes nats-server's keys and the limits", () => {
  const { options, warnings } = read(`mqtt {
    listen: 127.0.0.1:1883, ack_wait: 5s, max_ack_pending: 100, stream_replicas: 3
    consumer_replicas: 1, consumer_memory_storage: true
    max_keepalive: 1m, max_packet_size: 64KB, max_queued_messages: 10
  }`);
  expect(warnings).toEqual([]);
  expect(options).toMatchObject({
    mqttHost: "127.0.0.1",
    mqttPort: 1883,
    mqttAckWaitMs: 5000,
    mqttInFlightMax: 100,
    mqttReplicas: 3,
    mqttKeepAliveSecondsMax: 60,
    mqttPacketBytesMax: 65_536,
    mqttQueuedMessagesMax: 10,
  });
});

test.each([
  ["authorization { users: [{ user: a }] }", /does not implement users/],
  ["max_ack_pending: 65536", /from 0 to 65535/],
  ["max_packet_size: 2MB", /at most max_payload/],
  ["max_keepalive: 500ms", /whole seconds/],
  ["prot: 1883", /unknown field "prot"/],
])("mqtt { %s } is refused", (line, error) => {
  expect(() => read(`mqtt { ${line} }`)).toThrow(error);
});

test("MQTT without JetStream is refused", async () => {
  const { code, stderr } = await runExecutable(["-t", "-c", configFile("mqtt { port: 1883 }")]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("MQTT keeps its sessions")]);
  await expect(testServer({ mqttPort: 0, jetstream: false })).rejects.toThrow(/needs jetstream/);
});

test("the flag serves MQTT on the server's own host, and the ports file says where", async () => {
  const folder = temporaryFolder();
  const { child, stop } = await spawnServer(["--mqtt_port", "-1", "--ports_file_dir", folder]);
  const [url] = JSON.parse(readFileSync(join(folder, `holdfast_${child.pid}.ports`), "utf8")).mqtt;
  const client = await mqtt.connectAsync(url, { reconnectPeriod: 0 });
  await client.publishAsync("a", "b", { qos: 2 });
  expect(await stop()).toBe(0);
  client.end(true);
});

test("an embedded server serves MQTT only if asked, and says on which port", async () => {
  expect((await testServer()).mqttUrl).toBeUndefined();
  const { mqttUrl, mqttPort } = await testServer({ mqttPort: 0 });
  expect(mqttUrl).toBe(`mqtt://127.0.0.1:${mqttPort}`);
  await (await mqtt.connectAsync(mqttUrl)).endAsync();
  await expect(testServer({ mqttPort })).rejects.toMatchObject({ code: "EADDRINUSE" });
});

test("a server that stops says why, and has the session when it starts again", async () => {
  const before = await mqttServer();
  const raw = await RawDevice.connected(before, 5, lasting(5, "meter"));
  await raw.subscribe("a", 1);
  await before.close();
  expect(await raw.closed()).toMatchObject([{ cmd: "disconnect", reasonCode: 0x8b }]);
  const after = await mqttServer({ storeDir: before.storeDir });
  expect((await device(after, 5, lasting(5, "meter"))).connack.sessionPresent).toBe(true);
});

test("in lame duck mode devices are served through the grace period, and then eased off", async () => {
  const node = await mqttServer({ lameDuckGracePeriodMs: 1000, lameDuckDurationMs: 1100 });
  const raws = [await RawDevice.connected(node, 5), await RawDevice.connected(node, 5)];
  const stopped = node.server.lameDuck();
  expect(await raws[0].send({ cmd: "pingreq" }).next()).toMatchObject({ cmd: "pingresp" });
  await expect(RawDevice.open(node, 5)).rejects.toMatchObject({ code: "ECONNREFUSED" });
  await stopped;
  for (const raw of raws) expect(await raw.closed()).toMatchObject([{ reasonCode: 0x8b }]);
});

test("devices on other nodes stay connected and miss nothing while each node restarts", async () => {
  const cluster = await mqttCluster();
  for (const node of cluster.nodes) {
    const [a, b] = cluster.except(node.name);
    const [sender, receiver] = [await device(a, 5), await device(b, 4)];
    await receiver.client.subscribeAsync(node.name, { qos: 2 });
    const sent: string[] = [];
    const state = { restarted: false };
    const restart = node.restart().finally(() => (state.restarted = true));
    while (!state.restarted)
      await sender.client.publishAsync(node.name, `${sent.push(`${sent.length + 1}`)}`, { qos: 2 });
    await restart;
    expect(await receiver.texts(sent.length)).toEqual(sent);
    await cluster.healthy();
  }
});
