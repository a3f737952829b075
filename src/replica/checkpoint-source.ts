import { membersOf } from "../raft/membership.js";
import { type NamedFile, filesNamedBy, readPart, watchFile } from "../store/checkpoint-files.js";
import { FileAccessError } from "../store/errors.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import type { SlotHost } from "./slot.js";
import type { Mesh } from "../mesh/mesh.js";

/** Each request begins with the group's id. */
export const OPEN = "checkpoint.open";
export const READ = "checkpoint.read";
export const CLOSE = "checkpoint.close";

const READ_BYTES_MAX = 1024 * 1024;
const NOTHING = Buffer.alloc(0);

interface Loan {
  readonly files: ReadonlyMap<string, NamedFile>;
  readonly unpin: () => void;
}

export function decodeRecords(bytes: Buffer): Map<string, Buffer> {
  const records = new Map<string, Buffer>();
  for (const reader = new ByteReader(bytes); !reader.done;) records.set(reader.text(), reader.bytes());
  return records;
}

/** Lends this node's checkpoints to replicas that are behind or damaged. The borrower sets the pace. */
export class CheckpointSource {
  /** By borrower, then by group. */
  readonly #loans = new Map<string, Map<number, Loan>>();

  constructor(
    private readonly host: SlotHost,
    private readonly mesh: Mesh,
    /** A borrower found one of the group's files damaged. */
    onSuspect: (group: number) => void,
  ) {
    mesh.serve(OPEN, (from, request) => this.#open(from.name, new ByteReader(request)));
    mesh.serve(READ, (from, request) => this.#read(from.name, new ByteReader(request)));
    mesh.serve(CLOSE, (from, request) => {
      const reader = new ByteReader(request);
      const group = reader.count();
      this.#end(from.name, group);
      if (reader.byte() === 1) onSuspect(group);
      return Promise.resolve(NOTHING);
    });
    mesh.watch({
      onPeerDown: ({ name }) => {
        for (const group of this.#loans.get(name)?.keys() ?? []) this.#end(name, group);
      },
    });
  }

  /** Gives the records of a checkpoint at the index asked for or later; nothing if it has none. It may be damaged in part. */
  async #open(borrower: string, request: ByteReader): Promise<Buffer> {
    const [id, leastIndex] = [request.count(), request.count()];
    const group = this.host.slots.get(id)?.current.group;
    const isFit = (): boolean =>
      group?.consensus !== undefined && !group.stopped && group.appliedIndex >= leastIndex;
    if (group === undefined || !isFit()) return NOTHING;
    group.consensus?.holdAfter(borrower, group.appliedIndex, 0);
    await group.tryCheckpoint();
    const { files, base, fileRecords } = group.store;
    if (
      !isFit() ||
      files === undefined ||
      base === undefined ||
      base.index < leastIndex ||
      // Were its journal then lost, a checkpoint that names no other member would tell this node that it is alone.
      membersOf(base.membership).every((node) => node === this.host.self) ||
      !this.mesh.peers.has(borrower)
    )
      return NOTHING;

    this.#end(borrower, id);
    const named = new Map(filesNamedBy(id, fileRecords).map((file) => [file.key, file]));
    const loans = this.#loans.get(borrower) ?? new Map<number, Loan>();
    this.#loans.set(borrower, loans.set(id, { files: named, unpin: files.pin() }));
    const writer = new ByteWriter();
    for (const [key, value] of await group.store.readCheckpoint()) writer.text(key).bytes(value);
    return writer.view();
  }

  async #read(borrower: string, request: ByteReader): Promise<Buffer> {
    const file = this.#loans.get(borrower)?.get(request.count())?.files.get(request.text());
    if (file === undefined || this.host.stopping) return NOTHING;
    const { context } = this.host.store;
    try {
      return await readPart(context, file, request.count(), Math.min(request.count(), READ_BYTES_MAX));
    } catch (error) {
      if (!(error instanceof FileAccessError)) throw error;
      watchFile(context, error);
      // The borrower keeps nothing of a file that comes short, and asks again.
      return NOTHING;
    }
  }

  #end(borrower: string, group: number): void {
    const loans = this.#loans.get(borrower);
    if (!this.host.stopping) loans?.get(group)?.unpin();
    loans?.delete(group);
  }
}
