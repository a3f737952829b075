import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { filter, literal, naiveMatch } from "../subject/arbitraries.js";
import { Checkpointed } from "./checkpointed.js";

function put(stream: Checkpointed, id: number, filter_subject: string) {
  stream.put(id, { deliver_policy: "new", filter_subject });
}

test("cached matches never hide a change of consumers or of subjects", () => {
  const step = fc.oneof(
    { weight: 4, arbitrary: fc.record({ publish: fc.array(fc.nat(), { maxLength: 30 }) }) },
    { weight: 3, arbitrary: fc.record({ add: fc.oneof(filter, fc.nat()) }) },
    fc.record({ drop: fc.nat() }),
    fc.record({ remove: fc.nat() }),
  );
  const subjects = fc.uniqueArray(literal, { minLength: 4, maxLength: 12 });
  const property = fc.property(subjects, fc.array(step, { minLength: 10, maxLength: 25 }), (all, steps) => {
    const stream = new Checkpointed();
    const { consumers, messages } = stream.state;
    const stored = new Map<number, string>();
    const live = [];
    for (const [at, { publish = [], add, drop, remove }] of steps.entries()) {
      for (const pick of publish) {
        stream.publish(all[pick % all.length]);
        stored.set(messages.lastSequence, all[pick % all.length]);
      }
      if (add !== undefined) {
        const subject = typeof add === "number" ? all[add % all.length] : add;
        put(stream, at + 1, subject);
        live.push({ id: at + 1, subject, after: messages.lastSequence });
      }
      for (const { id } of drop === undefined ? [] : live.splice(drop % live.length, 1))
        stream.apply({ kind: "deleteConsumer", consumer: id });
      for (const [sequence, subject] of remove === undefined ? [] : stored) {
        if (subject !== all[remove % all.length]) continue;
        stream.apply({ kind: "deleteMessage", sequence });
        stored.delete(sequence);
      }
      for (const { id, subject, after } of live) {
        const awaited = [...stored].filter(
          ([sequence, each]) => sequence > after && naiveMatch(subject, each),
        );
        expect(consumers.get(id).pendingCount).toBe(awaited.length);
      }
      for (const subject of all) {
        const ids = consumers.matching(subject).map(({ id }) => id);
        const expected = live.filter((each) => naiveMatch(each.subject, subject)).map(({ id }) => id);
        expect(ids.toSorted((a, b) => a - b)).toEqual(expected);
      }
    }
  });
  fc.assert(property, { numRuns: 100 });
});

test.each(["orders.7", "*.7"])(
  "a consumer of %s that comes and goes costs no other subject its match",
  (subject) => {
    const stream = new Checkpointed();
    const publishAll = () => {
      for (let id = 1; id <= 100; id++) stream.publish(`orders.${id}`);
    };
    for (let id = 1; id <= 100; id++) put(stream, id, `orders.${id}`);
    publishAll();
    const matching = vi.spyOn(stream.state.consumers, "matching");
    put(stream, 101, subject);
    publishAll();
    stream.apply({ kind: "deleteConsumer", consumer: 101 });
    publishAll();
    expect(matching.mock.calls).toEqual([["orders.7"], ["orders.7"]]);
  },
);

test("a slice of a purge is shorter where its removals leave consumers with nothing", () => {
  const removedWith = (consumerCount: number) => {
    const stream = new Checkpointed();
    stream.apply({ kind: "setSlice", slice: 64 });
    for (let id = 1; id <= consumerCount; id++) put(stream, id, `orders.${id}`);
    for (let id = 1; id <= 100; id++) stream.publish(`orders.${id}`);
    stream.apply({ kind: "purge", request: { keep: 1 } });
    return 100 - stream.state.messages.index.count;
  };
  expect(removedWith(100)).toBeLessThan(removedWith(0) / 2);
});
