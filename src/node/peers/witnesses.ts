// How a member finds out that it was started from an old copy of its store, which nothing in the copy can show.
//
// Each node tells its peers how far its store has been synced, and they keep the last such mark. On every new link
// a node asks what the peer remembers of it. No crash takes back what was synced, so a mark that the store's own
// history does not contain was made by another copy of it.
import type { Mesh, Peer } from "../../mesh/mesh.js";
import type { Timer } from "../../platform/clock.js";
import { isMajority } from "../../raft/membership.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { Watchers } from "../../support/watchers.js";
import type { NodeCore } from "../core.js";
import type { Sighting, StoreHistory, StoreMark } from "../node-records.js";

const RECALL = "store.recall";
const MARK = "store.mark";
/** A busy node tells its peers this often. One that has been quiet tells them at once. */
const TELL_MS = 50;
/** A peer's marks are saved no more often than this, and also when its link ends. */
const SAVE_MS = 1000;
/** Once a majority has answered, the other members have this long, since one of them may know more. */
const GRACE_MS = 1000;
/** Members that are started together have linked by then. */
const WARNING_DELAY_MS = 10_000;
const RETRY_MS = 250;
const CALL_TIMEOUT_MS = 2000;
const RUNS_MAX = 64;
/** For each node, how many of the stores that it has had are remembered. */
const LINEAGES_MAX = 8;
const ID_BYTES = 12;
const NOTHING = Buffer.alloc(0);

/** A peer's answer to a node that asks about its own store. */
interface Recollection {
  readonly sighting?: Sighting | undefined;
  /** The catalog's voters, by the end of the peer's log. */
  readonly voters: readonly string[];
}

export class Witnesses {
  readonly #core: NodeCore;
  readonly #mesh: Mesh;
  readonly #voters: () => readonly string[];
  readonly #onRolledBack: (witness: string) => Promise<void>;
  /** Saved with the start of this run, and undefined until then. */
  #history: StoreHistory | undefined;
  #isHistorySaved = false;
  readonly #savesAtStart: number;
  /** Of the other nodes' stores, the most recently seen last. */
  #sightings: Sighting[];
  /** The lineage that each link's node has last stated on it. */
  readonly #lineages = new WeakMap<Peer, string>();
  readonly #asked = new WeakSet<Peer>();
  /** Links whose nodes have answered, and may be told of this store. */
  readonly #answered = new WeakSet<Peer>();
  /** The catalog's voters according to each node that has answered. */
  readonly #votersByNode = new Map<string, readonly string[]>();
  readonly #answers = new Watchers();
  #rollingBack: Promise<void> | undefined;
  readonly #telling: Throttle;
  readonly #saving: Throttle;

  /** `onRolledBack` has to save what the store must not forget, before the history that exposed it is given up. */
  constructor(
    core: NodeCore,
    mesh: Mesh,
    voters: () => readonly string[],
    onRolledBack: (witness: string) => Promise<void>,
  ) {
    this.#core = core;
    this.#mesh = mesh;
    this.#voters = voters;
    this.#onRolledBack = onRolledBack;
    this.#savesAtStart = core.store.superblock.savedSerial;
    this.#sightings = core.records.get("sightings") ?? [];
    this.#telling = new Throttle(core, TELL_MS, () => this.#tell(mesh.peers.values()));
    this.#saving = new Throttle(core, SAVE_MS, () => this.#saveSightings());
    mesh.serve(RECALL, (from, request) => {
      const sighting = this.#sightingOf(from.name, request.toString());
      return Promise.resolve(encodeJson({ sighting, voters: voters() } satisfies Recollection));
    });
    mesh.serve(MARK, (from, request) => {
      this.#onMark(from, decodeJson<StoreMark>(request));
      return Promise.resolve(NOTHING);
    });
    mesh.watch({
      onPeerUp: (peer) => this.#ask(peer),
      onProfile: (peer) => {
        this.#ask(peer);
        this.#retireOtherLineages(peer);
      },
      onPeerDown: () => this.flush(),
    });
  }

  /** Once the journal has started. */
  start(): void {
    const core = this.#core;
    const { records } = core;
    const { lineage, runs } = records.get("history") ?? { lineage: records.get("owner")!.storeId, runs: [] };
    const run = { run: this.#newId(), batch: core.store.journal.position.batch, saves: this.#savesAtStart };
    core.spawn(this.#saveHistory({ lineage, runs: [...runs, run].slice(-RUNS_MAX) }));
    core.store.journal.synced.add(() => this.#telling.ask());
  }

  /** To be called when this node has learnt which cluster it is in. */
  askAll(): void {
    for (const peer of this.#mesh.peers.values()) this.#ask(peer);
  }

  /**
   * Resolves once a majority of the catalog's voters has answered for the store. False if the node stops first.
   * Nodes may have come and gone unknown to this store, so the voters that any peer names will do as well as its own.
   */
  async whenHeard(): Promise<boolean> {
    const core = this.#core;
    const heard = this.#votersByNode;
    const own = this.#voters();
    heard.set(core.self, own.length > 0 ? own : [core.self]);
    const hasAnswered = (node: string): boolean => heard.has(node);
    // A store that knows of no other member may date from before they joined.
    const isAll = (): boolean =>
      own.some((node) => node !== core.self) ? own.every(hasAnswered) : heard.size >= this.#mesh.expectedSize;
    const isEnough = (): boolean =>
      this.#rollingBack !== undefined ||
      [...heard.values()].some((voters) => isMajority(voters, hasAnswered));
    const warning = core.after(WARNING_DELAY_MS, () => {
      const absent = own.filter((node) => !hasAnswered(node)).join(", ");
      core.store.context.logger.warn(
        `No stream is served until a majority of the cluster has answered. Waiting for ${absent}. ` +
          "If they are gone for good, stop this server and run `holdfast recover`",
      );
    });
    await core.until(this.#answers, isEnough);
    warning.cancel();
    await core.until(this.#answers, isAll, GRACE_MS);
    await core.within(Infinity, this.#rollingBack);
    return !core.stopping;
  }

  /** Saves now what was to be saved soon. */
  flush(): void {
    this.#saving.flush();
  }

  #ask(peer: Peer): void {
    const { clusterId } = this.#mesh.profile;
    if (this.#history === undefined || clusterId === "" || peer.profile.clusterId !== clusterId) return;
    if (this.#asked.has(peer)) return;
    this.#asked.add(peer);
    this.#core.spawn(this.#consult(peer));
  }

  async #consult(peer: Peer): Promise<void> {
    const { lineage } = this.#history!;
    const answer = await this.#recall(peer, lineage);
    if (answer === undefined) return;
    const { sighting, voters } = answer;
    if (sighting !== undefined && lineage === this.#history!.lineage && !this.#contains(sighting))
      this.#rollingBack = this.#beginLineage(peer.name);
    this.#votersByNode.set(peer.name, voters);
    this.#answers.notify();
    await this.#rollingBack;
    this.#answered.add(peer);
    this.#tell([peer]);
  }

  /** Undefined if the link ends, or the node stops, before there is an answer. */
  async #recall(peer: Peer, lineage: string): Promise<Recollection | undefined> {
    // An earlier release remembers nothing and cannot say who else to wait for, so its being there has to do.
    if (peer.profile.format < 2) return { voters: [peer.name] };
    do {
      const calling = this.#mesh.call(peer.name, RECALL, Buffer.from(lineage), "raft", CALL_TIMEOUT_MS);
      const answer = await this.#core.within(Infinity, calling);
      if (answer !== undefined) return decodeJson<Recollection>(answer);
    } while ((await this.#core.sleep(RETRY_MS)) && this.#mesh.peers.get(peer.name) === peer);
    return undefined;
  }

  /** Whether this store has been where a peer last saw it. */
  #contains({ run, batch, saves, isReplaced }: Sighting): boolean {
    const { runs } = this.#history!;
    // A run ends where the next begins. One that is too old to be listed ended before the first that is.
    const end = runs[runs.findIndex((each) => each.run === run) + 1] ?? this.#mark();
    return isReplaced !== true && batch <= end.batch && saves <= end.saves;
  }

  /** What the peers remember of the old lineage then no longer concerns this store. */
  async #beginLineage(witness: string): Promise<void> {
    const history = { lineage: this.#newId(), runs: this.#history!.runs.slice(-1) };
    this.#history = history;
    this.#isHistorySaved = false;
    await this.#onRolledBack(witness);
    await this.#saveHistory(history);
  }

  async #saveHistory(history: StoreHistory): Promise<void> {
    this.#history = history;
    await this.#core.records.save("history", history);
    this.#isHistorySaved = this.#history === history;
    this.#tell(this.#mesh.peers.values());
  }

  #mark(): StoreMark {
    const { lineage, runs } = this.#history!;
    const { journal, superblock } = this.#core.store;
    return { lineage, run: runs.at(-1)!.run, batch: journal.position.batch, saves: superblock.savedSerial };
  }

  #tell(peers: Iterable<Peer>): void {
    if (!this.#isHistorySaved || this.#core.stopping) return;
    const mark = encodeJson(this.#mark());
    for (const peer of peers) {
      if (this.#answered.has(peer) && peer.profile.format >= 2)
        void this.#mesh.call(peer.name, MARK, mark, "raft", CALL_TIMEOUT_MS);
    }
  }

  #sightingOf(node: string, lineage: string): Sighting | undefined {
    return this.#sightings.find((each) => each.node === node && each.lineage === lineage);
  }

  #onMark(peer: Peer, { lineage, run, batch, saves }: StoreMark): void {
    const { name: node } = peer;
    const earlier = this.#sightings.filter((each) => each.node === node && each.lineage !== lineage);
    this.#sightings = [
      ...this.#sightings.filter((each) => each.node !== node),
      ...earlier.slice(1 - LINEAGES_MAX),
      { node, lineage, run, batch, saves },
    ];
    this.#lineages.set(peer, lineage);
    this.#retireOtherLineages(peer);
    this.#saving.ask();
  }

  /** Until a new store has caught up it has promised nothing, so a start without the node's volume costs nothing. */
  #retireOtherLineages(peer: Peer): void {
    const lineage = this.#lineages.get(peer);
    const isOther = (each: Sighting): boolean =>
      each.node === peer.name && each.lineage !== lineage && each.isReplaced !== true;
    if (lineage === undefined || !peer.profile.ready || !this.#sightings.some(isOther)) return;
    this.#sightings = this.#sightings.map((each) => (isOther(each) ? { ...each, isReplaced: true } : each));
    this.#saving.ask();
  }

  #saveSightings(): void {
    const core = this.#core;
    if (!core.stopping && !core.store.context.space.full)
      core.spawn(core.records.save("sightings", this.#sightings));
  }

  #newId(): string {
    return this.#core.store.context.platform.random.bytes(ID_BYTES).toString("hex");
  }
}

/** Does its work at once when asked after a lull, and otherwise at the end of the interval. Idle, it has no timer. */
class Throttle {
  readonly #core: NodeCore;
  readonly #intervalMs: number;
  readonly #work: () => void;
  #timer: Timer | undefined;
  #isOwed = false;

  constructor(core: NodeCore, intervalMs: number, work: () => void) {
    this.#core = core;
    this.#intervalMs = intervalMs;
    this.#work = work;
  }

  ask(): void {
    this.#isOwed = true;
    if (this.#timer === undefined) this.#run();
  }

  flush(): void {
    if (!this.#isOwed) return;
    this.#isOwed = false;
    this.#work();
  }

  #run(): void {
    this.flush();
    this.#timer = this.#core.after(this.#intervalMs, () => {
      this.#timer = undefined;
      if (this.#isOwed) this.#run();
    });
  }
}
