import type { Address, Connection, Listener, Network } from "../../../src/platform/network.js";
import type { Death, Process } from "./process.js";
import type { Scheduler } from "./scheduler.js";
import { Socket } from "./socket.js";
import { systemError } from "./system-error.js";

const CONNECT_TIMEOUT_MS = 10_000;
const LOOPBACK_HOSTS = new Set(["127.0.0.1", "::1", "localhost"]);

interface Acceptor {
  readonly process: Process;
  readonly onConnection: (connection: Connection) => void;
}

/** Connections between machines, whose names are their host names. A listener hears every interface. */
export class SimulatedNetwork {
  delayMs = { min: 0.02, max: 1 };
  /** Bytes that may be on their way in one direction of a connection. */
  windowBytes = 65_536;
  /** How often a read ends at an arbitrary byte. */
  splitChance = 0.2;
  /** Written to any connection so far. */
  writtenBytes = 0;
  /** The part of that which hosts wrote that listen on no port. */
  clientBytes = 0;
  /** Names for several hosts, or for none. Any other name stands for itself. */
  readonly names = new Map<string, readonly string[]>();
  private readonly acceptors = new Map<string, Acceptor>();
  private readonly sockets = new Set<Socket>();
  private readonly blocked = new Set<string>();
  private readonly servers = new Set<string>();
  private nextPort = 32_768;

  constructor(private readonly scheduler: Scheduler) {}

  /** Holds back everything from one host to the other, until `heal`. */
  block(from: string, to: string): void {
    this.blocked.add(`${from} ${to}`);
  }

  partition(side: readonly string[], otherSide: readonly string[]): void {
    for (const host of side) {
      for (const other of otherSide) {
        this.block(host, other);
        this.block(other, host);
      }
    }
  }

  heal(): void {
    this.blocked.clear();
    for (const socket of this.sockets) socket.wake();
  }

  /** Breaks every connection between two hosts. What was on its way is lost. */
  reset(host: string, other: string): void {
    for (const socket of this.socketsOf(host)) {
      if (socket.peer.process.host !== other) continue;
      socket.vanish();
      socket.peer.vanish();
    }
  }

  attach(process: Process): Network {
    // Peers learn that a host lost power only when it is back and disowns their connections.
    for (const socket of this.socketsOf(process.host)) socket.destroy();
    process.onDeath((death) => this.detach(process, death));
    return {
      listen: (address, onConnection) => this.listen(address, { process, onConnection }),
      connect: (address) => this.connect(process, address),
      resolve: (host) => this.resolve(process, host),
    };
  }

  carries(from: string, to: string): boolean {
    return this.blocked.size === 0 || !this.blocked.has(`${from} ${to}`);
  }

  countWrite(host: string, bytes: number): void {
    this.writtenBytes += bytes;
    if (!this.servers.has(host)) this.clientBytes += bytes;
  }

  drawDelayMs(): number {
    return this.scheduler.random.spread(this.delayMs.min, this.delayMs.max);
  }

  drawChunkBytes(availableBytes: number): number {
    const { random } = this.scheduler;
    return random.chance(this.splitChance) ? random.integer(1, availableBytes) : availableBytes;
  }

  forget(socket: Socket): void {
    this.sockets.delete(socket);
    this.sockets.delete(socket.peer);
  }

  private socketsOf(host: string): Socket[] {
    return [...this.sockets].filter((socket) => socket.process.host === host);
  }

  private detach(process: Process, death: Death): void {
    for (const [key, acceptor] of this.acceptors)
      if (acceptor.process === process) this.acceptors.delete(key);
    for (const socket of this.socketsOf(process.host)) {
      if (death === "kill") socket.destroy();
      else socket.vanish();
    }
  }

  private listen({ host, port }: Address, acceptor: Acceptor): Promise<Listener> {
    const address = { host, port: port === 0 ? this.nextPort++ : port };
    const key = `${acceptor.process.host}:${address.port}`;
    this.servers.add(acceptor.process.host);
    const close = (): void => {
      if (this.acceptors.get(key) === acceptor) this.acceptors.delete(key);
    };
    return new Promise((resolve, reject) => {
      acceptor.process.schedule(0, () => {
        if (this.acceptors.has(key)) return reject(systemError("EADDRINUSE", key));
        this.acceptors.set(key, acceptor);
        resolve({ address, close });
      });
    });
  }

  private connect(process: Process, address: Address): Promise<Connection> {
    const host = LOOPBACK_HOSTS.has(address.host) ? process.host : address.host;
    const key = `${host}:${address.port}`;
    return new Promise((resolve, reject) => {
      process.schedule(this.drawDelayMs(), () => {
        const acceptor = this.acceptors.get(key);
        if (!this.carries(process.host, host) || !this.carries(host, process.host)) {
          process.schedule(CONNECT_TIMEOUT_MS, () => reject(systemError("ETIMEDOUT", key)));
        } else if (acceptor === undefined) {
          reject(systemError("ECONNREFUSED", key));
        } else {
          resolve(this.join(process, address, acceptor));
        }
      });
    });
  }

  private resolve(process: Process, host: string): Promise<string[]> {
    return new Promise((resolve, reject) => {
      process.schedule(this.drawDelayMs(), () => {
        const hosts = this.names.get(host) ?? [host];
        if (hosts.length === 0) reject(systemError("ENOTFOUND", host));
        else resolve([...hosts]);
      });
    });
  }

  private join(process: Process, address: Address, acceptor: Acceptor): Socket {
    const near = new Socket(this, process, address);
    const far = new Socket(this, acceptor.process, { host: process.host, port: this.nextPort++ });
    near.peer = far;
    far.peer = near;
    this.sockets.add(near).add(far);
    acceptor.process.schedule(0, () => acceptor.onConnection(far));
    return near;
  }
}
