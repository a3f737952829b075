import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { Range } from "../support/ranges.js";
import type { AppendFile } from "./append-file.js";
import { FILE_HEADER_BYTES } from "./frames.js";
import type { GroupFiles, RecordChanges } from "./group-files.js";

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
  readonly #groupFiles: GroupFiles;
  #files: IdFile[] = [];
  /** Rewritten. The next checkpoint drops them. */
  readonly #obsolete: AppendFile[] = [];
  #unwritten: ByteWriter | undefined;
  #lastSequence = 0;

  constructor(files: GroupFiles) {
    this.#groupFiles = files;
  }

  /** Feeds a checkpoint's ids to `sink`, oldest first. Gives the files that have lost some. */
  async load(records: ReadonlyMap<string, Buffer>, sink: IdSink): Promise<string[]> {
    for (const { file, record } of this.#groupFiles.saved("ids", records)) {
      const reader = new ByteReader(record);
      const [, lastSequence] = [reader.count(), reader.count()];
      this.#files.push({ file, lastSequence, changed: false });
    }
    this.#files.sort((a, b) => a.lastSequence - b.lastSequence);

    for (const { file } of this.#files) {
      await file.verify();
      let wholeBytes = FILE_HEADER_BYTES;
      for (const { offset, end, body } of await file.scan()) {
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
    writeId(writer, bytes, start, end, sequence, timeMs);
    this.#lastSequence = sequence;
    if (writer.length >= this.#groupFiles.context.tuning.blockBytes) this.#flush();
  }

  /** Writes again, from `window`, each file that may hold an id in these ranges. False if one has to wait for room. */
  rewrite(ranges: readonly Range[], window: { copyTo(sink: IdSink): void }): boolean {
    this.#flush();
    for (const [at, { file: old, lastSequence }] of this.#files.entries()) {
      const after = this.#files[at - 1]?.lastSequence ?? 0;
      if (!ranges.some(([first, last]) => last > after && first <= lastSequence)) continue;
      if (old.length > this.#groupFiles.rewriteBytesMax) return false;
      const writer = new ByteWriter();
      window.copyTo({
        append(bytes, start, end, sequence, timeMs) {
          if (sequence > after && sequence <= lastSequence)
            writeId(writer, bytes, start, end, sequence, timeMs);
        },
      });
      const file = this.#groupFiles.create("ids");
      if (writer.length > 0) file.append([writer.view()]);
      this.#files[at] = { file, lastSequence, changed: true };
      this.#obsolete.push(old);
    }
    return true;
  }

  /** Ids of messages before `oldestSequence` have expired. */
  freeze(changes: RecordChanges, oldestSequence: number): void {
    if (this.#lastSequence < oldestSequence) this.#unwritten = undefined;
    this.#flush();
    const expired = this.#files.filter((held) => held.lastSequence < oldestSequence);
    this.#files = this.#files.slice(expired.length);
    for (const file of [...this.#obsolete.splice(0), ...expired.map((held) => held.file)]) {
      changes.set(file.key, undefined);
      this.#groupFiles.retire(file);
    }
    for (const held of this.#files) {
      const { file, lastSequence, changed } = held;
      if (changed) changes.set(file.key, new ByteWriter().count(file.length).count(lastSequence).view());
      held.changed = false;
    }
  }

  /** Whether a checkpoint would give back enough disk space to be worth it. */
  hasGarbage(oldestSequence: number): boolean {
    const [oldest] = this.#files;
    const { reclaimBytesMin } = this.#groupFiles.context.tuning;
    return (
      oldest !== undefined && oldest.lastSequence < oldestSequence && oldest.file.length >= reclaimBytesMin
    );
  }

  #flush(): void {
    if (this.#unwritten === undefined) return;
    let held = this.#files.at(-1);
    // A file goes only when all of its ids have expired, so they are kept smaller than segments.
    const bytesMax = this.#groupFiles.context.tuning.segmentBytes / 4;
    if (held === undefined || held.file.damaged || held.file.length >= bytesMax)
      this.#files.push((held = { file: this.#groupFiles.create("ids"), lastSequence: 0, changed: true }));
    held.file.append([this.#unwritten.view()]);
    held.lastSequence = this.#lastSequence;
    held.changed = true;
    this.#unwritten = undefined;
  }
}

function writeId(
  writer: ByteWriter,
  bytes: Buffer,
  start: number,
  end: number,
  sequence: number,
  timeMs: number,
): void {
  writer.count(sequence).count(timeMs).bytes(bytes, start, end);
}
