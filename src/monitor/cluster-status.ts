// Puts the servers' own views together into one of the cluster.
import { z } from "zod";
import { sum } from "./format.js";

const concern = z.object({
  severity: z.enum(["critical", "warning"]),
  kind: z.string(),
  about: z.string(),
  detail: z.string(),
});

const leafLink = z.object({
  name: z.string(),
  account: z.string(),
  is_spoke: z.boolean(),
  uptime: z.string(),
  in_msgs: z.number(),
  out_msgs: z.number(),
  pending_bytes: z.number(),
});

const origin = z.object({
  account: z.string(),
  stream: z.string(),
  origin: z.string(),
  lag: z.number(),
  silent_ms: z.number().optional(),
  held_up: z.boolean(),
});

const serverFigures = z.object({
  name: z.string(),
  version: z.string(),
  uptime: z.string(),
  account: z.string().optional(),
  cluster: z.string().optional(),
  peers: z.array(z.string()),
  members: z.array(z.string()),
  catalog_leader: z.string().optional(),
  connections: z.number(),
  streams: z.number(),
  consumers: z.number(),
  messages: z.number(),
  bytes: z.number(),
  pending: z.number(),
  disk_free_bytes: z.number().optional(),
});

export const serverStatus = serverFigures.extend({
  attention: z.array(concern),
  attention_omitted: z.number(),
  // During an upgrade, the servers of an earlier release send none of these.
  leaf_link_count: z.number().default(0),
  leaf_links: z.array(leafLink).default([]),
  origin_count: z.number().default(0),
  origins: z.array(origin).default([]),
});

export type ServerStatus = z.infer<typeof serverStatus>;
type Concern = z.infer<typeof concern>;

export interface ClusterStatus {
  readonly status: "ok" | Concern["severity"];
  readonly cluster: string | undefined;
  /** The one account that it covers; undefined for all. */
  readonly account: string | undefined;
  /** The gravest first. */
  readonly attention: readonly Concern[];
  readonly attention_omitted: number;
  /** Those that answered, by name. */
  readonly servers: readonly z.infer<typeof serverFigures>[];
  readonly missing_servers: readonly string[];
  /** Each count covers all, and each list has the worst few of every server, the worst first. */
  readonly leaf_link_count: number;
  readonly leaf_links: readonly (z.infer<typeof leafLink> & { readonly server: string })[];
  readonly origin_count: number;
  readonly origins: readonly z.infer<typeof origin>[];
}

export function combine(answers: readonly ServerStatus[]): ClusterStatus {
  const servers = answers.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  const known = new Set(servers.flatMap(({ members, peers }) => [...members, ...peers]));
  const missing = [...known].filter((name) => !servers.some((server) => server.name === name)).sort();
  const concerns = [
    ...missing.map((name) => absence(name, servers)),
    ...remotesDown(servers),
    ...servers.flatMap(({ attention }) => attention.filter(({ kind }) => kind !== "remote_down")),
  ];
  // Every server reports a stream that has no leader.
  const distinct = new Map(concerns.map((one) => [JSON.stringify(one), one]));
  const attention = [...distinct.values()].sort((a, b) => rank(a) - rank(b));
  return {
    status: attention[0]?.severity ?? "ok",
    cluster: servers[0]?.cluster,
    account: servers[0]?.account,
    attention,
    attention_omitted: sum(servers, (server) => server.attention_omitted),
    servers: servers.map((server) => serverFigures.parse(server)),
    missing_servers: missing,
    leaf_link_count: sum(servers, (server) => server.leaf_link_count),
    leaf_links: servers
      .flatMap(({ name, leaf_links }) => leaf_links.map((link) => ({ ...link, server: name })))
      .sort((a, b) => b.pending_bytes - a.pending_bytes),
    origin_count: sum(servers, (server) => server.origin_count),
    origins: servers
      .flatMap(({ origins }) => origins)
      .sort((a, b) => Number(b.held_up) - Number(a.held_up) || b.lag - a.lag),
  };
}

/** Every node dials for itself, and each may have last tried another of the hub's URLs. One concern names them all. */
function remotesDown(servers: readonly ServerStatus[]): Concern[] {
  const byRemote = new Map<string, { first: Concern; names: Set<string> }>();
  for (const { name, attention } of servers)
    for (const one of attention.filter(({ kind }) => kind === "remote_down")) {
      const found = byRemote.get(one.about) ?? { first: one, names: new Set() };
      found.names.add(name);
      byRemote.set(one.about, found);
    }
  return Array.from(byRemote.values(), ({ first, names }) =>
    servers[0]?.cluster === undefined
      ? first
      : { ...first, about: `${first.about} on ${[...names].join(", ")}` },
  );
}

function absence(about: string, servers: readonly ServerStatus[]): Concern {
  const isLinked = servers.some(({ peers }) => peers.includes(about));
  const hasQuorum = servers.some(({ catalog_leader }) => catalog_leader !== undefined);
  return {
    severity: isLinked || hasQuorum ? "warning" : "critical",
    kind: "server_down",
    about,
    detail: isLinked
      ? "It is linked to the cluster, but did not answer in time; what it leads is not shown."
      : "It is down or cut off; start it, or check its network.",
  };
}

function rank({ severity }: Concern): number {
  return severity === "critical" ? 0 : 1;
}
