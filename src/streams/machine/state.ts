import type { OutboxSource } from "../../replica/outbox.js";
import type { RecordChanges } from "../../store/group-files.js";
import type { IdSink } from "../../store/id-log.js";
import { assert } from "../../support/assert.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { Range } from "../../support/ranges.js";
import { nanosecondsToMs } from "../../support/time.js";
import { Ageing, MessageDeadlines } from "../features/expiry/state.js";
import { OriginPositions } from "../features/mirrors/state.js";
import type { StreamConfig } from "./config.js";
import { ConsumerSet } from "./consumer/consumer-set.js";
import type { ConsumerState } from "./consumer/consumer-state.js";
import { SavedCounts } from "./consumer/saved-counts.js";
import type { Duplicates } from "./duplicates.js";
import { Effects } from "./effects.js";
import { type Messages, timeOf } from "./messages.js";
import { RemovalQueue } from "./removal-queue.js";

/** A little state that one feature keeps beside a stream's messages, in a record of its own. */
interface StatePart {
  /** Describes what has changed since the last call. */
  freeze(changes: RecordChanges, hasFormat2: boolean): void;
  restore(records: ReadonlyMap<string, Buffer>): void;
}

/** Lets a leader keep its own consumers in step with the messages. It must change nothing in the state. */
export interface MessageWatcher {
  readonly consumers: ConsumerSet | undefined;
  onStored(subjectId: number, sequence: number, effects: Effects): void;
  onRemoving(subjectId: number, sequence: number, effects: Effects): void;
  /** Every message has gone at once, with no call for each. */
  onEmptied(): void;
  /** A purge has ended, and consumers move up to what is left. */
  onPurged(effects: Effects): void;
}

/**
 * A stream and its consumers. Commands change it synchronously, reading no clock and doing no I/O, so every
 * replica and every replay of the same log reaches the same state.
 */
export class MachineState {
  /** Which of the catalog's configurations it has; 0 until its log has given it one. */
  version = 0;
  /** The stream's time, as of the commands being applied. Deadlines are in it, and stamps are not. */
  nowMicroseconds = 0;
  nowMs = 0;
  maxAgeMs = 0;
  duplicateWindowMs = 0;
  /** The newest message's id; empty if it had none. */
  readonly lastId = new ByteWriter(32);
  lastConsumerId = 0;
  lostRanges: Range[] = [];
  lostBytes = 0;
  readonly sources = new SourceMarks();
  readonly erasures = new Erasures();
  readonly positions = new OriginPositions();
  readonly removals = new RemovalQueue();
  readonly ageing: Ageing;
  /** When each message that is a schedule is next due. */
  readonly schedules: MessageDeadlines;

  readonly consumers: ConsumerSet;
  /** The consumers that have dead letters waiting. */
  readonly withDeadLetters = new Set<ConsumerState>();
  /** Ids of the consumers that have changed or gone since the last checkpoint. */
  readonly unsavedConsumers = new Set<number>();
  /** No checkpoint has held a consumer with a higher id. */
  savedThroughConsumerId = 0;
  /** The pages of consumers that have gone since the last checkpoint. */
  readonly droppedPages: RecordChanges = new Map();
  /** About the most pending messages of any one consumer that have changed since then. */
  unsavedRowCount = 0;
  /** The configuration that the last checkpoint has in a record of its own, if it has one. */
  savedConfig: StreamConfig | undefined;
  readonly savedCounts = new SavedCounts();
  effects = new Effects();
  /** Set by `watch`. */
  watcher: MessageWatcher | undefined;
  #config: StreamConfig;

  constructor(
    config: StreamConfig,
    readonly messages: Messages,
    readonly duplicates: Duplicates,
    /** Where new ids are kept for the next start; undefined for a stream that will have none. */
    readonly idLog: IdSink | undefined,
  ) {
    this.consumers = new ConsumerSet(messages.index);
    this.ageing = new Ageing(messages);
    this.schedules = new MessageDeadlines("schedule/", messages.index);
    this.config = this.#config = config;
  }

  get parts(): readonly StatePart[] {
    return [this.erasures, this.sources, this.positions, this.messages.clockSteps, this.removals];
  }

  /** The time of the commands being applied, as the leader's wall clock had it. */
  get wallMs(): number {
    return this.nowMs + this.messages.clockSteps.offsetMs;
  }

  get config(): StreamConfig {
    return this.#config;
  }

  set config(config: StreamConfig) {
    this.#config = config;
    this.maxAgeMs = nanosecondsToMs(config.max_age);
    this.duplicateWindowMs = nanosecondsToMs(config.duplicate_window);
  }

  setLastId(id: Buffer): void {
    this.lastId.length = 0;
    this.lastId.raw(id);
  }

  /** The consumer's stored state is changing. */
  change(consumer: ConsumerState): void {
    this.effects.touch(consumer);
    this.unsavedConsumers.add(consumer.id);
    this.unsavedRowCount = Math.max(this.unsavedRowCount, consumer.pending.unsavedRowCount);
  }

  /** Lasts until the result is called. */
  watch(watcher: MessageWatcher): () => void {
    assert(this.watcher === undefined, "a stream has one leader at a time");
    this.watcher = watcher;
    return () => (this.watcher = undefined);
  }

  takeEffects(): Effects {
    const { effects } = this;
    this.effects = new Effects();
    return effects;
  }
}

export interface StreamState {
  readonly messages: number;
  /** Counted as nats-server counts them, so that `max_bytes` means the same. */
  readonly bytes: number;
  readonly firstSequence: number;
  readonly lastSequence: number;
  readonly firstTime: bigint | undefined;
  readonly lastTime: bigint | undefined;
  readonly subjects: number;
  readonly deleted: number;
  readonly lost: Loss | undefined;
}

/** What damage to the disk has cost the stream. */
export interface Loss {
  /** Inclusive ranges. Where the extent of the damage is unknown, they hold sequences that were never used. */
  readonly ranges: readonly (readonly [first: number, last: number])[];
  /** The bytes of the lost messages whose size is known. */
  readonly bytes: number;
}

export function summarize({ messages, lostRanges, lostBytes }: MachineState): StreamState {
  const { index, firstSequence, lastSequence, lastSeconds } = messages;
  const first = index.knownOldest();
  return {
    messages: index.count,
    bytes: messages.bytes,
    firstSequence,
    lastSequence,
    firstTime: first && timeOf(first),
    lastTime: lastSeconds === 0 ? undefined : timeOf(messages.lastStamp),
    subjects: index.subjects.size,
    deleted: index.count === 0 ? 0 : lastSequence - firstSequence + 1 - index.count,
    lost: lostRanges.length === 0 ? undefined : { ranges: lostRanges, bytes: lostBytes },
  };
}

const ERASURES_KEY = "erasures";

/**
 * Which messages were erased. Each replica rids its own files of them, and one that catches up from a checkpoint
 * learns of them here. Past the limit the oldest merge into one range, which costs a replica that is so far behind
 * more rewriting, and never leaves one out.
 */
class Erasures implements StatePart {
  /** How many messages have been erased over the life of the stream. */
  count = 0;
  /** Oldest first. */
  #ranges: Range[] = [];
  #changed = false;

  add(sequence: number, rangesMax: number): void {
    const ranges = this.#ranges;
    this.count++;
    this.#changed = true;
    if (ranges.push([sequence, sequence]) <= rangesMax) return;
    const [oldest, next] = [ranges.shift()!, ranges[0]!];
    ranges[0] = [Math.min(oldest[0], next[0]), Math.max(oldest[1], next[1])];
  }

  /** Covers all but the first `count`. */
  after(count: number): Range[] {
    return count >= this.count ? [] : this.#ranges.slice(count - this.count);
  }

  freeze(changes: RecordChanges): void {
    if (!this.#changed) return;
    this.#changed = false;
    const writer = new ByteWriter().count(this.count);
    for (const [first, last] of this.#ranges) writer.count(first).count(last - first);
    changes.set(ERASURES_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const reader = new ByteReader(records.get(ERASURES_KEY) ?? Buffer.of(0));
    this.count = reader.count();
    while (!reader.done) {
      const first = reader.count();
      this.#ranges.push([first, first + reader.count()]);
    }
  }
}

interface SourceMark extends OutboxSource {
  readonly position: number;
  readonly storedMs: number;
}

const SOURCES_KEY = "sources";

const keyOf = ({ group, part }: OutboxSource): string => `${group}/${part}`;

/** How far the stream has got in each outbox. */
class SourceMarks implements StatePart {
  #changed = false;
  readonly #marks = new Map<string, SourceMark>();

  get size(): number {
    return this.#marks.size;
  }

  all(): Iterable<SourceMark> {
    return this.#marks.values();
  }

  through(source: OutboxSource): number {
    return this.#marks.get(keyOf(source))?.position ?? 0;
  }

  raise(source: OutboxSource, position: number, storedMs: number): void {
    this.#marks.set(keyOf(source), { group: source.group, part: source.part, position, storedMs });
    this.#changed = true;
  }

  forget(source: OutboxSource): void {
    if (this.#marks.delete(keyOf(source))) this.#changed = true;
  }

  freeze(changes: RecordChanges): void {
    if (!this.#changed) return;
    this.#changed = false;
    const writer = new ByteWriter();
    for (const { group, part, position, storedMs } of this.all())
      writer.count(group).count(part).count(position).float(storedMs);
    changes.set(SOURCES_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    for (const reader = new ByteReader(records.get(SOURCES_KEY) ?? Buffer.alloc(0)); !reader.done;)
      this.raise({ group: reader.count(), part: reader.count() }, reader.count(), reader.float());
    this.#changed = false;
  }
}
