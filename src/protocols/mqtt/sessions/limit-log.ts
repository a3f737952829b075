import type { Clock } from "../../../platform/clock.js";
import type { Logger } from "../../../platform/logger.js";
import type { EvictionEffect } from "./machine/state.js";
import type { LimitName } from "./sessions.js";

const QUIET_MS = 10_000;
const CLIENT_IDS_SHOWN_MAX = 20;

const CONSEQUENCES: Record<LimitName, string> = {
  sessions: "is refused, since the account has as many sessions as it may",
  subscriptions: "is refused a subscription, since it has as many as it may",
  queue: "met a full queue, so a message was dropped from it or refused",
  retained: "cannot retain a message, since the account retains as much as it may",
  memory:
    "is refused, since MQTT's sessions, queues and retained messages take as much of the server's memory as they may",
  storage: "is refused, since the store is full or overloaded",
  stream:
    "sent what its stream can never take, so the publish was refused or the will left out of the stream",
};

/** Counts every time that a limit is reached, and says so in the log without flooding it. */
export class LimitLog {
  readonly counts = {
    sessions: 0,
    subscriptions: 0,
    queue: 0,
    retained: 0,
    memory: 0,
    storage: 0,
    stream: 0,
  };
  evictedSessions = 0;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #loggedAtMs = new Map<LimitName, number>();

  constructor(clock: Clock, logger: Logger) {
    this.#clock = clock;
    this.#logger = logger;
  }

  note(limit: LimitName, account: string, clientId: string): void {
    const count = ++this.counts[limit];
    const nowMs = this.#clock.monotonicMs();
    if (nowMs - (this.#loggedAtMs.get(limit) ?? -Infinity) < QUIET_MS) return;
    this.#loggedAtMs.set(limit, nowMs);
    const client = `MQTT client ${JSON.stringify(clientId)} in account '${account}'`;
    this.#logger.warn(`${client} ${CONSEQUENCES[limit]} (limit '${limit}', ${count} so far)`);
  }

  /** Each is logged, since it gives up messages that were acknowledged. */
  noteEviction(account: string, eviction: EvictionEffect): void {
    this.evictedSessions += eviction.clientIds.length;
    this.#logger.warn(describeEviction(account, eviction));
  }
}

export function describeEviction(account: string, eviction: EvictionEffect): string {
  const { clientIds, messageCount, wasAnyConnected, shortage } = eviction;
  const shown = clientIds.slice(0, CLIENT_IDS_SHOWN_MAX).map((clientId) => JSON.stringify(clientId));
  const others = clientIds.length > shown.length ? ` and ${clientIds.length - shown.length} more` : "";
  const which = wasAnyConnected ? "that acknowledge nothing" : "absent longest";
  return (
    `Space is short in ${shortage}, so the MQTT sessions ${which} in account '${account}' are ended, ` +
    `with ${messageCount} messages queued: ${shown.join(", ")}${others}`
  );
}
