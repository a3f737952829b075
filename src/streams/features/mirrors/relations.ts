// How the streams of the catalog are joined by mirrors, sources and republishing.
import type { StreamDefinition } from "../../definition.js";
import type { Directory } from "../../directory.js";
import type { Accounts } from "../../../routing/account.js";
import { isCommandSubject } from "../../../routing/reserved.js";
import type { Path, Router } from "../../../routing/router.js";
import { isSubjectSubset, subjectsOverlap } from "../../../subject/syntax.js";
import { Refusal } from "../../../support/refusal.js";
import { compact, isSameConfig } from "../../api/config.js";
import { invalidConfig, pedanticFailure } from "../../api/errors.js";
import type { StreamConfig } from "../../machine/config.js";
import { type TransformConfig, transformOf } from "../transforms/config.js";
import { type OriginConfig, originsOf, placeOf, selectionsOf } from "./config.js";
import { accountOfOrigin } from "./external.js";

const CYCLE = invalidConfig("detected cycle");
const IMPORTED_API = invalidConfig("stream configuration for republish destination is another account's API");
const MIRROR_FIXED = new Refusal(400, 10055, "stream mirror configuration can not be updated");
const MIRROR_TOO_SMALL = new Refusal(400, 10030, "stream mirror must have max message size >= source");
const TARGET_TOO_SMALL = new Refusal(400, 10046, "stream source must have max message size >= target");

const isJoined = (config: StreamConfig): boolean =>
  originsOf(config).length > 0 || config.republish !== undefined;

export class Relations {
  readonly #accounts: Accounts;
  readonly #directory: Directory;
  /** By group, the streams that take from another or republish. */
  readonly #joined = new Map<number, StreamDefinition>();
  /** By their own account and their origin's name. */
  readonly #mirrors = new Map<string, Map<number, StreamDefinition>>();

  constructor(accounts: Accounts, directory: Directory) {
    this.#accounts = accounts;
    this.#directory = directory;
  }

  add(definition: StreamDefinition): void {
    const { id, account, config } = definition;
    if (isJoined(config)) this.#joined.set(id, definition);
    if (config.mirror === undefined) return;
    const place = placeOf(account, config.mirror.name);
    const mirrors = this.#mirrors.get(place) ?? new Map<number, StreamDefinition>();
    this.#mirrors.set(place, mirrors.set(id, definition));
  }

  remove({ id, account, config }: StreamDefinition): void {
    this.#joined.delete(id);
    const place = placeOf(account, config.mirror?.name ?? "");
    const mirrors = this.#mirrors.get(place);
    if (mirrors?.delete(id) && mirrors.size === 0) this.#mirrors.delete(place);
  }

  /** Gives a mirror its origin's choice of direct gets. */
  align(account: string, config: StreamConfig, pedantic: boolean): StreamConfig | Refusal {
    const origin = config.mirror && this.#localOrigin(account, config.mirror);
    if (origin === undefined || origin.allow_direct === (config.mirror_direct ?? false)) return config;
    if (pedantic) return pedanticFailure("origin stream has direct get set, mirror has it disabled");
    return compact({ ...config, mirror_direct: origin.allow_direct || undefined });
  }

  /** Whether the configuration fits the other streams, and what it was. Call it from the directory's `decide`. */
  check(account: string, config: StreamConfig, before: StreamConfig | undefined): Refusal | undefined {
    if (before && config.mirror && !isSameConfig(before.mirror, config.mirror)) return MIRROR_FIXED;
    for (const origin of originsOf(config)) {
      if (origin.name === config.name && origin.external === undefined) return CYCLE;
      const sizeMax = this.#localOrigin(account, origin)?.max_msg_size ?? -1;
      if (config.max_msg_size > 0 && config.max_msg_size < sizeMax)
        return config.mirror ? MIRROR_TOO_SMALL : TARGET_TOO_SMALL;
    }
    const changed = { account, config };
    if (onlyCommands(this.#outflowsOf(changed))) return IMPORTED_API;
    return hasCycle(this.#waysWith(changed), changed) ? CYCLE : undefined;
  }

  /** The stream and its mirrors in the same account; none if it has no mirror. */
  alternatesOf(account: string, name: string): string[] {
    const mirrors = this.#mirrorsOf(account, name).filter(({ config }) => !config.mirror?.external);
    return mirrors.length === 0 ? [] : [name, ...mirrors.map(({ config }) => config.name)];
  }

  /**
   * The mirror that answers direct gets in a stream's place. The stream is never behind, so a mirror stands in only
   * while the stream has no leader, or is not in this account. Until then it must have all of its subjects.
   */
  standInFor(account: string, name: string): StreamDefinition | undefined {
    if (this.#mirrors.size === 0) return undefined;
    const { cluster } = this.#directory;
    const isLed = ({ id }: StreamDefinition): boolean => !cluster || cluster.leaderOf(id) !== undefined;
    const origin = this.#directory.definitions(account).get(name);
    if (origin && (isLed(origin) || !origin.config.allow_direct)) return undefined;
    const isWhole = ({ mirror }: StreamConfig): boolean =>
      (mirror?.external ?? mirror?.filter_subject ?? mirror?.subject_transforms) === undefined;
    return this.#mirrorsOf(account, name).find(
      (mirror) => mirror.config.mirror_direct && isLed(mirror) && (!origin || isWhole(mirror.config)),
    );
  }

  #mirrorsOf(account: string, name: string): StreamDefinition[] {
    return [...(this.#mirrors.get(placeOf(account, name))?.values() ?? [])];
  }

  #localOrigin(account: string, { name, external }: OriginConfig): StreamConfig | undefined {
    return external ? undefined : this.#directory.definitions(account).get(name)?.config;
  }

  #waysWith(changed: Placed): Way[] {
    const others = [...this.#joined.values()].filter(
      ({ account, config }) => account !== changed.account || config.name !== changed.config.name,
    );
    return [changed, ...others].flatMap((stream) => [
      ...waysInto(this.#accounts, stream),
      ...this.#waysOnFrom(stream, changed),
    ]);
  }

  #outflowsOf({ account, config: { republish } }: Placed): Outflow[] {
    if (republish === undefined) return [];
    const filter = transformOf(republish)?.destinationFilter ?? republish.src;
    return outflowsOf(this.#accounts.get(account).router, { account, filter });
  }

  #waysOnFrom(stream: Placed, changed: Placed): Way[] {
    const selection = stream.config.republish;
    if (selection === undefined) return [];
    const from = placeOf(stream.account, stream.config.name);
    return this.#outflowsOf(stream).flatMap(({ account, filter, path }) => {
      const definitions = this.#directory.definitions(account);
      const names = this.#directory.claims.capturing(account, filter);
      const isNear = account === changed.account;
      if (isNear) names.delete(changed.config.name);
      const takers: Placed[] = [...names].flatMap((name) => definitions.get(name) ?? []);
      if (isNear) takers.push(changed);
      return takers.map((to) => ({ from, to, selection, captured: to.config.subjects, path }));
    });
  }
}

// Whether messages could go round among streams for ever. Two streams may well source each other, as long as no
// subject can take the same way twice.

/** Past this many steps the streams are taken to form a cycle, so that no request can hold the catalog up. */
const STEPS_MAX = 200_000;
const PATH_LENGTH_MAX = 1000;

interface Placed {
  readonly account: string;
  readonly config: StreamConfig;
}

/** A way by which messages pass from one stream into another. */
interface Way {
  readonly from: string;
  readonly to: Placed;
  readonly selection: TransformConfig;
  /** For republishing, the subjects that `to` captures. */
  readonly captured?: readonly string[];
  /** For republishing into another account, the imports on the way. */
  readonly path?: Path | undefined;
}

/** An account that republished messages enter, and a filter that takes their subjects there. */
interface Outflow {
  readonly account: string;
  readonly filter: string;
  readonly path?: Path | undefined;
}

/** An origin that cannot be reached, or is in another cluster, gives none. */
function waysInto(accounts: Accounts, to: Placed): Way[] {
  return originsOf(to.config).flatMap((origin) => {
    const account = accountOfOrigin(accounts, to, origin);
    if (typeof account !== "string") return [];
    return selectionsOf(origin).map((selection) => ({ from: placeOf(account, origin.name), to, selection }));
  });
}

/** The stream's own account comes first, and then those that imports lead into. */
function outflowsOf({ border }: Router, start: Outflow): Outflow[] {
  const onward = (border?.pathsOn(start.filter, start.path) ?? []).flatMap((path) => {
    const { to, toAccount: account, transform } = path.crossing;
    return intersection(start.filter, transform.source).flatMap((taken) =>
      outflowsOf(to, { account, filter: transform.apply(taken), path }),
    );
  });
  return [start, ...onward];
}

/** Whether every import that the messages take ends at another account's API, which acts only on clients' requests. */
function onlyCommands(outflows: readonly Outflow[]): boolean {
  const services = outflows.filter(({ path }) => path?.crossing.service);
  return services.length > 0 && services.every(({ filter }) => isCommandSubject(filter));
}

/** Any new cycle passes through the stream that has changed, so the search starts there. */
function hasCycle(ways: readonly Way[], changed: Placed): boolean {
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
