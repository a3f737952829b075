// Erasing, backing up and restoring, on servers that crash and are cut off.
import { type Backup, backUp, restore } from "./client/backup.js";
import type { NatsClient } from "./client/nats-client.js";
import { outgoing, type Visitor } from "./client/visitor.js";
import type { World } from "./platform/index.js";
import { filesHolding } from "./remains.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const ANSWER_WAIT_MS = 20_000;
/** More than an erasure or an abandoned restore waits for anything. */
const SETTLE_MS = 70_000;
/** The least that a real server has. A transfer counts as 4 MiB, which would be all of a shrunken budget. */
const BUDGET_BYTES = 16 * 1024 * 1024;
const NOT_FOUND = [10037, 10043, 10059];

export function simulateBackups(site: Site): Promise<void> {
  return new Story(site, site.world, site.visitor({ accepts: NOT_FOUND, waitMs: ANSWER_WAIT_MS })).run();
}

class Story {
  /** By sequence. */
  private readonly payloads = new Map<number, string>();
  private readonly erased: string[] = [];
  private published = 0;

  constructor(
    private readonly site: Site,
    private readonly world: World,
    private readonly visitor: Visitor,
  ) {}

  async run(): Promise<void> {
    const { site, world } = this;
    site.budgetBytes = BUDGET_BYTES;
    await site.start();
    await this.visitor.api("STREAM.CREATE.S", this.drawConfig());
    for (let round = 0; round < 4; round++) {
      await this.visitor.api("STREAM.UPDATE.S", this.drawConfig());
      const isCalm = round === 0;
      await Promise.all([this.work(isCalm), isCalm || site.strike()]);
    }
    await world.sleep(SETTLE_MS);
    for (const marker of this.erased) this.demandGone(marker, "after every server had returned");

    const [backup] = await Promise.all([this.takeBackup(), site.strike()]);
    await this.visitor.api("STREAM.DELETE.S");
    await this.restoreUnderFaults(backup);
    await site.strike();
    for (const [seq, payload] of this.payloads) {
      const { message } = await this.visitor.api("STREAM.MSG.GET.S", { seq });
      demand(message?.data === Buffer.from(payload).toString("base64"), `message ${seq} was not restored`);
    }
    const { seq = 0 } = await this.visitor.insist(outgoing("S.a"));
    demand(seq > backup.state.last_seq, `the restored stream gave out sequence ${seq} again`);

    await this.visitor.api("STREAM.DELETE.S");
    await world.sleep(SETTLE_MS);
    const left = this.site.hosts.flatMap((host) => world.machine(host).disk.list("/data/streams"));
    demand(left.length === 0, `a restore that failed left ${left.join(", ")}`);
  }

  private drawConfig(): object {
    const compression = this.world.random.pick(["none", "s2"]);
    return {
      name: "S",
      subjects: ["S.>"],
      num_replicas: this.site.size,
      compression,
      duplicate_window: 3600e9,
    };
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
    const { seq } = await this.visitor.insist(outgoing("S.a", { "Nats-Msg-Id": `<secret ${id}>` }, payload));
    this.payloads.set(seq!, payload);
  }

  private async erase(seq: number, isCalm: boolean): Promise<void> {
    const marker = /^<.*?>/.exec(this.payloads.get(seq)!)![0];
    this.payloads.delete(seq);
    this.erased.push(marker);
    const { error } = await this.visitor.api("STREAM.MSG.DELETE.S", { seq });
    // In a cluster the answer does not speak for a server that is away.
    if (error === undefined && (isCalm || this.site.size === 1))
      this.demandGone(marker, "when its erasure was answered");
  }

  private demandGone(marker: string, when: string): void {
    const files = this.site.hosts.flatMap((host) =>
      filesHolding(this.world.machine(host).disk, marker)
        // What was set aside as damaged is the operator's to remove.
        .filter((path) => !path.includes("/damaged/"))
        .map((path) => host + path),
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
      const { state } = await this.visitor.api("STREAM.INFO.S");
      demand(typeof outcome !== "string" || !outcome.includes("damaged"), "a complete backup is damaged");
      demand(state !== undefined || typeof outcome !== "object", "a restore that succeeded was undone");
      if (state === undefined) continue;
      return demand(
        state.messages === this.payloads.size,
        `a restore left ${state.messages} of the messages`,
      );
    }
  }

  private async attempt<T>(use: (client: NatsClient) => Promise<T>): Promise<T | undefined> {
    const client = await this.site.connect();
    const outcome = await this.site.within(use(client), ANSWER_WAIT_MS);
    client.close();
    return outcome;
  }
}
