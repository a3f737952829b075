import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Authenticator } from "../auth/authenticator.js";
import { Permissions } from "../auth/permissions.js";
import {
  type AccessOptions,
  type ConnectionType,
  GLOBAL_ACCOUNT_NAME,
  type UserOptions,
} from "../config/access.js";
import type { AccountOptions } from "../config/account-options.js";
import { isLoopback } from "../config/addresses.js";
import { ConfigError } from "../config/language/tree.js";
import type { ServerOptions } from "../config/options.js";
import { sharingProblems } from "../config/sharing-rules.js";
import type { Mesh } from "../mesh/mesh.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { TlsSettings } from "../platform/tls.js";
import type { Accounts } from "../routing/account.js";
import { Configurator } from "../routing/configurator.js";
import { Tracer } from "../routing/tracing.js";
import { ANNOUNCED_VERSION } from "../support/reference.js";
import { cannotChange, type Reloadable } from "./reload.js";

/** Gives the accounts their imports, mappings, limits and tracing, and the way to change them. */
export function setUpAccounts(
  { platform, options }: { readonly platform: Platform; readonly options: ServerOptions },
  accounts: Accounts,
  { id, name }: { readonly id: string; readonly name: string },
): Reloadable {
  const server = { name, host: options.host, id, ver: ANNOUNCED_VERSION };
  accounts.tracer = new Tracer(platform, accounts, server);
  const configurator = new Configurator(platform, accounts);
  const prepare = (next: ServerOptions): (() => void) => {
    const problems = sharingProblems(next.accounts);
    if (problems.length > 0) throw new ConfigError(problems);
    return () => {
      const { clusterName: cluster, jetstreamDomain: domain, jetstream } = next;
      Object.assign(server, { cluster, domain, jetstream });
      configurator.configure(next);
    };
  };
  prepare(options)();
  return { options: ["accounts", "mappings"], prepare };
}

/** Warns of open ports, now and at each reload, which puts the new users in force. */
export function startAccess(
  authenticator: Authenticator,
  revocations: Revocations,
  { logger, options }: { readonly logger: Logger; readonly options: ServerOptions },
): Reloadable {
  const warn = (current: ServerOptions): void => {
    for (const warning of openPortWarnings(current, authenticator)) logger.warn(warning);
  };
  warn(options);
  return {
    options: [
      "users",
      "noAuthUser",
      "admitsAnonymous",
      "authUser",
      "authPassword",
      "authToken",
      "authTimeoutMs",
      "mqttAccess",
      "websocketAccess",
      "leafAccess",
    ],
    async prepare(next, current) {
      if (next.streamingClusterId !== undefined && streamingAccount(next) !== streamingAccount(options)) {
        throw new Error(cannotChange("the account of NATS Streaming's user"));
      }
      await authenticator.prepare(next);
      return () => {
        authenticator.reload(next);
        revocations.announce(current, next);
        warn(next);
      };
    },
  };
}

/** nats-streaming-server connected as a user, and so served that user's account. */
export function streamingAccount({ users, streamingUser }: ServerOptions): string {
  return users.find(({ name }) => name === streamingUser)?.account ?? GLOBAL_ACCOUNT_NAME;
}

export function openPortWarnings(options: ServerOptions, authenticator: Authenticator): string[] {
  const { host, mqttHost = host, websocketHost = host, leafHost = host } = options;
  const warnings: string[] = [];
  const check = (name: string, on: string, type: ConnectionType, tls: TlsSettings | undefined): void => {
    if (isLoopback(on) || !authenticator.isOpen(type) || tls?.verifiesClients === true) return;
    warnings.push(
      `The ${name} port is open on ${on} with no authentication, so whoever reaches it can read, publish ` +
        "and delete everything; set authorization { ... }, or listen on 127.0.0.1",
    );
  };
  check("client", host, "STANDARD", options.allowNonTls ? undefined : options.tls);
  if (options.mqttPort !== undefined) check("MQTT", mqttHost, "MQTT", options.mqttTls);
  if (options.websocketPort !== undefined)
    check("WebSocket", websocketHost, "WEBSOCKET", options.websocketTls);
  if (options.leafPort !== undefined) check("leaf node", leafHost, "LEAFNODE", options.leafTls);
  return warnings;
}

// A request is judged once, by the node that its client is connected to. Some go on being served, perhaps by another
// node, so a reload tells every node what the users that it has changed may still publish to.

const METHOD = "revocations";
const TIMEOUT_MS = 10_000;
const NO_BYTES = Buffer.alloc(0);

const subjects = z.array(z.string()).readonly().optional();
const notice = z.array(
  z.object({ user: z.string(), account: z.string(), publish: z.object({ allow: subjects, deny: subjects }) }),
);
type Notice = z.infer<typeof notice>;

type Settings = AccessOptions & { readonly accounts: readonly AccountOptions[] };

export class Revocations {
  readonly #accounts: Accounts;
  #mesh: Mesh | undefined = undefined;

  constructor(accounts: Accounts) {
    this.#accounts = accounts;
  }

  /** On its core lane a notice follows the requests that were passed on before it. */
  join(mesh: Mesh): void {
    this.#mesh = mesh;
    mesh.serve(METHOD, async (_from, request) => {
      this.#apply(notice.parse(JSON.parse(request.toString())));
      return NO_BYTES;
    });
  }

  /** The new imports must be in force already. */
  announce(before: Settings, after: Settings): void {
    const changed = changedUsers(before, after);
    if (changed.length === 0) return;
    const request = Buffer.from(JSON.stringify(changed));
    for (const { name, profile } of this.#mesh?.peers.values() ?? [])
      if (profile.format >= 2) void this.#mesh?.call(name, METHOD, request, "core", TIMEOUT_MS);
    this.#apply(changed);
  }

  #apply(changed: Notice): void {
    const users = new Map(
      changed.map(({ user, account, publish }) => [
        user,
        { account, permissions: new Permissions({ publish }) },
      ]),
    );
    const accounts = this.#accounts.all();
    const routers = new Map(accounts.map(({ name, router }) => [name, router]));
    for (const { router } of accounts) {
      router.revoke(({ user, subject }) => {
        const known = users.get(user);
        if (known === undefined) return false;
        const home = routers.get(known.account);
        const names = home === router ? [subject] : ((home && router.border?.namesIn(home, subject)) ?? []);
        return !names.some((name) => known.permissions.mayPublish(name));
      });
    }
  }
}

/** Those who may have lost a right to publish. One who is gone belongs to no account. */
function changedUsers(before: Settings, after: Settings): Notice {
  const gone = (user: string): Notice => [{ user, account: "", publish: {} }];
  const present = new Map(after.users.map((user) => [user.name, user]));
  const hasSameImports = isDeepStrictEqual(importsOf(before), importsOf(after));
  const changed = before.users.flatMap((was) => {
    const user = present.get(was.name);
    if (user === undefined) return gone(was.name);
    const isSame = hasSameImports && isDeepStrictEqual(standingOf(was), standingOf(user));
    return isSame ? [] : [standingOf(user)];
  });
  if (before.users.length > 0 || after.users.length === 0) return changed;
  // The server has its first users, so whoever got in without being one has to log in anew.
  if (before.authUser === undefined) return after.admitsAnonymous ? [] : gone("");
  const user = present.get(before.authUser);
  return user === undefined ? gone(before.authUser) : [standingOf(user)];
}

function standingOf({ name: user, account, permissions }: UserOptions): Notice[number] {
  const allow = permissions?.publish?.allow ?? (permissions?.responses && []);
  return { user, account, publish: { allow, deny: permissions?.publish?.deny } };
}

function importsOf({ accounts }: Settings): unknown[] {
  return accounts.map(({ name, imports }) => [name, imports]);
}
