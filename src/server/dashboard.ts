// Loaded only by a server that has a monitoring port or peers, which keeps the others' starts short.

import { DashboardApi } from "../monitor/dashboard/api.js";
import { answerPeers } from "../monitor/dashboard/readings.js";
import type { Observation } from "../monitor/observation.js";
import type { Server } from "./server.js";
import type { ServerSetup } from "./setup.js";

/** Shows the server to the dashboards of its peers, and gives the API for its own. */
export function serveDashboard(
  { platform, logger }: Pick<ServerSetup, "platform" | "logger">,
  server: Server,
  observe: () => Observation,
): DashboardApi {
  const { accounts, mesh: links } = server.parts;
  if (links !== undefined) answerPeers(links, observe);
  const { authenticator } = server;
  const options = (): Observation["options"] => observe().options;
  return new DashboardApi({ platform, logger, authenticator, options, accounts, links });
}
