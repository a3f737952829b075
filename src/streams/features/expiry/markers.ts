// Subject delete markers (ADR-43). A marker takes a sequence, and only a command may, so in a stream that has them
// the leader names each message that expires.
import { rowOf } from "../../../store/segments/record.js";
import { formatGoDuration } from "../../../support/go-duration.js";
import { isStill } from "../../machine/config.js";
import { Directives } from "../../machine/directives.js";
import { removeMessage } from "../../machine/retention.js";
import type { MachineState } from "../../machine/state.js";
import { store } from "../../machine/store.js";
import type { Chore, Lead } from "../../leader/chore.js";
import { type Content, emptyContent, headerOf, rewrite } from "../../../support/headers.js";

const EXPIRIES_PER_ROUND_MAX = 1000;

export interface ExpireCommand {
  readonly kind: "expire";
  readonly sequence: number;
  /** The message's subject, if it was the newest there and no marker itself. */
  readonly marks?: string;
}

export function expire(state: MachineState, { sequence, marks }: ExpireCommand): void {
  const { messages, config, ageing } = state;
  // The configuration, or the clock, may have changed since the leader looked.
  if (isStill(config) || !ageing.isDue(sequence, state.nowMs, state.maxAgeMs)) return;
  const isLast = messages.index.subjects.count(messages.index.subjectOf(sequence)) === 1;
  removeMessage(state, sequence);
  if (isLast && marks !== undefined) storeMarker(state, marks);
}

export function storeMarker(state: MachineState, subject: string): void {
  const ttl = state.config.subject_delete_marker_ttl;
  if (ttl === undefined) return;
  const set = { "Nats-Marker-Reason": "MaxAge", "Nats-TTL": formatGoDuration(ttl), "Nats-Rollup": "sub" };
  const row = rowOf(rewrite(emptyContent(subject), { set }));
  store(state, row, Directives.of(row));
}

export const MARKING: Chore = {
  dueMs({ state: { config, ageing, maxAgeMs } }) {
    return config.subject_delete_marker_ttl === undefined || isStill(config)
      ? Infinity
      : ageing.earliestMs(maxAgeMs);
  },

  async run({ state, read, send }: Lead, nowMs) {
    const { index } = state.messages;
    const due = state.ageing.due(nowMs, state.maxAgeMs, EXPIRIES_PER_ROUND_MAX);
    const subjects = due.map((at) =>
      index.subjects.last(index.subjectOf(at)) === at ? index.subjects.text(index.subjectOf(at)) : undefined,
    );
    // Only a message with headers can be a marker, so the rest need not come from the disk.
    const headed = await read(
      due.map((at, place) => (subjects[place] && state.messages.describe(at)!.headerBytes > 0 ? at : 0)),
    );
    for (const [place, sequence] of due.entries()) {
      const subject = subjects[place];
      const marks = subject === undefined || isMarker(headed[place]) ? {} : { marks: subject };
      send({ kind: "expire", sequence, ...marks });
    }
    return true;
  },
};

/** A bucket's purge is a marker that a client placed. */
function isMarker(message: Content | undefined): boolean {
  if (message === undefined) return false;
  return (
    headerOf(message, "Nats-Marker-Reason") !== undefined || headerOf(message, "KV-Operation") === "PURGE"
  );
}
