import { type AccountOptions, type ImportOptions, transformOf } from "../../config/account-options.js";
import { exportFor } from "../../config/sharing-rules.js";
import type { Platform } from "../../platform/platform.js";
import { subjectMatches } from "../../subject/syntax.js";
import type { Account, Accounts } from "../account.js";
import type { Message } from "../message.js";
import type { Crossing } from "./border.js";
import { Replies } from "./replies.js";
import { sendRequest } from "./requests.js";

/** Turns the accounts' imports into crossings. Requests under way outlast a change that keeps their import. */
export class Sharing {
  /** By the names of the importer and the exporter. */
  #replies = new Map<string, Replies>();

  constructor(
    private readonly platform: Pick<Platform, "clock" | "random">,
    private readonly accounts: Accounts,
  ) {}

  connect(options: readonly AccountOptions[]): Crossing[] {
    const earlier = this.#replies;
    this.#replies = new Map();
    const crossings = options.flatMap(({ name, imports = [] }) =>
      imports.flatMap((wanted) => this.#crossing(options, this.accounts.get(name), wanted, earlier) ?? []),
    );
    for (const [key, replies] of earlier) if (!this.#replies.has(key)) replies.close();
    for (const { name, imports = [] } of options) {
      for (const exporter of new Set(imports.map(({ account }) => account))) {
        const services = imports.filter(({ kind, account }) => kind === "service" && account === exporter);
        const filters = services.map((wanted) => transformOf(wanted).destinationFilter);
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
    const exporter = this.accounts.get(wanted.account);
    const { kind } = wanted;
    const [from, to] = kind === "stream" ? [exporter, importer] : [importer, exporter];
    const way = {
      kind,
      from: from.router,
      to: to.router,
      toAccount: to.name,
      transform: transformOf(wanted),
    };
    // It is for the account that is entered to allow a trace.
    if (kind === "stream") return { ...way, allowsTrace: wanted.allowsTrace };

    const key = keyOf(importer.name, exporter.name);
    const replies =
      this.#replies.get(key) ?? earlier.get(key) ?? new Replies(this.platform, way.from, way.to);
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
    const visitor = this.accounts.roster.publisherOf(origin);
    if (!visitor) return undefined;
    const { account: acc, host, user, name, lang, version: ver, type } = visitor.profile();
    // One who came through an earlier import belongs to an account that has not agreed to this.
    if (acc !== importer.name) return undefined;
    const { id, startMs } = visitor.visit;
    const start = new Date(startMs).toISOString();
    return JSON.stringify({ start, host, id, acc, user, name, lang, ver, kind: "Client", client_type: type });
  }
}

function keyOf(importer: string, exporter: string): string {
  return `${importer} ${exporter}`;
}
