// A run of QoS 0 messages on one topic is matched once, which must not show.
import { describe, expect, test } from "vitest";
import { mqttServer, publish, RawDevice, VERSIONS } from "./harness.js";

/** The payloads that came before the answer to a ping. */
async function heard(raw: RawDevice) {
  const payloads: string[] = [];
  raw.send({ cmd: "pingreq" });
  for (let packet; (packet = await raw.next()).cmd !== "pingresp";) payloads.push(String(packet.payload));
  return payloads;
}

const say = (raw: RawDevice, ...texts: string[]) =>
  heard(raw.send(...texts.map((text) => publish("run/a", text))));

describe.each(VERSIONS)("at protocol level %i", (version) => {
  test.each(["run/a", "run/+"])(
    "a subscriber to %s gets a run from when it joins until it leaves",
    async (filter) => {
      const node = await mqttServer();
      const connect = () => RawDevice.connected(node, version);
      const [sender, steady, visitor] = [await connect(), await connect(), await connect()];
      await steady.subscribe("run/a");
      await say(sender, "1", "2");
      await visitor.subscribe(filter);
      await say(sender, "3", "4");
      expect(await heard(visitor)).toEqual(["3", "4"]);
      visitor.send({ cmd: "unsubscribe", messageId: 2, unsubscriptions: [filter] });
      expect((await visitor.next()).cmd).toBe("unsuback");
      await say(sender, "5", "6");
      expect(await heard(visitor)).toEqual([]);
      expect(await heard(steady)).toEqual(["1", "2", "3", "4", "5", "6"]);
    },
  );
});

test("two publishers that alternate on a topic with No Local each hear only the other", async () => {
  const node = await mqttServer();
  const [a, b] = [await RawDevice.connected(node, 5), await RawDevice.connected(node, 5)];
  for (const raw of [a, b]) {
    raw.send({ cmd: "subscribe", messageId: 1, subscriptions: [{ topic: "run/a", qos: 0, nl: true }] });
    expect((await raw.next()).cmd).toBe("suback");
  }
  expect(await say(a, "a1", "a2")).toEqual([]);
  expect(await say(b, "b1")).toEqual(["a1", "a2"]);
  expect(await say(a, "a3")).toEqual(["b1"]);
  expect(await say(b, "b2")).toEqual(["a3"]);
  expect(await heard(a)).toEqual(["b2"]);
});
