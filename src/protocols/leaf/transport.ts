import type { HubUrl, LeafRemote } from "../../config/leaf-options.js";
import type { Connection } from "../../platform/network.js";

/** Proves who a leaf is, by a creds file or an nkey. The fields are those of CONNECT. */
export type Signer = (nonce: string) => {
  readonly jwt?: string;
  readonly nkey?: string;
  readonly sig: string;
};

export interface HubConnection {
  /** Any TLS is already in force. Its first bytes are the hub's greeting, even if that came in the clear. */
  readonly connection: Connection;
  readonly signer: Signer | undefined;
}

/**
 * Rejects with an error that an operator can read, and that holds no secret. `tlsName` is what the certificate must be
 * for, which for an address that the hub has advertised may be the name that was configured. The signal ends the
 * attempt, and the connection if it has been made.
 */
export type DialHub = (
  remote: LeafRemote,
  url: HubUrl,
  tlsName: string,
  signal: AbortSignal,
) => Promise<HubConnection>;
