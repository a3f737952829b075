// Loaded only when some listener has TLS.

import type { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { isIP, type Socket } from "node:net";
import { connect, createServer, type Server, type TLSSocket } from "node:tls";
import type { TlsSession, TlsSettings } from "../../tls.js";
import { identitiesOf, keyFingerprint } from "./identities.js";
import { loadMaterial, tlsReason, type Material } from "./material.js";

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

  /** `knownHosts` are the names under which the cluster's nodes are known. Throws if a file is unusable. */
  constructor(
    readonly settings: TlsSettings,
    private readonly knownHosts: readonly string[] = [],
  ) {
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
    return this.#vet(outcome, verifiesClients, knownHostsOnly ? this.knownHosts : undefined);
  }

  async dial(raw: Socket, host: string): Promise<Secured> {
    const socket = connect({
      socket: raw,
      secureContext: this.#material.keyPairs[0]?.context,
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    }).on("error", ignore);
    const closed = once(socket, "close").then(() => Promise.reject(new Error("the connection closed")));
    await Promise.race([once(socket, "secureConnect"), closed]).catch((cause: unknown) => {
      throw new Error(tlsReason(cause), { cause });
    });
    // Nodes are dialled by number, even those whose certificates have only the name that a route gives.
    const { insecure } = this.settings;
    return this.#vet(socket, !insecure, insecure ? undefined : [host, ...this.knownHosts]);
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
