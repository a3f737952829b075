import { createHash } from "node:crypto";
import { formatAddress } from "../../config/addresses.js";
import { type Account, GLOBAL_ACCOUNT_NAME } from "../../routing/account.js";
import type { Subscription } from "../../routing/message.js";
import { Watchers } from "../../support/watchers.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { LinkErrorText } from "./handshake.js";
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

  /** Ends the link that this one is to replace. Throws a `ProtocolError` if the account has no room for it, or another leaf has its domain. */
  makeRoom(terms: LinkTerms): void {
    const { account } = terms;
    const replaced = this.#byPlace.get(placeOf(terms) ?? "");
    replaced?.failAsReplaced();
    // Other nodes would take the two for one link that has lasted, if they overlapped.
    replaced?.release();
    if ((this.#byAccount.get(account)?.links.size ?? 0) >= account.settings.limits.leafLinksMax)
      throw new ProtocolError(ErrorText.accountFull, `${account.name} is at its max_leafnodes`);
    const claim = domainClaimOf(terms);
    const claims = claim ? this.#context.accounts.global.router.subscribers(claim.subject) : [];
    if (claims.some(({ subject, queue }) => subject === claim?.subject && queue !== claim.queue)) {
      for (const link of this.#byAccount.get(account)?.links ?? [])
        if (link.terms.domain === terms.domain) link.socket.probe();
      const detail = `${terms.name} has the domain ${terms.domain}, so the copies of two sites would be taken for one's`;
      throw new ProtocolError(LinkErrorText.sameDomain, detail);
    }
  }

  open(socket: LeafSocket, terms: LinkTerms): void {
    const { account } = terms;
    const site = this.#byAccount.get(account) ?? new AccountLinks(this.#context, account);
    const link = new LeafLink(socket, this.#context, site, terms, placeOf(terms));
    this.#byAccount.set(account, site);
    this.#byPlace.set(link.presence.queue, link);
    site.links.add(link);
    this.#context.logger.info(`${titleOf(link)} is up`);
    this.#warnOfOwnDomain(link);
    const { router } = this.#context.accounts.global;
    const claim = domainClaimOf(terms);
    if (claim) router.subscribe(claim);
    socket.admit(link, (cause) => {
      if (claim) router.unsubscribe(claim);
      this.#close(site, link, cause);
    });
    site.interest.add(link);
    this.watchers.notify(link.report, true);
  }

  #warnOfOwnDomain(link: LeafLink): void {
    const { accounts, settings, logger } = this.#context;
    if (link.terms.hasJetStream && settings.jetstream && link.terms.domain === accounts.domain)
      logger.warn(
        `${titleOf(link)} joins two sites with the domain ${accounts.domain}, so neither can reach the other's JetStream. Give each its own`,
      );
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

/** Tells every node which leaf's cluster has a domain, as a member of a queue group that takes nothing. */
function domainClaimOf({
  account,
  cluster,
  domain,
  hasJetStream,
  leadsToHub,
}: LinkTerms): Subscription | undefined {
  if (!hasJetStream || domain === "" || leadsToHub) return undefined;
  const subject = `_GR_.domain.${digestOf(account.name, domain)}`;
  return { subject, queue: digestOf(cluster), endpoint: undefined, shared: true, deliver: () => false };
}

function digestOf(...names: string[]): string {
  return createHash("sha256").update(JSON.stringify(names)).digest("base64url").slice(0, DIGEST_LENGTH);
}

function titleOf({ terms: { name, account, leadsToHub }, socket }: LeafLink): string {
  const address = formatAddress(socket.connection.remote);
  return `The link with the ${leadsToHub ? "hub" : "leaf"} ${name} at ${address}, in ${account.name},`;
}
