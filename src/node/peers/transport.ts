import type { Peers } from "../../replica/peers.js";
import { decodeMessage, encodeMessage } from "../../raft/codec.js";
import type { Message } from "../../raft/raft.js";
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
  #stalled = false;
  readonly #up = new Set<string>();
  /** A new group's leader may ask for a vote a moment before the group exists here. */
  readonly #early = new Map<number, Message>();

  constructor(
    private readonly core: NodeCore,
    private readonly mesh: Mesh,
  ) {
    mesh.receive("raft", (from, bytes) => this.#receive(from, bytes));
    mesh.watch({
      onPeerUp: (peer) => this.#review(peer.name, peer),
      onProfile: (peer) => this.#review(peer.name, peer),
      onPeerDown: (peer) => this.#review(peer.name, undefined),
    });
    core.quarantines.watch((group, node) => {
      if (node !== core.self) core.slots.get(group)?.current.group.consensus?.reviewPeer(node);
    });
    for (const peer of mesh.peers.values()) this.#review(peer.name, peer);
  }

  get stalled(): boolean {
    return this.#stalled;
  }

  isUp(node: string): boolean {
    return this.#up.has(node);
  }

  mayLead(node: string): boolean {
    return this.isUp(node) && this.mesh.peers.get(node)?.profile.leaving === false;
  }

  send(group: number, message: Message): void {
    if (this.isUp(message.to))
      this.mesh.send(message.to, "raft", [new ByteWriter(8).count(group).view(), encodeMessage(message)]);
  }

  async offerCheckpoint(group: number, to: string): Promise<boolean> {
    const answer = await this.core.within(
      Infinity,
      this.mesh.call(to, OFFER, new ByteWriter(8).count(group).view(), "bulk", Infinity),
    );
    return answer?.[0] === 1;
  }

  /** The group has started here. */
  onStarted(group: number): void {
    const message = this.#early.get(group);
    this.#early.delete(group);
    if (message !== undefined) this.core.slots.get(group)?.current.group.consensus?.step(message);
  }

  /** To be called when this node has learnt which cluster it is in. */
  reviewAll(): void {
    for (const peer of this.mesh.peers.values()) this.#review(peer.name, peer);
  }

  /** A node whose disk has stopped still answers heartbeats, and would hold on to its groups for ever. */
  watchDisk(savedBefore = -1, checks = 0): void {
    const { journal, context } = this.core.store;
    const waits = !journal.drained && journal.savedCount === savedBefore;
    const stalled = waits && checks >= STALLED_AFTER_CHECKS;
    if (stalled !== this.#stalled) {
      this.#stalled = stalled;
      if (stalled)
        context.logger.error(
          "The journal cannot be written. This node leaves its groups to the others until it can",
        );
      else context.logger.info("The journal is being written again");
      this.mesh.announce({ stalled });
      this.reviewAll();
    }
    this.#announceSpace();
    const { savedCount } = journal;
    this.core.after(DISK_CHECK_MS, () => this.watchDisk(savedCount, waits ? checks + 1 : 0));
  }

  #announceSpace(): void {
    const { full } = this.core.store.context.space;
    if (full !== this.mesh.profile.full) this.mesh.announce({ full });
  }

  #review(name: string, peer: Peer | undefined): void {
    const { clusterId } = this.mesh.profile;
    const isUp =
      !this.#stalled && clusterId !== "" && peer?.profile.clusterId === clusterId && !peer.profile.stalled;
    if (isUp && peer.profile.full) this.full.add(name);
    else this.full.delete(name);
    if (isUp === this.isUp(name)) return;
    if (isUp) this.#up.add(name);
    else this.#up.delete(name);
    for (const { current } of this.core.slots.values()) current.group.consensus?.reviewPeer(name);
  }

  #receive(from: Peer, bytes: Buffer): void {
    const reader = new ByteReader(bytes);
    const group = reader.count();
    const message = decodeMessage(bytes.subarray(reader.at), from.name, this.core.self);
    const consensus = this.core.slots.get(group)?.current.group.consensus;
    if (consensus === undefined) {
      if (this.#early.size === EARLY_MESSAGES_MAX) this.#early.clear();
      if (message.kind === "preVote") this.#early.set(group, message);
      return;
    }
    if (message.kind === "append" && message.entries.length > 0) {
      // A follower cannot refuse entries. It counts them, so that leaders hear in time to refuse publishes.
      this.core.store.context.space.admit(bytes.length);
      this.#announceSpace();
    }
    consensus.step(message);
  }
}
