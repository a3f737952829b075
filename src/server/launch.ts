import type { Options } from "../config/options.js";
import type { Monitor } from "../monitor/monitor.js";
import type { Observation } from "../monitor/observation.js";
import { ANNOUNCED_VERSION } from "../nats/settings.js";
import type { Logger } from "../platform/logger.js";
import type { Address } from "../platform/network.js";
import { machineMemoryBytes } from "../platform/node/machine.js";
import { createNodePlatform } from "../platform/node/platform.js";
import type { Platform } from "../platform/platform.js";
import { formatAddress, listenFailure } from "./addresses.js";
import { Server } from "./server.js";
import { HOLDFAST_VERSION } from "./version.js";

const MEMORY_STORE_SHARE = 0.75;

export interface Launched {
  readonly server: Server;
  readonly monitorAddress: Address | undefined;
  close(): Promise<void>;
}

/** Starts a server on this machine, as opposed to a simulated one, with its monitoring port. */
export async function launch(
  given: Options,
  logger: Logger,
  onFailure?: (error: Error) => void,
): Promise<Launched> {
  const platform = createNodePlatform();
  const memoryBytesMax = given.memoryBytesMax ?? Math.floor(machineMemoryBytes() * MEMORY_STORE_SHARE);
  const options = { ...given, memoryBytesMax };

  // First, so that during a long recovery a probe hears "not yet" and does not take the server for dead.
  const monitor = await startMonitor(options, platform, logger);
  try {
    const server = await Server.start({ platform, logger, options, onFailure });
    if (monitor !== undefined) monitor.observe = () => observe(server, options);
    return {
      server,
      monitorAddress: monitor?.address,
      close: () => server.close().finally(() => monitor?.close()),
    };
  } catch (error) {
    await monitor?.close();
    throw error;
  }
}

async function startMonitor(
  options: Options,
  { clock }: Platform,
  logger: Logger,
): Promise<Monitor | undefined> {
  if (options.monitorPort === undefined) return undefined;
  const address = { host: options.monitorHost ?? options.host, port: options.monitorPort };
  // Loaded only when asked for, which keeps an embedded server's start short.
  const { Monitor } = await import("../monitor/monitor.js");
  const monitor = await Monitor.listen(address, clock).catch((error: unknown) => {
    throw listenFailure("monitoring", address, error);
  });
  logger.info(`Starting http monitor on ${formatAddress(monitor.address)}`);
  return monitor;
}

function observe(server: Server, options: Options): Observation | undefined {
  if (!server.isServing) return undefined;
  const { store } = server;
  return {
    serverId: server.id,
    serverName: server.name,
    announcedVersion: ANNOUNCED_VERSION,
    holdfastVersion: HOLDFAST_VERSION,
    address: server.address,
    options,
    traffic: server.stats(),
    store: store && { memory: store.usage("memory"), file: store.usage("file"), losses: store.losses },
  };
}
