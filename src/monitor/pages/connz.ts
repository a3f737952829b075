import {
  AccountStats,
  type ClientReport,
  type ClientSubscriptionReport,
  type ClosedClient,
} from "../../routing/clients.js";
import { isLiteralSubject, isValidSubject, subjectMatches, subjectsOverlap } from "../../subject/syntax.js";
import { formatRoundTrip, formatUptime, pageHeader, sum, timeView } from "../format.js";
import { LazyRows, Pacing } from "../json-stream.js";
import { LeafTally } from "../leaves.js";
import type { Observation } from "../observation.js";
import { BadQuery, pageOf, type Query } from "../query.js";

type Listed = ClientReport & Partial<ClosedClient>;

/** A system request gives the state as its place in this list. */
const STATES = ["open", "closed", "all"];
const CLOSED_ONLY_SORTS = ["stop", "reason"];

/** Each gives a key to sort upwards by, so those that put the greatest first negate it. */
const SORTS = new Map<string, (client: Listed, nowMs: number) => number | string>([
  ["cid", ({ stats }) => stats.id],
  ["start", ({ stats }) => stats.startMs],
  ["subs", ({ subscriptionCount }) => -subscriptionCount],
  ["pending", ({ pendingBytes }) => -pendingBytes],
  ["msgs_to", ({ stats }) => -stats.outMessages],
  ["msgs_from", ({ stats }) => -stats.inMessages],
  ["bytes_to", ({ stats }) => -stats.outBytes],
  ["bytes_from", ({ stats }) => -stats.inBytes],
  ["last", ({ stats }) => -stats.activeMs],
  ["idle", ({ stats }) => stats.activeMs],
  ["uptime", ({ stats, stopMs }, nowMs) => (stopMs ?? nowMs) - stats.startMs],
  ["rtt", ({ stats }) => -(stats.roundTripMs ?? 0)],
  ["stop", ({ stopMs }) => -(stopMs ?? 0)],
  ["reason", ({ stats }) => stats.reason ?? ""],
]);

interface Shown {
  readonly logins: boolean;
  readonly subscriptions: "none" | "subjects" | "detail";
}

export async function connz(observation: Observation, query: Query): Promise<object> {
  const { clock } = observation;
  const [state, shown, paging, isWanted] = [stateOf(query), shownOf(query), query.paging(), filterOf(query)];
  const sort = query.text("sort") ?? "cid";
  const keyOf = SORTS.get(sort);
  if (keyOf === undefined) throw new BadQuery(`invalid sorting option: ${sort}`);
  if (CLOSED_ONLY_SORTS.includes(sort) && state !== "closed")
    throw new BadQuery(`sort by ${sort} only valid on closed connections`);

  const nowMs = clock.nowMs();
  const found: { client: Listed; key: number | string }[] = [];
  await new Pacing(clock).each(candidates(observation, state, query.count("cid")), (client) => {
    if (isWanted(client)) found.push({ client, key: keyOf(client, nowMs) });
  });
  found.sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key)));
  const page = pageOf(found, paging);
  return {
    ...pageHeader(observation),
    num_connections: page.length,
    total: found.length,
    ...paging,
    connections: new LazyRows(page, ({ client }) => connectionView(client, shown, clock.nowMs())),
  };
}

function subscriptionView(subscription: ClientSubscriptionReport, cid: number): object {
  const { subject, queue, sid, delivered, deliveredMax } = subscription;
  return { subject, qgroup: queue || undefined, sid, msgs: delivered, max: deliveredMax || undefined, cid };
}

function stateOf(query: Query): string {
  const given = query.raw("state") ?? "";
  const named = typeof given === "string" ? given.toLowerCase() || "open" : undefined;
  const state = typeof given === "number" ? STATES[given] : named === "any" ? "all" : named;
  if (state === undefined || !STATES.includes(state)) throw new BadQuery("state must be open, closed or all");
  return state;
}

function shownOf(query: Query): Shown {
  const logins = query.flag("auth");
  if (query.raw("subs") === "detail" || query.flag("subscriptions_detail"))
    return { logins, subscriptions: "detail" };
  return { logins, subscriptions: query.flag("subs", "subscriptions") ? "subjects" : "none" };
}

function filterOf(query: Query): (client: Listed) => boolean {
  const [account, user, device] = [query.text("acc"), query.text("user"), query.text("mqtt_client")];
  const filter = query.text("filter_subject");
  if (filter !== undefined && !isValidSubject(filter)) throw new BadQuery("filter_subject is not a subject");
  if (filter !== undefined && filter !== ">" && account === undefined)
    throw new BadQuery("filter by subject only valid with account filtering");
  return (client) => {
    const profile = client.profile();
    return (
      (account ?? profile.account) === profile.account &&
      (user ?? profile.user) === profile.user &&
      (device ?? profile.mqttClientId) === profile.mqttClientId &&
      (filter === undefined || filter === ">" || subscribesWithin(client, filter))
    );
  };
}

function subscribesWithin(client: Listed, filter: string): boolean {
  for (const { subject } of client.subscriptions()) if (subjectsOverlap(subject, filter)) return true;
  return false;
}

/** A copy, since clients come and go while it is gone through. */
function candidates({ clients }: Observation, state: string, id: number): Listed[] {
  const all = [
    ...(state === "closed" ? [] : clients.present.values()),
    ...(state === "open" ? [] : clients.departed),
  ];
  return id === 0 ? all : all.filter(({ stats }) => stats.id === id);
}

function connectionView(client: Listed, shown: Shown, nowMs: number): object {
  const { stats, stopMs, subscriptionCount } = client;
  const profile = client.profile();
  const listing = subscriptionCount > 0 ? shown.subscriptions : "none";
  return {
    cid: stats.id,
    kind: "Client",
    type: profile.type,
    ip: profile.host,
    port: profile.port,
    start: timeView(stats.startMs),
    last_activity: timeView(stats.activeMs),
    stop: stopMs === undefined ? undefined : timeView(stopMs),
    reason: stopMs === undefined ? undefined : (stats.reason ?? "Client Closed"),
    rtt: stats.roundTripMs === undefined ? undefined : formatRoundTrip(stats.roundTripMs),
    uptime: formatUptime((stopMs ?? nowMs) - stats.startMs),
    idle: formatUptime((stopMs ?? nowMs) - stats.activeMs),
    pending_bytes: client.pendingBytes,
    in_msgs: stats.inMessages,
    out_msgs: stats.outMessages,
    in_bytes: stats.inBytes,
    out_bytes: stats.outBytes,
    subscriptions: subscriptionCount,
    name: profile.name || undefined,
    lang: profile.lang || undefined,
    version: profile.version || undefined,
    tls_version: profile.tls?.version,
    tls_cipher_suite: profile.tls?.cipher,
    authorized_user: (shown.logins && profile.user) || undefined,
    account: (shown.logins && profile.account) || undefined,
    subscriptions_list:
      listing === "subjects" ? new LazyRows(client.subscriptions(), ({ subject }) => subject) : undefined,
    subscriptions_list_detail:
      listing === "detail"
        ? new LazyRows(client.subscriptions(), (one) => subscriptionView(one, stats.id))
        : undefined,
    mqtt_client: profile.mqttClientId || undefined,
  };
}

interface Found {
  readonly account: string;
  readonly cid: number;
  readonly subscription: ClientSubscriptionReport;
}

/** The subscriptions of this server's NATS clients. */
export async function subsz(observation: Observation, query: Query): Promise<object> {
  const [account, test, paging] = [query.text("acc", "account"), query.text("test"), query.paging()];
  if (test !== undefined && !isLiteralSubject(test))
    throw new BadQuery(`invalid test subject, must be valid publish subject: ${test}`);
  const tallies = [...observation.clients.tallies()].filter(([name]) => (account ?? name) === name);
  const count = sum(tallies, ([, { subscriptions }]) => subscriptions);
  const summary = { ...pageHeader(observation), num_subscriptions: count, ...paging };
  if (!query.flag("subs", "subscriptions")) return { ...summary, total: 0 };

  const page: Found[] = [];
  let total = 0;
  await new Pacing(observation.clock).each(allOf(observation, account), (found) => {
    if (test !== undefined && !subjectMatches(found.subscription.subject, test)) return;
    if (total++ >= paging.offset && page.length < paging.limit) page.push(found);
  });
  const view = ({ account, cid, subscription }: Found): object => ({
    account,
    ...subscriptionView(subscription, cid),
  });
  return { ...summary, total, subscriptions_list: new LazyRows(page, view) };
}

function* allOf({ clients }: Observation, wanted: string | undefined): Iterable<Found> {
  for (const client of Array.from(clients.present.values())) {
    const { account } = client.profile();
    if ((wanted ?? account) !== account) continue;
    for (const subscription of client.subscriptions()) yield { account, cid: client.stats.id, subscription };
  }
}

export function accountz(observation: Observation, query: Query): object {
  const header = { ...pageHeader(observation), system_account: observation.options.systemAccount };
  if (query.text("acc", "account") === undefined) return { ...header, accounts: observation.accounts() };
  return { ...header, account_detail: accountDetail(observation, query) };
}

export function accountDetail(observation: Observation, query: Query): object {
  const name = query.text("acc", "account") ?? "";
  if (!observation.accounts().includes(name)) throw new BadQuery(`account ${name} does not exist`);
  const { connections, subscriptions } = observation.clients.tallies().get(name) ?? new AccountStats();
  const isSystem = name === observation.options.systemAccount;
  return {
    account_name: name,
    name_tag: name,
    update_time: timeView(observation.vitals.configuredAtMs),
    is_system: isSystem || undefined,
    expired: false,
    complete: true,
    jetstream_enabled: observation.store?.api(name) !== undefined,
    leafnode_connections: observation.leaves.links(name).length,
    client_connections: connections,
    subscriptions,
    sublist_stats: { num_subscriptions: subscriptions },
  };
}

export function accstatz(observation: Observation, query: Query): object {
  const wanted = query.texts("accounts");
  const showsUnused = query.flag("unused", "include_unused");
  const statsOf = accountStats(observation);
  const names = observation.accounts().filter((name) => wanted.length === 0 || wanted.includes(name));
  const view = (name: string): object | undefined => {
    const stats = statsOf(name);
    return showsUnused || stats.total_conns > 0 ? stats : undefined;
  };
  return { ...pageHeader(observation), account_statz: new LazyRows(names, view) };
}

export interface AccountStatsView extends Record<string, unknown> {
  readonly total_conns: number;
}

/** It takes one pass over the clients and the leaf links, however many accounts are then asked about. */
export function accountStats({ clients, leaves }: Observation): (name: string) => AccountStatsView {
  const [clientTallies, leafTallies] = [clients.tallies(), leaves.tallies()];
  return (name) => {
    const tally = clientTallies.get(name) ?? new AccountStats();
    const leaf = leafTallies.get(name) ?? new LeafTally();
    return {
      acc: name,
      name,
      conns: tally.connections,
      leafnodes: leaf.links,
      total_conns: tally.connections + leaf.links,
      num_subscriptions: tally.subscriptions,
      sent: {
        msgs: tally.outMessages + leaf.outMessages,
        bytes: tally.outBytes + leaf.outBytes,
        leafs: { msgs: leaf.outMessages, bytes: leaf.outBytes },
      },
      received: {
        msgs: tally.inMessages + leaf.inMessages,
        bytes: tally.inBytes + leaf.inBytes,
        leafs: { msgs: leaf.inMessages, bytes: leaf.inBytes },
      },
      slow_consumers: tally.slowConsumers + leaf.slowLinks,
    };
  };
}
