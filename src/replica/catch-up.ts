import { basename } from "node:path";
import { baseOf } from "./group-store.js";
import { isSameSet } from "./membership-steps.js";
import { membersOf } from "../raft/membership.js";
import {
  type NamedFile,
  adoptFile,
  filesNamedBy,
  planCatchUp,
  wholeFrames,
  withDamage,
} from "../store/checkpoint-files.js";
import { isTransient } from "../store/errors.js";
import { groupOfFile, removeLeftovers } from "../store/group-files.js";
import { ByteReader, ByteWriter } from "../support/bytes.js";
import { Limiter } from "../support/limiter.js";
import type { Mesh } from "../mesh/mesh.js";
import type { Hosted, Slot, SlotHost } from "./slot.js";
import { CLOSE, OPEN, READ, decodeRecords } from "./checkpoint-source.js";

/** A leader asks a follower to fetch its checkpoint. The answer is 1 once it has. */
export const OFFER = "checkpoint.offer";

const CONCURRENT_FETCHES = 8;
const CHUNK_BYTES_MIN = 4096;
const CHUNK_BYTES_MAX = 512 * 1024;
const CALL_TIMEOUT_MS = 60_000;
const RETRY_MS = 250;
/** Each attempt costs the source a checkpoint. */
const FULL_RETRY_MS = 2000;
/** A disk that cannot read back what it was just given is offered more ever less often, up to this. */
const REFETCH_MS_MAX = 60_000;

/** Replaces a replica that is far behind, or damaged, with another's checkpoint and the files that it lacks. */
export class CatchUp {
  readonly #limiter = new Limiter(CONCURRENT_FETCHES);
  readonly #fetching = new Map<number, Promise<boolean>>();
  readonly #repairing = new Set<number>();
  readonly #chunkBytes: number;

  /** No more than `outstandingBytesMax` are asked for and not yet received. */
  constructor(
    private readonly host: SlotHost,
    private readonly mesh: Mesh,
    outstandingBytesMax: number,
    private readonly onRepaired: (group: number) => void,
  ) {
    const share = Math.floor(outstandingBytesMax / CONCURRENT_FETCHES);
    this.#chunkBytes = Math.max(CHUNK_BYTES_MIN, Math.min(CHUNK_BYTES_MAX, share));
    mesh.serve(OFFER, async (from, request) =>
      Buffer.of(Number(await this.#fetchOnce(new ByteReader(request).count(), from.name))),
    );
    host.store.context.faults.lasting.add((path) => this.#onUnreadable(path));
  }

  /** Asks each of the group's other replicas in turn until this one is sound. A sole voter asks each only once. */
  repair(id: number): void {
    if (!this.#repairing.has(id)) this.host.spawn(this.#repair(id));
  }

  /** The file is not taken for damaged. If every replica's volume is failing at once, the first to return must serve. */
  #onUnreadable(path: string): void {
    const { self, slots, store } = this.host;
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
    const { host } = this;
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
    this.onRepaired(id);
  }

  #fetchOnce(id: number, source: string): Promise<boolean> {
    let fetching = this.#fetching.get(id);
    if (fetching === undefined) {
      fetching = this.#limiter.run(() => this.#fetch(id, source)).finally(() => this.#fetching.delete(id));
      this.#fetching.set(id, fetching);
      this.host.spawn(fetching);
    }
    return fetching;
  }

  async #fetch(id: number, source: string): Promise<boolean> {
    const slot = this.host.slots.get(id);
    if (slot === undefined || this.host.stopping) return false;
    const { group } = slot.current;
    // A damaged replica applies nothing more, and can patch its own checkpoint from an earlier one.
    const takesAny = !group.sound && (await group.tryCheckpoint());
    // One whose file will not even open can save no checkpoint, and needs one as late as its state.
    if (!group.sound && !takesAny && group.unreadablePaths.size === 0) return false;
    const answer = await this.#call(source, OPEN, request(id).count(takesAny ? 0 : group.appliedIndex));
    const transfer = { source, id, foundDamage: false };
    try {
      return (
        answer !== undefined && answer.length > 0 && (await this.#copy(slot, decodeRecords(answer), transfer))
      );
    } finally {
      void this.#call(source, CLOSE, request(id).byte(Number(transfer.foundDamage)));
    }
  }

  async #copy(slot: Slot<Hosted>, theirs: ReadonlyMap<string, Buffer>, transfer: Transfer): Promise<boolean> {
    const { id, store, stopped, sound, unreadablePaths } = slot.current.group;
    const { context } = this.host.store;
    const later = (store.base?.index ?? 0) > (baseOf(theirs)?.index ?? -1) ? "own" : "theirs";
    if (stopped || store.files === undefined || (sound && later === "own")) return false;
    const unreadable = [...unreadablePaths].map((path) => basename(path));
    const own = later === "own" ? await store.readCheckpoint() : store.fileRecords;
    const plan = planCatchUp(id, withDamage(id, own, unreadable), theirs, later);
    const lacksIds =
      store.files.damagedNames("ids").length > 0 || unreadable.some((name) => name.endsWith(".ids"));
    // Ids are whole only in a checkpoint as late as one's own.
    if (plan === undefined || (later === "own" && lacksIds)) return false;
    const { records, fetch } = plan;
    // A full disk still takes a small checkpoint, which may hold the purge that frees it.
    if (
      context.space.full &&
      2 * fetch.reduce((sum, { length }) => sum + length, 0) > context.space.freeBytes
    ) {
      await this.host.sleep(FULL_RETRY_MS);
      return false;
    }
    const unpin = store.files.pin();
    const adopted = new Map<string, Buffer>();
    try {
      for (const file of fetch) {
        const bodies = await this.#download(file, transfer);
        if (bodies === undefined) break;
        adopted.set(await adoptFile(context, id, file.kind, bodies), file.record);
      }
      if (adopted.size > 0) await context.platform.disk.syncFolder(context.layout.streams);
      // The pin is never released after an install, since the old replica's files are now the new one's.
      if (adopted.size === fetch.length && (await slot.install(new Map([...records, ...adopted]))))
        return true;
    } catch (error) {
      if (!isTransient(error) || store.closed) throw error;
      await context.space.noteFailure(error);
    }
    unpin();
    await removeLeftovers(
      context,
      filesNamedBy(id, adopted).map((file) => file.name),
      () => true,
    );
    return false;
  }

  /** Every byte is checked before any is kept, so damage never spreads. */
  async #download(file: NamedFile, transfer: Transfer): Promise<Buffer[] | undefined> {
    const chunks: Buffer[] = [];
    for (let position = 0; position < file.length; position += this.#chunkBytes) {
      const length = Math.min(this.#chunkBytes, file.length - position);
      const chunk = await this.#call(
        transfer.source,
        READ,
        request(transfer.id).text(file.key).count(position).count(length),
      );
      if (chunk === undefined) return undefined;
      chunks.push(chunk);
      if (chunk.length < length) break;
    }
    const bodies = wholeFrames(file, Buffer.concat(chunks));
    transfer.foundDamage = bodies === undefined;
    return bodies;
  }

  #call(source: string, method: string, writer: ByteWriter): Promise<Buffer | undefined> {
    return this.host.within(Infinity, this.mesh.call(source, method, writer.view(), "bulk", CALL_TIMEOUT_MS));
  }
}

interface Transfer {
  readonly source: string;
  readonly id: number;
  foundDamage: boolean;
}

function request(group: number): ByteWriter {
  return new ByteWriter(64).count(group);
}
