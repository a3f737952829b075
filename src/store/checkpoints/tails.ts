import { join } from "node:path";
import { ByteReader, ByteWriter } from "../../support/bytes.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import type { StoreContext } from "../context.js";
import { writeWhole } from "../files.js";
import { SALT_BYTES, encodeFrame, fileHeader, scanFrames } from "../frames.js";
import type { RecoveredEntry } from "../journal/recovery.js";
import type { Change, Superblock } from "../superblock.js";

const KEY = "tail";

export interface LogTail {
  readonly entries: readonly RecoveredEntry[];
  /** Entries may be missing after the last, with no trace. */
  readonly openEnded: boolean;
}

/** What the superblock says of a tail. */
export interface TailRecord {
  /** In hexadecimal. */
  readonly salt: string;
  readonly count: number;
  readonly openEnded: boolean;
  /** Of the last entry; 0 if there is none. */
  readonly index: number;
  readonly term: number;
  readonly batch: number;
}

/**
 * The log entries after a group's checkpoint, for a group that cannot apply them and must not hold the journal. Each
 * tail is a file of its own, since it holds payloads: once it is removed, no file has a message that is then erased.
 */
export class LogTails {
  readonly #context: StoreContext;
  readonly #superblock: Superblock;

  constructor(context: StoreContext, superblock: Superblock) {
    this.#context = context;
    this.#superblock = superblock;
  }

  recordOf(group: number): TailRecord | undefined {
    const saved = this.#superblock.records(group).get(KEY);
    return saved && decodeJson<TailRecord>(saved);
  }

  /** Replaces the group's tail, unless that is the same. It rejects if the disk has no space for it. */
  async save(group: number, { entries, openEnded }: LogTail): Promise<void> {
    const { layout, platform } = this.#context;
    const { disk } = platform;
    const old = this.recordOf(group);
    const { index = 0, term = 0, batch = 0 } = entries.at(-1) ?? {};
    const summary = { count: entries.length, openEnded, index, term, batch };
    if (old !== undefined && encodeJson(old).equals(encodeJson({ ...old, ...summary }))) return;
    if (entries.length === 0 && !openEnded)
      return this.drop(group, (changes) => this.#superblock.save(changes));

    const salt = platform.random.bytes(SALT_BYTES);
    const record: TailRecord = { salt: salt.toString("hex"), ...summary };
    const frames = entries.flatMap((entry) => encodeFrame(salt, [encodeHead(entry), entry.data]));
    await disk.brieflyOpen.run(() =>
      writeWhole(disk, this.#pathOf(group, record), [fileHeader("tail"), ...frames]),
    );
    await disk.syncFolder(layout.checkpoints);
    await this.#superblock.save([{ owner: group, key: KEY, value: encodeJson(record) }]);
    if (old !== undefined) await this.#remove(group, old);
  }

  /** Entries that damage has taken are left out. */
  async read(group: number): Promise<LogTail | undefined> {
    const { logger, meters, platform } = this.#context;
    const record = this.recordOf(group);
    if (record === undefined) return undefined;
    const path = this.#pathOf(group, record);
    const frames = scanFrames(Buffer.from(record.salt, "hex"), await platform.disk.readWholeOrEmpty(path));
    const entries = Array.from(frames, ({ body }) => decodeEntry(body));
    if (entries.length < record.count) {
      meters.noteDamage();
      logger.error(`${path} is damaged, and has lost ${record.count - entries.length} of its log's entries`);
    }
    return { entries, openEnded: record.openEnded || (entries.at(-1)?.index ?? 0) < record.index };
  }

  /** Removes the group's tail, if it has one, once `commit` has saved the changes that say so. */
  async drop(group: number, commit: (changes: readonly Change[]) => Promise<void>): Promise<void> {
    const record = this.recordOf(group);
    await commit(record === undefined ? [] : [{ owner: group, key: KEY }]);
    if (record !== undefined) await this.#remove(group, record);
  }

  /** Removes the files that the superblock does not name, which a crash or a group's deletion leaves. */
  async removeLeftovers(): Promise<void> {
    const { layout, platform } = this.#context;
    for (const name of await platform.disk.list(layout.checkpoints)) {
      const [, group, salt] = /^(\d+)-([0-9a-f]+)\.tail$/.exec(name) ?? [];
      if (group !== undefined && this.recordOf(Number(group))?.salt !== salt)
        await platform.disk.remove(join(layout.checkpoints, name));
    }
  }

  /** Durably, or a power cut could bring back a message that has since been erased. */
  async #remove(group: number, record: TailRecord): Promise<void> {
    const { layout, platform, space } = this.#context;
    await platform.disk.remove(this.#pathOf(group, record));
    await space.persist(() => platform.disk.syncFolder(layout.checkpoints));
  }

  #pathOf(group: number, { salt }: TailRecord): string {
    return join(this.#context.layout.checkpoints, `${group}-${salt}.tail`);
  }
}

function encodeHead({ index, term, batch, lost, kind }: RecoveredEntry): Buffer {
  return new ByteWriter(48).count(index).count(term).count(batch).byte(Number(lost)).text(kind).view();
}

function decodeEntry(body: Buffer): RecoveredEntry {
  const reader = new ByteReader(body);
  return {
    index: reader.count(),
    term: reader.count(),
    batch: reader.count(),
    lost: reader.byte() === 1,
    kind: reader.text() as RecoveredEntry["kind"],
    data: body.subarray(reader.at),
  };
}
