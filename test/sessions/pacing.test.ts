import { expect, test } from "vitest";
import { Fleet, numbers } from "./fleet.js";

const MIB = 1024 * 1024;
const padded = (count, bytes) => numbers(count).map((number) => number.padEnd(bytes));
const script = (name, play, options) => test(name, () => new Fleet(1, 1, { options }).run(play));
const slowConsumersOf = ({ hosts }) => hosts[0].server.mqttStats().closedFor.slowConsumer;

async function busySubscriber(fleet) {
  const subscriber = await fleet.connected("subscriber", fleet.hosts[0]);
  await subscriber.subscribe("bulk", 1);
  subscriber.connection.pause();
  return subscriber;
}

async function natsPublisher(fleet) {
  const client = await fleet.natsClient(fleet.hosts[0]);
  return (payload) => client.publish({ subject: "bulk", payload });
}

async function mqttPublisher(fleet) {
  const device = await fleet.connected("publisher", fleet.hosts[0]);
  return (payload) => device.publish("bulk", payload, 0);
}

script("a device that is busy for a while misses nothing", async (fleet) => {
  const [subscriber, publish] = [await busySubscriber(fleet), await natsPublisher(fleet)];
  const payloads = padded(60, 100_000);
  payloads.forEach(publish);
  await fleet.world.sleep(5000);
  subscriber.connection.resume();
  await fleet.until("all arrive", () => subscriber.received.length === payloads.length);
  expect(subscriber.payloads.map(Number)).toEqual(payloads.map(Number));
});

script(
  "a device that falls max_pending behind is closed",
  async (fleet) => {
    const [, publish] = [await busySubscriber(fleet), await natsPublisher(fleet)];
    padded(30, 100_000).forEach(publish);
    await fleet.until("it is closed", () => slowConsumersOf(fleet) === 1);
    expect(fleet.hosts[0].complaints).toEqual([expect.stringContaining("max_pending")]);
  },
  { maxPendingBytes: MIB, writeDeadlineMs: 600_000 },
);

script(
  "what waits behind a device's retained messages counts against max_pending",
  async (fleet) => {
    const subscriber = await fleet.connected("subscriber", fleet.hosts[0], {
      properties: { receiveMaximum: 1 },
    });
    for (const topic of ["a", "b"]) await fleet.publishAll(subscriber, topic, ["old"], { retain: true });
    subscriber.deaf = true;
    await subscriber.subscribe("#", 1);
    padded(30, 100_000).forEach(await natsPublisher(fleet));
    await fleet.until("it is closed", () => slowConsumersOf(fleet) === 1);
    expect(subscriber.payloads).toEqual(["old"]);
  },
  { maxPendingBytes: MIB },
);

for (const [protocol, open] of [
  ["NATS", natsPublisher],
  ["MQTT", mqttPublisher],
] as const)
  script(
    `a publisher over ${protocol} is held for a device that reads more slowly than it writes`,
    async (fleet) => {
      const { world } = fleet;
      world.network.delayMs = { min: 0.02, max: 0.02 };
      world.network.windowBytes = 16_384;
      const [subscriber, publish] = [await busySubscriber(fleet), await open(fleet)];
      const payloads = padded(600, 8000);
      payloads.forEach(publish);
      while (subscriber.received.length < payloads.length && slowConsumersOf(fleet) === 0) {
        await world.sleep(3);
        subscriber.connection.resume();
        await world.sleep(0.1);
        subscriber.connection?.pause();
      }
      expect(subscriber.payloads.map(Number)).toEqual(payloads.map(Number));
    },
    { maxPendingBytes: MIB },
  );
