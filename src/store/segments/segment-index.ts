// An index frame describes a run of a segment's blocks and the messages that were live in them when it was
// written, so that a start reads no payloads. It lists the blocks, then each subject once, then the messages.
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { Block } from "./block.js";
import type { LiveMessages } from "./live-messages.js";
import { Row } from "./record.js";

/** The first byte of a frame in a segment. */
export const BLOCK_FRAME = 1;
export const INDEX_FRAME = 2;
/** A block, compressed. */
export const PACKED_FRAME = 3;

/** Takes a message, its block, and its subject's id or 0. Gives that id, or 0 if it is still unknown. */
export type Visit = (row: Row, block: Block, subjectId: number) => number;

export function encodeIndex(blocks: readonly Block[], live: LiveMessages): Buffer[] {
  const head = new ByteWriter().byte(INDEX_FRAME).count(blocks.length);
  for (const { first, last, extent } of blocks) {
    head.count(first).count(last - first);
    head.count(extent!.position).count(extent!.length);
  }

  const [subjects, messages] = [new ByteWriter(), new ByteWriter(1024 * blocks.length)];
  const numbers = new Map<number, number>();
  let [sequence, seconds, nanoseconds, lastId, number] = [0, 0, 0, 0, 0];
  live.describe(blocks[0]!.first, blocks.at(-1)!.last, (row, subjectId) => {
    if (subjectId !== lastId) number = numbers.get((lastId = subjectId)) ?? numbers.size;
    if (number === numbers.size) {
      numbers.set(subjectId, number);
      subjects.bytes(row.bytes, row.subjectStart, row.subjectEnd);
    }
    // Time goes back only in messages from another server. An odd step says that it has, and 0 that only the
    // nanoseconds have moved on.
    const goesBack = (row.seconds - seconds || row.nanoseconds - nanoseconds) < 0;
    const step = 2 * Math.abs(row.seconds - seconds) + Number(goesBack);
    messages.count(row.sequence - sequence).count(step);
    messages.count(step === 0 ? row.nanoseconds - nanoseconds : row.nanoseconds);
    ({ sequence, seconds, nanoseconds } = row);
    messages.count(number).count(row.headerBytes).count(row.payloadBytes);
  });
  return [head.count(numbers.size).view(), subjects.view(), messages.view()];
}

/** Adds the frame's blocks to `blocks`, and visits each of its messages. */
export function decodeIndex(body: Buffer, blocks: Block[], live: LiveMessages, visit: Visit): void {
  const reader = new ByteReader(body, 1);
  let at = blocks.length;
  for (let left = reader.count(); left > 0; left--) {
    const first = reader.count();
    const block = new Block(first, first + reader.count());
    block.extent = { position: reader.count(), length: reader.count() };
    blocks.push(block);
  }

  const bounds = new Uint32Array(2 * reader.count());
  for (let bound = 0; bound < bounds.length; bound += 2) {
    bounds[bound] = reader.skip(reader.count());
    bounds[bound + 1] = reader.at;
  }
  const subjectIds = live.findSubjects(body, bounds);

  const row = new Row();
  row.bytes = body;
  while (!reader.done) {
    row.sequence += reader.count();
    const step = reader.count();
    row.seconds += step % 2 === 0 ? step / 2 : (1 - step) / 2;
    row.nanoseconds = (step === 0 ? row.nanoseconds : 0) + reader.count();
    const subject = reader.count();
    row.subjectStart = bounds[2 * subject]!;
    row.subjectBytes = bounds[2 * subject + 1]! - row.subjectStart;
    row.headerBytes = reader.count();
    row.payloadBytes = reader.count();
    while (blocks[at]!.last < row.sequence) at++;
    subjectIds[subject] = visit(row, blocks[at]!, subjectIds[subject]!);
  }
}
