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
  /** Any of "STANDARD", "WEBSOCKET", "MQTT" and "MQTT_WS". The default is all. */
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
