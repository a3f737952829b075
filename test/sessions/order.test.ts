import { describe, expect, test, vi } from "vitest";
import { Fleet, numbers } from "./fleet.js";

const RETAIN = { retain: true };
const DIRECTED = (id) => ({ properties: { userProperties: { "Nats-Msg-Id": id } } });

describe.each([
  [1, 1],
  [3, 1],
  [3, 2],
  [3, 3],
])("on %i servers with seed %i", (size, seed) => {
  const script = (name, play, options) => test(name, () => new Fleet(seed, size, { options }).run(play));
  const anyHost = ({ world, hosts }) => world.random.pick(hosts);
  const linger = ({ world }) => world.sleep(world.random.pick([0, 0, 0, 1, 30]));
  const settle = ({ world }) => world.sleep(5000);

  script(
    "live messages follow a new subscription's retained ones",
    async (fleet) => {
      const publisher = await fleet.connected("publisher", anyHost(fleet));
      for (const number of numbers(40)) publisher.publish(`state/${number}`, "old", 0, RETAIN);
      await settle(fleet);
      const host = anyHost(fleet);
      const [subscriber, client] = [await fleet.connected("subscriber", host), await fleet.natsClient(host)];
      await subscriber.subscribe("state/#", 0);
      client.publish({ subject: "state.39", payload: "new" });
      publisher.publish("state/40", "new", 0, RETAIN);
      await settle(fleet);
      expect(subscriber.payloads).toEqual([...Array(40).fill("old"), "new", "new"]);
    },
    { mqttInFlightMax: 2 },
  );

  script(
    "a subscriber sees each retained value once from its first, whenever it joins and at any QoS",
    async (fleet) => {
      const publisher = await fleet.connected("publisher", anyHost(fleet));
      const subscribers = [];
      for (const number of numbers(12))
        subscribers.push(await fleet.connected(`subscriber ${number}`, anyHost(fleet)));
      for (const [at, number] of numbers(120).entries()) {
        publisher.publish("state", number, fleet.world.random.pick([0, 0, 0, 1]), RETAIN);
        if (at % 10 === 0) void subscribers[at / 10].subscribe("state", 1);
        await linger(fleet);
      }
      await settle(fleet);
      for (const { payloads } of subscribers) expect(payloads).toEqual(numbers(120).slice(payloads[0] - 1));
    },
  );

  script(
    "a device's QoS 0 publishes keep their order, retained or not",
    async (fleet) => {
      const subscriber = await fleet.connected("subscriber", fleet.hosts[0]);
      await subscriber.subscribe("a/#", 0);
      const publisher = await fleet.connected("publisher", fleet.hosts.at(-1));
      await settle(fleet);
      for (const number of numbers(200)) {
        publisher.publish(`a/${number % 3}`, number, 0, { retain: fleet.world.random.chance(0.2) });
        await linger(fleet);
      }
      await fleet.until("all arrive", () => subscriber.payloads.length >= 200);
      expect(subscriber.payloads).toEqual(numbers(200));
    },
    { mqttInFlightMax: 2 },
  );

  script(
    "a stream stores a device's publishes in order, whatever their QoS and connection",
    async (fleet) => {
      const { random } = fleet.world;
      await fleet.addStream("S", ["a.*"]);
      const publisher = await fleet.connected("publisher", anyHost(fleet));
      const heard = [];
      (await fleet.natsClient(anyHost(fleet))).subscribe("a.*", ({ payload }) => heard.push(String(payload)));
      await settle(fleet);
      for (const number of numbers(200)) {
        const options = random.weighted([
          [8, {}],
          [1, RETAIN],
          [1, DIRECTED(number)],
        ]);
        publisher.publish(
          `a/${number % 3}`,
          number,
          number % 20 === 0 ? 1 : random.pick([0, 0, 1, 2]),
          options,
        );
        await linger(fleet);
        if (number % 20 !== 0) continue;
        while (publisher.unfinished > 0) await fleet.world.sleep(1);
        publisher.leave();
        await publisher.connect(anyHost(fleet).machine.name);
      }
      await settle(fleet);
      expect(await fleet.payloadsIn("S")).toEqual(numbers(200));
      expect(heard.toSorted((a, b) => a - b)).toEqual(numbers(200));
    },
  );

  script(
    "a QoS 0 publish that the log has no room for does not overtake one in the outbox",
    async (fleet) => {
      await fleet.addStream("S", ["a"]);
      const subscriber = await fleet.connected("subscriber", anyHost(fleet));
      await subscriber.subscribe("a", 0);
      const publisher = await fleet.connected("publisher", anyHost(fleet));
      const { capture, leader } = [...fleet.leader.server.parts.sessions.served.values()][0];
      const wake = vi.spyOn(capture, "wake").mockImplementation(() => {});
      await fleet.publishAll(publisher, "a", ["1"]);
      leader.command({ kind: "limitMemory", memoryBytesMax: 0 });
      await fleet.world.sleep(100);
      publisher.publish("a", "2", 0);
      await settle(fleet);
      const [[outbox]] = wake.mock.calls;
      wake.mockRestore();
      capture.wake(outbox);
      await settle(fleet);
      expect([await fleet.payloadsIn("S"), subscriber.payloads]).toEqual([["1"], ["1", "2"]]);
    },
  );

  script("a device that publishes and leaves at once keeps its order", async (fleet) => {
    await fleet.addStream("S", ["a"]);
    const subscriber = await fleet.connected("subscriber", anyHost(fleet));
    await subscriber.subscribe("a", 0);
    await settle(fleet);
    const payloads = numbers(30);
    for (let at = 0; at < payloads.length; at += 3) {
      const sensor = await fleet.connected("sensor", anyHost(fleet), { clean: true });
      sensor.publish("a", payloads[at], 0);
      sensor.publish("a", payloads[at + 1], 0, RETAIN);
      sensor.publish("a", payloads[at + 2], 0);
      sensor.leave();
      await settle(fleet);
    }
    expect([await fleet.payloadsIn("S"), subscriber.payloads]).toEqual([payloads, payloads]);
  });
});

const single = (name, play, options) => test(name, () => new Fleet(1, 1, { options }).run(play));

single("a stream acts on the headers of a QoS 0 publish that follows one at QoS 1", async (fleet) => {
  await fleet.addStream("S", ["a"], { duplicate_window: 60_000_000_000n });
  const publisher = await fleet.connected("publisher", fleet.hosts[0]);
  publisher.publish("a", "1", 1);
  for (const payload of ["2", "repeat"]) publisher.publish("a", payload, 0, DIRECTED("id"));
  await fleet.world.sleep(2000);
  expect(await fleet.payloadsIn("S")).toEqual(["1", "2"]);
});

single("QoS 0 does not wait for a device to acknowledge its QoS 1 backlog", async (fleet) => {
  const worker = await fleet.connected("worker", fleet.hosts[0], { properties: { receiveMaximum: 1 } });
  worker.deaf = true;
  await worker.subscribe("#", 1);
  const publisher = await fleet.connected("publisher", fleet.hosts[0]);
  await fleet.publishAll(publisher, "jobs", numbers(3));
  publisher.publish("answers", "answer", 0);
  await fleet.world.sleep(2000);
  expect(worker.payloads).toEqual(["1", "answer"]);
});

single(
  "a retained QoS 0 publish reaches subscribers though there is no room to keep it",
  async (fleet) => {
    const device = await fleet.connected("device", fleet.hosts[0]);
    await device.subscribe("a", 0);
    device.publish("a", "x".repeat(2000), 0, RETAIN);
    await fleet.world.sleep(2000);
    expect(device.payloads).toEqual(["x".repeat(2000)]);
  },
  { fileBytesMax: 1000 },
);

test("live messages wait for retained ones through a change of leader", () =>
  new Fleet(1, 3).run(async (fleet) => {
    const publisher = await fleet.connected("publisher", fleet.hosts[0]);
    for (const number of numbers(5)) await fleet.publishAll(publisher, `state/${number}`, [number], RETAIN);
    const { leader } = fleet;
    const host = fleet.hosts.find((other) => other !== leader);
    const subscriber = await fleet.connected("subscriber", host, { properties: { receiveMaximum: 1 } });
    subscriber.deaf = true;
    await subscriber.subscribe("state/#", 1);
    const client = await fleet.natsClient(host);
    client.publish({ subject: "state.5", payload: "6" });
    leader.kill();
    await fleet.world.sleep(5000);
    client.publish({ subject: "state.5", payload: "7" });
    await client.flush();
    subscriber.listen();
    await fleet.world.sleep(2000);
    expect(subscriber.payloads).toEqual(numbers(7));
  }));
