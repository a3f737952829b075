import { Reason, Violation, malformed, protocolError } from "../reasons.js";

/** The high four bits of a packet's first byte. */
export const PacketType = {
  connect: 1,
  publish: 3,
  puback: 4,
  pubrec: 5,
  pubrel: 6,
  pubcomp: 7,
  subscribe: 8,
  unsubscribe: 10,
  pingreq: 12,
  disconnect: 14,
} as const;

const CLIENT_TYPES: readonly number[] = Object.values(PacketType);
/** These must have 2 for their flags, and the others 0. Those of PUBLISH vary. */
const FLAGGED_TYPES: readonly number[] = [PacketType.pubrel, PacketType.subscribe, PacketType.unsubscribe];

const FIXED_HEADER_BYTES_MAX = 5;

/** Throws `Violation`. AUTH is among those refused, since no connection has an authentication method. */
export function checkFirstByte(firstByte: number): void {
  const type = firstByte >> 4;
  if (type === PacketType.publish) return;
  if (!CLIENT_TYPES.includes(type)) throw protocolError(`a client may not send a packet of type ${type}`);
  const flags = FLAGGED_TYPES.includes(type) ? 2 : 0;
  if (flags !== (firstByte & 15)) throw malformed(`a packet of type ${type} has the wrong flags`);
}

export interface PacketHandler {
  /** Sees each packet's first byte before its body is waited for. False discards the rest of the read. */
  admits(firstByte: number): boolean;
  /** The bytes are never overwritten, but a view of them keeps the whole read alive. */
  onPacket(bytes: Buffer, start: number, bodyStart: number, end: number): void;
}

/**
 * Cuts a connection's bytes into packets. A packet's size is judged by its header, and memory is taken only as
 * its bytes arrive, so a header alone can claim none. Between packets it holds no buffer.
 */
export class Framer {
  readonly #handler: PacketHandler;
  readonly #packetBytesMax: number;
  /** The start of an unfinished packet lies before `#keptBytes`. The rest is room. */
  #kept: Buffer | undefined = undefined;
  #keptBytes = 0;
  /** Nothing more can be learned from fewer kept bytes than this. */
  #neededBytes = 0;

  constructor(handler: PacketHandler, packetBytesMax: number) {
    this.#handler = handler;
    this.#packetBytesMax = packetBytesMax;
  }

  /** What is still to come of the packet that the last read ended in, if its header has said. */
  get missingBytes(): number {
    return this.#kept === undefined ? 0 : Math.max(0, this.#neededBytes - this.#keptBytes);
  }

  /** Throws `Violation`. */
  push(bytes: Buffer): void {
    if (this.#kept === undefined) return this.#cut(bytes, bytes.length);
    const kept = this.#append(this.#kept, bytes);
    if (this.#keptBytes < this.#neededBytes) return;
    this.#kept = undefined;
    this.#cut(kept, this.#keptBytes);
  }

  #cut(bytes: Buffer, end: number): void {
    for (let start = 0; start < end;) {
      if (!this.#handler.admits(bytes[start]!)) return;
      let bodyStart = start + 1;
      let bodyBytes = 0;
      for (let shift = 0, more = true; more; shift += 7) {
        if (bodyStart - start === FIXED_HEADER_BYTES_MAX) throw malformed("a length runs past four bytes");
        if (bodyStart === end) return this.#keep(bytes, start, end, 0);
        const byte = bytes[bodyStart++]!;
        bodyBytes |= (byte & 127) << shift;
        more = byte > 127;
      }
      const packetBytes = bodyStart - start + bodyBytes;
      if (packetBytes > this.#packetBytesMax) throw this.#tooLarge(packetBytes);
      if (start + packetBytes > end) return this.#keep(bytes, start, end, packetBytes);
      this.#handler.onPacket(bytes, start, bodyStart, start + packetBytes);
      start += packetBytes;
    }
  }

  /** With no room after it, since the bytes that follow in a read's buffer are not ours to write. */
  #keep(bytes: Buffer, start: number, end: number, neededBytes: number): void {
    const begun = bytes.subarray(start, end);
    // A view of a few bytes would keep the whole read alive until the device sends again.
    this.#kept = begun.length * 8 < bytes.length ? Buffer.from(begun) : begun;
    this.#keptBytes = end - start;
    this.#neededBytes = neededBytes;
  }

  /** Doubling keeps the copying linear for a packet that comes a byte at a time. */
  #append(kept: Buffer, bytes: Buffer): Buffer {
    const totalBytes = this.#keptBytes + bytes.length;
    let target = kept;
    if (totalBytes > kept.length) {
      const wantedBytes = Math.min(totalBytes * 2, this.#neededBytes);
      this.#kept = target = Buffer.allocUnsafe(Math.max(totalBytes, wantedBytes));
      kept.copy(target, 0, 0, this.#keptBytes);
    }
    bytes.copy(target, this.#keptBytes);
    this.#keptBytes = totalBytes;
    return target;
  }

  #tooLarge(packetBytes: number): Violation {
    const text = `a packet of ${packetBytes} bytes exceeds the max_packet_size of ${this.#packetBytesMax}`;
    return new Violation(Reason.packetTooLarge, text, "packetSize");
  }
}
