import { LinkMesh } from "../../src/mesh/link-mesh.js";
import type { ClusterSettings, Profile } from "../../src/mesh/mesh.js";
import { silentLogger } from "../../src/platform/logger.js";
import type { Platform } from "../../src/platform/platform.js";
import type { World } from "../sim/platform/index.js";

export const PORT = 6222;
export const routesTo = (...hosts: string[]) => hosts.map((host) => ({ host, port: PORT }));
export const seeds = (count: number) => Array.from({ length: count }, (_, index) => index + 1);

export type NodeOptions = Partial<ClusterSettings> & { profile?: Partial<Profile> };
export type TestNode = Awaited<ReturnType<typeof listenOn>>;

export const settingsOf = (name: string, settings: Partial<ClusterSettings>): ClusterSettings => ({
  serverName: name,
  clusterName: "test",
  listen: { host: "0.0.0.0", port: PORT },
  advertise: undefined,
  routes: [],
  authorization: undefined,
  size: undefined,
  ...settings,
});

/** A mesh that has not started, with its log and what its watcher was told. */
export async function listenOn(platform: Platform, name: string, { profile, ...settings }: NodeOptions = {}) {
  const log: string[] = [];
  const events: string[] = [];
  const record = (line: string) => void log.push(line);
  const logger = { ...silentLogger, info: record, warn: record, error: record };
  const mesh = await LinkMesh.listen({
    platform,
    logger,
    settings: settingsOf(name, settings),
    profile: {
      clientUrls: [],
      tags: [],
      jetstream: true,
      clusterId: "",
      storeId: `store-${name}`,
      ready: false,
      leaving: false,
      stalled: false,
      format: 2,
      clusterFormat: 2,
      full: false,
      ...profile,
    },
  });
  mesh.watch({
    onPeerUp: (peer) => events.push(`up ${peer.name}`),
    onPeerDown: (peer) => events.push(`down ${peer.name}`),
  });
  return { platform, logger, mesh, log, events };
}

export async function startNode(world: World, host: string, options: NodeOptions = {}) {
  const node = await world.run(listenOn(world.machine(host).boot(), host, options));
  node.mesh.start();
  return node;
}

export const peersOf = ({ mesh }: TestNode) => [...mesh.peers.keys()].sort();
