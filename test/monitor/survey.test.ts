import fc from "fast-check";
import { expect, test } from "vitest";
import { type Observation, survey } from "../../src/monitor/observation.js";

test("a survey keeps the worst consumers in order, and counts them all", async () => {
  const standings = fc.array(fc.tuple(fc.boolean(), fc.nat(5)), { maxLength: 60, size: "max" });
  const property = fc.asyncProperty(standings, fc.integer({ min: 1, max: 10 }), async (all, keptMax) => {
    const consumers = all.map(([stuck, pending], name) => ({
      name,
      status: "flowing",
      stuck,
      figures: { pending, ackPending: 1, deadLetters: 0 },
    }));
    const stream = { role: "leader", followers: () => [], origins: () => [], consumers: () => consumers };
    const clock = { monotonicMs: () => 0, defer: queueMicrotask };
    const surveyed = await survey({ clock, store: { streams: () => [stream] } } as Observation, keptMax);

    const worstFirst = consumers.toSorted(
      (a, b) => b.stuck - a.stuck || b.figures.pending - a.figures.pending,
    );
    expect(surveyed.consumers.map(({ consumer }) => consumer)).toEqual(worstFirst.slice(0, keptMax));
    expect(surveyed.totals).toMatchObject({
      count: all.length,
      stuckCount: all.filter(([stuck]) => stuck).length,
      figures: { ackPending: all.length },
    });
  });
  await fc.assert(property);
});
