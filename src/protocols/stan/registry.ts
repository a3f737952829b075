// A client that reconnects by itself does not register again, so clients and subscriptions are kept in a stream:
//   _STAN.registry.<client id>.client
//   _STAN.registry.<client id>.<subscription id>
// One purge thus removes a client with all that it has.
import { z } from "zod";
import type { Timer } from "../../platform/clock.js";
import type { Message } from "../../routing/message.js";
import { payloadOf } from "../../support/headers.js";
import { parseJson } from "../../support/json.js";
import { type ServiceContext, listenAsClient, newId, replicaCount, stampOf } from "./context.js";
import { ignoreNotFound, StreamingError, STORE_UNAVAILABLE } from "./errors.js";
import type { JetStreamClient } from "./jetstream-client.js";
import { isChannel, isClientId, isInbox, ownSubject } from "./names.js";

const STREAM = "STAN-registry";
const PREFIX = "_STAN.registry";
const SILENCE_MS_MAX = 2000;

const clientId = z.string().refine(isClientId);
const inbox = z.string().refine(isInbox);
const clientRecord = z.object({ clientId, connectionId: z.string(), heartbeatInbox: inbox });
const subscriptionRecord = z.object({
  id: z.string().regex(/^[\da-f]+$/),
  clientId,
  channel: z.string().refine(isChannel),
  group: z.string(),
  durable: z.string(),
  inbox,
  inFlightMax: z.int32().positive(),
  ackWaitSeconds: z.int32().positive(),
});
const anyRecord = z.union([clientRecord, subscriptionRecord]);
const createdReader = z.object({ name: z.string(), num_pending: z.number() });

export type ClientRecord = Readonly<z.infer<typeof clientRecord>>;
export type SubscriptionRecord = Readonly<z.infer<typeof subscriptionRecord>>;

interface RegistryRecords {
  readonly clients: ClientRecord[];
  readonly subscriptions: SubscriptionRecord[];
}

export class Registry {
  readonly #context: ServiceContext;
  readonly #jetstream: JetStreamClient;
  #creating: Promise<unknown> | undefined;

  constructor(context: ServiceContext, jetstream: JetStreamClient) {
    this.#context = context;
    this.#jetstream = jetstream;
  }

  async load(): Promise<RegistryRecords> {
    const records: RegistryRecords = { clients: [], subscriptions: [] };
    const { cluster } = this.#context.directory;
    // A catalog that is behind would pass for one without clients, and each of them would be told to leave.
    if (cluster && !this.#exists() && !(await cluster.syncCatalog(SILENCE_MS_MAX))) {
      throw new StreamingError(STORE_UNAVAILABLE);
    }
    if (!this.#exists()) return records;
    const subject = ownSubject("load", newId(this.#context));
    const config = { deliver_subject: subject, ack_policy: "none", mem_storage: true, num_replicas: 1 };
    const reader = createdReader.parse(
      await this.#jetstream.api(`CONSUMER.CREATE.${STREAM}`, { stream_name: STREAM, config }),
    );
    if (reader.num_pending > 0) await this.#read(subject, records);
    // Failing that, it expires.
    this.#jetstream.api(`CONSUMER.DELETE.${STREAM}.${reader.name}`).catch(() => {});
    return records;
  }

  putClient(record: ClientRecord): Promise<void> {
    return this.#put(`${record.clientId}.client`, record);
  }

  putSubscription(record: SubscriptionRecord): Promise<void> {
    return this.#put(`${record.clientId}.${record.id}`, record);
  }

  /** With its subscriptions. */
  removeClient(id: string): Promise<void> {
    return this.#remove(`${id}.*`);
  }

  removeSubscription(record: SubscriptionRecord): Promise<void> {
    return this.#remove(`${record.clientId}.${record.id}`);
  }

  #exists(): boolean {
    const { directory, account } = this.#context;
    return directory.definitions(account.name).has(STREAM);
  }

  async #put(key: string, record: object): Promise<void> {
    if (!this.#exists()) this.#creating ??= this.#create().finally(() => (this.#creating = undefined));
    await this.#creating;
    await this.#jetstream.request(`${PREFIX}.${key}`, record);
  }

  #create(): Promise<unknown> {
    return this.#jetstream.api(`STREAM.CREATE.${STREAM}`, {
      name: STREAM,
      description: "NATS Streaming's clients and their subscriptions",
      subjects: [`${PREFIX}.*.*`],
      max_msgs_per_subject: 1,
      num_replicas: replicaCount(this.#context),
    });
  }

  async #remove(key: string): Promise<void> {
    await this.#jetstream.api(`STREAM.PURGE.${STREAM}`, { filter: `${PREFIX}.${key}` }).catch(ignoreNotFound);
  }

  #read(subject: string, records: RegistryRecords): Promise<void> {
    const { tasks, account } = this.#context;
    return new Promise((resolve, reject) => {
      let timer: Timer | undefined;
      let expectedCount: number | undefined;
      const end = (isWhole: boolean): void => {
        timer?.cancel();
        stopListening();
        if (isWhole) resolve();
        else reject(new StreamingError(STORE_UNAVAILABLE));
      };
      const giveUp = (): void => end(false);
      const awaitMore = (): void => {
        timer?.cancel();
        timer = tasks.after(SILENCE_MS_MAX, giveUp, giveUp);
      };
      const stopListening = listenAsClient(account.router, subject, (message) => {
        const left = stampOf(message)?.pendingCount;
        if (left === undefined) return;
        // A link that broke in between may have lost some.
        if (expectedCount !== undefined && left < expectedCount) return giveUp();
        expectedCount = left - 1;
        this.#add(message, records);
        if (left === 0) end(true);
        else awaitMore();
      });
      awaitMore();
    });
  }

  #add(message: Message, { clients, subscriptions }: RegistryRecords): void {
    try {
      const record = anyRecord.parse(parseJson(payloadOf(message).toString()));
      if ("channel" in record) subscriptions.push(record);
      else clients.push(record);
    } catch {
      this.#context.logger.warn(
        `Skipped ${JSON.stringify(message.subject)} in ${STREAM}: it is not a record`,
      );
    }
  }
}
