// The borrower's side of the calls in checkpoint-source.ts.
import type { Mesh } from "../mesh/mesh.js";
import { Assembler, Splitter } from "../mesh/wire.js";
import type { Allocation } from "../platform/budget.js";
import { AppendFile } from "../store/append-file.js";
import { FileChecker, type NamedFile, pagesOf } from "../store/checkpoint-files.js";
import { isFileRecord } from "../store/checkpoints/checkpoints.js";
import { byteLengthOf, twinSalt } from "../store/frames.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Limiter } from "../support/limiter.js";
import { Serial, forEachLimited } from "../support/serial.js";
import { CLOSE, END_TAG, HOLD, OPEN, OPEN_WHOLE, PAGE, READ, READ_BYTES_MAX } from "./checkpoint-source.js";
import type { AnyGroup } from "./group.js";
import type { SlotHost } from "./slot.js";

/** The longest wait for an answer once all that were asked for before it have come. */
const ANSWER_MS_MAX = 60_000;
/** A small window is cut into this many pages, as long as they are no smaller than the least. */
const [WINDOW_PAGES_MIN, PAGE_BYTES_MIN] = [8, 4096];
const READS_PER_TRANSFER_MAX = 16;

/** What a node's transfers share: one window of pages that have been asked for and are not yet written. */
export class Transfers {
  readonly host: SlotHost;
  readonly mesh: Mesh;
  readonly pageBytes: number;
  readonly window: Limiter;
  /** One transfer gets no more than half of the window, so a source that has stalled holds up no other. */
  readonly readsPerTransfer: number;

  constructor(host: SlotHost, mesh: Mesh, outstandingBytesMax: number) {
    const { transferWindowBytes, transferPageBytes } = host.store.context.tuning;
    const windowBytes = Math.min(outstandingBytesMax, transferWindowBytes);
    const shareBytes = Math.max(PAGE_BYTES_MIN, Math.floor(windowBytes / WINDOW_PAGES_MIN));
    this.host = host;
    this.mesh = mesh;
    this.pageBytes = Math.min(transferPageBytes, shareBytes, READ_BYTES_MAX);
    const pages = Math.max(1, Math.floor(windowBytes / this.pageBytes));
    this.window = new Limiter(pages);
    this.readsPerTransfer = Math.min(Math.ceil(pages / 2), READS_PER_TRANSFER_MAX);
  }
}

interface Read {
  readonly method: string;
  readonly request: ByteWriter;
  /** Is given the answers in the order that they were asked for. False ends the transfer. */
  readonly take: (answer: Buffer) => boolean;
  /** The read keeps its place in the window until this has ended. */
  readonly store?: () => Promise<void>;
}

/** The fetching of one checkpoint from one source. */
export class Transfer {
  readonly group: AnyGroup;
  /** The checkpoint's base and the records that name its files, once it is open. */
  readonly fileRecords = new Map<string, Buffer>();
  readonly #shared: Transfers;
  readonly #source: string;
  readonly #otherRecords = new Map<string, Buffer>();
  readonly #recordMemory: Allocation;
  readonly #records = new Splitter(new Assembler(Infinity, (tag, body) => this.#onRecord(tag, body)));
  #hasAllRecords = false;
  /** Files that have been begun, and are not yet whole and synced. */
  readonly #unfinished = new Set<AppendFile>();
  #hasFailed = false;
  #foundDamage = false;

  constructor(shared: Transfers, source: string, group: AnyGroup) {
    this.#shared = shared;
    this.#source = source;
    this.group = group;
    this.#recordMemory = shared.host.store.context.platform.budget.allocation("transfers");
  }

  /** False if the source lends no checkpoint at that index or later. */
  async open(leastIndex: number): Promise<boolean> {
    const { host, pageBytes } = this.#shared;
    const request = this.#request().count(leastIndex).count(pageBytes);
    // A source of format 1 does not serve the first method.
    const opening = this.#call(OPEN, request).then(
      async (page) => page ?? { whole: await this.#call(OPEN_WHOLE, request) },
    );
    const answer = await host.within(ANSWER_MS_MAX, opening);
    if (Buffer.isBuffer(answer))
      return this.#takePage(answer) && this.#pump(this.#pages(() => this.#otherRecords.size === 0));
    if (answer?.whole === undefined || answer.whole.length === 0) return false;
    this.#recordMemory.draw(answer.whole.length);
    for (const reader = new ByteReader(answer.whole); !reader.done;)
      this.#keep(reader.text(), reader.bytes());
    return (this.#hasAllRecords = true);
  }

  /**
   * Stores the files, and tells `onFetched` of each once it is synced. If given `records`, it adds the rest of the
   * checkpoint to them. The source need not hold its log through many segments, since the next round is shorter.
   * What every round fetches again therefore comes last.
   */
  async fetch(
    files: readonly NamedFile[],
    onFetched: (key: string, record: Buffer) => void,
    records: Map<string, Buffer> | undefined,
  ): Promise<boolean> {
    const segments = files.filter(({ kind }) => kind === "segment");
    const others = files.filter(({ kind }) => kind !== "segment");
    const isLong = byteLengthOf(segments) > this.#shared.host.store.context.tuning.extendedHoldBytes;
    try {
      if (isLong) void this.#call(HOLD, this.#request().byte(0));
      if (!(await this.#pump(this.#reads(segments, onFetched)))) return false;
      if (isLong) void this.#call(HOLD, this.#request().byte(1));
      if (!(await this.#pump(this.#reads(others, onFetched)))) return false;
    } finally {
      for (const file of this.#unfinished) await file.remove();
    }
    if (!(await this.#pump(this.#pages(() => records !== undefined)))) return false;
    for (const [key, value] of this.#otherRecords) records?.set(key, value);
    // The install counts them from here on.
    this.#recordMemory.set(0);
    return true;
  }

  close(): void {
    this.#recordMemory.set(0);
    void this.#call(CLOSE, this.#request().byte(Number(this.#foundDamage)));
  }

  /** Keeps as many of the reads in flight as the window allows. False if one fails. */
  async #pump(reads: Iterator<Read, void>): Promise<boolean> {
    const { host, window, pageBytes, readsPerTransfer } = this.#shared;
    const memory = host.store.context.platform.budget.allocation("transfers");
    const answers = new Serial();
    const perform = async ({ method, request, take, store }: Read): Promise<void> => {
      const asked = this.#call(method, request);
      await answers.run(async () => {
        const answer = this.#hasFailed ? undefined : await host.within(ANSWER_MS_MAX, asked);
        if (answer === undefined || this.#hasFailed || this.group.stopped || !take(answer))
          this.#hasFailed = true;
      });
      if (!this.#hasFailed) await store?.();
    };
    // A read is chosen only once it has its place, so none waits for an earlier one that has no place.
    const step = async (): Promise<boolean> => {
      const read = this.#hasFailed ? undefined : reads.next().value;
      if (read === undefined) return false;
      memory.draw(pageBytes);
      try {
        await perform(read);
        return true;
      } catch (error) {
        this.#hasFailed = true;
        throw error;
      } finally {
        memory.release(pageBytes);
      }
    };
    await forEachLimited(Array.from({ length: readsPerTransfer }), readsPerTransfer, async () => {
      while (await window.run(step));
    });
    return !this.#hasFailed;
  }

  *#pages(wantsMore: () => boolean): Generator<Read, void> {
    const take = (page: Buffer): boolean => this.#hasAllRecords || this.#takePage(page);
    while (!this.#hasAllRecords && wantsMore())
      yield { method: PAGE, request: this.#request().count(this.#shared.pageBytes), take };
  }

  /** Each file is stored under a salt of its own, since from here on the two replicas' may grow differently. */
  *#reads(
    files: readonly NamedFile[],
    onFetched: (key: string, record: Buffer) => void,
  ): Generator<Read, void> {
    const { context } = this.#shared.host.store;
    for (const file of files) {
      const checker = new FileChecker(file);
      const copy = new AppendFile(
        context,
        this.group.id,
        file.kind,
        twinSalt(file.salt, context.platform.random),
        0,
      );
      this.#unfinished.add(copy);
      for (const { position, length } of pagesOf(file, this.#shared.pageBytes)) {
        const take = (page: Buffer): boolean => {
          // Every byte is checked before it is written, so damage never spreads.
          const frames = page.length === length ? checker.push(page) : undefined;
          for (const frame of frames ?? []) copy.appendCopy(frame);
          this.#foundDamage = frames === undefined;
          return frames !== undefined;
        };
        const store = async (): Promise<void> => {
          if (position + length < file.length) return copy.write();
          await copy.sync();
          this.#unfinished.delete(copy);
          onFetched(`${file.kind}/${copy.salt.toString("hex")}`, file.record);
        };
        yield {
          method: READ,
          request: this.#request().text(file.key).count(position).count(length),
          take,
          store,
        };
      }
    }
  }

  #takePage(page: Buffer): boolean {
    this.#recordMemory.draw(page.length);
    this.#records.push(page);
    return page.length > 0;
  }

  #onRecord(tag: number, body: Buffer): void {
    if (tag === END_TAG) return void (this.#hasAllRecords = true);
    const reader = new ByteReader(body);
    this.#keep(reader.text(), body.subarray(reader.at));
  }

  #keep(key: string, value: Buffer): void {
    (isFileRecord(key) ? this.fileRecords : this.#otherRecords).set(key, value);
  }

  #request(): ByteWriter {
    return new ByteWriter(64).count(this.group.id);
  }

  #call(method: string, request: ByteWriter): Promise<Buffer | undefined> {
    return this.#shared.mesh.call(this.#source, method, request.view(), "bulk", Infinity);
  }
}
