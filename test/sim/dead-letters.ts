// Jobs die while servers lose power, links break, and the dead-letter subject passes between two streams.
import type { NatsClient, Outgoing, Received } from "./client/nats-client.js";
import { World } from "./platform/index.js";
import { Site } from "./site.js";
import { demand } from "./violation.js";

const JOBS = 60;
const SUBJECT_TAKEN = 10065;
const TARGETS = ["A", "B"] as const;
const RUN_MS_MAX = 1_200_000;
const ANSWERS = ["+ACK", "+TERM", "-NAK"];

interface Reply {
  readonly error?: { readonly err_code: number };
  readonly state?: { readonly messages: number };
  readonly message?: { readonly data: string };
}

export async function simulateDeadLetters(seed: number, size: number): Promise<void> {
  const world = new World(seed);
  await world.run(new Run(world, size).run(), RUN_MS_MAX);
}

class Run {
  private readonly site: Site;
  private client: NatsClient | undefined;
  private finished = false;
  private onAnswered = (): void => {};
  /** With one, a stream is away for as long as its server is, while the others go on. */
  private readonly replicas: number;

  constructor(
    private readonly world: World,
    size: number,
  ) {
    this.replicas = world.random.pick([1, size]);
    this.site = new Site(world, size);
  }

  async run(): Promise<void> {
    await this.site.start();
    await this.putStream("CREATE", "JOBS", "jobs", { retention: "workqueue" });
    for (const name of TARGETS) await this.putStream("CREATE", name, name === "A" ? "dead" : name);
    const metadata = { "holdfast.dead_letter": "dead" };
    const config = { durable_name: "C", ack_policy: "explicit", ack_wait: 2e9, max_deliver: 2, metadata };
    await this.api("CONSUMER.CREATE.JOBS.C", { stream_name: "JOBS", config });
    for (let job = 0; job < JOBS; job++) {
      const headerBlock = Buffer.from(`NATS/1.0\r\nNats-Msg-Id: ${job}\r\n\r\n`);
      await this.insist({ subject: "jobs", headerBlock, payload: `${job}` });
    }

    await Promise.all([this.work(), this.strike(), this.moveSubject()]);
    const letters = await this.letters();
    for (let job = 0; job < JOBS; job++) {
      const count = letters.filter((letter) => letter === job).length;
      // A job whose acks were lost may have run out of deliveries.
      demand(count === 1 || (count === 0 && ANSWERS[job % 3] === "+ACK"), `job ${job} has ${count} letters`);
    }
  }

  private async work(): Promise<void> {
    while ((await this.api("STREAM.INFO.JOBS")).state?.messages !== 0) {
      const client = await this.connected();
      const inbox = client.newInbox();
      client.subscribe(inbox, ({ reply, payload }) => {
        if (reply === "") return;
        client.publish({ subject: reply, payload: ANSWERS[Number(payload.toString()) % 3]! });
        this.onAnswered();
      });
      const payload = JSON.stringify({ batch: this.world.random.integer(1, 4), no_wait: true });
      client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.JOBS.C", payload }, inbox);
      await this.world.sleep(this.world.random.spread(100, 1000));
    }
    this.finished = true;
    this.onAnswered();
  }

  /** Soon after a job is answered, which is when its letter is on its way. */
  private async strike(): Promise<void> {
    while (!this.finished) {
      await new Promise<void>((resolve) => (this.onAnswered = resolve));
      await this.site.strike();
    }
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
      const { state } = await this.api(`STREAM.INFO.${name}`);
      for (let seq = 1; seq <= state!.messages; seq++) {
        const { message } = await this.api(`STREAM.MSG.GET.${name}`, { seq });
        jobs.push(Number(Buffer.from(message!.data, "base64").toString()));
      }
    }
    return jobs;
  }

  private putStream(verb: string, name: string, subject: string, more = {}): Promise<Reply> {
    return this.api(`STREAM.${verb}.${name}`, {
      name,
      subjects: [subject],
      num_replicas: this.replicas,
      ...more,
    });
  }

  private api(subject: string, body?: object): Promise<Reply> {
    return this.insist({
      subject: `$JS.API.${subject}`,
      payload: body === undefined ? "" : JSON.stringify(body),
    });
  }

  /** Asks until it succeeds, or is refused a subject. */
  private async insist(message: Outgoing): Promise<Reply> {
    for (;;) {
      const client = await this.connected();
      const answer = await this.site.within(client.request(message));
      const reply = parse(answer);
      if (reply !== undefined && (reply.error === undefined || reply.error.err_code === SUBJECT_TAKEN))
        return reply;
      if (answer === undefined) client.close();
      await this.world.sleep(100);
    }
  }

  private async connected(): Promise<NatsClient> {
    if (this.client?.closed !== false) this.client = await this.site.connect();
    return this.client;
  }
}

function parse(answer: Received | undefined): Reply | undefined {
  return answer === undefined || answer.payload.length === 0
    ? undefined
    : (JSON.parse(answer.payload.toString()) as Reply);
}
