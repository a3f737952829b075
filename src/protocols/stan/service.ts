// One server's time as the one that serves NATS Streaming. It begins by reading the registry, and holds what
// clients send until then: answered any sooner, they would be told that they are not registered.
import { listen } from "../../streams/delivery/context.js";
import type { Timer } from "../../platform/clock.js";
import type { Message } from "../../routing/message.js";
import { type MessageHandler, messageOf } from "./bus.js";
import { Channels } from "./channels.js";
import { Clients } from "./clients.js";
import type { Context } from "./context.js";
import { describeStanError } from "./errors.js";
import { JetStreamClient } from "./jetstream-client.js";
import { Publishing, type Receipts } from "./publishing.js";
import { type RegistryRecords, Registry } from "./registry.js";
import { Requests } from "./requests.js";
import { StanSubscriptions } from "./subscriptions.js";
import { bodyOf } from "./wire.js";

const HELD_BYTES_MAX = 64 * 1024 * 1024;
/** Charged for each held message, so that one limit bounds their number too. */
const OVERHEAD_BYTES = 256;
const RETRY_MS = 250;

export class Service {
  readonly #context: Context;
  readonly #jetstream: JetStreamClient;
  readonly #registry: Registry;
  readonly #channels: Channels;
  readonly #publishing: Publishing;
  readonly #subscriptions: StanSubscriptions;
  readonly #clients: Clients;
  readonly #stopListening: (() => void)[];
  /** Undefined once the registry has been read. */
  #held: (() => void)[] | undefined = [];
  #heldBytes = 0;
  #retryTimer: Timer | undefined;
  #closed = false;

  constructor(context: Context, receipts: Receipts) {
    this.#context = context;
    const jetstream = (this.#jetstream = new JetStreamClient(context));
    const registry = (this.#registry = new Registry(context, jetstream));
    const channels = (this.#channels = new Channels(context, jetstream));
    const publishing = (this.#publishing = new Publishing(context, channels, receipts));
    const subscriptions = (this.#subscriptions = new StanSubscriptions(
      context,
      jetstream,
      registry,
      channels,
      (clientId, reason) => this.#clients.evict(clientId, reason),
    ));
    const clients = (this.#clients = new Clients(context, registry, subscriptions));
    const handlers = new Requests(context, { clients, subscriptions, publishing, receipts }).handlers();
    this.#stopListening = [...handlers].map(([subject, handle]) =>
      listen(context.account.router, subject, (message) => this.#receive(message, handle)),
    );
    void this.#load();
  }

  close(): void {
    this.#closed = true;
    this.#retryTimer?.cancel();
    for (const stopListening of this.#stopListening) stopListening();
    this.#publishing.close();
    this.#clients.close();
    this.#subscriptions.close();
    this.#registry.close();
    this.#jetstream.close();
  }

  #receive(message: Message, handle: MessageHandler): void {
    // Clients choose where the server's own messages go, so one that arrives here is not a request.
    if (message.origin === undefined) return;
    if (!this.#held) return handle(message);
    const { subject, reply, origin, start, end } = message;
    this.#heldBytes += subject.length + reply.length + end - start + OVERHEAD_BYTES;
    if (this.#heldBytes > this.#context.platform.budget.share(16, HELD_BYTES_MAX)) return;
    const copy = messageOf(subject, Buffer.from(bodyOf(message)), reply, origin);
    this.#held.push(() => handle(copy));
  }

  async #load(): Promise<void> {
    const { platform, logger } = this.#context;
    const records = await this.#registry.load().catch((error: unknown) => {
      if (this.#closed) return;
      if (!this.#retryTimer)
        logger.warn(`NATS Streaming is waiting for its registry: ${describeStanError(error)}`);
      this.#retryTimer = platform.clock.after(RETRY_MS, () => void this.#load());
    });
    if (!records || this.#closed) return;
    this.#restore(records);
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const handle of held) handle();
    await this.#channels.applyLimits();
  }

  #restore({ clients, subscriptions }: RegistryRecords): void {
    const byId = new Map(clients.map((client) => [client.clientId, client]));
    for (const client of byId.values()) this.#clients.admit(client);
    for (const record of subscriptions) if (byId.has(record.clientId)) this.#subscriptions.restore(record);
  }
}
