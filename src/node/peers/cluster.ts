import { isDeepStrictEqual } from "node:util";
import type { Leaders } from "../../mesh/leaders.js";
import type { Mesh, Profile } from "../../mesh/mesh.js";
import { asCounts, NOTHING, orNothing, type RpcMethod } from "../../mesh/rpc.js";
import { decodeMembership } from "../../raft/codec.js";
import { CatchUp } from "../../replica/catch-up.js";
import { CheckpointSource } from "../../replica/checkpoint-source.js";
import type { AnyGroup } from "../../replica/group.js";
import { Scrub } from "../../replica/scrub.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { type Catalog, type CatalogHost, memberNames } from "../catalog/catalog.js";
import type { CatalogLeader } from "../catalog/leader.js";
import { hasTags, noSuitablePeers } from "../catalog/placement.js";
import { Reconciler } from "../catalog/reconciler.js";
import type { NodeCore } from "../core.js";
import { CATALOG_GROUP, hostsOf } from "../definition.js";
import type { Usage } from "../kind.js";
import type { Hosting } from "../replicas/hosting.js";
import { Rollback } from "../replicas/rollback.js";
import type { Transport } from "./transport.js";
import { Witnesses } from "./witnesses.js";

const CALL_TIMEOUT_MS = 2000;
const RETRY_MS = 25;
const HAND_OVER_MS_MAX = 3000;
const WATCH_MS = 1000;
/** An election, or a short repair, is no reason to restart a node or to stop sending it clients. */
const GRACE_MS = 5000;
/** A follower within this many entries of its leader is only as far behind as load puts it. */
const CURRENT_LAG_MAX = 1024;
/** The size of a disk is announced again when it is off by one part in this many. */
const DISK_DRIFT_SHARE = 64;

/** Gives the catalog's index once its leader has confirmed that it leads. */
const SYNC: RpcMethod<undefined, { readonly index: number } | undefined> = {
  name: "catalog.sync",
  request: NOTHING,
  answer: orNothing(asCounts("index")),
  timeoutMs: CALL_TIMEOUT_MS,
  isRepeatable: true,
};

export interface GroupReport {
  readonly leader: string | undefined;
  /** Every other replica. */
  readonly replicas: readonly {
    readonly name: string;
    /** It is whole, a voter, and no further behind than ordinary load puts it. */
    readonly current: boolean;
    readonly offline: boolean;
    /** In log entries. */
    readonly lag: number;
  }[];
}

/** Which replica is to lead next. With neither field, successors take turns. */
export interface SuccessorWish {
  readonly preferred?: string | undefined;
  readonly tags?: readonly string[] | undefined;
}

export interface ClusterParts {
  readonly core: NodeCore;
  readonly mesh: Mesh;
  readonly transport: Transport;
  readonly catalog: CatalogHost;
  readonly catalogLeader: CatalogLeader;
  readonly hosting: Hosting;
  readonly catchUpBytesMax: number;
}

/** All that a node does, and can tell, only because it has peers. */
export class Cluster {
  readonly mesh: Mesh;
  readonly reconciler: Reconciler;
  readonly scrub: Scrub;
  readonly #parts: ClusterParts;
  readonly #leaders: Leaders;
  readonly #catchUp: CatchUp;
  readonly #health = new Health();
  readonly #witnesses: Witnesses;
  readonly #rollback: Rollback;
  #awaitsWitnesses = false;
  #profileSeen: Profile | undefined;
  #joining = false;

  constructor(parts: ClusterParts) {
    this.#parts = parts;
    const { core, mesh, catalog, catalogLeader, hosting } = parts;
    const { rpc } = core;
    this.mesh = mesh;
    this.#leaders = rpc.leaders!;
    // One damaged file is a reason to look at the rest.
    const scrub = (group: number): void => core.spawn(this.scrub.check(group));
    this.#catchUp = new CatchUp(core, mesh, parts.catchUpBytesMax, scrub);
    this.scrub = new Scrub(core, (id) => {
      const hosted = hosting.groups.get(id);
      return hosted !== undefined && hostsOf(hosted.definition).length > 1;
    });
    this.reconciler = new Reconciler(core, mesh, catalog, catalogLeader);
    this.#rollback = new Rollback({ ...parts, syncCatalog: (timeoutMs) => this.syncCatalog(timeoutMs) });
    const voters = (): readonly string[] => this.#catalogVoters();
    this.#witnesses = new Witnesses(core, mesh, voters, (witness) => this.#onRolledBack(witness));
    new CheckpointSource(core, mesh, scrub);

    hosting.started.add((id) => this.#onGroupStarted(id));
    hosting.damaged.add((id) => this.#repairIfUnsound(id));
    rpc.serve(SYNC, async () => {
      const group = catalog.current?.group;
      return group !== undefined && (await group.barrier()) ? { index: group.appliedIndex } : undefined;
    });
  }

  /** Begins to take part in the cluster. Until then the node neither announces nor reconciles the catalog. */
  start(): void {
    const { catalog, transport } = this.#parts;
    catalog.progressed.add((replica) => this.#onCatalogProgress(replica));
    transport.watchDisk();
    this.#witnesses.start();
    this.#awaitsWitnesses = catalog.current !== undefined;
    this.#watchSelf();
  }

  /** Waits until the other members have had their say on whether this store is an old copy. False if it stops first. */
  async hearWitnesses(): Promise<boolean> {
    await this.#rollback.resume();
    if (!(await this.#witnesses.whenHeard())) return false;
    this.#awaitsWitnesses = false;
    return true;
  }

  /** This node has learnt which cluster it is in. */
  onIdentified(): void {
    this.#parts.transport.reviewAll();
    this.#witnesses.askAll();
  }

  onCatalogStarted(): void {
    this.#onGroupStarted(CATALOG_GROUP);
  }

  /** Before the node stops. */
  flush(): void {
    this.#witnesses.flush();
  }

  /** How often this node has begun to serve a group, since it started. */
  get leadershipsWon(): number {
    return this.#leaders.won;
  }

  /** The node, perhaps this one, that has said it serves the group; undefined while none that is up has. */
  leaderOf(group: number): string | undefined {
    return this.#leaders.of(group);
  }

  /** Calls back after `leaderOf(group)` may have changed, until the returned function is called. */
  watchLeaders(callback: (group: number) => void): () => void {
    return this.#leaders.changed.add(callback);
  }

  /** Whether they are up or not. */
  members(): readonly string[] {
    const contents = this.#parts.catalog.current?.contents;
    return contents === undefined ? [] : memberNames(contents);
  }

  /** Brings this node's catalog up to every change committed so far. False if no leader confirms that in time. */
  async syncCatalog(timeoutMs: number): Promise<boolean> {
    const { core, catalog } = this.#parts;
    const endMs = core.clock.monotonicMs() + timeoutMs;
    const asking = core.rpc.callLeader(CATALOG_GROUP, { ...SYNC, leaderWaitMs: timeoutMs }, undefined);
    const answer = await core.within(timeoutMs, asking);
    if (answer === undefined) return false;
    const hasApplied = (): boolean => (catalog.current?.group.appliedIndex ?? 0) >= answer.index;
    return core.until(catalog.progressed, hasApplied, endMs - core.clock.monotonicMs());
  }

  /** Undefined unless this node has a replica of the group. Lag and currency are known only on its leader. */
  report(id: number): GroupReport | undefined {
    const { core, catalog, hosting } = this.#parts;
    const raft = core.groupOf(id)?.consensus?.raft;
    if (raft === undefined) return undefined;
    const { voters, learners } = raft.membership;
    const planned = hosting.groups.get(id)?.definition.placement.replicas ?? [];
    const progress = new Map(raft.progress().map((follower) => [follower.id, follower]));
    const joining = learners.filter((name) => catalog.current?.contents.members.get(name)?.removed !== true);
    const others = [...new Set([...voters, ...joining, ...planned])].filter(
      (name) => name !== (raft.leader ?? core.self),
    );
    const replicas = others.sort().map((name) => {
      const follower = progress.get(name);
      const offline = name !== core.self && !core.peers.isUp(name);
      const lag = follower === undefined ? 0 : raft.lastIndex - follower.matchIndex;
      const keepsUp =
        follower?.state === "streaming" &&
        !core.quarantines.of(id).has(name) &&
        follower.amnesia === 0 &&
        follower.matchIndex > 0 &&
        lag <= CURRENT_LAG_MAX;
      return { name, offline, lag, current: keepsUp && !offline && voters.includes(name) };
    });
    return { leader: raft.leader, replicas };
  }

  /** Only on the group's leader. Resolves once another replica leads. */
  async stepDown(id: number, { preferred, tags = [] }: SuccessorWish): Promise<true | Refusal> {
    const { core } = this.#parts;
    const group = core.groupOf(id);
    if (group?.leading !== true) return UNAVAILABLE;
    if (preferred === core.self) return noSuitablePeers(`preferred server "${preferred}" is already leader`);
    const { consensus } = group;
    if (consensus?.raft.membership.voters.length === 1 && preferred === undefined) return true;
    const isWanted = (node: string): boolean =>
      (preferred ?? node) === node && hasTags(this.mesh.peers.get(node)?.profile.tags ?? [], tags);
    if (consensus?.handOver(isWanted) !== true)
      return noSuitablePeers("no replica that may lead is up and current");
    const hasMoved = await core.until(
      this.#leaders.changed,
      () => this.#isLedElsewhere(id),
      HAND_OVER_MS_MAX,
    );
    return hasMoved || UNAVAILABLE;
  }

  /** Gives away every leadership that another node can take, and takes no more. */
  async handOver(): Promise<void> {
    const { core } = this.#parts;
    const endMs = core.clock.monotonicMs() + HAND_OVER_MS_MAX;
    this.#parts.transport.leaving = true;
    this.mesh.announce({ leaving: true });
    const leadsWithSuccessor = ({ consensus }: AnyGroup): boolean =>
      consensus?.raft.role === "leader" &&
      consensus.raft.membership.voters.some((node) => core.peers.mayLead(node));
    const handed = core.groups().filter(leadsWithSuccessor);
    for (const { consensus } of handed) consensus?.yieldIfReluctant();
    // Its own vote may be needed for the successor's election, and its clients are best left with a leader.
    const isDone = ({ id }: AnyGroup): boolean => !core.slots.has(id) || this.#isLedElsewhere(id);
    while (!handed.every(isDone) && core.clock.monotonicMs() < endMs && (await core.sleep(RETRY_MS)));
  }

  unhealthy(): string | undefined {
    const { hosting, catalog, core } = this.#parts;
    const troubles = new Map<number, string>();
    const member = catalog.current?.contents.members.get(core.self);
    if (this.#parts.transport.stalled) return "the journal cannot be written";
    if (member?.removed === true && member.storeId === this.mesh.profile.storeId)
      return "this server has been removed from the cluster";
    if (this.#awaitsWitnesses) return "this server is waiting to hear from a majority of its cluster";
    const catalogTrouble = this.#catalogTrouble();
    if (catalogTrouble !== undefined) troubles.set(CATALOG_GROUP, catalogTrouble);
    for (const { slot, definition } of hosting.groups.values()) {
      const trouble = troubleOf(slot.current.group);
      if (trouble === undefined) slot.isNew = false;
      else if (!slot.isNew && definition.placement.replicas.includes(core.self))
        troubles.set(definition.id, trouble);
    }
    const id = this.#health.judge(troubles, core.clock.monotonicMs());
    hosting.established = this.#health.established;
    if (id === undefined) return undefined;
    const hosted = hosting.groups.get(id);
    return `${hosted === undefined ? "the catalog" : core.kinds.titleOf(hosted.definition)} ${troubles.get(id)!}`;
  }

  /** Tells the other nodes what `max_bytes` may reserve here, if that is news. */
  announceCapacity(): void {
    const { usage, diskBytes } = this.#parts.core;
    const stated = ({ bytesMax }: Usage): number | undefined =>
      bytesMax === Infinity ? undefined : bytesMax;
    const bytesMax = { memory: stated(usage.memory), file: stated(usage.file) };
    const told = this.mesh.profile;
    const hasDrifted = Math.abs(diskBytes - (told.diskBytes ?? 0)) * DISK_DRIFT_SHARE > diskBytes;
    const isNews = !isDeepStrictEqual(bytesMax, told.bytesMax) || (bytesMax.file === undefined && hasDrifted);
    if (isNews) this.mesh.announce({ bytesMax, diskBytes });
  }

  #isLedElsewhere(id: number): boolean {
    return (this.leaderOf(id) ?? this.mesh.self) !== this.mesh.self;
  }

  #onGroupStarted(id: number): void {
    this.#parts.transport.onStarted(id);
    this.#rollback.onGroupStarted(id);
    this.#repairIfUnsound(id);
  }

  #repairIfUnsound(id: number): void {
    if (this.#parts.core.groupOf(id)?.sound === false) this.#catchUp.repair(id);
  }

  #onCatalogProgress(catalog: Catalog): void {
    const { core } = this.#parts;
    const { group } = catalog;
    core.claim(CATALOG_GROUP, group.leading);
    this.reconciler.onProgress(catalog);

    const raft = group.consensus?.raft;
    if (this.#joining || troubleOf(group) !== undefined || raft?.appliedIndex !== raft?.commitIndex) return;
    this.#joining = true;
    core.spawn(this.#join());
  }

  async #join(): Promise<void> {
    const { core, hosting, catalog } = this.#parts;
    const { records } = core;
    if (records.get("joinedAfterId") === undefined) {
      // A leader that was elected a moment ago may have yet to commit the creation of a group.
      while (!(await this.syncCatalog(CALL_TIMEOUT_MS))) if (core.stopping) return;
      await records.save("joinedAfterId", catalog.current!.contents.lastId);
    }
    hosting.catchUp();
    this.mesh.announce({ ready: true });
    this.reconciler.wake();
  }

  async #onRolledBack(witness: string): Promise<void> {
    this.mesh.announce({ ready: false });
    await this.#rollback.begin(witness);
    this.#joining = false;
    const catalog = this.#parts.catalog.current;
    if (catalog !== undefined) this.#onCatalogProgress(catalog);
  }

  /** As Raft counts them, which is by the end of the log, whether or not the group has started. */
  #catalogVoters(): readonly string[] {
    const group = this.#parts.catalog.current?.group;
    if (group === undefined) return [];
    const change = group.unapplied().findLast(({ kind }) => kind === "membership");
    return (change === undefined ? group.appliedBase().membership : decodeMembership(change.data)).voters;
  }

  #catalogTrouble(): string | undefined {
    const { catalog, core, hosting } = this.#parts;
    const { group, contents } = catalog.current ?? {};
    if (group === undefined || contents === undefined) return "is waiting for the cluster to form";
    const isAdmitted =
      contents.members.get(core.self)?.storeId === this.mesh.profile.storeId &&
      group.consensus?.raft.membership.voters.includes(core.self) === true;
    const isActedOn = this.#health.established || (this.mesh.profile.ready && hosting.inStep);
    const leaderless = this.leaderOf(CATALOG_GROUP) === undefined ? "has no leader" : undefined;
    return (
      troubleOf(group) ?? leaderless ?? (isAdmitted && isActedOn ? undefined : "is admitting this server")
    );
  }

  /** Health is judged here too, so that patience counts from when a trouble began, however seldom anyone asks. */
  #watchSelf(): void {
    this.unhealthy();
    this.announceCapacity();
    // The mesh tells of a change in a peer's tags, and not of one in this node's own.
    if (this.mesh.profile !== this.#profileSeen) this.reconciler.wake();
    this.#profileSeen = this.mesh.profile;
    this.#parts.core.after(WATCH_MS, () => this.#watchSelf());
  }
}

/** What keeps a replica from doing its part; undefined if nothing does. Lag is not a reason, once it has caught up. */
function troubleOf(group: AnyGroup): string | undefined {
  const { consensus } = group;
  // A quarantine costs one group, and is no reason to restart the node or to send it no clients.
  if (group.quarantineCause !== undefined) return undefined;
  if (consensus === undefined || group.stopped) return "is being loaded";
  if (!group.sound || consensus.raft.repairing) return "is being repaired from its other replicas";
  if (consensus.raft.leader === undefined) return "has no leader";
  return consensus.caughtUp ? undefined : "is catching up";
}

/** Strict until the node has first been well, so that a rolling restart can wait on it; patient afterwards. */
class Health {
  established = false;
  /** When each trouble that is still there was first seen. */
  readonly #since = new Map<number, number>();

  /** Takes each group's trouble, by its id, and gives the first group whose trouble counts. */
  judge(troubles: ReadonlyMap<number, string>, nowMs: number): number | undefined {
    const since = this.#since;
    for (const id of since.keys()) if (!troubles.has(id)) since.delete(id);
    for (const id of troubles.keys()) if (!since.has(id)) since.set(id, nowMs);
    this.established ||= troubles.size === 0;
    for (const id of troubles.keys()) if (!this.established || nowMs - since.get(id)! >= GRACE_MS) return id;
    return undefined;
  }
}
