// What a member does for replicas that have forgotten votes and acknowledgements: those of a store that is an old copy,
// of a wiped one, or of a journal whose last batch is broken. A leader cures such an amnesia in the usual way.
//
// A group may have no majority without the replica: one of one or two voters, or any whose nodes were restored together.
// So the replica also asks every other host how far its log goes. The furthest covers whatever survives of the replica's
// promises, and it votes again as if it had that log. If those that forgot could have committed by themselves, the
// group first gives up every mark (a stream's sequence) that they may have used.
//
// A sole voter needs nobody in order to lead, so an old copy of one may have done so before it was exposed. Its log and
// a learner's may then differ in committed entries, even of one term. The furthest is kept, and the others start over.
//
// A replica that knows which entries it lost backs only a candidate that has them, and a leader may have sent them to
// nobody. Where no election can do without its vote, the loss is therefore treated as an amnesia.
//
// A wiped replica does this only if no other voter has forgotten too. A majority that was started without its volumes
// must wait for them, and not go on from what the rest happen to hold. So must one that knows it has
// lost entries which no other replica has. Giving those up is for the operator to choose, and the log says how.
import type { Mesh } from "../../mesh/mesh.js";
import { asJson, FLAG, type RpcMethod } from "../../mesh/rpc.js";
import { isMajority } from "../../raft/membership.js";
import type { Position, Raft } from "../../raft/raft.js";
import { isAtLeast } from "../../raft/types.js";
import { isSameSet } from "../../replica/membership-steps.js";
import { Refusal } from "../../support/refusal.js";
import type { CatalogLeader } from "../catalog/leader.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP, type GroupDefinition, hostsOf } from "../definition.js";
import type { GroupKind } from "../kind.js";
import type { Hosting } from "./hosting.js";

const ROUND_MS = 250;
const CALL_TIMEOUT_MS = 2000;
/** Far longer than an election or a survey takes among replicas that are all up. */
const STUCK_MS = 30_000;

/** Where one node's replica of a group stands. */
interface Standing {
  readonly id: number;
  readonly node: string;
  readonly term: number;
  /** The end of its log, with any entries that it knows it has lost. */
  readonly reached: Position;
  readonly voters: readonly string[];
  readonly hasAmnesia: boolean;
  /** It has lost only the end of its history, as an old copy has, and is not new or wiped. */
  readonly isRolledBack: boolean;
  /** Of the definition that its node has acted on. */
  readonly version: number;
}

const STANDINGS: RpcMethod<readonly number[], Standing[]> = {
  name: "replica.standings",
  request: asJson(),
  answer: asJson(),
  timeoutMs: CALL_TIMEOUT_MS,
};

/** These groups may have acknowledged entries that no replica has, and are to resume above any such mark. */
const ABANDON: RpcMethod<readonly number[], boolean> = {
  name: "catalog.abandon",
  request: asJson(),
  answer: FLAG,
  timeoutMs: Infinity,
};

interface Verdict extends Pick<Standing, "id" | "reached"> {
  /** `standAlone`: the furthest log is a learner's, which no election could choose. `startOver`: it may have forked. */
  readonly action: "standAlone" | "startOver";
}

const REPLACE: RpcMethod<Verdict, boolean> = {
  name: "replica.replace",
  request: asJson(),
  answer: FLAG,
  timeoutMs: CALL_TIMEOUT_MS,
};

export interface RollbackParts {
  readonly core: NodeCore;
  readonly mesh: Mesh;
  readonly catalogLeader: CatalogLeader;
  readonly hosting: Hosting;
  syncCatalog(timeoutMs: number): Promise<boolean>;
}

export class Rollback {
  readonly #parts: RollbackParts;
  readonly #core: NodeCore;
  /** The groups whose replicas here come from the old copy, and are not whole yet. */
  #pending: Set<number>;
  /** The groups whose replicas here started with amnesia, and may have it still. */
  readonly #amnesiac = new Set<number>();
  /** The groups whose replicas here started without entries that they know of, and may lack them still. */
  readonly #damaged = new Set<number>();
  readonly #replacing = new Set<number>();
  /** For groups that have given up their marks, a version of the definition that says so. */
  readonly #abandonedIn = new Map<number, number>();
  /** For each damaged or amnesiac replica that waits for a leader with every host up, when to say so, if it has not. */
  #reportAtMs = new Map<number, number>();
  #isWorking = false;

  constructor(parts: RollbackParts) {
    this.#parts = parts;
    const { core, catalogLeader } = parts;
    this.#core = core;
    this.#pending = new Set(core.records.get("rolledBack"));
    core.rpc.serve(STANDINGS, (ids) => ids.flatMap((id) => this.#standingOf(id) ?? []));
    core.rpc.serve(REPLACE, (verdict) => this.#replace(verdict));
    core.rpc.serve(ABANDON, async (ids) => {
      const outcome = await catalogLeader.change((change) => {
        for (const old of ids.flatMap((id) => change.contents.definitions.get(id) ?? [])) {
          const spec = core.kinds.of(old).marks?.abandon(old, change.nowMs) ?? old.spec;
          change.put({ ...old, version: old.version + 1, spec });
        }
      });
      return !(outcome instanceof Refusal);
    });
  }

  /** Before the groups start, if an earlier run had not finished. */
  async resume(): Promise<void> {
    const groups = [...this.#pending].flatMap((id) => this.#core.groupOf(id) ?? []);
    await Promise.all(groups.map(({ store }) => store.saveRepair("amnesia")));
    this.#work();
  }

  /** The groups may be running already, if the only peer that knew has just come. */
  async begin(witness: string): Promise<void> {
    const { core } = this.#parts;
    const { records } = core;
    const { logger, meters } = core.store.context;
    meters.noteDamage();
    logger.error(
      `This node's store is an old copy: ${witness} has seen a later one. Its replicas neither vote nor lead until ` +
        "they have caught up, and those with no other copy have lost what they stored since",
    );
    const groups = core.groups().filter(({ store }) => store.files);
    this.#pending = new Set(groups.map(({ id }) => id));
    this.#abandonedIn.clear();
    for (const { consensus } of groups) consensus?.forget();
    await Promise.all([
      records.save("rolledBack", [...this.#pending]),
      // It may have been in groups that were made after the copy.
      records.remove("joinedAfterId"),
      ...groups.map(({ store }) => store.saveRepair("amnesia")),
    ]);
    this.#work();
  }

  onGroupStarted(id: number): void {
    const raft = this.#core.groupOf(id)?.consensus?.raft;
    if (raft?.repairing !== true) return;
    if (raft.hasAmnesia) this.#amnesiac.add(id);
    // No leader will come to send a sole voter the entries that it knows it has lost.
    else if (isSameSet(raft.membership.voters, [this.#core.self])) this.#forget(id);
    else this.#damaged.add(id);
    this.#work();
  }

  #forget(id: number): void {
    const group = this.#core.groupOf(id)!;
    group.consensus!.forget();
    this.#core.spawn(group.store.saveRepair("amnesia"));
    this.#amnesiac.add(id);
  }

  get #hasWork(): boolean {
    return this.#pending.size > 0 || this.#amnesiac.size > 0 || this.#damaged.size > 0;
  }

  #work(): void {
    if (!this.#isWorking && this.#hasWork) this.#core.spawn(this.#run());
  }

  async #run(): Promise<void> {
    const { core, hosting } = this.#parts;
    const { records } = core;
    const needsSurvey = (id: number): boolean =>
      this.#hasAmnesia(id) &&
      (this.#pending.has(id) ||
        (this.#amnesiac.has(id) && this.#core.groupOf(id)?.consensus?.raft.leader === undefined));
    this.#isWorking = true;
    while (this.#hasWork && (await core.sleep(ROUND_MS))) {
      if (this.#damaged.size > 0) await this.#settleDamaged();
      for (const id of this.#amnesiac) if (!this.#hasAmnesia(id)) this.#amnesiac.delete(id);
      this.#reportStuck();
      if (needsSurvey(CATALOG_GROUP)) await this.#settleCatalog();
      const surveyed = (): number[] =>
        [...new Set([...this.#pending, ...this.#amnesiac])].filter(
          (id) => hosting.groups.has(id) && needsSurvey(id),
        );
      if (this.#pending.size === 0 && surveyed().length === 0) continue;
      // Only the present catalog says which nodes hold a group.
      if (records.get("joinedAfterId") === undefined || !(await this.#catchUpWithCatalog())) continue;
      const pending = this.#pending;
      const isLeft = (id: number): boolean =>
        core.slots.has(id) && this.#core.groupOf(id)?.consensus?.raft.repairing !== false;
      const left = [...pending].filter(isLeft);
      if (left.length < pending.size) await records.save("rolledBack", [...(this.#pending = new Set(left))]);
      await this.#settle(surveyed());
    }
    this.#isWorking = false;
  }

  /** Not every host has to answer, since a replica with amnesia promises less than it did before. */
  async #settleDamaged(): Promise<void> {
    const core = this.#core;
    const raftOf = (id: number): Raft | undefined => core.groupOf(id)?.consensus?.raft;
    const isDamaged = (id: number): boolean => raftOf(id)?.repairing === true && !this.#hasAmnesia(id);
    const isWaiting = (id: number): boolean => isDamaged(id) && raftOf(id)?.leader === undefined;
    for (const id of this.#damaged) if (!isDamaged(id)) this.#damaged.delete(id);
    const ids = [...this.#damaged].filter(isWaiting);
    if (ids.length === 0) return;
    for (const [id, standings] of await this.#survey(this.#livePeers, ids)) {
      const own = this.#standingOf(id);
      if (own !== undefined && isWaiting(id) && standings.some((each) => isBlockedBy(own, each)))
        this.#forget(id);
    }
  }

  #reportStuck(): void {
    const { core, hosting } = this.#parts;
    const nowMs = core.clock.monotonicMs();
    const earlier = this.#reportAtMs;
    this.#reportAtMs = new Map();
    for (const id of [...this.#damaged, ...this.#amnesiac]) {
      const consensus = core.groupOf(id)?.consensus;
      if (consensus === undefined || consensus.raft.leader !== undefined) continue;
      const definition = hosting.groups.get(id)?.definition;
      const hosts = definition === undefined ? consensus.raft.membership.voters : hostsOf(definition);
      if (hosts.length < 2 || !hosts.every((node) => node === core.self || consensus.isUp(node))) continue;
      const atMs = earlier.get(id) ?? nowMs + STUCK_MS;
      this.#reportAtMs.set(id, nowMs < atMs ? atMs : Infinity);
      if (nowMs < atMs) continue;
      core.store.context.logger.error(
        `There is no leader of ${definition === undefined ? "the catalog" : core.kinds.titleOf(definition)}, though ` +
          `${hosts.join(", ")} are up. This replica may have lost entries that it acknowledged, and waits for one that ` +
          "has them. If a server was started without its volume, give it back. If no replica has them, go on from " +
          "what one server holds with `holdfast recover`; or, if this is a stream, you can delete it",
      );
    }
  }

  get #livePeers(): string[] {
    return [...this.#parts.mesh.peers.keys()].filter((node) => this.#core.peers.isUp(node));
  }

  async #catchUpWithCatalog(): Promise<boolean> {
    const { hosting } = this.#parts;
    if (!(await this.#parts.syncCatalog(CALL_TIMEOUT_MS))) return false;
    await hosting.idle();
    return hosting.inStep;
  }

  async #settle(ids: readonly number[]): Promise<void> {
    const { core, hosting } = this.#parts;
    const definitions = ids
      .map((id) => hosting.groups.get(id)?.definition)
      .filter((each) => each !== undefined);
    const answers = await this.#survey(new Set(definitions.flatMap(hostsOf)), ids);
    const exposed: GroupDefinition[] = [];
    const settling: Promise<unknown>[] = [];
    const replace = ({ node, id, reached }: Standing, action: Verdict["action"]): Promise<unknown> =>
      core.within(Infinity, core.rpc.call(node, REPLACE, { id, reached, action }));
    for (const definition of definitions) {
      const { id, version } = definition;
      const hosts = hostsOf(definition);
      const standings = (answers.get(id) ?? []).filter(
        (each) => hosts.includes(each.node) && each.version === version,
      );
      if (standings.length < hosts.length || !mayRemember(core.self, standings)) continue;
      const [forked] = this.#pending.has(id) ? mayHaveForked(core.self, standings) : [];
      if (
        version < (this.#abandonedIn.get(id) ?? Infinity) &&
        mayHaveLostMarks(core.kinds.of(definition), definition, standings)
      )
        exposed.push(definition);
      else if (forked !== undefined) settling.push(replace(forked, "startOver"));
      else if (mustStandAlone(standings)) settling.push(replace(furthestOf(standings), "standAlone"));
      else settling.push(this.#remember(id, standings));
    }
    await Promise.all(settling);
    if (exposed.length === 0) return;
    const abandoning = core.rpc.callLeader(
      CATALOG_GROUP,
      ABANDON,
      exposed.map(({ id }) => id),
    );
    if (!(await core.within(Infinity, abandoning)) || !(await this.#catchUpWithCatalog())) return;
    for (const definition of exposed) {
      this.#abandonedIn.set(definition.id, hosting.groups.get(definition.id)?.definition.version ?? 0);
      core.store.context.logger.error(
        `No replica of ${core.kinds.titleOf(definition)} is known to have all that it acknowledged. ` +
          "It keeps what they have, and its sequences jump past any that may have been used",
      );
    }
  }

  /** Every node that is up has to answer, and every voter in the furthest of their logs. */
  async #settleCatalog(): Promise<void> {
    const core = this.#core;
    const nodes = [core.self, ...this.#livePeers];
    const standings = (await this.#survey(nodes, [CATALOG_GROUP])).get(CATALOG_GROUP) ?? [];
    if (standings.length < nodes.length) return;
    const { voters, reached } = furthestOf(standings);
    if (voters.length === 0 || !voters.every((voter) => nodes.includes(voter))) return;
    // A founder that is wiped before the first election may be needed for it, and has nothing to be cured of.
    const isFounding = reached.index === 0 && voters.includes(core.self);
    // A log that names one voter may have lost the entries that added the rest, and a catalog has no marks to give up.
    const mayGoOn =
      voters.length > 1 ? mayRemember(core.self, standings) : isRolledBackOn(core.self, standings);
    if (isFounding || mayGoOn) await this.#remember(CATALOG_GROUP, standings);
  }

  async #survey(nodes: Iterable<string>, ids: readonly number[]): Promise<Map<number, Standing[]>> {
    const { core } = this.#parts;
    const ask = async (node: string): Promise<Standing[]> =>
      (await core.within(Infinity, core.rpc.call(node, STANDINGS, ids))) ?? [];
    const byGroup = new Map<number, Standing[]>();
    for (const standing of (await Promise.all(Array.from(nodes, ask))).flat())
      byGroup.set(standing.id, [...(byGroup.get(standing.id) ?? []), standing]);
    return byGroup;
  }

  /** The vote is saved ahead of the mark, and the mark ahead of its removal, since saves finish in order. */
  async #remember(id: number, standings: readonly Standing[]): Promise<void> {
    const group = this.#core.groupOf(id);
    if (group?.consensus === undefined || group.stopped || !this.#hasAmnesia(id)) return;
    const { reached } = furthestOf(standings);
    group.consensus.drive((raft) => raft.remember(Math.max(...standings.map(({ term }) => term)), reached));
    if (group.consensus.raft.repairing) await group.store.saveRepair({ reached });
  }

  /** False if the replica has moved on since it was surveyed. */
  async #replace({ id, reached, action }: Verdict): Promise<boolean> {
    const standing = this.#standingOf(id);
    if (standing === undefined || !isAtLeast(reached, standing.reached) || this.#replacing.has(id))
      return false;
    this.#replacing.add(id);
    await this.#core.slots.get(id)?.[action]();
    return this.#replacing.delete(id);
  }

  #standingOf(id: number): Standing | undefined {
    const { core, hosting } = this.#parts;
    const group = this.#core.groupOf(id);
    const raft = group?.consensus?.raft;
    if (raft === undefined || group!.stopped) return undefined;
    const { term, reached, hasAmnesia, membership } = raft;
    const version = hosting.groups.get(id)?.definition.version ?? 0;
    const isRolledBack = hasAmnesia && (this.#pending.has(id) || group!.store.repair === "brokenBatch");
    return {
      id,
      node: core.self,
      term,
      reached,
      voters: membership.voters,
      hasAmnesia,
      isRolledBack,
      version,
    };
  }

  #hasAmnesia(id: number): boolean {
    return this.#core.groupOf(id)?.consensus?.raft.hasAmnesia === true;
  }
}

/** Of logs that are equally far, a voter's, or else one that knows its voters. */
function furthestOf(standings: readonly Standing[]): Standing {
  const rankOf = ({ node, voters }: Standing): number =>
    voters.includes(node) ? 2 : Math.min(1, voters.length);
  return standings
    .toSorted((one, other) => rankOf(other) - rankOf(one))
    .reduce((best, each) => (isAtLeast(best.reached, each.reached) ? best : each));
}

/** The nodes that may have lost entries which they acknowledged as voters. */
function forgetfulOf(standings: readonly Standing[]): string[] {
  const { voters } = furthestOf(standings);
  return standings
    .filter(({ node, hasAmnesia, isRolledBack }) => isRolledBack || (hasAmnesia && voters.includes(node)))
    .map(({ node }) => node);
}

function isRolledBackOn(node: string, standings: readonly Standing[]): boolean {
  return standings.some((each) => each.node === node && each.isRolledBack);
}

/** Whether the other's log allows no majority without the damaged replica, which would refuse it a vote. */
function isBlockedBy(damaged: Standing, other: Standing): boolean {
  return needsVoteOf(damaged.node, other) && !isAtLeast(other.reached, damaged.reached);
}

function needsVoteOf(node: string, { voters, hasAmnesia }: Standing): boolean {
  return !hasAmnesia && voters.length <= 2 && voters.includes(node);
}

/** Of three or more voters, those beside a wiped one can elect a leader to cure it. */
function mayRemember(self: string, standings: readonly Standing[]): boolean {
  if (isRolledBackOn(self, standings)) return true;
  // The entry that added a third voter may be in no log but this replica's.
  const isNeeded =
    furthestOf(standings).voters.length <= 2 || standings.some((each) => needsVoteOf(self, each));
  return isNeeded && isSameSet(forgetfulOf(standings), [self]);
}

/** Whether no election could choose the furthest log, and none can choose another meanwhile. */
function mustStandAlone(standings: readonly Standing[]): boolean {
  const { node, voters } = furthestOf(standings);
  // Its other replicas were dropped after the copy was made, so nobody is left to tell it so.
  if (standings.length === 1) return !isSameSet(voters, [node]);
  return voters.length > 0 && !voters.includes(node) && !mayElect(standings);
}

function mayElect(standings: readonly Standing[]): boolean {
  const mayVote = (voter: string): boolean =>
    standings.some((each) => each.node === voter && !each.hasAmnesia);
  return standings.some(
    (each) => !each.hasAmnesia && each.voters.includes(each.node) && isMajority(each.voters, mayVote),
  );
}

/** The replicas to start over for an old copy's sake. Its own comes last, since only its log shows it a sole voter. */
function mayHaveForked(self: string, standings: readonly Standing[]): Standing[] {
  const own = standings.find(({ node }) => node === self);
  if (own === undefined || !isSameSet(own.voters, [self]) || mayElect(standings)) return [];
  const furthest = furthestOf(standings);
  return [...standings.filter((each) => each !== own), own].filter(
    (each) => each !== furthest && each.reached.index > 0,
  );
}

function mayHaveLostMarks(
  kind: GroupKind,
  definition: GroupDefinition,
  standings: readonly Standing[],
): boolean {
  if (kind.marks?.areOwn(definition.spec) !== true) return false;
  const { voters } = furthestOf(standings);
  const forgetful = forgetfulOf(standings);
  const isMostOf = (nodes: readonly string[]): boolean =>
    isMajority(nodes, (node) => forgetful.includes(node));
  // Its membership is on the way from those voters to these replicas, and may have got there unseen.
  return isMostOf(voters) || isMostOf(definition.placement.replicas);
}
