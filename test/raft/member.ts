import assert from "node:assert/strict";
import { Raft } from "../../src/raft/raft.js";
import { Disk } from "./disk.js";

/** The shell around one core. `raft` is undefined while the node is stopped. */
export class Member {
  raft = undefined;
  /** What the host was told, other than writes and messages. */
  events = [];
  stalled = new Set();
  /** Followers whose entries the host holds back. */
  paused = new Set();
  unannounced = new Set();
  starts = 0;
  doubtsTail = false;

  constructor(id, membership, group) {
    this.id = id;
    this.group = group;
    this.disk = new Disk(membership);
  }

  start() {
    const { vote, base, entries, damage } = this.disk;
    const repairing = damage === "amnesia" ? { amnesia: ++this.starts } : damage;
    const { limits } = this.group;
    const { id: self, doubtsTail } = this;
    this.raft = new Raft({ self, vote, base, entries, repairing, doubtsTail, limits, host: this.host() });
    this.observedIndex = base.index;
    this.ledTerm = 0;
  }

  stop() {
    this.raft = undefined;
    this.disk.crash();
    this.stalled.clear();
  }

  /** Every call that changes the core goes through here, so that the referee sees each state. */
  act(action) {
    const { raft } = this;
    if (raft === undefined) return undefined;
    const result = action(raft);
    for (let index = Math.max(this.observedIndex, raft.baseIndex); index < raft.commitIndex; index++) {
      this.group.referee.onCommitted({ index: index + 1, term: raft.termAt(index + 1) }, raft.term);
    }
    assert(raft.commitIndex >= this.observedIndex, "the commit index went back");
    this.observedIndex = raft.commitIndex;
    if (raft.role === "leader" && this.ledTerm !== raft.term) {
      this.ledTerm = raft.term;
      this.group.referee.onLeading(this.id, raft);
    }
    this.apply();
    return result;
  }

  apply() {
    for (let entry; (entry = this.raft.nextCommitted()); this.raft.applied(entry.index)) {
      const stored = this.disk.entries[entry.index - this.disk.base.index - 1];
      assert(stored?.term === entry.term, "an entry was handed out before it was saved");
      this.group.history.set(entry.index, entry);
    }
  }

  saveVote() {
    if (this.disk.pendingVotes.length === 0) return false;
    this.act((raft) => raft.voteSaved(this.disk.finishVote()));
    return true;
  }

  /** Finishes `count` writes, and reports only the last. */
  saveEntries(count = 1) {
    const finished = this.disk.pendingWrites.slice(0, count).map(() => this.disk.finishWrite());
    const last = finished.at(-1);
    if (last !== undefined) this.act((raft) => raft.entriesSaved(last.index, last.term));
    return last !== undefined;
  }

  checkpoint() {
    const index = this.raft.appliedIndex;
    return { index, term: this.raft.termAt(index), membership: this.raft.membershipAt(index) };
  }

  compact() {
    this.disk.checkpoint(this.checkpoint());
    this.act((raft) => raft.compact(raft.appliedIndex));
  }

  /** As a node does it: the replica is closed, its writes finish, and a new core is opened from the checkpoint. */
  install(base) {
    const { disk, group, id } = this;
    if (base.index < this.raft.appliedIndex) return false;
    while (disk.pendingWrites.length > 0) disk.finishWrite();
    while (disk.pendingVotes.length > 0) disk.finishVote();
    disk.checkpoint(base);
    this.start();
    for (const peer of group.othersThan(id))
      if (group.suspicions.has(`${id}>${peer}`)) this.act((raft) => raft.peerDown(peer));
    this.events.push("installed");
    return true;
  }

  host() {
    const { group, disk, id } = this;
    const { referee } = group;
    return {
      saveVote: (vote) => disk.pendingVotes.push(vote),
      appendEntries: (entries) => {
        for (const entry of entries) referee.onWrite(entry, this.raft.termAt(entry.index - 1));
        disk.pendingWrites.push(entries);
      },
      send: (message) => {
        referee.onSend(message, disk);
        group.send(message);
      },
      sendCheckpoint: (to) =>
        group.checkpoints.push({ from: id, to, sender: this.raft, base: this.checkpoint() }),
      mayAppend: (to) => !this.paused.has(to),
      mayAnnounceCommit: (to) => !this.unannounced.has(to),
      onRead: (readId, index) => {
        referee.onRead(readId, index);
        this.events.push(`read@${index ?? "failed"}`);
      },
      onTransferFailed: () => this.events.push("transfer-failed"),
      onRepaired: () => {
        disk.damage = undefined;
        this.events.push("repaired");
      },
    };
  }
}
