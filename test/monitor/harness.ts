import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { NatsConnection } from "@nats-io/transport-node";
import { expect, onTestFinished } from "vitest";
import { readConfigFile } from "../../src/config/config-file.js";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import { temporaryFolder } from "../support/server.js";

export const ACCOUNTS = `
accounts {
  A { jetstream: enabled, users: [{ user: ann, password: secret-ann }] }
  B { jetstream: enabled, users: [{ user: bob, password: secret-bob, permissions: { publish: { deny: "x" } } }] }
  SYS { users: [{ user: sys, password: secret-sys }] }
}
system_account: SYS
`;

export const login = (user: string) => ({ user, pass: `secret-${user}` });

/** On loopback and with JetStream, which are not a config file's defaults. */
export function optionsOf(config: string): Overrides {
  const path = join(temporaryFolder(), "server.conf");
  writeFileSync(path, config);
  return {
    ...readConfigFile(path, {}).options,
    host: "127.0.0.1",
    clusterHost: "127.0.0.1",
    jetstream: true,
  };
}

/** A server in this process, with its monitoring port. */
export async function watchedServer(overrides: Overrides = {}) {
  const own = { port: 0, monitorPort: 0, storeDir: temporaryFolder(), serverName: "watched" };
  const launched = await launch({ ...DEFAULT_OPTIONS, ...own, ...overrides }, silentLogger);
  onTestFinished(() => launched.close());
  const { server } = launched;
  const get = (path: string, init = {}) =>
    fetch(`http://127.0.0.1:${launched.monitorAddress!.port}${path}`, init);
  const page = async (path: string) => (await get(path)).json();
  return { server, url: `nats://127.0.0.1:${server.address.port}`, get, page };
}

/** The value of each series of /metrics, by its name and labels. */
export async function scrape({ get }: Pick<Awaited<ReturnType<typeof watchedServer>>, "get">) {
  const lines = (await (await get("/metrics")).text())
    .split("\n")
    .filter((line) => line.startsWith("holdfast_"));
  const split = lines.map((line) => /^holdfast_(.*) (\S+)$/.exec(line)!);
  const series = Object.fromEntries(split.map(([, name, value]) => [name!, Number(value)]));
  // Prometheus takes only one sample of a series from a scrape.
  expect(Object.keys(series)).toHaveLength(lines.length);
  return series;
}

export async function ask(nc: NatsConnection, subject: string, body: object | string = "") {
  const payload = typeof body === "string" ? body : JSON.stringify(body);
  return JSON.parse((await nc.request(`$SYS.REQ.${subject}`, payload, { timeout: 20_000 })).string());
}

/** Gathers what is published on the subject. */
export async function overhear(nc: NatsConnection, subject: string) {
  const heard: { subject: string; body: ReturnType<typeof JSON.parse> }[] = [];
  nc.subscribe(subject, {
    callback: (_, message) => void heard.push({ subject: message.subject, body: message.json() }),
  });
  await nc.flush();
  return heard;
}
