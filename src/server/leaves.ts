// Loaded only by a server that has a port for leaves, or a remote.

import { formatAddress } from "../config/addresses.js";
import type { ServerOptions } from "../config/options.js";
import type { Network } from "../platform/network.js";
import type { Sockets } from "../protocols/connection/socket.js";
import type { LeafSettings } from "../protocols/leaf/context.js";
import { LeafFrontEnd } from "../protocols/leaf/front-end.js";
import type { DialHub } from "../protocols/leaf/transport.js";
import { listenFailure } from "./addresses.js";
import { clusterNameOf } from "./mesh-setup.js";
import type { ServerBasis, ServerSetup } from "./setup.js";
import { HOLDFAST_VERSION } from "./version.js";

const RECONNECT_MS_DEFAULT = 1000;
/** The end that dials is the one that can mend a dead link, so by default it looks at least this often. */
const DIALLED_PING_INTERVAL_MS = 10_000;

/** It neither listens nor dials yet. `network` is the one to listen on. */
export function createLeafFrontEnd(
  setup: ServerSetup,
  basis: ServerBasis,
  sockets: Sockets,
  network: Network,
): LeafFrontEnd {
  const { platform, logger, options, transports } = setup;
  const { clock, random } = platform;
  const { accounts, authenticator } = basis;
  const settings = leafSettings(options, basis);
  const dialPlainly: DialHub = async (_remote, url, _tlsName, signal) => ({
    connection: await platform.network.connect(url, signal),
    signer: undefined,
  });
  const context = { clock, random, logger, accounts, authenticator, sockets, settings };
  return new LeafFrontEnd({ clock, random, network }, context, transports?.dialHub ?? dialPlainly);
}

export async function listenForLeaves(
  frontEnd: LeafFrontEnd,
  { options, logger }: ServerSetup,
  port: number,
): Promise<void> {
  const address = { host: options.leafHost ?? options.host, port };
  await frontEnd.listen(address).catch((error: unknown) => {
    throw listenFailure("leaf nodes", address, error);
  });
  logger.info(`Listening for leafnode connections on ${formatAddress(frontEnd.address ?? address)}`);
}

export function leafSettings(options: ServerOptions, { id, name }: ServerBasis): LeafSettings {
  const defaultDomains = [...(options.defaultDomains ?? [])];
  return {
    serverId: id,
    serverName: name,
    holdfastVersion: HOLDFAST_VERSION,
    clusterName: options.clusterPort === undefined ? undefined : clusterNameOf(options),
    jetstream: options.jetstream,
    maxPayloadBytes: options.maxPayloadBytes,
    maxPendingBytes: options.maxPendingBytes,
    writeDeadlineMs: options.leafWriteDeadlineMs ?? options.writeDeadlineMs,
    pingIntervalMs: options.leafPingIntervalMs ?? options.pingIntervalMs,
    dialledPingIntervalMs:
      options.leafPingIntervalMs ?? Math.min(options.pingIntervalMs, DIALLED_PING_INTERVAL_MS),
    pingsOutstandingMax: options.leafPingsOutstandingMax ?? options.pingsOutstandingMax,
    reconnectMs: options.leafReconnectMs ?? RECONNECT_MS_DEFAULT,
    versionMin: options.leafVersionMin,
    isolatesLinks: options.leafIsolation === true,
    apiAccounts: new Set(defaultDomains.filter(([, domain]) => domain === "").map(([account]) => account)),
  };
}
