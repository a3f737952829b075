import type { Clock } from "../platform/clock.js";
import { formatTime, msToNanoseconds } from "../support/time.js";
import type { Observation, StoreObservation } from "./observation.js";

/** The body of /jsz, in nats-server's shape. */
export function jsz(observation: Observation, clock: Clock): object {
  const { store } = observation;
  const header = { server_id: observation.serverId, now: formatTime(msToNanoseconds(clock.nowMs())) };
  if (store === undefined) return { ...header, disabled: true };
  const totals = store.totals();
  return {
    ...header,
    config: storeConfig(observation, store),
    ...storeStats(store),
    accounts: totals.accounts,
    total: totals.accounts,
    streams: totals.streams,
    streams_leader: totals.streamsLed,
    consumers: totals.consumers,
    consumers_leader: totals.consumers,
    messages: totals.messages,
    bytes: totals.bytes,
    meta_cluster: metaCluster(observation),
  };
}

export function storeConfig({ options }: Observation, store: StoreObservation): object {
  return {
    max_memory: store.memory.bytesMax,
    max_storage: store.file.bytesMax,
    store_dir: options.storeDir,
    sync_always: true,
  };
}

export function storeStats(store: StoreObservation): object {
  return { memory: store.memory.bytes, storage: store.file.bytes, holdfast_losses: store.losses() };
}

/** Only the leader knows how the others stand, so only it lists them. */
export function metaCluster({ cluster, store, serverName }: Observation): object | undefined {
  const catalog = store?.catalog();
  if (cluster === undefined || catalog === undefined) return undefined;
  const replicas = catalog.replicas.map(({ name, current, offline, lag }) => ({
    name,
    current,
    offline: offline || undefined,
    lag: lag || undefined,
    peer: name,
  }));
  return {
    name: cluster.name,
    leader: catalog.leader,
    peer: catalog.leader,
    replicas: catalog.leader === serverName ? replicas : undefined,
    cluster_size: catalog.size,
  };
}
