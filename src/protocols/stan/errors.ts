import { describeBug } from "../../support/errors.js";

// Applications match on these words, so they are nats-streaming-server's wherever it has any.

export const INVALID_CONNECT = "stan: invalid connection request";
export const INVALID_CLIENT_ID =
  "stan: invalid clientID: only alphanumeric and `-` or `_` characters allowed";
export const CLIENT_ID_TAKEN = "stan: clientID already registered";
export const CLIENT_ID_MISSING = "stan: clientID missing";
export const UNKNOWN_CLIENT = "stan: unknown clientID";
export const CLIENT_REPLACED = "client has been replaced or is no longer registered";
export const INVALID_CLOSE = "stan: invalid close request";
export const INVALID_PUBLISH = "stan: invalid publish request";
export const INVALID_SUBSCRIBE = "stan: invalid subscription request";
export const INVALID_UNSUBSCRIBE = "stan: invalid unsubscribe request";
export const INVALID_SUBSCRIPTION = "stan: invalid subscription";
export const INVALID_CHANNEL = "stan: invalid subject";
export const INVALID_START = "stan: invalid start position";
export const INVALID_ACK_WAIT = "stan: invalid ack wait time, should be >= 1s";
export const INVALID_IN_FLIGHT = "stan: invalid MaxInflight, should be >= 1";
export const INVALID_DURABLE =
  "stan: durable name of a durable queue subscriber can't contain the character ':'";
export const DUPLICATE_DURABLE = "stan: duplicate durable registration";
export const TOO_MANY_CHANNELS = "too many channels";
export const TOO_MANY_SUBSCRIPTIONS = "too many subscriptions per channel";

export const TOO_MANY_CLIENTS = "stan: too many clients";
export const TOO_MANY_REQUESTS = "stan: too many requests";
export const NAME_TOO_LONG = "stan: durable or queue name is too long";
export const STORE_UNAVAILABLE = "stan: store temporarily unavailable";
export const SERVER_ERROR = "stan: internal error; see the server's log";

/** A request that was not carried out. Its message is for the client. */
export class StreamingError extends Error {
  override readonly name = "StreamingError";

  constructor(
    message: string,
    /** JetStream's `err_code`, if the refusal was its. */
    readonly code = 0,
  ) {
    super(message);
  }
}

/** Of a stream, of a consumer, and of a consumer that was to be updated. */
const NOT_FOUND_CODES = [10059, 10014, 10149];

export function isNotFound(error: unknown): boolean {
  return error instanceof StreamingError && NOT_FOUND_CODES.includes(error.code);
}

export function ignoreNotFound(error: unknown): undefined {
  if (!isNotFound(error)) throw error;
}

/** For the log. Anything but a refusal is a bug, whose stack matters. */
export function describeStanError(error: unknown): string {
  return error instanceof StreamingError ? error.message : describeBug(error);
}
