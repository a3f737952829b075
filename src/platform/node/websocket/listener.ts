// Loaded only when WebSocket is on, which keeps `ws` and HTTP out of every other server's start.
import { createServer, type IncomingHttpHeaders, type IncomingMessage, STATUS_CODES } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { assert } from "../../../support/assert.js";
import type { Logger } from "../../logger.js";
import type {
  Address,
  Connection,
  ConnectionHandler,
  CookieCredentials,
  Listener,
  WebSocketRoutes,
  WebSocketSettings,
} from "../../network.js";
import type { TlsOffer, TlsSession } from "../../tls.js";
import type { HandleReserve } from "../handle-reserve.js";
import { bind } from "../network.js";
import type { TlsAcceptor } from "../tls/acceptor.js";

/** Of a request's headers. Cookies that hold tokens are large. */
const HEADER_BYTES_MAX = 32 * 1024;

/** nats-server puts all that is waiting for a link in one message, and by default lets 64 MiB wait. */
export const LEAF_MESSAGE_BYTES_MAX = 128 * 1024 * 1024;

export const WEBSOCKET_COMPRESSION = {
  // With a context to keep, each connection would hold on to what it last saw.
  serverNoContextTakeover: true,
  clientNoContextTakeover: true,
  zlibDeflateOptions: { level: 1 },
  threshold: 256,
  // zlib runs on the threads that the journal's syncs need.
  concurrencyLimit: 1,
};

const ignore = (): void => {};

export interface WebSocketListenerOptions {
  readonly address: Address;
  readonly routes: WebSocketRoutes;
  readonly logger: Logger;
  /** It has no terminator if the listener is in the clear. */
  readonly acceptor: TlsAcceptor;
  readonly handles: HandleReserve;
  /** Asked for each connection, since a reload may change them. */
  settings(): WebSocketSettings & { readonly messageBytesMax: number };
}

export async function listenForWebSocket(options: WebSocketListenerOptions): Promise<Listener> {
  const { acceptor, logger } = options;
  const deadlines = new Map<Socket, NodeJS.Timeout>();
  const forget = (socket: Socket): void => {
    clearTimeout(deadlines.get(socket));
    deadlines.delete(socket);
  };
  const http = createServer({ maxHeaderSize: HEADER_BYTES_MAX }, (_request, response) => {
    response.writeHead(400, { Connection: "close", "Content-Type": "text/plain" });
    response.end("This port speaks WebSocket.\n");
  });
  http.on("connection", (socket: Socket) => {
    if (deadlines.size >= acceptor.handshakesMax) return void socket.destroy();
    const deadline = setTimeout(() => {
      logger.debug(`${socket.remoteAddress}:${socket.remotePort} - No WebSocket handshake came in time`);
      socket.destroy();
    }, options.settings().handshakeTimeoutMs);
    deadlines.set(
      socket.once("close", () => forget(socket)),
      deadline,
    );
  });
  http.on("upgrade", (request: IncomingMessage, _socket, head: Buffer) =>
    upgrade(request, head, options, () => forget(request.socket)),
  );
  if (acceptor.terminator !== undefined) acceptor.guard(http);
  options.handles.guard(http, "clients");
  return {
    address: await bind(http, options.address),
    close() {
      http.close();
      acceptor.abandonHandshakes();
      for (const socket of deadlines.keys()) socket.destroy();
    },
  };
}

function upgrade(
  request: IncomingMessage,
  head: Buffer,
  options: WebSocketListenerOptions,
  onUpgraded: () => void,
): void {
  const { socket, headers, url = "" } = request;
  const settings = options.settings();
  const remote = { host: socket.remoteAddress ?? "", port: socket.remotePort ?? 0 };
  const warn = (text: string): void => options.logger.warn(`${remote.host}:${remote.port} - ${text}`);
  const refuse = (status: number, reason: string): void => {
    warn(`WebSocket handshake error: ${reason}`);
    socket
      .on("error", ignore)
      .write(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\n\r\n`);
    socket.destroySoon();
  };

  const session = options.acceptor.sessionOf(socket);
  const foreign = refuseOrigin(headers, session !== undefined, settings);
  if (foreign !== undefined) return refuse(403, foreign);
  // By how the path ends, since a proxy may serve the port under a prefix.
  const [path = ""] = url.split("?", 1);
  const isLeaf = path.endsWith("/leafnode");
  const isMqtt = /\/mqtt\/?$/.test(path);
  const accept = options.routes[isLeaf ? "leaf" : isMqtt ? "mqtt" : "nats"];
  if (accept === undefined) {
    const [what, block] = isLeaf ? ["a leaf link", "leafnodes"] : ["MQTT", "mqtt"];
    return refuse(404, `it asks for ${what}, which is off; set ${block} { port }`);
  }
  const messageBytesMax = isLeaf ? LEAF_MESSAGE_BYTES_MAX : settings.messageBytesMax;

  const upgrader = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    autoPong: false,
    skipUTF8Validation: true,
    maxPayload: messageBytesMax,
    perMessageDeflate: settings.compression && WEBSOCKET_COMPRESSION,
    handleProtocols: (offered) => [...offered].find((name) => isMqtt && name.startsWith("mqtt")) ?? false,
  });
  upgrader.on("headers", (lines) => lines.push(...settings.headers.map((header) => header.join(": "))));
  upgrader.on("wsClientError", (error) => refuse(400, error.message));
  upgrader.handleUpgrade(request, socket, head, (websocket) => {
    onUpgraded();
    websocket.on("error", (error) => warn(`WebSocket error: ${error.message}`));
    const offer = session && { required: true, verifiesClients: session.peer !== undefined };
    const cookies = readCookies(headers, settings.cookies);
    accept(new WebSocketConnection(websocket, remote, session, offer, cookies, messageBytesMax));
  });
}

/** Why a page may not connect. Only browsers send an origin, and only they need protecting from other sites. */
export function refuseOrigin(
  headers: IncomingHttpHeaders,
  secure: boolean,
  { sameOrigin, allowedOrigins }: WebSocketSettings,
): string | undefined {
  const given = headers.origin ?? headers["sec-websocket-origin"];
  if (given === undefined || (!sameOrigin && allowedOrigins.length === 0)) return undefined;
  const origin = originOf(String(given));
  if (origin === undefined) return `the origin ${String(given)} is not allowed`;
  if (sameOrigin && origin !== originOf(`${secure ? "https" : "http"}://${headers.host ?? ""}`)) {
    return `the origin ${origin} is not the server's own`;
  }
  if (allowedOrigins.length === 0 || allowedOrigins.includes(origin)) return undefined;
  return `the origin ${origin} is not in allowed_origins`;
}

function originOf(text: string): string | undefined {
  const origin = URL.canParse(text) ? new URL(text).origin : "null";
  return origin === "null" ? undefined : origin;
}

export function readCookies(
  { cookie = "" }: IncomingHttpHeaders,
  names: CookieCredentials,
): CookieCredentials {
  const cookies = cookie.split(";").map((pair) => pair.trim());
  const valueOf = (name: string | undefined): string | undefined => {
    if (name === undefined) return undefined;
    const pair = cookies.find((candidate) => candidate.startsWith(`${name}=`));
    return pair?.slice(name.length + 1).replace(/^"(.*)"$/, "$1");
  };
  return { user: valueOf(names.user), password: valueOf(names.password), token: valueOf(names.token) };
}

const NORMAL_CLOSURE = 1000;
/** Holds all that NATS or MQTT takes before a login. */
const STRANGER_MESSAGE_BYTES_MAX = 128 * 1024;

/** A WebSocket as a stream of bytes: where its messages begin and end means nothing. */
export class WebSocketConnection implements Connection {
  readonly kind = "websocket";
  #handler: ConnectionHandler | undefined = undefined;
  #closed = false;
  #writes = 0;
  #pongPending = false;
  #pongOwed: Buffer | undefined = undefined;
  readonly #socket: WebSocket;
  readonly #messageBytesMax: number;

  constructor(
    socket: WebSocket,
    readonly remote: Address,
    readonly tls: TlsSession | undefined,
    readonly tlsOffer: TlsOffer | undefined,
    readonly cookies: CookieCredentials | undefined,
    messageBytesMax: number,
  ) {
    this.#socket = socket;
    this.#messageBytesMax = messageBytesMax;
    socket.pause();
    socket.on("ping", (data) => this.#answerPing(data));
    socket.on("close", () => {
      this.#closed = true;
      this.#handler?.onClose();
    });
  }

  /** Pongs count too, and no `onWritten` follows one, so only a write of ours may make this more than 0. */
  get pendingBytes(): number {
    return this.#writes > 0 ? this.#socket.bufferedAmount : 0;
  }

  setStranger(isStranger: boolean): void {
    limitMessages(this.#socket, isStranger ? STRANGER_MESSAGE_BYTES_MAX : this.#messageBytesMax);
  }

  start(handler: ConnectionHandler): void {
    this.#handler = handler;
    if (this.#closed) return void setImmediate(() => handler.onClose());
    const { _socket: raw, _receiver: receiver } = this.#socket as WebSocket & Internals;
    assert(
      raw !== undefined && receiver?._totalPayloadLength !== undefined,
      "ws keeps its parts where it did",
    );
    // This listener runs after the one by which ws reads, so what ws then has is an unfinished message.
    raw.on("data", () => handler.onGathering?.(receiver._totalPayloadLength!));
    this.#socket.on("message", (bytes: Buffer) => handler.onData(bytes)).resume();
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (this.#socket.readyState !== this.#socket.OPEN) return;
    this.#writes++;
    this.#socket.send(bytes, (error) => {
      this.#writes--;
      if (!error && !this.#closed) onWritten?.();
    });
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    if (this.#handler !== undefined) this.#socket.resume();
  }

  end(): void {
    this.#socket.close(NORMAL_CLOSURE);
    // The peer's answer to that has to be read.
    this.#socket.resume();
  }

  destroy(): void {
    this.#socket.terminate();
  }

  /** One at a time, and then only the latest, or a peer that pings and never reads would fill the memory. */
  #answerPing(data: Buffer): void {
    this.#pongOwed = this.#pongPending ? data : undefined;
    if (this.#pongPending) return;
    this.#pongPending = true;
    this.#socket.pong(data, undefined, () => {
      this.#pongPending = false;
      if (this.#pongOwed) this.#answerPing(this.#pongOwed);
    });
  }
}

interface Limited {
  _maxPayload?: number;
}

/** `ws` has no public way to change its limit on a message, nor to say how much of one it is waiting for. */
interface Internals {
  readonly _socket?: Duplex;
  readonly _receiver?: Limited & { readonly _totalPayloadLength?: number };
  readonly _extensions?: Readonly<Record<string, Limited>>;
}

/** Changes how large a message may be, on the wire and once inflated. */
function limitMessages(socket: WebSocket, bytesMax: number): void {
  const { _receiver: receiver, _extensions: extensions = {} } = socket as WebSocket & Internals;
  for (const part of [receiver, ...Object.values(extensions)]) {
    assert(part?._maxPayload !== undefined, "ws keeps its limit where it did");
    part._maxPayload = bytesMax;
  }
}
