import { once } from "node:events";
import { connect } from "node:net";
import { onTestFinished } from "vitest";
import { Authenticator } from "../../src/auth/authenticator.js";
import { DEFAULT_ACCESS_OPTIONS } from "../../src/config/access.js";
import { NatsFrontEnd } from "../../src/protocols/nats/front-end.js";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { Accounts } from "../../src/routing/account.js";
import { until } from "../support/server.js";
import { Sockets } from "../../src/protocols/connection/socket.js";

export const MIB = 1024 * 1024;

export const defaults = {
  address: { host: "127.0.0.1", port: 0 },
  serverId: "ID",
  serverName: "name",
  holdfastVersion: "1.2.3",
  jetstream: false,
  maxPayloadBytes: MIB,
  maxPendingBytes: 64 * MIB,
  maxControlLineBytes: 4096,
  maxConnections: 0,
  maxSubscriptions: 0,
  writeDeadlineMs: 60_000,
  pingIntervalMs: 120_000,
  pingsOutstandingMax: 2,
};

/** The front end alone, on real sockets unless a platform is given. */
export async function startFrontEnd({ tracing = false, platform = createNodePlatform(), ...settings } = {}) {
  const log: string[] = [];
  const write = (line) => void log.push(line);
  const logger = { tracing, trace: write, debug: write, info: write, warn: write, error: write };
  const accounts = new Accounts();
  const frontEnd = await NatsFrontEnd.listen({
    platform,
    logger,
    accounts,
    sockets: new Sockets(platform),
    authenticator: new Authenticator(DEFAULT_ACCESS_OPTIONS, platform.random),
    settings: { ...defaults, ...settings },
  });
  const { port } = frontEnd.address;
  if (port !== 0) onTestFinished(() => frontEnd.close());
  return { frontEnd, log, port, router: accounts.global.router, url: `nats://127.0.0.1:${port}` };
}

export const connectLine = (options = {}) =>
  `CONNECT ${JSON.stringify({ verbose: false, pedantic: false, headers: true, ...options })}\r\n`;

/** A socket that has been greeted. */
export async function rawClient({ port }) {
  const socket = connect(port, "127.0.0.1").setEncoding("utf8");
  onTestFinished(() => void socket.destroy());
  let heard = "";
  socket.on("error", () => {}).on("data", (text) => (heard += text));
  await once(socket, "connect");
  await until(() => heard.includes("\r\n"));
  const greeting = heard.slice(0, heard.indexOf("\r\n") + 2);
  heard = heard.slice(greeting.length);

  /** Sends the text, and gives all that came before the PONG to a PING after it, or before "<closed>". */
  async function exchange(text = "") {
    socket.write(`${text}PING\r\n`);
    await until(() => heard.includes("PONG\r\n") || socket.closed);
    const answer = socket.closed ? `${heard}<closed>` : heard.replace("PONG\r\n", "");
    heard = "";
    return answer;
  }
  const untilClosed = () => until(() => socket.closed).then(() => heard);
  return { socket, info: JSON.parse(greeting.slice("INFO ".length)), exchange, untilClosed };
}
