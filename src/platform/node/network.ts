import { once } from "node:events";
import { connect, createServer, isIP, type LookupFunction, type Server, type Socket } from "node:net";
import { assert } from "../../support/assert.js";
import { asError } from "../../support/errors.js";
import type { Address, Connection, ConnectionHandler, Listener, Network } from "../network.js";
import type { TlsOffer, TlsSession } from "../tls.js";
import { resolveHost } from "./resolver.js";

/** Every client reconnects at once after a restart. The kernel lowers this to its own limit. */
const BACKLOG = 65_535;

const ignore = (): void => {};

export class NodeNetwork implements Network {
  listen(address: Address, onConnection: (connection: Connection) => void): Promise<Listener> {
    return listenForSockets(address, (socket) => onConnection(new NodeConnection(socket)));
  }

  async connect(address: Address, signal?: AbortSignal): Promise<Connection> {
    return new NodeConnection(await dial(address, signal));
  }

  resolve(host: string, signal?: AbortSignal): Promise<string[]> {
    return resolveHost(host, signal);
  }
}

/** Each socket comes paused. `guard` is given the server before it listens. */
export async function listenForSockets(
  address: Address,
  onSocket: (socket: Socket) => void,
  guard?: (server: Server) => void,
): Promise<Listener> {
  const server = createServer({ noDelay: true, pauseOnConnect: true, allowHalfOpen: true }, onSocket);
  guard?.(server);
  return { address: await bind(server, address), close: () => void server.close() };
}

export async function dial({ host, port }: Address, signal?: AbortSignal): Promise<Socket> {
  const lookup: LookupFunction = (name, _, answer) =>
    void resolveHost(name, signal).then(
      (addresses) =>
        answer(
          null,
          addresses.map((address) => ({ address, family: isIP(address) })),
        ),
      (error: unknown) => answer(asError(error), []),
    );
  const options = { host, port, lookup, signal, autoSelectFamily: true, noDelay: true, allowHalfOpen: true };
  const socket = connect(options).pause();
  await once(socket, "connect");
  return socket;
}

/** Starts listening, and gives the address that was bound. */
export async function bind(server: Server, { host, port }: Address): Promise<Address> {
  await once(server.listen({ host, port, backlog: BACKLOG, exclusive: true }), "listening");
  // A failed accept, for want of descriptors say, costs that one connection and no other.
  server.on("error", ignore);
  const bound = server.address();
  assert(typeof bound === "object" && bound !== null, "a TCP listener has an address");
  return { host: bound.address, port: bound.port };
}

export class NodeConnection implements Connection {
  readonly remote: Address;
  private handler: ConnectionHandler | undefined = undefined;
  private closed = false;

  constructor(
    private readonly socket: Socket,
    readonly tls?: TlsSession,
    readonly tlsOffer?: TlsOffer,
  ) {
    this.remote = { host: socket.remoteAddress ?? "", port: socket.remotePort ?? 0 };
    // A "close" follows every error.
    socket.on("error", ignore);
    // Deferred, so that the answers to the peer's last bytes are written first.
    socket.on("end", () => setImmediate(() => this.end()));
    socket.on("close", () => {
      this.closed = true;
      this.handler?.onClose();
    });
  }

  get pendingBytes(): number {
    return this.socket.writableLength;
  }

  start(handler: ConnectionHandler): void {
    this.handler = handler;
    if (this.closed) setImmediate(() => handler.onClose());
    else this.socket.on("data", (bytes: Buffer) => handler.onData(bytes)).resume();
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (!this.socket.writable) return;
    if (onWritten === undefined) {
      this.socket.write(bytes);
      return;
    }
    this.socket.write(bytes, (error) => {
      if (!error && !this.socket.destroyed) onWritten();
    });
  }

  pause(): void {
    this.socket.pause();
  }

  resume(): void {
    if (this.handler !== undefined) this.socket.resume();
  }

  end(): void {
    if (this.socket.writable) this.socket.destroySoon();
  }

  destroy(): void {
    this.socket.destroy();
  }
}
