import type { ConsumerObservation, StreamObservation } from "../monitor/observation.js";
import type { GroupReport } from "../node/peers/cluster.js";
import type { Account } from "../routing/account.js";
import { consumerView, stateView, streamConfigView, streamView } from "../streams/api/views.js";
import type { StreamDefinition } from "../streams/definition.js";
import type { Directory } from "../streams/directory.js";
import type { JetStream } from "../streams/jetstream.js";
import type { Stream } from "../streams/leader/stream.js";
import type { StreamState } from "../streams/machine/state.js";
import { formatTime } from "../support/time.js";

const EVERY_CONSUMER = "*";

export interface StreamSource {
  readonly self: string;
  readonly directory: Directory;
  readonly jetstream: JetStream;
  readonly account: Account;
}

export function observeStreams(source: StreamSource): StreamObservation[] {
  return [...source.directory.definitions(source.account.name).values()]
    .map((definition) => new ObservedStream(source, definition))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** It looks the stream up afresh each time, since a long answer is made over many turns. */
class ObservedStream implements StreamObservation {
  readonly account: string;
  readonly name: string;

  constructor(
    private readonly source: StreamSource,
    readonly definition: StreamDefinition,
  ) {
    this.account = definition.account;
    this.name = definition.config.name;
  }

  get leader(): string | undefined {
    const { directory, self } = this.source;
    if (this.isOffline) return undefined;
    return directory.cluster === undefined ? self : directory.cluster.leaderOf(this.definition.id);
  }

  get isOffline(): boolean {
    return this.source.directory.outageOf(this.definition) !== undefined;
  }

  get role(): StreamObservation["role"] {
    if (this.led !== undefined) return "leader";
    return this.source.directory.replicaOf(this.definition.id) === undefined ? "elsewhere" : "follower";
  }

  get led(): Stream | undefined {
    return this.source.directory.streams(this.account).get(this.name);
  }

  state(): StreamState | undefined {
    return (this.led ?? this.source.directory.replicaOf(this.definition.id))?.state();
  }

  followers(): GroupReport["replicas"] {
    return (this.led && this.source.directory.cluster?.report(this.definition.id)?.replicas) ?? [];
  }

  consumerNames(): readonly string[] {
    const led = this.led;
    if (led !== undefined) return Array.from(led.consumers.values(), ({ config }) => config.name);
    return this.source.directory.replicaOf(this.definition.id)?.consumerNames ?? [];
  }

  consumers(): Iterable<ConsumerObservation> {
    const led = this.led;
    if (led !== undefined) return this.#servedConsumers(led);
    return this.leader === undefined ? this.#leaderlessConsumers() : [];
  }

  info(): object {
    const { jetstream, account, directory } = this.source;
    const [led, context, state] = [this.led, jetstream.apiOf(account), this.state()];
    if (led !== undefined && context !== undefined) return streamView(context, led);
    const { id, config, created } = this.definition;
    return {
      config: streamConfigView(config),
      created: formatTime(created),
      state: state && stateView(state, this.consumerNames().length),
      cluster: { name: directory.cluster?.mesh.clusterName, raft_group: `G-${id}`, leader: this.leader },
    };
  }

  *#servedConsumers(stream: Stream): Iterable<ConsumerObservation> {
    const { jetstream, account } = this.source;
    const context = jetstream.apiOf(account);
    for (const consumer of stream.consumers.values()) {
      const standing = jetstream.serviceOf(stream)?.standing(consumer);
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
    const outage = this.source.directory.outageOf(this.definition);
    const detail = outage
      ? `The ${outage.description}.`
      : `The stream has no leader; it needs a majority of ${this.definition.replicas.join(", ")}.`;
    return (known.length > 0 ? known : [EVERY_CONSUMER]).map((name) => ({
      name,
      status: "no_quorum",
      stuck: false,
      figures: undefined,
      detail: () => detail,
      info: () => undefined,
    }));
  }
}
