import { type Allocation, type Budget, LINKS_POLL_MS, Shortage } from "../../platform/budget.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { Connection, ConnectionHandler } from "../../platform/network.js";
import type { Platform } from "../../platform/platform.js";
import type { Endpoint } from "../../routing/message.js";
import type { ClientStats, CloseReason } from "../../routing/clients.js";
import { Output, type OutputOwner, OutputPool } from "./output.js";

/** How long a connection that is being closed gets to take what is pending. */
export const LINGER_MS = 1000;
/** For each read from a publisher. A hold also delays its acks and pongs, and its other subscribers. */
export const STALL_MS_MAX = 10;
/** A backlog that is enough to keep a socket busy. More would only let messages age while their ack wait runs. */
const CONGESTED_BYTES_MAX = 2 * 1024 * 1024;
/** The part of a limit on output from which publishers are slowed. */
const STALL_SHARE = 0.75;
/** The most that one read brings. Node.js makes one more after a socket is paused. */
const READ_BYTES = 64 * 1024;
/** The objects of an idle connection of either protocol, with room for the start of a small message. */
const CONNECTION_BYTES = 8 * 1024;
const TLS_BYTES = 40 * 1024;
/** What a client may have the server keep for it, however full that is. */
const ASSURED_BYTES = 16 * 1024;
const SMALL_MESSAGE_BYTES = 2 * 1024;
/** A message that waits for memory goes ahead once none has for this long, in case those that have the memory never end. */
const INPUT_WAIT_MS_MAX = 1000;

export interface SocketLimits {
  /** A client with more than this waiting to be sent to it is dropped as a slow consumer. */
  readonly maxPendingBytes: number;
  /** A client that takes none of what waits for it for this long is dropped as a slow consumer. */
  readonly writeDeadlineMs: number;
}

/** The client sockets of one server, of every protocol, which share the budget for their buffers. */
export class Sockets {
  readonly clock: Clock;
  readonly budget: Budget;
  readonly pool: OutputPool;
  /** Those whose writes the operating system is not taking. */
  readonly blocked = new Set<ClientSocket>();
  readonly #output: Allocation;
  readonly #outputBytesMax: number;
  readonly #inputBytesMax: number;
  /** Those in the middle of a large message, oldest first, and the size of each. */
  readonly #receiving = new Map<ClientSocket, number>();
  #receivingBytes = 0;
  /** What the limit on input was raised by to get past messages that had stalled. It lasts until none is arriving. */
  #overdraftBytes = 0;
  /** Those that have begun a large message, and are not read until there is memory for the rest of it. */
  readonly #waiting = new Map<ClientSocket, { readonly bytes: number; readonly resume: () => void }>();
  readonly #input: Allocation;
  #waitTimer: Timer | undefined = undefined;
  #isPollingLinks = false;

  constructor({ clock, budget }: Pick<Platform, "clock" | "budget">) {
    this.clock = clock;
    this.budget = budget;
    this.pool = new OutputPool(clock, budget);
    this.#output = budget.allocation("client_output");
    this.#input = budget.allocation("client_input");
    this.#outputBytesMax = 0.6 * budget.workingBytesMin;
    this.#inputBytesMax = 0.25 * budget.workingBytesMin;
  }

  /** Whether all backlogs together are near their limit, so that even a small one should not grow. */
  get isOutputShort(): boolean {
    return this.#output.useBytes > STALL_SHARE * this.#outputLimitBytes;
  }

  /** Drops the clients with the largest backlogs, if all of them together are past their limit. */
  limitOutput(): void {
    if (this.#output.useBytes <= this.#outputLimitBytes || this.blocked.size === 0) return;
    const targetBytes = 0.9 * this.#outputLimitBytes;
    for (const socket of [...this.blocked].toSorted((a, b) => b.pendingBytes - a.pendingBytes)) {
      if (this.#output.useBytes <= targetBytes) return;
      const explanation = `${socket.pendingBytes} bytes were waiting for it, and the server is short of memory`;
      socket.drop("Slow Consumer (Pending Bytes)", explanation);
    }
  }

  /** The socket has read the start of a message of about this size. */
  beginMessage(socket: ClientSocket, bytes: number): void {
    const isNext = this.#waiting.size === 0;
    if (bytes <= 2 * READ_BYTES || (isNext && this.#hasInputRoom(bytes) && !this.#awaitsLinks(bytes))) {
      this.#receiving.set(socket, bytes);
      this.#receivingBytes += bytes;
    } else this.#waiting.set(socket, { bytes, resume: socket.holdReads() });
    this.#reviewInput();
    for (const oldest of this.#receiving.keys()) {
      if (this.budget.shortage < Shortage.RefusePublishers || this.#input.bytes <= this.#inputBytesMax) break;
      oldest.drop(
        "Slow Consumer (Pending Bytes)",
        "its message was unfinished, and the server is short of memory",
      );
    }
  }

  /** The socket has the whole of its message, or has stopped. */
  endMessage(socket: ClientSocket): void {
    this.#receivingBytes -= this.#receiving.get(socket) ?? 0;
    this.#receiving.delete(socket);
    this.#waiting.get(socket)?.resume();
    this.#waiting.delete(socket);
    this.#reviewInput();
  }

  get #outputLimitBytes(): number {
    return this.#outputBytesMax / (this.budget.shortage < Shortage.RefusePublishers ? 1 : 2);
  }

  /** Holding a publisher after its message is too late when a few messages are all that a link can take. */
  #awaitsLinks(bytes: number): boolean {
    return bytes > this.budget.largeMessageBytes && this.budget.areLinksBacklogged;
  }

  #hasInputRoom(bytes: number): boolean {
    const overdraftBytes = this.budget.shortage < Shortage.HoldPublishers ? this.#overdraftBytes : 0;
    return this.#receivingBytes === 0 || this.#receivingBytes + bytes <= this.#inputBytesMax + overdraftBytes;
  }

  #reviewInput(): void {
    if (this.#receivingBytes === 0) this.#overdraftBytes = 0;
    for (const [socket, { bytes, resume }] of this.#waiting) {
      if (this.#awaitsLinks(bytes)) {
        if (!this.#isPollingLinks) this.clock.after(LINKS_POLL_MS, this.#onLinksPoll);
        this.#isPollingLinks = true;
        continue;
      }
      if (!this.#hasInputRoom(bytes)) break;
      this.#cancelWaitTimer();
      this.#waiting.delete(socket);
      this.#receiving.set(socket, bytes);
      this.#receivingBytes += bytes;
      resume();
    }
    this.#input.set(this.#receivingBytes + this.#waiting.size * READ_BYTES);
    if (this.#waiting.size > 0) this.#waitTimer ??= this.clock.after(INPUT_WAIT_MS_MAX, this.#onWaitOverdue);
    else this.#cancelWaitTimer();
  }

  #cancelWaitTimer(): void {
    this.#waitTimer?.cancel();
    this.#waitTimer = undefined;
  }

  readonly #onLinksPoll = (): void => {
    this.#isPollingLinks = false;
    this.#reviewInput();
  };

  readonly #onWaitOverdue = (): void => {
    this.#waitTimer = undefined;
    const [first] = this.#waiting.values();
    this.#overdraftBytes = Math.max(0, this.#receivingBytes + (first?.bytes ?? 0) - this.#inputBytesMax);
    this.#reviewInput();
  };
}

/**
 * One client's connection, whatever its protocol: its output, its pace, its memory and how it ends.
 *
 * Senders that can wait, such as consumers, do so as soon as it is *congested*. Publishers are held only when it
 * nears `max_pending`, and only briefly: that lets a client that is reading catch up, and does not let one that
 * has stopped hold everyone else.
 */
export abstract class ClientSocket implements Endpoint, ConnectionHandler, OutputOwner {
  readonly connection: Connection;
  readonly stats: ClientStats;
  readonly output: Output;
  /** False if the budget had no room for another connection. Its protocol then turns it away. */
  readonly fitsBudget: boolean;
  readonly #sockets: Sockets;
  readonly #limits: SocketLimits;
  readonly #memory: Allocation;
  /** The read that Node.js keeps for a socket that is paused, which is taken to be as large as the last. */
  #heldInput: Allocation | undefined = undefined;
  #lastReadBytes = 0;
  #keptBytes = 0;
  /** Bytes that wait for it elsewhere before they come to its output. */
  #queuedBytes = 0;
  /** What is still to come of the large message that it is in the middle of. */
  #missingBytes = 0;
  #whenDrained: (() => void)[] = [];
  /** Each publisher that its backlog holds, and how to let it go. */
  #stalled: Map<Endpoint, () => void> | undefined = undefined;
  #stallTimer: Timer | undefined = undefined;
  #blockedAtMs = 0;
  /** The write deadline or, once it has stopped, the end of its lingering. */
  #timer: Timer | undefined = undefined;
  #holds = 0;
  #stopped = false;

  constructor(connection: Connection, stats: ClientStats, sockets: Sockets, limits: SocketLimits) {
    this.connection = connection;
    this.stats = stats;
    this.output = new Output(connection, sockets.pool, this);
    this.#sockets = sockets;
    this.#limits = limits;
    this.#memory = sockets.budget.allocation("connections");
    const bytes = CONNECTION_BYTES + (connection.tlsOffer === undefined ? 0 : TLS_BYTES);
    this.fitsBudget = this.#memory.admits(bytes);
    this.#memory.draw(bytes);
  }

  /** Takes a read, and gives how many bytes are still missing of the message that it ends in. */
  protected abstract receive(bytes: Buffer): number;
  /** Called once, when it stops taking input and output. The connection may linger. */
  protected abstract onStop(): void;
  /** It has been closed for not keeping up. */
  protected abstract onDropped(explanation: string): void;
  /** Called once, when the connection is gone. */
  protected abstract onClosed(): void;

  /** It takes no more input or output. The connection may linger. */
  get stopped(): boolean {
    return this.#stopped;
  }

  get pendingBytes(): number {
    return this.output.pendingBytes + this.#queuedBytes;
  }

  get congested(): boolean {
    if (this.#stopped) return false;
    const { output } = this;
    return output.pendingBytes > this.#congestedBytes || (output.isBlocked && this.#sockets.isOutputShort);
  }

  get readsHeld(): boolean {
    return this.#holds > 0;
  }

  /**
   * To be asked before anything is added to the output. False if the client is gone, or has just been dropped for
   * lagging. The limit applies to what is already waiting, so one message of any permitted size can always be sent.
   */
  hasRoom(graceBytes: number): boolean {
    if (this.#sockets.blocked.size > 0) this.#sockets.limitOutput();
    if (this.#stopped) return false;
    const { maxPendingBytes } = this.#limits;
    if (this.pendingBytes <= maxPendingBytes + graceBytes) return true;
    const explanation = `more than the max_pending of ${maxPendingBytes} bytes were waiting for it`;
    this.drop("Slow Consumer (Pending Bytes)", explanation);
    return false;
  }

  /** Counts bytes that are kept for the client until it closes; or, if negative, no longer. False if they do not fit. */
  keep(bytes: number): boolean {
    if (this.#stopped) return true;
    if (bytes > 0 && this.#keptBytes + bytes > ASSURED_BYTES && !this.#memory.admits(bytes)) return false;
    this.#keptBytes += bytes;
    this.#memory.draw(bytes);
    return true;
  }

  /** Counts bytes that wait for the client elsewhere; or, if negative, that no longer do. */
  countQueued(bytes: number): void {
    this.#queuedBytes += bytes;
  }

  /** Holds the publisher of what has just been added for a moment, if that has brought the backlog near a limit. */
  pace(publisher: Endpoint | undefined): void {
    if (!this.nearsLimit) return;
    // With a small `max_pending`, the backlog may be nothing more than the wait for the end of the turn.
    this.output.flush();
    if (publisher === undefined || this.#stopped || !this.nearsLimit) return;
    this.#stalled ??= new Map();
    if (!this.#stalled.has(publisher)) this.#stalled.set(publisher, publisher.holdReads());
    this.#stallTimer ??= this.#sockets.clock.after(STALL_MS_MAX, () => this.#releasePublishers());
  }

  whenDrained(callback: () => void): void {
    if (this.congested) this.#whenDrained.push(callback);
    else this.#sockets.clock.defer(callback);
  }

  holdReads(): () => void {
    if (this.#holds++ === 0 && !this.#stopped) {
      this.#heldInput ??= this.#sockets.budget.allocation("client_input");
      this.#heldInput.set(Math.min(this.#lastReadBytes, READ_BYTES));
      this.connection.pause();
    }
    let isHeld = true;
    return () => {
      if (isHeld && --this.#holds === 0) this.resumeReads();
      isHeld = false;
    };
  }

  protected resumeReads(): void {
    this.#heldInput?.set(0);
    this.connection.resume();
  }

  /** Closes once what is pending has gone, or has had its time. */
  end(): void {
    if (this.#stopped) return;
    this.linger();
    this.output.end();
  }

  /** Stops, and closes after `LINGER_MS` unless this is called again. */
  protected linger(): void {
    this.#timer?.cancel();
    this.#timer = this.#sockets.clock.after(LINGER_MS, () => this.connection.destroy());
    this.#stop();
  }

  /** Closes now. The client is sent no reason, which could only wait behind all that it is failing to read. */
  drop(reason: CloseReason, explanation: string): void {
    const wasStopped = this.#stopped;
    this.stats.reason ??= reason;
    this.#stop();
    this.#discard();
    this.connection.destroy();
    if (!wasStopped) this.onDropped(explanation);
  }

  onData(bytes: Buffer): void {
    if (this.#stopped) return;
    this.#lastReadBytes = bytes.length;
    const missingBytes = this.receive(bytes);
    if (this.#missingBytes > bytes.length) {
      this.#missingBytes -= bytes.length;
      return;
    }
    if (this.#missingBytes > 0) this.#sockets.endMessage(this);
    this.#missingBytes = missingBytes > SMALL_MESSAGE_BYTES && !this.#stopped ? missingBytes : 0;
    if (this.#missingBytes > 0) this.#sockets.beginMessage(this, missingBytes + bytes.length);
  }

  onGathering(bytes: number): void {
    if (this.#stopped || this.#missingBytes > 0 || bytes <= SMALL_MESSAGE_BYTES) return;
    // Compression may change the size, so any read at all ends the wait.
    this.#missingBytes = 1;
    this.#sockets.beginMessage(this, bytes);
  }

  onClose(): void {
    this.#stop();
    this.#discard();
    this.#memory.set(0);
    this.onClosed();
  }

  onBlocked(): void {
    const { clock, blocked } = this.#sockets;
    blocked.add(this);
    this.#blockedAtMs = clock.monotonicMs();
    this.#timer ??= clock.after(this.#limits.writeDeadlineMs, () => this.#checkWriteDeadline());
  }

  onProgress(): void {
    if (!this.output.isBlocked) this.#sockets.blocked.delete(this);
    this.stats.noteActivity(this.#sockets.clock);
    if (!this.nearsLimit) this.#releasePublishers();
    if (this.output.pendingBytes <= this.#congestedBytes / 2) this.#wakeSenders();
  }

  get #congestedBytes(): number {
    return Math.min(this.#limits.maxPendingBytes / 4, CONGESTED_BYTES_MAX);
  }

  protected get nearsLimit(): boolean {
    if (this.pendingBytes > STALL_SHARE * this.#limits.maxPendingBytes) return true;
    return this.output.isBlocked && this.#sockets.isOutputShort;
  }

  /** After a stall of the server's own, the progress that the client has made is heard of before it is judged. */
  #checkWriteDeadline(): void {
    const { clock } = this.#sockets;
    clock.defer(() => {
      if (this.#stopped) return;
      this.#timer = undefined;
      if (!this.output.isBlocked) return;
      const { writeDeadlineMs } = this.#limits;
      const remainingMs = this.#blockedAtMs + writeDeadlineMs - clock.monotonicMs();
      if (remainingMs > 0) this.#timer = clock.after(remainingMs, () => this.#checkWriteDeadline());
      else
        this.drop(
          "Slow Consumer (Write Deadline)",
          `it read nothing for the write_deadline of ${writeDeadlineMs} ms`,
        );
    });
  }

  #wakeSenders(): void {
    if (this.#whenDrained.length === 0) return;
    // Deferred, or a sender and a fast reader could keep each other going and starve every other client.
    for (const callback of this.#whenDrained) this.#sockets.clock.defer(callback);
    this.#whenDrained = [];
  }

  #releasePublishers(): void {
    const stalled = this.#stalled;
    if (!stalled) return;
    this.#stallTimer?.cancel();
    this.#stalled = this.#stallTimer = undefined;
    for (const release of stalled.values()) release();
  }

  #stop(): void {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#heldInput?.set(0);
    if (this.#missingBytes > 0) this.#sockets.endMessage(this);
    this.#missingBytes = 0;
    this.#releasePublishers();
    this.#wakeSenders();
    this.onStop();
  }

  #discard(): void {
    this.#timer?.cancel();
    this.#sockets.blocked.delete(this);
    this.output.discard();
  }
}
