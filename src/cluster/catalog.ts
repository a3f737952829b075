import { type CommandBatch, decodeCommandBatch } from "../group/command-batch.js";
import { Group, type GroupSetup } from "../group/group.js";
import type { Machine } from "../group/machine.js";
import type { RecoveredLog } from "../group/recovered-log.js";
import type { RecordChanges } from "../storage/group-files.js";
import type { StreamDefinition } from "../stream/replica.js";
import { ByteReader } from "../support/bytes.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";

export const CATALOG_GROUP = 1;

const LAST_ID_KEY = "lastId";
const STREAM_KEY_PREFIX = "stream/";

export type CatalogCommand =
  | { readonly kind: "putStream"; readonly definition: StreamDefinition }
  | { readonly kind: "deleteStream"; readonly id: number };

type Waiter = (applied: boolean) => void;

/** The group that says which streams exist. */
export class Catalog implements Machine<Waiter> {
  readonly group: Group<Waiter>;
  readonly definitions = new Map<number, StreamDefinition>();
  /** The highest group id ever given out. A lower one that has no definition was deleted. */
  lastId = CATALOG_GROUP;
  readonly mark = 0;
  readonly hasGarbage = false;
  /** Resolves when it first takes commands. */
  readonly ready: Promise<void>;

  readonly #unsaved = new Set<number>();
  #onReady: () => void = () => {};

  constructor(setup: GroupSetup) {
    this.group = new Group(setup, this);
    this.ready = new Promise((resolve) => (this.#onReady = resolve));
  }

  /**
   * False if it may not have happened. Otherwise the change is in a checkpoint as well as the journal, so the
   * loss of no one file can undo it.
   */
  async change(command: CatalogCommand): Promise<boolean> {
    if (!this.group.leading) return false;
    if (!(await new Promise<boolean>((resolve) => this.group.command(resolve).bytes(encodeJson(command)))))
      return false;
    await this.group.checkpoint();
    return true;
  }

  load(records: ReadonlyMap<string, Buffer>): Promise<void> {
    for (const [key, value] of records) {
      if (key === LAST_ID_KEY) this.lastId = decodeJson<number>(value);
      if (!key.startsWith(STREAM_KEY_PREFIX)) continue;
      const definition = decodeJson<StreamDefinition>(value);
      this.definitions.set(definition.id, definition);
    }
    return Promise.resolve();
  }

  /** Nothing after the checkpoint was ever acknowledged, so what damage has taken is not missed. */
  replay({ entries, intactCount }: RecoveredLog): Promise<void> {
    for (const { kind, data } of entries.slice(0, intactCount)) {
      if (kind === "command") this.apply(decodeCommandBatch(data), undefined);
    }
    return Promise.resolve();
  }

  prepare(): undefined {
    return undefined;
  }

  apply(batch: CommandBatch, waiters: readonly Waiter[] | undefined): void {
    for (const reader = new ByteReader(batch.commands); !reader.done;) {
      const command = decodeJson<CatalogCommand>(reader.bytes());
      const id = command.kind === "putStream" ? command.definition.id : command.id;
      if (command.kind === "putStream") this.definitions.set(id, command.definition);
      else this.definitions.delete(id);
      this.lastId = Math.max(this.lastId, id);
      this.#unsaved.add(id);
    }
    for (const waiter of waiters ?? []) waiter(true);
  }

  abandon(waiters: readonly Waiter[]): void {
    for (const waiter of waiters) waiter(false);
  }

  onLeading(leading: boolean): void {
    if (leading) this.#onReady();
  }

  compact(): Promise<void> {
    return Promise.resolve();
  }

  freeze(changes: RecordChanges): void {
    changes.set(LAST_ID_KEY, encodeJson(this.lastId));
    for (const id of this.#unsaved) {
      const definition = this.definitions.get(id);
      changes.set(STREAM_KEY_PREFIX + id, definition && encodeJson(definition));
    }
    this.#unsaved.clear();
  }
}
