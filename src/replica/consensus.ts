import type { Timer } from "../platform/clock.js";
import { isMajority, membersOf } from "../raft/membership.js";
import { type Base, type Entry, type Host, type Membership, type RaftMessage, Raft } from "../raft/raft.js";
import type { LogWriter } from "../store/journal/journal.js";
import { unshared } from "../support/bytes.js";
import type { GroupStore } from "./group-store.js";
import { type LogMemory, LogShare, type TrimmedLog } from "./log-memory.js";
import type { Peers } from "./peers.js";
import type { Quarantines } from "./quarantines.js";
import type { Ticked, Ticker } from "./ticker.js";

/** Replicas stand for election this far apart, so that they seldom split the vote. */
const STAGGER_MS = 150;
/** How long a replica that would rather not lead leaves the others to it. */
const RELUCTANCE_MS = 3000;
/** How long a new group waits for the founder that was chosen to lead it. */
const FOUNDING_MS = 1000;
/** A follower is sent the commit index alone once in this long. In a busy group the next entry carries it instead. */
const ANNOUNCEMENT_PERIOD_MS = 5;

export interface ConsensusSetup {
  readonly self: string;
  readonly store: GroupStore;
  readonly peers: Peers;
  readonly quarantines: Quarantines;
  readonly ticker: Ticker;
  readonly logMemory: LogMemory;
  /** Its followers act on what they apply, so each is told of every commit at once. */
  readonly hasUrgentCommits: boolean;
}

export interface ConsensusClient {
  /** False while its copy of the state is damaged. It still votes and stores entries. */
  readonly sound: boolean;
  /** A journal batch is about to begin. */
  collect(): void;
  /** Anything may have changed. */
  onStep(): void;
  quarantine(error: unknown): void;
}

/** The shell around one group's Raft core: it stores what the core decides, carries its messages, and keeps its time. */
export class Consensus implements LogWriter, Ticked, TrimmedLog {
  readonly id: number;
  readonly raft: Raft;
  /** The last entry that the journal has synced. */
  savedIndex: number;

  readonly #setup: ConsensusSetup;
  readonly #client: ConsensusClient;
  readonly #reads = new Map<number, (index: number | undefined) => void>();
  #lastReadId = 0;
  #membership: Membership | undefined;
  #catchUpIndex = Infinity;
  readonly #share = new LogShare(this);
  /** The entries through here have left the node's tail, and are kept only for followers that lack them. */
  #tailIndex = 0;
  /** By follower, the index of the checkpoint that it was last lent. It needs no entry up to there. */
  readonly #lentIndexes = new Map<string, number>();
  /** The followers that have been sent the commit index alone in this period. */
  readonly #announced = new Set<string>();
  #announcementPeriod: Timer | undefined;
  #campaign: Timer | undefined;
  #stopped = false;

  constructor(setup: ConsensusSetup, client: ConsensusClient, base: Base, entries: readonly Entry[]) {
    this.#setup = setup;
    this.#client = client;
    const { self, store } = setup;
    const { repair } = store;
    this.id = store.id;
    this.savedIndex = entries.at(-1)?.index ?? 0;
    this.raft = new Raft({
      self,
      vote: store.vote ?? { term: 0, votedFor: null },
      base,
      entries,
      host: this.#host(),
      repairing: typeof repair === "string" ? { amnesia: this.#drawAmnesia() } : repair,
      // A replica acknowledges nothing before it has saved a term.
      doubtsTail: store.vote !== undefined,
    });
  }

  /** It has at some time since it started applied all that a leader had committed. */
  get caughtUp(): boolean {
    return this.raft.ready || this.raft.appliedIndex >= this.#catchUpIndex;
  }

  get hasPeers(): boolean {
    const { voters, learners } = this.raft.membership;
    return voters.length !== 1 || learners.length > 0;
  }

  /** A commit needs a follower whose disk is full. More messages would leave it no room to store a purge. */
  get lacksSpace(): boolean {
    return this.#setup.peers.full.size > 0 && !this.#hasMajorityWithSpace();
  }

  /** A replica elsewhere is out of memory. Unlike one with a full disk it cannot be left behind, since it would die. */
  get lacksMemory(): boolean {
    return this.#setup.peers.overdrawn.size > 0 && this.#hasOverdrawnMember();
  }

  get wantsTicks(): boolean {
    return !this.#stopped && (this.raft.awake || this.#wantsSuccessor);
  }

  start(): void {
    const isFirst = this.raft.term === 0 && this.raft.membership.voters[0] === this.#setup.self;
    this.drive((raft) => {
      this.#reportDownMembers();
      if (isFirst || !this.hasPeers) raft.campaign();
    });
  }

  /** Every call into the core goes through here, so that its consequences are drawn. */
  drive(call: (raft: Raft) => void): void {
    if (this.#stopped) return;
    try {
      const { raft } = this;
      call(raft);
      if (raft.membership !== this.#membership) this.#reportDownMembers();
      this.#client.onStep();
      if (this.#stopped) return;
      if (raft.ready) this.#catchUpIndex = 0;
      this.trim(this.#tailIndex);
      const { logMemory, ticker } = this.#setup;
      const count = raft.lastIndex - raft.appliedIndex;
      logMemory.setUnapplied(this.#share, count, raft.unappliedBytes, raft.role === "leader");
      if (this.wantsTicks) ticker.wake(this);
      this.#planCampaign();
    } catch (error) {
      this.#client.quarantine(error);
    }
  }

  /** Whether the node's replica of this group can be reached. */
  isUp(node: string): boolean {
    return this.#setup.peers.isUp(node) && !this.#setup.quarantines.of(this.id).has(node);
  }

  /** The node's replica has come or gone. */
  reviewPeer(node: string): void {
    this.drive((raft) => (this.isUp(node) ? raft.peerUp(node) : raft.peerDown(node)));
  }

  /** Leaves the group to the others, in words that a node of any format knows. */
  resign(): void {
    if (!this.#stopped && this.raft.role === "leader") this.raft.resign();
  }

  /** The replica has turned out to have lost votes or entries, to an extent that it cannot tell. */
  forget(): void {
    this.drive((raft) => raft.forget(this.#drawAmnesia()));
  }

  step(message: RaftMessage): void {
    if (message.kind === "append") {
      const { commitIndex, appliedIndex } = this.raft;
      // A replica that has applied all it can takes entries regardless, since it may need them in order to commit.
      if (message.entries.length > 0 && appliedIndex < commitIndex && this.#setup.logMemory.isBacklogged)
        return;
      // A damaged replica keeps its entries for long, and each would pin the socket's buffer that it came in.
      if (!this.#client.sound)
        message = {
          ...message,
          entries: message.entries.map((entry) => ({ ...entry, data: unshared(entry.data) })),
        };
      if (this.#catchUpIndex === Infinity && message.term >= this.raft.term)
        this.#catchUpIndex = message.commitIndex;
    }
    this.drive((raft) => raft.step(message));
  }

  /** A follower that could be sent no entries can be again. */
  resume(): void {
    this.drive((raft) => raft.resume());
  }

  tick(): void {
    this.drive((raft) => raft.tick());
    this.yieldIfReluctant();
  }

  yieldIfReluctant(): void {
    if (this.#wantsSuccessor && this.raft.takesProposals) this.handOver(() => true);
  }

  /** Starts handing leadership to the next voter in turn that may have it. False if none may. */
  handOver(isWanted: (node: string) => boolean): boolean {
    const { self, peers } = this.#setup;
    const able = this.raft
      .progress()
      .filter(({ id, state }) => state === "streaming" && this.isUp(id) && peers.mayLead(id) && isWanted(id));
    const names = able.map(({ id }) => id).sort();
    const inTurn = [...names.filter((name) => name > self), ...names.filter((name) => name < self)];
    if (inTurn.length === 0) return false;
    let started = false;
    // What has been gathered goes in first, and so is answered rather than given up.
    this.#client.collect();
    this.drive((raft) => (started = inTurn.some((name) => raft.transfer(name))));
    return started;
  }

  /** The index that a read has to see, once a majority has confirmed that this replica leads; else undefined. */
  readIndex(): Promise<number | undefined> {
    return new Promise((resolve) => {
      if (this.#stopped) return resolve(undefined);
      const id = ++this.#lastReadId;
      this.#reads.set(id, resolve);
      this.drive((raft) => raft.read(id) || this.#endRead(id, undefined));
    });
  }

  /** The entry has been applied. */
  keep(entry: Entry): void {
    if (this.hasPeers && !this.#stopped) this.#setup.logMemory.keep(this.#share, entry);
    else this.#tailIndex = entry.index;
  }

  /** The follower is fetching the checkpoint at this index, and will then need the entries after it. */
  holdAfter(follower: string, index: number): void {
    this.#lentIndexes.set(follower, index);
    this.extendHold(true);
  }

  /** Whether the node holds more of this log than its usual limit, until every follower keeps up. */
  extendHold(isExtended: boolean): void {
    this.#share.isExtended = isExtended;
  }

  trim(index: number): number {
    const { raft } = this;
    let through = (this.#tailIndex = Math.max(this.#tailIndex, index));
    if (through <= raft.baseIndex) return raft.baseIndex;
    let keepUp = true;
    for (const { id, state, matchIndex } of raft.progress()) {
      if (!this.isUp(id)) continue;
      const neededAfter = Math.max(matchIndex, this.#lentIndexes.get(id) ?? 0);
      keepUp &&= state === "streaming" && matchIndex >= this.#tailIndex;
      // Part of the log is of no use to a follower that is waiting its turn for a checkpoint.
      if (state !== "checkpoint" || neededAfter >= raft.baseIndex) through = Math.min(through, neededAfter);
    }
    if (keepUp) this.#share.isExtended = false;
    this.drop(through);
    return raft.baseIndex;
  }

  drop(index: number): void {
    if (index > this.raft.baseIndex) this.raft.compact(index);
    this.#setup.logMemory.release(this.#share, index);
  }

  collect(): void {
    if (!this.#stopped) this.#client.collect();
  }

  onSaved(index: number, term: number): void {
    this.savedIndex = index;
    this.drive((raft) => raft.entriesSaved(index, term));
  }

  stop(): void {
    this.#stopped = true;
    this.#setup.logMemory.close(this.#share);
    this.#campaign?.cancel();
    this.#announcementPeriod?.cancel();
    for (const id of this.#reads.keys()) this.#endRead(id, undefined);
  }

  // These two are apart from their callers, which run for each publish and would pay for the closures every time.

  #hasMajorityWithSpace(): boolean {
    const { self, peers } = this.#setup;
    const hasSpace = (node: string): boolean => node === self || (this.isUp(node) && !peers.full.has(node));
    return isMajority(this.raft.membership.voters, hasSpace);
  }

  #hasOverdrawnMember(): boolean {
    return membersOf(this.raft.membership).some((node) => this.#setup.peers.overdrawn.has(node));
  }

  get #isReluctant(): boolean {
    return !this.#client.sound || this.#setup.peers.leaving;
  }

  get #wantsSuccessor(): boolean {
    return this.#isReluctant && this.raft.role === "leader" && this.raft.membership.voters.length > 1;
  }

  #drawAmnesia(): number {
    return 1 + this.#setup.store.store.context.platform.random.bytes(6).readUIntLE(0, 6);
  }

  #host(): Host {
    const { store, peers } = this.#setup;
    const { halt } = store.store.context;
    return {
      saveVote: (vote) => {
        const saved = store.saveVote(vote).then(() => this.drive((raft) => raft.voteSaved(vote)));
        saved.catch(halt);
      },
      appendEntries: (entries) => store.log.append(this, entries),
      mayAppend: (to) => peers.mayAppend(to, this),
      mayAnnounceCommit: (to) => this.#setup.hasUrgentCommits || this.#mayAnnounceCommit(to),
      send: (message) => peers.send(this.id, message),
      sendCheckpoint: (to) => {
        const sent = peers
          .offerCheckpoint(this.id, to)
          .then((ok) => this.drive((raft) => raft.checkpointSent(to, ok)));
        sent.catch(halt);
      },
      onTransferFailed: () => store.log.wake(this),
      onRepaired: () => void store.saveRepair(undefined).catch(halt),
      onRead: (id, index) => this.#endRead(id, index),
    };
  }

  #mayAnnounceCommit(follower: string): boolean {
    if (this.#announced.has(follower)) return false;
    const { clock } = this.#setup.store.store.context.platform;
    this.#announced.add(follower);
    this.#announcementPeriod ??= clock.after(ANNOUNCEMENT_PERIOD_MS, this.#endAnnouncementPeriod);
    return true;
  }

  readonly #endAnnouncementPeriod = (): void => {
    this.#announcementPeriod = undefined;
    this.#announced.clear();
    this.resume();
  };

  #endRead(id: number, index: number | undefined): void {
    this.#reads.get(id)?.(index);
    this.#reads.delete(id);
  }

  /** The core takes every node to be up until it is told otherwise. */
  #reportDownMembers(): void {
    const { self } = this.#setup;
    this.#membership = this.raft.membership;
    for (const node of membersOf(this.#membership))
      if (node !== self && !this.isUp(node)) this.raft.peerDown(node);
  }

  #planCampaign(): void {
    if (this.raft.leader !== undefined) {
      this.#campaign?.cancel();
      this.#campaign = undefined;
    } else this.#campaign ??= this.#campaignAfter(this.#firstDelayMs());
  }

  #campaignAfter(delayMs: number): Timer {
    const { random } = this.#setup.store.store.context.platform;
    return this.#setup.ticker.campaignAfter(delayMs, () => {
      this.#campaign = this.#campaignAfter(STAGGER_MS * (1 + 2 * random.fraction()));
      this.drive((raft) => raft.campaign());
    });
  }

  /** Each group has its own order of voters, which spreads the leaderships that a node leaves behind. */
  #firstDelayMs(): number {
    const { self, peers, store } = this.#setup;
    const jitterMs = (STAGGER_MS / 3) * store.store.context.platform.random.fraction();
    if (this.#isReluctant) return RELUCTANCE_MS + jitterMs;
    const candidates = this.raft.membership.voters
      .filter((node) => node === self || (this.isUp(node) && peers.mayLead(node)))
      .sort();
    const rank = candidates.includes(self) ? (candidates.indexOf(self) + this.id) % candidates.length : 0;
    // A follower of a hand-over is without a leader for a moment, and its successor must be left to finish.
    return (this.raft.term === 0 ? FOUNDING_MS : STAGGER_MS / 3) + rank * STAGGER_MS + jitterMs;
  }
}
