// What the catalog's leader does for the cluster as a whole. Unasked, it admits the nodes that come, lets go of removed
// ones, raises the format and mends placements. For an operator, it takes a replica or a server away.
import type { Mesh } from "../../mesh/mesh.js";
import type { Membership } from "../../raft/raft.js";
import { isSameSet, stepTowards } from "../../replica/membership-steps.js";
import { FORMAT_VERSION } from "../../store/frames.js";
import { Refusal } from "../../support/refusal.js";
import type { NodeCore } from "../core.js";
import { type GroupDefinition, hostsOf, type Member, withReplicas } from "../definition.js";
import { type Catalog, type CatalogHost, memberNames } from "./catalog.js";
import type { CatalogChange, CatalogLeader } from "./leader.js";

const STEP_MS = 50;

const NOT_A_REPLICA = new Refusal(400, 10040, "peer not a member");
const NOT_A_MEMBER = new Refusal(400, 10044, "server is not a member of the cluster");
const NOWHERE_TO_GO = new Refusal(503, 10075, "peer remap failed");

export class Reconciler {
  readonly #core: NodeCore;
  readonly #mesh: Mesh;
  readonly #catalog: CatalogHost;
  readonly #leader: CatalogLeader;
  #due = false;
  #working = false;
  /** The last pass left a group short of replicas or zones, so space that is freed is a reason for another. */
  #hasUnmended = false;
  #lastStanding = "";
  #lastFormatLine = "";

  constructor(core: NodeCore, mesh: Mesh, catalog: CatalogHost, leader: CatalogLeader) {
    this.#core = core;
    this.#mesh = mesh;
    this.#catalog = catalog;
    this.#leader = leader;
    const wake = (): void => this.wake();
    mesh.watch({ onPeerUp: wake, onPeerDown: wake, onProfile: wake });
    catalog.defined.add((before) => {
      if (this.#hasUnmended && before !== undefined && core.kinds.needsOf(before).reservedBytes > 0) wake();
    });
  }

  /** To be called after each step of the catalog's group. */
  onProgress({ group }: Catalog): void {
    const standing = `${group.leading} ${group.consensus?.raft.membership.voters.join()}`;
    if (standing !== this.#lastStanding) this.wake();
    this.#lastStanding = standing;
  }

  /** To be called when something that members or placements depend on may have changed. */
  wake(): void {
    this.#due = true;
    if (!this.#working && this.#catalog.current?.group.leading === true) this.#core.spawn(this.#work());
  }

  /** Moves the group's replica off that node, to another. False if there is no such group. */
  removePeer(id: number, node: string): Promise<boolean | Refusal> {
    return this.#leader.change((change) => {
      const current = change.contents.definitions.get(id);
      if (current === undefined) return false;
      if (!current.placement.replicas.includes(node)) return NOT_A_REPLICA;
      const needs = this.#core.kinds.needsOf(current);
      const { replicas } = change.placer().place({ needs, current, shunned: node });
      // With nowhere to go it would be put straight back.
      if (replicas.length < current.placement.replicas.length) return NOWHERE_TO_GO;
      change.put(withReplicas(current, replicas));
      return true;
    });
  }

  /** Takes the node out of the cluster. The next pass moves its replicas. */
  async removeServer(node: string): Promise<true | Refusal> {
    const outcome = await this.#leader.change<true>((change) => {
      const member = change.contents.members.get(node);
      if (member === undefined || member.removed) return NOT_A_MEMBER;
      if (memberNames(change.contents).length === 1) return NOWHERE_TO_GO;
      const obstacle = this.#obstacleToRemoving(node, change);
      if (obstacle !== undefined) return new Refusal(503, 10075, `peer remap failed, ${obstacle}`);
      change.putMember({ ...member, removed: true });
      return true;
    });
    if (outcome === true) this.wake();
    return outcome;
  }

  #obstacleToRemoving(node: string, change: CatalogChange): string | undefined {
    const { kinds } = this.#core;
    const held = [...change.contents.definitions.values()].filter(
      ({ placement }) => !placement.volatile && placement.replicas.includes(node),
    );
    // Only a group's own leader can move it, and without this node these can have none.
    const stranded = held.find(({ placement }) => placement.replicas.length <= 2);
    if (stranded !== undefined && !change.isAvailable(node)) {
      const remedy = kinds.needsOf(stranded).isInternal ? "" : `, or delete the ${stranded.kind}`;
      return `${kinds.titleOf(stranded)} cannot move while that server is down. Start the server${remedy}`;
    }
    const placer = change.placer();
    for (const current of held.filter(({ placement }) => placement.replicas.length === 1)) {
      const { replicas, refusal } = placer.place({ needs: kinds.needsOf(current), current, shunned: node });
      if (replicas.length === 0)
        return `that server has the only replica of ${kinds.titleOf(current)}, and there are ${refusal!.description}`;
      placer.replace(current, withReplicas(current, replicas));
    }
    return undefined;
  }

  async #work(): Promise<void> {
    const core = this.#core;
    this.#working = true;
    for (let catalog = this.#catalog.current; catalog?.group.leading; catalog = this.#catalog.current) {
      if (this.#due) {
        this.#due = false;
        const news = this.#changedMembers(catalog);
        if (news.length > 0)
          await this.#leader.change((change) => news.forEach((each) => change.putMember(each)));
        await this.#raiseFormat(catalog);
        await this.#leader.change((change) => this.#mend(change));
        await this.#leader.change((change) => this.#replaceVolatile(change));
      } else if (stepTowards(catalog.group.consensus!, this.#membership(catalog), core.self)) break;
      else if (!(await core.sleep(STEP_MS))) break;
    }
    this.#working = false;
  }

  /** Nodes that are up, and that the catalog does not have as they are. */
  #changedMembers({ contents }: Catalog): Member[] {
    const mesh = this.#mesh;
    const peers = [...mesh.peers.values()].filter(({ name }) => this.#core.peers.isUp(name));
    return [{ name: mesh.self, profile: mesh.profile }, ...peers].flatMap(
      ({ name, profile: { storeId, tags, format, bytesMax } }) => {
        const known = contents.members.get(name);
        const isKnown =
          known?.storeId === storeId &&
          (known.removed ||
            JSON.stringify([known.tags, known.format, known.bytesMax]) ===
              JSON.stringify([tags, format, bytesMax]));
        return isKnown ? [] : [{ name, storeId, tags, format, bytesMax, removed: false }];
      },
    );
  }

  /** Lets groups write this release's format, once every node that reads their logs has offered it. */
  async #raiseFormat(catalog: Catalog): Promise<void> {
    const voters = catalog.group.consensus?.raft.membership.voters ?? [];
    const behind = await this.#leader.change(({ contents, commands }) => {
      const { format, members, definitions } = contents;
      if (format >= FORMAT_VERSION) return undefined;
      const readers = new Set([
        ...voters,
        ...memberNames(contents),
        ...[...definitions.values()].flatMap(hostsOf),
      ]);
      const older = [...readers].filter((name) => (members.get(name)?.format ?? 1) < FORMAT_VERSION);
      if (older.length === 0) commands.push({ kind: "raiseFormat", format: FORMAT_VERSION });
      return older.sort();
    });
    if (!Array.isArray(behind)) return;
    // A member that is down for good holds the format back, and nothing but the log would show it.
    const line =
      behind.length === 0
        ? `The cluster now writes store format ${FORMAT_VERSION}`
        : `The cluster stays at store format ${catalog.contents.format} until these members are upgraded or removed: ${behind.join(", ")}`;
    if (line !== this.#lastFormatLine) this.#core.store.context.logger.info((this.#lastFormatLine = line));
  }

  /** Moves replicas off removed nodes and out of a shared zone, and gives short groups the nodes that have come. */
  #mend(change: CatalogChange): void {
    const { kinds } = this.#core;
    const { members, definitions } = change.contents;
    const placer = change.placer();
    const isWell = (definition: GroupDefinition): boolean =>
      definition.placement.replicas.filter((node) => members.get(node)?.removed !== true).length ===
        kinds.needsOf(definition).replicas && !placer.sharesZone(definition);
    this.#hasUnmended = false;
    for (const current of definitions.values()) {
      const { placement } = current;
      if (isWell(current)) continue;
      if (placement.volatile && !placement.replicas.every((node) => change.isAvailable(node))) continue;
      const { replicas } = placer.place({ needs: kinds.needsOf(current), current, isRepair: true });
      const isChanged = replicas.length > 0 && !isSameSet(replicas, placement.replicas);
      const next = isChanged ? change.put(withReplicas(current, replicas)) : current;
      this.#hasUnmended ||= !isWell(next);
      placer.replace(current, next);
    }
  }

  /** A volatile group ends with its node's process. If that node was removed, it starts again on another. */
  #replaceVolatile(change: CatalogChange): void {
    const { members, definitions } = change.contents;
    let id = change.contents.lastId;
    const placer = change.placer();
    const isGone = (node: string): boolean =>
      members.get(node)?.removed === true && !change.isAvailable(node);
    for (const old of definitions.values()) {
      if (!old.placement.volatile || !old.placement.replicas.every(isGone)) continue;
      const { replicas, refusal } = placer.place({ needs: this.#core.kinds.needsOf(old) });
      this.#hasUnmended ||= refusal !== undefined;
      if (refusal !== undefined) continue;
      const placement = { ...old.placement, replicas, founders: replicas };
      change.delete(old.id);
      placer.replace(old, change.put({ ...old, id: ++id, placement }));
    }
  }

  /** A removed node is a learner whenever it is up: it has to hear that it is out, and that its groups have moved. */
  #membership({ contents, group }: Catalog): Membership {
    const { self, peers } = this.#core;
    const { voters } = group.consensus!.raft.membership;
    const isUp = (node: string): boolean => node === self || peers.isUp(node);
    const isRemoved = (node: string): boolean => contents.members.get(node)?.removed === true;
    const nodes = [...new Set([...voters, ...contents.members.keys()])];
    return {
      voters: nodes.filter((node) => !isRemoved(node) && (voters.includes(node) || isUp(node))),
      learners: nodes.filter((node) => isRemoved(node) && isUp(node)),
    };
  }
}
