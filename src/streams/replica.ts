import type { ReplicaSetup } from "../node/kind.js";
import { nextTurn } from "../platform/clock.js";
import { type CommandBatch, decodeCommandBatch } from "../replica/command-batch.js";
import type { GroupStore } from "../replica/group-store.js";
import { Group } from "../replica/group.js";
import type { Machine } from "../replica/machine.js";
import { Payloads } from "../replica/payloads.js";
import { isWhole, type RecoveredLog } from "../replica/recovered-log.js";
import { unlessUnreadable } from "../store/errors.js";
import type { RecordChanges } from "../store/group-files.js";
import { IdLog } from "../store/id-log.js";
import { describeRanges, type Range } from "../support/ranges.js";
import { Census } from "./census.js";
import { MessageIndex } from "./index/message-index.js";
import { StreamLeader } from "./leader/stream.js";
import type { CommandWaiter } from "./leader/log.js";
import type { OutcomeOf } from "./machine/commands.js";
import type { StreamConfig } from "./machine/config.js";
import { Duplicates } from "./machine/duplicates.js";
import type { Effects } from "./machine/effects.js";
import { applyStreamBatch } from "./machine/machine.js";
import { Messages } from "./machine/messages.js";
import type { Postponed } from "./machine/postponement.js";
import { rehearseBatch } from "./machine/rehearsal.js";
import { recordLoss } from "./machine/retention.js";
import { type Doubts, salvageStream } from "./machine/salvage.js";
import {
  freezeStreamState,
  isPageKey,
  oldestIdSequence,
  pageKeysAmong,
  restoreStreamState,
  revealLastId,
  savePagesAhead,
} from "./machine/snapshot.js";
import { MachineState, type StreamState, summarize } from "./machine/state.js";
import { StreamMemory } from "./memory.js";

const RANGES_NAMED_MAX = 5;
const MIRROR_ADVICE = ". Create the mirror again to fetch those that its origin still has";
/** About what an id takes in its file. */
const ID_BYTES = 32;
/** A start reads every hot row, so many subjects put off a stream's first cooling only this far. */
const HOT_GROWTH_MAX = 7;

interface StreamIdentity {
  readonly account: string;
  readonly created: bigint;
  readonly config: StreamConfig;
}

interface Applied {
  readonly outcomes: readonly (OutcomeOf | Postponed)[];
  readonly effects: Effects;
  readonly hasErased: boolean;
}

/**
 * This node's copy of a stream: the machine that its group runs, the files that hold its state, and its leader while
 * this node leads.
 */
export class StreamReplica implements Machine<CommandWaiter, Applied> {
  readonly group: Group<CommandWaiter>;
  leader: StreamLeader | undefined;
  readonly state: MachineState;
  readonly payloads: Payloads;
  readonly memory: StreamMemory;
  /** Where acks do not wait for a sync, the last run may have given out sequences through this one and lost them. */
  unsyncedThrough = 0;
  /** That has been settled in this run, by this replica or one whose place it took. */
  #knowsUnsynced = false;
  /** How many of the erased messages the next checkpoint's segments will be without. */
  #expungedCount = 0;
  /** It is a memory stream whose files may hold messages that it has purged. */
  owesSweep = false;
  readonly #store: GroupStore;
  readonly #setup: ReplicaSetup;
  readonly #identity: StreamIdentity;
  readonly #ids: IdLog | undefined;
  readonly #census: Census | undefined;
  /** What the next batch will read of cold ranges has been fetched. */
  #isPrefetched = false;
  /** How many of the erased messages have no id in the files, which may be more than are out of the segments. */
  #idsExpungedCount = 0;
  /** Asks the next checkpoint to begin a sweep, and learns how many bytes that will write. */
  #sweepOrder: { bytes: number; isBegun: boolean } | undefined;
  readonly #ceiling: Ceiling;
  /** By the catalog, which hears of a mirror's promotion before the log does. */
  readonly #isMirror: boolean;
  /** How much the machine had spent on removing messages when other work last had a turn. */
  #spentAtTurn = 0;
  #doubts: Doubts = { messages: false, ids: false };

  constructor(setup: ReplicaSetup, identity: StreamIdentity) {
    const store = (this.#store = setup.store);
    this.#setup = setup;
    this.#identity = identity;
    const { account, config } = identity;
    const { platform, tuning } = store.store.context;
    const seed = platform.random.bytes(4).readInt32LE();
    const index = new MessageIndex(seed, tuning.subjectsScannedMax);
    this.payloads = new Payloads(setup, {
      group: () => this.group,
      logLoss: (range, done) => {
        this.leader?.lose(range, done);
        return this.leader !== undefined;
      },
      title: `stream '${account} > ${config.name}'`,
      index,
      hotBytesMax: () => this.#hotBytesMax,
      compresses: () => this.state.config.compression === "s2",
      describeLoss: (lost) => describeLoss(lost) + (this.#isMirror ? MIRROR_ADVICE : ""),
    });
    this.#ids = store.files && new IdLog(store.files);
    this.#census = store.files && new Census(store.files, index);
    this.#ceiling = new Ceiling(store);
    this.#isMirror = config.mirror !== undefined;
    const messages = new Messages(index, this.payloads, config.storage, tuning);
    this.state = new MachineState(config, messages, new Duplicates(seed), this.#ids);
    this.memory = new StreamMemory(platform.budget, this.state, this.payloads, store.files === undefined);
    this.group = new Group(setup, this);
    if (config.persist_mode === "async") store.saveEagerly(() => this.group.consensus?.hasPeers === false);
  }

  get mark(): number {
    return this.state.messages.lastSequence;
  }

  get consumerNames(): string[] {
    return Array.from(this.state.consumers.all(), ({ config }) => config.name);
  }

  /** The stream's state, as far as this copy has applied its log. */
  summary(): StreamState {
    return summarize(this.state);
  }

  get erasureCount(): number {
    return this.state.erasures.count;
  }

  get sound(): boolean {
    return this.payloads.sound;
  }

  awaitRepair(path: string): void {
    this.payloads.awaitRepair(path);
  }

  get bytes(): number {
    return this.payloads.countedBytes;
  }

  get hasGarbage(): boolean {
    if (!this.payloads.sound) return false;
    return (
      this.#owesErasure ||
      this.#sweepOrder !== undefined ||
      this.payloads.hasGarbage ||
      this.#census?.isDue === true ||
      this.state.unsavedRowCount > this.#store.store.context.tuning.unsavedPagesMax * this.#pageRows ||
      this.#ids?.hasGarbage(oldestIdSequence(this.state)) === true
    );
  }

  /** A replica of format 1 may fetch the checkpoint, and knows nothing of consumers' pages. */
  get #pageRows(): number {
    return this.#setup.format() >= 2 ? this.#store.store.context.tuning.pageRows : Infinity;
  }

  /**
   * A replica of format 1 could not read a cold segment. A limit for each subject has every publish remove a message
   * that may be anywhere, which would take a read.
   */
  get #hotBytesMax(): number {
    if (this.#setup.format() < 2 || this.state.config.max_msgs_per_subject > 0) return Infinity;
    if (this.memory.isIndexCrowded) return 0;
    const { cold, subjects } = this.state.messages.index;
    const { hotIndexBytes, hotBytesPerSubject } = this.#store.store.context.tuning;
    const subjectBytes = Math.min(hotBytesPerSubject * subjects.size, HOT_GROWTH_MAX * hotIndexBytes);
    return Math.max(hotIndexBytes, cold.isEmpty ? subjectBytes : 0);
  }

  get #owesErasure(): boolean {
    const { count } = this.state.erasures;
    if (count === 0 || this.#store.files === undefined) return false;
    // A checkpoint that found no room leaves the old segments in place.
    return count > this.#expungedCount || (this.#store.unsaved.size > 0 && count > this.#store.erasedCount);
  }

  loadsItself(key: string): boolean {
    return isPageKey(key);
  }

  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    await this.#restore(records, alone);
    this.#recount();
  }

  /** Unless it is `alone`, damage is left for another replica to mend. */
  async #restore(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    const { state, payloads } = this;
    // A purge that the checkpoint includes may not have been swept, here or on the replica that it came from.
    if (this.#store.base !== undefined) this.#notePurge();
    const lost = await payloads.load(records, alone);
    if (lost === undefined) return;
    await this.#census?.load(records, lost.length === 0);
    await state.messages.index.prefetch(() => this.#pinOldest());
    const pages = this.#store.readInParts(pageKeysAmong(this.#store.checkpointKeys()));
    const { platform, tuning } = this.#store.store.context;
    let stepCount = 0;
    const pace = (): Promise<void> | undefined =>
      ++stepCount % tuning.consumersPerTurn === 0 ? nextTurn(platform.clock) : undefined;
    const oldestId = await restoreStreamState(state, records, pages, lost.length === 0, pace);
    this.#expungedCount = this.#store.erasedCount;
    recordLoss(state, lost);

    const damagedIds = await this.#ids?.load(records, {
      append: (bytes, start, end, sequence, timeMs) => {
        if (sequence >= oldestId) state.duplicates.append(bytes, start, end, sequence, timeMs);
        if (sequence === state.messages.lastSequence) revealLastId(state, bytes.subarray(start, end));
      },
    });
    if (!alone && damagedIds !== undefined && damagedIds.length > 0)
      return payloads.becomeUnsound(damagedIds);
    for (const path of damagedIds ?? []) {
      payloads.report(
        `${path} is damaged. No message is lost, but a repeat of a recent one may not be recognised`,
      );
    }
    this.#doubts = { messages: lost.length > 0, ids: (damagedIds ?? []).length > 0 };
  }

  async replay(log: RecoveredLog): Promise<void> {
    const { state, payloads } = this;
    const settle = (): void => {
      if (state.takeEffects().purged) this.#notePurge();
      payloads.settle();
    };
    const doubts = this.#doubts;
    if (isWhole(log) && (log.entries.length === 0 || !(doubts.messages || doubts.ids))) {
      for (const { kind, data } of log.entries) {
        if (kind === "command") applyStreamBatch(state, decodeCommandBatch(data));
        settle();
      }
    } else {
      const lastBefore = state.messages.lastSequence;
      salvageStream(state, log, doubts, this.#isMirror ? undefined : this.#ceiling.value, settle);
      const lost = state.lostRanges.filter(([, last]) => last > lastBefore);
      const refetches = this.#isMirror && lost.length === 0;
      const cost = refetches ? "The mirror will fetch again what its origin still has" : describeLoss(lost);
      if (log.orphaned === true) payloads.report(`it goes on without its other copies. ${cost}`);
      else if (!isWhole(log) && refetches) payloads.report(`damage in the journal. ${cost}`);
      else if (!isWhole(log)) payloads.reportLoss("the journal", lost);
      else if (lost.length > 0) payloads.reportLoss("files that later publishes depended on", lost);
      // A second replay could end otherwise, once the damaged files are gone.
      payloads.noteSalvage();
    }
    // Entries that were stored but never applied have now been, perhaps past the ceiling.
    if (state.messages.lastSequence > this.#ceiling.value)
      await this.#ceiling.reserve(state.messages.lastSequence);
    this.#recount();
  }

  /** Timers and monitoring ask for the oldest message's age, and must never have to read it. */
  #pinOldest(): void {
    const { messages } = this.state;
    if (!messages.index.cold.isEmpty) messages.describe(messages.index.first);
  }

  #recount(): void {
    if (this.sound) this.#pinOldest();
    this.payloads.count(this.state.messages.bytes);
    this.memory.recount();
  }

  /** For a replica whose last run ended with no other member, as only then does an ack pass the sync. */
  onStartingAlone(): void {
    // A mirror fetches what it lost again, with the same sequences.
    if (this.#acksEarly && !this.#isMirror && !this.#knowsUnsynced)
      this.unsyncedThrough = this.#ceiling.value;
    this.#knowsUnsynced = true;
  }

  takeOverFrom(previous: StreamReplica): void {
    this.unsyncedThrough = previous.unsyncedThrough;
    this.#knowsUnsynced = previous.#knowsUnsynced;
  }

  prepare(batch: CommandBatch): Promise<void> | undefined {
    const { messages, config, version, removals } = this.state;
    const { platform, tuning } = this.#store.store.context;
    // A follower that is behind may have any number of slices to apply.
    if (removals.spent - this.#spentAtTurn >= tuning.removalSlice) {
      this.#spentAtTurn = removals.spent;
      return nextTurn(platform.clock);
    }
    const last =
      version === 0 ? Math.max(messages.lastSequence, config.first_seq ?? 0) : messages.lastSequence;
    return (
      this.payloads.backlog ??
      this.#ceiling.reserve(Math.max(last, this.unsyncedThrough) + batch.count) ??
      this.#prefetch(batch)
    );
  }

  /** The batch may turn out not to need what cannot be read, so it is applied all the same. */
  #prefetch(batch: CommandBatch): Promise<void> | undefined {
    const { state } = this;
    if (this.#isPrefetched || state.messages.index.cold.isEmpty) return undefined;
    const fetching = state.messages.index.prefetch(() => rehearseBatch(state, batch));
    this.#isPrefetched = fetching !== undefined;
    return fetching?.catch(unlessUnreadable);
  }

  get #acksEarly(): boolean {
    return this.state.config.persist_mode === "async" && this.#store.files !== undefined;
  }

  apply(batch: CommandBatch): Applied {
    const { state, erasureCount, mark } = this;
    this.#isPrefetched = false;
    const outcomes = applyStreamBatch(state, batch);
    this.#pinOldest();
    this.#store.store.replayPace.notePublished(Math.min(batch.count, this.mark - mark));
    return { outcomes, effects: state.takeEffects(), hasErased: this.erasureCount > erasureCount };
  }

  perform({ outcomes, effects, hasErased }: Applied, waiters: readonly CommandWaiter[]): void {
    const { state, payloads, memory } = this;
    payloads.count(state.messages.bytes);
    this.leader?.onApplied(waiters, outcomes, effects);
    payloads.settle();
    memory.count(effects);
    if (effects.purged) this.#notePurge();
    if (hasErased || effects.purged) this.#setup.onErasure?.();
  }

  abandon(waiters: readonly CommandWaiter[]): void {
    this.leader?.onAbandoned(waiters);
  }

  onLeading(leading: boolean): void {
    this.group.guard(() => this.leader?.stop());
    const leads = leading && this.#setup.mayLead?.() !== false;
    this.leader = leads ? new StreamLeader(this.#setup, this.#identity, this.group, this) : undefined;
    this.#setup.onLeader();
  }

  squeeze(): void {
    this.payloads.squeeze();
  }

  onStopping(): void {
    this.leader?.onStopping();
  }

  closeBatch(): number | undefined {
    return this.leader?.closeBatch();
  }

  async compact(): Promise<void> {
    if (!this.sound) return;
    const { platform, tuning } = this.#store.store.context;
    const pages = savePagesAhead(this.state, this.#store.unsaved, this.#pageRows);
    for (let saved = 1; pages.next().done !== true; saved++)
      if (saved % tuning.pagesPerTurn === 0) await nextTurn(platform.clock);
    const { count } = this.state.erasures;
    if (count > this.#expungedCount && (await this.#expunge(count))) this.#expungedCount = count;
    const order = this.#sweepOrder;
    this.#sweepOrder = undefined;
    if (order !== undefined) {
      this.#census?.forgetEmptied();
      const { duplicates, messages } = this.state;
      order.isBegun = this.#ids?.rewrite([[1, messages.lastSequence]], duplicates) !== false;
      order.bytes = ID_BYTES * duplicates.size + this.payloads.beginSweep();
    }
    await this.payloads.cool();
    await this.#census?.prepare();
    await this.payloads.compact();
  }

  /** Whoever chose memory did not ask for the messages to be on disk at all. */
  #notePurge(): void {
    this.owesSweep ||= this.state.config.storage === "memory" && this.#store.files !== undefined;
  }

  /**
   * Rewrites its files without any message that is gone, since a purged subject's earlier values may be anywhere.
   * Gives the bytes written. If some of it has to wait, it still owes a sweep.
   */
  async sweep(): Promise<number> {
    const { group } = this;
    this.owesSweep = false;
    await this.#concealRemovedIds();
    const order = (this.#sweepOrder = { bytes: 0, isBegun: false });
    let isSaved = false;
    // Each checkpoint rewrites only a few segments, so that the stream is never in memory twice.
    for (let left = Infinity; !group.stopped && (isSaved = await group.tryCheckpoint());) {
      const { sweepingCount } = this.payloads;
      if (sweepingCount === 0 || sweepingCount >= left) break;
      left = sweepingCount;
    }
    if (!isSaved || !order.isBegun || this.payloads.sweepingCount > 0) this.owesSweep = true;
    return order.bytes;
  }

  async #concealRemovedIds(): Promise<void> {
    const { duplicates, messages } = this.state;
    const through = messages.lastSequence;
    for (let after = 0, left = 0; left === 0 && !this.#store.closed;) {
      left = this.#store.store.context.tuning.concealedPerTurn;
      duplicates.conceal((sequence) => {
        if (left === 0 || sequence <= after || messages.index.has(sequence)) return false;
        [after, left] = [sequence, left - 1];
        return true;
      }, through);
      await nextTurn(this.#store.store.context.platform.clock);
    }
  }

  /** Takes a checkpoint, and gives how many of the erased messages are then in none of its segments. */
  async expunge(): Promise<number> {
    await this.group.checkpoint();
    const count = this.#expungedCount;
    // Another checkpoint may have begun, and counted what it has yet to save.
    await this.group.checkpoint();
    return this.group.store.files?.lingering === true || !this.sound ? 0 : count;
  }

  /** False if some of it has to wait. */
  async #expunge(count: number): Promise<boolean> {
    const { duplicates, messages, erasures } = this.state;
    const ranges = erasures.after(this.#expungedCount);
    const isErased = (sequence: number): boolean =>
      !messages.index.has(sequence) && ranges.some(([first, last]) => first <= sequence && sequence <= last);
    this.#census?.forgetEmptied();
    if (this.#idsExpungedCount < count) {
      duplicates.conceal(isErased, Math.max(...ranges.map(([, last]) => last)));
      if (this.#ids?.rewrite(ranges, duplicates) !== false) this.#idsExpungedCount = count;
    }
    return (await this.payloads.expunge(ranges)) && this.#idsExpungedCount === count;
  }

  freeze(changes: RecordChanges): void {
    this.payloads.freeze(changes);
    this.#census?.freeze(changes);
    this.memory.countMessages();
    this.#ids?.freeze(changes, oldestIdSequence(this.state));
    freezeStreamState(this.state, changes, this.#pageRows);
  }

  /** Stops a volatile replica, and makes its state the first checkpoint of a store that is on disk. */
  async saveTo(store: GroupStore): Promise<void> {
    this.group.stop();
    const [files, changes] = [store.files!, store.unsaved];
    const ids = new IdLog(files);
    this.state.duplicates.copyTo(ids);
    ids.freeze(changes, oldestIdSequence(this.state));
    freezeStreamState(this.state, changes, this.#pageRows);
    await this.payloads.saveTo(files, changes);
    await store.store.context.space.persist(() => store.saveCheckpoint(this.group.appliedBase()));
  }

  async close(): Promise<void> {
    const { group } = this;
    group.stop();
    const isSaved = !group.needsCheckpoint && group.quarantineCause === undefined;
    if (this.#acksEarly && group.consensus?.hasPeers === false && isSaved) {
      // A lower ceiling spares the next start a gap in the sequences. If it is not saved, the gap is safe.
      await this.#ceiling.lowerTo(Math.max(this.mark, this.unsyncedThrough)).catch(() => {});
    }
    await group.close();
    this.payloads.close();
    this.memory.close();
  }
}

function describeLoss(lost: readonly Range[]): string {
  if (lost.length === 0) return "No message is lost";
  const named = describeRanges(lost, RANGES_NAMED_MAX);
  return `Any messages with sequences ${named} are lost, and those sequences will not be used again`;
}

const STEP_MIN = 4096;
/** The step is sized so that a reservation lasts about this long. */
const LASTS_MS = 2000;

/**
 * A sequence that the stream has not passed, saved in the superblock ahead of use. If the journal is lost and
 * with it the last sequence, the stream resumes above this, so no sequence is ever given out twice.
 */
class Ceiling {
  value: number;
  readonly #store: GroupStore;
  #step: number;
  #raisedAtMs = -Infinity;
  #raising: Promise<void> | undefined;

  constructor(store: GroupStore) {
    this.#store = store;
    this.value = store.files === undefined ? Infinity : store.ceiling;
    this.#step = Math.min(STEP_MIN, store.store.context.tuning.ceilingStep);
  }

  /** Undefined if sequences through this one may be used now; otherwise, ask again when it resolves. */
  reserve(sequence: number): Promise<void> | undefined {
    if (sequence + this.#step / 2 > this.value) this.#raising ??= this.#raise(sequence);
    return sequence <= this.value ? undefined : this.#raising;
  }

  /** No sequence above this one may have been used, nor be used before the next start. */
  async lowerTo(sequence: number): Promise<void> {
    if (sequence < this.value) await this.#store.saveCeiling((this.value = sequence));
  }

  #raise(sequence: number): Promise<void> {
    const { platform, tuning, halt } = this.#store.store.context;
    const nowMs = platform.clock.monotonicMs();
    // A small step keeps the gap small if it is ever jumped, and a large one keeps a busy stream from waiting.
    const step = nowMs - this.#raisedAtMs < LASTS_MS ? 4 * this.#step : Math.max(STEP_MIN, this.#step / 2);
    this.#step = Math.min(Math.floor(step), tuning.ceilingStep);
    this.#raisedAtMs = nowMs;
    const value = sequence + this.#step;
    const raising = this.#store.saveCeiling(value).then(() => {
      this.value = value;
      this.#raising = undefined;
    });
    raising.catch(halt);
    return raising;
  }
}
