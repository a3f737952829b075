export class MalformedError extends Error {
  readonly code = "RAFT_MALFORMED";

  constructor(reason: string) {
    super(`Malformed Raft data: ${reason}`);
  }
}

const INTEGER_BYTES_MAX = 8;

/** Reads what a `ByteWriter` wrote. Unlike a `ByteReader`'s, its input has passed no checksum, and may be anything. */
export class Reader {
  private offset = 0;

  constructor(private readonly input: Buffer) {}

  count(): number {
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
    const value = this.count();
    if (value > 1) throw new MalformedError("a flag is neither 0 nor 1");
    return value === 1;
  }

  /** A view of the input. */
  bytes(): Buffer {
    const length = this.count();
    if (length > this.input.length - this.offset) throw new MalformedError("it ends early");
    this.offset += length;
    return this.input.subarray(this.offset - length, this.offset);
  }

  finish(): void {
    if (this.offset !== this.input.length) throw new MalformedError("bytes follow its end");
  }
}
