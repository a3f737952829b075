import type { RecordChanges } from "../../../store/group-files.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import type { Stamp } from "../../machine/messages.js";
import { type MirroringConfig, originKeyOf, ORIGINS_MAX, originsOf } from "./config.js";

const FORMAT_1_KEY = "positions";
const KEY_PREFIX = "position/";
/** A source that is removed keeps its position, in case it comes back, until there are this many. */
const POSITIONS_MAX = 2 * ORIGINS_MAX;

/** The last message that a stream has taken from one origin, with its stamp there. */
export interface OriginPosition extends Stamp {
  /** How many it has taken. Unlike the sequence this never goes back, whatever becomes of the origin. */
  readonly turn: number;
  /** When the origin was created, which tells it from another stream of the same name. */
  readonly originCreatedMs: number;
}

interface Ranked {
  readonly rank: number;
  position: OriginPosition;
}

/** Moved by the command that stores a copy, so that the two can never disagree. */
export class OriginPositions {
  /** In the order of their first copies, which is that of their ranks. */
  #byOrigin = new Map<string, Ranked>();
  #nextRank = 0;
  readonly #changed = new Set<string>();
  /** The checkpoint has a record for each position, which format 2 allows, and not one for all. */
  #isSplit = false;

  get(originKey: string): OriginPosition | undefined {
    return this.#byOrigin.get(originKey)?.position;
  }

  all(): [originKey: string, OriginPosition][] {
    return Array.from(this.#byOrigin, ([originKey, { position }]) => [originKey, position]);
  }

  /** The position in the origin that the stream took from first. */
  first(): OriginPosition | undefined {
    return this.#byOrigin.values().next().value?.position;
  }

  move(originKey: string, position: OriginPosition, config: MirroringConfig): void {
    const known = this.#byOrigin.get(originKey);
    this.#changed.add(originKey);
    if (known !== undefined) return void (known.position = position);
    if (this.#byOrigin.size >= POSITIONS_MAX) this.#forgetRemoved(config);
    this.#byOrigin.set(originKey, { rank: this.#nextRank++, position });
  }

  freeze(changes: RecordChanges, hasFormat2: boolean): void {
    if (this.#changed.size === 0) return;
    if (hasFormat2 && !this.#isSplit) {
      this.#isSplit = true;
      changes.set(FORMAT_1_KEY, undefined);
      for (const originKey of this.#byOrigin.keys()) this.#changed.add(originKey);
    }
    if (!this.#isSplit) changes.set(FORMAT_1_KEY, encodeJson(this.all()));
    else
      for (const originKey of this.#changed) {
        const ranked = this.#byOrigin.get(originKey);
        changes.set(KEY_PREFIX + originKey, ranked && encodeJson(ranked));
      }
    this.#changed.clear();
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const whole = records.get(FORMAT_1_KEY);
    const saved = whole === undefined ? [] : decodeJson<[string, OriginPosition][]>(whole);
    const entries = saved.map(([originKey, position], rank): [string, Ranked] => [
      originKey,
      { rank, position },
    ]);
    for (const [key, value] of records)
      if (key.startsWith(KEY_PREFIX)) entries.push([key.slice(KEY_PREFIX.length), decodeJson<Ranked>(value)]);
    this.#isSplit = entries.length > saved.length;
    this.#byOrigin = new Map(entries.sort(([, one], [, other]) => one.rank - other.rank));
    this.#nextRank = (entries.at(-1)?.[1].rank ?? -1) + 1;
  }

  #forgetRemoved(config: MirroringConfig): void {
    const current = new Set(originsOf(config).map(originKeyOf));
    for (const originKey of this.#byOrigin.keys()) {
      if (current.has(originKey)) continue;
      this.#byOrigin.delete(originKey);
      // A volatile stream takes no checkpoint, and would remember every source that it ever had.
      if (this.#isSplit) this.#changed.add(originKey);
      else this.#changed.delete(originKey);
    }
  }
}
