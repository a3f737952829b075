// Each thing as a row of its table. Clients choose these texts, so each is cut to a length that bounds a page.
import { createHash } from "node:crypto";
import { formatAddress } from "../../config/addresses.js";
import type { ClientReport } from "../../routing/clients.js";
import type { Observation, SessionObservation } from "../observation.js";
import { consumerTrouble, streamTrouble, type SurveyedConsumer, type SurveyedStream } from "../survey.js";
import type { ConnectionRow, ConsumerRow, Replica, Sampled, SessionRow, StreamRow } from "./shapes.js";

const TEXT_LENGTH_MAX = 256;
const DETAIL_LENGTH_MAX = 1024;
const SUBJECTS_SHOWN_MAX = 3;
const NO_QUORUM_TROUBLE = 3;
/** By `streamTrouble`. */
const HEALTHS = ["healthy", "degraded", "data_lost", "no_quorum"] as const;

export function sampled({ serverName, clock }: Observation): Sampled {
  return { server: serverName, sampledAtMs: clock.monotonicMs() };
}

export function streamRow(surveyed: SurveyedStream, at: Sampled): StreamRow {
  const { stream, state } = surveyed;
  const { subjects } = stream.definition.config;
  const trouble = streamTrouble(surveyed);
  return {
    ...at,
    id: idOf(stream.account, stream.name),
    account: stream.account,
    name: stream.name,
    trouble,
    health: HEALTHS[trouble] ?? "no_quorum",
    subjects: firstFew(subjects),
    subjectCount: subjects.length,
    replicas: replicasOf(surveyed, at.server),
    messages: state?.messages,
    bytes: state?.bytes,
    lastSequence: state?.lastSequence,
    consumers: state && stream.consumerNames().length,
  };
}

/** Putting its status into words is left for the rows that are sent. */
export function consumerRow(surveyed: SurveyedConsumer, at: Sampled): ConsumerRow {
  const { stream, consumer } = surveyed;
  const { name, status, stuck, figures } = consumer;
  return {
    server: at.server,
    sampledAtMs: at.sampledAtMs,
    id: idOf(stream.account, stream.name, name),
    account: stream.account,
    stream: stream.name,
    name,
    trouble: figures === undefined ? NO_QUORUM_TROUBLE : consumerTrouble(surveyed),
    status,
    stuck,
    get detail() {
      return clip(consumer.detail(), DETAIL_LENGTH_MAX);
    },
    pending: figures?.pending,
    ackPending: figures?.ackPending,
    deadLetters: figures?.deadLetters,
  };
}

export function connectionRow(client: ClientReport, server: string, nowMs: number): ConnectionRow {
  const { stats } = client;
  const profile = client.profile();
  return {
    id: idOf(server, String(stats.id).padStart(16, "0")),
    account: profile.account,
    trouble: 0,
    server,
    number: stats.id,
    name: clip(profile.name || profile.mqttClientId),
    protocol: profile.type,
    library: clip(`${profile.lang} ${profile.version}`.trim()),
    address: formatAddress(profile),
    user: clip(profile.user),
    subscriptions: client.subscriptionCount,
    inMessages: stats.inMessages,
    outMessages: stats.outMessages,
    pendingBytes: client.pendingBytes,
    ageMs: nowMs - stats.startMs,
  };
}

export function sessionRow({ account, session }: SessionObservation, nowMs: number): SessionRow {
  const { clientId, presence, subscriptions, queued, replaying } = session;
  return {
    id: idOf(account, clientId),
    account,
    trouble: 0,
    name: clip(clientId),
    server: presence?.gateway.node,
    awayMs: presence === undefined ? Math.max(0, nowMs - session.leftAtMs) : 0,
    filters: firstFew(subscriptions.keys()),
    subscriptions: subscriptions.size,
    queued: queued.count + replaying.count,
    queuedBytes: queued.bytes + replaying.bytes,
    inFlight: session.flights.size,
  };
}

/** It travels in a URL as a page's `after`, so a long one ends in a digest. */
export function idOf(...names: string[]): string {
  const whole = names.join("\n");
  if (whole.length <= TEXT_LENGTH_MAX) return whole;
  return clip(whole) + createHash("sha256").update(whole).digest("base64url");
}

export function clip(text: string, lengthMax = TEXT_LENGTH_MAX): string {
  return text.length <= lengthMax ? text : `${text.slice(0, lengthMax)}…`;
}

function firstFew(texts: Iterable<string>): string[] {
  const few = [];
  for (const text of texts) if (few.push(clip(text)) === SUBJECTS_SHOWN_MAX) break;
  return few;
}

function replicasOf({ stream, state, followers }: SurveyedStream, self: string): Replica[] {
  if (state === undefined)
    return stream.definition.replicas.toSorted().map((name) => ({ name, standing: "unknown", lag: 0 }));
  const others = followers.map(({ name, current, offline, lag }): Replica => {
    return { name, standing: offline ? "offline" : current ? "current" : "behind", lag };
  });
  return [{ name: self, standing: "leader", lag: 0 }, ...others.sort((a, b) => (a.name < b.name ? -1 : 1))];
}
