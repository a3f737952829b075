// For the commands that are clients of a running server. The official client is loaded only when one runs.
import { readFileSync } from "node:fs";
import type { NatsConnection, NodeConnectionOptions } from "@nats-io/transport-node";
import { type Command, Option } from "commander";
import { withoutCredentials } from "../../config/addresses.js";
import { describeError } from "../../support/errors.js";
import { UsageError } from "../arguments/flags.js";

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

// Who a command connects as, under the names that the `nats` command uses.

const NKEY_SEED = /\bS[A-Z2-7]{57}\b/;

export interface CredentialFlags {
  readonly user?: string | undefined;
  readonly password?: string | undefined;
  readonly token?: string | undefined;
  readonly nkey?: string | undefined;
  readonly creds?: string | undefined;
  readonly tlscert?: string | undefined;
  readonly tlskey?: string | undefined;
  readonly tlsca?: string | undefined;
  readonly tlsfirst?: true | undefined;
}

export function credentialOptions(): Option[] {
  return [
    new Option("--user <user>", "user name, or without a password a token").env("NATS_USER"),
    new Option("--password <password>", "password").env("NATS_PASSWORD"),
    new Option("--token <token>", "token").env("NATS_TOKEN"),
    new Option("--nkey <file>", "file with the user's nkey seed").env("NATS_NKEY"),
    new Option("--creds <file>", "credentials file").env("NATS_CREDS"),
    new Option("--tlscert <file>", "client certificate").env("NATS_CERT"),
    new Option("--tlskey <file>", "its private key").env("NATS_KEY"),
    new Option("--tlsca <file>", "authority that the server's certificate must come from").env("NATS_CA"),
    new Option("--tlsfirst", "do the TLS handshake before the server's greeting"),
  ];
}

/** The servers without the logins in their URLs, and how to log in. A login in a URL wins over the flags. */
async function loginOptions(urls: readonly string[], flags: CredentialFlags): Promise<NodeConnectionOptions> {
  const { credsAuthenticator, nkeyAuthenticator } = await import("@nats-io/transport-node");
  const parsed = urls.map(splitLogin);
  const { user, password } = parsed.find((url) => url.user !== undefined) ?? flags;
  const options: NodeConnectionOptions = { servers: parsed.map(({ server }) => server) };
  const token = password ? undefined : user || flags.token;
  if (user && password) Object.assign(options, { user, pass: password });
  if (token) options.token = token;
  if (flags.creds) options.authenticator = credsAuthenticator(readFileSync(flags.creds));
  else if (flags.nkey) options.authenticator = nkeyAuthenticator(readSeed(flags.nkey));
  const tls = tlsOptions(flags);
  if (Object.keys(tls).length > 0 || urls.some((url) => /^tls:\/\//i.test(url))) options.tls = tls;
  return options;
}

function tlsOptions({
  tlscert,
  tlskey,
  tlsca,
  tlsfirst,
}: CredentialFlags): NonNullable<NodeConnectionOptions["tls"]> {
  if (!tlscert !== !tlskey) throw new UsageError("--tlscert and --tlskey go together");
  return {
    ...(tlscert && tlskey ? { certFile: tlscert, keyFile: tlskey } : {}),
    // The client hands on to Node.js what it does not know. Without it, an intermediate authority is trusted for nothing.
    ...(tlsca ? { caFile: tlsca, allowPartialTrustChain: true } : {}),
    ...(tlsfirst ? { handshakeFirst: true } : {}),
  };
}

function splitLogin(url: string): { readonly server: string } & Pick<CredentialFlags, "user" | "password"> {
  const [, scheme = "", user, password, host] =
    /^([a-z]+:\/\/)?([^:]*)(?::(.*))?@([^@]*)$/is.exec(url.includes("@") ? url : "") ?? [];
  if (user === undefined || host === undefined) return { server: url };
  return { server: scheme + host, user: decode(user), password: password && decode(password) };
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw new UsageError("a % in the URL's user or password must be written as %25");
  }
}

function readSeed(path: string): Buffer {
  const seed = NKEY_SEED.exec(readFileSync(path, "utf8"))?.[0];
  if (seed === undefined) throw new Error(`${path} holds no nkey seed`);
  return Buffer.from(seed);
}

export const STREAM_NOT_FOUND_CODE = 10059;
export const CONSUMER_NOT_FOUND_CODE = 10014;

/** A refusal by a server's JetStream API, with its `err_code`. */
export class ApiError extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}

/** A handler that turns one API error into undefined. */
export function unless(...codes: number[]): (error: unknown) => undefined {
  return (error) => {
    if (error instanceof ApiError && codes.includes(error.code)) return undefined;
    throw error;
  };
}
