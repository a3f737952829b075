// Publishes again what a stream has stored. Only its leader does, once the message is committed, and at most once.
import type { Router } from "../../routing/router.js";
import { type Chance, rewriteSubject } from "../../stream/copies/rewriting.js";
import { isServerSubject } from "../../stream/extensions.js";
import { timeOf } from "../../stream/messages.js";
import type { Arrival, Stream } from "../../stream/stream.js";
import { subjectMatches } from "../../subject/syntax.js";
import { formatTime } from "../../support/time.js";
import { withHeaders } from "./headers.js";

/** Those of an earlier republishing, which a client would read in place of the new ones. */
const REPLACED_HEADERS = /\r\nNats-(?:Stream|Subject|Sequence|Time-Stamp|Last-Sequence|Msg-Size):[^\r\n]*/g;

export function republish(router: Router, stream: Stream, chance: Chance, arrival: Arrival): void {
  const { name, republish: config } = stream.config;
  const { message, previousOnSubject } = arrival;
  if (config === undefined || !subjectMatches(config.src, message.subject)) return;
  const subject = rewriteSubject(config, message.subject, chance);
  // With a wildcard in the destination the publisher chooses the subject, and the server would act on it.
  if (isServerSubject(subject)) return;

  const payloadStart = message.start + message.headerBytes;
  const added =
    `Nats-Stream: ${name}\r\nNats-Subject: ${message.subject}\r\nNats-Sequence: ${message.sequence}\r\n` +
    `Nats-Time-Stamp: ${formatTime(timeOf(message))}\r\nNats-Last-Sequence: ${previousOnSubject}\r\n` +
    (config.headers_only ? `Nats-Msg-Size: ${message.end - payloadStart}\r\n` : "");
  const content = config.headers_only ? { ...message, end: payloadStart } : message;
  const { bytes, start, end, headerBytes } = withHeaders(content, REPLACED_HEADERS, added);
  const copy = { subject, reply: "", bytes, start, end, headerBytes, origin: undefined };
  // An imported service may be another account's API, under any name.
  const isService = router.border?.exitsFor(subject).some(({ kind }) => kind === "service") === true;
  if (isService) router.publishTo(subject, copy);
  else router.publish(copy);
}
