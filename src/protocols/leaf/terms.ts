import type { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import type { AccountPolicy, SubjectGate } from "./policy.js";

/** What a handshake has settled. */
export interface LinkTerms {
  readonly account: Account;
  /** The other server's. Its cluster is its own name if it is standalone. */
  readonly name: string;
  readonly cluster: string;
  readonly domain: string;
  readonly hasJetStream: boolean;
  readonly version: string;
  /** The other server's name for the account, if it dialled and has said. */
  readonly remoteAccount: string;
  readonly leadsToHub: boolean;
  readonly isIsolated: boolean;
  readonly incoming: SubjectGate | undefined;
  readonly outgoing: SubjectGate | undefined;
  /** Of the user that the other end logged in as, if that user is restricted. */
  readonly rights: Rights | undefined;
  /** The most that may be sent to it. nats-server closes a link for more, where Holdfast drops the message. */
  readonly sentBytesMax: number;
}

/** What the links of one account share. */
export interface LinkSite {
  readonly policy: AccountPolicy;
  readonly loopSubject: string;
  /** The queue group by which a hub chooses one node of this cluster. Undefined on a standalone server. */
  readonly choiceQueue: string | undefined;
}
