import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { connect, createServer, isIP, type LookupFunction, type Server, type Socket } from "node:net";
import { assert } from "../../support/assert.js";
import { asError } from "../../support/errors.js";
import type { Address, Connection, ConnectionHandler, Listener, Network } from "../network.js";
import type { TlsOffer, TlsSession } from "../tls.js";
import { poller } from "./poller.js";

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
  #handler: ConnectionHandler | undefined = undefined;
  #closed = false;
  readonly #socket: Socket;

  constructor(
    socket: Socket,
    readonly tls?: TlsSession,
    readonly tlsOffer?: TlsOffer,
  ) {
    this.#socket = socket;
    this.remote = { host: socket.remoteAddress ?? "", port: socket.remotePort ?? 0 };
    // A "close" follows every error.
    socket.on("error", ignore);
    // Deferred, so that the answers to the peer's last bytes are written first.
    socket.on("end", () => setImmediate(() => this.end()));
    socket.on("close", () => {
      this.#closed = true;
      this.#handler?.onClose();
    });
  }

  get pendingBytes(): number {
    return this.#socket.writableLength;
  }

  start(handler: ConnectionHandler): void {
    this.#handler = handler;
    if (this.#closed) return void setImmediate(() => handler.onClose());
    const onData = (bytes: Buffer): void => {
      poller.noteRead(bytes.length);
      handler.onData(bytes);
    };
    this.#socket.on("data", onData).resume();
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (!this.#socket.writable) return;
    if (onWritten === undefined) {
      this.#socket.write(bytes);
      return;
    }
    this.#socket.write(bytes, (error) => {
      if (!error && !this.#socket.destroyed) onWritten();
    });
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    if (this.#handler !== undefined) this.#socket.resume();
  }

  end(): void {
    if (this.#socket.writable) this.#socket.destroySoon();
  }

  destroy(): void {
    this.#socket.destroy();
  }
}

// Looks up host names in a child process. `dns.lookup` runs on the thread pool, where in this process it would take
// threads that the journal needs, could not be cancelled, and would be waited for at exit.

/** Names that are being looked up at once. One more fails, and its route is tried again. */
const NAMES_MAX = 256;
/** Longer than the wait between look-ups while a node is missing, so that one process serves them all. */
const IDLE_MS = 10_000;

/** It kills itself when its parent has gone, since an exit would wait for the look-ups. */
const SCRIPT = `
  process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
  process.on("message", (host) =>
    require("node:dns").lookup(host, { all: true }, (error, found = []) =>
      process.send({ host, error: error?.message, addresses: found.map(({ address }) => address) })));`;

interface Answer {
  readonly host: string;
  readonly error?: string;
  readonly addresses: string[];
}

type Waiter = (outcome: string[] | Error) => void;

let current: LookUpProcess | undefined;

/** Every address that the system gives for the name. */
async function resolveHost(host: string, signal?: AbortSignal): Promise<string[]> {
  if (isIP(host) !== 0) return [host];
  signal?.throwIfAborted();
  return (current ??= new LookUpProcess()).lookUp(host, signal);
}

class LookUpProcess {
  readonly #child: ChildProcess;
  /** By name. One that nobody waits for any more stays until it is answered, so that it is not asked twice. */
  readonly #waiters = new Map<string, Set<Waiter>>();
  #idleTimer: NodeJS.Timeout | undefined;

  constructor() {
    // Look-ups may take half of a pool. The server's own options, such as a debugger's port, are not for this process.
    const env = { ...process.env, NODE_OPTIONS: "", UV_THREADPOOL_SIZE: "64" };
    this.#child = spawn(process.execPath, ["-e", SCRIPT], {
      env,
      stdio: ["ignore", "ignore", "ignore", "ipc"],
    })
      .on("message", (answer: Answer) => this.#onAnswer(answer))
      .on("error", (error) => this.#end(error))
      .on("exit", () => this.#end());
  }

  lookUp(host: string, signal: AbortSignal | undefined): Promise<string[]> {
    return new Promise((resolve, reject) => {
      const known = this.#waiters.get(host);
      if (!known && this.#waiters.size >= NAMES_MAX)
        throw new Error(`${NAMES_MAX} other names are being looked up`);
      const waiters = known ?? new Set<Waiter>();
      const settle: Waiter = (outcome) => {
        waiters.delete(settle);
        signal?.removeEventListener("abort", abort);
        if (outcome instanceof Error) reject(outcome);
        else resolve(outcome);
      };
      const abort = (): void => {
        settle(new Error(`the look-up of ${host} was given up`));
        if (!this.#isAwaited) this.#end();
      };
      signal?.addEventListener("abort", abort);
      this.#waiters.set(host, waiters.add(settle));
      clearTimeout(this.#idleTimer);
      this.#child.ref();
      // A process that could not be started has no channel, and its error follows.
      if (!known && this.#child.connected) this.#child.send(host);
    });
  }

  get #isAwaited(): boolean {
    return [...this.#waiters.values()].some(({ size }) => size > 0);
  }

  #onAnswer({ host, error, addresses }: Answer): void {
    for (const settle of this.#waiters.get(host) ?? [])
      settle(error === undefined ? addresses : new Error(error));
    this.#waiters.delete(host);
    if (this.#isAwaited) return;
    this.#child.unref();
    this.#child.channel?.unref();
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(() => this.#end(), IDLE_MS).unref();
  }

  #end(cause = new Error("the process that looks up names has ended")): void {
    if (current === this) current = undefined;
    clearTimeout(this.#idleTimer);
    // Without a pid, the signal would go to this process's whole group.
    if (this.#child.pid !== undefined) this.#child.kill("SIGKILL");
    for (const waiters of this.#waiters.values()) for (const settle of waiters) settle(cause);
  }
}
