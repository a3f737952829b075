// One replica fetches another's checkpoint with these calls. Each request begins with the group's id.
//
//   OPEN   The source takes a checkpoint and pins its files. The answer is the first page of its records.
//   PAGE   The next page. Pages are cut anywhere in a run of records, of which those that name files come first.
//   READ   Part of a file that the checkpoint names.
//   HOLD   Says whether the borrower will be done soon enough for the log after the checkpoint to be worth holding.
//   CLOSE  Ends the loan, and says whether a file failed its check.
//
// An empty answer is a refusal. Format 1 has OPEN_WHOLE, whose answer is all of the records, and no PAGE or HOLD.
import { CALL_BYTES_MAX } from "../mesh/calls.js";
import type { Mesh, Peer } from "../mesh/mesh.js";
import { NO_BYTES, header } from "../mesh/wire.js";
import { membersOf } from "../raft/membership.js";
import { type NamedFile, filesNamedBy, readPart, watchFile } from "../store/checkpoint-files.js";
import type { CheckpointReader } from "../store/checkpoints/checkpoints.js";
import { FileAccessError, StoreLostError } from "../store/errors.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Limiter } from "../support/limiter.js";
import { Serial } from "../support/serial.js";
import type { SlotHost } from "./slot.js";

export const OPEN = "checkpoint.begin";
export const OPEN_WHOLE = "checkpoint.open";
export const PAGE = "checkpoint.page";
export const READ = "checkpoint.read";
export const HOLD = "checkpoint.hold";
export const CLOSE = "checkpoint.close";

/** In pages, a header with the first of these tags precedes each key and its value. The second follows the last. */
export const [RECORD_TAG, END_TAG] = [0, 1];
/** No source of any format gives more in answer to one READ. */
export const READ_BYTES_MAX = 1024 * 1024;
const READS_PER_BORROWER = 8;

/** A checkpoint that stays readable for one borrower, whatever its group does meanwhile. */
class Loan {
  /** By key. It is empty until the checkpoint has been taken, and once the loan has ended. */
  readonly files = new Map<string, NamedFile>();
  #lent: { readonly reader: CheckpointReader; readonly unpin: () => void } | undefined;
  /** Pages are answered in the order that they were asked for. */
  readonly pages = new Serial();
  #unsent = NO_BYTES;

  begin(files: readonly NamedFile[], reader: CheckpointReader, unpin: () => void): void {
    for (const file of files) this.files.set(file.key, file);
    this.#lent = { reader, unpin };
  }

  async nextPage(bytesMax: number): Promise<Buffer> {
    const reader = this.#lent?.reader;
    if (this.#unsent.length === 0 && reader?.done === false) {
      const parts = [...(await reader.next(bytesMax))].flatMap(([key, value]) => {
        const name = new ByteWriter(64).text(key).view();
        return [header(RECORD_TAG, name.length + value.length), name, value];
      });
      this.#unsent = Buffer.concat(reader.done ? [...parts, header(END_TAG, 0)] : parts);
    }
    const page = this.#unsent.subarray(0, bytesMax);
    this.#unsent = page.length < this.#unsent.length ? this.#unsent.subarray(page.length) : NO_BYTES;
    return page;
  }

  async whole(): Promise<Buffer> {
    const writer = new ByteWriter();
    for (const [key, value] of (await this.#lent?.reader.next(Infinity)) ?? []) writer.text(key).bytes(value);
    return writer.view();
  }

  end(): void {
    this.#lent?.reader.close();
    this.#lent?.unpin();
    this.#lent = undefined;
    this.files.clear();
  }
}

interface Borrower {
  /** By group. */
  readonly loans: Map<number, Loan>;
  readonly reads: Limiter;
}

/** Lends this node's checkpoints to replicas that are behind or damaged. */
export class CheckpointSource {
  readonly #host: SlotHost;
  readonly #borrowers = new WeakMap<Peer, Borrower>();

  /** `onSuspect` is told when a borrower has found one of the group's files damaged. */
  constructor(host: SlotHost, mesh: Mesh, onSuspect: (group: number) => void) {
    this.#host = host;
    const serve = (
      method: string,
      answer: (from: Peer, id: number, request: ByteReader) => Promise<Buffer>,
    ) =>
      mesh.serve(method, (from, bytes) => {
        const request = new ByteReader(bytes);
        return answer(from, request.count(), request).catch((error: unknown) => {
          // Any other failure is only the call's, and the borrower asks again.
          if (error instanceof StoreLostError) host.store.context.halt(error);
          throw error;
        });
      });
    serve(OPEN, async (from, id, request) => {
      const loan = await this.#open(from, id, request.count(), Infinity);
      return this.#page(from, loan, request);
    });
    serve(OPEN_WHOLE, async (from, id, request) => {
      const loan = await this.#open(from, id, request.count(), CALL_BYTES_MAX);
      return loan?.whole() ?? NO_BYTES;
    });
    serve(PAGE, (from, id, request) => this.#page(from, this.#borrower(from).loans.get(id), request));
    serve(READ, (from, id, request) => this.#read(from, id, request));
    serve(HOLD, (_, id, request) => {
      host.slots.get(id)?.current.group.consensus?.extendHold(request.byte() === 1);
      return Promise.resolve(NO_BYTES);
    });
    serve(CLOSE, (from, id, request) => {
      this.#end(from, id);
      if (request.byte() === 1) onSuspect(id);
      return Promise.resolve(NO_BYTES);
    });
    mesh.watch({
      onPeerDown: (peer) => {
        for (const id of this.#borrower(peer).loans.keys()) this.#end(peer, id);
      },
    });
  }

  /** Lends a checkpoint at `leastIndex` or later, if there is one to lend. It may be damaged in part. */
  async #open(peer: Peer, id: number, leastIndex: number, bytesMax: number): Promise<Loan | undefined> {
    const { self, slots, store } = this.#host;
    const { loans } = this.#borrower(peer);
    const group = slots.get(id)?.current.group;
    this.#end(peer, id);
    if (group?.consensus === undefined || group.stopped || group.appliedIndex < leastIndex) return undefined;
    // It is listed before the checkpoint is taken, so that a borrower which leaves meanwhile pins nothing.
    const loan = new Loan();
    loans.set(id, loan);
    group.consensus.holdAfter(peer.name, group.appliedIndex);
    await group.tryCheckpoint();
    const { files, base, fileRecords } = group.store;
    if (loans.get(id) !== loan || group.stopped || files === undefined) return undefined;
    if (base === undefined || base.index < leastIndex) return undefined;
    // Were its journal then lost, a checkpoint that names no other member would tell this node that it is alone.
    if (membersOf(base.membership).every((node) => node === self)) return undefined;
    const reader = group.store.openCheckpoint();
    loan.begin(filesNamedBy(id, fileRecords), reader, files.pin());
    if (reader.bytes <= bytesMax) return loan;
    store.context.logger.warn(
      `${peer.name} must be upgraded: its release cannot fetch a checkpoint as large as group ${id}'s`,
    );
    this.#end(peer, id);
    return undefined;
  }

  async #page(peer: Peer, loan: Loan | undefined, request: ByteReader): Promise<Buffer> {
    const bytesMax = Math.min(request.count(), READ_BYTES_MAX);
    return loan?.pages.run(() => this.#paced(peer, bytesMax, () => loan.nextPage(bytesMax))) ?? NO_BYTES;
  }

  async #read(peer: Peer, id: number, request: ByteReader): Promise<Buffer> {
    const { context } = this.#host.store;
    const [key, position, length] = [
      request.text(),
      request.count(),
      Math.min(request.count(), READ_BYTES_MAX),
    ];
    const loan = this.#borrower(peer).loans.get(id);
    try {
      return await this.#paced(peer, length, async () => {
        const file = loan?.files.get(key);
        return file === undefined ? NO_BYTES : readPart(context, file, position, length);
      });
    } catch (error) {
      if (!(error instanceof FileAccessError)) throw error;
      watchFile(context, error);
      // The borrower keeps nothing of a file that comes short, and asks again.
      return NO_BYTES;
    }
  }

  /** Reads only as fast as the link takes the answers, so a borrower's window costs this node no memory. */
  #paced(peer: Peer, bytes: number, read: () => Promise<Buffer>): Promise<Buffer> {
    return this.#borrower(peer).reads.run(async () => {
      if (peer.congested("bulk")) await new Promise<void>((resolve) => peer.whenDrained("bulk", resolve));
      if (this.#host.stopping) return NO_BYTES;
      const allocation = this.#host.store.context.platform.budget.allocation("transfers");
      allocation.set(bytes);
      return read().finally(() => allocation.set(0));
    });
  }

  #borrower(peer: Peer): Borrower {
    const borrower = this.#borrowers.get(peer) ?? {
      loans: new Map(),
      reads: new Limiter(READS_PER_BORROWER),
    };
    this.#borrowers.set(peer, borrower);
    return borrower;
  }

  #end(peer: Peer, id: number): void {
    const { loans } = this.#borrower(peer);
    if (!this.#host.stopping) loans.get(id)?.end();
    loans.delete(id);
  }
}
