import type { RecordChanges } from "../../store/group-files.js";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import type { Range } from "../../support/ranges.js";
import type { StatePart } from "./part.js";

const RECORD_KEY = "erasures";
const REMEMBERED_MAX = 1024;

/**
 * Which messages were erased. Each replica rids its own files of them, and one that catches up from a checkpoint
 * learns of them here. Past the limit the oldest merge into one range, which costs a replica that is so far behind
 * more rewriting, and never leaves one out.
 */
export class Erasures implements StatePart {
  /** Over the life of the stream. */
  count = 0;
  /** Oldest first. */
  #ranges: Range[] = [];
  #changed = false;

  add(sequence: number): void {
    const ranges = this.#ranges;
    this.count++;
    this.#changed = true;
    if (ranges.push([sequence, sequence]) <= REMEMBERED_MAX) return;
    const [oldest, next] = [ranges.shift()!, ranges[0]!];
    ranges[0] = [Math.min(oldest[0], next[0]), Math.max(oldest[1], next[1])];
  }

  /** Covers all but the first `count`. */
  after(count: number): Range[] {
    return count >= this.count ? [] : this.#ranges.slice(count - this.count);
  }

  freeze(changes: RecordChanges): void {
    if (!this.#changed) return;
    this.#changed = false;
    const writer = new ByteWriter().count(this.count);
    for (const [first, last] of this.#ranges) writer.count(first).count(last - first);
    changes.set(RECORD_KEY, writer.view());
  }

  restore(records: ReadonlyMap<string, Buffer>): void {
    const reader = new ByteReader(records.get(RECORD_KEY) ?? Buffer.of(0));
    this.count = reader.count();
    while (!reader.done) {
      const first = reader.count();
      this.#ranges.push([first, first + reader.count()]);
    }
  }
}
