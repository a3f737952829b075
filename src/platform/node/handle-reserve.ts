import { readFileSync } from "node:fs";
import type { Server, Socket } from "node:net";
import type { Logger } from "../logger.js";

/**
 * How many handles each kind of connection leaves free, beyond the store's. Clients stop first, so that probes
 * can still ask how the server is, and other servers last. What remains is for logs, reloads and look-ups.
 */
const HEADROOM = { clients: 56, monitoring: 40, servers: 16 } as const;
export type PortKind = keyof typeof HEADROOM;

/** Connections that are being told why they are turned away. Further ones are closed without a word. */
const FAREWELLS_MAX = 8;
const FAREWELL_MS_MAX = 500;
/** The limit can be changed while the process runs. */
const LIMIT_REREAD_MS = 1000;
const WARNING_INTERVAL_MS = 10_000;
const SHORTAGE_SHOWN_MS = 60_000;

const ignore = (): void => {};

/**
 * Keeps connections from taking the last of the process's file handles, without which the store cannot work.
 *
 * The kernel gives out the lowest free descriptor, so a socket's number says that all below it are in use. Refusing
 * high numbers therefore keeps the rest free, whoever holds the others, such as a program that embeds the server.
 */
export class HandleReserve {
  /** Connections turned away since the start. */
  refused = 0;
  #farewells = 0;
  #limit = Infinity;
  #readAtMs = -Infinity;
  #warnedAtMs = -Infinity;
  readonly #storeHandles: number;
  readonly #logger: Logger;

  constructor(storeHandles: number, logger: Logger) {
    this.#storeHandles = storeHandles;
    this.#logger = logger;
  }

  /** Whether it has turned a connection away in the last minute or so. */
  get isShort(): boolean {
    return performance.now() - this.#warnedAtMs < SHORTAGE_SHOWN_MS;
  }

  /** Stands before all that listens to the server's connections. `farewell` is sent to one that is turned away. */
  guard(server: Server, caller: PortKind, farewell: () => string | undefined = () => undefined): void {
    const listeners = server.listeners("connection");
    server.removeAllListeners("connection").on("connection", (socket: Socket) => {
      if (this.#admits(socket, caller)) for (const listener of listeners) listener.call(server, socket);
      else this.#turnAway(socket, caller, farewell());
    });
  }

  #admits(socket: Socket, caller: PortKind): boolean {
    const nowMs = performance.now();
    if (nowMs - this.#readAtMs >= LIMIT_REREAD_MS) {
      this.#readAtMs = nowMs;
      this.#limit = handleLimit() ?? this.#limit;
    }
    // Under a very low limit the reserve shrinks, or no client could connect at all.
    const share = Math.min(1, this.#limit / 2 / (this.#storeHandles + HEADROOM.clients));
    const descriptor = (socket as { _handle?: { fd?: number } })._handle?.fd ?? 0;
    return descriptor < this.#limit - share * (this.#storeHandles + HEADROOM[caller]);
  }

  /** Closing at once would fail the client's own first write, and it would report that instead of the reason. */
  #sayFarewell(socket: Socket, farewell: string): void {
    this.#farewells++;
    const deadline = setTimeout(() => socket.destroy(), FAREWELL_MS_MAX);
    socket.on("error", ignore).once("close", () => {
      clearTimeout(deadline);
      this.#farewells--;
    });
    socket.resume().end(farewell);
  }

  #turnAway(socket: Socket, caller: PortKind, farewell: string | undefined): void {
    if (farewell !== undefined && this.#farewells < FAREWELLS_MAX) this.#sayFarewell(socket, farewell);
    else socket.destroy();
    this.refused++;
    if (performance.now() - this.#warnedAtMs < WARNING_INTERVAL_MS) return;
    this.#warnedAtMs = performance.now();
    this.#logger.warn(
      `Too many open files: turning away new connections for ${caller}, ${this.refused} so far, because the rest of ` +
        `the process's ${this.#limit} file handles are kept for the store. Raise the limit (ulimit -n, LimitNOFILE)`,
    );
  }
}

/** Undefined where the system does not say, or has no handle left with which to ask it. */
function handleLimit(): number | undefined {
  try {
    const [, soft] = /^Max open files +(\d+)/m.exec(readFileSync("/proc/self/limits", "latin1")) ?? [];
    return soft === undefined ? undefined : Number(soft);
  } catch {
    return undefined;
  }
}
