// What the configurations of streams and of consumers have in common: bounds, metadata, and how two are compared.
import { isDeepStrictEqual } from "node:util";
import { isValidSubject, tokenCount } from "../../subject/syntax.js";
import { ANNOUNCED_VERSION, API_LEVEL } from "../../support/reference.js";
import { ZERO_TIME_NANOSECONDS } from "../../support/time.js";

export const NAME_BYTES_MAX = 255;
export const DESCRIPTION_BYTES_MAX = 4096;
export const METADATA_BYTES_MAX = 128 * 1024;
/** A stream's subjects, or a consumer's filters. */
export const SUBJECTS_MAX = 10_000;

/** As many as fit a control line of the default length. Each costs a node of a trie, on every server. */
const SUBJECT_TOKENS_MAX = 2048;
/** In all of them together. They are put in a trie to be checked, before the budget is asked. */
export const TOKENS_MAX = 100_000;

/** For a subject or filter that a configuration keeps. */
export function isKeepableSubject(subject: string): boolean {
  return isValidSubject(subject) && tokenCount(subject) <= SUBJECT_TOKENS_MAX;
}

/** One that is too long by itself is left to be refused as invalid. */
export function hasTooManyTokens(subjects: readonly string[]): boolean {
  return subjects.reduce((sum, each) => sum + Math.min(tokenCount(each), SUBJECT_TOKENS_MAX), 0) > TOKENS_MAX;
}

/** Whether it can be one token of a subject, and a name on any nats-server that a client also talks to. */
export function isValidName(name: string): boolean {
  return /^[^\s.*>/\\\p{Cc}]+$/u.test(name);
}

export function hasPathSeparator(name: string): boolean {
  return /[/\\]/.test(name);
}

export function exceeds(value: string, bytesMax: number): boolean {
  return Buffer.byteLength(value) > bytesMax;
}

// The `_nats.*` keys of metadata. They describe the server that answers, so they are added to each response
// and never stored.

type Metadata = Readonly<Record<string, string>>;

const SERVER_KEYS = new Set(["_nats.level", "_nats.req.level", "_nats.ver"]);

/** Clients send back the metadata they were given, server's keys and all. */
export function storedMetadata(requested: Metadata): Metadata | undefined {
  const entries = Object.entries(requested).filter(([key]) => !SERVER_KEYS.has(key));
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** `requiredLevel` is the lowest API level that has every feature the configuration uses. */
export function shownMetadata(stored: Metadata | undefined, requiredLevel: number): Metadata {
  return {
    "_nats.level": String(API_LEVEL),
    "_nats.req.level": String(requiredLevel),
    "_nats.ver": ANNOUNCED_VERSION,
    ...stored,
  };
}

export function isMetadataTooLarge(metadata: Metadata): boolean {
  return exceeds(Object.entries(metadata).flat().join(""), METADATA_BYTES_MAX);
}

/** Drops the fields that are undefined, so that a configuration equals its own stored copy. */
export function compact<Fields extends object>(fields: Fields): Fields {
  const copy = { ...fields };
  for (const key in copy) if (copy[key] === undefined) delete copy[key];
  return copy;
}

export function nonEmpty<Item>(list: readonly Item[]): readonly Item[] | undefined {
  return list.length > 0 ? list : undefined;
}

/**
 * Whether two configurations, or parts of them, ask for the same. One stored in format 1 has no count above 2^53
 * and no start in the year 1, and the request that made it must still be found to match it.
 */
export function isSameConfig(one: unknown, other: unknown): boolean {
  return isDeepStrictEqual(essenceOf(one), essenceOf(other));
}

function essenceOf(value: unknown): unknown {
  if (typeof value === "number") return Math.min(value, Number.MAX_SAFE_INTEGER);
  if (typeof value !== "object" || value === null) return value;
  const fields = Object.entries(value).filter(([, field]) => field !== ZERO_TIME_NANOSECONDS);
  return new Map(fields.map(([key, field]) => [key, essenceOf(field)]));
}
