// Loaded only when there is TLS to speak.
import { constants, createHash, createPrivateKey, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { isIP, type Socket } from "node:net";
import {
  connect,
  createSecureContext,
  createServer,
  type SecureContext,
  type SecureContextOptions,
  type Server,
  type TLSSocket,
} from "node:tls";
import { describeReadFailure } from "../../disk.js";
import type { KeyPairFiles, PeerIdentities, TlsSession, TlsSettings } from "../../tls.js";

export interface Secured {
  readonly socket: TLSSocket;
  readonly session: TlsSession;
  /** Of the peer's public key, if it gave a certificate. */
  readonly fingerprint: string | undefined;
}

const ignore = (): void => {};

/** Shakes hands under one reading of some TLS settings. It sets no deadline: closing the socket ends a wait. */
export class Terminator {
  readonly #material: Material;
  /** It never listens. Only a `Server` has a documented way to say whether a client's certificate is trusted. */
  readonly #server: Server;
  /** By their two ends, since that is all that a `TLSSocket` tells of the socket beneath it. */
  readonly #waiting = new Map<string, (outcome: TLSSocket | Error) => void>();
  readonly #knownHosts: readonly string[];

  /** `knownHosts` are the names under which the cluster's nodes are known. Throws if a file is unusable. */
  constructor(
    readonly settings: TlsSettings,
    knownHosts: readonly string[] = [],
  ) {
    this.#knownHosts = knownHosts;
    const { options, keyPairs } = (this.#material = loadMaterial(settings));
    this.#server = createServer({
      ...options,
      requestCert: settings.verifiesClients,
      // Judged in `#vet`, which can say why.
      rejectUnauthorized: false,
      SNICallback: (name, use) =>
        use(null, keyPairs.find(({ certificate }) => namesHost(certificate, name))?.context),
    });
    // A server leaves `allowPartialTrustChain` out of the context that it makes, and has no public way to be given one.
    if (keyPairs[0]) Object.assign(this.#server, { _sharedCreds: keyPairs[0].context });
    this.#server.on("secureConnection", (socket) => this.#settle(socket, socket));
    this.#server.on("tlsClientError", (error, socket) => this.#settle(socket, new Error(tlsReason(error))));
  }

  get warnings(): readonly string[] {
    return this.#material.warnings;
  }

  async accept(raw: Socket): Promise<Secured> {
    const ends = endsOf(raw);
    const outcome = await new Promise<TLSSocket | Error>((resolve) => {
      this.#waiting.set(ends, resolve);
      raw.once("close", () => setImmediate(resolve, new Error("the connection closed")));
      this.#server.emit("connection", raw);
    });
    this.#waiting.delete(ends);
    if (outcome instanceof Error) throw outcome;
    const { verifiesClients, knownHostsOnly } = this.settings;
    return this.#vet(outcome, verifiesClients, knownHostsOnly ? this.#knownHosts : undefined);
  }

  /** `servername` asks the other end for its certificate of that name. */
  async dial(raw: Socket, host: string, servername?: string): Promise<Secured> {
    const { keyPairs, options } = this.#material;
    const socket = connect({
      socket: raw,
      servername,
      secureContext: keyPairs[0]?.context ?? createSecureContext(options),
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    }).on("error", ignore);
    const closed = once(socket, "close").then(() => Promise.reject(new Error("the connection closed")));
    await Promise.race([once(socket, "secureConnect"), closed]).catch((cause: unknown) => {
      throw new Error(tlsReason(cause), { cause });
    });
    // Nodes are dialled by number, even those whose certificates have only the name that a route gives.
    const { insecure } = this.settings;
    return this.#vet(socket, !insecure, insecure ? undefined : [host, ...this.#knownHosts]);
  }

  allowsKey(fingerprint: string | undefined): boolean {
    const { pinnedKeys } = this.settings;
    return pinnedKeys.length === 0 || (fingerprint !== undefined && pinnedKeys.includes(fingerprint));
  }

  #settle(socket: TLSSocket, outcome: TLSSocket | Error): void {
    const resolve = this.#waiting.get(endsOf(socket.on("error", ignore)));
    if (resolve === undefined) socket.destroy();
    else resolve(outcome);
  }

  #vet(socket: TLSSocket, needsTrust: boolean, hosts: readonly string[] | undefined): Secured {
    if (socket.destroyed) throw new Error("the connection closed");
    const certificate = socket.getPeerX509Certificate();
    const trusted = socket.authorized ? certificate : undefined;
    if (needsTrust && certificate === undefined) throw new Error("it gave no certificate");
    if (needsTrust && trusted === undefined) {
      throw new Error(`its certificate is not trusted (${String(socket.authorizationError)})`);
    }
    if (hosts && !hosts.some((host) => trusted && namesHost(trusted, host))) {
      throw new Error(`its certificate is not for ${[...new Set(hosts)].join(" or ")}`);
    }
    const fingerprint = certificate && keyFingerprint(certificate);
    if (!this.allowsKey(fingerprint)) throw new Error(`its key ${fingerprint} is not in pinned_certs`);
    const session = {
      version: (socket.getProtocol() ?? "").replace("TLSv", ""),
      cipher: socket.getCipher().standardName,
      peer: trusted && identitiesOf(trusted),
      mapsIdentity: this.settings.mapsIdentity,
    };
    return { socket, session, fingerprint };
  }
}

function endsOf({ localAddress, localPort, remoteAddress, remotePort }: Socket): string {
  return `${localAddress} ${localPort} ${remoteAddress} ${remotePort}`;
}

function namesHost(certificate: X509Certificate, host: string): boolean {
  // `checkHost` throws on some text, and this may be a stranger's.
  if (isIP(host) === 0)
    return /^[\w.-]+$/.test(host) && certificate.checkHost(host, { subject: "never" }) !== undefined;
  return certificate.checkIP(host.replace(/%.*/, "")) !== undefined;
}

/** Node.js quotes a name as JSON if it could be mistaken for several, so splitting at commas is not enough. */
const ALTERNATIVE_NAME = /([^:,]+):("(?:[^"\\]|\\.)*"|[^,]*)(?:, |$)/gy;

/** Whatever its type says, a certificate may have no subject. SPIFFE's often do not. */
export function identitiesOf({
  subject = "",
  subjectAltName = "",
}: Partial<X509Certificate>): PeerIdentities {
  const names = [...subjectAltName.matchAll(ALTERNATIVE_NAME)];
  const ofKind = (wanted: string): string[] =>
    names
      .filter(([, kind]) => kind === wanted)
      .map(([, , name = ""]) => (name.startsWith('"') ? String(JSON.parse(name)) : name));
  return {
    emails: ofKind("email"),
    dnsNames: ofKind("DNS"),
    uris: ofKind("URI"),
    // One part a line, and already escaped as RFC 2253 asks.
    subject: subject
      .split("\n")
      .map((part) => part.split(" + ").toReversed().join("+"))
      .toReversed()
      .join(","),
  };
}

/** As `pinned_certs` spells it. */
export function keyFingerprint({ publicKey }: X509Certificate): string {
  return createHash("sha256")
    .update(publicKey.export({ type: "spki", format: "der" }))
    .digest("hex");
}

/** Forward secrecy in every suite, which Node.js's own list does not insist on. */
const CIPHERS_DEFAULT = ["ECDHE+AESGCM", "ECDHE+CHACHA20", "ECDHE+AES+SHA1", "!aNULL", "!PSK"];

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
    throw new Error(describeReadFailure(path, cause), { cause });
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
