import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { Accounts } from "../../src/routing/account.js";
import { AudienceIndex, CACHED_SUBJECTS_MAX } from "../../src/routing/audience-index.js";
import { Router } from "../../src/routing/router.js";
import { filter, literal, naiveMatch } from "../subject/arbitraries.js";

const endpoint = (congested = false) => ({ congested, whenDrained() {}, holdReads: () => () => {} });
const textOf = ({ bytes, start, end }) => bytes.toString("utf8", start, end);

/** A client's subscription, unless `overrides` takes its endpoint away. */
function listen(router, subject, overrides = {}) {
  const got: string[] = [];
  const deliver = (message) => got.push(textOf(message)) > 0;
  const subscription = { subject, queue: "", endpoint: endpoint(), got, deliver, ...overrides };
  router.subscribe(subscription);
  return subscription;
}

test("the cache never hides a change of subscriptions", () => {
  const step = fc.record({
    add: fc.array(filter, { maxLength: 10 }),
    drop: fc.array(fc.nat()),
    probe: fc.nat(),
  });
  const property = fc.property(
    fc.array(literal, { minLength: 2, maxLength: 4 }),
    fc.array(step),
    (subjects, steps) => {
      const router = new Router();
      for (let round = 0; round < 300; round++) for (const subject of subjects) router.send(subject, "");
      const live = [];
      for (const { add, drop, probe } of steps) {
        for (const pick of drop)
          live.splice(pick % live.length, 1).forEach((gone) => router.unsubscribe(gone));
        live.push(...add.map((subject) => listen(router, subject)));
        const subject = subjects[probe % subjects.length];
        const expected = live.map((each) => (naiveMatch(each.subject, subject) ? 1 : 0));
        expect(router.send(subject, "")).toBe(expected.includes(1));
        expect(live.map(({ got }) => got.splice(0).length)).toEqual(expected);
        expect(router.subscriptionCount).toBe(live.length);
      }
    },
  );
  fc.assert(property, { numRuns: 500 });
});

test("a subject is matched like its family only where no filter tells them apart", () => {
  const filters = fc.uniqueArray(filter);
  const property = fc.property(
    filters,
    fc.nat(10),
    literal,
    fc.array(literal),
    (distinct, early, busy, others) => {
      const index = new AudienceIndex();
      for (const each of distinct.slice(0, early)) index.add(each);
      for (let round = 0; round < 100; round++)
        [busy, `${busy}.z`].forEach((subject) => index.match(subject));
      for (const each of distinct.slice(early)) index.add(each);
      for (const subject of [busy, ...others]) {
        const matched = index.match(subject).map((audience) => audience.filter);
        expect(matched.sort()).toEqual(distinct.filter((each) => naiveMatch(each, subject)).sort());
      }
    },
  );
  fc.assert(property, { numRuns: 500 });
});

test("a busy subject stays cached through unique subjects and other filters' churn", () => {
  const index = new AudienceIndex();
  index.add("busy");
  for (let round = 0; round < 200; round++) ["busy", "other"].forEach((subject) => index.match(subject));
  const cached = index.match("busy");
  for (let id = 0; id < 20_000; id++) {
    index.match(`_INBOX.${id}`);
    index.remove(index.add(`_INBOX.${id}.*`));
    if (index.match("busy") !== cached) expect.unreachable(`matched afresh after ${id} changes`);
  }
  for (let id = 0; id < 400_000; id++) index.match(`_INBOX.${id}`);
  expect(index.cachedSubjects).toBeLessThanOrEqual(CACHED_SUBJECTS_MAX);
});

test("a family outlasts new filters that cannot take its subjects", () => {
  const index = new AudienceIndex();
  index.add("orders.*");
  for (let id = 0; id < 200; id++) index.match(`orders.${id}`);
  const shared = index.match("orders.first");
  for (const each of ["_INBOX.a", "_INBOX.*", "order.>", "orders"]) index.add(each);
  expect(index.match("orders.second")).toBe(shared);
});

describe("a queue group", () => {
  test("shares messages evenly across its filters, beside other groups and plain subscriptions", () => {
    const router = new Router();
    const members = ["a.b", "a.b", "a.*"].map((subject) => listen(router, subject, { queue: "one" }));
    const others = [listen(router, "a.b", { queue: "two" }), listen(router, ">")];
    for (let count = 0; count < 30; count++) router.send("a.b", "");
    expect([...members, ...others].map(({ got }) => got.length)).toEqual([10, 10, 10, 30, 30]);
  });

  test("passes over a member that declines", () => {
    const router = new Router();
    listen(router, "a", { queue: "q", deliver: () => false });
    expect(router.send("a", "lost")).toBe(false);
    const willing = listen(router, "a", { queue: "q" });
    for (const payload of ["1", "2", "3"]) router.send("a", payload);
    expect(willing.got).toEqual(["1", "2", "3"]);
  });

  test("of 100,000 gives one message to each member that leaves on its first", () => {
    const router = new Router();
    for (let count = 0; count < 100_000; count++) {
      const member = listen(router, "a", { queue: "q", deliver: () => (router.unsubscribe(member), true) });
    }
    let taken = 0;
    while (router.send("a", "")) taken++;
    expect(taken).toBe(100_000);
  });
});

describe("during a delivery", () => {
  test("one who is unsubscribed or newly subscribed gets nothing, and the rest get it once", () => {
    const router = new Router();
    let joined;
    const first = listen(router, "a", {
      deliver() {
        for (const leaving of [first, second]) router.unsubscribe(leaving);
        joined = listen(router, "a");
        return true;
      },
    });
    const [second, third] = [listen(router, "a"), listen(router, "a")];
    router.send("a", "x");
    expect([second.got, third.got, joined.got]).toEqual([[], ["x"], []]);
  });

  test("a nested send leaves the outer message intact", () => {
    const router = new Router();
    listen(router, "outer", { deliver: () => router.send("inner", "the inner one") });
    const [outer, inner] = [listen(router, "outer"), listen(router, "inner")];
    router.send("outer", "first");
    expect([outer.got, inner.got]).toEqual([["first"], ["the inner one"]]);
  });
});

test.each(["", "é", "é".repeat(10_000)].flatMap((text) => [text, Buffer.from(text)]))(
  "a reply puts the headers before the payload (%#)",
  (payload) => {
    const router = new Router();
    const deliver = vi.fn((message) => ({ ...message, text: textOf(message) }));
    listen(router, "a", { deliver });
    const headers = "NATS/1.0\r\nK: ü\r\n\r\n";
    router.reply("a", payload, headers);
    expect(deliver.mock.results[0].value).toMatchObject({
      reply: "",
      headerBytes: 19,
      text: headers + payload.toString(),
    });
  },
);

test("publishTo keeps the message's subject, and never reaches the server's own subscriptions", () => {
  const router = new Router();
  const own = ["", "q"].map((queue) => listen(router, "target", { queue, endpoint: undefined }));
  const message = {
    subject: "stored",
    reply: "",
    bytes: Buffer.alloc(0),
    start: 0,
    end: 0,
    headerBytes: 0,
    origin: undefined,
  };
  expect(router.publishTo("target", message)).toBe(false);
  const deliver = vi.fn(() => true);
  listen(router, "target", { queue: "q", deliver });
  expect(router.publishTo("target", message)).toBe(true);
  expect(deliver).toHaveBeenCalledExactlyOnceWith(expect.objectContaining({ subject: "stored" }));
  expect(own.flatMap(({ got }) => got)).toEqual([]);
});

test("interest counts clients only, in a queue group or in none", () => {
  const router = new Router();
  const interest = () => router.hasInterest("a.b");
  listen(router, "a.b", { endpoint: undefined });
  expect(interest()).toBe(false);
  const member = listen(router, "a.*", { queue: "q" });
  expect(interest()).toBe(true);
  expect(router.subscribers("a.b")).toHaveLength(2);
  router.unsubscribe(member);
  expect(interest()).toBe(false);
  listen(router, ">");
  expect(interest()).toBe(true);
});

test("a congested subscriber is found", () => {
  const router = new Router();
  listen(router, "a");
  expect(router.congestedEndpoint("a")).toBeUndefined();
  const slow = listen(router, "*", { queue: "q", endpoint: endpoint(true) });
  expect(router.congestedEndpoint("a")).toBe(slow.endpoint);
});

test("of 10,000 watchers, only those whose subject a client's subscription matches are called", () => {
  const router = new Router();
  const calls: [number, boolean][] = [];
  const stops = Array.from({ length: 10_000 }, (_, id) =>
    router.watchInterest(`push.${id}`, () => calls.push([id, router.hasInterest(`push.${id}`)])),
  );
  listen(router, "push.7", { endpoint: undefined });
  router.unsubscribe(listen(router, "*.7"));
  expect(calls.splice(0)).toEqual([
    [7, true],
    [7, false],
  ]);
  stops[7]();
  listen(router, "push.>");
  expect(calls).toHaveLength(9999);
});

test("accounts do not hear one another", () => {
  const accounts = new Accounts();
  listen(accounts.get("$G").router, ">");
  expect([accounts.global.router.send("a", ""), accounts.get("other").router.send("a", "")]).toEqual([
    true,
    false,
  ]);
  expect(accounts.all().map(({ name }) => name)).toEqual(["$G", "other"]);
});
