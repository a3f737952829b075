import { LinkMesh } from "../mesh/link-mesh.js";
import type { ClusterSettings, RouteAddress } from "../mesh/mesh.js";
import type { ServerOptions } from "../config/options.js";
import { FORMAT_VERSION } from "../store/frames.js";
import { advertisedAddress, listenFailure } from "./addresses.js";
import type { Reloadable } from "./reload.js";
import type { ServerSetup } from "./setup.js";

/** Only a cluster with JetStream off may go without a name. */
const UNNAMED_CLUSTER = "holdfast";
const AUTH_TIMEOUT_MS_DEFAULT = 2000;
const ROUTE_PING_INTERVAL_MS_MAX = 30_000;
const ROUTE_WRITE_DEADLINES = 3;

export type MeshSetup = Pick<ServerSetup, "platform" | "logger" | "options" | "transports">;

/** The mesh listens, but makes no link until it is started. */
export async function listenOnMesh(
  { platform, logger, options, transports }: MeshSetup,
  serverName: string,
  port: number,
): Promise<LinkMesh> {
  const settings = clusterSettings(options, serverName, port);
  const profile = {
    clientUrls: [],
    tags: options.serverTags,
    jetstream: options.jetstream,
    clusterId: "",
    storeId: "",
    ready: false,
    leaving: false,
    stalled: false,
    full: false,
    format: FORMAT_VERSION,
    clusterFormat: 1,
  };
  try {
    const network = transports?.cluster ?? platform.network;
    return await LinkMesh.listen({ platform: { ...platform, network }, logger, settings, profile });
  } catch (error) {
    throw listenFailure("the cluster", settings.listen, error);
  }
}

export const RELOADABLE_MESH_OPTIONS: Reloadable["options"] = [
  "routes",
  "serverTags",
  "clusterName",
  "clusterAdvertise",
  "clusterCredentials",
  "clusterAuthTimeoutMs",
  "clusterPingIntervalMs",
  "clusterPingsOutstandingMax",
  "clusterWriteDeadlineMs",
];

/** Takes up those of `RELOADABLE_MESH_OPTIONS`. Links that are up stay. */
export function reconfigureMesh(mesh: LinkMesh, options: ServerOptions): void {
  mesh.reconfigure(clusterSettings(options, mesh.self, mesh.address.port));
  mesh.announce({ tags: options.serverTags });
}

export function clusterNameOf(options: ServerOptions): string {
  return options.clusterName ?? UNNAMED_CLUSTER;
}

function routesOf({ routes }: ServerOptions): RouteAddress[] {
  return routes.map(({ credentials, ...address }) => ({ ...address, ...credentials }));
}

function clusterSettings(options: ServerOptions, serverName: string, port: number): ClusterSettings {
  const { clusterAdvertise, clusterCredentials, clusterAuthTimeoutMs = AUTH_TIMEOUT_MS_DEFAULT } = options;
  return {
    serverName,
    clusterName: clusterNameOf(options),
    listen: { host: options.clusterHost, port },
    advertise: clusterAdvertise && advertisedAddress(clusterAdvertise, port),
    routes: routesOf(options),
    authorization: clusterCredentials && { ...clusterCredentials, timeoutMs: clusterAuthTimeoutMs },
    size: options.clusterSize,
    silenceMsMax: routeSilenceMsMax(options),
  };
}

/** How long nats-server would keep a silent route under these settings. */
function routeSilenceMsMax(options: ServerOptions): number {
  const intervalMs = Math.min(
    options.clusterPingIntervalMs ?? options.pingIntervalMs,
    ROUTE_PING_INTERVAL_MS_MAX,
  );
  const pings = options.clusterPingsOutstandingMax ?? options.pingsOutstandingMax;
  const writeDeadlineMs = options.clusterWriteDeadlineMs ?? options.writeDeadlineMs;
  return Math.max(intervalMs * (pings + 1), ROUTE_WRITE_DEADLINES * writeDeadlineMs);
}
