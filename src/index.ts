import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { readEmbeddedOptions } from "./config/embedded.js";
import { DEFAULT_OPTIONS } from "./config/options.js";
import type { StartOptions } from "./config/start-options.js";
import { silentLogger } from "./platform/logger.js";
import { localUrl, schemesOf } from "./server/addresses.js";
import { launch } from "./server/launch.js";
import { asError } from "./support/errors.js";

export type { StartOptions };

/** How the link to one of `leafnodes.remotes` stands. It holds no secret. */
export interface LeafRemoteStatus {
  /** As they were given, without their logins. */
  readonly urls: readonly string[];
  /** The account of this server that the link joins. */
  readonly account: string;
  /** Whether the link is up. */
  readonly isOnline: boolean;
  /** When the link ended, or the server started if it has never been up. Undefined while it is up. */
  readonly offlineSince: Date | undefined;
  /** Why the last link ended or the last attempt failed. Undefined while it is up, and until an attempt has ended. */
  readonly problem: string | undefined;
}

/** A server that runs inside this process. */
export interface HoldfastServer {
  /** What to give a client, such as `nats://127.0.0.1:4222`. */
  readonly url: string;
  /** The port in use, which for `port: 0` is the one that was picked. */
  readonly port: number;
  /** What to give an MQTT client, such as `mqtt://127.0.0.1:1883`, or undefined without MQTT. */
  readonly mqttUrl: string | undefined;
  /** The port in use for MQTT, which for `mqttPort: 0` is the one that was picked. */
  readonly mqttPort: number | undefined;
  /** What to give a browser, such as `ws://127.0.0.1:8080`, or undefined without WebSocket. */
  readonly websocketUrl: string | undefined;
  /** What to give a leaf as its remote, such as `nats://127.0.0.1:7422`, or undefined without `leafnodes.port`. */
  readonly leafUrl: string | undefined;
  /** The absolute path of the data, or undefined without JetStream. */
  readonly storeDir: string | undefined;
  /**
   * Resolves once the server has stopped: with undefined after `close`, or with the error if it stopped by
   * itself because its disk failed. It never rejects.
   */
  readonly closed: Promise<Error | undefined>;
  /** How each of `leafnodes.remotes` stands now, in the order that they were given. */
  leafRemotes(): LeafRemoteStatus[];
  /** Finishes the writes in flight, disconnects the clients and frees everything. It may be called again. */
  close(): Promise<void>;
}

/**
 * Starts a server, and resolves once it accepts clients. It logs nothing, installs no signal handlers and never
 * exits the process. A start that fails leaves nothing open.
 *
 * ```ts
 * const server = await startServer({ port: 0 });
 * const connection = await connect({ servers: server.url });
 * ```
 *
 * It rejects with a `TypeError` for a bad option, with the code `EADDRINUSE` for a taken port, and with the code
 * `HOLDFAST_STORE_REFUSED` for a store that cannot be used.
 */
export async function startServer(startOptions: StartOptions = {}): Promise<HoldfastServer> {
  const given = readEmbeddedOptions(startOptions);
  const { jetstream, storeDir: namedStore } = { ...DEFAULT_OPTIONS, ...given };
  const isTemporary = jetstream && given.storeDir === undefined;
  const storeDir = resolve(isTemporary ? await mkdtemp(join(tmpdir(), "holdfast-")) : namedStore);
  const removeTemporary = async (): Promise<void> => {
    if (isTemporary) await rm(storeDir, { recursive: true, force: true, maxRetries: 3 });
  };

  const { server } = await launch({ ...DEFAULT_OPTIONS, ...given, storeDir }, silentLogger).catch(
    async (error: unknown) => {
      await removeTemporary();
      throw error;
    },
  );
  const stopped = server.closed.finally(removeTemporary);
  const schemes = schemesOf(given);
  return {
    url: localUrl(schemes.nats, server.address),
    port: server.address.port,
    mqttUrl: server.mqttAddress && localUrl(schemes.mqtt, server.mqttAddress),
    mqttPort: server.mqttAddress?.port,
    websocketUrl: server.websocketAddress && localUrl(schemes.websocket, server.websocketAddress),
    leafUrl: server.leafAddress && localUrl(schemes.leaf, server.leafAddress),
    storeDir: jetstream ? storeDir : undefined,
    closed: stopped.catch(asError),
    leafRemotes: () =>
      (server.parts.leaves?.remotes() ?? []).map(({ urls, account, downSinceMs, problem }) => ({
        urls,
        account,
        isOnline: downSinceMs === undefined,
        offlineSince: downSinceMs === undefined ? undefined : new Date(downSinceMs),
        problem,
      })),
    async close() {
      await server.close().finally(() => stopped);
    },
  };
}
