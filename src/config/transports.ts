import type { TlsSettings } from "../platform/tls.js";
import type { WebSocketSettings } from "../platform/websocket.js";
import type { Advertised, Options } from "./options.js";

/** How bytes reach each listener. Undefined TLS settings leave a listener in the clear. */
export interface TransportOptions {
  readonly tls?: TlsSettings | undefined;
  /** NATS clients may do without the TLS that is offered. */
  readonly allowNonTls?: boolean | undefined;
  readonly mqttTls?: TlsSettings | undefined;
  readonly clusterTls?: TlsSettings | undefined;
  /** The monitoring port speaks HTTPS, with the certificates of `tls`. */
  readonly monitorTls?: boolean | undefined;

  /** Undefined is the same as `host`. */
  readonly websocketHost?: string | undefined;
  /** Undefined serves no WebSocket, and 0 picks a free port. */
  readonly websocketPort?: number | undefined;
  readonly websocketTls?: TlsSettings | undefined;
  readonly websocketAdvertise?: Advertised | undefined;
  /** Undefined is the same as `pingIntervalMs`. */
  readonly websocketPingIntervalMs?: number | undefined;
  readonly websocket?: WebSocketSettings | undefined;
}

/** What makes the listeners' TLS unusable. Checked once the file and the flags are both read. */
export function transportProblems(options: Options): string[] {
  const { tls, allowNonTls, monitorTls, mqttTls, websocketTls, clusterTls } = options;
  // An empty block with allow_non_tls is how a server behind a proxy that does the TLS says so to clients.
  const blocks = {
    "": allowNonTls ? undefined : tls,
    "mqtt ": mqttTls,
    "websocket ": websocketTls,
    "cluster ": clusterTls,
  };
  const problems = Object.entries(blocks)
    .filter(([, settings]) => settings?.certificates.length === 0)
    .map(([block]) => `The ${block}tls block needs a certificate: set cert_file and key_file`);
  if (monitorTls && !tls?.certificates.length) {
    problems.push("Monitoring over https uses the clients' certificate: set tls { cert_file, key_file }");
  }
  return problems;
}

export function transportWarnings({
  tls,
  allowNonTls,
  mqttTls,
  websocketTls,
  clusterTls,
}: Options): string[] {
  const warnings: string[] = [];
  const trustsThePublic = (settings: TlsSettings | undefined): boolean =>
    settings?.verifiesClients === true && settings.caFile === undefined && settings.pinnedKeys.length === 0;
  if ([tls, mqttTls, websocketTls, clusterTls].some(trustsThePublic)) {
    warnings.push("Certificates are verified with no ca_file, so one from any public authority is trusted");
  }
  if (allowNonTls && tls?.verifiesClients) {
    warnings.push("With allow_non_tls, a client that does without TLS is asked for no certificate");
  }
  if (clusterTls?.insecure) warnings.push("The cluster's tls is insecure, so any server may pose as a route");
  return warnings;
}

/** As a browser spells it in its `Origin` header. */
export function parseOrigin(text: string): string | undefined {
  return /^https?:\/\/[^*]+$/i.test(text) && URL.canParse(text) ? new URL(text).origin : undefined;
}
