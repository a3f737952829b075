import type { ConfigEntry, Value } from "../language/tree.js";
import type { ConfigReading, Setting } from "../values.js";

/** Keys whose absence does no harm. Each gets a warning. */
export function ignored(keys: readonly string[]): Setting {
  return { keys, read: warnOf };
}

/** Keys whose absence would weaken security or lose data, unless the value asks for nothing. */
export function refused(keys: readonly string[], harm: string): Setting {
  return {
    keys,
    read(entry, reading) {
      if (!isSubstantial(entry.value)) return warnOf(entry, reading);
      reading.refuse(
        entry,
        `Holdfast does not implement ${entry.key}, and will not start without it: ${harm}`,
      );
    },
  };
}

function warnOf(entry: ConfigEntry, reading: ConfigReading): void {
  reading.warn(entry, `Holdfast does not implement ${entry.key}, so it has no effect`);
}

function isSubstantial(value: Value): boolean {
  if (value.kind === "block") return value.entries.size > 0;
  if (value.kind === "list") return value.items.length > 0;
  return value.kind !== "boolean" || value.value;
}

/** The rest of nats-server's top-level keys. */
export const UNIMPLEMENTED_SETTINGS: readonly Setting[] = [
  refused(["default_sentinel", "proxies"], "any client could connect"),
  refused(
    ["operator", "operators", "root", "roots", "root_operator", "root_operators", "trusted", "trusted_keys"],
    "any client could connect",
  ),
  refused(
    ["resolver", "account_resolver", "accounts_resolver", "resolver_tls", "resolver_preload"],
    "any client could connect",
  ),
  refused(["resolver_pinned_accounts"], "any account could connect"),
  refused(["ocsp"], "clients that insist on a stapled response could not connect"),
  refused(["proxy_protocol"], "clients would reach the server without the proxy"),
  refused(["gateway"], "messages would not reach the other clusters"),
  ignored([
    "connect_error_reports",
    "disable_sublist_cache",
    "feature_flags",
    "max_closed_clients",
    "no_fast_producer_stall",
    "no_header_support",
    "no_sublist_cache",
    "no_sys_acc",
    "no_system",
    "no_system_account",
    "ocsp_cache",
    "prof_block_rate",
    "prof_port",
    "reconnect_error_reports",
    "remote_syslog",
    "server_metadata",
    "syslog",
    "write_timeout",
  ]),
];
