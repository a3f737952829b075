// The sizes that streams work by. They are part of the store's tuning, which the simulator shrinks until each is met.
const KIB = 1024;
const MIB = 1024 * KIB;

/** These decide what a command does, so they must be the same on every replica, and at every replay of a log. */
export const MACHINE_LIMITS = {
  /** A backlog that expires all at once goes in slices of so many, so that no one entry stalls the event loop. */
  expirySlice: 4096,
  /** How many messages of blocked subjects one grant passes over. */
  passedPerGrantMax: 50_000,
  /** A consumer with this many dead letters waiting and messages out delivers nothing new. */
  deadLettersMax: 1_000_000,
  /** How many subjects a consumer in subject order has open, however high its `max_ack_pending` is. */
  lanesMax: 1_000_000,
  /** How many outboxes one stream remembers. */
  outboxSourcesMax: 65_536,
  /** Past each of these three, the oldest entries of its list are merged, which leaves nothing out. */
  lostRangesMax: 1024,
  erasuresMax: 1024,
  clockStepsMax: 1024,
  /** No further flight begins while an MQTT session has this much in flight, which bounds what its node buffers. */
  sessionFlightBytesMax: 4 * MIB,
};

/** These bound a leader's work, and may differ between nodes. */
export const STREAM_TUNING = {
  ...MACHINE_LIMITS,
  /** A group with this much waiting for the journal holds its publishers back; so does the node with four times it. */
  congestedBytes: 8 * MIB,
  /** Past this, on the group or the node, publishes are refused. */
  overloadedBytes: 256 * MIB,
  atomicBatchBytesMax: 64 * MIB,
  /** How much of a fast batch is in the log at a time. */
  fastSliceBytes: 4 * MIB,
  /** One grant of deliveries, and all of a consumer's grants that are being committed or read. */
  grantMessagesMax: 4096,
  grantBytesMax: MIB,
  grantWindowBytes: 8 * MIB,
  /** How much is sent between looks at a client's connection. A whole grant could pass a low `max_pending`. */
  burstBytes: 32 * KIB,
  /** A push consumer's flow control window grows to half of what the official clients buffer by default. */
  flowWindowBytesMin: 2 * MIB,
  flowWindowBytesMax: 32 * MIB,
  /** An archive's record of messages or of ids ends at this size. It becomes one command of the restored stream's log. */
  archiveRunBytes: 64 * KIB,
  /** What the client of a restore may send ahead of the answers. */
  restoreQueuedBytes: 80 * MIB,
  /** About how many messages one command removes, of a purge or a trim. The leader puts it in the log. */
  removalSlice: 2048,
  /** How long a request waits for a removal. It is short of the time after which a node that passed it on gives up. */
  removalWaitMs: 8000,
  /** How many of those who waited for a removal go on before other work has a turn. */
  wakesPerTurn: 256,
  /** How many messages that leave markers, and how many schedules, one round attends to. */
  markersPerRound: 1000,
  schedulesPerRound: 500,
  scheduleRoundBytes: 8 * MIB,
  /** Fewer message ids than this are left for the stream's next command to expire. */
  idsWorthATick: 1024,
  /** More would stall the command that found them expired, so they go as they came, a few at a time. */
  idsAtOnceMax: 50_000,
  /** How many ids a sweep conceals before other work has a turn. */
  concealedPerTurn: 8192,
  /** A page of a stream's subjects, and how many of them are listed before other work has a turn. */
  subjectsPerPage: 100_000,
  subjectsPerTurn: 2048,
  /** One command of increments to counters. */
  counterRoundMessages: 4096,
  counterRoundBytes: MIB,
  /** One fetch of a mirror or a source. A stream's origins share `streamFetchBytes`, within the other two sizes. */
  fetchMessages: 4096,
  fetchBytesMin: 16 * KIB,
  fetchBytesMax: 2 * MIB,
  streamFetchBytes: 8 * MIB,
  /** How many copies a promoted mirror reads at a time, to find how far a source had got. */
  inheritedSlice: 256,
  /** Of each list that a deposed leader hands over. Clients that are left out find out by their own timeouts. */
  handoverListBytes: 2 * MIB,
  /** Pulls that a node holds while their streams have no leader. */
  heldPullsMax: 16_384,
  /** Pulls sent to other nodes that it remembers. Past this, the clients of the oldest are left to their timeouts. */
  remotePullsMax: 65_536,
};

export type MachineLimits = Readonly<typeof MACHINE_LIMITS>;
export type StreamTuning = Readonly<typeof STREAM_TUNING>;
