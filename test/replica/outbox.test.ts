import { expect, test } from "vitest";
import { OutboxSender } from "../../src/replica/outbox.js";
import { emptyContent } from "../../src/support/headers.js";
import { Refusal } from "../../src/support/refusal.js";
import { Watchers } from "../../src/support/watchers.js";
import { World } from "../sim/platform/index.js";

const TARGET = 7;

/** A destination that stores each position of a source once, and senders to it. */
function rig() {
  const world = new World(1);
  const { clock } = world.machine("a").boot();
  const changed = new Watchers<[number]>();
  const target = { marks: new Map(), stored: [], sizes: [], refusal: undefined };
  const errors = [];
  const transport = {
    watch: (callback) => changed.add(callback),
    async send(_, { source, messages }) {
      if (messages.length > 0) target.sizes.push(messages.length);
      const { refusal, marks } = target;
      for (const { position } of refusal ? [] : messages) {
        if (position <= (marks.get(source.part) ?? 0)) continue;
        marks.set(source.part, position);
        target.stored.push(position);
      }
      const through = marks.get(source.part) ?? 0;
      return refusal && messages.length > 0
        ? { outcome: "refused", through, refusal }
        : { outcome: "stored", through };
    },
  };
  function lead(queue, { lastPosition = queue.at(-1) ?? 0, leads = true } = {}) {
    const tuning = { outboxBatchMessages: 3, outboxBatchBytes: 1000 };
    const sender = new OutboxSender(
      { clock, logger: { error: (line) => errors.push(line) }, tuning, transport },
      {
        account: "A",
        title: "The messages",
        lastPosition,
        retryMsMax: 60_000,
        target: TARGET,
        get isEmpty() {
          return queue.length === 0;
        },
        read: async (countMax) => ({
          source: { group: 1, part: 1 },
          destination: { id: TARGET, name: "S", version: 1 },
          messages: queue.slice(0, countMax).map((position) => ({ ...emptyContent("s"), position })),
        }),
        async settle(_, { outcome, through }) {
          while (queue[0] <= through) queue.shift();
          return outcome === "stored";
        },
        stillLeads: () => leads,
        onError: (error) => errors.push(error),
      },
    );
    sender.wake();
    return sender;
  }
  return { target, errors, changed, lead, pass: (ms) => world.run(world.sleep(ms)) };
}

test("a new leader sends again what the last one may have sent, and nothing is stored twice", async () => {
  const { target, errors, lead, pass } = rig();
  lead([1, 2, 3, 4]);
  await pass(10);
  const sender = lead([3, 4, 5]);
  await pass(10);
  expect([target.stored, errors, sender.isSending]).toEqual([[1, 2, 3, 4, 5], [], false]);
});

test("a destination that is ahead of the sender's last position gets a new incarnation, from every later leader", async () => {
  const { target, errors, lead, pass } = rig();
  lead([1, 2, 3]);
  await pass(10);
  lead([2]);
  await pass(10);
  lead([2, 3]);
  await pass(10);
  expect(target.stored).toEqual([1, 2, 3, 2, 3]);
  expect(errors).toEqual([expect.stringContaining("The messages have lost their newest history")]);
});

test("a receipt that overtakes the sender in the middle of its work acknowledges nothing", async () => {
  const { target, errors, lead, pass } = rig();
  const queue = [1];
  const sender = lead(queue);
  await pass(10);
  target.marks.set(1, 9);
  queue.push(2);
  sender.wake();
  await pass(1000);
  expect([target.stored, errors.length]).toEqual([[1, 2], 1]);
});

test("a deposed leader that finds its successor's messages begins no incarnation", async () => {
  const { target, errors, lead, pass } = rig();
  lead([1, 2, 3]);
  await pass(10);
  const queue = [1];
  lead(queue, { leads: false });
  await pass(1000);
  expect([target.stored, errors, queue]).toEqual([[1, 2, 3], [], [1]]);
});

test("after a refusal it tries one message at a time, ever less often, and at once when the destination changes", async () => {
  const { target, changed, lead, pass } = rig();
  target.refusal = new Refusal(503, 10077, "it is full");
  const sender = lead([1, 2, 3, 4]);
  await pass(1000);
  expect([sender.failure, target.sizes]).toEqual(["stream S refuses them: it is full", [3, 1, 1, 1]]);
  target.refusal = undefined;
  changed.notify(TARGET + 1);
  await pass(10);
  expect(target.stored).toEqual([]);
  changed.notify(TARGET);
  await pass(10);
  expect([sender.failure, target.stored]).toEqual([undefined, [1, 2, 3, 4]]);
});
