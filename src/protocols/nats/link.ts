import type { Permissions } from "../../auth/permissions.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { TlsOffer } from "../../platform/tls.js";
import type { Message } from "../../routing/message.js";
import { type ClientTable, type CloseReason, Traffic } from "../../routing/clients.js";
import type { ByteWriter } from "../../support/bytes.js";
import { describeBug } from "../../support/errors.js";
import type { Content } from "../../support/headers.js";
import { ClientSocket, type Sockets } from "../connection/socket.js";
import { ErrorText, ProtocolError } from "./control-line.js";
import type { NatsSettings } from "./info.js";
import { writeMessageFrame } from "./message-frame.js";

/**
 * The first so many answers to one read leave at once, so that a client with many requests in flight works on them while
 * the server answers the rest. Otherwise the two would take turns.
 */
const EARLY_ANSWERS = 32;

/** Since the front end began to listen. A connection counts its own traffic, which is added here when it ends. */
export class NatsCounters extends Traffic {
  totalConnections = 0;
  /** Those that clients hold now. */
  subscriptions = 0;
  slowConsumers = 0;
}

export interface NatsStats extends Readonly<NatsCounters> {
  /** Those open now. */
  readonly connections: number;
}

/** What the connections of one front end share. */
export interface NatsSocketContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: NatsSettings;
  readonly sockets: Sockets;
  readonly counters: NatsCounters;
  readonly clients: ClientTable;
}

export interface NatsSocketHandler {
  /** Gives how many bytes are still missing of the message that the read ends in. */
  onData(bytes: Buffer): number;
  /** Called once, when the link stops taking input and output. The connection may linger. */
  onStop(): void;
  /** Called once, when the connection is gone. */
  onClosed(): void;
}

/** A NATS client's socket, with the protocol's frames, errors and pings. */
export class NatsLink extends ClientSocket {
  readonly id: number;
  user: string | undefined = undefined;
  permissions: Permissions | undefined = undefined;
  readonly #context: NatsSocketContext;
  readonly #handler: NatsSocketHandler;
  #pingTimer: Timer;
  #pingedAtMs: number | undefined = undefined;
  #pingsOutstanding = 0;
  #hasAnsweredPing = false;
  #isHeard = false;
  /** It is above 0 only while one of the client's reads is being handled. */
  #answersUntilFlush = 0;

  constructor(connection: Connection, context: NatsSocketContext, handler: NatsSocketHandler) {
    super(connection, context.clients.newStats(context.clock.nowMs()), context.sockets, context.settings);
    this.id = this.stats.id;
    this.#context = context;
    this.#handler = handler;
    this.#pingTimer = this.#awaitPing();
  }

  get remote(): Address {
    return this.connection.remote;
  }

  get tlsOffer(): TlsOffer | undefined {
    return this.connection.tlsOffer;
  }

  get isWebSocket(): boolean {
    return this.connection.kind === "websocket";
  }

  start(): void {
    this.log("debug", "Client connection created");
    this.connection.start(this);
  }

  /** Sends protocol text, its line end included. */
  send(line: string): void {
    // The last message may have overshot max_pending, and a PONG behind it is no sign of a slow client.
    if (!this.hasRoom(this.#context.settings.maxPayloadBytes)) return;
    if (this.#context.logger.tracing) this.log("trace", `->> [${line.trimEnd()}]`);
    const chunk = this.output.reserve(Buffer.byteLength(line));
    chunk.length += chunk.buffer.write(line, chunk.length);
  }

  sendError(text: string): void {
    this.send(`-ERR '${text}'\r\n`);
  }

  /** False if the client is gone, or has just been dropped for lagging. */
  sendMessage(message: Message, sid: string, withHeaders: boolean): boolean {
    if (!this.hasRoom(0)) return false;
    const { stats } = this;
    if (this.#context.logger.tracing) this.log("trace", `->> [${describeMessage(message, sid)}]`);
    stats.outMessages++;
    stats.outBytes += writeMessageFrame(
      this.output,
      message,
      message.subject,
      sid,
      message.reply,
      withHeaders,
    );
    if (this.#answersUntilFlush > 0 && --this.#answersUntilFlush === 0) this.output.flush();
    this.pace(message.origin);
    return true;
  }

  /** As `sendMessage`, for a consumer's delivery. */
  sendStored(message: Content, sid: string, reply: ByteWriter, withHeaders: boolean): boolean {
    if (!this.hasRoom(0)) return false;
    this.stats.outMessages++;
    this.stats.outBytes += writeMessageFrame(this.output, message, message.subject, sid, reply, withHeaders);
    this.pace(undefined);
    return true;
  }

  onPong(): void {
    this.#pingsOutstanding = 0;
    this.#hasAnsweredPing = true;
    this.#isHeard = false;
    if (this.#pingedAtMs === undefined) return;
    this.stats.roundTripMs = this.#context.clock.monotonicMs() - this.#pingedAtMs;
    this.#pingedAtMs = undefined;
  }

  /** Tells the client why, and closes. */
  fail(error: ProtocolError): void {
    this.log("warn", error.message);
    this.sendError(error.text);
    this.close(error.reason);
  }

  close(reason: CloseReason): void {
    this.stats.reason ??= reason;
    this.end();
  }

  log(level: "trace" | "debug" | "warn" | "error", text: string): void {
    const id = `${this.isWebSocket ? "wid" : "cid"}:${this.id}`;
    this.#context.logger[level](`${this.remote.host}:${this.remote.port} - ${id} - ${text}`);
  }

  tracePublish(message: Message): void {
    this.log("trace", `<<- [${describeMessage(message)}]`);
    const payload = describePayload(message, this.#context.settings);
    if (payload !== undefined) this.log("trace", `<<- ${payload}`);
  }

  protected receive(bytes: Buffer): number {
    this.#isHeard = true;
    this.#answersUntilFlush = EARLY_ANSWERS;
    try {
      const missingBytes = this.#handler.onData(bytes);
      this.#answersUntilFlush = 0;
      this.stats.noteActivity(this.#context.clock);
      return missingBytes;
    } catch (error) {
      if (error instanceof ProtocolError) this.fail(error);
      else {
        this.log("error", `Closed, because handling its input failed: ${describeBug(error)}`);
        this.close("Protocol Violation");
      }
      return 0;
    }
  }

  protected onStop(): void {
    this.#pingTimer.cancel();
    this.#handler.onStop();
  }

  protected onDropped(explanation: string): void {
    this.#context.counters.slowConsumers++;
    this.log("warn", `Slow Consumer Detected: ${explanation}`);
  }

  protected onClosed(): void {
    this.stats.reason ??= "Client Closed";
    this.log("debug", "Client connection closed");
    this.#handler.onClosed();
  }

  #awaitPing(): Timer {
    const { pingIntervalMs, websocketPingIntervalMs = pingIntervalMs } = this.#context.settings;
    return this.#context.clock.after(this.isWebSocket ? websocketPingIntervalMs : pingIntervalMs, () =>
      this.#ping(),
    );
  }

  /** A client that has answered a ping is not pinged again while it keeps sending, nor while it is not being read. */
  #ping(): void {
    const isAlive = (this.#isHeard && this.#hasAnsweredPing) || this.readsHeld;
    this.#isHeard = false;
    this.#pingTimer = this.#awaitPing();
    if (isAlive) return;
    if (++this.#pingsOutstanding > this.#context.settings.pingsOutstandingMax)
      return this.fail(new ProtocolError(ErrorText.stale, "its pings went unanswered"));
    this.#pingedAtMs ??= this.#context.clock.monotonicMs();
    this.send("PING\r\n");
  }
}

const TRACED_BYTES_DEFAULT = 1024;

/** A message's line in the protocol trace: as a client published it, or as it goes to the subscription `sid`. */
function describeMessage({ subject, reply, start, end, headerBytes }: Message, sid?: string): string {
  const verb = `${headerBytes > 0 ? "H" : ""}${sid === undefined ? "PUB" : "MSG"}`;
  return [verb, subject, sid, reply, headerBytes, String(end - start)].filter(Boolean).join(" ");
}

/** The line that follows a publish, unless the settings leave nothing of it to show. */
function describePayload(message: Message, settings: NatsSettings): string | undefined {
  const { bytes, start, headerBytes } = message;
  const { tracedBytesMax = TRACED_BYTES_DEFAULT, traceHeadersOnly } = settings;
  if (traceHeadersOnly && headerBytes === 0) return undefined;
  const end = traceHeadersOnly ? start + headerBytes : message.end;
  const shownEnd = Math.min(end, start + tracedBytesMax);
  const shown = bytes.toString("utf8", start, shownEnd) + (shownEnd < end ? "..." : "");
  return `MSG_PAYLOAD: [${JSON.stringify(shown)}]`;
}
