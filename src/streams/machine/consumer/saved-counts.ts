// How many messages each filtered consumer has yet to deliver. That changes with every publish, so it is not in the
// consumer's own record. A start could work it out again, but at a cost where there are cold ranges or many subjects.
import type { RecordChanges } from "../../../store/group-files.js";
import { ByteReader, ByteWriter, unshared } from "../../../support/bytes.js";
import type { MessageIndex } from "../../index/message-index.js";
import type { ConsumerState } from "./consumer-state.js";

const KEY_PREFIX = "counts/";
/** A record has the consumers of this many ids in a row. Those whose count is 0 are left out. */
const IDS_PER_RECORD = 256;

export class SavedCounts {
  /** As the last checkpoint has them. If it has any, it has the first, though that may be empty. */
  readonly #records = new Map<number, Buffer>();

  freeze(changes: RecordChanges, index: MessageIndex, consumers: Iterable<ConsumerState>): void {
    const isWanted = !index.cold.isEmpty || index.subjects.tokens !== undefined;
    const writers = new Map<number, ByteWriter>(isWanted ? [[0, new ByteWriter()]] : []);
    for (const { id, cursor } of isWanted ? consumers : []) {
      if (cursor.count === 0 || cursor.filter.matchesAll) continue;
      const place = Math.floor(id / IDS_PER_RECORD);
      const writer = writers.get(place) ?? new ByteWriter();
      writers.set(place, writer.count(id).count(cursor.count));
    }
    for (const place of new Set([...writers.keys(), ...this.#records.keys()])) {
      const bytes = writers.get(place)?.view();
      if (bytes !== undefined && this.#records.get(place)?.equals(bytes) === true) continue;
      changes.set(KEY_PREFIX + place, bytes);
      if (bytes === undefined) this.#records.delete(place);
      else this.#records.set(place, unshared(bytes));
    }
  }

  /** Gives the counts by consumer; undefined if the checkpoint has none. */
  restore(records: ReadonlyMap<string, Buffer>): Map<number, number> | undefined {
    const counts = new Map<number, number>();
    for (const [key, bytes] of records) {
      if (!key.startsWith(KEY_PREFIX)) continue;
      this.#records.set(Number(key.slice(KEY_PREFIX.length)), unshared(bytes));
      for (const reader = new ByteReader(bytes); !reader.done;) counts.set(reader.count(), reader.count());
    }
    return this.#records.size === 0 ? undefined : counts;
  }
}
