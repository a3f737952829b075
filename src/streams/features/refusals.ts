// What the publishing features refuse, with nats-server's codes and words.
import { Refusal } from "../../support/refusal.js";

const bad = (code: number, description: string): Refusal => new Refusal(400, code, description);

export const LEVEL_TOO_LOW = new Refusal(412, 10185, "JetStream minimum api level required");

export const TTL_INVALID = bad(10165, "invalid per-message TTL");
export const TTL_DISABLED = bad(10166, "per-message TTL is disabled");

export const COUNTERS_DISABLED = bad(10168, "message counters is disabled");
export const INCREMENT_MISSING = bad(10169, "message counter increment is missing");
export const INCREMENT_WITH_PAYLOAD = bad(10170, "message counter has payload");
export const INCREMENT_INVALID = bad(10171, "message counter increment is invalid");
export const COUNTER_BROKEN = bad(10172, "message counter is broken");

export const EXPECTATION_WITHIN_BATCH = bad(10164, "wrong last sequence");
export const ATOMIC_DISABLED = bad(10174, "atomic publish is disabled");
export const ATOMIC_SEQUENCE_MISSING = bad(10175, "atomic publish sequence is missing");
export const ATOMIC_INCOMPLETE = bad(10176, "atomic publish batch is incomplete");
export const ATOMIC_LAST_ID = bad(10177, "atomic publish unsupported header used: Nats-Expected-Last-Msg-Id");
export const ATOMIC_ID_INVALID = bad(10179, "atomic publish batch ID is invalid");
export const ATOMIC_COMMIT_INVALID = bad(10200, "atomic publish batch commit is invalid");
export const ATOMIC_DUPLICATE = bad(10201, "atomic publish batch contains duplicate message id");
export const ATOMIC_TOO_MANY = new Refusal(429, 10210, "atomic publish too many inflight");

export function atomicTooLarge(limit: string): Refusal {
  return bad(10199, `atomic publish batch is too large: ${limit}`);
}

export const FAST_DISABLED = bad(10205, "batch publish is disabled");
export const FAST_PATTERN_INVALID = bad(10206, "batch publish pattern is invalid");
export const FAST_ID_INVALID = bad(10207, "batch publish ID is invalid");
export const FAST_ID_UNKNOWN = bad(10208, "batch publish ID unknown");
export const FAST_TOO_MANY = new Refusal(429, 10211, "batch publish too many inflight");

export const SCHEDULES_DISABLED = bad(10188, "message schedules is disabled");
export const SCHEDULE_PATTERN_INVALID = bad(10189, "message schedules pattern is invalid");
export const SCHEDULE_TARGET_INVALID = bad(10190, "message schedules target is invalid");
export const SCHEDULE_TTL_INVALID = bad(10191, "message schedules invalid per-message TTL");
export const SCHEDULE_ROLLUP_INVALID = bad(10192, "message schedules invalid rollup");
export const SCHEDULE_SOURCE_INVALID = bad(10203, "message schedules source is invalid");
export const SCHEDULER_INVALID = bad(10212, "message schedules invalid scheduler");
export const SCHEDULE_ZONE_INVALID = bad(10223, "message schedules time zone is invalid");
