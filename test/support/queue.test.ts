import fc from "fast-check";
import { expect, test } from "vitest";
import { Queue } from "../../src/support/queue.js";

test("a queue behaves as an array does, as it wraps and grows", () => {
  const steps = fc.array(fc.oneof(fc.nat(), fc.nat(), fc.constant("shift")), { size: "medium" });
  fc.assert(
    fc.property(steps, fc.integer({ min: -20, max: 20 }), (steps, index) => {
      const [queue, model] = [new Queue(), []];
      for (const step of steps) {
        if (step === "shift") expect(queue.shift()).toBe(model.shift());
        else for (const target of [queue, model]) target.push(step);
      }
      expect([...queue]).toEqual(model);
      expect([queue.length, queue.peek(), queue.at(index)]).toEqual([
        model.length,
        model[0],
        model.at(index),
      ]);
      queue.clear();
      expect([queue.length, queue.shift()]).toEqual([0, undefined]);
    }),
  );
});
