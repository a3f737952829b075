// What each system request means. Who may send it, and how its answer travels, are the service's business.
import type { PermissionOptions } from "../../config/access.js";
import { AccountStats, type OpenClient } from "../../routing/clients.js";
import { timeView } from "../format.js";
import type { Observation } from "../observation.js";
import { accountDetail, accountStats, accstatz } from "../pages/accountz.js";
import { connz } from "../pages/connz.js";
import { healthz } from "../pages/healthz.js";
import { accountJsz, jsz, leadsCatalog } from "../pages/jsz.js";
import { type MonitorPage, PAGES } from "../pages/pages.js";
import { leafz, linksOf } from "../pages/routez.js";
import { statusz } from "../pages/statusz.js";
import { subsz } from "../pages/subsz.js";
import { jetstreamVarz, totalTally } from "../pages/varz.js";
import { BadQuery, type Query } from "../query.js";

/** The summary that answers a ping, and that a server publishes as its heartbeat. */
export function statsz(observation: Observation): object {
  const { vitals, clients } = observation;
  const { residentBytes, cores, cpuPercent } = vitals.usage();
  const total = totalTally(observation);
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
    sent,
    sent_to_clients: sent,
    received,
    received_from_clients: received,
    slow_consumers: total.slowConsumers,
    stale_connections: total.staleConnections,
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
      clientNamed(request).kick();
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
      const account = query.text("acc") ?? "";
      const tally = observation.clients.tallies().get(account);
      return tally?.connections ? connectionsEvent(observation, request.newId(), account, tally) : undefined;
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

export function connectionsEvent(
  { clock }: Observation,
  id: string,
  account: string,
  tally = new AccountStats(),
): object {
  return {
    type: "io.nats.server.advisory.v1.account_connections",
    id,
    timestamp: timeView(clock.nowMs()),
    ...accountStats(account, tally),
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
