// Jobs die while servers lose power, links break, and the dead-letter subject passes between two streams.
import { outgoing, type Reply, type Visitor } from "./client/visitor.js";
import type { World } from "./platform/index.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const JOBS = 60;
const SUBJECT_TAKEN = 10065;
const TARGETS = ["A", "B"] as const;
const ANSWERS = ["+ACK", "+TERM", "-NAK"];

export function simulateDeadLetters(site: Site): Promise<void> {
  return new Run(site, site.world, site.visitor({ accepts: [SUBJECT_TAKEN] })).run();
}

class Run {
  private finished = false;
  /** With one, a stream is away for as long as its server is, while the others go on. */
  private readonly replicas: number;

  constructor(
    private readonly site: Site,
    private readonly world: World,
    private readonly visitor: Visitor,
  ) {
    this.replicas = world.random.pick([1, site.size]);
  }

  async run(): Promise<void> {
    await this.site.start();
    await this.site.reserve(...TARGETS);
    await this.putStream("CREATE", "JOBS", "jobs", { retention: "workqueue" });
    for (const name of TARGETS) await this.putStream("CREATE", name, name === "A" ? "dead" : name);
    const metadata = { "holdfast.dead_letter": "dead" };
    const config = { durable_name: "C", ack_policy: "explicit", ack_wait: 2e9, max_deliver: 2, metadata };
    await this.visitor.api("CONSUMER.CREATE.JOBS.C", { stream_name: "JOBS", config });
    for (let job = 0; job < JOBS; job++)
      await this.visitor.insist(outgoing("jobs", { "Nats-Msg-Id": `${job}` }, `${job}`));

    await Promise.all([this.site.underFaults(() => this.work()), this.moveSubject()]);
    const letters = await this.letters();
    for (let job = 0; job < JOBS; job++) {
      const count = letters.filter((letter) => letter === job).length;
      // A job whose acks were lost may have run out of deliveries.
      demand(count === 1 || (count === 0 && ANSWERS[job % 3] === "+ACK"), `job ${job} has ${count} letters`);
    }
  }

  private async work(): Promise<void> {
    while ((await this.visitor.api("STREAM.INFO.JOBS")).state?.messages !== 0) {
      const client = await this.visitor.connection();
      const inbox = client.newInbox();
      client.subscribe(inbox, ({ reply, payload }) => {
        if (reply === "") return;
        client.publish({ subject: reply, payload: ANSWERS[Number(payload.toString()) % 3]! });
        this.site.provoke();
      });
      const payload = JSON.stringify({ batch: this.world.random.integer(1, 4), no_wait: true });
      client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.JOBS.C", payload }, inbox);
      await this.world.sleep(this.world.random.spread(100, 1000));
    }
    this.finished = true;
  }

  private async moveSubject(): Promise<void> {
    for (let turn = 0; !this.finished; turn++) {
      await this.world.sleep(this.world.random.spread(50, 3000));
      const [from, to] = [TARGETS[turn % 2]!, TARGETS[(turn + 1) % 2]!];
      // An update that was given up on may take effect later, and hand the subject back.
      do await this.putStream("UPDATE", from, from);
      while ((await this.putStream("UPDATE", to, "dead")).error !== undefined);
    }
  }

  private async letters(): Promise<number[]> {
    const jobs: number[] = [];
    for (const name of TARGETS) {
      const { state } = await this.visitor.api(`STREAM.INFO.${name}`);
      for (let seq = 1; seq <= state!.messages; seq++) {
        const { message } = await this.visitor.api(`STREAM.MSG.GET.${name}`, { seq });
        jobs.push(Number(atob(message!.data!)));
      }
    }
    return jobs;
  }

  private putStream(verb: string, name: string, subject: string, more = {}): Promise<Reply> {
    return this.visitor.api(`STREAM.${verb}.${name}`, {
      name,
      subjects: [subject],
      num_replicas: this.replicas,
      ...more,
    });
  }
}
