/** Raw DEFLATE, done off the event loop. */
export interface Compression {
  deflate(bytes: Buffer): Promise<Buffer>;
  /** For what `deflate` gave. */
  inflate(bytes: Buffer): Promise<Buffer>;
}
