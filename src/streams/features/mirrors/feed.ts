// One origin of a mirror or of a stream with sources, on that stream's leader. It orders what comes after the
// position in its own log, stores that, and orders again. It remembers nothing that a new leader would miss.
import type { StreamDefinition } from "../../../node/definition.js";
import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import { SUPERSEDED } from "./copy.js";
import { feedOf, type OriginConfig, originsOf, selectionsOf } from "./origin-config.js";
import { Refusal } from "../../../support/refusal.js";
import { SEALED } from "../../machine/refusals.js";
import type { Stream } from "../../leader/stream.js";
import { msToNanoseconds } from "../../../support/time.js";
import { describeFailure, INTERNAL_ERROR, STREAM_NOT_FOUND } from "../../api/errors.js";
import { Bell } from "./bell.js";
import { ACKS_WITHHELD, feedFailure, ORIGIN_UNAVAILABLE } from "./errors.js";
import { lastInherited } from "./inheritance.js";
import { Labeller } from "./labeller.js";
import type { Supplier } from "./supplier.js";
import type { Backlog, Order, Shipment } from "./wire.js";

const SHIPMENT_MESSAGES_MAX = 4096;
const SHIPMENT_BYTES_MAX = 2 * 1024 * 1024;
const SHIPMENT_BYTES_MIN = 16 * 1024;
/** Shared among a stream's feeds. */
const STREAM_BYTES_UNDER_WAY = 8 * 1024 * 1024;
const RETRY_MS_MIN = 20;
const RETRY_MS_MAX = 2000;

export interface FeedContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly supplier: Supplier;
  locate(taker: Stream, origin: OriginConfig): StreamDefinition | Refusal;
  /** Calls back when a stream of that name has changed, or its leader, until the result is called. */
  watch(name: string, callback: () => void): () => void;
}

export class Feed {
  readonly #context: FeedContext;
  readonly #stream: Stream;
  readonly #origin: OriginConfig;
  readonly #name: string;
  readonly #isMirror: boolean;
  readonly #labeller: Labeller;
  readonly #bell: Bell;
  readonly #stopWatching: () => void;
  /** The one that has not been answered. */
  #order: Order | undefined;
  /** Set while the origin has just answered, and all that it sent is stored. */
  #backlog: Backlog | undefined;
  #lag = 0;
  /** Looked up once, and only for a source that has no position. */
  #inherited: number | undefined;
  #heardAtMs: number | undefined;
  #error: Refusal | undefined;
  #withholdsAcks = false;
  #messagesMax = SHIPMENT_MESSAGES_MAX;
  #retryMs = RETRY_MS_MIN;
  #stopped = false;

  constructor(context: FeedContext, stream: Stream, origin: OriginConfig) {
    this.#context = context;
    this.#stream = stream;
    this.#origin = origin;
    this.#name = feedOf(origin);
    this.#isMirror = stream.config.mirror !== undefined;
    this.#labeller = new Labeller(origin, this.#isMirror, context.platform.random);
    this.#bell = new Bell(context.platform.clock);
    this.#stopWatching = context.watch(origin.name, this.#bell.ring);
    context.platform.clock.defer(() => void this.#run());
  }

  stop(): void {
    this.#stopped = true;
    this.#stopWatching();
    if (this.#order) this.#context.supplier.withdraw(this.#order);
    this.#bell.ring();
  }

  /** While an order waits at the origin the two are in touch. `active` is then 1, since tools read 0 as never. */
  view(): object {
    const { name, external, filter_subject, subject_transforms } = this.#origin;
    const heardAtMs = this.#heardAtMs;
    const silentMs = this.#order?.waits ? 0 : this.#context.platform.clock.monotonicMs() - (heardAtMs ?? 0);
    const error =
      this.#error ?? (this.#withholdsAcks ? feedFailure(this.#isMirror, ACKS_WITHHELD) : undefined);
    return {
      name,
      external,
      lag: this.#lag,
      active: heardAtMs === undefined ? -1 : msToNanoseconds(silentMs) || 1n,
      error: error && { code: error.status, err_code: error.code, description: error.description },
      filter_subject,
      subject_transforms,
    };
  }

  async #run(): Promise<void> {
    while (!this.#hasStopped()) {
      const trouble = await this.#round().catch((error: unknown) => {
        this.#context.logger.error(`${this.#title()} failed: ${describeFailure(error)}`);
        return INTERNAL_ERROR;
      });
      if (trouble !== undefined && !this.#hasStopped()) await this.#rest(trouble);
    }
  }

  #hasStopped(): boolean {
    return this.#stopped || this.#stream.stopped;
  }

  async #round(): Promise<Refusal | undefined> {
    const stream = this.#stream;
    if (!this.#isMirror && this.#inherited === undefined && !stream.copier.positionOf(this.#name))
      this.#inherited = await lastInherited(stream, this.#labeller);
    if (this.#stopped) return undefined;
    this.#bell.reset();
    if (stream.config.sealed) return SEALED;
    const locate = (): StreamDefinition | Refusal => this.#context.locate(stream, this.#origin);
    const origin = locate();
    if (origin instanceof Refusal) return origin;
    const order = this.#orderFor(origin);
    // Its position is an acknowledgement, on which the origin may drop the only other copy.
    if (!(await stream.copier.synced()) || this.#hasStopped()) return undefined;
    const answer = await this.#place(order);
    this.#backlog = undefined;
    if (answer === undefined || answer instanceof Refusal) return answer;
    // An import may have been taken away while the order waited.
    if (this.#origin.external !== undefined && locate() !== origin) return undefined;
    return this.#store(answer);
  }

  /** Undefined if the origin changes first, or its leader: the one that has the order may be cut off. */
  async #place(order: Order): Promise<Shipment | Refusal | undefined> {
    this.#order = order;
    try {
      const rung = this.#bell.wait().then(() => undefined);
      return await Promise.race([this.#context.supplier.place(order), rung]);
    } finally {
      if (order.waits) this.#heardAtMs = this.#context.platform.clock.monotonicMs();
      this.#order = undefined;
    }
  }

  async #store(shipment: Shipment): Promise<Refusal | undefined> {
    const { messages, backlog, originCreatedMs, givesUp, withholdsAcks = false } = shipment;
    const stream = this.#stream;
    this.#heardAtMs = this.#context.platform.clock.monotonicMs();
    this.#lag = backlog.count + messages.length;
    if (withholdsAcks && !this.#withholdsAcks)
      this.#context.logger.warn(`${this.#title()}: ${ACKS_WITHHELD}`);
    this.#withholdsAcks = withholdsAcks;
    if (stream.congested) await new Promise<void>((resolve) => stream.whenDrained(resolve));
    if (this.#stopped) return undefined;

    const turn = (): number => stream.copier.positionOf(this.#name)?.turn ?? 0;
    const turnBefore = turn();
    const copies = messages.map((message) => this.#labeller.label(message, stream.config.subject_transform));
    const run = {
      feed: this.#name,
      originCreatedMs,
      keepsStamps: this.#isMirror,
      isOnlyCopy: givesUp,
      messages: copies,
    };
    const refusal = await stream.copier.take(run);
    const storedCount = turn() - turnBefore;
    this.#lag -= storedCount;
    // A stream that is full takes a few at a time, and what it refuses still passes through its log.
    this.#messagesMax = Math.min(SHIPMENT_MESSAGES_MAX, refusal ? storedCount + 1 : 4 * this.#messagesMax);
    if (refusal === SUPERSEDED) return undefined;
    if (refusal !== undefined) {
      if (storedCount > 0) this.#retryMs = RETRY_MS_MIN;
      return feedFailure(this.#isMirror, `the next message can not be stored: ${refusal.description}`);
    }
    this.#backlog = backlog;
    this.#error = undefined;
    this.#retryMs = RETRY_MS_MIN;
    return undefined;
  }

  async #rest(trouble: Refusal): Promise<void> {
    if (trouble.description !== this.#error?.description && trouble.code !== ORIGIN_UNAVAILABLE.code)
      this.#context.logger.warn(`${this.#title()} is held up: ${trouble.description}`);
    this.#error = trouble;
    this.#backlog = undefined;
    // The catalog rings when a stream is created, and a seal is for good.
    const isSettled = trouble === SEALED || (trouble === STREAM_NOT_FOUND && !this.#origin.external);
    await this.#bell.wait(isSettled ? Infinity : this.#retryMs);
    this.#retryMs = Math.min(2 * this.#retryMs, RETRY_MS_MAX);
  }

  #orderFor({ id, account }: StreamDefinition): Order {
    const stream = this.#stream;
    const { name, opt_start_seq, opt_start_time, consumer } = this.#origin;
    const shareBytes = Math.floor(STREAM_BYTES_UNDER_WAY / originsOf(stream.config).length);
    return {
      origin: { id, account, name },
      taker: {
        id: stream.id,
        version: stream.version,
        account: stream.account,
        name: stream.config.name,
        mirroredThrough: this.#isMirror ? stream.state().lastSequence : undefined,
        isVolatile: stream.copier.isVolatile,
      },
      feed: this.#name,
      filters: selectionsOf(this.#origin).map(({ src }) => src),
      position: stream.copier.positionOf(this.#name),
      start: this.#inherited
        ? { sequence: this.#inherited + 1 }
        : { sequence: opt_start_seq, time: opt_start_time },
      consumer,
      messagesMax: this.#messagesMax,
      softBytes: Math.max(SHIPMENT_BYTES_MIN, Math.min(SHIPMENT_BYTES_MAX, shareBytes)),
      // After any trouble it first asks for an answer at once, which shows that the origin is there.
      waits: this.#backlog !== undefined,
      backlog: this.#backlog,
    };
  }

  #title(): string {
    const { account, config } = this.#stream;
    return `Stream '${account} > ${config.name}': the ${this.#isMirror ? "mirror" : "source"} '${this.#origin.name}'`;
  }
}
