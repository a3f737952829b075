import { nextTurn } from "../platform/clock.js";
import { type CommandBatch, decodeCommandBatch } from "../replica/command-batch.js";
import type { GroupStore } from "../replica/group-store.js";
import type { AnyGroup } from "../replica/group.js";
import { Payloads, type PayloadsOwner, type PayloadsSetup } from "../replica/payloads.js";
import { isWhole, type RecoveredLog } from "../replica/recovered-log.js";
import type { GroupFiles, RecordChanges } from "../store/group-files.js";
import { IdLog } from "../store/id-log.js";
import { describeRanges, type Range } from "../support/ranges.js";
import { MessageIndex } from "./index/message-index.js";
import type { StreamConfig } from "./machine/config.js";
import { Duplicates } from "./machine/duplicates.js";
import { applyStreamBatch } from "./machine/machine.js";
import { Messages } from "./machine/messages.js";
import { recordLoss } from "./machine/retention.js";
import { type Doubts, salvageStream } from "./machine/salvage.js";
import {
  freezeStreamState,
  oldestIdSequence,
  pageKeysAmong,
  restoreStreamState,
  revealLastId,
  savePagesAhead,
} from "./machine/snapshot.js";
import { MachineState } from "./machine/state.js";
import { StreamMemory } from "./memory.js";

const RANGES_NAMED_MAX = 5;
/** How many pages are encoded before other work has a turn. */
const PAGES_PER_TURN = 16;
/** With this many pages' worth of changes, a checkpoint is taken soon, since it holds them all until it is saved. */
const UNSAVED_PAGES_MAX = 128;
/** About what an id takes in its file. */
const ID_BYTES = 32;

/** A stream's state together with the files that hold it: how it is loaded, recovered and checkpointed. */
export class StoredStream {
  readonly state: MachineState;
  readonly payloads: Payloads;
  readonly memory: StreamMemory;
  /** Where acks do not wait for a sync, the last run may have given out sequences through this one and lost them. */
  unsyncedThrough = 0;
  /** How many of the erased messages the next checkpoint's segments will be without. */
  expungedCount = 0;
  /** It is a memory stream whose files may hold messages that it has purged. */
  owesSweep = false;
  readonly #store: GroupStore;
  readonly #format: () => number;
  readonly #ids: IdLog | undefined;
  /** How many of the erased messages have no id in the files, which may be more than are out of the segments. */
  #idsExpungedCount = 0;
  /** Asks the next checkpoint to begin a sweep, and learns how many bytes that will write. */
  #sweepOrder: { bytes: number; isBegun: boolean } | undefined;
  readonly #ceiling: Ceiling;
  /** By the catalog, which hears of a mirror's promotion before the log does. */
  readonly #isMirror: boolean;
  #doubts: Doubts = { messages: false, ids: false };

  constructor(
    setup: PayloadsSetup & { readonly format: () => number },
    account: string,
    config: StreamConfig,
    replica: Pick<PayloadsOwner, "group" | "logLoss">,
  ) {
    const store = (this.#store = setup.store);
    this.#format = setup.format;
    const seed = store.store.context.platform.random.bytes(4).readInt32LE();
    const index = new MessageIndex(seed);
    this.payloads = new Payloads(setup, {
      ...replica,
      title: `stream '${account} > ${config.name}'`,
      index,
      compresses: () => this.state.config.compression === "s2",
      describeLoss: (lost) => this.#describeLoss(lost),
    });
    this.#ids = store.files && new IdLog(store.files);
    this.#ceiling = new Ceiling(store);
    this.#isMirror = config.mirror !== undefined;
    const messages = new Messages(index, this.payloads, config.storage, store.store.context.tuning);
    this.state = new MachineState(config, messages, new Duplicates(seed), this.#ids);
    const { budget } = store.store.context.platform;
    this.memory = new StreamMemory(budget, this.state, store.files === undefined ? this.payloads : undefined);
  }

  get hasGarbage(): boolean {
    if (!this.payloads.sound) return false;
    return (
      this.#owesErasure ||
      this.#sweepOrder !== undefined ||
      this.payloads.hasGarbage ||
      this.state.unsavedRowCount > UNSAVED_PAGES_MAX * this.#pageRows ||
      this.#ids?.hasGarbage(oldestIdSequence(this.state)) === true
    );
  }

  /** A replica of format 1 may fetch the checkpoint, and knows nothing of consumers' pages. */
  get #pageRows(): number {
    return this.#format() >= 2 ? this.#store.store.context.tuning.pageRows : Infinity;
  }

  get #owesErasure(): boolean {
    const { count } = this.state.erasures;
    if (count === 0 || this.#store.files === undefined) return false;
    // A checkpoint that found no room leaves the old segments in place.
    return count > this.expungedCount || (this.#store.unsaved.size > 0 && count > this.#store.erasedCount);
  }

  /** Unless it is `alone`, damage is left for another replica to mend. */
  async load(records: ReadonlyMap<string, Buffer>, alone: boolean): Promise<void> {
    const { state, payloads } = this;
    // A purge that the checkpoint includes may not have been swept, here or on the replica that it came from.
    if (this.#store.base !== undefined) this.notePurge();
    const lost = await payloads.load(records, alone);
    if (lost === undefined) return;
    const pages = this.#store.readInParts(pageKeysAmong(this.#store.checkpointKeys()));
    const oldestId = await restoreStreamState(state, records, pages);
    this.expungedCount = this.#store.erasedCount;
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
      if (state.takeEffects().purged) this.notePurge();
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
      if (log.orphaned === true)
        payloads.report(`it goes on without its other copies. ${describeLoss(lost)}`);
      else if (!isWhole(log) && this.#isMirror && lost.length === 0)
        payloads.report("damage in the journal. The mirror will fetch again what its origin still has");
      else if (!isWhole(log)) payloads.reportLoss("the journal", lost);
      else if (lost.length > 0) payloads.reportLoss("files that later publishes depended on", lost);
      // A second replay could end otherwise, once the damaged files are gone.
      payloads.noteSalvage();
    }
    // Entries that were stored but never applied have now been, perhaps past the ceiling.
    if (state.messages.lastSequence > this.#ceiling.value)
      await this.#ceiling.reserve(state.messages.lastSequence);
  }

  /** For a replica whose last run ended with no other member, as only then does an ack pass the sync. */
  allowForEarlyAcks(): void {
    // A mirror fetches what it lost again, with the same sequences.
    if (this.#acksEarly && !this.#isMirror) this.unsyncedThrough = this.#ceiling.value;
  }

  prepare(batch: CommandBatch): Promise<void> | undefined {
    const { messages, config, version } = this.state;
    const last =
      version === 0 ? Math.max(messages.lastSequence, config.first_seq ?? 0) : messages.lastSequence;
    return this.payloads.backlog ?? this.#ceiling.reserve(Math.max(last, this.unsyncedThrough) + batch.count);
  }

  /** Once a checkpoint holds all that will be applied. It spares the next start a gap in the sequences. */
  async noteCleanStop(): Promise<void> {
    if (this.#acksEarly)
      await this.#ceiling.lowerTo(Math.max(this.state.messages.lastSequence, this.unsyncedThrough));
  }

  get #acksEarly(): boolean {
    return this.state.config.persist_mode === "async" && this.#store.files !== undefined;
  }

  async compact(): Promise<void> {
    const pages = savePagesAhead(this.state, this.#store.unsaved, this.#pageRows);
    for (let saved = 1; pages.next().done !== true; saved++)
      if (saved % PAGES_PER_TURN === 0) await nextTurn(this.#store.store.context.platform.clock);
    const { count } = this.state.erasures;
    if (count > this.expungedCount && (await this.#expunge(count))) this.expungedCount = count;
    const order = this.#sweepOrder;
    this.#sweepOrder = undefined;
    if (order !== undefined) {
      const { duplicates, messages } = this.state;
      order.isBegun = this.#ids?.rewrite([[1, messages.lastSequence]], duplicates) !== false;
      order.bytes = ID_BYTES * duplicates.size + this.payloads.beginSweep();
    }
    await this.payloads.compact();
  }

  /** Whoever chose memory did not ask for the messages to be on disk at all. */
  notePurge(): void {
    this.owesSweep ||= this.state.config.storage === "memory" && this.#store.files !== undefined;
  }

  /**
   * Rewrites its files without any message that is gone, since a purged subject's earlier values may be anywhere.
   * Gives the bytes written. If some of it has to wait, it still owes a sweep.
   */
  async sweep(group: Pick<AnyGroup, "stopped" | "tryCheckpoint">): Promise<number> {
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

  /** False if some of it has to wait. */
  async #expunge(count: number): Promise<boolean> {
    const { duplicates, messages, erasures } = this.state;
    const ranges = erasures.after(this.expungedCount);
    const isErased = (sequence: number): boolean =>
      !messages.index.has(sequence) && ranges.some(([first, last]) => first <= sequence && sequence <= last);
    if (this.#idsExpungedCount < count) {
      duplicates.conceal(isErased, Math.max(...ranges.map(([, last]) => last)));
      if (this.#ids?.rewrite(ranges, duplicates) !== false) this.#idsExpungedCount = count;
    }
    return (await this.payloads.expunge(ranges)) && this.#idsExpungedCount === count;
  }

  freeze(changes: RecordChanges): void {
    this.payloads.freeze(changes);
    this.#ids?.freeze(changes, oldestIdSequence(this.state));
    freezeStreamState(this.state, changes, this.#pageRows);
  }

  /** As `freeze`, for a stream that has no files of its own and will apply nothing more. */
  async saveTo(files: GroupFiles, changes: RecordChanges): Promise<void> {
    const ids = new IdLog(files);
    this.state.duplicates.copyTo(ids);
    ids.freeze(changes, oldestIdSequence(this.state));
    freezeStreamState(this.state, changes, this.#pageRows);
    await this.payloads.saveTo(files, changes);
  }

  #describeLoss(lost: readonly Range[]): string {
    const advice = this.#isMirror ? ". Create the mirror again to fetch those that its origin still has" : "";
    return describeLoss(lost) + advice;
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
  #value: number;
  #step: number;
  #raisedAtMs = -Infinity;
  #raising: Promise<void> | undefined;

  constructor(private readonly store: GroupStore) {
    this.#value = store.files === undefined ? Infinity : store.ceiling;
    this.#step = Math.min(STEP_MIN, store.store.context.tuning.ceilingStep);
  }

  get value(): number {
    return this.#value;
  }

  /** Undefined if sequences through this one may be used now; otherwise, ask again when it resolves. */
  reserve(sequence: number): Promise<void> | undefined {
    if (sequence + this.#step / 2 > this.#value) this.#raising ??= this.#raise(sequence);
    return sequence <= this.#value ? undefined : this.#raising;
  }

  /** No sequence above this one may have been used, nor be used before the next start. */
  async lowerTo(sequence: number): Promise<void> {
    if (sequence < this.#value) await this.store.saveCeiling((this.#value = sequence));
  }

  #raise(sequence: number): Promise<void> {
    const { platform, tuning, halt } = this.store.store.context;
    const nowMs = platform.clock.monotonicMs();
    // A small step keeps the gap small if it is ever jumped, and a large one keeps a busy stream from waiting.
    const step = nowMs - this.#raisedAtMs < LASTS_MS ? 4 * this.#step : Math.max(STEP_MIN, this.#step / 2);
    this.#step = Math.min(Math.floor(step), tuning.ceilingStep);
    this.#raisedAtMs = nowMs;
    const value = sequence + this.#step;
    const raising = this.store.saveCeiling(value).then(() => {
      this.#value = value;
      this.#raising = undefined;
    });
    raising.catch(halt);
    return raising;
  }
}
