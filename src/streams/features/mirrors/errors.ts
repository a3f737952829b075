// Why a mirror or a source is not moving, as its stream's info shows it.
import { Refusal } from "../../../support/refusal.js";

/** It passes by itself, and is not worth a line in the log. */
export const ORIGIN_UNAVAILABLE = new Refusal(503, 10008, "the origin stream is temporarily unavailable");

export const ACKS_WITHHELD =
  "messages are copied but not acknowledged, so the origin keeps them, because this stream is in one server's " +
  "memory and a restart would lose the only copy. Give it file storage or more replicas";

export function feedFailure(isMirror: boolean, cause: string): Refusal {
  return new Refusal(500, isMirror ? 10029 : 10045, cause);
}

export function originReplaced(sequence: number, mirroredThrough: number): Refusal {
  return feedFailure(
    true,
    `the origin stream has begun again: it has a new message at sequence ${sequence}, and this mirror has used ` +
      `sequences through ${mirroredThrough}. Create the mirror again, or purge the origin through that sequence`,
  );
}

export function notFlowControlled(isMirror: boolean): Refusal {
  const [code, role] = isMirror ? [10214, "mirror"] : [10217, "source"];
  return new Refusal(400, code, `stream ${role} consumer requires flow control ack policy`);
}
