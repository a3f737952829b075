import { describe, expect, test } from "vitest";
import { innerEndpoint, messageOf } from "../../../src/routing/message.js";
import { payloadOf } from "../../../src/support/headers.js";
import { EDGE, linkedSites, numbered } from "./sites.js";

const MIB = 1024 * 1024;
const SOURCE = { sources: [EDGE] };
const MIRROR = { mirror: EDGE };
const QUEUE = { retention: "workqueue" };
const bodyOf = (message) => payloadOf(message).toString().trimEnd();
const withoutInfo = (target: string) => target.includes(".STREAM.INFO.");

describe.each(["limits", "workqueue", "interest"])("from a %s stream in another cluster", (retention) => {
  test.each([1, 2, 3, 4])(
    "cuts, losses and power cuts leave no gap and no duplicate (seed %i)",
    async (seed) => {
      const t = await linkedSites({ retention }, { seed });
      const { world, hub, edge, link } = t;
      const roll = (count: number) => Math.floor(world.random.fraction() * count);
      if (seed === 4) link.denies = withoutInfo;
      await hub.put("T", { ...(seed % 2 ? SOURCE : MIRROR), persist_mode: seed === 3 ? "async" : "default" });
      await world.advance(1000);
      link.loses = () => roll(150) === 0;
      for (let round = 0; round < 30; round++) {
        await edge.publish(numbered(20, 1 + 20 * round));
        await world.advance(roll(2) ? roll(30) : roll(300));
        const fault = roll(4);
        if (fault === 0) {
          link.cut();
          link.connect();
        } else if (fault < 3) await t.cutPower(fault === 1 ? hub : edge);
      }
      link.loses = () => false;
      expect(await t.progress(60_000)).toMatchObject({ lag: 0, error: undefined });
      expect(await hub.bodies("T")).toEqual(numbered(600));
      expect((await edge.info("S")).state.messages).toBe(retention === "limits" ? 600 : 0);
    },
  );

  test.each([
    [2, true],
    [3, true],
    [5, true],
    [2, false],
    [5, false],
  ])("a source reads one that was made again with %i messages (info allowed: %s)", async (count, hasInfo) => {
    const t = await linkedSites({ retention });
    if (!hasInfo) t.link.denies = withoutInfo;
    await t.hub.put("T", SOURCE);
    await t.world.advance(1000);
    await t.edge.publish(numbered(3));
    await t.world.advance(1000);
    await t.edge.api("STREAM.DELETE.S");
    expect((await t.progress()).error).toBe("stream not found");
    t.link.cut();
    await t.makeOrigin();
    if (retention === "interest")
      await t.edge.api("CONSUMER.CREATE.S.C", { stream_name: "S", config: { name: "C", ack_policy: "all" } });
    await t.edge.publish(numbered(count, 1, "new"));
    t.link.connect();
    expect((await t.progress()).error).toBeUndefined();
    expect(await t.hub.bodies("T")).toEqual([...numbered(3), ...numbered(count, 1, "new")]);
  });
});

test.each(["default", "async"])(
  "a taker with persist_mode %s has synced what it acknowledges",
  async (persist_mode) => {
    const t = await linkedSites(QUEUE);
    await t.hub.put("T", { ...SOURCE, persist_mode });
    for (const body of numbered(10)) {
      t.link.loses = (target) => {
        if (target.startsWith("$JS.FC.")) t.world.schedule(0, () => t.hub.machine.powerCut());
        return false;
      };
      await t.edge.publish([body]);
      await t.world.advance(1000);
      expect([t.hub.machine.running, await t.edge.bodies("S")]).toEqual([false, []]);
      await t.cutPower(t.hub);
    }
    expect(await t.hub.bodies("T")).toEqual(numbered(10));
  },
);

test("a source goes by sequence through a clock that is set back, and reads a new origin under it", async () => {
  const t = await linkedSites();
  await t.hub.put("T", SOURCE);
  await t.edge.publish(["a"]);
  await t.world.advance(1000);
  t.link.cut();
  t.edge.machine.clockOffsetMs = -3_600_000;
  await t.edge.publish(["b"]);
  t.link.connect();
  await t.world.advance(1000);
  t.link.cut();
  t.edge.machine.clockOffsetMs = -7_200_000;
  await t.edge.api("STREAM.DELETE.S");
  await t.makeOrigin();
  await t.edge.publish(["c", "d", "e"]);
  t.link.connect();
  await t.world.advance(1000);
  expect(await t.hub.bodies("T")).toEqual(["a", "b", "c", "d", "e"]);
});

test("a mirror takes nothing from a work queue that was made again, and the queue keeps it", async () => {
  const t = await linkedSites(QUEUE);
  await t.hub.put("T", MIRROR);
  await t.edge.publish(numbered(3));
  await t.world.advance(1000);
  await t.edge.api("STREAM.DELETE.S");
  await t.makeOrigin();
  await t.edge.publish(numbered(5, 1, "new"));
  expect((await t.progress(60_000)).error).toMatch(/has begun again/);
  expect([await t.hub.bodies("T"), await t.edge.bodies("S")]).toEqual([numbered(3), numbered(5, 1, "new")]);
  await t.edge.api("STREAM.PURGE.S", { seq: 4 });
  expect(await t.progress(31_000)).toMatchObject({ count: 5, error: undefined });
});

test("filters, transforms and starts apply", async () => {
  const t = await linkedSites();
  for (const subject of ["s.a", "s.b", "s.c"]) await t.edge.publish([subject], { subject });
  const { time } = (await t.edge.api("STREAM.MSG.GET.S", { seq: 3 })).message;
  const cases = {
    ONE: { filter_subject: "s.b" },
    TWO: { subject_transforms: [{ src: "s.a", dest: "x.a" }, { src: "s.c" }] },
    SEQUENCE: { opt_start_seq: 2 },
    TIME: { opt_start_time: time },
  };
  for (const [name, settings] of Object.entries(cases))
    await t.hub.put(name, { mirror: { ...EDGE, ...settings } });
  await t.world.advance(1000);
  const bodies = [];
  for (const name of Object.keys(cases)) bodies.push(await t.hub.bodies(name));
  expect(bodies).toEqual([["s.b"], ["s.a", "s.c"], ["s.b", "s.c"], ["s.c"]]);
  expect((await t.hub.api("STREAM.MSG.GET.TWO", { seq: 1 })).message.subject).toBe("x.a");
  expect((await t.hub.api("STREAM.MSG.GET.TIME", { seq: 3 })).message.time).toBe(time);
});

test("a consumer of the user's own is read, must take acks by flow control, and is not deleted", async () => {
  const t = await linkedSites(QUEUE);
  const make = (ack_policy: string) =>
    t.edge.api("CONSUMER.CREATE.S.C", {
      stream_name: "S",
      config: { durable_name: "C", deliver_subject: "deliver", ack_policy },
    });
  await make("explicit");
  await t.edge.publish(numbered(3));
  await t.hub.put("T", { sources: [{ ...EDGE, consumer: { name: "C", deliver_subject: "deliver" } }] });
  expect(await t.progress()).toMatchObject({
    count: 0,
    error: expect.stringMatching(/requires flow control/),
  });
  await t.edge.api("CONSUMER.DELETE.S.C");
  await make("flow_control");
  expect(await t.progress(5000)).toMatchObject({ count: 3, error: undefined });
  await t.hub.api("STREAM.DELETE.T");
  await t.world.advance(1000);
  expect([await t.edge.bodies("S"), await t.edge.consumers("S")]).toEqual([[], ["C"]]);
});

test("it says that the link is down, sets no timer meanwhile, and goes on as the link returns", async () => {
  const t = await linkedSites();
  await t.hub.put("T", SOURCE);
  await t.world.advance(1000);
  t.link.cut();
  await t.edge.publish(["a"]);
  expect((await t.progress(600_000)).error).toMatch(/no service import or leaf link/);
  const timers = t.hub.machine.liveTimers;
  t.link.connect();
  expect(await t.progress(100)).toMatchObject({ count: 1, error: undefined });
  t.link.cut();
  await t.hub.put("T", {}, "UPDATE");
  await t.world.advance(600_000);
  expect(t.hub.machine.liveTimers).toBe(timers);
});

test("an idle copy costs the link only a heartbeat every five seconds", async () => {
  const t = await linkedSites(QUEUE);
  await t.hub.put("T", SOURCE);
  await t.edge.publish(["a"]);
  await t.world.advance(1000);
  const before = t.link.bytes;
  expect((await t.progress(100_000)).active).toBeLessThan(5e9);
  expect(t.link.bytes - before).toBeLessThan(20 * 120);
});

test("a link that falls silent is reported, and what it then brings is stored once", async () => {
  const t = await linkedSites(QUEUE);
  await t.hub.put("T", SOURCE);
  await t.world.advance(1000);
  t.link.isSilent = true;
  await t.edge.publish(numbered(5));
  expect((await t.progress(30_000)).error).toMatch(/no answer to \$JS\.edge\.API/);
  t.link.isSilent = false;
  expect((await t.progress()).error).toBeUndefined();
  expect([await t.hub.bodies("T"), await t.edge.bodies("S")]).toEqual([numbered(5), []]);
});

test("a link on which one message takes minutes carries each once", async () => {
  const t = await linkedSites();
  t.link.bytesPerMs = 2;
  await t.edge.publish(numbered(8), { bytes: 500_000 });
  for (const name of ["T", "U"]) await t.hub.put(name, SOURCE);
  expect(await t.progress(4_500_000)).toMatchObject({ count: 8, error: undefined });
  expect(await t.hub.bodies("U")).toEqual(numbered(8));
  expect(t.link.bytes).toBeLessThan(9_000_000);
});

test.each([[["a", "large", "c"]], [["a", "large"]]])(
  "a message that the link drops stops the copy: %j",
  async (sent) => {
    const t = await linkedSites(QUEUE);
    t.link.loses = (_, message) => bodyOf(message) === "large";
    await t.hub.put("T", SOURCE);
    await t.edge.publish(sent);
    expect((await t.progress(60_000)).error).toMatch(
      /after sequence 1 is sent but does not arrive.*max_payload/,
    );
    expect([await t.hub.bodies("T"), await t.edge.bodies("S")]).toEqual([
      ["a"],
      expect.arrayContaining(sent.slice(1)),
    ]);
    await t.edge.api("STREAM.MSG.DELETE.S", { seq: 2 });
    expect(await t.progress(60_000)).toMatchObject({ count: sent.length - 1, error: undefined });
  },
);

test("a full taker waits, says why, asks for little, and leaves the rest in the queue", async () => {
  const t = await linkedSites(QUEUE);
  await t.edge.publish(numbered(10), { bytes: 10_000 });
  await t.hub.put("T", { ...SOURCE, max_msgs: 4, discard: "new" });
  expect(await t.progress(600_000)).toMatchObject({
    count: 4,
    lag: 6,
    error: expect.stringMatching(/maximum messages/),
  });
  expect(await t.edge.bodies("S")).toEqual(expect.arrayContaining(numbered(6, 5)));
  expect(t.link.bytes).toBeLessThan(1_000_000);
  await t.hub.put("T", SOURCE, "UPDATE");
  expect(await t.progress(3000)).toMatchObject({ lag: 0, error: undefined });
  expect([await t.hub.bodies("T"), await t.edge.bodies("S")]).toEqual([numbered(10), []]);
});

test("a message that the taker refuses holds it up only until it is deleted from the origin", async () => {
  const t = await linkedSites();
  await t.edge.publish(["large"], { bytes: 2000 });
  await t.hub.put("T", { ...SOURCE, max_msg_size: 1000 });
  expect((await t.progress()).error).toMatch(/can not be stored/);
  await t.edge.api("STREAM.MSG.DELETE.S", { seq: 1 });
  expect(await t.progress(15_000)).toMatchObject({ lag: 0, error: undefined });
});

test("many copies catch up at once within a small budget, and the link carries little twice", async () => {
  const t = await linkedSites({}, { hubBudgetBytes: 64 * MIB });
  await t.edge.publish(numbered(100), { bytes: 40_000 });
  t.link.cut();
  const names = ["T", ...numbered(9)];
  for (const name of names) await t.hub.put(name, MIRROR);
  let peakBytes = 0;
  t.link.loses = () => !(peakBytes = Math.max(1, peakBytes, t.hub.machine.budget.bytesOf("transfers")));
  t.link.connect();
  await t.world.advance(20_000);
  for (const name of names) expect((await t.hub.info(name)).state.messages).toBe(100);
  expect(peakBytes).toBeLessThan(9 * MIB);
  expect(t.link.bytes).toBeLessThan(1.2 * names.length * 100 * 40_000);
  expect(t.hub.machine.budget.bytesOf("transfers")).toBe(0);
});

test("a taker in one server's memory acknowledges nothing, and says so", async () => {
  const t = await linkedSites(QUEUE);
  await t.edge.publish(numbered(3));
  await t.hub.put("T", { ...SOURCE, storage: "memory" });
  expect(await t.progress(20_000)).toMatchObject({
    count: 3,
    error: expect.stringMatching(/not acknowledged/),
  });
  expect(await t.edge.bodies("S")).toEqual(numbered(3));
});

test("answers that may not cross the link are named as the cause", async () => {
  const t = await linkedSites(QUEUE);
  t.link.denies = (target) => target.startsWith("$JS.FC.");
  await t.edge.publish(["a"]);
  await t.hub.put("T", SOURCE);
  expect((await t.progress()).error).toMatch(/answers on \$JS\.FC\.>/);
  t.link.denies = () => false;
  expect((await t.progress(10_000)).error).toBeUndefined();
  expect(await t.edge.bodies("S")).toEqual([]);
});

test("the origin's consumer outlasts a restart, and goes with its source or stream once a link allows", async () => {
  const t = await linkedSites({ retention: "interest" });
  for (const name of ["T", "U", "BACK"]) await t.hub.put(name, SOURCE);
  await t.world.advance(1000);
  const names = await t.edge.consumers("S");
  await t.world.run(t.hub.server.close());
  await t.world.advance(1000);
  await t.cutPower(t.hub);
  await t.world.advance(1000);
  expect([names.length, await t.edge.consumers("S")]).toEqual([3, names]);

  await t.hub.put("T", {}, "UPDATE");
  await t.world.advance(1000);
  expect(await t.edge.consumers("S")).toHaveLength(2);
  t.link.cut();
  await t.edge.publish(["kept"]);
  await t.hub.api("STREAM.DELETE.U");
  for (const settings of [{}, SOURCE]) await t.hub.put("BACK", settings, "UPDATE");
  t.link.connect();
  await t.world.advance(1000);
  expect([(await t.edge.consumers("S")).length, await t.hub.bodies("BACK")]).toEqual([1, ["kept"]]);
});

test.each(["workqueue", "interest"])(
  "%s retention refuses a taker that cannot acknowledge",
  async (retention) => {
    const t = await linkedSites({ retention });
    const config = { deliver_subject: "deliver", ack_policy: "none", direct: true };
    const { error } = await t.edge.api("CONSUMER.CREATE.S", { stream_name: "S", config });
    expect(error).toMatchObject({ err_code: 10098, description: expect.stringMatching(/nats-server 2\.14/) });
  },
);

test.each(["workqueue", "interest"])(
  "a source whose filter changes while the link is down gets what its %s origin kept for it",
  async (retention) => {
    const t = await linkedSites({ retention });
    await t.hub.put("T", { sources: [{ ...EDGE, filter_subject: "s.a" }] });
    await t.world.advance(1000);
    t.link.cut();
    await t.edge.publish(numbered(3));
    await t.hub.put("T", { sources: [{ ...EDGE, filter_subject: "s.*" }] }, "UPDATE");
    t.link.connect();
    expect(await t.progress(5000)).toMatchObject({ count: 3, error: undefined });
    expect([await t.edge.bodies("S"), (await t.edge.consumers("S")).length]).toEqual([[], 1]);
  },
);

test("an origin that changes to interest retention keeps messages for the copy that it has", async () => {
  const t = await linkedSites();
  await t.hub.put("T", SOURCE);
  await t.edge.publish(["a"]);
  await t.world.advance(1000);
  await t.edge.put("S", { subjects: ["s.>"], retention: "interest" }, "UPDATE");
  await t.world.advance(1000);
  t.link.cut();
  await t.world.advance(60_000);
  await t.edge.publish(["b"]);
  t.link.connect();
  await t.world.advance(1000);
  expect([await t.hub.bodies("T"), await t.edge.bodies("S")]).toEqual([["a", "b"], []]);
});

test("a limits origin is copied, and at once after a cut, whatever its max_consumers", async () => {
  const t = await linkedSites({ max_consumers: 1 });
  const make = (name: string) =>
    t.edge.api(`CONSUMER.CREATE.S.${name}`, { stream_name: "S", config: { durable_name: name } });
  await t.hub.put("T", SOURCE);
  await t.world.advance(1000);
  expect([(await make("C")).error, (await make("D")).error?.err_code]).toEqual([undefined, 10026]);
  t.link.cut();
  await t.edge.publish(["a"]);
  t.link.connect();
  expect(await t.progress(100)).toMatchObject({ count: 1, error: undefined });
});

test("messages that are each larger than a copy's share of memory cross the link once", async () => {
  const t = await linkedSites({}, { maxPayloadBytes: 10 * MIB });
  t.link.bytesPerMs = 10_000;
  for (const body of numbered(6)) await t.edge.publish([body], { bytes: 9 * MIB });
  const deliverSubjects = new Set<string>();
  t.link.loses = (target) => target.startsWith("$JS.S.") && !deliverSubjects.add(target);
  await t.hub.put("T", SOURCE);
  expect(await t.progress(60_000)).toMatchObject({ count: 6, error: undefined });
  expect(t.link.bytes).toBeLessThan(7 * 9 * MIB);
  expect(deliverSubjects.size).toBe(1);
});

test("a full taker of many large messages stays within its node's budget", async () => {
  const t = await linkedSites({}, { hubBudgetBytes: 64 * MIB });
  const subjects = numbered(30, 1, "s.");
  for (const subject of subjects) await t.edge.publish([subject], { subject, bytes: 900_000 });
  const sources = subjects.map((filter_subject) => ({ ...EDGE, filter_subject }));
  await t.hub.put("T", { sources, max_msgs: 1, discard: "new" });
  await t.world.advance(2000);
  expect(t.hub.machine.budget.bytesOf("transfers")).toBeLessThan(9 * MIB);
  await t.world.advance(60_000);
  expect(t.link.bytes).toBeLessThan(6 * 30 * 900_000);
  const errors = (await t.hub.info("T")).sources.filter(({ error }) => /maximum/.test(error?.description));
  expect(errors).toHaveLength(29);
  await t.hub.put("T", { sources }, "UPDATE");
  expect((await t.progress(60_000)).count).toBe(30);
});

test.each(["limits", "workqueue", "interest"])(
  "a copy goes on past a purge of its %s origin while the link is down",
  async (retention) => {
    const t = await linkedSites({ retention });
    await t.hub.put("T", MIRROR);
    await t.world.advance(1000);
    await t.edge.publish(["a"]);
    await t.world.advance(1000);
    t.link.cut();
    await t.edge.publish(["purged"]);
    await t.edge.api("STREAM.PURGE.S");
    await t.edge.publish(["c"]);
    t.link.connect();
    expect(await t.progress()).toMatchObject({ lag: 0, error: undefined });
    expect(await t.hub.bodies("T")).toEqual(["a", "c"]);
  },
);

test("a consumer that cannot be deleted yet is named in the log, since a restart would leave it", async () => {
  const t = await linkedSites(QUEUE);
  await t.hub.put("T", SOURCE);
  await t.world.advance(1000);
  t.link.cut();
  await t.hub.api("STREAM.DELETE.T");
  await t.world.advance(1000);
  const [name] = await t.edge.consumers("S");
  expect(t.hub.complaints).toContainEqual(expect.stringContaining(name));
});

test("a get from a mirror waits for the message that has just arrived", async () => {
  const t = await linkedSites();
  await t.hub.put("T", { ...MIRROR, allow_direct: true });
  await t.edge.publish(["old"]);
  await t.world.advance(1000);
  const { router } = t.hub;
  const answers: string[] = [];
  router.subscribe({
    subject: "answer",
    queue: "",
    endpoint: innerEndpoint(),
    deliver: (message) => answers.push(bodyOf(message)) > 0,
  });
  const onArrival = ({ reply }) => {
    const get = messageOf("$JS.API.DIRECT.GET.T.s.a", Buffer.alloc(0), "answer", innerEndpoint());
    if (reply.startsWith("$JS.ACK.")) t.world.schedule(0, () => void router.publish(get));
    return false;
  };
  router.subscribe({ subject: "$JS.M.*", queue: "", endpoint: innerEndpoint(), deliver: onArrival });
  await t.edge.publish(["new"]);
  await t.world.advance(1000);
  expect(answers).toEqual(["new"]);
});
