// What a request becomes as it crosses into the account of a service.
import { headerOf, rewrite } from "../../support/headers.js";
import type { Message } from "../message.js";

const STATUS_LINE = "NATS/1.0\r\n";
export const INFO_NAME = "Nats-Request-Info";
const INFO_HEADER = `${INFO_NAME}: `;
const INFO_OPENING = Buffer.from(STATUS_LINE + INFO_HEADER);
const CLAIMED_INFO = /\r\nNats-Request-Info[ \t]*:[^\r]*/gi;
const LINE_FEED = 0x0a;

const HOPS_HEADER = "Holdfast-Hops";
/** From stream to stream. Imports and consumers can close a cycle that no stream's configuration shows. */
export const HOPS_MAX = 16;
/** These spoke to the stream that stored the message, and the next one would refuse it for them. */
const SPENT_HEADERS = ["Nats-Expected-", "Nats-Batch-"];

/** A stream keeps what the publisher sent, and not what was added on the way. */
export function withoutRequestInfo<Kind extends Message>(message: Kind): Kind {
  const { bytes, start, end, headerBytes } = message;
  const { length } = INFO_OPENING;
  // A look at the colon's place spares nearly every message with headers the comparison.
  if (headerBytes <= length || bytes[start + length - 2] !== INFO_OPENING[length - 2]) return message;
  if (INFO_OPENING.compare(bytes, start, start + length) !== 0) return message;
  const restStart = bytes.indexOf(LINE_FEED, start + length) + 1;
  const restBytes = start + headerBytes - restStart;
  if (restStart === 0 || restBytes < 2) return message;
  if (restBytes === 2) return { ...message, start: start + headerBytes, headerBytes: 0 };
  const kept = Buffer.concat([INFO_OPENING.subarray(0, STATUS_LINE.length), bytes.subarray(restStart, end)]);
  return { ...message, bytes: kept, start: 0, end: kept.length, headerBytes: STATUS_LINE.length + restBytes };
}

/** For a stored message that is on its way to another stream. Undefined if it has been passed on too often. */
export function withHopCounted(message: Message): Message | undefined {
  const hops = Math.max(0, Number(headerOf(message, HOPS_HEADER)) || 0) + 1;
  if (hops > HOPS_MAX) return undefined;
  const changes = { set: { [HOPS_HEADER]: String(hops) }, without: SPENT_HEADERS };
  return { ...message, ...rewrite(message, changes) };
}

/** Services trust the header, so one that the requester wrote is taken out. */
export function withRequestInfo(message: Message, requesterJson: string): Message {
  const { start, end, headerBytes } = message;
  const sent = headerBytes === 0 ? "" : message.bytes.toString("latin1", start, start + headerBytes);
  const block = sent.includes("\r\n") ? sent.replace(CLAIMED_INFO, "") : `${STATUS_LINE}\r\n`;
  const lineEnd = block.indexOf("\r\n") + 2;
  const parts = [
    Buffer.from(block.slice(0, lineEnd), "latin1"),
    Buffer.from(`${INFO_HEADER}${requesterJson}\r\n`),
    Buffer.from(block.slice(lineEnd), "latin1"),
  ];
  const bytes = Buffer.concat([...parts, message.bytes.subarray(start + headerBytes, end)]);
  const payloadBytes = end - start - headerBytes;
  return { ...message, bytes, start: 0, end: bytes.length, headerBytes: bytes.length - payloadBytes };
}
