import { OPEN, READ } from "../../../src/replica/checkpoint-source.js";
import { decodeMessage } from "../../../src/raft/codec.js";
import type { RaftMessage } from "../../../src/raft/raft.js";
import { ByteReader } from "../../../src/support/bytes.js";
import type { World } from "../platform/index.js";
import type { Trace } from "../trace.js";
import { failRun } from "../violation.js";
import { isSameStream, type Node, type StreamName } from "./node.js";
import { Referee } from "./referee.js";

const LATE_MS_MAX = 3000;

/** The chance that a Raft message meets each fate. */
export interface Mischief {
  readonly loss: number;
  readonly delay: number;
  readonly repeat: number;
  /** Other kinds are spared. */
  readonly only?: RaftMessage["kind"];
}

/** True if it takes the message over, to `send` it when, where and as often as it likes. */
export type Interceptor = (
  sender: Node,
  group: number,
  message: RaftMessage,
  send: (to: string) => void,
) => boolean;

/** Stands between each node and its links, since TCP itself would never lose, reorder or repeat a message. */
export class Wire {
  mischief: Mischief | undefined;
  /** Frames and calls that nodes have sent one another. */
  sentCount = 0;
  /** Told of each Raft message as it leaves. */
  readonly watchers = new Set<(sender: Node, message: RaftMessage) => void>();
  readonly interceptors = new Set<Interceptor>();
  /** Told when a node is asked for part of a checkpoint's file. */
  onFileWanted: ((source: string) => void) | undefined;
  /** Streams that may have lost their only copy, and started again from nothing. */
  readonly excused = new Set<StreamName>();
  private readonly excusedGroups = new Set<number>();
  readonly referee = new Referee();

  constructor(
    private readonly world: World,
    private readonly trace: Trace,
  ) {}

  /** For a node that has just started. */
  tap(node: Node): void {
    const { store } = node;
    const { mesh } = store!.cluster!;
    const send = mesh.send.bind(mesh);
    const call = mesh.call.bind(mesh);
    mesh.call = (to, method, ...rest) => {
      this.sentCount++;
      this.trace.note(() => `${node.name} calls ${method} on ${to}`);
      if (method === OPEN) this.trace.reach("limit", "the log's start (catch-up)");
      if (method === READ) this.onFileWanted?.(to);
      return call(to, method, ...rest);
    };
    mesh.send = (to, topic, parts) => {
      this.sentCount++;
      if (topic === "pause" && parts[0]![0] === 1) this.trace.reach("limit", "unsavedBytes");
      if (topic !== "raft") return send(to, topic, parts);
      const frame = Buffer.concat(parts);
      const { group, message } = this.inspect(node, to, frame);
      const deliver = (receiver = to): unknown => node.store === store && send(receiver, topic, [frame]);
      for (const intercept of this.interceptors)
        if (intercept(node, group, message, deliver)) return this.trace.note(() => "which is intercepted");
      this.carry(message.kind, deliver);
    };
  }

  private inspect(sender: Node, to: string, frame: Buffer): { group: number; message: RaftMessage } {
    const reader = new ByteReader(frame);
    const group = reader.count();
    const message = decodeMessage(frame.subarray(reader.at), sender.name, to);
    this.trace.note(() => `${sender.name} to ${to} in group ${group}: ${describe(message)}`);
    const isAlone = (): boolean => sender.report(group)?.replicas.length === 0;
    try {
      if (!this.isExcused(sender, group)) this.referee.judge(group, message, isAlone);
    } catch (error) {
      failRun(this.world, error);
    }
    for (const watcher of this.watchers) watcher(sender, message);
    return { group, message };
  }

  /** A group goes on sending for a moment after its stream is deleted, so its id is remembered. */
  private isExcused(node: Node, group: number): boolean {
    const stream = this.excused.size > 0 ? node.group(group) : undefined;
    if (stream && [...this.excused].some((one) => isSameStream(one, stream))) this.excusedGroups.add(group);
    return this.excusedGroups.has(group);
  }

  private carry(kind: RaftMessage["kind"], send: () => void): void {
    const { mischief, world } = this;
    if (mischief === undefined || (mischief.only ?? kind) !== kind) return send();
    const { random } = world;
    if (random.chance(mischief.loss)) return this.trace.note(() => "which is lost");
    const isLate = random.chance(mischief.delay);
    if (!isLate) send();
    if (!isLate && !random.chance(mischief.repeat)) return;
    const delayMs = random.spread(0.5, LATE_MS_MAX);
    this.trace.note(() => `which is sent ${isLate ? "only" : "again"} after ${delayMs.toFixed(3)} ms`);
    world.schedule(delayMs, send);
  }
}

function describe({ kind, from: _from, to: _to, ...fields }: RaftMessage): string {
  const shorten = (key: string, value: unknown): unknown =>
    key === "data" ? undefined : value === null ? undefined : value;
  return `${kind} ${JSON.stringify(fields, shorten).replaceAll('"', "")}`;
}
