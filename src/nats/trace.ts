import type { Message } from "../routing/message.js";

const PAYLOAD_BYTES_SHOWN_MAX = 1024;

/** A message for the protocol trace: as a client published it, or as it goes to the subscription `sid`. */
export function describeMessage(message: Message, sid?: string): string {
  const { subject, reply, bytes, start, end, headerBytes } = message;
  const verb = `${headerBytes > 0 ? "H" : ""}${sid === undefined ? "PUB" : "MSG"}`;
  const line = [verb, subject, sid, reply, headerBytes, String(end - start)].filter(Boolean).join(" ");
  const shownEnd = Math.min(end, start + PAYLOAD_BYTES_SHOWN_MAX);
  return `${line} ${JSON.stringify(bytes.toString("utf8", start, shownEnd))}${shownEnd < end ? "..." : ""}`;
}
