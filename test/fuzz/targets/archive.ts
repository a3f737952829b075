// A backup's archive, read whole and then in pieces. An even first byte takes the rest as it is. An odd one takes
// it as the records, and puts the preamble and the checksums around them.
import assert from "node:assert/strict";
import {
  ArchiveError,
  type ArchivePart,
  ArchiveReader,
  ArchiveWriter,
  ENVELOPE_START,
  Unwrapper,
  wrap,
} from "../../../src/streams/features/backup/archive.js";
import { forEachRecord } from "../../../src/store/segments/record.js";
import { cutAnywhere } from "../target.js";

export const GUIDES = ["jetstream/backup/", "storage/segments/record"];
export const WORDS = ["null", "-1", "1e99", '"ackFloor":', '"choice":', '"lanes":', '"letters":', '"feeds":'];

export function seeds(): Buffer[] {
  const writer = new ArchiveWriter({ config: {}, firstSequence: 1, lastSequence: 3, lastTime: 1n });
  writer.ids([[1, 1, "id"]]);
  const body = {
    subject: "a.b",
    bytes: Buffer.from("NATS/1.0\r\n\r\nhi"),
    start: 0,
    end: 14,
    headerBytes: 12,
  };
  for (const sequence of [2, 3]) writer.message({ sequence, seconds: 1, nanoseconds: 1, ...body });
  const position = { consumerSequence: 1, streamSequence: 2, unacknowledged: [] };
  writer.consumer({ config: { name: "C" }, created: 1n, position });
  writer.end();
  const archive = writer.take();
  return [
    Buffer.concat([Buffer.of(0), archive]),
    Buffer.concat([Buffer.of(1), ...new Unwrapper().push(archive)]),
  ];
}

export function fuzz(input: Buffer): void {
  const rest = input.subarray(1);
  const archive = Buffer.concat((input[0] ?? 0) % 2 === 0 ? [rest] : [ENVELOPE_START, ...wrap(rest)]);
  const [whole, cut] = [read([archive]), read(cutAnywhere(archive))];
  assert.equal(cut.isValid, whole.isValid, "it depends on how reads are cut");
  if (whole.isValid) assert.deepEqual(cut.parts, whole.parts);
}

function read(pieces: readonly Buffer[]): { parts: ArchivePart[]; isValid: boolean } {
  const [reader, parts]: [ArchiveReader, ArchivePart[]] = [new ArchiveReader(), []];
  try {
    for (const piece of pieces) for (const part of reader.push(piece)) parts.push(checked(part));
    reader.finish();
    return { parts, isValid: true };
  } catch (error) {
    if (!(error instanceof ArchiveError)) throw error;
    return { parts, isValid: false };
  }
}

function checked(part: ArchivePart): ArchivePart {
  if (part.kind !== "messages") return part;
  forEachRecord(part.records, (row) => {
    assert(Number.isSafeInteger(row.sequence) && row.end <= part.records.length, "a message is malformed");
    assert.match(row.toMessage().subject, /^[^ \t\r\n]+$/);
  });
  return part;
}
