// What a job costs in syncs of the journal, on a simulated machine whose disk and network take fixed times.
import { describe, expect, test } from "vitest";
import { Bench } from "../../durability/bench.js";

const SYNC_MS = 0.2;
const HOP_MS = 0.01;
/** Time for a few syncs, but less than a plain ack may wait for company. */
const MOMENT_MS = 1;
/** More than a plain ack may wait, but less than the journal takes to write an empty batch when it is idle. */
const FEW_MS = 5;

async function setUp(consumerConfig = {}, streamConfig = {}) {
  const bench = await Bench.withStream(streamConfig);
  const { world, disk, client } = bench;
  await bench.createConsumer(consumerConfig);
  disk.latencyMs = { min: SYNC_MS, max: SYNC_MS };
  Object.assign(world.network, { delayMs: { min: HOP_MS, max: HOP_MS }, splitChance: 0 });
  let syncsBefore = 0;

  function listen(subject: string) {
    const messages = [];
    client.subscribe(subject, (message) => messages.push(message));
    /** A delivery as its sequence in the stream, and a status as its text. */
    const seen = () =>
      messages.map(({ reply, headerBlock }) =>
        reply === "" ? String(headerBlock) : Number(reply.split(".")[5]),
      );
    return { messages, seen };
  }

  return {
    bench,
    world,
    listen,
    pull(batch = 1) {
      const inbox = client.newInbox();
      const listener = listen(inbox);
      client.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: String(batch) }, inbox);
      return listener;
    },
    ack: ({ reply }, payload = "+ACK") => client.publish({ subject: reply, payload }),
    unacknowledged: async () => (await bench.api("CONSUMER.INFO.S.C")).num_ack_pending,
    /** Lets the journal come to rest, and counts syncs from then. */
    async rest() {
      await world.advance(200);
      syncsBefore = disk.counts.syncs;
    },
    async syncsAfter(durationMs: number) {
      await world.advance(durationMs);
      return disk.counts.syncs - syncsBefore;
    },
  };
}

describe.each(["push", "pull"])("a waiting %s consumer", (mode) => {
  async function waiting(streamConfig = {}) {
    const t = await setUp(mode === "push" ? { deliver_subject: "out" } : {}, streamConfig);
    const inbox = mode === "push" ? t.listen("out") : t.pull(3);
    await t.rest();
    return { ...t, inbox };
  }

  test("gets each lone publish for one sync", async () => {
    const t = await waiting();
    for (const sequence of [1, 2, 3]) {
      await t.bench.publish();
      expect([await t.syncsAfter(FEW_MS), t.inbox.seen().at(-1)]).toEqual([1, sequence]);
      await t.rest();
    }
    expect(t.inbox.seen()).toEqual([1, 2, 3]);
  });

  test("gets nothing before that sync has ended", async () => {
    const t = await waiting();
    t.bench.disk.stall(500);
    const publishing = t.bench.send();
    expect([await t.syncsAfter(400), t.inbox.seen()]).toEqual([1, []]);
    await t.bench.run(publishing);
    await t.world.advance(MOMENT_MS);
    expect(t.inbox.seen()).toEqual([1]);
  });

  test.each([
    ["a duplicate", { "Nats-Msg-Id": "first" }, { duplicate: true }],
    ["a refused publish", { "Nats-Expected-Last-Sequence": 7 }, { error: { err_code: 10071 } }],
  ])("gets nothing for %s, and goes on waiting", async (_, headers, answer) => {
    const t = await waiting();
    await t.bench.publish({ headers: { "Nats-Msg-Id": "first" } });
    for (let round = 0; round < 10; round++) {
      await t.rest();
      expect(await t.bench.publish({ headers })).toMatchObject(answer);
    }
    await t.rest();
    expect(t.inbox.seen()).toEqual([1]);
    await t.bench.publish();
    expect([await t.syncsAfter(MOMENT_MS), t.inbox.seen()]).toEqual([1, [1, 2]]);
    expect((await t.bench.api("CONSUMER.INFO.S.C")).delivered.consumer_seq).toBe(2);
  });
});

test("two waiting pulls take turns at lone publishes", async () => {
  const t = await setUp();
  const pulls = [t.pull(3), t.pull(3)];
  for (let round = 0; round < 6; round++) {
    await t.rest();
    await t.bench.publish();
    expect(await t.syncsAfter(FEW_MS)).toBe(1);
  }
  expect(pulls.map(({ seen }) => seen())).toEqual([
    [1, 3, 5],
    [2, 4, 6],
  ]);
});

/** A push consumer that has been given the first of so many messages. */
async function delivered(consumerConfig = {}, count = 1) {
  const t = await setUp({ deliver_subject: "out", ...consumerConfig });
  const inbox = t.listen("out");
  await t.bench.publishEach(count);
  await t.rest();
  expect([inbox.seen(), await t.unacknowledged()]).toEqual([[1], 1]);
  return { ...t, inbox, first: inbox.messages[0] };
}

describe("a plain ack with no backlog", () => {
  async function justAcknowledged() {
    const t = await delivered();
    t.ack(t.first);
    expect(await t.syncsAfter(MOMENT_MS / 2)).toBe(0);
    return t;
  }

  test("shares the sync of the next publish, and does not delay it", async () => {
    const t = await justAcknowledged();
    void t.bench.send();
    expect([await t.syncsAfter(MOMENT_MS / 2), t.inbox.seen()]).toEqual([1, [1, 2]]);
    expect(await t.syncsAfter(FEW_MS)).toBe(1);
    t.bench.machine.powerCut();
    await t.bench.start();
    expect((await t.bench.api("CONSUMER.INFO.S.C")).ack_floor.stream_seq).toBe(1);
  });

  test("is stored by itself if nothing follows, time after time", async () => {
    const t = await justAcknowledged();
    expect(await t.syncsAfter(FEW_MS)).toBe(1);
    await t.bench.publish();
    await t.rest();
    t.ack(t.inbox.messages[1]);
    expect(await t.syncsAfter(FEW_MS)).toBe(1);
    t.bench.machine.powerCut();
    await t.bench.start();
    expect(await t.bench.api("CONSUMER.INFO.S.C")).toMatchObject({
      num_ack_pending: 0,
      ack_floor: { stream_seq: 2 },
    });
  });

  test("is stored if it comes during the sync of another stream", async () => {
    const t = await delivered();
    await t.bench.createStream({}, "T");
    await t.rest();
    void t.bench.send({ subject: "T.a" });
    expect(await t.syncsAfter(SYNC_MS / 2)).toBe(1);
    t.ack(t.first);
    expect(await t.syncsAfter(FEW_MS)).toBe(2);
    t.bench.machine.powerCut();
    await t.bench.start();
    expect(await t.unacknowledged()).toBe(0);
  });

  test("is seen by a request for the consumer's info, which does not wait for company", async () => {
    const t = await justAcknowledged();
    const askedMs = t.world.nowMs;
    expect(await t.unacknowledged()).toBe(0);
    expect(t.world.nowMs - askedMs).toBeLessThan(MOMENT_MS);
  });

  test("survives a clean stop", async () => {
    const t = await justAcknowledged();
    await t.bench.restart();
    expect(await t.unacknowledged()).toBe(0);
  });
});

describe("an ack that something waits for is synced at once", () => {
  test("if it has a reply subject", async () => {
    const t = await delivered();
    let isConfirmed = false;
    void t.bench.client.request({ subject: t.first.reply, payload: "+ACK" }).then(() => (isConfirmed = true));
    expect([await t.syncsAfter(MOMENT_MS), isConfirmed]).toEqual([1, true]);
  });

  test("if a backlog waits behind max_ack_pending", async () => {
    const t = await delivered({ max_ack_pending: 1 }, 2);
    t.ack(t.first);
    await t.world.advance(MOMENT_MS);
    expect(t.inbox.seen()).toEqual([1, 2]);
  });

  test("if it asks for the message again", async () => {
    const t = await delivered();
    t.ack(t.first, "-NAK");
    await t.world.advance(MOMENT_MS);
    expect(t.inbox.seen()).toEqual([1, 1]);
  });
});

test("core messages and pings are answered while a sync is stuck, even to the publisher that waits for it", async () => {
  const t = await setUp();
  const { bench } = t;
  const other = await bench.connect();
  const inbox = t.listen("core");
  await t.rest();
  bench.disk.stall(10_000);
  const publishing = bench.send();
  expect(await t.syncsAfter(100)).toBe(1);
  for (const client of [other, bench.client]) {
    client.publish({ subject: "core", payload: "x" });
    await bench.run(client.flush());
  }
  expect([inbox.messages.length, bench.acknowledged.size]).toEqual([2, 0]);
  expect((await bench.run(publishing)).seq).toBe(1);
});
