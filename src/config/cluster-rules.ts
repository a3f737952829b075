// Rules that span the config file and the flags, so they are checked once both are read.

import { isLoopback } from "./addresses.js";
import type { ServerOptions } from "./options.js";

/** What makes the cluster's settings unusable. */
export function clusterProblems(options: ServerOptions): string[] {
  if (options.clusterPort === undefined) {
    if (options.routes.length === 0 && options.clusterSize === undefined) return [];
    return ["A cluster needs a port for the other servers: set cluster { listen } or --cluster"];
  }
  const problems: string[] = [];
  const { clusterPort, clusterAdvertise } = options;
  if (clusterPort === 0 && clusterAdvertise !== undefined && clusterAdvertise.port === undefined) {
    problems.push("The cluster's advertised address needs a port when the one to listen on is left open");
  }
  if (!options.jetstream) return problems;
  if (options.serverName === undefined) {
    problems.push("A JetStream cluster needs a lasting name for each server: set server_name or --name");
  }
  if (options.clusterName === undefined) {
    problems.push("A JetStream cluster needs a name: set cluster { name } or --cluster_name");
  }
  if (options.routes.length === 0 && options.clusterSize === undefined) {
    problems.push(
      "A JetStream cluster needs to know its servers: set cluster { routes }, --routes or cluster { size }",
    );
  }
  return problems;
}

export function clusterWarnings(options: ServerOptions): string[] {
  if (options.clusterPort === undefined) {
    return options.clusterName === undefined ? [] : ["The cluster has no port, so this server runs alone"];
  }
  const isGuarded = options.clusterCredentials !== undefined || options.clusterTls !== undefined;
  if (isGuarded || isLoopback(options.clusterHost)) return [];
  return [
    `The cluster's port is open on ${options.clusterHost} with no authorization, so whoever reaches it ` +
      "can read and change every stream; set cluster { authorization { user, password } }",
  ];
}
