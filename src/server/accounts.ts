import { ConfigError } from "../config/language/tree.js";
import { sharingProblems } from "../config/sharing-rules.js";
import type { Platform } from "../platform/platform.js";
import type { Accounts } from "../routing/account.js";
import { Configurator } from "../routing/configurator.js";
import { Tracer } from "../routing/tracing.js";
import type { ServerOptions } from "../config/options.js";
import { ANNOUNCED_VERSION } from "../support/reference.js";
import type { Reloadable } from "./reload.js";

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
