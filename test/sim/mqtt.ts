// Devices publish numbered messages through faults, while they move between servers. Every subscriber, and a stream,
// must get each once and in order. Beside that, no will is sent for a living connection, a share's messages outlive its
// members, retained values never go back, QoS 0 keeps its place in a stream, and a session is whole or gone.
// The server's module is loaded beforehand, since simulated time does not wait for one.
import "../../src/server/mqtt.js";
import { GLOBAL_ACCOUNT_NAME } from "../../src/config/access.js";
import { Device, type DeviceOptions, MQTT_PORT } from "./client/device.js";
import { checkHeals, messagesOf } from "./cluster/checks.js";
import type { Node } from "./cluster/node.js";
import type { SeededRandom } from "./platform/index.js";
import type { Site } from "./site.js";
import { demand, failRun } from "./violation.js";

const SILENCE_MS = 3000;
const STREAM = { account: GLOBAL_ACCOUNT_NAME, name: "CAPTURED" };
const STORE_BYTES = 512 * 1024;
const UNFINISHED_MAX = 10;
const KEEP_ALIVE_SECONDS = 20;
/** The connections of a server that never returns end after one and a half times their keep-alive. */
const PATIENCE_MS = 60_000 + 1500 * KEEP_ALIVE_SECONDS;
const POD_FILTER = "$share/pods/numbers/+";
const SUBSCRIBERS = [
  { name: "exact", qos: 2, filters: ["numbers/+"] },
  { name: "overlapping", qos: 2, filters: ["numbers/#", "+/p1"] },
  { name: "at-least-once", qos: 1, filters: ["#"] },
  { name: "shared", qos: 2, filters: ["$share/pool/numbers/+"] },
] as const;

interface Subscriber {
  readonly device: Device;
  readonly qos: 1 | 2;
  readonly publishers: readonly Device[];
}

export function simulateMqtt(site: Site): Promise<void> {
  return new Run(site, site.world.random).run();
}

class Run {
  private isFaulty = true;
  private isOver = false;
  /** Devices publish only until then, which is around the start of each fault and now and then during it. */
  private busyUntilMs = 0;
  private readonly devices: Device[] = [];
  private readonly subscribers: Subscriber[] = [];
  /** Those that have found their session gone. */
  private readonly ended = new Set<Device>();
  private readonly numbered: Device[] = [];
  /** What is left to do and to check once the faults are over. */
  private readonly endings: (() => Promise<void>)[] = [];
  private readonly streamChecks: ((stored: readonly string[]) => void)[] = [];
  private hasEvicted = false;

  constructor(
    private readonly site: Site,
    private readonly random: SeededRandom,
  ) {}

  async run(): Promise<void> {
    const { site, random } = this;
    site.outlastsLoss = true;
    if (random.chance(0.2))
      site.tuning = { mqttMemoryBytes: Math.round(random.spread(64 * 1024, 256 * 1024)) };
    site.complaintWatchers.add((line) => (this.hasEvicted ||= line.includes("so the MQTT sessions")));
    await site.start({ mqttPort: MQTT_PORT, mqttAckWaitMs: 1500, fileBytesMax: STORE_BYTES });
    await site
      .visitor()
      .create(STREAM.name, { subjects: ["numbers.*", "$plain", "$mixed"], num_replicas: site.size });
    for (const name of ["p1", "p2"].slice(0, random.integer(1, 2))) await this.addPublisher(name);
    for (const { name, qos, filters } of SUBSCRIBERS.filter(() => random.chance(0.4))) {
      const device = this.roam(await this.subscribed(name, qos, filters));
      this.subscribers.push({ device, qos, publishers: this.numbered });
    }
    // Each run leaves out some of these, so that it stays short.
    const activities = [
      () => this.addPlain(),
      () => this.addMixed(),
      () => this.addBulk(),
      () => this.addPods(),
      () => this.addWills(),
    ];
    for (const begin of activities) if (random.chance(0.4)) await begin();

    this.spawn(async () => {
      for (; this.isFaulty; await site.sleep(random.spread(300, 3000))) this.beBusy(50);
    });
    for (let strikes = random.integer(2, 4); strikes > 0; strikes--) {
      this.beBusy(150);
      await site.sleep(random.spread(1, 50));
      await site.strike();
    }
    if (site.tuning.mqttMemoryBytes !== undefined) await this.liftMemoryLimit();
    this.isFaulty = false;
    await this.until("a publish is unfinished", () => this.devices.every((one) => one.unfinished === 0));
    await Promise.all(this.endings.map((ending) => ending()));
    await this.until(
      "the queues are not empty",
      () => this.count("storedMessages") === this.count("retainedMessages"),
    );
    await this.checkSubscribers();
    if (!site.hasLost) await this.checkStream();
    await this.endSessions();
  }

  /** A share whose new members are all refused would keep its messages for ever. */
  private async liftMemoryLimit(): Promise<void> {
    const { site } = this;
    site.tuning = { mqttMemoryBytes: Infinity };
    for (const node of site.nodes) {
      Object.assign(node.host.tuning, site.tuning);
      node.crash("kill", 0);
    }
    await checkHeals(site);
  }

  private async addPublisher(name: string): Promise<void> {
    const { random } = this;
    const device = this.roam(await this.connected(name));
    this.numbered.push(device);
    this.publishOften(device, 60, (payload) =>
      device.publish(`numbers/${name}`, payload.padEnd(random.pick([0, 0, 300])), 2),
    );
    this.streamChecks.push((stored) => this.checkOrder("the stream", stored, device, () => false));
  }

  /** At QoS 1 only its device may repeat a publish, and never a server that sends it on to a new leader. */
  private async addPlain(): Promise<void> {
    const device = this.roam(await this.connected("plain"));
    this.publishOften(device, 40, (payload) => device.publish("$plain", payload, 1));
    this.streamChecks.push((stored) =>
      this.checkOrder("the stream", stored, device, (one) => device.resent.has(one)),
    );
  }

  /** Each connection begins at QoS 2, since a fault can lose or delay what goes by the router before that. */
  private async addMixed(): Promise<void> {
    const { site, random } = this;
    const device = this.roam(await this.connected("mixed"));
    let connection: unknown;
    this.publishOften(device, 60, (payload) => {
      if (!device.ready) return;
      const qos = device.connection === connection ? random.pick([0, 0, 2] as const) : 2;
      connection = device.connection;
      device.publish("$mixed", payload, qos, { retain: random.chance(0.5) });
    });
    this.streamChecks.push((stored) => {
      const own = stored.filter((payload) => payload.startsWith("mixed "));
      this.demandRising("the stream", own, device);
      const missing = device.acknowledged.find((payload) => !own.includes(payload));
      demand(missing === undefined, `the stream lost ${missing}`);
    });
    this.spawn(async () => {
      while (this.isFaulty) {
        const watcher = this.device("watcher", { clean: true });
        if (await watcher.connect(site.anyHost())) void watcher.subscribe("$mixed", 2);
        await site.sleep(random.spread(200, 4000));
        watcher.drop();
        if (!site.hasLost) this.demandRising("a new subscriber", watcher.payloads, device);
      }
    });
  }

  /** It may be more than the store holds, and is all for a session that is absent. */
  private async addBulk(): Promise<void> {
    const absent = await this.subscribed("absent", 2, ["$bulk"]);
    absent.drop();
    const device = this.roam(await this.connected("bulk"));
    const bytes = this.random.pick([0, 20_000]);
    this.publishOften(device, 40, (payload) => device.publish("$bulk", payload.padEnd(bytes), 2));
    this.subscribers.push({ device: absent, qos: 2, publishers: [device] });
    this.endings.push(async () => void this.roam(absent));
  }

  /** The members of a share each leave for good, but for the last. */
  private async addPods(): Promise<void> {
    const { site, random } = this;
    const pods = [await this.subscribed("pod", 1, [POD_FILTER])];
    pods[0]!.drop();
    this.spawn(async () => {
      while (!this.isOver) {
        const pod = this.device(`pod ${pods.length}`, { properties: { receiveMaximum: 5 } });
        pods.push(pod);
        const isLast = !this.isFaulty;
        const joining = (await pod.connect(site.anyHost())) && pod.subscribe(POD_FILTER, 1);
        if (isLast && (await joining) === 1) while (pod.ready) await site.sleep(500);
        else await site.sleep(random.spread(200, 4000));
        pod.drop();
      }
    });
    this.endings.push(() =>
      this.until("a share's members lack a message", () => {
        const got = new Set(pods.flatMap(({ payloads }) => payloads));
        const hasAll = this.numbered.every(({ acknowledged }) => acknowledged.every((one) => got.has(one)));
        return hasAll || this.mayEndSessions;
      }),
    );
  }

  private async addWills(): Promise<void> {
    const { site } = this;
    const mourner = this.roam(await this.subscribed("mourner", 2, ["$wills"]));
    /** By its will, whether each connection that has left one has ended. */
    const testators = new Map<string, () => boolean>();
    /** A device that stays with its server for as long as its connection lasts. */
    const leaveWills = async (node: Node): Promise<void> => {
      for (let number = 1; this.isFaulty; await site.sleep(500)) {
        const payload = `${node.name} ${number++}`;
        const device = this.device(payload, { clean: true, will: { topic: "$wills", payload, qos: 2 } });
        if (await device.connect(node.name)) {
          const { server } = node;
          const hasEnded = (): boolean => !device.ready || node.server !== server;
          testators.set(payload, hasEnded);
          while (!hasEnded()) await site.sleep(200);
        }
        device.drop();
      }
    };
    for (const node of site.nodes) this.spawn(() => leaveWills(node));
    this.spawn(async () => {
      while (!site.hasLost) {
        const wills = mourner.payloads;
        // The end of a connection may take a moment longer than its will to reach a device.
        await site.sleep(200);
        const early = wills.find((will) => testators.get(will)?.() === false);
        demand(early === undefined, `the will of ${early} was sent while it was connected`);
      }
    });
    this.endings.push(() =>
      this.until(
        "the will of a connection that ended has not come",
        () =>
          site.hasLost ||
          this.ended.has(mourner) ||
          [...testators].every(([will, hasEnded]) => !hasEnded() || mourner.payloads.includes(will)),
      ),
    );
  }

  /** One whose session has ended is owed nothing. A session that lost by damage first delivers the rest. */
  private async checkSubscribers(): Promise<void> {
    for (const { device, qos, publishers } of this.subscribers) {
      const owed = publishers.flatMap(({ acknowledged }) => acknowledged);
      await this.until(`${device.clientId} has its session and lacks a message`, () => {
        const got = new Set(device.payloads);
        return this.ended.has(device) || owed.every((payload) => got.has(payload));
      });
      if (this.ended.has(device) || this.site.hasLost) continue;
      for (const publisher of publishers)
        this.checkOrder(device.clientId, device.payloads, publisher, () => qos === 1);
    }
  }

  private async checkStream(): Promise<void> {
    const { site } = this;
    await site.until(async () => {
      const messages = await messagesOf(site.leaderOf(STREAM)?.served(STREAM));
      if (messages === undefined) return "the stream is not served";
      const stored = messages.map(({ bytes, start, end, headerBytes }) =>
        bytes.toString("utf8", start + headerBytes, end),
      );
      for (const check of this.streamChecks) check(stored);
      return undefined;
    });
  }

  /** The first copies are the publisher's acknowledged messages, in order. */
  private checkOrder(
    who: string,
    payloads: readonly string[],
    publisher: Device,
    mayRepeat: (payload: string) => boolean,
  ): void {
    const firsts = new Set<string>();
    for (const payload of payloads.filter((one) => one.startsWith(`${publisher.clientId} `))) {
      demand(!firsts.has(payload) || mayRepeat(payload), `${who} got ${payload.trim()} twice`);
      firsts.add(payload);
    }
    this.demandRising(who, [...firsts], publisher);
    for (const payload of publisher.acknowledged)
      demand(firsts.delete(payload), `${who} lacks ${payload.trim()}`);
    // The copy that was refused may not have been the first.
    const refused = [...firsts].find((payload) => !publisher.resent.has(payload));
    demand(refused === undefined, `${who} got ${refused?.trim()}, which was refused`);
    demand(
      publisher.refusals.length === 0 || this.site.wasShortOfRoom,
      `${publisher.clientId} was refused for no reason`,
    );
  }

  /** A publish whose refusal was lost is sent again, and may then be taken after later ones. */
  private demandRising(who: string, payloads: readonly string[], { resent }: Device): void {
    const ordered = this.site.wasShortOfRoom ? payloads.filter((one) => !resent.has(one)) : payloads;
    const numbers = ordered.map((payload) => Number(payload.split(" ")[1]));
    const at = numbers.findIndex((number, index) => number <= (numbers[index - 1] ?? 0));
    demand(at < 0, `${who} got ${ordered[at]?.trim()} after ${ordered[at - 1]?.trim()}`);
  }

  /** Leaves nothing behind, so that the servers can be seen to let go of it all. */
  private async endSessions(): Promise<void> {
    this.isOver = true;
    await this.site.sleep(SILENCE_MS + 2000);
    for (const device of this.devices) device.leave();
    const end = async (clientId: string): Promise<void> => {
      const device = await this.connected(clientId, { clean: true });
      if (clientId === "mixed") device.publish("$mixed", "", 1, { retain: true });
      await this.until("a retained message cannot be cleared", () => device.unfinished === 0);
      device.leave();
    };
    await Promise.all(this.devices.filter(({ clean }) => !clean).map(({ clientId }) => end(clientId)));
    await this.until(
      "a session or a message is left",
      () => this.count("sessions") + this.count("storedMessages") === 0,
    );
  }

  private get mayEndSessions(): boolean {
    return this.site.hasLost || (this.site.wasShortOfRoom && this.hasEvicted);
  }

  /** Not a number while no server leads the sessions. */
  private count(figure: "sessions" | "storedMessages" | "retainedMessages"): number {
    const { site } = this;
    const id = site.groups.find(({ config }) => config === undefined)!.id;
    const leader = site.nodes.find((node) => site.size === 1 || node.leaderOf(id) === node.name);
    return leader?.server?.sessionStats()?.[figure] ?? Number.NaN;
  }

  private device(clientId: string, options: DeviceOptions): Device {
    const { world, visitorNetwork } = this.site;
    const device = new Device(world, visitorNetwork, clientId, { keepalive: KEEP_ALIVE_SECONDS, ...options });
    this.devices.push(device);
    return device;
  }

  private async connected(clientId: string, options: DeviceOptions = {}): Promise<Device> {
    const { random, site } = this;
    const properties = { receiveMaximum: random.pick([2, 20, 65_535]) };
    const device = this.device(clientId, { version: random.pick([4, 5] as const), properties, ...options });
    await this.until(`${clientId} cannot connect`, () => device.connect(site.anyHost()));
    return device;
  }

  private async subscribed(clientId: string, qos: 1 | 2, filters: readonly string[]): Promise<Device> {
    const device = await this.connected(clientId);
    for (const filter of filters)
      demand((await device.subscribe(filter, qos)) === qos, `${clientId} cannot subscribe`);
    return device;
  }

  /** Keeps it connected. It also moves on a whim, and when it has waited a while for an answer. */
  private roam(device: Device): Device {
    const { site, random } = this;
    this.spawn(async () => {
      for (; !this.isOver; await site.sleep(random.spread(50, 1000))) {
        const isSilent = site.world.nowMs - device.heardAtMs > SILENCE_MS && device.unfinished > 0;
        if (device.ready && !isSilent && !(this.isFaulty && random.chance(0.03))) continue;
        if (random.chance(0.5)) device.drop();
        if (this.isFaulty && random.chance(0.1)) await site.sleep(random.spread(100, 3000));
        if (this.isOver || !(await device.connect(site.anyHost())) || device.sessionPresent) continue;
        const wasEvicted = device.clientId === "absent" && this.hasEvicted;
        demand(wasEvicted || this.mayEndSessions, `${device.clientId} lost its session`);
        this.ended.add(device);
      }
    });
    return device;
  }

  private beBusy(durationMs: number): void {
    this.busyUntilMs = Math.max(this.busyUntilMs, this.site.world.nowMs + durationMs);
  }

  private publishOften(device: Device, gapMsMax: number, publish: (payload: string) => void): void {
    const { site, random } = this;
    this.spawn(async () => {
      for (let number = 1; this.isFaulty; await site.sleep(random.spread(1, gapMsMax))) {
        if (site.world.nowMs >= this.busyUntilMs) await site.sleep(gapMsMax);
        if (!this.isFaulty || site.world.nowMs >= this.busyUntilMs || device.unfinished >= UNFINISHED_MAX)
          continue;
        publish(`${device.clientId} ${number++} `);
        site.provoke();
      }
    });
  }

  private until(complaint: string, holds: () => boolean | Promise<boolean>): Promise<void> {
    return this.site.until(async () => ((await holds()) ? undefined : complaint), PATIENCE_MS);
  }

  private spawn(work: () => Promise<void>): void {
    work().catch((error: unknown) => failRun(this.site.world, error));
  }
}
