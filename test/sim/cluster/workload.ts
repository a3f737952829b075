import {
  digestOfStored,
  encode,
  type GetReply,
  parse,
  type PublishReply,
  statusOf,
  type StreamInfo,
} from "../client/jetstream.js";
import type { Received } from "../client/nats-client.js";
import { ErrorCode } from "../model/answers.js";
import { createMessage } from "../model/message.js";
import type { Operation } from "../model/operations.js";
import type { SeededRandom } from "../platform/index.js";
import { type Caller, isInDoubt, type Refused } from "./caller.js";
import type { Cluster } from "./cluster.js";
import { ConsumerLedger } from "./consumer-ledger.js";
import { EXPECTED_LAST, EXPECTED_LAST_OF_SUBJECT, Ledger, type Publication } from "./ledger.js";
import { drawConsumer, GROUPS, KEYS, type Plan } from "./plan.js";
import { Reader } from "./reader.js";

type Step = (caller: Caller) => Promise<unknown>;

const PAYLOAD_BYTES_MAX = 5000;

/** What the clients do with one stream. No step waits for another. */
export class Workload {
  readonly account: string;
  readonly name: string;
  readonly ledger: Ledger;
  readonly readers: Reader[];
  /** The fewest replicas that it was ever to have. */
  replicasMin: number;
  /** Its replicas may no longer be where they began. */
  moved = false;
  /** A request of its setup failed, and may yet take effect. */
  hasAskedTwice = false;
  /** It is gone from every node for good, and another stream may have its name. */
  isDeleted = false;
  private readonly random: SeededRandom;
  private readonly steps: [weight: number, step: Step][];
  private readonly setup: Operation[];
  private readonly withIds: Publication[] = [];
  private settingUp: Promise<void> | undefined;
  private lastId = 0;

  constructor(
    private readonly cluster: Cluster,
    readonly plan: Plan,
  ) {
    this.account = plan.account;
    this.name = plan.name;
    this.random = cluster.world.random;
    this.ledger = new Ledger(plan);
    this.readers = this.ledger.consumers.map((ledger) => new Reader(cluster, this, ledger));
    this.replicasMin = plan.settings.num_replicas;
    this.setup = [
      { kind: "createStream", settings: plan.settings },
      ...[...plan.consumers].map(([consumer, settings]): Operation => ({
        kind: "putConsumer",
        consumer,
        settings,
      })),
    ];
    const usual: [number, Step][] = [
      [8, (caller) => this.publishBurst(caller)],
      [3, () => this.compete()],
      [1.5, (caller) => this.publishAgain(caller)],
      [2, (caller) => this.get(caller, this.drawKnown())],
      [plan.settings.retention === "limits" ? 2 : 0, (caller) => this.getLast(caller)],
      [1, (caller) => this.inspect(caller)],
      [0.5, (caller) => this.delete(caller, this.drawKnown())],
      [4, async (caller) => this.drawReader("live")?.receive(caller)],
      [1, async (caller) => this.drawReader()?.inspect(caller)],
      [1.5, (caller) => this.changeConsumers(caller)],
    ];
    this.steps = usual.map(([weight, step]) => [weight * this.random.spread(0.4, 2), step]);
    cluster.trace.note(
      () => `${this.ledger.title} is to be ${JSON.stringify([plan.settings, ...plan.consumers])}`,
    );
  }

  get isSetUp(): boolean {
    return this.setup.length === 0;
  }

  /** A replica that is down may be dropped before its replacement has joined. */
  private get votersMin(): number {
    return this.moved && this.replicasMin > 2 ? Math.floor(this.replicasMin / 2) + 1 : this.replicasMin;
  }

  /** Its replicas may be about to change, to as few as these. */
  noteMove(replicas = this.replicasMin): void {
    this.moved = true;
    this.replicasMin = Math.min(this.replicasMin, replicas);
  }

  anyCaller(): Caller {
    return this.cluster.anyCaller(this.account);
  }

  /** Under way when faults strike, it may fail, and is then seen through at the next calm. */
  async beginDeletion(): Promise<void> {
    if (this.ledger.forfeited) return;
    this.ledger.forfeited = true;
    await this.anyCaller().ask(encode(this.name, { kind: "deleteStream" }));
  }

  async step(): Promise<void> {
    if (this.ledger.forfeited) return;
    const caller = this.anyCaller();
    await (this.isSetUp ? this.random.weighted(this.steps)(caller) : this.setUp(caller));
  }

  /** Goes on until a request fails. */
  setUp(caller: Caller): Promise<void> {
    const proceed = async (): Promise<void> => {
      while (!this.isSetUp && !this.ledger.forfeited) {
        const reply = await caller.ask(encode(this.name, this.setup[0]!));
        if (reply === undefined || reply.error !== undefined) return void (this.hasAskedTwice = true);
        this.setup.shift();
      }
    };
    return (this.settingUp ??= proceed().finally(() => (this.settingUp = undefined)));
  }

  /** Undefined if the outcome is in doubt. The only other refusals allowed are those `expected`. */
  async ask<Reply extends Refused>(
    caller: Caller,
    operation: Operation,
    ...expected: number[]
  ): Promise<Reply | undefined> {
    if ((await caller.connection()) === undefined) return undefined;
    const wasCutOff = this.watchForCutOff(caller);
    const reply = await caller.ask<Reply>(encode(this.name, operation));
    if (isInDoubt(reply) || this.ledger.forfeited) return undefined;
    // An answer that happens to be right is still one that no majority vouched for.
    this.ledger.demand(
      !wasCutOff(),
      `answered ${operation.kind} on ${caller.node.name}, which was in a minority`,
    );
    const error = reply?.error;
    this.ledger.demand(
      !error || expected.includes(error.err_code),
      `answered ${operation.kind} with: ${error?.description}`,
    );
    return reply;
  }

  async inspect(caller: Caller): Promise<StreamInfo | undefined> {
    const { ledger } = this;
    const floor = ledger.reached;
    const info = await this.ask<StreamInfo>(caller, { kind: "streamInfo" });
    if (info === undefined) return undefined;
    const { last_seq, lost } = info.state;
    ledger.demand(last_seq >= floor, `went back from ${floor} to ${last_seq}`);
    ledger.demand(lost === undefined, "reports lost messages");
    ledger.reach(last_seq);
    return info;
  }

  async publish(caller: Caller, publication = this.draw(this.drawSubject())): Promise<void> {
    if ((await caller.connection()) === undefined) return;
    const { cluster, ledger } = this;
    const { message } = publication;
    const wasCutOff = this.watchForCutOff(caller);
    const floor = message.headers.has(EXPECTED_LAST) ? ledger.reached : ledger.lastOf(message.subject);
    publication.attempts++;
    const onAnswer = (answer: Received): void => {
      if (statusOf(answer) !== undefined) return ledger.refuse(publication);
      const reply = parse<PublishReply>(answer);
      if (reply.error !== undefined) return this.onRefused(publication, reply, floor);
      ledger.demand(
        !wasCutOff(),
        `acknowledged ${reply.seq} on ${caller.node.name}, which was in a minority`,
      );
      ledger.observe(reply.seq, message.digest);
      cluster.provoke();
    };
    await caller.send(message, onAnswer);
  }

  /** Gives a test of whether the caller's node has been out of reach of any majority from now until then. */
  private watchForCutOff({ node }: Caller): () => boolean {
    const { cluster } = this;
    const { healings } = cluster;
    const reach = cluster.reachOf(node);
    return () => healings === cluster.healings && reach * 2 <= this.votersMin;
  }

  private onRefused(publication: Publication, reply: Refused, floor: number): void {
    if (isInDoubt(reply)) return;
    const { ledger } = this;
    ledger.refuse(publication);
    if (reply.error?.err_code !== ErrorCode.wrongLastSequence) return;
    const { headers, digest } = publication.message;
    const last = Number(/\d+$/.exec(reply.error.description)?.[0]);
    const expected = Number(headers.get(EXPECTED_LAST) ?? headers.get(EXPECTED_LAST_OF_SUBJECT));
    ledger.demand(last >= floor && last !== expected, `refused ${digest}, claiming to be at ${last}`);
  }

  private async changeConsumers(caller: Caller): Promise<void> {
    const { random, ledger, plan, readers } = this;
    const unsettled = this.drawReader("making") ?? this.drawReader("deleting");
    if (unsettled !== undefined) return unsettled.advance(caller);
    const group = random.pick(GROUPS);
    const name = `${group}${readers.length}`;
    // The consumers of a work queue must not overlap.
    const rival = readers.find((one) => one.ledger.life === "live" && one.ledger.name.startsWith(group));
    if (rival && (plan.settings.retention === "workqueue" || random.chance(0.5)))
      return rival.advance(caller);
    const consumer = new ConsumerLedger(ledger, name, drawConsumer(random, plan, name, group), "making");
    const reader = new Reader(this.cluster, this, consumer);
    ledger.consumers.push(consumer);
    readers.push(reader);
    await reader.advance(caller);
  }

  private drawReader(life?: ConsumerLedger["life"]): Reader | undefined {
    const readers = this.readers.filter(({ ledger }) => ledger.life === (life ?? ledger.life));
    return readers.length > 0 ? this.random.pick(readers) : undefined;
  }

  private publishBurst(caller: Caller): Promise<unknown> {
    return Promise.all(
      Array.from({ length: Math.floor(this.random.spread(1, 5)) }, () => this.publish(caller)),
    );
  }

  private async publishAgain(caller: Caller): Promise<void> {
    const doubtful = this.withIds.filter(({ sequence }) => sequence === undefined);
    const choices = doubtful.length > 0 ? doubtful : this.withIds;
    if (choices.length > 0) await this.publish(caller, this.random.pick(choices));
  }

  /** Two clients try the same compare-and-set at once. */
  private compete(): Promise<unknown> {
    const { ledger } = this;
    const subject = this.drawSubject("a");
    const bySubject = this.plan.settings.retention === "limits" && this.random.chance(0.6);
    const condition = new Map([
      bySubject
        ? [EXPECTED_LAST_OF_SUBJECT, String(ledger.lastOf(subject))]
        : [EXPECTED_LAST, String(ledger.reached)],
    ]);
    return Promise.all([1, 2].map(() => this.publish(this.anyCaller(), this.draw(subject, condition))));
  }

  private async get(caller: Caller, publication: Publication | undefined): Promise<void> {
    const sequence = publication?.sequence;
    if (publication === undefined || sequence === undefined) return;
    const { ledger } = this;
    const wasGone = ledger.mustBeGone(publication);
    const reply = await this.ask<GetReply>(caller, { kind: "get", sequence }, ErrorCode.messageNotFound);
    if (reply === undefined) return;
    if (reply.error !== undefined)
      return ledger.demand(ledger.mayBeGone(publication), `did not find ${sequence}`);
    ledger.demand(!wasGone, `served ${sequence} after removing it`);
    ledger.observe(sequence, digestOfStored(reply));
  }

  private async getLast(caller: Caller): Promise<void> {
    const { ledger } = this;
    const filter = this.drawSubject("a");
    const floor = ledger.lastOf(filter);
    const reply = await this.ask<GetReply>(caller, { kind: "getLast", filter }, ErrorCode.messageNotFound);
    if (reply === undefined) return;
    const last = reply.error === undefined ? reply.message.seq : 0;
    ledger.demand(last >= floor, `gave ${last} as the last of ${filter}, after ${floor}`);
    if (last > 0) ledger.observe(last, digestOfStored(reply));
  }

  private async delete(caller: Caller, publication: Publication | undefined): Promise<void> {
    if (publication?.sequence === undefined || !publication.message.subject.includes(".b.")) return;
    publication.deletion ??= "asked";
    const reply = await caller.ask(
      encode(this.name, {
        kind: "deleteMessage",
        sequence: publication.sequence,
        erase: this.random.chance(0.5),
      }),
    );
    if (reply !== undefined && reply.error === undefined) publication.deletion = "done";
  }

  private draw(subject: string, condition?: Map<string, string>): Publication {
    const { random } = this;
    // Streams of one name in two accounts must not be able to pass for each other.
    const id = `${this.account}#${++this.lastId};`.padEnd(8);
    const hasId = condition === undefined && random.chance(0.4);
    const headers = condition ?? new Map(hasId ? [["Nats-Msg-Id", `id-${this.lastId}`]] : []);
    const payload = Buffer.alloc(Math.round(random.spread(id.length, PAYLOAD_BYTES_MAX)), id);
    const publication = this.ledger.open(createMessage(subject, headers, payload));
    if (hasId) this.withIds.push(publication);
    return publication;
  }

  private drawSubject(group = this.random.pick(GROUPS)): string {
    return `${this.name}.${group}.${this.random.pick(KEYS)}`;
  }

  /** The newest is the one that a stale replica would lack. */
  private drawKnown(): Publication | undefined {
    const known = [...this.ledger.bySequence.values()];
    return known.length === 0 || this.random.chance(0.5) ? known.at(-1) : this.random.pick(known);
  }
}
