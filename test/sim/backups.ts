// Erasing, backing up and restoring, on servers that crash and are cut off.
import { type Backup, backUp, restore } from "./client/backup.js";
import type { NatsClient } from "./client/nats-client.js";
import { World } from "./platform/index.js";
import { filesHolding } from "./remains.js";
import { runToEnd } from "./run-to-end.js";
import { Site } from "./site.js";
import { demand } from "./violation.js";

const RUN_MS_MAX = 3_600_000;
/** More than an erasure or an abandoned restore waits for anything. */
const SETTLE_MS = 70_000;
const NOT_FOUND = [10037, 10043, 10059];

interface Reply {
  readonly error?: { readonly err_code: number };
  readonly seq: number;
  readonly message?: { readonly data: string; readonly time: string };
  readonly state?: { readonly messages: number };
}

export async function simulateBackups(seed: number, size: number): Promise<void> {
  const world = new World(seed);
  await runToEnd(world, new Story(world, size).run(), RUN_MS_MAX);
}

class Story {
  private readonly site: Site;
  private readonly hosts: string[];
  /** By sequence. */
  private readonly payloads = new Map<number, string>();
  private readonly erased: string[] = [];
  private published = 0;

  constructor(
    private readonly world: World,
    private readonly size: number,
  ) {
    this.site = new Site(world, size);
    this.hosts = Array.from({ length: size }, (_, at) => `n${at + 1}`);
  }

  async run(): Promise<void> {
    const { site, world } = this;
    await site.start();
    await this.insist("$JS.API.STREAM.CREATE.S", this.drawConfig());
    for (let round = 0; round < 4; round++) {
      await this.insist("$JS.API.STREAM.UPDATE.S", this.drawConfig());
      const isCalm = round === 0;
      await Promise.all([this.work(isCalm), isCalm || site.strike()]);
    }
    await world.sleep(SETTLE_MS);
    for (const marker of this.erased) this.demandGone(marker, "after every server had returned");

    const [backup] = await Promise.all([this.takeBackup(), site.strike()]);
    await this.insist("$JS.API.STREAM.DELETE.S", "");
    await this.restoreUnderFaults(backup);
    await site.strike();
    for (const [seq, payload] of this.payloads) {
      const { message } = await this.insist("$JS.API.STREAM.MSG.GET.S", { seq });
      demand(message?.data === Buffer.from(payload).toString("base64"), `message ${seq} was not restored`);
    }
    const { seq } = await this.insist("S.a", "more");
    demand(seq > backup.state.last_seq, `the restored stream gave out sequence ${seq} again`);

    await this.insist("$JS.API.STREAM.DELETE.S", "");
    await world.sleep(SETTLE_MS);
    const left = this.hosts.flatMap((host) => world.machine(host).disk.list("/data/streams"));
    demand(left.length === 0, `a restore that failed left ${left.join(", ")}`);
  }

  private drawConfig(): object {
    const compression = this.world.random.pick(["none", "s2"]);
    return { name: "S", subjects: ["S.>"], num_replicas: this.size, compression, duplicate_window: 3600e9 };
  }

  private async work(isCalm: boolean): Promise<void> {
    const { random } = this.world;
    for (let steps = random.integer(5, 30); steps > 0; steps--) {
      if (this.payloads.size > 0 && random.chance(0.25))
        await this.erase(random.pick([...this.payloads.keys()]), isCalm);
      else await this.publish();
    }
  }

  private async publish(): Promise<void> {
    const id = ++this.published;
    const payload = `<secret ${id}>`.padEnd(this.world.random.spread(20, 3000), ".");
    const { seq } = await this.insist("S.a", payload, `NATS/1.0\r\nNats-Msg-Id: ${id}\r\n\r\n`);
    this.payloads.set(seq, payload);
  }

  private async erase(seq: number, isCalm: boolean): Promise<void> {
    const marker = /^<.*?>/.exec(this.payloads.get(seq)!)![0];
    this.payloads.delete(seq);
    this.erased.push(marker);
    const { error } = await this.insist("$JS.API.STREAM.MSG.DELETE.S", { seq });
    // In a cluster the answer does not speak for a server that is away.
    if (error === undefined && (isCalm || this.size === 1))
      this.demandGone(marker, "when its erasure was answered");
  }

  private demandGone(marker: string, when: string): void {
    const files = this.hosts.flatMap((host) =>
      filesHolding(this.world.machine(host).disk, marker).map((path) => host + path),
    );
    demand(files.length === 0, `${marker} was in ${files.join(", ")} ${when}`);
  }

  private async takeBackup(): Promise<Backup> {
    for (;;) {
      const backup = await this.attempt((client) =>
        backUp(client, "S", { chunk_size: 1024, window_size: 4096 }),
      );
      if (typeof backup === "object") return backup;
    }
  }

  private async restoreUnderFaults(backup: Backup): Promise<void> {
    const { random } = this.world;
    for (let tries = 0; ; tries++) {
      const faultAt =
        tries < 2 ? random.pick([random.integer(0, backup.archive.length), backup.archive.length]) : Infinity;
      let fault: Promise<void> | undefined;
      const outcome = await this.attempt((client) =>
        restore(client, backup, 8192, (offset) => void (offset >= faultAt && (fault ??= this.site.strike()))),
      );
      await fault;
      const { state } = await this.insist("$JS.API.STREAM.INFO.S", "");
      demand(state !== undefined || typeof outcome !== "object", "a restore that succeeded was undone");
      if (state === undefined) continue;
      return demand(
        state.messages === this.payloads.size,
        `a restore left ${state.messages} of the messages`,
      );
    }
  }

  /** Until it succeeds, or what it names is not there. */
  private async insist(subject: string, body: object | string, headers = ""): Promise<Reply> {
    const payload = typeof body === "string" ? body : JSON.stringify(body);
    for (;;) {
      const received = await this.attempt((client) =>
        client.request({ subject, payload, headerBlock: Buffer.from(headers) }),
      );
      const reply = received?.payload.length ? (JSON.parse(received.payload.toString()) as Reply) : undefined;
      if (reply !== undefined && (reply.error === undefined || NOT_FOUND.includes(reply.error.err_code)))
        return reply;
      await this.world.sleep(200);
    }
  }

  private async attempt<T>(use: (client: NatsClient) => Promise<T>): Promise<T | undefined> {
    const client = await this.site.connect();
    const outcome = await this.site.within(use(client), 20_000);
    client.close();
    return outcome;
  }
}
