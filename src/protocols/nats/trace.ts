import type { Message } from "../../routing/message.js";
import type { NatsSettings } from "./settings.js";

const TRACED_BYTES_DEFAULT = 1024;

/** A message's line in the protocol trace: as a client published it, or as it goes to the subscription `sid`. */
export function describeMessage({ subject, reply, start, end, headerBytes }: Message, sid?: string): string {
  const verb = `${headerBytes > 0 ? "H" : ""}${sid === undefined ? "PUB" : "MSG"}`;
  return [verb, subject, sid, reply, headerBytes, String(end - start)].filter(Boolean).join(" ");
}

/** The line that follows a publish, unless the settings leave nothing of it to show. */
export function describePayload(message: Message, settings: NatsSettings): string | undefined {
  const { bytes, start, headerBytes } = message;
  const { tracedBytesMax = TRACED_BYTES_DEFAULT, traceHeadersOnly } = settings;
  if (traceHeadersOnly && headerBytes === 0) return undefined;
  const end = traceHeadersOnly ? start + headerBytes : message.end;
  const shownEnd = Math.min(end, start + tracedBytesMax);
  const shown = bytes.toString("utf8", start, shownEnd) + (shownEnd < end ? "..." : "");
  return `MSG_PAYLOAD: [${JSON.stringify(shown)}]`;
}
