// What streams count against the memory budget, and what a server does when it is spent.
import { describe, expect, test } from "vitest";
import { MEMORY_USES, Shortage } from "../../src/platform/budget.js";
import { PENDING_ACKS_ASSURED } from "../../src/streams/memory.js";
import { Rig } from "../cluster/repair-fixture.js";
import { Bench, KIB, MIB, range } from "../durability/bench.js";

const OUT_OF_MEMORY = 10028;
const OVERLOADED = 10167;

async function serverWith(config = {}, budgetBytes = 4 * MIB) {
  const bench = new Bench({});
  bench.machine.budgetBytes = budgetBytes;
  await bench.start();
  await bench.createStream(config);
  return { bench, budget: bench.platform.budget };
}

/** Takes all the room for state but this much, as other streams would. */
function leave(budget, bytes) {
  const other = budget.allocation("retained");
  other.set(budget.stateBytesMax - budget.stateBytes - bytes);
  return other;
}

async function publishUntilRefused(bench, messageAt) {
  for (let sent = 0; sent < 20_000; sent += 100) {
    const replies = await bench.publishTogether(range(sent, sent + 99).map(messageAt));
    const refused = replies.find(({ error }) => error);
    if (refused) return refused.error.err_code;
  }
  return undefined;
}

const consumer = (bench, name, config = {}) =>
  bench.api(`CONSUMER.CREATE.S.${name}`, { stream_name: "S", config: { name, ...config } });

describe("state that does not fit is refused, and a purge makes room again", () => {
  test.each([
    ["index", {}, (at) => ({ subject: `S.${at}`, bytes: 1 })],
    ["memory_streams", { storage: "memory" }, () => ({ bytes: KIB })],
  ])("%s", async (use, config, messageAt) => {
    const { bench, budget } = await serverWith(config);
    leave(budget, 100 * KIB);
    expect(await publishUntilRefused(bench, messageAt)).toBe(OUT_OF_MEMORY);
    expect(budget.bytesOf(use)).toBeGreaterThan(80 * KIB);
    await bench.createConsumer();
    expect(await bench.consume(3)).toEqual([1, 2, 3]);
    await bench.api("STREAM.PURGE.S");
    expect((await bench.publish()).error).toBeUndefined();
  });
});

test("message ids fill the server, until their window has passed", async () => {
  const { bench, budget } = await serverWith({ max_msgs: 10, duplicate_window: 20e9 });
  leave(budget, 300 * KIB);
  const withId = (at) => ({ bytes: 1, headers: { "Nats-Msg-Id": `${at}`.padEnd(40, ".") } });
  expect(await publishUntilRefused(bench, withId)).toBe(OUT_OF_MEMORY);
  expect(budget.bytesOf("duplicates")).toBeGreaterThan(300 * KIB);
  await bench.world.advance(60_000);
  expect((await bench.publish(withId(0))).error).toBeUndefined();
});

test("a full server lets a key be replaced, and no new one be made", async () => {
  const { bench, budget } = await serverWith({ max_msgs_per_subject: 1 });
  await bench.publish({ subject: "S.old" });
  leave(budget, -1);
  expect((await bench.publish({ subject: "S.old" })).seq).toBe(2);
  expect((await bench.publish({ subject: "S.new" })).error.err_code).toBe(OUT_OF_MEMORY);
});

test("a full server refuses streams, and consumers once their reserve is used", async () => {
  const { bench, budget } = await serverWith();
  leave(budget, 0);
  expect((await bench.api("STREAM.CREATE.T", { name: "T" })).error.err_code).toBe(OUT_OF_MEMORY);
  const codes = [];
  for (const at of range(1, 40)) codes.push((await consumer(bench, `C${at}`)).error?.err_code);
  expect([codes[0], codes.at(-1)]).toEqual([undefined, OUT_OF_MEMORY]);
  await bench.api("CONSUMER.DELETE.S.C1");
  expect((await consumer(bench, "again")).error).toBeUndefined();
});

describe("with no room for pending acks", () => {
  async function pulling(request) {
    const { bench, budget } = await serverWith();
    await bench.publishTogether(range(1, 200).map(() => ({ bytes: 1 })));
    await bench.createConsumer();
    const others = budget.allocation("pending_acks");
    others.set(budget.stateBytesMax);
    const [deliveries, statuses] = [[], []];
    const inbox = bench.client.newInbox();
    bench.client.subscribe(inbox, ({ reply, headerBlock }) =>
      reply ? deliveries.push(reply) : statuses.push(headerBlock.toString().split(" ")[1]),
    );
    const pull = () =>
      bench.client.publish(
        { subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: JSON.stringify(request) },
        inbox,
      );
    const ack = (subject) => bench.client.publish({ subject, payload: "" });
    pull();
    await bench.world.advance(1000);
    expect(deliveries).toHaveLength(PENDING_ACKS_ASSURED);
    return { bench, others, deliveries, statuses, pull, ack };
  }

  test("a consumer gets a few messages at a time", async () => {
    const { bench, deliveries, ack } = await pulling({ batch: 200 });
    deliveries.forEach(ack);
    await bench.world.advance(50);
    expect(deliveries).toHaveLength(2 * PENDING_ACKS_ASSURED);
  });

  test("it says so, and goes on when there is room, with no ack to wake it", async () => {
    const { bench, others, deliveries } = await pulling({ batch: 200 });
    const { status } = await bench.api("CONSUMER.WHY.S.C");
    others.set(0);
    await bench.world.advance(1000);
    expect([status, deliveries.length]).toEqual(["memory_short", 200]);
  });

  test("a pull that will not wait is ended, and the next has what the acks before it have freed", async () => {
    const { bench, deliveries, statuses, pull, ack } = await pulling({ batch: 100, no_wait: true });
    expect(statuses).toEqual(["404"]);
    deliveries.slice(0, 5).forEach(ack);
    pull();
    await bench.world.advance(1000);
    expect([deliveries.length, statuses]).toEqual([PENDING_ACKS_ASSURED + 5, ["404", "404"]]);
  });
});

test("a consumer waits while other deliveries have the memory, and then goes on", async () => {
  const { bench, budget } = await serverWith();
  await bench.publish();
  await bench.createConsumer();
  const others = budget.allocation("deliveries");
  others.set(budget.share(8));
  let count = 0;
  const inbox = bench.client.newInbox();
  bench.client.subscribe(inbox, () => count++);
  bench.client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: "" }, inbox);
  await bench.world.advance(1000);
  expect([count, (await bench.api("CONSUMER.WHY.S.C")).status]).toEqual([0, "memory_short"]);
  others.set(0);
  await bench.world.advance(1000);
  expect([count, budget.bytesOf("deliveries")]).toEqual([1, 0]);
});

test("a publisher that never waits for a slow disk is held, and then refused", async () => {
  const { bench, budget } = await serverWith();
  bench.disk.latencyMs = { min: 5000, max: 5000 };
  const codes = [];
  for (const _ of range(1, 30_000))
    void bench.send({ bytes: 1 }).then((reply) => codes.push(reply?.error?.err_code));
  await bench.world.advance(900);
  expect(codes).toEqual([]);
  expect(budget.bytesOf("publishes")).toBeGreaterThan(budget.share(8));
  await bench.world.advance(2000);
  expect(codes).toContain(OVERLOADED);
  expect(budget.bytesOf("publishes")).toBeLessThan(budget.share(4) + KIB);
});

test("publishes are refused while other uses have all the working memory", async () => {
  const { bench, budget } = await serverWith();
  const others = budget.allocation("links");
  others.set(budget.sizeBytes);
  expect(budget.shortage).toBe(Shortage.RefusePublishers);
  expect((await bench.publish()).error.err_code).toBe(OVERLOADED);
  others.set(0);
  expect((await bench.publish()).seq).toBe(1);
});

test("a start counts what it loads, and a stop gives everything back", async () => {
  const { bench, budget } = await serverWith();
  await bench.publishTogether(
    range(1, 500).map((at) => ({ subject: `S.${at}`, headers: { "Nats-Msg-Id": at } })),
  );
  await bench.createConsumer();
  await consumer(bench, "local", { ack_policy: "none", mem_storage: true, inactive_threshold: 1e9 });
  await bench.fetch(100);
  await bench.world.advance(5000);
  const uses = ["index", "duplicates", "streams", "consumers"];
  const before = uses.map((use) => budget.bytesOf(use));
  expect(Math.min(...before, budget.bytesOf("pending_acks"))).toBeGreaterThan(0);
  bench.client.close();
  await bench.world.advance(100);
  await bench.stop();
  expect(MEMORY_USES.filter((use) => use !== "cache" && budget.bytesOf(use) !== 0)).toEqual([]);
  await bench.start();
  expect(uses.map((use) => bench.platform.budget.bytesOf(use))).toEqual(before);
  expect(bench.platform.budget.bytesOf("pending_acks")).toBeGreaterThan(0);
});

test("a leader refuses publishes while one of its followers is out of memory", () =>
  Rig.run(async (rig) => {
    await rig.create();
    await rig.whole();
    const leader = rig.leader()!;
    const { budget } = rig.hosts.find((host) => host !== leader)!.machine;
    const other = leave(budget, -budget.workingBytesMin / 2);
    await rig.world.sleep(2000);
    expect((await rig.request("S", "", leader)).error?.err_code).toBe(OUT_OF_MEMORY);
    other.set(0);
    await rig.world.sleep(2000);
    expect((await rig.request("S", "", leader)).seq).toBe(1);
  }));
