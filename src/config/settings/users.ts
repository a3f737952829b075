import {
  CONNECTION_TYPES,
  isBcryptHash,
  type ConnectionType,
  type PermissionOptions,
  type UserOptions,
} from "../access.js";
import { ConfigError, type Entry } from "../language/tree.js";
import { userPublicKey } from "../nkey.js";
import type { Reading, Setting } from "../reading.js";
import { readBlock, readText, readTexts } from "../values.js";
import { readPermissions } from "./permissions.js";
import { refused } from "./unimplemented.js";

/** The `users` of one block, and the `default_permissions` that may stand before or after them. */
export class UserList {
  readonly #account: string;
  #entry: Entry | undefined = undefined;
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

  addTo(reading: Reading): void {
    if (this.#entry === undefined) return;
    const users = this.#users.map((user) => ({ ...user, permissions: user.permissions ?? this.#defaults }));
    reading.set(this.#entry, { users: [...(reading.options.users ?? []), ...users] });
  }

  #readUsers(entry: Entry, reading: Reading): void {
    if (entry.value.kind !== "list") throw ConfigError.at(entry.position, "users must be a list in brackets");
    this.#entry = entry;
    for (const value of entry.value.items) {
      this.#users.push(readUser({ ...entry, key: "each user", value }, this.#account, reading));
    }
  }
}

/** Never quotes the value. */
export function readSecret(entry: Entry): string {
  const secret = readText(entry);
  if (!isBcryptHash(secret) || /^\$2.\$(?:0[4-9]|[12]\d|3[01])\$[./A-Za-z\d]{53}$/.test(secret))
    return secret;
  throw ConfigError.at(entry.position, `${entry.key} begins like a bcrypt hash, but is not a whole one`);
}

function readUser(block: Entry, account: string, reading: Reading): UserOptions {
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
function readNkey(entry: Entry): string {
  const nkey = readText(entry);
  if (userPublicKey(nkey) !== undefined) return nkey;
  throw ConfigError.at(entry.position, "nkey must be a user's public key: 56 characters that begin with U");
}

function readConnectionTypes(entry: Entry): ConnectionType[] | undefined {
  const types = readTexts(entry).map((text) => {
    const type = CONNECTION_TYPES.find((known) => known === text.toUpperCase());
    if (type !== undefined) return type;
    const cause = `${JSON.stringify(text)} is not a connection type; they are ${CONNECTION_TYPES.join(", ")}`;
    throw ConfigError.at(entry.position, cause);
  });
  return types.length > 0 ? types : undefined;
}
