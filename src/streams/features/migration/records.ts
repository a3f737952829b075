// Messages travel to an import laid out as in a block. One may be larger than a request can be, so a run of them is
// cut into parts anywhere, and the stream's leader puts it together again.
import { LENGTHS_BYTES, Row, STAMP_BYTES, writeStamped } from "../../../store/segments/record.js";
import { Refusal } from "../../../support/refusal.js";
import type { StoredMessage, Stream } from "../../leader/stream.js";
import { isValidSubject } from "../../../subject/syntax.js";
import { ByteWriter } from "../../../support/bytes.js";

/** The largest `max_payload`, and room for the rest of a run. */
const RUN_BYTES_MAX = 72 * 1024 * 1024;
const PARTS_MAX = 65_536;
export const SEQUENCE_MAX = 2 ** 52;
export const REMOVALS_MAX = 10_000;

/** At most one run for each stream, which goes with its leader. */
const unfinished = new WeakMap<Stream, { readonly parts: Buffer[]; bytes: number }>();

export function importFailure(why: string): Refusal {
  return new Refusal(400, 10003, `import failed: ${why}`);
}

/** The leader has changed, or another run has come between. The client should send the run again. */
export const PART_OUT_OF_TURN = new Refusal(503, 10008, "import failed: a part is out of turn");

export function encodeRun(messages: readonly StoredMessage[]): Buffer {
  const writer = new ByteWriter();
  for (const message of messages) writeStamped(writer, message);
  return writer.view();
}

/** Gives the run's messages with its last part, and none before. */
export function assemble(
  stream: Stream,
  offset: number,
  part: Buffer,
  more: boolean,
): StoredMessage[] | Refusal {
  const run = offset === 0 ? { parts: [], bytes: 0 } : unfinished.get(stream);
  unfinished.delete(stream);
  if (run?.bytes !== offset) return PART_OUT_OF_TURN;
  run.bytes += part.length;
  if (run.parts.push(part) > PARTS_MAX || run.bytes > RUN_BYTES_MAX)
    return importFailure(`a run may have ${RUN_BYTES_MAX} bytes, in ${PARTS_MAX} parts`);
  if (!more) return decodeRun(Buffer.concat(run.parts));
  unfinished.set(stream, run);
  return [];
}

function decodeRun(bytes: Buffer): StoredMessage[] | Refusal {
  const messages: StoredMessage[] = [];
  const row = new Row();
  for (let at = 0; at < bytes.length; at = row.end) {
    const hasLengths = at + STAMP_BYTES + LENGTHS_BYTES <= bytes.length;
    if (hasLengths) row.readRecord(bytes, at);
    if (!hasLengths || row.end > bytes.length) return importFailure("the last message is cut short");
    const message = row.toMessage();
    const problem = problemOf(message, messages.at(-1)?.sequence ?? 0);
    if (problem !== undefined) return importFailure(`message ${message.sequence} has ${problem}`);
    messages.push(message);
  }
  return messages;
}

function problemOf({ sequence, nanoseconds, subject }: StoredMessage, previous: number): string | undefined {
  if (!Number.isInteger(sequence) || sequence <= previous || sequence > SEQUENCE_MAX)
    return "a sequence that is out of order or of range";
  if (nanoseconds >= 1e9) return "an invalid time";
  return isValidSubject(subject) ? undefined : "an invalid subject";
}
