// A session is whole or gone. No message is dropped from a queue to make room: when room runs short, the sessions
// that have been absent longest are ended, and their devices return to "no session present".
import type { Clock } from "../platform/clock.js";
import type { Accounts } from "../routing/account.js";
import type { SessionsReplica, SessionsReplicas } from "./replica.js";
import type { Command } from "./state/commands.js";
import { type Held, type Session, byClientId } from "./state/rows.js";
import { MESSAGE_MEMORY_BYTES, PARCEL_MEMORY_BYTES } from "./state/state.js";

/** Room is short once less than one part in this many is spare, and evictions then bring it back to two. */
const SPARE_PARTS = 32;
/** The machine refuses publishes once queues take all of their memory, and evictions must come before that. */
const MEMORY_SHARE = 0.875;
/** What an account whose `max_file` is 0 may have queued, since its sessions have no other place. */
const MEMORY_ACCOUNT_BYTES = 64 * 1024 * 1024;
const CLIENT_IDS_PER_COMMAND = 1000;
/** After a search that finds too little to evict, the next waits for this many times as long as it took. */
const SEARCH_REST_FACTOR = 20;
const RETRY_MS = 1000;

export type Evict = Extract<Command, { kind: "evict" }>;

export interface EvictionSetup {
  readonly clock: Clock;
  readonly accounts: Accounts;
  readonly replicas: SessionsReplicas;
  readonly replicaCountOf: (group: number) => number;
  readonly hasLeader: (group: number) => boolean;
  /** Gives whether the group's leader has applied it. */
  readonly evict: (group: number, command: Evict) => Promise<boolean>;
}

/** One of the things that queues can run out of, as it stands. */
interface Capacity {
  readonly kind: "disk" | "store" | "account" | "memory";
  readonly name: string;
  /** Those whose queues draw on it. */
  readonly replicas: readonly SessionsReplica[];
  readonly totalBytes: number;
  readonly spareBytes: number;
}

/** Publishes that are about to be admitted. */
interface Arrival {
  readonly replica: SessionsReplica;
  readonly bytes: number;
}

interface Victim {
  readonly replica: SessionsReplica;
  readonly session: Session;
}

interface Plan {
  readonly capacity: Capacity;
  readonly victims: readonly Victim[];
}

/** Watches the room of this node, whichever node leads the sessions that take it. */
export class Eviction {
  #underWay: Promise<void> | undefined;
  #isReviewDue = false;
  /** Until when no search is made: for the sake of an arrival, and to keep room spare. */
  readonly #restUntilMs = { arrival: 0, spare: 0 };
  #closed = false;

  constructor(private readonly setup: EvictionSetup) {
    setup.replicas.onWrite = () => this.#reviewSoon();
  }

  close(): void {
    this.#closed = true;
  }

  /** Whether the limits that the store does not itself apply leave room for this many bytes. */
  hasRoom(replica: SessionsReplica, bytes: number): boolean {
    const arrival = { replica, bytes };
    return [this.#account(replica), this.#memory()].every((capacity) => shortfallOf(capacity, arrival) <= 0);
  }

  isShort(replica: SessionsReplica, bytes: number): boolean {
    return this.#capacities(replica).some((capacity) => shortfallOf(capacity, { replica, bytes }) > 0);
  }

  /** Undefined if no eviction would let that many bytes in. */
  makeRoom(replica: SessionsReplica, bytes: number): Promise<void> | undefined {
    return this.#underWay ?? this.#begin({ replica, bytes });
  }

  /** Streams share the room, and their publishers cannot wait for an eviction, so some is kept spare. */
  #reviewSoon(): void {
    if (this.#isReviewDue || this.#underWay !== undefined) return;
    let isAnyQueued = false;
    for (const { state } of this.setup.replicas.open) isAnyQueued ||= state.queuedCount > 0;
    if (!isAnyQueued) return;
    this.#isReviewDue = true;
    this.setup.clock.defer(() => {
      this.#isReviewDue = false;
      if (this.#underWay === undefined) void this.#begin(undefined);
    });
  }

  #begin(arrival: Arrival | undefined): Promise<void> | undefined {
    const plan = this.#plan(arrival);
    if (plan === undefined) return undefined;
    const { halt } = plan.capacity.replicas[0]!.setup.store.store.context;
    return (this.#underWay = this.#carryOut(plan, arrival)
      .catch((error: unknown) => (this.#closed ? undefined : halt(error)))
      .finally(() => (this.#underWay = undefined)));
  }

  async #carryOut(first: Plan, arrival: Arrival | undefined): Promise<void> {
    let plan: Plan | undefined = first;
    if (plan.capacity.kind === "disk") {
      // The measure may be old, and files may hold what is consumed already.
      await this.#reclaimDisk(plan.capacity);
      plan = this.#plan(arrival);
    }
    if (plan === undefined) return;
    const { capacity, victims } = plan;
    const applied = await Promise.all(
      capacity.replicas.flatMap((replica) => this.#evict(replica, victims, capacity)),
    );
    if (applied.includes(false))
      this.#restUntilMs.arrival = this.#restUntilMs.spare = this.setup.clock.monotonicMs() + RETRY_MS;
    if (capacity.kind === "disk") await this.#reclaimDisk(capacity);
  }

  #evict(replica: SessionsReplica, victims: readonly Victim[], { name }: Capacity): Promise<boolean>[] {
    const sessions = victims.filter((victim) => victim.replica === replica).map(({ session }) => session);
    return Array.from({ length: Math.ceil(sessions.length / CLIENT_IDS_PER_COMMAND) }, (_, at) => {
      const part = sessions.slice(at * CLIENT_IDS_PER_COMMAND, (at + 1) * CLIENT_IDS_PER_COMMAND);
      const clientIds = part.map(({ clientId }) => clientId);
      const command = { kind: "evict", clientIds, leftByMs: part.at(-1)!.leftAtMs, shortage: name } as const;
      return this.setup.evict(replica.group.id, command);
    });
  }

  async #reclaimDisk({ replicas }: Capacity): Promise<void> {
    for (const replica of replicas)
      if (replica.hasGarbage && !this.#closed) await replica.group.tryCheckpoint();
    await replicas[0]!.setup.store.store.context.room.measured();
  }

  #plan(arrival: Arrival | undefined): Plan | undefined {
    const { clock, hasLeader } = this.setup;
    const [purpose, beganMs] = [arrival === undefined ? "spare" : "arrival", clock.monotonicMs()] as const;
    if (this.#closed || beganMs < this.#restUntilMs[purpose]) return undefined;
    for (const capacity of this.#capacities(arrival?.replica)) {
      const wantedBytes = arrival === undefined ? wantedSpareOf(capacity) : shortfallOf(capacity, arrival);
      if (wantedBytes <= 0) continue;
      const able = capacity.replicas.filter(
        ({ state, group }) => state.format >= 2 && group.sound && hasLeader(group.id),
      );
      const victims = chooseVictims(able, capacity.kind === "memory", wantedBytes);
      if (victims !== undefined) return { capacity, victims };
      const nowMs = clock.monotonicMs();
      this.#restUntilMs[purpose] = nowMs + (nowMs - beganMs) * SEARCH_REST_FACTOR;
      // The publishes will be refused whatever is done about the rest.
      if (arrival !== undefined) break;
    }
    return undefined;
  }

  /** Those of the node, and that of the replica's account or of every account. */
  #capacities(replica: SessionsReplica | undefined): Capacity[] {
    const replicas = [...this.setup.replicas.open];
    if (replicas[0] === undefined) return [];
    const { usage, store } = replicas[0].setup;
    const { room, tuning } = store.store.context;
    // A disk that has been full takes publishes again only with some of its margin to spare.
    const diskBytes = room.spareBytes - (room.full ? tuning.marginBytes / 2 : 0);
    return [
      ...(replica === undefined ? replicas : [replica]).map((each) => this.#account(each)),
      {
        kind: "store",
        name: "max_file_store",
        replicas,
        totalBytes: usage.bytesMax,
        spareBytes: usage.bytesMax - usage.bytes,
      },
      {
        kind: "disk",
        name: "the disk",
        replicas,
        totalBytes: usage.bytes + diskBytes,
        spareBytes: diskBytes,
      },
      this.#memory(),
    ];
  }

  /** Retained messages have limits of their own, and the account's streams are counted apart. */
  #account(replica: SessionsReplica): Capacity {
    const { accounts, replicaCountOf } = this.setup;
    const { state, group, account } = replica;
    const bytesMax = accounts.get(account).settings.jetstream?.bytesMax.file ?? Infinity;
    const totalBytes = bytesMax === 0 ? MEMORY_ACCOUNT_BYTES : bytesMax / replicaCountOf(group.id);
    const spareBytes = totalBytes - Math.max(0, state.index.contentBytes - state.retained.bytes);
    return { kind: "account", name: "the account's max_file", replicas: [replica], totalBytes, spareBytes };
  }

  #memory(): Capacity {
    const replicas = [...this.setup.replicas.open];
    const totalBytes = this.setup.replicas.memoryBytesMax * MEMORY_SHARE;
    const spareBytes = replicas.reduce((left, { state }) => left - state.memoryBytes, totalBytes);
    return { kind: "memory", name: "memory", replicas, totalBytes, spareBytes };
  }
}

function shortfallOf({ kind, spareBytes }: Capacity, { replica, bytes }: Arrival): number {
  if (kind === "memory") return -spareBytes;
  // A message is written to the disk twice, and `Room` has counted those that are pending.
  return (kind === "disk" ? 2 * bytes : bytes + replica.group.pendingBytes) - spareBytes;
}

/** It is never less than one part, so small queues are not ended for a store that something else is filling. */
function wantedSpareOf({ totalBytes, spareBytes }: Capacity): number {
  const partBytes = Math.max(0, totalBytes) / SPARE_PARTS;
  return spareBytes < partBytes ? 2 * partBytes - spareBytes : 0;
}

/** The fewest, absent longest first, whose end gives that many bytes back. Undefined if all together would not. */
function chooseVictims(
  replicas: readonly SessionsReplica[],
  isMemory: boolean,
  wantedBytes: number,
): Victim[] | undefined {
  const heldBytes = replicas.reduce(
    (sum, { state }) => sum + (isMemory ? state.memoryBytes : state.index.contentBytes),
    0,
  );
  if (heldBytes < wantedBytes) return undefined;
  const absent = replicas
    .flatMap((replica) => Array.from(replica.state.sessions.values(), (session) => ({ replica, session })))
    .filter(({ session }) => session.presence === undefined && session.queue.length + session.flightBytes > 0)
    .sort((a, b) => a.session.leftAtMs - b.session.leftAtMs || byClientId(a.session, b.session));

  // A message is stored once, so its room comes back only with the last of its holders.
  const released = new Map<Held, number>();
  const isFreed = (message: Held): boolean =>
    message.holders === 1 || released.get(message) === message.holders;
  let freedBytes = 0;
  for (const [at, { session }] of absent.entries()) {
    for (const message of messagesOf(session)) {
      if (message.holders > 1) released.set(message, (released.get(message) ?? 0) + 1);
      if (isFreed(message)) freedBytes += isMemory ? MESSAGE_MEMORY_BYTES : message.bytes;
    }
    if (isMemory) freedBytes += session.queue.length * PARCEL_MEMORY_BYTES;
    if (freedBytes < wantedBytes) continue;
    const helps = (victim: Victim): boolean => {
      for (const message of messagesOf(victim.session)) if (isMemory || isFreed(message)) return true;
      return false;
    };
    return absent.slice(0, at + 1).filter(helps);
  }
  return undefined;
}

function* messagesOf({ flights, queue }: Session): Generator<Held> {
  for (const { parcel } of flights.values()) if (parcel !== undefined) yield parcel.message;
  for (const { message } of queue) yield message;
}
