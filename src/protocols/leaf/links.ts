import { createHash } from "node:crypto";
import { type Account, GLOBAL_ACCOUNT_NAME } from "../../routing/account.js";
import { Watchers } from "../../support/watchers.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import type { LeafContext } from "./context.js";
import { LinkErrorText } from "./handshake.js";
import { AccountInterest, LOOP_PREFIX } from "./interest.js";
import { LeafLink, type LinkSite, type LinkTerms } from "./link.js";
import type { AccountPolicy } from "./policy.js";
import type { LeafSocket } from "./socket.js";

/** The links that are up, in every account. An account with none costs nothing. */
export class LeafLinks {
  readonly watchers = new Watchers<[link: LeafLink, isUp: boolean]>();
  readonly #context: LeafContext;
  readonly #byAccount = new Map<Account, AccountLinks>();

  constructor(context: LeafContext) {
    this.#context = context;
  }

  all(): LeafLink[] {
    return [...this.#byAccount.values()].flatMap(({ links }) => [...links]);
  }

  /** Ends the link that this one is to replace. Throws a `ProtocolError` if the account has no room for it. */
  makeRoom(terms: LinkTerms): void {
    const { account } = terms;
    const replaced = this.#byAccount.get(account)?.accepted.get(placeOf(terms));
    const detail =
      "a server of the same name has linked again, so the name is in use twice or the link was dead";
    replaced?.fail(new ProtocolError(LinkErrorText.duplicate, detail));
    if ((this.#byAccount.get(account)?.links.size ?? 0) >= account.settings.limits.leafLinksMax)
      throw new ProtocolError(ErrorText.accountFull, `${account.name} is at its max_leafnodes`);
  }

  open(socket: LeafSocket, terms: LinkTerms): void {
    const { account, name, remoteAccount } = terms;
    const site = this.#byAccount.get(account) ?? new AccountLinks(this.#context, account);
    const link = new LeafLink(socket, this.#context, site, terms);
    this.#byAccount.set(account, site);
    site.links.add(link);
    if (!socket.isDialled && name !== "" && remoteAccount !== "") site.accepted.set(placeOf(terms), link);
    this.#context.logger.info(`${titleOf(link)} is up`);
    socket.admit(link, (cause) => this.#close(link, cause));
    site.interest.add(link);
    this.watchers.notify(link, true);
  }

  #close(link: LeafLink, cause: string): void {
    const { account } = link.terms;
    const site = this.#byAccount.get(account);
    if (site?.links.delete(link) !== true) return;
    site.accepted.delete(placeOf(link.terms));
    site.interest.remove(link);
    if (site.links.size === 0) {
      site.interest.close();
      this.#byAccount.delete(account);
    }
    this.#context.logger[link.stats.reason === "Server Shutdown" ? "info" : "warn"](
      `${titleOf(link)} is down: ${cause}`,
    );
    // A link may be dropped while a message is being routed by its interest. Until that has gone, it accepts nothing.
    this.#context.clock.defer(() => {
      link.release();
      this.watchers.notify(link, false);
    });
  }
}

class AccountLinks implements LinkSite {
  readonly policy: AccountPolicy;
  readonly loopSubject: string;
  readonly choiceQueue: string | undefined;
  readonly interest: AccountInterest;
  readonly links = new Set<LeafLink>();
  /** Those that the other end dialled, by their place there. */
  readonly accepted = new Map<string, LeafLink>();

  constructor(context: LeafContext, account: Account) {
    const { serverId, clusterName, apiAccounts } = context.settings;
    const digest = createHash("sha256").update(`${serverId} ${account.name}`).digest("base64url");
    this.policy = {
      sharesApi: apiAccounts.has(account.name),
      sharesSystem: account.name !== GLOBAL_ACCOUNT_NAME,
    };
    this.loopSubject = LOOP_PREFIX + digest.slice(0, 22);
    this.choiceQueue = clusterName === undefined ? undefined : `_holdfast_${clusterName}`;
    this.interest = new AccountInterest({
      account,
      policy: this.policy,
      loopSubject: this.loopSubject,
      implied: () => this.#implied(context, account),
      onLoop: (cluster) => {
        for (const link of this.links) if (link.end.cluster === cluster) link.failAsLoop();
      },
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

function placeOf({ cluster, name, remoteAccount }: LinkTerms): string {
  return JSON.stringify([cluster, name, remoteAccount]);
}

function titleOf({ name, account, leadsToHub, host, port }: LeafLink): string {
  return `The link with the ${leadsToHub ? "hub" : "leaf"} ${name} at ${host}:${port}, in ${account},`;
}
