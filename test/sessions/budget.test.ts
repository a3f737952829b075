import { expect, test } from "vitest";
import { Budget } from "../../src/platform/budget.js";
import { mqttMemoryBytesMax } from "../../src/protocols/mqtt/sessions/replica.js";
import { tuningFor } from "../../src/store/tuning.js";
import { Fleet, numbers } from "./fleet.js";

const QUOTA_EXCEEDED = 0x97;
const KIB = 1024;
const SMALL = { tuning: { mqttMemoryBytes: 64 * KIB } };
const RETAINED = { qos: 1, retain: true };

const script = (name, size, play, setup) => test(name, () => new Fleet(1, size, setup).run(play));
const heldOn = ({ machine: { budget } }) => budget.bytesOf("sessions") + budget.bytesOf("retained");

async function restart(fleet) {
  for (const host of fleet.hosts) host.kill();
  await Promise.all(fleet.hosts.map((host) => host.start()));
}

async function retainAll(fleet, device, names, payload) {
  for (const name of names) device.publish(`state/${name}`, payload ?? name, 1, RETAINED);
  await fleet.until("the publishes are finished", () => device.unfinished === 0);
}

test("on a large machine, MQTT may not take more than the heap can hold", () => {
  const heapBytes = 4 * KIB ** 3;
  const budget = new Budget(64 * KIB ** 3, { defer() {} }, heapBytes);
  const tuning = { mqttMemoryBytes: Infinity };
  expect(mqttMemoryBytesMax({ platform: { budget }, tuning })).toBeLessThan(heapBytes);
});

for (const size of [1, 3])
  script(
    `${size} servers that retained messages have filled refuse more, start again, and can be emptied`,
    size,
    async (fleet) => {
      const publisher = await fleet.connected("publisher", fleet.hosts[0], { clean: true });
      await retainAll(fleet, publisher, numbers(600));
      const kept = publisher.acknowledged.slice();
      expect(kept.length).toBeGreaterThan(300);
      expect(new Set(publisher.refusals)).toEqual(new Set([QUOTA_EXCEEDED]));
      expect(fleet.leader.complaints.join()).toContain("limit 'memory'");
      await fleet.world.sleep(1000);
      for (const { machine } of fleet.hosts)
        expect(machine.budget.bytesOf("retained") / kept.length).toBeCloseTo(98, -1);

      await restart(fleet);
      const operator = await fleet.connected("operator", fleet.hosts[0], { clean: true });
      expect(await operator.subscribe("#", 1)).toBe(QUOTA_EXCEEDED);
      expect(await operator.subscribe("state/7", 1)).toBe(1);
      await retainAll(fleet, operator, kept, "newer");
      await retainAll(fleet, operator, kept, "");
      await retainAll(fleet, operator, ["another"]);
      await retainAll(fleet, operator, ["another"], "");
      expect([operator.refusals, operator.payloads]).toEqual([[], ["7", "newer", ""]]);
      operator.leave();
      await fleet.until("the memory is given back", () => fleet.hosts.every((host) => heldOn(host) === 0));
    },
    SMALL,
  );

script(
  "lasting sessions and their subscriptions are refused when memory is full, and a clean session is not",
  1,
  async (fleet) => {
    const first = await fleet.connected("first", fleet.hosts[0]);
    let count = 0;
    while ((await first.subscribe(`filter/${count}`, 1)) === 1) expect(++count).toBeLessThan(100);
    const refused = fleet.device("another".repeat(20));
    expect([await refused.connect("n1"), refused.closedFor]).toEqual([false, QUOTA_EXCEEDED]);
    expect(heldOn(fleet.hosts[0])).toBeLessThan(SMALL.tuning.mqttMemoryBytes);
    expect(await first.connect("n1")).toBe(true);
    expect(await fleet.device("first", { clean: true }).connect("n1")).toBe(true);
    expect(await refused.connect("n1")).toBe(true);
  },
  SMALL,
);

script(
  "what is kept to be sent again to MQTT 3.1.1 devices stays within a share of the budget",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const device = await fleet.connected("deaf", host, { version: 4 });
    await device.subscribe("t", 1);
    device.deaf = true;
    const publisher = await fleet.connected("publisher", host);
    const payloads = numbers(100).map((number) => number.padEnd(20 * KIB));
    for (const payload of payloads) await fleet.publishAll(publisher, "t", [payload], { qos: 1 });
    await fleet.world.sleep(31_000);
    expect(device.payloads.length).toBeGreaterThan(100);
    expect(device.payloads.length).toBeLessThan(150);

    device.deaf = false;
    device.received = [];
    await device.connect("n1");
    await fleet.world.sleep(2000);
    expect(device.payloads).toEqual(payloads);
    expect(host.machine.budget.bytesOf("resends")).toBe(0);
  },
  { budgetBytes: 16 * KIB * KIB },
);

script(
  "with 1,000 deep queues, the checkpoint of one publish writes little",
  1,
  async (fleet) => {
    const [host] = fleet.hosts;
    const { disk } = host.machine;
    const subscribe = async (name) => {
      const device = await fleet.connected(name, host);
      for (const filter of ["all", `own/${name}`]) await device.subscribe(filter, 1);
      device.drop();
    };
    await Promise.all(numbers(1000).map(subscribe));
    const publisher = await fleet.connected("publisher", host);
    await fleet.publishAll(publisher, "all", numbers(300), { qos: 1 });
    const costOf = async (topic) => {
      await fleet.world.sleep(2 * host.tuning.checkpointDelayMs);
      const before = disk.writtenBytes;
      await fleet.publishAll(publisher, topic, ["one more"], { qos: 1 });
      await fleet.world.sleep(2 * host.tuning.checkpointDelayMs);
      return disk.writtenBytes - before;
    };
    const costs = [await costOf("own/7"), await costOf("all")];
    expect(costs[0]).toBeLessThan(20 * KIB);
    expect(costs[1]).toBeLessThan(400 * KIB);

    await restart(fleet);
    const device = await fleet.connected("7", host);
    await fleet.world.sleep(2000);
    expect(device.payloads).toEqual([...numbers(300), "one more", "one more"]);
  },
  { tuning: tuningFor(2 ** 40) },
);
