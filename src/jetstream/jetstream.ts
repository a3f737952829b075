import type { Directory } from "../cluster/directory.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { Account, Accounts } from "../routing/account.js";
import type { Stream } from "../stream/stream.js";
import { Advisories } from "./advisories.js";
import { AccountApi } from "./api/account-api.js";
import type { ConsumerActivity } from "./api/endpoint.js";
import { RequestQueue } from "./api/request-queue.js";
import { StreamClaims } from "./api/stream-claims.js";
import { StreamService } from "./stream-service.js";

export interface JetStreamOptions {
  readonly platform: Platform;
  readonly logger: Logger;
  readonly accounts: Accounts;
  readonly directory: Directory;
  /** Shown as the leader of each stream, and in audit advisories. */
  readonly serverName?: string;
}

interface ServedAccount {
  readonly api: AccountApi;
  readonly advisories: Advisories;
}

const INACTIVE: ConsumerActivity = { waitingPulls: 0, pushBound: false };

/**
 * Serves the directory to clients: the API of each account, and the traffic of each stream. A server with
 * JetStream off needs nothing in its place, since clients learn that from `$JS.API` having no responders.
 */
export class JetStream {
  readonly #options: JetStreamOptions;
  readonly #claims: StreamClaims;
  readonly #requests = new RequestQueue();
  readonly #accounts = new Map<Account, ServedAccount>();
  readonly #services = new Map<Stream, StreamService>();

  constructor(options: JetStreamOptions) {
    const { accounts, directory } = options;
    this.#options = options;
    this.#claims = new StreamClaims(directory);
    directory.listener = {
      onStreamStarted: (stream) => this.#start(stream),
      onStreamStopped: (stream, cause) => this.#stop(stream, cause),
    };
    for (const account of accounts.all()) {
      this.#serve(account);
      for (const stream of directory.streams(account.name).values()) this.#start(stream);
    }
  }

  close(): void {
    this.#options.directory.listener = undefined;
    this.#requests.close();
    for (const { api } of this.#accounts.values()) api.close();
    for (const stream of this.#services.keys()) this.#stop(stream, "shutdown");
  }

  #serve(account: Account): ServedAccount {
    const known = this.#accounts.get(account);
    if (known) return known;
    const { platform, logger, directory, serverName = "holdfast" } = this.#options;
    const { router } = account;
    const advisories = new Advisories({ platform, router });
    const api = new AccountApi(
      {
        platform,
        serverName,
        account: account.name,
        router,
        advisories,
        directory,
        claims: this.#claims,
        statistics: { total: 0, errors: 0 },
        activity: (stream, consumer) => this.#services.get(stream)?.activity(consumer) ?? INACTIVE,
      },
      this.#requests,
      logger,
    );
    const served = { api, advisories };
    this.#accounts.set(account, served);
    return served;
  }

  #start(stream: Stream): void {
    const { platform, logger, accounts } = this.#options;
    const account = accounts.get(stream.account);
    const { advisories } = this.#serve(account);
    this.#claims.add(stream);
    this.#services.set(
      stream,
      new StreamService({ platform, logger, router: account.router, advisories, stream }),
    );
  }

  #stop(stream: Stream, cause: "deleted" | "shutdown"): void {
    this.#claims.remove(stream);
    this.#services.get(stream)?.stop(cause);
    this.#services.delete(stream);
  }
}
