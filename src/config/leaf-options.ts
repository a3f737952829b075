import type { Advertised } from "../platform/network.js";
import type { TlsSettings } from "../platform/tls.js";
import type { UserOptions } from "./access.js";

export const LEAF_PORT_DEFAULT = 7422;

/** Where a hub listens. It may hold a secret, so only its host and port are ever shown. */
export interface HubUrl {
  readonly scheme: "nats" | "tls" | "ws" | "wss";
  readonly host: string;
  readonly port: number;
  /** What comes before `/leafnode` over WebSocket. It has no slash at its end. */
  readonly path: string;
  /** Without a password, it is also given as a token. */
  readonly user: string | undefined;
  readonly password: string | undefined;
}

export function isWebSocketUrl({ scheme }: HubUrl): boolean {
  return scheme === "ws" || scheme === "wss";
}

/** A link that this server dials and keeps up. */
export interface LeafRemote {
  /** Of one hub's nodes. There is at least one, and either all are WebSocket or none is. */
  readonly urls: readonly HubUrl[];
  /** The account of this server that the link joins. */
  readonly account: string;
  readonly credentialsFile: string | undefined;
  readonly nkeySeed: string | undefined;
  readonly denyImports: readonly string[];
  readonly denyExports: readonly string[];
  /** This server is the hub, although it dials. */
  readonly isHub: boolean;
  readonly keepsUrlOrder: boolean;
  readonly ignoresDiscovered: boolean;
  /** The other end is not told what this server's leaves subscribe to. */
  readonly isolates: boolean;
  /** The other end is asked not to tell what its other leaves subscribe to. */
  readonly requestsIsolation: boolean;
  /** From dialling until the other end's greeting. Undefined leaves it to the dialler. */
  readonly greetingTimeoutMs: number | undefined;
  /** Until the TCP connection is made. Undefined leaves it to the time for the greeting. */
  readonly dialTimeoutMs?: number | undefined;
  /** Undefined uses TLS only if the URL or the other end asks for it, and then with the defaults. */
  readonly tls: TlsSettings | undefined;
  readonly websocketCompression: boolean;
}

/** What `leafnodes { authorization }` asks of leaves, in place of the server's own logins. */
export interface LeafAccess {
  /** Empty leaves it to the server's. */
  readonly users: readonly UserOptions[];
  /** Where a leaf belongs if no login is asked of it. Undefined is the global one. */
  readonly account: string | undefined;
  readonly timeoutMs: number | undefined;
}

export interface LeafOptions {
  /** Undefined is the same as `host`. */
  readonly leafHost?: string | undefined;
  /** Undefined accepts no leaves, over WebSocket either, and 0 picks a free port. */
  readonly leafPort?: number | undefined;
  readonly leafAdvertise?: Advertised | undefined;
  readonly leafNoAdvertise?: boolean | undefined;
  readonly leafTls?: TlsSettings | undefined;
  readonly leafAccess?: LeafAccess | undefined;
  /** The oldest version that a leaf may announce. */
  readonly leafVersionMin?: string | undefined;
  /** No link is told what the other links subscribe to. */
  readonly leafIsolation?: boolean | undefined;
  /** Undefined is the same as `writeDeadlineMs`. */
  readonly leafWriteDeadlineMs?: number | undefined;
  /** These two say how long a silent link is waited for. Undefined leaves it to the link. */
  readonly leafPingIntervalMs?: number | undefined;
  readonly leafPingsOutstandingMax?: number | undefined;
  readonly leafRemotes?: readonly LeafRemote[] | undefined;
  /** Between attempts to reach a hub that is away. Undefined leaves it to the dialler. */
  readonly leafReconnectMs?: number | undefined;
  /**
   * For accounts without JetStream of their own, the domain that their requests to `$JS.API` go to. With the empty
   * domain, they cross leaf links as they are.
   */
  readonly defaultDomains?: ReadonlyMap<string, string> | undefined;
}
