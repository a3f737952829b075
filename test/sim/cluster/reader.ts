import { type ConsumerInfo, decodeDelivery, encode, statusOf } from "../client/jetstream.js";
import type { Received } from "../client/nats-client.js";
import { ErrorCode } from "../model/answers.js";
import type { Caller } from "./caller.js";
import type { Cluster } from "./cluster.js";
import type { ConsumerLedger, Knowledge } from "./consumer-ledger.js";
import type { Publication } from "./ledger.js";
import type { Workload } from "./workload.js";

const DRAIN = { batch: 1000, waitMs: 500 };

/** The clients of one consumer. */
export class Reader {
  private draining = false;
  private requestsToMake = 0;

  constructor(
    private readonly cluster: Cluster,
    private readonly workload: Workload,
    readonly ledger: ConsumerLedger,
  ) {}

  /** Makes it, or deletes it, or asks again for whichever of those is in doubt. */
  async advance(caller: Caller): Promise<void> {
    const { ledger, workload } = this;
    const { name: consumer, settings } = ledger;
    // A request to make it that went unanswered may yet arrive, and would bring it back after its deletion.
    const mayComeBack = this.requestsToMake > 1 || (this.requestsToMake === 0 && workload.hasAskedTwice);
    if (ledger.life === "making") {
      this.requestsToMake++;
      const reply = await caller.ask(encode(workload.name, { kind: "putConsumer", consumer, settings }));
      if (reply !== undefined && reply.error === undefined && ledger.life === "making") ledger.life = "live";
    } else if (ledger.life !== "deleted" && !mayComeBack) {
      ledger.life = "deleting";
      const operation = { kind: "deleteConsumer", consumer } as const;
      if (await workload.ask(caller, operation, ErrorCode.consumerNotFound)) ledger.life = "deleted";
    }
  }

  /** One pull, or one spell of listening to pushes. */
  async receive(caller: Caller): Promise<void> {
    const client = await caller.connection();
    if (client === undefined) return;
    const { world, trace } = this.cluster;
    const { name, settings } = this.ledger;
    const usual = { batch: world.random.integer(1, 6), waitMs: Math.round(world.random.spread(5, 1500)) };
    const { batch, waitMs } = this.draining ? DRAIN : usual;
    const inbox = settings.deliver_subject ?? client.newInbox();
    const before = settings.deliver_subject === undefined ? this.ledger.knowledge : undefined;
    trace.note(
      () => `${inbox} > ${this.workload.name} ${name} on ${caller.node.name}: ${batch} in ${waitMs} ms`,
    );
    const unsubscribe = client.subscribe(inbox, (message) => {
      trace.note(() => `${inbox} < ${statusOf(message) ?? message.reply}`);
      if (statusOf(message) === undefined) this.onDelivery(message, before);
    });
    if (before !== undefined) {
      const subject = `$JS.API.CONSUMER.MSG.NEXT.${this.workload.name}.${name}`;
      client.publish({ subject, payload: JSON.stringify({ batch, expires: waitMs * 1e6 }) }, inbox);
    }
    await world.sleep(waitMs);
    void unsubscribe();
  }

  async inspect(caller: Caller): Promise<ConsumerInfo | undefined> {
    const { ledger } = this;
    const { knowledge, name: consumer, life } = ledger;
    const operation = { kind: "consumerInfo", consumer } as const;
    const info = await this.workload.ask<ConsumerInfo>(caller, operation, ErrorCode.consumerNotFound);
    if (info === undefined) return undefined;
    const isThere = info.error === undefined;
    ledger.demand(isThere || life !== "live" || ledger.life !== "live", "was not found");
    ledger.demand(!isThere || life !== "deleted", "was found after its deletion");
    if (!isThere) return undefined;
    ledger.onInfo(info, knowledge);
    return info;
  }

  /** With no more faults, a client that acks all it gets leaves the consumer with nothing to do. */
  async drain(): Promise<void> {
    const { cluster, ledger, workload } = this;
    await cluster.until(async () => {
      if (ledger.life === "making" || ledger.life === "deleting") await this.advance(workload.anyCaller());
      return ledger.life.endsWith("ing")
        ? `consumer ${ledger.name} of ${workload.name} is still ${ledger.life}`
        : undefined;
    });
    if (ledger.life === "deleted") {
      await this.inspect(workload.anyCaller());
      return;
    }
    this.draining = true;
    await cluster.until(async () => {
      const info = await this.inspect(workload.anyCaller());
      if (info?.num_pending === 0 && info.num_ack_pending === 0) return undefined;
      await this.receive(workload.anyCaller());
      return `consumer ${this.ledger.name} of ${this.workload.name} has not drained`;
    });
    this.ledger.checkSettledThrough(Infinity);
  }

  private onDelivery(message: Received, before: Knowledge | undefined): void {
    const { world } = this.cluster;
    const publication = this.ledger.onDelivery(decodeDelivery(message), before);
    if (publication === undefined) return;
    if (this.draining) return void this.acknowledge(message.reply, publication);
    const response = world.random.weighted<() => unknown>([
      [8, () => this.acknowledge(message.reply, publication)],
      [1, () => this.workload.anyCaller().send({ subject: message.reply, payload: "-NAK" })],
      [1, () => {}],
    ]);
    world.schedule(world.random.spread(0.1, 100), response);
  }

  private async acknowledge(subject: string, publication: Publication): Promise<void> {
    const { acksSent, acked } = this.ledger;
    acksSent.add(publication);
    await this.workload.anyCaller().send({ subject, payload: "+ACK" }, (answer) => {
      // An ack that finds its consumer gone is answered too.
      if (statusOf(answer) === undefined && this.ledger.life === "live") acked.add(publication);
    });
  }
}
