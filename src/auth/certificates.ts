import type { PeerIdentities } from "../platform/tls.js";

/** The names that `verify_and_map` looks for among the users, in nats-server's order. */
export function certificateNames(peer: PeerIdentities | undefined): string[] {
  return peer === undefined ? [] : [...peer.emails, ...peer.dnsNames, ...peer.uris, peer.subject];
}

/**
 * One spelling for a distinguished name, which tools print with their own spacing and order of parts. Undefined
 * for any other kind of name.
 */
export function canonicalSubject(name: string): string | undefined {
  const parts: string[] = [];
  for (const part of name.match(/(?:\\.|[^\\,+])+/gs) ?? []) {
    const [, type, value] = /^\s*([A-Za-z\d.]+)\s*=(.*)$/s.exec(part) ?? [];
    if (type === undefined || value === undefined) return undefined;
    parts.push(`${type.toUpperCase()}=${value.trim()}`);
  }
  return parts.length === 0 ? undefined : parts.toSorted().join(",");
}
