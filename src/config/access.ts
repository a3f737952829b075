import type { AccountOptions, MappingOptions } from "./account-options.js";

export const GLOBAL_ACCOUNT_NAME = "$G";
export const DEFAULT_SYSTEM_ACCOUNT_NAME = "$SYS";

/** Filters. One about subscribing may name a queue group after a space. */
export interface SubjectRules {
  /** Undefined allows whatever is not denied. */
  readonly allow?: readonly string[] | undefined;
  readonly deny?: readonly string[] | undefined;
}

/** Leave to answer a request that was received, on a reply subject that is otherwise closed. */
export interface ResponseRules {
  readonly messagesMax: number;
  readonly expiresMs: number;
}

export interface PermissionOptions {
  readonly publish?: SubjectRules | undefined;
  readonly subscribe?: SubjectRules | undefined;
  readonly responses?: ResponseRules | undefined;
}

export const CONNECTION_TYPES = [
  "STANDARD",
  "WEBSOCKET",
  "MQTT",
  "MQTT_WS",
  "LEAFNODE",
  "LEAFNODE_WS",
  "IN_PROCESS",
] as const;
export type ConnectionType = (typeof CONNECTION_TYPES)[number];

export interface UserOptions {
  /** For a user with an nkey, the public key. */
  readonly name: string;
  readonly hasNkey: boolean;
  /** Plain, a bcrypt hash, or empty. */
  readonly password: string;
  readonly account: string;
  /** With the defaults of its block already applied. Undefined allows everything. */
  readonly permissions: PermissionOptions | undefined;
  /** Undefined allows them all. */
  readonly connectionTypes: readonly ConnectionType[] | undefined;
}

/** What the `mqtt` or `websocket` block asks of its own clients, in place of the server's. */
export interface ListenerAccess {
  readonly user?: string | undefined;
  readonly password?: string | undefined;
  readonly token?: string | undefined;
  readonly timeoutMs?: number | undefined;
  readonly noAuthUser?: string | undefined;
}

/** Who may connect, to which account, and to do what. */
export interface AccessOptions {
  readonly accounts: readonly AccountOptions[];
  readonly systemAccount: string;
  /** Of the global account. */
  readonly mappings: readonly MappingOptions[];
  /** Of every account. */
  readonly users: readonly UserOptions[];
  /** The user that a client without credentials is taken for. */
  readonly noAuthUser: string | undefined;
  /** A client without credentials joins the global account, although there are users. */
  readonly admitsAnonymous: boolean;
  /** The one login that every client shares, where there are no `users`. */
  readonly authUser: string | undefined;
  readonly authPassword: string | undefined;
  readonly authToken: string | undefined;
  /** How long a client has to present its credentials. */
  readonly authTimeoutMs: number;
  readonly mqttAccess: ListenerAccess;
  readonly websocketAccess: ListenerAccess;
}

export const DEFAULT_ACCESS_OPTIONS: AccessOptions = {
  accounts: [],
  systemAccount: DEFAULT_SYSTEM_ACCOUNT_NAME,
  mappings: [],
  users: [],
  noAuthUser: undefined,
  admitsAnonymous: false,
  authUser: undefined,
  authPassword: undefined,
  authToken: undefined,
  authTimeoutMs: 2000,
  mqttAccess: {},
  websocketAccess: {},
};

/** Whether a secret is meant as a bcrypt hash. */
export function isBcryptHash(secret: string): boolean {
  return /^\$2[abxy]\$\d\d\$/.test(secret);
}

/** The name is a token of system subjects. */
export function isAccountName(name: string): boolean {
  return /^[^\s\p{Cc}.*>]{1,255}$/u.test(name);
}
