// The leader's part in scheduled messages (ADR-51): it checks new schedules, and makes the messages of due ones.
import { HEADER_BYTES_MAX } from "../../../store/segments/record.js";
import type { StoredMessage } from "../../../store/segments/stored-message.js";
import { isPublishSubject, subjectMatches } from "../../../subject/syntax.js";
import {
  type Content,
  emptyContent,
  headerOf,
  payloadOf,
  rewrite,
  sizeOf,
} from "../../../support/headers.js";
import { Refusal } from "../../../support/refusal.js";
import { formatTime, msToNanoseconds } from "../../../support/time.js";
import { SETTLING_MS } from "../../leader/clock.js";
import type { StreamLog, TimedTask } from "../../leader/log.js";
import { isServerSubject, isStill, type StreamConfig } from "../../machine/config.js";
import * as refusals from "../../machine/refusals.js";
import { parseTtlMs } from "../expiry/state.js";
import { UNPLANNED } from "./machine.js";
import { parseTimetable, type Timetable } from "./timetable.js";

/** Working out a time in a zone is slow, and a round holds the event loop. */
const ROUND_MS_MAX = 20;
/** Room for the headers that a firing gains, besides its schedule's subject. */
const ADDED_HEADER_BYTES_MAX = 512;
/** Covers what the store adds to a message, and a longer time in its headers. */
const FIRING_SLACK_BYTES = 48;
/** The last second that RFC 3339 can write. Nothing later is ever due. */
const TIME_MS_MAX = Date.UTC(9999, 11, 31, 23, 59, 59);
/** These spoke of the message that had them, and not of its copies. */
const NOT_COPIED = ["Nats-Schedule", "Nats-Expected-", "Nats-Batch-", "Nats-Msg-Id:"];

/** Why a message that is a schedule cannot be one. */
export function vetSchedule(config: StreamConfig, message: Content, nowMs: number): Refusal | undefined {
  if (config.allow_msg_schedules !== true || !headerOf(message, "Nats-Schedule")) return undefined;
  const timetable = timetableOf(message);
  if (timetable instanceof Refusal) return timetable;
  if (timetable.first(nowMs) === Infinity) return refusals.SCHEDULE_PATTERN_INVALID;

  const ttl = headerOf(message, "Nats-Schedule-TTL");
  if (ttl && parseTtlMs(ttl) === undefined) return refusals.SCHEDULE_TTL_INVALID;
  if ((headerOf(message, "Nats-Schedule-Rollup") || "sub") !== "sub") return refusals.SCHEDULE_ROLLUP_INVALID;
  if (ttl && config.allow_msg_ttl !== true) return refusals.TTL_DISABLED;

  const isAnotherOfTheStream = (subject: string): boolean =>
    isPublishSubject(subject) &&
    subject !== message.subject &&
    config.subjects.some((filter) => subjectMatches(filter, subject));
  const target = headerOf(message, "Nats-Schedule-Target") ?? "";
  if (!isAnotherOfTheStream(target) || isServerSubject(target)) return refusals.SCHEDULE_TARGET_INVALID;
  const source = headerOf(message, "Nats-Schedule-Source");
  if (source && (!isAnotherOfTheStream(source) || source === target)) return refusals.SCHEDULE_SOURCE_INVALID;
  // The stream would drop a firing that is larger than all of it, long after the schedule was acknowledged.
  const firingBytes = (): number => sizeOf(firingOf(message, message, target, nowMs)) + FIRING_SLACK_BYTES;
  if (config.max_bytes > 0 && firingBytes() > config.max_bytes) return refusals.MAX_BYTES;
  const firingHeaderBytes = message.headerBytes + Buffer.byteLength(message.subject) + ADDED_HEADER_BYTES_MAX;
  return firingHeaderBytes > HEADER_BYTES_MAX ? refusals.HEADERS_TOO_LARGE : undefined;
}

export class Firing implements TimedTask {
  /** A round goes on from where the last one stopped, so that when too many are due, each still has its turn. */
  #after = 0;

  dueMs({ state: { schedules, config }, streamClock }: StreamLog): number {
    return isStill(config) ? Infinity : streamClock.whenWallReaches(schedules.earliestMs);
  }

  async run(log: StreamLog): Promise<boolean> {
    const nowMs = log.streamClock.settledWallMs();
    const { schedules } = log.state;
    const endMs = log.clock.monotonicMs() + ROUND_MS_MAX;
    const later = schedules.due(nowMs, log.tuning.schedulesPerRound, this.#after);
    let roundBytes = 0;
    for (const sequence of later.length > 0 ? later : schedules.due(nowMs, log.tuning.schedulesPerRound)) {
      this.#after = sequence;
      const [schedule] = await log.tryRead([sequence]);
      const dueMs = schedules.get(sequence);
      if (dueMs === undefined) continue;
      const sentBytes = schedule && (await attend(log, schedule, dueMs, nowMs));
      if (sentBytes === undefined) return false;
      roundBytes += sentBytes;
      if (roundBytes > log.tuning.scheduleRoundBytes || log.clock.monotonicMs() > endMs) return true;
    }
    if (schedules.due(nowMs, 1, this.#after).length === 0) this.#after = 0;
    return true;
  }
}

/**
 * A recurring schedule that was planned by a clock which was ahead would be silent until that time came again. Until
 * the clock has settled only frequent ones are moved, since it may be this time that is wrong.
 */
export class Replanning implements TimedTask {
  /** Each schedule through this has been looked at in the present pass. A new leader looks at all of them. */
  #through = 0;
  #pass: "early" | "final" | "done" = "early";

  restart(): void {
    this.#through = 0;
    this.#pass = "early";
  }

  dueMs({ state, streamClock }: StreamLog): number {
    if (this.#pass === "done" || state.messages.clockSteps.latestSequence === 0) return Infinity;
    if (state.schedules.size === 0 || isStill(state.config)) return Infinity;
    return this.#pass === "early" ? -Infinity : streamClock.settlesAtMs;
  }

  async run(log: StreamLog, nowMs: number): Promise<boolean> {
    const { clock, state, streamClock } = log;
    const isSettled = nowMs >= streamClock.settlesAtMs;
    if (isSettled && this.#through === 0) this.#pass = "final";
    const endMs = clock.monotonicMs() + ROUND_MS_MAX;
    const planned = state.schedules.due(Number.MAX_VALUE, log.tuning.schedulesPerRound, this.#through);
    if (planned.length === 0) {
      this.#through = 0;
      this.#pass = this.#pass === "early" ? "final" : "done";
    }
    for (const schedule of planned) {
      this.#through = schedule;
      const [message] = await log.tryRead([schedule]);
      if (message !== undefined) replan(log, message, isSettled ? Infinity : SETTLING_MS);
      if (clock.monotonicMs() > endMs || this.#through !== schedule) break;
    }
    return true;
  }
}

function replan(log: StreamLog, message: StoredMessage, withinMs: number): void {
  const { state, clock } = log;
  const schedule = message.sequence;
  const [dueMs, timetable, nowMs] = [state.schedules.get(schedule), timetableOf(message), clock.nowMs()];
  if (dueMs === undefined || timetable instanceof Refusal) return;
  const nextMs = timetable.replan(dueMs, nowMs);
  if (nextMs < dueMs && nextMs - nowMs < withinMs) log.send({ kind: "plan", schedule, dueMs, nextMs });
}

/** Gives the size of what it sent; undefined if it has to be tried again. */
async function attend(
  log: StreamLog,
  message: StoredMessage,
  dueMs: number,
  nowMs: number,
): Promise<number | undefined> {
  const schedule = message.sequence;
  const timetable = timetableOf(message);
  const target = headerOf(message, "Nats-Schedule-Target") ?? "";
  const plan = (nextMs: number): number => {
    log.send({ kind: "plan", schedule, dueMs, nextMs });
    return 0;
  };
  // The leader that took it knew the zone, and a later one may again.
  if (timetable === refusals.SCHEDULE_ZONE_INVALID) return plan(nowMs + 60_000);
  if (timetable instanceof Refusal || !isPublishSubject(target) || isServerSubject(target))
    return plan(Infinity);
  const { messages } = log.state;
  const storedMs = Math.min(nowMs, messages.storedMs(schedule) + messages.clockSteps.offsetMs);
  const firingMs = dueMs === UNPLANNED ? timetable.first(storedMs) : dueMs;
  if (firingMs > nowMs) return plan(firingMs);

  const original = await originalOf(log, message);
  if (original === undefined) return undefined;
  const followingMs = timetable.next(firingMs, nowMs);
  const nextMs = followingMs > TIME_MS_MAX ? Infinity : followingMs;
  const firing = firingOf(message, original, target, nextMs);
  if (log.refuse(firing) !== undefined) return undefined;
  log.send({ kind: "fire", schedule, dueMs, nextMs, message: firing });
  return sizeOf(firing);
}

function timetableOf(schedule: Content): Timetable | Refusal {
  return parseTimetable(
    headerOf(schedule, "Nats-Schedule") ?? "",
    headerOf(schedule, "Nats-Schedule-Time-Zone"),
  );
}

/** The message that a firing copies; undefined if it cannot be read. */
async function originalOf(log: StreamLog, schedule: Content): Promise<Content | undefined> {
  const { subjects } = log.state.messages.index;
  const source = headerOf(schedule, "Nats-Schedule-Source");
  const last = source ? subjects.last(subjects.find(source)) : 0;
  return last === 0 ? schedule : (await log.tryRead([last]))[0];
}

function firingOf(schedule: Content, original: Content, subject: string, nextMs: number): Content {
  const set = {
    "Nats-Scheduler": schedule.subject,
    "Nats-Schedule-Next": nextMs === Infinity ? "purge" : formatTime(msToNanoseconds(nextMs)),
    "Nats-TTL": headerOf(schedule, "Nats-Schedule-TTL") || undefined,
    "Nats-Rollup": headerOf(schedule, "Nats-Schedule-Rollup") || undefined,
  };
  const firing = rewrite(original, { subject, set, without: NOT_COPIED });
  if (firing.headerBytes <= HEADER_BYTES_MAX) return firing;
  return rewrite(emptyContent(subject), { set, payload: payloadOf(original) });
}
