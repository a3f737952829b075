// Messages travel to an import laid out as in a block. One may be larger than a request can be, so a run of them is
// cut into parts anywhere, and the stream's leader puts it together again.
import { LENGTHS_BYTES, Row, STAMP_BYTES, writeStamped } from "../../../store/segments/record.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { isValidSubject } from "../../../subject/syntax.js";
import { ByteWriter } from "../../../support/bytes.js";
import { Refusal } from "../../../support/refusal.js";

export const SEQUENCE_MAX = 2 ** 52;
export const REMOVALS_MAX = 10_000;

export function importFailure(why: string): Refusal {
  return new Refusal(400, 10003, `import failed: ${why}`);
}

export function encodeRun(messages: readonly StoredMessage[]): Buffer {
  const writer = new ByteWriter();
  for (const message of messages) writeStamped(writer, message);
  return writer.view();
}

export function decodeMessages(bytes: Buffer): StoredMessage[] | Refusal {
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
