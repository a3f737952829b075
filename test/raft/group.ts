import { decodeMessage, encodeMessage } from "../../src/raft/codec.js";
import { DEFAULT_LIMITS } from "../../src/raft/types.js";
import { Disk } from "./disk.js";
import { Member } from "./member.js";
import { Referee } from "./referee.js";

/** Replicas and the network between them. Nothing moves unless a test moves it. */
export class Group {
  members = new Map();
  referee = new Referee();
  limits = { ...DEFAULT_LIMITS };
  messages = [];
  checkpoints = [];
  /** Applied entries by index. The referee sees to it that every replica applies the same. */
  history = new Map();
  /** Directions, as "from>to", that lose everything. */
  cuts = new Set();
  /** As "observer>peer": the observer has been told that the peer is down. */
  suspicions = new Set();

  constructor(founders, spares = []) {
    this.founders = founders;
    const nobody = { voters: [], learners: [] };
    for (const id of [...founders.voters, ...founders.learners])
      this.members.set(id, new Member(id, founders, this));
    for (const id of spares) this.members.set(id, new Member(id, nobody, this));
  }

  get ids() {
    return [...this.members.keys()];
  }

  get running() {
    return [...this.members.values()].filter((member) => member.raft !== undefined);
  }

  othersThan(id) {
    return this.ids.filter((other) => other !== id);
  }

  act(id, action) {
    return this.members.get(id).act(action);
  }

  send(message) {
    if (this.cuts.has(`${message.from}>${message.to}`)) return;
    this.messages.push(decodeMessage(Buffer.concat(encodeMessage(message)), message.from, message.to));
  }

  deliver(message) {
    this.act(message.to, (raft) => raft.step(message));
  }

  finishCheckpoint({ from, to, sender, base }, succeeds) {
    const target = this.members.get(to);
    const arrives = succeeds && target.raft !== undefined && !this.cuts.has(`${from}>${to}`);
    const ok = arrives && target.install(base);
    this.act(from, (raft) => raft === sender && raft.checkpointSent(to, ok));
  }

  suspect(observer, peer) {
    this.suspicions.add(`${observer}>${peer}`);
    this.act(observer, (raft) => raft.peerDown(peer));
  }

  trust(observer, peer) {
    this.suspicions.delete(`${observer}>${peer}`);
    this.act(observer, (raft) => raft.peerUp(peer));
  }

  /** One direction fails, and its receiving end notices. */
  sever(from, to) {
    this.cuts.add(`${from}>${to}`);
    this.suspect(to, from);
  }

  heal() {
    this.cuts.clear();
    for (const pair of this.suspicions) {
      const [observer, peer] = pair.split(">");
      if (this.members.get(peer).raft !== undefined) this.trust(observer, peer);
    }
  }

  stop(id) {
    this.members.get(id).stop();
    for (const other of this.othersThan(id)) this.suspect(other, id);
  }

  start(id) {
    this.members.get(id).start();
    for (const other of this.othersThan(id)) {
      if (this.members.get(other).raft === undefined || this.cuts.has(`${other}>${id}`))
        this.suspect(id, other);
      else this.suspicions.delete(`${id}>${other}`);
      if (!this.cuts.has(`${id}>${other}`)) this.trust(other, id);
    }
  }

  wipe(id) {
    const member = this.members.get(id);
    member.disk = new Disk(this.founders);
    member.disk.loseVotes();
  }

  save() {
    let moved = false;
    for (const member of this.running) {
      while (!member.stalled.has("votes") && member.saveVote()) moved = true;
      while (!member.stalled.has("entries") && member.saveEntries()) moved = true;
    }
    return moved;
  }

  /** Saves and delivers, with no time passing, until nothing is left to do. */
  run() {
    for (let round = 0; this.save() || this.messages.length > 0; round++) {
      if (round > 1000) throw new Error("the replicas never stop talking");
      for (const message of this.messages.splice(0)) this.deliver(message);
    }
  }

  /** Lets one tick pass with nothing going wrong. As in a real shell, only those awake are ticked. */
  pass() {
    for (const checkpoint of this.checkpoints.splice(0)) this.finishCheckpoint(checkpoint, true);
    for (const member of this.running) member.act((raft) => raft.awake && raft.tick());
    this.run();
  }
}
