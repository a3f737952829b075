import type { ResponseRules } from "../config/access.js";
import type { Clock } from "../platform/clock.js";
import type { Identity } from "./identity.js";
import type { Permissions } from "./permissions.js";

/** Of one connection. The rest are logged as details, so that a client in a loop cannot fill the log. */
const VIOLATIONS_WARNED_MAX = 10;

export type ViolationLog = (level: "debug" | "warn", text: string) => void;

/** What one connection of a restricted user may do: the user's permissions, and the replies that it owes. */
export class Rights {
  readonly #clock: Clock;
  readonly #log: ViolationLog;
  #grants: ReplyGrants | undefined;
  #violations = 0;

  private constructor(
    readonly identity: Identity,
    clock: Clock,
    log: ViolationLog,
    grants: ReplyGrants | undefined,
  ) {
    this.#clock = clock;
    this.#log = log;
    this.#grants = grants;
  }

  /** Undefined for a user who may do everything. Requests that were in hand `before` may still be answered. */
  static of(identity: Identity, clock: Clock, log: ViolationLog, before?: Rights): Rights | undefined {
    const { restrictsPublishing, restrictsSubscribing, responses } = identity.permissions;
    if (!restrictsPublishing && !restrictsSubscribing) return undefined;
    return new Rights(identity, clock, log, responses && before && before.#grants);
  }

  get permissions(): Permissions {
    return this.identity.permissions;
  }

  /** To be told of each request that the connection is sent, and of the user who made it if that is known. */
  noteRequest(reply: string, requester: string | undefined): void {
    const { permissions } = this;
    if (permissions.responses === undefined || permissions.mayPublish(reply)) return;
    const scope = requester === this.identity.user ? "requester" : "anyone";
    (this.#grants ??= new ReplyGrants(this.#clock)).add(reply, scope, permissions.responses);
  }

  /** For a subject that the permissions close. It uses up one of the responses that a request allowed. */
  takeGrant(subject: string): GrantScope | undefined {
    return this.#grants?.take(subject);
  }

  noteViolation(text: string): void {
    const level = ++this.#violations <= VIOLATIONS_WARNED_MAX ? "warn" : "debug";
    this.#log(level, `${text}, by the user ${JSON.stringify(this.identity.user)}`);
  }
}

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
  readonly #clock: Clock;
  /** Oldest first. */
  readonly #grants = new Map<string, Grant>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(reply: string, scope: GrantScope, { messagesMax, expiresMs }: ResponseRules): void {
    const nowMs = this.#clock.monotonicMs();
    this.#grants.delete(reply);
    this.#grants.set(reply, { scope, messagesLeft: messagesMax, expiresAtMs: nowMs + expiresMs });
    if (this.#grants.size > REPLY_GRANTS_MAX) this.#prune(nowMs);
  }

  /** Uses up one message of a grant. Undefined if there is none. */
  take(subject: string): GrantScope | undefined {
    const grant = this.#grants.get(subject);
    if (grant === undefined) return undefined;
    const isLive = this.#clock.monotonicMs() <= grant.expiresAtMs;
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
