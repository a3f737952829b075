import { testScenarios } from "./script.js";

// prettier-ignore
testScenarios({
  "a lone voter leads once its vote is saved, and commits what it has saved": [
    "group a", "campaign a", "expect role a candidate", "stall a entries", "run",
    "expect role a leader", "expect ready a false", "propose a x", "expect result 2", "expect commit a 0",
    "resume a", "run", "expect ready a true", "expect applied a x", "expect silence",
    "restart a", "elect a", "expect term a 2", "expect applied a x",
  ],
  "an election is a pre-vote, a vote and an entry of the new term, and then silence": [
    "group a b c", "campaign a", "expect sent a b preVote", "expect term a 0",
    "exchange a b", "expect role a candidate", "expect term a 1",
    "run", "expect follows b a", "expect follows c a", "expect log c 1", "expect commit c 1",
    "expect silence",
  ],
  "a candidate asks for nothing until its own vote is saved, however long that takes": [
    "group a b c", "stall a votes", "campaign a", "run", "tick a 50", "campaign a",
    "expect role a candidate", "expect term a 1", "expect sent a b",
    "resume a", "run", "expect role a leader",
  ],
  "a vote is granted only once it is saved": [
    "group a b c", "mute c", "stall b votes", "campaign a", "run", "tick a", "run", "expect role a candidate",
    "resume b", "run", "expect role a leader",
  ],
  "a vote is remembered through a restart": [
    "group a b c", "campaign a", "campaign c", "exchange a b", "exchange c b", "save", "drop a c", "drop c a",
    "exchange a b", "expect role a leader", "drop a b", "drop a c",
    "restart b", "deliver c b", "save", "expect sent b c refusal",
  ],
  "a voter that has given its vote refuses a second candidate": [
    "group a b c", "campaign a", "campaign c", "exchange a b", "exchange c b", "save",
    "deliver a b", "deliver c b", "save", "expect sent b a voteReply", "expect sent b c refusal",
  ],
  "a split vote ends at once, and the next campaign wins": [
    "group a b c", "stop c", "campaign a", "campaign b", "run",
    "expect role a follower", "expect role b follower", "expect term a 1", "expect silence", "elect b",
  ],
  "lost requests are repeated on a tick": [
    "group a b c", "campaign a", "drop all", "tick a", "exchange a b", "save", "drop all", "tick a", "run",
    "expect role a leader",
  ],
  "an election that nobody answers is given up without raising the term": [
    "group a b c", "mute a", "campaign a", "expect awake a true", "tick a 10", "expect term a 0",
    "expect silence",
  ],
  "a replica with a shorter log fails its pre-vote and disturbs no term": [
    "group a b c", "elect a", "mute c", "propose a x", "run", "heal", "stop a",
    "campaign c", "settle", "expect role c follower", "expect term b 1", "expect term c 1",
    "elect b", "expect applied c x",
  ],
  "a later last term beats a longer log": [
    "group a b c", "preset a 1 1 1 1", "preset b 1 2", "stop c",
    "campaign a", "settle", "campaign a", "settle", "expect role a follower", "elect b", "expect log a 1 2 3",
  ],
  "a replica that believes in a live leader refuses pre-votes": [
    "group a b c", "elect a", "sever a c", "campaign c", "settle", "expect role a leader", "expect term a 1",
    "expect term c 1",
  ],
  "a pre-vote refused by a voter that had not yet missed the leader succeeds once it has": [
    "group a b c", "elect a", "mute a", "suspect b a", "campaign b", "run", "expect role b preCandidate",
    "suspect c a", "tick b", "run", "expect role b leader",
  ],
  "a replica that comes back from isolation does not depose the leader": [
    "group a b c", "elect a", "isolate c", "campaign c", "settle", "campaign c", "heal", "campaign c",
    "settle",
    "expect follows c a", "expect term a 1", "expect silence",
  ],
  "a replica that is stranded in a higher term is brought back by one election": [
    "group a b c", "elect a", "transfer a c", "deliver a c", "save", "tick c 10", "tick a 10", "drop all",
    "expect term c 2",
    "campaign c", "run", "expect role a follower", "elect a", "expect follows c a", "expect term c 3",
  ],
  "a sleeping leader steps down when its live voters are no majority": [
    "group a b c learners d", "elect a", "expect silence", "stop b", "expect role a leader",
    "stop c", "expect role a follower", "run", "expect follows d nobody",
  ],
  "followers stop believing in a leader that can speak but not hear": [
    "group a b c", "elect a", "sever b a", "sever c a", "run", "expect follows b nobody", "elect b",
  ],
  "followers that missed the leader's resignation learn of it from its campaign": [
    "group a b c", "elect a", "sever b a", "sever c a", "drop all", "expect follows c a", "campaign a", "run",
    "elect b",
  ],
  "a late append does not keep a restarted leader believed in": [
    "group a b c", "elect a", "propose a x", "hold a b", "drop all", "stop a", "lose a 1", "start a", "run",
    "release", "run", "expect follows b a", "campaign a", "run", "expect follows b nobody", "elect b",
  ],
  "a restarted follower learns who leads without an election": [
    "group a b c", "elect a", "propose a x", "run", "restart b", "run",
    "expect follows b a", "expect applied b x", "expect term b 1", "expect silence",
  ],
  "a follower that wrongly suspected its leader finds it again": [
    "group a b c", "elect a", "suspect b a", "expect follows b nobody", "heal", "run", "expect follows b a",
    "expect term a 1",
  ],
  "a leader whose messages arrive while its node is reported down is not believed in": [
    "group a b c", "elect a", "suspect b a", "suspect c a", "propose a x", "run", "expect follows b nobody",
    "elect b",
  ],
  "a deposed leader learns the term from the answer to its append": [
    "group a b c", "elect a", "mute a", "suspect b a", "suspect c a", "elect b", "propose a lost", "heal",
    "drop all",
    "tick a 2", "exchange a c", "expect role a follower", "expect term a 2", "settle", "expect log a 1 2",
  ],
  "entries that reach the disk ahead of their term are not acknowledged, and are safe to start from": [
    "group a b c", "stall c votes", "elect a", "expect log c 1", "expect progress a c streaming 0",
    "restart c", "expect term c 1", "run", "expect progress a c streaming 1", "expect silence",
  ],
  "a belief in a leader that never answers gives way to a candidate": [
    "group a b c", "elect a", "mute a", "suspect b a", "campaign b", "run", "expect follows c a", "settle",
    "campaign b", "run", "expect role b leader",
  ],
});
