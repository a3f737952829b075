import type { Permissions } from "../../auth/permissions.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Address, Connection } from "../../platform/network.js";
import type { TlsOffer } from "../../platform/tls.js";
import { Backpressure } from "../../routing/backpressure.js";
import type { Endpoint, Message } from "../../routing/message.js";
import type { CloseReason, Roster, Visit } from "../../routing/roster.js";
import { Keepalive, type KeepaliveOwner } from "./keepalive.js";
import { Outbox, type Outboxes, type OutboxOwner } from "./outbox.js";
import { ErrorText, ProtocolError } from "./protocol-error.js";
import type { NatsSettings } from "./settings.js";
import type { Counters } from "./stats.js";
import { describeMessage, describePayload } from "./trace.js";

/** How long a connection that is being closed gets to take what is pending. */
export const LINGER_MS = 1000;

/** What the connections of one front end share. */
export interface LinkContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: NatsSettings;
  readonly outboxes: Outboxes;
  readonly counters: Counters;
  readonly roster: Roster;
}

export interface LinkHandler {
  onData(bytes: Buffer): void;
  /** Called once, when the link stops taking input and output. The connection may linger. */
  onStop(): void;
}

/** One client's connection: its output, its pace, whether it is alive, and how it ends. */
export class Link implements Endpoint, OutboxOwner, KeepaliveOwner {
  readonly id: number;
  readonly visit: Visit;
  readonly connection: Connection;
  user: string | undefined = undefined;
  permissions: Permissions | undefined = undefined;
  readonly #context: LinkContext;
  readonly #outbox: Outbox;
  readonly #backpressure: Backpressure;
  readonly #keepalive: Keepalive;
  #handler: LinkHandler | undefined = undefined;
  #linger: Timer | undefined = undefined;
  #pingedAtMs: number | undefined = undefined;
  #holds = 0;
  #stopped = false;

  constructor(visit: Visit, connection: Connection, context: LinkContext) {
    this.id = visit.id;
    this.visit = visit;
    this.#context = context;
    this.connection = connection;
    this.#outbox = new Outbox(connection, context.outboxes, this);
    this.#backpressure = new Backpressure(context.clock, context.settings.maxPendingBytes);
    this.#keepalive = new Keepalive(context.clock, context.settings, connection.kind, this);
  }

  get remote(): Address {
    return this.connection.remote;
  }

  get pendingBytes(): number {
    return this.#outbox.pendingBytes;
  }

  get tlsOffer(): TlsOffer | undefined {
    return this.connection.tlsOffer;
  }

  get isWebSocket(): boolean {
    return this.connection.kind === "websocket";
  }

  get congested(): boolean {
    return !this.#stopped && this.#outbox.pendingBytes > this.#backpressure.congestedBytes;
  }

  get readsHeld(): boolean {
    return this.#holds > 0;
  }

  get #nearsLimit(): boolean {
    return this.#outbox.pendingBytes > this.#backpressure.stallBytes;
  }

  start(handler: LinkHandler, onClosed: () => void): void {
    this.#handler = handler;
    this.log("debug", "Client connection created");
    this.connection.start({
      onData: (bytes) => this.read(bytes),
      onClose: () => {
        this.visit.reason ??= "Client Closed";
        this.#stop();
        this.#linger?.cancel();
        this.#outbox.discard();
        this.log("debug", "Client connection closed");
        onClosed();
      },
    });
  }

  /** Sends protocol text, its line end included. */
  send(line: string): void {
    // The last message may have overshot max_pending, and a PONG behind it is no sign of a slow client.
    if (!this.#hasRoom(this.#context.settings.maxPayloadBytes)) return;
    if (this.#context.logger.tracing) this.log("trace", `->> [${line.trimEnd()}]`);
    this.#outbox.addText(line);
  }

  sendError(text: string): void {
    this.send(`-ERR '${text}'\r\n`);
  }

  sendPing(): void {
    this.#pingedAtMs ??= this.#context.clock.monotonicMs();
    this.send("PING\r\n");
  }

  /** False if the client is gone, or has just been dropped for lagging. */
  sendMessage(message: Message, sid: string, withHeaders: boolean): boolean {
    if (!this.#hasRoom(0)) return false;
    const { visit } = this;
    if (this.#context.logger.tracing) this.log("trace", `->> [${describeMessage(message, sid)}]`);
    visit.outMessages++;
    visit.outBytes += this.#outbox.addMessage(message, sid, withHeaders);
    if (this.#nearsLimit) this.#catchUp(message.origin);
    return true;
  }

  whenDrained(callback: () => void): void {
    if (this.congested) this.#backpressure.whenDrained(callback);
    else this.#context.clock.defer(callback);
  }

  holdReads(): () => void {
    if (this.#holds++ === 0) this.connection.pause();
    let held = true;
    return () => {
      if (held && --this.#holds === 0) this.connection.resume();
      held = false;
    };
  }

  onPong(): void {
    this.#keepalive.onPong();
    if (this.#pingedAtMs === undefined) return;
    this.visit.roundTripMs = this.#context.clock.monotonicMs() - this.#pingedAtMs;
    this.#pingedAtMs = undefined;
  }

  onStale(): void {
    this.fail(new ProtocolError(ErrorText.stale, "its pings went unanswered"));
  }

  onProgress(): void {
    this.visit.noteActivity(this.#context.clock);
    this.#backpressure.relieve(this.#outbox.pendingBytes);
  }

  onWriteDeadline(): void {
    this.#dropSlowConsumer(
      "Slow Consumer (Write Deadline)",
      `it read nothing for the write_deadline of ${this.#context.settings.writeDeadlineMs} ms`,
    );
  }

  /** Tells the client why, and closes. */
  fail(error: ProtocolError): void {
    this.log("warn", error.message);
    this.sendError(error.text);
    this.close(error.reason);
  }

  /** Closes once what is pending has gone, or has had its time. */
  close(reason: CloseReason = "Server Shutdown"): void {
    if (this.#stopped) return;
    this.visit.reason ??= reason;
    this.#linger = this.#context.clock.after(LINGER_MS, () => this.connection.destroy());
    this.#stop();
    this.#outbox.end();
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

  /** Takes what the client has sent, now or while its input was held. */
  read(bytes: Buffer): void {
    if (this.#stopped) return;
    this.#keepalive.onData();
    try {
      this.#handler?.onData(bytes);
      this.visit.noteActivity(this.#context.clock);
    } catch (error) {
      if (error instanceof ProtocolError) return this.fail(error);
      const cause = error instanceof Error ? (error.stack ?? error.message) : String(error);
      this.log("error", `Closed, because handling its input failed: ${cause}`);
      this.close("Protocol Violation");
    }
  }

  /** With a small `max_pending`, the backlog may be nothing more than our own wait for the end of the turn. */
  #catchUp(publisher: Endpoint | undefined): void {
    this.#outbox.flush();
    if (publisher && this.#nearsLimit) this.#backpressure.stall(publisher);
  }

  /** The limit applies to what is already waiting, so one message of any permitted size can always be sent. */
  #hasRoom(graceBytes: number): boolean {
    if (this.#stopped) return false;
    const { maxPendingBytes } = this.#context.settings;
    if (this.#outbox.pendingBytes <= maxPendingBytes + graceBytes) return true;
    this.#dropSlowConsumer(
      "Slow Consumer (Pending Bytes)",
      `more than the max_pending of ${maxPendingBytes} bytes were waiting for it`,
    );
    return false;
  }

  /** It is sent no error, which could only wait behind all that it is failing to read. */
  #dropSlowConsumer(reason: CloseReason, explanation: string): void {
    if (this.#stopped) return;
    this.visit.reason ??= reason;
    this.#context.counters.slowConsumers++;
    this.log("warn", `Slow Consumer Detected: ${explanation}`);
    this.#stop();
    this.#outbox.discard();
    this.connection.destroy();
  }

  #stop(): void {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#keepalive.stop();
    this.#backpressure.relieve(0);
    this.#handler?.onStop();
  }
}
