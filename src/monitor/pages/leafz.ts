import type { LeafLinkReport, LeafRemoteReport } from "../../protocols/leaf/report.js";
import { formatRoundTrip, formatUptime, pageHeader, timeView } from "../format.js";
import { LazyRows } from "../json-stream.js";
import type { Observation } from "../observation.js";
import type { Query } from "../query.js";

/** The links that are up, and the remotes, which nats-server's page does not have. */
export function leafz(observation: Observation, query: Query): object {
  const [account, listsSubjects] = [query.text("acc", "account"), query.flag("subs", "subscriptions")];
  const nowMs = observation.clock.nowMs();
  const links = observation.leaves.links(account);
  const remotes = observation.leaves.remotes(account);
  return {
    ...pageHeader(observation),
    leafnodes: links.length,
    leafs: new LazyRows(links, (link) => linkView(link, listsSubjects, nowMs)),
    remotes: remotes.length > 0 ? remotes.map(remoteView) : undefined,
  };
}

function linkView(link: LeafLinkReport, listsSubjects: boolean, nowMs: number): object {
  const { stats, subscriptionCount } = link;
  return {
    id: stats.id,
    name: link.name,
    is_spoke: link.leadsToHub,
    is_isolated: link.isIsolated || undefined,
    account: link.account,
    ip: link.host,
    port: link.port,
    rtt: stats.roundTripMs === undefined ? undefined : formatRoundTrip(stats.roundTripMs),
    in_msgs: stats.inMessages,
    out_msgs: stats.outMessages,
    in_bytes: stats.inBytes,
    out_bytes: stats.outBytes,
    subscriptions: subscriptionCount,
    subscriptions_list:
      listsSubjects && subscriptionCount > 0
        ? new LazyRows(link.subscriptions(), ({ subject }) => subject)
        : undefined,
    compression: "off",
    websocket: link.isWebSocket || undefined,
    tls: link.isTls || undefined,
    domain: link.domain || undefined,
    version: link.version || undefined,
    start: timeView(stats.startMs),
    uptime: formatUptime(nowMs - stats.startMs),
    pending_bytes: link.pendingBytes,
    dropped_msgs: link.droppedMessages,
  };
}

function remoteView({ urls, account, downSinceMs, problem, linkCount }: LeafRemoteReport): object {
  return {
    account,
    urls,
    connected: downSinceMs === undefined,
    down_since: downSinceMs === undefined ? undefined : timeView(downSinceMs),
    error: problem,
    connects: linkCount,
  };
}
