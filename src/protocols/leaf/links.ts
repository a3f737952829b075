import { createHash } from "node:crypto";
import { formatAddress } from "../../config/addresses.js";
import { type Account, GLOBAL_ACCOUNT_NAME } from "../../routing/account.js";
import { Watchers } from "../../support/watchers.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { AccountInterest, LOOP_PREFIX } from "./interest.js";
import { LeafLink } from "./link.js";
import type { AccountPolicy } from "./policy.js";
import type { LeafLinkReport } from "./report.js";
import type { LeafSocket } from "./socket.js";
import type { LinkSite, LinkTerms } from "./terms.js";

const DIGEST_LENGTH = 22;

/** The links that are up, in every account. An account with none costs nothing. */
export class LeafLinks {
  readonly watchers = new Watchers<[link: LeafLinkReport, isUp: boolean]>();
  readonly #context: LeafContext;
  readonly #byAccount = new Map<Account, AccountLinks>();
  readonly #byPlace = new Map<string, LeafLink>();

  constructor(context: LeafContext) {
    this.#context = context;
    // A leaf that has lost its way to this node and linked to another has told this one nothing.
    context.accounts.global.router.observeRemote(({ subject, queue, leaf, silent }, change) => {
      const link = change > 0 && leaf?.isOwn === false && !silent ? this.#byPlace.get(queue) : undefined;
      if (link?.presence.subject === subject) link.failAsReplaced();
    });
  }

  all(): LeafLink[] {
    return [...this.#byAccount.values()].flatMap(({ links }) => [...links]);
  }

  /** Ends the link that this one is to replace. Throws a `ProtocolError` if the account has no room for it. */
  makeRoom(terms: LinkTerms): void {
    const { account } = terms;
    const replaced = this.#byPlace.get(placeOf(terms) ?? "");
    replaced?.failAsReplaced();
    // Other nodes would take the two for one link that has lasted, if they overlapped.
    replaced?.release();
    if ((this.#byAccount.get(account)?.links.size ?? 0) >= account.settings.limits.leafLinksMax)
      throw new ProtocolError(ErrorText.accountFull, `${account.name} is at its max_leafnodes`);
  }

  open(socket: LeafSocket, terms: LinkTerms): void {
    const { account } = terms;
    const site = this.#byAccount.get(account) ?? new AccountLinks(this.#context, account);
    const link = new LeafLink(socket, this.#context, site, terms, placeOf(terms));
    this.#byAccount.set(account, site);
    this.#byPlace.set(link.presence.queue, link);
    site.links.add(link);
    this.#context.logger.info(`${titleOf(link)} is up`);
    socket.admit(link, (cause) => this.#close(site, link, cause));
    site.interest.add(link);
    this.watchers.notify(link.report, true);
  }

  #close(site: AccountLinks, link: LeafLink, cause: string): void {
    const { clock, logger } = this.#context;
    this.#byPlace.delete(link.presence.queue);
    site.links.delete(link);
    site.interest.remove(link);
    if (site.links.size === 0) {
      site.interest.close();
      this.#byAccount.delete(link.terms.account);
    }
    logger[link.socket.stats.reason === "Server Shutdown" ? "info" : "warn"](
      `${titleOf(link)} is down: ${cause}`,
    );
    // A link may be dropped while a message is being routed by its interest. Until that has gone, it accepts nothing.
    clock.defer(() => {
      link.release();
      this.watchers.notify(link.report, false);
    });
  }
}

class AccountLinks implements LinkSite {
  readonly policy: AccountPolicy;
  readonly loopSubject: string;
  readonly choiceQueue: string | undefined;
  readonly interest: AccountInterest;
  readonly links = new Set<LeafLink>();

  constructor(context: LeafContext, account: Account) {
    const { serverId, clusterName, apiAccounts } = context.settings;
    this.policy = {
      sharesApi: apiAccounts.has(account.name),
      sharesSystem: account.name !== GLOBAL_ACCOUNT_NAME,
    };
    this.loopSubject = LOOP_PREFIX + digestOf(serverId, account.name);
    this.choiceQueue = clusterName === undefined ? undefined : `_holdfast_${clusterName}`;
    this.interest = new AccountInterest({
      account,
      policy: this.policy,
      loopSubject: this.loopSubject,
      implied: () => this.#implied(context, account),
    });
  }

  /**
   * A hub sends these to every node of a cluster, for the subscribers that each has. It also takes them for a queue
   * group's, and so chooses one node to answer the API, and to serve the queue groups behind a mapping or an import.
   */
  #implied({ accounts, settings }: LeafContext, { router, settings: own }: Account): [string, string][] {
    const filters = router.border?.redirected ?? [];
    const hasApi = own.jetstream !== undefined && (settings.jetstream || settings.clusterName !== undefined);
    if (hasApi && accounts.domain !== undefined) filters.push(`$JS.${accounts.domain}.API.>`);
    if (hasApi && this.policy.sharesApi) filters.push("$JS.API.>");
    const queues = this.choiceQueue === undefined ? [""] : ["", this.choiceQueue];
    return filters.flatMap((filter) => queues.map((queue): [string, string] => [filter, queue]));
  }
}

/** One server has one link between two accounts. Undefined if it has not said enough of itself to tell. */
function placeOf({ account, cluster, name, remoteAccount }: LinkTerms): string | undefined {
  if (name === "" || remoteAccount === "") return undefined;
  return digestOf(account.name, cluster, name, remoteAccount);
}

function digestOf(...names: string[]): string {
  return createHash("sha256").update(JSON.stringify(names)).digest("base64url").slice(0, DIGEST_LENGTH);
}

function titleOf({ terms: { name, account, leadsToHub }, socket }: LeafLink): string {
  const address = formatAddress(socket.connection.remote);
  return `The link with the ${leadsToHub ? "hub" : "leaf"} ${name} at ${address}, in ${account.name},`;
}
