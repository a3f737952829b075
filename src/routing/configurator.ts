import {
  type AccountOptions,
  type ImportOptions,
  type MappingOptions,
  NO_CLIENT_LIMITS,
  NO_JETSTREAM_LIMITS,
  importTransformOf,
} from "../config/account-options.js";
import { exportFor } from "../config/sharing-rules.js";
import type { Platform } from "../platform/platform.js";
import { ANY_TAIL, subjectMatches } from "../subject/syntax.js";
import type { Account, Accounts } from "./account.js";
import { Mappings } from "./mappings.js";
import type { Message } from "./message.js";
import { Border, type Crossing } from "./router.js";
import { Replies, sendRequest } from "./sharing/replies.js";

export interface AccountsOptions {
  readonly accounts: readonly AccountOptions[];
  /** Of the global account. */
  readonly mappings: readonly MappingOptions[];
  readonly systemAccount: string;
  readonly jetstreamDomain: string | undefined;
  readonly clusterName: string | undefined;
  readonly defaultDomains?: ReadonlyMap<string, string> | undefined;
}

/** Makes the accounts what the options say, at the start and at each reload. */
export class Configurator {
  /** By the names of the importer and the exporter. */
  #replies = new Map<string, Replies>();
  readonly #platform: Pick<Platform, "clock" | "random" | "budget">;
  readonly #accounts: Accounts;

  constructor(platform: Pick<Platform, "clock" | "random" | "budget">, accounts: Accounts) {
    this.#platform = platform;
    this.#accounts = accounts;
  }

  /** The options must have passed `sharingProblems`. An account that they no longer list keeps its data. */
  configure(options: AccountsOptions): void {
    const accounts = this.#accounts;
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
    const crossings = this.#connect(options.accounts);

    for (const account of accounts.all()) {
      const { router } = account;
      const written = [
        ...(listed.get(account)?.mappings ?? []),
        ...mappingsInto(options.defaultDomains?.get(account.name)),
      ];
      const maps = written.length > 0 || domain !== undefined;
      const mappings = maps
        ? new Mappings(written, { clusterName, domain, random: this.#platform.random })
        : undefined;
      const exits = crossings.filter(({ from }) => from === router);
      const entrances = crossings.filter(({ to }) => to === router);
      const isClosed = !mappings && exits.length + entrances.length === 0;
      router.border = isClosed ? undefined : new Border(mappings, exits, entrances);
    }
    // Only now, since what these set off may cross any border.
    for (const account of accounts.all()) settle(account, listed.get(account), operators.includes(account));
  }

  /** Turns the accounts' imports into crossings. Requests under way outlast a change that keeps their import. */
  #connect(options: readonly AccountOptions[]): Crossing[] {
    const earlier = this.#replies;
    this.#replies = new Map();
    const crossings = options.flatMap(({ name, imports = [] }) =>
      imports.flatMap((wanted) => this.#crossing(options, this.#accounts.get(name), wanted, earlier) ?? []),
    );
    for (const [key, replies] of earlier) if (!this.#replies.has(key)) replies.close();
    for (const { name, imports = [] } of options) {
      for (const exporter of new Set(imports.map(({ account }) => account))) {
        const services = imports.filter(({ kind, account }) => kind === "service" && account === exporter);
        const filters = services.map((wanted) => importTransformOf(wanted).destinationFilter);
        const isImported = (subject: string): boolean =>
          filters.some((each) => subjectMatches(each, subject));
        earlier.get(keyOf(name, exporter))?.keepOnly(isImported);
      }
    }
    return crossings;
  }

  #crossing(
    options: readonly AccountOptions[],
    importer: Account,
    wanted: ImportOptions,
    earlier: ReadonlyMap<string, Replies>,
  ): Crossing | undefined {
    const terms = exportFor(options, importer.name, wanted);
    if (!terms) return undefined;
    const exporter = this.#accounts.get(wanted.account);
    const { kind } = wanted;
    const [from, to] = kind === "stream" ? [exporter, importer] : [importer, exporter];
    const way = {
      kind,
      from: from.router,
      to: to.router,
      toAccount: to.name,
      transform: importTransformOf(wanted),
    };
    // It is for the account that is entered to allow a trace.
    if (kind === "stream") return { ...way, allowsTrace: wanted.allowsTrace };

    const key = keyOf(importer.name, exporter.name);
    const replies =
      this.#replies.get(key) ?? earlier.get(key) ?? new Replies(this.#platform, way.from, way.to);
    this.#replies.set(key, replies);
    const service = { replies, terms };
    const anonymous = JSON.stringify({ acc: importer.name });
    const describe = (message: Message): string =>
      (wanted.sharesIdentity ? this.#identify(importer, message) : undefined) ?? anonymous;
    return {
      ...way,
      allowsTrace: terms.allowsTrace,
      service: {
        describe,
        request: (message, route, rights) =>
          sendRequest(service, message, { json: describe(message), rights }, route),
      },
    };
  }

  #identify(importer: Account, { origin }: Message): string | undefined {
    const client = this.#accounts.clients.publisherOf(origin);
    if (!client) return undefined;
    const { account: acc, host, user, name, lang, version: ver, type } = client.profile();
    // One who came through an earlier import belongs to an account that has not agreed to this.
    if (acc !== importer.name) return undefined;
    const { id, startMs } = client.stats;
    const start = new Date(startMs).toISOString();
    return JSON.stringify({ start, host, id, acc, user, name, lang, ver, kind: "Client", client_type: type });
  }
}

/** Sends the requests and the puts of clients that name no domain to this one. */
function mappingsInto(domain = ""): MappingOptions[] {
  const mapping = (source: string, rest: string): MappingOptions => ({
    source,
    destinations: [{ subject: `$JS.${domain}.API.${rest}`, percent: 100, cluster: "" }],
  });
  return domain === "" ? [] : [mapping("$JS.API.>", ANY_TAIL), mapping("$KV.>", "$KV.>")];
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

function keyOf(importer: string, exporter: string): string {
  return `${importer} ${exporter}`;
}
