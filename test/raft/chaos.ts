import assert from "node:assert/strict";
import { membersOf } from "../../src/raft/membership.js";
import { Group } from "./group.js";

const IDS = ["a", "b", "c", "d", "e"];
const STEPS = 3000;
const SETTLE_TICKS_MAX = 300;

/** One seeded run: random faults under the referee's eye, and then calm, in which the group must recover. */
export class Chaos {
  proposals = 0;
  /** Messages that may turn up at any time, and any number of times. */
  late = [];

  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1) | 1;
    // Fewer than three voters cannot outlive damage to one of them.
    this.damages = seed % 2 === 0;
    this.votersMin = this.damages ? 3 : 1;
    const count = this.votersMin + this.below(IDS.length - this.votersMin + 1);
    this.group = new Group({ voters: IDS.slice(0, count), learners: [] }, IDS.slice(count));
    Object.assign(this.group.limits, {
      doubtTicks: 15,
      appendEntriesMax: 1 + this.below(3),
      windowEntriesMax: 1 + this.below(6),
    });
    for (const member of this.group.members.values()) {
      member.start();
      member.doubtsTail = this.below(2) === 0;
    }
    // Each run has its own mix, since some bugs need much of one fault and little of another.
    this.deck = this.actions().flatMap(([weight, action]) =>
      Array(weight * (1 + this.below(4))).fill(action),
    );
  }

  below(limit) {
    this.state ^= this.state << 13;
    this.state ^= this.state >>> 17;
    this.state ^= this.state << 5;
    return Math.floor(((this.state >>> 0) / 2 ** 32) * limit);
  }

  pick(items) {
    return items[this.below(items.length)];
  }

  actions() {
    const { group } = this;
    const other = (member) => this.pick(group.othersThan(member.id));
    const lead = (action) => () =>
      this.pick(group.running.filter(({ raft }) => raft.role === "leader"))?.act(action);
    return [
      [80, () => this.deliver(this.below(2))],
      [15, () => this.deliver(0, group.messages.length)],
      [15, () => group.save()],
      [10, () => this.deliver(this.below(group.messages.length))],
      [6, () => group.messages.splice(this.below(group.messages.length), 1)],
      [3, () => this.delay()],
      [3, () => this.replay()],
      [40, (member) => member.saveVote()],
      [50, (member) => member.saveEntries(1 + this.below(3))],
      [15, (member) => member.act((raft) => raft.awake && raft.tick())],
      [20, (member) => member.act((raft) => raft.campaign())],
      [8, lead((raft) => raft.propose(Buffer.from(`m${this.proposals++}`)))],
      [5, lead((raft) => raft.read(group.referee.startRead()))],
      [4, lead((raft) => raft.changeMembership(this.changed(raft.membership)))],
      [2, lead((raft) => raft.transfer(this.pick(IDS)))],
      [2, (member) => member.raft && member.compact()],
      [
        5,
        () =>
          group.checkpoints.length > 0 &&
          group.finishCheckpoint(group.checkpoints.shift(), this.below(4) > 0),
      ],
      [2, (member) => this.crash(member)],
      [1, () => group.running.forEach((member) => member.raft.role === "leader" && this.crash(member))],
      [12, (member) => member.raft ?? group.start(member.id)],
      [1, (member) => group.sever(member.id, other(member))],
      [1, (member) => group.suspect(member.id, other(member))],
      [1, (member) => this.abandon(member)],
      [4, () => group.heal()],
    ];
  }

  deliver(at, count = 1) {
    for (const message of this.group.messages.splice(at, count)) this.group.deliver(message);
  }

  delay() {
    const { messages } = this.group;
    this.late.push(...messages.splice(this.below(messages.length), 2));
  }

  replay() {
    if (this.late.length > 0) this.group.deliver(this.pick(this.late));
  }

  /** The others give up on a node that notices nothing, as when it is paused. */
  abandon({ id }) {
    for (const other of this.group.othersThan(id)) {
      this.group.sever(id, other);
      this.group.cuts.add(`${other}>${id}`);
    }
  }

  changed({ voters, learners }) {
    const id = this.pick(learners.length > 0 && this.below(2) === 0 ? learners : IDS);
    const without = (ids) => ids.filter((other) => other !== id);
    if (learners.includes(id))
      return { voters: this.below(4) > 0 ? [...voters, id] : voters, learners: without(learners) };
    if (!voters.includes(id)) return { voters, learners: [...learners, id] };
    if (voters.length <= this.votersMin) return { voters, learners };
    return { voters: without(voters), learners: this.below(2) === 0 ? learners : [...learners, id] };
  }

  crash(member) {
    const { group } = this;
    group.stop(member.id);
    const isAlone = group
      .othersThan(member.id)
      .every((id) => group.members.get(id).disk.damage === undefined);
    const harm = this.damages && isAlone ? this.below(6) : undefined;
    if (harm === 0) group.wipe(member.id);
    if (harm === 1) member.disk.loseVotes();
    if (harm === 2 && member.disk.damage === undefined) member.disk.loseEntries(1 + this.below(5));
    if (this.below(2) === 0) group.start(member.id);
  }

  storm() {
    const members = [...this.group.members.values()];
    for (let step = 0; step < STEPS; step++) this.pick(this.deck)(this.pick(members));
  }

  /** The leader, once every member follows it, is whole, has applied all, and has gone to sleep. */
  settledLeader() {
    return this.group.running.find(({ id, raft: leader }) => {
      const isSettled = ({ raft }) =>
        raft.leader === id && raft.appliedIndex === leader.lastIndex && !raft.awake && !raft.repairing;
      return (
        leader.ready &&
        membersOf(leader.membership).every((other) => isSettled(this.group.members.get(other)))
      );
    });
  }

  settle() {
    for (let ticks = 0; ticks < SETTLE_TICKS_MAX; ticks++) {
      this.group.act(this.pick(IDS), (raft) => raft.campaign());
      this.group.pass();
      const leader = this.settledLeader();
      if (leader !== undefined) return leader;
    }
    throw new Error("the group does not settle");
  }

  calm() {
    const { group } = this;
    group.heal();
    for (const member of group.members.values()) if (member.raft === undefined) group.start(member.id);
    const leader = this.settle();
    const { term } = leader.raft;
    const index = leader.act((raft) => raft.propose(Buffer.from("last")));
    // Only the nodes outside the group still look for a leader, and they must not unseat this one.
    for (const id of IDS) group.act(id, (raft) => raft.campaign());
    group.run();
    assert(this.settledLeader() === leader && leader.raft.term === term, "a settled group was disturbed");
    assert.equal(group.referee.committed.size, index);
    group.referee.onLeading(leader.id, leader.raft);
  }
}
