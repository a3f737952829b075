/** A view of a message in a block. The bytes never change, but keeping it keeps the whole block alive. */
export interface StoredMessage {
  readonly sequence: number;
  /** When it was stored: whole seconds since 1970, and nanoseconds within that second. */
  readonly seconds: number;
  readonly nanoseconds: number;
  readonly subject: string;
  /** The header block, if any, and then the payload lie in `bytes` from `start` to `end`. */
  readonly bytes: Buffer;
  readonly start: number;
  readonly end: number;
  readonly headerBytes: number;
}
