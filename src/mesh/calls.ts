import type { Clock, Timer } from "../platform/clock.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { LinkWriter } from "./lanes.js";
import type { Lane } from "./mesh.js";
import { ANSWER_TAG, FRAME_BYTES_MAX, REQUEST_TAG } from "./wire.js";

/** Calls under way on one link, each way. One more fails at once. */
const CALLS_MAX = 65_536;
const PREFIX_BYTES = 48;
/** A larger request or answer would not fit a frame. It fails its own call, and leaves the link up. */
export const CALL_BYTES_MAX = FRAME_BYTES_MAX - 1024;

interface PendingCall {
  readonly resolve: (answer: Buffer | undefined) => void;
  readonly timer: Timer | undefined;
}

/** Requests and their answers on one link. A request is an id, a method and a body; an answer an id, a flag and a body. */
export class Calls {
  readonly #outbound: LinkWriter;
  readonly #clock: Clock;
  readonly #serve: (method: string, request: Buffer) => Promise<Buffer | undefined>;
  readonly #pending = new Map<number, PendingCall>();
  #nextId = 0;
  #serving = 0;

  constructor(
    outbound: LinkWriter,
    clock: Clock,
    serve: (method: string, request: Buffer) => Promise<Buffer | undefined>,
  ) {
    this.#outbound = outbound;
    this.#clock = clock;
    this.#serve = serve;
  }

  call(method: string, request: Buffer, lane: Lane, timeoutMs: number): Promise<Buffer | undefined> {
    if (this.#pending.size >= CALLS_MAX || request.length > CALL_BYTES_MAX) return Promise.resolve(undefined);
    const id = this.#nextId++;
    return new Promise((resolve) => {
      const timer =
        timeoutMs === Infinity ? undefined : this.#clock.after(timeoutMs, () => this.#settle(id, undefined));
      this.#pending.set(id, { resolve, timer });
      this.#outbound.send(lane, REQUEST_TAG, [
        new ByteWriter(PREFIX_BYTES).count(id).text(method).view(),
        request,
      ]);
    });
  }

  onRequest(lane: Lane, frame: Buffer): void {
    const reader = new ByteReader(frame);
    const id = readId(reader);
    const method = reader.text();
    if (this.#serving >= CALLS_MAX) return this.#answer(lane, id, undefined);
    this.#serving++;
    void this.#serve(method, frame.subarray(reader.at)).then((answer) => {
      this.#serving--;
      this.#answer(lane, id, answer !== undefined && answer.length <= CALL_BYTES_MAX ? answer : undefined);
    });
  }

  onAnswer(frame: Buffer): void {
    const reader = new ByteReader(frame);
    const id = readId(reader);
    const served = reader.byte() === 1;
    this.#settle(id, served ? frame.subarray(reader.at) : undefined);
  }

  failAll(): void {
    for (const id of this.#pending.keys()) this.#settle(id, undefined);
  }

  #answer(lane: Lane, id: number, answer: Buffer | undefined): void {
    const prefix = new ByteWriter(PREFIX_BYTES)
      .count(id)
      .byte(answer === undefined ? 0 : 1)
      .view();
    this.#outbound.send(lane, ANSWER_TAG, answer === undefined ? [prefix] : [prefix, answer]);
  }

  #settle(id: number, answer: Buffer | undefined): void {
    const call = this.#pending.get(id);
    this.#pending.delete(id);
    call?.timer?.cancel();
    call?.resolve(answer);
  }
}

function readId(reader: ByteReader): number {
  const id = reader.count();
  if (!Number.isSafeInteger(id)) throw new Error("a call's id is too large");
  return id;
}
