import type { ResponseRules } from "../config/access.js";
import type { Clock } from "../platform/clock.js";
import type { Platform } from "../platform/platform.js";
import type { Identity } from "./identity.js";
import type { Permissions } from "./permissions.js";

/** Of one connection. The rest are logged as details, so that a client in a loop cannot fill the log. */
const VIOLATIONS_WARNED_MAX = 10;

type RightsPlatform = Pick<Platform, "clock" | "budget">;

export type ViolationLog = (level: "debug" | "warn", text: string) => void;

/** What one connection of a restricted user may do: the user's permissions, and the replies that it owes. */
export class Rights {
  readonly #platform: RightsPlatform;
  readonly #log: ViolationLog;
  #grants: ReplyGrants | undefined;
  #violations = 0;

  private constructor(
    readonly identity: Identity,
    platform: RightsPlatform,
    log: ViolationLog,
    grants: ReplyGrants | undefined,
  ) {
    this.#platform = platform;
    this.#log = log;
    this.#grants = grants;
  }

  /** Undefined for a user who may do everything. Requests that were in hand `before` may still be answered. */
  static of(
    identity: Identity,
    platform: RightsPlatform,
    log: ViolationLog,
    before?: Rights,
  ): Rights | undefined {
    const { restrictsPublishing, restrictsSubscribing, responses } = identity.permissions;
    if (!restrictsPublishing && !restrictsSubscribing) return undefined;
    return new Rights(identity, platform, log, responses && before && before.#grants);
  }

  get permissions(): Permissions {
    return this.identity.permissions;
  }

  /** To be told of each request that the connection is sent, and of the user who made it if that is known. */
  noteRequest(reply: string, requester: string | undefined): void {
    const { permissions } = this;
    if (permissions.responses === undefined || permissions.mayPublish(reply)) return;
    const scope = requester === this.identity.user ? "requester" : "anyone";
    (this.#grants ??= new ReplyGrants(this.#platform)).add(reply, scope, permissions.responses);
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
/** Nor do one connection's take more than one part in this many of the budget. */
const GRANTS_BUDGET_DIVISOR = 64;
const GRANT_OVERHEAD_BYTES = 128;
/** With fewer than this, expired grants are not worth looking for. */
const GRANTS_SWEPT_MIN = 64;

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
  readonly #bytesMax: number;
  #bytes = 0;
  #sweepCount = GRANTS_SWEPT_MIN;

  constructor({ clock, budget }: RightsPlatform) {
    this.#bytesMax = budget.share(GRANTS_BUDGET_DIVISOR);
    this.#clock = clock;
  }

  add(reply: string, scope: GrantScope, { messagesMax, expiresMs }: ResponseRules): void {
    const nowMs = this.#clock.monotonicMs();
    this.#delete(reply);
    if (this.#grants.size >= this.#sweepCount || this.#bytes > this.#bytesMax) this.#prune(nowMs);
    this.#bytes += GRANT_OVERHEAD_BYTES + reply.length;
    this.#grants.set(reply, { scope, messagesLeft: messagesMax, expiresAtMs: nowMs + expiresMs });
  }

  /** Uses up one message of a grant. Undefined if there is none. */
  take(subject: string): GrantScope | undefined {
    const grant = this.#grants.get(subject);
    if (grant === undefined) return undefined;
    const isLive = this.#clock.monotonicMs() <= grant.expiresAtMs;
    if (!isLive || --grant.messagesLeft === 0) this.#delete(subject);
    return isLive ? grant.scope : undefined;
  }

  /** Many at once, since finding a Map's first entry gets slower with each that was deleted before it. */
  #prune(nowMs: number): void {
    for (const [reply, { expiresAtMs }] of this.#grants) {
      const fullness = Math.max(this.#grants.size / REPLY_GRANTS_MAX, this.#bytes / this.#bytesMax);
      if (expiresAtMs >= nowMs && fullness <= 7 / 8) break;
      this.#delete(reply);
    }
    this.#sweepCount = Math.min(Math.max(GRANTS_SWEPT_MIN, 2 * this.#grants.size), REPLY_GRANTS_MAX);
  }

  #delete(reply: string): void {
    if (this.#grants.delete(reply)) this.#bytes -= GRANT_OVERHEAD_BYTES + reply.length;
  }
}
