/** What one replica has stored, and the writes that a crash would lose. */
export class Disk {
  vote = { term: 0, votedFor: null };
  entries = [];
  /** The durable mark of repair: undefined, "amnesia" or `{ reached }`. */
  damage = undefined;
  pendingVotes = [];
  pendingWrites = [];

  constructor(membership) {
    this.base = { index: 0, term: 0, membership };
  }

  get last() {
    const { index, term } = this.entries.at(-1) ?? this.base;
    return { index, term };
  }

  finishVote() {
    this.vote = this.pendingVotes.shift();
    return this.vote;
  }

  finishWrite() {
    const entries = this.pendingWrites.shift();
    this.entries = [...this.entries.filter((entry) => entry.index < entries[0].index), ...entries];
    return entries.at(-1);
  }

  checkpoint(base) {
    const connects = this.entries.some((entry) => entry.index === base.index && entry.term === base.term);
    if (base.index <= this.base.index) return;
    this.entries = connects ? this.entries.filter((entry) => entry.index > base.index) : [];
    this.base = base;
  }

  crash() {
    this.pendingVotes = [];
    this.pendingWrites = [];
  }

  loseEntries(count) {
    this.damage ??= { reached: this.last };
    this.entries = this.entries.slice(0, Math.max(0, this.entries.length - count));
  }

  loseVotes() {
    this.damage = "amnesia";
    this.vote = { term: 0, votedFor: null };
  }
}
