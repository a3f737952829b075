import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node";
import { onTestFinished } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { DEFAULT_OPTIONS } from "../../src/config/options.js";
import { launch } from "../../src/server/launch.js";
import { testClient } from "../support/server.js";

export const PASSWORD = "hunter2";
/** Of `PASSWORD`, at the lowest cost. */
export const HASH = "$2b$04$45K5KQjOjJDPnlpHxYvek.jOrgvhysm/xZBEtXesfrjAmqeDnwI5m";

const LISTENERS = `listen: "127.0.0.1:-1"`;
export const MQTT = `jetstream: on\nmqtt { listen: "127.0.0.1:-1" }`;
export const WEBSOCKET = `websocket { listen: "127.0.0.1:-1", no_tls: true }`;

/** One entry of `users`. */
export const user = (name: string, rest = "") => `{ user: ${name}, password: ${PASSWORD}, ${rest} }`;
export const users = (...entries: string[]) => `authorization { users: [\n${entries.join("\n")}\n] }`;

/** A server from a config file, with every line that it logs, traces included. The caller closes it. */
export async function launchConfig(text: string) {
  const folder = mkdtempSync(join(tmpdir(), "holdfast-test-"));
  const optionsOf = (config: string) => {
    const path = join(folder, "server.conf");
    writeFileSync(path, `${LISTENERS}\n${config}`);
    return { ...DEFAULT_OPTIONS, ...readConfigFile(path, {}).options, storeDir: join(folder, "store") };
  };
  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  const logger = { tracing: true, trace: note, debug: note, info: note, warn: note, error: note };
  const launched = await launch(optionsOf(text), logger);
  const { server } = launched;
  const { port } = server.address;
  return {
    server,
    log,
    port,
    url: `nats://127.0.0.1:${port}`,
    reload: (config: string) => launched.reload(optionsOf(config), [], String),
    close: () => launched.close().finally(() => rmSync(folder, { recursive: true, force: true })),
  };
}
export type Guarded = Awaited<ReturnType<typeof launchConfig>>;

export async function guardedServer(text: string) {
  const server = await launchConfig(text);
  onTestFinished(() => server.close());
  return server;
}

export function signIn(server: { url: string }, name: string, options: NodeConnectionOptions = {}) {
  return testClient(server, { user: name, pass: PASSWORD, ...options });
}

/** Gives the list that subjects, and the subscription's error if it has one, arrive in. */
export async function listen(nc: NatsConnection, subject: string, queue?: string) {
  const heard: string[] = [];
  nc.subscribe(subject, {
    queue,
    callback: (error, message) => void heard.push(error?.message ?? message.subject),
  });
  await nc.flush();
  return heard;
}
