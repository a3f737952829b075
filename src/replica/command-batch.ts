import { ByteWriter } from "../support/bytes.js";

/** Time, mark index and mark as doubles, then the count. */
const HEADER_BYTES = 28;

/** The contents of one log entry: every command that a group was given while the last batch was being synced. */
export interface CommandBatch {
  /** By the leader's clock. A state machine knows no other time. */
  readonly timeMicroseconds: number;
  /** The machine's measure of its progress once it had applied `markIndex`, for salvaging a damaged log. */
  readonly markIndex: number;
  readonly mark: number;
  /** Of its commands, each counted for as many messages as it may store. */
  readonly count: number;
  readonly commands: Buffer;
}

const SLAB_BYTES = 256 * 1024;
let slab = Buffer.alloc(0);
let slabUsed = 0;

/** With many busy groups, a buffer each for every batch costs more than filling them. Batches die in order. */
function allocate(bytes: number): Buffer {
  if (bytes * 2 < Buffer.poolSize || bytes * 8 > SLAB_BYTES) return Buffer.allocUnsafe(bytes);
  if (slabUsed + bytes > slab.length) [slab, slabUsed] = [Buffer.allocUnsafeSlow(SLAB_BYTES), 0];
  return slab.subarray(slabUsed, (slabUsed += bytes));
}

export function beginCommandBatch(capacity: number): ByteWriter {
  const writer = new ByteWriter(allocate(HEADER_BYTES + capacity));
  writer.skip(HEADER_BYTES);
  return writer;
}

export function finishCommandBatch(writer: ByteWriter, header: Omit<CommandBatch, "commands">): Buffer {
  const { buffer } = writer;
  buffer.writeDoubleLE(header.timeMicroseconds, 0);
  buffer.writeDoubleLE(header.markIndex, 8);
  buffer.writeDoubleLE(header.mark, 16);
  buffer.writeUInt32LE(header.count, 24);
  return writer.view();
}

export function decodeCommandBatch(data: Buffer): CommandBatch {
  return {
    timeMicroseconds: data.readDoubleLE(0),
    markIndex: data.readDoubleLE(8),
    mark: data.readDoubleLE(16),
    count: data.readUInt32LE(24),
    commands: data.subarray(HEADER_BYTES),
  };
}
