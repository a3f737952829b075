import { join } from "node:path";
import { filesNamedBy, isSound, type NamedFile, watchFile } from "../store/checkpoint-files.js";
import { FileAccessError } from "../store/errors.js";
import type { Hosted, SlotHost } from "./slot.js";

const FIRST_PASS_AFTER_MS = 1000;
const BETWEEN_PASSES_MS = 6 * 60 * 60 * 1000;
const BYTES_PER_MS = 16 * 1024;

/**
 * Reads the files of replicated groups, slowly, and those that the store keeps twice. Damage in cold data is then
 * repaired while another copy still has it, and not found only when the last good one is needed.
 */
export class Scrub {
  readonly #host: SlotHost;
  /** Whether another node has a replica of the group to repair this one from. */
  readonly #isReplicated: (id: number) => boolean;
  readonly #checking = new Set<number>();

  constructor(host: SlotHost, isReplicated: (id: number) => boolean) {
    this.#host = host;
    this.#isReplicated = isReplicated;
  }

  async run(): Promise<void> {
    for (let pauseMs = FIRST_PASS_AFTER_MS; await this.#host.sleep(pauseMs); pauseMs = BETWEEN_PASSES_MS) {
      const { superblock, checkpoints, context } = this.#host.store;
      // A start has just read these. On a full disk, a repair would hold up the checkpoint that may free some room.
      if (pauseMs === BETWEEN_PASSES_MS && !context.space.full) {
        await superblock.scrub();
        await checkpoints.scrub();
      }
      for (const id of this.#host.slots.keys()) await this.check(id);
    }
  }

  async check(id: number): Promise<void> {
    const slot = this.#host.slots.get(id);
    if (slot === undefined || !this.#isReplicated(id) || this.#checking.has(id)) return;
    this.#checking.add(id);
    try {
      // A replica that is replaced half way through keeps files that have not been read.
      for (let checked; checked !== slot.current;) {
        checked = slot.current;
        await this.#checkFiles(checked);
      }
    } finally {
      this.#checking.delete(id);
    }
  }

  async #checkFiles(replica: Hosted): Promise<void> {
    const { context } = this.#host.store;
    const { group } = replica;
    for (const file of filesInTurn(group.id, group.store.fileRecords)) {
      if (group.stopped || !group.sound) return;
      const checks = await isSound(context, file).catch((error: unknown) => {
        if (!(error instanceof FileAccessError)) throw error;
        watchFile(context, error);
      });
      // A file that has gone out of use since the pass began may rightly have been removed.
      if (checks === false && !group.stopped && group.store.files?.markDamaged(file.name) === true) {
        return replica.awaitRepair?.(join(context.layout.streams, file.name));
      }
      if (!(await this.#host.sleep(file.length / BYTES_PER_MS))) return;
    }
  }
}

/** The files that the records name now. Each is decoded only in its turn, since a long stream has tens of thousands. */
function* filesInTurn(group: number, records: ReadonlyMap<string, Buffer>): Generator<NamedFile> {
  for (const record of Array.from(records)) yield* filesNamedBy(group, new Map([record]));
}
