// Topics and subjects, mapped as nats-server maps them: a level is a token, an empty level is `/`, and a dot
// within a level is `//`. Topics and filters given here are valid MQTT.
import { ANY_TAIL, ANY_TOKEN } from "../../../subject/syntax.js";
import { rememberingLast } from "../../../support/memo.js";

const SHARE_PREFIX = "$share/";
const EMPTY_LEVEL = "/";
/** Whitespace, or a level that NATS would take for a wildcard. */
const HAS_NO_SUBJECT = /[ \t\n\f\r]|(?:^|\/)[*>](?:\/|$)/;
const KEY_IS_NO_SUBJECT = /[ \t\n\f\r]|(?:^|\.)\/[*>](?:\.|$)/;
/** Without any of these, a topic and its key differ only in their separators. */
const NEEDS_MAPPING = /[.+#*>]|\/\/|^\/|\/$|^$/;
const NOT_IN_A_TOPIC = /[+#\0]/;

/** Splits `$share/NAME/FILTER`. The name is undefined for a filter that is not shared. */
export function parseFilter(filter: string): {
  readonly share: string | undefined;
  readonly pattern: string;
} {
  const end = filter.startsWith(SHARE_PREFIX) ? filter.indexOf("/", SHARE_PREFIX.length) : -1;
  if (end === -1) return { share: undefined, pattern: filter };
  return { share: filter.slice(SHARE_PREFIX.length, end), pattern: filter.slice(end + 1) };
}

/** A topic or pattern that has none still works among MQTT clients. */
export function hasSubject(topicOrPattern: string): boolean {
  return !HAS_NO_SUBJECT.test(topicOrPattern);
}

export const keyIsSubject = rememberingLast((key) => !KEY_IS_NO_SUBJECT.test(key));

/** What tries and indexes file a topic under: its subject, if it has one. No two topics share a key. */
export const topicToKey = rememberingLast((topic) => {
  if (!NEEDS_MAPPING.test(topic)) return topic.replaceAll("/", ".");
  return topic.split("/").map(levelToToken).join(".");
});

/** The filters over keys that together take what a pattern does: two where `#` also matches its parent. */
export function patternToKeys(pattern: string): string[] {
  const key = topicToKey(pattern);
  return pattern.endsWith("/#") ? [key, key.slice(0, -2)] : [key];
}

/** Undefined if no topic can stand for it. A slash that is not half of a pair is dropped. */
export const subjectToTopic = rememberingLast((subject) => {
  if (NOT_IN_A_TOPIC.test(subject)) return undefined;
  if (!subject.includes("/")) return subject.replaceAll(".", "/") || undefined;
  return (
    subject.replace(/\/\/|[./]/g, (found) => (found === "//" ? "." : found === "." ? "/" : "")) || undefined
  );
});

/** A pattern that begins with a wildcard does not take a topic, or its key, that begins with `$`. */
export function isHiddenFrom(pattern: string, topicOrKey: string): boolean {
  return topicOrKey.startsWith("$") && (pattern.startsWith("#") || pattern.startsWith("+"));
}

function levelToToken(level: string): string {
  if (level === "") return EMPTY_LEVEL;
  if (level === "+") return ANY_TOKEN;
  if (level === "#") return ANY_TAIL;
  if (level === ANY_TOKEN || level === ANY_TAIL) return `/${level}`;
  return level.replaceAll(".", "//");
}
