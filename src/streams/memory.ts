// What a stream holds in memory for as long as its messages and consumers last. Every replica counts it, and only
// a leader refuses, since a replica must apply what its leader has admitted.
import type { Allocation, Budget } from "../platform/budget.js";
import type { MessageStore } from "../store/segments/message-store.js";
import { tokenCount } from "../subject/syntax.js";
import { type Content, headerOf } from "../support/headers.js";
import { type ConsumerConfig, filtersOf, type StreamConfig } from "./machine/config.js";
import type { ConsumerState } from "./machine/consumer/consumer-state.js";
import type { Effects } from "./machine/effects.js";
import type { MachineState } from "./machine/state.js";

// A stream and a consumer take this much on a leader, which any replica may become.
const STREAM_BYTES = 44 * 1024;
const CONSUMER_BYTES = 12 * 1024;
const SUBJECT_BYTES = 1024;
/** Each token is a node of a trie. A subject's first few are shared with others, or are within its own bytes. */
const TOKEN_BYTES = 272;
const TOKENS_INCLUDED = 3;
const ORIGIN_BYTES = 8 * 1024;
/** A backoff step, or the name of a priority group. */
const LIST_ITEM_BYTES = 128;
const METADATA_ENTRY_BYTES = 128;
const DEADLINE_BYTES = 32;
/** A pending message's place in subject order, or a dead letter. */
const TRACKED_MESSAGE_BYTES = 128;

/** A consumer may always await this many acks, so that a full server can be emptied. */
export const PENDING_ACKS_ASSURED = 32;
/** For the same reason, a stream may have about this many consumers however full a follower is. */
const CONSUMERS_ASSURED = 32;
/** A publish that replaces a message may take state this part of the working memory past its limit. */
const TURNOVER_SHARE = 1 / 12;
/** However full the server is, lists of each subject's last message may take one part in this many of the budget. */
const CURSORS_BUDGET_DIVISOR = 8;
/** Once caches have one part in this many of the budget, a stream remembers the consumers of only a few subjects. */
const CACHE_BUDGET_DIVISOR = 8;
const INDEX_BUDGET_DIVISOR = 8;
const MATCH_BYTES_ASSURED = 4096;

/** What is drawn for one consumer. */
interface Counted {
  readonly definitionBytes: number;
  pendingBytes: number;
  cursorBytes: number;
}

export class StreamMemory {
  readonly #budget: Budget;
  readonly #state: MachineState;
  readonly #payloads: Pick<MessageStore, "memoryBytes" | "blockBytes">;
  readonly #isVolatile: boolean;
  readonly #stream: Allocation;
  readonly #index: Allocation;
  readonly #duplicates: Allocation;
  readonly #messages: Allocation;
  readonly #consumers: Allocation;
  readonly #pending: Allocation;
  readonly #cursors: Allocation;
  readonly #matches: Allocation;
  readonly #counted = new Map<ConsumerState, Counted>();
  #isClosed = false;

  constructor(
    budget: Budget,
    state: MachineState,
    payloads: Pick<MessageStore, "memoryBytes" | "blockBytes">,
    isVolatile: boolean,
  ) {
    this.#budget = budget;
    this.#state = state;
    this.#payloads = payloads;
    this.#isVolatile = isVolatile;
    this.#stream = budget.allocation("streams");
    this.#index = budget.allocation("index");
    this.#duplicates = budget.allocation("duplicates");
    this.#messages = budget.allocation("memory_streams");
    this.#consumers = budget.allocation("consumers");
    this.#pending = budget.allocation("pending_acks");
    this.#cursors = budget.allocation("cursors");
    this.#matches = budget.allocation("cache");
    this.recount();
  }

  /** Whether all streams' indexes together take so much that each should keep as little in memory as it can. */
  get isIndexCrowded(): boolean {
    return this.#index.useBytes > this.#budget.share(INDEX_BUDGET_DIVISOR);
  }

  /** Whether the node has room for these bytes of messages. `message` is the newest of them, if it is known. */
  admits(bytes: number, message: Content | undefined): boolean {
    const budget = this.#budget;
    const growthBytes = this.#isVolatile ? bytes : 0;
    if (budget.admits(growthBytes)) return true;
    const graceBytes = TURNOVER_SHARE * budget.workingBytesMin;
    return message !== undefined && budget.admits(growthBytes - graceBytes) && this.#isTurnover(message);
  }

  /** `isFollowerFull` says that a replica which would have to hold the consumer is overdrawn. */
  admitsConsumer(
    config: ConsumerConfig,
    before: ConsumerConfig | undefined,
    isFollowerFull: boolean,
  ): boolean {
    if (before === undefined && config.deliver_policy === "last_per_subject") {
      const { useBytes } = this.#cursors;
      if (useBytes > this.#budget.share(CURSORS_BUDGET_DIVISOR) && !this.#budget.admits(useBytes))
        return false;
    }
    const bytes = consumerBytes(config) - (before === undefined ? 0 : consumerBytes(before));
    if (bytes <= 0) return true;
    if (isFollowerFull && this.#consumers.bytes + bytes > CONSUMERS_ASSURED * CONSUMER_BYTES) return false;
    return this.#consumers.admits(bytes);
  }

  /** How many messages the consumer may be given now. */
  deliveriesAllowed(consumer: ConsumerState): number {
    const counted = this.#counted.get(consumer);
    // Its table doubles when it is full.
    if (consumer.config.ack_policy === "none" || this.#pending.admits(counted?.pendingBytes ?? 0))
      return Infinity;
    const { pending } = consumer;
    return pending.dueCount + Math.max(0, PENDING_ACKS_ASSURED - pending.awaitedCount);
  }

  /** Follows one step of the machine, or a change to a consumer that only the leader has. */
  count({ configured, put, touched, deleted }: Effects): void {
    if (this.#isClosed) return;
    this.countMessages();
    if (configured) this.#stream.set(streamBytes(this.#state.config));
    if (put) for (const consumer of put) this.#add(consumer);
    if (touched) for (const consumer of touched) this.countProgress(consumer);
    if (deleted) for (const consumer of deleted) this.#remove(consumer);
  }

  /** After the state has been loaded, or has lost its leader's own consumers. */
  recount(): void {
    if (this.#isClosed) return;
    this.countMessages();
    this.#stream.set(streamBytes(this.#state.config));
    for (const consumer of this.#counted.keys()) this.#remove(consumer);
    for (const consumer of this.#state.consumers.all()) this.#add(consumer);
  }

  close(): void {
    this.#isClosed = true;
    for (const consumer of this.#counted.keys()) this.#remove(consumer);
    for (const each of [this.#stream, this.#index, this.#duplicates, this.#messages, this.#matches])
      each.set(0);
  }

  /** A checkpoint changes this too, when it makes messages cold. */
  countMessages(): void {
    if (this.#isClosed) return;
    const { messages, duplicates, ageing, schedules } = this.#state;
    const deadlineCount = ageing.ttls.size + schedules.size;
    this.#index.set(messages.index.memoryBytes + this.#payloads.blockBytes + deadlineCount * DEADLINE_BYTES);
    this.#duplicates.set(duplicates.memoryBytes);
    if (this.#isVolatile) this.#messages.set(this.#payloads.memoryBytes);
    this.#countMatches();
  }

  #countMatches(): void {
    const { consumers, watcher } = this.#state;
    const local = watcher?.consumers;
    const bytes = consumers.matchBytes + (local?.matchBytes ?? 0);
    if (bytes === this.#matches.bytes) return;
    const allBytes = this.#matches.useBytes - this.#matches.bytes + bytes;
    if (bytes <= MATCH_BYTES_ASSURED || allBytes <= this.#budget.share(CACHE_BUDGET_DIVISOR))
      return this.#matches.set(bytes);
    consumers.forgetMatches();
    local?.forgetMatches();
    this.#matches.set(0);
  }

  #add(consumer: ConsumerState): void {
    this.#remove(consumer);
    const definitionBytes = consumerBytes(consumer.config);
    this.#counted.set(consumer, { definitionBytes, pendingBytes: 0, cursorBytes: 0 });
    this.#consumers.draw(definitionBytes);
    this.countProgress(consumer);
  }

  countProgress(consumer: ConsumerState): void {
    const counted = this.#counted.get(consumer);
    if (counted === undefined) return;
    const { pending, cursor, lanes, deadLetters } = consumer;
    const trackedCount = (lanes === undefined ? 0 : pending.size) + (deadLetters?.size ?? 0);
    const bytes = pending.memoryBytes + trackedCount * TRACKED_MESSAGE_BYTES;
    this.#pending.draw(bytes - counted.pendingBytes);
    counted.pendingBytes = bytes;
    if (cursor.memoryBytes === counted.cursorBytes) return;
    this.#cursors.draw(cursor.memoryBytes - counted.cursorBytes);
    counted.cursorBytes = cursor.memoryBytes;
  }

  #remove(consumer: ConsumerState): void {
    const counted = this.#counted.get(consumer);
    if (counted === undefined) return;
    this.#counted.delete(consumer);
    this.#consumers.release(counted.definitionBytes);
    this.#pending.release(counted.pendingBytes);
    this.#cursors.release(counted.cursorBytes);
  }

  /** Whether the message takes the place of another, or of ids that have expired. Deleting a key is such a publish. */
  #isTurnover(message: Content): boolean {
    const { config, messages, duplicates } = this.#state;
    const { count, subjects } = messages.index;
    const { max_msgs, max_bytes, max_msgs_per_subject } = config;
    return (
      (max_msgs > 0 && count >= max_msgs) ||
      (max_bytes > 0 && messages.bytes + messages.bytes / count > max_bytes) ||
      (max_msgs_per_subject > 0 && subjects.count(subjects.find(message.subject)) >= max_msgs_per_subject) ||
      (config.allow_rollup_hdrs && headerOf(message, "Nats-Rollup") !== undefined) ||
      duplicates.isMostlyFree
    );
  }
}

/** What a stream takes with no messages and no consumers. */
export function streamBytes({ subjects, sources = [], metadata }: StreamConfig): number {
  // Its subjects are in the router's trie and in the directory's.
  return STREAM_BYTES + subjectsBytes(subjects, 2) + sources.length * ORIGIN_BYTES + metadataBytes(metadata);
}

function consumerBytes(config: ConsumerConfig): number {
  const { backoff = [], priority_groups = [], metadata } = config;
  const listBytes = (backoff.length + priority_groups.length) * LIST_ITEM_BYTES;
  return CONSUMER_BYTES + subjectsBytes(filtersOf(config), 1) + listBytes + metadataBytes(metadata);
}

function subjectsBytes(subjects: readonly string[], trieCount: number): number {
  return subjects.reduce((sum, subject) => {
    const nodeCount = trieCount * Math.max(0, tokenCount(subject) - TOKENS_INCLUDED);
    return sum + SUBJECT_BYTES + 2 * subject.length + nodeCount * TOKEN_BYTES;
  }, 0);
}

/** It is held twice: as strings, and encoded for the next checkpoint. */
function metadataBytes(metadata: Readonly<Record<string, string>> = {}): number {
  let bytes = 0;
  for (const [key, value] of Object.entries(metadata))
    bytes += METADATA_ENTRY_BYTES + 2 * (key.length + value.length);
  return bytes;
}
