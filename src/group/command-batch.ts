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
  readonly count: number;
  readonly commands: Buffer;
}

export function beginCommandBatch(capacity: number): ByteWriter {
  const writer = new ByteWriter(HEADER_BYTES + capacity);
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
