import { expect, test } from "vitest";
import { RemotePulls } from "../../src/streams/delivery/pull-relay.js";
import { Router } from "../../src/routing/router.js";

function setUp() {
  const clock = { ms: 0, monotonicMs: () => clock.ms };
  const router = new Router();
  const pulls = new RemotePulls(clock, 65_536);
  router.subscribe({ subject: "inbox.*", queue: "", endpoint: {}, deliver: () => true });
  const add = (inbox, { leader = "a", batch = 1, expiresMs = Infinity } = {}) => {
    const request = { batch, expiresMs, bytesMax: Infinity, heartbeatMs: Infinity, noWait: false };
    pulls.add(2, { router, inbox, leader, request });
  };
  return { clock, pulls, add };
}

test("only pulls that may still be waiting on a node are given, and only once", () => {
  const { clock, pulls, add } = setUp();
  add("inbox.waiting");
  add("inbox.expired", { expiresMs: 10 });
  add("inbox.elsewhere", { leader: "b" });
  add("unsubscribed");
  clock.ms = 10;
  expect(pulls.takeSentTo("a").map(({ inbox }) => inbox)).toEqual(["inbox.waiting"]);
  expect(pulls.takeSentTo("a")).toEqual([]);
});

test("an inbox is remembered with its largest pull, until its last one expires", () => {
  const { clock, pulls, add } = setUp();
  add("inbox.1", { batch: 100, expiresMs: 50 });
  add("inbox.1", { batch: 25, expiresMs: 10 });
  clock.ms = 20;
  expect(pulls.takeSentTo("a").map(({ request }) => request.batch)).toEqual([100]);
});

test("past the limit the oldest pulls are forgotten", () => {
  const { pulls, add } = setUp();
  for (let index = 1; index <= 70_000; index++) add(`inbox.${index}`);
  const kept = pulls.takeSentTo("a");
  expect(kept.length).toBeLessThanOrEqual(65_536);
  expect(kept.at(-1)?.inbox).toBe("inbox.70000");
});
