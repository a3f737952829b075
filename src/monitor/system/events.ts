import type { PermissionOptions } from "../../config/access.js";
import type { Timer } from "../../platform/clock.js";
import type { Platform } from "../../platform/platform.js";
import type { LeafLinkReport } from "../../protocols/leaf/report.js";
import type { Accounts } from "../../routing/account.js";
import type {
  ClientProfile,
  ClientReport,
  ClientStats,
  ClientWatcher,
  ClosedClient,
  OpenClient,
} from "../../routing/clients.js";
import type { Router } from "../../routing/router.js";
import { stringify } from "../../streams/api/json.js";
import { nanoseconds, timeView } from "../format.js";
import type { Observation } from "../observation.js";
import {
  accountDetail,
  accountStats,
  type AccountStatsView,
  accstatz,
  connz,
  subsz,
} from "../pages/connz.js";
import { healthz } from "../pages/healthz.js";
import { accountJsz, jsz, leadsCatalog } from "../pages/jsz.js";
import { leafz } from "../pages/leafz.js";
import { type MonitorPage, PAGES } from "../pages/pages.js";
import { statusz } from "../pages/statusz.js";
import { jetstreamVarz, linksOf, totalTally } from "../pages/varz.js";
import { BadQuery, type Query } from "../query.js";

// What each system request means. Who may send it, and how its answer travels, are the service's business.

/** The summary that answers a ping, and that a server publishes as its heartbeat. */
function statsz(observation: Observation): object {
  const { vitals, clients } = observation;
  const { residentBytes, cores, cpuPercent } = vitals.usage();
  const total = totalTally(observation);
  const leaves = observation.leaves.total();
  const sent = { msgs: total.outMessages, bytes: total.outBytes };
  const received = { msgs: total.inMessages, bytes: total.inBytes };
  const routes = linksOf(observation).map((link, index) => ({
    rid: index + 1,
    name: link.name,
    sent: { msgs: link.writes, bytes: link.writtenBytes },
    received: { msgs: link.reads, bytes: link.readBytes },
    pending: link.pendingBytes,
  }));
  return {
    start: timeView(vitals.startMs),
    mem: residentBytes,
    cores,
    gomaxprocs: 1,
    cpu: cpuPercent,
    connections: total.connections,
    total_connections: clients.totalConnections,
    active_accounts: observation.accounts().length,
    subscriptions: total.subscriptions,
    sent: { msgs: sent.msgs + leaves.outMessages, bytes: sent.bytes + leaves.outBytes },
    sent_to_clients: sent,
    received: { msgs: received.msgs + leaves.inMessages, bytes: received.bytes + leaves.inBytes },
    received_from_clients: received,
    slow_consumers: total.slowConsumers + leaves.slowLinks,
    stale_connections: total.staleConnections + leaves.staleLinks,
    routes: routes.length > 0 ? routes : undefined,
    active_servers: routes.length + 1,
    jetstream: jetstreamVarz(observation),
  };
}

export interface SystemRequest {
  readonly observation: Observation;
  readonly query: Query;
  /** Undefined unless a client of this server sent it. */
  readonly asker: OpenClient | undefined;
  /** Reads the config file again. It rejects with the reason if that is refused. */
  readonly reload: () => Promise<unknown>;
  newId(): string;
}

/** Gives the fields that go beside `server`, or undefined if this server is not to answer. */
export type Responder = (request: SystemRequest) => object | undefined | Promise<object | undefined>;

const withData =
  (page: MonitorPage): Responder =>
  async ({ observation, query }) => ({ data: await page(observation, query) });

export const STATSZ: Responder = ({ observation }) => ({ statsz: statsz(observation) });

/** `$SYS.REQ.SERVER.PING.<name>`, and the same with a server's id in place of `PING`. */
export const SERVER_READS: ReadonlyMap<string, Responder> = new Map<string, Responder>([
  ...[...PAGES].map(([name, page]) => [name.toUpperCase(), withData(page)] as const),
  ["STATSZ", STATSZ],
  ["HEALTHZ", withData((observation, query) => ({ status_code: 200, ...healthz(observation, query) }))],
  [
    "IDZ",
    ({ observation: { serverName, address, serverId } }) => ({
      server: undefined,
      name: serverName,
      host: address.host,
      id: serverId,
    }),
  ],
  [
    "JSZ",
    (request) =>
      request.query.flag("leader_only") && !leadsCatalog(request.observation)
        ? undefined
        : withData(jsz)(request),
  ],
]);

/** Only with a server's id. */
export const SERVER_CHANGES: ReadonlyMap<string, Responder> = new Map<string, Responder>([
  [
    "KICK",
    (request) => {
      const id = request.query.count("cid");
      const link = request.observation.leaves.links().find(({ stats }) => stats.id === id);
      (link ?? clientNamed(request)).kick();
      return {};
    },
  ],
  [
    "LDM",
    (request) => {
      if (!clientNamed(request).askToMove()) throw new Error("the client cannot be told of lame duck mode");
      return {};
    },
  ],
  ["RELOAD", ({ reload }) => reload().then(() => ({}))],
]);

/** `$SYS.REQ.ACCOUNT.<account>.<name>`. The query has been confined to the account. */
export const ACCOUNT_READS: ReadonlyMap<string, Responder> = new Map<string, Responder>([
  ["CONNZ", withData(connz)],
  ["SUBSZ", withData(subsz)],
  ["LEAFZ", withData(leafz)],
  ["JSZ", withData(accountJsz)],
  ["INFO", withData(accountDetail)],
  ["STATZ", withData(accstatz)],
  ["STATUSZ", withData(statusz)],
  [
    "CONNS",
    (request) => {
      const { observation, query } = request;
      const stats = accountStats(observation)(query.text("acc") ?? "");
      return stats.total_conns > 0 ? connectionsEvent(observation, request.newId(), stats) : undefined;
    },
  ],
]);

export const EVERY_ACCOUNT_STATZ = withData(accstatz);

/** Only the asker's own server knows who it is. */
export const userInfo: Responder = ({ asker, observation }) => {
  if (asker === undefined) return undefined;
  const { user, account } = asker.profile();
  const permissions = observation.options.users.find(({ name }) => name === user)?.permissions;
  return {
    data: { user, account, account_name: account, permissions: permissions && permissionsView(permissions) },
  };
};

function connectionsEvent({ clock }: Observation, id: string, stats: AccountStatsView): object {
  return {
    type: "io.nats.server.advisory.v1.account_connections",
    id,
    timestamp: timeView(clock.nowMs()),
    ...stats,
  };
}

function clientNamed({ observation, query }: SystemRequest): OpenClient {
  const id = query.count("cid");
  if (id === 0) throw new BadQuery("cid must be a client's id");
  const client = observation.clients.present.get(id);
  if (client === undefined) throw new Error("no such client or leafnode id");
  return client;
}

function permissionsView({ publish, subscribe, responses }: PermissionOptions): object {
  return {
    publish,
    subscribe,
    responses: responses && { max: responses.messagesMax, ttl: Math.round(responses.expiresMs * 1e6) },
  };
}

const HEARTBEAT_MS = 10_000;
/** An account's figures take a pass over the clients, so a crowd that comes at once is announced once. */
const GATHER_MS = 250;
const ID_BYTES = 11;

export interface SystemSetup {
  readonly platform: Pick<Platform, "clock" | "random">;
  readonly accounts: Accounts;
  readonly serverId: string;
  readonly observe: () => Observation;
  /** Reads the configuration again. It rejects if that is refused. */
  readonly reload: () => Promise<unknown>;
}

/** What a server tells the system account unasked. An event that nobody listens for is not made. */
export class SystemEvents implements ClientWatcher {
  readonly #setup: SystemSetup;
  #router: Router | undefined;
  #sequence = 0;
  #heartbeat: Timer | undefined;
  #gathering: Timer | undefined;
  #stopWatching = (): void => {};
  #stopWatchingLeaves = (): void => {};
  readonly #changedAccounts = new Set<string>();

  constructor(setup: SystemSetup) {
    this.#setup = setup;
  }

  publishIn(router: Router): void {
    this.#router = router;
    this.#setup.accounts.clients.watcher = this;
    const subject = this.#own("STATSZ");
    // Deferred, since the subscription that it reports is still being made.
    const begin = (): void =>
      void (this.#heartbeat ??= this.#setup.platform.clock.after(0, () => this.#beat(subject)));
    this.#stopWatching = router.watchInterest(subject, begin);
    if (this.#isHeard(subject)) begin();
    this.watchLeaves();
  }

  /** It has to be called again when a reload gives the server its first remote. */
  watchLeaves(): void {
    this.#stopWatchingLeaves();
    this.#stopWatchingLeaves = this.#setup.observe().leaves.watch((link, isUp) => {
      if (isUp) this.#announceConnect(leafParty(link));
      else this.#announceDisconnect(leafParty(link), this.#setup.platform.clock.nowMs());
    });
  }

  server(observation: Observation): object {
    return serverView(observation, ++this.#sequence);
  }

  newId(): string {
    return this.#setup.platform.random.bytes(ID_BYTES).toString("hex");
  }

  onLeaving(how: "lameDuck" | "shutdown"): void {
    this.#publish(this.#own(how.toUpperCase()), (observation) => this.server(observation));
  }

  onAdmitted(client: ClientReport): void {
    this.#announceConnect(clientParty(client));
  }

  onDeparted(client: ClosedClient): void {
    this.#announceDisconnect(clientParty(client), client.stopMs);
  }

  close(): void {
    this.#router = undefined;
    this.#stopWatching();
    this.#stopWatchingLeaves();
    this.#heartbeat?.cancel();
    this.#gathering?.cancel();
  }

  #own(name: string): string {
    return `$SYS.SERVER.${this.#setup.serverId}.${name}`;
  }

  #isHeard(subject: string): boolean {
    return this.#router?.isHeard(subject) === true;
  }

  #publish(subject: string, event: (observation: Observation) => object): void {
    if (this.#isHeard(subject)) this.#router?.send(subject, stringify(event(this.#setup.observe())));
  }

  #beat(subject: string): void {
    this.#heartbeat = undefined;
    if (!this.#isHeard(subject)) return;
    this.#heartbeat = this.#setup.platform.clock.after(HEARTBEAT_MS, () => this.#beat(subject));
    this.#publish(subject, (observation) => ({
      server: this.server(observation),
      statsz: statsz(observation),
    }));
  }

  #announceConnect(party: Party): void {
    this.#publish(`$SYS.ACCOUNT.${party.account}.CONNECT`, (observation) =>
      this.#advisory(observation, "client_connect", party),
    );
    this.#noteChange(party.account);
  }

  #announceDisconnect(party: Party, stopMs: number): void {
    const { account, stats } = party;
    const { reason = "Client Closed", inMessages, inBytes, outMessages, outBytes } = stats;
    const event = (observation: Observation): object => ({
      ...this.#advisory(observation, "client_disconnect", party, stopMs),
      // From the client's side.
      sent: { msgs: inMessages, bytes: inBytes },
      received: { msgs: outMessages, bytes: outBytes },
      reason,
    });
    if (reason === "Authentication Failure") this.#publish(this.#own("CLIENT.AUTH.ERR"), event);
    if (account === "") return;
    this.#publish(`$SYS.ACCOUNT.${account}.DISCONNECT`, event);
    this.#noteChange(account);
  }

  #noteChange(account: string): void {
    if (!this.#isHeard(connectionsSubject(account))) return;
    this.#changedAccounts.add(account);
    this.#gathering ??= this.#setup.platform.clock.after(GATHER_MS, () => this.#announceChanges());
  }

  #announceChanges(): void {
    const statsOf = accountStats(this.#setup.observe());
    const accounts = [...this.#changedAccounts];
    this.#changedAccounts.clear();
    this.#gathering = undefined;
    for (const account of accounts) {
      this.#publish(connectionsSubject(account), (observation) => ({
        ...connectionsEvent(observation, this.newId(), statsOf(account)),
        server: this.server(observation),
      }));
    }
  }

  #advisory(observation: Observation, type: string, party: Party, stopMs?: number): object {
    const { stats } = party;
    return {
      type: `io.nats.server.advisory.v1.${type}`,
      id: this.newId(),
      timestamp: timeView(observation.clock.nowMs()),
      server: this.server(observation),
      client: {
        start: timeView(stats.startMs),
        stop: stopMs === undefined ? undefined : timeView(stopMs),
        host: party.host,
        id: stats.id,
        acc: party.account,
        user: party.user || undefined,
        name: party.name || undefined,
        lang: party.lang || undefined,
        ver: party.version || undefined,
        rtt: stats.roundTripMs && nanoseconds(stats.roundTripMs),
        kind: party.kind,
        client_type: party.type,
        client_id: party.mqttClientId || undefined,
      },
    };
  }
}

/** A client or a leaf, as an event names it. */
interface Party extends Partial<ClientProfile> {
  readonly kind: "Client" | "Leafnode";
  readonly account: string;
  readonly stats: ClientStats;
}

function clientParty(client: ClientReport): Party {
  return { ...client.profile(), kind: "Client", stats: client.stats };
}

function leafParty({ account, stats, host, user, name, version }: LeafLinkReport): Party {
  return { kind: "Leafnode", account, stats, host, user, name, version };
}

function connectionsSubject(account: string): string {
  return `$SYS.ACCOUNT.${account}.SERVER.CONNS`;
}

/** nats-server's flag for a server that has JetStream. */
const JETSTREAM_FLAG = 1;

/** The `server` of every answer and event. */
function serverView(observation: Observation, sequence: number): object {
  const { serverName, address, serverId, cluster, announcedVersion, options, store, clock } = observation;
  return {
    name: serverName,
    host: address.host,
    id: serverId,
    cluster: cluster?.name,
    domain: options.jetstreamDomain,
    ver: announcedVersion,
    tags: options.serverTags.length > 0 ? options.serverTags : undefined,
    jetstream: store !== undefined,
    flags: store === undefined ? 0 : JETSTREAM_FLAG,
    seq: sequence,
    time: timeView(clock.nowMs()),
  };
}

/** Whether a request to every server is meant for this one. */
export function isAddressed({ serverName, address, cluster, options }: Observation, query: Query): boolean {
  const isExact = query.flag("exact_match");
  const fits = (name: string, own: string): boolean => {
    const wanted = query.text(name);
    return wanted === undefined || (isExact ? own === wanted : own.includes(wanted));
  };
  const tags = options.serverTags.map((tag) => tag.toLowerCase());
  return (
    fits("server_name", serverName) &&
    fits("host", address.host) &&
    fits("cluster", cluster?.name ?? "") &&
    (query.text("domain") ?? options.jetstreamDomain) === options.jetstreamDomain &&
    query.texts("tags").every((tag) => tags.includes(tag.toLowerCase()))
  );
}
