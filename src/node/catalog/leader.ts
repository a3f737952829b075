// Changes the catalog, on its leader: one change at a time, each decided from the state that it will follow.
import type { Profile } from "../../mesh/mesh.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { Serial } from "../../support/serial.js";
import { msToNanoseconds } from "../../support/time.js";
import type { NodeCore } from "../core.js";
import {
  CATALOG_GROUP,
  type CatalogCommand,
  type GroupDefinition,
  type Member,
  withReplicas,
} from "../definition.js";
import type { GroupKind, Needs } from "../kind.js";
import type { CatalogContents, CatalogHost } from "./catalog.js";
import { type Candidate, Loads, NO_SPACE, noSuitablePeers, Placer } from "./placement.js";

/** They count only while this node leads the catalog. */
export interface PlacementSettings {
  /** A tag's prefix, such as `az:`. No two replicas of a group go to nodes that share such a tag. */
  readonly uniqueTag: string | undefined;
  /** Replicated groups on one node. It binds what clients ask for, and never keeps a lost replica from being replaced. */
  readonly replicatedMax: number;
}

export class CatalogLeader {
  settings: PlacementSettings = { uniqueTag: undefined, replicatedMax: Infinity };
  readonly #core: NodeCore;
  readonly #catalog: CatalogHost;
  readonly #changes = new Serial();
  /** Kept up on every node as the catalog changes, so that placing a group visits no other. */
  readonly #loads = new Loads();
  /** How each group is counted in `#loads`. */
  readonly #counted = new Map<
    number,
    { readonly definition: GroupDefinition; readonly leader: string | undefined }
  >();

  constructor(core: NodeCore, catalog: CatalogHost) {
    this.#core = core;
    this.#catalog = catalog;
    catalog.defined.add((before, after) => this.#recount((after ?? before)!.id));
    core.rpc.leaders?.changed.add((id) => this.#recount(id));
  }

  /**
   * `decide` runs once every earlier change has been applied, so what it checks still holds when its commands take
   * effect. They are made together, or not at all if it refuses. After `UNAVAILABLE` they may have been made.
   */
  change<T>(decide: (change: CatalogChange) => T | Refusal): Promise<T | Refusal> {
    return this.#changes.run(async () => {
      const catalog = this.#catalog.current;
      // Even a refusal is an answer about the present, which a deposed leader does not know.
      if (catalog === undefined || !(await catalog.group.barrier())) return UNAVAILABLE;
      const change = new CatalogChange(this.#core, this.settings, this.#loads, catalog.contents);
      const outcome = decide(change);
      if (outcome instanceof Refusal || change.commands.length === 0) return outcome;
      try {
        return (await catalog.change(change.commands)) ? outcome : UNAVAILABLE;
      } catch (error) {
        this.#core.store.context.halt(error);
        return UNAVAILABLE;
      }
    });
  }

  idle(): Promise<void> {
    return this.#changes.idle();
  }

  #recount(id: number): void {
    const { kinds, rpc } = this.#core;
    const old = this.#counted.get(id);
    if (old !== undefined) this.#loads.count(old.definition, kinds.needsOf(old.definition), old.leader, -1);
    const definition = this.#catalog.definitions.get(id);
    if (definition === undefined) return void this.#counted.delete(id);
    const leader = rpc.leaderOf(id);
    this.#counted.set(id, { definition, leader });
    this.#loads.count(definition, kinds.needsOf(definition), leader, 1);
  }
}

/** One change while it is being decided. `contents` does not show its own commands. */
export class CatalogChange {
  readonly commands: CatalogCommand[] = [];
  readonly #core: NodeCore;
  readonly #settings: PlacementSettings;
  readonly #loads: Loads;

  constructor(
    core: NodeCore,
    settings: PlacementSettings,
    loads: Loads,
    readonly contents: CatalogContents,
  ) {
    this.#core = core;
    this.#settings = settings;
    this.#loads = loads;
  }

  get nowMs(): number {
    return this.#core.clock.nowMs();
  }

  /** Places a new group and adds it. A change makes one at most. */
  create<Spec>(kind: GroupKind<Spec>, spec: Spec): GroupDefinition<Spec> | Refusal {
    let needs = kind.needs(spec);
    // The reconciler later gives it the replicas that cannot be had yet.
    if (needs.isInternal)
      needs = { ...needs, replicas: Math.max(1, this.placer().place({ needs }).replicas.length) };
    const replicas = this.#replicasFor(needs, undefined);
    if (replicas instanceof Refusal) return replicas;
    const volatile = needs.storage === "memory" && replicas.length === 1;
    return this.put({
      id: this.contents.lastId + 1,
      kind: kind.name,
      created: msToNanoseconds(this.nowMs),
      version: 1,
      placement: { replicas, leaving: [], founders: replicas, departed: [], volatile },
      spec,
    });
  }

  /** Gives a group another spec, and moves it if its needs have changed. */
  update<Spec>(current: GroupDefinition<Spec>, spec: Spec): GroupDefinition<Spec> | Refusal {
    const replicas = this.#replicasFor(this.#core.kinds.of(current).needs(spec), current);
    return replicas instanceof Refusal ? replicas : this.put({ ...withReplicas(current, replicas), spec });
  }

  put<Spec>(definition: GroupDefinition<Spec>): GroupDefinition<Spec> {
    this.commands.push({ kind: "putGroup", definition });
    return definition;
  }

  /** False if there is no such group. */
  delete(id: number): boolean {
    const exists = this.contents.definitions.has(id);
    if (exists) this.commands.push({ kind: "deleteGroup", id });
    return exists;
  }

  putMember(member: Member): void {
    this.commands.push({ kind: "putMember", member });
  }

  placer(): Placer {
    const { self, mesh, kinds, rpc } = this.#core;
    const { members } = this.contents;
    const own = { memory: this.#core.usageOf("memory").bytesMax, file: this.#core.usageOf("file").bytesMax };
    const candidates =
      mesh === undefined
        ? [{ name: self, tags: [], bytesMax: own, isAvailable: true }]
        : [...members.values()].filter(({ removed }) => !removed).map((each) => this.#candidateOf(each, own));
    return new Placer(candidates, this.#loads, {
      uniqueTag: mesh && this.#settings.uniqueTag,
      leaderOf: (id) => rpc.leaderOf(id),
      needsOf: (definition) => kinds.needsOf(definition),
    });
  }

  /** Whether the node is up, has caught up, and is not about to stop. */
  isAvailable(node: string): boolean {
    const profile = this.#profileOf(node);
    return profile?.ready === true && !profile.leaving;
  }

  #replicasFor(needs: Needs, current: GroupDefinition | undefined): readonly string[] | Refusal {
    const { self, mesh, kinds } = this.#core;
    const before = current && kinds.needsOf(current);
    const wishOf = ({ replicas, tags }: Needs): string => JSON.stringify([replicas, tags]);
    let replicas = current?.placement.replicas ?? [self];
    if (mesh !== undefined) {
      // A cluster's name that is already stored is let be, so that the group can still be updated.
      const cluster = needs.cluster ?? mesh.clusterName;
      if (cluster !== mesh.clusterName && cluster !== before?.cluster) return noSuitablePeers();
      if (before === undefined || wishOf(before) !== wishOf(needs)) {
        const replicatedMax = needs.isInternal ? Infinity : this.#settings.replicatedMax;
        const choice = this.placer().place({ needs, current, replicatedMax });
        if (choice.refusal !== undefined) return choice.refusal;
        replicas = choice.replicas;
      }
    }
    const grows = needs.reservedBytes > (before?.reservedBytes ?? 0);
    return !grows || this.placer().hasSpace(replicas, needs, current) ? replicas : NO_SPACE[needs.storage];
  }

  /** A node that has not stated a limit, or is down and limited by its disk alone, is taken to be like this one. */
  #candidateOf(member: Member, own: Candidate["bytesMax"]): Candidate {
    const { name } = member;
    const profile = this.#profileOf(name);
    const { tags, bytesMax } = profile ?? member;
    const memory = bytesMax === undefined ? own.memory : (bytesMax.memory ?? Number.MAX_SAFE_INTEGER);
    const file = bytesMax?.file ?? profile?.diskBytes ?? own.file;
    return {
      name,
      tags,
      bytesMax: { memory, file },
      isAvailable: this.isAvailable(name),
      isJoining:
        this.#core.groupOf(CATALOG_GROUP)?.consensus?.raft.membership.voters.includes(name) === false,
      isOverdrawn: profile?.overdrawn === true,
    };
  }

  /** Undefined for a node that is down. */
  #profileOf(node: string): Profile | undefined {
    const { self, mesh, peers } = this.#core;
    if (node === self) return mesh?.profile;
    return peers.isUp(node) ? mesh?.peers.get(node)?.profile : undefined;
  }
}
