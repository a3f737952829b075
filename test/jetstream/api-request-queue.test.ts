import { setImmediate as settle } from "node:timers/promises";
import { expect, test } from "vitest";
import { Budget } from "../../src/platform/budget.js";
import { RequestQueue } from "../../src/streams/api/request-queue.js";

const MEBIBYTE = 1024 * 1024;

function client() {
  const endpoint = {
    holds: 0,
    congested: false,
    whenDrained() {},
    holdReads() {
      endpoint.holds++;
      return () => endpoint.holds--;
    },
  };
  return endpoint;
}

function job({ exclusive = true, payloadBytes = 0 } = {}) {
  const state = {
    exclusive,
    payloadBytes,
    started: false,
    finish: () => {},
    run() {
      state.started = true;
      return new Promise<void>((resolve) => (state.finish = resolve));
    },
  };
  return state;
}

const budget = (bytes = 1024 * MEBIBYTE) => new Budget(bytes, { defer() {} });

test("a change holds back its own client's later requests, and a read holds back none", async () => {
  const [queue, first, second] = [new RequestQueue(budget()), client(), client()];
  const [read, change, later, other] = [job({ exclusive: false }), job(), job(), job()];
  for (const each of [read, change, later]) queue.submit(first, each);
  queue.submit(second, other);
  read.finish();
  await settle();
  expect([change.started, later.started, other.started]).toEqual([true, false, true]);
  change.finish();
  await settle();
  expect(later.started).toBe(true);
});

test("a fenced request waits until its client's earlier reads have finished", async () => {
  const [queue, sender] = [new RequestQueue(budget()), client()];
  const [read, change] = [job({ exclusive: false }), Object.assign(job(), { fenced: true })];
  for (const each of [read, change]) queue.submit(sender, each);
  expect(change.started).toBe(false);
  read.finish();
  await settle();
  expect(change.started).toBe(true);
});

test("a client with much unanswered is not read from until it is answered", async () => {
  const [queue, sender, large] = [new RequestQueue(budget()), client(), job({ payloadBytes: 4 * MEBIBYTE })];
  queue.submit(sender, large);
  queue.submit(sender, job());
  expect(sender.holds).toBe(1);
  large.finish();
  await settle();
  expect(sender.holds).toBe(0);
});

test("past the server's limit requests are refused, until there is room", async () => {
  const [queue, large] = [new RequestQueue(budget()), job({ payloadBytes: 127 * MEBIBYTE })];
  queue.submit(client(), large);
  expect(queue.submit(client(), job({ payloadBytes: MEBIBYTE }))).toBe(false);
  large.finish();
  await settle();
  expect(queue.submit(client(), job({ payloadBytes: MEBIBYTE }))).toBe(true);
});

test("a small budget lowers the limit, and has its memory back once the requests are dropped", () => {
  const small = budget(8 * MEBIBYTE);
  const [queue, sender] = [new RequestQueue(small), client()];
  const waiting = () => ({
    payloadBytes: 600 * 1024,
    exclusive: false,
    after: new Promise(() => {}),
    run() {},
  });
  expect([queue.submit(sender, waiting()), queue.submit(sender, waiting())]).toEqual([true, false]);
  expect(small.bytesOf("requests")).toBeGreaterThan(600 * 1024);
  queue.close();
  expect(small.usedBytes).toBe(0);
});
