import {
  type AccessOptions,
  DEFAULT_ACCESS_OPTIONS,
  DEFAULT_SYSTEM_ACCOUNT_NAME,
  isBcryptHash,
  type ListenerAccess,
  type UserOptions,
} from "./access.js";
import { isLoopback } from "./addresses.js";
import type { LeafOptions } from "./leaf-options.js";
import type { ServerOptions, TransportOptions } from "./options.js";
import { sharingProblems } from "./sharing-rules.js";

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

export function accessWarnings(options: AccessOptions & TransportOptions & LeafOptions): string[] {
  const leafUsers = options.leafAccess?.users ?? [];
  const passwords = [...logins(options).map(([, login]) => login), ...options.users, ...leafUsers];
  const hasPlain = passwords.some(({ password }) => password && !isBcryptHash(password));
  const warnings = hasPlain ? ["Plaintext passwords detected, use nkeys or bcrypt"] : [];
  const standIns = logins(options).map(([, { noAuthUser }]) => noAuthUser);
  const unguarded = [
    ...(mapsCertificates(options) ? [] : options.users.filter(({ name }) => !standIns.includes(name))),
    ...(mapsCertificates(leafLogins(options)) ? [] : leafUsers),
  ].find(({ hasNkey, password }) => !hasNkey && password === "");
  if (unguarded !== undefined)
    warnings.push(
      `The user ${JSON.stringify(unguarded.name)} has no password, so its name is enough to log in`,
    );
  return warnings;
}

/** Whether some port takes a certificate for one of the server's users. */
export function mapsCertificates(options: TransportOptions & LeafOptions): boolean {
  const { tls, mqttTls, websocketTls, leafTls, leafAccess } = options;
  const ports = [tls, mqttTls, websocketTls, leafAccess?.users.length ? undefined : leafTls];
  return ports.some((settings) => settings?.mapsIdentity);
}

/** The users that leaves have to themselves, as the options of a server that has no others. */
export function leafLogins({
  leafAccess,
  leafTls,
  websocketTls,
}: TransportOptions & LeafOptions): AccessOptions & TransportOptions & LeafOptions {
  return { ...DEFAULT_ACCESS_OPTIONS, users: leafAccess?.users ?? [], leafTls, websocketTls };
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

// Rules that span the config file and the flags, so they are checked once both are read.

/** What makes the cluster's settings unusable. */
export function clusterProblems(options: ServerOptions): string[] {
  if (options.clusterPort === undefined) {
    if (options.routes.length === 0 && options.clusterSize === undefined) return [];
    return ["A cluster needs a port for the other servers: set cluster { listen } or --cluster"];
  }
  const problems: string[] = [];
  const { clusterPort, clusterAdvertise } = options;
  if (clusterPort === 0 && clusterAdvertise !== undefined && clusterAdvertise.port === undefined) {
    problems.push("The cluster's advertised address needs a port when the one to listen on is left open");
  }
  if (!options.jetstream) return problems;
  if (options.serverName === undefined) {
    problems.push("A JetStream cluster needs a lasting name for each server: set server_name or --name");
  }
  if (options.clusterName === undefined) {
    problems.push("A JetStream cluster needs a name: set cluster { name } or --cluster_name");
  }
  if (options.routes.length === 0 && options.clusterSize === undefined) {
    problems.push(
      "A JetStream cluster needs to know its servers: set cluster { routes }, --routes or cluster { size }",
    );
  }
  return problems;
}

export function clusterWarnings(options: ServerOptions): string[] {
  if (options.clusterPort === undefined) {
    return options.clusterName === undefined ? [] : ["The cluster has no port, so this server runs alone"];
  }
  const isGuarded = options.clusterCredentials !== undefined || options.clusterTls !== undefined;
  if (isGuarded || isLoopback(options.clusterHost)) return [];
  return [
    `The cluster's port is open on ${options.clusterHost} with no authorization, so whoever reaches it ` +
      "can read and change every stream; set cluster { authorization { user, password } }",
  ];
}
