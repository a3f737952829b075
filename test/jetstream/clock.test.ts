// A wall clock that is wrong by a day, and is then put right.
import { describe, expect, test } from "vitest";
import { ArchiveWriter } from "../../src/streams/features/backup/archive.js";
import { backUp, type Backup, restore } from "../sim/client/backup.js";
import { type Fields, outgoing } from "../sim/client/visitor.js";
import { EPOCH_MS } from "../sim/platform/clock.js";
import { World } from "../sim/platform/index.js";
import { runToEnd } from "../sim/run-to-end.js";
import { Site } from "../sim/site.js";
import { Trace } from "../sim/trace.js";

const SECOND = 1e9;
const DAY_MS = 86_400_000;
const FEATURES = { allow_msg_ttl: true, allow_msg_schedules: true, allow_direct: true };

function siteOf(size: number) {
  const world = new World(1);
  const lines: string[] = [];
  const site = new Site(world, size, new Trace(world, (line) => lines.push(line)));
  const visitor = site.visitor();
  const nowMs = () => EPOCH_MS + world.nowMs;
  const t = {
    world,
    site,
    visitor,
    lines,
    nowMs,
    timeIn: (ms: number) => new Date(nowMs() + ms).toISOString(),
    setClock: (offsetMs: number, host = "n1") => void (world.machine(host).clockOffsetMs = offsetMs),
    publish: (subject: string, fields?: Fields) => visitor.insist(outgoing(subject, fields)),
    subjects: async (stream = "S") => (await visitor.messages(stream)).map(({ subject }) => subject),
    consumer: (config: object, name = "C", stream = "S") =>
      visitor.api(`CONSUMER.CREATE.${stream}.${name}`, {
        stream_name: stream,
        config: { durable_name: name, ack_policy: "explicit", ...config },
      }),
    /** Gives the list to which each delivery's time of arrival is added. */
    async hear(subject: string) {
      const heardMs: number[] = [];
      (await visitor.connection()).subscribe(subject, () => heardMs.push(nowMs()));
      return heardMs;
    },
    async restart(offsetMs = world.machine("n1").clockOffsetMs) {
      world.machine("n1").powerCut();
      t.setClock(offsetMs);
      await site.startHost("n1");
    },
  };
  return t;
}

type Context = ReturnType<typeof siteOf>;

function scenario(name: string, run: (t: Context) => Promise<void>, size = 1) {
  test(name, () => {
    const t = siteOf(size);
    return runToEnd(t.world, run(t), 3_600_000);
  });
}

/** Each makes the stream, does `during` while the clock is wrong, and leaves the clock right. */
type Fault = (t: Context, config: object, during: () => Promise<unknown>) => Promise<void>;

const briefly =
  (offsetMs: number): Fault =>
  async (t, config, during) => {
    await t.site.start();
    await t.visitor.create("S", config);
    t.setClock(offsetMs);
    await during();
    t.setClock(0);
  };

const fromTheStart =
  (mend: (t: Context) => unknown): Fault =>
  async (t, config, during) => {
    t.setClock(DAY_MS);
    await t.site.start();
    await t.visitor.create("S", config);
    await during();
    await mend(t);
  };

describe.each([
  ["ahead for a moment", briefly(DAY_MS)],
  ["behind for a moment", briefly(-DAY_MS)],
  ["ahead from the start", fromTheStart((t) => t.setClock(0))],
  ["ahead until a restart", fromTheStart((t) => t.restart(0))],
])("after a clock that was %s", (_, fault) => {
  scenario("messages have the right time, and each TTL lasts as long as it says", async (t) => {
    await fault(t, FEATURES, () => t.publish("S.wrong", { "Nats-TTL": "20s" }));
    await t.publish("S.right", { "Nats-TTL": "5s" });
    const [, right] = await t.visitor.messages("S");
    expect(Math.abs(right!.timeMs - t.nowMs())).toBeLessThan(1000);
    await t.world.sleep(6000);
    await t.restart();
    expect(await t.subjects()).toEqual(["S.wrong"]);
    await t.world.sleep(15_000);
    expect(await t.subjects()).toEqual([]);
  });

  scenario("max_age and the duplicate window last as long as they say, through a checkpoint", async (t) => {
    const config = { max_age: 60 * SECOND, duplicate_window: 20 * SECOND };
    await fault(t, config, () => t.publish("S.1", { "Nats-Msg-Id": "1" }));
    await t.publish("S.2", { "Nats-Msg-Id": "2" });
    await t.consumer({});
    await t.restart();
    const repeat = async () => [
      (await t.publish("S.1", { "Nats-Msg-Id": "1" })).seq,
      (await t.publish("S.2", { "Nats-Msg-Id": "2" })).seq,
    ];
    expect(await repeat()).toEqual([1, 2]);
    await t.world.sleep(25_000);
    expect(await repeat()).toEqual([3, 4]);
    expect(await t.subjects()).toHaveLength(4);
    await t.world.sleep(40_000);
    expect((await t.visitor.messages("S")).map(({ sequence }) => sequence)).toEqual([3, 4]);
  });

  scenario("an ack wait and a backoff last as long as they say", async (t) => {
    await fault(t, {}, async () => {
      await t.consumer({ deliver_subject: "out", backoff: [10 * SECOND, 20 * SECOND] });
      await t.hear("out");
      await t.publish("S.a");
      await t.world.sleep(200);
    });
    const startMs = t.nowMs();
    await t.visitor.api("INFO");
    const heardMs = await t.hear("out");
    await t.world.sleep(35_000);
    expect(heardMs.map((ms) => Math.round((ms - startMs) / 10_000))).toEqual([1, 3]);
  });

  scenario("a pause ends when it says", async (t) => {
    const pause_until = t.timeIn(20_000);
    await fault(t, {}, () => t.consumer({ deliver_subject: "out", pause_until }));
    await t.publish("S.a");
    const heardMs = await t.hear("out");
    await t.world.sleep(25_000);
    expect(heardMs.map((ms) => Math.round((ms - Date.parse(pause_until)) / 1000))).toEqual([0]);
  });

  scenario("recurring schedules go on", async (t) => {
    await fault(t, FEATURES, async () => {
      await t.publish("S.a", { "Nats-Schedule": "@every 10s", "Nats-Schedule-Target": "S.every" });
      await t.publish("S.b", { "Nats-Schedule": "0 30 * * * *", "Nats-Schedule-Target": "S.cron" });
      await t.world.sleep(200);
    });
    await t.world.sleep(25_000);
    expect((await t.subjects()).filter((subject) => subject === "S.every").length).toBeGreaterThanOrEqual(2);
    await t.world.sleep(1_800_000);
    const firings = (await t.visitor.messages("S")).filter(({ subject }) => subject === "S.cron");
    expect(firings.at(-1)?.time).toMatch(/^2030-01-01T00:30:00/);
  });

  scenario("a time is found in the stream, its mirror and its restored copy", async (t) => {
    await fault(t, FEATURES, () => t.publish("S.1"));
    const times: string[] = [];
    for (const subject of ["S.2", "S.3"]) {
      await t.world.sleep(2000);
      times.push(t.timeIn(0));
      await t.world.sleep(2000);
      await t.publish(subject);
    }
    await t.visitor.api("STREAM.CREATE.M", { name: "M", mirror: { name: "S" } });
    await t.visitor.api("STREAM.CREATE.L", { name: "L", mirror: { name: "S", opt_start_time: times[1] } });
    await t.world.sleep(1000);
    expect(await t.subjects("L")).toEqual(["S.3"]);
    const client = await t.visitor.connection();
    const backup = (await backUp(client, "S")) as Backup;
    await restore(client, { ...backup, config: { name: "R" } });
    await t.restart();

    for (const stream of ["S", "M", "R"]) {
      const find = async (start_time: string) =>
        (await t.visitor.api(`STREAM.MSG.GET.${stream}`, { start_time })).message?.seq;
      const [first] = await t.visitor.messages(stream);
      const found = [await find(first!.time), await find(times[1]!), await find(t.timeIn(0))];
      expect(found).toEqual([1, 3, undefined]);
      const start = { deliver_policy: "by_start_time", opt_start_time: times[1] };
      expect(await t.consumer(start, "C", stream)).toMatchObject({ num_pending: 1 });
    }
    expect(await t.visitor.api("STREAM.MSG.GET.S", { start_time: times[0] })).toMatchObject({
      message: { seq: 2 },
    });
  });
});

describe.each([DAY_MS, -DAY_MS])("a clock that is off by %i ms for a moment", (offsetMs) => {
  async function blip(t: Context) {
    t.setClock(offsetMs);
    await t.publish("S.wrong");
    await t.world.sleep(3000);
    t.setClock(0);
    await t.publish("S.right");
  }

  scenario("costs no earlier message its life, its id or its place in a search", async (t) => {
    await t.site.start();
    await t.visitor.create("S", { ...FEATURES, max_age: 3600 * SECOND });
    const start_time = t.timeIn(0);
    await t.publish("S.early", { "Nats-TTL": "1m", "Nats-Msg-Id": "1" });
    await blip(t);
    expect(await t.publish("S.early", { "Nats-Msg-Id": "1" })).toMatchObject({ seq: 1 });
    expect(await t.subjects()).toEqual(["S.early", "S.wrong", "S.right"]);
    expect(await t.visitor.api("STREAM.MSG.GET.S", { start_time })).toMatchObject({ message: { seq: 1 } });

    const heardMs = await t.hear("out");
    await t.consumer({ deliver_subject: "out", replay_policy: "original" });
    await t.world.sleep(5000);
    expect(heardMs).toHaveLength(3);
  });

  scenario("fires no schedule out of its time", async (t) => {
    await t.site.start();
    await t.visitor.create("S", FEATURES);
    for (const [at, pattern] of ["@at 2030-01-01T00:10:00Z", "0 20 0 * * *"].entries())
      await t.publish(`S.job.${at}`, { "Nats-Schedule": pattern, "Nats-Schedule-Target": "S.out" });
    await t.world.sleep(1000);
    await blip(t);
    await t.world.sleep(1_800_000);
    const firings = (await t.visitor.messages("S")).filter(({ subject }) => subject === "S.out");
    expect(firings.map(({ time }) => time.slice(11, 19))).toEqual(["00:10:00", "00:20:00"]);
  });

  scenario(
    "on one node of three changes nothing, though that node comes to lead",
    async (t) => {
      t.setClock(offsetMs, "n2");
      await t.site.start();
      await t.visitor.create("S", { ...FEATURES, num_replicas: 3, max_age: 3600 * SECOND });
      await t.publish("S.early");
      while ((await t.visitor.api("STREAM.INFO.S")).cluster?.leader !== "n2")
        await t.visitor.ask(
          outgoing("$JS.API.STREAM.LEADER.STEPDOWN.S", {}, '{"placement":{"preferred":"n2"}}'),
        );
      await t.publish("S.late", { "Nats-TTL": "10s" });
      const stored = await t.visitor.messages("S");
      expect(stored.map(({ timeMs }) => Math.abs(timeMs - t.nowMs()) < 60_000)).toEqual([true, true]);
      await t.world.sleep(11_000);
      expect(await t.subjects()).toEqual(["S.early"]);
      expect(t.lines.filter((line) => line.includes("server's clock"))).toEqual([
        expect.stringMatching(/n2 logs: This server's clock is 86400 s/),
      ]);
    },
    3,
  );
});

scenario("a clock that was behind until a restart costs no earlier message its life", async (t) => {
  await t.site.start();
  await t.visitor.create("S", { max_age: 3600 * SECOND });
  await t.publish("S.early");
  await t.restart(-DAY_MS);
  await t.publish("S.wrong");
  await t.restart(0);
  await t.publish("S.right");
  expect(await t.subjects()).toEqual(["S.early", "S.wrong", "S.right"]);
});

scenario(
  "messages that come stamped with tomorrow, from a backup or an origin, hold nothing up",
  async (t) => {
    await t.site.start();
    const seconds = (EPOCH_MS + DAY_MS) / 1000;
    const writer = new ArchiveWriter({ config: {}, firstSequence: 1, lastSequence: 2, lastTime: 0n });
    for (const [at, fields] of [{}, { "Nats-TTL": "5s" }].entries()) {
      const bytes = outgoing("", fields as Fields).headerBlock!;
      const body = { bytes, start: 0, end: bytes.length, headerBytes: bytes.length };
      writer.message({ sequence: at + 1, seconds, nanoseconds: at, subject: `S.${at + 1}`, ...body });
    }
    writer.end();
    const limits = { max_age: 20 * SECOND, allow_msg_ttl: true };
    const config = { name: "S", subjects: ["S.>"], ...limits };
    await restore(await t.visitor.connection(), {
      config,
      state: { messages: 2, last_seq: 2 },
      archive: writer.take(),
    });
    await t.visitor.api("STREAM.CREATE.M", { name: "M", mirror: { name: "S" }, ...limits });
    await t.publish("S.3");
    expect((await t.visitor.messages("S"))[2]!.time).toMatch(/^2030-01-01/);
    await t.world.sleep(7000);
    for (const stream of ["S", "M"]) expect(await t.subjects(stream)).toEqual(["S.1", "S.3"]);
    await t.world.sleep(15_000);
    for (const stream of ["S", "M"]) expect(await t.subjects(stream)).toEqual([]);
  },
);

scenario(
  "a source takes all that a memory stream has after a restart, though its last copy was from tomorrow",
  async (t) => {
    for (const host of t.site.hosts) t.setClock(DAY_MS, host);
    await t.site.start();
    await t.visitor.create("S", { storage: "memory" });
    await t.visitor.create("T", { sources: [{ name: "S" }], num_replicas: 3 });
    await t.publish("S.1");
    await t.world.sleep(1000);
    for (const host of t.site.hosts) t.setClock(0, host);
    await t.site.start();
    await t.publish("S.2");
    await t.world.sleep(10_000);
    expect(await t.subjects("T")).toEqual(["S.1", "S.2"]);
  },
  3,
);

scenario("a clock that is put right while a stream is idle expires nothing at the next start", async (t) => {
  t.setClock(-DAY_MS);
  const server = await t.site.startHost("n1");
  await t.visitor.create("S", { max_age: 600 * SECOND });
  await t.publish("S.1");
  t.setClock(0);
  await server.close();
  await t.restart();
  await t.world.sleep(1000);
  expect(await t.subjects()).toEqual(["S.1"]);
  await t.world.sleep(600_000);
  expect(await t.subjects()).toEqual([]);
});

/** Raises `max_age` from one minute to ten, and starts the host after the first has passed. */
async function expectRaisedAgeToHold(t: Context, config: object, returning: string) {
  await t.world.sleep(10_000);
  const patient = t.site.visitor({ waitMs: 30_000 });
  const updated = await patient.api("STREAM.UPDATE.S", { ...config, max_age: 600 * SECOND });
  expect(updated.config.max_age).toBe(600 * SECOND);
  await t.world.sleep(120_000);
  await t.site.startHost(returning);
  await t.world.sleep(10_000);
  expect(await t.subjects()).toEqual(["S.1"]);
  await t.world.sleep(500_000);
  expect(await t.subjects()).toEqual([]);
}

scenario(
  "a max_age that is raised while a stream has no leader keeps the messages that the old one would expire",
  async (t) => {
    await t.site.start();
    await t.visitor.create("S", { max_age: 60 * SECOND, num_replicas: 3 });
    const { config, cluster } = await t.visitor.api("STREAM.INFO.S");
    // The one that returns lacks the message, so the one that has heard of the update is elected.
    const [returning, other] = cluster.replicas.map(({ name }: { name: string }) => name);
    t.world.machine(returning).powerCut();
    await t.publish("S.1");
    t.world.machine(other).powerCut();
    await expectRaisedAgeToHold(t, config, returning);
  },
  5,
);

scenario(
  "a max_age that is raised while a stream's only server is down keeps them too",
  async (t) => {
    await t.site.start();
    await t.visitor.create("S", { max_age: 60 * SECOND, num_replicas: 1 });
    const { config, cluster } = await t.visitor.api("STREAM.INFO.S");
    await t.publish("S.1");
    t.world.machine(cluster.leader).powerCut();
    await expectRaisedAgeToHold(t, config, cluster.leader);
  },
  3,
);

scenario(
  "a clock that slips back by under a second takes no id out of the duplicate window early",
  async (t) => {
    await t.site.start();
    await t.visitor.create("S", { duplicate_window: 60 * SECOND });
    const publish = (id: number) => t.publish("S.a", { "Nats-Msg-Id": `${id}` });
    // So many that their table is dropped whole once the newest has expired.
    await Promise.all(Array.from({ length: 4100 }, (_, id) => publish(id)));
    const { seq } = await publish(-1);
    t.setClock(-900);
    await publish(-2);
    await t.world.sleep(60_400);
    expect(await publish(-1)).toMatchObject({ seq, duplicate: true });
  },
);
