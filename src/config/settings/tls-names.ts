// nats-server's names for cipher suites and curves, which are Go's, and OpenSSL's for the same.

export const CIPHER_SUITES: ReadonlyMap<string, string> = new Map([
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
export const INSECURE_CIPHER_SUITES: ReadonlyMap<string, string> = new Map([
  ["TLS_RSA_WITH_AES_128_GCM_SHA256", "AES128-GCM-SHA256"],
  ["TLS_RSA_WITH_AES_256_GCM_SHA384", "AES256-GCM-SHA384"],
  ["TLS_RSA_WITH_AES_128_CBC_SHA", "AES128-SHA"],
  ["TLS_RSA_WITH_AES_256_CBC_SHA", "AES256-SHA"],
  ["TLS_RSA_WITH_AES_128_CBC_SHA256", "AES128-SHA256"],
  ...withEitherKey([["AES_128_CBC_SHA256", "AES128-SHA256"]]),
]);

export const CURVES: ReadonlyMap<string, string> = new Map([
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
