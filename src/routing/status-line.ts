// The first line of a header block may hold a status, as in `NATS/1.0 404 No Messages`. From a stream only the server may
// send one: a client that met a publisher's would end its fetch, or take the message for a heartbeat and drop it.
import type { Message } from "./message.js";

const OPENING = Buffer.from("NATS/1.0\r\n");
const VERSION_BYTES = 8;
const BLANK_LINE = "\r\n";
/** Some clients take a number at the start of a block for a status, with or without the version before it. */
const STATUS_LINE = /^(?:NATS\/1\.0|\s*[+-]?\d)[^\n]*\n?/;

/** Gives the message itself if it has no status. One that had no other header is left with no headers. */
export function withoutStatus<Kind extends Pick<Message, "bytes" | "start" | "end" | "headerBytes">>(
  message: Kind,
): Kind {
  const { bytes, start, end, headerBytes } = message;
  if (headerBytes === 0) return message;
  const at = start + VERSION_BYTES;
  const endsAfterVersion =
    bytes[at] === OPENING[VERSION_BYTES] && bytes[at + 1] === OPENING[VERSION_BYTES + 1];
  if (endsAfterVersion && bytes[start] === OPENING[0]) return message;
  const lineBytes = STATUS_LINE.exec(bytes.toString("latin1", start, start + headerBytes))?.[0].length;
  if (lineBytes === undefined) return message;
  const restBytes = headerBytes - lineBytes;
  if (restBytes <= BLANK_LINE.length) return { ...message, start: start + headerBytes, headerBytes: 0 };
  const kept = Buffer.concat([OPENING, bytes.subarray(start + lineBytes, end)]);
  return { ...message, bytes: kept, start: 0, end: kept.length, headerBytes: OPENING.length + restBytes };
}
