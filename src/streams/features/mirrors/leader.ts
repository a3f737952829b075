// Runs the mirrors and sources of the streams that this node leads, and supplies those of every node.
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "../../../platform/logger.js";
import type { Accounts } from "../../../routing/account.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { subjectMatches } from "../../../subject/syntax.js";
import { describeBug } from "../../../support/errors.js";
import { type Content, headerOf, rewrite } from "../../../support/headers.js";
import { errorView, Refusal, UNAVAILABLE } from "../../../support/refusal.js";
import { msToNanoseconds } from "../../../support/time.js";
import { REQUEST_FAILED } from "../../api/errors.js";
import type { StreamDefinition } from "../../definition.js";
import type { Directory } from "../../directory.js";
import type { StreamLog } from "../../leader/log.js";
import type { Stream } from "../../leader/stream.js";
import { isHeld } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { timeOf } from "../../machine/messages.js";
import { SEALED, STREAM_NOT_FOUND } from "../../machine/refusals.js";
import { SOURCE_HEADER, summed } from "../counters/leader.js";
import type { CounterReading } from "../counters/machine.js";
import { type Chance, rewriteSubject, type TransformConfig } from "../transforms/config.js";
import { digestOf, type OriginConfig, originKeyOf, originsOf, selectionsOf } from "./config.js";
import { accountOfOrigin } from "./external.js";
import { SUPERSEDED } from "./machine.js";
import { type Attend, FetchService } from "./origin.js";
import { awaitsSuccessor, isAbandoned, takerOf } from "./sourcing-consumers.js";
import { Wakeup } from "./wakeup.js";
import {
  ACKS_WITHHELD,
  type Backlog,
  type FetchRequest,
  type FetchResponse,
  mirroringFailure,
  ORIGIN_UNAVAILABLE,
} from "./wire.js";

/** What a fetch brings is held several times over, as it is read, labelled and logged. */
const FETCH_BUDGET_DIVISOR = 16;

interface MirrorsSetup {
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
}

export class Mirrors {
  readonly setup: MirrorsSetup;
  readonly fetches: FetchService;
  /** By origin key, in the configuration's order. */
  readonly #fetchers = new Map<Stream, Map<string, OriginFetcher>>();
  /** By the name of the origin. */
  readonly #watchers = new Map<string, Set<() => void>>();
  /** The consumers that the server has made for takers, on the streams led here. */
  readonly #consumers = new Map<Consumer, Stream>();
  readonly #stopWatching: (() => void) | undefined;

  constructor(setup: MirrorsSetup, attend: Attend) {
    const { directory } = (this.setup = setup);
    this.fetches = new FetchService(directory, attend);
    this.#stopWatching = directory.cluster?.watchLeaders((group) => {
      const definition = directory.definitionOf(group);
      if (definition !== undefined) this.#notify(definition.config.name);
    });
  }

  close(): void {
    this.#stopWatching?.();
  }

  /** This node has begun to lead the stream, or its configuration has changed. */
  configure(stream: Stream): void {
    const before = this.#fetchers.get(stream);
    const after = new Map<string, OriginFetcher>();
    for (const origin of isHeld(stream.config) ? [] : originsOf(stream.config)) {
      const key = originKeyOf(origin);
      const known = before?.get(key);
      const isKept = known !== undefined && isDeepStrictEqual(known.origin, origin);
      if (isKept) before?.delete(key);
      after.set(key, isKept ? known : new OriginFetcher(this, stream, origin));
    }
    for (const fetcher of before?.values() ?? []) fetcher.stop();
    if (after.size > 0) this.#fetchers.set(stream, after);
    else this.#fetchers.delete(stream);
    this.#notify(stream.config.name);
    this.fetches.onConfigured(stream);
  }

  stop(stream: Stream): void {
    for (const fetcher of this.#fetchers.get(stream)?.values() ?? []) fetcher.stop();
    this.#fetchers.delete(stream);
    for (const consumer of stream.consumers.values()) this.#consumers.delete(consumer);
  }

  onDefinition({ id, config }: StreamDefinition): void {
    this.#notify(config.name);
    for (const [consumer, stream] of this.#consumers)
      if (takerOf(stream, consumer.config) === id) this.#deleteIfAbandoned(stream, consumer, false);
  }

  onConsumerPut(stream: Stream, consumer: Consumer): void {
    this.fetches.onConsumers(stream, [consumer]);
    if (takerOf(stream, consumer.config) === undefined) return;
    this.#consumers.set(consumer, stream);
    this.#deleteIfAbandoned(stream, consumer, true);
  }

  onConsumerDeleted(stream: Stream, consumer: Consumer): void {
    this.fetches.onConsumers(stream, [consumer]);
    this.#consumers.delete(consumer);
  }

  /** What one stream's fetches may bring, so that all of them can catch up at once within the budget. */
  fetchBytesOf({ log }: Stream): number {
    const allBytes = log.setup.store.store.context.platform.budget.share(FETCH_BUDGET_DIVISOR);
    return Math.min(log.tuning.streamFetchBytes, allBytes / this.#fetchers.size);
  }

  /** The `mirror` or the `sources` of the stream's info. */
  view(stream: Stream): { mirror?: object; sources?: object[] } {
    const fetchers = this.#fetchers.get(stream);
    if (fetchers === undefined) return {};
    const views = Array.from(fetchers.values(), (fetcher) => fetcher.view());
    return stream.config.mirror === undefined ? { sources: views } : { mirror: views[0] };
  }

  locate(taker: Pick<Stream, "account" | "config">, origin: OriginConfig): StreamDefinition | Refusal {
    const owner = accountOfOrigin(this.setup.accounts, taker, origin);
    if (owner instanceof Refusal) return owner;
    return this.setup.directory.definitions(owner).get(origin.name) ?? STREAM_NOT_FOUND;
  }

  /** Calls back when a stream of that name has changed, or its leader, until the result is called. */
  watch(name: string, callback: () => void): () => void {
    const watchers = this.#watchers.get(name) ?? new Set();
    this.#watchers.set(name, watchers.add(callback));
    return () => {
      if (watchers.delete(callback) && watchers.size === 0) this.#watchers.delete(name);
    };
  }

  #notify(name: string): void {
    for (const watcher of this.#watchers.get(name) ?? []) watcher();
  }

  /** The origin's leader sees to it, since the taker may be gone. If it fails, the next leader does. */
  #deleteIfAbandoned(stream: Stream, consumer: Consumer, isAtStart: boolean): void {
    if (stream.stopped || !isAbandoned(this.setup.directory, stream, consumer.config)) return;
    if (!awaitsSuccessor(this.setup.directory, stream, consumer.config, isAtStart))
      stream.consumers.delete(consumer).catch((error: unknown) => stream.log.group.quarantine(error));
  }
}

// One origin of a mirror or of a stream with sources, on that stream's leader. It fetches what comes after the
// position in its own log, stores that, and fetches again. It remembers nothing that a new leader would miss.

const RETRY_MS_MIN = 20;
const RETRY_MS_MAX = 2000;

class OriginFetcher {
  readonly #mirrors: Mirrors;
  readonly #stream: Stream;
  readonly origin: OriginConfig;
  readonly #originKey: string;
  readonly #isMirror: boolean;
  readonly #rewriter: CopyRewriter;
  readonly #wakeup: Wakeup;
  readonly #stopWatching: () => void;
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

  constructor(mirrors: Mirrors, stream: Stream, origin: OriginConfig) {
    this.#mirrors = mirrors;
    this.#stream = stream;
    this.origin = origin;
    this.#originKey = originKeyOf(origin);
    this.#isMirror = stream.config.mirror !== undefined;
    this.#rewriter = new CopyRewriter(origin, this.#isMirror, stream.log.random);
    this.#wakeup = new Wakeup(stream.log.clock);
    this.#stopWatching = mirrors.watch(origin.name, this.#wakeup.notify);
    stream.log.clock.defer(
      () => void this.#run().catch((error: unknown) => stream.log.group.quarantine(error)),
    );
  }

  stop(): void {
    this.#stopped = true;
    this.#stopWatching();
    if (this.#lastRequest) this.#mirrors.fetches.withdraw(this.#lastRequest);
    this.#wakeup.notify();
  }

  /** While a fetch waits at the origin the two are in touch. `active` is then 1, since tools read 0 as never. */
  view(): object {
    const { name, external, filter_subject, subject_transforms } = this.origin;
    const heardAtMs = this.#heardAtMs;
    const silentMs = this.#request?.waits ? 0 : this.#stream.log.clock.monotonicMs() - (heardAtMs ?? 0);
    const error =
      this.#error ?? (this.#withholdsAcks ? mirroringFailure(this.#isMirror, ACKS_WITHHELD) : undefined);
    return {
      name,
      external,
      lag: this.#lag,
      active: heardAtMs === undefined ? -1 : msToNanoseconds(silentMs) || 1n,
      error: error && errorView(error),
      filter_subject,
      subject_transforms,
    };
  }

  async #run(): Promise<void> {
    while (!this.#hasStopped()) {
      const failure = await this.#round().catch((error: unknown) => {
        this.#mirrors.setup.logger.error(`${this.#title()} failed: ${describeBug(error)}`);
        return REQUEST_FAILED;
      });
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
    if (stream.config.sealed) return SEALED;
    const locate = (): StreamDefinition | Refusal => this.#mirrors.locate(stream, this.origin);
    const origin = locate();
    if (origin instanceof Refusal) return origin;
    const request = this.#requestFor(origin);
    // Its position is an acknowledgement, on which the origin may drop the only other copy.
    if (!(await stream.log.synced()) || this.#hasStopped()) return undefined;
    const answer = await this.#fetch(request);
    this.#backlog = undefined;
    if (answer === undefined || answer instanceof Refusal) return answer;
    // An import may have been taken away while the fetch waited.
    if (this.origin.external !== undefined && locate() !== origin) return undefined;
    return this.#store(answer);
  }

  /** Undefined if the origin changes first, or its leader: the one that has the fetch may be cut off. */
  async #fetch(request: FetchRequest): Promise<FetchResponse | Refusal | undefined> {
    this.#request = this.#lastRequest = request;
    try {
      const notified = this.#wakeup.wait().then(() => undefined);
      return await Promise.race([this.#mirrors.fetches.send(request), notified]);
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
    if (withholdsAcks && !this.#withholdsAcks)
      this.#mirrors.setup.logger.warn(`${this.#title()}: ${ACKS_WITHHELD}`);
    this.#withholdsAcks = withholdsAcks;
    if (stream.ingress.congested) await new Promise<void>((resolve) => stream.ingress.whenDrained(resolve));
    if (this.#stopped) return undefined;

    const turn = (): number => stream.log.state.positions.get(this.#originKey)?.turn ?? 0;
    const turnBefore = turn();
    const copies = messages.map((message) => this.#rewriter.label(message, stream.config.subject_transform));
    const refusal = await storeCopies(stream, {
      originKey: this.#originKey,
      originCreatedMs,
      keepsStamps: this.#isMirror,
      isOnlyCopy: givesUp,
      messages: copies,
    });
    const storedCount = turn() - turnBefore;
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
    if (failure.description !== this.#error?.description && failure.code !== ORIGIN_UNAVAILABLE.code)
      this.#mirrors.setup.logger.warn(`${this.#title()} is held up: ${failure.description}`);
    this.#error = failure;
    this.#backlog = undefined;
    // The catalog notifies when a stream is created, and a seal is for good.
    const isSettled = failure === SEALED || (failure === STREAM_NOT_FOUND && !this.origin.external);
    await this.#wakeup.wait(isSettled ? Infinity : this.#retryMs);
    this.#retryMs = Math.min(2 * this.#retryMs, RETRY_MS_MAX);
  }

  #requestFor({ id, account }: StreamDefinition): FetchRequest {
    const stream = this.#stream;
    const { name, opt_start_seq, opt_start_time, consumer } = this.origin;
    const { fetchMessages, fetchBytesMin, fetchBytesMax } = stream.log.tuning;
    const shareBytes = Math.floor(this.#mirrors.fetchBytesOf(stream) / originsOf(stream.config).length);
    return {
      origin: { id, account, name },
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
    return `Stream '${account} > ${config.name}': the ${this.#isMirror ? "mirror" : "source"} '${this.origin.name}'`;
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

/** These headers spoke to the stream that first took the message, so copies go without them. */
const SPENT_HEADERS = ["Nats-Expected-", "Nats-Batch-"];
const EMPTY_HEADER_BYTES = "NATS/1.0\r\n\r\n".length;

/** Gives an origin's messages the subjects and headers that their copies have. */
class CopyRewriter {
  readonly #selections: readonly TransformConfig[];
  readonly #isMirror: boolean;
  readonly #chance: Chance;
  /** The header `Nats-Stream-Source` names the origin, the sequence, the filters, the destinations and the subject. */
  readonly #beforeSequence: string;
  readonly #afterSequence: string;

  constructor(origin: OriginConfig, isMirror: boolean, chance: Chance) {
    const selections = selectionsOf(origin);
    const api = origin.external?.api ?? "";
    this.#selections = selections;
    this.#isMirror = isMirror;
    this.#chance = chance;
    this.#beforeSequence = `${origin.name}${api === "" ? "" : `:${digestOf(api, 8)}`} `;
    const filters = selections.map(({ src }) => src).join("\f");
    this.#afterSequence = ` ${filters} ${selections.map(({ dest }) => dest || ">").join("\f")} `;
  }

  /** `streamTransform` is the taking stream's own, which comes second. */
  label(message: StoredMessage, streamTransform: TransformConfig | undefined): StoredMessage {
    const { sequence, seconds, nanoseconds } = message;
    const selection = this.#selections.find(({ src }) => subjectMatches(src, message.subject));
    const selected = rewriteSubject(selection, message.subject, this.#chance);
    const subject = rewriteSubject(streamTransform, selected, this.#chance);
    const { bytes, start, end, headerBytes } = this.#isMirror
      ? withoutSpentHeaders(message)
      : rewrite(message, {
          without: SPENT_HEADERS,
          set: {
            [SOURCE_HEADER]: `${this.#beforeSequence}${sequence}${this.#afterSequence}${message.subject}`,
          },
        });
    return { sequence, seconds, nanoseconds, subject, bytes, start, end, headerBytes };
  }

  /** The sequence that a copy has in the origin; undefined if it did not come this way. */
  sequenceIn(copy: StoredMessage): number | undefined {
    const header = headerOf(copy, SOURCE_HEADER) ?? "";
    const sequence = /^\d+/.exec(header.slice(this.#beforeSequence.length))?.[0];
    const isOurs = header.startsWith(`${this.#beforeSequence}${sequence}${this.#afterSequence}`);
    return isOurs && sequence !== undefined ? Number(sequence) : undefined;
  }
}

function withoutSpentHeaders(message: Content): Content {
  if (message.headerBytes === 0) return message;
  const block = message.bytes.toString("latin1", message.start, message.start + message.headerBytes);
  if (!SPENT_HEADERS.some((prefix) => block.includes(`\n${prefix}`))) return message;
  const kept = rewrite(message, { without: SPENT_HEADERS });
  return kept.headerBytes === EMPTY_HEADER_BYTES
    ? { ...kept, start: EMPTY_HEADER_BYTES, headerBytes: 0 }
    : kept;
}

/** Messages in their origin's order, each with the sequence and the time that it has there. */
interface Copies {
  /** Names the position that they move. One set of copies is under way for it at a time. */
  readonly originKey: string;
  readonly originCreatedMs: number;
  /** Whether they keep their sequences, gaps included, and their times. Otherwise they are given new ones. */
  readonly keepsStamps: boolean;
  /** The origin gives them up, so they could not be fetched again. */
  readonly isOnlyCopy?: boolean;
  readonly messages: readonly StoredMessage[];
}

/** Stores them in order, and stops at the first that it refuses. The origin's position tells how far it got. */
export async function storeCopies({ log, ingress }: Stream, copies: Copies): Promise<Refusal | undefined> {
  const { config, version } = log.state;
  if (config.allow_msg_counter !== true || copies.keepsStamps) return sendCopies(log, copies, undefined);
  const subjects = copies.messages.map(({ subject }) => subject);
  const outcome = await ingress.batches.withCounters(subjects, async (readings) => {
    if (log.state.version !== version) return { refusal: SUPERSEDED };
    const { messages, refusal } = summed(copies.messages, readings);
    const bases = readings.map(({ subject, sequence }) => ({ subject, sequence }));
    return { refusal: (await sendCopies(log, { ...copies, messages }, bases)) ?? refusal };
  });
  return outcome === undefined ? UNAVAILABLE : outcome.refusal;
}

async function sendCopies(
  log: StreamLog,
  { originKey, originCreatedMs, keepsStamps, isOnlyCopy = false, messages }: Copies,
  readings: readonly CounterReading[] | undefined,
): Promise<Refusal | undefined> {
  const { version, positions } = log.state;
  const turnBefore = positions.get(originKey)?.turn ?? 0;
  const refusal = await log.sendEach(
    messages.map((message, at) => {
      const { sequence, seconds, nanoseconds } = message;
      return {
        kind: "copy",
        originKey,
        version,
        keepsStamp: keepsStamps,
        isOnlyCopy,
        position: { turn: turnBefore + at + 1, originCreatedMs, sequence, seconds, nanoseconds },
        readings: at === 0 ? readings : undefined,
        message,
      };
    }),
  );
  // A mirror needs no ceiling, since its origin gives out the sequences.
  const unraised =
    keepsStamps && log.state.config.mirror === undefined ? await log.raiseCeiling() : undefined;
  return refusal ?? unraised;
}
