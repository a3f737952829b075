import { UTF8_BYTES_PER_UNIT_MAX } from "../../support/bytes.js";
import type { Message } from "../../routing/message.js";
import type { Output } from "../connection/output.js";
import { CR, LF } from "./control-line.js";

const SPACE = 0x20;
const CRLF_BYTES = 2;
const ZERO = 0x30;
/** The verb, two sizes, the blanks between fields and CRLF. */
const LINE_OVERHEAD_BYTES_MAX = 32;

/** Frames a message, leaving out its headers for a client that cannot take them. Gives the size sent. */
export function writeMessageFrame(
  output: Output,
  message: Message,
  sid: string,
  withHeaders: boolean,
): number {
  const { bytes, end } = message;
  const headerBytes = withHeaders ? message.headerBytes : 0;
  const start = message.start + message.headerBytes - headerBytes;
  const size = end - start;
  const units = message.subject.length + sid.length + message.reply.length;
  const lineBytesMax = units * UTF8_BYTES_PER_UNIT_MAX + LINE_OVERHEAD_BYTES_MAX;
  let chunk = output.reserve(lineBytesMax, lineBytesMax + size + CRLF_BYTES);
  chunk.length = putMessageLine(chunk.buffer, chunk.length, message, sid, headerBytes, size);
  if (chunk.length + size + CRLF_BYTES <= chunk.buffer.length) chunk.raw(bytes, start, end);
  else {
    output.add(bytes, start, end);
    chunk = output.reserve(CRLF_BYTES);
  }
  chunk.length = putLineEnd(chunk.buffer, chunk.length);
  return size;
}

/** Writes `MSG subject sid [reply] size`, or `HMSG` with both sizes. Like the rest, it gives where it ended. */
function putMessageLine(
  target: Buffer,
  start: number,
  message: Message,
  sid: string,
  headerBytes: number,
  size: number,
): number {
  let at = start;
  if (headerBytes > 0) target[at++] = 0x48;
  target[at++] = 0x4d;
  target[at++] = 0x53;
  target[at++] = 0x47;
  at = putField(target, at, message.subject);
  at = putField(target, at, sid);
  if (message.reply !== "") at = putField(target, at, message.reply);
  if (headerBytes > 0) at = putSize(target, at, headerBytes);
  return putLineEnd(target, putSize(target, at, size));
}

function putLineEnd(target: Buffer, at: number): number {
  target[at] = CR;
  target[at + 1] = LF;
  return at + 2;
}

function putField(target: Buffer, blank: number, text: string): number {
  target[blank] = SPACE;
  const start = blank + 1;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code >= 0x80) return start + target.write(text, start);
    target[start + index] = code;
  }
  return start + text.length;
}

function putSize(target: Buffer, blank: number, size: number): number {
  target[blank] = SPACE;
  let last = blank + 1;
  for (let bound = 10; bound <= size; bound *= 10) last++;
  for (let at = last, rest = size; at > blank; at--, rest = (rest / 10) | 0) target[at] = ZERO + (rest % 10);
  return last + 1;
}
