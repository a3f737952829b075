import type { Timer } from "../../platform/clock.js";
import type { Connection } from "../../platform/network.js";
import type { CloseReason } from "../../routing/clients.js";
import type { Endpoint, Message } from "../../routing/message.js";
import { describeBug } from "../../support/errors.js";
import { ClientSocket } from "../connection/socket.js";
import { ErrorText, ProtocolError } from "../nats/control-line.js";
import { writeMessageFrame } from "../nats/message-frame.js";
import type { LeafContext } from "./context.js";
import { type LeafOperations, LeafParser, LINE_BYTES_MAX, STRANGER_LINE_BYTES_MAX } from "./parser.js";

/** From the first byte until the link is admitted, which may wait for bcrypt at the hub. */
const HANDSHAKE_MS_MAX = 30_000;
/** A link that is still near its limit after publishers have been paced for this long is too slow to wait for. */
const PACING_MS_MAX = 250;
/**
 * A stream sends a message to its mirrors a few turns after the ack. They leave together, or a client that puts a key through
 * a mirror at the other end would read the old value back.
 */
const ANSWER_TURNS = 3;

/** Takes the other end through its handshake. */
export interface HandshakeHandler extends Pick<LeafOperations, "onInfo" | "onConnect"> {
  /** Called once, when the socket stops taking input and output. */
  onEnd(cause: string): void;
}

export type TrafficHandler = Pick<LeafOperations, "onInterest" | "onMessage" | "onSkipped"> & {
  /** Its account's limit. */
  readonly payloadBytesMax: number;
};

/** The connection of a leaf link, with the protocol's frames, errors and pings. */
export class LeafSocket extends ClientSocket implements LeafOperations {
  /** Who the other end logged in as, if it did and a user is named. */
  user: string | undefined = undefined;
  readonly isDialled: boolean;
  readonly #context: LeafContext;
  readonly #handshake: HandshakeHandler;
  readonly #parser: LeafParser;
  readonly #onClosed: (socket: LeafSocket) => void;
  /** Undefined until the link is admitted. */
  #traffic: TrafficHandler | undefined = undefined;
  #onLinkEnd: ((cause: string) => void) | undefined = undefined;
  /** The end of the time for the handshake, and after that the next ping. */
  #timer: Timer;
  #pingedAtMs: number | undefined = undefined;
  #silentIntervals = 0;
  #isHeard = false;
  #isWatchedClosely = false;
  #wasBlocked = false;
  #pacedSinceMs: number | undefined = undefined;
  #cause: string | undefined = undefined;

  constructor(
    connection: Connection,
    context: LeafContext,
    ends: {
      readonly isDialled: boolean;
      readonly handshake: HandshakeHandler;
      onClosed(socket: LeafSocket): void;
    },
  ) {
    super(
      connection,
      context.accounts.clients.newStats(context.clock.nowMs()),
      context.sockets,
      context.settings,
    );
    this.isDialled = ends.isDialled;
    this.#context = context;
    this.#handshake = ends.handshake;
    this.#onClosed = (socket) => ends.onClosed(socket);
    this.#parser = new LeafParser(this, this, this);
    this.#timer = context.clock.after(HANDSHAKE_MS_MAX, () =>
      this.fail(
        new ProtocolError(ErrorText.authenticationTimeout, `the handshake took ${HANDSHAKE_MS_MAX} ms`),
      ),
    );
  }

  get lineBytesMax(): number {
    return this.isDialled || this.#traffic ? LINE_BYTES_MAX : STRANGER_LINE_BYTES_MAX;
  }

  get maxPayloadBytes(): number {
    return Math.min(this.#context.settings.maxPayloadBytes, this.#traffic?.payloadBytesMax ?? 0);
  }

  get takesDeliveries(): boolean {
    return this.#traffic !== undefined;
  }

  /** The handshake is over. */
  admit(traffic: TrafficHandler, onEnd: (cause: string) => void): void {
    this.#onLinkEnd = onEnd;
    this.#traffic = traffic;
    this.#timer.cancel();
    this.#timer = this.#awaitPing();
    this.#ping();
  }

  /** From now on it is pinged as often as if this end had dialled. */
  watchClosely(): void {
    if (this.isDialled || this.#isWatchedClosely || this.stopped) return;
    this.#isWatchedClosely = true;
    this.#timer.cancel();
    this.#timer = this.#awaitPing();
  }

  /** Pings it now. A machine that has restarted answers with a reset, which ends the link. */
  probe(): void {
    this.watchClosely();
    this.#ping();
  }

  /** Sends protocol text, its line end included. */
  send(line: string): void {
    if (!this.hasRoom(this.#context.settings.maxPayloadBytes)) return;
    const chunk = this.output.reserve(Buffer.byteLength(line));
    chunk.length += chunk.buffer.write(line, chunk.length);
  }

  /** As `send`, for a line that has been encoded once for many links. */
  sendBytes(line: Buffer): void {
    if (this.hasRoom(this.#context.settings.maxPayloadBytes)) this.output.add(line);
  }

  /** `routing` is what the control line has between the subject and the sizes. */
  sendMessage(target: string, routing: string, message: Message): void {
    if (!this.hasRoom(0)) return;
    if (message.origin === undefined && routing === "") this.output.gather(ANSWER_TURNS);
    this.stats.outMessages++;
    this.stats.outBytes += writeMessageFrame(this.output, message, target, "", routing, true);
    this.#paceBriefly(message.origin);
  }

  /** Tells the other end why, and closes. */
  fail(error: ProtocolError): void {
    this.send(`-ERR '${error.text}'\r\n`);
    this.close(error.reason, error.message);
  }

  close(reason: CloseReason = "Server Shutdown", cause = "this server is stopping"): void {
    this.stats.reason ??= reason;
    this.#cause ??= cause;
    this.end();
  }

  override drop(reason: CloseReason, explanation: string): void {
    this.#cause ??= `it is too slow for what is sent on it: ${explanation}`;
    super.drop(reason, explanation);
  }

  override onBlocked(): void {
    this.#wasBlocked = true;
    super.onBlocked();
  }

  /** On a slow link a ping waits behind the backlog, so a backlog that moves has to count as an answer. */
  override onProgress(): void {
    this.#isHeard ||= this.#wasBlocked;
    this.#wasBlocked = this.output.isBlocked;
    super.onProgress();
  }

  onInfo(json: string): void {
    this.#handshake.onInfo(json);
  }

  onConnect(json: string): void {
    this.#handshake.onConnect(json);
  }

  onInterest(filter: string, queue: string, weight: number): void {
    this.#admitted().onInterest(filter, queue, weight);
  }

  onMessage(message: Message, queues: readonly string[]): void {
    this.#admitted().onMessage(message, queues);
  }

  onSkipped(cause: string): void {
    this.#admitted().onSkipped(cause);
  }

  onPing(): void {
    this.send("PONG\r\n");
  }

  onPong(): void {
    if (this.#pingedAtMs !== undefined)
      this.stats.roundTripMs = this.#context.clock.monotonicMs() - this.#pingedAtMs;
    this.#pingedAtMs = undefined;
  }

  onError(text: string): void {
    this.close("Client Closed", `the other end said: ${text}`);
  }

  protected receive(bytes: Buffer): number {
    this.#isHeard = true;
    try {
      this.#parser.feed(bytes);
      this.stats.noteActivity(this.#context.clock);
    } catch (error) {
      if (error instanceof ProtocolError) this.fail(error);
      else {
        this.#context.logger.error(`Handling the input of a leaf link failed: ${describeBug(error)}`);
        this.close("Protocol Violation", "handling its input failed");
      }
    }
    return this.#parser.missingBytes;
  }

  protected onStop(): void {
    this.#timer.cancel();
    this.#parser.stop();
    this.stats.reason ??= "Client Closed";
    const cause = this.#cause ?? "the connection was closed";
    this.#onLinkEnd?.(cause);
    this.#handshake.onEnd(cause);
  }

  protected onDropped(): void {}

  protected onClosed(): void {
    this.#onClosed(this);
  }

  #admitted(): TrafficHandler {
    if (this.#traffic !== undefined) return this.#traffic;
    throw new ProtocolError(ErrorText.authorization, "it sent traffic before the handshake was over");
  }

  #paceBriefly(publisher: Endpoint | undefined): void {
    if (!this.nearsLimit) return void (this.#pacedSinceMs = undefined);
    const nowMs = this.#context.clock.monotonicMs();
    if (nowMs < (this.#pacedSinceMs ??= nowMs) + PACING_MS_MAX) this.pace(publisher);
  }

  #awaitPing(): Timer {
    const { pingIntervalMs, dialledPingIntervalMs } = this.#context.settings;
    const intervalMs = this.isDialled || this.#isWatchedClosely ? dialledPingIntervalMs : pingIntervalMs;
    return this.#context.clock.after(intervalMs, () => this.#checkLife());
  }

  /** It pings even while it hears the other end, whose own pings may be waiting behind a backlog. */
  #checkLife(): void {
    this.#silentIntervals = this.#isHeard || this.readsHeld ? 0 : this.#silentIntervals + 1;
    this.#isHeard = false;
    if (this.#silentIntervals >= Math.max(1, this.#context.settings.pingsOutstandingMax))
      return this.fail(new ProtocolError(ErrorText.stale, "its pings went unanswered"));
    this.#timer = this.#awaitPing();
    this.#ping();
  }

  #ping(): void {
    this.#pingedAtMs ??= this.#context.clock.monotonicMs();
    this.send("PING\r\n");
  }
}
