import type { EntrySender, Peers } from "../../replica/peers.js";
import { decodeMessage, encodeMessage } from "../../raft/codec.js";
import type { RaftMessage } from "../../raft/raft.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { NodeCore } from "../core.js";
import type { Mesh, Peer } from "../../mesh/mesh.js";
import { OFFER } from "../../replica/catch-up.js";

const DISK_CHECK_MS = 1000;
/** Long enough that a disk which is only busy is not taken for a dead one. */
const STALLED_AFTER_CHECKS = 5;
const EARLY_MESSAGES_MAX = 1024;

/** Carries every group's Raft messages, and tells each which nodes are up. Liveness is the node's, never a group's. */
export class Transport implements Peers {
  leaving = false;
  readonly full = new Set<string>();
  readonly overdrawn = new Set<string>();
  readonly #core: NodeCore;
  readonly #mesh: Mesh;
  #stalled = false;
  readonly #up = new Set<string>();
  /** A new group's leader may ask for a vote a moment before the group exists here. */
  readonly #early = new Map<number, RaftMessage>();
  /** Nodes that have asked for no more entries until their disks have caught up. */
  readonly #paused = new Set<string>();
  /** By node, the groups that have entries for it and may not send them, in the order that they asked. */
  readonly #waiting = new Map<string, Set<EntrySender>>();
  /** This node has asked the others for no more entries. */
  #isPausing = false;

  constructor(core: NodeCore, mesh: Mesh) {
    this.#core = core;
    this.#mesh = mesh;
    mesh.receive("raft", (from, bytes) => this.#receive(from, bytes));
    mesh.receive("pause", ({ name }, bytes) => {
      if (bytes[0] === 1) return void this.#paused.add(name);
      this.#paused.delete(name);
      this.#resumeSenders(name);
    });
    mesh.watch({
      onPeerUp: (peer) => {
        if (this.#isPausing) this.#sendPause(peer);
        this.#review(peer.name, peer);
      },
      onProfile: (peer) => this.#review(peer.name, peer),
      onPeerDown: ({ name }) => {
        this.#paused.delete(name);
        this.#waiting.delete(name);
        this.#review(name, undefined);
      },
    });
    core.quarantines.watch((group, node) => {
      if (node !== core.self) core.groupOf(group)?.consensus?.reviewPeer(node);
    });
    // A commit waits longer for a follower than for this node's disk, so entries leave before the journal's write begins.
    core.store.journal.collected.add(() => {
      for (const peer of mesh.peers.values()) peer.writeQueued();
    });
    this.reviewAll();
  }

  get stalled(): boolean {
    return this.#stalled;
  }

  isUp(node: string): boolean {
    return this.#up.has(node);
  }

  mayLead(node: string): boolean {
    return this.isUp(node) && this.#mesh.peers.get(node)?.profile.leaving === false;
  }

  mayAppend(node: string, sender: EntrySender): boolean {
    if (!this.#isBlocked(node)) return true;
    let waiting = this.#waiting.get(node);
    if (waiting === undefined) {
      this.#waiting.set(node, (waiting = new Set()));
      this.#mesh.peers.get(node)?.whenDrained("raft", () => this.#resumeSenders(node));
    }
    waiting.add(sender);
    return false;
  }

  send(group: number, message: RaftMessage): void {
    if (this.isUp(message.to)) this.#mesh.send(message.to, "raft", encodeMessage(message, group));
  }

  async offerCheckpoint(group: number, to: string): Promise<boolean> {
    const answer = await this.#core.within(
      Infinity,
      this.#mesh.call(to, OFFER, new ByteWriter(8).count(group).view(), "bulk", Infinity),
    );
    return answer?.[0] === 1;
  }

  /** The group has started here. */
  onStarted(group: number): void {
    const message = this.#early.get(group);
    this.#early.delete(group);
    if (message !== undefined) this.#core.groupOf(group)?.consensus?.step(message);
  }

  /** To be called when this node has learnt which cluster it is in. */
  reviewAll(): void {
    for (const peer of this.#mesh.peers.values()) this.#review(peer.name, peer);
  }

  /** A node whose disk has stopped still answers heartbeats, and would hold on to its groups for ever. */
  watchDisk(savedBefore = -1, checks = 0): void {
    const { journal, context } = this.#core.store;
    const waits = !journal.drained && journal.savedCount === savedBefore;
    const stalled = waits && checks >= STALLED_AFTER_CHECKS;
    if (stalled !== this.#stalled) {
      this.#stalled = stalled;
      if (stalled)
        context.logger.error(
          "The journal cannot be written. This node leaves its groups to the others until it can",
        );
      else context.logger.info("The journal is being written again");
      this.#mesh.announce({ stalled });
      this.reviewAll();
    }
    this.#announceSpace();
    const { savedCount } = journal;
    this.#core.after(DISK_CHECK_MS, () => this.watchDisk(savedCount, waits ? checks + 1 : 0));
  }

  #isBlocked(node: string): boolean {
    return this.#paused.has(node) || this.#mesh.peers.get(node)?.congested("raft") === true;
  }

  /** A group that fills the lane again goes to the back, so that each gets a turn. */
  #resumeSenders(node: string): void {
    const waiting = this.#waiting.get(node);
    if (waiting === undefined) return;
    for (const sender of waiting) {
      if (this.#isBlocked(node)) break;
      waiting.delete(sender);
      sender.resume();
    }
    if (waiting.size === 0) this.#waiting.delete(node);
    else if (!this.#paused.has(node))
      this.#mesh.peers.get(node)?.whenDrained("raft", () => this.#resumeSenders(node));
  }

  /**
   * Each leader limits what one group has in flight, and only this node can tell what they all come to. It waits
   * for nothing but its own disk, so two nodes that pause each other both go on.
   */
  async #pauseLeaders(): Promise<void> {
    const { store, checkpointer } = this.#core;
    this.#setPausing(true);
    await this.#core.within(Infinity, store.journal.flushed());
    if (checkpointer.behind)
      await this.#core.within(Infinity, new Promise<void>((resolve) => checkpointer.afterRound(resolve)));
    this.#setPausing(false);
  }

  #setPausing(isPausing: boolean): void {
    this.#isPausing = isPausing;
    for (const peer of this.#mesh.peers.values()) this.#sendPause(peer);
  }

  /** An earlier release cannot be paused. Its entries are dropped instead, once too many are waiting. */
  #sendPause({ name, profile }: Peer): void {
    if (profile.format > 1) this.#mesh.send(name, "pause", [Buffer.of(Number(this.#isPausing))]);
  }

  #announceSpace(): void {
    const { space, platform } = this.#core.store.context;
    const { full, overdrawn = false } = this.#mesh.profile;
    if (space.full !== full || platform.budget.isOverdrawn !== overdrawn)
      this.#mesh.announce({ full: space.full, overdrawn: platform.budget.isOverdrawn });
  }

  #review(name: string, peer: Peer | undefined): void {
    const { clusterId } = this.#mesh.profile;
    const isUp =
      !this.#stalled && clusterId !== "" && peer?.profile.clusterId === clusterId && !peer.profile.stalled;
    if (isUp && peer.profile.full) this.full.add(name);
    else this.full.delete(name);
    if (isUp && peer.profile.overdrawn) this.overdrawn.add(name);
    else this.overdrawn.delete(name);
    if (isUp === this.isUp(name)) return;
    if (isUp) this.#up.add(name);
    else this.#up.delete(name);
    for (const { current } of this.#core.slots.values()) current.group.consensus?.reviewPeer(name);
  }

  #receive(from: Peer, bytes: Buffer): void {
    const reader = new ByteReader(bytes);
    const group = reader.count();
    const message = decodeMessage(bytes.subarray(reader.at), from.name, this.#core.self);
    const consensus = this.#core.groupOf(group)?.consensus;
    if (consensus === undefined) {
      if (this.#early.size === EARLY_MESSAGES_MAX) this.#early.clear();
      if (message.kind === "preVote") this.#early.set(group, message);
      return;
    }
    if (message.kind === "append" && message.entries.length > 0) {
      // A follower cannot refuse entries. It counts them, so that leaders hear in time to refuse publishes.
      this.#core.store.context.space.admit(bytes.length);
      this.#announceSpace();
      const { store, checkpointer } = this.#core;
      const isBehind = store.journal.queuedBytes > store.context.tuning.unsavedBytes || checkpointer.behind;
      if (isBehind && !this.#isPausing) this.#core.spawn(this.#pauseLeaders());
    }
    consensus.step(message);
  }
}
