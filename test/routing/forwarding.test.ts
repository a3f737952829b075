import { describe, expect, test } from "vitest";
import { writeInterest } from "../../src/routing/forwarding/wire.js";
import { ROUTE_STALL_MS_MAX } from "../../src/routing/forwarding/outbound.js";
import { Router } from "../../src/routing/router.js";
import { ByteWriter } from "../../src/support/bytes.js";
import { client, listen, message, startCluster } from "./cluster.js";

const own = { endpoint: undefined };
const shared = { endpoint: undefined, shared: true };
const counts = (...subscriptions) => subscriptions.map(({ got }) => got.length);
const repeat = (times, act) => Array.from({ length: times }, (_, index) => act(index));

describe("interest", () => {
  test("each client that comes to a subject is told, and only the last that leaves", async () => {
    const { a, b, settle } = await startCluster();
    const counted = [];
    b.router.watchInterest("x", () => counted.push(b.router.subscribers("x").length));
    const first = listen(a.router, "x");
    await settle();
    const second = listen(a.router, "x");
    await settle();
    a.router.unsubscribe(first);
    await settle();
    expect(a.sent.map(({ to }) => to).toSorted()).toEqual(["b", "b", "c", "c"]);
    expect(counted).toEqual([1, 2, 1]);
    expect(b.router.hasInterest("x")).toBe(true);
    a.router.unsubscribe(second);
    await settle();
    expect(b.router.publish(message("x"))).toBe(false);
  });

  test("accounts made later are covered, and kept apart", async () => {
    const { a, b, settle } = await startCluster();
    const inside = listen(a.accounts.get("später").router, "x");
    const outside = listen(a.router, "x");
    await settle();
    b.accounts.get("später").router.publish(message("x", "in"));
    b.router.publish(message("x", "out"));
    await settle();
    expect([inside.payloads(), outside.payloads()]).toEqual([["in"], ["out"]]);
  });

  test("a remote client shows in every query, and shared interest is no client", async () => {
    const { a, b, settle } = await startCluster();
    let changes = 0;
    b.router.watchInterest("x", () => changes++);
    listen(a.router, "x", shared);
    listen(a.router, "x", own);
    await settle();
    expect([changes, b.router.hasInterest("x"), b.router.subscribers("x").length]).toEqual([1, false, 1]);
    listen(a.router, "*", { queue: "q" });
    await settle();
    expect(changes).toBe(2);
    expect(b.router.hasInterest("x")).toBe(true);
    expect(b.router.subscribers("y")).toMatchObject([{ subject: "*", queue: "q", endpoint: {} }]);
    expect(b.router.subscriptionCount).toBe(0);
  });

  test("it goes with a link, and comes back as it has since become", async () => {
    const { a, b, cut, heal, settle } = await startCluster();
    const seen = [];
    b.router.watchInterest("kept", () => {
      if (seen.at(-1) !== b.router.hasInterest("kept")) seen.push(b.router.hasInterest("kept"));
    });
    const [kept, dropped] = [listen(a.router, "kept"), listen(a.router, "dropped")];
    await settle();
    await cut("a", "b");
    expect(b.router.publish(message("kept", "late"))).toBe(true);
    a.router.unsubscribe(dropped);
    repeat(5000, (index) => listen(a.router, `added.${index}`));
    await heal();
    expect(["dropped", "added.4999"].map((subject) => b.router.hasInterest(subject))).toEqual([false, true]);
    b.router.publish(message("kept", "heard"));
    await settle();
    expect([seen, kept.payloads()]).toEqual([
      [true, false, true],
      ["late", "heard"],
    ]);
  });

  test("closing sends what was gathered, and forgets the other nodes", async () => {
    const { a, b, settle } = await startCluster();
    const subscription = listen(a.router, "x");
    await settle();
    b.router.publish(message("x"));
    b.forwarding.close();
    listen(a.router, "y");
    await settle();
    expect([subscription.got.length, b.router.hasInterest("x"), b.router.hasInterest("y")]).toEqual([
      1,
      false,
      false,
    ]);
  });
});

describe("messages", () => {
  test("a node gets one copy however many subscribe there, and a turn's messages share a frame", async () => {
    const { a, b, c, settle } = await startCluster();
    const subscriptions = [
      listen(b.router, "x"),
      listen(b.router, ">"),
      listen(b.router, "x", { queue: "q" }),
    ];
    listen(c.router, "y");
    await settle();
    repeat(10, () => a.router.publish(message("x", "marker")));
    await settle();
    expect(counts(...subscriptions)).toEqual([10, 10, 10]);
    expect(a.sent.map(({ to, bytes }) => [to, bytes.toString().split("marker").length - 1])).toEqual([
      ["b", 10],
    ]);
  });

  test("subject, reply, headers and payload arrive as they were, at any size", async () => {
    const { a, b, settle } = await startCluster();
    const subscription = listen(b.router, "é.*");
    await settle();
    const headers = "NATS/1.0\r\nA: b\r\n\r\n";
    const sent = [0, 1, 40_000, 3, 2_000_000, 5].map((size) => ({
      subject: `é.${"ü".repeat(size % 101)}x`,
      reply: size % 2 ? "回信" : "",
      headerBytes: headers.length,
      text: headers + "p".repeat(size),
    }));
    for (const { subject, text, ...rest } of sent) a.router.publish(message(subject, text, rest));
    await settle();
    expect(subscription.got).toMatchObject(sent);
  });

  test("a request finds its inbox known wherever it arrives", async () => {
    const { a, b, settle } = await startCluster();
    listen(b.router, "ask", { deliver: ({ reply }) => b.router.send(reply, "answer") });
    await settle();
    const inboxes = repeat(3, (index) => {
      const inbox = listen(a.router, `inbox.${index}`);
      a.router.publish(message("ask", "", { reply: inbox.subject }));
      return inbox;
    });
    await settle();
    expect(counts(...inboxes)).toEqual([1, 1, 1]);
  });

  test("other senders on the core lane do not overtake what came before them", async () => {
    const { world, a, b, settle } = await startCluster();
    const seen = [];
    b.mesh.receive("leaders", () => seen.push(b.router.hasInterest("before.send")));
    b.mesh.serve("ask", async () => {
      seen.push(b.router.hasInterest("before.call"));
      listen(b.router, "before.answer");
      return Buffer.alloc(0);
    });
    listen(a.router, "before.send");
    a.mesh.send("b", "leaders", [Buffer.alloc(1)]);
    await settle();
    listen(a.router, "before.call");
    const answered = a.mesh.call("b", "ask", Buffer.alloc(0), "core", 1000);
    await world.run(answered.then(() => seen.push(a.router.hasInterest("before.answer"))));
    expect(seen).toEqual([true, true, true]);
  });

  test("a delivery shows its own subject, and reaches clients alone", async () => {
    const { a, b, settle } = await startCluster();
    const subscriptions = [{}, own, shared, { ...shared, queue: "q" }].map((kind) =>
      listen(b.router, "target", kind),
    );
    listen(b.router, "server", shared);
    await settle();
    expect(a.router.publishTo("target", message("shown"))).toBe(true);
    expect(a.router.publishTo("server", message("shown"))).toBe(false);
    await settle();
    expect(counts(...subscriptions)).toEqual([1, 0, 0, 0]);
    expect(subscriptions[0].got[0].subject).toBe("shown");
  });

  test("a subscription that throws costs neither the link nor the next message", async () => {
    const { a, b, settle } = await startCluster();
    listen(b.router, "bad", { deliver: () => expect.unreachable("broken") });
    const good = listen(b.router, "good");
    await settle();
    for (const subject of ["bad", "good"]) a.router.publish(message(subject));
    await settle();
    expect(counts(good)).toEqual([1]);
    expect(b.errors).toEqual([expect.stringContaining("Could not deliver to bad from a")]);
  });
});

describe("the server's own subscriptions", () => {
  test("a shared one gets only what was sent for it, and an unshared one nothing", async () => {
    const { a, b, settle } = await startCluster();
    const [watcher, unshared] = [listen(b.router, "x"), listen(b.router, "x", own)];
    listen(b.router, "x", { ...shared, queue: "q" });
    await settle();
    a.router.publish(message("x", "early"));
    const leader = listen(b.router, "x", shared);
    await settle();
    a.router.publish(message("x", "late"));
    await settle();
    expect([watcher, leader, unshared].map((each) => each.payloads())).toEqual([
      ["early", "late"],
      ["late"],
      [],
    ]);
  });

  test.each(["", "q"])("they can tell another server's message from a client's (queue %j)", async (queue) => {
    const { a, b, settle } = await startCluster();
    const subscription = listen(b.router, "x", { ...shared, queue });
    await settle();
    a.router.publish(message("x"));
    a.router.send("x", "");
    await settle();
    expect(subscription.got.map(({ origin }) => origin !== undefined)).toEqual([true, false]);
  });
});

describe("queue groups", () => {
  async function group(overrides = {}) {
    const cluster = await startCluster();
    const { a, b, c } = cluster;
    const members = [
      listen(a.router, "x", { queue: "q", ...overrides }),
      listen(b.router, "x", { queue: "q" }),
      listen(b.router, "x", { queue: "q" }),
      listen(c.router, "*", { queue: "q" }),
    ];
    await cluster.settle();
    return { ...cluster, members };
  }

  test("a member on the publisher's node is preferred", async () => {
    const { a, members, settle } = await group();
    repeat(12, () => a.router.publish(message("x")));
    await settle();
    expect(counts(...members)).toEqual([12, 0, 0, 0]);
  });

  test("what it declines is spread over the others by their numbers", async () => {
    const { a, members, settle } = await group({ deliver: () => false });
    repeat(12, () => a.router.publish(message("x")));
    await settle();
    expect(counts(...members)).toEqual([0, 4, 4, 4]);
  });

  test("a consumer's deliveries are shared among all", async () => {
    const { a, members, settle } = await group();
    repeat(12, () => a.router.publishTo("x", message("shown")));
    await settle();
    expect(counts(...members)).toEqual([3, 3, 3, 3]);
  });
});

test("a receiver's hold congests the link, which holds publishers briefly and loses nothing", async () => {
  const { world, a, b, settle } = await startCluster();
  const subscription = listen(b.router, "x");
  await settle();
  const origin = client();
  const publish = () => a.router.publish(message("x", "p".repeat(60_000), { origin }));
  publish();
  await settle();
  const release = subscription.got[0].origin.holdReads();
  let sent = 1;
  for (; origin.holds === 0 && sent < 1000; sent++) {
    await world.advance(1);
    publish();
  }
  expect(origin.holds).toBe(1);
  await world.advance(ROUTE_STALL_MS_MAX + 1);
  expect(origin.holds).toBe(0);
  const drained = new Promise((resolve) => a.router.congestedEndpoint("x").whenDrained(resolve));
  release();
  await world.run(drained);
  await world.advance(2000);
  expect([subscription.got.length, a.router.congestedEndpoint("x")]).toEqual([sent, undefined]);
});

function interestFrame(overrides) {
  const writer = new ByteWriter();
  writeInterest(writer, { account: "$G", subject: "y", queue: "", shared: false, weight: 1, ...overrides });
  return writer.view();
}
const record = (flags) => new ByteWriter().byte(flags | 1).text("$G");

test.each([
  ["interest", "that is cut short", interestFrame({}).subarray(0, -2)],
  ["interest", "with an invalid subject", interestFrame({ subject: "a..b" })],
  ["interest", "with a huge weight", interestFrame({ weight: 2 ** 50 })],
  ["interest", "of an unknown kind", interestFrame({}).fill(7, 0, 1)],
  ["messages", "with no account", Buffer.from([0, 0, 0])],
  ["messages", "that is cut short", record(0).count(0).count(9).view()],
  ["messages", "whose headers overrun it", record(0).count(2).text("x").view()],
  [
    "messages",
    "with endless queues",
    record(32)
      .count(2 ** 50)
      .view(),
  ],
  ["messages", "with an endless size", record(0).count(0).raw(Buffer.alloc(400, 128)).byte(0).view()],
])("a frame of %s %s has the link remade", async (topic, _, frame) => {
  const { a, b, heal, settle } = await startCluster();
  const subscription = listen(b.router, ">");
  await settle();
  const link = b.mesh.peers.get("a");
  a.mesh.send("b", topic, [frame]);
  await heal();
  expect(b.mesh.peers.get("a")).not.toBe(link);
  a.router.publish(message("x", "after"));
  await settle();
  expect(subscription.payloads()).toEqual(["after"]);
});

/** What must not depend on where subscribers are: who got it, and of a queue group only that one did. */
function takers(subscriptions) {
  const named = subscriptions.flatMap(({ got, queue }, id) =>
    got.splice(0).map(({ text }) => `${text} ${queue || id}`),
  );
  return named.toSorted();
}

test.each(repeat(10, (seed) => seed))("a cluster routes as one router does (seed %i)", async (seed) => {
  const { world, a, b, c, cut, heal, settle } = await startCluster(seed);
  const { random } = world;
  const single = new Router();
  const pairs = [];
  const subjects = ["a", "b", "a.a", "a.b", "b.a", "a.b.c"];
  for (let round = 0; round < 40; round++) {
    const broken = random.chance(0.1);
    if (broken) await cut("a", random.pick(["b", "c"]));
    repeat(random.integer(0, 4), () => {
      const { router } = random.pick([a, b, c]);
      const filter = random.pick([...subjects, "*", ">", "a.*", "*.a", "a.>"]);
      const kind = { queue: random.pick(["", "", "q", "r"]), ...random.pick([{}, {}, shared]) };
      pairs.push({ router, spread: listen(router, filter, kind), alone: listen(single, filter, kind) });
    });
    for (const gone of pairs.splice(random.integer(0, pairs.length), random.integer(0, 4))) {
      gone.router.unsubscribe(gone.spread);
      single.unsubscribe(gone.alone);
    }
    await (broken ? heal() : settle());
    repeat(20, (id) => {
      const [subject, direct] = [random.pick(subjects), random.chance(0.3)];
      const route = (router) => [
        router.hasInterest(subject),
        direct
          ? router.publishTo(subject, message("shown", `${id}`))
          : router.publish(message(subject, `${id}`)),
      ];
      expect(route(random.pick([a, b, c]).router)).toEqual(route(single));
    });
    await settle();
    expect(takers(pairs.map(({ spread }) => spread))).toEqual(takers(pairs.map(({ alone }) => alone)));
  }
});
