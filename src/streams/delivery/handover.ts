// What a deposed leader passes on. Ordered consumers and watchers live only on the leader, and their clients
// would not miss them for two heartbeats, so its successor makes them anew from where they had got to.
import type { Notes } from "../../node/node-records.js";
import type { Cluster } from "../../node/peers/cluster.js";
import type { Clock, Timer } from "../../platform/clock.js";
import { decodeJson, encodeJson } from "../../support/stored-json.js";
import { compact } from "../api/config.js";
import { checkNewConsumer } from "../api/consumer-config.js";
import { UNCHANGED } from "../api/errors.js";
import { type Directory, LEADER_WAIT_MS } from "../directory.js";
import type { Stream } from "../leader/stream.js";
import type { ConsumerConfig } from "../machine/config.js";
import { LOCAL } from "../machine/consumer/consumer.js";
import type { Handover, Resumption } from "./context.js";
import type { ModeHost } from "./mode.js";

/** How long the consumers of a leader that has died are kept for its successor. */
const AFTER_DEATH_MS = 20_000;

export interface HandoverNotice {
  readonly group: number;
  /** The inboxes of the pulls that the deposed leader has ended itself. */
  readonly inboxes: readonly string[];
  readonly consumers: readonly Resumption[];
}

/** A leader's consumers are kept only as long as an election takes: later, their clients have made other consumers. */
interface PassedOn {
  readonly from: string;
  /** A leader has had it, and may since have delivered more. */
  isTaken: boolean;
  readonly consumers: ReadonlyMap<string, Resumption>;
  readonly timer: Timer;
}

interface HandoverOptions {
  readonly clock: Clock;
  readonly directory: Directory;
  readonly cluster: Cluster;
  readonly onNotice: (from: string, notice: HandoverNotice) => void;
}

export class ClusterHandover implements Handover {
  readonly sequenceBases = new WeakMap<ConsumerConfig, number>();
  readonly #options: HandoverOptions;
  /** By group. */
  readonly #passedOn = new Map<number, PassedOn>();
  /**
   * By node, the ordered push consumers of the others, in case they die with nothing passed on. Each is kept as it
   * began: its client drops a delivery that is out of turn, and at once asks again from where it has got to.
   */
  readonly #ofPeers = new Map<string, ResumptionsByGroup>();
  readonly #undo: readonly (() => void)[];
  #closed = false;

  constructor(options: HandoverOptions) {
    this.#options = options;
    const { cluster } = options;
    cluster.mesh.receive("api", (from, bytes) =>
      this.#onFrame(from.name, decodeJson<HandoverNotice | ResumptionNote>(bytes)),
    );
    this.#undo = [
      cluster.watchLeaders((group) => this.#onLeader(group)),
      cluster.mesh.watch({ onPeerDown: ({ name }) => this.#onPeerDown(name) }),
    ];
  }

  note(group: number, consumer: string, resumption?: Resumption): void {
    this.#broadcast({ group, consumer, resumption });
  }

  /** This node has stopped leading the group. */
  announce({ group, inboxes, consumers }: HandoverNotice): void {
    const { clock, cluster, directory } = this.#options;
    const bytesMax = directory.node.tuning.handoverListBytes;
    const notice = { group, inboxes: bounded(inboxes, bytesMax), consumers: bounded(consumers, bytesMax) };
    if (!this.#closed) this.#keep(cluster.mesh.self, notice, LEADER_WAIT_MS);
    // The notice follows the batch that withdraws its subscriptions, after which a peer sends it no more pulls.
    clock.defer(() => this.#broadcast(notice));
  }

  /** Whether the consumer is between leaders. */
  isPassingOn(group: number, consumer: string): boolean {
    return this.#passedOn.get(group)?.consumers.has(consumer) ?? false;
  }

  /** This node has begun to lead the stream. */
  resume(stream: Stream): void {
    const passed = this.#passedOn.get(stream.id);
    if (!passed || passed.isTaken || stream.stopped) return;
    passed.isTaken = true;
    for (const resumption of passed.consumers.values()) revive(stream, resumption, this);
  }

  close(): void {
    this.#closed = true;
    for (const undo of this.#undo) undo();
    for (const { timer } of this.#passedOn.values()) timer.cancel();
    this.#passedOn.clear();
  }

  #broadcast(frame: HandoverNotice | ResumptionNote): void {
    const { mesh } = this.#options.cluster;
    const bytes = encodeJson(frame);
    for (const name of mesh.peers.keys()) mesh.send(name, "api", [bytes]);
  }

  #onFrame(from: string, frame: HandoverNotice | ResumptionNote): void {
    if (this.#closed) return;
    const groups: ResumptionsByGroup = this.#ofPeers.get(from) ?? new Map();
    this.#ofPeers.set(from, groups);
    if ("inboxes" in frame) {
      groups.delete(frame.group);
      this.#keep(from, frame, LEADER_WAIT_MS);
      return this.#options.onNotice(from, frame);
    }
    const consumers = resumptionsOf(groups, frame.group);
    if (frame.resumption) consumers.set(frame.consumer, frame.resumption);
    else consumers.delete(frame.consumer);
    if (consumers.size === 0) groups.delete(frame.group);
  }

  #onPeerDown(node: string): void {
    const groups = this.#ofPeers.get(node) ?? [];
    this.#ofPeers.delete(node);
    for (const [group, consumers] of groups)
      this.#keep(node, { group, consumers: [...consumers.values()] }, AFTER_DEATH_MS);
  }

  #onLeader(group: number): void {
    const { cluster } = this.#options;
    const passed = this.#passedOn.get(group);
    const leader = cluster.leaderOf(group);
    if (!passed || leader === undefined) return;
    if (leader !== passed.from && leader !== cluster.mesh.self) passed.isTaken = true;
  }

  #keep(from: string, { group, consumers }: Omit<HandoverNotice, "inboxes">, keepMs: number): void {
    const { clock, directory } = this.#options;
    this.#passedOn.get(group)?.timer.cancel();
    this.#passedOn.delete(group);
    if (consumers.length === 0) return;
    this.#passedOn.set(group, {
      from,
      isTaken: false,
      consumers: new Map(consumers.map((each) => [each.config.name, each])),
      timer: clock.after(keepMs, () => this.#passedOn.delete(group)),
    });
    // The election may have been quicker than the notice.
    this.#onLeader(group);
    void directory.whenServed({ id: group, version: 0 }, 0).then((stream) => stream && this.resume(stream));
  }
}

function revive(stream: Stream, { config, sequenceBase }: Resumption, handover: Handover): void {
  handover.sequenceBases.set(config, sequenceBase);
  stream.consumers
    .put(() => (stream.consumers.has(config.name) ? UNCHANGED : (checkNewConsumer(stream, config) ?? config)))
    .catch((error: unknown) => stream.log.group.quarantine(error));
}

function bounded<Item>(list: readonly Item[], bytesMax: number): readonly Item[] {
  let roomBytes = bytesMax;
  return list.filter((item) => (roomBytes -= encodeJson(item).length) >= 0);
}

/** What a leader tells the others when an ordered push consumer is made; without a resumption, when it is deleted. */
interface ResumptionNote {
  readonly group: number;
  readonly consumer: string;
  readonly resumption?: Resumption;
}

/** Each group's are by name. */
type ResumptionsByGroup = Map<number, Map<string, Resumption>>;

function resumptionsOf(groups: ResumptionsByGroup, group: number): Map<string, Resumption> {
  if (!groups.has(group)) groups.set(group, new Map());
  return groups.get(group)!;
}

// A standalone server hands over to its own next start. An ordered push consumer is in no log, and its client may
// take more than a minute to miss it after a restart, so how it began is kept in the store.

export class RestartHandover implements Handover {
  readonly sequenceBases = new WeakMap<ConsumerConfig, number>();
  /** The latest save, which ends after every earlier one. */
  saving: Promise<void> | undefined = undefined;
  readonly #notes: Notes;
  /** A memory stream has no entry, since it ends with the process. */
  readonly #byGroup: ResumptionsByGroup = new Map();

  /** `groups` are the streams there are. A crash may have left the notes of one that was deleted. */
  constructor(notes: Notes, groups: ReadonlySet<number>) {
    this.#notes = notes;
    for (const bytes of notes.all()) {
      const { group, consumer, resumption } = decodeJson<Required<ResumptionNote>>(bytes);
      resumptionsOf(this.#byGroup, group).set(consumer, resumption);
    }
    for (const group of this.#byGroup.keys()) if (!groups.has(group)) this.forget(group);
  }

  resume(stream: Stream): void {
    if (stream.config.storage === "memory") return;
    for (const resumption of resumptionsOf(this.#byGroup, stream.id).values())
      revive(stream, resumption, this);
  }

  note(group: number, consumer: string, resumption?: Resumption): void {
    const resumptions = this.#byGroup.get(group);
    // A client that asks for memory storage expects to lose the consumer, and is spared the sync.
    if (resumptions && resumption && !resumption.config.mem_storage) {
      resumptions.set(consumer, resumption);
      this.saving = this.#notes.save(`${group}/${consumer}`, encodeJson({ group, consumer, resumption }));
    } else if (resumptions?.delete(consumer)) {
      this.saving = this.#notes.save(`${group}/${consumer}`, undefined);
    }
  }

  forget(group: number): void {
    for (const consumer of this.#byGroup.get(group)?.keys() ?? []) this.note(group, consumer);
    this.#byGroup.delete(group);
  }
}

/** Undefined for a consumer that is in the stream's log, and so outlives its leader anyway. */
export function resumptionOf({ consumer, dispatcher, sequenceBase }: ModeHost): Resumption | undefined {
  const { config } = consumer;
  if (consumer.id !== LOCAL) return undefined;
  const { lastSent } = dispatcher;
  if (lastSent) {
    return {
      config: startingAfter(config, lastSent.sequence),
      sequenceBase: sequenceBase + lastSent.consumerSequence,
    };
  }
  if (config.deliver_policy !== "new") return { config, sequenceBase };
  const { consumerSequence, streamSequence } = consumer.progress().delivered;
  // Where it began is no longer known once it has been granted something.
  return consumerSequence === 0 ? { config: startingAfter(config, streamSequence), sequenceBase } : undefined;
}

function startingAfter(config: ConsumerConfig, sequence: number): ConsumerConfig {
  return compact({
    ...config,
    deliver_policy: "by_start_sequence",
    opt_start_seq: sequence + 1,
    opt_start_time: undefined,
  });
}
