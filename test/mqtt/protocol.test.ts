import { generate } from "mqtt-packet";
import { describe, expect, test } from "vitest";
import { mqttServer, packet, publish, RawDevice, VERSIONS } from "./harness.js";

const KEEP_ALIVE = [0, 60];
const ID = [0, 1];

describe.each(VERSIONS)("at protocol level %i", (version) => {
  const none = version === 5 ? [0] : [];

  test("each bad packet closes its own connection, with a reason in MQTT 5, and no other", async () => {
    const node = await mqttServer();
    const bystander = await RawDevice.connected(node, version);
    await bystander.subscribe("#");
    const cases: [string, Buffer, number][] = [
      ["a reserved type", packet(0x00), 0x82],
      ["a server's packet", packet(0xd0), 0x82],
      ["AUTH", packet(0xf0), 0x82],
      ["a second CONNECT", packet(0x10, "MQTT", [version, 2], KEEP_ALIVE, none, "a"), 0x82],
      ["a length of five bytes", Buffer.from([0x30, 255, 255, 255, 255, 1]), 0x81],
      ["QoS 3", packet(0x36, "a", ID, none), 0x81],
      ["DUP at QoS 0", packet(0x38, "a", none), 0x81],
      ["packet id 0", packet(0x32, "a", [0, 0], none), 0x82],
      ["an empty topic", packet(0x30, "", none), 0x82],
      ["a wildcard in a topic", packet(0x30, "a/+", none), 0x90],
      ["a null in a topic", packet(0x30, "a\0", none), 0x81],
      ["a surrogate in a topic", packet(0x30, [0, 3, 0xed, 0xa0, 0x80], none), 0x81],
      ["a topic that is cut short", packet(0x30, [0, 9, 97]), 0x81],
      ["PUBREL without its flag", packet(0x60, ID), 0x81],
      ["a short PUBACK", packet(0x40, [1]), 0x81],
      ["SUBSCRIBE without its flag", packet(0x80, ID, none, "a", [0]), 0x81],
      ["SUBSCRIBE to nothing", packet(0x82, ID, none), 0x82],
      ["SUBSCRIBE at QoS 3", packet(0x82, ID, none, "a", [3]), 0x81],
      ["SUBSCRIBE with reserved bits", packet(0x82, ID, none, "a", [0x40]), 0x81],
      ["SUBSCRIBE with Retain Handling 3", packet(0x82, ID, none, "a", [0x30]), 0x81],
      ["DISCONNECT with CONNACK's reason", packet(0xe0, [0x88]), 0x81],
      ["a bad filter", packet(0x82, ID, none, "a/#/b", [0]), 0x8f],
      ["UNSUBSCRIBE from nothing", packet(0xa2, ID, none), 0x82],
      ["PINGREQ with a body", packet(0xc0, [0]), 0x81],
    ];
    for (const [name, bytes, reasonCode] of cases) {
      const raw = await RawDevice.connected(node, version);
      const last = await raw.send(bytes, publish("after", name)).closed();
      expect(last, name).toMatchObject(version === 5 ? [{ cmd: "disconnect", reasonCode }] : []);
    }
    expect(await bystander.send(publish("still", "here")).next()).toMatchObject({ topic: "still" });
    expect(node.server.mqttStats().closedFor.protocol).toBe(cases.length);
  });

  test("a bad CONNECT is refused", async () => {
    const node = await mqttServer();
    const start = (flags: number) => ["MQTT", [version, flags], KEEP_ALIVE, none];
    const cases: [string, Buffer, number][] = [
      ["the reserved flag", packet(0x10, ...start(3), "a"), 0x81],
      ["a will's QoS without a will", packet(0x10, ...start(0x0a), "a"), 0x81],
      ["a will's retain flag without a will", packet(0x10, ...start(0x22), "a"), 0x81],
      ["a will at QoS 3", packet(0x10, ...start(0x1e), "a", none, "t", "p"), 0x81],
      ["a wildcard in a will", packet(0x10, ...start(6), "a", none, "#", "p"), 0x90],
      ["trailing bytes", packet(0x10, ...start(2), "a", [0]), 0x81],
      ["an id that is not UTF-8", packet(0x10, ...start(2), [0, 1, 0xff]), 0x81],
    ];
    for (const [name, bytes, reasonCode] of cases) {
      const last = await (await RawDevice.open(node, version)).send(bytes).closed();
      expect(last, name).toMatchObject(version === 5 ? [{ cmd: "connack", reasonCode }] : []);
    }
    const long = (await RawDevice.open(node, version)).sendConnect({ clientId: "x".repeat(1025) });
    expect(await long.closed()).toMatchObject([version === 5 ? { reasonCode: 0x85 } : { returnCode: 2 }]);
  });

  test("packets sent behind CONNECT are answered, after CONNACK", async () => {
    const raw = await RawDevice.open(await mqttServer(), version);
    raw.sendConnect().send({ cmd: "pingreq" }, publish("a", "b", { qos: 1, messageId: 7 }));
    const answers = [await raw.next(), await raw.next(), await raw.next()];
    expect(answers.map(({ cmd }) => cmd)).toEqual(["connack", "pingresp", "puback"]);
  });

  test("a topic keeps its byte order mark and its replacement character", async () => {
    const raw = await RawDevice.connected(await mqttServer(), version);
    await raw.subscribe("#");
    expect(await raw.send(publish("\uFEFFa/\uFFFD", "")).next()).toMatchObject({ topic: "\uFEFFa/\uFFFD" });
  });

  test("a repeated QoS 2 publish is delivered once", async () => {
    const node = await mqttServer();
    const [sender, receiver] = [await RawDevice.connected(node, version), await RawDevice.connected(node, 4)];
    await receiver.subscribe("a");
    const once = publish("a", "once", { qos: 2, messageId: 9 });
    sender.send(once, { ...once, dup: true }, { cmd: "pubrel", messageId: 9, reasonCode: 0 });
    const answers = [await sender.next(), await sender.next(), await sender.next()];
    expect(answers.map(({ cmd }) => cmd)).toEqual(["pubrec", "pubrec", "pubcomp"]);
    sender.send(publish("a", "end", { qos: 1, messageId: 9 }));
    expect([await receiver.next(), await receiver.next()].map((p) => String(p.payload))).toEqual([
      "once",
      "end",
    ]);
  });
});

test.each([
  ["MQTT 3.1", packet(0x10, "MQIsdp", [3, 2], KEEP_ALIVE, "a"), [{ returnCode: 1 }]],
  ["level 6", packet(0x10, "MQTT", [6, 2], KEEP_ALIVE, "a"), [{ returnCode: 1 }]],
  ["a lasting session with no id", packet(0x10, "MQTT", [4, 0], KEEP_ALIVE, ""), [{ returnCode: 2 }]],
  ["a password with no user", packet(0x10, "MQTT", [4, 0x42], KEEP_ALIVE, "a", "secret"), []],
  ["another protocol's name", packet(0x10, "AMQP", [4, 2], KEEP_ALIVE, "a"), []],
  ["HTTP", Buffer.from("GET / HTTP/1.1\r\n"), []],
  ["PINGREQ before CONNECT", packet(0xc0), []],
])("%s is turned away", async (_, bytes, answers) => {
  const raw = await RawDevice.open(await mqttServer(), 4);
  expect(await raw.send(bytes).closed()).toMatchObject(answers);
});

describe("in MQTT 5", () => {
  test("each bad property or option ends the connection with its reason", async () => {
    const node = await mqttServer();
    const cases: [string, Buffer, number][] = [
      ["an unknown property", packet(0x30, "a", [2, 0x7f, 0]), 0x81],
      ["another packet's property", packet(0x30, "a", [3, 0x21, 0, 1]), 0x81],
      ["a repeated property", packet(0x30, "a", [4, 1, 0, 1, 0]), 0x82],
      ["properties past the end", packet(0x30, "a", [9, 1, 0]), 0x81],
      ["a payload format of 2", packet(0x30, "a", [2, 1, 2]), 0x82],
      ["a subscription id from a client", packet(0x30, "a", [2, 0x0b, 1]), 0x82],
      ["a wildcard in a response topic", packet(0x30, "a", [4, 8], "#"), 0x90],
      ["alias 0", packet(0x30, "a", [3, 0x23, 0, 0]), 0x94],
      ["an alias over the limit", packet(0x30, "a", [3, 0x23, 0, 65]), 0x94],
      ["an alias never set", packet(0x30, "", [3, 0x23, 0, 1]), 0x82],
      ["subscription id 0", packet(0x82, ID, [2, 0x0b, 0], "a", [0]), 0x82],
      ["No Local when shared", packet(0x82, ID, [0], "$share/g/a", [4]), 0x82],
      ["a PUBACK with no such reason", packet(0x40, ID, [0x05]), 0x82],
      ["an expiry that CONNECT did not have", packet(0xe0, [0, 5, 0x11, 0, 0, 0, 9]), 0x82],
    ];
    for (const [name, bytes, reasonCode] of cases) {
      const last = await (await RawDevice.connected(node, 5)).send(bytes).closed();
      expect(last, name).toMatchObject([{ cmd: "disconnect", reasonCode }]);
    }
  });

  test("enhanced authentication is refused by name", async () => {
    const raw = await RawDevice.open(await mqttServer(), 5);
    const [connack] = await raw.sendConnect({ properties: { authenticationMethod: "SCRAM" } }).closed();
    expect(connack).toMatchObject({
      reasonCode: 0x8c,
      properties: { reasonString: expect.stringContaining("SCRAM") },
    });
  });

  test("CONNACK states the limits, an assigned id, and a keep-alive only if it is shorter", async () => {
    const node = await mqttServer({ mqttKeepAliveSecondsMax: 60, mqttPacketBytesMax: 4096 });
    expect((await RawDevice.connected(node, 5, { keepalive: 120 })).connack.properties).toEqual({
      receiveMaximum: 16_384,
      maximumPacketSize: 4096,
      topicAliasMaximum: 64,
      serverKeepAlive: 60,
      assignedClientIdentifier: expect.stringMatching(/^[\dA-Za-z]{23}$/),
    });
    const { connack } = await RawDevice.connected(node, 5, { keepalive: 30, clientId: "a" });
    expect(Object.keys(connack.properties)).toHaveLength(3);
  });

  test("aliases work both ways, and only as many as the device takes", async () => {
    const raw = await RawDevice.connected(await mqttServer(), 5, { properties: { topicAliasMaximum: 1 } });
    await raw.subscribe("#");
    const aliased = (topic: string) => publish(topic, "", { properties: { topicAlias: 3 } });
    raw.send(aliased("a"), aliased(""), aliased("b"), aliased(""));
    const seen = [await raw.next(), await raw.next(), await raw.next(), await raw.next()];
    expect(seen.map(({ topic, properties }) => `${topic}:${properties?.topicAlias ?? ""}`)).toEqual([
      "a:1",
      ":1",
      "b:",
      "b:",
    ]);
  });

  test("a device whose aliases would fill the server is closed, and their memory is free again", async () => {
    const node = await mqttServer({ memoryLimitBytes: 128 * 1024 * 1024 });
    const withAliases = async () => {
      const raw = await RawDevice.connected(node, 5);
      for (let topicAlias = 1; topicAlias <= 64; topicAlias++)
        raw.send(publish("a".repeat(60_000), "", { properties: { topicAlias } }));
      return raw.send({ cmd: "pingreq" });
    };
    const first = await withAliases();
    expect((await first.next()).cmd).toBe("pingresp");
    expect(await (await withAliases()).next()).toMatchObject({ cmd: "disconnect", reasonCode: 0x97 });
    await first.send({ cmd: "disconnect" }).closed();
    expect((await (await withAliases()).next()).cmd).toBe("pingresp");
  });

  test("user properties keep their order, their repeats and their empty values", async () => {
    const raw = await RawDevice.connected(await mqttServer(), 5);
    await raw.subscribe("a");
    const sent = packet(0x30, "a", [20], [0x26], "b", "", [0x26], "1", "x", [0x26], "b", "y");
    await raw.send(sent).next();
    expect(raw.bytes.subarray(-sent.length)).toEqual(sent);
  });

  test("a DISCONNECT with a reason sends the will, and a normal one does not", async () => {
    const node = await mqttServer();
    const watcher = await RawDevice.connected(node, 5);
    await watcher.subscribe("gone");
    for (const reasonCode of [0, 4]) {
      const will = { topic: "gone", payload: String(reasonCode) };
      await (await RawDevice.connected(node, 5, { will })).send({ cmd: "disconnect", reasonCode }).closed();
    }
    expect(String((await watcher.next()).payload)).toBe("4");
  });
});

test("no input, however mangled, makes the server fail", async () => {
  const node = await mqttServer();
  const properties = { userProperties: { a: "b" } };
  const valid = Buffer.concat(
    [
      {
        cmd: "connect",
        protocolVersion: 5,
        clientId: "c",
        properties: { ...properties, topicAliasMaximum: 2 },
        will: { topic: "w", payload: "x", properties },
      },
      { cmd: "subscribe", messageId: 1, properties, subscriptions: [{ topic: "a/+", qos: 2 }] },
      publish("a/b", "x", { qos: 2, messageId: 2, properties: { ...properties, topicAlias: 1 } }),
      { cmd: "pubrel", messageId: 2, reasonCode: 0, properties },
      { cmd: "unsubscribe", messageId: 3, unsubscriptions: ["a/+"] },
      { cmd: "disconnect", reasonCode: 4, properties },
    ].map((each) => generate(each, { protocolVersion: 5 })),
  );
  for (const mask of [0x01, 0x08, 0x80, 0xff]) {
    const mangle = async (_, at: number) => {
      const raw = await RawDevice.open(node, 5);
      raw.socket
        .removeAllListeners("data")
        .resume()
        .end(valid.with(at, valid[at] ^ mask));
      await raw.closed();
    };
    await Promise.all([...valid].map(mangle));
  }
  expect(node.log.filter((line) => line.includes("handling its input failed"))).toEqual([]);
  await RawDevice.connected(node, 5);
});
