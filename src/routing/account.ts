import type { Permissions } from "../auth/permissions.js";
import type { Rights } from "../auth/rights.js";
import { GLOBAL_ACCOUNT_NAME } from "../config/access.js";
import {
  type ClientLimits,
  type JetStreamLimits,
  NO_CLIENT_LIMITS,
  NO_JETSTREAM_LIMITS,
  type TraceOptions,
} from "../config/account-options.js";
import type { Message } from "./message.js";
import { Roster } from "./roster.js";
import { Router } from "./router.js";
import { Seats } from "./seats.js";
import type { Tracer } from "./tracing.js";

export { GLOBAL_ACCOUNT_NAME };

/** `answered` is a refusal that the screen has told the publisher of itself. */
export type Screening = "passed" | "answered" | "forbidden";

/** Judges what restricted users exchange with a service of the server's, whose payloads name subjects of their own. */
export interface Screen {
  readonly prefix: string;
  judge(message: Message, rights: Rights): Screening;
  /** By a message's reply subject. Undefined for one that is not the service's delivery. */
  judgeDelivery(reply: string, permissions: Permissions): "shown" | "withheld" | undefined;
}

export interface AccountSettings {
  /** Undefined for an account without JetStream. */
  readonly jetstream: JetStreamLimits | undefined;
  readonly limits: ClientLimits;
  readonly trace: TraceOptions | undefined;
  /** Its clients may manage the cluster: the system account's, and everyone where there are no accounts. */
  readonly isOperator: boolean;
}

/** A space of subjects. What is published in one account is seen in another only through an import. */
export class Account {
  readonly name: string;
  readonly router = new Router();
  readonly seats = new Seats(this.router);
  screen: Screen | undefined = undefined;
  settings: AccountSettings;
  readonly #watchers = new Set<() => void>();

  constructor(name: string) {
    this.name = name;
    const isOperator = name === GLOBAL_ACCOUNT_NAME;
    this.settings = {
      jetstream: NO_JETSTREAM_LIMITS,
      limits: NO_CLIENT_LIMITS,
      trace: undefined,
      isOperator,
    };
  }

  configure(settings: AccountSettings): void {
    this.settings = settings;
    this.seats.setLimit(settings.limits.connectionsMax);
    for (const watcher of this.#watchers) watcher();
  }

  /** Calls back after each `configure`, until the result is called. */
  watchSettings(watcher: () => void): () => void {
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }
}

export class Accounts {
  /** Where clients belong unless they are given another account. */
  readonly global = new Account(GLOBAL_ACCOUNT_NAME);
  /** Who is connected to any of them. */
  readonly roster = new Roster();
  /** JetStream's. It is set before any account is served. */
  domain: string | undefined = undefined;
  tracer: Tracer | undefined = undefined;
  readonly #byName = new Map([[this.global.name, this.global]]);
  readonly #watchers = new Set<(account: Account) => void>();

  /** The account of that name, created on first use: a stored stream may name one that no client has yet. */
  get(name: string): Account {
    return this.#byName.get(name) ?? this.#create(name);
  }

  all(): Account[] {
    return [...this.#byName.values()];
  }

  /** Calls back for each account there is, and then for each that is created, until the result is called. */
  watch(watcher: (account: Account) => void): () => void {
    this.#watchers.add(watcher);
    for (const account of this.all()) watcher(account);
    return () => void this.#watchers.delete(watcher);
  }

  #create(name: string): Account {
    const account = new Account(name);
    this.#byName.set(name, account);
    for (const watcher of this.#watchers) watcher(account);
    return account;
  }
}
