// What a node keeps for all of its streams' origins in other clusters: their memory, and the consumers left to delete.
import type { Logger } from "../../../../platform/logger.js";
import type { Platform } from "../../../../platform/platform.js";
import { NodeRecords } from "../../../../node/node-records.js";
import type { Accounts } from "../../../../routing/account.js";
import { describeBug } from "../../../../support/errors.js";
import { Refusal, UNAVAILABLE } from "../../../../support/refusal.js";
import type { Directory } from "../../../directory.js";
import type { Stream } from "../../../leader/stream.js";
import { type MirroringConfig, type OriginConfig, originKeyOf, ORIGINS_MAX, originsOf } from "../config.js";
import { RemoteApi, Unreachable } from "./api.js";
import { remoteConsumerName, type RemoteTaker } from "./consumer.js";
import type { FeedMemory } from "./feed.js";
import { RemoteSupplier, type SupplierListener } from "./supplier.js";

/** A message is held several times over, as it waits, is labelled and is logged. */
const FEED_BUDGET_DIVISOR = 16;
const DELETE_RETRY_MS = 5000;

interface RemoteOriginsSetup {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
}

export class RemoteOrigins {
  readonly #setup: RemoteOriginsSetup;
  readonly #memory: FeedMemory;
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
    return new RemoteSupplier({ ...listener, router, log: stream.log, memory: this.#memory, taker, origin });
  }

  /** If the stream no longer has this origin, deletes its consumer there, now or when a link allows. */
  deleteIfAbandoned(stream: Stream, origin: OriginConfig, isMirror: boolean): void {
    const taker = this.#takerOf(stream, isMirror);
    const { platform, accounts, directory, logger } = this.#setup;
    const { id, version } = stream;
    const key = originKeyOf(origin);
    const isWanted = (): boolean => {
      const definition = directory.definitions(taker.account).get(taker.name);
      if (definition === undefined) return false;
      // A catalog that is behind the stream cannot say.
      if (definition.id === id && definition.version < version) return true;
      const { config } = definition;
      return (config.mirror !== undefined) === isMirror && this.#keysOf(config).has(key);
    };
    const name = remoteConsumerName(taker, origin);
    if (this.#isClosed || this.#deletions.has(name) || isWanted()) return;
    const call = { operation: `CONSUMER.DELETE.${origin.name}.${name}` };
    const api = new RemoteApi({
      router: accounts.get(stream.account).router,
      clock: platform.clock,
      random: platform.random,
      prefix: origin.external?.api ?? "",
      isMirror: taker.isMirror,
      probe: call,
      onUnanswered: () => {},
    });
    for (const [oldest, each] of this.#deletions) {
      if (this.#deletions.size < ORIGINS_MAX) break;
      this.#deletions.delete(oldest);
      each.close();
    }
    this.#deletions.set(name, api);
    const run = async (): Promise<void> => {
      while (!api.isClosed && !isWanted()) {
        const answer = api.begin() ? await api.repeat(call, isWanted) : undefined;
        const isTemporary =
          answer instanceof Unreachable || (answer instanceof Refusal && answer.code === UNAVAILABLE.code);
        if (answer !== undefined && !isTemporary) return;
        await api.until(() => false, answer === undefined ? Infinity : DELETE_RETRY_MS);
      }
    };
    void run()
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

  /** A stream that stops asks this for each of its origins, and there may be thousands. */
  #keysOf(config: MirroringConfig): ReadonlySet<string> {
    const keys = this.#originKeys.get(config) ?? new Set(originsOf(config).map(originKeyOf));
    this.#originKeys.set(config, keys);
    return keys;
  }

  #takerOf({ account, config, log }: Stream, isMirror: boolean): RemoteTaker {
    const { accounts, directory } = this.#setup;
    const { domain } = accounts;
    const site =
      domain ??
      directory.cluster?.mesh.clusterName ??
      new NodeRecords(log.setup.store.store).get("owner")?.storeId ??
      "";
    return { account, name: config.name, isMirror, domain, site };
  }
}
