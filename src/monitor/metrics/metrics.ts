import { MEMORY_USES } from "../../platform/budget.js";
import { sum } from "../format.js";
import { Pacing } from "../json-stream.js";
import { type LeafTally, remoteName } from "../leaves.js";
import {
  type ConsumerFigures,
  isHeldUp,
  type MqttObservation,
  type Observation,
  type StoreObservation,
  type Survey,
  survey,
  type SurveyedConsumer,
  type SurveyedOrigin,
  type SurveyedStream,
} from "../observation.js";
import { totalTally } from "../pages/varz.js";
import { Exposition, labelled, type Labels, type Sample } from "./exposition.js";

/** The body of /metrics. It is made afresh each time, so no series outlives its consumer or its status. */
export async function metrics(observation: Observation): Promise<string> {
  const { store, clock } = observation;
  const out = new Exposition();
  addProcessMetrics(out, observation);
  addBudgetMetrics(out, observation);
  addClientMetrics(out, observation);
  addClusterMetrics(out, observation);
  addLeafLinkMetrics(out, observation);
  addLeafRemoteMetrics(out, observation);
  const mqtt = observation.mqtt();
  if (mqtt !== undefined) addMqttMetrics(out, mqtt);
  if (store === undefined) return out.text();

  addStoreMetrics(out, observation, store);
  await addDiskMetrics(out, observation, store);
  const surveyed = await survey(observation, CONSUMERS_SHOWN_MAX);
  const pacing = new Pacing(clock);
  await pacing.rest();
  addStreamMetrics(out, surveyed.streams);
  await pacing.rest();
  addOriginMetrics(out, surveyed.origins);
  if (pacing.due) await pacing.rest();
  await addConsumerMetrics(out, surveyed, pacing);
  if (pacing.due) await pacing.rest();
  return out.text();
}

function addProcessMetrics(out: Exposition, observation: Observation): void {
  const { serverName, holdfastVersion, cluster, store, lameDuck, vitals } = observation;
  const { residentBytes, cpuMs } = vitals.usage();
  const labels = { server_name: serverName, cluster_name: cluster?.name ?? "", version: holdfastVersion };
  out.gauge("info", "Always 1, with this server's name and version.", [[labels, 1]]);
  out.gauge("healthy", "1 if /healthz answers 200.", Number(!lameDuck && store?.unhealthy() === undefined));
  out.gauge("start_time_seconds", "When the server started, since 1970.", Math.floor(vitals.startMs / 1000));
  out.gauge("resident_memory_bytes", "Memory that the process holds.", residentBytes);
  out.counter("cpu_seconds_total", "Processor time, on all threads.", cpuMs / 1000);
  out.histogram(
    "event_loop_delay_seconds",
    "How late a timer fires, sampled ten times a second.",
    vitals.loopDelay(),
  );
}

function addBudgetMetrics(out: Exposition, { budget }: Observation): void {
  const uses = MEMORY_USES.map((use) => [{ use }, budget.bytesOf(use)] as const);
  out.gauge("memory_budget_bytes", "Memory that the server may hold for others.", budget.sizeBytes);
  out.gauge("memory_used_bytes", "What it holds of that, by use.", uses);
  out.gauge("memory_state_bytes", "The part of it that lasts until a client removes it.", budget.stateBytes);
  out.gauge("memory_state_limit_bytes", "The state past which publishes are refused.", budget.stateBytesMax);
  out.gauge(
    "memory_shortage",
    "0 for none; from 1 it drops caches, from 2 trims logs, from 3 holds publishers, and at 4 refuses them.",
    budget.shortage,
  );
}

function addClientMetrics(out: Exposition, observation: Observation): void {
  const total = totalTally(observation);
  const both = (inward: number, outward: number) => labelled("direction", { in: inward, out: outward });
  out.gauge("connections", "Open client connections, of every protocol.", total.connections);
  out.counter(
    "connections_accepted_total",
    "Client connections accepted.",
    observation.clients.totalConnections,
  );
  out.counter(
    "connections_turned_away_total",
    "Connections closed at once, to keep file handles for the store.",
    observation.handles.refused,
  );
  out.gauge("subscriptions", "Subscriptions of NATS clients.", total.subscriptions);
  out.counter("messages_total", "Messages from and to clients.", both(total.inMessages, total.outMessages));
  out.counter(
    "message_bytes_total",
    "Bytes in their headers and payloads.",
    both(total.inBytes, total.outBytes),
  );
  out.counter("slow_consumers_total", "Clients dropped for not reading.", total.slowConsumers);
}

function addClusterMetrics(out: Exposition, { cluster, store }: Observation): void {
  const catalog = store?.catalog();
  out.gauge("peers", "Other servers that this one is linked to.", cluster?.peers ?? 0);
  out.gauge("members", "Servers that are members of the cluster, up or not.", catalog?.members.length ?? 1);
  out.gauge(
    "catalog_has_leader",
    "1 if streams can be created, changed and deleted.",
    Number(catalog === undefined || catalog.leader !== undefined),
  );
  out.counter(
    "leaderships_won_total",
    "How often this server has become the leader of a group in its cluster.",
    store?.leadershipsWon ?? 0,
  );
}

/** A hub may have thousands of leaves, which choose their own names, so links are counted by account. */
const LEAF_ACCOUNTS_SHOWN_MAX = 1000;
const REMOTES_SHOWN_MAX = 1000;

function addLeafLinkMetrics(out: Exposition, { leaves }: Observation): void {
  const tallies = [...leaves.tallies()].sort(([, a], [, b]) => b.links - a.links);
  const omitted = tallies.splice(LEAF_ACCOUNTS_SHOWN_MAX);
  const each = (field: Exclude<keyof LeafTally, "add" | "include">, labels: Labels = {}): Sample[] =>
    tallies.map(([account, tally]) => [{ account, ...labels }, tally[field]]);
  const [inward, outward] = [{ direction: "in" }, { direction: "out" }];
  out.gauge("leaf_links", "Leaf links that are up, whichever end dialled.", each("links"));
  out.gauge(
    "leaf_links_omitted",
    "Links of accounts that have no series of their own.",
    sum(omitted, ([, { links }]) => links),
  );
  out.counter("leaf_messages_total", "Messages from and to leaf links.", [
    ...each("inMessages", inward),
    ...each("outMessages", outward),
  ]);
  out.counter("leaf_message_bytes_total", "Bytes in their headers and payloads.", [
    ...each("inBytes", inward),
    ...each("outBytes", outward),
  ]);
  out.gauge("leaf_pending_bytes", "Bytes that wait to be sent over leaf links.", each("pendingBytes"));
  out.counter(
    "leaf_dropped_messages_total",
    "Messages that were too large for one end of a link, or that its permissions forbade.",
    each("droppedMessages"),
  );
  out.counter(
    "leaf_slow_links_total",
    "Links that were closed because the other end did not read.",
    each("slowLinks"),
  );
}

function addLeafRemoteMetrics(out: Exposition, { leaves }: Observation): void {
  const remotes = leaves.remotes();
  const down = remotes.filter(({ downSinceMs }) => downSinceMs !== undefined);
  // Two remotes may differ only in their logins. They share a series, which is that of one that is down.
  const series = new Map<string, Sample>();
  for (const remote of [...down, ...remotes]) {
    const labels = { account: remote.account, remote: remoteName(remote) };
    const key = JSON.stringify(labels);
    if (!series.has(key)) series.set(key, [labels, Number(remote.downSinceMs === undefined)]);
    if (series.size === REMOTES_SHOWN_MAX) break;
  }
  out.gauge("leaf_remotes", "Leaf links that this server is configured to dial.", remotes.length);
  out.gauge("leaf_remotes_down", "How many of them are down.", down.length);
  out.gauge("leaf_remote_up", "1 if the remote's link is up. Its first URL names it.", series.values());
}

function addStoreMetrics(out: Exposition, observation: Observation, store: StoreObservation): void {
  const { meters, memory, file } = store;
  const apis = observation.accounts().flatMap((account) => store.api(account) ?? []);
  out.histogram("sync_seconds", "Time to write and sync one batch of the journal.", meters.sync);
  out.histogram(
    "commit_seconds",
    "On a leader, from a batch's first command until it is applied.",
    meters.commit,
  );
  out.counter(
    "commands_total",
    "Publishes, deliveries, acks and other changes committed as leader.",
    meters.commands,
  );
  out.counter(
    "api_requests_total",
    "Requests to the JetStream API.",
    sum(apis, ({ total }) => total),
  );
  out.counter(
    "api_errors_total",
    "Those answered with an error.",
    sum(apis, ({ errors }) => errors),
  );
  out.counter("damage_found_total", "How often a damaged or missing file was found.", meters.damageFound);
  out.gauge(
    "damage_found_time_seconds",
    "When that last happened, since 1970; 0 if it has not since the start.",
    Math.floor(meters.damageFoundAtMs / 1000),
  );
  const quarantined = store.quarantined();
  out.gauge("replicas_quarantined", "Replicas on this server that a fault has stopped.", quarantined.length);
  out.gauge(
    "replica_quarantined",
    "1 for each of them. The MQTT sessions of an account have no stream.",
    quarantined.slice(0, STREAMS_SHOWN_MAX).map(({ account, stream = "" }) => [{ account, stream }, 1]),
  );
  out.counter("repairs_total", "Damaged replicas that were made whole from another.", meters.repairs);
  out.gauge(
    "stored_bytes",
    "Bytes of this server's replicas.",
    labelled("storage", { file: file.bytes, memory: memory.bytes }),
  );
  out.gauge(
    "stored_limit_bytes",
    "The most that they may reach.",
    labelled("storage", { file: file.bytesMax, memory: memory.bytesMax }),
  );
}

async function addDiskMetrics(
  out: Exposition,
  { vitals, options }: Observation,
  store: StoreObservation,
): Promise<void> {
  out.gauge("disk_full", "1 while publishes are refused for want of room on the disk.", Number(store.full));
  const disk = await vitals.disk(options.storeDir);
  if (disk === undefined) return;
  out.gauge("disk_free_bytes", "Room on the disk that holds the store.", disk.freeBytes);
  out.gauge("disk_size_bytes", "The size of that disk.", disk.sizeBytes);
}

// Series for each stream, origin and consumer. The worst get their own, and the totals count them all.

const STREAMS_SHOWN_MAX = 1000;
export const ORIGINS_SHOWN_MAX = 1000;
export const CONSUMERS_SHOWN_MAX = 1000;

function addStreamMetrics(out: Exposition, streams: readonly SurveyedStream[]): void {
  const shown = streams.slice(0, STREAMS_SHOWN_MAX);
  const labelsOf = ({ stream }: SurveyedStream): Labels => ({ account: stream.account, stream: stream.name });
  const each = (valueOf: (stream: SurveyedStream) => number | undefined): Sample[] =>
    samples(shown, labelsOf, valueOf);
  const eachFollower = (valueOf: (follower: SurveyedStream["followers"][number]) => number): Sample[] =>
    shown.flatMap((stream) =>
      samples(stream.followers, ({ name }) => ({ ...labelsOf(stream), replica: name }), valueOf),
    );
  const leaderless = sum(streams, ({ state }) => Number(state === undefined));

  out.gauge("streams_led", "Streams that this server leads.", streams.length - leaderless);
  out.gauge(
    "streams_leaderless",
    "Streams in the cluster that have no leader, as this server sees it.",
    leaderless,
  );
  out.gauge("streams_omitted", "Streams that have no series of their own.", streams.length - shown.length);
  out.gauge(
    "replicas_behind",
    "Replicas of the streams that this server leads that are down, being repaired or far behind.",
    sum(streams, ({ followers }) => sum(followers, ({ current }) => Number(!current))),
  );
  out.gauge(
    "lost_sequences",
    "Sequences of the streams that this server leads that were given up to damage with no other copy.",
    sum(streams, ({ lost }) => lost),
  );
  out.gauge(
    "stream_leaderless",
    "1 for each stream that has no leader.",
    each(({ state }) => (state ? undefined : 1)),
  );
  out.gauge(
    "stream_messages",
    "Messages in the stream.",
    each(({ state }) => state?.messages),
  );
  out.gauge(
    "stream_bytes",
    "Bytes in the stream.",
    each(({ state }) => state?.bytes),
  );
  out.gauge(
    "stream_last_sequence",
    "The stream's last sequence, which rises with each message stored.",
    each(({ state }) => state?.lastSequence),
  );
  out.gauge(
    "stream_lost_sequences",
    "For each stream that has lost any.",
    each(({ lost }) => lost || undefined),
  );
  out.gauge(
    "replica_lag_entries",
    "Log entries that the replica has yet to store.",
    eachFollower(({ lag }) => lag),
  );
  out.gauge(
    "replica_current",
    "1 if the replica is up, whole and close behind.",
    eachFollower(({ current }) => Number(current)),
  );
}

function addOriginMetrics(out: Exposition, origins: readonly SurveyedOrigin[]): void {
  const shown = origins.slice(0, ORIGINS_SHOWN_MAX);
  const labelsOf = ({ stream, origin }: SurveyedOrigin): Labels => ({
    account: stream.account,
    stream: stream.name,
    origin: origin.name,
    api: origin.api,
    filter: origin.filters.join(" "),
  });
  // Sources that differ only in their transforms or consumers share a series, which is that of the worst.
  const distinct = [
    ...new Map(shown.toReversed().map((one) => [JSON.stringify(labelsOf(one)), one])).values(),
  ];
  const each = (valueOf: (origin: SurveyedOrigin["origin"]) => number | undefined): Sample[] =>
    samples(distinct, labelsOf, ({ origin }) => valueOf(origin));

  out.gauge("origins", "Mirrors and sources of the streams that this server leads.", origins.length);
  out.gauge(
    "origins_held_up",
    "How many of them are held up.",
    sum(origins, ({ origin }) => Number(isHeldUp(origin))),
  );
  out.gauge(
    "origins_lag_messages",
    "Messages that all of them have yet to copy.",
    sum(origins, ({ origin }) => origin.lag),
  );
  out.gauge(
    "origins_omitted",
    "How many of them have no series of their own.",
    origins.length - distinct.length,
  );
  out.gauge(
    "origin_lag_messages",
    "Messages that the mirror or source has yet to copy, as of its origin's last answer.",
    each(({ lag }) => lag),
  );
  out.gauge(
    "origin_silent_seconds",
    "Time since its origin was heard. It is absent until the stream's leader first hears it.",
    each(({ silentMs }) => silentMs && silentMs / 1000),
  );
  out.gauge(
    "origin_held_up",
    "1 if the mirror or source is held up. Its stream's info says why.",
    each((origin) => Number(isHeldUp(origin))),
  );
}

async function addConsumerMetrics(
  out: Exposition,
  { consumers: shown, totals }: Survey,
  pacing: Pacing,
): Promise<void> {
  const labelsOf = ({ stream, consumer }: SurveyedConsumer): Labels => ({
    account: stream.account,
    stream: stream.name,
    consumer: consumer.name,
  });
  const withStatus = (one: SurveyedConsumer): Labels => ({ ...labelsOf(one), status: one.consumer.status });
  const figure = async (
    name: string,
    help: string,
    field: keyof ConsumerFigures,
    omitsZero = false,
  ): Promise<void> => {
    if (pacing.due) await pacing.rest();
    const valueOf = ({ consumer }: SurveyedConsumer): number | undefined => consumer.figures?.[field];
    const own = samples(shown, labelsOf, valueOf).filter(([, value]) => value > 0 || !omitsZero);
    out.gauge(`consumer_${name}`, `${help}.`, own);
    out.gauge(`consumers_${name}`, `${help}, over all of this server's consumers.`, totals.figures[field]);
  };

  out.gauge(
    "consumers",
    "How many of the consumers that this server leads, or that have no leader, have each status.",
    labelled("status", totals.byStatus),
  );
  out.gauge("consumers_stuck", "How many of them are stuck.", totals.stuckCount);
  out.gauge(
    "consumers_omitted",
    "How many of them have no series of their own.",
    totals.count - shown.length,
  );
  if (pacing.due) await pacing.rest();
  out.gauge(
    "consumer_status",
    "1 for the consumer's present status.",
    samples(shown, withStatus, () => 1),
  );
  out.gauge(
    "consumer_stuck",
    "1 for each consumer that has had work waiting, and made no progress, for 30 seconds.",
    samples(shown, labelsOf, ({ consumer }) => (consumer.stuck ? 1 : undefined)),
  );
  await figure("pending_messages", "Messages not yet delivered", "pending");
  await figure("unacknowledged_messages", "Messages delivered and not yet acknowledged", "ackPending");
  await figure("waiting_dead_letters", "Dead letters not yet stored in another stream", "deadLetters", true);
}

function samples<Item>(
  items: readonly Item[],
  labelsOf: (item: Item) => Labels,
  valueOf: (item: Item) => number | undefined,
): Sample[] {
  const found: Sample[] = [];
  for (const item of items) {
    const value = valueOf(item);
    if (value !== undefined) found.push([labelsOf(item), value]);
  }
  return found;
}

function addMqttMetrics(out: Exposition, { traffic, sessions }: MqttObservation): void {
  const counter = (name: string, help: string, label: string, counts: Record<string, number>): void => {
    const renamed = Object.entries(counts).map(([key, count]) => [toSnakeCase(key), count] as const);
    out.counter(name, help, labelled(label, Object.fromEntries(renamed)));
  };

  out.gauge("mqtt_connections", "Open MQTT connections to this server.", traffic.connections);
  out.gauge("mqtt_sessions", "Sessions in the accounts that this server leads.", sessions.sessions);
  out.gauge("mqtt_subscriptions", "Subscriptions of those sessions.", sessions.subscriptions);
  out.gauge("mqtt_stored_messages", "Messages that those accounts hold.", sessions.storedMessages);
  out.gauge("mqtt_retained_messages", "Retained messages of those accounts.", sessions.retainedMessages);
  counter("mqtt_messages_total", "PUBLISH packets from and to devices.", "direction", {
    in: traffic.inMessages,
    out: traffic.outMessages,
  });
  counter("mqtt_payload_bytes_total", "Bytes in the payloads of those packets.", "direction", {
    in: traffic.inBytes,
    out: traffic.outBytes,
  });
  counter("mqtt_closed_total", "Connections that broke a rule or a limit.", "reason", traffic.closedFor);
  counter("mqtt_limit_reached_total", "Requests refused and messages dropped at a limit.", "limit", {
    ...sessions.limitsReached,
    devicePacketSize: traffic.oversizedDeliveries,
  });
  out.counter(
    "mqtt_evicted_sessions_total",
    "Absent or stalled sessions that were ended, with their queues, because room ran short.",
    sessions.evictedSessions,
  );
}

function toSnakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
