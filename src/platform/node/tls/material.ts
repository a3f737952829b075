import { constants, createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { createSecureContext, type SecureContext, type SecureContextOptions } from "node:tls";
import { errorCode } from "../../disk.js";
import type { KeyPairFiles, TlsSettings } from "../../tls.js";

/** Forward secrecy in every suite, which Node.js's own list does not insist on. */
const CIPHERS_DEFAULT = ["ECDHE+AESGCM", "ECDHE+CHACHA20", "ECDHE+AES+SHA1", "!aNULL", "!PSK"];

const READ_FAILURES = new Map([
  ["ENOENT", "there is no such file"],
  ["EISDIR", "it is a folder"],
  ["EACCES", "permission is denied"],
]);

export interface KeyPair {
  readonly certificate: X509Certificate;
  readonly context: SecureContext;
}

/** What the files of some TLS settings held when they were read. */
export interface Material {
  /** With the first key pair. */
  readonly options: SecureContextOptions;
  readonly keyPairs: readonly KeyPair[];
  readonly warnings: readonly string[];
}

/** Throws an error that names the file at fault. */
export function loadMaterial(settings: TlsSettings): Material {
  const common = commonOptions(settings);
  const warnings: string[] = [];
  const loaded = settings.certificates.map((files) => {
    const { certificate, cert, key } = readKeyPair(files);
    if (Date.parse(certificate.validTo) < Date.now()) {
      warnings.push(`The certificate ${files.certFile} expired on ${certificate.validTo}`);
    }
    const options = { ...common, cert, key };
    const context = explain(`cannot use ${files.certFile}`, () => createSecureContext(options));
    return { certificate, context, options };
  });
  return { options: loaded[0]?.options ?? common, keyPairs: loaded, warnings };
}

function commonOptions({ caFile, minVersion, ciphers, curves, verifiesClients }: TlsSettings) {
  // A resumed session skips the check of the certificate, which may have expired since.
  const resumption = verifiesClients ? constants.SSL_OP_NO_TICKET : 0;
  return {
    ca: caFile === undefined ? undefined : readCertificate(caFile).pem,
    // An intermediate authority is trusted for what it signs, without its root, and so without the root's other children.
    allowPartialTrustChain: caFile !== undefined,
    sessionIdContext: "holdfast",
    minVersion,
    ciphers: (ciphers.length > 0 ? ciphers : CIPHERS_DEFAULT).join(":"),
    honorCipherOrder: true,
    ecdhCurve: curves.length > 0 ? availableCurves(curves).join(":") : undefined,
    secureOptions: constants.SSL_OP_NO_RENEGOTIATION | resumption,
  } satisfies SecureContextOptions;
}

/** The newest come only with later versions of Node.js. */
function availableCurves(curves: readonly string[]): string[] {
  const available = curves.filter((ecdhCurve) => {
    try {
      return createSecureContext({ ecdhCurve }) !== undefined;
    } catch {
      return false;
    }
  });
  if (available.length > 0) return available;
  throw new Error(`this version of Node.js has none of the curve_preferences: ${curves.join(", ")}`);
}

function readKeyPair({ certFile, keyFile }: KeyPairFiles) {
  const { pem: cert, certificate } = readCertificate(certFile);
  const key = readPem(keyFile);
  if (key.includes("ENCRYPTED")) throw new Error(`the key in ${keyFile} must not need a passphrase`);
  const privateKey = explain(`${keyFile} holds no private key in PEM form`, () => createPrivateKey(key));
  if (!certificate.checkPrivateKey(privateKey)) {
    throw new Error(`the key in ${keyFile} is not that of the certificate in ${certFile}`);
  }
  return { certificate, cert, key };
}

/** Node.js takes a file of authorities that holds none, and then trusts nobody without saying why. */
function readCertificate(path: string) {
  const pem = readPem(path);
  const certificate = explain(`${path} holds no certificate in PEM form`, () => new X509Certificate(pem));
  return { pem, certificate };
}

function readPem(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (cause) {
    const reason = READ_FAILURES.get(errorCode(cause) ?? "") ?? String(cause);
    throw new Error(`cannot read ${path}: ${reason}`, { cause });
  }
}

function explain<T>(problem: string, attempt: () => T): T {
  try {
    return attempt();
  } catch (cause) {
    throw new Error(`${problem} (${tlsReason(cause)})`, { cause });
  }
}

/** OpenSSL's messages bury their few useful words among source files and line numbers. */
export function tlsReason(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return "reason" in error && typeof error.reason === "string" ? error.reason : error.message;
}
