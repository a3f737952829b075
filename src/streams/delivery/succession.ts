// What a deposed leader passes on. Ordered consumers and watchers live only on the leader, and their clients
// would not miss them for two heartbeats, so its successor makes them anew from where they had got to.
import type { Cluster, Directory } from "../../node/directory.js";
import type { Clock, Timer } from "../../platform/clock.js";
import type { ConsumerConfig } from "../machine/config.js";
import type { Stream } from "../leader/stream.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { checkNewConsumer } from "../api/consumer-admission.js";
import { UNCHANGED } from "../api/errors.js";
import { LEADER_WAIT_MS } from "../api/leaders.js";
import type { Heirs } from "./outlet.js";
import type { Resumption } from "./resumption.js";
import { type Will, Wills } from "./wills.js";

/** Of each of a notice's lists. Clients that are left out find out by their own timeouts. */
const LIST_BYTES_MAX = 2 * 1024 * 1024;
/** How long the consumers of a leader that has died are kept for its successor. */
const WILL_MS = 20_000;

export interface Notice {
  readonly group: number;
  /** Of the pulls that it has told. */
  readonly inboxes: readonly string[];
  readonly consumers: readonly Resumption[];
}

/** It is kept only as long as an election takes: later, its clients have made other consumers. */
interface Bequest {
  readonly from: string;
  /** A leader has had it, and may since have delivered more. */
  isTaken: boolean;
  readonly consumers: ReadonlyMap<string, Resumption>;
  readonly timer: Timer;
}

export interface SuccessionOptions {
  readonly clock: Clock;
  readonly directory: Directory;
  readonly cluster: Cluster;
  readonly onNotice: (from: string, notice: Notice) => void;
}

export class Succession implements Heirs {
  readonly sequenceBases = new WeakMap<ConsumerConfig, number>();
  readonly #options: SuccessionOptions;
  /** By group. */
  readonly #bequests = new Map<number, Bequest>();
  readonly #wills = new Wills();
  readonly #undo: readonly (() => void)[];
  #closed = false;

  constructor(options: SuccessionOptions) {
    this.#options = options;
    const { cluster } = options;
    cluster.mesh.receive("api", (from, bytes) => this.#onWord(from.name, decodeJson<Notice | Will>(bytes)));
    this.#undo = [
      cluster.watchLeaders((group) => this.#onLeader(group)),
      cluster.mesh.watch({ onPeerDown: ({ name }) => this.#onPeerDown(name) }),
    ];
  }

  bequeath(group: number, consumer: string, resumption?: Resumption): void {
    this.#broadcast({ group, consumer, resumption });
  }

  /** This node has stopped leading the group. */
  announce({ group, inboxes, consumers }: Notice): void {
    const { clock, cluster } = this.#options;
    const notice = { group, inboxes: bounded(inboxes), consumers: bounded(consumers) };
    if (!this.#closed) this.#keep(cluster.mesh.self, notice, LEADER_WAIT_MS);
    // Behind the batch that withdraws its subscriptions, after which a peer sends it no more pulls.
    clock.defer(() => this.#broadcast(notice));
  }

  /** Whether the consumer is between leaders. */
  isPassingOn(group: number, consumer: string): boolean {
    return this.#bequests.get(group)?.consumers.has(consumer) ?? false;
  }

  /** This node has begun to lead the stream. */
  inherit(stream: Stream): void {
    const bequest = this.#bequests.get(stream.id);
    if (!bequest || bequest.isTaken || stream.stopped) return;
    bequest.isTaken = true;
    for (const resumption of bequest.consumers.values()) revive(stream, resumption, this);
  }

  close(): void {
    this.#closed = true;
    for (const undo of this.#undo) undo();
    for (const { timer } of this.#bequests.values()) timer.cancel();
    this.#bequests.clear();
  }

  #broadcast(word: Notice | Will): void {
    const { mesh } = this.#options.cluster;
    const bytes = encodeJson(word);
    for (const name of mesh.peers.keys()) mesh.send(name, "api", [bytes]);
  }

  #onWord(from: string, word: Notice | Will): void {
    if (this.#closed) return;
    if (!("inboxes" in word)) return this.#wills.note(from, word);
    this.#wills.revoke(from, word.group);
    this.#keep(from, word, LEADER_WAIT_MS);
    this.#options.onNotice(from, word);
  }

  #onPeerDown(node: string): void {
    for (const [group, consumers] of this.#wills.take(node)) this.#keep(node, { group, consumers }, WILL_MS);
  }

  #onLeader(group: number): void {
    const { cluster } = this.#options;
    const bequest = this.#bequests.get(group);
    const leader = cluster.leaderOf(group);
    if (!bequest || leader === undefined) return;
    if (leader !== bequest.from && leader !== cluster.mesh.self) bequest.isTaken = true;
  }

  #keep(from: string, { group, consumers }: Omit<Notice, "inboxes">, keepMs: number): void {
    const { clock, directory } = this.#options;
    this.#bequests.get(group)?.timer.cancel();
    this.#bequests.delete(group);
    if (consumers.length === 0) return;
    this.#bequests.set(group, {
      from,
      isTaken: false,
      consumers: new Map(consumers.map((each) => [each.config.name, each])),
      timer: clock.after(keepMs, () => this.#bequests.delete(group)),
    });
    // The election may have been quicker than the notice.
    this.#onLeader(group);
    void directory.whenServed({ id: group, version: 0 }, 0).then((stream) => stream && this.inherit(stream));
  }
}

export function revive(stream: Stream, { config, sequenceBase }: Resumption, heirs: Heirs): void {
  heirs.sequenceBases.set(config, sequenceBase);
  void stream.putConsumer(() =>
    stream.consumers.has(config.name) ? UNCHANGED : (checkNewConsumer(stream, config) ?? config),
  );
}

function bounded<Item>(list: readonly Item[]): readonly Item[] {
  let roomBytes = LIST_BYTES_MAX;
  return list.filter((item) => (roomBytes -= encodeJson(item).length) >= 0);
}
