import { isDeepStrictEqual } from "node:util";
import { ConfigError } from "../config/language/tree.js";
import type { Options } from "../config/options.js";
import { describeError } from "../support/errors.js";

/** Puts a prepared change in force. It must not fail, since other parts may have committed already. */
export type Commit = () => void;

/** A part of a server whose settings can change while it runs. */
export interface Reloadable {
  /** The options that it can take up. A change to one that no part lists is refused. */
  readonly options: readonly (keyof Options)[];
  /**
   * Does all that can fail, and changes nothing. Throws to refuse the whole reload. It is called even if no
   * option differs, because the files that they name may.
   */
  prepare(next: Options, current: Options): Commit | Promise<Commit>;
  /**
   * For a change that can be tried only by making it, such as opening a store. It runs once nothing else can refuse
   * the reload, and undoes itself if it throws. At most one part has this.
   */
  attempt?(next: Options): Promise<void>;
}

/** What the server and its NATS front end read afresh each time that they need it. */
export const RELOADABLE_LIMITS: Reloadable["options"] = [
  "maxPayloadBytes",
  "maxControlLineBytes",
  "maxConnections",
  "maxSubscriptions",
  "maxSubscriptionTokens",
  "writeDeadlineMs",
  "pingIntervalMs",
  "websocketPingIntervalMs",
  "pingsOutstandingMax",
  "tracedBytesMax",
  "traceHeadersOnly",
  "lameDuckGracePeriodMs",
  "lameDuckDurationMs",
];

/** An option as the operator wrote it, such as `server.conf:3:1: listen`. */
export type OptionNamer = (option: keyof Options) => string;

/**
 * Changes every part, or none: throws a `ConfigError` with all the reasons. The commits run in one turn, so no
 * client meets half a change. Gives the options that differed. One reload must end before the next begins.
 */
export async function reload(
  parts: readonly Reloadable[],
  current: Options,
  next: Options,
  nameOf: OptionNamer = (option) => option,
): Promise<(keyof Options)[]> {
  const changed = changedOptions(current, next);
  const fixed = changed.filter((option) => !parts.some(({ options }) => options.includes(option)));
  const problems = [...new Set(fixed.map(nameOf))].map(cannotChange);
  const commits: Commit[] = [];
  for (const part of parts) {
    try {
      commits.push(await part.prepare(next, current));
    } catch (error) {
      if (error instanceof ConfigError) problems.push(...error.problems);
      else problems.push(describeError(error));
    }
  }
  if (problems.length > 0) throw new ConfigError(problems);
  for (const part of parts) await part.attempt?.(next);
  for (const commit of commits) commit();
  return changed;
}

export function cannotChange(setting: string): string {
  return `${setting} cannot change while the server runs; restart it instead`;
}

function changedOptions(current: Options, next: Options): (keyof Options)[] {
  const either = { ...current, ...next };
  return Object.keys(either)
    .filter((name): name is keyof Options => name in either)
    .filter((name) => !isDeepStrictEqual(current[name], next[name]));
}
