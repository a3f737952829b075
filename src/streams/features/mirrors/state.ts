import type { RecordChanges } from "../../../store/group-files.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import type { Stamp } from "../../machine/messages.js";
import { type MirroringConfig, originKeyOf, ORIGINS_MAX, originsOf } from "./config.js";

const RECORD_KEY = "positions";
/** A source that is removed keeps its position, in case it comes back, until there are this many. */
const POSITIONS_MAX = 2 * ORIGINS_MAX;

/** The last message that a stream has taken from one origin, with its stamp there. */
export interface OriginPosition extends Stamp {
  /** How many it has taken. Unlike the sequence this never goes back, whatever becomes of the origin. */
  readonly turn: number;
  /** When the origin was created, which tells it from another stream of the same name. */
  readonly originCreatedMs: number;
}

/** Moved by the command that stores a copy, so that the two can never disagree. */
export class OriginPositions {
  #byOrigin = new Map<string, OriginPosition>();
  #changed = false;

  get(originKey: string): OriginPosition | undefined {
    return this.#byOrigin.get(originKey);
  }

  all(): [originKey: string, OriginPosition][] {
    return [...this.#byOrigin];
  }

  /** The position in the origin that the stream took from first. */
  first(): OriginPosition | undefined {
    return this.#byOrigin.values().next().value;
  }

  move(originKey: string, position: OriginPosition, config: MirroringConfig): void {
    if (this.#byOrigin.size >= POSITIONS_MAX && !this.#byOrigin.has(originKey)) this.#forgetRemoved(config);
    this.#byOrigin.set(originKey, position);
    this.#changed = true;
  }

  freeze(changes: RecordChanges): void {
    if (this.#changed) changes.set(RECORD_KEY, encodeJson(this.all()));
    this.#changed = false;
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const saved = records.get(RECORD_KEY);
    this.#byOrigin = new Map(saved && decodeJson<[string, OriginPosition][]>(saved));
  }

  #forgetRemoved(config: MirroringConfig): void {
    const current = new Set(originsOf(config).map(originKeyOf));
    for (const originKey of this.#byOrigin.keys())
      if (!current.has(originKey)) this.#byOrigin.delete(originKey);
  }
}
