import { describe, expect, test } from "vitest";
import { CORE, FEATURES, QUICK_SEEDS, simulate } from "./catalogue.js";
import { Trace } from "./trace.js";

/** On one server, and on a cluster. Any other has one seed of each. */
const SEED_COUNTS = {
  [CORE]: [75, 80],
  backups: [8, 4],
  "dead-letters": [10, 6],
  leaves: [6, 4],
  mirrors: [4, 2],
  mqtt: [4, 8],
  streaming: [6, 4],
};

describe.each([CORE, ...Object.keys(FEATURES)])("%s: the promises hold through faults", (name) => {
  const runs = (SEED_COUNTS[name] ?? [1, 1]).flatMap((count, place) =>
    Array.from({ length: count }, (_, at) => ({ name, seed: at + 1, cluster: place === 1 })),
  );
  test.each(runs.filter(({ seed }) => name !== CORE || !QUICK_SEEDS.includes(seed)))(
    "seed $seed, cluster $cluster",
    async (run) => {
      await expect(simulate(run)).resolves.toBeInstanceOf(Trace);
    },
  );
});

test.each(["imports", "leaves"])(
  "the same seed of %s gives the same trace, and another seed another",
  async (name) => {
    const traceOf = async (seed) => {
      const lines = [];
      await simulate({ name, seed }, (line) => lines.push(line));
      return lines.join("\n");
    };
    const [first, other, second] = [await traceOf(1), await traceOf(2), await traceOf(1)];
    expect([second === first, other === first]).toEqual([true, false]);
  },
);
