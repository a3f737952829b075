// An index frame describes a run of a segment's blocks and the messages that were live in them when it was
// written, so that a start reads no payloads.
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { Block } from "./block.js";
import type { LiveMessages } from "./live-messages.js";
import { Row } from "./record.js";

/** The first byte of a frame in a segment. */
export const BLOCK_FRAME = 1;
export const INDEX_FRAME = 2;
/** A block, compressed. */
export const PACKED_FRAME = 3;

export function encodeIndex(blocks: readonly Block[], live: LiveMessages): Buffer {
  const writer = new ByteWriter(64 * blocks.length).byte(INDEX_FRAME).count(blocks.length);
  for (const { first, last, extent } of blocks) {
    writer.count(first).count(last - first);
    writer.count(extent!.position).count(extent!.length);
  }

  const subjects = new Map<number, number>();
  let [sequence, seconds, nanoseconds] = [0, 0, 0];
  live.describe(blocks[0]!.first, blocks.at(-1)!.last, (row, subjectId) => {
    // Time in a stream never goes back, so the differences are small and positive.
    writer.count(row.sequence - sequence).count(row.seconds - seconds);
    writer.count(row.seconds === seconds ? row.nanoseconds - nanoseconds : row.nanoseconds);
    ({ sequence, seconds, nanoseconds } = row);
    const known = subjects.get(subjectId);
    writer.count(known ?? 0);
    if (known === undefined) {
      subjects.set(subjectId, subjects.size + 1);
      writer.bytes(row.bytes, row.subjectStart, row.subjectEnd);
    }
    writer.count(row.headerBytes).count(row.payloadBytes);
  });
  return writer.view();
}

/** Adds the frame's blocks to `blocks`, and visits each of its messages with the block that holds it. */
export function decodeIndex(body: Buffer, blocks: Block[], visit: (row: Row, block: Block) => void): void {
  const reader = new ByteReader(body, 1);
  let at = blocks.length;
  for (let left = reader.count(); left > 0; left--) {
    const first = reader.count();
    const block = new Block(first, first + reader.count());
    block.extent = { position: reader.count(), length: reader.count() };
    blocks.push(block);
  }

  const subjectStarts: number[] = [];
  const subjectLengths: number[] = [];
  const row = new Row();
  row.bytes = body;
  while (!reader.done) {
    row.sequence += reader.count();
    const elapsedSeconds = reader.count();
    row.seconds += elapsedSeconds;
    row.nanoseconds = (elapsedSeconds === 0 ? row.nanoseconds : 0) + reader.count();
    let subject = reader.count() - 1;
    if (subject < 0) {
      subject = subjectLengths.push(reader.count()) - 1;
      subjectStarts.push(reader.skip(subjectLengths[subject]!));
    }
    row.subjectStart = subjectStarts[subject]!;
    row.subjectBytes = subjectLengths[subject]!;
    row.headerBytes = reader.count();
    row.payloadBytes = reader.count();
    while (blocks[at]!.last < row.sequence) at++;
    visit(row, blocks[at]!);
  }
}
