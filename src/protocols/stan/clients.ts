// Who is registered, and whether they still answer.
import type { Allocation } from "../../platform/budget.js";
import type { Timer } from "../../platform/clock.js";
import { type Context, countListeners, listenAsClient, newId, sendToClient } from "./context.js";
import {
  CLIENT_ID_TAKEN,
  describeStanError,
  StreamingError,
  TOO_MANY_CLIENTS,
  STORE_UNAVAILABLE,
  UNKNOWN_CLIENT,
} from "./errors.js";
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
  settleChallenge: ((answered: boolean) => void) | undefined;
}

export class Clients {
  readonly #byId = new Map<string, Client>();
  readonly #byConnection = new Map<string, Client>();
  readonly #lanes = new Lanes();
  readonly #memory: Allocation;
  readonly #answerPrefix: string;
  readonly #stopListening: () => void;
  #closed = false;

  constructor(
    private readonly context: Context,
    private readonly registry: Registry,
    private readonly subscriptions: StanSubscriptions,
  ) {
    this.#memory = context.platform.budget.allocation("connections");
    this.#answerPrefix = `${ownSubject("heartbeat", newId(context))}.`;
    this.#stopListening = listenAsClient(context.account.router, `${this.#answerPrefix}*`, ({ subject }) => {
      const client = this.#byId.get(subject.slice(this.#answerPrefix.length));
      client?.settleChallenge?.(true);
      if (client) this.#noteAlive(client);
    });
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
    const client = { ...record, timer: undefined, missedHeartbeats: 0, settleChallenge: undefined };
    this.#byId.set(client.clientId, client);
    if (client.connectionId !== "") this.#byConnection.set(client.connectionId, client);
    this.#memory.set(this.#byId.size * CLIENT_BYTES);
    this.#awaitHeartbeat(client);
  }

  /** In the client's turn. */
  async connect(record: ClientRecord): Promise<void> {
    const holder = this.#byId.get(record.clientId);
    if (holder && (await this.#challenge(holder))) throw new StreamingError(CLIENT_ID_TAKEN);
    if (holder) await this.disconnect(holder.clientId);
    if (!this.#memory.admits(CLIENT_BYTES)) throw new StreamingError(TOO_MANY_CLIENTS);
    await this.registry.putClient(record);
    if (this.#closed) throw new StreamingError(STORE_UNAVAILABLE);
    this.admit(record);
  }

  /** In the client's turn. If it fails the client stays, and its missed heartbeats bring another attempt. */
  async disconnect(clientId: string): Promise<void> {
    const client = this.#byId.get(clientId);
    if (!client) throw new StreamingError(UNKNOWN_CLIENT);
    await this.subscriptions.endClient(clientId);
    client.timer?.cancel();
    this.#byId.delete(clientId);
    if (!this.#closed) this.#memory.set(this.#byId.size * CLIENT_BYTES);
    if (this.#byConnection.get(client.connectionId) === client)
      this.#byConnection.delete(client.connectionId);
  }

  /** The client learns of it from its next ping or publish, which is the only way that it can be told anything. */
  evict(clientId: string, reason: string): void {
    const { logger } = this.context;
    const client = this.#byId.get(clientId);
    this.inTurn(clientId, async () => {
      if (!client || this.#byId.get(clientId) !== client) return;
      await this.disconnect(clientId);
      logger.warn(`Closed NATS Streaming client ${clientId}: ${reason}`);
    }).catch((error: unknown) => {
      if (!this.#closed)
        logger.warn(`Could not close NATS Streaming client ${clientId}: ${describeStanError(error)}`);
    });
  }

  close(): void {
    this.#closed = true;
    this.#memory.set(0);
    this.#stopListening();
    for (const client of this.#byId.values()) {
      client.timer?.cancel();
      client.settleChallenge?.(false);
    }
  }

  #challenge(client: Client): Promise<boolean> {
    const { account, platform } = this.context;
    if (this.#closed || countListeners(account.router, client.heartbeatInbox) === 0)
      return Promise.resolve(false);
    return new Promise((resolve) => {
      const timer = platform.clock.after(CHALLENGE_MS, () => client.settleChallenge?.(false));
      client.settleChallenge = (answered) => {
        timer.cancel();
        client.settleChallenge = undefined;
        resolve(answered);
      };
      this.#sendHeartbeat(client);
    });
  }

  #noteAlive(client: Client): void {
    client.missedHeartbeats = 0;
    this.#awaitHeartbeat(client);
  }

  #awaitHeartbeat(client: Client): void {
    const { platform, options } = this.context;
    client.timer?.cancel();
    client.timer = platform.clock.after(options.streamingHeartbeatIntervalMs, () => {
      client.timer = platform.clock.after(options.streamingHeartbeatTimeoutMs, () => this.#onMissed(client));
      this.#sendHeartbeat(client);
    });
  }

  #sendHeartbeat({ clientId, heartbeatInbox }: Client): void {
    sendToClient(this.context.account.router, heartbeatInbox, NO_BYTES, this.#answerPrefix + clientId);
  }

  #onMissed(client: Client): void {
    this.#awaitHeartbeat(client);
    if (++client.missedHeartbeats <= this.context.options.streamingHeartbeatsMissedMax) return;
    this.evict(client.clientId, `it missed ${client.missedHeartbeats} heartbeats`);
  }
}
