import { formatAddress } from "../config/addresses.js";
import { ANY_HOST, type Advertised } from "../config/options.js";
import type { TransportOptions } from "../config/transports.js";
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
}: TransportOptions): Record<"nats" | "cluster" | "mqtt" | "websocket" | "monitoring", string> {
  return {
    nats: tls && !allowNonTls ? "tls" : "nats",
    cluster: clusterTls ? "tls" : "nats",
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
