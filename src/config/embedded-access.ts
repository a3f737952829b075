// Users and accounts are given to `startServer` in the shape that they have in a config file, and read by the
// same code.
import { accessProblems } from "./access-rules.js";
import { locate, type Entries, type Position, type Value } from "./language/tree.js";
import { DEFAULT_OPTIONS, type Overrides } from "./options.js";
import { Reading } from "./reading.js";
import { ACCOUNTS_SETTINGS } from "./settings/accounts.js";
import { AUTHORIZATION_SETTINGS, settleAnonymousAccess } from "./settings/authorization.js";
import type { StartAccessOptions } from "./start-options.js";

/** The key of a config file that each option stands for. */
export const ACCESS_KEYS: Readonly<Record<keyof StartAccessOptions, string>> = {
  authorization: "authorization",
  accounts: "accounts",
  noAuthUser: "no_auth_user",
  systemAccount: "system_account",
};

const DEPTH_MAX = 32;
const NOWHERE: Position = { file: "startServer", line: 0, column: 0 };

/** Throws `TypeError`, which quotes no secret. */
export function readEmbeddedAccess(given: object): Overrides {
  const keys = new Map(Object.entries(ACCESS_KEYS));
  const fields = Object.entries(given).flatMap(([name, value]: [string, unknown]) => {
    const key = keys.get(name);
    return key === undefined || value === undefined ? [] : [[key, value] as const];
  });
  const reading = new Reading();
  reading.block(toEntries(fields, 0), [...AUTHORIZATION_SETTINGS, ...ACCOUNTS_SETTINGS]);
  settleAnonymousAccess(reading);
  // There is no log to warn in, and what has no effect must not pass unnoticed.
  const problems = [...reading.problems, ...reading.warnings];
  if (problems.length === 0) problems.push(...accessProblems({ ...DEFAULT_OPTIONS, ...reading.options }));
  if (problems.length === 0) return reading.options;
  throw new TypeError(problems.join("\n").replaceAll(locate(NOWHERE, ""), ""));
}

function toEntries(fields: readonly (readonly [string, unknown])[], depth: number): Entries {
  return new Map(
    fields.map(([key, field]) => {
      if (!key.isWellFormed())
        throw new TypeError(`the key ${JSON.stringify(key)} holds half of a character`);
      const value = toValue(key, field, depth);
      return [key, { key, value, position: NOWHERE, replaced: undefined, usedAsVariable: false }];
    }),
  );
}

/** Undefined is refused: `{ token: process.env.TOKEN }` must not open the server when the variable is unset. */
function toValue(key: string, field: unknown, depth: number): Value {
  if (depth > DEPTH_MAX) throw new TypeError(`${key} is nested more than ${DEPTH_MAX} deep`);
  if (typeof field === "string") {
    if (!field.isWellFormed()) throw new TypeError(`${key} holds half of a character`);
    return { kind: "string", text: field };
  }
  if (typeof field === "boolean") return { kind: "boolean", text: String(field), value: field };
  if (typeof field === "number") {
    const text = String(field);
    return Number.isInteger(field)
      ? { kind: "integer", text, value: BigInt(field) }
      : { kind: "float", text, value: field };
  }
  if (Array.isArray(field))
    return { kind: "list", items: field.map((item) => toValue(key, item, depth + 1)) };
  if (typeof field === "object" && field !== null && isPlain(field)) {
    return { kind: "block", entries: toEntries(Object.entries(field), depth + 1) };
  }
  throw new TypeError(`${key} must be text, a number, true, false, an array or a plain object`);
}

/** A Map has no entries that could be read, and would pass for an empty block. */
function isPlain(field: object): boolean {
  return Object.prototype.toString.call(field) === "[object Object]";
}
