// A hub and its leaves copy each other's streams, work on each other's jobs and pass plain messages, while every site
// meets faults of its own and the links between them fail. All sites use the same names for streams and consumers.
// The server's module is loaded beforehand, since simulated time does not wait for one.
import "../../src/server/leaves.js";
import { LEAF_PORT_DEFAULT } from "../../src/config/leaf-options.js";
import type { NatsClient } from "./client/nats-client.js";
import { outgoing, type Reply, type Visitor } from "./client/visitor.js";
import { cutLinks } from "./cluster/link-faults.js";
import { remoteFor } from "./leaf-remote.js";
import { CopyModel, type Held } from "./model/copy-model.js";
import type { World } from "./platform/index.js";
import { Site } from "./site.js";
import { demand, failRun, Violation } from "./violation.js";

const HUB_DOMAIN = "hub";
const LEAF_NAMES = ["east", "west"];
const LEAF_CLUSTER_SIZE = 3;
const MESSAGES_EACH = 20;
const JOBS_EACH = 10;
const DUPLICATE_WINDOW_NS = 3600e9;
const ACK_WAIT_NS = 2e9;
/** It takes up to 30 s to give up a link that is dead, and then everything has as long again. */
const CATCH_UP_MS_MAX = 60_000;
/** The streams of each leaf that the hub's `ALL` gathers. */
const RETENTIONS = { LIMITS: "limits", QUEUE: "workqueue", INTEREST: "interest" };
const ORIGINS = Object.keys(RETENTIONS);
const GROUP = "group";

/** A site, with its JetStream domain and a client of its own. */
interface Place {
  readonly site: Site;
  readonly domain: string;
  readonly visitor: Visitor;
}

export async function simulateLeaves(hub: Site): Promise<void> {
  const { world } = hub;
  const placeOf = (site: Site, domain: string): Place => ({ site, domain, visitor: site.visitor() });
  const leaves = LEAF_NAMES.slice(0, world.random.pick([1, 2, 2])).map((name, at) => {
    const isCluster = at === 0 && world.random.chance(0.3);
    return placeOf(addLeaf(hub, name, isCluster ? LEAF_CLUSTER_SIZE : 1), name);
  });
  const run = new Run(world, placeOf(hub, HUB_DOMAIN), leaves);
  // Each leaf has to be playing before it is started.
  const work = world.sleep(0).then(() => run.run());
  await Promise.all(leaves.map(({ site }) => site.play(() => work)));
}

/** Before either is started. The leaf's name is its domain, and each of its nodes dials the hub. */
export function addLeaf(hub: Site, name: string, size: number): Site {
  const { world, trace } = hub;
  const leaf = new Site(world, size, trace, { name });
  hub.configure({ jetstreamDomain: HUB_DOMAIN, leafPort: LEAF_PORT_DEFAULT });
  leaf.configure({ jetstreamDomain: name, leafRemotes: [remoteFor(hub.hosts)] });
  for (const node of hub.nodes) node.options.leafAdvertise = { host: node.name, port: undefined };
  // A server without a name is a stranger to its hub each time that it starts.
  if (size === 1 && world.random.chance(0.5)) leaf.configure({ serverName: name });
  // Only a message's time tells two sites' acks apart, and on one clock two jobs would often share a microsecond.
  const clockOffsetMs = world.random.pick([-1, 1]) * world.random.spread(500, 10_000);
  for (const { host } of leaf.nodes) host.machine.clockOffsetMs = clockOffsetMs;
  leaf.neighbours.push(hub);
  hub.neighbours.push(leaf);
  return leaf;
}

class Run {
  private readonly model = new CopyModel();
  private readonly places: readonly Place[];
  private readonly broadcasts: Broadcasts;
  /** The jobs that their own worker has acknowledged. */
  private readonly done = new Set<string>();
  private isOver = false;

  constructor(
    private readonly world: World,
    private readonly hub: Place,
    private readonly leaves: readonly Place[],
  ) {
    this.places = [hub, ...leaves];
    this.broadcasts = new Broadcasts(world, this.places);
  }

  async run(): Promise<void> {
    const { world, hub, leaves, places } = this;
    await Promise.all(places.map(({ site }) => site.start()));
    await this.createStreams();
    // Each site's jobs come from the next site, and are done there.
    const workplaces = places.map((_, at) => places[(at + 1) % places.length]!);
    const background = [
      this.broadcasts.run(),
      ...places.map((owner, at) => this.work(owner, workplaces[at]!)),
    ];
    for (const each of background) each.catch((error: unknown) => failRun(world, error));

    const publishing = Promise.all([
      this.publish(hub, hub, "NEWS", MESSAGES_EACH),
      ...leaves.flatMap((leaf) => ORIGINS.map((name) => this.publish(leaf, leaf, name, MESSAGES_EACH))),
      ...places.map((owner, at) => this.publish(workplaces[at]!, owner, "JOBS", JOBS_EACH)),
    ]);
    await Promise.all(places.map(({ site }) => site.underFaults(() => publishing)));

    const calmMs = world.nowMs;
    hub.site.trace.note(() => "every site's faults have ended");
    await Promise.all([this.checkCopies(), this.checkJobs(), this.broadcasts.checkReachAll()]);
    hub.site.trace.measure("seconds for leaves to catch up", (world.nowMs - calmMs) / 1000);
    this.isOver = true;
    await this.checkConsumersGo();
    // What a site is checked for next holds only without links, whose pings and interest cost something.
    for (const { site } of leaves) cutLinks(site, hub.site);
    await Promise.all(places.map(({ site }) => checkReadersGo(site)));
  }

  private async createStreams(): Promise<void> {
    const { hub, leaves, places } = this;
    const keepsNews = this.world.random.chance(0.5);
    await this.createOrigin(hub, "NEWS", keepsNews ? "limits" : "interest");
    for (const leaf of leaves) {
      for (const [name, retention] of Object.entries(RETENTIONS))
        await this.createOrigin(leaf, name, retention);
      await this.create(leaf, "NEWS", { mirror: originAt(hub, "NEWS") });
    }
    const sources = leaves.flatMap((leaf) => ORIGINS.map((name) => originAt(leaf, name)));
    await this.create(hub, "ALL", { sources });
    for (const place of places) {
      await this.createOrigin(place, "JOBS", "workqueue");
      const config = { durable_name: "C", ack_policy: "explicit", ack_wait: ACK_WAIT_NS };
      await place.visitor.api("CONSUMER.CREATE.JOBS.C", { stream_name: "JOBS", config });
    }
    // An interest stream drops what is published before anyone wants it.
    for (const leaf of leaves) await this.settle(leaf, "INTEREST", (state) => state.consumer_count === 1);
    if (!keepsNews) await this.settle(hub, "NEWS", (state) => state.consumer_count === leaves.length);
  }

  private async publish(from: Place, owner: Place, stream: string, count: number): Promise<void> {
    const { random } = this.world;
    const origin = `${owner.domain}.${stream}`;
    const visitor = from.site.visitor();
    for (let number = 0; number < count; number++) {
      const [subject, id] = [`${origin}.${random.pick(["a", "b"])}`, `${origin}-${number}`];
      const payload = id.padEnd(random.spread(1, 3000), " ");
      const { seq } = await visitor.insist(outgoing(subject, { "Nats-Msg-Id": id }, payload));
      this.model.record(origin, { sequence: seq!, subject, body: abridge(payload) });
      for (const { site } of this.places) site.provoke();
      if (random.chance(0.6)) await this.world.sleep(random.spread(10, 8000));
    }
  }

  /** It passes over some deliveries, so a job that is acknowledged by mistake is never done. */
  private async work(owner: Place, { site }: Place): Promise<void> {
    const { random } = this.world;
    const subject = `$JS.${owner.domain}.API.CONSUMER.MSG.NEXT.JOBS.C`;
    while (!this.isOver) {
      const client = await site.connect();
      const inbox = client.newInbox();
      client.subscribe(inbox, ({ reply, payload }) => {
        if (reply === "" || random.chance(0.2)) return;
        const job = abridge(payload.toString());
        demand(job.startsWith(`${owner.domain}.`), `a worker for ${owner.domain} was given ${job}`);
        site.trace.note(() => `a worker acknowledges ${job} on ${reply}`);
        this.done.add(job);
        client.publish({ subject: reply, payload: "+ACK" });
      });
      while (!this.isOver && !client.closed && (await isAnswered(site, client))) {
        client.publish({ subject, payload: JSON.stringify({ batch: 4, expires: 1e9 }) }, inbox);
        await site.sleep(random.spread(300, 1500));
      }
      client.close();
    }
  }

  private async checkCopies(): Promise<void> {
    const { model, hub, leaves } = this;
    const origins = leaves.flatMap(({ domain }) => ORIGINS.map((name) => `${domain}.${name}`));
    const gathered = await this.contents(hub, "ALL", origins.length * MESSAGES_EACH);
    model.checkSourced("ALL", gathered, origins);
    for (const leaf of leaves) {
      const mirrored = await this.contents(leaf, "NEWS", MESSAGES_EACH);
      model.checkMirror(`NEWS of ${leaf.domain}`, mirrored, `${hub.domain}.NEWS`);
      for (const name of ["QUEUE", "INTEREST"])
        await this.settle(leaf, name, ({ messages }) => messages === 0);
    }
  }

  private async checkJobs(): Promise<void> {
    for (const place of this.places) {
      await this.settle(place, "JOBS", ({ messages }) => messages === 0);
      for (const { body } of this.model.publishedTo(`${place.domain}.JOBS`))
        demand(this.done.has(body), `${body} has left its queue, and no worker has acknowledged it`);
    }
  }

  /** A consumer that stayed would keep its origin's messages for ever. */
  private async checkConsumersGo(): Promise<void> {
    await this.hub.visitor.api("STREAM.DELETE.ALL");
    for (const leaf of this.leaves)
      for (const name of ["QUEUE", "INTEREST"])
        await this.settle(leaf, name, (state) => state.consumer_count === 0);
  }

  private async contents(place: Place, name: string, count: number): Promise<Held[]> {
    await this.settle(place, name, ({ messages }) => messages >= count);
    const messages = await place.visitor.messages(name);
    return messages.map(({ payload, ...held }) => ({ ...held, body: abridge(payload) }));
  }

  private settle(
    { site, domain, visitor }: Place,
    name: string,
    isDone: (state: NonNullable<Reply["state"]>) => boolean,
  ): Promise<void> {
    return site.until(async () => {
      const info = await visitor.api(`STREAM.INFO.${name}`);
      if (isDone(info.state!)) return undefined;
      await this.world.sleep(400);
      return `${name} of ${domain} is stuck, or has lost messages: ${JSON.stringify({ ...info, config: undefined })}`;
    }, CATCH_UP_MS_MAX);
  }

  /** A stream's subjects count as interest across links, so no two sites have the same. */
  private createOrigin(place: Place, name: string, retention: string): Promise<void> {
    const subjects = [`${place.domain}.${name}.*`];
    return this.create(place, name, { subjects, retention, duplicate_window: DUPLICATE_WINDOW_NS });
  }

  private async create({ site, visitor }: Place, name: string, settings: object): Promise<void> {
    const num_replicas = this.world.random.chance(0.2) ? 1 : site.size;
    await visitor.api(`STREAM.CREATE.${name}`, { name, num_replicas, ...settings });
  }
}

/** Plain messages from every founding node, to a subscriber on each, and to a queue group with members on some. */
class Broadcasts {
  /** By message, the hosts whose subscriber has had it, and `GROUP` if a member has. */
  private readonly receivers: Set<string>[] = [];
  /** By host, the connection that has subscribed there. */
  private readonly clients = new Map<string, NatsClient>();
  /** The hosts that have a member of the group. */
  private readonly members = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly places: readonly Place[],
  ) {}

  run(): Promise<unknown> {
    return Promise.all(this.places.flatMap(({ site }) => site.hosts.map((host) => this.attend(site, host))));
  }

  /** Messages are lost with a link, so only some round after the last fault has to be whole. */
  checkReachAll(): Promise<void> {
    const { site } = this.places[0]!;
    return site.until(async () => {
      const hosts = this.places.flatMap((place) => place.site.hosts).filter((host) => this.clients.has(host));
      const wanted = hosts.some((host) => this.members.has(host)) ? [...hosts, GROUP] : hosts;
      const sent = hosts.map((host) => ({ host, receivers: this.send(this.clients.get(host)!) }));
      await this.world.sleep(1000);
      for (const { host, receivers } of sent) {
        const missed = wanted.filter((each) => !receivers.has(each));
        if (missed.length > 0) return `a message from ${host} does not reach ${missed.join(", ")}`;
      }
      return undefined;
    }, CATCH_UP_MS_MAX);
  }

  private async attend(site: Site, host: string): Promise<void> {
    const { random } = this.world;
    if (random.chance(0.4)) this.members.add(host);
    for (;;) {
      const client = await site.connect(host);
      // A leaf without a name may be sent what it published before a restart, so each subscriber begins afresh.
      for (const receivers of this.receivers) receivers.delete(host);
      client.subscribe("broadcast", ({ payload }) => this.receive(host, payload));
      if (this.members.has(host))
        client.subscribe("broadcast", ({ payload }) => this.receive(GROUP, payload), GROUP);
      this.clients.set(host, client);
      while (!client.closed && (await isAnswered(site, client))) {
        this.send(client);
        await site.sleep(random.spread(100, 5000));
      }
      client.close();
    }
  }

  private send(client: NatsClient): Set<string> {
    const receivers = new Set<string>();
    client.publish({ subject: "broadcast", payload: `${this.receivers.push(receivers) - 1}` });
    return receivers;
  }

  private receive(receiver: string, payload: Buffer): void {
    const receivers = this.receivers[Number(payload.toString())]!;
    if (receivers.has(receiver))
      failRun(this.world, new Violation(`${receiver} got broadcast ${payload.toString()} twice`));
    receivers.add(receiver);
  }
}

/** A stream with limits is read through a consumer that goes once its reader has been away for a while. */
function checkReadersGo(site: Site): Promise<void> {
  return site.until(() => {
    const served = site.streams.flatMap((stream) => site.leaderOf(stream)?.served(stream) ?? []);
    const read = served.find(({ config, consumers }) => config.retention === "limits" && consumers.size > 0);
    return read && `${read.config.name} keeps a consumer for a copy that is out of reach`;
  }, CATCH_UP_MS_MAX);
}

/** A client is not told that its server has lost power. */
async function isAnswered(site: Site, client: NatsClient): Promise<boolean> {
  return (await site.within(client.flush().then(() => true))) === true;
}

function originAt({ domain }: Place, name: string): object {
  return { name, external: { api: `$JS.${domain}.API` } };
}

/** A padded payload, short enough for a complaint. */
function abridge(payload: string): string {
  return `${payload.trimEnd()}/${payload.length}`;
}
