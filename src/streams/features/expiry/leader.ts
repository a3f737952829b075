import { type Content, headerOf } from "../../../support/headers.js";
import type { TimedTask } from "../../leader/log.js";
import { isStill } from "../../machine/config.js";

export const MARKING: TimedTask = {
  dueMs({ state: { config, ageing, maxAgeMs } }) {
    return config.subject_delete_marker_ttl === undefined || isStill(config)
      ? Infinity
      : ageing.earliestMs(maxAgeMs);
  },

  async run(log, nowMs) {
    const { state } = log;
    const { index } = state.messages;
    const due = state.ageing.due(nowMs, state.maxAgeMs, log.tuning.markersPerRound);
    const subjects = due.map((at) =>
      index.subjects.last(index.subjectOf(at)) === at ? index.subjects.text(index.subjectOf(at)) : undefined,
    );
    // Only a message with headers can be a marker, so the rest need not come from the disk.
    const headed = await log.tryRead(
      due.map((at, place) => (subjects[place] && state.messages.describe(at)!.headerBytes > 0 ? at : 0)),
    );
    for (const [place, sequence] of due.entries()) {
      const subject = subjects[place];
      const marks = subject === undefined || isMarker(headed[place]) ? {} : { marks: subject };
      log.send({ kind: "expire", sequence, ...marks });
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
