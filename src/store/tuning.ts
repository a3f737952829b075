import { STREAM_TUNING } from "../config/stream-tuning.js";

const KIB = 1024;
const MIB = 1024 * KIB;

/** Streams' files that stay open from a write until the checkpoint that syncs it. Others are synced at once. */
const UNSYNCED_FILES_MAX = 24;
/** Streams' files that are open for the length of one read, or of one write and its sync. */
export const BRIEFLY_OPEN_FILES_MAX = 8;
/** The lock, the superblock and its replacement, four files each of checkpoints and journal, a spare, the ballast, folders. */
const OTHER_HANDLES_MAX = 16;
/** The most file handles that a store has open at once, however many streams it holds. */
export const STORE_HANDLES_MAX = UNSYNCED_FILES_MAX + BRIEFLY_OPEN_FILES_MAX + OTHER_HANDLES_MAX;

/** Sizes and delays of the store. Tests shrink them, so that a short run meets rotation and compaction. */
export type StoreTuning = Readonly<ReturnType<typeof defaultsFor>>;

/**
 * The journal and the margin shrink with the free space, so that a small device is mostly messages. What is kept
 * in memory shrinks with the budget, and so does the journal that a recovery has to read.
 */
export function tuningFor(freeBytes: number, budgetBytes = Infinity): StoreTuning {
  return defaultsFor(freeBytes, budgetBytes);
}

function defaultsFor(freeBytes: number, budgetBytes: number) {
  const share = (divisor: number, least: number, most: number): number =>
    Math.max(least, Math.min(most, Math.floor(freeBytes / divisor / (64 * KIB)) * 64 * KIB));
  const memory = (divisor: number, most: number): number => Math.min(most, Math.floor(budgetBytes / divisor));
  return {
    ...STREAM_TUNING,
    /** The first journal file is small, so that a start is quick. Later ones grow to `journalFileBytes`. */
    firstJournalFileBytes: 256 * KIB,
    journalFileBytes: share(64, MIB, 8 * MIB),
    /** This much journal starts a checkpoint of every group. It bounds the time of a recovery. */
    checkpointJournalBytes: share(16, 2 * MIB, memory(6, 32 * MIB)),
    /** A change waits at most this long for a checkpoint, which bounds what the loss of a journal file costs. */
    checkpointDelayMs: 30_000,
    /** How long disk space that could be given back waits, in case more follows. */
    reclaimDelayMs: 1000,
    /** Less dead data than this is not worth a checkpoint or a compaction. */
    reclaimBytesMin: 256 * KIB,
    /** With this many commands gathered, an idle journal begins a batch without waiting for the end of the turn. */
    batchCommands: 1024,
    /** A log entry is cut at this size. A larger message has an entry to itself. */
    entryBytes: 512 * KIB,
    /** With this much waiting for the journal, a stream that acknowledges early waits for the sync. It bounds what a crash costs. */
    unsyncedBytesMax: 8 * MIB,
    unsyncedFilesMax: UNSYNCED_FILES_MAX,
    /** A long file is synced after this many bytes, since the journal's sync waits for all that the disk has been given. */
    syncStepBytes: 2 * MIB,
    /** The unit of checksums, cold reads and loss. */
    blockBytes: 32 * KIB,
    /** How many blocks a compaction, or a search for what was erased, reads at a time. */
    blocksPerRead: 32,
    /** A stream's blocks wait in memory up to this size, in case they are consumed first. */
    unwrittenBytes: 512 * KIB,
    /** The blocks of all streams together wait up to this size. Those that have waited longest are written first. */
    unwrittenTotalBytes: memory(8, 64 * MIB),
    /** A page of MQTT's retained topics, which is searched and saved whole. */
    retainedPageBytes: 4 * KIB,
    /** The end of an MQTT queue is saved with its session until it has this many messages, and then as a page. */
    queuePageMessagesMin: 16,
    queuePageMessagesMax: 2048,
    /** How many messages of ended MQTT sessions one log entry lets go of. */
    releasesPerEntry: 16_384,
    /** How many MQTT sessions one log entry evicts. */
    evictionsPerEntry: 1000,
    /** One frame of a node's requests to the leader of its MQTT sessions, and one of the leader's notices to it. */
    uplinkRunBytes: 256 * KIB,
    downlinkFrameBytes: 512 * KIB,
    /** Requests that are sent and not yet answered. It bounds what one node can have waiting for the leader's disk. */
    uplinkWindowBytes: 4 * MIB,
    /** With this much unanswered, devices that ask for more are no longer read. */
    uplinkHeldBytes: 8 * MIB,
    /** After this many of a device's publishes that take the log only to keep their place, the rest go back to the router. */
    followingPublishesMax: 4096,
    /** The most that MQTT's sessions may take of the budget's share for state. */
    mqttMemoryBytes: memory(1, Infinity),
    /** An outbox sends a batch of at most so many messages, which ends with the one that takes it to so many bytes. */
    outboxBatchMessages: 1024,
    outboxBatchBytes: MIB,
    /** With more than either of these in an MQTT outbox that is moving, publishers are held. */
    outboxCongestedMessages: 50_000,
    outboxCongestedBytes: 16 * MIB,
    segmentBytes: share(32, MIB, 16 * MIB),
    /** The cache for blocks of all streams that are also on disk. */
    cacheBytes: memory(16, 16 * MIB),
    /** Once a stream's index takes more memory than this, its oldest segments become cold. */
    hotIndexBytes: memory(32, 16 * MIB),
    /** A census and postings cost by the subject, so the first cooling waits until the rows take this much for each. */
    hotBytesPerSubject: 112,
    /** The cache for what has been read of all streams' cold ranges. */
    indexCacheBytes: memory(16, 32 * MIB),
    /** An index frame ends with the block that takes it to this many messages. Finding one that is cold reads a frame. */
    indexFrameRows: 2048,
    /** Finding a subject in a cold segment reads about this much. */
    postingsFrameBytes: 16 * KIB,
    /** The fewest messages that become cold, or subjects that are written to a census, before other work has a turn. */
    rowsPerTurn: 2048,
    /** A removal just before a checkpoint is frozen has this many of its segment's ranges encoded again. */
    rangesPerDraftPart: 64,
    /** A census is written anew when it has this many more entries than twice its subjects. */
    censusSlack: 16_384,
    /** A stream with more subjects than this indexes their tokens. */
    subjectsScannedMax: 4096,
    /** A file of checkpoints is closed at this size, which is the most that one step of cleaning moves. */
    checkpointFileBytes: share(128, 256 * KIB, 2 * MIB),
    /** Small records share a frame up to this size. It is the unit in which they are read and restored. */
    checkpointFrameBytes: 4 * KIB,
    /** Frames that lie no further apart than this are read together. */
    checkpointGapBytes: 64 * KIB,
    /** Enough for their saves to share syncs. */
    concurrentCheckpoints: 32,
    /** How many rows of a large table, such as a consumer's pending messages, one record of a checkpoint spans. */
    pageRows: 1024,
    /** With this many pages' worth of changes, a checkpoint is taken soon, since it holds them all until it is saved. */
    unsavedPagesMax: 128,
    /** How many pages, and how many of the superblock's records, are encoded before other work has a turn. */
    pagesPerTurn: 16,
    superblockRecordsPerTurn: 500,
    /** How many saved records of a checkpoint are entered in its directory before other work has a turn. */
    directoryRecordsPerTurn: 1000,
    /** The superblock is rewritten when it is this much larger than twice its contents. */
    superblockGarbageBytes: 256 * KIB,
    /** Publishes are refused when the device has less room than this. */
    marginBytes: share(16, 4 * MIB, 64 * MIB),
    /** Room held in a file of its own, and given up when something else has filled the device. */
    ballastBytes: 2 * MIB,
    /** The furthest ahead of use that a stream's sequences are reserved. */
    ceilingStep: 1_000_000,
    /** Applied entries that all groups together keep in memory, for followers that were briefly away. */
    logTailBytes: memory(12, 32 * MIB),
    /** Older entries that all groups together keep for followers that are up. Past it, a follower fetches a checkpoint. */
    heldLogBytes: memory(8, 48 * MIB),
    /** How much more they may keep for followers in their last round of catch-up, which would otherwise begin another. */
    extendedHoldBytes: memory(6, 64 * MIB),
    /** With this much waiting for its journal, a node asks every leader to pause its entries. */
    unsavedBytes: memory(16, 16 * MIB),
    /** With this much of other leaders' entries not yet applied, a replica that is behind drops further ones. */
    unappliedBytes: memory(4, 64 * MIB),
    /** How many groups are ticked, and how many stand for election, in a tenth of a second. */
    groupsPerTick: 256,
    /** How long groups apply entries and change their leadership before other work has a turn. */
    turnMs: 10,
    /** How many of a stream's consumers are loaded, or taken up by its new leader, in one turn. */
    consumersPerTurn: 250,
    /** How many groups fetch a checkpoint at a time. */
    concurrentFetches: 8,
    /** What a node's catch-up has asked for and not yet written, from all sources together. */
    transferWindowBytes: memory(8, 32 * MIB),
    /** One read of a file that is being fetched or scrubbed, or one page of a checkpoint's records. */
    transferPageBytes: memory(128, MIB),
  };
}
