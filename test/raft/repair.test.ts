import { testScenarios } from "./script.js";

// prettier-ignore
testScenarios({
  "a follower that lost acknowledged entries is sent them again": [
    "group a b c", "elect a", "propose a x y", "run", "stop b", "lose b 2", "start b",
    "expect repairing b true",
    "run", "expect events b repaired", "expect applied b x y", "expect silence",
  ],
  "a repair ends only when the entries are saved again": [
    "group a b c", "elect a", "propose a x", "run", "stop b", "lose b 1", "start b", "stall b entries",
    "run", "expect progress a b streaming 1", "expect repairing b true", "resume b", "run",
    "expect repairing b false",
  ],
  "a sleeping leader hears of damage on a node that stayed up": [
    "group a b c", "elect a", "propose a x", "run", "lose b 1", "rebuild b", "campaign b", "run",
    "expect applied b x",
  ],
  "a damaged follower that a late append has lulled still asks for its repair": [
    "group a b c", "elect a", "propose a x", "copy a b", "run", "propose a y", "run", "lose b 2", "rebuild b",
    "release", "run", "expect follows b a", "settle", "campaign b", "run", "expect applied b x y",
  ],
  "a damaged replica votes as though its log were whole, and never stands": [
    "group a b c", "elect a", "mute c", "propose a x", "run", "stop a b", "heal", "lose b 1", "start b",
    "campaign b", "expect role b follower", "campaign c", "settle", "expect role c follower",
    "start a", "stop c", "elect a", "expect applied b x", "expect events b repaired",
  ],
  "a repair ends in a later term even if the lost entries are gone for good": [
    "group a b c", "elect a", "propose a x y z", "save", "drop all", "stop a", "lose a 3",
    "elect b", "start a", "run", "expect log a 1 2", "expect events a repaired",
  ],
  "two damaged replicas are repaired by the third": [
    "group a b c", "elect a", "propose a x y", "run", "stop a b c", "lose a 1", "lose b 2", "start a b c",
    "elect c", "expect applied a x y", "expect applied b x y",
  ],
  "a replica whose disk took back an entry elects no leader that is behind a voter which is up": [
    "group a b c", "elect a", "mute c", "propose a x", "run", "stop a b c", "heal", "take-back b 1", "doubt b",
    "start a b c", "campaign c", "run", "expect term c 1", "campaign b", "run", "expect term b 1",
    "mute c", "campaign a", "run", "expect applied b x",
  ],
  "having heard of a longer log, it still refuses a shorter one": [
    "group a b c", "elect a", "mute c", "propose a x", "run", "stop a b c", "heal", "take-back b 1", "doubt b",
    "start a b c", "campaign a", "deliver a b", "drop all", "campaign c", "exchange c b", "expect term c 1",
  ],
  "its doubt outlasts a leader that has yet to send it the entry again": [
    "group a b c", "elect a", "mute c", "propose a x", "run", "stop b", "take-back b 1", "doubt b", "pause a b",
    "start b", "run", "expect follows b a", "expect log b 1", "restart a", "heal", "drop all", "campaign c", "run",
    "expect term c 1",
  ],
  "its doubt ends once a leader has brought it level": [
    "group a b c", "elect a", "propose a x", "run", "doubt b", "restart b", "run", "restart a", "mute a",
    "elect c",
  ],
  "replicas in doubt wait for no voter that is down": [
    "group a b c", "elect a", "propose a x", "run", "doubt a b c", "stop a b c", "start b c", "elect b",
    "expect applied c x",
  ],
  "replicas in doubt give up on a voter that is up and silent": [
    "group a b c", "limit doubtTicks 5", "elect a", "doubt a b c", "stop a b c", "start a b c", "mute a",
    "campaign b", "run", "expect term b 1", "settle", "campaign b", "settle", "expect role b leader",
  ],
  "a wiped replica cannot elect a stale leader": [
    "group a b c", "elect a", "isolate c", "propose a x", "run", "stop a b", "wipe b", "start b", "heal",
    "campaign c", "settle", "campaign b", "settle", "expect role c follower", "expect role b follower",
    "start a", "elect a", "expect applied b x", "expect applied c x", "expect events b repaired",
    "expect silence",
  ],
  "a cured replica says so only once the end of its amnesia is saved": [
    "group a b c", "elect a", "mute c", "stop b", "wipe b", "start b", "run", "stall b votes", "heal", "settle",
    "expect events b repaired", "stop c", "propose a x", "run", "expect applied a",
    "resume b", "run", "expect applied a x",
  ],
  "a wiped replica counts towards neither commits nor reads": [
    "group a b c", "elect a", "mute c", "stop b", "wipe b", "start b", "run", "propose a x", "read a",
    "settle",
    "expect log b 1 1 1", "expect commit a 1", "expect events a", "expect repairing b true",
    "heal", "settle", "expect repairing b false", "stop c", "propose a y", "run", "expect applied a x y",
  ],
  "a deposed leader cannot cure a replica that forgot its acks to the new one": [
    "group a b c", "elect a", "mute a", "suspect b a", "suspect c a", "elect c", "propose c x", "run",
    "stop b", "wipe b", "heal", "mute c", "drop all", "start b", "propose a y", "settle",
    "expect follows b a", "expect repairing b true", "expect commit a 1",
  ],
  "a forgotten vote cannot elect a leader that lacks what the cured replica helped to commit": [
    "group a b c d e", "elect a",
    // b votes for e in term 2, of which a, c and d hear nothing. Then b is wiped, and a cures it in term 1.
    "transfer a e", "deliver a e", "save", "exchange e b", "hold e d", "drop all", "mute e", "tick a 10",
    "stop b", "wipe b", "start b", "run", "expect events b repaired",
    "mute d", "propose a x", "run", "expect applied a x",
    "release", "deliver e d", "heal", "save", "tick e", "exchange e d", "expect role e candidate",
  ],
  "the cure of one amnesia does not end the next": [
    "group a b c", "elect a", "stop b", "wipe b", "start b", "stall b entries", "run", "tick a 2", "copy a b",
    "resume b", "run", "expect events b repaired",
    "stop b", "wipe b", "mute c", "start b", "run", "release", "run", "expect log b 1 1 1",
    "expect repairing b true",
  ],
  "of two voters, the leader alone cures the other": [
    "group a b", "elect a", "propose a x", "run", "wipe b", "rebuild b", "campaign b", "run",
    "expect events b repaired", "expect applied b x", "expect silence",
  ],
  "a wiped replica is cured through a checkpoint": [
    "group a b c", "elect a", "propose a x", "run", "compact a", "stop b", "wipe b", "start b", "settle",
    "expect events b installed repaired", "expect applied b x", "transfer a b", "run", "expect role b leader",
  ],
});
