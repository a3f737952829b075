// Each check gives back what it was given, or throws `Violation`.

import { parseFilter } from "./sessions/topics.js";
import { Reason, Violation } from "./wire/reasons.js";
import { TOPIC_LEVELS_MAX } from "./settings.js";

const WILDCARD = /[+#]/;
const MISPLACED_WILDCARD = /[^/][+#]|\+[^/]|#[^]/;
const QUOTED_LENGTH_MAX = 100;

export function checkTopic(topic: string): string {
  const fault = WILDCARD.test(topic) ? "holds a wildcard" : sizeFault(topic);
  if (fault === undefined) return topic;
  throw new Violation(Reason.topicNameInvalid, `the topic ${quote(topic)} ${fault}`);
}

export function checkFilter(filter: string): string {
  const fault = filterFault(filter);
  if (fault === undefined) return filter;
  throw new Violation(Reason.topicFilterInvalid, `the filter ${quote(filter)} ${fault}`);
}

export function levelsOf(filter: string): number {
  return parseFilter(filter).pattern.split("/").length;
}

/** For the log and for a reason string, neither of which has room for all that a client may send. */
export function quote(text: string): string {
  return JSON.stringify(text.length > QUOTED_LENGTH_MAX ? `${text.slice(0, QUOTED_LENGTH_MAX)}...` : text);
}

function filterFault(filter: string): string | undefined {
  const { share, pattern } = parseFilter(filter);
  if (share === undefined ? filter.startsWith("$share/") : share === "" || WILDCARD.test(share)) {
    return "is not of the form $share/NAME/FILTER";
  }
  return MISPLACED_WILDCARD.test(pattern) ? "has a wildcard out of place" : sizeFault(pattern);
}

function sizeFault(text: string): string | undefined {
  if (text === "") return "is empty";
  const isTooDeep = text.length >= TOPIC_LEVELS_MAX && text.split("/").length > TOPIC_LEVELS_MAX;
  return isTooDeep ? `has more than ${TOPIC_LEVELS_MAX} levels` : undefined;
}
