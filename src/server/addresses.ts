import { formatAddress } from "../config/addresses.js";
import type { LeafOptions } from "../config/leaf-options.js";
import { type Advertised, ANY_HOST, type Options, type TransportOptions } from "../config/options.js";
import { errorCode } from "../platform/disk.js";
import type { Address } from "../platform/network.js";
import { describeError } from "../support/errors.js";

const LOOPBACK_FOR_ANY = new Map([
  [ANY_HOST, "127.0.0.1"],
  ["::", "::1"],
]);

const LISTEN_FAILURES = new Map([
  ["EADDRINUSE", "the port is in use; stop what is using it or choose another"],
  ["EACCES", "this user may not use that port; choose another, above 1023"],
  ["EADDRNOTAVAIL", "this machine has no such address"],
  ["ENOTFOUND", "the host name is not known"],
  ["EAI_AGAIN", "the host name could not be looked up"],
]);

export function isAnyHost(host: string): boolean {
  return LOOPBACK_FOR_ANY.has(host);
}

export function advertisedAddress({ host, port }: Advertised, listeningPort: number): Address {
  return { host, port: port ?? listeningPort };
}

/** Where a client on this machine reaches a listener. */
export function localUrl(scheme: string, { host, port }: Address): string {
  return `${scheme}://${formatAddress({ host: LOOPBACK_FOR_ANY.get(host) ?? host, port })}`;
}

/** Of the URL for each listener. */
export function schemesOf({
  tls,
  allowNonTls,
  clusterTls,
  mqttTls,
  websocketTls,
  monitorTls,
  leafTls,
}: TransportOptions & LeafOptions): Record<
  "nats" | "cluster" | "leaf" | "mqtt" | "websocket" | "monitoring",
  string
> {
  return {
    nats: tls && !allowNonTls ? "tls" : "nats",
    cluster: clusterTls ? "tls" : "nats",
    leaf: leafTls ? "tls" : "nats",
    mqtt: mqttTls ? "mqtts" : "mqtt",
    websocket: websocketTls ? "wss" : "ws",
    monitoring: monitorTls ? "https" : "http",
  };
}

/** Keeps the cause's `code`, which is how a host program tells a taken port from other failures. */
export function listenFailure(purpose: string, address: Address, cause: unknown): Error {
  const code = errorCode(cause);
  const reason = LISTEN_FAILURES.get(code ?? "") ?? describeError(cause);
  const message = `Cannot listen for ${purpose} on ${formatAddress(address)}: ${reason}`;
  return Object.assign(new Error(message, { cause }), { code });
}

const PORT_OPTIONS = ["port", "clusterPort", "mqttPort", "websocketPort", "leafPort", "monitorPort"] as const;

export type BoundAddresses = Readonly<Record<(typeof PORT_OPTIONS)[number], Address | undefined>>;

/**
 * `next`, but with the current spelling of each listener that it leaves where it is. Test launchers start a server
 * on any free port, and then write the one that it took into the file that they reload.
 */
export function keepingListeners(current: Options, next: Options, bound: BoundAddresses): Options {
  const kept = { ...next };
  for (const option of PORT_OPTIONS) {
    const [port, address] = [current[option], bound[option]];
    const stays = next[option] === 0 || next[option] === address?.port;
    if (port !== undefined && stays) kept[option] = port;
  }
  const monitorStays = (next.monitorHost ?? next.host) === (current.monitorHost ?? current.host);
  return monitorStays ? { ...kept, monitorHost: current.monitorHost } : kept;
}
