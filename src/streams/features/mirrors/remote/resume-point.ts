// Where in a remote origin a taker goes on. The origin may since have been created again or restored, and a
// nats-server that loses power gives the sequences of its last messages to new ones. So a sequence is trusted only
// while nothing speaks against it, and otherwise the messages' times decide.
import { nanosecondsToMs } from "../../../../support/time.js";
import { type Stamp, timeOf } from "../../../machine/messages.js";
import { MIGRATED } from "../../migration/machine.js";
import type { OriginPosition } from "../state.js";
import type { Demand } from "../wire.js";

/** In a position's `originCreatedMs`: the origin could not be asked. */
export const CREATION_UNKNOWN = -1;
/** The replicas of one nats-server stream can differ a little on when it was created. */
const CREATION_ERROR_MS_MAX = 10_000;

export interface OriginSummary {
  readonly created: bigint;
  readonly retention: string;
  readonly isVolatile: boolean;
  readonly apiLevel: number;
  readonly lastSequence: number;
  readonly lastTime: bigint;
}

/** With neither, it is the origin's first message. The sequence wins. */
export type Start = Demand["start"];

/** What a taker goes by. To check, it has the message at its position sent again, and compares the times. */
export type Basis = "sequence" | "check" | "time";

export class ResumePoint {
  readonly start: Start;
  /** For a consumer that has to deliver all that is unacknowledged, whether it has been copied or not. */
  readonly durableStart: Start;
  readonly #position: OriginPosition | undefined;
  #basis: Basis;
  /** The sequence through which messages have been taken, as far as the basis lets it be trusted. */
  #through: number;
  /** A message from this time on is new, whatever its sequence. */
  readonly #newFrom: bigint = 0n;
  /** Something suggests that the origin has another history. */
  #isSuspect = false;

  /** `basis` is what the last consumer showed to be needed. */
  constructor({ position, start, taker }: Demand, info: OriginSummary | undefined, basis: Basis | undefined) {
    this.#position = position;
    if (position === undefined) {
      const mirrored = taker.mirroredThrough ?? 0;
      // An older server begins at its end when it is asked to begin past that.
      const unwanted = info?.retention === "limits" ? (start.sequence ?? 1) - 1 : 0;
      this.#basis = "sequence";
      this.#through = Math.max(mirrored, unwanted);
      this.start = mirrored > 0 ? { sequence: Math.max(mirrored + 1, start.sequence ?? 0) } : start;
      this.durableStart = start;
      return;
    }
    const isReplaced = info !== undefined && wasReplaced(position, info);
    const later = timeOf(position) + 1n;
    this.#isSuspect = isReplaced;
    // What a new stream has stored itself is new, even if its clock has been set back.
    this.#newFrom = isReplaced && info.created < later ? info.created : later;
    this.#through = position.sequence;
    this.#basis = basis ?? basisFor(position, info);
    this.start = {
      sequence: { sequence: position.sequence + 1 },
      check: { sequence: position.sequence },
      time: { time: this.#newFrom },
    }[this.#basis];
    this.durableStart = isReplaced ? {} : start;
  }

  /** No message is new until the check has ended. */
  get isChecking(): boolean {
    return this.#basis === "check";
  }

  /** A message that seems to have been copied may be another, so none is acknowledged until the check has ended. */
  get isInDoubt(): boolean {
    return this.isChecking && this.#isSuspect;
  }

  /** Whether a start by time has passed over sequences after the position, as it does when a clock was set back. */
  overshoots(passed: number): boolean {
    return this.#basis === "time" && passed > this.#through;
  }

  /** To be asked of each delivery in turn. After `diverged`, the taker has to begin again, by time. */
  judge(message: Stamp): "new" | "taken" | "diverged" {
    const { sequence } = message;
    if (this.#basis === "check") {
      if (sequence < this.#through) {
        this.#isSuspect ||= timeOf(message) >= this.#newFrom;
        return "taken";
      }
      if (sequence === this.#through) this.#isSuspect = timeOf(message) !== timeOf(this.#position!);
      if (!this.endCheck()) return "diverged";
    }
    const isNew = sequence > this.#through || (this.#basis === "time" && timeOf(message) >= this.#newFrom);
    if (!isNew) return "taken";
    this.#basis = "sequence";
    this.#through = sequence;
    return "new";
  }

  /** The message at the position has come, or will not. False if the histories have diverged. */
  endCheck(): boolean {
    if (this.#basis !== "check") return true;
    if (!this.#isSuspect) this.#basis = "sequence";
    return !this.#isSuspect;
  }
}

function basisFor(position: OriginPosition, info: OriginSummary | undefined): Basis {
  if (position.originCreatedMs === MIGRATED) return "sequence";
  if (info === undefined || info.lastSequence < position.sequence) return "time";
  if (info.lastSequence > position.sequence) return "check";
  return info.lastTime === timeOf(position) ? "sequence" : "check";
}

function wasReplaced(position: OriginPosition, { created }: OriginSummary): boolean {
  const { originCreatedMs } = position;
  const differenceMs = Math.abs(nanosecondsToMs(created) - originCreatedMs);
  if (originCreatedMs === MIGRATED || differenceMs === 0) return false;
  if (created > timeOf(position)) return true;
  return originCreatedMs !== CREATION_UNKNOWN && differenceMs > CREATION_ERROR_MS_MAX;
}
