import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Msg, NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node";
import { onTestFinished } from "vitest";
import { accessProblems } from "../../src/config/access-rules.js";
import { readConfigFile } from "../../src/config/config-file.js";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import { testCluster } from "../support/cluster.js";
import { temporaryFolder, testClient, until } from "../support/server.js";

/** An account's block, with one user whose name and password are the account's name. */
export const account = (name: string, body = "") =>
  `${name} { users: [{ user: ${name}, password: ${name} }]\n${body}\n}\n`;

/** What a config file says of accounts. Throws for a mistake in it. */
export function optionsOf(config: string): Overrides {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, config);
  const options = { ...DEFAULT_OPTIONS, ...readConfigFile(path, {}).options };
  const problems = accessProblems(options);
  if (problems.length > 0) throw new Error(problems.join("\n"));
  const { accounts, users, mappings, systemAccount, jetstreamDomain } = options;
  return { accounts, users, mappings, systemAccount, jetstreamDomain };
}

const login = (user: string) => (user === "" ? {} : { user, pass: user });

export async function lone(config: string, more: Overrides = {}) {
  const fixed = { ...DEFAULT_OPTIONS, port: 0, storeDir: temporaryFolder(), ...more };
  let launched = await launch({ ...fixed, ...optionsOf(config) }, silentLogger);
  onTestFinished(() => launched.close());
  return {
    server: () => launched.server,
    as: (user: string, _node = 0, options: NodeConnectionOptions = {}) =>
      testClient({ url: `127.0.0.1:${launched.server.address.port}` }, { ...login(user), ...options }),
    reload: (next: string) => launched.reload({ ...fixed, ...optionsOf(next) }, [], String),
    restart: async (next: string) => {
      await launched.close();
      launched = await launch({ ...fixed, ...optionsOf(next) }, silentLogger);
    },
    settled: async (...clients: NatsConnection[]) => {
      await Promise.all(clients.map((nc) => nc.flush()));
    },
  };
}

export async function clustered(config: string, more: Overrides = {}) {
  const options = { ...more, ...optionsOf(config) };
  const { nodes } = await testCluster(3, () => options);
  let round = 0;
  return {
    server: (node = 0) => nodes[node]!.server,
    as: (user: string, node = 0, own: NodeConnectionOptions = {}) =>
      testClient(nodes[node]!, { ...login(user), ...own }),
    /** Every node, or those with these numbers. */
    reload: async (next: string, only = [0, 1, 2]) => {
      for (const node of only) await nodes[node]!.reload(optionsOf(next));
    },
    /** Once every node has heard all that the others had to say by now. */
    settled: async (...clients: NatsConnection[]) => {
      await Promise.all(clients.map((nc) => nc.flush()));
      const subject = `settled.${round++}`;
      const routers = nodes.map(({ server }) => server.parts.accounts.global.router);
      for (const router of routers)
        router.subscribe({ subject, queue: "", endpoint: undefined, shared: true, deliver: () => false });
      await until(() => routers.every((router) => router.subscribers(subject).length === nodes.length));
    },
  };
}

export const LAYOUTS = [
  ["one node", lone],
  ["a cluster", clustered],
] as const;

export function collect(nc: NatsConnection, subject: string, queue?: string): Msg[] {
  const messages: Msg[] = [];
  nc.subscribe(subject, { ...(queue && { queue }), callback: (_, message) => void messages.push(message) });
  return messages;
}

export const subjectsOf = (messages: readonly Msg[]) => messages.map(({ subject }) => subject);

/** The texts of the errors that the server sends from now on. */
export function errorsOf(nc: NatsConnection): string[] {
  const errors: string[] = [];
  void (async () => {
    for await (const status of nc.status()) if (status.type === "error") errors.push(status.error.message);
  })();
  return errors;
}
