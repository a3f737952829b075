import { CATALOG_GROUP } from "../node/definition.js";
import type { Directory } from "../streams/directory.js";
import type { Options } from "../config/options.js";
import type { CatalogObservation, Observation, StoreObservation } from "../monitor/observation.js";
import type { Vitals } from "../monitor/vitals.js";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import type { Account } from "../routing/account.js";
import { ANNOUNCED_VERSION } from "../support/reference.js";
import { observeStreams } from "./observe-streams.js";
import type { Server } from "./server.js";
import { HOLDFAST_VERSION } from "./version.js";

/** What monitoring shows that belongs to the process and not to the server. */
export interface Surroundings {
  readonly clock: Clock;
  readonly budget: Observation["budget"];
  readonly vitals: Vitals;
  readonly handles: Observation["handles"];
  readonly monitorAddress: Address | undefined;
}

export function observe(server: Server, options: Options, surroundings: Surroundings): Observation {
  const { cluster } = server;
  const { accounts, mesh } = server.parts;
  return {
    ...surroundings,
    serverId: server.id,
    serverName: server.name,
    announcedVersion: ANNOUNCED_VERSION,
    holdfastVersion: HOLDFAST_VERSION,
    address: server.address,
    mqttAddress: server.mqttAddress,
    websocketAddress: server.websocketAddress,
    options,
    lameDuck: server.isLameDuck,
    clients: accounts.clients,
    cluster: cluster && { ...cluster, links: () => mesh?.reports() ?? [] },
    store: observeStore(server),
    accounts: () => server.accountNames.sort(),
    sessions: () => server.parts.sessions?.all() ?? [],
    mqtt: () => {
      const [traffic, sessions] = [server.mqttStats(), server.sessionStats()];
      return traffic && sessions && { traffic, sessions };
    },
  };
}

function observeStore(server: Server): StoreObservation | undefined {
  const { store, directory } = server;
  const { accounts, jetstream, sessions } = server.parts;
  if (store === undefined || directory === undefined || jetstream === undefined) return undefined;
  const named = (name: string | undefined): Account[] =>
    accounts
      .all()
      .filter((account) => (name ?? account.name) === account.name)
      .sort((a, b) => (a.name < b.name ? -1 : 1));
  return {
    memory: store.storage.usage("memory"),
    file: store.storage.usage("file"),
    full: store.storage.space.full,
    meters: store.storage.meters,
    leadershipsWon: store.cluster?.leadershipsWon ?? 0,
    unhealthy: () => store.unhealthy(),
    api(name) {
      const account = accounts.get(name);
      return account.settings.jetstream && jetstream.apiOf(account)?.statistics;
    },
    streams: (name) =>
      named(name).flatMap((account) => observeStreams({ self: server.name, directory, jetstream, account })),
    leaderlessSessions: (name) =>
      named(name).flatMap((account) => {
        const group = sessions?.groups.idOf(account.name);
        if (group === undefined || store.rpc.leaderOf(group) !== undefined) return [];
        return { account: account.name, replicas: sessions!.groups.definitionOf(group)!.placement.replicas };
      }),
    quarantined: (name) =>
      [...store.quarantines.groups()].flatMap((id) => {
        const cause = store.quarantines.of(id).get(store.rpc.self);
        const stream = directory.definitionOf(id);
        const account = (stream ?? sessions?.groups.definitionOf(id)?.spec)?.account;
        if (cause === undefined || account === undefined || (name ?? account) !== account) return [];
        return { account, stream: stream?.config.name, cause };
      }),
    catalog: () => catalog(directory),
  };
}

function catalog({ cluster }: Directory): CatalogObservation | undefined {
  return (
    cluster && {
      leader: cluster.leaderOf(CATALOG_GROUP),
      members: cluster.members(),
      replicas: cluster.report(CATALOG_GROUP)?.replicas ?? [],
    }
  );
}
