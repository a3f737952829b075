// Streams and consumers as responses show them. A field that is undefined is left out.
import type { Cluster } from "../../node/peers/cluster.js";
import type { Clock } from "../../platform/clock.js";
import { errorView } from "../../support/refusal.js";
import { clampDuration, formatTime, msToNanoseconds, ZERO_TIME } from "../../support/time.js";
import type { StreamDefinition } from "../definition.js";
import type { Activity } from "../delivery/mode.js";
import { mirroringView } from "../features/mirrors/api.js";
import type { OriginReport } from "../features/mirrors/fetcher.js";
import type { Stream } from "../leader/stream.js";
import type { ConsumerConfig, StreamConfig } from "../machine/config.js";
import type { Consumer, ConsumerPoint } from "../machine/consumer/consumer.js";
import type { Loss, StreamState } from "../machine/state.js";
import { nonEmpty, shownMetadata } from "./config.js";
import type { ApiContext } from "./context.js";
import { type Rendered, stringify } from "./json.js";
import { publishingLevel } from "./stream-config.js";

export const NAMES_PAGE_SIZE = 1024;
export const LIST_PAGE_SIZE = 256;
/** An answer is copied several times on its way out, so a page ends early at one part in this many of the budget. */
const PAGE_BUDGET_DIVISOR = 32;
const PAGE_BYTES_MIN = 1024 * 1024;
/** The API lists lost sequences one by one, and a range of them may be vast. */
const LOST_SEQUENCES_MAX = 10_000;
const PAUSE_AND_PRIORITY_API_LEVEL = 1;
const FLOW_CONTROL_API_LEVEL = 4;

type StreamView = Readonly<Record<"config" | "created" | "state" | "cluster" | "ts", unknown>>;

interface StateDetails {
  readonly subjects?: Rendered;
  readonly deleted?: Rendered;
}

export function streamView(context: ApiContext, stream: Stream, details: StateDetails = {}): StreamView {
  return {
    config: streamConfigView(stream.config),
    created: formatTime(stream.created),
    state: stateView(stream.state(), stream.consumers.size, details),
    cluster: clusterView(context, stream.id),
    ...originsView(context, stream),
    ts: formatTime(now(context)),
  };
}

function originsView(context: ApiContext, stream: Stream): object {
  const views = context.features.mirrors.reports(stream).map(originView);
  if (views.length === 0) return {};
  return stream.config.mirror === undefined ? { sources: views } : { mirror: views[0] };
}

function originView({ origin, lag, silentMs, failure }: OriginReport): object {
  const { name, external, filter_subject, subject_transforms } = origin;
  // It is at least 1, since tools read 0 as never.
  const active = silentMs === undefined ? -1 : msToNanoseconds(silentMs) || 1n;
  return {
    name,
    external,
    lag,
    active,
    error: failure && errorView(failure),
    filter_subject,
    subject_transforms,
  };
}

export function stateView(
  state: Partial<StreamState>,
  consumerCount: number,
  details: StateDetails = {},
): object {
  return {
    messages: state.messages ?? 0,
    bytes: state.bytes ?? 0,
    first_seq: state.firstSequence ?? 0,
    first_ts: timeView(state.firstTime) ?? ZERO_TIME,
    last_seq: state.lastSequence ?? 0,
    last_ts: timeView(state.lastTime) ?? ZERO_TIME,
    num_subjects: state.subjects || undefined,
    subjects: details.subjects,
    num_deleted: state.deleted || undefined,
    deleted: details.deleted,
    lost: state.lost && lossView(state.lost),
    consumer_count: consumerCount,
  };
}

/** For a stream that has just been created or updated, and has no leader to tell its state. */
export function definitionView(context: ApiContext, { config, created }: StreamDefinition): object {
  return {
    config: streamConfigView(config),
    created: formatTime(created),
    state: stateView({}, 0),
    cluster: { name: context.directory.cluster?.mesh.clusterName },
    ts: formatTime(now(context)),
  };
}

export function consumerView(context: ApiContext, stream: Stream, consumer: Consumer): object {
  const service = context.serviceOf(stream)?.of(consumer);
  const activity = service?.activity();
  const pauseRemaining = remainingPause(context, consumer.config);
  return {
    stream_name: stream.config.name,
    name: consumer.config.name,
    created: formatTime(consumer.created),
    config: consumerConfigView(consumer.config),
    ...progressView(consumer, service?.sequenceBase),
    num_waiting: activity?.waitingPulls ?? 0,
    cluster: clusterView(context, stream.id),
    push_bound: activity?.pushBound || undefined,
    paused: pauseRemaining !== undefined || undefined,
    pause_remaining: pauseRemaining,
    priority_groups: priorityGroupsView(consumer.config, activity?.pinning),
    ts: formatTime(now(context)),
  };
}

export function progressView(consumer: Consumer, sequenceBase = 0): object {
  const { delivered, ackFloor, redeliveredCount } = consumer.progress();
  return {
    delivered: positionView(delivered, sequenceBase),
    ack_floor: positionView(ackFloor, sequenceBase),
    num_ack_pending: consumer.ackPendingCount,
    num_redelivered: redeliveredCount,
    num_pending: consumer.pendingCount,
  };
}

export function pauseView(context: ApiContext, config: ConsumerConfig): object {
  const remaining = remainingPause(context, config);
  return {
    paused: remaining !== undefined,
    pause_until: timeView(config.pause_until) ?? ZERO_TIME,
    pause_remaining: remaining,
  };
}

export function streamConfigView(config: StreamConfig): object {
  return {
    ...config,
    compression: config.compression ?? "none",
    subjects: config.subjects.length > 0 ? config.subjects : undefined,
    duplicate_window: config.duplicate_window || undefined,
    ...mirroringView(config),
    consumer_limits: config.consumer_limits ?? {},
    allow_msg_ttl: config.allow_msg_ttl ?? false,
    metadata: shownMetadata(config.metadata, publishingLevel(config)),
  };
}

export function consumerConfigView(config: ConsumerConfig): object {
  return {
    ...config,
    opt_start_time: timeView(config.opt_start_time),
    pause_until: timeView(config.pause_until),
    metadata: shownMetadata(config.metadata, consumerLevel(config)),
  };
}

/** The lowest API level that has every feature that the consumer uses. */
function consumerLevel({ ack_policy, pause_until, priority_policy }: ConsumerConfig): number {
  if (ack_policy === "flow_control") return FLOW_CONTROL_API_LEVEL;
  return (pause_until ?? priority_policy) === undefined ? 0 : PAUSE_AND_PRIORITY_API_LEVEL;
}

/** One pin covers all of a consumer's groups, so only the first is shown. */
function priorityGroupsView(
  { priority_groups }: ConsumerConfig,
  pinning: Activity["pinning"],
): object[] | undefined {
  const pin = pinning?.pin;
  const pinned_ts = pin ? formatTime(msToNanoseconds(pin.sinceMs)) : ZERO_TIME;
  return priority_groups && [{ group: priority_groups[0], pinned_client_id: pin?.id, pinned_ts }];
}

function positionView(position: ConsumerPoint, sequenceBase: number): object {
  return {
    consumer_seq: sequenceBase + position.consumerSequence,
    stream_seq: position.streamSequence,
    last_active: timeView(position.lastActive),
  };
}

function lossView(loss: Loss): object {
  const msgs = [];
  for (const [first, last] of loss.ranges) {
    for (let lost = first; lost <= last && msgs.length < LOST_SEQUENCES_MAX; lost++) msgs.push(lost);
  }
  return { msgs, bytes: loss.bytes };
}

function remainingPause(context: ApiContext, config: ConsumerConfig): bigint | undefined {
  const remaining = (config.pause_until ?? 0n) - now(context);
  return remaining > 0n ? clampDuration(remaining) : undefined;
}

function timeView(time: bigint | undefined): string | undefined {
  return time === undefined ? undefined : formatTime(time);
}

function now(context: ApiContext): bigint {
  return msToNanoseconds(context.platform.clock.nowMs());
}

// Where a group's replicas are, as its leader shows that in responses and advisories.

/** Undefined on a standalone server. */
function clusterView({ directory, platform }: ApiContext, group: number): object | undefined {
  const { cluster } = directory;
  if (!cluster) return undefined;
  const replicas = nonEmpty(followersView(cluster, platform.clock, group));
  const { clusterName, self } = cluster.mesh;
  return { name: clusterName, raft_group: replicas && `G-${group}`, leader: self, replicas };
}

function followersView(cluster: Cluster, clock: Clock, group: number): object[] {
  const nowMs = clock.monotonicMs();
  const replicas = [...(cluster.report(group)?.replicas ?? [])].sort((a, b) => (a.name < b.name ? -1 : 1));
  return replicas.map(({ name, current, offline, lag }) => {
    // An idle group is silent, so this is the time since its node was heard from.
    const heardAtMs = cluster.mesh.peers.get(name)?.heardAtMs;
    const active = heardAtMs === undefined ? 0n : msToNanoseconds(Math.max(nowMs - heardAtMs, 0.001));
    return { name, current, offline: offline || undefined, active, lag: lag || undefined, peer: name };
  });
}

/** Advisories list the leader among the replicas. */
export function electionView(
  cluster: Cluster,
  clock: Clock,
  group: number,
): { leader: string; replicas: object[] } {
  const { self } = cluster.mesh;
  const own = { name: self, current: true, active: 0, peer: self };
  return { leader: self, replicas: [own, ...followersView(cluster, clock, group)] };
}

export const NO_PAGING = { total: 0, offset: 0, limit: 0 };

export function pageBytesMax({ platform }: ApiContext): number {
  return Math.max(PAGE_BYTES_MIN, platform.budget.share(PAGE_BUDGET_DIVISOR));
}

/** One page of streams or consumers, in the order of their names. It ends once their configurations have `bytesMax`. */
export function pageByName<Item extends { readonly config: { readonly name: string } }>(
  all: Iterable<Item>,
  requestedOffset: number,
  limit: number,
  bytesMax = Infinity,
): { paging: typeof NO_PAGING; items: Item[] } {
  const sorted = [...all].sort((a, b) => (a.config.name < b.config.name ? -1 : 1));
  const offset = Math.max(0, Math.min(requestedOffset, sorted.length));
  let bytes = 0;
  const items: Item[] = [];
  for (const item of sorted.slice(offset, offset + limit)) {
    items.push(item);
    if (bytesMax !== Infinity && (bytes += stringify(item.config).length) >= bytesMax) break;
  }
  const total = sorted.length;
  // Some clients ask next for `offset + limit`, so a page that ends early gives its own length as the limit.
  return { paging: { total, offset, limit: offset + items.length < total ? items.length : limit }, items };
}
