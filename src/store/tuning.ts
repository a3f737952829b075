import { STREAM_TUNING, type StreamTuning } from "../config/stream-tuning.js";

const KIB = 1024;
const MIB = 1024 * KIB;

/** Streams' files that stay open from a write until the checkpoint that syncs it. Others are synced at once. */
export const UNSYNCED_FILES_MAX = 24;
/** Streams' files that are open for the length of one read, or of one write and its sync. */
export const BRIEFLY_OPEN_FILES_MAX = 8;
/** The lock, the superblock and its replacement, four files each of checkpoints and journal, a spare, the ballast, folders. */
const OTHER_HANDLES_MAX = 16;
/** The most file handles that a store has open at once, however many streams it holds. */
export const STORE_HANDLES_MAX = UNSYNCED_FILES_MAX + BRIEFLY_OPEN_FILES_MAX + OTHER_HANDLES_MAX;

/** Sizes and delays of the store. Tests shrink them, so that a short run meets rotation and compaction. */
export interface StoreTuning extends StreamTuning {
  /** The first journal file is small, so that a start is quick. Later ones grow to `journalFileBytes`. */
  readonly firstJournalFileBytes: number;
  readonly journalFileBytes: number;
  /** This much journal starts a checkpoint of every group. It bounds the time of a recovery. */
  readonly checkpointJournalBytes: number;
  /** A change waits at most this long for a checkpoint, which bounds what the loss of a journal file costs. */
  readonly checkpointDelayMs: number;
  /** How long disk space that could be given back waits, in case more follows. */
  readonly reclaimDelayMs: number;
  /** Less dead data than this is not worth a checkpoint or a compaction. */
  readonly reclaimBytesMin: number;
  /** With this many commands gathered, an idle journal begins a batch without waiting for the end of the turn. */
  readonly batchCommands: number;
  /** A log entry is cut at this size. A larger message has an entry to itself. */
  readonly entryBytes: number;
  /** The unit of checksums, cold reads and loss. */
  readonly blockBytes: number;
  /** A stream's blocks wait in memory up to this size, in case they are consumed first. */
  readonly unwrittenBytes: number;
  /** Likewise for all streams together. Those that have waited longest are written first. */
  readonly unwrittenTotalBytes: number;
  readonly segmentBytes: number;
  /** A page of MQTT's retained topics, which is searched and saved whole. */
  readonly retainedPageBytes: number;
  /** The end of an MQTT queue is saved with its session until it has this many messages, and then as a page. */
  readonly queuePageMessagesMin: number;
  readonly queuePageMessagesMax: number;
  /** How many messages of ended MQTT sessions one log entry lets go of. */
  readonly releasesPerEntry: number;
  /** The most that MQTT's sessions may take of the budget's share for state. */
  readonly mqttMemoryBytes: number;
  /** An outbox sends a batch of at most so many messages, which ends with the one that takes it to so many bytes. */
  readonly outboxBatchMessages: number;
  readonly outboxBatchBytes: number;
  /** For blocks of all streams that are also on disk. */
  readonly cacheBytes: number;
  /** A file of checkpoints is closed at this size, which is the most that one step of cleaning moves. */
  readonly checkpointFileBytes: number;
  /** Small records share a frame up to this size. It is the unit in which they are read and restored. */
  readonly checkpointFrameBytes: number;
  /** How many rows of a large table, such as a consumer's pending messages, one record of a checkpoint spans. */
  readonly pageRows: number;
  /** The superblock is rewritten when it is this much larger than twice its contents. */
  readonly superblockGarbageBytes: number;
  /** Publishes are refused when the device has less room than this. */
  readonly marginBytes: number;
  /** Room held in a file of its own, and given up when something else has filled the device. */
  readonly ballastBytes: number;
  /** The furthest ahead of use that a stream's sequences are reserved. */
  readonly ceilingStep: number;
  /** Applied entries that all groups together keep in memory, for followers that were briefly away. */
  readonly logTailBytes: number;
  /** Older entries that all groups together keep for followers that are up. Past it, a follower fetches a checkpoint. */
  readonly heldLogBytes: number;
  /** How much more they may keep for followers in their last round of catch-up, which would otherwise begin another. */
  readonly extendedHoldBytes: number;
  /** With this much waiting for its journal, a node asks every leader to pause its entries. */
  readonly unsavedBytes: number;
  /** With this much of other leaders' entries not yet applied, a replica that is behind drops further ones. */
  readonly unappliedBytes: number;
  /** What a node's catch-up has asked for and not yet written, from all sources together. */
  readonly transferWindowBytes: number;
  /** One read of a file that is being fetched or scrubbed, or one page of a checkpoint's records. */
  readonly transferPageBytes: number;
}

/**
 * The journal and the margin shrink with the free space, so that a small device is mostly messages. What is kept
 * in memory shrinks with the budget, and so does the journal that a recovery has to read.
 */
export function tuningFor(freeBytes: number, budgetBytes = Infinity): StoreTuning {
  const share = (divisor: number, least: number, most: number): number =>
    Math.max(least, Math.min(most, Math.floor(freeBytes / divisor / (64 * KIB)) * 64 * KIB));
  const memory = (divisor: number, most: number): number => Math.min(most, Math.floor(budgetBytes / divisor));
  return {
    ...STREAM_TUNING,
    firstJournalFileBytes: 256 * KIB,
    journalFileBytes: share(64, MIB, 8 * MIB),
    checkpointJournalBytes: share(16, 2 * MIB, memory(6, 32 * MIB)),
    checkpointDelayMs: 30_000,
    reclaimDelayMs: 1000,
    reclaimBytesMin: 256 * KIB,
    batchCommands: 1536,
    entryBytes: 512 * KIB,
    blockBytes: 32 * KIB,
    unwrittenBytes: 512 * KIB,
    unwrittenTotalBytes: memory(8, 64 * MIB),
    retainedPageBytes: 4 * KIB,
    queuePageMessagesMin: 16,
    queuePageMessagesMax: 2048,
    releasesPerEntry: 16_384,
    mqttMemoryBytes: memory(1, Infinity),
    outboxBatchMessages: 1024,
    outboxBatchBytes: MIB,
    segmentBytes: share(32, MIB, 16 * MIB),
    cacheBytes: memory(16, 16 * MIB),
    checkpointFileBytes: share(128, 256 * KIB, 2 * MIB),
    checkpointFrameBytes: 4 * KIB,
    pageRows: 1024,
    superblockGarbageBytes: 256 * KIB,
    marginBytes: share(16, 4 * MIB, 64 * MIB),
    ballastBytes: 2 * MIB,
    ceilingStep: 1_000_000,
    logTailBytes: memory(12, 32 * MIB),
    heldLogBytes: memory(8, 48 * MIB),
    extendedHoldBytes: memory(6, 64 * MIB),
    unsavedBytes: memory(16, 16 * MIB),
    unappliedBytes: memory(4, 64 * MIB),
    transferWindowBytes: memory(8, 32 * MIB),
    transferPageBytes: memory(128, MIB),
  };
}
