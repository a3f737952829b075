import type { Permissions } from "../../auth/permissions.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { TlsOffer } from "../../platform/tls.js";
import type { Message } from "../../routing/message.js";
import type { CloseReason, Roster } from "../../routing/roster.js";
import { ClientSocket, type Sockets } from "../connection/socket.js";
import { writeMessageFrame } from "./frame.js";
import { ErrorText, ProtocolError } from "./protocol-error.js";
import type { NatsSettings } from "./settings.js";
import type { Counters } from "./stats.js";
import { describeMessage, describePayload } from "./trace.js";

/** What the connections of one front end share. */
export interface LinkContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: NatsSettings;
  readonly sockets: Sockets;
  readonly counters: Counters;
  readonly roster: Roster;
}

export interface LinkHandler {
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
  readonly #context: LinkContext;
  readonly #handler: LinkHandler;
  #pingTimer: Timer;
  #pingedAtMs: number | undefined = undefined;
  #pingsOutstanding = 0;
  #hasAnsweredPing = false;
  #isHeard = false;

  constructor(connection: Connection, context: LinkContext, handler: LinkHandler) {
    super(connection, context.roster.beginVisit(context.clock.nowMs()), context.sockets, context.settings);
    this.id = this.visit.id;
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
    const { visit } = this;
    if (this.#context.logger.tracing) this.log("trace", `->> [${describeMessage(message, sid)}]`);
    visit.outMessages++;
    visit.outBytes += writeMessageFrame(this.output, message, sid, withHeaders);
    this.pace(message.origin);
    return true;
  }

  onPong(): void {
    this.#pingsOutstanding = 0;
    this.#hasAnsweredPing = true;
    this.#isHeard = false;
    if (this.#pingedAtMs === undefined) return;
    this.visit.roundTripMs = this.#context.clock.monotonicMs() - this.#pingedAtMs;
    this.#pingedAtMs = undefined;
  }

  /** Tells the client why, and closes. */
  fail(error: ProtocolError): void {
    this.log("warn", error.message);
    this.sendError(error.text);
    this.close(error.reason);
  }

  close(reason: CloseReason): void {
    this.visit.reason ??= reason;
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
    try {
      const missingBytes = this.#handler.onData(bytes);
      this.visit.noteActivity(this.#context.clock);
      return missingBytes;
    } catch (error) {
      if (error instanceof ProtocolError) this.fail(error);
      else {
        const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
        this.log("error", `Closed, because handling its input failed: ${cause}`);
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
    this.visit.reason ??= "Client Closed";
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
