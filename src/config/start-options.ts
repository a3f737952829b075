// The package ships these types as they are, so this file imports nothing and holds nothing else.

/** What `startServer` takes. An option that is undefined has its default, and an unknown one is refused. */
export interface StartOptions extends StartAccessOptions {
  /** The port for clients. 0 picks a free one. The default is 4222. */
  readonly port?: number | undefined;
  /** The address to listen on. The default is 127.0.0.1, which only this machine can reach. */
  readonly host?: string | undefined;
  /** Where to keep data. The default is a temporary folder, which is removed when the server stops. */
  readonly storeDir?: string | undefined;
  /** Whether to serve JetStream. The default is true. */
  readonly jetstream?: boolean | undefined;
  /** The name that clients see. The default is the server's random id. */
  readonly serverName?: string | undefined;
  /** Lets the other end of a leaf link reach this JetStream, under `$JS.<domain>.API`. The default is none. */
  readonly domain?: string | undefined;
  /** Links this server to a hub, or makes it one. The default is neither. */
  readonly leafnodes?: StartLeafNodes | undefined;
  /** The port for MQTT clients, on the same host. 0 picks a free one. The default is to serve no MQTT. */
  readonly mqttPort?: number | undefined;
  /** The port for WebSocket clients, on the same host. 0 picks a free one. The default is to serve none. */
  readonly websocketPort?: number | undefined;
  /** The sites whose pages may connect over WebSocket, such as "http://localhost:5173". The default is any. */
  readonly websocketOrigins?: readonly string[] | undefined;
  /** Requires TLS on every port. */
  readonly tls?: TlsStartOptions | undefined;
  /** The largest message, up to 64 MiB. The default is 1 MiB. */
  readonly maxPayloadBytes?: number | undefined;
  /** The memory that the server sizes its budget by, Node.js included. The default is the container's or the machine's. */
  readonly memoryLimitBytes?: number | undefined;
  /** What all memory streams may hold together. The default follows the memory limit. */
  readonly maxMemoryStoreBytes?: number | undefined;
  /** What all file streams may hold together. The default follows the room on the disk. */
  readonly maxFileStoreBytes?: number | undefined;
  /** Serves NATS Streaming. The id, which may be spelt as in a config file, is "test-cluster" by default. */
  readonly streaming?: { readonly clusterId?: string } | { readonly cluster_id: string } | undefined;
}

/** Paths of PEM files. */
export interface TlsStartOptions {
  /** The server's certificate, which may be followed by its chain. */
  readonly certFile: string;
  /** Its private key, which must not need a passphrase. */
  readonly keyFile: string;
  /** With this, each client must give a certificate that one of the authorities in the file has signed. */
  readonly caFile?: string | undefined;
}

/** Inside these options, undefined is refused, so an unset variable neither opens a port nor lifts a denial. */
export interface StartLeafNodes {
  /** The port that leaves connect to. 0 picks a free one. The default is to accept no leaves. */
  readonly port?: number;
  /** The address of that port. The default is the server's `host`. */
  readonly host?: string;
  /** What leaves log in with. The default is what clients do. */
  readonly authorization?: StartLeafAuthorization;
  /** The hubs to dial. The server starts and serves whether or not they can be reached. */
  readonly remotes?: readonly StartRemote[];
  /** The longest wait between attempts to reach a hub that is away. The default is 1000. */
  readonly reconnectMs?: number;
}

/** One of `user` with `password`, `nkey` and `users`. An account that is left out is the global one. */
export interface StartLeafAuthorization {
  readonly user?: string;
  readonly password?: string;
  /** A user's public key. */
  readonly nkey?: string;
  /** The account that the leaves of `user` or `nkey` join. */
  readonly account?: string;
  readonly users?: readonly {
    readonly user: string;
    readonly password?: string;
    readonly account?: string;
  }[];
}

/** One hub, by a URL such as `nats://user:password@host:7422`, or by one for each of its nodes. */
export type StartRemote = ({ readonly url: string } | { readonly urls: readonly string[] }) & {
  /** The account of this server that the link joins. The default is the global one. */
  readonly account?: string;
  /** The path of a creds file to log in with. It is read at each attempt. */
  readonly credentials?: string;
  /** A user's seed to log in with, in place of `credentials`. */
  readonly nkey?: string;
  /** Subjects that do not come from the hub. */
  readonly denyImports?: readonly string[];
  /** Subjects that do not go to the hub. */
  readonly denyExports?: readonly string[];
  /** Requires TLS, as the schemes `tls` and `wss` do. */
  readonly tls?: StartRemoteTls;
};

/** The files are PEM, and are read at each attempt. */
export interface StartRemoteTls {
  /** Who may sign the hub's certificate. The default is the authorities that Node.js trusts. */
  readonly caFile?: string;
  /** With `keyFile`, the certificate to give a hub that asks for one. */
  readonly certFile?: string;
  readonly keyFile?: string;
  /** For a hub that sends nothing in the clear. The default is false. */
  readonly handshakeFirst?: boolean;
}

/** What is allowed, or a block of `allow` and `deny`. */
export type StartSubjects =
  | string
  | readonly string[]
  | { readonly allow?: string | readonly string[]; readonly deny?: string | readonly string[] };

/** What a user may do. What is left out is allowed. */
export interface StartPermissions {
  readonly publish?: StartSubjects;
  readonly subscribe?: StartSubjects;
  /** Lets the user answer the requests that it receives. */
  readonly allow_responses?: boolean | { readonly max?: number; readonly expires?: string };
}

/** A login: a name with a password, plain or as a bcrypt hash, or a public nkey. */
export type StartUser = (
  { readonly user: string; readonly password?: string } | { readonly nkey: string }
) & {
  readonly permissions?: StartPermissions;
  /** Any of "STANDARD", "WEBSOCKET", "MQTT", "MQTT_WS", "LEAFNODE" and "LEAFNODE_WS". The default is all. */
  readonly allowed_connection_types?: readonly string[];
};

/** The users of one account. */
export interface StartUsers {
  readonly users?: readonly StartUser[];
  /** For those of the users who have none of their own. */
  readonly default_permissions?: StartPermissions;
}

/** One of `user` with `password`, `token` and `users`. */
export interface StartAuthorization extends StartUsers {
  readonly user?: string;
  readonly password?: string;
  readonly token?: string;
  /** Seconds, or a duration such as "500ms". */
  readonly timeout?: number | string;
}

/** The options that say who may connect. Inside them, undefined is refused, so an unset variable opens nothing. */
export interface StartAccessOptions {
  /** Who may connect, as in a config file: `{ token }`, `{ user, password }` or `{ users }`. */
  readonly authorization?: StartAuthorization | undefined;
  /** By name, each with the keys that it has in a config file. */
  readonly accounts?: Readonly<Record<string, StartUsers & Readonly<Record<string, unknown>>>> | undefined;
  /** The user that a client without credentials is taken for. */
  readonly noAuthUser?: string | undefined;
  /** One of `accounts`. The default is "$SYS". */
  readonly systemAccount?: string | undefined;
}
