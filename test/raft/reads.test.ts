import { testScenarios } from "./script.js";

// prettier-ignore
testScenarios({
  "a lone voter serves a read at once": [
    "group a", "elect a", "read a", "expect events a read@1", "expect silence",
  ],
  "a read waits for a majority, of which learners are no part": [
    "group a b c learners d", "elect a", "read a", "expect sent a d", "expect events a",
    "exchange a b", "expect events a read@1", "run", "expect silence",
  ],
  "reads that arrive during a round share the next": [
    "group a b", "elect a", "read a", "read a", "read a", "expect sent a b ping",
    "exchange a b", "expect events a read@1", "expect sent a b ping", "exchange a b",
    "expect events a read@1 read@1",
  ],
  "a read does not wait for a follower's disk": [
    "group a b", "elect a", "stall b entries", "propose a x", "read a", "run", "expect events a read@1",
  ],
  "a new leader serves no read until it knows the commit index": [
    "group a b c", "elect a", "propose a x", "exchange a b", "drop all", "stop a", "stall c entries",
    "win b c", "read b", "settle", "expect events b", "resume c", "run", "expect events b read@3",
  ],
  "a deposed leader serves no read on the strength of earlier answers": [
    "group a b c", "elect a", "read a", "deliver a b", "copy b a", "run", "expect events a read@1",
    "mute a", "suspect b a", "suspect c a", "elect b", "propose b x", "run",
    "read a", "release", "run", "expect events a", "heal", "settle", "expect events a read@failed",
  ],
  "a lost round is repeated": [
    "group a b c", "elect a", "read a", "drop all", "settle", "expect events a read@1", "expect silence",
  ],
  "a read is refused by a follower, and beyond the limit": [
    "group a b", "limit readsMax 1", "elect a", "read b", "expect result false", "read a", "read a",
    "expect result false",
  ],
});
