// The body of a request for a consumer's next messages: nothing, a number, or JSON.
import { z } from "zod";
import type { Router } from "../../routing/router.js";
import { formatGoDuration } from "../../support/go-duration.js";
import { parseJson } from "../../support/json.js";
import { nanosecondsToMs } from "../../support/time.js";
import type { ConsumerConfig } from "../machine/config.js";
import { sendStatus, type Status, unfilled } from "./status.js";

export interface PullRequest {
  readonly batch: number;
  /** These three are `Infinity` when the request sets none. */
  readonly bytesMax: number;
  readonly expiresMs: number;
  readonly heartbeatMs: number;
  readonly noWait: boolean;
  /** These five are empty or 0 when the request sets none, or the consumer's priority policy has no use for them. */
  readonly group: string;
  readonly pinId: string;
  readonly pendingMin: number;
  readonly ackPendingMin: number;
  readonly priority: number;
}

type PullLimits = Pick<
  ConsumerConfig,
  "max_batch" | "max_expires" | "max_bytes" | "priority_policy" | "priority_groups"
>;

/** The names of the stream and the consumer follow. */
export const PULL_PREFIX = "$JS.API.CONSUMER.MSG.NEXT.";

const REQUEST_LENGTH_MAX = 4096;
const PRIORITY_MAX = 9;

// Clients send the largest 64-bit integer for "no limit", so this cannot insist on safe integers. The
// durations only ever set timers: nothing stores or echoes them, and a double is exact up to 104 days.
const integer = z.number().refine(Number.isInteger, "expected an integer").nullish();

const schema = z.object({
  batch: integer,
  max_bytes: integer,
  expires: integer,
  idle_heartbeat: integer,
  no_wait: z.boolean().nullish(),
  group: z.string().nullish(),
  id: z.string().nullish(),
  min_pending: integer,
  min_ack_pending: integer,
  priority: integer,
  failover: z.unknown().optional(),
});

type Fields = z.infer<typeof schema>;

/**
 * Gives the status that refuses the request, if it is malformed or asks more than the consumer allows. With
 * `trimsRefills`, a pull that has heartbeats, as a client's top-up does, is cut down to size instead.
 */
export function parsePullRequest(
  body: string,
  config: PullLimits,
  trimsRefills = false,
): PullRequest | Status {
  const text = body.trim();
  const fields = parseFields(text);
  if (typeof fields === "string") return badRequest(fields);
  const heartbeat = fields.idle_heartbeat ?? 0;
  if (heartbeat > 0 && heartbeat * 2 > (fields.expires ?? 0)) return badRequest("heartbeat value too large");
  if (trimsRefills && heartbeat > 0) {
    fields.batch &&= Math.min(fields.batch, config.max_batch ?? Infinity);
    fields.max_bytes &&= Math.min(fields.max_bytes, config.max_bytes ?? Infinity);
  }
  // A bare number cannot name a group, and is taken to be of the consumer's first.
  const priorityRefusal = text.startsWith("{") ? checkPriority(fields, config) : undefined;
  return checkLimits(fields, config) ?? priorityRefusal ?? toRequest(fields, config);
}

/** For a node that does not know the consumer; undefined if the request is malformed. */
export function glanceAtPullRequest(body: string): PullRequest | undefined {
  const fields = parseFields(body.trim());
  return typeof fields === "string" ? undefined : toRequest(fields, {});
}

/** Gives what is wrong in words of our own: they go into a header line, where the client's text must not. */
function parseFields(text: string): Fields | string {
  if (text.length > REQUEST_LENGTH_MAX) return `request is longer than ${REQUEST_LENGTH_MAX} characters`;
  if (!text.startsWith("{")) return /^[+-]?\d{1,19}$/.test(text) ? { batch: Number(text) } : {};
  try {
    const parsed = schema.safeParse(parseJson(text));
    return parsed.success ? parsed.data : `invalid value for ${String(parsed.error.issues[0]?.path[0])}`;
  } catch {
    return "invalid JSON";
  }
}

/** The largest int64 is rounded up in a pull and down in a limit, so the two are compared below that. */
function exceeds(asked: number | null | undefined, limit: number | bigint): boolean {
  return Math.min(asked ?? 0, 2 ** 62) > limit;
}

function checkLimits(fields: Fields, config: PullLimits): Status | undefined {
  const { max_batch = 0, max_expires = 0n, max_bytes = 0 } = config;
  if (max_batch > 0 && exceeds(fields.batch, max_batch))
    return `409 Exceeded MaxRequestBatch of ${max_batch}`;
  if (max_expires > 0n && exceeds(fields.expires, max_expires)) {
    return `409 Exceeded MaxRequestExpires of ${formatGoDuration(max_expires)}`;
  }
  if (max_bytes > 0 && exceeds(fields.max_bytes, max_bytes)) {
    return `409 Exceeded MaxRequestMaxBytes of ${max_bytes}`;
  }
  return undefined;
}

function checkPriority(
  fields: Fields,
  { priority_policy: policy, priority_groups }: PullLimits,
): Status | undefined {
  if ((fields.min_pending || fields.min_ack_pending) && policy !== "overflow")
    return badRequest("Not a Overflow Priority consumer");
  if (fields.id && policy !== "pinned_client") return badRequest("Not a Pinned Client Priority consumer");
  const priority = fields.priority ?? 0;
  if (priority < 0 || priority > PRIORITY_MAX) return badRequest("Priority must be between 0 and 9");
  if (priority_groups === undefined) return undefined;
  if (!fields.group) return badRequest("Priority Group missing");
  if (!priority_groups.includes(fields.group)) return badRequest("Invalid Priority Group");
  return fields.failover ? badRequest("failover is not supported by this server") : undefined;
}

function toRequest(fields: Fields, config: PullLimits): PullRequest {
  const { batch, max_bytes, expires, idle_heartbeat, no_wait } = fields;
  return {
    batch: Math.min(Math.max(batch ?? 1, 1), Number.MAX_SAFE_INTEGER),
    bytesMax: max_bytes && max_bytes > 0 ? Math.min(max_bytes, Number.MAX_SAFE_INTEGER) : Infinity,
    expiresMs: expires ? nanosecondsToMs(BigInt(expires)) : Infinity,
    heartbeatMs: idle_heartbeat && idle_heartbeat > 0 ? nanosecondsToMs(BigInt(idle_heartbeat)) : Infinity,
    noWait: no_wait ?? false,
    group: fields.group ?? "",
    pinId: fields.id ?? "",
    pendingMin: Math.max(fields.min_pending ?? 0, 0),
    ackPendingMin: Math.max(fields.min_ack_pending ?? 0, 0),
    priority: config.priority_policy === "prioritized" ? (fields.priority ?? 0) : 0,
  };
}

function badRequest(problem: string): Status {
  return `400 Bad Request - ${problem}`;
}

export function sendLeadershipChange(
  router: Router,
  inbox: string,
  request: PullRequest,
  messagesLeft: number,
  bytesLeft: number,
): void {
  sendStatus(router, inbox, unfilled("409 Leadership Change", messagesLeft, bytesLeft));
  // After any 409, nats.js waits to miss two heartbeats, by default for 30 s. A timeout makes it pull at once.
  if (request.heartbeatMs !== Infinity) sendStatus(router, inbox, unfilled("408 Request Timeout", 0, 0));
}
