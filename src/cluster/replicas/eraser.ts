// Rids this node's files of erased messages. For each stream that has some: its segments are rewritten without them
// by a checkpoint, the journal is released and wiped, and only then is the work recorded as done. After a crash
// it is all done again.
import { isShortage } from "../../storage/errors.js";
import { JournalWiper } from "../../storage/journal/wiping.js";
import type { StreamReplica } from "../../stream/replica.js";
import { forEachLimited } from "../../support/serial.js";
import type { NodeCore } from "../core.js";

const RETRY_MS = 250;
const POLL_MS = 5;
const CONCURRENT_REWRITES = 2;

export class Eraser {
  readonly #due = new Set<number>();
  readonly #wiper: JournalWiper;
  #running = false;

  constructor(
    private readonly core: NodeCore,
    private readonly replicaOf: (id: number) => StreamReplica | undefined,
  ) {
    this.#wiper = new JournalWiper(core.store.context, core.store.journal);
  }

  /** The replica has started, or has applied an erasure. */
  note(id: number): void {
    if (!this.#isOwed(id)) return;
    this.#due.add(id);
    if (!this.#running) this.core.spawn(this.#run());
  }

  /** Whether, in that time, this node's files are rid of the stream's first `count` erased messages. */
  async whenErased(id: number, count: number, timeoutMs: number): Promise<boolean> {
    const deadlineMs = this.core.clock.monotonicMs() + timeoutMs;
    while ((this.replicaOf(id)?.group.store.erasedCount ?? count) < count) {
      if (this.core.clock.monotonicMs() >= deadlineMs || !(await this.core.sleep(POLL_MS))) return false;
    }
    return true;
  }

  #isOwed(id: number): boolean {
    const replica = this.replicaOf(id);
    return replica !== undefined && replica.erasureCount > replica.group.store.erasedCount;
  }

  async #run(): Promise<void> {
    const { core } = this;
    this.#running = true;
    // Begun apart from whatever called, which may be a group in the middle of a step.
    for (let pauseMs = 0; this.#due.size > 0 && (await core.sleep(pauseMs));) {
      try {
        pauseMs = (await this.#pass()) ? 0 : RETRY_MS;
      } catch (error) {
        if (!isShortage(error)) throw error;
        await core.store.context.room.noteShortage(error);
        pauseMs = RETRY_MS;
      }
      for (const id of this.#due) if (!this.#isOwed(id)) this.#due.delete(id);
    }
    this.#running = false;
  }

  /** All the streams share one wiping of the journal. False if it got nowhere. */
  async #pass(): Promise<boolean> {
    const { checkpointer, store } = this.core;
    const rewritten = new Map<StreamReplica, number>();
    await forEachLimited(this.#due, CONCURRENT_REWRITES, async (id) => {
      const replica = this.replicaOf(id);
      if (replica === undefined || replica.group.stopped) return;
      const count = await replica.expunge();
      if (count > replica.group.store.erasedCount) rewritten.set(replica, count);
    });
    if (rewritten.size === 0 || !(await this.#wiper.wipe(() => checkpointer.releaseJournal()))) return false;
    await store.context.platform.disk.syncFolder(store.context.layout.streams);
    // One that was replaced meanwhile may have been given files that still hold them.
    const standing = [...rewritten].filter(([{ group }]) => !group.stopped);
    await Promise.all(standing.map(([{ group }, count]) => group.store.saveErasedCount(count)));
    return true;
  }
}
