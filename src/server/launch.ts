import { networkInterfaces } from "node:os";
import { formatAddress } from "../config/addresses.js";
import type { Options } from "../config/options.js";
import type { DashboardApi } from "../monitor/dashboard/api.js";
import type { Monitor, MonitorSetup } from "../monitor/monitor.js";
import type { Observation } from "../monitor/observation.js";
import { SystemService } from "../monitor/system/service.js";
import { Vitals } from "../monitor/vitals.js";
import { logFullness } from "../platform/budget.js";
import type { Logger } from "../platform/logger.js";
import type { Address } from "../platform/network.js";
import { machineMemoryBytes } from "../platform/node/machine.js";
import { createNodePlatform } from "../platform/node/platform.js";
import type { Platform } from "../platform/platform.js";
import { keepingListeners, listenFailure } from "./addresses.js";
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
  close(): Promise<void>;
}

export interface LaunchSetup {
  readonly platform?: Platform;
  readonly onFailure?: (error: Error) => void;
  /** Reads the configuration again, when the system account asks. It rejects if that is refused. */
  readonly readAgain?: () => Promise<unknown>;
}

/** Starts a server on this machine, as opposed to a simulated one, with its monitoring port. */
export async function launch(given: Options, logger: Logger, setup: LaunchSetup = {}): Promise<Launched> {
  const { platform = createNodePlatform(machineMemoryBytes(given.memoryLimitBytes)), onFailure } = setup;
  const { stateBytesMax } = platform.budget;
  const memoryBytesDefault = Math.floor(stateBytesMax * MEMORY_STORE_SHARE);
  if (given.jetstream && (given.memoryBytesMax ?? 0) > stateBytesMax)
    logger.warn(
      `max_memory_store is more than the ${stateBytesMax} bytes that the memory budget has for state, so publishes are refused before it is reached`,
    );
  logFullness(platform.budget, logger);
  const complete = (partial: Options): Options => ({
    ...partial,
    memoryBytesMax: partial.memoryBytesMax ?? memoryBytesDefault,
  });
  let options = complete(given);
  const vitals = new Vitals(platform.clock);
  /** Undefined until the server has started. */
  let shown: { server: Server; observe: () => Observation; system: SystemService } | undefined;
  let dashboardApi: DashboardApi | undefined;
  const transports = await NodeTransports.load(
    options,
    logger,
    () => shown?.server.farewell(),
    platform.budget,
  );

  // First, so that during a long recovery a probe hears "not yet" and does not take the server for dead.
  const monitor = await startMonitor(options, logger, {
    clock: platform.clock,
    basePath: options.monitorBasePath ?? "",
    needsLoopbackName: options.monitorIsUnasked === true,
    guard: (http) => transports.guardMonitoring(http),
    observe: () => (shown?.server.isServing ? shown.observe() : undefined),
    dashboard: () => dashboardApi,
  });
  try {
    // Loaded now or never, since an import that fails for want of file handles goes on failing.
    const isWatched = monitor !== undefined || options.clusterPort !== undefined;
    const dashboard = isWatched ? await import("./dashboard.js") : undefined;
    const onPartsReplaced = (): void => {
      dashboardApi = shown && dashboard?.serveDashboard({ platform, logger }, shown.server, shown.observe);
      shown?.system.events.watchLeaves();
    };
    const server = await Server.start({
      platform,
      logger,
      options,
      transports,
      onFailure,
      onPartsReplaced,
      onLeaving: (how) => shown?.system.events.onLeaving(how),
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
    const system = new SystemService({
      platform,
      accounts: server.parts.accounts,
      serverId: server.id,
      observe: observeNow,
      reload:
        setup.readAgain ?? (() => Promise.reject(new Error("this server has no config file to read again"))),
    });
    shown = { server, observe: observeNow, system };
    onPartsReplaced();
    void server.closed.then(() => {
      system.close();
      vitals.close();
    });
    return {
      server,
      monitorAddress: monitor?.address,
      reload(next, parts, nameOf) {
        const kept = keepingListeners(options, complete(next), {
          port: server.address,
          clusterPort: server.cluster?.address,
          mqttPort: server.mqttAddress,
          websocketPort: server.websocketAddress,
          leafPort: server.leafAddress,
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
      close: () => server.close().finally(() => monitor?.close()),
    };
  } catch (error) {
    await monitor?.close();
    throw error;
  }
}

async function startMonitor(
  options: Options,
  logger: Logger,
  setup: MonitorSetup,
): Promise<Monitor | undefined> {
  if (options.monitorPort === undefined) return undefined;
  const address = { host: options.monitorHost ?? options.host, port: options.monitorPort };
  // Loaded only when asked for, which keeps an embedded server's start short.
  const { Monitor } = await import("../monitor/monitor.js");
  const monitor = await Monitor.listen(address, setup).catch((error: unknown) => {
    if (!options.monitorIsUnasked) throw listenFailure("monitoring", address, error);
    logger.info(`Port ${address.port} cannot be had, so monitoring takes a free one`);
    return Monitor.listen({ ...address, port: 0 }, setup);
  });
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
