/**
 * Seeds that once found a bug. A change to the server or the workload sends a seed down another path, so a
 * bug that must stay fixed also needs a test of its own.
 */
export const REGRESSIONS = [
  { seed: 6, promise: "a server that is stopping does not deny that a stream exists" },
  { seed: 30, promise: "the first publish after room is made is accepted" },
  { seed: 104, promise: "a failed sync is never retried" },
  { seed: 105, promise: "a server starts on a full disk" },
  { seed: 194, promise: "a lost segment does not change the sequences of messages in the journal" },
];
