/**
 * A link opens with the preamble and a handshake (see handshake.ts), and then carries chunks. A chunk is either
 * a signal or the next bytes of a lane, and a lane's bytes are a run of frames. Handshake messages, chunks and
 * frames all begin with the same header: a tag of one byte, and a length of four.
 */
import { z } from "zod";
import type { Lane } from "./mesh.js";

export const LINK_VERSION = 1;
/** From this `Profile.format` on, a node suspends a silent link, and resumes the route on the next. */
export const RESUMABLE_FORMAT = 2;
export const MAGIC = Buffer.from("HOLDFAST");
/** Ends a line, so that whatever expects the NATS protocol fails at once instead of waiting. */
export const PREAMBLE = Buffer.concat([MAGIC, Buffer.from([LINK_VERSION]), Buffer.from("\r\n")]);

export const HEADER_BYTES = 5;
export const LINK_CHUNK_BYTES_MAX = 128 * 1024;
export const FRAME_BYTES_MAX = 96 * 1024 * 1024;
/** How many other nodes' addresses are kept and passed on. */
export const PEER_ADDRESSES_MAX = 256;

/** In order of precedence. A lane's place is the tag of its chunks. */
export const LANES: readonly Lane[] = ["raft", "core", "bulk"];
/** What may be sent and not yet credited. It also bounds what a lane leaves in the kernel, ahead of Raft. */
export const WINDOW_BYTES: Readonly<Record<Lane, number>> = { raft: 8 << 20, core: 2 << 20, bulk: 1 << 20 };
/** From `RESUMABLE_FORMAT` on, a sender may widen the bulk lane's window up to this, to fill a link with delay. */
export const BULK_WINDOW_BYTES_MAX = 16 << 20;

/** Tags of the chunks that belong to no lane, and need no credit. */
export const Signal = {
  heartbeat: 16,
  ping: 17,
  pong: 18,
  credit: 19,
  profile: 20,
  members: 21,
  goodbye: 22,
  /** The sender has suspended the link. Only for a node of `RESUMABLE_FORMAT` or later. */
  suspend: 23,
} as const;

/** Tags of the frames that belong to no topic. */
export const REQUEST_TAG = 254;
export const ANSWER_TAG = 255;

export const NO_BYTES: Buffer = Buffer.alloc(0);

export const addressSchema = z.object({ host: z.string().max(255), port: z.int().min(0).max(65_535) });
export const membersSchema = z
  .array(z.object({ name: z.string(), address: addressSchema }))
  .max(PEER_ADDRESSES_MAX);
export type PeerAddress = z.infer<typeof membersSchema>[number];

export const profileSchema = z.object({
  clientUrls: z.array(z.string()),
  websocketUrls: z.array(z.string()).optional(),
  leafUrls: z.array(z.string()).optional(),
  tags: z.array(z.string()),
  jetstream: z.boolean(),
  clusterId: z.string(),
  storeId: z.string(),
  ready: z.boolean(),
  leaving: z.boolean(),
  stalled: z.boolean(),
  full: z.boolean(),
  overdrawn: z.boolean().optional(),
  format: z.int().default(1),
  clusterFormat: z.int().default(1),
  bytesMax: z.object({ memory: z.number().optional(), file: z.number().optional() }).optional(),
  diskBytes: z.number().optional(),
});

export function header(tag: number, length: number): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES);
  bytes[0] = tag;
  bytes.writeUInt32LE(length, 1);
  return bytes;
}

export function toJson(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value));
}

/** The error quotes none of the bytes, which may be anybody's. */
export function fromJson<T>(schema: z.ZodType<T>, bytes: Buffer): T {
  try {
    return schema.parse(JSON.parse(bytes.toString()));
  } catch {
    throw new Error("a message is not in the expected form");
  }
}

export interface RecordSink {
  /** Throws to refuse the record before any of it is kept. */
  begin(tag: number, length: number): void;
  /** The next bytes of the record, as a view of the input. An empty record has one empty piece. */
  piece(tag: number, bytes: Buffer, last: boolean): void;
}

/** Finds records, each a header and a body, in bytes that arrive cut anywhere. */
export class Splitter {
  readonly #sink: RecordSink;
  #tag = 0;
  #headerBytes = 0;
  #remainingBytes = 0;

  constructor(sink: RecordSink) {
    this.#sink = sink;
  }

  push(bytes: Buffer): void {
    let at = 0;
    while (at < bytes.length) {
      if (this.#headerBytes < HEADER_BYTES) {
        this.#readHeaderByte(bytes[at++]!);
        if (this.#headerBytes < HEADER_BYTES) continue;
        this.#sink.begin(this.#tag, this.#remainingBytes);
        if (at === bytes.length && this.#remainingBytes > 0) return;
      }
      const piece = bytes.subarray(at, at + this.#remainingBytes);
      at += piece.length;
      this.#remainingBytes -= piece.length;
      if (this.#remainingBytes === 0) this.#headerBytes = 0;
      this.#sink.piece(this.#tag, piece, this.#remainingBytes === 0);
    }
  }

  #readHeaderByte(byte: number): void {
    if (this.#headerBytes === 0) this.#tag = byte;
    else this.#remainingBytes += (byte << (8 * (this.#headerBytes - 1))) >>> 0;
    this.#headerBytes++;
  }
}

/** Puts a record's pieces together. One that came whole is not copied, and any other is copied once. */
export class Assembler implements RecordSink {
  readonly #bytesMax: number;
  readonly #onRecord: (tag: number, body: Buffer) => void;
  #body = NO_BYTES;
  #length = 0;
  #filledBytes = 0;

  constructor(bytesMax: number, onRecord: (tag: number, body: Buffer) => void) {
    this.#bytesMax = bytesMax;
    this.#onRecord = onRecord;
  }

  begin(_tag: number, length: number): void {
    if (length > this.#bytesMax) throw new Error(`${length} bytes are over the limit of ${this.#bytesMax}`);
    this.#length = length;
    this.#filledBytes = 0;
  }

  piece(tag: number, bytes: Buffer, last: boolean): void {
    if (this.#filledBytes === 0) {
      if (last) return this.#onRecord(tag, bytes);
      this.#body = Buffer.allocUnsafe(this.#length);
    }
    this.#filledBytes += bytes.copy(this.#body, this.#filledBytes);
    if (!last) return;
    const body = this.#body;
    this.#body = NO_BYTES;
    this.#onRecord(tag, body);
  }
}
