// JSON as the API's Go clients speak it: integers have 64 bits, and null or a missing field is a zero value.
import { z } from "zod";
import { Refusal } from "../../support/refusal.js";
import { nestsDeeperThan } from "../../support/json-depth.js";
import { parseJson } from "../../support/json.js";
import { parseTime, ZERO_TIME_NANOSECONDS } from "../../support/time.js";
import { invalidJson } from "./errors.js";

const REQUEST_BYTES_MAX = 1024 * 1024;
/** Far deeper than any request that means something. */
const NESTING_MAX = 64;
/** Above the limit of each list, so that one which is a little too long is refused in words of its own. */
const LIST_LENGTH_MAX = 20_000;
const QUOTED_LENGTH_MAX = 200;

/** An integer of this many digits may not fit a `number`. */
const LONG_DIGITS = /\d{16}/;
const LONG_INTEGER = /^-?\d{16,20}$/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
/** The key of the object that carries a long integer's digits through `JSON.parse`. */
const DIGITS = "$digits";

const INT64_MAX = 2n ** 63n - 1n;
/** Programs set a limit to the largest int64 to mean none, and expect it back. The `number` just below stands for it. */
const COUNT_MAX = 2 ** 63 - 1024;
/** How a JavaScript client writes the largest int64, when it sends back a configuration that it has read. */
const INT64_MAX_ROUNDED = String(2 ** 63);

/** An empty payload and `null` both stand for an object with no fields. */
export function parseRequest<Schema extends z.ZodType>(
  schema: Schema,
  payload: Buffer,
): z.output<Schema> | Refusal {
  const value = parseBody(payload);
  if (value instanceof Refusal) return value;
  const result = schema.safeParse(value ?? {});
  return result.success ? result.data : invalidJson(describe(result.error.issues[0]));
}

export function isEmptyRequest(payload: Buffer): boolean {
  return payload.length === 0 || !(parseRequest(NO_FIELDS, payload) instanceof Refusal);
}

/** An object that another node has already written as JSON. */
export class Rendered {
  constructor(readonly json: string) {}
}

/** Like `JSON.stringify`, but a bigint is written as an integer and a Map as an object. */
export function stringify(value: unknown): string {
  if (typeof value === "bigint") return value.toString();
  if (typeof value === "number" && value > Number.MAX_SAFE_INTEGER && value <= COUNT_MAX)
    return String(value === COUNT_MAX ? INT64_MAX : BigInt(value));
  // An error may quote a part of its request, and a client with strict strings refuses half of a character.
  if (typeof value === "string") return JSON.stringify(value.toWellFormed());
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (value instanceof Rendered) return value.json;
  if (Array.isArray(value)) return `[${value.map(stringify).join(",")}]`;
  const entries: Iterable<[unknown, unknown]> = value instanceof Map ? value : Object.entries(value);
  const fields = [];
  for (const [key, field] of entries) {
    if (field !== undefined) fields.push(`${JSON.stringify(key)}:${stringify(field)}`);
  }
  return `{${fields.join(",")}}`;
}

function parseBody(payload: Buffer): unknown {
  if (payload.length > REQUEST_BYTES_MAX) return invalidJson(`request exceeds ${REQUEST_BYTES_MAX} bytes`);
  if (nestsDeeperThan(payload, NESTING_MAX))
    return invalidJson(`request nests more than ${NESTING_MAX} deep`);
  const source = payload.toString();
  if (source.trim() === "") return null;
  try {
    // Parsed as it stands first, because the scan for long integers takes linear time only on valid JSON.
    const value: unknown = parseJson(source);
    return LONG_DIGITS.test(source) ? parseJson(source.replace(STRING_OR_NUMBER, wrapLongInteger)) : value;
  } catch (error) {
    return invalidJson(error instanceof Error ? error.message : String(error));
  }
}

/** Parses another server's JSON so that `stringify` gives its long integers back exactly. */
export function parseVerbatim(source: string): unknown {
  return parseJson(source.replace(STRING_OR_NUMBER, wrapLongInteger), (_, value: unknown) => {
    const digits = LONG.safeParse(value).data?.[DIGITS];
    return digits === undefined ? value : BigInt(digits);
  });
}

function wrapLongInteger(token: string): string {
  return LONG_INTEGER.test(token) ? `{"${DIGITS}":"${token}"}` : token;
}

function describe(issue: z.core.$ZodIssue | undefined): string {
  if (issue?.code === "unrecognized_keys") return `json: unknown field ${quote(issue.keys[0] ?? "")}`;
  if (!issue?.path.length) return "the request must be an object";
  return `field ${quote(issue.path.join("."))}: ${issue.message}`;
}

function quote(name: string): string {
  return JSON.stringify(name.slice(0, QUOTED_LENGTH_MAX));
}

const LONG = z.strictObject({ [DIGITS]: z.string().regex(LONG_INTEGER) });
const NO_FIELDS = z.strictObject({});

/** A field that takes `zero` when it is missing or null. */
function orZero<Value>(schema: z.ZodType<Value>, zero: Value): z.ZodType<Value> {
  return schema.nullish().transform((value) => value ?? zero);
}

/** A field that is undefined when it is missing or null. */
export function optional<Value>(schema: z.ZodType<Value>): z.ZodType<Value | undefined> {
  return orZero<Value | undefined>(schema, undefined);
}

function integerWithin(min: bigint, max: bigint): z.ZodType<bigint> {
  const integer = z
    .union([z.int(), LONG], "expected an integer")
    .transform((value) => (typeof value === "number" ? value : value[DIGITS]))
    .transform((value) => (value === INT64_MAX_ROUNDED ? INT64_MAX : BigInt(value)))
    .refine((value) => value >= min && value <= max, `expected an integer from ${min} to ${max}`);
  return orZero(integer, 0n);
}

function atMost(most: number): (value: bigint) => number {
  return (value) => Math.max(Number.MIN_SAFE_INTEGER, Math.min(most, Number(value)));
}

function isTextRecord(value: unknown): value is Record<string, string> {
  if (typeof value !== "object" || value === null || Array.isArray(value)) return false;
  return Object.values(value).every((entry) => typeof entry === "string");
}

export const text = orZero(z.string(), "");
export const flag = orZero(z.boolean(), false);
/** Nanoseconds. */
export const duration = integerWithin(-(2n ** 63n), INT64_MAX);
export const count = duration.transform(atMost(COUNT_MAX));
export const count32 = integerWithin(-(2n ** 31n), 2n ** 31n - 1n).transform(Number);
/** No sequence reaches 2^53, so a larger one means the same as that. */
export const unsigned = integerWithin(0n, 2n ** 64n - 1n).transform(atMost(Number.MAX_SAFE_INTEGER));
/** Passed through whole: copying it field by field would lose a key named `__proto__`. */
export const textRecord = orZero(z.custom<Record<string, string>>(isTextRecord, "expected strings"), {});
/** A field whose content matters only to a feature that is refused. */
export const opaque = optional(z.looseObject({}));

/** Nanoseconds since 1970; undefined if it is missing or null. */
export const time = optional(z.string())
  .refine((value) => value === undefined || parseTime(value) !== undefined, "expected an RFC 3339 time")
  .transform((value) => (value === undefined ? undefined : parseTime(value)));

/** For a field in which Go's zero time also means none. */
export const nonZeroTime = time.transform((value) => (value === ZERO_TIME_NANOSECONDS ? undefined : value));

/** It stops at the first mistake. `z.array` describes every one, in hundreds of bytes for each that it was sent. */
export function listOf<Value>(schema: z.ZodType<Value>): z.ZodType<readonly Value[]> {
  const items = z.array(z.unknown()).max(LIST_LENGTH_MAX, `expected at most ${LIST_LENGTH_MAX} items`);
  const list = items.transform((inputs, context) => {
    const values: Value[] = [];
    for (const input of inputs) {
      const { success, data, error } = schema.safeParse(input);
      if (!success) {
        const issue = error.issues[0]!;
        context.addIssue({ ...issue, path: [values.length, ...issue.path] });
        break;
      }
      values.push(data);
    }
    return values;
  });
  return orZero<readonly Value[]>(list, []);
}

/** The first choice is the default. */
export function oneOf<const Choices extends readonly [string, ...string[]]>(
  ...choices: Choices
): z.ZodType<Choices[number]> {
  return orZero<Choices[number]>(z.enum(choices), choices[0]);
}
