/** Seeds that once found a bug. They drift as the single server's do, so each bug also has a test of its own. */
export const REGRESSIONS = [
  { seed: 13, promise: "a replica that catches up keeps every message of its own segments" },
  { seed: 27, promise: "a removed node leaves the catalog's voters" },
  { seed: 645, promise: "a node that was away at its removal hears of it" },
  { seed: 3085, promise: "a group is not shrunk to depend on a replica that cannot vote" },
  { seed: 4183, promise: "a leader that is left as the only voter commits by itself" },
  { seed: 4365, promise: "a wiped node and a new one do not form a second cluster" },
  { seed: 310, name: "async", promise: "a crash as a move begins gives no sequence out twice" },
  { seed: 454, name: "async", promise: "a crash during a move gives no sequence out twice" },
  { seed: 5352, name: "backups", promise: "a backup whose answer is lost is not begun a second time" },
];
