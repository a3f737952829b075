// Streams of each retention are mirrored and sourced while servers lose power, links break, leaders step down,
// a taker is reconfigured, and an origin is deleted and created again.
import type { NatsClient, Outgoing } from "./client/nats-client.js";
import { compare, CopyModel, type Held } from "./model/copy-model.js";
import { World } from "./platform/index.js";
import { Site } from "./site.js";
import { demand } from "./violation.js";

const MESSAGES_EACH = 20;
const RUN_MS_MAX = 1_800_000;
const SETTLE_MS_MAX = 120_000;
const NO_MESSAGE = 10037;
const NO_STREAM = 10059;
const RETENTIONS = { LIMITS: "limits", QUEUE: "workqueue", INTEREST: "interest", REBORN: "limits" };
const ORIGINS = Object.keys(RETENTIONS);
const SOURCES = ORIGINS.map((name) => ({ name }));

interface Reply {
  readonly error?: { readonly err_code: number };
  readonly seq?: number;
  readonly state?: { readonly messages: number; readonly consumer_count: number };
  readonly message?: { seq: number; time: string; subject: string; data: string };
}

export async function simulateMirrors(seed: number, size: number): Promise<void> {
  const world = new World(seed);
  await world.run(new Run(world, size).run(), RUN_MS_MAX);
}

class Run {
  private readonly site: Site;
  private readonly model = new CopyModel();
  private client: NatsClient | undefined;
  private finished = false;
  private onPublished = (): void => {};

  constructor(
    private readonly world: World,
    private readonly size: number,
  ) {
    this.site = new Site(world, size);
  }

  async run(): Promise<void> {
    const { model } = this;
    await this.site.start();
    for (const [name, retention] of Object.entries(RETENTIONS)) await this.createOrigin(name, retention);
    await this.create("WHOLE", { mirror: { name: "LIMITS" } });
    await this.create("PART", { mirror: { name: "WHOLE", filter_subject: "*.a" } });
    await this.create("SECOND", { mirror: { name: "INTEREST" } });
    const all = await this.create("ALL", { sources: SOURCES });
    // An interest stream drops what is published before anyone wants it.
    await this.settle("INTEREST", ({ consumer_count }) => consumer_count === 2);

    const publishing = Promise.all(ORIGINS.map((name) => this.publish(name))).then(() => {
      this.finished = true;
      this.onPublished();
    });
    await Promise.all([publishing, this.strike(), this.meddle(all)]);

    const wantsPart = (subject: string): boolean => subject.endsWith(".a");
    const partCount = model.publishedTo("LIMITS").filter(({ subject }) => wantsPart(subject)).length;
    const whole = await this.contents("WHOLE", MESSAGES_EACH);
    model.checkMirror("WHOLE", whole, "LIMITS");
    model.checkMirror("PART", await this.contents("PART", partCount), "LIMITS", wantsPart);
    model.checkMirror("SECOND", await this.contents("SECOND", MESSAGES_EACH), "INTEREST");
    model.checkSourced("ALL", await this.contents("ALL", ORIGINS.length * MESSAGES_EACH), ORIGINS);
    const times = (held: Held[]): string[] => held.map(({ time }) => time);
    compare("WHOLE", times(whole), times(await this.contents("LIMITS", MESSAGES_EACH)));
    for (const name of ["QUEUE", "INTEREST"]) await this.settle(name, ({ messages }) => messages === 0);
  }

  private async publish(origin: string): Promise<void> {
    const { random } = this.world;
    for (let count = 0; count < MESSAGES_EACH; count++) {
      if (origin === "REBORN" && count === MESSAGES_EACH / 2) await this.recreate(origin);
      const subject = `${origin}.${random.pick(["a", "b"])}`;
      const body = `${origin}-${count}`.padEnd(random.integer(0, 100), ".");
      const headerBlock = Buffer.from(`NATS/1.0\r\nNats-Msg-Id: ${body}\r\n\r\n`);
      const { seq } = await this.insist({ subject, headerBlock, payload: body });
      this.model.record(origin, { sequence: seq!, subject, body });
      this.onPublished();
      if (random.chance(0.6)) await this.world.sleep(random.spread(1, 4000));
    }
  }

  /** Once its messages have been copied, since they go with it. */
  private async recreate(origin: string): Promise<void> {
    const lastBody = this.model.publishedTo(origin).at(-1)?.body;
    const lastCopy = async (): Promise<string> =>
      atob((await this.api("STREAM.MSG.GET.ALL", { last_by_subj: `${origin}.*` })).message?.data ?? "");
    while ((await lastCopy()) !== lastBody) await this.world.sleep(500);
    await this.api(`STREAM.DELETE.${origin}`);
    // A delete or a publish that was given up on must not reach the new stream.
    await this.world.sleep(30_000);
    await this.createOrigin(origin, "limits");
  }

  /** Soon after a publish, which is when its copies are on their way. */
  private async strike(): Promise<void> {
    while (!this.finished) {
      await new Promise<void>((resolve) => (this.onPublished = resolve));
      await this.site.strike();
    }
  }

  /** A limit on size makes the taker refuse part of a run, and each update outdates the run that is under way. */
  private async meddle(config: object): Promise<void> {
    const { random } = this.world;
    while (!this.finished) {
      await this.api("STREAM.UPDATE.ALL", { ...config, max_msg_size: random.integer(150, 350) });
      await this.world.sleep(random.spread(100, 3000));
      const subject = `$JS.API.STREAM.LEADER.STEPDOWN.${random.pick([...ORIGINS, "ALL", "WHOLE"])}`;
      if (this.size > 1) (await this.connected()).publish({ subject, payload: "" });
    }
    await this.world.sleep(30_000);
    await this.api("STREAM.UPDATE.ALL", config);
  }

  private async contents(name: string, count: number): Promise<Held[]> {
    await this.settle(name, ({ messages }) => messages >= count);
    const held: Held[] = [];
    for (;;) {
      const seq = (held.at(-1)?.sequence ?? 0) + 1;
      const { message } = await this.api(`STREAM.MSG.GET.${name}`, { seq, next_by_subj: ">" });
      if (message === undefined) return held;
      held.push({
        sequence: message.seq,
        time: message.time,
        subject: message.subject,
        body: atob(message.data),
      });
    }
  }

  private async settle(name: string, isDone: (state: NonNullable<Reply["state"]>) => boolean): Promise<void> {
    for (const deadlineMs = this.world.nowMs + SETTLE_MS_MAX; ; await this.world.sleep(500)) {
      const info = await this.api(`STREAM.INFO.${name}`);
      if (info.state !== undefined && isDone(info.state)) return;
      demand(
        this.world.nowMs < deadlineMs,
        `${name} is stuck: ${JSON.stringify({ ...info, config: undefined })}`,
      );
    }
  }

  private createOrigin(name: string, retention: string): Promise<object> {
    return this.create(name, { subjects: [`${name}.*`], retention, duplicate_window: RUN_MS_MAX * 1e6 });
  }

  private async create(name: string, settings: object): Promise<object> {
    const config = { name, num_replicas: this.world.random.pick([1, this.size]), ...settings };
    await this.api(`STREAM.CREATE.${name}`, config);
    return config;
  }

  private api(subject: string, body?: object): Promise<Reply> {
    return this.insist({
      subject: `$JS.API.${subject}`,
      payload: body === undefined ? "" : JSON.stringify(body),
    });
  }

  /** Asks until it succeeds, or what it asks for is not there. */
  private async insist(message: Outgoing): Promise<Reply> {
    for (;;) {
      const client = await this.connected();
      const answer = await this.site.within(client.request(message));
      const reply = answer?.payload.length ? (JSON.parse(answer.payload.toString()) as Reply) : undefined;
      if (reply && (!reply.error || [NO_MESSAGE, NO_STREAM].includes(reply.error.err_code))) return reply;
      if (answer === undefined) client.close();
      await this.world.sleep(100);
    }
  }

  private async connected(): Promise<NatsClient> {
    if (this.client?.closed !== false) this.client = await this.site.connect();
    return this.client;
  }
}
