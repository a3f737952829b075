import type { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { assert } from "../../../support/assert.js";
import type { Address, Connection, ConnectionHandler, CookieCredentials } from "../../network.js";
import type { TlsOffer, TlsSession } from "../../tls.js";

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

  constructor(
    private readonly socket: WebSocket,
    readonly remote: Address,
    readonly tls: TlsSession | undefined,
    readonly tlsOffer: TlsOffer | undefined,
    readonly cookies: CookieCredentials,
    private readonly messageBytesMax: number,
  ) {
    socket.pause();
    socket.on("ping", (data) => this.#answerPing(data));
    socket.on("close", () => {
      this.#closed = true;
      this.#handler?.onClose();
    });
  }

  /** Pongs count too, and no `onWritten` follows one, so only a write of ours may make this more than 0. */
  get pendingBytes(): number {
    return this.#writes > 0 ? this.socket.bufferedAmount : 0;
  }

  setStranger(isStranger: boolean): void {
    limitMessages(this.socket, isStranger ? STRANGER_MESSAGE_BYTES_MAX : this.messageBytesMax);
  }

  start(handler: ConnectionHandler): void {
    this.#handler = handler;
    if (this.#closed) return void setImmediate(() => handler.onClose());
    const { _socket: raw, _receiver: receiver } = this.socket as WebSocket & Internals;
    assert(
      raw !== undefined && receiver?._totalPayloadLength !== undefined,
      "ws keeps its parts where it did",
    );
    // This listener runs after the one by which ws reads, so what ws then has is an unfinished message.
    raw.on("data", () => handler.onGathering?.(receiver._totalPayloadLength!));
    this.socket.on("message", (bytes: Buffer) => handler.onData(bytes)).resume();
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (this.socket.readyState !== this.socket.OPEN) return;
    this.#writes++;
    this.socket.send(bytes, (error) => {
      this.#writes--;
      if (!error && !this.#closed) onWritten?.();
    });
  }

  pause(): void {
    this.socket.pause();
  }

  resume(): void {
    if (this.#handler !== undefined) this.socket.resume();
  }

  end(): void {
    this.socket.close(NORMAL_CLOSURE);
    // The peer's answer to that has to be read.
    this.socket.resume();
  }

  destroy(): void {
    this.socket.terminate();
  }

  /** One at a time, and then only the latest, or a peer that pings and never reads would fill the memory. */
  #answerPing(data: Buffer): void {
    this.#pongOwed = this.#pongPending ? data : undefined;
    if (this.#pongPending) return;
    this.#pongPending = true;
    this.socket.pong(data, false, () => {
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
