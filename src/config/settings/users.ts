import { isValidSubject } from "../../subject/syntax.js";
import {
  CONNECTION_TYPES,
  type ConnectionType,
  DEFAULT_ACCESS_OPTIONS,
  GLOBAL_ACCOUNT_NAME,
  isBcryptHash,
  type ListenerAccess,
  type PermissionOptions,
  type ResponseRules,
  type SubjectRules,
  type UserOptions,
} from "../access.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import { userPublicKey } from "../nkey.js";
import {
  type ConfigReading,
  option,
  readBlock,
  readBoolean,
  readDurationMs,
  readInteger,
  readText,
  readTexts,
  type Setting,
} from "../values.js";
import { refused } from "./unimplemented.js";

const DEFAULT_RESPONSES: ResponseRules = { messagesMax: 1, expiresMs: 120_000 };

function readPermissions(block: ConfigEntry, reading: ConfigReading): PermissionOptions {
  let publish: SubjectRules | undefined;
  let subscribe: SubjectRules | undefined;
  let responses: ResponseRules | undefined;
  reading.block(readBlock(block), [
    { keys: ["publish", "pub", "import"], read: (entry) => (publish = readRules(entry, reading, false)) },
    { keys: ["subscribe", "sub", "export"], read: (entry) => (subscribe = readRules(entry, reading, true)) },
    {
      keys: ["allow_responses", "publish_allow_responses"],
      read: (entry) => (responses = readResponses(entry, reading)),
    },
  ]);
  return { publish, subscribe, responses };
}

/** A block of `allow` and `deny`, or what is allowed. */
function readRules(block: ConfigEntry, reading: ConfigReading, takesQueues: boolean): SubjectRules {
  const readAllowed = (entry: ConfigEntry): string[] | undefined => {
    const filters = readFilters(entry, takesQueues);
    if (filters.length > 0) return filters;
    reading.warn(entry, `an empty ${entry.key} list allows every subject; to allow none, write deny: ">"`);
    return undefined;
  };
  if (block.value.kind !== "block") return { allow: readAllowed(block) };
  let allow: string[] | undefined;
  let deny: string[] | undefined;
  reading.block(block.value.entries, [
    { keys: ["allow"], read: (entry) => (allow = readAllowed(entry)) },
    { keys: ["deny"], read: (entry) => (deny = readFilters(entry, takesQueues)) },
  ]);
  return { allow, deny };
}

function readFilters(entry: ConfigEntry, takesQueues: boolean): string[] {
  return readTexts(entry).map((text) => {
    const words = text.trim().split(/\s+/);
    if (words.length <= (takesQueues ? 2 : 1) && isValidSubject(words[0] ?? "")) return words.join(" ");
    const expected = takesQueues ? "a subject, or a subject and a queue name" : "a subject";
    throw ConfigError.at(entry.position, `${JSON.stringify(text)} in ${entry.key} is not ${expected}`);
  });
}

/** As in nats-server, 0 means the default and a negative number means no limit. */
function readResponses(block: ConfigEntry, reading: ConfigReading): ResponseRules | undefined {
  if (block.value.kind !== "block") return readBoolean(block) ? DEFAULT_RESPONSES : undefined;
  let messagesMax = 0;
  let expiresMs = 0;
  const limit = (entry: ConfigEntry, read: () => number) =>
    readText(entry).startsWith("-") ? Infinity : read();
  reading.block(block.value.entries, [
    {
      keys: ["max", "max_msgs", "max_messages", "max_responses"],
      read: (entry) => (messagesMax = limit(entry, () => readInteger(entry, 0))),
    },
    {
      keys: ["expires", "expiration", "ttl"],
      read: (entry) => (expiresMs = limit(entry, () => readDurationMs(entry))),
    },
  ]);
  return {
    messagesMax: messagesMax || DEFAULT_RESPONSES.messagesMax,
    expiresMs: expiresMs || DEFAULT_RESPONSES.expiresMs,
  };
}

/** The `users` of one block, and the `default_permissions` that may stand before or after them. */
export class UserList {
  readonly #account: string;
  #entry: ConfigEntry | undefined = undefined;
  #users: UserOptions[] = [];
  #defaults: PermissionOptions | undefined = undefined;

  constructor(account: string) {
    this.#account = account;
  }

  get settings(): Setting[] {
    return [
      { keys: ["users"], read: (entry, reading) => this.#readUsers(entry, reading) },
      {
        keys: ["default_permissions", "default_permission", "permissions"],
        read: (entry, reading) => (this.#defaults = readPermissions(entry, reading)),
      },
    ];
  }

  get hasUnusedDefaults(): boolean {
    return this.#defaults !== undefined && this.#users.length === 0;
  }

  addTo(reading: ConfigReading): void {
    if (this.#entry === undefined) return;
    const users = this.#users.map((user) => ({ ...user, permissions: user.permissions ?? this.#defaults }));
    reading.set(this.#entry, { users: [...(reading.options.users ?? []), ...users] });
  }

  #readUsers(entry: ConfigEntry, reading: ConfigReading): void {
    if (entry.value.kind !== "list") throw ConfigError.at(entry.position, "users must be a list in brackets");
    this.#entry = entry;
    for (const value of entry.value.items) {
      this.#users.push(readUser({ ...entry, key: "each user", value }, this.#account, reading));
    }
  }
}

/** Never quotes the value. */
export function readSecret(entry: ConfigEntry): string {
  const secret = readText(entry);
  if (!isBcryptHash(secret) || /^\$2.\$(?:0[4-9]|[12]\d|3[01])\$[./A-Za-z\d]{53}$/.test(secret))
    return secret;
  throw ConfigError.at(entry.position, `${entry.key} begins like a bcrypt hash, but is not a whole one`);
}

function readUser(block: ConfigEntry, account: string, reading: ConfigReading): UserOptions {
  let name = "";
  let nkey = "";
  let password = "";
  let permissions: PermissionOptions | undefined;
  let connectionTypes: ConnectionType[] | undefined;
  const entries = readBlock(block);
  const problemsBefore = reading.problems.length;
  reading.block(entries, [
    { keys: ["user", "username"], read: (entry) => (name = readText(entry)) },
    { keys: ["pass", "password"], read: (entry) => (password = readSecret(entry)) },
    { keys: ["nkey"], read: (entry) => (nkey = readNkey(entry)) },
    {
      keys: ["permissions", "permission", "authorization"],
      read: (entry) => (permissions = readPermissions(entry, reading)),
    },
    {
      keys: ["allowed_connection_types", "connection_types", "clients"],
      read: (entry) => (connectionTypes = readConnectionTypes(entry)),
    },
    refused(["proxy_required"], "the user could connect without the proxy"),
  ]);
  const [first = block] = entries.values();
  if (nkey !== "" && (name !== "" || password !== "")) {
    reading.refuse(first, "a user with an nkey takes no name or password");
  } else if (nkey === "" && name === "" && reading.problems.length === problemsBefore) {
    reading.refuse(first, "a user needs a name or an nkey");
  }
  return { name: nkey || name, hasNkey: nkey !== "", password, account, permissions, connectionTypes };
}

/** Never quotes the value, which may be a seed that was pasted by mistake. */
export function readNkey(entry: ConfigEntry): string {
  const nkey = readText(entry);
  if (userPublicKey(nkey) !== undefined) return nkey;
  throw ConfigError.at(entry.position, "nkey must be a user's public key: 56 characters that begin with U");
}

function readConnectionTypes(entry: ConfigEntry): ConnectionType[] | undefined {
  const types = readTexts(entry).map((text) => {
    const type = CONNECTION_TYPES.find((known) => known === text.toUpperCase());
    if (type !== undefined) return type;
    const cause = `${JSON.stringify(text)} is not a connection type; they are ${CONNECTION_TYPES.join(", ")}`;
    throw ConfigError.at(entry.position, cause);
  });
  return types.length > 0 ? types : undefined;
}

export const AUTHORIZATION_SETTINGS: readonly Setting[] = [
  { keys: ["authorization"], read: readAuthorization },
  option(["no_auth_user"], "noAuthUser", (entry) => readText(entry) || undefined),
];

/** The `authorization` and `no_auth_user` of the `mqtt` or `websocket` block. */
export function listenerAccessSettings(option: "mqttAccess" | "websocketAccess"): Setting[] {
  const add = (entry: ConfigEntry, reading: ConfigReading, access: ListenerAccess): void =>
    reading.set(entry, { [option]: { ...reading.options[option], ...access } });
  const users = refused(
    ["users", "permissions", "default_permission", "default_permissions"],
    "they would not hold here; list the users in the server's own authorization, with allowed_connection_types",
  );
  return [
    {
      keys: ["authorization", "authentication"],
      read: (entry, reading) => add(entry, reading, readLogin(entry, reading, [users])),
    },
    {
      keys: ["no_auth_user"],
      read: (entry, reading) => add(entry, reading, { noAuthUser: readText(entry) || undefined }),
    },
  ];
}

/** As in nats-server, a file that only guards the system account leaves the global account open. */
export function settleAnonymousAccess(reading: ConfigReading): void {
  const { accounts, systemAccount, noAuthUser } = { ...DEFAULT_ACCESS_OPTIONS, ...reading.options };
  const entry = reading.source("accounts");
  if (entry === undefined || reading.source("authUser") !== undefined || noAuthUser !== undefined) return;
  if (accounts.every(({ name }) => name === systemAccount)) reading.set(entry, { admitsAnonymous: true });
}

function readAuthorization(block: ConfigEntry, reading: ConfigReading): void {
  const users = new UserList(GLOBAL_ACCOUNT_NAME);
  const { user, password, token, timeoutMs } = readLogin(block, reading, users.settings);
  reading.set(block, { authUser: user, authPassword: password, authToken: token });
  if (timeoutMs !== undefined) reading.set(block, { authTimeoutMs: timeoutMs });
  users.addTo(reading);
  if (users.hasUnusedDefaults) {
    reading.warn(block, "these permissions have no effect: they hold only for this block's list of users");
  }
}

function readLogin(block: ConfigEntry, reading: ConfigReading, others: readonly Setting[]): ListenerAccess {
  const login: { -readonly [Name in keyof ListenerAccess]: ListenerAccess[Name] } = {};
  // An unset variable in a template must not open the server.
  const filled = (entry: ConfigEntry, text: string): string => {
    if (text === "") reading.refuse(entry, `${entry.key} is empty; remove it if anyone may connect`);
    return text;
  };
  reading.block(readBlock(block), [
    { keys: ["user", "username"], read: (entry) => (login.user = filled(entry, readText(entry))) },
    { keys: ["pass", "password"], read: (entry) => (login.password = readSecret(entry) || undefined) },
    { keys: ["token"], read: (entry) => (login.token = filled(entry, readSecret(entry))) },
    { keys: ["timeout"], read: (entry) => (login.timeoutMs = readDurationMs(entry) || undefined) },
    refused(["auth_callout", "auth_hook"], "the service that decides who may connect would not be asked"),
    refused(["proxy_required"], "clients could connect without the proxy"),
    ...others,
  ]);
  return login;
}
