// Loaded only by a server that has a remote.
import { isIP, type Socket } from "node:net";
import { formatAddress } from "../config/addresses.js";
import { readCredentialsFile } from "../config/credentials-file.js";
import { type HubUrl, isWebSocketUrl, type LeafRemote } from "../config/leaf-options.js";
import type { Connection } from "../platform/network.js";
import { dial, NodeConnection } from "../platform/node/network.js";
import { loadMaterial, type Secured, Terminator } from "../platform/node/tls/terminator.js";
import { DEFAULT_TLS_SETTINGS, type TlsSettings } from "../platform/tls.js";
import type { DialHub, Signer } from "../protocols/leaf/transport.js";
import { describeError } from "../support/errors.js";

/** A greeting is mostly the addresses of the hub's nodes. */
const GREETING_BYTES_MAX = 64 * 1024;
const LINE_FEED = 0x0a;

const loadNkeys = async () => (await import("@nats-io/transport-node")).nkeys;
const loadWebSocket = () => import("../platform/node/websocket/client.js");

/** Loads what dialling it needs, and gives warnings. Throws if a certificate is unusable. */
export async function prepareRemote(remote: LeafRemote): Promise<readonly string[]> {
  if ((remote.credentialsFile ?? remote.nkeySeed) !== undefined) await loadNkeys();
  if (remote.urls.some(isWebSocketUrl)) await loadWebSocket();
  return remote.tls ? loadMaterial(remote.tls).warnings : [];
}

/** Every file is read anew for each attempt, so renewing one takes no reload. */
export const dialHub: DialHub = async (remote, url, tlsName, signal) => {
  const signer = await signerOf(remote);
  signal.throwIfAborted();
  return { connection: await new Attempt(remote, url, tlsName, signal).connect(), signer };
};

async function signerOf({ credentialsFile, nkeySeed }: LeafRemote): Promise<Signer | undefined> {
  const credentials = credentialsFile === undefined ? undefined : await readCredentialsFile(credentialsFile);
  const seed = credentials?.seed ?? nkeySeed;
  if (seed === undefined) return undefined;
  const pair = (await loadNkeys()).fromSeed(Buffer.from(seed));
  return (nonce) => ({
    ...(credentials ? { jwt: credentials.jwt } : { nkey: pair.getPublicKey() }),
    sig: Buffer.from(pair.sign(Buffer.from(nonce))).toString("base64url"),
  });
}

class Attempt {
  readonly #remote: LeafRemote;
  readonly #url: HubUrl;
  readonly #tlsName: string;
  readonly #signal: AbortSignal;
  /** Closes the socket, which ends whichever step is waiting on it. */
  readonly #ending = new AbortController();

  constructor(remote: LeafRemote, url: HubUrl, tlsName: string, signal: AbortSignal) {
    this.#remote = remote;
    this.#url = url;
    this.#tlsName = tlsName;
    this.#signal = signal;
  }

  async connect(): Promise<Connection> {
    const signal = this.#signal;
    const abort = (): void => this.#ending.abort(signal.reason);
    const release = (): void => signal.removeEventListener("abort", abort);
    signal.addEventListener("abort", abort);
    try {
      const dialling = dial(this.#url, this.#ending.signal);
      const raw = await this.#within(this.#remote.dialTimeoutMs, "it did not answer", dialling);
      // A "close" follows every error.
      raw.on("error", () => {}).once("close", release);
      return await (isWebSocketUrl(this.#url) ? this.#overWebSocket(raw) : this.#overTcp(raw));
    } catch (error) {
      release();
      // A name with several addresses fails with an error for each, and has no message of its own.
      const isSeveral = error instanceof AggregateError;
      this.#ending.abort(isSeveral ? new Error(error.errors.map(describeError).join(", ")) : error);
      throw this.#ending.signal.reason;
    }
  }

  /** Undefined leaves it to the hub. */
  get #tlsAsked(): TlsSettings | undefined {
    const { scheme } = this.#url;
    return this.#remote.tls ?? (scheme === "tls" || scheme === "wss" ? DEFAULT_TLS_SETTINGS : undefined);
  }

  async #overTcp(raw: Socket): Promise<Connection> {
    const asked = this.#tlsAsked;
    if (asked && asked.handshakeFirstMs > 0) {
      const { socket, session } = await this.#secure(raw, asked);
      return new NodeConnection(socket, session);
    }
    const received = await readGreeting(raw);
    const greeting = received.subarray(0, received.indexOf(LINE_FEED) + 1);
    const offer = tlsOfferIn(greeting);
    if (asked === undefined && offer !== "required") return new NodeConnection(raw);
    if (offer === "none") throw new Error("the remote asks for TLS, which the hub does not offer");
    // Anyone on the way could have added these bytes, and they must not pass for the hub's.
    if (received.length > greeting.length) throw new Error("it sent more than its greeting before TLS began");
    raw.read();
    const { socket, session } = await this.#secure(raw, asked ?? DEFAULT_TLS_SETTINGS);
    socket.unshift(greeting);
    return new NodeConnection(socket, session);
  }

  async #overWebSocket(raw: Socket): Promise<Connection> {
    const { openWebSocket } = await loadWebSocket();
    const asked = this.#tlsAsked;
    const secured = asked && (await this.#secure(raw, asked));
    if (raw.destroyed) throw new Error("the connection closed");
    const url = `${secured ? "wss" : "ws"}://${formatAddress(this.#url)}${this.#url.path}/leafnode`;
    return openWebSocket(secured?.socket ?? raw, secured?.session, url, this.#remote.websocketCompression);
  }

  /** The socket comes paused. */
  async #secure(raw: Socket, settings: TlsSettings): Promise<Secured> {
    const name = this.#tlsName;
    const terminator = new Terminator(settings);
    const handshake = terminator
      .dial(raw, name, isIP(name) === 0 ? name : undefined)
      .catch((cause: unknown) => {
        throw new Error(`TLS handshake error: ${describeError(cause)}`, { cause });
      });
    const secured = await this.#within(settings.timeoutMs, "the TLS handshake did not finish", handshake);
    secured.socket.pause();
    return secured;
  }

  #within<Result>(timeoutMs: number | undefined, lateness: string, step: Promise<Result>): Promise<Result> {
    if (timeoutMs === undefined) return step;
    const deadline = setTimeout(
      () => this.#ending.abort(new Error(`${lateness} within ${timeoutMs} ms`)),
      Math.min(timeoutMs, 2 ** 31 - 1),
    );
    return step.finally(() => clearTimeout(deadline));
  }
}

/** What has come by the end of the first line. The socket is left paused, with those bytes unread. */
function readGreeting(socket: Socket): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const parts: Buffer[] = [];
    let length = 0;
    const stop = (): void => void socket.pause().off("data", onData).off("end", onEnd).off("close", onEnd);
    const onEnd = (): void => {
      stop();
      reject(new Error("the connection closed before the hub's greeting"));
    };
    const onData = (bytes: Buffer): void => {
      const end = bytes.indexOf(LINE_FEED);
      if (length + (end < 0 ? bytes.length : end) > GREETING_BYTES_MAX) {
        stop();
        return reject(new Error(`its greeting is longer than ${GREETING_BYTES_MAX} bytes`));
      }
      parts.push(bytes);
      length += bytes.length;
      if (end < 0) return;
      stop();
      const received = Buffer.concat(parts);
      socket.unshift(received);
      resolve(received);
    };
    socket.on("data", onData).on("end", onEnd).on("close", onEnd).resume();
  });
}

/** A line that is no INFO offers nothing, and the link's own parser says what is wrong with it. */
function tlsOfferIn(greeting: Buffer): "required" | "available" | "none" {
  try {
    const info = JSON.parse(greeting.toString().replace(/^INFO/i, "")) as Record<string, unknown>;
    if (info["tls_required"] === true) return "required";
    return info["tls_available"] === true ? "available" : "none";
  } catch {
    return "none";
  }
}
