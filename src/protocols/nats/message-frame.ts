import { type ByteWriter, UTF8_BYTES_PER_UNIT_MAX } from "../../support/bytes.js";
import type { Content } from "../../support/headers.js";
import { putDecimal, putText } from "../../support/put.js";
import type { Output } from "../connection/output.js";
import { CR, LF } from "./control-line.js";
import { CRLF_BYTES } from "./frame-reader.js";

const SPACE = 0x20;
/** The verb, two sizes, the blanks between fields and CRLF. */
const LINE_OVERHEAD_BYTES_MAX = 32;

/**
 * Frames a message, leaving out its headers for a client that cannot take them. Gives the size sent. The empty `sid` is
 * for a leaf link, which has none.
 */
export function writeMessageFrame(
  output: Output,
  message: Content,
  subject: string,
  sid: string,
  reply: string | ByteWriter,
  withHeaders: boolean,
): number {
  const { bytes, end } = message;
  const headerBytes = withHeaders ? message.headerBytes : 0;
  const start = message.start + message.headerBytes - headerBytes;
  const size = end - start;
  const units = subject.length + sid.length + reply.length;
  const lineBytesMax = units * UTF8_BYTES_PER_UNIT_MAX + LINE_OVERHEAD_BYTES_MAX;
  let chunk = output.reserve(lineBytesMax, lineBytesMax + size + CRLF_BYTES);
  const target = chunk.buffer;
  // `MSG subject sid [reply] size`, or `HMSG` with both sizes. A leaf link has `LMSG` in place of `MSG`.
  let at = chunk.length;
  if (headerBytes > 0) target[at++] = 0x48;
  else if (sid === "") target[at++] = 0x4c;
  target[at++] = 0x4d;
  target[at++] = 0x53;
  target[at++] = 0x47;
  at = putField(target, at, subject);
  if (sid !== "") at = putField(target, at, sid);
  if (typeof reply !== "string") {
    target[at] = SPACE;
    chunk.length = at + 1;
    at = chunk.append(reply).length;
  } else if (reply !== "") at = putField(target, at, reply);
  if (headerBytes > 0) at = putSize(target, at, headerBytes);
  chunk.length = putLineEnd(target, putSize(target, at, size));
  if (chunk.length + size + CRLF_BYTES <= target.length) chunk.raw(bytes, start, end);
  else {
    output.add(bytes, start, end);
    chunk = output.reserve(CRLF_BYTES);
  }
  chunk.length = putLineEnd(chunk.buffer, chunk.length);
  return size;
}

function putLineEnd(target: Buffer, at: number): number {
  target[at] = CR;
  target[at + 1] = LF;
  return at + 2;
}

function putField(target: Buffer, blank: number, text: string): number {
  target[blank] = SPACE;
  return putText(target, blank + 1, text);
}

function putSize(target: Buffer, blank: number, size: number): number {
  target[blank] = SPACE;
  return putDecimal(target, blank + 1, size);
}
