import type { Clock } from "../../platform/clock.js";
import type { Logger } from "../../platform/logger.js";
import type { Connection } from "../../platform/network.js";
import type { ClientTable } from "../../routing/clients.js";
import type { Output } from "../connection/output.js";
import { ClientSocket, type Sockets } from "../connection/socket.js";
import type { Deadlines, Watched } from "./deadlines.js";
import type { MqttSettings } from "./settings.js";
import type { Counters } from "./stats.js";

/** How long a device that is still sending gets to read its way to the reason that it is being closed. */
const OVERRUN_MS_MAX = 30_000;

/** What the connections of one front end share. */
export interface LinkContext {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly settings: MqttSettings;
  readonly counters: Counters;
  readonly clients: ClientTable;
  readonly deadlines: Deadlines;
  readonly sockets: Sockets;
}

export interface LinkHandler {
  /** Gives how many bytes are still missing of the packet that the read ends in. */
  onData(bytes: Buffer): number;
  /** Nothing has come for as long as was allowed. It must close the link. */
  onSilence(): void;
  /** The link has been dropped, because the device does not read. */
  onSlow(explanation: string): void;
  /** Called once, when the connection is gone. */
  onClose(): void;
}

/** A device's socket, with MQTT's keep-alive. */
export class MqttLink extends ClientSocket implements Watched {
  filedTick = 0;
  readonly #context: LinkContext;
  readonly #handler: LinkHandler;
  #silenceMsMax: number;
  #heardMs: number;
  /** Once stopped, input before this time puts off the close. */
  #overrunDueMs = 0;

  constructor(connection: Connection, context: LinkContext, handler: LinkHandler) {
    super(connection, context.clients.newStats(context.clock.nowMs()), context.sockets, context.settings);
    this.#context = context;
    this.#handler = handler;
    this.#silenceMsMax = context.settings.connectTimeoutMs;
    this.#heardMs = context.clock.monotonicMs();
  }

  start(): void {
    this.#context.deadlines.wakeBy(this, this.#heardMs + this.#silenceMsMax);
    this.connection.start(this);
  }

  /** Only a whole packet counts, or a device could keep its place with a byte now and then. */
  heard(): void {
    this.stats.noteActivity(this.#context.clock);
    this.#heardMs = this.#context.clock.monotonicMs();
  }

  allowSilence(silenceMsMax: number): void {
    this.#silenceMsMax = silenceMsMax;
    this.heard();
    if (!this.stopped) this.#context.deadlines.wakeBy(this, this.#heardMs + silenceMsMax);
  }

  /** Where to write one packet. Undefined if the device is gone, or has just been dropped for lagging. */
  nextPacket(): Output | undefined {
    // One large message may overshoot the limit, and an acknowledgement behind it is no sign of lag.
    return this.hasRoom(this.#context.settings.packetBytesMax) ? this.output : undefined;
  }

  close(): void {
    this.#overrunDueMs = 0;
    this.end();
  }

  /**
   * Waits for the device to hang up or fall silent. Closing on one that is still sending resets the
   * connection, and it would never read the packet that says why.
   */
  closeAfterDevice(): void {
    if (this.stopped) return;
    this.linger();
    this.#overrunDueMs = this.#context.clock.monotonicMs() + OVERRUN_MS_MAX;
    this.connection.resume();
  }

  override onData(bytes: Buffer): void {
    if (!this.stopped) super.onData(bytes);
    else if (this.#context.clock.monotonicMs() < this.#overrunDueMs) this.linger();
  }

  onDue(nowMs: number): void {
    if (this.stopped) return;
    // A device that is not being read from is not the silent one.
    if (this.readsHeld) this.#heardMs = nowMs;
    const silenceDueMs = this.#heardMs + this.#silenceMsMax;
    if (nowMs >= silenceDueMs) this.#handler.onSilence();
    else this.#context.deadlines.wakeBy(this, silenceDueMs);
  }

  protected override resumeReads(): void {
    this.heard();
    super.resumeReads();
  }

  protected receive(bytes: Buffer): number {
    return this.#handler.onData(bytes);
  }

  protected onStop(): void {
    this.#context.deadlines.forget(this);
  }

  protected onDropped(explanation: string): void {
    this.#handler.onSlow(explanation);
  }

  protected onClosed(): void {
    this.#handler.onClose();
  }
}
