// One file is damaged while the server is down. Messages may be lost and acks forgotten, so the exact model
// no longer applies: it only says what there was, and these checks say what must still be true.
import { posix } from "node:path";
import { checkPosition, inquire } from "./checks.js";
import {
  decodeDelivery,
  digestOfStored,
  type GetReply,
  parse,
  type PublishReply,
  type StreamInfo,
} from "./client/jetstream.js";
import { Reception } from "./client/reception.js";
import type { Session } from "./client/session.js";
import { type Host, STORE_FOLDER } from "./host.js";
import { accepts } from "./model/consumer-model.js";
import { createMessage } from "./model/message.js";
import type { ConsumerSettings } from "./model/operations.js";
import type { StreamModel } from "./model/stream-model.js";
import type { Device, SeededRandom } from "./platform/index.js";
import { SECTOR_BYTES } from "./platform/inode.js";
import { demand } from "./violation.js";
import { GROUPS, KEYS, NO_LIMITS } from "./workload/settings.js";

const BATCH_MAX = 100_000;
const JOURNAL_TAIL_BYTES = 8000;
const REMOVAL_MS = 1000;
const STRAGGLERS_MS = 500;

export const FILE_DAMAGE = ["flip", "truncate", "empty", "delete"] as const;

export function damageOneFile(host: Host, random: SeededRandom): void {
  if (random.chance(0.2) && damageLastBatch(host, random)) return;
  const { disk } = host.machine;
  const { path, position } = drawTarget(disk, random);
  const kind = random.pick(["flip", ...FILE_DAMAGE] as const);
  host.trace.reach("fault", `damage (${kind})`);
  host.note(`suffers damage: ${kind} ${path} at ${position}`);
  if (kind === "flip") disk.flipBit(path, position, random.integer(0, 7));
  else if (kind === "truncate") disk.truncate(path, position);
  else disk[kind](path);
}

/** Nothing after it vouches for it, and it may have been acknowledged. False if its file is gone. */
export function damageLastBatch(host: Host, random: SeededRandom): boolean {
  const { disk } = host.machine;
  const batch = disk.lastWriteThrough;
  if (batch === undefined || !disk.list(STORE_FOLDER).includes(batch.path)) return false;
  const { path } = batch;
  const bytes = disk.read(path);
  // The zeros that fill its last sector are never read.
  const lastUsed = bytes.subarray(batch.position, batch.position + batch.length).findLastIndex(Boolean);
  if (lastUsed < 0) return false;
  const position = batch.position + random.integer(0, lastUsed);
  const kind = random.pick(["flip", "flip", "zeroed sector", "misplaced sector", "truncate"] as const);
  host.trace.reach("fault", `damage to the last batch (${kind})`);
  host.note(`suffers damage to its last batch: ${kind} ${path} at ${position}`);
  const start = position - (position % SECTOR_BYTES);
  const fillSector = (value: Buffer | 0): void =>
    disk.write(path, bytes.fill(value, start, start + SECTOR_BYTES));
  if (kind === "flip") disk.flipBit(path, position, random.integer(0, 7));
  else if (kind === "truncate") disk.truncate(path, position);
  else fillSector(kind === "zeroed sector" ? 0 : bytes.subarray(start - SECTOR_BYTES, start));
  return true;
}

export function wipe(host: Host): void {
  const { disk } = host.machine;
  host.note("is wiped");
  host.trace.reach("fault", "wipe");
  for (const path of disk.list(STORE_FOLDER)) disk.delete(path);
}

function drawTarget(disk: Device, random: SeededRandom): { path: string; position: number } {
  const files = disk.list(STORE_FOLDER).filter((file) => disk.inode(file).size > 0);
  const end = disk.lastWriteThrough;
  // The end of the journal is the only copy of what it holds, and an even draw would seldom hit it.
  if (end !== undefined && files.includes(end.path) && random.chance(0.4)) {
    const position = end.position - Math.round(random.spread(1, JOURNAL_TAIL_BYTES));
    return { path: end.path, position: Math.max(position, 0) };
  }
  const folder = random.pick([...new Set(files.map((file) => posix.dirname(file)))]);
  const path = random.pick(files.filter((file) => posix.dirname(file) === folder));
  // What is written ahead of use is never read.
  const usedBytes =
    path === end?.path
      ? Math.min(end.position + end.length, disk.inode(path).size) - 1
      : disk.read(path).findLastIndex(Boolean);
  return { path, position: random.integer(0, Math.max(usedBytes, 0)) };
}

/** What a stream held before the damage, and the checks on what is left of it. */
export class Survivor {
  /** Every sequence that has been given to a message, with that message's digest. */
  private readonly history: Map<number, string>;
  private lastSequence: number;
  /** By consumer, what was published after the damage and has yet to be delivered. */
  private readonly owed: Map<string, Set<number>>;

  constructor(
    private readonly session: Session,
    private readonly before: StreamModel,
  ) {
    const entries = before.entries.map(({ sequence, message }) => [sequence, message.digest] as const);
    this.history = new Map([...session.history, ...entries]);
    this.lastSequence = before.lastSequence;
    this.owed = new Map([...before.consumers.keys()].map((consumer) => [consumer, new Set()]));
  }

  /** Every message is there unaltered or was reported lost, and every consumer is there. */
  async checkRemains(host: Host): Promise<void> {
    const present = await this.readAll();
    const { state } = await inquire<StreamInfo>(this.session, { kind: "streamInfo" });
    this.demand(
      state.last_seq >= this.lastSequence,
      `went back from ${this.lastSequence} to ${state.last_seq}`,
    );
    this.demand(
      state.messages === present.size,
      `counts ${state.messages} messages but serves ${present.size}`,
    );
    const missing = this.before.entries.map(({ sequence }) => sequence).filter((one) => !present.has(one));
    const reported =
      host.complaints.some((line) => line.includes(`> ${this.session.stream}'`)) ||
      missing.every((one) => state.lost?.msgs?.includes(one));
    this.demand(reported, `lost ${missing.join(" ")} without a word`);
    for (const consumer of this.before.consumers.keys()) await checkPosition(this.session, consumer);
  }

  /** Publishes on every subject, with the limits lifted so that nothing takes the messages away. */
  async publishMore(): Promise<void> {
    const { session, before } = this;
    await inquire(session, { kind: "updateStream", settings: { ...before.settings, ...NO_LIMITS } });
    for (const subject of GROUPS.flatMap((group) => KEYS.map((key) => `${session.stream}.${group}.${key}`))) {
      const message = createMessage(subject, new Map(), session.world.random.bytes(20));
      const { seq } = await inquire<PublishReply>(session, { kind: "publish", message });
      this.demand(seq > this.lastSequence, `reused sequence ${seq}`);
      this.lastSequence = seq;
      this.history.set(seq, message.digest);
      for (const [consumer, { settings }] of before.consumers) {
        if (accepts(settings, message)) this.owed.get(consumer)?.add(seq);
      }
    }
  }

  /** Gives whether every consumer has now delivered all that was published after the damage. */
  async consume(): Promise<boolean> {
    for (const [consumer, { settings }] of this.before.consumers) {
      while (this.isOwed(consumer) && (await this.receiveAndAck(consumer, settings)));
      await checkPosition(this.session, consumer);
    }
    return [...this.owed.keys()].every((consumer) => !this.isOwed(consumer));
  }

  private isOwed(consumer: string): boolean {
    return this.owed.get(consumer)?.size !== 0;
  }

  private async receiveAndAck(consumer: string, settings: ConsumerSettings): Promise<boolean> {
    const { session } = this;
    const source = { stream: session.stream, consumer, settings };
    // Only an explicit ack leaves a delivery that was still on its way to be made again.
    // With a window of one there is no other, and a wait after each message would outlast the tick.
    const lingerMs = settings.ack_policy === "explicit" || settings.max_ack_pending === 1 ? 0 : STRAGGLERS_MS;
    const messages = await new Reception(session.world, session.client, source, BATCH_MAX).finish(
      1,
      lingerMs,
    );
    for (const message of messages) {
      const { sequence, digest } = decodeDelivery(message);
      this.checkUnaltered(sequence, digest);
      this.owed.get(consumer)?.delete(sequence);
      if (settings.ack_policy === "none") continue;
      await session.client.request({ subject: message.reply, payload: "+ACK" });
    }
    return messages.length > 0;
  }

  private async readAll(): Promise<Set<number>> {
    const present = new Set<number>();
    const filter = `${this.session.stream}.>`;
    let messagesBefore = Infinity;
    for (let sequence = 1; ;) {
      const received = await this.session.request({ kind: "getNext", sequence, filter });
      demand(received !== undefined, "the server closed the connection after damage");
      const reply = parse<GetReply>(received);
      if (reply.error !== undefined) {
        // The read that comes upon a damaged block finds nothing, and the block's messages are then removed.
        await this.session.world.sleep(REMOVAL_MS);
        const { state } = await inquire<StreamInfo>(this.session, { kind: "streamInfo" });
        if (state.messages === messagesBefore) return present;
        messagesBefore = state.messages;
        continue;
      }
      this.checkUnaltered(reply.message.seq, digestOfStored(reply));
      present.add(reply.message.seq);
      sequence = reply.message.seq + 1;
    }
  }

  private checkUnaltered(sequence: number, digest: string): void {
    const original = this.history.get(sequence) ?? digest;
    this.demand(digest === original, `serves ${digest} as ${sequence}, which was ${original}`);
  }

  private demand(condition: boolean, complaint: string): void {
    demand(condition, `${this.session.stream} ${complaint}`);
  }
}
