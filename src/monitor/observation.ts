import type { Options } from "../config/options.js";
import type { LinkReport } from "../mesh/link.js";
import type { GroupReport } from "../node/peers/cluster.js";
import type { Budget } from "../platform/budget.js";
import type { Clock } from "../platform/clock.js";
import type { Address } from "../platform/network.js";
import type { HandleReserve } from "../platform/node/handle-reserve.js";
import type { MqttStats } from "../protocols/mqtt/context.js";
import type { Session } from "../protocols/mqtt/sessions/machine/rows.js";
import type { SessionStats } from "../protocols/mqtt/sessions/sessions.js";
import type { ClientTable } from "../routing/clients.js";
import type { StoreMeters } from "../store/context.js";
import type { StreamDefinition } from "../streams/definition.js";
import type { Explanation } from "../streams/delivery/explanation.js";
import type { Stream } from "../streams/leader/stream.js";
import type { StreamState } from "../streams/machine/state.js";
import { sum } from "./format.js";
import { Pacing } from "./json-stream.js";
import type { LeafObservation } from "./leaves.js";
import type { Vitals } from "./vitals.js";

/**
 * A running server, as far as monitoring shows it. Making one is cheap: what takes a pass over clients or streams
 * is a method, so that only a page which shows it pays for it.
 */
export interface Observation {
  readonly serverId: string;
  readonly serverName: string;
  readonly announcedVersion: string;
  readonly holdfastVersion: string;
  readonly address: Address;
  readonly monitorAddress: Address | undefined;
  readonly mqttAddress: Address | undefined;
  readonly websocketAddress: Address | undefined;
  readonly leafAddress: Address | undefined;
  /** They hold secrets, so a page picks fields and never spreads them. */
  readonly options: Options;
  readonly lameDuck: boolean;
  readonly clock: Clock;
  readonly budget: Budget;
  readonly vitals: Vitals;
  readonly handles: Readonly<Pick<HandleReserve, "refused" | "isShort">>;
  readonly clients: Pick<ClientTable, "present" | "departed" | "totalConnections" | "tallies">;
  /** Undefined on a standalone server. */
  readonly cluster: ClusterObservation | undefined;
  readonly leaves: LeafObservation;
  /** Undefined without JetStream. */
  readonly store: StoreObservation | undefined;
  /** Sorted. */
  accounts(): string[];
  /** Gives undefined without MQTT. */
  mqtt(): MqttObservation | undefined;
  /** The MQTT sessions of the accounts that this server leads, which it may do without serving MQTT. */
  sessions(): Iterable<SessionObservation>;
}

export interface SessionObservation {
  readonly account: string;
  readonly session: Readonly<Session>;
}

export interface MqttObservation {
  readonly traffic: MqttStats;
  readonly sessions: SessionStats;
}

export interface ClusterObservation {
  readonly name: string;
  readonly address: Address;
  readonly peers: number;
  readonly connectUrls: readonly string[];
  links(): LinkReport[];
}

export interface StoreObservation {
  readonly memory: { readonly bytes: number; readonly bytesMax: number };
  readonly file: { readonly bytes: number; readonly bytesMax: number };
  /** Publishes are being refused for want of room on the disk. */
  readonly full: boolean;
  readonly meters: Readonly<StoreMeters>;
  /** How often this server has become the leader of a group in its cluster. */
  readonly leadershipsWon: number;
  /** Why this server cannot serve, if it cannot. */
  unhealthy(): string | undefined;
  /** The requests that this server has taken for one of `accounts()`. Undefined if it has no JetStream. */
  api(account: string): { readonly total: number; readonly errors: number } | undefined;
  /** Every stream in the cluster, of one account or of all, by account and name. */
  streams(account?: string): StreamObservation[];
  /** The groups of MQTT sessions, of one account or of all, that have no leader. */
  leaderlessSessions(account?: string): { readonly account: string; readonly replicas: readonly string[] }[];
  /** This server's replicas that are quarantined, of one account or of all. */
  quarantined(account?: string): QuarantineObservation[];
  /** Undefined on a standalone server. */
  catalog(): CatalogObservation | undefined;
}

export interface QuarantineObservation {
  readonly account: string;
  /** Undefined for the account's MQTT sessions. */
  readonly stream: string | undefined;
  readonly cause: string;
  /** It is a stream's, and too few other replicas are left to serve that. */
  readonly isOffline: boolean;
}

export interface StreamObservation {
  readonly account: string;
  readonly name: string;
  readonly definition: StreamDefinition;
  /** Undefined while it has none that this server knows of. */
  readonly leader: string | undefined;
  /** Quarantines have left it without a leader. */
  readonly isOffline: boolean;
  /** Why this server's replica is quarantined, if it is. That makes it a follower with no state. */
  readonly quarantineCause: string | undefined;
  readonly role: "leader" | "follower" | "elsewhere";
  /** Undefined unless this server leads it. It is only to be read. */
  readonly led: Stream | undefined;
  /** Of this server's copy, if it has one. */
  state(): StreamState | undefined;
  /** The other replicas. Only its leader knows how they stand, so elsewhere there are none. A quarantined one is offline. */
  followers(): GroupReport["replicas"];
  /** What it mirrors or sources. Only its leader knows how they stand, so elsewhere there are none. */
  origins(): OriginObservation[];
  /** As far as this server's copy knows. */
  consumerNames(): readonly string[];
  /** Those that this server answers for: all if it leads the stream or nobody does, and otherwise none. */
  consumers(): Iterable<ConsumerObservation>;
  /** As the JetStream API shows it, from this server's copy. */
  info(): object;
}

/** A stream that another mirrors or sources, as the copying stream sees it. */
export interface OriginObservation {
  readonly name: string;
  /** The prefix that reaches it in another account or domain. It is empty for one in the same account. */
  readonly api: string;
  /** The subjects that are taken. One origin may be sourced several times, for different ones. */
  readonly filters: readonly string[];
  /** Messages still to be copied, as of its last answer. */
  readonly lag: number;
  /** Since it was heard. Undefined if this leader has never heard it. */
  readonly silentMs: number | undefined;
  /** Why the copy is held up, if it is. */
  readonly error: string | undefined;
  /** What holds the copy up is that no leaf link or import leads to its prefix. */
  readonly isOutOfReach: boolean;
}

export interface ConsumerObservation {
  /** "*" stands for all those of a stream that has no leader and no copy here. */
  readonly name: string;
  readonly status: Explanation["status"];
  /** Work has been waiting for it, with no progress, for 30 seconds. */
  readonly stuck: boolean;
  /** Undefined while its stream has no leader. */
  readonly figures: ConsumerFigures | undefined;
  /** Its status in plain words, with what to do. */
  detail(): string;
  /** As the JetStream API shows it; undefined while its stream has no leader. */
  info(): object | undefined;
}

export interface ConsumerFigures {
  /** Not yet delivered. */
  readonly pending: number;
  readonly ackPending: number;
  /** Dead letters that wait to be stored in another stream. */
  readonly deadLetters: number;
}

export interface CatalogObservation extends GroupReport {
  readonly members: readonly string[];
}

// One pass over the streams and consumers that a server answers for, with the worst of each first.

/** Statuses that are well, or are what the user asked for. */
const UNTROUBLED = new Set(["flowing", "caught_up", "paused", "replaying"]);

export interface SurveyedStream {
  readonly stream: StreamObservation;
  /** Undefined while it has no leader. */
  readonly state: StreamState | undefined;
  readonly followers: ReturnType<StreamObservation["followers"]>;
  readonly origins: readonly OriginObservation[];
  /** How many sequences damage has cost it. */
  readonly lost: number;
}

export interface SurveyedConsumer {
  readonly stream: StreamObservation;
  readonly consumer: ConsumerObservation;
}

export interface SurveyedOrigin {
  readonly stream: StreamObservation;
  readonly origin: OriginObservation;
}

export interface Survey {
  /** Those that this server leads, and those that have no leader. */
  readonly streams: readonly SurveyedStream[];
  /** Only the worst, where there are many. */
  readonly consumers: readonly SurveyedConsumer[];
  readonly totals: ConsumerTotals;
  /** Of all the streams. Those that are held up come first, and then those furthest behind. */
  readonly origins: readonly SurveyedOrigin[];
}

/** Of every consumer that a survey has seen. */
export class ConsumerTotals {
  count = 0;
  stuckCount = 0;
  /** How many have a leader, and so have figures. */
  ledCount = 0;
  readonly byStatus: Record<string, number> = {};
  readonly figures = { pending: 0, ackPending: 0, deadLetters: 0 };

  add({ status, stuck, figures }: ConsumerObservation): void {
    this.count++;
    this.stuckCount += Number(stuck);
    this.byStatus[status] = (this.byStatus[status] ?? 0) + 1;
    if (figures === undefined) return;
    this.ledCount++;
    this.figures.pending += figures.pending;
    this.figures.ackPending += figures.ackPending;
    this.figures.deadLetters += figures.deadLetters;
  }
}

/** It holds few more than `consumersMax` at a time, since a list of all would outlive collections and lengthen them. */
export async function survey(
  { store, clock }: Observation,
  consumersMax: number,
  account?: string,
): Promise<Survey> {
  const pacing = new Pacing(clock);
  const streams: SurveyedStream[] = [];
  const consumers: SurveyedConsumer[] = [];
  const totals = new ConsumerTotals();
  let bestKept: SurveyedConsumer | undefined;
  const keepWorst = (): void => {
    consumers.sort(worseConsumerFirst).splice(consumersMax);
    bestKept = consumers[consumersMax - 1];
  };
  for (const stream of store?.streams(account) ?? []) {
    if (stream.role !== "leader" && stream.leader !== undefined) continue;
    streams.push(surveyStream(stream));
    await pacing.each(stream.consumers(), (consumer) => {
      totals.add(consumer);
      const surveyed = { stream, consumer };
      if (bestKept !== undefined && worseConsumerFirst(surveyed, bestKept) >= 0) return;
      if (consumers.push(surveyed) >= 1.5 * consumersMax) keepWorst();
    });
    if (pacing.due) await pacing.rest();
  }
  // Sorting is one step, so it gets a turn of its own.
  await pacing.rest();
  keepWorst();
  const origins = streams.flatMap(({ stream, origins }) => origins.map((origin) => ({ stream, origin })));
  if (pacing.due) await pacing.rest();
  origins.sort((a, b) => worseOriginFirst(a.origin, b.origin));
  return { streams: streams.sort(worseStreamFirst), consumers, totals, origins };
}

export function surveyStream(stream: StreamObservation): SurveyedStream {
  const state = stream.led?.state();
  const lost = sum(state?.lost?.ranges ?? [], ([first, last]) => last - first + 1);
  return { stream, state, followers: stream.followers(), origins: stream.origins(), lost };
}

export function streamTrouble(surveyed: SurveyedStream): number {
  const { state, lost, origins } = surveyed;
  if (state === undefined) return 3;
  return lost > 0 ? 2 : Number(lacksReplicas(surveyed) || origins.some(isHeldUp));
}

export function lacksReplicas({ stream, followers }: SurveyedStream): boolean {
  const { replicas, config } = stream.definition;
  return replicas.length < config.num_replicas || followers.some(({ current }) => !current);
}

export function isHeldUp({ error }: Pick<OriginObservation, "error">): boolean {
  return error !== undefined;
}

export function consumerTrouble({ consumer }: SurveyedConsumer): number {
  return consumer.stuck ? 2 : Number(!UNTROUBLED.has(consumer.status));
}

function worseStreamFirst(a: SurveyedStream, b: SurveyedStream): number {
  return streamTrouble(b) - streamTrouble(a) || (b.state?.bytes ?? 0) - (a.state?.bytes ?? 0);
}

function worseOriginFirst(a: OriginObservation, b: OriginObservation): number {
  return Number(isHeldUp(b)) - Number(isHeldUp(a)) || b.lag - a.lag;
}

function worseConsumerFirst(a: SurveyedConsumer, b: SurveyedConsumer): number {
  return (
    consumerTrouble(b) - consumerTrouble(a) ||
    (b.consumer.figures?.pending ?? 0) - (a.consumer.figures?.pending ?? 0)
  );
}
