// What Holdfast adds to a consumer. It is asked for in metadata, which every official client can already set.
import { isLiteralSubject, isValidSubject } from "../../subject/syntax.js";
import type { ConsumerConfig } from "./config.js";

export const ORDER_KEY = "holdfast.order";
export const DEAD_LETTER_KEY = "holdfast.dead_letter";

export const KEY_PREFIX = "holdfast.";
const KEYS = [ORDER_KEY, DEAD_LETTER_KEY];
const ORDERS = ["stream", "subject"] as const;
const SERVER_TOKENS = ["$JS", "$JSC", "$NRG", "$SYS"];
const DEAD_LETTER_BYTES_MAX = 4096;
/** Of a user's text, as an error repeats it. */
const QUOTED_LENGTH_MAX = 100;

export type Order = (typeof ORDERS)[number];

export function orderOf({ metadata, ack_policy }: ConsumerConfig): Order | undefined {
  // One ack covers all before it, so whoever takes over has to start from the oldest that is unacknowledged.
  if (ack_policy === "flow_control" && metadata?.[ORDER_KEY] === undefined) return "stream";
  return ORDERS.find((order) => order === metadata?.[ORDER_KEY]);
}

export function deadLetterSubjectOf({ metadata }: ConsumerConfig): string | undefined {
  return metadata?.[DEAD_LETTER_KEY];
}

/** Neither a dead letter nor its return may be addressed to one of these. */
export function isServerSubject(subject: string): boolean {
  return SERVER_TOKENS.some((token) => subject.startsWith(`${token}.`));
}

/** What is wrong with the configuration's `holdfast.*` keys, if anything. */
export function extensionProblem(config: ConsumerConfig): string | undefined {
  // A key in the wrong case is a mistake too, and would otherwise quietly promise nothing.
  const unknown = Object.keys(config.metadata ?? {}).find(
    (key) => key.toLowerCase().startsWith(KEY_PREFIX) && !KEYS.includes(key),
  );
  if (unknown !== undefined)
    return `unknown metadata key ${quote(unknown)}; valid keys are ${KEYS.join(", ")}`;
  return orderProblem(config) ?? deadLetterProblem(config);
}

/** Subject order passes over messages that the other ways of delivering would never come back for. */
export function extensionUpdateProblem(before: ConsumerConfig, after: ConsumerConfig): string | undefined {
  if ((orderOf(before) === "subject") === (orderOf(after) === "subject")) return undefined;
  return `${ORDER_KEY} can not be updated to or from subject; create a new consumer`;
}

function orderProblem(config: ConsumerConfig): string | undefined {
  const value = config.metadata?.[ORDER_KEY];
  if (value === undefined) return undefined;
  switch (orderOf(config)) {
    case undefined:
      return `unknown ${ORDER_KEY} ${quote(value)}; valid values are ${ORDERS.join(", ")}`;
    case "stream":
      return config.ack_policy === "none"
        ? `${ORDER_KEY} stream requires ack policy explicit or all`
        : undefined;
    case "subject":
      if (config.ack_policy !== "explicit") return `${ORDER_KEY} subject requires ack policy explicit`;
      return config.replay_policy === "instant"
        ? undefined
        : `${ORDER_KEY} subject requires replay policy instant`;
  }
}

function deadLetterProblem(config: ConsumerConfig): string | undefined {
  const subject = deadLetterSubjectOf(config);
  if (subject === undefined) return undefined;
  if (!isValidSubject(subject) || !isLiteralSubject(subject))
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; a valid value is a subject without wildcards`;
  if (isServerSubject(subject))
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; subjects under ${SERVER_TOKENS.join(", ")} are the server's own`;
  if (Buffer.byteLength(subject) > DEAD_LETTER_BYTES_MAX)
    return `invalid ${DEAD_LETTER_KEY} ${quote(subject)}; it may be at most ${DEAD_LETTER_BYTES_MAX} bytes long`;
  return config.ack_policy === "none" ? `${DEAD_LETTER_KEY} requires ack policy explicit or all` : undefined;
}

function quote(text: string): string {
  return JSON.stringify(text.slice(0, QUOTED_LENGTH_MAX));
}
