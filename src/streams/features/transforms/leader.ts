// Publishes again what a stream has stored. Only its leader does, once the message is committed, and at most once.
import type { Router } from "../../../routing/router.js";
import { withHopCounted } from "../../../routing/sharing/requests.js";
import { withoutStatus } from "../../../routing/status-line.js";
import { subjectMatches } from "../../../subject/syntax.js";
import { headerOf, payloadOf, rewrite } from "../../../support/headers.js";
import { formatTime } from "../../../support/time.js";
import type { Stream } from "../../leader/stream.js";
import { isServerSubject } from "../../machine/config.js";
import type { Arrival } from "../../machine/effects.js";
import { timeOf } from "../../machine/messages.js";
import { type Chance, rewriteSubject } from "./config.js";

const NO_PAYLOAD = Buffer.alloc(0);

export function republish(router: Router, stream: Stream, chance: Chance, arrival: Arrival): void {
  const { name, republish: config } = stream.config;
  const { message, previousOnSubject } = arrival;
  if (config === undefined || !subjectMatches(config.src, message.subject)) return;
  const subject = rewriteSubject(config, message.subject, chance);
  // With a wildcard in the destination the publisher chooses the subject, and the server would act on it.
  if (isServerSubject(subject)) return;

  const payload = payloadOf(message);
  const set = {
    "Nats-Stream": name,
    "Nats-Subject": message.subject,
    "Nats-Sequence": String(message.sequence),
    "Nats-Time-Stamp": formatTime(timeOf(message)),
    "Nats-Last-Sequence": String(previousOnSubject),
    "Nats-Msg-Size": config.headers_only ? String(payload.length) : undefined,
  };
  const content = rewrite(withoutStatus(message), {
    subject,
    set,
    payload: config.headers_only ? NO_PAYLOAD : payload,
  });
  const copy = { ...content, reply: "", origin: undefined };
  // Only with imports can a cycle arise that was not refused, and a message on one has been republished before.
  const mayGoRound = router.border !== undefined && headerOf(message, "Nats-Stream") !== undefined;
  const sent = mayGoRound ? withHopCounted(copy) : copy;
  if (sent) router.publish(sent);
}
