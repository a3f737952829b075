import { CATALOG_GROUP, type Directory } from "../cluster/directory.js";
import type { Options } from "../config/options.js";
import type { CatalogObservation, Observation, Totals } from "../monitor/observation.js";
import { ANNOUNCED_VERSION } from "../support/reference.js";
import type { Server } from "./server.js";
import { HOLDFAST_VERSION } from "./version.js";

/** Undefined once the server has begun to stop. */
export function observe(server: Server, options: Options): Observation | undefined {
  if (!server.isServing) return undefined;
  const { store } = server;
  return {
    serverId: server.id,
    serverName: server.name,
    announcedVersion: ANNOUNCED_VERSION,
    holdfastVersion: HOLDFAST_VERSION,
    address: server.address,
    options,
    lameDuck: server.isLameDuck,
    traffic: server.stats(),
    cluster: server.cluster,
    mqtt: () => {
      const [traffic, sessions] = [server.mqttStats(), server.sessionStats()];
      return traffic && sessions && { traffic, sessions };
    },
    store: store && {
      memory: store.usage("memory"),
      file: store.usage("file"),
      losses: () => store.losses,
      unhealthy: () => store.unhealthy(),
      leadershipsWon: store.cluster?.leadershipsWon ?? 0,
      totals: () => totals(store, server),
      consumers: () => server.consumerStatuses(),
      catalog: () => catalog(store),
    },
  };
}

function totals(directory: Directory, { accountNames, name }: Server): Totals {
  const led = accountNames.flatMap((account) => [...directory.streams(account).values()]);
  const defined = accountNames.flatMap((account) => [...directory.definitions(account).values()]);
  const held = defined.filter(({ replicas }) => directory.cluster === undefined || replicas.includes(name));
  const states = led.map((stream) => stream.state());
  return {
    accounts: accountNames.length,
    streams: held.length,
    streamsLed: led.length,
    consumers: led.reduce((sum, stream) => sum + stream.consumers.size, 0),
    messages: states.reduce((sum, state) => sum + state.messages, 0),
    bytes: states.reduce((sum, state) => sum + state.bytes, 0),
  };
}

function catalog({ cluster }: Directory): CatalogObservation | undefined {
  return (
    cluster && {
      leader: cluster.leaderOf(CATALOG_GROUP),
      size: cluster.members().length,
      replicas: cluster.report(CATALOG_GROUP)?.replicas ?? [],
    }
  );
}
