import { CATALOG_GROUP } from "../../src/node/definition.js";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { GLOBAL_ACCOUNT_NAME } from "../../src/routing/account.js";
import { recoverAsSoleMember } from "../../src/server/offline.js";
import { type StoreTuning, tuningFor } from "../../src/store/tuning.js";
import { NatsClient } from "../sim/client/nats-client.js";
import { Host, STORE_FOLDER } from "../sim/host.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";
import { Trace } from "../sim/trace.js";

const KIB = 1024;
const CLUSTER_PORT = 6222;
const PATIENCE_MS = 30_000;

/** About twenty messages fill a segment, and no applied entry is kept for a follower that is away. */
export const TUNING: StoreTuning = {
  ...tuningFor(2 ** 30),
  firstJournalFileBytes: 64 * KIB,
  journalFileBytes: 64 * KIB,
  checkpointJournalBytes: 256 * KIB,
  blockBytes: 2 * KIB,
  unwrittenBytes: 4 * KIB,
  segmentBytes: 20 * KIB,
  cacheBytes: 256,
  reclaimBytesMin: 4 * KIB,
  marginBytes: 512 * KIB,
  ballastBytes: 128 * KIB,
  ceilingStep: 50,
  logTailBytes: 0,
};

export const payloadOf = (sequence: number) => `message ${sequence} `.padEnd(1000, ".");

/** Real servers on the simulated platform, where nothing goes wrong but what a test does. */
export class Rig {
  readonly hosts: Host[];
  /** Every call that one node has made to another. */
  readonly calls: { from: string; to: string; method: string; answerBytes: number }[] = [];
  framesSent = 0;
  published = 0;
  private readonly options: Overrides[];
  private readonly network;
  private readonly clients = new Map<Host, NatsClient>();

  constructor(
    readonly world: World,
    private readonly overrides: Overrides,
    tuning: StoreTuning,
    /** Each node's own options. There are at least three nodes. */
    nodes: Overrides[] = [],
  ) {
    const trace = new Trace(world, undefined);
    this.network = world.machine("client").boot().network;
    const names = Array.from({ length: Math.max(3, nodes.length) }, (_, at) => `n${at + 1}`);
    this.overrides = {
      clusterName: "rig",
      clusterPort: CLUSTER_PORT,
      routes: names.map((host) => ({ host, port: CLUSTER_PORT, credentials: undefined })),
      ...overrides,
    };
    this.options = names.map((serverName, at) => ({ ...this.overrides, ...nodes[at], serverName }));
    this.hosts = names.map((name, at) => new Host(name, world, tuning, trace, this.options[at]));
  }

  static run(story: (rig: Rig) => Promise<void>, overrides: Overrides = {}, tuning = TUNING) {
    return new Rig(new World(1), overrides, tuning).run(story);
  }

  static runOn(nodes: Overrides[], story: (rig: Rig) => Promise<void>, overrides: Overrides = {}) {
    return new Rig(new World(1), overrides, TUNING, nodes).run(story);
  }

  run(story: (rig: Rig) => Promise<void>) {
    const whole = async () => {
      await this.start(...this.hosts);
      await this.healthy();
      await story(this);
    };
    return runToEnd(this.world, whole(), 1_000_000);
  }

  host(name: string) {
    return this.hosts.find(({ machine }) => machine.name === name)!;
  }

  async restartWith(name: string, change: Overrides) {
    const host = this.host(name);
    await host.stop();
    Object.assign(this.options[this.hosts.indexOf(host)]!, change);
    await this.start(host);
    await this.healthy();
  }

  get running() {
    return this.hosts.filter(({ machine, server }) => machine.running && server !== undefined);
  }

  async start(...hosts: Host[]) {
    await Promise.all(hosts.map((host) => host.start().then(() => this.tap(host))));
  }

  /** As `holdfast recover --yes` does, on a stopped node. */
  async recover({ machine }: Host) {
    const ignore = () => {};
    const logger = {
      tracing: false,
      trace: ignore,
      debug: ignore,
      info: ignore,
      warn: ignore,
      error: ignore,
    };
    const options = { ...DEFAULT_OPTIONS, ...this.overrides, storeDir: STORE_FOLDER };
    await recoverAsSoleMember({ platform: machine.boot(), logger, options }, machine.name, TUNING);
    machine.kill();
  }

  async until(what: string, holds: () => boolean | Promise<boolean>) {
    const endMs = this.world.nowMs + PATIENCE_MS;
    while (!(await holds())) {
      const troubles = this.running.map((host) => `${host.machine.name}: ${storeOf(host).unhealthy()}`);
      if (this.world.nowMs > endMs) throw new Error(`never saw ${what} (${troubles.join("; ")})`);
      await this.world.sleep(100);
    }
  }

  healthy(hosts = this.running) {
    return this.until("health", () => hosts.every((host) => storeOf(host).unhealthy() === undefined));
  }

  /** Every node is healthy, and the stream has this many replicas with nothing to catch up on. */
  async whole(replicas = 3) {
    await this.until("every replica current", () => {
      const leader = this.leader();
      const others = leader && storeOf(leader).cluster!.report(this.served(leader)!.id)?.replicas;
      return others?.length === replicas - 1 && others.every(({ current, lag }) => current && lag === 0);
    });
    await this.healthy();
  }

  async client(host = this.running[0]!) {
    if (this.clients.get(host)?.closed !== false)
      this.clients.set(
        host,
        await NatsClient.connect(this.network, host.address, `inbox.${host.machine.name}`),
      );
    return this.clients.get(host)!;
  }

  async request(subject: string, payload: string, host = this.running[0]!, id?: string) {
    const headers = id && { headerBlock: Buffer.from(`NATS/1.0\r\nNats-Msg-Id: ${id}\r\n\r\n`) };
    const answering = (await this.client(host)).request({ subject, payload, ...headers });
    const answer = await Promise.race([answering, this.world.sleep(5000)]);
    return answer?.payload.length ? JSON.parse(answer.payload.toString()) : undefined;
  }

  api(action: string, body: object = {}) {
    return this.request(`$JS.API.${action}`, JSON.stringify(body));
  }

  async create(settings: object = {}, name = "S") {
    const { error } = await this.api(`STREAM.CREATE.${name}`, { name, num_replicas: 3, ...settings });
    if (error !== undefined) throw new Error(error.description);
  }

  async publish(count: number) {
    await this.until("a leader", () => this.leader() !== undefined);
    for (let left = count; left > 0; left--) {
      const ack = await this.request("S", payloadOf(++this.published), this.leader());
      if (ack?.seq !== this.published) throw new Error(`a publish got ${JSON.stringify(ack)}`);
    }
  }

  served(host: Host) {
    return host.server!.directory!.streams(GLOBAL_ACCOUNT_NAME).get("S");
  }

  leader() {
    return this.running.find((host) => this.served(host) !== undefined);
  }

  catalogLeader() {
    return this.running.find((host) => storeOf(host).cluster!.leaderOf(CATALOG_GROUP) === host.machine.name);
  }

  /** The stream's leader, and then the others. */
  cast() {
    const leader = this.leader()!;
    return [leader, ...this.hosts.filter((host) => host !== leader)] as [Host, Host, Host];
  }

  /** Makes the node lead, and gives the published sequences that it cannot serve as they were published. */
  async missingOn(host: Host) {
    await this.until(`${host.machine.name} lead`, async () => {
      if (this.served(host) === undefined)
        await this.api("STREAM.LEADER.STEPDOWN.S", { placement: { preferred: host.machine.name } });
      return this.served(host) !== undefined;
    });
    const sequences = Array.from({ length: this.published }, (_, index) => index + 1);
    const messages = await this.served(host)!.messages.read(sequences);
    return sequences.filter((sequence) => {
      const message = messages[sequence - 1];
      return (
        message?.bytes.toString("latin1", message.start + message.headerBytes, message.end) !==
        payloadOf(sequence)
      );
    });
  }

  private tap(host: Host) {
    const { mesh } = storeOf(host).cluster!;
    const [send, call] = [mesh.send.bind(mesh), mesh.call.bind(mesh)];
    mesh.send = (...frame) => {
      this.framesSent++;
      return send(...frame);
    };
    mesh.call = async (to, method, ...rest) => {
      const noted = { from: mesh.self, to, method, answerBytes: 0 };
      this.calls.push(noted);
      const answer = await call(to, method, ...rest);
      noted.answerBytes = answer?.length ?? 0;
      return answer;
    };
  }
}

export const storeOf = (host: Host) => host.server!.store!;

export const filesOf = (host: Host, folder: string) => host.machine.disk.list(`${STORE_FOLDER}/${folder}`);

/** Flips a bit in the message, in each file of that folder which holds it. */
export function damage(host: Host, sequence: number, folder = "streams") {
  const { disk } = host.machine;
  const text = `message ${sequence} `;
  const paths = filesOf(host, folder).filter((path) => disk.read(path).includes(text));
  if (paths.length === 0) throw new Error(`no file in ${folder} holds ${text}`);
  for (const path of paths) disk.flipBit(path, disk.read(path).indexOf(text) + 20);
  return paths;
}

export function wipe(host: Host, folder = "") {
  for (const path of filesOf(host, folder)) host.machine.disk.delete(path);
}
