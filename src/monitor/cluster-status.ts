// Puts the servers' own views together into one of the cluster.
import { z } from "zod";

const concern = z.object({
  severity: z.enum(["critical", "warning"]),
  kind: z.string(),
  about: z.string(),
  detail: z.string(),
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
}

export function combine(answers: readonly ServerStatus[]): ClusterStatus {
  const servers = answers.toSorted((a, b) => (a.name < b.name ? -1 : 1));
  const known = new Set(servers.flatMap(({ members, peers }) => [...members, ...peers]));
  const missing = [...known].filter((name) => !servers.some((server) => server.name === name)).sort();
  const concerns = [
    ...missing.map((name) => absence(name, servers)),
    ...servers.flatMap(({ attention }) => attention),
  ];
  // Every server reports a stream that has no leader.
  const distinct = new Map(concerns.map((one) => [JSON.stringify(one), one]));
  const attention = [...distinct.values()].sort((a, b) => rank(a) - rank(b));
  return {
    status: attention[0]?.severity ?? "ok",
    cluster: servers[0]?.cluster,
    account: servers[0]?.account,
    attention,
    attention_omitted: servers.reduce((total, server) => total + server.attention_omitted, 0),
    servers: servers.map((server) => serverFigures.parse(server)),
    missing_servers: missing,
  };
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
