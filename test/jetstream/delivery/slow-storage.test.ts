// The service on simulated time, over a stream whose syncs and reads finish when the test says so.
import { STREAM_TUNING } from "../../../src/config/stream-tuning.js";
import { expect, test } from "vitest";
import { Advisories } from "../../../src/streams/advisories.js";
import { BatchTotals } from "../../../src/streams/features/batches/api.js";
import { StreamService } from "../../../src/streams/leader/stream-service.js";
import { silentLogger } from "../../../src/platform/logger.js";
import { messageOf } from "../../../src/routing/message.js";
import { Router } from "../../../src/routing/router.js";
import { ReplayPace } from "../../../src/store/replay-pace.js";
import { MessageIndex } from "../../../src/streams/index/message-index.js";
import { World } from "../../sim/platform/index.js";
import { MS } from "./harness.js";

const NOBODY = { congested: false };
const NO_MIRRORS = { configure() {}, stop() {}, onConsumerPut() {}, onConsumerDeleted() {} };

function stored(sequence) {
  const bytes = Buffer.from(`${sequence}`);
  const time = { seconds: 1, nanoseconds: 0 };
  return { sequence, ...time, subject: "s", bytes, start: 0, end: bytes.length, headerBytes: 0 };
}

function setUp(backlog = 0, config = {}) {
  const world = new World(1);
  const machine = world.machine("a");
  const platform = machine.boot();
  const router = new Router();
  const [asked, reads, drainWaiters, seen, warnings] = [[], [], [], [], []];
  const logger = { ...silentLogger, warn: (line) => warnings.push(line) };
  let delivered = 0;
  const position = () => ({ consumerSequence: delivered, streamSequence: delivered });
  const consumer = {
    config: { name: "C", ack_policy: "explicit", ...config },
    pendingCount: backlog,
    ackPendingCount: 0,
    resetCount: 0,
    available: () => consumer.pendingCount,
    obstacle: () => (consumer.pendingCount === 0 ? "caught_up" : undefined),
    progress: () => ({ delivered: position() }),
  };
  const stream = {
    config: { name: "S", subjects: ["s"] },
    state: () => ({ lastSequence: backlog }),
    subscribe: () => () => {},
    log: {
      group: { guard: (call) => call(), guarded: (call) => call },
      tuning: STREAM_TUNING,
      replayPace: new ReplayPace(platform),
      removals: { isBusy: false },
      state: { messages: { index: new MessageIndex(1) } },
    },
    ingress: {
      congested: false,
      publish() {},
      abandon() {},
      review: () => stream.ingress.congested,
      whenDrained: (callback) => drainWaiters.push(callback),
    },
    consumers: {
      values: () => [consumer],
      deliveriesAllowed: () => Infinity,
      deliver: (_, budget, done) => asked.push({ budget, done }),
    },
    messages: {
      matching: () => ({ next: (from) => from }),
      storedMs: (sequence) => sequence * 100_000,
      readGranted: (sequences) =>
        new Promise((resolve, reject) =>
          reads.push({ finish: (all = sequences.map(stored)) => resolve(all), reject }),
        ),
    },
  };
  const advisories = new Advisories({ platform, router });
  const context = { platform, logger, router, advisories, stream };
  const service = new StreamService(context, undefined, NO_MIRRORS, new BatchTotals({}, platform.budget));
  const deliver = ({ bytes, start, end }) => seen.push(bytes.toString("utf8", start, end)) > 0;
  router.subscribe({ subject: "inbox", queue: "", endpoint: NOBODY, deliver });

  return {
    world,
    machine,
    router,
    stream,
    service,
    asked,
    reads,
    drainWaiters,
    warnings,
    status: () => service.of(consumer).explain().status,
    seen: () => seen.map((text) => text.replace("NATS/1.0 ", "").split("\r\n")[0]),
    pull: (request) =>
      router.publish(
        messageOf("$JS.API.CONSUMER.MSG.NEXT.S.C", Buffer.from(JSON.stringify(request)), "inbox"),
      ),
    /** Commits the oldest request. */
    grant(count = asked[0].budget.messages) {
      const deliveries = Array.from({ length: count }, () => {
        const sequence = ++delivered;
        return { sequence, consumerSequence: sequence, deliveryCount: 1, pendingCount: 0, bytes: 1 };
      });
      consumer.pendingCount -= count;
      asked.shift().done({ deliveries, nextTooLarge: false });
    },
  };
}

test("an idle consumer asks for no write and keeps no timer", async () => {
  const t = setUp();
  t.pull({ no_wait: true });
  t.pull({ batch: 5 });
  await t.world.advance(60_000);
  expect([t.asked, t.seen(), t.machine.liveTimers]).toEqual([[], ["404 No Messages"], 0]);
});

test("pulls ask together, and for no more than there is", () => {
  const t = setUp(5);
  for (const batch of [2, 2, 2, 2]) t.pull({ batch });
  expect(t.asked.map(({ budget }) => budget.messages)).toEqual([2, 2, 1]);
});

test("messages go out in the order of their grants, whichever read finishes first", async () => {
  const t = setUp(3);
  t.pull({ batch: 2 });
  t.pull({ batch: 1 });
  t.grant();
  t.grant();
  t.reads[1].finish();
  await t.world.advance(10);
  expect(t.seen()).toEqual([]);
  t.reads[0].finish();
  await t.world.advance(10);
  expect(t.seen()).toEqual(["1", "2", "3"]);
});

test("a pull does not expire, or hear of deliveries it has not had, while its grant is on the way", async () => {
  const t = setUp(1);
  t.pull({ batch: 2, expires: 100 * MS, idle_heartbeat: 20 * MS });
  t.grant();
  await t.world.advance(1000);
  t.reads[0].finish();
  await t.world.advance(10);
  expect(t.seen()).toEqual(["1", "408 Request Timeout"]);
});

test("messages that cannot be read are skipped, and the pull is filled with others", async () => {
  const t = setUp(5);
  t.pull({ batch: 2 });
  for (const end of [
    (read) => read.reject(new Error("EIO")),
    (read) => read.finish([undefined, stored(4)]),
  ]) {
    t.grant();
    end(t.reads.shift());
    await t.world.advance(10);
  }
  t.grant();
  t.reads.shift().finish();
  await t.world.advance(10);
  expect(t.seen()).toEqual(["4", "5"]);
});

test("a stream that keeps granting nothing is asked less often, until it recovers", async () => {
  const t = setUp(1);
  t.pull({});
  let attempts = 0;
  for (let elapsedMs = 0; elapsedMs < 1000; elapsedMs++) {
    if (t.asked.length > 0) {
      attempts++;
      t.grant(0);
      t.reads.shift().finish();
    }
    await t.world.advance(1);
  }
  expect(attempts).toBeLessThan(20);
  await t.world.advance(1000);
  t.grant();
  t.reads.shift().finish();
  await t.world.advance(1);
  expect(t.seen()).toEqual(["1"]);
});

test("not_recording is named for as long as the stream grants nothing, and is announced", async () => {
  const t = setUp(2);
  t.pull({ batch: 2 });
  const statuses = new Set();
  for (let elapsedMs = 0; elapsedMs < 32_000; elapsedMs += 20) {
    if (elapsedMs > 1000) statuses.add(t.status());
    if (t.asked.length > 0) {
      t.grant(0);
      t.reads.shift().finish();
    }
    await t.world.advance(20);
  }
  expect([...statuses]).toEqual(["not_recording"]);
  expect(t.warnings).toEqual([expect.stringContaining("not_recording")]);
  await t.world.advance(1000);
  t.grant(1);
  expect(t.status()).toBe("flowing");
});

test("replaying is named during a gap between messages, and is not announced", async () => {
  const t = setUp(2, { replay_policy: "original" });
  t.pull({ batch: 2 });
  t.grant();
  t.reads.shift().finish();
  await t.world.advance(90_000);
  expect([t.seen(), t.status(), t.warnings]).toEqual([["1"], "replaying", []]);
  await t.world.advance(11_000);
  expect([t.status(), t.asked.length]).toEqual(["flowing", 1]);
});

test("stopping ends the pulls and leaves no subscription or timer", async () => {
  const t = setUp(1);
  t.pull({ expires: 1000 * MS });
  t.pull({ expires: 1000 * MS });
  t.service.stop("shutdown");
  t.grant();
  await t.world.advance(1);
  expect(t.seen()).toEqual(["409 Server Shutdown", "409 Server Shutdown"]);
  expect([t.router.subscriptionCount, t.machine.liveTimers, t.reads]).toEqual([1, 0, []]);
});

test("a publisher is held while storage is behind, but for a second at most", async () => {
  const t = setUp();
  let holds = 0;
  const holdReads = () => {
    holds++;
    return () => holds--;
  };
  const origin = { holdReads };
  const publish = () => t.router.publish({ ...stored(1), reply: "", origin });
  const drain = () => t.drainWaiters.shift()();

  t.stream.ingress.congested = true;
  publish();
  publish();
  expect(holds).toBe(1);
  drain();
  expect(holds).toBe(0);

  publish();
  await t.world.advance(1001);
  publish();
  expect(holds).toBe(0);

  drain();
  publish();
  expect(holds).toBe(1);
  t.service.stop("deleted");
  expect(holds).toBe(0);
});

test("a consumer with work waiting and no progress is announced once, and again only after progress", async () => {
  const t = setUp(5);
  const stuck = [];
  const deliver = ({ bytes, start, end }) => stuck.push(JSON.parse(bytes.toString("utf8", start, end))) > 0;
  t.router.subscribe({
    subject: "$JS.EVENT.ADVISORY.CONSUMER.STUCK.S.C",
    queue: "",
    endpoint: NOBODY,
    deliver,
  });
  await t.world.advance(29_000);
  expect(stuck).toEqual([]);
  await t.world.advance(600_000);
  expect(stuck).toMatchObject([{ stream: "S", consumer: "C", status: "no_subscriber" }]);
  expect([t.warnings.length, t.machine.liveTimers]).toEqual([1, 0]);

  for (const [batch, announced] of [
    [1, 2],
    [4, 2],
  ]) {
    t.pull({ batch });
    t.grant();
    t.reads.shift().finish();
    await t.world.advance(600_000);
    expect([stuck.length, t.warnings.length]).toEqual([announced, announced]);
  }
});
