import type { RecordChanges } from "../../../store/group-files.js";
import { decodeJson, encodeJson } from "../../../support/stored-json.js";
import type { StatePart } from "../../machine/part.js";
import { type CopyingConfig, feedOf, ORIGINS_MAX, originsOf } from "./config.js";

const RECORD_KEY = "positions";
/** A source that is removed keeps its position, in case it comes back, until there are this many. */
const POSITIONS_MAX = 2 * ORIGINS_MAX;

/** The last message that a stream has taken from one feed, as its origin has it. */
export interface FeedPosition {
  /** How many it has taken. Unlike the sequence this never goes back, whatever becomes of the origin. */
  readonly turn: number;
  /** When the origin was created, which tells it from another stream of the same name. */
  readonly originCreatedMs: number;
  readonly sequence: number;
  readonly seconds: number;
  readonly nanoseconds: number;
}

/** Moved by the command that stores a copy, so that the two can never disagree. */
export class FeedPositions implements StatePart {
  #byFeed = new Map<string, FeedPosition>();
  #changed = false;

  get(feed: string): FeedPosition | undefined {
    return this.#byFeed.get(feed);
  }

  all(): [feed: string, FeedPosition][] {
    return [...this.#byFeed];
  }

  /** Of the feed that it took from first. */
  first(): FeedPosition | undefined {
    return this.#byFeed.values().next().value;
  }

  move(feed: string, position: FeedPosition, config: CopyingConfig): void {
    if (this.#byFeed.size >= POSITIONS_MAX && !this.#byFeed.has(feed)) this.#forgetRemoved(config);
    this.#byFeed.set(feed, position);
    this.#changed = true;
  }

  freeze(changes: RecordChanges): void {
    if (this.#changed) changes.set(RECORD_KEY, encodeJson([...this.#byFeed]));
    this.#changed = false;
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const saved = records.get(RECORD_KEY);
    this.#byFeed = new Map(saved && decodeJson<[string, FeedPosition][]>(saved));
  }

  #forgetRemoved(config: CopyingConfig): void {
    const current = new Set(originsOf(config).map(feedOf));
    for (const feed of this.#byFeed.keys()) if (!current.has(feed)) this.#byFeed.delete(feed);
  }
}
