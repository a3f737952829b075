import {
  DEFAULT_SYSTEM_ACCOUNT_NAME,
  isBcryptHash,
  type AccessOptions,
  type ListenerAccess,
  type UserOptions,
} from "./access.js";
import { sharingProblems } from "./sharing-rules.js";
import type { TransportOptions } from "./transports.js";

/** Checked once the file and the flags are both read. No text here quotes a secret. */
export function accessProblems(options: AccessOptions): string[] {
  const { users, accounts, systemAccount } = options;
  const problems = logins(options).flatMap(([place, login]) =>
    loginProblems(login, users).map((problem) => place + problem),
  );
  const seen = new Set<string>();
  for (const { name } of users) {
    if (seen.has(name)) problems.push(`the user ${JSON.stringify(name)} is defined twice`);
    seen.add(name);
  }
  if (systemAccount !== DEFAULT_SYSTEM_ACCOUNT_NAME && !accounts.some(({ name }) => name === systemAccount)) {
    problems.push(`system_account is ${JSON.stringify(systemAccount)}, which is not among the accounts`);
  }
  if (accounts.some(({ name, jetstream }) => name === systemAccount && jetstream)) {
    problems.push("Not allowed to enable JetStream on the system account");
  }
  return [...problems, ...sharingProblems(accounts)];
}

export function accessWarnings(options: AccessOptions & TransportOptions): string[] {
  const passwords = [...logins(options).map(([, login]) => login), ...options.users];
  const hasPlain = passwords.some(({ password }) => password && !isBcryptHash(password));
  const warnings = hasPlain ? ["Plaintext passwords detected, use nkeys or bcrypt"] : [];
  const standIns = logins(options).map(([, { noAuthUser }]) => noAuthUser);
  const unguarded = options.users.find(
    ({ name, hasNkey, password }) => !hasNkey && password === "" && !standIns.includes(name),
  );
  if (unguarded !== undefined && !mapsCertificates(options))
    warnings.push(
      `The user ${JSON.stringify(unguarded.name)} has no password, so its name is enough to log in`,
    );
  return warnings;
}

/** Whether some port takes a certificate for a user. */
export function mapsCertificates({ tls, mqttTls, websocketTls }: TransportOptions): boolean {
  return [tls, mqttTls, websocketTls].some((settings) => settings?.mapsIdentity);
}

/** What the server asks of the clients of a listener that asks nothing of its own. */
export function serverLogin(options: AccessOptions): ListenerAccess {
  const { authUser: user, authPassword: password, authToken: token, noAuthUser } = options;
  return { user, password, token, noAuthUser };
}

function logins(options: AccessOptions): [place: string, login: ListenerAccess][] {
  return [
    ["", serverLogin(options)],
    ["in mqtt, ", options.mqttAccess],
    ["in websocket, ", options.websocketAccess],
  ];
}

function loginProblems(login: ListenerAccess, users: readonly UserOptions[]): string[] {
  const { user, password, token, noAuthUser } = login;
  const problems: string[] = [];
  if (user === undefined && password !== undefined) problems.push("there is a password but no user");
  if (user !== undefined && token !== undefined) problems.push("there cannot be both a user and a token");
  if ((user ?? token) !== undefined && users.length > 0) {
    problems.push(
      `there cannot be both a ${user === undefined ? "token" : "single user"} and a list of users`,
    );
  }
  if (noAuthUser !== undefined && !users.some(({ name }) => name === noAuthUser)) {
    problems.push(`no_auth_user is ${JSON.stringify(noAuthUser)}, who is not among the users`);
  }
  return problems;
}
