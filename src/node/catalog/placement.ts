// Chooses the nodes of a group's replicas: by their tags, their zones, and the space that they have not promised yet.
import { Refusal } from "../../support/refusal.js";
import type { GroupDefinition } from "../definition.js";
import type { Needs, Storage } from "../kind.js";

/** A node with this tag is given no new replica. */
const EXCLUDING_TAG = "!jetstream";

/** What can rule a node out, in the order and the words of nats-server's error. */
const OBSTACLES = ["exclude tag set", "insufficient storage", "server tag not unique"] as const;

export const NO_SPACE = {
  file: new Refusal(500, 10047, "insufficient storage resources available"),
  memory: new Refusal(500, 10028, "insufficient memory resources available"),
};

/** A member that has not been removed. */
export interface Candidate {
  readonly name: string;
  readonly tags: readonly string[];
  readonly bytesMax: Readonly<Record<Storage, number>>;
  /** It is up, has caught up, and is not about to stop. */
  readonly isAvailable: boolean;
  /** It has yet to catch up with the catalog for the first time, and until then takes any group for one that it forgot. */
  readonly isJoining?: boolean;
  /** Its state is well past what its memory allows. */
  readonly isOverdrawn?: boolean;
}

export interface PlacementRules {
  /** A tag's prefix in lower case, such as `az:`. A node's first tag with this prefix is its zone. */
  readonly uniqueTag: string | undefined;
  readonly leaderOf: (group: number) => string | undefined;
  readonly needsOf: (definition: GroupDefinition) => Needs;
}

export interface PlacementRequest {
  readonly needs: Needs;
  readonly current?: GroupDefinition | undefined;
  /** A node that is to lose its replica. */
  readonly shunned?: string;
  /** How many replicated groups a node may hold. A lowered limit moves nothing. */
  readonly replicatedMax?: number;
  /** Nobody has asked for the change, so replicas stay whatever their tags, and new ones go only to nodes that are up. */
  readonly isRepair?: boolean;
}

export interface Choice {
  /** As many as could be placed. The first of a new group's is the one that leads least. */
  readonly replicas: string[];
  /** Why a group that a client has asked for cannot have these replicas. */
  readonly refusal: Refusal | undefined;
}

interface Load {
  held: number;
  led: number;
  replicated: number;
  /** A sum of doubles would round near their limit, and taking a group away would then leave some of it. */
  readonly reservedBytes: Record<Storage, bigint>;
}

export function noSuitablePeers(...reasons: string[]): Refusal {
  return new Refusal(400, 10005, ["no suitable peers for placement", ...reasons].join(", "));
}

/** Tags are compared without regard to case, as on nats-server. */
export function hasTags(held: readonly string[], wanted: readonly string[]): boolean {
  return wanted.every((tag) => held.some((other) => other.toLowerCase() === tag.toLowerCase()));
}

/** What each node holds and leads. */
export class Loads {
  readonly #byNode: Map<string, Load>;

  /** Begins as a copy of another, if given one. */
  constructor(other?: Loads) {
    this.#byNode = other === undefined ? new Map<string, Load>() : structuredClone(other.#byNode);
  }

  of(node: string): Load {
    const load = this.#byNode.get(node) ?? {
      held: 0,
      led: 0,
      replicated: 0,
      reservedBytes: { file: 0n, memory: 0n },
    };
    this.#byNode.set(node, load);
    return load;
  }

  /** A group that has no leader counts as led by its first replica. */
  count({ placement }: GroupDefinition, needs: Needs, leader: string | undefined, sign: 1 | -1): void {
    const { replicas } = placement;
    this.of(leader ?? replicas[0]!).led += sign;
    for (const node of replicas) {
      const load = this.of(node);
      load.held += sign;
      load.reservedBytes[needs.storage] += BigInt(sign * needs.reservedBytes);
      if (!needs.isInternal && replicas.length > 1) load.replicated += sign;
    }
  }
}

/** The cluster's nodes and what each holds, for the length of one decision. */
export class Placer {
  readonly #candidates: readonly Candidate[];
  readonly #rules: PlacementRules;
  readonly #loads: Loads;

  constructor(candidates: readonly Candidate[], loads: Loads, rules: PlacementRules) {
    this.#candidates = candidates;
    this.#rules = rules;
    this.#loads = new Loads(loads);
  }

  /** Later choices take this change into account. */
  replace(before: GroupDefinition, after: GroupDefinition): void {
    this.#count(before, -1);
    this.#count(after, 1);
  }

  /** Keeps those of the current replicas that may stay, and gives the rest to the nodes that hold least. */
  place(request: PlacementRequest): Choice {
    const { needs, current } = request;
    const isCurrent = ({ name }: Candidate): boolean => current?.placement.replicas.includes(name) === true;
    const leader = current && this.#rules.leaderOf(current.id);
    const obstacles = new Obstacles();
    const eligible = this.#candidates
      .filter((node) => this.#isEligible(node, request, obstacles))
      .sort(
        by(
          (node) => !isCurrent(node),
          ({ name }) => name !== leader,
          ({ isAvailable }) => !isAvailable,
          (node) => node.isJoining === true && !node.isAvailable,
          (node) => node.isOverdrawn === true && !isCurrent(node),
          ({ name }) => this.#loads.of(name).held,
        ),
      );

    const isZoned = this.#isZoned(needs);
    const zones = new Set<string | undefined>();
    const spread: Candidate[] = [];
    const crowded: Candidate[] = [];
    for (const node of eligible) {
      const zone = this.#zoneOf(node);
      // A replica whose node names no zone stays, or giving the nodes their tags one by one would move it.
      const isApart = zone === undefined ? !isZoned || isCurrent(node) : !zones.has(zone);
      zones.add(zone);
      if (isApart) spread.push(node);
      // A second copy in a zone is better kept than dropped while no other zone can take it.
      else if (isCurrent(node) || !isZoned) crowded.push(node);
      else obstacles.kinds.add("server tag not unique");
    }
    const chosen = [...spread, ...crowded].slice(0, needs.replicas);
    if (current === undefined)
      chosen.sort(
        by(
          ({ isAvailable }) => !isAvailable,
          ({ name }) => this.#loads.of(name).led,
        ),
      );

    const replicas = chosen.map(({ name }) => name);
    if (chosen.length < needs.replicas) return { replicas, refusal: obstacles.refusal() };
    if (!needs.isInternal && chosen.some((node) => node.isOverdrawn && !isCurrent(node)))
      return { replicas, refusal: NO_SPACE.memory };
    const hasMajority = chosen.filter(({ isAvailable }) => isAvailable).length * 2 > chosen.length;
    return { replicas, refusal: hasMajority ? undefined : noSuitablePeers("peer offline") };
  }

  /** Whether each of these nodes has the space that is reserved beyond what the group has there. */
  hasSpace(nodes: readonly string[], needs: Needs, current: GroupDefinition | undefined): boolean {
    return this.#candidates.every((node) => !nodes.includes(node.name) || this.#fits(node, needs, current));
  }

  /** Whether two of its replicas are in one zone, which its tags do not ask for. */
  sharesZone(definition: GroupDefinition): boolean {
    const { replicas } = definition.placement;
    if (!this.#isZoned(this.#rules.needsOf(definition))) return false;
    const nodes = this.#candidates.filter(({ name }) => replicas.includes(name));
    const zones = nodes.flatMap((node) => this.#zoneOf(node) ?? []);
    return new Set(zones).size < zones.length;
  }

  #isEligible(node: Candidate, request: PlacementRequest, obstacles: Obstacles): boolean {
    const { needs, current, shunned, replicatedMax = Infinity, isRepair = false } = request;
    const holdsIt = current?.placement.replicas.includes(node.name) === true;
    if (node.name === shunned) return false;
    if (isRepair && (holdsIt || !node.isAvailable)) return holdsIt;
    const ruleOut = (reasons: Set<string>, reason: string): false => {
      reasons.add(reason);
      return false;
    };
    if (!holdsIt && hasTags(node.tags, [EXCLUDING_TAG])) return ruleOut(obstacles.kinds, "exclude tag set");
    for (const tag of needs.tags) {
      if (!tag.startsWith("!") && !hasTags(node.tags, [tag])) return ruleOut(obstacles.missingTags, tag);
      if (tag.startsWith("!") && hasTags(node.tags, [tag.slice(1)]))
        return ruleOut(obstacles.excludedTags, tag.slice(1));
    }
    if (!holdsIt && !this.#fits(node, needs, current))
      return ruleOut(obstacles.kinds, "insufficient storage");
    const isCounted = holdsIt && current.placement.replicas.length > 1;
    if (needs.replicas > 1 && !isCounted && this.#loads.of(node.name).replicated >= replicatedMax)
      return ruleOut(obstacles.limits, `too many servers are at the max_ha_assets of ${replicatedMax}`);
    return true;
  }

  #fits({ name, bytesMax }: Candidate, needs: Needs, current: GroupDefinition | undefined): boolean {
    const heldBytes =
      current?.placement.replicas.includes(name) === true ? this.#rules.needsOf(current).reservedBytes : 0;
    const moreBytes = needs.reservedBytes - heldBytes;
    return (
      moreBytes <= 0 ||
      Number(this.#loads.of(name).reservedBytes[needs.storage]) + moreBytes <= bytesMax[needs.storage]
    );
  }

  /** As on nats-server, a group whose tags speak of zones is free to share one. */
  #isZoned({ tags }: Needs): boolean {
    const { uniqueTag } = this.#rules;
    const isZone = (tag: string): boolean => tag.replace(/^!/, "").toLowerCase().startsWith(uniqueTag!);
    return uniqueTag !== undefined && !tags.some(isZone);
  }

  #zoneOf({ tags }: Candidate): string | undefined {
    const { uniqueTag } = this.#rules;
    if (uniqueTag === undefined) return undefined;
    return tags.map((tag) => tag.toLowerCase()).find((tag) => tag.startsWith(uniqueTag));
  }

  #count(definition: GroupDefinition, sign: 1 | -1): void {
    const { needsOf, leaderOf } = this.#rules;
    this.#loads.count(definition, needsOf(definition), leaderOf(definition.id), sign);
  }
}

/** Why nodes were ruled out. */
class Obstacles {
  readonly kinds = new Set<(typeof OBSTACLES)[number]>();
  readonly limits = new Set<string>();
  readonly missingTags = new Set<string>();
  readonly excludedTags = new Set<string>();

  refusal(): Refusal {
    const listed = (what: string, tags: ReadonlySet<string>): string[] =>
      tags.size === 0 ? [] : [`${what} [${[...tags].map((tag) => `'${tag}'`).join(", ")}]`];
    const reasons = [
      ...OBSTACLES.filter((kind) => this.kinds.has(kind)),
      ...this.limits,
      ...listed("tags not matched", this.missingTags),
      ...listed("tags excluded", this.excludedTags),
    ];
    return noSuitablePeers(...(reasons.length > 0 ? reasons : ["too few servers"]));
  }
}

/** Orders by each measure in turn, and then by name. */
function by(...measures: ((node: Candidate) => number | boolean)[]): (a: Candidate, b: Candidate) => number {
  return (a, b) =>
    measures
      .map((measure) => Number(measure(a)) - Number(measure(b)))
      .find((difference) => difference !== 0) ?? (a.name < b.name ? -1 : 1);
}
