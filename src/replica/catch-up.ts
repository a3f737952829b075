// A replica that is far behind, or damaged, takes another's checkpoint and fetches the files that it lacks.
//
// Under live writes the leader's log may have moved past that checkpoint by the time it is installed. The leader then
// offers another, which costs only the segments written meanwhile. So each round is shorter than the last, until the
// leader can hold its log for the length of one. What an interrupted round has fetched is kept for the next.
import { basename } from "node:path";
import type { Mesh } from "../mesh/mesh.js";
import { isMissing } from "../platform/disk.js";
import { membersOf } from "../raft/membership.js";
import { filesNamedBy, planCatchUp, withDamage } from "../store/checkpoint-files.js";
import { isTransient } from "../store/errors.js";
import { byteLengthOf } from "../store/frames.js";
import { groupOfFile, removeLeftovers } from "../store/group-files.js";
import { ByteReader } from "../support/bytes.js";
import { Limiter } from "../support/limiter.js";
import { baseOf } from "./group-store.js";
import type { AnyGroup } from "./group.js";
import { isSameSet } from "./membership-steps.js";
import type { Hosted, Slot, SlotHost } from "./slot.js";
import { Transfer, Transfers } from "./transfer.js";

/** A leader asks a follower to fetch its checkpoint. The answer is 1 once it has. */
export const OFFER = "checkpoint.offer";

const RETRY_MS = 250;
/** Each attempt costs the source a checkpoint. */
const FULL_RETRY_MS = 2000;
/** A disk that cannot read back what it was just given is offered more ever less often, up to this. */
const REFETCH_MS_MAX = 60_000;
/** How long fetched files wait for a new link or a new leader. */
const STAGED_MS_MAX = 30_000;

/** Files that have been fetched whole, and that no checkpoint here names yet. A start removes them. */
interface Staged {
  /** The replica that they were fetched for, and where it stood. Whatever replaces it removes them. */
  group: AnyGroup | undefined;
  appliedIndex: number;
  /** Of the checkpoint that they were fetched for. */
  index: number;
  readonly records: Map<string, Buffer>;
}

export class CatchUp {
  readonly #host: SlotHost;
  readonly #transfers: Transfers;
  readonly #onRepaired: (group: number) => void;
  readonly #limiter: Limiter;
  readonly #fetching = new Map<number, Promise<boolean>>();
  /** By group, between one attempt and the next. */
  readonly #staged = new Map<number, Staged>();
  readonly #repairing = new Set<number>();

  /** No more than `outstandingBytesMax` are asked for and not yet written. */
  constructor(host: SlotHost, mesh: Mesh, outstandingBytesMax: number, onRepaired: (group: number) => void) {
    this.#host = host;
    this.#limiter = new Limiter(host.store.context.tuning.concurrentFetches);
    this.#transfers = new Transfers(host, mesh, outstandingBytesMax);
    this.#onRepaired = onRepaired;
    mesh.serve(OFFER, async (from, request) =>
      Buffer.of(Number(await this.#fetchOnce(new ByteReader(request).count(), from.name))),
    );
    host.store.context.faults.lasting.add((path) => this.#onUnreadable(path));
  }

  /** Asks each of the group's other replicas in turn until this one is sound. A sole voter asks each only once. */
  repair(id: number): void {
    if (!this.#repairing.has(id)) this.#host.spawn(this.#repair(id));
  }

  /** The file is not taken for damaged. If every replica's volume is failing at once, the first to return must serve. */
  #onUnreadable(path: string): void {
    const { self, slots, store } = this.#host;
    const name = basename(path);
    const group = slots.get(groupOfFile(name) ?? 0)?.current.group;
    const voters = group?.consensus?.raft.membership.voters ?? [];
    if (group === undefined || group.stopped || voters.every((node) => node === self)) return;
    if (group.unreadablePaths.has(path) || group.store.files?.names().includes(name) !== true) return;
    store.context.logger.warn(
      `${path} still cannot be read. Its replica serves nothing until it can, or is repaired from another`,
    );
    group.noteUnreadable(path);
    this.repair(group.id);
  }

  async #repair(id: number): Promise<void> {
    const host = this.#host;
    const groupNow = (): Hosted["group"] | undefined => host.slots.get(id)?.current.group;
    const { faults, logger, meters, space } = host.store.context;
    const ownNames = new Set(
      filesNamedBy(id, host.store.checkpoints.fileRecords(id)).map(({ name }) => name),
    );
    let [refetchMs, fetchAtMs] = [RETRY_MS, 0];
    this.#repairing.add(id);
    for (let turn = 0, group = groupNow(); group?.sound === false; turn++, group = groupNow()) {
      if (group.quarantineCause !== undefined) break;
      const raft = group.consensus?.raft;
      const members = raft === undefined ? [] : membersOf(raft.membership);
      const sources = members.filter((node) => host.peers.isUp(node));
      const source = sources[turn % sources.length];
      const isOnlyCopy = raft?.repairing === false && isSameSet(raft.membership.voters, [host.self]);
      const unreadable = [...group.unreadablePaths];
      if (unreadable.length > 0 && !unreadable.some((path) => faults.has(path))) {
        if (group.loaded) group.resume();
        else await host.slots.get(id)?.install(await group.store.readCheckpoint());
      } else if (isOnlyCopy && unreadable.length === 0 && turn >= sources.length && !space.full) {
        await host.slots.get(id)?.salvage();
      } else if (
        source !== undefined &&
        host.clock.monotonicMs() >= fetchAtMs &&
        (await this.#fetchOnce(id, source))
      ) {
        if (groupNow()?.sound === true) {
          meters.repairs++;
          logger.info(`The damaged replica of group ${id} has been repaired from ${source}`);
        } else if ([...(groupNow()?.unreadablePaths ?? [])].some((path) => !ownNames.has(basename(path)))) {
          refetchMs = Math.min(2 * refetchMs, REFETCH_MS_MAX);
          fetchAtMs = host.clock.monotonicMs() + refetchMs;
        }
        continue;
      }
      if (!(await host.sleep(RETRY_MS))) break;
    }
    this.#repairing.delete(id);
    this.#onRepaired(id);
  }

  #fetchOnce(id: number, source: string): Promise<boolean> {
    let fetching = this.#fetching.get(id);
    if (fetching === undefined) {
      fetching = this.#fetchInTurn(id, source).finally(() => this.#fetching.delete(id));
      this.#fetching.set(id, fetching);
      this.#host.spawn(fetching);
    }
    return fetching;
  }

  async #fetchInTurn(id: number, source: string): Promise<boolean> {
    const staged: Staged = {
      group: undefined,
      appliedIndex: 0,
      index: 0,
      records: new Map(),
      ...this.#staged.get(id),
    };
    this.#staged.delete(id);
    const installed = await this.#limiter.run(() => this.#fetch(id, source, staged));
    if (!installed && staged.records.size > 0) this.#host.spawn(this.#keep(id, staged));
    return installed;
  }

  /**
   * Keeps the files for the next attempt, from any source. They go as soon as the replica moves on without them,
   * since they may hold a message that it has yet to erase.
   */
  async #keep(id: number, staged: Staged): Promise<void> {
    const { space } = this.#host.store.context;
    const { group, appliedIndex } = staged;
    this.#staged.set(id, staged);
    for (let keptMs = 0; keptMs < STAGED_MS_MAX; keptMs += RETRY_MS) {
      if (group?.stopped !== false || group.appliedIndex !== appliedIndex || space.full) break;
      const isRunning = await this.#host.sleep(RETRY_MS);
      if (this.#staged.get(id) !== staged) return;
      if (!isRunning) break;
    }
    this.#staged.delete(id);
    await this.#discard(id, staged, () => true);
  }

  async #discard(id: number, { records }: Staged, isUnwanted: (key: string) => boolean): Promise<void> {
    const files = filesNamedBy(id, records).filter(({ key }) => isUnwanted(key));
    for (const { key } of files) records.delete(key);
    await removeLeftovers(
      this.#host.store.context,
      files.map(({ name }) => name),
      () => true,
    );
  }

  async #fetch(id: number, source: string, staged: Staged): Promise<boolean> {
    const slot = this.#host.slots.get(id);
    if (slot === undefined || this.#host.stopping) return false;
    const { group } = slot.current;
    // A damaged replica applies nothing more, and can patch its own checkpoint from an earlier one.
    const takesAny = !group.sound && (await group.tryCheckpoint());
    // One whose file will not even open can save no checkpoint, and needs one as late as its state.
    if (!group.sound && !takesAny && group.unreadablePaths.size === 0) return false;
    const transfer = new Transfer(this.#transfers, source, group);
    try {
      return (
        (await transfer.open(takesAny ? 0 : group.appliedIndex)) && (await this.#copy(slot, transfer, staged))
      );
    } finally {
      transfer.close();
    }
  }

  async #copy(slot: Slot<Hosted>, transfer: Transfer, staged: Staged): Promise<boolean> {
    const { group, fileRecords: theirs } = transfer;
    const { id, store, sound } = group;
    const { context } = this.#host.store;
    const [ownIndex, theirIndex] = [store.base?.index ?? 0, baseOf(theirs)?.index ?? -1];
    const later = ownIndex > theirIndex ? "own" : "theirs";
    if (group.stopped || store.files === undefined || (sound && later === "own")) return false;
    const unreadable = [...group.unreadablePaths].map((path) => basename(path));
    const lacksIds =
      store.files.damagedNames("ids").length > 0 || unreadable.some((name) => name.endsWith(".ids"));
    // Ids are whole only in a checkpoint as late as one's own.
    if (later === "own" && lacksIds) return false;
    const index = Math.max(ownIndex, theirIndex);
    // A file of a later checkpoint may lack messages that are still live in this one.
    const reusable = staged.group === group && staged.index <= index ? staged.records : undefined;
    const own = later === "own" ? await store.readCheckpoint() : store.fileRecords;
    const plan = planCatchUp(id, withDamage(id, own, unreadable), theirs, later, reusable);
    if (plan === undefined) return false;
    const { records, fetch } = plan;
    // A full disk still takes a small checkpoint, which may hold the purge that frees it.
    if (context.space.full && 2 * byteLengthOf(fetch) > context.space.freeBytes) {
      await this.#host.sleep(FULL_RETRY_MS);
      return false;
    }
    const unpin = store.files.pin();
    try {
      await this.#discard(id, staged, (key) => !records.has(key));
      [staged.group, staged.appliedIndex, staged.index] = [group, group.appliedIndex, index];
      const onFetched = (key: string, record: Buffer): void => {
        staged.records.set(key, record);
        records.set(key, record);
      };
      const isFetched = await transfer
        .fetch(fetch, onFetched, later === "theirs" ? records : undefined)
        .catch((error: unknown) => {
          // Whatever has taken the replica's place meanwhile has removed the files that were being fetched for it.
          if (group.stopped && (isMissing(error) || isTransient(error))) return false;
          throw error;
        });
      // The pin is never released after an install, since the old replica's files are now the new one's.
      if (isFetched && !group.stopped && (await slot.install(records))) return true;
    } catch (error) {
      if (!isTransient(error) || store.closed) throw error;
      await context.space.noteFailure(error);
    }
    unpin();
    return false;
  }
}
