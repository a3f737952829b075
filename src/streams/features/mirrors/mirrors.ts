// Runs the mirrors and sources of the streams that this node leads, and supplies those of every node.
import { isDeepStrictEqual } from "node:util";
import type { StreamDefinition } from "../../../node/definition.js";
import type { Directory } from "../../../node/directory.js";
import type { Logger } from "../../../platform/logger.js";
import type { Platform } from "../../../platform/platform.js";
import type { Accounts } from "../../../routing/account.js";
import { isHeld } from "../../machine/config.js";
import { feedOf, type OriginConfig, originsOf } from "./origin-config.js";
import { Refusal } from "../../../support/refusal.js";
import type { Consumer, Stream } from "../../leader/stream.js";
import { STREAM_NOT_FOUND } from "../../api/errors.js";
import { accountOfOrigin } from "./external.js";
import { Feed, type FeedContext } from "./feed.js";
import { awaitsSuccessor, isAbandoned, takerOf } from "./sourcing-consumers.js";
import { Supplier, type SupplierOptions } from "./supplier.js";

export interface MirrorsOptions extends Pick<SupplierOptions, "attend"> {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
}

export class Mirrors implements FeedContext {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly supplier: Supplier;
  readonly #accounts: Accounts;
  readonly #directory: Directory;
  /** By feed, in the configuration's order. */
  readonly #feeds = new Map<Stream, Map<string, { origin: OriginConfig; feed: Feed }>>();
  /** By the name of the origin. */
  readonly #watchers = new Map<string, Set<() => void>>();
  /** Those that the server has made on the streams led here. */
  readonly #consumers = new Map<Consumer, Stream>();
  readonly #stopWatching: (() => void) | undefined;

  constructor({ platform, logger, accounts, directory, attend }: MirrorsOptions) {
    this.platform = platform;
    this.logger = logger;
    this.supplier = new Supplier({ clock: platform.clock, directory, attend });
    this.#accounts = accounts;
    this.#directory = directory;
    directory.originOf = (mirror) => {
      const origin = mirror.config.mirror && this.locate(mirror, mirror.config.mirror);
      return origin instanceof Refusal ? undefined : origin;
    };
    this.#stopWatching = directory.cluster?.watchLeaders((group) => {
      const definition = directory.definitionOf(group);
      if (definition !== undefined) this.#ring(definition.config.name);
    });
  }

  close(): void {
    this.#stopWatching?.();
  }

  /** This node has begun to lead the stream, or its configuration has changed. */
  configure(stream: Stream): void {
    const before = this.#feeds.get(stream);
    const after = new Map<string, { origin: OriginConfig; feed: Feed }>();
    for (const origin of isHeld(stream.config) ? [] : originsOf(stream.config)) {
      const name = feedOf(origin);
      const known = before?.get(name);
      const isKept = known !== undefined && isDeepStrictEqual(known.origin, origin);
      if (isKept) before?.delete(name);
      after.set(name, isKept ? known : { origin, feed: new Feed(this, stream, origin) });
    }
    for (const { feed } of before?.values() ?? []) feed.stop();
    if (after.size > 0) this.#feeds.set(stream, after);
    else this.#feeds.delete(stream);
    this.#ring(stream.config.name);
  }

  stop(stream: Stream): void {
    for (const { feed } of this.#feeds.get(stream)?.values() ?? []) feed.stop();
    this.#feeds.delete(stream);
    for (const consumer of stream.consumers.values()) this.onConsumerDeleted(consumer);
  }

  onDefinition({ id, config }: StreamDefinition): void {
    this.#ring(config.name);
    for (const [consumer, stream] of this.#consumers)
      if (takerOf(stream, consumer.config) === id) this.#deleteIfAbandoned(stream, consumer, false);
  }

  onConsumerPut(stream: Stream, consumer: Consumer): void {
    if (takerOf(stream, consumer.config) === undefined) return;
    this.#consumers.set(consumer, stream);
    this.#deleteIfAbandoned(stream, consumer, true);
  }

  onConsumerDeleted(consumer: Consumer): void {
    this.#consumers.delete(consumer);
  }

  /** The `mirror` or the `sources` of the stream's info. */
  view(stream: Stream): { mirror?: object; sources?: object[] } {
    const feeds = this.#feeds.get(stream);
    if (feeds === undefined) return {};
    const views = Array.from(feeds.values(), ({ feed }) => feed.view());
    return stream.config.mirror === undefined ? { sources: views } : { mirror: views[0] };
  }

  locate(taker: Pick<Stream, "account" | "config">, origin: OriginConfig): StreamDefinition | Refusal {
    const owner = accountOfOrigin(this.#accounts, taker, origin);
    if (owner instanceof Refusal) return owner;
    return this.#directory.definitions(owner).get(origin.name) ?? STREAM_NOT_FOUND;
  }

  watch(name: string, callback: () => void): () => void {
    const watchers = this.#watchers.get(name) ?? new Set();
    this.#watchers.set(name, watchers.add(callback));
    return () => {
      if (watchers.delete(callback) && watchers.size === 0) this.#watchers.delete(name);
    };
  }

  #ring(name: string): void {
    for (const watcher of this.#watchers.get(name) ?? []) watcher();
  }

  /** The origin's leader sees to it, since the taker may be gone. If it fails, the next leader does. */
  #deleteIfAbandoned(stream: Stream, consumer: Consumer, isAtStart: boolean): void {
    this.platform.clock.defer(() => {
      if (stream.stopped || !isAbandoned(this.#directory, stream, consumer.config)) return;
      if (!awaitsSuccessor(this.#directory, stream, consumer.config, isAtStart))
        void stream.deleteConsumer(consumer);
    });
  }
}
