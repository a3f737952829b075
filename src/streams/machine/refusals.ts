// What a stream itself refuses, with nats-server's codes and words, since clients match on both.
import { Refusal } from "../../support/refusal.js";

const storeFailed = (description: string): Refusal => new Refusal(503, 10077, description);

export const STREAM_NOT_FOUND = new Refusal(404, 10059, "stream not found");
export const CONSUMER_NOT_FOUND = new Refusal(404, 10014, "consumer not found");
export const OVERLOADED = new Refusal(429, 10167, "too many requests");
export const OVER_SERVER_LIMIT = new Refusal(503, 10023, "insufficient resources");
export const DISK_FULL = storeFailed("no space left on device");
export const UNREADABLE = storeFailed(
  "messages cannot be read from the disk; see the server's log, and try again",
);
export const HELD = storeFailed("the stream is held for a migration");
export const SEALED = new Refusal(400, 10109, "invalid operation on sealed stream");
export const TOO_LARGE_FOR_STREAM = new Refusal(400, 10054, "message size exceeds maximum allowed");
export const TOO_LARGE_TO_STORE = storeFailed("message too large");
export const HEADERS_TOO_LARGE = new Refusal(400, 10097, "header size exceeds maximum allowed of 64k");
export const MAX_MESSAGES = storeFailed("maximum messages exceeded");
export const MAX_BYTES = storeFailed("maximum bytes exceeded");
export const MAX_PER_SUBJECT = storeFailed("maximum messages per subject exceeded");
export const WRONG_STREAM = new Refusal(400, 10060, "expected stream does not match");
export const SUBJECT_WITHOUT_SEQUENCE = new Refusal(
  400,
  10193,
  "missing sequence for expected last sequence per subject",
);

export function wrongLastSequence(sequence: number): Refusal {
  return new Refusal(400, 10071, `wrong last sequence: ${sequence}`);
}

export function wrongLastId(id: string): Refusal {
  return new Refusal(400, 10070, `wrong last msg ID: ${id}`);
}

export function rollupFailed(description: string): Refusal {
  return new Refusal(500, 10111, description);
}
