import type { Lane } from "./mesh.js";
import { Assembler, type RecordSink, Splitter } from "./splitter.js";
import { CHUNK_BYTES_MAX, FRAME_BYTES_MAX, LANES, WINDOW_BYTES } from "./wire.js";

/** Credit is given in steps of this share of a window, so that light traffic needs almost none. */
const CREDIT_STEP = 1 / 4;
/**
 * The credit that follows a hold, which is one read of a client's socket. A whole window after each brief hold would
 * let a link bring a slow subscriber thirty times what a publisher on its own node can.
 */
const RESTART_BYTES = 64 * 1024;

export interface InboundHandler {
  onSignal(tag: number, body: Buffer): void;
  onFrame(lane: Lane, tag: number, body: Buffer): void;
  /** The other end may send this many more bytes on the lane. */
  onConsumed(lane: Lane, bytes: number): void;
}

/** The receiving end of one lane. */
class InboundLane {
  private holds = 0;
  private uncreditedBytes = 0;
  /** What the other end is owed and is not given yet. It shrinks as bytes come that cause no further hold. */
  private withheldBytes = 0;
  private readonly frames: Splitter;

  constructor(
    readonly name: Lane,
    private readonly handler: InboundHandler,
  ) {
    this.frames = new Splitter(
      new Assembler(FRAME_BYTES_MAX, (tag, body) => handler.onFrame(name, tag, body)),
    );
  }

  push(bytes: Buffer): void {
    this.uncreditedBytes += bytes.length;
    if (this.uncreditedBytes > WINDOW_BYTES[this.name])
      throw new Error(`the ${this.name} lane passed its credit`);
    this.frames.push(bytes);
    if (this.holds > 0) return;
    if (this.withheldBytes > 0) this.creditAllBut(Math.max(this.withheldBytes - bytes.length, 0));
    else if (this.uncreditedBytes >= WINDOW_BYTES[this.name] * CREDIT_STEP) this.creditAllBut(0);
  }

  hold(): () => void {
    this.holds++;
    let released = false;
    return () => {
      if (released) return;
      released = true;
      if (--this.holds > 0) return;
      const owedBytes = this.uncreditedBytes - RESTART_BYTES;
      if (owedBytes > 0 || this.withheldBytes > 0) this.creditAllBut(Math.max(owedBytes, 0));
    };
  }

  private creditAllBut(withheldBytes: number): void {
    this.handler.onConsumed(this.name, this.uncreditedBytes - withheldBytes);
    this.uncreditedBytes = this.withheldBytes = withheldBytes;
  }
}

/** Turns a link's input into signals and frames. */
export class Inbound implements RecordSink {
  private readonly chunks = new Splitter(this);
  private readonly signals: Assembler;
  private readonly lanes: readonly InboundLane[];

  constructor(handler: InboundHandler) {
    this.signals = new Assembler(CHUNK_BYTES_MAX, (tag, body) => handler.onSignal(tag, body));
    this.lanes = LANES.map((name) => new InboundLane(name, handler));
  }

  /** Throws if the bytes are malformed, or if the handler does. */
  push(bytes: Buffer): void {
    this.chunks.push(bytes);
  }

  /** Withholds the lane's credit until the returned function is called. */
  hold(name: Lane): () => void {
    return this.lanes[LANES.indexOf(name)]!.hold();
  }

  begin(tag: number, length: number): void {
    // Chunks of both kinds have the same limit.
    this.signals.begin(tag, length);
  }

  piece(tag: number, bytes: Buffer, last: boolean): void {
    const lane = this.lanes[tag];
    if (lane === undefined) this.signals.piece(tag, bytes, last);
    else lane.push(bytes);
  }
}
