import type { Address, Connection, Listener, Network } from "../../../src/platform/network.js";
import type { Death, Process } from "./process.js";
import type { Scheduler } from "./scheduler.js";
import { Socket } from "./socket.js";
import { systemError } from "./system-error.js";

const CONNECT_TIMEOUT_MS = 10_000;
const LOOPBACK_HOSTS = new Set(["127.0.0.1", "::1", "localhost"]);
const UNIMPAIRED: readonly Impairment[] = [];

interface Acceptor {
  readonly process: Process;
  readonly onConnection: (connection: Connection) => void;
}

/** What is wrong with the way from some hosts to others. */
export interface Impairment {
  readonly from: readonly string[];
  readonly to: readonly string[];
  /** Everything is held back. */
  readonly isSilent?: boolean;
  /** A new connection fails at once. */
  readonly isUnreachable?: boolean;
  /** Each read waits this much longer, and is no larger than `readBytesMax`. */
  readonly delayMs?: number;
  readonly readBytesMax?: number;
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
  /** Told of each read, once its reader has dealt with it. */
  readonly readWatchers = new Set<(from: string, to: string, bytes: Buffer) => void>();
  private readonly writtenBytesByHost = new Map<string, number>();
  private readonly impairments = new Set<Impairment>();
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

  /** It lasts until the result is called, and `heal` does not end it. */
  impair(impairment: Impairment): () => void {
    this.impairments.add(impairment);
    return () => {
      this.impairments.delete(impairment);
      for (const socket of this.sockets) socket.wake();
    };
  }

  /** The connections between two hosts carry nothing ever again, as when a NAT has forgotten them. New ones work. */
  strand(host: string, other: string): void {
    for (const socket of this.socketsOf(host))
      if (socket.peer.process.host === other) socket.isStranded = socket.peer.isStranded = true;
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
    if (this.impairments.size > 0 && this.impairmentsOf(from, to).some(({ isSilent }) => isSilent))
      return false;
    return this.blocked.size === 0 || !this.blocked.has(`${from} ${to}`);
  }

  countWrite(host: string, bytes: number): void {
    this.writtenBytes += bytes;
    this.writtenBytesByHost.set(host, this.writtenBytesOf(host) + bytes);
    if (!this.servers.has(host)) this.clientBytes += bytes;
  }

  writtenBytesOf(host: string): number {
    return this.writtenBytesByHost.get(host) ?? 0;
  }

  drawReadDelayMs(from: string, to: string): number {
    return this.impairmentsOf(from, to).reduce((sum, { delayMs = 0 }) => sum + delayMs, this.drawDelayMs());
  }

  drawChunkBytes(from: string, to: string, availableBytes: number): number {
    const { random } = this.scheduler;
    return this.impairmentsOf(from, to).reduce(
      (least, { readBytesMax = Infinity }) => Math.min(least, readBytesMax),
      random.chance(this.splitChance) ? random.integer(1, availableBytes) : availableBytes,
    );
  }

  forget(socket: Socket): void {
    this.sockets.delete(socket);
    this.sockets.delete(socket.peer);
  }

  private drawDelayMs(): number {
    return this.scheduler.random.spread(this.delayMs.min, this.delayMs.max);
  }

  private impairmentsOf(from: string, to: string): readonly Impairment[] {
    if (this.impairments.size === 0) return UNIMPAIRED;
    return [...this.impairments].filter((each) => each.from.includes(from) && each.to.includes(to));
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
        if (this.impairmentsOf(process.host, host).some(({ isUnreachable }) => isUnreachable)) {
          reject(systemError("EHOSTUNREACH", key));
        } else if (!this.carries(process.host, host) || !this.carries(host, process.host)) {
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
