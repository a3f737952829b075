// A stored message as a consumer's client receives it. The stream counts these same bytes against `max_bytes`.
import type { Message } from "../../routing/message.js";
import { withoutStatus } from "../../routing/status-line.js";
import type { StoredMessage } from "../leader/stream.js";

const STATUS_LINE = Buffer.from("NATS/1.0\r\n");
const LINE_END = "\r\n";

export function whole(message: StoredMessage, reply: string): Message {
  const { subject, bytes, start, end, headerBytes } = withoutStatus(message);
  return { subject, reply, bytes, start, end, headerBytes, origin: undefined };
}

/** With a pin's id, unless that is empty; and with the payload's size in place of the payload, if asked. */
export function annotated(
  original: StoredMessage,
  reply: string,
  pinId: string,
  headersOnly: boolean,
): Message {
  const message = withoutStatus(original);
  const { subject, start, end } = message;
  const payloadStart = start + message.headerBytes;
  const stored =
    payloadStart === start ? STATUS_LINE : message.bytes.subarray(start, payloadStart - LINE_END.length);
  const size = headersOnly ? `Nats-Msg-Size: ${end - payloadStart}${LINE_END}` : "";
  const pin = pinId === "" ? "" : `Nats-Pin-Id: ${pinId}${LINE_END}`;
  const added = Buffer.from(size + pin + LINE_END);
  const bytes = Buffer.concat([stored, added, message.bytes.subarray(headersOnly ? end : payloadStart, end)]);
  const headerBytes = stored.length + added.length;
  return { subject, reply, bytes, start: 0, end: bytes.length, headerBytes, origin: undefined };
}
