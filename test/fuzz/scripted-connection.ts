import type { Clock } from "../../src/platform/clock.js";
import type { Connection, ConnectionHandler, Network } from "../../src/platform/network.js";

/** A connection whose reads are cut exactly where its user says, and whose other end takes every write at once. */
export class ScriptedConnection implements Connection {
  readonly remote = { host: "peer", port: 1 };
  readonly pendingBytes = 0;
  readonly written: Buffer[] = [];
  closed = false;
  #handler: ConnectionHandler | undefined;

  constructor(private readonly clock: Clock) {}

  say(bytes: Buffer): void {
    if (!this.closed) this.#handler?.onData(bytes);
  }

  start(handler: ConnectionHandler): void {
    this.#handler = handler;
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (this.closed) return;
    this.written.push(Buffer.from(bytes));
    this.clock.defer(() => this.closed || onWritten?.());
  }

  pause(): void {}

  resume(): void {}

  end(): void {
    this.destroy();
  }

  destroy(): void {
    if (!this.closed) this.clock.defer(() => this.#handler?.onClose());
    this.closed = true;
  }
}

/** Has one listener, and reaches nothing. */
export class ScriptedNetwork implements Network {
  #accept: (connection: Connection) => void = () => {};

  constructor(private readonly clock: Clock) {}

  arrive(): ScriptedConnection {
    const connection = new ScriptedConnection(this.clock);
    this.#accept(connection);
    return connection;
  }

  listen: Network["listen"] = (address, onConnection) => {
    this.#accept = onConnection;
    return Promise.resolve({ address, close() {} });
  };

  connect: Network["connect"] = () => Promise.reject(new Error("nothing answers"));

  resolve: Network["resolve"] = (host) => Promise.resolve([host]);
}
