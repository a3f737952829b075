import { sum } from "../format.js";
import type { Observation, StoreObservation } from "../observation.js";
import { Pacing } from "../json-stream.js";
import { totalTally } from "../pages/varz.js";
import { survey } from "../survey.js";
import { Exposition, labelled } from "./exposition.js";
import { addMqttMetrics } from "./mqtt-metrics.js";
import { addConsumerMetrics, addStreamMetrics, STREAMS_SHOWN_MAX } from "./stream-metrics.js";
import { MEMORY_USES } from "../../platform/budget.js";

/** The body of /metrics. It is made afresh each time, so no series outlives its consumer or its status. */
export async function metrics(observation: Observation): Promise<string> {
  const { store, clock } = observation;
  const out = new Exposition();
  addProcessMetrics(out, observation);
  addBudgetMetrics(out, observation);
  addClientMetrics(out, observation);
  addClusterMetrics(out, observation);
  const mqtt = observation.mqtt();
  if (mqtt !== undefined) addMqttMetrics(out, mqtt);
  if (store === undefined) return out.text();

  addStoreMetrics(out, observation, store);
  await addDiskMetrics(out, observation, store);
  const { streams, consumers } = await survey(observation);
  const pacing = new Pacing(clock);
  await pacing.rest();
  addStreamMetrics(out, streams);
  await pacing.rest();
  await addConsumerMetrics(out, consumers, pacing);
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
