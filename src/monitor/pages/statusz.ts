import { Shortage } from "../../platform/budget.js";
import type { DiskSpace } from "../../platform/node/disk-space.js";
import { formatUptime, pageHeader, sum } from "../format.js";
import { Pacing } from "../json-stream.js";
import {
  type Observation,
  type StoreObservation,
  survey,
  type Survey,
  type SurveyedConsumer,
  type SurveyedStream,
} from "../observation.js";
import type { Query } from "../query.js";
import { budgetView, linksOf } from "./varz.js";

const CONCERNS_MAX = 100;

/** Holdfast's own page: one server at a glance. Its counts are of what it leads, so they add up across a cluster. */
export async function statusz(observation: Observation, query: Query): Promise<object> {
  const { store, cluster, vitals, options, clients } = observation;
  const account = query.text("acc");
  const disk = store && (await vitals.disk(options.storeDir));
  const surveyed = await survey(observation, CONCERNS_MAX, account);
  const concerns: Concern[] = [
    ...serverConcerns(observation, disk, account !== undefined),
    ...groupConcerns(observation, account),
  ];
  const { totals } = surveyed;
  let omitted = Math.max(0, totals.stuckCount - CONCERNS_MAX);
  await new Pacing(observation.clock).each(surveyConcerns(observation, surveyed), (concern) => {
    if (concerns.length < CONCERNS_MAX) concerns.push(concern);
    else omitted++;
  });
  const states = surveyed.streams.flatMap(({ state }) => state ?? []);
  const tallies = [...clients.tallies()].filter(([name]) => (account ?? name) === name);
  const catalog = store?.catalog();
  return {
    ...pageHeader(observation),
    name: observation.serverName,
    version: observation.holdfastVersion,
    uptime: formatUptime(vitals.uptimeMs),
    account,
    cluster: cluster?.name,
    peers: linksOf(observation).map(({ name }) => name),
    members: catalog?.members ?? [],
    catalog_leader: catalog?.leader,
    connections: sum(tallies, ([, { connections }]) => connections),
    streams: states.length,
    consumers: totals.ledCount,
    messages: sum(states, ({ messages }) => messages),
    bytes: sum(states, ({ bytes }) => bytes),
    pending: totals.figures.pending,
    disk_free_bytes: disk?.freeBytes,
    memory_budget: account === undefined ? budgetView(observation) : undefined,
    attention: concerns,
    attention_omitted: omitted,
  };
}

// What an operator should look at, in plain words, as one server sees it.

/** These two are also in the alert rules under deploy/prometheus. */
const FREE_SHARE_MIN = 0.1;
const DAMAGE_SHOWN_MS = 60 * 60_000;

export interface Concern {
  /** Critical is when something is refused or lost. */
  readonly severity: "critical" | "warning";
  readonly kind:
    | "unhealthy"
    | "no_quorum"
    | "sessions_no_quorum"
    | "quarantined"
    | "data_lost"
    | "damage"
    | "disk"
    | "memory"
    | "file_handles"
    | "replica_behind"
    | "replicas_missing"
    | "consumer_stuck";
  /** A server, a stream, a consumer, or an account's MQTT sessions. */
  readonly about: string;
  readonly detail: string;
}

/** To a tenant it does not say why the server is unhealthy, since the reason may name another's stream. */
function* serverConcerns(
  observation: Observation,
  disk: DiskSpace | undefined,
  isForTenant: boolean,
): Iterable<Concern> {
  const { serverName: about, lameDuck, store } = observation;
  if (lameDuck)
    yield {
      severity: "warning",
      kind: "unhealthy",
      about,
      detail: "It is in lame duck mode, and will stop.",
    };
  if (observation.handles.isShort) {
    const detail = "It is turning connections away for want of file handles; raise its limit on open files.";
    yield { severity: "critical", kind: "file_handles", about, detail };
  }
  yield* memoryConcerns(observation);
  if (store === undefined) return;
  const trouble = store.unhealthy();
  if (trouble !== undefined) {
    const detail = isForTenant ? "It cannot serve; its /healthz says why." : `It cannot serve: ${trouble}.`;
    yield { severity: "critical", kind: "unhealthy", about, detail };
  }
  yield* spaceConcerns(about, store, disk);
  const { damageFound, repairs } = store.meters;
  if (hasFreshDamage(observation)) {
    const detail = `It has found damaged files (findings: ${damageFound}, replicas repaired: ${repairs}); read its log, and check its disk.`;
    yield { severity: "warning", kind: "damage", about, detail };
  }
}

function* surveyConcerns(observation: Observation, { streams, consumers }: Survey): Iterable<Concern> {
  const isDamageFresh = hasFreshDamage(observation);
  for (const stream of streams) yield* streamConcerns(stream, isDamageFresh);
  for (const consumer of consumers) if (consumer.consumer.stuck) yield stuckConcern(consumer);
}

/** Of the groups that a survey does not cover: those that are quarantined here, and MQTT's sessions. */
function* groupConcerns({ store, serverName }: Observation, of: string | undefined): Iterable<Concern> {
  for (const { account, stream, cause, isOffline } of store?.quarantined(of) ?? []) {
    const about = stream === undefined ? `MQTT sessions of ${account}` : `${account} > ${stream}`;
    const detail = `${isOffline ? "It is offline. " : ""}A fault has stopped its replica on ${serverName}, whose files and log are kept: ${cause}.`;
    yield { severity: "critical", kind: "quarantined", about, detail };
  }
  for (const { account, replicas } of store?.leaderlessSessions(of) ?? []) {
    const detail = `They have no leader, and need a majority of ${replicas.toSorted().join(", ")}.`;
    yield { severity: "critical", kind: "sessions_no_quorum", about: `MQTT sessions of ${account}`, detail };
  }
}

function hasFreshDamage({ store, clock }: Observation): boolean {
  return store !== undefined && clock.nowMs() - store.meters.damageFoundAtMs < DAMAGE_SHOWN_MS;
}

function* memoryConcerns({ serverName: about, budget }: Observation): Iterable<Concern> {
  const used = budget.stateBytes / budget.stateBytesMax;
  if (used > 1 - FREE_SHARE_MIN) {
    const detail = `Its streams, sessions and clients take ${Math.round(100 * used)}% of the memory that they may, and publishes are refused at 100%; purge a stream or give it more memory.`;
    yield { severity: used > 0.99 ? "critical" : "warning", kind: "memory", about, detail };
  }
  if (budget.shortage === Shortage.RefusePublishers) {
    const detail =
      "It is short of memory for work under way, so publishes are refused; /varz shows what holds it.";
    yield { severity: "critical", kind: "memory", about, detail };
  }
}

function* spaceConcerns(
  about: string,
  store: StoreObservation,
  disk: DiskSpace | undefined,
): Iterable<Concern> {
  const concern = (severity: Concern["severity"], detail: string): Concern => ({
    severity,
    kind: "disk",
    about,
    detail,
  });
  const isLow = (free: number, size: number): boolean => free < FREE_SHARE_MIN * size;
  if (store.full)
    yield concern("critical", "Its disk is full, so publishes are refused; purge a stream or add room.");
  else if (disk !== undefined && isLow(disk.freeBytes, disk.sizeBytes))
    yield concern(
      "warning",
      `Its disk is ${Math.floor(100 - (100 * disk.freeBytes) / disk.sizeBytes)}% full.`,
    );
  else if (isLow(store.file.bytesMax - store.file.bytes, store.file.bytesMax))
    yield concern("warning", "Its streams have nearly reached max_file_store.");
  if (isLow(store.memory.bytesMax - store.memory.bytes, store.memory.bytesMax))
    yield concern("warning", "Its memory streams have nearly reached max_memory_store.");
}

function* streamConcerns(
  { stream, state, lost, followers }: SurveyedStream,
  isDamageFresh: boolean,
): Iterable<Concern> {
  const about = `${stream.account} > ${stream.name}`;
  if (state === undefined) {
    const detail = `It has no leader, and needs a majority of ${stream.definition.replicas.toSorted().join(", ")}.`;
    if (!stream.isOffline) yield { severity: "critical", kind: "no_quorum", about, detail };
  }
  // The record of a loss is permanent. It stops mattering once the stream would have let go of those messages anyway.
  const leavesGap = state?.lost?.ranges.some(([, last]) => last >= state.firstSequence) === true;
  if (lost > 0 && (isDamageFresh || leavesGap)) {
    const detail = `Damage with no other copy cost it up to ${lost} messages; its stream info lists them.`;
    yield { severity: isDamageFresh ? "critical" : "warning", kind: "data_lost", about, detail };
  }
  const { replicas, config } = stream.definition;
  if (replicas.length < config.num_replicas) {
    const detail = `It asks for ${config.num_replicas} replicas and has ${replicas.length}, for want of servers.`;
    yield { severity: "warning", kind: "replicas_missing", about, detail };
  }
  for (const { name, current, offline, lag } of followers) {
    if (current) continue;
    const detail = `Its replica on ${name} is ${offline ? "offline" : `catching up, ${lag} entries behind`}.`;
    yield { severity: "warning", kind: "replica_behind", about, detail };
  }
}

function stuckConcern({ stream, consumer }: SurveyedConsumer): Concern {
  return {
    severity: "warning",
    kind: "consumer_stuck",
    about: `${stream.account} > ${stream.name} > ${consumer.name}`,
    detail: `${consumer.status}. ${consumer.detail()}`,
  };
}
