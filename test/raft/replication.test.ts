import { testScenarios } from "./script.js";

// prettier-ignore
testScenarios({
  "the leader sends before its own write ends, and applies only after it": [
    "group a b c", "elect a", "stall a entries", "propose a x", "expect sent a b 2", "run",
    "expect commit a 2", "expect applied b x", "expect applied a", "resume a", "run", "expect applied a x",
  ],
  "the leader does not count its own log until it is saved": [
    "group a b c", "elect a", "stop c", "stall a entries", "propose a x", "run", "expect commit a 1",
    "resume a", "run", "expect commit a 2",
  ],
  "a follower acknowledges only what it has saved, and is not sent it twice meanwhile": [
    "group a b c", "elect a", "stop c", "stall b entries", "propose a x", "run", "expect commit a 1",
    "tick a 2", "expect sent a b ping", "deliver a b", "expect sent b a accepted@1", "run",
    "expect commit a 1",
    "resume b", "run", "expect applied a x",
  ],
  "a follower applies a committed entry only once it has saved it": [
    "group a b c", "elect a", "stall c entries", "propose a x", "settle", "expect commit c 2",
    "expect applied c",
    "resume c", "run", "expect applied c x", "expect silence",
  ],
  "a report of an old write is not taken for a later write of the same entry": [
    "group a b c d e", "elect a", "stall b entries",
    // b is writing a's entry 2 when c replaces it.
    "propose a x", "save", "deliver a b", "drop all", "stop a", "win c d e", "deliver c b",
    "expect log b 1 2", "drop all",
    // a is elected again and offers the first entry 2, while both of b's writes are still under way.
    "stop c", "start a", "drop all", "win a d e", "exchange a b", "exchange a b", "exchange a b",
    "finish-write b", "expect sent b a", "expect log b 1 2",
    "resume b", "settle", "expect log b 1 1 3", "expect applied b x",
  ],
  "appends are pipelined, and the commit index rides on them": [
    "group a b", "elect a", "propose a x y", "expect sent a b 2 3", "save", "deliver a b", "finish-write b",
    "deliver b a",
    "expect commit a 2", "expect sent a b", "propose a z", "deliver a b", "expect commit b 2",
  ],
  "the commit index is sent alone when nothing else will carry it": [
    "group a b c", "elect a", "propose a x", "exchange a b", "expect sent a b ping", "expect sent a c 2",
    "exchange a c", "expect sent a c ping", "run", "expect commit c 2", "expect silence",
  ],
  "a commit index that the host holds back rides on the next entry, or is sent when it resumes": [
    "group a b", "elect a", "hold-commit a b", "propose a x", "exchange a b", "expect commit a 2",
    "expect sent a b", "propose a y", "exchange a b", "expect commit b 2", "expect commit a 3",
    "expect sent a b", "unpause a", "expect sent a b ping", "run", "expect applied b x y", "expect silence",
  ],
  "a lost commit index is sent again": [
    "group a b", "elect a", "propose a x", "exchange a b", "drop all", "expect awake a true", "settle",
    "expect commit b 2", "expect silence",
  ],
  "a full window of entries pauses a follower until it answers": [
    "group a b c", "limit windowEntriesMax 2", "elect a", "propose a v w x y z", "expect sent a b 2 3",
    "exchange a b", "expect sent a b 4 5", "run", "expect applied c v w x y z",
  ],
  "a full window of bytes pauses a follower, yet one large entry always fits": [
    "group a b", "limit windowBytesMax 4", "elect a", "propose a enormous x y", "expect sent a b 2",
    "exchange a b", "expect sent a b 3+4",
  ],
  "a follower that the host has paused is sent no entries until it resumes": [
    "group a b c", "elect a", "pause a c", "propose a x y", "expect sent a c", "settle", "expect applied b x y",
    "expect log c 1", "unpause a", "expect sent a c 2+3", "run", "expect applied c x y", "expect silence",
  ],
  "a backlog is sent in appends of bounded size": [
    "group a b c", "limit appendEntriesMax 3", "limit appendBytesMax 4", "elect a", "stop b",
    "propose a p q r s long t", "run", "start b", "exchange a b", "exchange a b",
    "expect sent a b 2+3+4 5 6 7",
  ],
  "a follower whose whole window was lost is found again by a tick": [
    "group a b c", "limit windowEntriesMax 2", "elect a", "mute c", "propose a x y z", "run", "heal",
    "expect sent a c", "settle", "expect applied c x y z", "expect silence",
  ],
  "a lost probe is repeated, and nothing else is sent meanwhile": [
    "group a b c", "elect a", "restart c", "drop all", "propose a x", "expect progress a c probing 1",
    "expect sent a c",
    "settle", "expect progress a c streaming 2",
  ],
  "a follower that is down keeps nobody awake": [
    "group a b c", "elect a", "stop c", "propose a x", "expect sent a c", "run", "expect silence",
    "start c", "run", "expect applied c x",
  ],
  "reordered and repeated appends change nothing": [
    "group a b", "elect a", "propose a x y z", "copy a b", "reverse", "run", "expect applied b x y z",
    "release", "reverse", "run", "expect log b 1 1 1 1", "expect commit b 4", "expect silence",
  ],
  "a late append from before a follower's checkpoint is harmless": [
    "group a b", "elect a", "propose a x", "copy a b", "run", "propose a y", "run", "compact b",
    "release", "run", "expect applied b x y", "expect checkpoints 0", "expect silence",
  ],
  "a follower does not commit its own stale entries on a new leader's word": [
    "group a b c", "preset a 1 2", "preset b 1 2", "preset c 1 1 1", "mute c", "elect a", "heal",
    "tick a 2", "exchange a c", "exchange a c", "expect commit a 3", "expect commit c 1", "run",
    "expect log c 1 2 3",
  ],
  "a new leader mends logs that are short, long or divergent": [
    "group a b c d e f g",
    "preset a 1 1 3 3 5 5", "preset b 1 1 3 3 5", "preset c 1", "preset d 1 1 3 3 5 5 5 5",
    "preset e 1 1 3 3 3 3 3", "preset f 1 1 2 2 2 4 4 4 4", "preset g 1 1 3 3 5 5",
    "elect a", "expect log b 1 1 3 3 5 5 6", "expect log c 1 1 3 3 5 5 6", "expect log d 1 1 3 3 5 5 6",
    "expect log e 1 1 3 3 5 5 6", "expect log f 1 1 3 3 5 5 6", "expect silence",
  ],
  "probing skips a whole term at a time": [
    "group a b c", "preset a 1 3 3 3 3 3 3", "preset b 1 3 3 3 3 3 3", "preset c 1 2 2 2 2 2 2 2 2",
    "win a b", "exchange a c", "exchange a c", "expect sent a c 2+3+4+5+6+7+8",
  ],
  "figure 8: an earlier term's entry on a majority is not committed, and may be replaced": [
    "group a b c d e", "limit appendEntriesMax 1", "limit windowEntriesMax 1", "elect a",
    "propose a x", "exchange a b", "drop all", "stop a",
    "win e c d", "save", "drop all", "stop e",
    "start a", "drop all", "win a b c", "exchange a b", "exchange a c", "exchange a c", "exchange a c",
    "expect log c 1 1", "expect progress a b streaming 3", "expect progress a c streaming 2",
    "expect commit a 0",
    "drop all", "stop a", "start e", "drop all", "win e c d", "settle", "expect log b 1 2 4",
    "expect applied b",
  ],
  "figure 8: once an entry of the leader's own term is on a majority, all before it is safe": [
    "group a b c d e", "elect a",
    "propose a x", "exchange a b", "drop all", "stop a",
    "win e c d", "save", "drop all", "stop e",
    "start a", "drop all", "mute d", "win a b c", "run", "expect applied a x",
    "stop a", "heal", "start e", "campaign e", "settle", "campaign e", "settle", "expect role e follower",
    "elect b", "expect applied e x",
  ],
  "a follower behind the leader's base is sent one checkpoint, and then entries": [
    "group a b c", "elect a", "stop c", "propose a x y", "expect unappliedBytes a 2", "run",
    "expect unappliedBytes a 0", "compact a", "start c", "run",
    "expect progress a c checkpoint 1", "propose a z", "run", "tick a 5", "run", "expect checkpoints 1",
    "checkpoint arrives", "run", "expect events c installed", "expect applied c x y z", "expect silence",
  ],
  "a slow follower that compaction overtakes is sent a checkpoint": [
    "group a b c", "limit windowEntriesMax 1", "elect a", "stall c entries", "propose a x y z", "run",
    "compact a",
    "resume c", "run", "expect checkpoints 1", "settle", "expect applied c x y z", "expect silence",
  ],
  "a failed checkpoint is tried again after a pause": [
    "group a b c", "elect a", "stop c", "propose a x", "run", "compact a", "start c", "run",
    "checkpoint fails", "run", "expect checkpoints 0", "tick a 2", "run", "expect checkpoints 1",
    "settle", "expect applied c x",
  ],
  "a follower whose checkpoint is already behind the base is sent another": [
    "group a b c", "elect a", "stop c", "propose a x", "run", "compact a", "start c", "run",
    "propose a y", "run", "compact a", "checkpoint arrives", "run", "expect checkpoints 1", "settle",
    "expect applied c x y",
  ],
  "a checkpoint voids a log that conflicts with it": [
    "group a b c", "preset a 1 2", "preset b 1 2", "preset c 1 1 1 1 1", "stop c", "elect a", "compact a",
    "start c", "settle", "expect log c", "restart c", "propose a x", "run", "expect log c 3",
    "expect applied c x",
  ],
  "a checkpoint keeps the entries that follow it, and an old one is ignored": [
    "group a b c", "elect a", "propose a x", "exchange a b", "exchange a c", "drop all", "propose a y",
    "exchange a c",
    "install c b", "expect events c", "drop all", "rebuild c", "install c b", "expect events c installed",
    "expect log c 1 1",
  ],
  "a new leader's window starts empty, however long its log": [
    "group a b c", "limit windowEntriesMax 2", "elect a", "propose a x y z", "run", "stop a", "win b c",
    "expect sent b c 5",
  ],
});
