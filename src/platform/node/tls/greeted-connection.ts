import type { Socket } from "node:net";
import type { Address, Connection, ConnectionHandler } from "../../network.js";
import type { TlsOffer, TlsSession } from "../../tls.js";

const LINE_FEED = 0x0a;

/**
 * A connection whose first line goes in the clear, as NATS's INFO does to tell a client to begin TLS. Whatever
 * else is written waits for the handshake, so its owner need not know of one.
 */
export class GreetedConnection implements Connection {
  readonly remote: Address;
  #inner: Connection | undefined = undefined;
  /** What was asked of it before there was a connection to ask. */
  #deferred: ((inner: Connection) => void)[] = [];
  #deferredBytes = 0;
  #handler: ConnectionHandler | undefined = undefined;
  #greeted = false;
  #refused = false;

  /** `negotiated` gives undefined if the client is refused. */
  constructor(
    private readonly raw: Socket,
    readonly tlsOffer: TlsOffer,
    negotiated: Promise<Connection | undefined>,
  ) {
    this.remote = { host: raw.remoteAddress ?? "", port: raw.remotePort ?? 0 };
    void negotiated.then((inner) => this.#settle(inner));
  }

  get tls(): TlsSession | undefined {
    return this.#inner?.tls;
  }

  get pendingBytes(): number {
    return this.#inner?.pendingBytes ?? this.#deferredBytes;
  }

  start(handler: ConnectionHandler): void {
    this.#handler = handler;
    if (this.#refused) setImmediate(() => handler.onClose());
    else this.#whenSettled((inner) => inner.start(handler));
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (this.#inner) return this.#inner.write(bytes, onWritten);
    const clearBytes = this.#greeted ? 0 : bytes.indexOf(LINE_FEED) + 1;
    this.#greeted = true;
    if (clearBytes > 0 && this.raw.writable) this.raw.write(bytes.subarray(0, clearBytes));
    this.#deferredBytes += bytes.length - clearBytes;
    this.#whenSettled((inner) => inner.write(bytes.subarray(clearBytes), onWritten));
  }

  pause(): void {
    this.#whenSettled((inner) => inner.pause());
  }

  resume(): void {
    this.#whenSettled((inner) => inner.resume());
  }

  end(): void {
    this.#whenSettled((inner) => inner.end());
  }

  destroy(): void {
    (this.#inner ?? this.raw).destroy();
  }

  #whenSettled(action: (inner: Connection) => void): void {
    if (this.#inner) action(this.#inner);
    else if (!this.#refused) this.#deferred.push(action);
  }

  #settle(inner: Connection | undefined): void {
    this.#inner = inner;
    this.#refused = inner === undefined;
    const deferred = this.#deferred.splice(0);
    if (inner === undefined) return this.#handler?.onClose();
    for (const action of deferred) action(inner);
  }
}
