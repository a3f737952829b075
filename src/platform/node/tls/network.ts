import type { Server, Socket } from "node:net";
import type { Address, Connection, ConnectionHandler, Listener } from "../../network.js";
import type { TlsOffer, TlsSession } from "../../tls.js";
import { dial, listenForSockets, NodeConnection, NodeNetwork } from "../network.js";
import type { AdmissionRules, TlsAcceptor } from "./acceptor.js";
import type { Terminator } from "./terminator.js";

type OnConnection = (connection: Connection) => void;

/** A network whose connections begin with a TLS handshake, for as long as its acceptor has certificates. */
export class TlsNetwork extends NodeNetwork {
  readonly #guard: (server: Server) => void;

  constructor(
    protected readonly acceptor: TlsAcceptor,
    guard: (server: Server) => void,
  ) {
    super();
    this.#guard = guard;
  }

  override async listen(address: Address, onConnection: OnConnection): Promise<Listener> {
    const onSocket = (socket: Socket): void => {
      const { terminator } = this.acceptor;
      if (terminator === undefined) onConnection(new NodeConnection(socket));
      else void this.accept(socket, terminator, onConnection);
    };
    const listener = await listenForSockets(address, onSocket, this.#guard);
    return {
      address: listener.address,
      close: () => {
        listener.close();
        this.acceptor.abandonHandshakes();
      },
    };
  }

  override async connect(address: Address, signal?: AbortSignal): Promise<Connection> {
    const raw = await dial(address, signal);
    const { terminator } = this.acceptor;
    if (terminator === undefined) return new NodeConnection(raw);
    const { socket, session } = await this.acceptor.dial(raw, terminator, address.host);
    return new NodeConnection(socket.pause(), session);
  }

  protected async accept(raw: Socket, terminator: Terminator, onConnection: OnConnection): Promise<void> {
    const admitted = await this.acceptor.admit(raw, terminator);
    if (admitted) onConnection(new NodeConnection(admitted.socket, admitted.session));
  }
}

/** For NATS clients, which expect to be greeted before the handshake unless they are told otherwise. */
export class GreetingTlsNetwork extends TlsNetwork {
  allowsPlain = false;

  protected override async accept(
    raw: Socket,
    terminator: Terminator,
    onConnection: OnConnection,
  ): Promise<void> {
    const { handshakeFirstMs, verifiesClients } = terminator.settings;
    const offer = { required: !this.allowsPlain, verifiesClients };
    const negotiate = async (rules: AdmissionRules): Promise<Connection | undefined> => {
      const admitted = await this.acceptor.admit(raw, terminator, rules);
      return admitted && new NodeConnection(admitted.socket, admitted.session, offer);
    };
    const plainRefusal = "-ERR 'Secure Connection - TLS Required'\r\n";
    const beginsUnasked =
      handshakeFirstMs === Infinity ||
      (handshakeFirstMs > 0 && (await this.acceptor.peek(raw, handshakeFirstMs)) === "tls");
    if (beginsUnasked) {
      const connection = await negotiate({ plainRefusal });
      if (connection) onConnection(connection);
    } else if (raw.readable) {
      const negotiated = negotiate({ allowsPlain: this.allowsPlain, plainRefusal });
      onConnection(new GreetedConnection(raw, offer, negotiated));
    } else raw.destroy();
  }
}

const LINE_FEED = 0x0a;

/**
 * A connection whose first line goes in the clear, as NATS's INFO does to tell a client to begin TLS. Whatever
 * else is written waits for the handshake, so its owner need not know of one.
 */
class GreetedConnection implements Connection {
  readonly remote: Address;
  #inner: Connection | undefined = undefined;
  /** What was asked of it before there was a connection to ask. */
  #deferred: ((inner: Connection) => void)[] = [];
  #deferredBytes = 0;
  #handler: ConnectionHandler | undefined = undefined;
  #greeted = false;
  #refused = false;
  readonly #raw: Socket;

  /** `negotiated` gives undefined if the client is refused. */
  constructor(
    raw: Socket,
    readonly tlsOffer: TlsOffer,
    negotiated: Promise<Connection | undefined>,
  ) {
    this.#raw = raw;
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
    if (clearBytes > 0 && this.#raw.writable) this.#raw.write(bytes.subarray(0, clearBytes));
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
    (this.#inner ?? this.#raw).destroy();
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
