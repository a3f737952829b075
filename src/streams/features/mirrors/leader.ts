// Runs the mirrors and sources of the streams that this node leads, and supplies those of every node.
import { isDeepStrictEqual } from "node:util";
import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import type { Accounts } from "../../../routing/account.js";
import { Refusal } from "../../../support/refusal.js";
import type { StreamDefinition } from "../../definition.js";
import type { Directory } from "../../directory.js";
import type { Stream } from "../../leader/stream.js";
import { isHeld } from "../../machine/config.js";
import type { Consumer } from "../../machine/consumer/consumer.js";
import { STREAM_NOT_FOUND } from "../../machine/refusals.js";
import { type OriginConfig, originKeyOf, originsOf } from "./config.js";
import { accountOfOrigin } from "./external.js";
import { type FetcherHost, OriginFetcher, type OriginReport } from "./fetcher.js";
import { type Attend, FetchService } from "./origin.js";
import { unacknowledgedCopiesOf } from "./remote-takers.js";
import { RemoteOrigins } from "./remote/origins.js";
import { awaitsSuccessor, isAbandoned, takerOf } from "./sourcing-consumers.js";

/** What a fetch brings is held several times over, as it is read, labelled and logged. */
const FETCH_BUDGET_DIVISOR = 16;

interface MirrorsSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
}

export class Mirrors implements FetcherHost {
  readonly logger: Logger;
  readonly remotes: RemoteOrigins;
  readonly fetches: FetchService;
  readonly #setup: MirrorsSetup;
  /** By origin key, in the configuration's order. */
  readonly #fetchers = new Map<Stream, Map<string, OriginFetcher>>();
  /** By the name of the origin. */
  readonly #watchers = new Map<string, Set<() => void>>();
  /** The consumers that the server has made for takers, on the streams led here. */
  readonly #consumers = new Map<Consumer, Stream>();
  readonly #stopWatching: (() => void) | undefined;

  constructor(setup: MirrorsSetup, attend: Attend) {
    const { directory } = (this.#setup = setup);
    this.logger = setup.logger;
    this.remotes = new RemoteOrigins(setup);
    this.fetches = new FetchService(directory, attend);
    this.#stopWatching = directory.cluster?.watchLeaders((group) => {
      const definition = directory.definitionOf(group);
      if (definition !== undefined) this.#notify(definition.config.name);
    });
  }

  close(): void {
    this.#stopWatching?.();
    this.remotes.close();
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
    for (const consumer of unacknowledgedCopiesOf(stream)) this.#delete(stream, consumer);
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

  /**
   * The fetcher of a mirror that is storing its origin's latest messages. A client that has put a key through the mirror's
   * link has its ack before that sync ends, so a get waits for it.
   */
  storing(stream: Stream): OriginFetcher | undefined {
    if (stream.config.mirror?.external === undefined) return undefined;
    const [fetcher] = this.#fetchers.get(stream)?.values() ?? [];
    return fetcher?.isStoring === true ? fetcher : undefined;
  }

  /** One for each of the stream's origins, in the configuration's order. */
  reports(stream: Stream): OriginReport[] {
    return Array.from(this.#fetchers.get(stream)?.values() ?? [], (fetcher) => fetcher.report());
  }

  locate(
    taker: Pick<Stream, "account" | "config">,
    origin: OriginConfig,
  ): StreamDefinition | Refusal | undefined {
    const owner = accountOfOrigin(this.#setup.accounts, taker, origin);
    if (owner === undefined || owner instanceof Refusal) return owner;
    return this.#setup.directory.definitions(owner).get(origin.name) ?? STREAM_NOT_FOUND;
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
    if (stream.stopped || !isAbandoned(this.#setup.directory, stream, consumer.config)) return;
    if (!awaitsSuccessor(this.#setup.directory, stream, consumer.config, isAtStart))
      this.#delete(stream, consumer);
  }

  #delete(stream: Stream, consumer: Consumer): void {
    stream.consumers.delete(consumer).catch((error: unknown) => stream.log.group.quarantine(error));
  }
}
