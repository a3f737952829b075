// A standalone server is its own heir. An ordered push consumer is in no log, and its client may take more than
// a minute to miss it after a restart, so how it began is kept in the store and it is made anew from that.
import type { Notes } from "../../node/directory.js";
import type { ConsumerConfig } from "../machine/config.js";
import type { Stream } from "../leader/stream.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { Heirs } from "./outlet.js";
import type { Resumption } from "./resumption.js";
import { revive } from "./succession.js";
import type { Will } from "./wills.js";

export class StoredWills implements Heirs {
  readonly sequenceBases = new WeakMap<ConsumerConfig, number>();
  /** The latest save, which ends after every earlier one. */
  saving: Promise<void> | undefined = undefined;
  readonly #notes: Notes;
  /** By group and name. A memory stream has no entry, since it ends with the process. */
  readonly #wills = new Map<number, Map<string, Resumption>>();

  /** `groups` are the streams there are. A crash may have left the wills of one that was deleted. */
  constructor(notes: Notes, groups: ReadonlySet<number>) {
    this.#notes = notes;
    for (const bytes of notes.all()) {
      const { group, consumer, resumption } = decodeJson<Required<Will>>(bytes);
      this.#willsOf(group).set(consumer, resumption);
    }
    for (const group of this.#wills.keys()) if (!groups.has(group)) this.forget(group);
  }

  inherit(stream: Stream): void {
    if (stream.config.storage === "memory") return;
    for (const resumption of this.#willsOf(stream.id).values()) revive(stream, resumption, this);
  }

  bequeath(group: number, consumer: string, resumption?: Resumption): void {
    const wills = this.#wills.get(group);
    // A client that asks for memory storage expects to lose the consumer, and is spared the sync.
    if (wills && resumption && !resumption.config.mem_storage) {
      wills.set(consumer, resumption);
      this.saving = this.#notes.save(`${group}/${consumer}`, encodeJson({ group, consumer, resumption }));
    } else if (wills?.delete(consumer)) {
      this.saving = this.#notes.save(`${group}/${consumer}`, undefined);
    }
  }

  forget(group: number): void {
    for (const consumer of this.#wills.get(group)?.keys() ?? []) this.bequeath(group, consumer);
    this.#wills.delete(group);
  }

  #willsOf(group: number): Map<string, Resumption> {
    const wills = this.#wills.get(group) ?? new Map<string, Resumption>();
    this.#wills.set(group, wills);
    return wills;
  }
}
