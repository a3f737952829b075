// Each thing as a row of its table. Clients choose these texts, so each is cut to a length that bounds a page.
import { createHash } from "node:crypto";
import { formatAddress } from "../../config/addresses.js";
import type { LeafLinkReport, LeafRemoteReport } from "../../protocols/leaf/report.js";
import type { ClientReport } from "../../routing/clients.js";
import { parseJson } from "../../support/json.js";
import { remoteName } from "../leaves.js";
import {
  consumerTrouble,
  isHeldUp,
  lacksReplicas,
  type Observation,
  type SessionObservation,
  streamTrouble,
  type SurveyedConsumer,
  type SurveyedOrigin,
  type SurveyedStream,
} from "../observation.js";
import { BadQuery, type Query } from "../query.js";
import {
  type ConnectionRow,
  type ConsumerRow,
  type LeafLinkRow,
  type OriginRow,
  type Replica,
  type TableRow,
  ROWS_PER_PAGE,
  type Sampled,
  type SessionRow,
  SORTS,
  type StreamRow,
  type Table,
  type TableName,
} from "./shapes.js";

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
    health: healthOf(surveyed, trouble),
    subjects: firstFew(subjects),
    subjectCount: subjects.length,
    replicas: replicasOf(surveyed, at.server),
    messages: state?.messages,
    bytes: state?.bytes,
    lastSequence: state?.lastSequence,
    consumers: state && stream.consumerNames().length,
  };
}

function healthOf(surveyed: SurveyedStream, trouble: number): StreamRow["health"] {
  if (surveyed.stream.isOffline) return "quarantined";
  const health = HEALTHS[trouble] ?? "no_quorum";
  return health === "degraded" && !lacksReplicas(surveyed) ? "held_up" : health;
}

/** `index` is its place in the stream's configuration, since one origin may be there several times. */
export function originRow({ stream, origin }: SurveyedOrigin, index: number): OriginRow {
  const { name, api, filters, lag, silentMs, error } = origin;
  return {
    id: idOf(stream.account, stream.name, sortable(index)),
    account: stream.account,
    trouble: isHeldUp(origin) ? 2 : Number(lag > 0),
    name,
    api: clip(api),
    filters: firstFew(filters),
    filterCount: filters.length,
    lag,
    silentMs,
    error: error && clip(error, DETAIL_LENGTH_MAX),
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
    id: idOf(server, sortable(stats.id)),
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

export function leafLinkRow(link: LeafLinkReport, server: string, nowMs: number): LeafLinkRow {
  const { stats } = link;
  const traits = [
    link.leadsToHub ? "Hub" : "Leaf",
    link.domain && `domain ${link.domain}`,
    formatAddress(link),
    link.user,
    link.isWebSocket ? "WebSocket" : "",
    link.isTls ? "TLS" : "",
  ];
  return {
    id: idOf(server, sortable(stats.id)),
    account: link.account,
    trouble: 0,
    server,
    name: clip(link.name),
    problem: undefined,
    ageMs: nowMs - stats.startMs,
    traits: traits.filter(Boolean).map((trait) => clip(trait)),
    inMessages: stats.inMessages,
    outMessages: stats.outMessages,
    pendingBytes: link.pendingBytes,
    droppedMessages: link.droppedMessages,
  };
}

/** Of one that is down. `index` is its place among the server's remotes. */
export function remoteRow(
  remote: LeafRemoteReport,
  index: number,
  server: string,
  nowMs: number,
): LeafLinkRow {
  return {
    id: idOf(server, "remote", sortable(index)),
    account: remote.account,
    trouble: 1,
    server,
    name: clip(remoteName(remote)),
    problem: clip(remote.problem ?? "Its first attempt has had no answer.", DETAIL_LENGTH_MAX),
    ageMs: nowMs - remote.downSinceMs!,
    traits: [],
    inMessages: undefined,
    outMessages: undefined,
    pendingBytes: undefined,
    droppedMessages: undefined,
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

function sortable(number: number): string {
  return String(number).padStart(16, "0");
}

function firstFew(texts: Iterable<string>): string[] {
  const few = [];
  for (const text of texts) if (few.push(clip(text)) === SUBJECTS_SHOWN_MAX) break;
  return few;
}

function replicasOf({ stream, state, followers }: SurveyedStream, self: string): Replica[] {
  // A standalone server has no name in a stream's definition.
  if (state === undefined)
    return stream.definition.replicas
      .toSorted()
      .map((name) => ({ name: name || self, standing: "unknown", lag: 0 }));
  const others = followers.map(({ name, current, offline, lag }): Replica => {
    return { name, standing: offline ? "offline" : current ? "current" : "behind", lag };
  });
  return [{ name: self, standing: "leader", lag: 0 }, ...others.sort((a, b) => (a.name < b.name ? -1 : 1))];
}

// Picks one page of a table in one pass. A page begins after a row and not at an offset, so that no server sends
// more than a page however deep the reader goes.

const FILTER_LENGTH_MAX = 256;

/** Where a row sorts. */
type Place = readonly [key: number | string, id: string];

export interface Wanted {
  readonly sort: string;
  readonly descending: boolean;
  /** In lower case. A row has to contain them all. */
  readonly words: readonly string[];
  readonly after: Place | undefined;
  /** Together they confine consumers and origins to one stream. */
  readonly account: string | undefined;
  readonly stream: string | undefined;
}

export type Selected<Shown extends TableRow> = Pick<Table<Shown>, "rows" | "total" | "before">;

export function wantedOf(table: TableName, query: Query): Wanted {
  const sorts: readonly [string, ...string[]] = SORTS[table];
  const sort = query.text("sort") ?? sorts[0];
  if (!sorts.includes(sort)) throw new BadQuery(`sort must be one of ${sorts.join(", ")}`);
  const filter = query.text("filter") ?? "";
  if (filter.length > FILTER_LENGTH_MAX)
    throw new BadQuery(`filter must be at most ${FILTER_LENGTH_MAX} characters`);
  const after = query.text("after");
  return {
    sort,
    descending: query.flag("descending"),
    words: filter.toLowerCase().split(/\s+/).filter(Boolean),
    after: after === undefined ? undefined : parsePlace(after),
    account: query.text("account"),
    stream: query.text("stream"),
  };
}

export class RowSelection<Shown extends TableRow> implements Selected<Shown> {
  readonly rows: Shown[] = [];
  total = 0;
  before = 0;
  readonly #wanted: Wanted;

  constructor(wanted: Wanted) {
    this.#wanted = wanted;
  }

  /** `texts` are what the filter looks in. */
  offer(row: Shown, texts: readonly (string | undefined)[]): void {
    const { words, after } = this.#wanted;
    const text = words.length === 0 ? "" : texts.join(" ").toLowerCase();
    if (!words.every((word) => text.includes(word))) return;
    this.total++;
    if (after !== undefined && this.#compare(this.#placeOf(row), after) <= 0) this.before++;
    else this.#insert(row);
  }

  /** Takes in another server's page. While a leader changes, two servers may both report a row. */
  merge({ rows, total, before }: Selected<Shown>): void {
    const fresh = rows.filter((row) => !this.rows.some(({ id }) => id === row.id));
    this.total += total - (rows.length - fresh.length);
    this.before += before;
    for (const row of fresh) this.#insert(row);
  }

  table(silent: readonly string[]): Table<Shown> {
    const { rows, total, before } = this;
    const last = before + rows.length < total ? rows.at(-1) : undefined;
    return { rows, total, before, silent, next: last && JSON.stringify(this.#placeOf(last)) };
  }

  #insert(row: Shown): void {
    const place = this.#placeOf(row);
    const at = this.rows.findLastIndex((kept) => this.#compare(this.#placeOf(kept), place) < 0) + 1;
    if (at === ROWS_PER_PAGE) return;
    this.rows.splice(at, 0, row);
    if (this.rows.length > ROWS_PER_PAGE) this.rows.pop();
  }

  #placeOf(row: Shown): Place {
    const key: unknown = Reflect.get(row, this.#wanted.sort);
    return [typeof key === "string" ? key.toLowerCase() : Number(key ?? -1), row.id];
  }

  #compare([key, id]: Place, [otherKey, otherId]: Place): number {
    if (key !== otherKey) return key < otherKey === this.#wanted.descending ? 1 : -1;
    return id < otherId ? -1 : Number(id > otherId);
  }
}

function parsePlace(json: string): Place {
  try {
    const [key, id] = parseJson(json) as unknown[];
    if ((typeof key === "string" || typeof key === "number") && typeof id === "string") return [key, id];
  } catch {
    // Refused below, like any other malformed place.
  }
  throw new BadQuery("after must be the next of an earlier page");
}
