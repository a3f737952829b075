import { networkInterfaces } from "node:os";
import { formatAddress } from "../config/addresses.js";
import type { Options } from "../config/options.js";
import type { Monitor } from "../monitor/monitor.js";
import type { Observation } from "../monitor/observation.js";
import { SystemService } from "../monitor/system/service.js";
import { Vitals } from "../monitor/vitals.js";
import type { Logger } from "../platform/logger.js";
import type { Address } from "../platform/network.js";
import { machineMemoryBytes } from "../platform/node/machine.js";
import { createNodePlatform } from "../platform/node/platform.js";
import type { Platform } from "../platform/platform.js";
import { listenFailure } from "./addresses.js";
import { keepingListeners } from "./bound-ports.js";
import { NodeTransports } from "./node-transports.js";
import { observe } from "./observe.js";
import { type OptionNamer, reload, type Reloadable } from "./reload.js";
import { Server } from "./server.js";

/** The rest of the budget for state is left to indexes, consumers and clients. */
const MEMORY_STORE_SHARE = 0.85;
const LINK_LOCAL = /^(?:169\.254\.|fe[89ab].:)/i;

export interface Launched {
  readonly server: Server;
  readonly monitorAddress: Address | undefined;
  /** All or nothing, as `reload` is. `parts` are the caller's own. Gives the options that changed. */
  reload(next: Options, parts: readonly Reloadable[], nameOf: OptionNamer): Promise<(keyof Options)[]>;
  /** Says how to read the configuration again when the system account asks. It rejects if that is refused. */
  onReloadRequest(readAgain: () => Promise<unknown>): void;
  close(): Promise<void>;
}

/** Starts a server on this machine, as opposed to a simulated one, with its monitoring port. */
export async function launch(
  given: Options,
  logger: Logger,
  onFailure?: (error: Error) => void,
  platform = createNodePlatform(machineMemoryBytes(given.memoryLimitBytes)),
): Promise<Launched> {
  const { stateBytesMax } = platform.budget;
  const memoryBytesDefault = Math.floor(stateBytesMax * MEMORY_STORE_SHARE);
  if (given.jetstream && (given.memoryBytesMax ?? 0) > stateBytesMax)
    logger.warn(
      `max_memory_store is more than the ${stateBytesMax} bytes that the memory budget has for all that is stored`,
    );
  const complete = (partial: Options): Options => ({
    ...partial,
    memoryBytesMax: partial.memoryBytesMax ?? memoryBytesDefault,
  });
  let options = complete(given);
  const vitals = new Vitals(platform.clock);
  const transports = await NodeTransports.load(options, logger);

  // First, so that during a long recovery a probe hears "not yet" and does not take the server for dead.
  const monitor = await startMonitor(options, platform, logger, transports);
  try {
    // Loaded now or never, since an import that fails for want of file handles goes on failing.
    const isWatched = monitor !== undefined || options.clusterPort !== undefined;
    const dashboard = isWatched ? await import("./dashboard.js") : undefined;
    const server = await Server.start({
      platform,
      logger,
      options,
      transports,
      onFailure,
      interfaceHosts,
    });
    const surroundings = {
      clock: platform.clock,
      budget: platform.budget,
      vitals,
      handles: transports.handles,
      monitorAddress: monitor?.address,
    };
    const observeNow = (): Observation => observe(server, options, surroundings);
    server.onPartsReplaced = () =>
      dashboard?.serveDashboard({ platform, logger }, server, monitor, observeNow);
    server.onPartsReplaced();
    const system = serveSystemAccount(server, platform, observeNow);
    void server.closed.then(() => vitals.close());
    return {
      server,
      monitorAddress: monitor?.address,
      reload(next, parts, nameOf) {
        const kept = keepingListeners(options, complete(next), {
          port: server.address,
          clusterPort: server.cluster?.address,
          mqttPort: server.mqttAddress,
          websocketPort: server.websocketAddress,
          monitorPort: monitor?.address,
        });
        const own: Reloadable = {
          options: [],
          prepare: (prepared) => () => {
            options = prepared;
            vitals.configuredAtMs = platform.clock.nowMs();
          },
        };
        return reload([...server.reloadable, transports, own, ...parts], options, kept, nameOf);
      },
      onReloadRequest: (readAgain) => (system.reload = readAgain),
      close: () => server.close().finally(() => monitor?.close()),
    };
  } catch (error) {
    await monitor?.close();
    throw error;
  }
}

/** Shows the server to its system account, until it has closed. */
function serveSystemAccount(
  server: Server,
  platform: Platform,
  observeNow: () => Observation,
): SystemService {
  const { accounts } = server.parts;
  const system = new SystemService({ platform, accounts, serverId: server.id, observe: observeNow });
  server.onLeaving = (how) => system.events.onLeaving(how);
  void server.closed.then(() => system.close());
  return system;
}

async function startMonitor(
  options: Options,
  { clock }: Platform,
  logger: Logger,
  transports: NodeTransports,
): Promise<Monitor | undefined> {
  if (options.monitorPort === undefined) return undefined;
  const address = { host: options.monitorHost ?? options.host, port: options.monitorPort };
  // Loaded only when asked for, which keeps an embedded server's start short.
  const { Monitor } = await import("../monitor/monitor.js");
  const listen = (at: Address): Promise<Monitor> =>
    Monitor.listen(at, clock, (http) => transports.guardMonitoring(http));
  const monitor = await listen(address).catch((error: unknown) => {
    if (!options.monitorIsUnasked) throw listenFailure("monitoring", address, error);
    logger.info(`Port ${address.port} cannot be had, so monitoring takes a free one`);
    return listen({ ...address, port: 0 });
  });
  monitor.needsLoopbackName = options.monitorIsUnasked === true;
  monitor.basePath = options.monitorBasePath ?? "";
  logger.info(
    `Starting ${options.monitorTls ? "https" : "http"} monitor on ${formatAddress(monitor.address)}`,
  );
  return monitor;
}

/** The addresses at which other machines may reach this one. */
function interfaceHosts(): string[] {
  try {
    return Object.values(networkInterfaces())
      .flatMap((addresses) => addresses ?? [])
      .filter(({ internal, address }) => !internal && !LINK_LOCAL.test(address))
      .map(({ address }) => address);
  } catch {
    // Some sandboxes forbid the question, and clients can do without the answer.
    return [];
  }
}
