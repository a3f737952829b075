// For the commands that are clients of a running server. The official client is loaded only when one runs.
import type { NatsConnection } from "@nats-io/transport-node";
import { Option } from "commander";
import { withoutCredentials } from "../config/addresses.js";
import { describeError } from "./errors.js";

const SERVER_DEFAULT = "nats://127.0.0.1:4222";
const CONNECT_TIMEOUT_MS = 5000;

/** For a request to the server. It is longer than the server waits for an election. */
export const REQUEST_TIMEOUT_MS = 10_000;

export function serverOption(): Option {
  return new Option("-s, --server <urls>", "the server, or several of one cluster with commas between")
    .env("NATS_URL")
    .default(SERVER_DEFAULT);
}

/** Connects, runs `use`, and closes the connection whatever happens. A lost connection is not made again. */
export async function withConnection<T>(
  urls: string,
  use: (connection: NatsConnection) => Promise<T>,
): Promise<T> {
  const { connect } = await import("@nats-io/transport-node");
  const servers = urls.split(",").map((url) => url.trim());
  // The client would take an empty address to mean its own default, which may be some other server.
  if (servers.includes("")) throw new Error("--server needs an address");
  let connection: NatsConnection;
  try {
    connection = await connect({ servers, name: "holdfast", reconnect: false, timeout: CONNECT_TIMEOUT_MS });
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
