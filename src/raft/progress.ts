import type { ReplicaState } from "./state.js";
import type { Accepted, Entry, Rejected } from "./types.js";

/** What a leader shows of each follower. */
export type FollowerStatus = Readonly<
  Pick<Progress, "id" | "state" | "matchIndex" | "commitIndex" | "amnesia">
>;

/** Numbers a leader's appends, across all its followers. */
export interface Sequencer {
  next: number;
}

/** What a leader knows of one follower's log, and its flow of entries to that follower. */
export class Progress {
  /** Looking for where the logs part, sending entries, or waiting for a checkpoint to be installed. */
  state: "probing" | "streaming" | "checkpoint" = "streaming";
  /** The follower has saved the leader's log through here. It falls if the follower loses entries. */
  matchIndex = 0;
  /** The commit index that the follower is known to know. */
  commitIndex = 0;
  /** While not 0, the follower counts towards nothing. */
  amnesia = 0;
  /** The entry that must be safe, without this follower's help, before its amnesia can end. */
  barrierIndex = 0;
  barrierIsSafe = false;
  /** The latest append that the follower has answered. */
  answeredSequence = 0;
  readonly #replica: ReplicaState;
  readonly #sequencer: Sequencer;
  /** The next append follows this index. */
  #sentIndex: number;
  /** Entries after this index fill the window. A new leader has none in flight, though nothing has matched. */
  #windowIndex: number;
  #sentCommitIndex = 0;
  /** Answers to earlier appends are about a state of things that has been given up on. */
  #currentSequence: number;
  #quietTicks = 0;

  constructor(
    replica: ReplicaState,
    sequencer: Sequencer,
    readonly id: string,
  ) {
    this.#replica = replica;
    this.#sequencer = sequencer;
    this.#sentIndex = this.#windowIndex = replica.log.lastIndex;
    this.#currentSequence = sequencer.next;
  }

  get isUp(): boolean {
    return this.#replica.isUp(this.id);
  }

  /** It has answered since its link was made, and has forgotten nothing. */
  get isWhole(): boolean {
    return this.isUp && this.state === "streaming" && this.matchIndex > 0 && this.amnesia === 0;
  }

  /** Whole, and less than a window behind. */
  get keepsUp(): boolean {
    return this.isWhole && this.#sentIndex === this.#replica.log.lastIndex;
  }

  get isSettled(): boolean {
    const { log, commitIndex } = this.#replica;
    const isLevel = this.matchIndex === log.lastIndex && this.commitIndex >= commitIndex;
    return isLevel && this.state === "streaming" && this.amnesia === 0;
  }

  isCurrent(reply: Accepted | Rejected): boolean {
    return reply.sequence >= this.#currentSequence;
  }

  /** Sends what the window allows, or else the commit index if no later append is likely to carry it. */
  pump(): void {
    if (this.state !== "streaming" || !this.isUp) return;
    const { log, limits, commitIndex, host } = this.#replica;
    if (this.#sentIndex < log.baseIndex) return this.probe();
    while (this.#sentIndex < log.lastIndex) {
      const entriesFree = limits.windowEntriesMax - (this.#sentIndex - this.#windowIndex);
      const bytesFree = limits.windowBytesMax - log.bytesBetween(this.#windowIndex, this.#sentIndex);
      if (entriesFree <= 0 || bytesFree <= 0 || !host.mayAppend(this.id)) return;
      const countMax = Math.min(entriesFree, limits.appendEntriesMax);
      this.#send(log.entriesAfter(this.#sentIndex, countMax, Math.min(bytesFree, limits.appendBytesMax)));
    }
    const owesCommit = this.matchIndex === this.#sentIndex && this.#sentCommitIndex < commitIndex;
    if (owesCommit && host.mayAnnounceCommit(this.id)) this.ping();
  }

  /** An empty append. If earlier ones were lost it is rejected, so a slow disk is never sent entries twice. */
  ping(): void {
    if (this.isUp) this.#send([]);
  }

  /** Forgets what is in flight, and asks the follower where it stands. */
  probe(): void {
    if (this.state !== "checkpoint") this.#restart(this.#replica.log.lastIndex);
    this.ping();
  }

  tick(awaitsAnswer: boolean): void {
    if (this.isSettled && !awaitsAnswer) return;
    if (++this.#quietTicks >= this.#replica.limits.retryTicks) this.ping();
  }

  onAmnesia(amnesia: number, barrierIndex: number): void {
    this.amnesia = amnesia;
    this.barrierIndex = barrierIndex;
    this.barrierIsSafe = false;
    this.matchIndex = this.commitIndex = 0;
    this.#currentSequence = this.#sequencer.next;
    this.probe();
  }

  onAccepted(reply: Accepted): void {
    if (this.state === "checkpoint") return;
    if (this.state === "probing") {
      this.state = "streaming";
      this.matchIndex = this.commitIndex = this.#sentIndex = 0;
    }
    this.matchIndex = Math.max(this.matchIndex, reply.savedIndex);
    this.#windowIndex = this.matchIndex;
    this.commitIndex = Math.max(this.commitIndex, reply.commitIndex);
    this.#sentIndex = Math.max(this.#sentIndex, reply.receivedIndex);
  }

  onRejected({ hint }: Rejected): void {
    if (this.state === "checkpoint") return;
    const { log, host } = this.#replica;
    const index = log.lastPossibleMatch(hint);
    const isRepeat = this.state === "probing" && index === this.#sentIndex;
    this.matchIndex = Math.min(this.matchIndex, hint.index);
    this.#restart(index);
    if (index >= log.baseIndex) {
      if (!isRepeat) this.ping();
    } else if (this.isUp) {
      this.state = "checkpoint";
      host.sendCheckpoint(this.id);
    }
  }

  onCheckpointSent(ok: boolean): void {
    if (this.state !== "checkpoint") return;
    this.#restart(this.#replica.log.lastIndex);
    if (ok) this.ping();
  }

  #restart(index: number): void {
    this.state = "probing";
    this.#sentIndex = index;
    this.#currentSequence = this.#sequencer.next;
    this.#quietTicks = 0;
  }

  #send(entries: readonly Entry[]): void {
    const { self, term, log, commitIndex, host } = this.#replica;
    // A follower left behind by compaction rejects this, and is then sent a checkpoint.
    const previous = log.positionAt(Math.max(this.#sentIndex, log.baseIndex));
    const cure =
      this.amnesia !== 0 && this.barrierIsSafe ? { amnesia: this.amnesia, index: this.barrierIndex } : null;
    const sequence = this.#sequencer.next++;
    this.#sentIndex += entries.length;
    this.#sentCommitIndex = commitIndex;
    this.#quietTicks = 0;
    host.send({
      kind: "append",
      from: self,
      to: this.id,
      term,
      sequence,
      previous,
      entries,
      commitIndex,
      cure,
    });
  }
}
