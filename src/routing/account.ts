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
import { Watchers } from "../support/watchers.js";
import type { Message, Subscription } from "./message.js";
import { ClientTable } from "./clients.js";
import { Router } from "./router.js";
import type { Tracer } from "./tracing.js";

export { GLOBAL_ACCOUNT_NAME };

/** `answered` is a refusal that the screen has told the publisher of itself. */
export type Screening = "passed" | "answered" | "forbidden";

/** Judges what restricted users exchange with a service of the server's, whose payloads name subjects of their own. */
export interface Screen {
  readonly prefix: string;
  /** Whether it is a request to this very service, which a namesake across a leaf link must not get too. */
  serves(subject: string): boolean;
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
  readonly connections = new ConnectionLimit(this.router);
  screen: Screen | undefined = undefined;
  settings: AccountSettings;
  readonly #watchers = new Watchers();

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
    this.connections.setLimit(settings.limits.connectionsMax);
    this.#watchers.notify();
  }

  /** Calls back after each `configure`, until the result is called. */
  watchSettings(watcher: () => void): () => void {
    return this.#watchers.add(watcher);
  }
}

export class Accounts {
  /** Where clients belong unless they are given another account. */
  readonly global = new Account(GLOBAL_ACCOUNT_NAME);
  /** Who is connected to any of them. */
  readonly clients: ClientTable;
  /** JetStream's. It is set before any account is served. */
  domain: string | undefined = undefined;
  tracer: Tracer | undefined = undefined;
  readonly #byName = new Map([[this.global.name, this.global]]);
  readonly #watchers = new Watchers<[Account]>();

  constructor(clients = new ClientTable()) {
    this.clients = clients;
  }

  /** The account of that name, created on first use: a stored stream may name one that no client has yet. */
  get(name: string): Account {
    return this.#byName.get(name) ?? this.#create(name);
  }

  all(): Account[] {
    return [...this.#byName.values()];
  }

  /** Calls back for each account there is, and then for each that is created, until the result is called. */
  watch(watcher: (account: Account) => void): () => void {
    const stop = this.#watchers.add(watcher);
    for (const account of this.all()) watcher(account);
    return stop;
  }

  #create(name: string): Account {
    const account = new Account(name);
    this.#byName.set(name, account);
    this.#watchers.notify(account);
    return account;
  }
}

/** Clients may not publish to it. */
const SUBJECT = "_GR_.connections";
const QUEUE = "seats";

interface Slot extends Subscription {
  evict(): void;
}

/**
 * An account's connections, against its limit. While there is a limit, each is a member of a queue group that
 * takes nothing, because nodes already tell each other the size of those.
 */
class ConnectionLimit {
  /** Oldest first. */
  readonly #taken = new Set<Slot>();
  #limit = Infinity;
  readonly #router: Router;

  constructor(router: Router) {
    this.#router = router;
  }

  /** Gives the way to leave, or undefined if the account is full. `evict` is called if a lower limit leaves no room. */
  take(evict: () => void): (() => void) | undefined {
    if (this.#limit < Infinity && this.#taken.size + this.#elsewhere() >= this.#limit) return undefined;
    const slot = {
      subject: SUBJECT,
      queue: QUEUE,
      endpoint: undefined,
      shared: true,
      deliver: decline,
      evict,
    };
    this.#taken.add(slot);
    if (this.#limit < Infinity) this.#router.subscribe(slot);
    return () => this.#leave(slot);
  }

  /** Evicts the newest, and only those that this node alone has too many of: the others reload for themselves. */
  setLimit(limit: number): void {
    if (limit === this.#limit) return;
    this.#limit = limit;
    for (const slot of [...this.#taken].slice(limit)) {
      this.#leave(slot);
      slot.evict();
    }
    for (const slot of this.#taken) {
      if (limit < Infinity) this.#router.subscribe(slot);
      else this.#router.unsubscribe(slot);
    }
  }

  #leave(slot: Slot): void {
    if (this.#taken.delete(slot)) this.#router.unsubscribe(slot);
  }

  #elsewhere(): number {
    const nodes = this.#router.remoteMembers(SUBJECT, QUEUE);
    return nodes.reduce((sum, { shared, weight }) => sum + (shared ? weight : 0), 0);
  }
}

function decline(): boolean {
  return false;
}
