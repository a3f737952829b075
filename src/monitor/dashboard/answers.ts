// What one server tells of itself and of what it leads. Questions and answers cross links as JSON.
import { stringify } from "../../streams/api/json.js";
import { serverStatus, type ServerStatus } from "../cluster-status.js";
import { sum } from "../format.js";
import { type Observation, type StreamObservation, surveyStream } from "../observation.js";
import { Pacing } from "../json-stream.js";
import { statusz } from "../pages/statusz.js";
import { Query } from "../query.js";
import { deadLetterSenders, deadLetterStores } from "./dead-letters.js";
import { readMessages } from "./messages.js";
import {
  connectionRow,
  consumerRow,
  leafLinkRow,
  originRow,
  remoteRow,
  RowSelection,
  sampled,
  type Selected,
  sessionRow,
  streamRow,
  type Wanted,
} from "./rows.js";
import type { ConsumerDetail, TableRow, ServerSummary, StreamDetail } from "./shapes.js";

/** Every server knows of a stream that has no leader, so the one that gathers names who is to report it. */
export interface NodeShare {
  readonly reportsLeaderless: boolean;
}

interface StreamName {
  readonly account: string;
  readonly stream: string;
}

const ANSWERERS = {
  server,
  streams,
  consumers,
  connections,
  "leaf-links": leafLinks,
  origins,
  sessions,
  stream,
  consumer,
  deadLetterSenders,
  deadLetterStores,
  messages: readMessages,
};

export type Question = keyof typeof ANSWERERS;
export type Input<Name extends Question> = Parameters<(typeof ANSWERERS)[Name]>[1];
export type AnswerOf<Name extends Question> = Awaited<ReturnType<(typeof ANSWERERS)[Name]>>;

export async function answer<Name extends Question>(
  observation: Observation,
  question: Name,
  input: Input<Name>,
  share: NodeShare,
): Promise<AnswerOf<Name>> {
  const answerer = ANSWERERS[question] as (...args: [Observation, Input<Name>, NodeShare]) => unknown;
  return (await answerer(observation, input, share)) as AnswerOf<Name>;
}

async function server(observation: Observation): Promise<{ status: ServerStatus; summary: ServerSummary }> {
  const { vitals, store, options, clients } = observation;
  const status = serverStatus.parse(await statusz(observation, Query.ofUrl("")));
  const disk = store && (await vitals.disk(options.storeDir));
  const tallies = [...clients.tallies().values()];
  const usage = vitals.usage();
  const summary = {
    ...sampled(observation),
    version: status.version,
    uptimeMs: vitals.uptimeMs,
    leadsCatalog: status.catalog_leader === status.name,
    connections: status.connections,
    streams: status.streams,
    consumers: status.consumers,
    messages: status.messages,
    bytes: status.bytes,
    pending: status.pending,
    inMessages: sum(tallies, ({ inMessages }) => inMessages),
    outMessages: sum(tallies, ({ outMessages }) => outMessages),
    cpuPercent: usage.cpuPercent,
    memoryBytes: usage.residentBytes,
    disk,
  };
  return { status, summary };
}

function streams(observation: Observation, wanted: Wanted, share: NodeShare): Promise<Selected<TableRow>> {
  return select(observation, wanted, reported(observation, wanted, share), (one, selection) => {
    const row = streamRow(surveyStream(one), sampled(observation));
    selection.offer(row, [row.account, row.name, one.leader, ...one.definition.config.subjects]);
  });
}

function consumers(observation: Observation, wanted: Wanted, share: NodeShare): Promise<Selected<TableRow>> {
  function* all() {
    for (const one of reported(observation, wanted, share))
      for (const observed of one.consumers()) yield { stream: one, consumer: observed };
  }
  const at = sampled(observation);
  return select(observation, wanted, all(), (one, selection) => {
    const row = consumerRow(one, at);
    selection.offer(row, [row.account, row.stream, row.name, row.status, row.stuck ? "stuck" : ""]);
  });
}

function connections(observation: Observation, wanted: Wanted): Promise<Selected<TableRow>> {
  const { clients, serverName, clock } = observation;
  const nowMs = clock.nowMs();
  // A copy, since clients come and go while it is gone through.
  return select(observation, wanted, [...clients.present.values()], (client, selection) => {
    const row = connectionRow(client, serverName, nowMs);
    selection.offer(row, [
      row.account,
      row.name,
      row.user,
      row.address,
      row.server,
      row.protocol,
      row.library,
    ]);
  });
}

function leafLinks(observation: Observation, wanted: Wanted): Promise<Selected<TableRow>> {
  const { leaves, serverName, clock } = observation;
  const nowMs = clock.nowMs();
  function* all() {
    for (const [index, remote] of leaves.remotes().entries())
      if (remote.downSinceMs !== undefined) yield remoteRow(remote, index, serverName, nowMs);
    for (const link of leaves.links()) yield leafLinkRow(link, serverName, nowMs);
  }
  return select(observation, wanted, all(), (row, selection) =>
    selection.offer(row, [row.account, row.name, row.server, row.trouble > 0 ? "down" : "up", ...row.traits]),
  );
}

function origins(observation: Observation, wanted: Wanted, share: NodeShare): Promise<Selected<TableRow>> {
  function* all() {
    for (const one of reported(observation, wanted, share))
      for (const [index, origin] of one.origins().entries()) yield originRow({ stream: one, origin }, index);
  }
  return select(observation, wanted, all(), (row, selection) =>
    selection.offer(row, [row.name, row.api, row.error && `held up ${row.error}`, ...row.filters]),
  );
}

function sessions(observation: Observation, wanted: Wanted): Promise<Selected<TableRow>> {
  const nowMs = observation.clock.nowMs();
  return select(observation, wanted, observation.sessions(), (session, selection) => {
    const row = sessionRow(session, nowMs);
    const presence = row.server === undefined ? "away" : "connected";
    selection.offer(row, [row.account, row.name, row.server, presence, ...row.filters]);
  });
}

function stream(observation: Observation, name: StreamName, share: NodeShare): StreamDetail | undefined {
  const [found] = reported(observation, name, share);
  return (
    found && { row: streamRow(surveyStream(found), sampled(observation)), info: stringify(found.info()) }
  );
}

async function consumer(
  observation: Observation,
  name: StreamName & { readonly consumer: string },
  share: NodeShare,
): Promise<ConsumerDetail | undefined> {
  const [found] = reported(observation, name, share);
  if (found === undefined) return undefined;
  const pacing = new Pacing(observation.clock);
  for (const observed of found.consumers()) {
    if (observed.name === name.consumer || observed.name === "*") {
      const info = observed.info();
      const row = consumerRow({ stream: found, consumer: observed }, sampled(observation));
      return { row, info: info && stringify(info) };
    }
    if (pacing.due) await pacing.rest();
  }
  return undefined;
}

function reported(
  { store }: Observation,
  { account, stream: name }: Pick<Wanted, "account" | "stream">,
  { reportsLeaderless }: NodeShare,
): StreamObservation[] {
  return (store?.streams(account) ?? []).filter(
    (one) =>
      (name ?? one.name) === one.name &&
      (one.role === "leader" || (reportsLeaderless && one.leader === undefined)),
  );
}

async function select<Item>(
  { clock }: Observation,
  wanted: Wanted,
  items: Iterable<Item>,
  offer: (item: Item, selection: RowSelection<TableRow>) => void,
): Promise<Selected<TableRow>> {
  const selection = new RowSelection<TableRow>(wanted);
  await new Pacing(clock).each(items, (item) => offer(item, selection));
  const { rows, total, before } = selection;
  return { rows, total, before };
}
