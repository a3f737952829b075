import { Shortage } from "../../platform/budget.js";
import type { DiskSpace } from "../../platform/node/disk-space.js";
import type { LeafRemoteReport } from "../../protocols/leaf/report.js";
import { formatUptime, pageHeader, sum } from "../format.js";
import { Pacing } from "../json-stream.js";
import { remoteName } from "../leaves.js";
import {
  isHeldUp,
  type Observation,
  type OriginObservation,
  type StoreObservation,
  survey,
  type Survey,
  type SurveyedConsumer,
  type SurveyedStream,
} from "../observation.js";
import type { Query } from "../query.js";
import { budgetView, linksOf } from "./varz.js";

const CONCERNS_MAX = 100;
/** Of leaf links, and of mirrors and sources. */
const LISTED_MAX = 100;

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
  await new Pacing(observation.clock).each(surveyConcerns(observation, surveyed, account), (concern) => {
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
    ...leafFigures(observation, account),
    ...originFigures(surveyed),
    disk_free_bytes: disk?.freeBytes,
    memory_budget: account === undefined ? budgetView(observation) : undefined,
    attention: concerns,
    attention_omitted: omitted,
  };
}

/** The links that have the most waiting to be sent come first. */
function leafFigures({ leaves, clock }: Observation, account: string | undefined): object {
  const links = leaves.links(account).sort((a, b) => b.pendingBytes - a.pendingBytes);
  return {
    leaf_link_count: links.length,
    leaf_links: links.slice(0, LISTED_MAX).map(({ name, account, leadsToHub, stats, pendingBytes }) => ({
      name,
      account,
      is_spoke: leadsToHub,
      uptime: formatUptime(clock.nowMs() - stats.startMs),
      in_msgs: stats.inMessages,
      out_msgs: stats.outMessages,
      pending_bytes: pendingBytes,
    })),
  };
}

function originFigures({ origins }: Survey): object {
  return {
    origin_count: origins.length,
    origins: origins.slice(0, LISTED_MAX).map(({ stream, origin }) => ({
      account: stream.account,
      stream: stream.name,
      origin: originTitle(origin),
      lag: origin.lag,
      silent_ms: origin.silentMs,
      held_up: isHeldUp(origin),
    })),
  };
}

/** The leaves of one hub often give their streams the same name, and only the prefix tells those apart. */
function originTitle({ name, api }: OriginObservation): string {
  return api === "" ? name : `${name} at ${api}`;
}

// What an operator should look at, in plain words, as one server sees it.

/** These two are also in the alert rules under deploy/prometheus. */
const FREE_SHARE_MIN = 0.1;
const DAMAGE_SHOWN_MS = 60 * 60_000;

/** A hub that restarts is back within this, and a server that starts has dialled. */
export const REMOTE_GRACE_MS = 10_000;
const ORIGINS_NAMED_MAX = 3;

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
    | "remote_down"
    | "origin_held_up"
    | "consumer_stuck";
  /** A server, a stream, a consumer, a remote, or an account's MQTT sessions. */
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

function* surveyConcerns(
  observation: Observation,
  { streams, consumers }: Survey,
  account: string | undefined,
): Iterable<Concern> {
  const isDamageFresh = hasFreshDamage(observation);
  for (const stream of streams) yield* streamConcerns(stream, isDamageFresh);
  const down = observation.leaves.remotes(account).filter(({ downSinceMs }) => downSinceMs !== undefined);
  for (const remote of down)
    if (observation.clock.nowMs() - remote.downSinceMs! >= REMOTE_GRACE_MS) yield remoteConcern(remote);
  for (const consumer of consumers) if (consumer.consumer.stuck) yield stuckConcern(consumer);
  const cutOff = accountsCutOff(observation, down);
  for (const stream of streams) yield* originConcerns(stream, cutOff.has(stream.stream.account));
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

function remoteConcern(remote: LeafRemoteReport): Concern {
  const cause =
    remote.problem === undefined
      ? "Its first attempt has had no answer"
      : `It last failed at ${remote.problem}`;
  return {
    severity: "warning",
    kind: "remote_down",
    about: `Leaf link of ${remote.account} to ${remoteName(remote)}`,
    detail: `It is down, and any mirrors and sources wait for it. ${sentence(cause)}`,
  };
}

/** Those that have a remote down and no link up, so that no other domain can be reached from them. */
function accountsCutOff({ leaves }: Observation, down: readonly LeafRemoteReport[]): Set<string> {
  const accounts = new Set(down.map(({ account }) => account));
  for (const { account } of leaves.links()) accounts.delete(account);
  return accounts;
}

/** There is one for each cause. An origin that is out of reach because a remote is down is that remote's concern. */
function* originConcerns({ stream, origins }: SurveyedStream, isCutOff: boolean): Iterable<Concern> {
  const byCause = new Map<string, OriginObservation[]>();
  for (const origin of origins) {
    if (origin.error === undefined || (isCutOff && origin.isOutOfReach)) continue;
    // That error names its origin, and a hub that is cut off has one for each of its leaves.
    const cause = origin.isOutOfReach ? "no leaf link or import leads there" : origin.error;
    const alike = byCause.get(cause) ?? [];
    alike.push(origin);
    byCause.set(cause, alike);
  }
  for (const [cause, alike] of byCause) {
    const more = alike.length - ORIGINS_NAMED_MAX;
    const names =
      alike.slice(0, ORIGINS_NAMED_MAX).map(originTitle).join(", ") + (more > 0 ? ` and ${more} more` : "");
    const subject =
      stream.definition.config.mirror !== undefined
        ? `mirror of ${names} is`
        : alike.length === 1
          ? `source ${names} is`
          : `sources ${names} are`;
    const detail = `Its ${subject} held up: ${sentence(cause)}`;
    yield {
      severity: "warning",
      kind: "origin_held_up",
      about: `${stream.account} > ${stream.name}`,
      detail,
    };
  }
}

function sentence(text: string): string {
  return text.endsWith(".") ? text : `${text}.`;
}

function stuckConcern({ stream, consumer }: SurveyedConsumer): Concern {
  return {
    severity: "warning",
    kind: "consumer_stuck",
    about: `${stream.account} > ${stream.name} > ${consumer.name}`,
    detail: `${consumer.status}. ${consumer.detail()}`,
  };
}
