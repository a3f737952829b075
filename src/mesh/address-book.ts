import { isDeepStrictEqual } from "node:util";
import type { Timer } from "../platform/clock.js";
import type { Address, Network } from "../platform/network.js";
import { describeError } from "../support/errors.js";
import type { Credentials } from "./handshake.js";
import type { RouteSurvey } from "./mesh.js";
import type { Notices } from "./notices.js";
import type { ClusterSettings, Route } from "./settings.js";
import { type DialContext, Target } from "./target.js";
import { addressText, type Member, MEMBERS_MAX } from "./wire.js";

/** The size of a cluster whose routes do not tell it. */
const DEFAULT_SIZE = 3;
const RESOLVE_MS_MIN = 250;
const RESOLVE_MS_MAX = 2000;

interface RouteEntry {
  readonly route: Route;
  /** By each address that its host last stood for. */
  readonly targets: Map<string, Target>;
  /** Ends the look-up that is under way. A route has one at a time. */
  lookUp: AbortController | undefined;
}

/** Where other nodes may be: the configured routes, and what peers have passed on. It keeps them dialled. */
export class AddressBook {
  private routes: readonly RouteEntry[];
  private readonly learned = new Map<string, Target>();
  private resolveTimer: Timer | undefined = undefined;
  private resolveMs = RESOLVE_MS_MIN;
  private stopped = false;

  constructor(
    private settings: ClusterSettings,
    private readonly bound: Address,
    private readonly network: Network,
    private readonly notices: Notices,
    private readonly context: DialContext,
  ) {
    this.routes = distinctRoutes(settings.routes).map(newEntry);
  }

  get expectedSize(): number {
    return this.settings.size ?? this.count().size ?? DEFAULT_SIZE;
  }

  get survey(): RouteSurvey {
    const { nodes, size } = this.count();
    const basis = size === this.expectedSize ? "routes" : this.settings.size === undefined ? "guess" : "size";
    return { nodes, basis };
  }

  rediscover(): void {
    const isGuess = this.survey.basis === "guess";
    for (const { targets } of this.routes)
      for (const target of targets.values()) if (isGuess || target.node === undefined) target.dialNow();
  }

  start(): void {
    this.resolveAll();
  }

  /** A node whose route is dropped stays linked, and is dialled again at the address that it gave. */
  reconfigure(settings: ClusterSettings): void {
    if (this.stopped) return;
    this.settings = settings;
    const before = this.routes;
    this.routes = distinctRoutes(settings.routes).map(
      (route) => before.find((entry) => isDeepStrictEqual(entry.route, route)) ?? newEntry(route),
    );
    for (const entry of before) {
      if (this.routes.includes(entry)) continue;
      entry.lookUp?.abort();
      this.retarget(entry, []);
    }
    this.resolveAll();
  }

  /** What a node says of itself replaces what was known. What others say of it counts only while it is not linked. */
  learn({ name, address }: Member): void {
    const known = this.learned.get(name);
    if (this.stopped || name === this.context.self) return;
    if (known !== undefined && addressText(known.address) === addressText(address)) return;
    this.forget(name);
    if (this.learned.size >= MEMBERS_MAX)
      this.forget([...this.learned.keys()].find((other) => !this.context.isLinked(other)));
    if (this.learned.size >= MEMBERS_MAX) return;
    const target = new Target(this.context, address, () => this.gossipCredentials(), "gossip", name);
    this.learned.set(name, target);
    target.start();
  }

  onPeerDown(name: string): void {
    if (this.stopped) return;
    for (const target of this.targets())
      if (target.node === name || target.node === undefined) target.rouse();
    this.resolveMs = RESOLVE_MS_MIN;
    this.resolveLater();
  }

  stop(): void {
    this.stopped = true;
    this.resolveTimer?.cancel();
    for (const { lookUp } of this.routes) lookUp?.abort();
    for (const target of this.targets()) target.stop();
  }

  /** An address that has not answered counts as another node, so the size is never too small. A seed tells none. */
  private count(): { nodes: string[]; size: number | undefined } {
    const named = new Set<string>();
    let unknown = 0;
    for (const { route, targets } of this.routes) {
      const nodes = new Set([...targets.values()].flatMap((target) => target.node ?? []));
      if (this.isOwn(route)) nodes.add(this.context.self);
      unknown += Math.max(1, nodes.size, nodesBehind([...targets.values()])) - nodes.size;
      for (const node of nodes) named.add(node);
    }
    const isSeed = named.size + unknown < (this.routes.length > 1 ? 2 : DEFAULT_SIZE);
    named.add(this.context.self);
    return { nodes: [...named], size: isSeed ? undefined : named.size + unknown };
  }

  private targets(): Target[] {
    return [...this.routes.flatMap(({ targets }) => [...targets.values()]), ...this.learned.values()];
  }

  private forget(name: string | undefined): void {
    if (name === undefined) return;
    this.learned.get(name)?.stop();
    this.learned.delete(name);
  }

  private isOwn(address: Address): boolean {
    const { listen, advertise = listen } = this.settings;
    return [listen, this.bound, advertise].some((own) => addressText(own) === addressText(address));
  }

  private gossipCredentials(): Credentials | undefined {
    const route = this.routes.find((entry) => entry.route.user !== undefined)?.route;
    return this.settings.authorization ?? this.credentialsOf(route);
  }

  private credentialsOf(route: Route | undefined): Credentials | undefined {
    if (route?.user === undefined) return this.settings.authorization;
    return { user: route.user, password: route.password ?? "" };
  }

  private resolveAll(): void {
    for (const entry of this.routes) if (entry.lookUp === undefined) void this.resolve(entry);
    this.resolveLater();
  }

  private resolveLater(): void {
    this.resolveTimer?.cancel();
    if (this.routes.length === 0) return;
    this.resolveTimer = this.context.clock.after(this.resolveMs, () => {
      this.resolveMs = Math.min(this.resolveMs * 2, RESOLVE_MS_MAX);
      if (this.context.isShortOfPeers() || this.routes.some(({ targets }) => targets.size === 0))
        this.resolveAll();
    });
  }

  private async resolve(entry: RouteEntry): Promise<void> {
    const { signal } = (entry.lookUp = new AbortController());
    // The addresses that it last had stay in use while the name cannot be looked up.
    const hosts = await this.network.resolve(entry.route.host, signal).catch((error: unknown) => {
      if (!signal.aborted)
        this.notices.warn(
          `Cannot look up the route ${addressText(entry.route)} yet: ${describeError(error)}`,
        );
    });
    entry.lookUp = undefined;
    if (hosts !== undefined && !signal.aborted) this.retarget(entry, hosts.slice(0, MEMBERS_MAX));
  }

  private retarget({ route, targets }: RouteEntry, hosts: readonly string[]): void {
    for (const [host, target] of targets) {
      if (hosts.includes(host)) continue;
      target.stop();
      targets.delete(host);
    }
    for (const host of hosts) {
      if (targets.has(host)) continue;
      const address = { host, port: route.port };
      const node = this.isOwn(address) ? this.context.self : undefined;
      const target = new Target(this.context, address, () => this.credentialsOf(route), "route", node);
      targets.set(host, target);
      target.start();
    }
  }
}

/** A name may give each node an address of either family, so the families are counted apart. */
function nodesBehind(targets: readonly Target[]): number {
  const countOf = (isV6: boolean): number => {
    const family = targets.filter(({ address }) => address.host.includes(":") === isV6);
    return new Set(family.map((target) => target.node ?? target)).size;
  };
  return Math.max(countOf(false), countOf(true));
}

function distinctRoutes(routes: readonly Route[]): Route[] {
  return [...new Map(routes.map((route) => [addressText(route), route])).values()];
}

function newEntry(route: Route): RouteEntry {
  return { route, targets: new Map(), lookUp: undefined };
}
