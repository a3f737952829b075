import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { AppendFile } from "./append-file.js";
import { FILE_HEADER_BYTES, scanFrames } from "./format.js";
import type { GroupFiles, RecordChanges } from "./group-files.js";

const KEY_PREFIX = "ids/";

interface IdFile {
  readonly file: AppendFile;
  lastSequence: number;
  changed: boolean;
}

/** Where message ids are put. It does no I/O, so a state machine may call it. */
export interface IdSink {
  append(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): void;
}

/** Message ids, in files of their own because an id has to outlive its message. */
export class IdLog implements IdSink {
  #files: IdFile[] = [];
  #unwritten: ByteWriter | undefined;
  #lastSequence = 0;

  constructor(private readonly files: GroupFiles) {}

  /** Feeds a checkpoint's ids to `sink`, oldest first. Gives the files that have lost some. */
  async load(records: ReadonlyMap<string, Buffer>, sink: IdSink): Promise<string[]> {
    for (const [key, value] of records) {
      if (!key.startsWith(KEY_PREFIX)) continue;
      const reader = new ByteReader(value);
      const file = this.files.adopt("ids", Buffer.from(key.slice(KEY_PREFIX.length), "hex"), reader.count());
      this.#files.push({ file, lastSequence: reader.count(), changed: false });
    }
    this.#files.sort((a, b) => a.lastSequence - b.lastSequence);

    for (const { file } of this.#files) {
      await file.verify();
      const [bytes] = await file.read([{ position: 0, length: file.length }]);
      let wholeBytes = FILE_HEADER_BYTES;
      for (const { offset, end, body } of scanFrames(file.salt, bytes!)) {
        wholeBytes += end - offset;
        for (const reader = new ByteReader(body); !reader.done;) {
          const [sequence, timeMs, length] = [reader.count(), reader.count(), reader.count()];
          sink.append(body, reader.skip(length), reader.at, sequence, timeMs);
        }
      }
      file.damaged ||= wholeBytes < file.length;
    }
    return this.#files.filter(({ file }) => file.damaged).map(({ file }) => file.path);
  }

  append(bytes: Buffer, start: number, end: number, sequence: number, timeMs: number): void {
    const writer = (this.#unwritten ??= new ByteWriter());
    writer.count(sequence).count(timeMs).bytes(bytes, start, end);
    this.#lastSequence = sequence;
    if (writer.length >= this.files.context.tuning.blockBytes) this.#flush();
  }

  /** Ids of messages before `oldestSequence` have expired. */
  freeze(changes: RecordChanges, oldestSequence: number): void {
    if (this.#lastSequence < oldestSequence) this.#unwritten = undefined;
    this.#flush();
    for (const held of this.#files) {
      const key = KEY_PREFIX + held.file.salt.toString("hex");
      if (held.lastSequence < oldestSequence) {
        changes.set(key, undefined);
        this.files.retire(held.file);
      } else if (held.changed)
        changes.set(key, new ByteWriter().count(held.file.length).count(held.lastSequence).view());
      held.changed = false;
    }
    this.#files = this.#files.filter((held) => held.lastSequence >= oldestSequence);
  }

  /** Whether a checkpoint would give back enough disk space to be worth it. */
  hasGarbage(oldestSequence: number): boolean {
    const [oldest] = this.#files;
    const { reclaimBytesMin } = this.files.context.tuning;
    return (
      oldest !== undefined && oldest.lastSequence < oldestSequence && oldest.file.length >= reclaimBytesMin
    );
  }

  #flush(): void {
    if (this.#unwritten === undefined) return;
    let held = this.#files.at(-1);
    // A file goes only when all of its ids have expired, so they are kept smaller than segments.
    if (
      held === undefined ||
      held.file.damaged ||
      held.file.length * 4 >= this.files.context.tuning.segmentBytes
    ) {
      this.#files.push((held = { file: this.files.create("ids"), lastSequence: 0, changed: true }));
    }
    held.file.append([this.#unwritten.view()]);
    held.lastSequence = this.#lastSequence;
    held.changed = true;
    this.#unwritten = undefined;
  }
}
