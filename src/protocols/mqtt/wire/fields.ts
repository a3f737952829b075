import { isUtf8 } from "node:buffer";
import { malformed, protocolError } from "./reasons.js";

/** Reads the fields of one packet, and throws `Violation` at the first that is cut short or ill-formed. */
export class Fields {
  constructor(
    readonly bytes: Buffer,
    public at: number,
    readonly end: number,
  ) {}

  get done(): boolean {
    return this.at === this.end;
  }

  /** Passes over bytes, and gives the offset of the first. */
  skip(length: number): number {
    if (this.at + length > this.end) throw malformed("a field runs past the end of its packet");
    this.at += length;
    return this.at - length;
  }

  /** The next bytes, as fields of their own. */
  take(length: number): Fields {
    return new Fields(this.bytes, this.skip(length), this.at);
  }

  byte(): number {
    return this.bytes[this.skip(1)]!;
  }

  twoBytes(): number {
    const at = this.skip(2);
    return (this.bytes[at]! << 8) | this.bytes[at + 1]!;
  }

  fourBytes(): number {
    return this.bytes.readUInt32BE(this.skip(4));
  }

  variableInteger(): number {
    let value = 0;
    for (let shift = 0; shift < 28; shift += 7) {
      const byte = this.byte();
      if (byte === 0 && shift > 0) throw malformed("a number takes more bytes than it needs");
      value |= (byte & 127) << shift;
      if (byte < 128) return value;
    }
    throw malformed("a number runs past four bytes");
  }

  packetId(): number {
    const packetId = this.twoBytes();
    if (packetId === 0) throw protocolError("a packet id is 0");
    return packetId;
  }

  /** A view, which keeps the whole read alive. */
  binary(): Buffer {
    return this.bytes.subarray(this.skip(this.twoBytes()), this.at);
  }

  text(): string {
    const start = this.skip(this.twoBytes());
    const text = this.bytes.toString("utf8", start, this.at);
    if (text.includes("\0")) throw malformed("a string holds a null character");
    // Decoding puts this character for whatever is ill-formed, but a client may also mean it.
    if (text.includes("\uFFFD") && !isUtf8(this.bytes.subarray(start, this.at))) {
      throw malformed("a string is not UTF-8");
    }
    return text;
  }

  finish(): void {
    if (!this.done) throw malformed("bytes follow the last field of a packet");
  }
}
