// Loaded only by a server that has a monitoring port or peers, which keeps the others' starts short.

import { DashboardApi } from "../monitor/dashboard/api.js";
import { answerPeers } from "../monitor/dashboard/gathering.js";
import type { Monitor } from "../monitor/monitor.js";
import type { Observation } from "../monitor/observation.js";
import type { Server } from "./server.js";
import type { ServerSetup } from "./setup.js";

/** Shows the server on its own monitoring port, and to the dashboards of its peers. */
export function serveDashboard(
  { platform, logger }: Pick<ServerSetup, "platform" | "logger">,
  server: Server,
  monitor: Monitor | undefined,
  observe: () => Observation,
): void {
  const { accounts, mesh: links } = server.parts;
  if (links !== undefined) answerPeers(links, observe);
  if (monitor === undefined) return;
  const { authenticator } = server;
  const options = (): Observation["options"] => observe().options;
  monitor.observe = () => (server.isServing ? observe() : undefined);
  monitor.dashboard = new DashboardApi({ platform, logger, authenticator, options, accounts, links });
}
