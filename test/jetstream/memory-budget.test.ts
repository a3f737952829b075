// What streams count against the memory budget, and what a server does when it is spent.
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { MEMORY_USES, Shortage } from "../../src/platform/budget.js";
import { listOf, parseRequest } from "../../src/streams/api/json.js";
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

test("a server that is out of memory is given no new stream, and few consumers", () =>
  Rig.run(async (rig) => {
    await rig.create();
    await rig.whole();
    const leader = rig.leader()!;
    const api = (subject, body) => rig.request(`$JS.API.${subject}`, JSON.stringify(body), leader);
    const stream = (name, num_replicas) => api(`STREAM.CREATE.${name}`, { name, num_replicas });
    const leaders = await Promise.all([stream("A", 1), stream("B", 1), stream("C", 1)]);
    expect(leaders.filter(({ error }) => error)).toEqual([]);
    const full = rig.hosts.find((host) => host !== leader && host !== rig.catalogLeader())!;
    const { budget } = full.machine;
    const other = leave(budget, -budget.workingBytesMin / 2);
    await rig.world.sleep(2000);
    expect((await stream("T", 3)).error?.err_code).toBe(OUT_OF_MEMORY);
    for (const name of ["D", "E", "F"]) {
      const { error, cluster } = await stream(name, 1);
      expect([error, cluster.leader === full.machine.name]).toEqual([undefined, false]);
    }
    const durable = (name) =>
      api(`CONSUMER.CREATE.S.${name}`, { stream_name: "S", config: { durable_name: name } });
    const codes = [];
    for (const at of range(1, 40)) codes.push((await durable(`C${at}`)).error?.err_code);
    expect([codes[0], codes.at(-1)]).toEqual([undefined, OUT_OF_MEMORY]);
    other.set(0);
    await rig.world.sleep(2000);
    expect([(await stream("T", 3)).error, (await durable("again")).error]).toEqual([undefined, undefined]);
  }));

test("waiting pulls are refused at their share, but for a consumer's first", async () => {
  const { bench, budget } = await serverWith();
  for (const durable_name of ["C", "D"])
    await consumer(bench, durable_name, { durable_name, max_waiting: 1e6 });
  const statuses = [];
  const inbox = bench.client.newInbox();
  bench.client.subscribe(inbox, ({ headerBlock }) => statuses.push(headerBlock.toString().split(" ")[1]));
  const pull = (name) =>
    bench.client.publish(
      { subject: `$JS.API.CONSUMER.MSG.NEXT.S.${name}`, payload: '{"expires":5000000000}' },
      inbox,
    );
  for (const _ of range(1, 1000)) pull("C");
  pull("D");
  await bench.world.advance(1000);
  expect(new Set(statuses)).toEqual(new Set(["409"]));
  expect(budget.bytesOf("pulls")).toBeLessThan(budget.share(8) + 4 * KIB);
  expect((await bench.api("CONSUMER.INFO.S.D")).num_waiting).toBe(1);
  await bench.world.advance(5000);
  expect(budget.bytesOf("pulls")).toBe(0);
});

test.each([true, false])(
  "a watcher's list of keys counts until it is read, with mem_storage %s",
  async (mem_storage) => {
    const { bench, budget } = await serverWith();
    await bench.publishTogether(range(1, 100).map((at) => ({ subject: `S.${at}`, bytes: 1 })));
    const watch = (name) =>
      consumer(bench, name, { deliver_policy: "last_per_subject", filter_subject: "S.>", mem_storage });
    leave(budget, 0);
    await watch("C");
    expect(budget.bytesOf("cursors")).toBe(800);
    const others = budget.allocation("cursors");
    others.set(budget.share(8));
    expect((await watch("D")).error?.err_code).toBe(OUT_OF_MEMORY);
    await bench.fetch(100);
    expect(budget.bytesOf("cursors")).toBe(others.bytes);
    expect((await watch("D")).error).toBeUndefined();
  },
);

describe("what a configuration holds is counted", () => {
  const deep = (count) => range(1, count).map((at) => `S.${at}${".a".repeat(2000)}`);

  test.each([
    ["filters of many tokens", { filter_subjects: deep(5) }],
    ["backoff steps", { backoff: range(1, 10_000).map(() => 1e9), ack_policy: "explicit" }],
  ])("%s", async (_, config) => {
    const { bench, budget } = await serverWith();
    leave(budget, MIB);
    expect((await consumer(bench, "C", config)).error?.err_code).toBe(OUT_OF_MEMORY);
  });

  test("subjects of many tokens", async () => {
    const { bench } = await serverWith();
    const { error } = await bench.api("STREAM.UPDATE.S", { name: "S", subjects: deep(5) });
    expect(error?.err_code).toBe(OUT_OF_MEMORY);
  });

  test("too many tokens are refused before they are checked", async () => {
    const { bench } = await serverWith({}, 1024 * MIB);
    const stream = await bench.api("STREAM.UPDATE.S", { name: "S", subjects: deep(51) });
    const filtered = await consumer(bench, "C", { filter_subjects: deep(51) });
    for (const { error } of [stream, filtered]) expect(error?.description).toMatch(/maximum tokens/);
  });
});

describe("a page of large items ends early, and its limit leads to the rest", () => {
  const metadata = { text: "x".repeat(120 * KIB) };

  async function pagesOf(bench, subject, query, namesIn) {
    const pages = [];
    for (let offset = 0, total = 1; offset < total;) {
      const answer = await bench.api(subject, { ...query, offset });
      pages.push(namesIn(answer));
      [offset, total] = [offset + answer.limit, answer.total];
    }
    expect(pages).toHaveLength(2);
    return pages.flat();
  }

  test("streams and consumers", async () => {
    const { bench } = await serverWith({}, 32 * MIB);
    const names = range(10, 21).map((at) => `N${at}`);
    for (const name of names) {
      await bench.api(`STREAM.CREATE.${name}`, { name, metadata });
      await consumer(bench, name, { durable_name: name, metadata });
    }
    const namesIn = ({ streams, consumers }) => (streams ?? consumers).map(({ config }) => config.name);
    expect(await pagesOf(bench, "STREAM.LIST", {}, namesIn)).toEqual([...names, "S"]);
    expect(await pagesOf(bench, "CONSUMER.LIST.S", {}, namesIn)).toEqual(names);
  });

  test("subjects, whose pages are all of one length, as nats.js takes them to be", async () => {
    const { bench } = await serverWith({}, 32 * MIB);
    const subjects = range(1000, 1899).map((at) => `S.${at}`.padEnd(at < 1500 ? 2000 : 4000, "x"));
    await bench.publishTogether(subjects.map((subject) => ({ subject, bytes: 1 })));
    const pageAt = (offset) => bench.api("STREAM.INFO.S", { subjects_filter: ">", offset });
    const { limit, total } = await pageAt(0);
    const listed = [];
    for (let offset = 0; offset < total; offset += limit)
      listed.push(...Object.keys((await pageAt(offset)).state.subjects));
    expect(limit).toBeLessThan(total);
    expect(listed.length).toBe(subjects.length);
    expect(listed).toEqual(subjects);
  });
});

test("a request's list is read no further than its first mistake, and not at all if it is far too long", () => {
  let count = 0;
  const schema = z.object({ list: listOf(z.string().refine(() => ++count < 2)) });
  const problemOf = (length) =>
    parseRequest(schema, Buffer.from(JSON.stringify({ list: Array(length).fill("") }))).description;
  expect([problemOf(100), count]).toEqual([expect.stringContaining('field "list.1"'), 2]);
  expect([problemOf(20_001), count]).toEqual([expect.stringContaining("at most 20000 items"), 2]);
});

test.each([true, false])(
  "the consumers of subjects that never come again are remembered only within a share, with mem_storage %s",
  async (mem_storage) => {
    const { bench, budget } = await serverWith({ max_msgs: 10, storage: "memory" });
    await consumer(bench, "C", { filter_subject: "S.order.>", mem_storage, inactive_threshold: 600e9 });
    const counted = [];
    for (const round of range(1, 10)) {
      const subjectAt = (at) => `S.order.${round}.${at}`.padEnd(1000, "x");
      await bench.publishTogether(range(1, 100).map((at) => ({ subject: subjectAt(at), bytes: 1 })));
      counted.push(budget.bytesOf("cache"));
    }
    expect(Math.max(...counted)).toBeGreaterThan(budget.share(16));
    expect(Math.max(...counted)).toBeLessThanOrEqual(budget.share(8));
    expect((await bench.api("CONSUMER.INFO.S.C")).num_pending).toBe(10);
  },
);
