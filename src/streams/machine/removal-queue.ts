import type { RecordChanges } from "../../store/group-files.js";
import { unshared } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { Filter } from "../index/filter.js";

const REMOVALS_KEY = "removals";

/** The sequences that a removal has yet to look at. */
export interface Remaining {
  from: number;
  readonly through: number;
  /** Its filter takes so many subjects that it is tried on each message. */
  readonly isBroad?: boolean | undefined;
}

/** Trims the subject of each message from `from` on, and then the stream. */
export interface Trim {
  readonly kind: "limits";
  from: number;
  /** If an update began it, the last sequence at that time. */
  readonly updatedAt?: number;
}

export interface Purge extends Remaining {
  readonly kind: "purge";
  readonly subjects: readonly string[];
  /** With `keep`, it first counts its matches, and then removes the oldest until so many are left. */
  readonly keep: number;
  /** `matchCount` is of the messages below this. */
  countedBelow: number;
  matchCount: number;
  removedCount: number;
}

/** The kinds and field names of these are in checkpoints as they stand. */
export type Removal =
  | Purge
  /** Of a roll-up or a cancelled schedule. The subject has a character for each byte. */
  | { readonly kind: "subject"; readonly subject: string; readonly through: number }
  | Trim
  /** Of the messages on these subjects that no consumer of an interest stream needs. */
  | ({ readonly kind: "release"; readonly subjects: readonly string[] } & Remaining)
  | ({ readonly kind: "lose" } & Remaining);

/** The removals that were too large for the command that began them, oldest first. */
export class RemovalQueue {
  /** How much work one command does, in messages removed. Format 1 has no limit, and so no queue. */
  slice = Infinity;
  /** A command has had to wait for the removals, and so does each after it until the leader resumes. */
  isPostponing = false;
  readonly waiting: Removal[] = [];
  /** The work done since this replica was loaded. Commands go only by differences in it. */
  spent = 0;
  /** The filter of the oldest removal, once it has been needed. */
  filter: Filter | undefined;
  #saved = this.#encode();

  get isActive(): boolean {
    return this.waiting.length > 0;
  }

  /** Damage has taken messages that a purge may have counted, and it must not remove others in their place. */
  forgetCounts(): void {
    for (const removal of this.waiting) {
      if (removal.kind !== "purge" || removal.keep === 0) continue;
      removal.countedBelow = removal.from;
      removal.matchCount = 0;
    }
  }

  freeze(changes: RecordChanges): void {
    const record = this.#encode();
    if (!record.equals(this.#saved)) changes.set(REMOVALS_KEY, (this.#saved = record));
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const record = records.get(REMOVALS_KEY);
    if (record === undefined) return;
    const saved = decodeJson<Pick<RemovalQueue, "slice" | "isPostponing" | "waiting">>(record);
    this.slice = saved.slice;
    this.isPostponing = saved.isPostponing;
    this.waiting.push(...saved.waiting);
    this.#saved = this.#encode();
  }

  #encode(): Buffer {
    const { slice, isPostponing, waiting } = this;
    return unshared(encodeJson({ slice, isPostponing, waiting }));
  }
}
