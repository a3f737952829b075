// A stream gives a message up only once the stream that takes it over has it on disk.
import { describe, expect, test } from "vitest";
import { Rig } from "../../cluster/repair-fixture.js";
import { Bench, SMALL } from "../../durability/bench.js";
import { withOrigin } from "./harness.js";

const IN_MEMORY = { storage: "memory" };
const DEAD_LETTERS = { metadata: { "holdfast.dead_letter": "dead" } };

describe.each(["workqueue", "interest"])("a %s origin", (retention) => {
  test.each([{ mirror: { name: "S" } }, { sources: [{ name: "S" }] }])(
    "keeps what a stream in memory has copied by %j, which says so",
    async (copying) => {
      const t = await withOrigin({ retention });
      await t.add("T", { ...copying, ...IN_MEMORY });
      await t.info("T");
      await t.publishAll("S.1", "S.2");
      expect([await t.bodies("T"), await t.bodies("S")]).toEqual([
        ["S.1", "S.2"],
        ["S.1", "S.2"],
      ]);
      const { mirror, sources } = await t.info("T");
      expect((mirror ?? sources[0]).error.description).toContain("copied but not acknowledged");
      expect(t.bench.complaints).toEqual([expect.stringContaining("copied but not acknowledged")]);

      await t.bench.restart();
      expect(await t.bodies("S")).toEqual(["S.1", "S.2"]);
      await t.add("T", copying);
      expect([await t.bodies("T"), await t.bodies("S")]).toEqual([["S.1", "S.2"], []]);
    },
  );
});

test("a copy in memory goes past the limit on unacknowledged messages, and its consumer goes with it", async () => {
  const t = await withOrigin({ retention: "interest" });
  await t.add("T", { sources: [{ name: "S" }], ...IN_MEMORY });
  await t.info("T");
  await t.bench.publishTogether(Array.from({ length: 1500 }, () => ({ bytes: 10 })));
  expect((await t.info("T")).state.messages).toBe(1500);
  await t.api("STREAM.DELETE.T");
  expect((await t.info("S")).state).toMatchObject({ messages: 0, consumer_count: 0 });
});

test("a copy in memory takes what a user's own consumer chooses, and acknowledges none", async () => {
  const t = await withOrigin({ retention: "interest" });
  await t.bench.createConsumer({
    ack_policy: "flow_control",
    deliver_subject: "d",
    max_ack_pending: 1,
    filter_subject: "S.a",
  });
  await t.api("CONSUMER.CREATE.S.ALL", {
    stream_name: "S",
    config: { durable_name: "ALL", ack_policy: "explicit" },
  });
  await t.add("T", { sources: [{ name: "S", consumer: { name: "C", deliver_subject: "d" } }], ...IN_MEMORY });
  await t.publishAll("S.a", "S.b", "S.a");
  expect(await t.bodies("T")).toEqual(["S.a", "S.a"]);
  expect((await t.api("CONSUMER.INFO.S.C")).num_pending).toBe(2);
});

test("a work queue that is in memory itself gives its messages up to a copy in memory", async () => {
  const t = await withOrigin({ retention: "workqueue", ...IN_MEMORY });
  await t.add("T", { sources: [{ name: "S" }], ...IN_MEMORY });
  await t.publishAll("S.1");
  expect([await t.bodies("T"), await t.bodies("S")]).toEqual([["S.1"], []]);
});

test("a work queue keeps its dead letters while their target is in memory, and says so", async () => {
  const bench = await Bench.withStream({ retention: "workqueue" }, SMALL);
  await bench.createConsumer(DEAD_LETTERS);
  await bench.createStream({ subjects: ["dead"], ...IN_MEMORY }, "T");
  const counts = async () => {
    await bench.world.advance(6000);
    return [(await bench.state()).messages, (await bench.api("STREAM.INFO.T")).state.messages];
  };
  for (const count of [1, 2]) {
    await bench.publish();
    const [{ reply }] = await bench.fetch(1);
    await bench.run(bench.client.request({ subject: reply, payload: "+TERM" }));
    expect(await counts()).toEqual([count, count]);
  }
  expect((await bench.api("CONSUMER.WHY.S.C")).detail).toContain("only in one server's memory");
  await bench.restart();
  await bench.createStream({ subjects: ["dead"] }, "T");
  expect(await counts()).toEqual([0, 2]);
});

describe.each(["source", "dead letter"])("on another node, a %s", (way) => {
  const NODES = ["n1", "n2", "n3"].map((name) => ({ serverTags: [name] }));
  const taking = way === "source" ? { sources: [{ name: "S" }] } : { subjects: ["dead"] };

  async function setUp(rig: Rig, settings: object) {
    await rig.create({ retention: "workqueue", num_replicas: 1, placement: { tags: ["n1"] } });
    await rig.create({ ...taking, ...settings, num_replicas: 1, placement: { tags: ["n2"] } }, "T");
    const config = {
      durable_name: "C",
      ack_policy: "explicit",
      max_deliver: 1,
      ack_wait: 1e8,
      ...DEAD_LETTERS,
    };
    if (way === "dead letter") await rig.api("CONSUMER.CREATE.S.C", { stream_name: "S", config });
    await rig.world.sleep(1000);
  }

  async function handOver(rig: Rig) {
    await rig.request("S", "{}");
    if (way !== "dead letter") return;
    const client = await rig.client();
    const inbox = client.newInbox();
    client.subscribe(inbox, () => {});
    client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: "1" }, inbox);
  }

  async function counts(rig: Rig) {
    await rig.healthy();
    await rig.world.sleep(6000);
    return Promise.all(["S", "T"].map(async (name) => (await rig.api(`STREAM.INFO.${name}`)).state.messages));
  }

  test("with async persistence takes a message over only once that is synced", () =>
    Rig.runOn(NODES, async (rig) => {
      await setUp(rig, { persist_mode: "async" });
      const host = rig.host("n2");
      host.machine.disk.stall(2000);
      await handOver(rig);
      await rig.world.sleep(1000);
      expect((await rig.api("STREAM.INFO.S")).state.messages).toBe(1);
      host.powerCut();
      await rig.start(host);
      expect(await counts(rig)).toEqual([0, 1]);
    }));

  test("in memory has every message again after a restart, and takes them over once it is replicated", () =>
    Rig.runOn(NODES, async (rig) => {
      await setUp(rig, IN_MEMORY);
      await handOver(rig);
      expect(await counts(rig)).toEqual([1, 1]);
      await rig.restartWith("n2", {});
      await handOver(rig);
      expect(await counts(rig)).toEqual([2, 2]);
      await rig.api("STREAM.UPDATE.T", { name: "T", ...taking, ...IN_MEMORY, num_replicas: 3 });
      expect(await counts(rig)).toEqual([0, 2]);
    }));
});
