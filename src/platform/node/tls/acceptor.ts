import type { Server as HttpServer } from "node:http";
import type { Socket } from "node:net";
import { describeError } from "../../../support/errors.js";
import type { Logger } from "../../logger.js";
import type { TlsSession } from "../../tls.js";
import type { Secured, Terminator } from "./terminator.js";

const HANDSHAKE_RECORD = 0x16;

const ignore = (): void => {};

export interface Admitted {
  readonly socket: Socket;
  /** Undefined in the clear. */
  readonly session: TlsSession | undefined;
}

export interface AdmissionRules {
  readonly allowsPlain?: boolean;
  /** Told in the clear to one who does not speak TLS. */
  readonly plainRefusal?: string;
}

/** Takes one listener's sockets through their handshakes, with the certificates that are in force. */
export class TlsAcceptor {
  #terminator: Terminator | undefined = undefined;
  readonly #throttle = new Throttle();
  readonly #pending = new Set<Socket>();
  /** Those that gave a certificate, with its key's fingerprint. */
  readonly #certified = new Map<Socket, string>();
  readonly #sessions = new WeakMap<Socket, TlsSession>();
  readonly #purpose: string;
  readonly #logger: Logger;

  constructor(
    purpose: string,
    logger: Logger,
    /** Connections at its listener that have yet to finish their handshake. Further ones are closed. */
    readonly handshakesMax: number,
  ) {
    this.#purpose = purpose;
    this.#logger = logger;
  }

  /** Undefined while the listener has no TLS. */
  get terminator(): Terminator | undefined {
    return this.#terminator;
  }

  /** For new connections. Of the open ones, only those whose key is no longer pinned are closed. */
  use(terminator: Terminator | undefined): void {
    this.#terminator = terminator;
    for (const [socket, fingerprint] of this.#certified) {
      if (terminator === undefined || terminator.allowsKey(fingerprint)) continue;
      this.#logger.warn(`${nameOf(socket)} - Closed, because its key is no longer in pinned_certs`);
      socket.destroy();
    }
  }

  sessionOf(socket: Socket): TlsSession | undefined {
    return this.#sessions.get(socket);
  }

  /** Gives undefined for a socket that is refused, which is logged and closed. */
  async admit(
    raw: Socket,
    terminator: Terminator,
    rules: AdmissionRules = {},
  ): Promise<Admitted | undefined> {
    const name = nameOf(raw.on("error", ignore));
    const { timeoutMs } = terminator.settings;
    let lateness: Error | undefined;
    let deadline: NodeJS.Timeout | undefined;
    const dueMs = performance.now() + timeoutMs;
    try {
      if (this.#pending.size >= this.handshakesMax) throw new Error("too many handshakes are under way");
      this.#pending.add(raw);
      const opening = await peek(raw, timeoutMs);
      // A load balancer's probe, most likely, and not worth a line.
      if (opening === "closed") return void raw.destroy();
      if (opening !== "tls" && rules.allowsPlain) return { socket: raw, session: undefined };
      if (opening === "silent") throw new Error(`it did not begin within ${timeoutMs} ms`);
      if (opening === "plain") {
        raw.write(rules.plainRefusal ?? "");
        throw new Error("it does not speak TLS");
      }
      if (this.#isThrottled(terminator)) return void raw.destroy();
      deadline = setTimeout(() => {
        lateness = new Error(`it did not finish within ${timeoutMs} ms`);
        raw.destroy();
      }, dueMs - performance.now());
      return this.#record(await terminator.accept(raw));
    } catch (error) {
      const cause = lateness ?? error;
      const reason = describeError(cause);
      this.#logger.warn(`${name} - TLS handshake error on the port for ${this.#purpose}: ${reason}`);
      return void raw.destroy();
    } finally {
      clearTimeout(deadline);
      this.#pending.delete(raw);
    }
  }

  /** Waits for a socket's first bytes before `admit`, and closes it with the others if the listener does. */
  async peek(raw: Socket, timeoutMs: number): Promise<Opening> {
    this.#pending.add(raw.on("error", ignore));
    return peek(raw, timeoutMs).finally(() => this.#pending.delete(raw));
  }

  async dial(raw: Socket, terminator: Terminator, host: string): Promise<Admitted> {
    const deadline = setTimeout(() => raw.destroy(), terminator.settings.timeoutMs);
    this.#pending.add(raw);
    try {
      return this.#record(await terminator.dial(raw, host));
    } catch (cause) {
      raw.destroy();
      const reason = describeError(cause);
      throw new Error(`TLS handshake error: ${reason}`, { cause });
    } finally {
      clearTimeout(deadline);
      this.#pending.delete(raw);
    }
  }

  /** Has the server read its requests through TLS. An HTTPS server would keep the certificates it began with. */
  guard(http: HttpServer): void {
    const readers = http.listeners("connection");
    http.removeAllListeners("connection").on("connection", (raw: Socket) => {
      if (this.#terminator === undefined) return void raw.destroy();
      const plainRefusal = "HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS.\n";
      void this.admit(raw, this.#terminator, { plainRefusal }).then((admitted) => {
        if (admitted) for (const read of readers) read.call(http, admitted.socket);
      });
    });
    // Its own list of connections lacks these, and it does not finish closing until they are gone.
    const closeAll = http.closeAllConnections.bind(http);
    http.closeAllConnections = () => {
      this.abandonHandshakes();
      closeAll();
    };
  }

  abandonHandshakes(): void {
    for (const socket of this.#pending) socket.destroy();
  }

  /** Logs only the first of each second, or a flood of connections would become a flood of lines. */
  #isThrottled({ settings: { handshakesPerSecondMax: limit } }: Terminator): boolean {
    const excess = limit === undefined ? 0 : this.#throttle.excess(limit, performance.now());
    if (excess === 1) {
      this.#logger.warn(
        `Closing TLS connections on the port for ${this.#purpose}: connection_rate_limit is ${limit} a second`,
      );
    }
    return excess > 0;
  }

  #record({ socket, session, fingerprint }: Secured): Admitted {
    // The pins may have changed during the handshake.
    if (this.#terminator?.allowsKey(fingerprint) === false) throw new Error("its key is not in pinned_certs");
    this.#sessions.set(socket, session);
    if (fingerprint !== undefined) {
      this.#certified.set(socket, fingerprint);
      socket.once("close", () => this.#certified.delete(socket));
    }
    return { socket, session };
  }
}

type Opening = "tls" | "plain" | "silent" | "closed";

/** What a peer's first byte says. The socket is left paused, with that byte unread. */
function peek(socket: Socket, timeoutMs: number): Promise<Opening> {
  if (socket.destroyed) return Promise.resolve("closed");
  return new Promise((resolve) => {
    let settled = false;
    const settle = (opening: Opening): void => {
      if (settled) return;
      settled = true;
      clearTimeout(deadline);
      socket.pause().off("data", onData).off("end", onClosed).off("close", onClosed);
      resolve(opening);
    };
    const onData = (bytes: Buffer): void => {
      settle(bytes[0] === HANDSHAKE_RECORD ? "tls" : "plain");
      socket.unshift(bytes);
    };
    const onClosed = (): void => settle("closed");
    // After one more look at the socket: if this process was the slow one, the bytes are already there.
    const deadline = setTimeout(() => setImmediate(settle, "silent"), timeoutMs);
    socket.on("data", onData).on("end", onClosed).on("close", onClosed).resume();
  });
}

function nameOf({ remoteAddress, remotePort }: Socket): string {
  return `${remoteAddress}:${remotePort}`;
}

const PERIOD_MS = 1000;

/** Counts events against a limit for each second. */
export class Throttle {
  #periodEndsAtMs = -Infinity;
  #count = 0;

  /** Gives how far this one is past the limit of its second: 0 if it is within it, and 1 for the first that is not. */
  excess(perSecondMax: number, nowMs: number): number {
    if (nowMs >= this.#periodEndsAtMs) {
      this.#periodEndsAtMs = nowMs + PERIOD_MS;
      this.#count = 0;
    }
    return Math.max(0, ++this.#count - perSecondMax);
  }
}
