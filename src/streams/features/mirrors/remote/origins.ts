// What a node keeps for all of its streams' origins in other clusters: their memory, and the consumers left to delete.
import { NodeRecords } from "../../../../node/node-records.js";
import type { Logger } from "../../../../platform/logger.js";
import type { Platform } from "../../../../platform/platform.js";
import type { Accounts } from "../../../../routing/account.js";
import { describeBug } from "../../../../support/errors.js";
import { Refusal, UNAVAILABLE } from "../../../../support/refusal.js";
import type { Directory } from "../../../directory.js";
import type { Stream } from "../../../leader/stream.js";
import { type MirroringConfig, type OriginConfig, originKeyOf, ORIGINS_MAX, originsOf } from "../config.js";
import { type ApiCall, RemoteApi, Unreachable } from "./api.js";
import { remoteConsumerName, type RemoteTaker } from "./consumer.js";
import type { FeedMemory } from "./feed.js";
import { RemoteSupplier, type SupplierListener } from "./supplier.js";

/** A message is held several times over, as it waits, is labelled and is logged. */
const FEED_BUDGET_DIVISOR = 16;
const DELETE_RETRY_MS = 5000;
const SUCCESSOR_POLL_MS = 250;
const SUCCESSOR_WAIT_MS = 30_000;

interface RemoteOriginsSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
}

/** The consumer that a stream may have on an origin which it no longer copies. */
interface AbandonedConsumer {
  readonly taker: RemoteTaker;
  readonly takerId: number;
  readonly takerVersion: number;
  readonly origin: OriginConfig;
  /** The request that deletes it. */
  readonly call: ApiCall;
}

export class RemoteOrigins {
  readonly #setup: RemoteOriginsSetup;
  readonly #memory: FeedMemory;
  /** By the consumer's name. */
  readonly #suppliers = new Map<string, RemoteSupplier>();
  /** By the consumer's name, oldest first. Past `ORIGINS_MAX`, the oldest is left to its origin's operator. */
  readonly #deletions = new Map<string, RemoteApi>();
  readonly #originKeys = new WeakMap<MirroringConfig, ReadonlySet<string>>();
  #isClosed = false;

  constructor(setup: RemoteOriginsSetup) {
    const { budget } = setup.platform;
    this.#setup = setup;
    this.#memory = {
      allocation: budget.allocation("transfers"),
      bytesMax: budget.share(FEED_BUDGET_DIVISOR),
    };
  }

  supply(stream: Stream, origin: OriginConfig, listener: SupplierListener): RemoteSupplier {
    const { router } = this.#setup.accounts.get(stream.account);
    const taker = this.#takerOf(stream, stream.config.mirror !== undefined);
    const name = remoteConsumerName(taker, origin);
    const onStop = (): void => {
      if (this.#suppliers.get(name) === supplier) this.#suppliers.delete(name);
    };
    const memory = this.#memory;
    const supplier = new RemoteSupplier({
      ...listener,
      router,
      log: stream.log,
      memory,
      taker,
      origin,
      onStop,
    });
    this.#suppliers.set(name, supplier);
    return supplier;
  }

  /** If the stream no longer has this origin, deletes its consumer there, now or when a link allows. */
  deleteIfAbandoned(stream: Stream, origin: OriginConfig, isMirror: boolean): void {
    const { platform, accounts, logger } = this.#setup;
    const taker = this.#takerOf(stream, isMirror);
    const name = remoteConsumerName(taker, origin);
    const call = { operation: `CONSUMER.DELETE.${origin.name}.${name}` };
    const abandoned = { taker, origin, call, takerId: stream.id, takerVersion: stream.version };
    if (this.#isClosed || this.#deletions.has(name) || this.#isWanted(abandoned)) return;
    const prefix = origin.external?.api ?? "";
    const api = new RemoteApi({
      router: accounts.get(stream.account).router,
      clock: platform.clock,
      random: platform.random,
      prefix,
      isMirror,
      probe: call,
      onUnanswered: () => {},
    });
    if (!api.begin())
      logger.warn(
        `Stream '${taker.account} > ${taker.name}' no longer copies '${origin.name}' at ${prefix}, which cannot be ` +
          `reached. If this server stops before it can, and that stream has a consumer ${name}, delete it yourself`,
      );
    for (const [oldest, each] of this.#deletions) {
      if (this.#deletions.size < ORIGINS_MAX) break;
      this.#deletions.delete(oldest);
      each.close();
    }
    this.#deletions.set(name, api);
    void this.#delete(api, abandoned)
      .catch((error: unknown) => logger.error(`Deleting the consumer ${name} failed: ${describeBug(error)}`))
      .finally(() => {
        api.close();
        if (this.#deletions.get(name) === api) this.#deletions.delete(name);
      });
  }

  close(): void {
    this.#isClosed = true;
    for (const api of this.#deletions.values()) api.close();
  }

  async #delete(api: RemoteApi, abandoned: AbandonedConsumer): Promise<void> {
    const isWanted = (): boolean => this.#isWanted(abandoned);
    while (!api.isClosed && !isWanted()) {
      if (!api.begin()) {
        await api.pause();
        continue;
      }
      await this.#awaitSuccessors(api, abandoned);
      const answer = await api.repeat(abandoned.call, isWanted);
      const isTransient =
        answer instanceof Unreachable || (answer instanceof Refusal && answer.code === UNAVAILABLE.code);
      if (!isTransient) return;
      await api.pause(DELETE_RETRY_MS);
    }
  }

  /**
   * A source whose filter has changed has a new consumer. Until that is made, the old one is all that keeps an interest
   * stream's messages for it. If another node leads the taker there is no telling when that is, so it is given time.
   */
  async #awaitSuccessors(api: RemoteApi, { taker, origin }: AbandonedConsumer): Promise<void> {
    const { directory, platform } = this.#setup;
    const config: MirroringConfig = directory.definitions(taker.account).get(taker.name)?.config ?? {};
    const successors = originsOf(config)
      .filter(({ name, external }) => name === origin.name && external?.api === origin.external?.api)
      .map((each) => remoteConsumerName({ ...taker, isMirror: config.mirror !== undefined }, each));
    const deadlineMs = platform.clock.monotonicMs() + SUCCESSOR_WAIT_MS;
    const isServed = (name: string): boolean =>
      this.#suppliers.get(name)?.isAnswered ?? platform.clock.monotonicMs() >= deadlineMs;
    while (!api.isInterrupted && !successors.every(isServed)) await api.pause(SUCCESSOR_POLL_MS);
  }

  #isWanted({ taker, takerId, takerVersion, origin }: AbandonedConsumer): boolean {
    const definition = this.#setup.directory.definitions(taker.account).get(taker.name);
    if (definition === undefined) return false;
    // A catalog that is behind the stream cannot say.
    if (definition.id === takerId && definition.version < takerVersion) return true;
    const { config } = definition;
    return (config.mirror !== undefined) === taker.isMirror && this.#keysOf(config).has(originKeyOf(origin));
  }

  /** A stream that stops asks this for each of its origins, and there may be thousands. */
  #keysOf(config: MirroringConfig): ReadonlySet<string> {
    const keys = this.#originKeys.get(config) ?? new Set(originsOf(config).map(originKeyOf));
    this.#originKeys.set(config, keys);
    return keys;
  }

  #takerOf({ account, config, log }: Stream, isMirror: boolean): RemoteTaker {
    const { accounts, directory } = this.#setup;
    const siteId =
      directory.cluster?.mesh.profile.clusterId ??
      new NodeRecords(log.setup.store.store).get("owner")?.storeId ??
      "";
    return { account, name: config.name, isMirror, domain: accounts.domain, siteId };
  }
}
