import type { ResponseRules } from "../config/access.js";
import type { Clock } from "../platform/clock.js";

/** Of one connection. One more takes the place of the oldest. */
export const REPLY_GRANTS_MAX = 65_536;

/** Who may hear a response. A user who asked itself chose the reply subject, so only its own connections may. */
export type GrantScope = "anyone" | "requester";

interface Grant {
  readonly scope: GrantScope;
  messagesLeft: number;
  readonly expiresAtMs: number;
}

/** The reply subjects that `allow_responses` has opened to one connection. */
export class ReplyGrants {
  /** Oldest first. */
  readonly #grants = new Map<string, Grant>();

  constructor(private readonly clock: Clock) {}

  add(reply: string, scope: GrantScope, { messagesMax, expiresMs }: ResponseRules): void {
    const nowMs = this.clock.monotonicMs();
    this.#grants.delete(reply);
    this.#grants.set(reply, { scope, messagesLeft: messagesMax, expiresAtMs: nowMs + expiresMs });
    if (this.#grants.size > REPLY_GRANTS_MAX) this.#prune(nowMs);
  }

  /** Uses up one message of a grant. Undefined if there is none. */
  take(subject: string): GrantScope | undefined {
    const grant = this.#grants.get(subject);
    if (grant === undefined) return undefined;
    const isLive = this.clock.monotonicMs() <= grant.expiresAtMs;
    if (!isLive || --grant.messagesLeft === 0) this.#grants.delete(subject);
    return isLive ? grant.scope : undefined;
  }

  /** Many at once, since finding a Map's first entry gets slower with each that was deleted before it. */
  #prune(nowMs: number): void {
    for (const [reply, { expiresAtMs }] of this.#grants) {
      if (expiresAtMs >= nowMs && this.#grants.size <= (REPLY_GRANTS_MAX * 7) / 8) return;
      this.#grants.delete(reply);
    }
  }
}
