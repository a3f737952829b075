import { testScenarios } from "./script.js";

// prettier-ignore
testScenarios({
  "a new node joins as a learner and is promoted once it keeps up": [
    "group a spares b", "elect a", "propose a x", "run", "change a a b", "expect result not-caught-up",
    "change a a learners b", "save", "change a a b", "expect result not-caught-up",
    "run", "expect applied b x", "change a a b", "run", "expect members b a b",
    "stall b entries", "propose a y", "run", "expect applied a x",
  ],
  "a voter is not removed while the rest would need one that has yet to answer": [
    "group a b c", "mute c", "elect a", "change a a c", "expect result no-quorum",
  ],
  "a node that joins after compaction learns the members from a checkpoint": [
    "group a spares b", "elect a", "propose a x", "change a a learners b", "save", "drop all", "compact a",
    "settle",
    "expect events b installed", "expect members b a learners b", "expect applied b x", "expect silence",
  ],
  "a learner neither counts nor stands": [
    "group a b learners c", "elect a", "stall b entries", "propose a x", "run", "expect log c 1 1",
    "expect commit a 1",
    "stop a", "campaign c", "expect role c follower",
  ],
  "a learner votes, since it may have been promoted without knowing": [
    "group a b learners c", "elect a", "mute c", "change a a b c", "run", "stop a", "heal",
    "expect members c a b learners c", "elect b", "expect members c a b c",
  ],
  "one change is made at a time": [
    "group a b c spares d", "elect a", "change a a b", "change a a b learners d", "expect result busy",
    "run", "change a a b learners d", "expect result 3",
  ],
  "a change that is malformed, too large or asked of a follower is refused": [
    "group a b c", "elect a", "change a a", "expect result invalid", "change a a b c learners c",
    "expect result invalid",
    "change b a b", "expect result not-leader", "expect log a 1",
  ],
  "the last voter cannot be removed": [
    "group a", "elect a", "change a learners a", "expect result invalid",
  ],
  "a change that would leave no live majority is refused": [
    "group a b c", "elect a", "stop c", "change a a c", "expect result no-quorum", "change a a b",
    "expect result 2",
  ],
  "a new leader makes no change until an entry of its own term is committed": [
    "group a b c d", "elect a", "change a a b c", "drop all", "stop a",
    "win b c d", "change b b c d", "expect result busy", "run", "change b b c d", "expect result 3",
  ],
  "a change that is replaced in the log is undone": [
    "group a b c", "elect a", "change a a b", "drop all", "isolate a", "expect members a a b",
    "elect b", "heal", "run", "expect members a a b c",
  ],
  "a removed follower is told, and no longer counts": [
    "group a b c", "elect a", "change a a b", "run", "expect members c a b", "expect commit c 2",
    "stall b entries", "propose a x", "expect sent a c", "run", "expect applied a",
  ],
  "a removed node that was never told does not disturb the group": [
    "group a b c", "elect a", "isolate c", "change a a b", "run", "heal", "campaign c", "settle",
    "expect role a leader",
    "stop a", "campaign c", "settle", "expect term b 1",
  ],
  "a leader that removes itself commits without its own copy, then hands over": [
    "group a b c", "elect a", "stall c entries", "change a b c", "propose a x", "expect result refused",
    "run", "expect role a leader", "expect commit a 1",
    "resume c", "run", "expect role b leader", "expect follows c b", "campaign a", "expect role a follower",
  ],
  "followers stop believing in a removed leader that left without a word": [
    "group a b c", "elect a", "change a b c", "exchange a b", "exchange a c", "expect role a follower",
    "drop all", "mute a",
    "expect follows b a", "settle", "expect follows b nobody", "elect b",
  ],
  "a leader whose removal is not committed may stand again to finish it": [
    "group a b", "elect a", "change a b", "save", "drop all", "restart a", "run",
    "campaign b", "settle", "expect role b follower", "campaign a", "settle", "expect role b leader",
    "expect members b b",
  ],
  "a leader is replaced by a new node in single steps": [
    "group a spares b", "elect a", "propose a x", "run", "change a a learners b", "run", "change a a b",
    "run",
    "change a b learners a", "run", "expect follows a b", "change b b", "run", "expect applied b x",
    "expect members b b",
  ],
  "a transfer moves leadership at once, although everyone believes in the leader": [
    "group a b c", "elect a", "transfer a b", "expect result true", "run",
    "expect role b leader", "expect follows a b", "expect term c 2", "expect events a", "expect silence",
  ],
  "a transfer waits for its target to catch up, and refuses proposals meanwhile": [
    "group a b c", "elect a", "stall b entries", "propose a x", "transfer a b", "run", "expect role a leader",
    "propose a y", "expect result refused", "change a a b", "expect result busy",
    "resume b", "run", "expect role b leader", "expect applied b x",
  ],
  "a lost request to take over is repeated": [
    "group a b c", "elect a", "transfer a b", "drop all", "tick a", "run", "expect role b leader",
  ],
  "a transfer that runs out of time is given up": [
    "group a b c", "elect a", "mute b", "transfer a b", "tick a 9", "expect events a", "tick a",
    "expect events a transfer-failed", "propose a x", "run", "expect applied a x",
  ],
  "a transfer ends when its target goes down": [
    "group a b c", "elect a", "transfer a b", "stop b", "expect events a transfer-failed",
  ],
  "only another live voter can be handed leadership": [
    "group a b c learners d", "elect a", "stop c",
    "transfer a a", "expect result false", "transfer a c", "expect result false", "transfer a d",
    "expect result false",
  ],
  "a removed voter stands if its removal reached its own disk and not the leader's": [
    "group a learners b", "elect a", "change a a b", "run", "stall a entries", "change a a", "run",
    "restart a b", "run",
    "campaign a", "settle", "expect role a follower", "campaign b", "settle", "expect role a leader",
    "expect members a a",
  ],
});
