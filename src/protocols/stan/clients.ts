// Who is registered, and whether they still answer.
import type { Allocation } from "../../platform/budget.js";
import type { Timer } from "../../platform/clock.js";
import { type ServiceContext, countListeners, listenAsClient, newId, sendToClient } from "./context.js";
import * as errors from "./errors.js";
import { Lanes, type StanSubscriptions } from "./subscriptions.js";
import { ownSubject } from "./names.js";
import type { ClientRecord, Registry } from "./registry.js";

/** Its record, its timer and its places in the tables, with names of the usual length. */
const CLIENT_BYTES = 2048;
/** How long the holder of an id has to answer before a newcomer gets it. */
const CHALLENGE_MS = 500;
const NO_BYTES = Buffer.alloc(0);

interface Client extends ClientRecord {
  /** For the next heartbeat, or for the answer to the last. */
  timer: Timer | undefined;
  missedHeartbeats: number;
  /** Ends the challenge that is under way. */
  onAnswer: (() => void) | undefined;
}

export class Clients {
  readonly #context: ServiceContext;
  readonly #registry: Registry;
  readonly #subscriptions: StanSubscriptions;
  readonly #byId = new Map<string, Client>();
  readonly #byConnection = new Map<string, Client>();
  readonly #lanes = new Lanes();
  readonly #memory: Allocation;
  readonly #answerPrefix: string;

  constructor(context: ServiceContext, registry: Registry, subscriptions: StanSubscriptions) {
    this.#context = context;
    this.#registry = registry;
    this.#subscriptions = subscriptions;
    this.#memory = context.platform.budget.allocation("connections");
    this.#answerPrefix = `${ownSubject("heartbeat", newId(context))}.`;
    const stopListening = listenAsClient(context.account.router, `${this.#answerPrefix}*`, ({ subject }) => {
      const client = this.#byId.get(subject.slice(this.#answerPrefix.length));
      client?.onAnswer?.();
      if (client === undefined) return;
      client.missedHeartbeats = 0;
      this.#awaitHeartbeat(client);
    });
    context.tasks.stopped.add(stopListening);
    context.tasks.stopped.add(() => this.#memory.set(0));
  }

  has(clientId: string): boolean {
    return this.#byId.has(clientId);
  }

  /** A client that was replaced shares its id with its successor, but not its connection's. Old clients have none. */
  isCurrent(clientId: string, connectionId: string): boolean {
    return connectionId === "" ? this.#byId.has(clientId) : this.#byConnection.has(connectionId);
  }

  /** False if it is not registered. */
  onPing(connectionId: string): boolean {
    const client = this.#byConnection.get(connectionId);
    if (client) client.missedHeartbeats = 0;
    return client !== undefined;
  }

  /** Each client's requests are carried out in the order sent. */
  inTurn<Result>(clientId: string, task: () => Promise<Result>): Promise<Result> {
    return this.#lanes.run(clientId, task);
  }

  admit(record: ClientRecord): void {
    const client = { ...record, timer: undefined, missedHeartbeats: 0, onAnswer: undefined };
    this.#byId.set(client.clientId, client);
    if (client.connectionId !== "") this.#byConnection.set(client.connectionId, client);
    this.#memory.set(this.#byId.size * CLIENT_BYTES);
    this.#awaitHeartbeat(client);
  }

  /** In the client's turn. */
  async connect(record: ClientRecord): Promise<void> {
    const holder = this.#byId.get(record.clientId);
    if (holder && (await this.#challenge(holder))) throw new errors.StreamingError(errors.CLIENT_ID_TAKEN);
    if (holder) await this.disconnect(holder.clientId);
    if (!this.#memory.admits(CLIENT_BYTES)) throw new errors.StreamingError(errors.TOO_MANY_CLIENTS);
    await this.#registry.putClient(record);
    if (this.#context.tasks.stopping) throw new errors.StreamingError(errors.STORE_UNAVAILABLE);
    this.admit(record);
  }

  /** In the client's turn. If it fails the client stays, and its missed heartbeats bring another attempt. */
  async disconnect(clientId: string): Promise<void> {
    const client = this.#byId.get(clientId);
    if (!client) throw new errors.StreamingError(errors.UNKNOWN_CLIENT);
    await this.#subscriptions.endClient(clientId);
    client.timer?.cancel();
    this.#byId.delete(clientId);
    if (!this.#context.tasks.stopping) this.#memory.set(this.#byId.size * CLIENT_BYTES);
    if (this.#byConnection.get(client.connectionId) === client)
      this.#byConnection.delete(client.connectionId);
  }

  /** The client learns of it from its next ping or publish, which is the only way that it can be told anything. */
  evict(clientId: string, reason: string): void {
    const { logger } = this.#context;
    const client = this.#byId.get(clientId);
    this.inTurn(clientId, async () => {
      if (!client || this.#byId.get(clientId) !== client) return;
      await this.disconnect(clientId);
      logger.warn(`Closed NATS Streaming client ${clientId}: ${reason}`);
    }).catch((error: unknown) => {
      if (!this.#context.tasks.stopping)
        logger.warn(`Could not close NATS Streaming client ${clientId}: ${errors.describeStanError(error)}`);
    });
  }

  async #challenge(client: Client): Promise<boolean> {
    const { account, tasks } = this.#context;
    if (tasks.stopping || countListeners(account.router, client.heartbeatInbox) === 0) return false;
    const answered = new Promise<true>((resolve) => (client.onAnswer = () => resolve(true)));
    this.#sendHeartbeat(client);
    return (await tasks.within(CHALLENGE_MS, answered)) ?? false;
  }

  #awaitHeartbeat(client: Client): void {
    const { tasks, options } = this.#context;
    client.timer?.cancel();
    client.timer = tasks.after(options.streamingHeartbeatIntervalMs, () => {
      client.timer = tasks.after(options.streamingHeartbeatTimeoutMs, () => this.#onMissed(client));
      this.#sendHeartbeat(client);
    });
  }

  #sendHeartbeat({ clientId, heartbeatInbox }: Client): void {
    sendToClient(this.#context.account.router, heartbeatInbox, NO_BYTES, this.#answerPrefix + clientId);
  }

  #onMissed(client: Client): void {
    this.#awaitHeartbeat(client);
    if (++client.missedHeartbeats <= this.#context.options.streamingHeartbeatsMissedMax) return;
    this.evict(client.clientId, `it missed ${client.missedHeartbeats} heartbeats`);
  }
}
