// Addresses as the config file and the flags both spell them. Each parser gives undefined for a bad one.

import type { Address } from "../platform/network.js";
import { PORT_MAX, type Advertised, type RouteCredentials, type ConfiguredRoute } from "./options.js";

const CLUSTER_PORT_DEFAULT = 6222;

const URL_PARTS =
  /^(?:[a-z][a-z\d+.-]*:\/\/)?(?:([^:]*?)(?::(.*))?@)?(?:\[([\da-f:.%\w]+)\]|([\w.-]*))(?::(-1|\d+))?\/?$/i;

export interface ClusterUrl {
  /** May be empty. */
  readonly host: string;
  /** As written, so it may be 0 or -1. */
  readonly port: number | undefined;
  readonly credentials: RouteCredentials | undefined;
}

/** `nats://user:password@host:port`, of which any part may be left out. The scheme means nothing. */
export function parseClusterUrl(text: string): ClusterUrl | undefined {
  const match = URL_PARTS.exec(text.trim());
  // Two URLs run together would otherwise pass for one with a long password.
  if (match === null || text.split("://").length > 2) return undefined;
  const [, user, password = "", bracketed, plain = "", digits] = match;
  const port = digits === undefined ? undefined : Number(digits);
  if (port !== undefined && port > PORT_MAX) return undefined;
  const credentials = user === undefined ? undefined : { user: decode(user), password: decode(password) };
  return { host: bracketed ?? plain, port, credentials };
}

export function parseRoute(text: string): ConfiguredRoute | undefined {
  const { host, port = CLUSTER_PORT_DEFAULT, credentials } = parseClusterUrl(text) ?? {};
  return host && port > 0 ? { host, port, credentials } : undefined;
}

/** A host, with a port if that differs from the one listened on. */
export function parseAdvertised(text: string): Advertised | undefined {
  const { host, port, credentials } = parseClusterUrl(text) ?? {};
  if (!host || credentials !== undefined) return undefined;
  return { host, port: port !== undefined && port > 0 ? port : undefined };
}

/** For an error message. The text is malformed, so whatever might be a password is left out. */
export function withoutCredentials(text: string): string {
  const [, scheme = "", rest = ""] = /^([a-z-]+:\/\/)?(.*)$/is.exec(text) ?? [];
  if (rest.includes("@")) return `${scheme}[REDACTED]${rest.slice(rest.lastIndexOf("@"))}`;
  return scheme + rest.replace(/:(?!-?\d{0,5}$).*/s, ":[REDACTED]");
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || /^127(?:\.\d+){3}$/.test(host);
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    // A "%" that starts no escape stands for itself.
    return text;
  }
}
