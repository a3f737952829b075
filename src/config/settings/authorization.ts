import { DEFAULT_ACCESS_OPTIONS, GLOBAL_ACCOUNT_NAME, type ListenerAccess } from "../access.js";
import type { Entry } from "../language/tree.js";
import { setting, type Reading, type Setting } from "../reading.js";
import { readBlock, readDurationMs, readText } from "../values.js";
import { refused } from "./unimplemented.js";
import { readSecret, UserList } from "./users.js";

export const AUTHORIZATION_SETTINGS: readonly Setting[] = [
  { keys: ["authorization"], read: readAuthorization },
  setting(["no_auth_user"], (entry) => ({ noAuthUser: readText(entry) || undefined })),
];

/** The `authorization` and `no_auth_user` of the `mqtt` or `websocket` block. */
export function listenerAccessSettings(option: "mqttAccess" | "websocketAccess"): Setting[] {
  const add = (entry: Entry, reading: Reading, access: ListenerAccess): void =>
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
export function settleAnonymousAccess(reading: Reading): void {
  const { accounts, systemAccount, noAuthUser } = { ...DEFAULT_ACCESS_OPTIONS, ...reading.options };
  const entry = reading.source("accounts");
  if (entry === undefined || reading.source("authUser") !== undefined || noAuthUser !== undefined) return;
  if (accounts.every(({ name }) => name === systemAccount)) reading.set(entry, { admitsAnonymous: true });
}

function readAuthorization(block: Entry, reading: Reading): void {
  const users = new UserList(GLOBAL_ACCOUNT_NAME);
  const { user, password, token, timeoutMs } = readLogin(block, reading, users.settings);
  reading.set(block, { authUser: user, authPassword: password, authToken: token });
  if (timeoutMs !== undefined) reading.set(block, { authTimeoutMs: timeoutMs });
  users.addTo(reading);
  if (users.hasUnusedDefaults) {
    reading.warn(block, "these permissions have no effect: they hold only for this block's list of users");
  }
}

function readLogin(block: Entry, reading: Reading, others: readonly Setting[]): ListenerAccess {
  const login: { -readonly [Name in keyof ListenerAccess]: ListenerAccess[Name] } = {};
  // An unset variable in a template must not open the server.
  const filled = (entry: Entry, text: string): string => {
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
