import type { Address, Connection, ConnectionHandler } from "../../../src/platform/network.js";
import type { SimulatedNetwork } from "./network.js";
import type { Process } from "./process.js";

interface PendingWrite {
  bytes: Buffer;
  readonly onWritten: (() => void) | undefined;
}

/** One end of a connection. The bytes it has sent stay with it until the other end reads them. */
export class Socket implements Connection {
  pendingBytes = 0;
  peer: Socket = this;
  /** The other end will hear of the close, once it has read what was sent. */
  closeSent = false;
  /** Nothing more reaches it, not even the other end's close. */
  isStranded = false;
  private state: "open" | "ending" | "closed" = "open";
  private handler: ConnectionHandler | undefined;
  private paused = false;
  private readScheduled = false;
  private pending: PendingWrite[] = [];
  /** Taken by the operating system and not yet read. A full window is what pushes back on the writer. */
  private sent: Buffer[] = [];
  private sentBytes = 0;

  constructor(
    private readonly network: SimulatedNetwork,
    readonly process: Process,
    readonly remote: Address,
  ) {}

  start(handler: ConnectionHandler): void {
    this.handler = handler;
    if (this.state === "closed") this.process.schedule(0, () => handler.onClose());
    this.wake();
  }

  write(bytes: Buffer, onWritten?: () => void): void {
    if (this.state !== "open") return;
    this.pending.push({ bytes, onWritten });
    this.pendingBytes += bytes.length;
    this.network.countWrite(this.process.host, bytes.length);
    this.send();
  }

  pause(): void {
    this.paused = true;
  }

  resume(): void {
    this.paused = false;
    this.wake();
  }

  end(): void {
    if (this.state !== "open") return;
    this.state = "ending";
    this.send();
  }

  destroy(): void {
    this.closeSent = true;
    this.close();
    this.peer.wake();
  }

  /** Closes and loses what was on its way, without a word to the other end. */
  vanish(): void {
    this.sent = [];
    this.sentBytes = 0;
    this.close();
  }

  /** Arranges a read if there is anything to read. */
  wake(): void {
    if (this.readScheduled || !this.canRead()) return;
    this.readScheduled = true;
    this.process.schedule(this.network.drawReadDelayMs(this.peer.process.host, this.process.host), () => {
      this.readScheduled = false;
      if (this.canRead()) this.read();
    });
  }

  private canRead(): boolean {
    if (this.state === "closed" || this.paused || this.isStranded || this.handler === undefined) return false;
    if (this.peer.sentBytes === 0 && !this.peer.closeSent) return false;
    return this.network.carries(this.peer.process.host, this.process.host);
  }

  private read(): void {
    const peer = this.peer;
    if (peer.sentBytes === 0) return this.close();
    const available = peer.sent.length === 1 ? peer.sent[0]! : Buffer.concat(peer.sent);
    const [from, to] = [peer.process.host, this.process.host];
    const length = this.network.drawChunkBytes(from, to, available.length);
    peer.sent = length < available.length ? [available.subarray(length)] : [];
    peer.sentBytes -= length;
    peer.send();
    const bytes = length < available.length ? available.subarray(0, length) : available;
    this.handler?.onData(bytes);
    for (const watcher of this.network.readWatchers) watcher(from, to, bytes);
  }

  private send(): void {
    while (this.pending.length > 0 && this.sentBytes < this.network.windowBytes) {
      const write = this.pending[0]!;
      const roomBytes = this.network.windowBytes - this.sentBytes;
      const fits = write.bytes.length <= roomBytes;
      const taken = Buffer.allocUnsafe(fits ? write.bytes.length : roomBytes);
      taken.set(fits ? write.bytes : write.bytes.subarray(0, roomBytes));
      this.sent.push(taken);
      this.sentBytes += taken.length;
      this.pendingBytes -= taken.length;
      if (!fits) {
        write.bytes = write.bytes.subarray(roomBytes);
        break;
      }
      this.pending.shift();
      const { onWritten } = write;
      if (onWritten !== undefined) this.process.schedule(0, () => this.state !== "closed" && onWritten());
    }
    if (this.state === "ending" && this.pending.length === 0) this.destroy();
    this.peer.wake();
  }

  private close(): void {
    if (this.state === "closed") return;
    this.state = "closed";
    this.pending = [];
    this.pendingBytes = 0;
    const handler = this.handler;
    if (handler !== undefined) this.process.schedule(0, () => handler.onClose());
    if (this.peer.state === "closed") this.network.forget(this);
  }
}
