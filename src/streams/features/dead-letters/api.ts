import { subjectMatches } from "../../../subject/syntax.js";
import type { ApiContext } from "../../api/context.js";
import type { Stream } from "../../leader/stream.js";
import {
  type ConsumerConfig,
  DEAD_LETTER_KEY,
  deadLetterSubjectOf,
  filtersOf,
} from "../../machine/config.js";

/**
 * Says so if the consumer's dead letters would come back to its stream, or have only an imported service to go to: a
 * letter is kept until a stream of its own account has stored it. It follows the consumers of the streams that this node
 * leads. A longer way round, or one that is made later, is caught when a letter would take it.
 */
export function loopProblem(
  { account, directory, router }: ApiContext,
  stream: Stream,
  config: ConsumerConfig,
): string | undefined {
  const first = deadLetterSubjectOf(config);
  if (first === undefined) return undefined;
  if (router.leadsToService(first) && directory.claims.capturing(account, first).size === 0)
    return `${DEAD_LETTER_KEY} ${JSON.stringify(first)} is an imported service; capture it with a stream of this account, which may republish there`;
  const subjects = new Set([first]);
  for (const subject of subjects) {
    for (const name of directory.claims.capturing(account, subject)) {
      if (name === stream.config.name)
        return `${DEAD_LETTER_KEY} ${JSON.stringify(first)} would be a loop: it leads back to stream ${name}`;
      for (const other of directory.streams(account).get(name)?.consumers.values() ?? []) {
        const next = deadLetterSubjectOf(other.config);
        if (next !== undefined && takes(other.config, subject)) subjects.add(next);
      }
    }
  }
  return undefined;
}

function takes(config: ConsumerConfig, subject: string): boolean {
  const filters = filtersOf(config);
  return filters.length === 0 || filters.some((filter) => subjectMatches(filter, subject));
}
