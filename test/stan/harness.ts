import { once } from "node:events";
import stan, {
  type Message,
  type Stan,
  type StanOptions,
  type SubscriptionOptions,
} from "node-nats-streaming";
import { onTestFinished } from "vitest";
import { DEFAULT_OPTIONS, type Overrides } from "../../src/config/options.js";
import { DEFAULT_STREAMING_OPTIONS, type StoreLimits } from "../../src/config/streaming.js";
import { silentLogger } from "../../src/platform/logger.js";
import { launch } from "../../src/server/launch.js";
import { freePort } from "../support/cluster.js";
import { temporaryFolder, until } from "../support/server.js";

export const CLUSTER_ID = "test-cluster";

export const range = (from: number, to: number) => Array.from({ length: to - from + 1 }, (_, i) => from + i);

export function limits(changes: Partial<StoreLimits>): Overrides {
  return { streamingLimits: { ...DEFAULT_STREAMING_OPTIONS.streamingLimits, ...changes } };
}

/** A server that comes back on the same port and store. */
export async function streamingServer(overrides: Overrides = {}) {
  const port = await freePort();
  const options = { ...DEFAULT_OPTIONS, port, storeDir: temporaryFolder(), streamingClusterId: CLUSTER_ID };
  let launched = await launch({ ...options, ...overrides }, silentLogger);
  onTestFinished(() => launched.close());
  return {
    url: `nats://127.0.0.1:${port}`,
    async restart(changes: Overrides = {}) {
      await launched.close();
      launched = await launch({ ...options, ...overrides, ...changes }, silentLogger);
    },
  };
}

/** The client reports some errors as bare strings. */
const asError = (error: unknown) => (error instanceof Error ? error : new Error(String(error)));

export function open({ url }: { url: string }, clientId: string, options: StanOptions = {}) {
  const defaults = { url, reconnect: false, reconnectTimeWait: 50, connectTimeout: 15_000 };
  const client = stan.connect(CLUSTER_ID, clientId, { ...defaults, ...options });
  onTestFinished(() => vanish(client));
  return new Promise<Stan>((resolve, reject) => {
    client.on("connect", () => resolve(client)).on("error", (error) => reject(asError(error)));
  });
}

/** As a client that crashes: no close request. */
export function vanish(client: Stan) {
  const inner = client as unknown as { cleanupOnClose(): void; nc?: { close(): void } };
  inner.cleanupOnClose();
  inner.nc?.close();
}

export async function close(client: Stan) {
  client.close();
  const [error] = await once(client, "close");
  if (error) throw asError(error);
}

/** On a channel with one publisher, each number equals its sequence. */
export async function publish(client: Stan, channel: string, from = 1, to = from) {
  const one = (number: number) =>
    new Promise((resolve, reject) => {
      client.publish(channel, String(number), (error) => (error ? reject(asError(error)) : resolve(number)));
    });
  await Promise.all(range(from, to).map(one));
}

type Configure = (options: SubscriptionOptions) => SubscriptionOptions;

export async function subscribe(client: Stan, channel: string, configure: Configure = (o) => o, group = "") {
  const subscription = client.subscribe(channel, group, configure(client.subscriptionOptions()));
  const messages: Message[] = [];
  subscription.on("message", (message) => messages.push(message));
  subscription.on("timeout", (error) => subscription.emit("error", error));
  await once(subscription, "ready");
  const sequences = () => messages.map((message) => message.getSequence());
  return {
    messages,
    sequences,
    /** Waits for that many, and gives the sequences of all that have come. */
    received: (count: number) => until(() => messages.length >= count).then(sequences),
    close: () => (subscription.close(), once(subscription, "closed")),
    unsubscribe: () => (subscription.unsubscribe(), once(subscription, "unsubscribed")),
  };
}

export const manual =
  (window: number): Configure =>
  (options) =>
    options.setManualAckMode(true).setMaxInFlight(window).setAckWait(600_000);

export const durable =
  (window: number): Configure =>
  (options) =>
    manual(window)(options).setDurableName("kept");
