// One origin of a mirror or of a stream with sources, on that stream's leader. It fetches what comes after the
// position in its own log, stores that, and fetches again. It remembers nothing that a new leader would miss.
import type { Logger } from "../../../platform/logger.js";
import { describeBug } from "../../../support/errors.js";
import { Refusal } from "../../../support/refusal.js";
import { Watchers } from "../../../support/watchers.js";
import { REQUEST_FAILED } from "../../api/errors.js";
import type { StreamDefinition } from "../../definition.js";
import type { Stream } from "../../leader/stream.js";
import { timeOf } from "../../machine/messages.js";
import { SEALED, STREAM_NOT_FOUND } from "../../machine/refusals.js";
import { type OriginConfig, originKeyOf, originsOf, selectionsOf } from "./config.js";
import { CopyRewriter, storeCopies } from "./copies.js";
import { SUPERSEDED } from "./machine.js";
import type { FetchService } from "./origin.js";
import { Unreachable } from "./remote/api.js";
import type { RemoteOrigins } from "./remote/origins.js";
import type { RemoteSupplier } from "./remote/supplier.js";
import { Wakeup } from "./wakeup.js";
import {
  ACKS_WITHHELD,
  type Backlog,
  type Demand,
  type FetchRequest,
  type FetchResponse,
  mirroringFailure,
  ORIGIN_UNAVAILABLE,
} from "./wire.js";

/** What the fetchers of one node share. */
export interface FetcherHost {
  readonly logger: Logger;
  readonly fetches: FetchService;
  readonly remotes: RemoteOrigins;
  /** Undefined for an origin that is not in this cluster. */
  locate(taker: Stream, origin: OriginConfig): StreamDefinition | Refusal | undefined;
  watch(name: string, callback: () => void): () => void;
  fetchBytesOf(taker: Stream): number;
}

/** How the copying of one origin stands. */
export interface OriginReport {
  readonly origin: OriginConfig;
  /** Messages still to be copied, as of the origin's last answer. */
  readonly lag: number;
  /** Since the origin was heard, and 0 while a fetch waits there. Undefined if this leader has never heard it. */
  readonly silentMs: number | undefined;
  /** Why nothing is being copied, or acknowledged. */
  readonly failure: Refusal | undefined;
  /** The failure is that no leaf link or import leads to the origin. */
  readonly isOutOfReach: boolean;
}

const RETRY_MS_MIN = 20;
const RETRY_MS_MAX = 2000;
/** A get would rather be stale than wait for a disk that has stalled. */
const STORING_WAIT_MS_MAX = 100;

export class OriginFetcher {
  readonly #host: FetcherHost;
  readonly #stream: Stream;
  readonly origin: OriginConfig;
  readonly #originKey: string;
  readonly #isMirror: boolean;
  readonly #rewriter: CopyRewriter;
  readonly #wakeup: Wakeup;
  readonly #rounds = new Watchers();
  readonly #stopWatching: () => void;
  /** Set while the origin is in another cluster. */
  #remote: RemoteSupplier | undefined;
  /** The fetch that has not been answered. */
  #request: FetchRequest | undefined;
  /** The origin goes on listing its matches after it has answered, until it is told to stop. */
  #lastRequest: FetchRequest | undefined;
  /** Set while the origin has just answered, and all that it sent is stored. */
  #backlog: Backlog | undefined;
  #lag = 0;
  /** How far the stream had got as a mirror. It is looked up once, and only for a source with no position. */
  #inherited: number | undefined;
  #heardAtMs: number | undefined;
  #error: Refusal | undefined;
  #withholdsAcks = false;
  #messagesMax = Infinity;
  #retryMs = RETRY_MS_MIN;
  #stopped = false;

  constructor(host: FetcherHost, stream: Stream, origin: OriginConfig) {
    this.#host = host;
    this.#stream = stream;
    this.origin = origin;
    this.#originKey = originKeyOf(origin);
    this.#isMirror = stream.config.mirror !== undefined;
    this.#rewriter = new CopyRewriter(origin, this.#isMirror, stream.log.random);
    this.#wakeup = new Wakeup(stream.log.clock);
    this.#stopWatching = host.watch(origin.name, this.#wakeup.notify);
    stream.log.clock.defer(
      () => void this.#run().catch((error: unknown) => stream.log.group.quarantine(error)),
    );
  }

  stop(): void {
    this.#stopped = true;
    this.#rounds.notify();
    this.#stopWatching();
    if (this.#lastRequest) this.#host.fetches.withdraw(this.#lastRequest);
    this.#remote?.stop();
    const mayBeDurable =
      this.#remote?.mayBeDurable ?? this.#host.locate(this.#stream, this.origin) === undefined;
    if (mayBeDurable && this.origin.consumer === undefined)
      this.#host.remotes.deleteIfAbandoned(this.#stream, this.origin, this.#isMirror);
    this.#wakeup.notify();
  }

  report(): OriginReport {
    const remote = this.#remote;
    const heardAtMs = remote ? remote.heardAtMs : this.#heardAtMs;
    const silentMs = this.#request?.waits ? 0 : this.#stream.log.clock.monotonicMs() - (heardAtMs ?? 0);
    const failure =
      remote?.failure ??
      this.#error ??
      (this.#withholdsAcks ? mirroringFailure(this.#isMirror, ACKS_WITHHELD) : undefined);
    return {
      origin: this.origin,
      lag: remote ? remote.lagAt(this.#turn()) : this.#lag,
      silentMs: heardAtMs === undefined ? undefined : silentMs,
      failure,
      isOutOfReach: failure instanceof Unreachable,
    };
  }

  /** Whether the origin's latest messages have come by a link, and are being stored. */
  get isStoring(): boolean {
    return (
      this.#error === undefined && !this.#stopped && this.#remote?.isAboutToCatchUp(this.#turn()) === true
    );
  }

  /** Resolves once the messages that are being stored now are, or have had their time. */
  whenStored(): Promise<void> {
    const through = this.#turn() + (this.#remote?.lagAt(this.#turn()) ?? 0);
    let isLate = false;
    const timer = this.#stream.log.clock.after(STORING_WAIT_MS_MAX, () => {
      isLate = true;
      this.#rounds.notify();
    });
    return this.#rounds
      .until(() => isLate || !this.isStoring || this.#turn() >= through)
      .then(() => timer.cancel());
  }

  async #run(): Promise<void> {
    while (!this.#hasStopped()) {
      const failure = await this.#round().catch((error: unknown) => {
        this.#host.logger.error(`${this.#title()} failed: ${describeBug(error)}`);
        return REQUEST_FAILED;
      });
      this.#rounds.notify();
      if (failure !== undefined && !this.#hasStopped()) await this.#backOff(failure);
    }
  }

  #hasStopped(): boolean {
    return this.#stopped || this.#stream.stopped;
  }

  async #round(): Promise<Refusal | undefined> {
    const stream = this.#stream;
    if (!this.#isMirror && this.#inherited === undefined && !stream.log.state.positions.get(this.#originKey))
      this.#inherited = await lastInherited(stream, this.#rewriter);
    if (this.#stopped) return undefined;
    this.#wakeup.reset();
    const locate = (): StreamDefinition | Refusal | undefined => this.#host.locate(stream, this.origin);
    const origin = stream.config.sealed ? SEALED : locate();
    if (origin !== undefined) {
      this.#remote?.stop();
      this.#remote = undefined;
    }
    if (origin instanceof Refusal) return origin;
    const demand = this.#demand();
    // Its position is an acknowledgement, on which the origin may drop the only other copy.
    if (!(await stream.log.synced()) || this.#hasStopped()) return undefined;
    if (origin === undefined) return this.#takeRemote(demand);
    const { id, account } = origin;
    const answer = await this.#fetch({ origin: { id, account, name: this.origin.name }, ...demand });
    this.#backlog = undefined;
    if (answer === undefined || answer instanceof Refusal) return answer;
    // An import may have been taken away while the fetch waited.
    if (this.origin.external !== undefined && locate() !== origin) return undefined;
    return this.#store(answer);
  }

  async #takeRemote(demand: Demand): Promise<Refusal | undefined> {
    if (this.#remote === undefined) {
      this.#error = this.#backlog = undefined;
      this.#remote = this.#host.remotes.supply(this.#stream, this.origin, {
        wake: this.#wakeup.notify,
        onFailure: (failure) => this.#warnOf(failure),
      });
    }
    const response = this.#remote.take(demand);
    if (response !== undefined) return this.#store(response);
    await this.#wakeup.wait();
    return undefined;
  }

  /** Undefined if the origin changes first, or its leader: the one that has the fetch may be cut off. */
  async #fetch(request: FetchRequest): Promise<FetchResponse | Refusal | undefined> {
    this.#request = this.#lastRequest = request;
    try {
      const notified = this.#wakeup.wait().then(() => undefined);
      return await Promise.race([this.#host.fetches.send(request), notified]);
    } finally {
      if (request.waits) this.#heardAtMs = this.#stream.log.clock.monotonicMs();
      this.#request = undefined;
    }
  }

  async #store(response: FetchResponse): Promise<Refusal | undefined> {
    const { messages, backlog, originCreatedMs, givesUp, withholdsAcks = false } = response;
    const stream = this.#stream;
    this.#heardAtMs = this.#stream.log.clock.monotonicMs();
    this.#lag = backlog.count + messages.length;
    if (withholdsAcks && !this.#withholdsAcks) this.#host.logger.warn(`${this.#title()}: ${ACKS_WITHHELD}`);
    this.#withholdsAcks = withholdsAcks;
    if (stream.ingress.congested) await new Promise<void>((resolve) => stream.ingress.whenDrained(resolve));
    if (this.#stopped) return undefined;

    const turnBefore = this.#turn();
    const copies = messages.map((message) => this.#rewriter.label(message, stream.config.subject_transform));
    const refusal = await storeCopies(stream, {
      originKey: this.#originKey,
      originCreatedMs,
      keepsStamps: this.#isMirror,
      isOnlyCopy: givesUp,
      messages: copies,
    });
    const storedCount = this.#turn() - turnBefore;
    this.#lag -= storedCount;
    // A stream that is full takes a few at a time, and what it refuses still passes through its log.
    this.#messagesMax = refusal ? storedCount + 1 : 4 * this.#messagesMax;
    if (refusal === SUPERSEDED) return undefined;
    if (refusal !== undefined) {
      if (storedCount > 0) this.#retryMs = RETRY_MS_MIN;
      return mirroringFailure(this.#isMirror, `the next message can not be stored: ${refusal.description}`);
    }
    this.#backlog = backlog;
    this.#error = undefined;
    this.#retryMs = RETRY_MS_MIN;
    return undefined;
  }

  async #backOff(failure: Refusal): Promise<void> {
    if (failure.description !== this.#error?.description) this.#warnOf(failure);
    this.#error = failure;
    this.#backlog = undefined;
    // The catalog notifies when a stream is created, and a seal is for good.
    const isSettled = failure === SEALED || (failure === STREAM_NOT_FOUND && !this.origin.external);
    await this.#wakeup.wait(isSettled ? Infinity : this.#retryMs);
    this.#retryMs = Math.min(2 * this.#retryMs, RETRY_MS_MAX);
  }

  #warnOf(failure: Refusal): void {
    if (failure.code === ORIGIN_UNAVAILABLE.code) return;
    this.#host.logger.warn(`${this.#title()} is held up: ${failure.description}`);
  }

  #turn(): number {
    return this.#stream.log.state.positions.get(this.#originKey)?.turn ?? 0;
  }

  #demand(): Demand {
    const stream = this.#stream;
    const { opt_start_seq, opt_start_time, consumer } = this.origin;
    const { fetchMessages, fetchBytesMin, fetchBytesMax } = stream.log.tuning;
    const shareBytes = Math.floor(this.#host.fetchBytesOf(stream) / originsOf(stream.config).length);
    return {
      taker: {
        id: stream.id,
        version: stream.version,
        account: stream.account,
        name: stream.config.name,
        mirroredThrough: this.#isMirror ? stream.state().lastSequence : undefined,
        isVolatile: stream.log.isVolatile,
      },
      feed: this.#originKey,
      filters: selectionsOf(this.origin).map(({ src }) => src),
      position: stream.log.state.positions.get(this.#originKey),
      start: this.#inherited
        ? { sequence: this.#inherited + 1 }
        : { sequence: opt_start_seq, time: opt_start_time },
      consumer,
      messagesMax: Math.min(this.#messagesMax, fetchMessages),
      softBytes: Math.max(fetchBytesMin, Math.min(fetchBytesMax, shareBytes)),
      // After any failure it first asks for an answer at once, which shows that the origin is there.
      waits: this.#backlog !== undefined,
      backlog: this.#backlog,
    };
  }

  #title(): string {
    const { account, config } = this.#stream;
    const { name, external } = this.origin;
    const place = external?.api ? ` at ${external.api}` : "";
    return `Stream '${account} > ${config.name}': the ${this.#isMirror ? "mirror" : "source"} '${name}'${place}`;
  }
}

// A promoted mirror may be given the sources that its origin had. It has their copies and no positions in them, so
// the copies' headers have to say how far each source got.

/** The source's sequence of the last copy that the stream has from its time as a mirror; 0 if there is none. */
async function lastInherited(stream: Stream, rewriter: CopyRewriter): Promise<number> {
  let at = stream.messages.previous(mirroredThrough(stream));
  while (at !== 0 && !stream.stopped) {
    const sequences: number[] = [];
    while (at !== 0 && sequences.length < stream.log.tuning.inheritedSlice) {
      sequences.push(at);
      at = stream.messages.previous(at - 1);
    }
    for (const message of await stream.messages.read(sequences)) {
      const sequence = message && rewriter.sequenceIn(message);
      if (sequence !== undefined) return sequence;
    }
  }
  return 0;
}

/** Only a mirror's position has the sequence and the time of one of the stream's own messages, unless that is gone. */
function mirroredThrough({ log, messages }: Stream): number {
  // A stream is a mirror from its creation or never, so that position is the first.
  const position = log.state.positions.first();
  const own = position && messages.describe(position.sequence);
  return position !== undefined && (own === undefined || timeOf(own) === timeOf(position))
    ? position.sequence
    : 0;
}
