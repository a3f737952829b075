// What a stream itself refuses, with nats-server's codes and words, since clients match on both.
import { Refusal } from "../../support/refusal.js";

const bad = (code: number, description: string): Refusal => new Refusal(400, code, description);
const storeFailed = (description: string): Refusal => new Refusal(503, 10077, description);

export const STREAM_NOT_FOUND = new Refusal(404, 10059, "stream not found");
export const CONSUMER_NOT_FOUND = new Refusal(404, 10014, "consumer not found");
export const OVERLOADED = new Refusal(429, 10167, "too many requests");
export const OUT_OF_MEMORY = new Refusal(500, 10028, "insufficient memory resources available");
export const OVER_SERVER_LIMIT = new Refusal(503, 10023, "insufficient resources");
export const DISK_FULL = storeFailed("no space left on device");
export const UNREADABLE = storeFailed(
  "messages cannot be read from the disk; see the server's log, and try again",
);
export const STILL_REMOVING = new Refusal(
  503,
  10008,
  "the stream is removing many messages; try again later",
);
export const STILL_PURGING = new Refusal(500, 10110, "the purge has not ended yet, and goes on by itself");
export const HELD = storeFailed("the stream is held for a migration");
export const SEALED = bad(10109, "invalid operation on sealed stream");
export const TOO_LARGE_FOR_STREAM = bad(10054, "message size exceeds maximum allowed");
export const TOO_LARGE_TO_STORE = storeFailed("message too large");
export const HEADERS_TOO_LARGE = bad(10097, "header size exceeds maximum allowed of 64k");
export const MAX_MESSAGES = storeFailed("maximum messages exceeded");
export const MAX_BYTES = storeFailed("maximum bytes exceeded");
export const MAX_PER_SUBJECT = storeFailed("maximum messages per subject exceeded");
export const WRONG_STREAM = bad(10060, "expected stream does not match");
export const SUBJECT_WITHOUT_SEQUENCE = bad(10193, "missing sequence for expected last sequence per subject");

export const OFFLINE = new Refusal(500, 10194, "stream is offline: a fault in the server has quarantined it");

export function offline(cause: string): Refusal {
  return new Refusal(OFFLINE.status, OFFLINE.code, `${OFFLINE.description}: ${cause}`);
}

export function wrongLastSequence(sequence: number): Refusal {
  return bad(10071, `wrong last sequence: ${sequence}`);
}

export function wrongLastId(id: string): Refusal {
  return bad(10070, `wrong last msg ID: ${id}`);
}

export function rollupFailed(description: string): Refusal {
  return new Refusal(500, 10111, description);
}

// What the publishing features refuse.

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
