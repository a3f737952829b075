import { join } from "node:path";
import { assert } from "../support/assert.js";
import { forEachLimited } from "../support/serial.js";
import { AppendFile, type AppendFileKind, isAppendFileKind } from "./append-file.js";
import { filesNamedBy } from "./checkpoint-files.js";
import type { StoreContext } from "./context.js";
import { SALT_BYTES } from "./frames.js";

/** The records that a checkpoint changes; undefined deletes one. */
export type RecordChanges = Map<string, Buffer | undefined>;

/**
 * The files of one group. It has all that the checkpoint names from the first, since damage or a fault may cut the
 * machine's load short. A file is removed only after a checkpoint that no longer names it.
 */
export class GroupFiles {
  closed = false;
  readonly #group: number;
  readonly #inUse = new Set<AppendFile>();
  #retired: AppendFile[] = [];
  /** No checkpoint names these any more. */
  #released: AppendFile[] = [];
  /** How many readers each file has. Under `undefined` are those that read every file. */
  readonly #pins = new Map<AppendFile | undefined, number>();
  #removingCount = 0;

  constructor(
    readonly context: StoreContext,
    group: number,
    fileRecords: ReadonlyMap<string, Buffer>,
  ) {
    this.#group = group;
    for (const { kind, salt, length } of filesNamedBy(group, fileRecords)) this.#use(kind, salt, length);
  }

  create(kind: AppendFileKind): AppendFile {
    return this.#use(kind, this.context.platform.random.bytes(SALT_BYTES), 0);
  }

  /** For a machine that is loading the checkpoint: its files of this kind, each with its record. */
  saved(kind: AppendFileKind, records: ReadonlyMap<string, Buffer>): { file: AppendFile; record: Buffer }[] {
    return [...this.#inUse]
      .filter((file) => file.kind === kind)
      .map((file) => {
        const record = records.get(file.key);
        assert(record !== undefined, "a machine loads the checkpoint that its files came from");
        return { file, record };
      });
  }

  /** Only while a checkpoint is being prepared or frozen, so that the next one saved does not name it. */
  retire(file: AppendFile): void {
    this.#inUse.delete(file);
    this.#retired.push(file);
  }

  /** Some files that no checkpoint names any more are still there. */
  get lingering(): boolean {
    return this.#released.length + this.#removingCount > 0;
  }

  /** Half of the margin may be used, since a rewrite gives back at least what it takes. */
  get rewriteBytesMax(): number {
    return this.context.space.spareBytes + this.context.tuning.marginBytes / 2;
  }

  names(): string[] {
    return [...this.#inUse, ...this.#retired].map((file) => file.name);
  }

  sync(): Promise<void> {
    const unsynced = [...this.#inUse].filter((file) => !file.synced);
    return forEachLimited(unsynced, 2, (file) => file.sync());
  }

  async removeRetired(): Promise<void> {
    this.#released.push(...this.#retired.splice(0));
    await this.#removeReleased();
  }

  /** This file, or without one any file, is not removed until the returned function is called. */
  pin(file?: AppendFile): () => void {
    this.#pins.set(file, (this.#pins.get(file) ?? 0) + 1);
    return () => {
      const count = this.#pins.get(file) ?? 0;
      if (count > 1) this.#pins.set(file, count - 1);
      // Once it is closed, the files may have passed to the replica that took its place.
      else if (this.#pins.delete(file) && !this.closed && this.#released.length > 0)
        this.#removeReleased().catch(this.context.halt);
    };
  }

  damagedNames(kind?: AppendFileKind): string[] {
    return [...this.#inUse]
      .filter((file) => file.damaged && (kind ?? file.kind) === file.kind)
      .map((file) => file.name);
  }

  /** False if the file is no longer in use. */
  markDamaged(name: string): boolean {
    const file = [...this.#inUse].find((used) => used.name === name);
    if (file !== undefined) file.damaged = true;
    return file !== undefined;
  }

  async removeAll(): Promise<void> {
    for (const file of this.#inUse) this.retire(file);
    this.#pins.clear();
    await this.removeRetired();
  }

  close(): Promise<void> {
    this.closed = true;
    return forEachLimited([...this.#inUse, ...this.#retired, ...this.#released], 2, (file) => file.close());
  }

  #use(kind: AppendFileKind, salt: Buffer, length: number): AppendFile {
    const file = new AppendFile(this.context, this.#group, kind, salt, length);
    this.#inUse.add(file);
    return file;
  }

  async #removeReleased(): Promise<void> {
    const removed = this.#released.filter((file) => !this.#pins.has(file));
    if (removed.length === 0 || this.#pins.has(undefined)) return;
    this.#released = this.#released.filter((file) => this.#pins.has(file));
    this.#removingCount++;
    await forEachLimited(removed, 2, (file) => file.remove()).finally(() => this.#removingCount--);
    await this.context.space.noteRemoval(this.context.layout.streams);
  }
}

/** The group whose file has this name, if any's has. */
export function groupOfFile(name: string): number | undefined {
  const [, group, kind] = /^(\d+)-[0-9a-f]{16}\.(\w+)$/.exec(name) ?? [];
  return isAppendFileKind(kind) ? Number(group) : undefined;
}

/**
 * Removes what a crash left behind: files written after a group's last checkpoint, and those of a group whose
 * deletion was committed. `isSettled` says whether the group is one of the two.
 */
export async function removeLeftovers(
  context: StoreContext,
  names: readonly string[],
  isSettled: (group: number) => boolean,
): Promise<void> {
  for (const name of names) {
    const group = groupOfFile(name);
    if (group !== undefined && isSettled(group))
      await context.platform.disk.remove(join(context.layout.streams, name));
  }
}
