/** Who a certificate says that its holder is. */
export interface PeerIdentities {
  readonly emails: readonly string[];
  readonly dnsNames: readonly string[];
  readonly uris: readonly string[];
  /** The distinguished name in RFC 2253's form, with its last part first: `CN=ann,OU=sales,O=Acme`. */
  readonly subject: string;
}

/** What a finished handshake settled. */
export interface TlsSession {
  /** Such as "1.3". */
  readonly version: string;
  /** By its standard name, such as "TLS_AES_128_GCM_SHA256". */
  readonly cipher: string;
  /** Undefined unless the peer gave a certificate, and a trusted authority vouches for it. */
  readonly peer: PeerIdentities | undefined;
  /** The listener has `verify_and_map`, so the certificate says which user this is. */
  readonly mapsIdentity: boolean;
}

/** What a listener asks of its clients, which a NATS server says in its greeting. */
export interface TlsOffer {
  /** False if a client may also go on in the clear. */
  readonly required: boolean;
  readonly verifiesClients: boolean;
}

export interface KeyPairFiles {
  readonly certFile: string;
  readonly keyFile: string;
}

export interface TlsSettings {
  /** A client that names a server is given the one for that name, and any other the first. */
  readonly certificates: readonly KeyPairFiles[];
  /** Undefined trusts the authorities that Node.js does. */
  readonly caFile: string | undefined;
  readonly verifiesClients: boolean;
  readonly mapsIdentity: boolean;
  /** A node that dials another takes any certificate from it. */
  readonly insecure: boolean;
  /** A node that dials this one must have a certificate for the host of one of the routes. */
  readonly knownHostsOnly: boolean;
  readonly timeoutMs: number;
  /** Of handshakes that peers begin. Undefined is no limit. */
  readonly handshakesPerSecondMax?: number | undefined;
  /**
   * How long a NATS client has to begin the handshake before it is greeted in the clear: 0 greets it at once,
   * and Infinity never.
   */
  readonly handshakeFirstMs: number;
  readonly minVersion: "TLSv1.2" | "TLSv1.3";
  /** By OpenSSL's names. Empty leaves it to the defaults, as it does for the curves. */
  readonly ciphers: readonly string[];
  readonly curves: readonly string[];
  /** SHA-256 of each public key that a peer may have, in hex. Empty allows any. */
  readonly pinnedKeys: readonly string[];
}

export const DEFAULT_TLS_SETTINGS: TlsSettings = {
  certificates: [],
  caFile: undefined,
  verifiesClients: false,
  mapsIdentity: false,
  insecure: false,
  knownHostsOnly: false,
  timeoutMs: 2000,
  handshakeFirstMs: 0,
  minVersion: "TLSv1.2",
  ciphers: [],
  curves: [],
  pinnedKeys: [],
};
