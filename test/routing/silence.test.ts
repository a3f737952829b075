import { describe, expect, test } from "vitest";
import { BACKLOG_BYTES_MAX, ROUTE_STALL_MS_MAX } from "../../src/routing/forwarding/outbound.js";
import { client, listen, message, startCluster } from "./cluster.js";

const leader = { endpoint: undefined, shared: true, elected: true };
const numbers = (count) => Array.from({ length: count }, (_, index) => String(index));
const MIB = 1 << 20;

/** Counts messages without keeping them. */
function count(router, subject) {
  const tally = { count: 0 };
  listen(router, subject, { deliver: () => ++tally.count > 0 });
  return tally;
}

function flood(router, subject, mebibytes, origin = client()) {
  const large = message(subject, "p".repeat(MIB), { origin });
  for (let sent = 0; sent < mebibytes; sent++) router.publish(large);
}

/** The connections that there are bring nothing more, not even their close, whatever the network does. */
function blackHole(world) {
  for (const socket of world.network.sockets) socket.pause();
}

describe("every message arrives, once and in order,", () => {
  const faults = {
    "its subscriber's node pauses": (world, ms) => world.machine("b").pause(ms),
    "its publisher's node pauses": (world, ms) => world.machine("a").pause(ms),
    "nothing passes between them": (world) => world.network.partition(["a"], ["b"]),
    "nothing reaches the subscriber's node": (world) => world.network.block("a", "b"),
    "nothing reaches the publisher's node": (world) => world.network.block("b", "a"),
  };
  const cases = Object.keys(faults).flatMap((fault) => [2, 7, 30, 110].map((seconds) => [fault, seconds]));

  test.each(cases)("when %s for %i s", async (fault, seconds) => {
    const { world, a, b, heal, settle } = await startCluster();
    const subscription = listen(b.router, "x");
    await settle();
    const { clock } = a.platform;
    // By the node's own timers, so that a paused node publishes all that is due as it wakes.
    for (const number of numbers(600))
      clock.after((number * (seconds + 2) * 1000) / 600, () => a.router.publish(message("x", number)));
    await world.advance(500);
    faults[fault](world, seconds * 1000);
    await world.advance(seconds * 1000);
    await heal();
    await world.advance(2000);
    expect(subscription.payloads()).toEqual(numbers(600));
  });

  test.each(numbers(25).map(Number))("through any run of pauses and partitions (seed %i)", async (seed) => {
    const { world, a, b, c, heal, settle } = await startCluster(seed);
    const { random, network } = world;
    const nodes = { a, b, c };
    const hosts = Object.keys(nodes);
    const sent = { a: 0, b: 0, c: 0 };
    const got = hosts.flatMap((at) => hosts.map((from) => ({ from, ...listen(nodes[at].router, from) })));
    await settle();
    for (let step = 0; step < 40; step++) {
      const [one, other] = [random.pick(hosts), random.pick(hosts)];
      const fault = random.pick(["block", "heal", "pause", "none"]);
      if (fault === "block") network.block(one, other);
      if (fault === "heal") network.heal();
      if (fault === "pause") world.machine(one).pause(random.integer(1, 3000));
      for (const from of hosts) {
        const padding = " ".repeat(Math.floor(random.spread(1, 200_000)));
        const publish = () => nodes[from].router.publish(message(from, sent[from]++ + padding));
        nodes[from].platform.clock.after(random.integer(0, 2000), publish);
      }
      await world.advance(random.spread(0.1, 2500));
    }
    await heal();
    await world.advance(10_000);
    for (const { payloads } of got) expect(payloads().map((text) => text.trim())).toEqual(numbers(40));
  });
});

test("a heal does not wait for a connection on which nothing more arrives", async () => {
  const { world, a, b, cut, heal, settle } = await startCluster();
  const subscription = listen(b.router, "x");
  await settle();
  blackHole(world);
  a.router.publish(message("x", "in the hole"));
  await cut("a", "b");
  a.router.publish(message("x", "kept"));
  const healedAtMs = world.nowMs;
  await heal();
  expect(world.nowMs - healedAtMs).toBeLessThan(3000);
  expect(subscription.payloads()).toEqual(["in the hole", "kept"]);
});

describe("nothing is kept for a node", () => {
  async function subscribed(formats) {
    const cluster = await startCluster(1, formats);
    const subscription = listen(cluster.b.router, "x");
    await cluster.settle();
    return { ...cluster, subscription, isKept: () => cluster.a.router.publish(message("x")) };
  }

  test("that is killed, even while it is silent", async () => {
    for (const pausedMs of [0, 5000]) {
      const { world, isKept } = await subscribed();
      world.machine("b").pause(10_000);
      await world.advance(pausedMs);
      expect(isKept()).toBe(true);
      world.machine("b").kill();
      await world.advance(10);
      expect(isKept()).toBe(false);
    }
  });

  test("that has been silent for two minutes, and the log says what was lost", async () => {
    const { world, a, cut, heal, isKept, subscription } = await subscribed();
    await cut("a", "b");
    await world.advance(115_000);
    expect(isKept()).toBe(true);
    await world.advance(5000);
    expect(isKept()).toBe(false);
    expect(a.warnings).toContainEqual(expect.stringContaining("Dropped the messages that were kept for b"));
    await heal();
    expect([isKept(), subscription.got.length]).toEqual([true, 0]);
  });

  test("of the release before, whose link is closed and made again", async () => {
    const { cut, heal, isKept, settle, subscription, b } = await subscribed({ b: 1 });
    await cut("a", "b");
    expect(isKept()).toBe(false);
    await heal();
    isKept();
    await settle();
    expect([subscription.got.length, b.sent.length > 0]).toEqual([1, true]);
  });

  test("past the limit, while what it kept itself still comes once", async () => {
    const { world, a, b, cut, heal, isKept, subscription } = await subscribed();
    const reverse = listen(a.router, "y");
    await world.advance(200);
    b.router.publish(message("y", "0"));
    await world.advance(200);
    await cut("a", "b");
    b.router.publish(message("y", "1"));
    flood(a.router, "x", BACKLOG_BYTES_MAX / MIB);
    await world.advance(1);
    expect(isKept()).toBe(false);
    await heal();
    expect([subscription.got.length, reverse.payloads()]).toEqual([0, ["0", "1"]]);
  });
});

test("a node that gave a route up while its peer did not gets no message twice", async () => {
  const { world, a, b, cut, heal, settle } = await startCluster();
  a.links.reconfigure({ ...a.settings, silenceMsMax: 300_000 });
  const subscription = listen(b.router, "x");
  await settle();
  a.router.publish(message("x", "before"));
  await settle();
  blackHole(world);
  await cut("a", "b");
  await world.advance(200_000);
  a.router.publish(message("x", "kept"));
  await heal();
  expect(subscription.payloads()).toEqual(["before", "kept"]);
});

test("a silent node slows a publisher only briefly, from a large backlog, and not for long", async () => {
  const { world, a, b, cut, settle } = await startCluster();
  count(b.router, "x");
  await settle();
  await cut("a", "b");
  const origin = client();
  flood(a.router, "x", 30, origin);
  expect(origin.holds).toBe(0);
  flood(a.router, "x", 4, origin);
  expect(origin.holds).toBe(1);
  await world.advance(ROUTE_STALL_MS_MAX + 1);
  expect(origin.holds).toBe(0);
  await world.advance(30_000);
  flood(a.router, "x", 1, origin);
  expect(origin.holds).toBe(0);
});

test("a silent node's subscribers are no interest, hold no sender, and come last in a queue group", async () => {
  const { a, b, c, cut, heal, settle } = await startCluster();
  const [silent, live] = [b, c].map(({ router }) => listen(router, "x", { queue: "q" }));
  listen(b.router, ">");
  await settle();
  await cut("a", "b");
  expect([a.router.hasInterest("y"), a.router.subscribers("y")]).toEqual([false, []]);
  expect(a.router.congestedEndpoint("x")).toBeUndefined();
  for (const number of numbers(4)) a.router.publish(message("x", number));
  await settle();
  c.router.unsubscribe(live);
  await settle();
  a.router.publish(message("x", "last resort"));
  await heal();
  expect([live.payloads(), silent.payloads()]).toEqual([numbers(4), ["last resort"]]);
});

describe("a silent leader", () => {
  async function led(subject = "x") {
    const cluster = await startCluster();
    const first = listen(cluster.b.router, subject, leader);
    await cluster.settle();
    return { ...cluster, first };
  }

  test("is kept messages that expect no answer, and no requests", async () => {
    const { a, cut, heal, first } = await led();
    await cut("a", "b");
    expect(a.router.publish(message("x", "request", { reply: "inbox" }))).toBe(false);
    a.router.publish(message("x", "plain"));
    await heal();
    expect(first.payloads()).toEqual(["plain"]);
  });

  test("is kept nothing once it has a successor", async () => {
    const { a, c, cut, heal, settle, first } = await led();
    await cut("a", "b");
    const second = listen(c.router, "x", leader);
    await settle();
    a.router.publish(message("x", "once"));
    await heal();
    expect([first.payloads(), second.payloads()]).toEqual([[], ["once"]]);
  });

  test("that has been elected anew gets nothing from before, though a device beside it does", async () => {
    const { a, b, cut, heal, first } = await led();
    const device = listen(b.router, "*", { endpoint: undefined, shared: true });
    await heal();
    await cut("a", "b");
    a.router.publish(message("x", "stale"));
    b.router.unsubscribe(first);
    const second = listen(b.router, "x", leader);
    await heal();
    a.router.publish(message("x", "fresh"));
    await heal();
    expect([second.payloads(), device.payloads()]).toEqual([["fresh"], ["stale", "fresh"]]);
  });

  test("gets no pull late", async () => {
    const subject = "$JS.API.CONSUMER.MSG.NEXT.S.C";
    const { world, a, cut, heal, first } = await led(subject);
    world.network.partition(["a"], ["b"]);
    expect(a.router.publish(message(subject, "", { reply: "inbox" }))).toBe(true);
    await cut("a", "b");
    await world.advance(1000);
    await heal();
    expect(first.got).toEqual([]);
  });

  test.each([
    ["arrive late while it still leads", false, ["delivery"]],
    ["are dropped once another node leads", true, []],
  ])("has deliveries that %s", async (_, isDeposed, expected) => {
    const { world, a, b, c, cut, heal, settle } = await led("$JS.ACK.S.C.>");
    const inbox = listen(a.router, "inbox");
    await settle();
    world.network.partition(["a"], ["b"]);
    b.router.publishTo("inbox", message("s", "delivery", { reply: "$JS.ACK.S.C.1", origin: undefined }));
    await cut("a", "b");
    if (isDeposed) listen(c.router, "$JS.ACK.S.C.>", leader);
    await settle();
    await heal();
    expect(inbox.payloads()).toEqual(expected);
  });
});

test("a client that has subscribed again gets what clients published meanwhile, and no late delivery", async () => {
  const { world, a, b, cut, heal, settle } = await startCluster();
  const first = listen(b.router, "inbox");
  await settle();
  world.network.partition(["a"], ["b"]);
  a.router.publishTo("inbox", message("s", "delivery", { origin: undefined }));
  a.router.publish(message("inbox", "published"));
  await cut("a", "b");
  const second = listen(b.router, "inbox");
  await heal();
  expect([first.payloads(), second.payloads()]).toEqual([["delivery", "published"], ["published"]]);
});

test("a private message that comes late is still for its user alone", async () => {
  const { a, b, cut, heal, settle } = await startCluster();
  const [own, other] = ["ann", "bob"].map((user) =>
    listen(b.router, "x", { endpoint: { ...client(), user } }),
  );
  await settle();
  await cut("a", "b");
  a.router.deliver(
    message("x", "secret", { origin: { ...client(), user: "ann" }, isPrivate: true }),
    "clients",
  );
  await heal();
  expect([own.payloads(), other.payloads()]).toEqual([["secret"], []]);
});

test("a node that wakes from a pause refuses no request to a leader while it links again", async () => {
  const { world, a, b, settle } = await startCluster();
  const stream = listen(b.router, "x", leader);
  await settle();
  const taken = [];
  a.mesh.watch({
    onPeerDown: ({ name }) => name === "b" && taken.push(a.router.publish(message("x", "", { reply: "r" }))),
  });
  world.machine("a").pause(3000);
  await world.advance(5000);
  expect([taken, stream.got.length]).toEqual([[true], 1]);
});

describe("a node that stops", () => {
  const stop = async ({ forwarding, links }) => {
    await forwarding.drain();
    forwarding.close();
    await links.close();
  };

  test("waits for a peer that is slow to take its messages", async () => {
    const { world, a, b, settle } = await startCluster();
    const tally = count(b.router, "x");
    await settle();
    const release = b.mesh.peers.get("a").holdCore();
    b.platform.clock.after(3000, release);
    flood(a.router, "x", 8);
    await world.run(stop(a));
    expect(tally.count).toBe(8);
  });

  test("waits for a paused peer that it has messages for, but not for ever", async () => {
    for (const [pauseMs, expected] of [
      [4000, 1],
      [60_000, 0],
    ]) {
      const { world, a, b, settle } = await startCluster();
      const tally = count(b.router, "x");
      await settle();
      world.machine("b").pause(pauseMs);
      await world.advance(2000);
      a.router.publish(message("x"));
      await world.run(stop(a), 6000);
      expect([tally.count, world.machine("a").liveTimers]).toEqual([expected, 0]);
    }
  });
});

describe("a link that is slow", () => {
  test("holds publishers long enough that many of them cannot overflow it", async () => {
    const { world, a, b, settle } = await startCluster();
    count(b.router, "x");
    await settle();
    const link = a.mesh.peers.get("b");
    b.mesh.peers.get("a").holdCore();
    const publishers = numbers(16).map(client);
    for (let turn = 0; turn < 100; turn++) {
      for (const origin of publishers) if (origin.holds === 0) flood(a.router, "x", 1, origin);
      await world.advance(ROUTE_STALL_MS_MAX + 1);
    }
    expect(a.mesh.peers.get("b")).toBe(link);
  });

  test("brings a subscriber that holds it about as much as one read of a publisher would", async () => {
    const { world, a, b, settle } = await startCluster();
    let [bytes, holds, isHolding] = [0, 0, false];
    const deliver = ({ start, end, origin }) => {
      bytes += end - start;
      if (isHolding) return true;
      const release = origin.holdReads();
      isHolding = true;
      holds++;
      b.platform.clock.after(ROUTE_STALL_MS_MAX, () => ((isHolding = false), release()));
      return true;
    };
    listen(b.router, "x", { deliver });
    await settle();
    const small = message("x", "p".repeat(1024));
    for (let sent = 0; sent < 16_384; sent++) a.router.publish(small);
    while (bytes < 16 * MIB) await world.advance(100);
    expect(bytes / holds).toBeLessThan(192 * 1024);
  });
});
