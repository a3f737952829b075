import { type ConsumerInfo, decodeDelivery, statusOf } from "../client/jetstream.js";
import type { Received } from "../client/nats-client.js";
import type { Caller } from "./caller.js";
import type { Cluster } from "./cluster.js";
import type { ConsumerLedger, Knowledge } from "./consumer-ledger.js";
import type { Publication } from "./ledger.js";
import type { Workload } from "./workload.js";

const DRAIN = { batch: 1000, waitMs: 500 };

/** The clients of one consumer. */
export class Reader {
  private draining = false;

  constructor(
    private readonly cluster: Cluster,
    private readonly workload: Workload,
    readonly ledger: ConsumerLedger,
  ) {}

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
    const { knowledge, name } = this.ledger;
    const info = await this.workload.ask<ConsumerInfo>(caller, { kind: "consumerInfo", consumer: name });
    if (info !== undefined) this.ledger.onInfo(info, knowledge);
    return info;
  }

  /** With no more faults, a client that acks all it gets leaves the consumer with nothing to do. */
  async drain(): Promise<void> {
    const { cluster } = this;
    this.draining = true;
    await cluster.until(async () => {
      const info = await this.inspect(cluster.anyCaller());
      if (info?.num_pending === 0 && info.num_ack_pending === 0) return undefined;
      await this.receive(cluster.anyCaller());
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
      [1, () => this.cluster.anyCaller().send({ subject: message.reply, payload: "-NAK" })],
      [1, () => {}],
    ]);
    world.schedule(world.random.spread(0.1, 100), response);
  }

  private async acknowledge(subject: string, publication: Publication): Promise<void> {
    const { acksSent, acked } = this.ledger;
    acksSent.add(publication);
    await this.cluster.anyCaller().send({ subject, payload: "+ACK" }, (answer) => {
      if (statusOf(answer) === undefined) acked.add(publication);
    });
  }
}
