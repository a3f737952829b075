import { join } from "node:path";
import { filesNamedBy, readPart, watchFile, wholeFrames } from "../../store/checkpoint-files.js";
import { FileAccessError } from "../../store/errors.js";
import type { NodeCore } from "../core.js";
import { hostsOf } from "../definition.js";
import type { HostedStream } from "../replicas/hosting.js";

const FIRST_PASS_AFTER_MS = 1000;
const BETWEEN_PASSES_MS = 6 * 60 * 60 * 1000;
const BYTES_PER_MS = 16 * 1024;

/**
 * Reads the files of replicated streams, slowly, so that damage in cold data is repaired while other replicas
 * still have it, and not found only when the last good copy is needed.
 */
export class Scrub {
  readonly #checking = new Set<number>();

  constructor(
    private readonly core: NodeCore,
    private readonly streams: ReadonlyMap<number, HostedStream>,
  ) {}

  async run(): Promise<void> {
    for (let pauseMs = FIRST_PASS_AFTER_MS; await this.core.sleep(pauseMs); pauseMs = BETWEEN_PASSES_MS) {
      for (const id of this.streams.keys()) await this.check(id);
    }
  }

  async check(id: number): Promise<void> {
    const hosted = this.streams.get(id);
    if (hosted === undefined || hostsOf(hosted.definition).length === 1 || this.#checking.has(id)) return;
    this.#checking.add(id);
    try {
      // A replica that is replaced half way through keeps files that have not been read.
      for (let checked; checked !== hosted.slot.current;) {
        checked = hosted.slot.current;
        await this.#checkFiles(hosted);
      }
    } finally {
      this.#checking.delete(id);
    }
  }

  async #checkFiles({ slot, definition }: HostedStream): Promise<void> {
    const { context } = this.core.store;
    const replica = slot.current;
    const { group } = replica;
    for (const file of filesNamedBy(definition.id, group.store.records)) {
      if (group.stopped || !group.sound) return;
      const bytes = await readPart(context, file, 0, file.length).catch((error: unknown) => {
        if (!(error instanceof FileAccessError)) throw error;
        watchFile(context, error);
      });
      const isDamaged = bytes !== undefined && wholeFrames(file, bytes) === undefined;
      // A file that has gone out of use since the pass began may rightly have been removed.
      if (isDamaged && !group.stopped && group.store.files?.markDamaged(file.name) === true) {
        return replica.awaitRepair(join(context.layout.streams, file.name));
      }
      if (!(await this.core.sleep(file.length / BYTES_PER_MS))) return;
    }
  }
}
