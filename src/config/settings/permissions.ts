import { isValidSubject } from "../../subject/syntax.js";
import type { PermissionOptions, ResponseRules, SubjectRules } from "../access.js";
import { ConfigError, type Entry } from "../language/tree.js";
import type { Reading } from "../reading.js";
import { readBlock, readBoolean, readDurationMs, readInteger, readText, readTexts } from "../values.js";

const DEFAULT_RESPONSES: ResponseRules = { messagesMax: 1, expiresMs: 120_000 };

export function readPermissions(block: Entry, reading: Reading): PermissionOptions {
  let publish: SubjectRules | undefined;
  let subscribe: SubjectRules | undefined;
  let responses: ResponseRules | undefined;
  reading.block(readBlock(block), [
    { keys: ["publish", "pub", "import"], read: (entry) => (publish = readRules(entry, reading, false)) },
    { keys: ["subscribe", "sub", "export"], read: (entry) => (subscribe = readRules(entry, reading, true)) },
    {
      keys: ["allow_responses", "publish_allow_responses"],
      read: (entry) => (responses = readResponses(entry, reading)),
    },
  ]);
  return { publish, subscribe, responses };
}

/** A block of `allow` and `deny`, or what is allowed. */
function readRules(block: Entry, reading: Reading, takesQueues: boolean): SubjectRules {
  const readAllowed = (entry: Entry): string[] | undefined => {
    const filters = readFilters(entry, takesQueues);
    if (filters.length > 0) return filters;
    reading.warn(entry, `an empty ${entry.key} list allows every subject; to allow none, write deny: ">"`);
    return undefined;
  };
  if (block.value.kind !== "block") return { allow: readAllowed(block) };
  let allow: string[] | undefined;
  let deny: string[] | undefined;
  reading.block(block.value.entries, [
    { keys: ["allow"], read: (entry) => (allow = readAllowed(entry)) },
    { keys: ["deny"], read: (entry) => (deny = readFilters(entry, takesQueues)) },
  ]);
  return { allow, deny };
}

function readFilters(entry: Entry, takesQueues: boolean): string[] {
  return readTexts(entry).map((text) => {
    const words = text.trim().split(/\s+/);
    if (words.length <= (takesQueues ? 2 : 1) && isValidSubject(words[0] ?? "")) return words.join(" ");
    const expected = takesQueues ? "a subject, or a subject and a queue name" : "a subject";
    throw ConfigError.at(entry.position, `${JSON.stringify(text)} in ${entry.key} is not ${expected}`);
  });
}

/** As in nats-server, 0 means the default and a negative number means no limit. */
function readResponses(block: Entry, reading: Reading): ResponseRules | undefined {
  if (block.value.kind !== "block") return readBoolean(block) ? DEFAULT_RESPONSES : undefined;
  let messagesMax = 0;
  let expiresMs = 0;
  const limit = (entry: Entry, read: () => number) => (readText(entry).startsWith("-") ? Infinity : read());
  reading.block(block.value.entries, [
    {
      keys: ["max", "max_msgs", "max_messages", "max_responses"],
      read: (entry) => (messagesMax = limit(entry, () => readInteger(entry, 0))),
    },
    {
      keys: ["expires", "expiration", "ttl"],
      read: (entry) => (expiresMs = limit(entry, () => readDurationMs(entry))),
    },
  ]);
  return {
    messagesMax: messagesMax || DEFAULT_RESPONSES.messagesMax,
    expiresMs: expiresMs || DEFAULT_RESPONSES.expiresMs,
  };
}
