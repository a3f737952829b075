import { isDeepStrictEqual } from "node:util";
import { formatAddress } from "../config/addresses.js";
import type { Clock, Timer } from "../platform/clock.js";
import type { Logger } from "../platform/logger.js";
import type { Address, Network } from "../platform/network.js";
import type { Random } from "../platform/random.js";
import { describeError } from "../support/errors.js";
import type { LinkCredentials } from "./handshake.js";
import type { ClusterSettings, RouteAddress, RouteSurvey } from "./mesh.js";
import { PEER_ADDRESSES_MAX, type PeerAddress } from "./wire.js";

/** The size of a cluster whose routes do not tell it. */
const DEFAULT_SIZE = 3;
const RESOLVE_MS_MIN = 250;
const RESOLVE_MS_MAX = 2000;

interface RouteEntry {
  readonly route: RouteAddress;
  /** By each address that its host last stood for. */
  readonly targets: Map<string, DialTarget>;
  /** Ends the look-up that is under way. A route has one at a time. */
  lookUp: AbortController | undefined;
}

/** Where other nodes may be: the configured routes, and what peers have passed on. It keeps them dialled. */
export class AddressBook {
  #settings: ClusterSettings;
  readonly #context: DialContext;
  #routes: readonly RouteEntry[];
  readonly #learned = new Map<string, DialTarget>();
  #resolveTimer: Timer | undefined;
  #resolveMs = RESOLVE_MS_MIN;
  #stopped = false;

  constructor(settings: ClusterSettings, context: DialContext) {
    this.#settings = settings;
    this.#context = context;
    this.#routes = distinctRoutes(settings.routes).map(newEntry);
  }

  get expectedSize(): number {
    return this.#settings.size ?? this.#count().size ?? DEFAULT_SIZE;
  }

  get survey(): RouteSurvey {
    const { nodes, size } = this.#count();
    const basis =
      size === this.expectedSize ? "routes" : this.#settings.size === undefined ? "guess" : "size";
    return { nodes, basis };
  }

  rediscover(): void {
    const isGuess = this.survey.basis === "guess";
    for (const { targets } of this.#routes)
      for (const target of targets.values()) if (isGuess || target.node === undefined) target.dialNow();
  }

  start(): void {
    this.#resolveAll();
  }

  /** A node whose route is dropped stays linked, and is dialled again at the address that it gave. */
  reconfigure(settings: ClusterSettings): void {
    if (this.#stopped) return;
    this.#settings = settings;
    const before = this.#routes;
    this.#routes = distinctRoutes(settings.routes).map(
      (route) => before.find((entry) => isDeepStrictEqual(entry.route, route)) ?? newEntry(route),
    );
    for (const entry of before) {
      if (this.#routes.includes(entry)) continue;
      entry.lookUp?.abort();
      this.#retarget(entry, []);
    }
    this.#resolveAll();
  }

  /** What a node says of itself replaces what was known. What others say of it counts only while it is not linked. */
  learn({ name, address }: PeerAddress): void {
    const known = this.#learned.get(name);
    if (this.#stopped || name === this.#context.self) return;
    if (known !== undefined && formatAddress(known.address) === formatAddress(address)) return;
    this.#forget(name);
    if (this.#learned.size >= PEER_ADDRESSES_MAX)
      this.#forget([...this.#learned.keys()].find((other) => !this.#context.isLinked(other)));
    if (this.#learned.size >= PEER_ADDRESSES_MAX) return;
    const target = new DialTarget(this.#context, address, () => this.#gossipCredentials(), "gossip", name);
    this.#learned.set(name, target);
    target.start();
  }

  onPeerDown(name: string): void {
    if (this.#stopped) return;
    for (const target of this.#targets())
      if (target.node === name || target.node === undefined) target.rouse();
    this.#resolveMs = RESOLVE_MS_MIN;
    this.#resolveLater();
  }

  stop(): void {
    this.#stopped = true;
    this.#resolveTimer?.cancel();
    for (const { lookUp } of this.#routes) lookUp?.abort();
    for (const target of this.#targets()) target.stop();
  }

  /** An address that has not answered counts as another node, so the size is never too small. A seed tells none. */
  #count(): { nodes: string[]; size: number | undefined } {
    const named = new Set<string>();
    let unknown = 0;
    for (const { route, targets } of this.#routes) {
      const nodes = new Set([...targets.values()].flatMap((target) => target.node ?? []));
      if (this.#isOwn(route)) nodes.add(this.#context.self);
      unknown += Math.max(1, nodes.size, nodesBehind([...targets.values()])) - nodes.size;
      for (const node of nodes) named.add(node);
    }
    const isSeed = named.size + unknown < (this.#routes.length > 1 ? 2 : DEFAULT_SIZE);
    named.add(this.#context.self);
    return { nodes: [...named], size: isSeed ? undefined : named.size + unknown };
  }

  #targets(): DialTarget[] {
    return [...this.#routes.flatMap(({ targets }) => [...targets.values()]), ...this.#learned.values()];
  }

  #forget(name: string | undefined): void {
    if (name === undefined) return;
    this.#learned.get(name)?.stop();
    this.#learned.delete(name);
  }

  #isOwn(address: Address): boolean {
    const { listen, advertise = listen } = this.#settings;
    return [listen, this.#context.bound, advertise].some(
      (own) => formatAddress(own) === formatAddress(address),
    );
  }

  #gossipCredentials(): LinkCredentials | undefined {
    const route = this.#routes.find((entry) => entry.route.user !== undefined)?.route;
    return this.#settings.authorization ?? this.#credentialsOf(route);
  }

  #credentialsOf(route: RouteAddress | undefined): LinkCredentials | undefined {
    if (route?.user === undefined) return this.#settings.authorization;
    return { user: route.user, password: route.password ?? "" };
  }

  #resolveAll(): void {
    for (const entry of this.#routes) if (entry.lookUp === undefined) void this.#resolve(entry);
    this.#resolveLater();
  }

  #resolveLater(): void {
    this.#resolveTimer?.cancel();
    if (this.#routes.length === 0) return;
    this.#resolveTimer = this.#context.clock.after(this.#resolveMs, () => {
      this.#resolveMs = Math.min(this.#resolveMs * 2, RESOLVE_MS_MAX);
      if (this.#context.isShortOfPeers() || this.#routes.some(({ targets }) => targets.size === 0))
        this.#resolveAll();
    });
  }

  async #resolve(entry: RouteEntry): Promise<void> {
    const { signal } = (entry.lookUp = new AbortController());
    // The addresses that it last had stay in use while the name cannot be looked up.
    const hosts = await this.#context.network.resolve(entry.route.host, signal).catch((error: unknown) => {
      if (!signal.aborted)
        this.#context.warnings.warn(
          `Cannot look up the route ${formatAddress(entry.route)} yet: ${describeError(error)}`,
        );
    });
    entry.lookUp = undefined;
    if (hosts !== undefined && !signal.aborted) this.#retarget(entry, hosts.slice(0, PEER_ADDRESSES_MAX));
  }

  #retarget({ route, targets }: RouteEntry, hosts: readonly string[]): void {
    for (const [host, target] of targets) {
      if (hosts.includes(host)) continue;
      target.stop();
      targets.delete(host);
    }
    for (const host of hosts) {
      if (targets.has(host)) continue;
      const address = { host, port: route.port };
      const node = this.#isOwn(address) ? this.#context.self : undefined;
      const target = new DialTarget(this.#context, address, () => this.#credentialsOf(route), "route", node);
      targets.set(host, target);
      target.start();
    }
  }
}

/** A name may give each node an address of either family, so the families are counted apart. */
function nodesBehind(targets: readonly DialTarget[]): number {
  const countOf = (isV6: boolean): number => {
    const family = targets.filter(({ address }) => address.host.includes(":") === isV6);
    return new Set(family.map((target) => target.node ?? target)).size;
  };
  return Math.max(countOf(false), countOf(true));
}

function distinctRoutes(routes: readonly RouteAddress[]): RouteAddress[] {
  return [...new Map(routes.map((route) => [formatAddress(route), route])).values()];
}

function newEntry(route: RouteAddress): RouteEntry {
  return { route, targets: new Map(), lookUp: undefined };
}

const REDIAL_MS_MIN = 100;
const REDIAL_MS_MAX = 1000;
/** An address that has failed this often, while no node is missing, is probably nobody's. */
const FAILURES_BEFORE_REST = 30;
const REST_MS = 15_000;

interface DialContext {
  readonly clock: Clock;
  readonly random: Random;
  readonly network: Network;
  readonly warnings: ThrottledLog;
  readonly self: string;
  /** Where this node listens. */
  readonly bound: Address;
  isLinked(name: string): boolean;
  isShortOfPeers(): boolean;
  /** Gives the name of the node that answered and could be linked, which may be this one. Never rejects. */
  dial(target: DialTarget): Promise<string | undefined>;
}

/** One address, dialled until the node behind it is linked or turns out to be this one. */
export class DialTarget {
  readonly #context: DialContext;
  #failures = 0;
  #timer: Timer | undefined;
  #dialling = false;
  #stopped = false;

  constructor(
    context: DialContext,
    readonly address: Address,
    /** Asked for at each dial, since a reload may change them. */
    readonly credentials: () => LinkCredentials | undefined,
    /** An address that a peer passed on is for one node. A route's is for whichever node answers. */
    readonly origin: "route" | "gossip",
    public node: string | undefined,
  ) {
    this.#context = context;
  }

  get #wanted(): boolean {
    if (this.#stopped || this.node === this.#context.self) return false;
    return this.node === undefined || !this.#context.isLinked(this.node);
  }

  start(): void {
    // A route to the same node, or a dial from it, gets a moment to finish first.
    if (this.origin === "gossip") this.#wait();
    else void this.#dial();
  }

  /** Begins again with short waits. */
  rouse(): void {
    this.#failures = 0;
    if (!this.#dialling) this.#wait();
  }

  /** Dials even if the node that last answered is linked, since another may answer this time. */
  dialNow(): void {
    if (this.#dialling || this.#stopped) return;
    this.#timer?.cancel();
    void this.#attempt();
  }

  stop(): void {
    this.#stopped = true;
    this.#timer?.cancel();
  }

  async #dial(): Promise<void> {
    if (this.#wanted) await this.#attempt();
  }

  async #attempt(): Promise<void> {
    this.#dialling = true;
    const found = await this.#context.dial(this);
    this.#dialling = false;
    if (this.origin === "route") this.node = found ?? this.node;
    this.#failures++;
    this.#wait();
  }

  #wait(): void {
    this.#timer?.cancel();
    if (!this.#wanted) return;
    const resting = this.#failures >= FAILURES_BEFORE_REST && !this.#context.isShortOfPeers();
    const delayMs = resting ? REST_MS : Math.min(REDIAL_MS_MIN * 1.5 ** this.#failures, REDIAL_MS_MAX);
    this.#timer = this.#context.clock.after(
      delayMs * (1 - this.#context.random.fraction() / 2),
      () => void this.#dial(),
    );
  }
}

const PERIOD_MS = 10 * 60_000;
const LINES_PER_PERIOD_MAX = 256;

/** Warnings about what is tried again every second. Each is logged once in a period. */
export class ThrottledLog {
  readonly #logger: Logger;
  readonly #clock: Clock;
  readonly #logged = new Set<string>();
  #periodEndsAtMs = 0;

  constructor(logger: Logger, clock: Clock) {
    this.#logger = logger;
    this.#clock = clock;
  }

  warn(line: string): void {
    const nowMs = this.#clock.monotonicMs();
    if (nowMs >= this.#periodEndsAtMs) {
      this.#logged.clear();
      this.#periodEndsAtMs = nowMs + PERIOD_MS;
    }
    if (this.#logged.has(line) || this.#logged.size >= LINES_PER_PERIOD_MAX) return this.#logger.debug(line);
    this.#logged.add(line);
    this.#logger.warn(line);
  }
}
