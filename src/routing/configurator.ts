import {
  type AccountOptions,
  type MappingOptions,
  NO_CLIENT_LIMITS,
  NO_JETSTREAM_LIMITS,
} from "../config/account-options.js";
import type { Platform } from "../platform/platform.js";
import { ANY_TAIL } from "../subject/syntax.js";
import type { Account, Accounts } from "./account.js";
import { Mappings } from "./mappings.js";
import { Border } from "./sharing/border.js";
import { Sharing } from "./sharing/sharing.js";

export interface AccountsOptions {
  readonly accounts: readonly AccountOptions[];
  /** Of the global account. */
  readonly mappings: readonly MappingOptions[];
  readonly systemAccount: string;
  readonly jetstreamDomain: string | undefined;
  readonly clusterName: string | undefined;
}

/** Makes the accounts what the options say, at the start and at each reload. */
export class Configurator {
  readonly #sharing: Sharing;

  constructor(
    private readonly platform: Pick<Platform, "clock" | "random">,
    private readonly accounts: Accounts,
  ) {
    this.#sharing = new Sharing(platform, accounts);
  }

  /** The options must have passed `sharingProblems`. An account that they no longer list keeps its data. */
  configure(options: AccountsOptions): void {
    const { accounts, platform } = this;
    const { jetstreamDomain: domain, clusterName = "" } = options;
    accounts.domain = domain;
    const listed = new Map(options.accounts.map((each) => [accounts.get(each.name), each]));
    listed.set(accounts.global, {
      name: accounts.global.name,
      jetstream: NO_JETSTREAM_LIMITS,
      mappings: options.mappings,
    });
    const operators = [accounts.get(options.systemAccount)];
    if (options.accounts.length === 0) operators.push(accounts.global);
    const crossings = this.#sharing.connect(options.accounts);

    for (const account of accounts.all()) {
      const { router } = account;
      const written = listed.get(account)?.mappings ?? [];
      const maps = written.length > 0 || domain !== undefined;
      const mappings = maps
        ? new Mappings(written, { clusterName, domain, random: platform.random })
        : undefined;
      const exits = crossings.filter(({ from }) => from === router);
      const entrances = crossings.filter(({ to }) => to === router);
      const isClosed = !mappings && exits.length + entrances.length === 0;
      router.border = isClosed ? undefined : new Border(mappings, exits, entrances);
    }
    // Only now, since what these set off may cross any border.
    for (const account of accounts.all()) settle(account, listed.get(account), operators.includes(account));
  }
}

function settle(account: Account, options: AccountOptions | undefined, isOperator: boolean): void {
  account.configure({
    jetstream: options?.jetstream,
    limits: options?.limits ?? NO_CLIENT_LIMITS,
    trace: options?.trace,
    isOperator,
  });
  account.router.tellWatchers(ANY_TAIL);
}
