import { expect, test } from "vitest";
import { Group } from "./group.js";

/**
 * Runs scenarios: lists of steps such as "elect a" or "expect log b 1 1 2". The first step names the nodes,
 * as "group a b c", "group a b learners c" or "group a spares b". The other words are the keys of `STEPS`
 * and, after "expect", of `EXPECTATIONS`. The referee judges every step as well.
 */
export function testScenarios(scenarios) {
  for (const [name, steps] of Object.entries(scenarios)) test(name, () => play(steps));
}

function play([opening, ...steps]) {
  const [members, spares = ""] = opening.replace("group", "").split("spares");
  const group = new Group(parseMembership(members), words(spares));
  for (const member of group.members.values()) member.start();
  const stage = { group, held: [], result: undefined };
  for (const [number, step] of steps.entries()) {
    const [verb, ...rest] = words(step);
    try {
      STEPS[verb](stage, ...rest);
    } catch (error) {
      error.message = `step ${number + 1}, "${step}": ${error.message}`;
      throw error;
    }
  }
}

const words = (text) => text.split(" ").filter(Boolean);
const member = ({ group }, id) => group.members.get(id);
const raftOf = (stage, id) => member(stage, id).raft;
const each =
  (action) =>
  (stage, ...ids) =>
    ids.forEach((id) => action(stage, id));
const between = (from, to) => (message) => message.from === from && message.to === to;

function parseMembership(text) {
  const [voters, learners = ""] = text.split("learners");
  return { voters: words(voters), learners: words(learners) };
}

function take({ group }, from, to) {
  const taken = group.messages.filter(between(from, to));
  group.messages = group.messages.filter((message) => !taken.includes(message));
  return taken;
}

function describe(message) {
  if (message.kind === "append") return message.entries.map((entry) => entry.index).join("+") || "ping";
  if (message.kind === "accepted") return `accepted@${message.savedIndex}`;
  return message.granted === false ? "refusal" : message.kind;
}

function call(stage, id, action) {
  stage.result = stage.group.act(id, action);
}

const STEPS = {
  expect: (stage, what, ...rest) => EXPECTATIONS[what](stage, ...rest),
  limit: ({ group }, name, value) => (group.limits[name] = Number(value)),
  /** Gives a replica a history: a log of entries with these terms. */
  preset(stage, id, ...terms) {
    const { disk } = member(stage, id);
    disk.entries = terms.map((term, at) => ({
      index: at + 1,
      term: Number(term),
      kind: "empty",
      data: Buffer.of(),
    }));
    disk.vote = { term: disk.last.term, votedFor: null };
    member(stage, id).start();
  },

  campaign: (stage, id) => call(stage, id, (raft) => raft.campaign()),
  elect(stage, id) {
    STEPS.campaign(stage, id);
    stage.group.run();
    expect(raftOf(stage, id).role).toBe("leader");
  },
  /** Lets `id` win with these voters' help, and stops before anything that it sends as leader arrives. */
  win(stage, id, ...voters) {
    for (let round = 0; round < 6 && raftOf(stage, id).role !== "leader"; round++) {
      if (raftOf(stage, id).role === "follower") STEPS.campaign(stage, id);
      for (const voter of voters) STEPS.exchange(stage, id, voter);
    }
    expect(raftOf(stage, id).role).toBe("leader");
  },
  propose: (stage, id, ...texts) =>
    texts.forEach((text) => call(stage, id, (raft) => raft.propose(Buffer.from(text)))),
  change: (stage, id, ...rest) =>
    call(stage, id, (raft) => raft.changeMembership(parseMembership(rest.join(" ")))),
  transfer: (stage, id, to) => call(stage, id, (raft) => raft.transfer(to)),
  read: (stage, id) => call(stage, id, (raft) => raft.read(stage.group.referee.startRead())),
  compact: each((stage, id) => member(stage, id).compact()),
  checkpoint: ({ group }, outcome) =>
    group.finishCheckpoint(group.checkpoints.shift(), outcome === "arrives"),
  /** A checkpoint that no leader asked for, or that comes late. */
  install: (stage, id, from) => member(stage, id).install(member(stage, from).checkpoint()),

  run: ({ group }) => group.run(),
  save: ({ group }) => group.save(),
  tick(stage, id, count = 1) {
    for (let done = 0; done < Number(count); done++) call(stage, id, (raft) => raft.awake && raft.tick());
  },
  settle({ group }) {
    group.run();
    for (let ticks = 0; ticks < 30; ticks++) group.pass();
  },
  deliver: (stage, from, to) => take(stage, from, to).forEach((message) => stage.group.deliver(message)),
  /** One round trip, with the saves that it needs. */
  exchange(stage, from, to) {
    stage.group.save();
    STEPS.deliver(stage, from, to);
    stage.group.save();
    STEPS.deliver(stage, to, from);
  },
  drop: (stage, from, to) => (from === "all" ? stage.group.messages.splice(0) : take(stage, from, to)),
  hold: (stage, from, to) => stage.held.push(...take(stage, from, to)),
  copy: (stage, from, to) => stage.held.push(...stage.group.messages.filter(between(from, to))),
  release: (stage) => stage.group.messages.push(...stage.held.splice(0)),
  reverse: ({ group }) => group.messages.reverse(),

  /** Loses everything to and from these nodes, and nobody notices. */
  mute: each(({ group }, id) =>
    group.othersThan(id).forEach((other) => group.cuts.add(`${id}>${other}`).add(`${other}>${id}`)),
  ),
  /** The same, and everybody notices. */
  isolate: each(({ group }, id) => {
    STEPS.mute({ group }, id);
    for (const other of group.othersThan(id)) {
      group.suspect(id, other);
      group.suspect(other, id);
    }
  }),
  sever: ({ group }, from, to) => group.sever(from, to),
  suspect: ({ group }, observer, peer) => group.suspect(observer, peer),
  heal: ({ group }) => group.heal(),

  stop: each(({ group }, id) => group.stop(id)),
  start: each(({ group }, id) => group.start(id)),
  restart: each(({ group }, id) => {
    group.stop(id);
    group.start(id);
  }),
  /** Makes the core anew from its disk, while the node's links stay up. */
  rebuild(stage, id) {
    member(stage, id).stop();
    member(stage, id).start();
  },
  stall: (stage, id, file) => member(stage, id).stalled.add(file),
  resume: (stage, id) => member(stage, id).stalled.clear(),
  pause: (stage, id, follower) => member(stage, id).paused.add(follower),
  "hold-commit": (stage, id, follower) => member(stage, id).unannounced.add(follower),
  unpause(stage, id) {
    member(stage, id).paused.clear();
    member(stage, id).unannounced.clear();
    call(stage, id, (raft) => raft.resume());
  },
  "finish-write": (stage, id) => member(stage, id).saveEntries(),
  lose: (stage, id, count) => member(stage, id).disk.loseEntries(Number(count)),
  /** From their next start on. */
  doubt: each((stage, id) => (member(stage, id).doubtsTail = true)),
  /** The disk takes back its last entries, and nothing shows it. */
  "take-back": (stage, id, count) => member(stage, id).disk.entries.splice(-Number(count)),
  wipe: each(({ group }, id) => group.wipe(id)),
};

const field = (name) => (stage, id, value) => expect(String(raftOf(stage, id)[name] ?? "nobody")).toBe(value);

const EXPECTATIONS = {
  role: field("role"),
  term: field("term"),
  commit: field("commitIndex"),
  follows: field("leader"),
  ready: field("ready"),
  awake: field("awake"),
  repairing: field("repairing"),
  unappliedBytes: field("unappliedBytes"),
  /** What the last call returned. */
  result: (stage, value) => expect(String(stage.result ?? "refused")).toBe(value),
  /** The terms of the entries held. */
  log(stage, id, ...terms) {
    const raft = raftOf(stage, id);
    expect(raft.entriesAfter(raft.baseIndex).map((entry) => String(entry.term))).toEqual(terms);
  },
  applied(stage, id, ...texts) {
    const { appliedIndex } = raftOf(stage, id);
    const commands = [...stage.group.history.values()].filter(
      (entry) => entry.kind === "command" && entry.index <= appliedIndex,
    );
    expect(commands.map((entry) => entry.data.toString())).toEqual(texts);
  },
  members: (stage, id, ...rest) =>
    expect(raftOf(stage, id).membership).toEqual(parseMembership(rest.join(" "))),
  progress(stage, id, follower, state, matchIndex) {
    const progress = raftOf(stage, id)
      .progress()
      .find((candidate) => candidate.id === follower);
    expect([progress.state, progress.matchIndex]).toEqual([state, Number(matchIndex)]);
  },
  /** The messages on their way. An append shows as its entries' indexes, or as "ping". */
  sent: ({ group }, from, to, ...kinds) =>
    expect(group.messages.filter(between(from, to)).map(describe)).toEqual(kinds),
  /** What the host has been told since this was last asked. */
  events: (stage, id, ...events) => expect(member(stage, id).events.splice(0)).toEqual(events),
  checkpoints: ({ group }, count) => expect(group.checkpoints).toHaveLength(Number(count)),
  silence({ group }) {
    expect(group.messages).toEqual([]);
    expect(group.running.filter(({ raft }) => raft.awake).map(({ id }) => id)).toEqual([]);
  },
};
