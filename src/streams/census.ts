// A stream that has cold ranges keeps a census of its subjects in a file, so that a start need not read the ranges to count
// them. Each checkpoint adds the subjects that have changed, and the last entry for a name holds. An entry is the name, the
// count, and unless that is 0 the bounds of its sequences. It counts hot messages too, so it is true of any replica.
// Nothing is lost with it: without one, a start reads every row.
import { nextTurn } from "../platform/clock.js";
import type { AppendFile } from "../store/append-file.js";
import { isSound } from "../store/checkpoint-files.js";
import { unlessTransient, unlessUnreadable } from "../store/errors.js";
import type { GroupFiles, RecordChanges } from "../store/group-files.js";
import { RowPace } from "../store/row-pace.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Column } from "../support/column.js";
import { decodeJson, encodeJson } from "../support/stored-json.js";
import type { MessageIndex, Totals } from "./index/message-index.js";
import type { SubjectTable, SubjectWatcher } from "./index/subject-table.js";

export class Census {
  readonly #files: GroupFiles;
  readonly #index: MessageIndex;
  #current: CensusFile | undefined;
  /** The next checkpoint drops them. */
  readonly #obsolete: AppendFile[] = [];

  constructor(files: GroupFiles, index: MessageIndex) {
    this.#files = files;
    this.#index = index;
  }

  /** A checkpoint would spare the next start the reading of every row, or be rid of a file. */
  get isDue(): boolean {
    return this.#obsolete.length > 0 || (this.#isWanted && this.#current?.isValid !== true);
  }

  /** Follows the segments. Unless they are `whole`, they have lost messages that it counts. */
  async load(records: ReadonlyMap<string, Buffer>, whole: boolean): Promise<void> {
    const index = this.#index;
    for (const { file, record } of this.#files.saved("census", records)) {
      const reader = new ByteReader(record);
      const [, entryCount, totals] = [reader.count(), reader.count(), decodeJson<Totals>(reader.bytes())];
      const isNeeded = whole && !index.cold.isEmpty && totals.count === index.count;
      const census = new CensusFile(file, index, entryCount);
      if (isNeeded && (await census.load().catch(unlessUnreadable)) === true) {
        index.totals = totals;
        index.subjects.watcher = this.#current = census;
      } else this.#obsolete.push(file);
    }
    if (this.#current === undefined && !index.cold.isEmpty) await index.recount();
  }

  /** From the next checkpoint on, no file of it names a subject that has no messages now. */
  forgetEmptied(): void {
    if (this.#current?.namesEmptied === true) this.#drop();
  }

  /** Does most of the work of `freeze`, a slice to a turn. */
  async prepare(): Promise<void> {
    if (!this.#isWanted || this.#current?.isValid !== true || this.#current.isBloated) this.#drop();
    if (!this.#isWanted) return;
    const isNew = this.#current === undefined;
    const census = (this.#current ??= new CensusFile(this.#files.create("census"), this.#index, 0));
    this.#index.subjects.watcher = census;
    try {
      await (isNew ? census.writeAll() : census.writeChanges());
    } catch (error) {
      unlessTransient(error);
      this.#drop();
    }
  }

  freeze(changes: RecordChanges): void {
    if (!this.#isWanted || this.#current?.isValid !== true) this.#drop();
    if (this.#current !== undefined) changes.set(this.#current.file.key, this.#current.freeze());
    for (const file of this.#obsolete.splice(0)) {
      changes.set(file.key, undefined);
      this.#files.retire(file);
    }
  }

  /** On a full disk, the checkpoint that frees some room must not have to wait for room. */
  get #isWanted(): boolean {
    return !this.#index.cold.isEmpty && !this.#files.context.space.full;
  }

  #drop(): void {
    if (this.#current !== undefined) this.#obsolete.push(this.#current.file);
    this.#index.subjects.watcher = this.#current = undefined;
  }
}

/** One file of a census, and the changes that it has yet to be given. */
class CensusFile implements SubjectWatcher {
  /** It has an entry for a subject that has since lost all of its messages. */
  namesEmptied = false;
  readonly #index: MessageIndex;
  readonly #subjects: SubjectTable;
  #entryCount: number;
  #unwritten = new ByteWriter();
  #changedIds: number[] = [];
  readonly #isChanged = new Column(Uint8Array);
  /** So many subjects have gone that it was no longer worth noting each. */
  #isAbandoned = false;

  constructor(
    readonly file: AppendFile,
    index: MessageIndex,
    entryCount: number,
  ) {
    this.#index = index;
    this.#subjects = index.subjects;
    this.#entryCount = entryCount;
  }

  /** An index that is emptied at once begins another table. */
  get isValid(): boolean {
    return this.#subjects === this.#index.subjects && !this.file.damaged && !this.#isAbandoned;
  }

  get isBloated(): boolean {
    return this.#entryCount > 2 * this.#subjects.size + this.file.context.tuning.censusSlack;
  }

  /** The hot messages are in the index already. False if the file is damaged, which leaves half of it there. */
  async load(): Promise<boolean> {
    const { file } = this;
    await file.verify();
    const take = (body: Buffer): Promise<void> => {
      this.#take(body);
      return nextTurn(file.context.platform.clock);
    };
    return !file.damaged && isSound(file.context, file, take);
  }

  onChange(id: number): void {
    if (this.#isChanged.get(id) !== 0) return;
    this.#isChanged.set(id, 1);
    this.#changedIds.push(id);
  }

  onEmptied(id: number): void {
    this.namesEmptied = true;
    this.#isAbandoned ||=
      this.#entryCount > 2 * (2 * this.#subjects.size + this.file.context.tuning.censusSlack);
    if (!this.#isAbandoned) this.#write(id);
  }

  async writeAll(): Promise<void> {
    const { names } = this.#subjects;
    await this.#inSlices(names.idLimit, (id) => names.has(id) && this.#write(id));
    await this.writeChanges();
  }

  async writeChanges(): Promise<void> {
    const ids = this.#changedIds;
    this.#changedIds = [];
    await this.#inSlices(ids.length, (at) => this.#writeChanged(ids[at]!));
  }

  /** Gives its record. */
  freeze(): Buffer {
    for (const id of this.#changedIds.splice(0)) this.#writeChanged(id);
    this.#flush();
    const record = new ByteWriter().count(this.file.length).count(this.#entryCount);
    return record.bytes(encodeJson(this.#index.totals)).view();
  }

  #take(body: Buffer): void {
    const subjects = this.#subjects;
    const [bounds, figures]: [number[], number[]] = [[], []];
    for (const reader = new ByteReader(body); !reader.done;) {
      bounds.push(reader.skip(reader.count()), reader.at);
      const count = reader.count();
      figures.push(count, count === 0 ? 0 : reader.count(), count === 0 ? 0 : reader.count());
    }
    // An entry may free an id that a later one has, so this is only for what it brings into the processor's cache.
    subjects.names.findAll(body, Uint32Array.from(bounds));
    for (let entry = 0; 2 * entry < bounds.length; entry++) {
      const id = subjects.intern(body, bounds[2 * entry]!, bounds[2 * entry + 1]!);
      const count = figures[3 * entry]!;
      const low = figures[3 * entry + 1]!;
      subjects.setCold(id, Math.max(0, count - subjects.hotCount(id)), low, low + figures[3 * entry + 2]!);
      subjects.noteChange(id);
      this.namesEmptied ||= count === 0;
    }
  }

  async #inSlices(count: number, step: (at: number) => unknown): Promise<void> {
    const { file } = this;
    const pace = new RowPace(file.context);
    for (let at = 0, writtenLength = file.length; at < count; at++) {
      step(at);
      const rest = pace.rest(1);
      if (rest !== undefined) await rest;
      // What is left at the end goes with the checkpoint.
      if (file.length - writtenLength < 2 * file.context.tuning.syncStepBytes) continue;
      writtenLength = file.length;
      await file.write();
    }
  }

  #writeChanged(id: number): void {
    this.#isChanged.set(id, 0);
    if (this.#subjects.names.has(id)) this.#write(id);
  }

  #write(id: number): void {
    const subjects = this.#subjects;
    const { names } = subjects;
    const writer = this.#unwritten;
    const start = names.startOf(id);
    const count = subjects.count(id);
    writer.bytes(names.bytesOf(id), start, start + names.lengthOf(id)).count(count);
    if (count > 0) {
      const isCold = subjects.coldCount(id) > 0;
      const low = Math.min(subjects.hotFirst(id) || Infinity, isCold ? subjects.coldLow(id) : Infinity);
      writer.count(low).count(Math.max(subjects.hotLast(id), isCold ? subjects.coldHigh(id) : 0) - low);
    }
    this.#entryCount++;
    if (writer.length >= this.file.context.tuning.blockBytes) this.#flush();
  }

  #flush(): void {
    if (this.#unwritten.length === 0) return;
    this.file.append([this.#unwritten.view()]);
    this.#unwritten = new ByteWriter();
  }
}
