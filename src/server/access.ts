import type { Authenticator } from "../auth/authenticator.js";
import { type ConnectionType, GLOBAL_ACCOUNT_NAME } from "../config/access.js";
import { isLoopback } from "../config/addresses.js";
import { ConfigError } from "../config/language/tree.js";
import type { ServerOptions } from "../config/options.js";
import { sharingProblems } from "../config/sharing-rules.js";
import type { Logger } from "../platform/logger.js";
import type { Platform } from "../platform/platform.js";
import type { TlsSettings } from "../platform/tls.js";
import type { Accounts } from "../routing/account.js";
import { Configurator } from "../routing/configurator.js";
import type { Revocations } from "../routing/revocations.js";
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
  const { host, mqttHost = host, websocketHost = host } = options;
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
  return warnings;
}
