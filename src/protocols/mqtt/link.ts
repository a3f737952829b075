import type { Clock } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Connection, ConnectionHandler } from "../../platform/network.js";
import { Backpressure } from "../../routing/backpressure.js";
import type { Endpoint } from "../../routing/message.js";
import type { CloseReason, Roster, Visit } from "../../routing/roster.js";
import type { ByteWriter } from "../../support/bytes.js";
import type { Deadlines, Watched } from "./deadlines.js";
import { Outbox, type Flusher, type OutboxOwner } from "./outbox.js";
import type { MqttSettings } from "./settings.js";
import type { Counters } from "./stats.js";

/** How long a connection that is being closed gets to take what is pending. */
const LINGER_MS = 1000;
/** How long one that is still sending gets to read its way to the reason. */
const OVERRUN_MS_MAX = 30_000;

/** What the connections of one front end share. */
export interface LinkContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: MqttSettings;
  readonly counters: Counters;
  readonly roster: Roster;
  readonly deadlines: Deadlines;
  readonly flusher: Flusher;
}

export interface LinkHandler {
  onData(bytes: Buffer): void;
  /** Nothing has come for as long as was allowed. It must close the link. */
  onSilence(): void;
  /** The link has been dropped, because the device does not read. */
  onSlow(explanation: string): void;
  /** Called once, when the connection is gone. */
  onClose(): void;
}

/** One device's connection: its output, its pace, whether it is alive, and how it ends. */
export class Link implements Endpoint, ConnectionHandler, OutboxOwner, Watched {
  filedTick = 0;
  readonly visit: Visit;
  readonly #outbox: Outbox;
  #silenceMsMax: number;
  #heardMs: number;
  /** By when a blocked write must make progress or, once stopped, the connection must be gone. */
  #writeDueMs = Infinity;
  /** Once stopped, input before this time puts off the close. */
  #overrunDueMs = 0;
  readonly #backpressure: Backpressure;
  /** Of messages that wait for their turn before they come to the outbox. */
  #queuedBytes = 0;
  #holds = 0;
  #stopped = false;

  constructor(
    private readonly connection: Connection,
    private readonly context: LinkContext,
    private readonly handler: LinkHandler,
  ) {
    this.visit = context.roster.beginVisit(context.clock.nowMs());
    this.#outbox = new Outbox(connection, context.flusher, this);
    this.#backpressure = new Backpressure(context.clock, context.settings.pendingBytesMax);
    this.#silenceMsMax = context.settings.connectTimeoutMs;
    this.#heardMs = context.clock.monotonicMs();
  }

  /** It takes no more input or output. The connection may linger. */
  get stopped(): boolean {
    return this.#stopped;
  }

  get pendingBytes(): number {
    return this.#outbox.pendingBytes + this.#queuedBytes;
  }

  get congested(): boolean {
    return !this.#stopped && this.#outbox.pendingBytes > this.#backpressure.congestedBytes;
  }

  start(): void {
    this.context.deadlines.wakeBy(this, this.#heardMs + this.#silenceMsMax);
    this.connection.start(this);
  }

  /** Only a whole packet counts, or a device could keep its place with a byte now and then. */
  heard(): void {
    this.visit.noteActivity(this.context.clock);
    this.#heardMs = this.context.clock.monotonicMs();
  }

  allowSilence(silenceMsMax: number): void {
    this.#silenceMsMax = silenceMsMax;
    this.heard();
    this.context.deadlines.wakeBy(this, this.#heardMs + silenceMsMax);
  }

  /** Where to write one packet. Undefined if the device is gone, or has just been dropped for lagging. */
  output(): ByteWriter | undefined {
    return this.#hasRoom() ? this.#outbox.next() : undefined;
  }

  /** Counts bytes that wait for the device elsewhere; or, if negative, that no longer do. */
  weigh(bytes: number): void {
    if (bytes < 0 || this.#hasRoom()) this.#queuedBytes += bytes;
  }

  /** Holds the publisher of what has just been added for a moment, if that has brought it near `max_pending`. */
  pace(publisher: Endpoint): void {
    const { stallBytes } = this.#backpressure;
    if (this.#stopped || this.pendingBytes <= stallBytes) return;
    // With a small `max_pending`, the backlog may be nothing more than the wait for the end of the turn.
    this.#outbox.flush();
    if (this.pendingBytes > stallBytes) this.#backpressure.stall(publisher);
  }

  whenDrained(callback: () => void): void {
    if (this.congested) this.#backpressure.whenDrained(callback);
    else this.context.clock.defer(callback);
  }

  holdReads(): () => void {
    if (this.#holds++ === 0 && !this.#stopped) this.connection.pause();
    let held = true;
    return () => {
      if (held && --this.#holds === 0) {
        this.heard();
        this.connection.resume();
      }
      held = false;
    };
  }

  /** Closes once what is pending has gone, or has had its time. */
  close(): void {
    this.#overrunDueMs = 0;
    if (this.#stopped) return;
    this.#linger();
    this.#outbox.end();
  }

  /**
   * Waits for the device to hang up or fall silent. Closing on one that is still sending resets the
   * connection, and it would never read the packet that says why.
   */
  closeAfterDevice(): void {
    if (this.#stopped) return;
    this.#linger();
    this.#overrunDueMs = this.context.clock.monotonicMs() + OVERRUN_MS_MAX;
    this.connection.resume();
  }

  onData(bytes: Buffer): void {
    if (!this.#stopped) this.handler.onData(bytes);
    else if (this.context.clock.monotonicMs() < this.#overrunDueMs) this.#linger();
  }

  onClose(): void {
    this.#stop();
    this.#outbox.discard();
    this.#writeDueMs = Infinity;
    this.context.deadlines.forget(this);
    this.handler.onClose();
  }

  onBlocked(): void {
    if (this.#stopped || this.#writeDueMs !== Infinity) return;
    this.#writeDueMs = this.context.clock.monotonicMs() + this.context.settings.writeDeadlineMs;
    this.context.deadlines.wakeBy(this, this.#writeDueMs);
  }

  onProgress(): void {
    if (this.#stopped) return;
    this.visit.noteActivity(this.context.clock);
    this.#writeDueMs = Infinity;
    this.#backpressure.relieve(this.#outbox.pendingBytes);
  }

  onDue(nowMs: number): void {
    const { deadlines, settings } = this.context;
    if (this.#stopped) {
      if (nowMs >= this.#writeDueMs) this.connection.destroy();
      else deadlines.wakeBy(this, this.#writeDueMs);
      return;
    }
    if (nowMs >= this.#writeDueMs) {
      return this.#drop(
        "Slow Consumer (Write Deadline)",
        `it read nothing for the write_deadline of ${settings.writeDeadlineMs} ms`,
      );
    }
    // A device that is not being read from is not the silent one.
    if (this.#holds > 0) this.#heardMs = nowMs;
    const silenceDueMs = this.#heardMs + this.#silenceMsMax;
    if (nowMs >= silenceDueMs) this.handler.onSilence();
    else deadlines.wakeBy(this, Math.min(silenceDueMs, this.#writeDueMs));
  }

  #hasRoom(): boolean {
    if (this.#stopped) return false;
    const { pendingBytesMax, packetBytesMax } = this.context.settings;
    // One large message may overshoot the limit, and an acknowledgement behind it is no sign of lag.
    if (this.pendingBytes <= pendingBytesMax + packetBytesMax) return true;
    this.#drop(
      "Slow Consumer (Pending Bytes)",
      `more than the max_pending of ${pendingBytesMax} bytes were waiting for it`,
    );
    return false;
  }

  /** It is sent no reason, which could only wait behind all that it is failing to read. */
  #drop(reason: CloseReason, explanation: string): void {
    this.visit.reason ??= reason;
    this.#stop();
    this.#outbox.discard();
    this.connection.destroy();
    this.handler.onSlow(explanation);
  }

  #linger(): void {
    this.#stop();
    this.#writeDueMs = this.context.clock.monotonicMs() + LINGER_MS;
    this.context.deadlines.wakeBy(this, this.#writeDueMs);
  }

  #stop(): void {
    this.#stopped = true;
    this.#backpressure.relieve(0);
  }
}
