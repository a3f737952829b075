import { DEFAULT_TLS_SETTINGS, type KeyPairFiles, type TlsSettings } from "../../platform/tls.js";
import { ConfigError, type ConfigEntry } from "../language/tree.js";
import {
  type ConfigReading,
  mismatch,
  option,
  parseDurationMs,
  readBlock,
  readBoolean,
  readDurationMs,
  readInteger,
  readPath,
  readText,
  readTexts,
  type Setting,
} from "../values.js";
import { refused } from "./unimplemented.js";

// nats-server's names for cipher suites and curves, which are Go's, and OpenSSL's for the same.

const CIPHER_SUITES: ReadonlyMap<string, string> = new Map([
  ["TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256"],
  ["TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"],
  ["TLS_CHACHA20_POLY1305_SHA256", "TLS_CHACHA20_POLY1305_SHA256"],
  ...withEitherKey([
    ["AES_128_GCM_SHA256", "AES128-GCM-SHA256"],
    ["AES_256_GCM_SHA384", "AES256-GCM-SHA384"],
    ["CHACHA20_POLY1305", "CHACHA20-POLY1305"],
    ["CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"],
    ["AES_128_CBC_SHA", "AES128-SHA"],
    ["AES_256_CBC_SHA", "AES256-SHA"],
  ]),
]);

/** Only with `allow_insecure_cipher_suites`. RC4 and 3DES are not to be had even so. */
const INSECURE_CIPHER_SUITES: ReadonlyMap<string, string> = new Map([
  ["TLS_RSA_WITH_AES_128_GCM_SHA256", "AES128-GCM-SHA256"],
  ["TLS_RSA_WITH_AES_256_GCM_SHA384", "AES256-GCM-SHA384"],
  ["TLS_RSA_WITH_AES_128_CBC_SHA", "AES128-SHA"],
  ["TLS_RSA_WITH_AES_256_CBC_SHA", "AES256-SHA"],
  ["TLS_RSA_WITH_AES_128_CBC_SHA256", "AES128-SHA256"],
  ...withEitherKey([["AES_128_CBC_SHA256", "AES128-SHA256"]]),
]);

const CURVES: ReadonlyMap<string, string> = new Map([
  ["X25519MLKEM768", "X25519MLKEM768"],
  ["X25519", "X25519"],
  ["CURVEP256", "P-256"],
  ["CURVEP384", "P-384"],
  ["CURVEP521", "P-521"],
]);

function withEitherKey(suites: readonly (readonly [string, string])[]): [string, string][] {
  return ["ECDSA", "RSA"].flatMap((key) =>
    suites.map(([go, openssl]): [string, string] => [
      `TLS_ECDHE_${key}_WITH_${go}`,
      `ECDHE-${key}-${openssl}`,
    ]),
  );
}

/** What `handshake_first: auto` waits for a client to begin. */
const AUTO_FALLBACK_MS = 50;
const TIMEOUT_MS_MAX = 120_000;

type TlsOption = "tls" | "mqttTls" | "websocketTls" | "clusterTls" | "leafTls";
type Draft = { -readonly [Name in keyof TlsSettings]: TlsSettings[Name] };

export const TLS_SETTINGS: readonly Setting[] = [
  tlsSetting("tls"),
  option(["allow_non_tls"], "allowNonTls", readBoolean),
];

/** The `tls` block of one listener. */
export function tlsSetting(option: TlsOption): Setting {
  return {
    keys: ["tls"],
    read: (block, reading) => reading.set(block, { [option]: readTls(block, reading, option) }),
  };
}

/** A remote's block is for dialling, so its certificate is optional, and its authorities and pins judge the hub. */
export function readTls(block: ConfigEntry, reading: ConfigReading, use: TlsOption | "remote"): TlsSettings {
  const isCluster = use === "clusterTls";
  const tls: Draft = { ...DEFAULT_TLS_SETTINGS };
  const pair = new KeyPairReader();
  let suites: ConfigEntry | undefined;
  let allowsInsecureSuites = false;
  reading.block(readBlock(block), [
    ...pair.settings,
    { keys: ["certs", "certificates"], read: (entry) => (tls.certificates = readKeyPairs(entry, reading)) },
    { keys: ["ca_file"], read: (entry) => (tls.caFile = readPath(entry)) },
    { keys: ["verify"], read: (entry) => (tls.verifiesClients = readBoolean(entry)) },
    { keys: ["timeout"], read: (entry) => (tls.timeoutMs = readHandshakeTimeoutMs(entry)) },
    { keys: ["min_version"], read: (entry) => (tls.minVersion = readMinVersion(entry)) },
    { keys: ["cipher_suites"], read: (entry) => (suites = entry) },
    { keys: ["allow_insecure_cipher_suites"], read: (entry) => (allowsInsecureSuites = readBoolean(entry)) },
    { keys: ["curve_preferences"], read: (entry) => (tls.curves = readNames(entry, CURVES)) },
    { keys: ["pinned_certs"], read: (entry) => (tls.pinnedKeys = readPins(entry)) },
    {
      keys: ["handshake_first", "first", "immediate"],
      read: (entry) => (tls.handshakeFirstMs = readHandshakeFirstMs(entry)),
    },
    ...(use === "remote" ? remoteSettings(tls) : isCluster ? clusterSettings(tls) : clientSettings(tls)),
    refused(["ocsp_peer"], "a revoked certificate would be taken"),
    refused(
      ["cert_store", "cert_match", "cert_match_by", "cert_match_skip_invalid", "ca_certs_match"],
      "certificates are read only from files",
    ),
    {
      keys: ["connection_rate_limit"],
      read: (entry) => (tls.handshakesPerSecondMax = readInteger(entry, 0) || undefined),
    },
  ]);

  const single = pair.finish(block);
  if (single && tls.certificates.length > 0) reading.refuse(block, "tls takes cert_file or certs, not both");
  if (single) tls.certificates = [single];
  if (suites) tls.ciphers = readSuites(suites, allowsInsecureSuites);
  tls.verifiesClients ||= tls.mapsIdentity || isCluster;
  if (tls.pinnedKeys.length > 0 && !tls.verifiesClients && use !== "remote") {
    reading.refuse(block, "pinned_certs needs verify, without which clients give no certificate");
  }
  return tls;
}

function clientSettings(tls: Draft): Setting[] {
  return [
    { keys: ["verify_and_map"], read: (entry) => (tls.mapsIdentity = readBoolean(entry)) },
    refused(
      ["insecure", "verify_cert_and_check_known_urls"],
      "here it means nothing, as it is for a cluster",
    ),
  ];
}

function remoteSettings(tls: Draft): Setting[] {
  return [
    { keys: ["insecure"], read: (entry) => (tls.insecure = readBoolean(entry)) },
    // A hub and its leaves often share one block, and a hub's certificate is verified in any case.
    { keys: ["verify_and_map"], read: (entry) => void readBoolean(entry) },
    refused(["verify_cert_and_check_known_urls"], "here it means nothing, as it is for a cluster"),
  ];
}

function clusterSettings(tls: Draft): Setting[] {
  return [
    { keys: ["insecure"], read: (entry) => (tls.insecure = readBoolean(entry)) },
    {
      keys: ["verify_cert_and_check_known_urls"],
      read: (entry) => (tls.knownHostsOnly = readBoolean(entry)),
    },
    refused(["verify_and_map"], "any trusted certificate could join the cluster; use pinned_certs"),
  ];
}

class KeyPairReader {
  #certFile: string | undefined = undefined;
  #keyFile: string | undefined = undefined;
  readonly settings: readonly Setting[] = [
    { keys: ["cert_file"], read: (entry) => (this.#certFile = readPath(entry)) },
    { keys: ["key_file"], read: (entry) => (this.#keyFile = readPath(entry)) },
  ];

  /** Undefined if the block names neither file. */
  finish({ position }: ConfigEntry): KeyPairFiles | undefined {
    const [certFile, keyFile] = [this.#certFile, this.#keyFile];
    if (certFile !== undefined && keyFile !== undefined) return { certFile, keyFile };
    if (certFile === keyFile) return undefined;
    throw ConfigError.at(position, certFile ? "cert_file needs a key_file" : "key_file needs a cert_file");
  }
}

function readKeyPairs(entry: ConfigEntry, reading: ConfigReading): KeyPairFiles[] {
  const items = entry.value.kind === "list" ? entry.value.items : [entry.value];
  return items.flatMap((value) => {
    const pair = new KeyPairReader();
    reading.block(readBlock({ ...entry, value }), pair.settings);
    return pair.finish(entry) ?? [];
  });
}

/** As in nats-server, 0 means the default. */
export function readHandshakeTimeoutMs(entry: ConfigEntry): number {
  const timeoutMs = readDurationMs(entry) || DEFAULT_TLS_SETTINGS.timeoutMs;
  if (timeoutMs > TIMEOUT_MS_MAX) throw mismatch(entry, "at most 2m");
  return timeoutMs;
}

function readMinVersion(entry: ConfigEntry): TlsSettings["minVersion"] {
  const version = readText(entry);
  if (version === "1.2" || version === "1.3") return `TLSv${version}`;
  throw mismatch(entry, '"1.2" or "1.3"');
}

function readHandshakeFirstMs(entry: ConfigEntry): number {
  const text = readText(entry).toLowerCase();
  if (["true", "on", "yes"].includes(text)) return Infinity;
  if (["false", "off", "no"].includes(text)) return 0;
  if (["auto", "auto_fallback"].includes(text)) return AUTO_FALLBACK_MS;
  const delayMs = parseDurationMs(text) ?? Infinity;
  if (delayMs <= TIMEOUT_MS_MAX) return delayMs;
  throw mismatch(entry, 'true, false, auto or a duration up to 2m, such as "300ms"');
}

function readSuites(entry: ConfigEntry, allowsInsecure: boolean): string[] {
  const insecure = readTexts(entry).find((name) => INSECURE_CIPHER_SUITES.has(name.toUpperCase()));
  if (insecure !== undefined && !allowsInsecure) {
    throw ConfigError.at(entry.position, `${insecure} is insecure, and needs allow_insecure_cipher_suites`);
  }
  return readNames(entry, new Map([...CIPHER_SUITES, ...INSECURE_CIPHER_SUITES]));
}

function readNames(entry: ConfigEntry, known: ReadonlyMap<string, string>): string[] {
  const names = readTexts(entry);
  if (names.length === 0) throw ConfigError.at(entry.position, `${entry.key} must not be empty`);
  return names.map((name) => {
    const found = known.get(name.toUpperCase());
    if (found !== undefined) return found;
    throw ConfigError.at(entry.position, `${entry.key} has ${JSON.stringify(name)}, which is not supported`);
  });
}

function readPins(entry: ConfigEntry): string[] {
  const pins = readTexts(entry).map((pin) => pin.toLowerCase());
  if (pins.every((pin) => /^[\da-f]{64}$/.test(pin))) return pins;
  throw ConfigError.at(
    entry.position,
    "each of pinned_certs must be a public key's SHA-256, as 64 hex digits",
  );
}
