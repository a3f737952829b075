// Whether messages could go round among streams for ever. Two streams may well source each other, as long as no
// subject can take the same way twice.
import { isCommandSubject } from "../../../routing/reserved.js";
import type { Router } from "../../../routing/router.js";
import type { Path } from "../../../routing/sharing/border.js";
import type { StreamConfig } from "../../machine/config.js";
import { type OriginConfig, originsOf, selectionsOf, type TransformConfig } from "./origin-config.js";
import { transformOf } from "./rewriting.js";
import { isSubjectSubset, subjectsOverlap } from "../../../subject/syntax.js";

/** Past this many steps the streams are taken to form a cycle, so that no request can hold the catalog up. */
const STEPS_MAX = 200_000;
const PATH_LENGTH_MAX = 1000;

export interface Placed {
  readonly account: string;
  readonly config: StreamConfig;
}

/** A way by which messages pass from one stream into another. */
export interface Way {
  readonly from: string;
  readonly to: Placed;
  readonly selection: TransformConfig;
  /** For republishing, the subjects that `to` captures. */
  readonly captured?: readonly string[];
  /** For republishing into another account, the imports on the way. */
  readonly path?: Path | undefined;
}

/** An account that republished messages enter, and a filter that takes their subjects there. */
export interface Outflow {
  readonly account: string;
  readonly filter: string;
  readonly path?: Path | undefined;
}

export const placeOf = (account: string, name: string): string => `${name} ${account}`;

/** `accountOf` gives undefined for an origin that cannot be reached. */
export function waysInto(to: Placed, accountOf: (origin: OriginConfig) => string | undefined): Way[] {
  return originsOf(to.config).flatMap((origin) => {
    const account = accountOf(origin);
    if (account === undefined) return [];
    return selectionsOf(origin).map((selection) => ({ from: placeOf(account, origin.name), to, selection }));
  });
}

/** Its own account first, and then those that imports lead into. */
export function outflowsOf({ border }: Router, start: Outflow): Outflow[] {
  const onward = (border?.pathsOn(start.filter, start.path) ?? []).flatMap((path) => {
    const { to, toAccount: account, transform } = path.crossing;
    return intersection(start.filter, transform.source).flatMap((taken) =>
      outflowsOf(to, { account, filter: transform.apply(taken), path }),
    );
  });
  return [start, ...onward];
}

/** Whether every import that the messages take ends at another account's API, which acts only on clients' requests. */
export function onlyCommands(outflows: readonly Outflow[]): boolean {
  const services = outflows.filter(({ path }) => path?.crossing.service);
  return services.length > 0 && services.every(({ filter }) => isCommandSubject(filter));
}

/** Any new cycle passes through the stream that has changed, so the search starts there. */
export function hasCycle(ways: readonly Way[], changed: Placed): boolean {
  const leaving = new Map<string, Way[]>();
  for (const way of ways) {
    const known = leaving.get(way.from);
    if (known) known.push(way);
    else leaving.set(way.from, [way]);
  }
  const path = new Set<Way>();
  const cleared = new Set<string>();
  let steps = 0;

  const goesRound = ({ account, config }: Placed, flow: string): boolean => {
    const place = placeOf(account, config.name);
    if (cleared.has(`${flow} ${place}`)) return false;
    for (const way of leaving.get(place) ?? []) {
      if (++steps > STEPS_MAX || path.size > PATH_LENGTH_MAX) return true;
      const onward = flowsAlong(way, flow);
      if (onward.length === 0) continue;
      if (path.has(way)) return true;
      path.add(way);
      if (onward.some((next) => goesRound(way.to, next))) return true;
      path.delete(way);
    }
    cleared.add(`${flow} ${place}`);
    return false;
  };
  return goesRound(changed, ">");
}

/** Filters that take every subject under which the flow's messages are stored at the way's end. */
function flowsAlong({ selection, captured = [">"], to, path }: Way, flow: string): string[] {
  const own = to.config.subject_transform;
  return passThrough(selection, flow)
    .flatMap((sent) => renamedAlong(path, sent))
    .flatMap((sent) => captured.flatMap((subject) => intersection(sent, subject)))
    .flatMap((taken) => {
      if (own === undefined) return [taken];
      return isSubjectSubset(taken, own.src || ">")
        ? passThrough(own, taken)
        : [taken, ...passThrough(own, taken)];
    });
}

function renamedAlong(path: Path | undefined, flow: string): string[] {
  if (path === undefined) return [flow];
  const { transform } = path.crossing;
  return renamedAlong(path.before, flow)
    .flatMap((before) => intersection(before, transform.source))
    .map((taken) => transform.apply(taken));
}

function passThrough(selection: TransformConfig, flow: string): string[] {
  const transform = transformOf(selection);
  return intersection(flow, selection.src || ">").map((taken) => {
    if (transform === undefined) return taken;
    // What a function makes of a wildcard is not what it makes of the tokens that the wildcard stands for.
    const onlyMoves = !/\{\{\s*(?!wildcard)\w/i.test(selection.dest);
    return onlyMoves ? transform.apply(taken) : transform.destinationFilter;
  });
}

/** The filter that takes just what both take, if they overlap. */
function intersection(a: string, b: string): string[] {
  if (!subjectsOverlap(a, b)) return [];
  const [left, right] = [a.split("."), b.split(".")];
  const tokens: string[] = [];
  for (const [at, token] of left.entries()) {
    if (token === ">") return [[...tokens, ...right.slice(at)].join(".")];
    if (right[at] === ">") return [[...tokens, ...left.slice(at)].join(".")];
    tokens.push(token === "*" ? right[at]! : token);
  }
  return [tokens.join(".")];
}
