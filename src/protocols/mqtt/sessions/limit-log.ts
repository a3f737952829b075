import type { Clock } from "../../../platform/clock.js";
import type { Logger } from "../../../platform/logger.js";
import type { LimitName } from "./sessions.js";
import type { Session } from "./machine/rows.js";

const QUIET_MS = 10_000;
const CLIENT_IDS_SHOWN_MAX = 20;

const CONSEQUENCES: Record<LimitName, string> = {
  sessions: "is refused, since the account has as many sessions as it may",
  subscriptions: "is refused a subscription, since it has as many as it may",
  queue: "met a full queue, so a message was dropped from it or refused",
  retained: "cannot retain a message, since the account retains as much as it may",
  storage: "is refused, since there is no room to store what it asks",
  stream:
    "sent what its stream can never take, so the publish was refused or the will left out of the stream",
};

/** Counts every time that a limit is reached, and says so in the log without flooding it. */
export class LimitLog {
  readonly counts: Record<LimitName, number> = {
    sessions: 0,
    subscriptions: 0,
    queue: 0,
    retained: 0,
    storage: 0,
    stream: 0,
  };
  evictedSessions = 0;
  readonly #loggedAtMs = new Map<LimitName, number>();

  constructor(
    private readonly clock: Clock,
    private readonly logger: Logger,
  ) {}

  /** For what is logged elsewhere. */
  count(limit: LimitName): void {
    this.counts[limit]++;
  }

  note(limit: LimitName, account: string, clientId: string): void {
    const count = ++this.counts[limit];
    const nowMs = this.clock.monotonicMs();
    if (nowMs - (this.#loggedAtMs.get(limit) ?? -Infinity) < QUIET_MS) return;
    this.#loggedAtMs.set(limit, nowMs);
    const client = `MQTT client ${JSON.stringify(clientId)} in account '${account}'`;
    this.logger.warn(`${client} ${CONSEQUENCES[limit]} (limit '${limit}', ${count} so far)`);
  }

  /** Each is logged, since it gives up messages that were acknowledged. */
  noteEviction(account: string, sessions: readonly Session[], shortage: string): void {
    this.evictedSessions += sessions.length;
    const shown = sessions.slice(0, CLIENT_IDS_SHOWN_MAX).map(({ clientId }) => JSON.stringify(clientId));
    const others = sessions.length > shown.length ? ` and ${sessions.length - shown.length} more` : "";
    const count = sessions.reduce((sum, { queue, flights }) => sum + queue.length + flights.size, 0);
    const isAnyConnected = sessions.some(({ presence }) => presence !== undefined);
    const which = isAnyConnected ? "that acknowledge nothing" : "absent longest";
    this.logger.warn(
      `Room is short in ${shortage}, so the MQTT sessions ${which} in account '${account}' are ended, ` +
        `with ${count} messages queued: ${shown.join(", ")}${others}`,
    );
  }
}
