// For the commands that are clients of a running server. The official client is loaded only when one runs.
import type { NatsConnection } from "@nats-io/transport-node";
import { type Command, Option } from "commander";
import { withoutCredentials } from "../../config/addresses.js";
import { describeError } from "../../support/errors.js";
import { type CredentialFlags, credentialOptions, loginOptions } from "./credentials.js";

const SERVER_DEFAULT = "nats://127.0.0.1:4222";
const CONNECT_TIMEOUT_MS = 5000;

/** For a request to the server. It is longer than the server waits for an election. */
export const REQUEST_TIMEOUT_MS = 10_000;

export interface ConnectionFlags extends CredentialFlags {
  readonly server: string;
}

/** Gives the command the flags that say where to connect, and as whom. */
export function connectionCommand(command: Command): Command {
  const server = new Option(
    "-s, --server <urls>",
    "the server, or several of one cluster with commas between",
  )
    .env("NATS_URL")
    .default(SERVER_DEFAULT);
  for (const option of [server, ...credentialOptions()]) command.addOption(option);
  return command;
}

/** Connects, runs `use`, and closes the connection whatever happens. A lost connection is not made again. */
export async function withConnection<T>(
  flags: ConnectionFlags,
  use: (connection: NatsConnection) => Promise<T>,
): Promise<T> {
  const { connect } = await import("@nats-io/transport-node");
  const servers = flags.server.split(",").map((url) => url.trim());
  // The client would take an empty address to mean its own default, which may be some other server.
  if (servers.includes("")) throw new Error("--server needs an address");
  const login = await loginOptions(servers, flags);
  let connection: NatsConnection;
  try {
    connection = await connect({ ...login, name: "holdfast", reconnect: false, timeout: CONNECT_TIMEOUT_MS });
  } catch (cause) {
    throw new Error(
      `cannot connect to ${servers.map(withoutCredentials).join(", ")}: ${describeError(cause)}`,
      { cause },
    );
  }
  try {
    return await use(connection);
  } finally {
    await connection.close();
  }
}
