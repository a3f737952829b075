import type { RecordChanges } from "../../store/group-files.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { firstIndexWhere } from "../../support/search.js";
import type { StatePart } from "./part.js";

const RECORD_KEY = "clock";
const STEPS_MAX = 1024;

interface ClockStep {
  /** The first sequence given out after it. */
  readonly sequence: number;
  /** The stream's time when it was logged. No earlier message is younger than that, whatever its stamp says. */
  readonly atMs: number;
  /** How far the wall clock is ahead of the stream's time from then on. A whole number. */
  offsetMs: number;
}

/** When the wall clock was set, and by how much. It tells a message's age from its stamp. */
export class ClockSteps implements StatePart {
  /** How far the wall clock is ahead of the stream's time now. */
  offsetMs = 0;
  /** The first sequence given out after the latest step; 0 if there has been none. */
  latestSequence = 0;
  /** Oldest first. */
  readonly #steps: ClockStep[] = [];
  #changed = false;

  /** Steps that concern only sequences below `oldest` are forgotten. */
  add(step: ClockStep, oldest: number): void {
    const steps = this.#steps;
    if (step.sequence === this.latestSequence) steps.at(-1)!.offsetMs = step.offsetMs;
    else steps.push(step);
    while (steps.length > 1 && steps[1]!.sequence <= oldest) steps.shift();
    // The lower offset makes messages younger, so a merge can put their expiry off but never bring it forward.
    if (steps.length > STEPS_MAX)
      steps[0]!.offsetMs = Math.min(steps[0]!.offsetMs, steps.splice(1, 1)[0]!.offsetMs);
    this.offsetMs = step.offsetMs;
    this.latestSequence = step.sequence;
    this.#changed = true;
  }

  /** When the message with this stamp was stored, in the stream's time. */
  storedMs(sequence: number, stampMs: number): number {
    if (sequence >= this.latestSequence) return stampMs - this.offsetMs;
    const steps = this.#steps;
    const next = firstIndexWhere(steps.length, (at) => steps[at]!.sequence > sequence);
    return Math.min(stampMs - (steps[next - 1]?.offsetMs ?? 0), steps[next]!.atMs);
  }

  /** Every sequence below this is known to have been given out by then, in the stream's time. */
  sequenceAt(timeMs: number): number {
    if (this.latestSequence === 0) return 0;
    const steps = this.#steps;
    return steps[firstIndexWhere(steps.length, (at) => steps[at]!.atMs > timeMs) - 1]?.sequence ?? 0;
  }

  freeze(changes: RecordChanges): void {
    if (!this.#changed) return;
    this.#changed = false;
    const writer = new ByteWriter();
    for (const { sequence, atMs, offsetMs } of this.#steps)
      writer.count(sequence).float(atMs).float(offsetMs);
    changes.set(RECORD_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    for (const reader = new ByteReader(records.get(RECORD_KEY) ?? Buffer.alloc(0)); !reader.done;)
      this.add({ sequence: reader.count(), atMs: reader.float(), offsetMs: reader.float() }, 0);
    this.#changed = false;
  }
}
