// Two simulated servers whose routers are joined as a leaf link joins them. Unlike a real link, this one can lose a
// chosen message, crawl or fall silent, and all of that in simulated time.
import { expect } from "vitest";
import { DEFAULT_OPTIONS } from "../../../src/config/options.js";
import { silentLogger } from "../../../src/platform/logger.js";
import { innerEndpoint, type Message, type Subscription } from "../../../src/routing/message.js";
import { Server } from "../../../src/server/server.js";
import { NatsClient } from "../../sim/client/nats-client.js";
import { World } from "../../sim/platform/index.js";

const LATENCY_MS = 5;

export class Site {
  readonly machine;
  readonly complaints: string[] = [];
  server!: Server;
  client!: NatsClient;
  maxPayloadBytes = DEFAULT_OPTIONS.maxPayloadBytes;
  #starts = 0;

  constructor(
    readonly world: World,
    readonly domain: string,
  ) {
    this.machine = world.machine(domain);
  }

  get router() {
    return this.server.parts.accounts.global.router;
  }

  async start() {
    const { world, domain, maxPayloadBytes } = this;
    const complain = (line: string) => void this.complaints.push(line);
    const logger = { ...silentLogger, warn: complain, error: complain };
    const options = { ...DEFAULT_OPTIONS, storeDir: "/data", jetstreamDomain: domain, maxPayloadBytes };
    const platform = this.machine.boot();
    this.server = await world.run(Server.start({ platform, logger, options, onFailure: expect.unreachable }));
    const { network } = world.machine(`client of ${domain}`).boot();
    const address = { host: domain, port: DEFAULT_OPTIONS.port };
    this.client = await world.run(NatsClient.connect(network, address, `in.${domain}.${++this.#starts}`));
  }

  async request(subject: string, payload: string) {
    return JSON.parse((await this.client.request({ subject, payload })).payload.toString());
  }

  api(operation: string, body?: object) {
    return this.world.run(this.request(`$JS.API.${operation}`, body ? JSON.stringify(body) : ""));
  }

  async put(name: string, settings: object, verb = "CREATE") {
    expect((await this.api(`STREAM.${verb}.${name}`, { name, ...settings })).error).toBeUndefined();
  }

  info(name: string) {
    return this.api(`STREAM.INFO.${name}`);
  }

  /** Each body is padded with spaces to `bytes`. */
  async publish(bodies: readonly string[], { subject = "s.a", bytes = 0 } = {}) {
    const acks = await this.world.run(
      Promise.all(bodies.map((body) => this.request(subject, body.padEnd(bytes)))),
    );
    expect(acks.filter(({ error }) => error)).toEqual([]);
  }

  async bodies(name: string) {
    const bodies: string[] = [];
    for (let seq = 1; ;) {
      const { message } = await this.api(`STREAM.MSG.GET.${name}`, { seq, next_by_subj: ">" });
      if (message === undefined) return bodies;
      bodies.push(atob(message.data).trimEnd());
      seq = message.seq + 1;
    }
  }

  async consumers(stream: string): Promise<string[]> {
    return (await this.api(`CONSUMER.NAMES.${stream}`)).consumers;
  }
}

export class Bridge {
  bytesPerMs = Infinity;
  /** Of the messages that have been sent, in both directions. */
  bytes = 0;
  isSilent = false;
  /** A message that is lost on the way, with no sign to its sender. */
  loses: (target: string, message: Message) => boolean = () => false;
  /** A message that is declined, as permissions would. */
  denies: (target: string) => boolean = () => false;
  #undo: (() => void)[] = [];

  constructor(readonly sites: readonly [Site, Site]) {}

  connect() {
    const [one, other] = this.sites;
    const [there, back] = [this.#lane(), this.#lane()];
    this.#join(one, other, there, back);
    this.#join(other, one, back, there);
  }

  cut() {
    for (const undo of this.#undo.splice(0)) undo();
  }

  /** Tells `from` what `to` subscribes to, and carries those messages. */
  #join(from: Site, to: Site, forward: Lane, backward: Lane) {
    const [source, sink] = [from.router, to.router];
    const deliver = (message: Message) => {
      const target = source.targetOf(message);
      if (message.origin === backward.endpoint || this.denies(target)) return false;
      const bytes = Buffer.from(message.bytes.subarray(message.start, message.end));
      const copy = { ...message, bytes, start: 0, end: bytes.length, origin: forward.endpoint };
      const size = bytes.length + target.length + copy.reply.length;
      this.bytes += size;
      if (!this.loses(target, copy))
        forward.send(size, () =>
          target === copy.subject ? sink.publish(copy) : sink.publishTo(target, copy),
        );
      return true;
    };
    const proxies = new Map<object, Subscription>();
    const announce = (key: object, subject: string, change: number) =>
      backward.send(subject.length, () => {
        if (change > 0) proxies.set(key, { subject, queue: "", endpoint: backward.endpoint, deliver });
        if (change > 0) source.subscribe(proxies.get(key)!);
        else source.unsubscribe(proxies.get(key)!);
      });
    announce(to, `$JS.${to.domain}.API.>`, +1);
    const stopObserving = sink.observe((subscription, change) => {
      const { subject, endpoint } = subscription;
      if (endpoint !== forward.endpoint && /^\$JS(C|\.(S|M|FC|ACK))\.|^deliver/.test(subject))
        announce(subscription, subject, change);
    });
    this.#undo.push(stopObserving, () => proxies.forEach((proxy) => source.unsubscribe(proxy)));
  }

  /** One direction, which keeps its order. */
  #lane() {
    const { world } = this.sites[0];
    const queue: { dueMs: number; arrive: () => void }[] = [];
    let [holds, freeAtMs, isCut, isWaiting] = [0, 0, false, false];
    const pump = () => {
      isWaiting = false;
      while (!isCut && !this.isSilent && holds === 0 && queue[0]?.dueMs <= world.nowMs)
        queue.shift()!.arrive();
      awaitNext();
    };
    const awaitNext = () => {
      if (isCut || isWaiting || queue.length === 0) return;
      isWaiting = true;
      world.schedule(Math.max(1, queue[0].dueMs - world.nowMs), pump);
    };
    const holdReads = () => {
      holds++;
      return () => holds--;
    };
    this.#undo.unshift(() => (isCut = true));
    return {
      endpoint: { ...innerEndpoint(), holdReads },
      send: (size: number, arrive: () => void) => {
        freeAtMs = Math.max(freeAtMs, world.nowMs) + size / this.bytesPerMs;
        queue.push({ dueMs: freeAtMs + LATENCY_MS, arrive });
        awaitNext();
      },
    };
  }
}

type Lane = { endpoint: Message["origin"]; send(size: number, arrive: () => void): void };

export const EDGE = { name: "S", external: { api: "$JS.edge.API" } };

/** An edge with a stream S on `s.>`, and a hub, which are linked. */
export async function linkedSites(
  origin = {},
  { seed = 1, hubBudgetBytes = 2 ** 30, maxPayloadBytes = DEFAULT_OPTIONS.maxPayloadBytes } = {},
) {
  const world = new World(seed);
  const [hub, edge] = [new Site(world, "hub"), new Site(world, "edge")];
  hub.machine.budgetBytes = hubBudgetBytes;
  edge.maxPayloadBytes = maxPayloadBytes;
  for (const site of [hub, edge]) await site.start();
  const link = new Bridge([hub, edge]);
  link.connect();
  const makeOrigin = () => edge.put("S", { subjects: ["s.>"], ...origin });
  await makeOrigin();
  return {
    world,
    hub,
    edge,
    link,
    makeOrigin,
    /** The state of the hub's stream T in its origin, after this long. */
    async progress(afterMs = 1000) {
      await world.advance(afterMs);
      const { mirror, sources, state } = await hub.info("T");
      const { lag, active, error } = mirror ?? sources[0];
      return { count: state.messages, lag, active, error: error?.description };
    },
    async cutPower(site: Site) {
      link.cut();
      site.machine.powerCut();
      await site.start();
      link.connect();
    },
  };
}

export function numbered(count: number, first = 1, prefix = "m") {
  return Array.from({ length: count }, (_, at) => `${prefix}${first + at}`);
}
