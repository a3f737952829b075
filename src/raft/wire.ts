import { assert } from "../support/assert.js";

export class MalformedError extends Error {
  readonly code = "RAFT_MALFORMED";

  constructor(reason: string) {
    super(`Malformed Raft data: ${reason}`);
  }
}

const INTEGER_BYTES_MAX = 8;

/** Gathers integers, seven bits to a byte with the lowest first, and byte strings led by their length. */
export class Writer {
  private readonly parts: (number | Buffer)[] = [];
  private length = 0;

  integer(value: number): void {
    assert(Number.isSafeInteger(value) && value >= 0, "only whole numbers are encoded");
    let rest = value;
    for (; rest >= 128; rest = Math.floor(rest / 128)) this.byte((rest % 128) + 128);
    this.byte(rest);
  }

  bytes(value: Buffer): void {
    this.integer(value.length);
    this.parts.push(value);
    this.length += value.length;
  }

  finish(): Buffer {
    const output = Buffer.allocUnsafe(this.length);
    let offset = 0;
    for (const part of this.parts) {
      if (typeof part === "number") output[offset++] = part;
      else offset += part.copy(output, offset);
    }
    return output;
  }

  private byte(value: number): void {
    this.parts.push(value);
    this.length++;
  }
}

export class Reader {
  private offset = 0;

  constructor(private readonly input: Buffer) {}

  integer(): number {
    let value = 0;
    for (let count = 0, scale = 1; count < INTEGER_BYTES_MAX; count++, scale *= 128) {
      const byte = this.input[this.offset++];
      if (byte === undefined) throw new MalformedError("it ends early");
      value += (byte % 128) * scale;
      if (byte < 128 && Number.isSafeInteger(value)) return value;
    }
    throw new MalformedError("a number is too large");
  }

  flag(): boolean {
    const value = this.integer();
    if (value > 1) throw new MalformedError("a flag is neither 0 nor 1");
    return value === 1;
  }

  /** A view of the input. */
  bytes(): Buffer {
    const length = this.integer();
    if (length > this.input.length - this.offset) throw new MalformedError("it ends early");
    this.offset += length;
    return this.input.subarray(this.offset - length, this.offset);
  }

  finish(): void {
    if (this.offset !== this.input.length) throw new MalformedError("bytes follow its end");
  }
}
