// The API's errors. Clients match on the codes, and some on the descriptions, so both are nats-server's.
import type { Logger } from "../../platform/logger.js";
import { FileAccessError } from "../../store/errors.js";
import { describeBug } from "../../support/errors.js";
import { Refusal } from "../../support/refusal.js";
import { UNREADABLE } from "../machine/refusals.js";

export const BAD_REQUEST = new Refusal(400, 10003, "bad request");
export const CLUSTER_REQUIRED = new Refusal(503, 10010, "JetStream clustering support required");
export const TOO_MANY_CONSUMERS = new Refusal(400, 10026, "maximum consumers limit reached");
export const MESSAGE_NOT_FOUND = new Refusal(404, 10037, "no message found");
export const NOT_EMPTY = new Refusal(400, 10038, "expected an empty request payload");
export const NOT_ENABLED_FOR_ACCOUNT = new Refusal(503, 10039, "JetStream not enabled for account");
export const STREAM_MISMATCH = new Refusal(400, 10056, "stream name in subject does not match request");
export const NOT_CLUSTERED = new Refusal(500, 10074, "replicas > 1 not supported in non-clustered mode");
export const NEGATIVE_REPLICAS = new Refusal(400, 10133, "replicas count cannot be negative");
export const REQUEST_FAILED = new Refusal(500, 10051, "internal error; see the server's log");

/**
 * Never sent. Applications create their streams and consumers at every start, and `decide` gives this when
 * one is there as asked, so that the request succeeds without a write.
 */
export const UNCHANGED = new Refusal(304, 0, "unchanged");

/** Never sent to a client. The node did nothing, so even a change may be tried again. */
export const NOT_LEADER = new Refusal(500, 10009, "JetStream cluster can not handle request");

/** The answer to a request whose handler threw. */
export function refusalFor(error: unknown, logger: Logger, request: string): Refusal {
  // The store has said so in the log, once for all the requests that meet it.
  if (error instanceof FileAccessError) return UNREADABLE;
  logger.error(`${request} failed: ${describeBug(error)}`);
  return REQUEST_FAILED;
}

export function invalidJson(cause: string): Refusal {
  return new Refusal(400, 10025, `invalid JSON: ${cause}`);
}

export function invalidConfig(cause: string): Refusal {
  return new Refusal(500, 10052, cause);
}

export function consumerFailure(cause: string): Refusal {
  return new Refusal(500, 10012, cause);
}

/** For a problem with a consumer's `holdfast.*` metadata, if there is one. */
export function extensionRefusal(problem: string | undefined): Refusal | undefined {
  return problem === undefined ? undefined : consumerFailure(problem);
}

/** In pedantic mode, a value that the server would otherwise have corrected. */
export function pedanticFailure(cause: string): Refusal {
  return new Refusal(400, 10157, `pedantic mode: ${cause}`);
}

/** A condition that must not hold, and the answer when it does. */
export type Rule<Facts extends unknown[]> = readonly [broken: (...facts: Facts) => boolean, refusal: Refusal];

export function firstBroken<Facts extends unknown[]>(
  rules: readonly Rule<Facts>[],
  ...facts: Facts
): Refusal | undefined {
  return rules.find(([broken]) => broken(...facts))?.[1];
}
