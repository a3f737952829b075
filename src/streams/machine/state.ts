import type { IdSink } from "../../store/id-log.js";
import { ByteWriter } from "../../support/bytes.js";
import type { Range } from "../../support/ranges.js";
import { nanosecondsToMs } from "../../support/time.js";
import { SourceMarks } from "./carried.js";
import type { StreamConfig } from "./config.js";
import { ConsumerSet } from "./consumer/consumer-set.js";
import { type ConsumerState, LOCAL } from "./consumer/consumer-state.js";
import { FeedPositions } from "../features/mirrors/positions.js";
import type { Duplicates } from "./duplicates.js";
import { Ageing } from "../features/expiry/ageing.js";
import { Deadlines } from "../features/expiry/deadlines.js";
import { Erasures } from "./erasures.js";
import type { Messages } from "./messages.js";
import type { StatePart } from "./part.js";
import type { Abandoned, Arrival } from "../leader/stream.js";

/** What applying commands has brought about, for the leader to act on. Other replicas discard it. */
export class Effects {
  configured = false;
  /** By a purge, a rollup, or a delete that does not erase. Every replica acts on this one. */
  purged = false;
  readonly put: ConsumerState[] = [];
  readonly deleted: ConsumerState[] = [];
  /** What these can deliver, or when their leases end, may have changed. */
  readonly touched = new Set<ConsumerState>();
  readonly abandoned: (readonly [ConsumerState, Abandoned])[] = [];
  /** Only of a stream that republishes. */
  arrivals: Arrival[] | undefined = undefined;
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
  readonly positions = new FeedPositions();
  readonly ageing: Ageing;
  /** When each message that is a schedule is next due. */
  readonly schedules: Deadlines;

  readonly consumers: ConsumerSet;
  /** The consumers that have dead letters waiting. */
  readonly posting = new Set<ConsumerState>();
  /** Ids of the consumers that have changed or gone since the last checkpoint. */
  readonly unsavedConsumers = new Set<number>();
  effects = new Effects();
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
    this.schedules = new Deadlines("schedule/", messages.index);
    this.config = this.#config = config;
  }

  /** What features keep, each in records of its own. */
  get parts(): readonly StatePart[] {
    return [
      this.erasures,
      this.ageing.ttls,
      this.schedules,
      this.sources,
      this.positions,
      this.messages.clockSteps,
    ];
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

  /** The consumer's stored state is changing. */
  change(consumer: ConsumerState): void {
    this.effects.touched.add(consumer);
    if (consumer.id !== LOCAL) this.unsavedConsumers.add(consumer.id);
  }

  takeEffects(): Effects {
    const { effects } = this;
    this.effects = new Effects();
    return effects;
  }
}
