// Streams of each retention are mirrored and sourced while servers lose power, links break, leaders step down,
// a taker is reconfigured, and an origin is deleted and created again.
import { outgoing, type Reply, type Visitor } from "./client/visitor.js";
import { compare, CopyModel, type Held } from "./model/copy-model.js";
import type { World } from "./platform/index.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const MESSAGES_EACH = 20;
const DUPLICATE_WINDOW_NS = 3600e9;
const SETTLE_MS_MAX = 120_000;
const NO_MESSAGE = 10037;
const NO_STREAM = 10059;
const RETENTIONS = { LIMITS: "limits", QUEUE: "workqueue", INTEREST: "interest", REBORN: "limits" };
const ORIGINS = Object.keys(RETENTIONS);
const SOURCES = ORIGINS.map((name) => ({ name }));

export function simulateMirrors(site: Site): Promise<void> {
  return new Run(site, site.world, site.visitor({ accepts: [NO_MESSAGE, NO_STREAM] })).run();
}

class Run {
  private readonly model = new CopyModel();
  private finished = false;

  constructor(
    private readonly site: Site,
    private readonly world: World,
    private readonly visitor: Visitor,
  ) {}

  async run(): Promise<void> {
    const { model } = this;
    await this.site.start();
    await this.site.reserve("ALL");
    for (const [name, retention] of Object.entries(RETENTIONS)) await this.createOrigin(name, retention);
    await this.create("WHOLE", { mirror: { name: "LIMITS" } });
    await this.create("PART", { mirror: { name: "WHOLE", filter_subject: "*.a" } });
    await this.create("SECOND", { mirror: { name: "INTEREST" } });
    const all = await this.create("ALL", { sources: SOURCES });
    // An interest stream drops what is published before anyone wants it.
    await this.settle("INTEREST", ({ consumer_count }) => consumer_count === 2);

    const publish = async (): Promise<void> => {
      await Promise.all(ORIGINS.map((name) => this.publish(name)));
      this.finished = true;
    };
    await Promise.all([this.site.underFaults(publish), this.meddle(all)]);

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
      const { seq } = await this.visitor.insist(outgoing(subject, { "Nats-Msg-Id": body }, body));
      this.model.record(origin, { sequence: seq!, subject, body });
      this.site.provoke();
      if (random.chance(0.6)) await this.world.sleep(random.spread(1, 4000));
    }
  }

  /** Once its messages have been copied, since they go with it. */
  private async recreate(origin: string): Promise<void> {
    const lastBody = this.model.publishedTo(origin).at(-1)?.body;
    const lastCopy = async (): Promise<string> =>
      atob(
        (await this.visitor.api("STREAM.MSG.GET.ALL", { last_by_subj: `${origin}.*` })).message?.data ?? "",
      );
    while ((await lastCopy()) !== lastBody) await this.world.sleep(500);
    await this.visitor.api(`STREAM.DELETE.${origin}`);
    // A delete or a publish that was given up on must not reach the new stream.
    await this.world.sleep(30_000);
    await this.createOrigin(origin, "limits");
  }

  /** A limit on size makes the taker refuse part of a run, and each update outdates the run that is under way. */
  private async meddle(config: object): Promise<void> {
    const { random } = this.world;
    while (!this.finished) {
      await this.visitor.api("STREAM.UPDATE.ALL", { ...config, max_msg_size: random.integer(150, 350) });
      await this.world.sleep(random.spread(100, 3000));
      const subject = `$JS.API.STREAM.LEADER.STEPDOWN.${random.pick([...ORIGINS, "ALL", "WHOLE"])}`;
      if (this.site.size > 1) (await this.visitor.connection()).publish({ subject, payload: "" });
    }
    await this.world.sleep(30_000);
    await this.visitor.api("STREAM.UPDATE.ALL", config);
  }

  private async contents(name: string, count: number): Promise<Held[]> {
    await this.settle(name, ({ messages }) => messages >= count);
    return (await this.visitor.messages(name)).map(({ payload, ...held }) => ({ ...held, body: payload }));
  }

  private async settle(name: string, isDone: (state: NonNullable<Reply["state"]>) => boolean): Promise<void> {
    for (const deadlineMs = this.world.nowMs + SETTLE_MS_MAX; ; await this.world.sleep(500)) {
      const info = await this.visitor.api(`STREAM.INFO.${name}`);
      if (info.state !== undefined && isDone(info.state)) return;
      demand(
        this.world.nowMs < deadlineMs,
        `${name} is stuck: ${JSON.stringify({ ...info, config: undefined })}`,
      );
    }
  }

  private createOrigin(name: string, retention: string): Promise<object> {
    return this.create(name, { subjects: [`${name}.*`], retention, duplicate_window: DUPLICATE_WINDOW_NS });
  }

  private async create(name: string, settings: object): Promise<object> {
    const config = { name, num_replicas: this.world.random.pick([1, this.site.size]), ...settings };
    await this.visitor.api(`STREAM.CREATE.${name}`, config);
    return config;
  }
}
