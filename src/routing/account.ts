import type { Message } from "./message.js";
import { Roster } from "./roster.js";
import type { Rights } from "../auth/rights.js";
import { GLOBAL_ACCOUNT_NAME } from "../config/access.js";
import { Router } from "./router.js";

export { GLOBAL_ACCOUNT_NAME };

/** `answered` is a refusal that the screen has told the publisher of itself. */
export type Screening = "passed" | "answered" | "forbidden";

/** Judges what restricted users publish to a service of the server's, whose payloads name subjects of their own. */
export interface Screen {
  readonly prefix: string;
  judge(message: Message, rights: Rights): Screening;
}

/** A space of subjects. Nothing published in one account is seen in another. */
export class Account {
  readonly name: string;
  readonly router = new Router();
  screen: Screen | undefined = undefined;

  constructor(name: string) {
    this.name = name;
  }
}

export class Accounts {
  /** Where clients belong unless they are given another account. */
  readonly global = new Account(GLOBAL_ACCOUNT_NAME);
  /** Who is connected to any of them. */
  readonly roster = new Roster();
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
