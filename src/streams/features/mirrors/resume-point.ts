// Where in its origin a feed goes on. The origin may since have been deleted and created again, restored from a
// backup, or, if it is kept in memory, emptied by a restart. Its sequences then mean something else, but times do not.
import { MIGRATED, MIGRATION_FEED } from "../migration/adopt.js";
import type { FeedPosition } from "./positions.js";
import { timeOf } from "../../machine/messages.js";
import type { Stream } from "../../leader/stream.js";
import { nanosecondsToMs } from "../../../support/time.js";
import type { Order } from "./wire.js";

/** Whether the origin's history is the one in which the position was taken. */
export function isContinuous(origin: Stream, position: FeedPosition): boolean {
  if (position.originCreatedMs === MIGRATED) return origin.copier.positionOf(MIGRATION_FEED) !== undefined;
  const message = origin.copier.outlineOf(position.sequence);
  if (message !== undefined) return timeOf(message) === timeOf(position);
  if (!isSameStream(origin, position)) return false;
  // A stored stream uses no sequence twice, and if it was migrated its times may go back.
  return origin.config.storage === "file" || origin.findByTime(timeOf(position) + 1n) > position.sequence;
}

/** The taker has every message before this that it is to have. */
export function firstUntaken(origin: Stream, { position, taker }: Order): number {
  if (position === undefined) return (taker.mirroredThrough ?? 0) + 1;
  if (isContinuous(origin, position)) return position.sequence + 1;
  // A restart has emptied it, so all that it has is new, even if the clock has been set back.
  if (isSameStream(origin, position) && origin.config.storage === "memory") return 1;
  const later = origin.findByTime(timeOf(position) + 1n);
  // What a new stream has stored itself is new, even if the clock has been set back.
  return isSameStream(origin, position) ? later : Math.min(later, origin.findByTime(origin.created));
}

export function firstWanted(origin: Stream, order: Order): number {
  const untaken = firstUntaken(origin, order);
  if (order.position !== undefined) return untaken;
  const { sequence, time } = order.start;
  return Math.max(untaken, sequence ?? (time === undefined ? 1 : origin.findByTime(time)));
}

function isSameStream(origin: Stream, position: FeedPosition): boolean {
  return nanosecondsToMs(origin.created) === position.originCreatedMs;
}
