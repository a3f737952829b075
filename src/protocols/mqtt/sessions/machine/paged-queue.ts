import type { RecordChanges } from "../../../../store/group-files.js";
import type { StoreTuning } from "../../../../store/tuning.js";
import { assert } from "../../../../support/assert.js";
import { ByteReader, ByteWriter } from "../../../../support/bytes.js";
import { Queue } from "../../../../support/queue.js";

/** What the queues of one group share while a checkpoint is frozen. */
export interface PageWriter {
  readonly tuning: Pick<StoreTuning, "queuePageMessagesMin" | "queuePageMessagesMax">;
  readonly changes: RecordChanges;
  readonly newQueueId: () => number;
}

/** Writes the items from one place in the queue up to another, after their count. */
type WriteItems = (writer: ByteWriter, from: number, to: number) => void;
/** Reads what `WriteItems` wrote, and adds all but the first few to the queue. */
type ReadItems = (reader: ByteReader, goneCount: number) => void;

/**
 * A queue that a checkpoint saves by what has changed. Its newest few items are in its owner's record. The rest are
 * in pages, each of which is written once and deleted when its last item has left.
 */
export class PagedQueue<Item> extends Queue<Item> {
  /** Names its pages. */
  #id = 0;
  /** How many items have left it since it last had no page. */
  #front = 0;
  /** Where each page begins, counted as `#front` is, and then where the last one ends. */
  #bounds: number[] | undefined = undefined;

  override shift(): Item | undefined {
    if (this.length > 0) this.#front++;
    return super.shift();
  }

  /** The keys of the records that it has in the last checkpoint. */
  pageKeys(): string[] {
    return this.#bounds?.slice(0, -1).map((start) => this.#keyOf(start)) ?? [];
  }

  save(writer: ByteWriter, { tuning, changes, newQueueId }: PageWriter, write: WriteItems): void {
    let bounds = this.#bounds ?? [];
    let spent = 0;
    for (; (bounds[spent + 1] ?? Infinity) <= this.#front; spent++)
      changes.set(this.#keyOf(bounds[spent]!), undefined);
    bounds.splice(0, spent);
    if (bounds.length < 2) {
      bounds = [0];
      this.#id = this.#front = 0;
    }

    let from = bounds.at(-1)! - this.#front;
    while (this.length - from >= tuning.queuePageMessagesMin) {
      const to = Math.min(this.length, from + tuning.queuePageMessagesMax);
      const page = new ByteWriter();
      write(page, from, to);
      this.#id ||= newQueueId();
      changes.set(this.#keyOf(this.#front + from), page.view());
      bounds.push(this.#front + to);
      from = to;
    }
    this.#bounds = this.#id === 0 ? undefined : bounds;
    writer.count(this.#id);
    if (this.#id !== 0) writer.count(this.#front).count(bounds[0]!).count(bounds.at(-1)!);
    write(writer, from, this.length);
  }

  restore(reader: ByteReader, records: ReadonlyMap<string, Buffer>, read: ReadItems): void {
    this.#id = reader.count();
    if (this.#id !== 0) {
      this.#front = reader.count();
      const bounds = (this.#bounds = [reader.count()]);
      for (const end = reader.count(); bounds.at(-1)! < end; bounds.push(this.#front + this.length)) {
        const page = records.get(this.#keyOf(bounds.at(-1)!));
        assert(page !== undefined, "a checkpoint has every page of a queue");
        read(new ByteReader(page), Math.max(0, this.#front - bounds.at(-1)!));
      }
    }
    read(reader, 0);
  }

  #keyOf(start: number): string {
    return `queue/${this.#id}/${start}`;
  }
}
