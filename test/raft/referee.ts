import assert from "node:assert/strict";

/** Watches a whole group, and throws as soon as one of Raft's guarantees is broken. */
export class Referee {
  /** By index: the entry, and the term of the replica that first called it committed. */
  committed = new Map();
  leaders = new Map();
  written = new Map();
  readFloors = new Map();
  readsServed = 0;

  /** Log matching, by induction: an index and a term fix both the entry and the term before it. */
  onWrite(entry, previousTerm) {
    const key = `${entry.index}/${entry.term}`;
    const value = `${previousTerm} ${entry.kind} ${entry.data.toString("hex")}`;
    assert((this.written.get(key) ?? value) === value, `logs differ at ${key}`);
    this.written.set(key, value);
  }

  onSend(message, disk) {
    const { kind, term, from, to } = message;
    if (kind === "vote" || (kind === "voteReply" && message.granted)) {
      const isSaved = disk.vote.term === term && disk.vote.votedFor === (kind === "vote" ? from : to);
      assert(isSaved, `${from} sent a vote that is not on its disk`);
    }
    if (kind === "accepted") {
      const isSaved = disk.vote.term === term && message.savedIndex <= disk.last.index;
      assert(isSaved, `${from} acknowledged what is not on its disk`);
    }
  }

  onCommitted(entry, term) {
    const known = this.committed.get(entry.index);
    if (known === undefined) this.committed.set(entry.index, { entry, term });
    else assert(known.entry.term === entry.term, `two entries are committed at ${entry.index}`);
  }

  onLeading(id, raft) {
    assert((this.leaders.get(raft.term) ?? id) === id, `term ${raft.term} has two leaders`);
    this.leaders.set(raft.term, id);
    for (const { entry, term } of this.committed.values()) {
      if (term > raft.term || entry.index < raft.baseIndex) continue;
      assert(raft.termAt(entry.index) === entry.term, `leader ${id} lacks committed entry ${entry.index}`);
    }
  }

  startRead() {
    const id = this.readFloors.size;
    this.readFloors.set(id, this.committed.size);
    return id;
  }

  onRead(id, index) {
    if (index === undefined) return;
    assert(index >= this.readFloors.get(id), `a read at ${index} misses what was committed before it began`);
    this.readsServed++;
  }
}
