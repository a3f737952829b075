// A NATS Streaming publisher and a durable subscriber, while servers are killed, lose power and are cut off.
// Loaded beforehand, since simulated time does not wait for a module.
import "../../src/protocols/stan/front-end.js";
import { encode, ProtobufFields } from "../../src/protocols/stan/wire.js";
import type { NatsClient } from "./client/nats-client.js";
import type { World } from "./platform/index.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const CLUSTER_ID = "sim";
const CHANNEL = "log";
const FAULTS = 6;
const IN_FLIGHT_MAX = 8;
const START_AT_FIRST = 4;
const ANSWER_WAIT_MS = 5000;
/** Longer than a run, so that a backlog which waits for it fails the run. */
const ACK_WAIT_SECONDS = 3600;

type Request = Parameters<typeof encode>[0];

export function simulateStreaming(site: Site): Promise<void> {
  return new Run(site.world, site).run();
}

class Run {
  private readonly published = new Set<string>();
  /** What the subscriber has seen, by sequence. */
  private readonly seen = new Map<number, string>();
  /** Those it has sent an ack for. The ack may have been lost, so they may or may not come again. */
  private readonly acknowledged = new Set<number>();
  private names = 0;
  private isStriking = true;
  private isPublishing = true;
  private onPublishing = (): void => {};

  constructor(
    private readonly world: World,
    private readonly site: Site,
  ) {}

  async run(): Promise<void> {
    await this.site.start({ streamingClusterId: CLUSTER_ID });
    await Promise.all([this.strike(), this.publish(), this.subscribe()]);
    demand(new Set(this.seen.values()).size === this.seen.size, "a publish was stored twice");
    for (const id of ["writer", "reader"]) await this.site.until(() => this.leave(id));
  }

  private async leave(id: string): Promise<string | undefined> {
    const client = await this.site.connect();
    const error = (await this.ask(client, `_STAN.close.${CLUSTER_ID}`, [[1, id]]))?.text(1);
    client.close();
    return error === "" || error?.includes("unknown clientID") ? undefined : `${id} cannot leave: ${error}`;
  }

  private async strike(): Promise<void> {
    for (let fault = 0; fault < FAULTS; fault++) {
      const target = this.seen.size + 3;
      while (this.seen.size < target) await this.world.sleep(50);
      await new Promise<void>((resolve) => (this.onPublishing = resolve));
      await this.site.strike();
    }
    this.isStriking = false;
  }

  private async publish(): Promise<void> {
    while (this.isStriking) {
      const client = await this.site.connect();
      for (let isWell = await this.register(client, "writer"); isWell && this.isStriking;) {
        const value = this.newName();
        const request: Request = [
          [1, "writer"],
          [2, value],
          [3, CHANNEL],
          [5, value],
        ];
        this.onPublishing();
        isWell = (await this.ask(client, `_STAN.pub.${CLUSTER_ID}.${CHANNEL}`, request))?.text(2) === "";
        if (isWell) this.published.add(value);
        await this.world.sleep(this.world.random.spread(10, 2500));
      }
      client.close();
      await this.world.sleep(100);
    }
    this.isPublishing = false;
  }

  /** After losing its connection it either resumes the durable, or only listens again as a client library does. */
  private async subscribe(): Promise<void> {
    let [inbox, ackInbox] = ["", ""];
    while (!this.hasEverything()) {
      const client = await this.site.connect();
      if (ackInbox === "" || this.world.random.pick([true, false])) [inbox, ackInbox] = [this.newName(), ""];
      const held = this.listen(client, inbox);
      if (ackInbox === "") ackInbox = await this.resume(client, inbox);
      else this.answerHeartbeats(client, `${inbox}.heartbeat`);
      if (ackInbox !== "") await this.work(client, held, ackInbox);
      client.close();
      await this.world.sleep(100);
    }
  }

  private listen(client: NatsClient, inbox: string): Set<number> {
    const held = new Set<number>();
    const received = new Set<number>();
    let last = 0;
    client.subscribe(inbox, ({ payload }) => {
      const fields = new ProtobufFields(payload);
      const [sequence, value] = [fields.sequence(1), fields.text(4)];
      demand((this.seen.get(sequence) ?? value) === value, `sequence ${sequence} has changed`);
      // A first delivery that a cut-off leader was sending arrives when its link is back, after its successor's repeat.
      const isFirstDelivery = fields.sequence(7) === 0;
      if (this.site.size > 1 && isFirstDelivery && received.has(sequence)) return;
      received.add(sequence);
      for (let skipped = sequence > last ? last + 1 : 1; skipped < sequence; skipped++)
        demand(this.acknowledged.has(skipped), `${sequence} came after ${last}, ahead of ${skipped}`);
      this.seen.set(sequence, value);
      held.add((last = sequence));
    });
    return held;
  }

  /** Acknowledges out of turn, and always keeps a backlog while there are faults to come. */
  private async work(client: NatsClient, held: Set<number>, ackInbox: string): Promise<void> {
    while (!client.closed && !this.hasEverything()) {
      while (held.size > (this.isStriking ? IN_FLIGHT_MAX / 2 : 0)) {
        const sequence = this.world.random.pick([...held]);
        held.delete(sequence);
        this.acknowledged.add(sequence);
        client.publish({
          subject: ackInbox,
          payload: encode([
            [1, CHANNEL],
            [2, sequence],
          ]),
        });
      }
      await this.world.sleep(this.world.random.spread(10, 500));
      if (!(await this.site.within(client.flush().then(() => true)))) return;
    }
  }

  private hasEverything(): boolean {
    if (this.isPublishing) return false;
    const values = new Set(this.seen.values());
    return [...this.published].every((value) => values.has(value));
  }

  /** Gives the ack inbox; empty if it failed. */
  private async resume(client: NatsClient, inbox: string): Promise<string> {
    if (!(await this.register(client, "reader", `${inbox}.heartbeat`))) return "";
    const request: Request = [
      [1, "reader"],
      [2, CHANNEL],
      [4, inbox],
      [5, IN_FLIGHT_MAX],
      [6, ACK_WAIT_SECONDS],
      [7, "kept"],
      [10, START_AT_FIRST],
    ];
    return (await this.ask(client, `_STAN.sub.${CLUSTER_ID}`, request))?.text(2) ?? "";
  }

  private async register(client: NatsClient, id: string, heartbeats = this.newName()): Promise<boolean> {
    this.answerHeartbeats(client, heartbeats);
    const welcome = await this.ask(client, `_STAN.discover.${CLUSTER_ID}`, [
      [1, id],
      [2, heartbeats],
    ]);
    return welcome?.text(5) === "";
  }

  private answerHeartbeats(client: NatsClient, inbox: string): void {
    client.subscribe(inbox, ({ reply }) => client.publish({ subject: reply, payload: "" }));
  }

  private async ask(
    client: NatsClient,
    subject: string,
    request: Request,
  ): Promise<ProtobufFields | undefined> {
    const answer = await this.site.within(
      client.request({ subject, payload: encode(request) }),
      ANSWER_WAIT_MS,
    );
    return answer?.headerBlock.length === 0 ? new ProtobufFields(answer.payload) : undefined;
  }

  private newName(): string {
    return `name${++this.names}`;
  }
}
