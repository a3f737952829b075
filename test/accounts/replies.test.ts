import { expect, test } from "vitest";
import { createNodePlatform } from "../../src/platform/node/platform.js";
import { Router } from "../../src/routing/router.js";
import { PENDING_REPLIES_MAX, Replies } from "../../src/routing/sharing/replies.js";

const asking = (reply: string) => ({ subject: "service", reply });
const TERMS = { hasManyResponses: true, responseThresholdMs: 100 };

function setUp() {
  const time = { nowMs: 0, ids: 0 };
  const clock = Object.assign(createNodePlatform().clock, { monotonicMs: () => time.nowMs });
  const random = { fraction: () => 0, bytes: () => Buffer.from(String(time.ids++)) };
  const [requesters, responders] = [new Router(), new Router()];
  const endpoint = { congested: false, whenDrained: () => {}, holdReads: () => () => {} };
  requesters.subscribe({ subject: "inbox", queue: "", endpoint, deliver: () => true });
  return {
    time,
    responders,
    replies: new Replies({ ...createNodePlatform(), clock, random }, requesters, responders),
  };
}

test("the way back stays open while responses come within the threshold", () => {
  const { time, responders, replies } = setUp();
  const subject = replies.open(asking("inbox"), TERMS);
  const arrived = [90, 180, 281].map((nowMs) => {
    time.nowMs = nowMs;
    return responders.send(subject, "");
  });
  expect(arrived).toEqual([true, true, false]);
});

test("a pull may wait longer than the threshold", () => {
  const { time, responders, replies } = setUp();
  const subject = replies.openPull(asking("inbox"), TERMS, 1000);
  time.nowMs = 1050;
  expect(responders.send(subject, "")).toBe(true);
});

test("requests that nobody answers are forgotten, oldest first", () => {
  const { responders, replies } = setUp();
  const subjects = Array.from({ length: PENDING_REPLIES_MAX + 1 }, () =>
    replies.open(asking("inbox"), TERMS),
  );
  expect(replies.size).toBeLessThanOrEqual(PENDING_REPLIES_MAX);
  expect([subjects[0]!, subjects.at(-1)!].map((subject) => responders.send(subject, ""))).toEqual([
    false,
    true,
  ]);
});

test("a fast batch's reply subject keeps what the stream reads from it", () => {
  const subject = setUp().replies.open(asking("_INBOX.secret.batch.10.ok.1.0.$FI"), TERMS);
  expect(subject).toMatch(/^_R_\.[^.]+\.[^.]+\.batch\.10\.ok\.1\.0\.\$FI$/);
});
