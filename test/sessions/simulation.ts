// Devices publish numbered messages while servers are killed, lose power and are cut off, and while the devices
// move between them. Every subscriber, and a stream, must get each once and in order. Beside that, no will
// is sent for a living connection, a share's messages outlive its members, retained values never go back, QoS 0 keeps
// its place in a stream, and an absent session is whole or gone.
import { Violation } from "../sim/violation.js";
import { Fleet } from "./fleet.js";

const FAULTS = 8;
const SILENCE_MS = 3000;
const STREAM = "CAPTURED";
const STORE_BYTES = 1536 * 1024;

export async function simulate(seed, onLine) {
  const fleet = new Fleet(seed, seed % 4 === 0 ? 1 : 3, {
    onLine,
    options: { mqttAckWaitMs: 1500, fileBytesMax: STORE_BYTES },
  });
  try {
    return await fleet.run(() => new Run(fleet).play());
  } catch (cause) {
    throw new Error(`seed ${seed}: ${cause.message}`, { cause });
  }
}

function demandRising(who, payloads) {
  const numbers = payloads.map((payload) => Number(payload.split(" ")[1]));
  const at = numbers.findIndex((number, at) => number <= numbers[at - 1]);
  if (at >= 0) throw new Violation(`${who} got ${payloads[at]} after ${payloads[at - 1]}`);
}

class Run {
  faulty = true;
  /** How many each publisher has published. */
  counts = new Map();
  starting = new Set();
  /** By their wills, the connections that have left one. */
  testators = new Map();
  /** The members of a share, each of which leaves for good. */
  pods = [];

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
    this.mixed = device("mixed");
    this.bulk = device("bulk");
    this.mourner = device("mourner");
    this.subscribers = [
      { device: device("exact"), qos: 2, filters: ["numbers/+"] },
      { device: device("overlapping"), qos: 2, filters: ["numbers/#", "+/p1"] },
      { device: device("at-least-once"), qos: 1, filters: ["#"] },
      { device: device("shared"), qos: 2, filters: ["$share/pool/numbers/+"] },
    ];
    this.devices = [
      ...this.publishers,
      this.plain,
      this.mixed,
      this.bulk,
      this.mourner,
      ...this.subscribers.map(({ device }) => device),
    ];
  }

  async play() {
    const { fleet, world, random } = this;
    await fleet.addStream(STREAM, ["numbers.*", "$plain", "$mixed"]);
    const absent = await fleet.absent("absent", "$bulk");
    await fleet.absent("first pod", "$share/pods/numbers/+", 1);
    for (const device of this.devices) await fleet.until("all connect", () => device.connect(this.anyHost()));
    for (const { device, qos, filters } of this.subscribers)
      for (const filter of filters) await device.subscribe(filter, qos);
    await this.mourner.subscribe("$wills", 2);
    for (const device of this.devices) this.spawn(this.keepConnected(device));
    for (const device of this.publishers) this.spawn(this.publish(device));
    this.spawn(this.publishPlain());
    this.spawn(this.publishMixed());
    this.spawn(this.publishBulk());
    this.spawn(this.replacePods());
    this.spawn(this.watchRetained());
    this.spawn(this.watchWills());
    for (const host of fleet.hosts) this.spawn(this.leaveWills(host));

    // The faults come too thick for one server to stay out of touch, and nothing else happen, for as long as this.
    if (random.chance(0.5)) {
      await world.sleep(1000);
      random.pick(fleet.hosts).machine.pause(7000);
      await world.sleep(7000);
    }
    for (let fault = 0; fault < FAULTS; fault++) {
      await world.sleep(random.spread(50, 2500));
      this.strike();
    }
    this.faulty = false;
    world.network.heal();
    for (const { machine } of fleet.hosts) machine.disk.readFault = undefined;
    await fleet.until("every server is back", () => fleet.running.length === fleet.hosts.length);
    await fleet.until("every publish is finished", () => this.devices.every((one) => one.unfinished === 0));
    const total = [...this.counts.values()].reduce((sum, count) => sum + count);
    await fleet.until("the absent device is back", () => absent.connect(this.anyHost()));
    const wasKept = absent.sessionPresent;
    const isEmpty = () => {
      const stats = fleet.leader?.server.sessionStats();
      return stats !== undefined && stats.storedMessages === stats.retainedMessages;
    };
    const isMourned = ({ hasEnded }, will) => !hasEnded() || this.mourner.payloads.includes(will);
    await fleet.until("every ended connection's will has come", () =>
      [...this.testators].every(([will, testator]) => isMourned(testator, will)),
    );
    await fleet.until("nothing is left in the queues", isEmpty);
    await fleet.until("the stream is served", () => fleet.stream(STREAM)?.barrier());
    const stored = await fleet.payloadsIn(STREAM);
    const isPlain = (payload) => payload.startsWith("plain");
    this.check(
      "the stream",
      stored.filter((payload) => /^p\d/.test(payload)),
    );
    this.checkMixed(stored.filter((payload) => payload.startsWith("mixed")));
    if (absent.payloads.join() !== (wasKept ? this.bulk.acknowledged.join() : ""))
      throw new Violation("an absent session was neither whole nor gone");
    const shared = new Set(this.pods.flatMap(({ payloads }) => payloads));
    if (shared.size !== total) throw new Violation(`a share's members got ${shared.size} of ${total}`);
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

  checkMixed(stored) {
    demandRising("the stream", stored);
    const missing = this.mixed.acknowledged.find((payload) => !stored.includes(payload));
    if (missing !== undefined) throw new Violation(`the stream lost ${missing}`);
  }

  /** Each connection begins at QoS 2, since a fault can lose or delay what goes by the router before that. */
  async publishMixed() {
    const { world, random, mixed } = this;
    let connection;
    for (let number = 1; this.faulty; await world.sleep(random.spread(1, 60))) {
      if (!mixed.ready || mixed.unfinished >= 10) continue;
      const qos = mixed.connection === connection ? random.pick([0, 0, 2]) : 2;
      connection = mixed.connection;
      mixed.publish("$mixed", `mixed ${number++}`, qos, { retain: random.chance(0.5) });
    }
  }

  /** In the longer runs it is more than the store holds. */
  async publishBulk() {
    for (let number = 1; this.faulty; await this.world.sleep(this.random.spread(20, 200)))
      if (this.bulk.unfinished < 3) this.bulk.publish("$bulk", `bulk ${number++}`.padEnd(30_000), 2);
  }

  async watchRetained() {
    const { fleet, world, random } = this;
    while (this.faulty) {
      const device = fleet.device("watcher", { clean: true });
      if (await device.connect(this.anyHost())) void device.subscribe("$mixed", 2);
      await world.sleep(random.spread(50, 1500));
      device.drop();
      demandRising("a new subscriber", device.payloads);
    }
  }

  /** The last one stays. */
  async replacePods() {
    const { fleet, world, random } = this;
    for (;;) {
      const pod = fleet.device(`pod ${this.pods.length}`, { properties: { receiveMaximum: 5 } });
      this.pods.push(pod);
      const isLast = !this.faulty && fleet.running.length === fleet.hosts.length;
      const joining = (await pod.connect(this.anyHost())) && pod.subscribe("$share/pods/numbers/+", 1);
      if (isLast && (await joining) === 1) while (pod.ready) await world.sleep(500);
      else await world.sleep(random.spread(100, 2000));
      pod.drop();
    }
  }

  /** A device that stays with its server for as long as its connection lasts. */
  async leaveWills(host) {
    const { fleet, world } = this;
    for (let number = 1; this.faulty; await world.sleep(200)) {
      const will = `${host.machine.name} ${number++}`;
      const device = fleet.device(will, {
        clean: true,
        keepalive: 60,
        will: { topic: "$wills", payload: will, qos: 2 },
      });
      if (await device.connect(host.machine.name)) {
        const { server } = host;
        const hasEnded = () => !device.ready || host.server !== server || !host.machine.running;
        this.testators.set(will, { hasEnded });
        while (!hasEnded()) await world.sleep(100);
      }
      device.drop();
    }
  }

  async watchWills() {
    for (;;) {
      const wills = this.mourner.payloads;
      // The end of a connection may take a moment longer than its will to reach a device.
      await this.world.sleep(100);
      const early = wills.find((will) => this.testators.get(will)?.hasEnded() === false);
      if (early !== undefined) throw new Violation(`the will of ${early} was sent while it was connected`);
    }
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

  /** Only of its messages, since a start that cannot read the journal is refused. */
  failReads({ machine: { disk } }) {
    if (this.fleet.hosts.length === 1) return disk.failReads(0.5, 3);
    disk.readFault = (inquiry, path) => (inquiry === "read" && path.endsWith(".segment") ? "EIO" : undefined);
    this.world.schedule(this.random.spread(100, 12_000), () => (disk.readFault = undefined));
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
      ["pause", () => host.machine.pause(random.spread(100, 12_000))],
      ["failing reads", () => this.failReads(host)],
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
