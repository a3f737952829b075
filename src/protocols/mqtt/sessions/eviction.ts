// A session is whole or gone. No message is dropped from a queue to free space: when space runs short, the sessions
// that have been absent longest are ended, and their devices return to "no session present". If that
// is not enough, so are those of connected devices that have stopped acknowledging.
import type { ClusterNode } from "../../../node/node.js";
import type { Logger } from "../../../platform/logger.js";
import type { TaskScope } from "../../../platform/task-scope.js";
import type { Accounts } from "../../../routing/account.js";
import { describeBug } from "../../../support/errors.js";
import { SessionCall } from "./calls.js";
import type { SessionGroups } from "./kind.js";
import type { Evict } from "./machine/commands.js";
import {
  MemoryCost,
  MemoryShare,
  type MessageRef,
  type Session,
  byClientId,
  entryMemoryBytes,
} from "./machine/rows.js";
import { type SessionsReplica, mqttMemoryBytes, mqttMemoryBytesMax } from "./replica.js";

/** Space is short once less than one part in this many is spare, and evictions then bring it back to two. */
const SPARE_PARTS = 32;
/** Queues leave the last part in this many of the store and the disk to streams. */
const RESERVE_PARTS = 64;
/** What an account whose `max_file` is 0 may have queued, since its sessions have no other place. */
const MEMORY_ACCOUNT_BYTES = 64 * 1024 * 1024;
/**
 * Sessions are evicted for memory only when queues take this part of all that MQTT could have, or this many bytes.
 * Neither moves with streams or retained messages, which must not cost a session its acknowledged messages.
 */
const QUEUE_MEMORY_SHARE = 3 / 4;
const QUEUE_MEMORY_BYTES_MAX = 1024 * 1024 * 1024;
/** After a search that finds too little to evict, the next waits for this many times as long as it took. */
const SEARCH_REST_FACTOR = 20;
const RETRY_MS = 1000;
const FAULT_REST_MS = 60_000;
const RELEASE_POLL_MS = 20;
const STALL_TICK_MS = 1000;
/** Ticks are counted and no clock is read, so that a pause of this node's own is not held against a device. */
const STALL_TICKS = 60;

const CAPACITY_NAMES = {
  disk: "the disk",
  store: "max_file_store",
  account: "the account's max_file",
  memory: "memory",
};

/** What is needed of one of this node's replicas, which its leader also has. */
type Holder = Pick<SessionsReplica, "account" | "group" | "state">;

/** One of the things that queues can run out of, as it stands. */
interface Capacity {
  readonly kind: keyof typeof CAPACITY_NAMES;
  /** Those whose queues draw on it. */
  readonly replicas: readonly Holder[];
  readonly totalBytes: number;
  readonly spareBytes: number;
}

/** Publishes that are about to be admitted. */
interface Demand {
  readonly replica: Holder;
  readonly bytes: number;
}

interface Victim {
  readonly replica: Holder;
  readonly session: Session;
}

interface Plan {
  readonly capacity: Capacity;
  readonly victims: readonly Victim[];
}

/** Watches the space of this node, whichever node leads the sessions that take it. */
export class Eviction {
  readonly #node: ClusterNode;
  readonly #groups: SessionGroups;
  readonly #accounts: Accounts;
  readonly #tasks: TaskScope;
  readonly #logger: Logger;
  #underWay: Promise<void> | undefined;
  #isReviewDue = false;
  /** Until when no search is made: for the sake of a demand, and to keep space spare. */
  readonly #restUntilMs = { demand: 0, spare: 0 };
  /** The largest publish that the store has refused since the last review. */
  #refusedBytes = 0;
  /** For each connected device that was found to acknowledge nothing, its session's `finishedCount` then. */
  readonly #stalled = new WeakMap<Session, number>();
  #isWatchingStalls = false;

  constructor(
    node: ClusterNode,
    groups: SessionGroups,
    accounts: Accounts,
    tasks: TaskScope,
    logger: Logger,
  ) {
    this.#logger = logger;
    this.#node = node;
    this.#groups = groups;
    this.#accounts = accounts;
    this.#tasks = tasks;
    const { activity, refused } = node.storage.space;
    tasks.stopped.add(activity.add(() => this.#reviewSoon()));
    tasks.stopped.add(refused.add((bytes) => this.#reviewSoon(bytes)));
  }

  isShort(replica: Holder, bytes: number): boolean {
    return this.#capacities(replica).some((capacity) => shortfallOf(capacity, { replica, bytes }) > 0);
  }

  /** From format 2 the machine judges memory, since only it knows which publishes take more. */
  canStore(replica: Holder, bytes: number): boolean {
    const { context } = replica.group.store.store;
    const isMemoryFull = (): boolean =>
      mqttMemoryBytes(context.platform.budget) > mqttMemoryBytesMax(context) * MemoryShare.queues;
    if (replica.state.format < 2 && isMemoryFull()) return false;
    return this.#capacities(replica).every(
      (capacity) => capacity.kind === "memory" || shortfallOf(capacity, { replica, bytes }) <= 0,
    );
  }

  /** Undefined if no eviction would let that many bytes in. */
  freeSpaceFor(replica: Holder, bytes: number): Promise<void> | undefined {
    return this.#underWay ?? this.#begin({ replica, bytes });
  }

  /** Streams share the space, and their publishers cannot wait for an eviction, so some is kept spare. */
  #reviewSoon(refusedBytes = 0): void {
    if (this.#underWay !== undefined) return;
    this.#refusedBytes = this.#isReviewDue ? Math.max(this.#refusedBytes, refusedBytes) : refusedBytes;
    if (this.#isReviewDue || !this.#groups.replicas().some(({ state }) => state.queuedCount > 0)) return;
    this.#isReviewDue = true;
    this.#tasks.clock.defer(() => {
      this.#isReviewDue = false;
      try {
        if (this.#underWay === undefined) void this.#begin(undefined);
      } catch (error) {
        // A search reads every account's sessions and changes none, so no group is quarantined for it.
        this.#restUntilMs.spare = this.#tasks.clock.monotonicMs() + FAULT_REST_MS;
        this.#logger.error(`A search for MQTT sessions to evict failed: ${describeBug(error)}`);
      }
    });
  }

  #begin(demand: Demand | undefined): Promise<void> | undefined {
    const plan = this.#plan(demand);
    if (plan === undefined) return undefined;
    const { group } = demand?.replica ?? plan.victims[0]?.replica ?? plan.capacity.replicas[0]!;
    return (this.#underWay = this.#carryOut(plan, demand)
      .catch((error: unknown) => (this.#tasks.stopping ? undefined : group.quarantine(error)))
      .finally(() => (this.#underWay = undefined)));
  }

  async #carryOut(first: Plan, demand: Demand | undefined): Promise<void> {
    let plan: Plan | undefined = first;
    if (plan.capacity.kind === "disk") {
      // The measure may be old, and files may hold what is consumed already.
      await this.#reclaimDisk(plan.capacity);
      plan = this.#plan(demand);
    }
    if (plan === undefined) return;
    const { capacity, victims } = plan;
    const applied = await Promise.all(
      capacity.replicas.flatMap((replica) => this.#evict(replica, victims, capacity)),
    );
    if (!applied.every(Boolean))
      this.#restUntilMs.demand = this.#restUntilMs.spare = this.#tasks.clock.monotonicMs() + RETRY_MS;
    while (this.#isReleasing(capacity) && (await this.#tasks.sleep(RELEASE_POLL_MS)));
    if (capacity.kind === "disk") await this.#reclaimDisk(capacity);
  }

  #evict(replica: Holder, victims: readonly Victim[], { kind }: Capacity): Promise<unknown>[] {
    const group = replica.group.id;
    const { evictionsPerEntry } = replica.state.tuning;
    const sessions = victims
      .filter((victim) => victim.replica.group === replica.group)
      .map(({ session }) => session);
    return Array.from({ length: Math.ceil(sessions.length / evictionsPerEntry) }, async (_, at) => {
      const part = sessions.slice(at * evictionsPerEntry, (at + 1) * evictionsPerEntry);
      const absent = part.filter(({ presence }) => presence === undefined);
      const command: Evict = {
        kind: "evict",
        clientIds: absent.map(({ clientId }) => clientId),
        leftByMs: absent.at(-1)?.leftAtMs ?? 0,
        stalled: part
          .filter(({ presence }) => presence !== undefined)
          .map(({ clientId, finishedCount }) => [clientId, finishedCount]),
        shortage: CAPACITY_NAMES[kind],
      };
      return this.#node.rpc.callLeader(group, SessionCall.evict, { group, command });
    });
  }

  async #reclaimDisk({ replicas }: Capacity): Promise<void> {
    for (const { group } of replicas) {
      group.squeeze();
      if (group.hasGarbage && !this.#tasks.stopping) await group.tryCheckpoint();
    }
    await this.#node.storage.space.measured();
  }

  #plan(demand: Demand | undefined): Plan | undefined {
    const { clock } = this.#tasks;
    const [purpose, beganMs] = [demand === undefined ? "spare" : "demand", clock.monotonicMs()] as const;
    if (this.#tasks.stopping || beganMs < this.#restUntilMs[purpose]) return undefined;
    for (const capacity of this.#capacities(demand?.replica)) {
      const wantedBytes =
        demand === undefined ? wantedSpareOf(capacity, this.#refusedBytes) : shortfallOf(capacity, demand);
      if (wantedBytes <= 0) continue;
      if (this.#isReleasing(capacity)) return { capacity, victims: [] };
      const able = capacity.replicas.filter((each) => this.#isAble(each));
      const victims = this.#findVictims(able, capacity.kind === "memory", wantedBytes);
      if (victims !== undefined) return { capacity, victims };
      const nowMs = clock.monotonicMs();
      this.#restUntilMs[purpose] = nowMs + (nowMs - beganMs) * SEARCH_REST_FACTOR;
      // The publishes will be refused whatever is done about the rest.
      if (demand !== undefined) break;
    }
    return undefined;
  }

  #findVictims(replicas: readonly Holder[], isMemory: boolean, wantedBytes: number): Victim[] | undefined {
    const heldBytes = replicas.reduce(
      (sum, { state }) => sum + (isMemory ? state.queueMemoryBytes : state.index.contentBytes),
      0,
    );
    if (heldBytes < wantedBytes) return undefined;
    const holding = replicas
      .flatMap((replica) => Array.from(replica.state.sessions.values(), (session) => ({ replica, session })))
      .filter(({ session }) => session.queue.length + session.flightBytes > 0);
    const absent = holding
      .filter(({ session }) => session.presence === undefined)
      .sort((a, b) => a.session.leftAtMs - b.session.leftAtMs || byClientId(a.session, b.session));
    const victims = chooseVictims(absent, isMemory, wantedBytes);
    if (victims !== undefined) return victims;
    if (!this.#isWatchingStalls) {
      const suspects = holding.filter(({ session }) => session.flights.size > 0 && !this.#isStalled(session));
      this.#watchForStalls(new Map(suspects.map((each) => [each, each.session.finishedCount])), STALL_TICKS);
    }
    const stalled = holding
      .filter(({ session }) => this.#isStalled(session))
      .sort((a, b) => b.session.queued.bytes - a.session.queued.bytes || byClientId(a.session, b.session));
    return stalled.length === 0 ? undefined : chooseVictims([...stalled, ...absent], isMemory, wantedBytes);
  }

  #isStalled(session: Session): boolean {
    return session.isReachable && this.#stalled.get(session) === session.finishedCount;
  }

  /** Devices are watched only while space is short. Each suspect comes with its `finishedCount` as the watch began. */
  #watchForStalls(suspects: Map<Victim, number>, ticksLeft: number): void {
    for (const [suspect, finishedCount] of suspects) {
      const { replica, session } = suspect;
      // No acknowledgement can be applied without a leader, or from a node that is out of touch.
      if (!this.#isAble(replica) || !session.isReachable || session.finishedCount !== finishedCount)
        suspects.delete(suspect);
      else if (ticksLeft === 0) this.#stalled.set(session, finishedCount);
    }
    this.#isWatchingStalls = suspects.size > 0 && ticksLeft > 0;
    if (this.#isWatchingStalls)
      this.#tasks.after(STALL_TICK_MS, () => this.#watchForStalls(suspects, ticksLeft - 1));
    else if (suspects.size > 0) this.#reviewSoon();
  }

  /** Those of the node, and that of the replica's account or of every account. */
  #capacities(replica: Holder | undefined): Capacity[] {
    const replicas = this.#groups.replicas();
    if (replicas[0] === undefined) return [];
    const { space, tuning, platform } = replicas[0].group.store.store.context;
    const { usage } = replicas[0].setup;
    const mqttBytesMax = Math.min(tuning.mqttMemoryBytes, platform.budget.objectBytesMax);
    const memoryBytes = Math.min(QUEUE_MEMORY_BYTES_MAX, mqttBytesMax * QUEUE_MEMORY_SHARE);
    const queueBytes = replicas.reduce((sum, { state }) => sum + state.queueMemoryBytes, 0);
    // A disk that has been full takes publishes again only with some of its margin to spare.
    const diskBytes = space.spareBytes - (space.full ? tuning.marginBytes / 2 : 0);
    return [
      ...(replica === undefined ? replicas : [replica]).map((each) => this.#account(each)),
      { kind: "store", replicas, totalBytes: usage.bytesMax, spareBytes: usage.bytesMax - usage.bytes },
      { kind: "disk", replicas, totalBytes: usage.bytes + diskBytes, spareBytes: diskBytes },
      { kind: "memory", replicas, totalBytes: memoryBytes, spareBytes: memoryBytes - queueBytes },
    ];
  }

  /** Retained messages have limits of their own, and the account's streams are counted apart. */
  #account(replica: Holder): Capacity {
    const { state, group, account } = replica;
    const bytesMax = this.#accounts.get(account).settings.jetstream?.bytesMax.file ?? Infinity;
    const replicaCount = this.#groups.definitionOf(group.id)?.placement.replicas.length ?? 1;
    const totalBytes = bytesMax === 0 ? MEMORY_ACCOUNT_BYTES : bytesMax / replicaCount;
    const spareBytes = totalBytes - Math.max(0, state.index.contentBytes - state.retained.bytes);
    return { kind: "account", replicas: [replica], totalBytes, spareBytes };
  }

  /** Whether its log is being applied, by rules that know evictions. */
  #isAble({ state, group }: Holder): boolean {
    return state.format >= 2 && group.sound && !group.stopped && this.#groups.hasLeader(group.id);
  }

  /** Sessions that have ended give their space back over several log entries, and no more may end for want of it. */
  #isReleasing({ replicas }: Capacity): boolean {
    return replicas.some((replica) => replica.state.endedQueues.length > 0 && this.#isAble(replica));
  }
}

function shortfallOf(capacity: Capacity, { replica, bytes }: Demand): number {
  const { kind, spareBytes } = capacity;
  if (kind === "memory") return -spareBytes;
  const { pendingBytes } = replica.group;
  // `FreeSpace` has counted the messages that are pending.
  const ownBytes = costOf(capacity, bytes) + (kind === "disk" ? 0 : pendingBytes);
  // Until they are applied, any of them may turn out to be for an outbox.
  const mayBeCopied = isSharedWithStreams(capacity) && replica.state.outboxes.size > 0;
  return ownBytes + (mayBeCopied ? bytes + pendingBytes : 0) + reserveOf(capacity) - spareBytes;
}

/** A message is written to the disk twice. */
function costOf({ kind }: Capacity, bytes: number): number {
  return kind === "disk" ? 2 * bytes : bytes;
}

function isSharedWithStreams({ kind }: Capacity): boolean {
  return kind === "store" || kind === "disk";
}

/** What devices may not take. An outbox gives up a message only once its stream has found space for a copy. */
function reserveOf(capacity: Capacity): number {
  if (!isSharedWithStreams(capacity)) return 0;
  let [queuedBytes, outboxBytes] = [0, 0];
  for (const { state } of capacity.replicas) {
    queuedBytes += state.index.contentBytes - state.retained.bytes;
    for (const { bytes } of state.outboxes.values()) outboxBytes += bytes;
  }
  return Math.max(0, Math.min(queuedBytes, capacity.totalBytes / RESERVE_PARTS)) + outboxBytes;
}

/** It is never less than one part, so small queues are not ended for a store that something else is filling. */
function wantedSpareOf(capacity: Capacity, refusedBytes: number): number {
  const { totalBytes, spareBytes } = capacity;
  const partBytes = Math.max(0, totalBytes) / SPARE_PARTS;
  const neededBytes = Math.max(partBytes, isSharedWithStreams(capacity) ? costOf(capacity, refusedBytes) : 0);
  return spareBytes < neededBytes ? neededBytes + partBytes - spareBytes : 0;
}

/** The fewest, in their order, whose end gives that many bytes back. Undefined if all together would not. */
function chooseVictims(
  candidates: readonly Victim[],
  isMemory: boolean,
  wantedBytes: number,
): Victim[] | undefined {
  // A message is stored once, so its space comes back only with the last of its holders.
  const released = new Map<MessageRef, number>();
  const isFreed = (message: MessageRef): boolean =>
    (isMemory || !message.isRetained) && (message.holders === 1 || released.get(message) === message.holders);
  let freedBytes = 0;
  for (const [at, { session }] of candidates.entries()) {
    for (const message of messagesOf(session)) {
      if (message.holders > 1) released.set(message, (released.get(message) ?? 0) + 1);
      const memoryBytes = message.isRetained ? MemoryCost.heldRetained : MemoryCost.message;
      if (isFreed(message)) freedBytes += isMemory ? memoryBytes : message.bytes;
    }
    if (isMemory) {
      freedBytes += session.flights.size * MemoryCost.flight;
      for (const entry of session.queue) freedBytes += entryMemoryBytes(entry);
    }
    if (freedBytes < wantedBytes) continue;
    const helps = (victim: Victim): boolean => {
      for (const message of messagesOf(victim.session)) if (isMemory || isFreed(message)) return true;
      return false;
    };
    return candidates.slice(0, at + 1).filter(helps);
  }
  return undefined;
}

function* messagesOf({ flights, queue }: Session): Generator<MessageRef> {
  for (const { entry } of flights.values()) if (entry !== undefined) yield entry.message;
  for (const { message } of queue) yield message;
}
