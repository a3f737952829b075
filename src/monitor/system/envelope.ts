import { timeView } from "../format.js";
import type { Observation } from "../observation.js";
import type { Query } from "../query.js";

/** nats-server's flag for a server that has JetStream. */
const JETSTREAM_FLAG = 1;

/** The `server` of every answer and event. */
export function serverView(observation: Observation, sequence: number): object {
  const { serverName, address, serverId, cluster, announcedVersion, options, store, clock } = observation;
  return {
    name: serverName,
    host: address.host,
    id: serverId,
    cluster: cluster?.name,
    domain: options.jetstreamDomain,
    ver: announcedVersion,
    tags: options.serverTags.length > 0 ? options.serverTags : undefined,
    jetstream: store !== undefined,
    flags: store === undefined ? 0 : JETSTREAM_FLAG,
    seq: sequence,
    time: timeView(clock.nowMs()),
  };
}

/** Whether a request to every server is meant for this one. */
export function isAddressed({ serverName, address, cluster, options }: Observation, query: Query): boolean {
  const isExact = query.flag("exact_match");
  const fits = (name: string, own: string): boolean => {
    const wanted = query.text(name);
    return wanted === undefined || (isExact ? own === wanted : own.includes(wanted));
  };
  const tags = options.serverTags.map((tag) => tag.toLowerCase());
  return (
    fits("server_name", serverName) &&
    fits("host", address.host) &&
    fits("cluster", cluster?.name ?? "") &&
    (query.text("domain") ?? options.jetstreamDomain) === options.jetstreamDomain &&
    query.texts("tags").every((tag) => tags.includes(tag.toLowerCase()))
  );
}
