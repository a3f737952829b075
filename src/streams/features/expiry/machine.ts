// Subject delete markers (ADR-43). A marker takes a sequence, and only a command may, so in a stream that has them
// the leader names each message that expires.
import { rowOf } from "../../../store/segments/record.js";
import { formatGoDuration } from "../../../support/go-duration.js";
import { emptyContent, rewrite } from "../../../support/headers.js";
import { isStill } from "../../machine/config.js";
import { Directives } from "../../machine/directives.js";
import { storeMessage } from "../../machine/publish.js";
import { removeMessage } from "../../machine/retention.js";
import type { MachineState } from "../../machine/state.js";

export interface ExpireCommand {
  readonly kind: "expire";
  readonly sequence: number;
  /** The message's subject, if it was the newest there and no marker itself. */
  readonly marks?: string;
}

export function expire(state: MachineState, { sequence, marks }: ExpireCommand): void {
  const { messages, config, ageing } = state;
  // The configuration, or the clock, may have changed since the leader looked.
  if (isStill(config) || state.removals.isActive || !ageing.isDue(sequence, state.nowMs, state.maxAgeMs))
    return;
  const isLast = messages.index.subjects.count(messages.index.subjectOf(sequence)) === 1;
  removeMessage(state, sequence);
  if (isLast && marks !== undefined) storeMarker(state, marks);
}

export function storeMarker(state: MachineState, subject: string): void {
  const ttl = state.config.subject_delete_marker_ttl;
  if (ttl === undefined) return;
  const set = { "Nats-Marker-Reason": "MaxAge", "Nats-TTL": formatGoDuration(ttl), "Nats-Rollup": "sub" };
  const row = rowOf(rewrite(emptyContent(subject), { set }));
  storeMessage(state, row, Directives.of(row));
}
