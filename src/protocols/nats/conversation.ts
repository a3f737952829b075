import type { Rights } from "../../auth/rights.js";
import type { Account } from "../../routing/account.js";
import { type ConnectOptions, DEFAULT_CONNECT_OPTIONS } from "./connect-options.js";
import type { NatsLink } from "./link.js";

/** What the parts of one client share: who it is, what it has asked for, and the ways to answer an operation. */
export class Conversation {
  options: ConnectOptions = DEFAULT_CONNECT_OPTIONS;
  /** Undefined for a user who may do everything. */
  rights: Rights | undefined = undefined;

  constructor(
    readonly link: NatsLink,
    /** It means nothing until the gate has admitted the client. */
    public account: Account,
  ) {}

  confirm(): void {
    if (this.options.verbose) this.link.send("+OK\r\n");
  }

  /** An error that the connection outlives. */
  refuse(errorText: string): void {
    this.link.log("debug", errorText);
    this.link.sendError(errorText);
  }

  /** The same, for what the user's permissions do not allow. */
  forbid(violation: string): void {
    this.rights?.noteViolation(violation);
    this.link.sendError(violation);
  }
}
