import { reservationOf } from "../../streams/definition.js";
import { API_LEVEL } from "../../support/reference.js";
import { nanoseconds, pageHeader, sum } from "../format.js";
import { LazyRows } from "../json-stream.js";
import type { Observation, StoreObservation, StreamObservation } from "../observation.js";
import { BadQuery, pageOf, type Query } from "../query.js";

interface Detail {
  readonly streams: boolean;
  readonly consumers: boolean;
  readonly config: boolean;
  readonly raft: boolean;
  readonly ledOnly: boolean;
}

export function jsz(observation: Observation, query: Query): object {
  const { store } = observation;
  const detail = detailOf(query);
  const [account, paging] = [query.text("acc", "account"), query.paging()];
  if (store === undefined) return { ...pageHeader(observation), disabled: true };
  if (query.flag("leader-only", "leader_only") && !leadsCatalog(observation))
    return { ...pageHeader(observation), config: storeConfig(observation, store) };

  const held = heldStreams(store);
  const led = held.filter(({ role }) => role === "leader");
  const states = held.flatMap((stream) => stream.state() ?? []);
  const accounts = jetstreamAccounts(observation, store);
  const listed =
    account === undefined ? pageOf(accounts, paging) : accounts.filter((name) => name === account);
  const showsAccounts = account !== undefined || detail.streams || query.flag("accounts");
  return {
    ...pageHeader(observation),
    ...storeStats(observation, store, held),
    config: storeConfig(observation, store),
    limits: {},
    streams: held.length,
    streams_leader: led.length,
    consumers: sum(held, (stream) => stream.consumerNames().length),
    consumers_leader: sum(led, (stream) => stream.consumerNames().length),
    messages: sum(states, ({ messages }) => messages),
    bytes: sum(states, ({ bytes }) => bytes),
    meta_cluster: metaCluster(observation),
    account_details: showsAccounts
      ? new LazyRows(listed, (name) => accountView(store, name, detail))
      : undefined,
    total: accounts.length,
  };
}

/** One account's part of `jsz`, which a system request asks for by itself. */
export function accountJsz(observation: Observation, query: Query): object {
  const { store } = observation;
  const account = query.text("acc") ?? "";
  if (store === undefined || !jetstreamAccounts(observation, store).includes(account))
    throw new BadQuery(`account ${JSON.stringify(account)} not jetstream enabled`);
  return accountView(store, account, detailOf(query));
}

export function leadsCatalog({ store, serverName }: Observation): boolean {
  const catalog = store?.catalog();
  return catalog === undefined || catalog.leader === serverName;
}

export function storeConfig({ options }: Observation, store: StoreObservation): object {
  return {
    max_memory: store.memory.bytesMax,
    max_storage: store.file.bytesMax,
    store_dir: options.storeDir,
    domain: options.jetstreamDomain,
    sync_always: true,
  };
}

export function storeStats(
  observation: Observation,
  store: StoreObservation,
  held = heldStreams(store),
): object {
  const accounts = jetstreamAccounts(observation, store);
  const apis = accounts.flatMap((account) => store.api(account) ?? []);
  return {
    memory: store.memory.bytes,
    storage: store.file.bytes,
    ...reservations(held),
    accounts: accounts.length,
    api: {
      level: API_LEVEL,
      total: sum(apis, ({ total }) => total),
      errors: sum(apis, ({ errors }) => errors),
    },
    holdfast_losses: sum(held, (stream) => Number(stream.state()?.lost !== undefined)),
  };
}

/** Only the leader knows how the others stand, so only it lists them. */
export function metaCluster({ cluster, store, serverName }: Observation): object | undefined {
  const catalog = store?.catalog();
  if (cluster === undefined || catalog === undefined) return undefined;
  const links = new Map(cluster.links().map((link) => [link.name, link]));
  const replicas = catalog.replicas.map(({ name, current, offline, lag }) => ({
    name,
    current,
    offline: offline || undefined,
    active: nanoseconds(links.get(name)?.idleMs ?? 0),
    lag: lag || undefined,
    peer: name,
  }));
  return {
    name: cluster.name,
    leader: catalog.leader,
    peer: catalog.leader,
    replicas: catalog.leader === serverName ? replicas : undefined,
    cluster_size: catalog.members.length,
    pending: 0,
  };
}

function detailOf(query: Query): Detail {
  const consumers = query.flag("consumers", "consumer");
  return {
    streams: query.flag("streams") || consumers,
    consumers,
    config: query.flag("config"),
    raft: query.flag("raft"),
    ledOnly: query.flag("stream-leader-only", "stream_leader_only"),
  };
}

function jetstreamAccounts(observation: Observation, store: StoreObservation): string[] {
  return observation.accounts().filter((name) => store.api(name) !== undefined);
}

function heldStreams(store: StoreObservation, account?: string): StreamObservation[] {
  return store.streams(account).filter(({ role }) => role !== "elsewhere");
}

function reservations(held: readonly StreamObservation[]): object {
  const reserved = (storage: string): number =>
    sum(held, ({ definition: { config } }) => (config.storage === storage ? reservationOf(config) : 0));
  return {
    reserved_memory: reserved("memory"),
    reserved_storage: reserved("file"),
    ha_assets: sum(held, ({ definition }) => Number(definition.replicas.length > 1)),
  };
}

function accountView(store: StoreObservation, name: string, detail: Detail): object {
  const held = heldStreams(store, name);
  const used = (storage: string): number =>
    sum(held, (stream) => (stream.definition.config.storage === storage ? (stream.state()?.bytes ?? 0) : 0));
  const shown = held.filter(({ role }) => detail.streams && (role === "leader" || !detail.ledOnly));
  return {
    name,
    id: name,
    memory: used("memory"),
    storage: used("file"),
    ...reservations(held),
    accounts: 0,
    api: { level: API_LEVEL, ...store.api(name) },
    stream_detail: shown.length > 0 ? new LazyRows(shown, (stream) => streamView(stream, detail)) : undefined,
  };
}

function streamView(stream: StreamObservation, detail: Detail): object | undefined {
  if (stream.role === "elsewhere") return undefined;
  const info: { cluster?: object } = stream.info();
  const trimmed = (view: object | undefined): object | undefined =>
    view && (detail.config ? view : { ...view, config: undefined });
  // A stream's consumers are in its own group.
  const group =
    detail.raft && stream.definition.replicas.length > 1 ? `G-${stream.definition.id}` : undefined;
  const listsConsumers = detail.consumers && stream.role === "leader" && stream.consumerNames().length > 0;
  return {
    name: stream.name,
    ...trimmed(info),
    // `nats server stream-check` reads this on a standalone server too.
    cluster: info.cluster ?? { leader: stream.leader },
    ts: undefined,
    holdfast_quarantine: stream.quarantineCause,
    consumer_detail: listsConsumers
      ? new LazyRows(stream.consumers(), (consumer) => ({
          ...trimmed(consumer.info()),
          holdfast_status: consumer.status,
        }))
      : undefined,
    stream_raft_group: group,
    consumer_raft_groups:
      group !== undefined && listsConsumers
        ? new LazyRows(stream.consumerNames(), (name) => ({ name, raft_group: group }))
        : undefined,
  };
}
