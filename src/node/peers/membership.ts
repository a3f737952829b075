import { isDeepStrictEqual } from "node:util";
import type { AnyGroup } from "../../replica/group.js";
import { decodeMembership } from "../../raft/codec.js";
import { Refusal, UNAVAILABLE } from "../../support/refusal.js";
import { StreamReplica } from "../../streams/replica.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { Catalog } from "../catalog/catalog.js";
import { hasTags, noSuitablePeers } from "../catalog/placement.js";
import type { Registrar } from "../catalog/registrar.js";
import { Steward } from "../catalog/steward.js";
import type { NodeCore } from "../core.js";
import { hostsOf, type StreamDefinition, titleOf } from "../definition.js";
import { CATALOG_GROUP, type Cluster, type GroupReport } from "../directory.js";
import type { Mesh, Profile } from "../../mesh/mesh.js";
import type { NodeRecords } from "../node-records.js";
import { CatchUp } from "../../replica/catch-up.js";
import { CheckpointSource } from "../../replica/checkpoint-source.js";
import { Scrub } from "../../replica/scrub.js";
import type { Hosting } from "../replicas/hosting.js";
import { Rollback } from "../replicas/rollback.js";
import { Health, troubleOf } from "./health.js";
import { Leaders } from "./leaders.js";
import { Transport } from "./transport.js";
import { Witnesses } from "./witnesses.js";

const SYNC = "catalog.sync";
const SETTLE = "catalog.settle";
const ABANDON = "catalog.abandon";
const CALL_TIMEOUT_MS = 2000;
const RETRY_MS = 25;
const HAND_OVER_MS_MAX = 3000;
/** A majority has just answered, so the catalog soon has a leader, unless those nodes have lost their stores. */
const FIRST_SYNC_MS_MAX = 10_000;
const WATCH_MS = 1000;
/** A follower within this many entries of its leader is only as far behind as load puts it. */
const CURRENT_LAG_MAX = 1024;
/** The size of a disk is announced again when it is off by one part in this many. */
const DISK_DRIFT_SHARE = 64;
const NOTHING = Buffer.alloc(0);

export interface MembershipParts {
  readonly core: NodeCore;
  readonly records: NodeRecords;
  readonly hosting: Hosting;
  readonly registrar: Registrar;
  readonly catalog: () => Catalog | undefined;
  readonly capacity: () => {
    readonly bytesMax: NonNullable<Profile["bytesMax"]>;
    readonly diskBytes: number;
  };
}

/** All that a node does only because it has peers. */
export class ClusterMembership implements Cluster {
  readonly transport: Transport;
  readonly #leaders: Leaders;
  readonly #catchUp: CatchUp;
  readonly #scrub: Scrub;
  readonly #steward: Steward;
  readonly #health: Health;
  readonly #witnesses: Witnesses;
  readonly #rollback: Rollback;
  #awaitsWitnesses = false;
  #catalogState = "";
  #profileSeen: Profile | undefined;
  #joining = false;

  constructor(
    private readonly parts: MembershipParts,
    readonly mesh: Mesh,
    catchUpBytesMax: number,
  ) {
    const { core, records, hosting, registrar, catalog } = parts;
    core.peers = this.transport = new Transport(core, mesh);
    this.#leaders = new Leaders(mesh);
    // One damaged file is a reason to look at the rest.
    const scrub = (group: number): void => core.spawn(this.#scrub.check(group));
    this.#catchUp = new CatchUp(core, mesh, catchUpBytesMax, scrub);
    this.#scrub = new Scrub(core, (id) => {
      const hosted = hosting.streams.get(id);
      return hosted !== undefined && hostsOf(hosted.definition).length > 1;
    });
    this.#steward = new Steward(core, mesh, registrar, catalog);
    this.#health = new Health(core.clock);
    this.#rollback = new Rollback({
      core,
      mesh,
      records,
      hosting,
      syncCatalog: (timeoutMs) => this.syncCatalog(timeoutMs),
      abandonSequences: (ids) => this.#abandonSequences(ids),
    });
    this.#witnesses = new Witnesses(
      core,
      mesh,
      records,
      () => this.#catalogVoters(),
      (witness) => this.#onRolledBack(witness),
    );
    new CheckpointSource(core, mesh, scrub);
    registrar.view = {
      clusterName: mesh.clusterName,
      profileOf: (node) =>
        node === core.self ? mesh.profile : core.peers.isUp(node) ? mesh.peers.get(node)?.profile : undefined,
      leaderOf: (group) => this.leaderOf(group),
    };

    const wakeSteward = (): void => this.#steward.wake();
    mesh.watch({ onPeerUp: wakeSteward, onPeerDown: wakeSteward, onProfile: wakeSteward });
    mesh.serve(SYNC, async () => {
      const group = catalog()?.group;
      return group !== undefined && (await group.barrier())
        ? new ByteWriter(8).count(group.appliedIndex).view()
        : NOTHING;
    });
    mesh.serve(SETTLE, async (_, request) => {
      const reader = new ByteReader(request);
      await registrar.settle(reader.count(), reader.count());
      return NOTHING;
    });
    mesh.serve(ABANDON, async (_, request) =>
      Buffer.of(Number((await registrar.abandonSequences(decodeJson<number[]>(request))) === true)),
    );
  }

  /** Calls `startGroups` once the other members have had their say on whether this store is an old copy. */
  async start(startGroups: () => void): Promise<void> {
    const { core, catalog, hosting } = this.parts;
    const group = catalog()?.group;
    this.transport.watchDisk();
    this.#witnesses.start();
    this.#awaitsWitnesses = group !== undefined;
    this.#watchSelf();
    if (group !== undefined) {
      await this.#rollback.resume();
      if (!(await this.#witnesses.whenHeard())) return;
      this.#awaitsWitnesses = false;
      core.spawn(hosting.holdLeadersUntil(this.syncCatalog(FIRST_SYNC_MS_MAX), FIRST_SYNC_MS_MAX));
    }
    startGroups();
    if (group !== undefined) this.onCatalogStarted();
    core.spawn(this.#scrub.run());
  }

  /** This node has learnt which cluster it is in. */
  onIdentified(): void {
    this.transport.reviewAll();
    this.#witnesses.askAll();
  }

  onCatalogStarted(): void {
    this.onGroupStarted(CATALOG_GROUP);
    this.parts.core.spawn(this.#rollback.helpFirstElection());
  }

  /** Before the node stops. */
  flush(): void {
    this.#witnesses.flush();
  }

  get leadershipsWon(): number {
    return this.#leaders.won;
  }

  leaderOf(group: number): string | undefined {
    return this.#leaders.of(group);
  }

  watchLeaders(callback: (group: number) => void): () => void {
    return this.#leaders.watch(callback);
  }

  members(): readonly string[] {
    const members = [...(this.parts.catalog()?.contents.members.values() ?? [])];
    return members.filter(({ removed }) => !removed).map(({ name }) => name);
  }

  async syncCatalog(timeoutMs: number): Promise<boolean> {
    const { core } = this.parts;
    const endMs = core.clock.monotonicMs() + timeoutMs;
    do {
      if ((await core.within(endMs - core.clock.monotonicMs(), this.#syncOnce())) === true) return true;
    } while (core.clock.monotonicMs() + RETRY_MS < endMs && (await core.sleep(RETRY_MS)));
    return false;
  }

  consumerNames(id: number): readonly string[] {
    const replica = this.parts.hosting.streams.get(id)?.slot.current;
    return replica instanceof StreamReplica ? replica.consumerNames : [];
  }

  report(id: number): GroupReport | undefined {
    const { core, hosting } = this.parts;
    const raft = this.#groupOf(id)?.consensus?.raft;
    if (raft === undefined) return undefined;
    const { voters, learners } = raft.membership;
    const planned = hosting.streams.get(id)?.definition.replicas ?? [];
    const progress = new Map(raft.progress().map((follower) => [follower.id, follower]));
    const joining = learners.filter(
      (name) => this.parts.catalog()?.contents.members.get(name)?.removed !== true,
    );
    const others = [...new Set([...voters, ...joining, ...planned])].filter(
      (name) => name !== (raft.leader ?? core.self),
    );
    const replicas = others.sort().map((name) => {
      const follower = progress.get(name);
      const offline = name !== core.self && !core.peers.isUp(name);
      const lag = follower === undefined ? 0 : raft.lastIndex - follower.matchIndex;
      const keepsUp =
        follower?.state === "streaming" &&
        follower.amnesia === 0 &&
        follower.matchIndex > 0 &&
        lag <= CURRENT_LAG_MAX;
      return { name, offline, lag, current: keepsUp && !offline && voters.includes(name) };
    });
    return { leader: raft.leader, replicas };
  }

  async stepDown(
    id: number,
    { preferred, tags = [] }: Parameters<Cluster["stepDown"]>[1],
  ): Promise<true | Refusal> {
    const { core } = this.parts;
    const group = this.#groupOf(id);
    if (group?.leading !== true) return UNAVAILABLE;
    if (preferred === core.self) return noSuitablePeers(`preferred server "${preferred}" is already leader`);
    const { consensus } = group;
    if (consensus?.raft.membership.voters.length === 1 && preferred === undefined) return true;
    const isWanted = (node: string): boolean =>
      (preferred ?? node) === node && hasTags(this.mesh.peers.get(node)?.profile.tags ?? [], tags);
    let unwatch = (): void => {};
    const moved = new Promise<true>((resolve) => {
      unwatch = this.watchLeaders(
        (changed) => changed === id && (this.leaderOf(id) ?? core.self) !== core.self && resolve(true),
      );
    });
    const outcome =
      consensus?.handOver(isWanted) === true
        ? await core.within(HAND_OVER_MS_MAX, moved)
        : noSuitablePeers("no replica that may lead is up and current");
    unwatch();
    return outcome ?? UNAVAILABLE;
  }

  removePeer(group: number, node: string): Promise<true | Refusal> {
    return this.parts.registrar.removePeer(group, node);
  }

  async removeServer(node: string): Promise<true | Refusal> {
    const outcome = await this.parts.registrar.removeServer(node);
    if (!(outcome instanceof Refusal)) this.#steward.wake();
    return outcome;
  }

  /** Gives away every leadership that another node can take, and takes no more. */
  async handOver(): Promise<void> {
    const { core } = this.parts;
    const endMs = core.clock.monotonicMs() + HAND_OVER_MS_MAX;
    this.transport.leaving = true;
    this.mesh.announce({ leaving: true });
    const all = (): AnyGroup[] => [...core.slots.values()].map(({ current }) => current.group);
    const leadsWithSuccessor = ({ consensus }: AnyGroup): boolean =>
      consensus?.raft.role === "leader" &&
      consensus.raft.membership.voters.some((node) => core.peers.mayLead(node));
    const handed = all().filter(leadsWithSuccessor);
    for (const { consensus } of handed) consensus?.yieldIfReluctant();
    // Its own vote may be needed for the successor's election, and its clients are best left with a leader.
    const isDone = ({ id }: AnyGroup): boolean =>
      !core.slots.has(id) || (this.leaderOf(id) ?? core.self) !== core.self;
    while (!handed.every(isDone) && core.clock.monotonicMs() < endMs && (await core.sleep(RETRY_MS)));
  }

  unhealthy(): string | undefined {
    const { hosting, catalog, core } = this.parts;
    const troubles = new Map<string, string>();
    const member = catalog()?.contents.members.get(core.self);
    if (this.transport.stalled) return "the journal cannot be written";
    if (member?.removed === true && member.storeId === this.mesh.profile.storeId)
      return "this server has been removed from the cluster";
    if (this.#awaitsWitnesses) return "this server is waiting to hear from a majority of its cluster";
    const catalogTrouble = this.#catalogTrouble();
    if (catalogTrouble !== undefined) troubles.set("the catalog", catalogTrouble);
    for (const { slot, definition } of hosting.streams.values()) {
      const trouble = troubleOf(slot.current.group);
      if (trouble === undefined) slot.isNew = false;
      else if (!slot.isNew && definition.replicas.includes(core.self))
        troubles.set(titleOf(definition), trouble);
    }
    const verdict = this.#health.judge(troubles);
    hosting.established = this.#health.established;
    return verdict;
  }

  /** Something that placements depend on has changed. */
  reviewPlacements(): void {
    this.#steward.wake();
  }

  /** Tells the other nodes what `max_bytes` may reserve here, if that is news. */
  announceCapacity(): void {
    const { bytesMax, diskBytes } = this.parts.capacity();
    const told = this.mesh.profile;
    const hasDrifted = Math.abs(diskBytes - (told.diskBytes ?? 0)) * DISK_DRIFT_SHARE > diskBytes;
    const isNews = !isDeepStrictEqual(bytesMax, told.bytesMax) || (bytesMax.file === undefined && hasDrifted);
    if (isNews) this.mesh.announce({ bytesMax, diskBytes });
  }

  /** This node serves the group, or no longer does. */
  claim(id: number, serves: boolean): void {
    this.#leaders.claim(id, serves ? (this.#groupOf(id)?.consensus?.raft.term ?? 0) : 0);
  }

  onGroupStarted(id: number): void {
    this.transport.onStarted(id);
    this.onUnsound(id);
  }

  onUnsound(id: number): void {
    if (this.#groupOf(id)?.sound === false) this.#catchUp.repair(id);
  }

  /** Called after each step of the catalog's group. */
  onCatalogProgress({ group }: Catalog): void {
    const { core } = this.parts;
    this.claim(CATALOG_GROUP, group.leading);
    const state = `${group.leading} ${group.consensus?.raft.membership.voters.join()}`;
    if (state !== this.#catalogState) this.#steward.wake();
    this.#catalogState = state;

    const raft = group.consensus?.raft;
    if (this.#joining || troubleOf(group) !== undefined || raft?.appliedIndex !== raft?.commitIndex) return;
    this.#joining = true;
    core.spawn(this.#join());
  }

  async reportSettled({ id, version }: StreamDefinition): Promise<void> {
    const { core, registrar } = this.parts;
    const leader = this.leaderOf(CATALOG_GROUP);
    const request = new ByteWriter(16).count(id).count(version).view();
    if (leader === core.self) await registrar.settle(id, version);
    else if (leader !== undefined)
      await core.within(Infinity, this.mesh.call(leader, SETTLE, request, "core", CALL_TIMEOUT_MS));
  }

  async #join(): Promise<void> {
    const { core, records, hosting, catalog } = this.parts;
    if (records.get("joinedAfterId") === undefined) {
      // A leader that was elected a moment ago may have yet to commit the creation of a group.
      while (!(await this.syncCatalog(CALL_TIMEOUT_MS))) if (core.stopping) return;
      await records.save("joinedAfterId", catalog()!.contents.lastId);
    }
    hosting.catchUp();
    this.mesh.announce({ ready: true });
    this.#steward.wake();
  }

  async #onRolledBack(witness: string): Promise<void> {
    this.mesh.announce({ ready: false });
    await this.#rollback.begin(witness);
    this.#joining = false;
    const catalog = this.parts.catalog();
    if (catalog !== undefined) this.onCatalogProgress(catalog);
  }

  async #abandonSequences(ids: readonly number[]): Promise<boolean> {
    const { core, registrar } = this.parts;
    const leader = this.leaderOf(CATALOG_GROUP);
    if (leader === undefined) return false;
    if (leader === core.self) return (await registrar.abandonSequences(ids)) === true;
    const calling = this.mesh.call(leader, ABANDON, encodeJson(ids), "core", Infinity);
    return (await core.within(Infinity, calling))?.[0] === 1;
  }

  #groupOf(id: number): AnyGroup | undefined {
    return this.parts.core.slots.get(id)?.current.group;
  }

  /** As Raft counts them, which is by the end of the log, whether or not the group has started. */
  #catalogVoters(): readonly string[] {
    const group = this.parts.catalog()?.group;
    if (group === undefined) return [];
    const change = group.unapplied().findLast(({ kind }) => kind === "membership");
    return (change === undefined ? group.appliedBase().membership : decodeMembership(change.data)).voters;
  }

  #catalogTrouble(): string | undefined {
    const { catalog, core, hosting } = this.parts;
    const { group, contents } = catalog() ?? {};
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
    if (this.mesh.profile !== this.#profileSeen) this.#steward.wake();
    this.#profileSeen = this.mesh.profile;
    this.parts.core.after(WATCH_MS, () => this.#watchSelf());
  }

  async #syncOnce(): Promise<boolean> {
    const leader = this.leaderOf(CATALOG_GROUP);
    if (leader === undefined) return false;
    if (leader === this.parts.core.self) return this.#groupOf(CATALOG_GROUP)?.barrier() ?? false;
    const answer = await this.mesh.call(leader, SYNC, NOTHING, "core", CALL_TIMEOUT_MS);
    if (answer === undefined || answer.length === 0) return false;
    return this.#groupOf(CATALOG_GROUP)?.whenApplied(new ByteReader(answer).count()) ?? false;
  }
}
