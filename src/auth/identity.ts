import { GLOBAL_ACCOUNT_NAME, type ConnectionType } from "../config/access.js";
import { Permissions } from "./permissions.js";

/** What a client presented. It holds secrets, so it is never logged. An empty text is the same as none. */
export interface Login {
  readonly connectionType: ConnectionType;
  readonly user?: string | undefined;
  readonly password?: string | undefined;
  readonly token?: string | undefined;
  readonly nkey?: string | undefined;
  /** Of `nonce`, by the nkey, in base 64. */
  readonly signature?: string | undefined;
  /** What the server gave this connection to sign. */
  readonly nonce?: string | undefined;
  /** The names in its verified certificate, best first. Only a listener with `verify_and_map` gives them. */
  readonly certificateNames?: readonly string[] | undefined;
}

/** Who a client is. It holds no secret. */
export interface Identity {
  readonly account: string;
  /** A name or a public nkey. Empty for a token's bearer, and where nothing is asked. */
  readonly user: string;
  readonly permissions: Permissions;
}

export const ANONYMOUS: Identity = { account: GLOBAL_ACCOUNT_NAME, user: "", permissions: Permissions.ALL };

export class Denial {
  constructor(
    /** For the log. The client is told only that it was refused. */
    readonly reason: string,
    /** The credentials were not judged, and a later try may succeed. */
    readonly isBusy = false,
  ) {}
}

export type LoginVerdict = Identity | Denial;
