import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { join } from "node:path";
import { connect as connectTls, type ConnectionOptions } from "node:tls";
import { onTestFinished } from "vitest";
import {
  createProgram,
  fromGoFlags,
  type Settled,
  settleOptions,
} from "../../src/cli/arguments/command-line.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import { temporaryFolder, until } from "../support/server.js";

export const HOST = "127.0.0.1";

export async function settle(config: string, flags: string[] = [], folder = temporaryFolder()) {
  const file = join(folder, "server.conf");
  writeFileSync(file, config);
  let settled: Settled | undefined;
  const program = createProgram(async (invocation) => void (settled = settleOptions(invocation)));
  const args = ["-c", file, "-a", HOST, "-p", "-1", "-sd", join(folder, "store"), ...flags];
  await program.parseAsync(fromGoFlags(args), { from: "user" });
  return settled!;
}

/** A server in this process, under a config file. */
export async function configuredServer(config: string, flags: string[] = []) {
  const folder = temporaryFolder();
  const log: string[] = [];
  const note = (line: string) => void log.push(line);
  const logger = { ...silentLogger, info: note, warn: note, error: note };
  const launched = await launch((await settle(config, flags, folder)).options, logger);
  onTestFinished(() => launched.close());
  const { server } = launched;
  return {
    launched,
    server,
    port: server.address.port,
    url: `nats://localhost:${server.address.port}`,
    websocketUrl: `ws://${HOST}:${server.websocketAddress?.port}`,
    log,
    logged: (text: string) => until(() => log.find((line) => line.includes(text))),
    reload: async (next: string) =>
      launched.reload((await settle(next, flags, folder)).options, [], (option) => option),
  };
}

/** Keeps all that a socket reads. */
export function watch<S extends Socket>(socket: S) {
  const closed = new Promise((resolve) => socket.on("error", () => {}).on("close", resolve));
  const watched = {
    socket,
    text: "",
    closed,
    read: (text: string) => until(() => watched.text.includes(text)),
  };
  socket.on("data", (bytes) => (watched.text += bytes.toString("latin1")));
  onTestFinished(() => void socket.destroy());
  return watched;
}

/** A plain connection that has read its INFO. */
export async function greeted(port: number) {
  const client = watch(connect(port, HOST));
  await client.read("\r\n");
  return Object.assign(client, { info: JSON.parse(client.text.slice("INFO ".length).split("\r\n")[0]!) });
}

/** Begins TLS at once, or on `options.socket`. */
export async function handshake(port: number, options: ConnectionOptions) {
  const client = watch(connectTls({ host: HOST, port, ...options }));
  await once(client.socket, "secureConnect");
  return client;
}
