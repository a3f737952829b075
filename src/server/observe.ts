import type { Options } from "../config/options.js";
import { LeafObservation } from "../monitor/leaves.js";
import type {
  CatalogObservation,
  ConsumerObservation,
  Observation,
  OriginObservation,
  StoreObservation,
  StreamObservation,
} from "../monitor/observation.js";
import { CATALOG_GROUP } from "../node/definition.js";
import type { GroupReport } from "../node/peers/cluster.js";
import type { Account } from "../routing/account.js";
import { consumerView, stateView, streamConfigView, streamView } from "../streams/api/views.js";
import type { StreamDefinition } from "../streams/definition.js";
import { explainOutage, type Explanation } from "../streams/delivery/explanation.js";
import type { Directory } from "../streams/directory.js";
import { selectionsOf } from "../streams/features/mirrors/config.js";
import type { OriginReport } from "../streams/features/mirrors/fetcher.js";
import type { JetStream } from "../streams/jetstream.js";
import type { Stream } from "../streams/leader/stream.js";
import type { StreamState } from "../streams/machine/state.js";
import { ANNOUNCED_VERSION } from "../support/reference.js";
import { formatTime } from "../support/time.js";
import type { Server } from "./server.js";
import { HOLDFAST_VERSION } from "./version.js";

/** What monitoring shows that belongs to the process and not to the server. */
export type Surroundings = Pick<Observation, "clock" | "budget" | "vitals" | "handles" | "monitorAddress">;

export function observe(server: Server, options: Options, surroundings: Surroundings): Observation {
  const { cluster } = server;
  const { accounts, mesh, leaves } = server.parts;
  return {
    ...surroundings,
    serverId: server.id,
    serverName: server.name,
    announcedVersion: ANNOUNCED_VERSION,
    holdfastVersion: HOLDFAST_VERSION,
    address: server.address,
    mqttAddress: server.mqttAddress,
    websocketAddress: server.websocketAddress,
    leafAddress: server.leafAddress,
    options,
    lameDuck: server.isLameDuck,
    clients: accounts.clients,
    cluster: cluster && { ...cluster, links: () => mesh?.reports() ?? [] },
    leaves: LeafObservation.of(leaves),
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
        const isOffline = stream !== undefined && directory.outageOf(stream) !== undefined;
        return { account, stream: stream?.config.name, cause, isOffline };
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

const EVERY_CONSUMER = "*";

export interface StreamSource {
  readonly self: string;
  readonly directory: Directory;
  readonly jetstream: JetStream;
  readonly account: Account;
}

function observeStreams(source: StreamSource): StreamObservation[] {
  return [...source.directory.definitions(source.account.name).values()]
    .map((definition) => new ObservedStream(source, definition))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

function observeOrigin({ origin, lag, silentMs, failure, isOutOfReach }: OriginReport): OriginObservation {
  return {
    name: origin.name,
    api: origin.external?.api ?? "",
    filters: selectionsOf(origin).map(({ src }) => src),
    lag,
    silentMs: silentMs === undefined ? undefined : Math.floor(silentMs),
    error: failure?.description,
    isOutOfReach,
  };
}

/** It looks the stream up afresh each time, since a long answer is made over many turns. */
class ObservedStream implements StreamObservation {
  readonly account: string;
  readonly name: string;
  readonly #source: StreamSource;

  constructor(
    source: StreamSource,
    readonly definition: StreamDefinition,
  ) {
    this.#source = source;
    this.account = definition.account;
    this.name = definition.config.name;
  }

  get leader(): string | undefined {
    const { directory, self } = this.#source;
    if (this.isOffline) return undefined;
    return directory.cluster === undefined ? self : directory.cluster.leaderOf(this.definition.id);
  }

  get isOffline(): boolean {
    return this.#source.directory.outageOf(this.definition) !== undefined;
  }

  get role(): StreamObservation["role"] {
    if (this.led !== undefined) return "leader";
    const copy = this.#source.directory.replicaOf(this.definition.id) ?? this.quarantineCause;
    return copy === undefined ? "elsewhere" : "follower";
  }

  get quarantineCause(): string | undefined {
    const { quarantines, rpc } = this.#source.directory.node;
    return quarantines.of(this.definition.id).get(rpc.self);
  }

  get led(): Stream | undefined {
    return this.#source.directory.streams(this.account).get(this.name);
  }

  state(): StreamState | undefined {
    return this.led?.state() ?? this.#source.directory.replicaOf(this.definition.id)?.summary();
  }

  followers(): GroupReport["replicas"] {
    const { cluster, node } = this.#source.directory;
    const { id } = this.definition;
    const followers = (this.led && cluster?.report(id)?.replicas) ?? [];
    return followers.map((one) => (node.quarantines.of(id).has(one.name) ? { ...one, offline: true } : one));
  }

  origins(): OriginObservation[] {
    const { jetstream, account } = this.#source;
    const led = this.led;
    return (led && jetstream.apiOf(account)?.features.mirrors.reports(led).map(observeOrigin)) ?? [];
  }

  consumerNames(): readonly string[] {
    const led = this.led;
    if (led !== undefined) return Array.from(led.consumers.values(), ({ config }) => config.name);
    return this.#source.directory.replicaOf(this.definition.id)?.consumerNames ?? [];
  }

  consumers(): Iterable<ConsumerObservation> {
    const led = this.led;
    if (led !== undefined) return this.#servedConsumers(led);
    return this.leader === undefined ? this.#leaderlessConsumers() : [];
  }

  info(): object {
    const { jetstream, account, directory } = this.#source;
    const [led, context, state] = [this.led, jetstream.apiOf(account), this.state()];
    if (led !== undefined && context !== undefined) return streamView(context, led);
    const { id, config, created } = this.definition;
    return {
      config: streamConfigView(config),
      created: formatTime(created),
      state: state && stateView(state, this.consumerNames().length),
      cluster: directory.cluster && {
        name: directory.cluster.mesh.clusterName,
        raft_group: `G-${id}`,
        leader: this.leader,
      },
    };
  }

  *#servedConsumers(stream: Stream): Iterable<ConsumerObservation> {
    const { jetstream, account } = this.#source;
    const context = jetstream.apiOf(account);
    for (const consumer of stream.consumers.values()) {
      const standing = jetstream.serviceOf(stream)?.of(consumer);
      if (standing === undefined || context === undefined) continue;
      const { config, pendingCount, ackPendingCount, deadLetters } = consumer;
      yield {
        name: config.name,
        status: standing.status(),
        stuck: standing.stalled,
        figures: { pending: pendingCount, ackPending: ackPendingCount, deadLetters: deadLetters?.size ?? 0 },
        detail: () => standing.explain().detail,
        info: () => consumerView(context, stream, consumer),
      };
    }
  }

  /** A replica that has just started may not have applied its consumers yet, so knowing of none proves nothing. */
  #leaderlessConsumers(): ConsumerObservation[] {
    const known = this.consumerNames();
    const outage = this.#source.directory.outageOf(this.definition);
    const { status, detail }: Explanation = outage
      ? explainOutage(outage)
      : {
          status: "no_quorum",
          detail: `The stream has no leader; it needs a majority of ${this.definition.replicas.join(", ")}.`,
        };
    return (known.length > 0 ? known : [EVERY_CONSUMER]).map((name) => ({
      name,
      status,
      stuck: false,
      figures: undefined,
      detail: () => detail,
      info: () => undefined,
    }));
  }
}
