import { Router } from "./router.js";

export const GLOBAL_ACCOUNT_NAME = "$G";

/** A space of subjects. Nothing published in one account is seen in another. */
export class Account {
  readonly name: string;
  readonly router = new Router();

  constructor(name: string) {
    this.name = name;
  }
}

export class Accounts {
  /** Where clients belong unless they are given another account. */
  readonly global = new Account(GLOBAL_ACCOUNT_NAME);
  readonly #byName = new Map([[this.global.name, this.global]]);

  /** The account of that name, created on first use: a stored stream may name one that no client has yet. */
  get(name: string): Account {
    let account = this.#byName.get(name);
    if (!account) this.#byName.set(name, (account = new Account(name)));
    return account;
  }

  all(): Account[] {
    return [...this.#byName.values()];
  }
}
