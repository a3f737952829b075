// The body of a request for a consumer's next messages: nothing, a number, or JSON.
import { z } from "zod";
import type { ConsumerConfig } from "../../stream/config.js";
import { nanosecondsToMs } from "../../support/time.js";
import { formatGoDuration } from "./go-duration.js";
import type { Status } from "./status.js";

export interface PullRequest {
  readonly batch: number;
  /** These three are `Infinity` when the request sets none. */
  readonly bytesMax: number;
  readonly expiresMs: number;
  readonly heartbeatMs: number;
  readonly noWait: boolean;
}

type PullLimits = Pick<ConsumerConfig, "max_batch" | "max_expires" | "max_bytes">;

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
});

type Fields = z.infer<typeof schema>;

/** Gives the status that refuses the request, if it is malformed or asks more than the consumer allows. */
export function parsePullRequest(body: string, config: PullLimits): PullRequest | Status {
  const fields = parseFields(body.trim());
  if (typeof fields === "string") return badRequest(fields);
  const heartbeat = fields.idle_heartbeat ?? 0;
  if (heartbeat > 0 && heartbeat * 2 > (fields.expires ?? 0)) return badRequest("heartbeat value too large");
  return checkLimits(fields, config) ?? checkPriority(fields) ?? toRequest(fields);
}

/** Gives what is wrong in words of our own: they go into a header line, where the client's text must not. */
function parseFields(text: string): Fields | string {
  if (text.length > REQUEST_LENGTH_MAX) return `request is longer than ${REQUEST_LENGTH_MAX} characters`;
  if (!text.startsWith("{")) return /^[+-]?\d{1,19}$/.test(text) ? { batch: Number(text) } : {};
  try {
    const parsed = schema.safeParse(JSON.parse(text));
    return parsed.success ? parsed.data : `invalid value for ${String(parsed.error.issues[0]?.path[0])}`;
  } catch {
    return "invalid JSON";
  }
}

function checkLimits(fields: Fields, config: PullLimits): Status | undefined {
  const { max_batch = 0, max_expires = 0n, max_bytes = 0 } = config;
  if (max_batch > 0 && (fields.batch ?? 0) > max_batch) return `409 Exceeded MaxRequestBatch of ${max_batch}`;
  if (max_expires > 0n && (fields.expires ?? 0) > max_expires) {
    return `409 Exceeded MaxRequestExpires of ${formatGoDuration(max_expires)}`;
  }
  if (max_bytes > 0 && (fields.max_bytes ?? 0) > max_bytes) {
    return `409 Exceeded MaxRequestMaxBytes of ${max_bytes}`;
  }
  return undefined;
}

/** No consumer has priority groups, so what only a priority policy could honour is refused. */
function checkPriority(fields: Fields): Status | undefined {
  if (fields.min_pending || fields.min_ack_pending) return badRequest("Not a Overflow Priority consumer");
  if (fields.id) return badRequest("Not a Pinned Client Priority consumer");
  const priority = fields.priority ?? 0;
  if (priority < 0 || priority > PRIORITY_MAX) return badRequest("Priority must be between 0 and 9");
  return undefined;
}

function toRequest({ batch, max_bytes, expires, idle_heartbeat, no_wait }: Fields): PullRequest {
  return {
    batch: Math.min(Math.max(batch ?? 1, 1), Number.MAX_SAFE_INTEGER),
    bytesMax: max_bytes && max_bytes > 0 ? Math.min(max_bytes, Number.MAX_SAFE_INTEGER) : Infinity,
    expiresMs: expires ? nanosecondsToMs(BigInt(expires)) : Infinity,
    heartbeatMs: idle_heartbeat && idle_heartbeat > 0 ? nanosecondsToMs(BigInt(idle_heartbeat)) : Infinity,
    noWait: no_wait ?? false,
  };
}

function badRequest(problem: string): Status {
  return `400 Bad Request - ${problem}`;
}
