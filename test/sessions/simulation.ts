// Devices publish numbered messages while servers are killed, lose power and are cut off, and while the devices
// move between them. Every subscriber, and a stream, must get each once and in order.
import { Violation } from "../sim/violation.js";
import { Fleet } from "./fleet.js";

const FAULTS = 8;
const SILENCE_MS = 3000;
const STREAM = "CAPTURED";

export async function simulate(seed, onLine) {
  const fleet = new Fleet(seed, seed % 4 === 0 ? 1 : 3, { onLine, options: { mqttAckWaitMs: 1500 } });
  try {
    return await fleet.run(() => new Run(fleet).play());
  } catch (cause) {
    throw new Error(`seed ${seed}: ${cause.message}`, { cause });
  }
}

class Run {
  faulty = true;
  /** How many each publisher has published. */
  counts = new Map();
  starting = new Set();

  constructor(fleet) {
    const { world } = fleet;
    const { random } = world;
    const device = (name) =>
      fleet.device(name, {
        version: random.pick([4, 5]),
        properties: { receiveMaximum: random.pick([2, 20, 65_535]) },
      });
    Object.assign(this, { fleet, world, random });
    this.publishers = ["p1", "p2"].map(device);
    this.plain = device("plain");
    this.subscribers = [
      { device: device("exact"), qos: 2, filters: ["numbers/+"] },
      { device: device("overlapping"), qos: 2, filters: ["numbers/#", "+/p1"] },
      { device: device("at-least-once"), qos: 1, filters: ["#"] },
      { device: device("shared"), qos: 2, filters: ["$share/pool/numbers/+"] },
    ];
    this.devices = [...this.publishers, this.plain, ...this.subscribers.map(({ device }) => device)];
  }

  async play() {
    const { fleet, world, random } = this;
    await fleet.addStream(STREAM, ["numbers.*", "$plain"]);
    for (const device of this.devices) await fleet.until("all connect", () => device.connect(this.anyHost()));
    for (const { device, qos, filters } of this.subscribers)
      for (const filter of filters) await device.subscribe(filter, qos);
    for (const device of this.devices) this.spawn(this.keepConnected(device));
    for (const device of this.publishers) this.spawn(this.publish(device));
    this.spawn(this.publishPlain());

    for (let fault = 0; fault < FAULTS; fault++) {
      await world.sleep(random.spread(50, 2500));
      this.strike();
    }
    this.faulty = false;
    world.network.heal();
    await fleet.until("every server is back", () => fleet.running.length === fleet.hosts.length);
    await fleet.until("every publish is finished", () => this.devices.every((one) => one.unfinished === 0));
    const total = [...this.counts.values()].reduce((sum, count) => sum + count);
    const isEmpty = () => fleet.leader?.server.sessionStats().storedMessages === 0;
    await fleet.until("nothing is left in the queues", isEmpty);
    await fleet.until("the stream is served", () => fleet.stream(STREAM)?.barrier());
    const stored = await fleet.payloadsIn(STREAM);
    const isPlain = (payload) => payload.startsWith("plain");
    this.check(
      "the stream",
      stored.filter((payload) => !isPlain(payload)),
    );
    this.checkPlain(stored.filter(isPlain));
    for (const { device, qos } of this.subscribers)
      this.check(device.clientId, qos === 2 ? device.payloads : [...new Set(device.payloads)]);
    return total;
  }

  check(who, payloads) {
    const next = new Map();
    for (const payload of payloads) {
      const [publisher, number] = payload.split(" ");
      const expected = next.get(publisher) ?? 1;
      if (Number(number) !== expected)
        throw new Violation(`${who} got ${publisher} ${number}, not ${expected}`);
      next.set(publisher, expected + 1);
    }
    for (const [publisher, count] of this.counts) {
      const got = (next.get(publisher) ?? 1) - 1;
      if (got !== count) throw new Violation(`${who} got ${got} of ${publisher}'s ${count}`);
    }
  }

  /** At QoS 1 only its device may repeat a publish, and never a server that sends it on to a new leader. */
  checkPlain(stored) {
    const { acknowledged, resent } = this.plain;
    const seen = new Set();
    for (const payload of stored) {
      if (seen.has(payload) && !resent.has(payload)) throw new Violation(`the stream got ${payload} twice`);
      seen.add(payload);
    }
    if ([...seen].join() !== acknowledged.join())
      throw new Violation("the stream lost or reordered a QoS 1 publish");
  }

  async publishPlain() {
    for (let number = 1; this.faulty; await this.world.sleep(this.random.spread(1, 40)))
      if (this.plain.unfinished < 10) this.plain.publish("$plain", `plain ${number++}`, 1);
  }

  async publish(device) {
    const { world, random, counts } = this;
    const { clientId } = device;
    for (counts.set(clientId, 0); this.faulty; await world.sleep(random.spread(2, 150))) {
      for (let burst = random.integer(1, 4); burst > 0 && device.unfinished < 10; burst--) {
        counts.set(clientId, counts.get(clientId) + 1);
        const padding = "x".repeat(random.pick([0, 0, 300]));
        device.publish(`numbers/${clientId}`, `${clientId} ${counts.get(clientId)} ${padding}`, 2);
      }
    }
  }

  /** It also moves on a whim, and when it has heard nothing for a while. */
  async keepConnected(device) {
    const { world, random } = this;
    for (;;) {
      await world.sleep(random.spread(20, 300));
      const isSilent = world.nowMs - device.heardAtMs > SILENCE_MS;
      if (device.ready && !isSilent && !(this.faulty && random.chance(0.03))) continue;
      if (random.chance(0.5)) device.drop();
      if (this.faulty && random.chance(0.1)) await world.sleep(random.spread(100, 3000));
      if ((await device.connect(this.anyHost())) && !device.sessionPresent)
        throw new Violation(`${device.clientId} lost its session`);
    }
  }

  strike() {
    const { fleet, world, random } = this;
    const host = (random.chance(0.6) && fleet.leader) || random.pick(fleet.hosts);
    const { name } = host.machine;
    const others = fleet.hosts.map(({ machine }) => machine.name).filter((other) => other !== name);
    const [what, strike] = random.pick([
      ["kill", () => this.restart(host, () => host.kill())],
      ["power cut", () => this.restart(host, () => host.powerCut())],
      ["clean stop", () => this.restart(host, () => host.stop())],
      ["blackout", () => fleet.hosts.forEach((each) => this.restart(each, () => each.powerCut()))],
      ["pause", () => host.machine.pause(random.spread(100, 6000))],
      ["broken links", () => others.forEach((other) => world.network.reset(name, other))],
      ["partition", () => this.isolate(name, others)],
    ]);
    fleet.trace.note(() => `fault: ${what} at ${name}`);
    strike();
  }

  isolate(name, others) {
    const { network } = this.world;
    network.partition([name], others);
    this.world.schedule(this.random.spread(200, 20_000), () => network.heal());
  }

  restart(host, end) {
    if (this.starting.has(host)) return;
    this.starting.add(host);
    const cycle = async () => {
      await end();
      await this.world.sleep(this.random.spread(10, 5000));
      await host.start();
      this.starting.delete(host);
    };
    this.spawn(cycle());
  }

  anyHost() {
    return this.random.pick(this.fleet.hosts).machine.name;
  }

  spawn(work) {
    work.catch((error) =>
      this.world.schedule(0, () => {
        throw error;
      }),
    );
  }
}
