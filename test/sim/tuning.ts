import {
  MACHINE_LIMITS,
  type MachineLimits,
  STREAM_TUNING,
  type StreamTuning,
} from "../../src/config/stream-tuning.js";
import { type StoreTuning, tuningFor } from "../../src/store/tuning.js";
import type { SeededRandom, World } from "./platform/index.js";

const KIB = 1024;

/** Sizes so small that a few hundred messages meet rotation, checkpoints, cold reads and compaction. */
export function drawTuning(random: SeededRandom): StoreTuning {
  const between = (min: number, max: number): number => Math.round(random.spread(min, max));
  const firstJournalFileBytes = 4 * KIB * between(2, 8);
  const journalFileBytes = firstJournalFileBytes * random.pick([1, 2, 4]);
  const blockBytes = between(200, 8 * KIB);
  return {
    ...drawStreamTuning(random),
    firstJournalFileBytes,
    journalFileBytes,
    checkpointJournalBytes: journalFileBytes * random.pick([1, 2, 4]),
    checkpointDelayMs: between(20, 30_000),
    reclaimDelayMs: between(5, 1000),
    reclaimBytesMin: between(256, 16 * KIB),
    batchCommands: 3,
    entryBytes: between(256, 16 * KIB),
    unsyncedBytesMax: between(256, 256 * KIB),
    unsyncedFilesMax: between(1, 24),
    syncStepBytes: 4 * blockBytes,
    blockBytes,
    blocksPerRead: between(1, 32),
    unwrittenBytes: blockBytes * between(1, 8),
    unwrittenTotalBytes: blockBytes * between(1, 32),
    retainedPageBytes: between(32, KIB),
    queuePageMessagesMin: between(1, 4),
    queuePageMessagesMax: between(4, 32),
    mqttMemoryBytes: Infinity,
    releasesPerEntry: between(1, 64),
    evictionsPerEntry: between(1, 8),
    uplinkRunBytes: between(64, 16 * KIB),
    downlinkFrameBytes: between(64, 16 * KIB),
    uplinkWindowBytes: between(256, 64 * KIB),
    uplinkHeldBytes: between(2 * KIB, 256 * KIB),
    followingPublishesMax: between(1, 64),
    outboxCongestedMessages: between(2, 256),
    outboxCongestedBytes: between(KIB, 256 * KIB),
    outboxBatchMessages: between(1, 32),
    outboxBatchBytes: between(64, 16 * KIB),
    segmentBytes: blockBytes * between(2, 16),
    cacheBytes: between(256, 128 * KIB),
    hotIndexBytes: random.chance(0.95) ? between(1, KIB) : Infinity,
    hotBytesPerSubject: between(1, 112),
    indexCacheBytes: between(256, 128 * KIB),
    indexFrameRows: between(1, 64),
    postingsFrameBytes: between(16, KIB),
    rowsPerTurn: between(1, 8),
    rangesPerDraftPart: 2,
    censusSlack: between(1, 64),
    subjectsScannedMax: between(1, 16),
    checkpointFileBytes: between(KIB, 32 * KIB),
    checkpointFrameBytes: between(64, 4 * KIB),
    checkpointGapBytes: between(16, 64 * KIB),
    concurrentCheckpoints: between(1, 32),
    pageRows: between(2, 64),
    unsavedPagesMax: between(2, 128),
    pagesPerTurn: between(1, 16),
    superblockRecordsPerTurn: between(1, 64),
    directoryRecordsPerTurn: 4,
    superblockGarbageBytes: between(512, 32 * KIB),
    marginBytes: 4 * journalFileBytes + 128 * KIB,
    ballastBytes: 2 * journalFileBytes + 64 * KIB,
    ceilingStep: random.pick([100, 1000]),
    logTailBytes: 64 * KIB,
    heldLogBytes: between(16 * KIB, 1024 * KIB),
    extendedHoldBytes: between(KIB, 1024 * KIB),
    unsavedBytes: between(2 * KIB, 256 * KIB),
    unappliedBytes: between(8 * KIB, 1024 * KIB),
    groupsPerTick: between(4, 256),
    // No time passes within a simulated turn, so only 0 is ever used up.
    turnMs: random.pick([0, 10]),
    consumersPerTurn: between(1, 4),
    concurrentFetches: between(1, 8),
    transferWindowBytes: between(KIB, 256 * KIB),
    transferPageBytes: between(256, 64 * KIB),
  };
}

/** Every server of a world has the same, through all of its restarts. */
const machineLimits = new WeakMap<SeededRandom, MachineLimits>();

function drawStreamTuning(random: SeededRandom): StreamTuning {
  const between = (min: number, max: number): number => Math.round(random.spread(min, max));
  const limits = machineLimits.get(random) ?? {
    ...MACHINE_LIMITS,
    expirySlice: between(4, 256),
    passedPerGrantMax: between(1, 64),
    deadLettersMax: between(32, 1024),
    lanesMax: between(32, 1024),
    lostRangesMax: between(2, 16),
    erasuresMax: between(1, 16),
    clockStepsMax: between(2, 16),
    sessionFlightBytesMax: between(64, 64 * KIB),
  };
  machineLimits.set(random, limits);
  return {
    ...STREAM_TUNING,
    ...limits,
    congestedBytes: between(8 * KIB, 1024 * KIB),
    fastSliceBytes: between(256, 64 * KIB),
    grantMessagesMax: between(2, 256),
    grantBytesMax: between(KIB, 256 * KIB),
    grantWindowBytes: between(KIB, 1024 * KIB),
    burstBytes: between(256, 32 * KIB),
    flowWindowBytesMin: between(KIB, 16 * KIB),
    flowWindowBytesMax: between(16 * KIB, 256 * KIB),
    archiveRunBytes: between(64, 64 * KIB),
    removalSlice: between(1, 8),
    wakesPerTurn: between(1, 8),
    markersPerRound: between(1, 64),
    schedulesPerRound: between(1, 64),
    scheduleRoundBytes: between(256, 64 * KIB),
    idsWorthATick: between(1, 1024),
    idsAtOnceMax: between(8, 1024),
    concealedPerTurn: between(1, 64),
    subjectsPerTurn: between(1, 64),
    counterRoundMessages: between(1, 64),
    counterRoundBytes: between(256, 64 * KIB),
    fetchMessages: between(2, 256),
    fetchBytesMin: between(64, KIB),
    fetchBytesMax: between(KIB, 64 * KIB),
    streamFetchBytes: between(KIB, 64 * KIB),
    inheritedSlice: between(1, 16),
    handoverListBytes: between(KIB, 64 * KIB),
    heldPullsMax: between(4, 256),
    remotePullsMax: between(16, 256),
  };
}

/** Mostly far below the least that a real server has, so that ordinary work comes near it. */
export function drawBudgetBytes(random: SeededRandom): number {
  return Math.round(random.spread(4096 * KIB, random.chance(0.2) ? 1024 ** 3 : 8192 * KIB));
}

/** No limit is larger than a real server with that budget would make it. */
export function fitToBudget(tuning: StoreTuning, budgetBytes: number): StoreTuning {
  const fitted: Record<keyof StoreTuning, number> = { ...tuningFor(Infinity, budgetBytes) };
  for (const name of Object.keys(fitted) as (keyof StoreTuning)[])
    fitted[name] = Math.min(fitted[name], tuning[name]);
  return fitted;
}

/** Whether the disk or the network is the slower decides which races a run can meet. */
export function drawSpeeds(world: World, hosts: readonly string[]): void {
  const { random, network } = world;
  network.delayMs = { min: 0.02, max: random.pick([0.1, 1, 5]) };
  network.windowBytes = random.pick([4 * KIB, 64 * KIB]);
  network.splitChance = random.pick([0, 0.2, 0.6]);
  for (const host of hosts)
    world.machine(host).disk.latencyMs = { min: 0.02, max: random.pick([0.1, 2, 20]) };
}
