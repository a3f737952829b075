import { expect, test } from "vitest";
import { PollingTrials } from "../../src/platform/node/poller.js";

const SPELL_MS = 20;
const DENSE_READS = 640;

/** Whether each spell is polled, when polling brings `percent` of the input that comes without. */
function run(trials: PollingTrials, spells: number, percent: number) {
  return Array.from({ length: spells }, () => {
    const { polls } = trials;
    trials.endSpell(DENSE_READS, 1000 * (polls ? percent : 100), SPELL_MS);
    return polls;
  });
}

const shareOf = (polled: boolean[]) => polled.filter(Boolean).length / polled.length;

test.each([116, 150, 400])(
  "polling that brings %i percent of the input is kept, but for rare trials",
  (percent) => {
    const trials = new PollingTrials();
    expect(run(trials, 7, percent)).toEqual([false, true, false, false, true, true, true]);
    expect(shareOf(run(trials, 1000, percent))).toBeGreaterThan(0.95);
  },
);

test.each([50, 100, 114])(
  "polling that brings %i percent of the input is only tried, and rarely",
  (percent) => {
    const polled = run(new PollingTrials(), 1000, percent);
    expect(shareOf(polled)).toBeLessThan(0.05);
    expect(polled.some((polls, at) => polls && polled[at + 1])).toBe(false);
    expect(polled.slice(-100)).toContain(true);
  },
);

test("input that wavers by itself is seldom polled for", () => {
  const trials = new PollingTrials();
  let seed = 1;
  const wavering = () => 70 + ((seed = (seed * 48_271) % 2_147_483_647) % 61);
  const polled = Array.from({ length: 20_000 }, () => run(trials, 1, 100 * (wavering() / wavering()))[0]);
  expect(shareOf(polled)).toBeLessThan(0.2);
});

test("however long one way has won, the other takes over once it pays", () => {
  const trials = new PollingTrials();
  for (const percent of [200, 100, 200]) {
    run(trials, 100, percent);
    expect(shareOf(run(trials, 1000, percent))).toBeCloseTo(percent > 100 ? 1 : 0, 1);
  }
});

test("input is compared by its rate, so a longer spell is no gain", () => {
  const trials = new PollingTrials();
  trials.endSpell(DENSE_READS, 1000, SPELL_MS);
  trials.endSpell(2 * DENSE_READS, 2000, 2 * SPELL_MS);
  expect(trials.polls).toBe(false);
});

test("polling ends when reads become sparse, and is not tried while they are", () => {
  const trials = new PollingTrials();
  run(trials, 100, 200);
  expect(trials.polls).toBe(true);
  const polled = Array.from({ length: 200 }, () => {
    trials.endSpell(64, trials.polls ? 2000 : 1000, 64);
    return trials.polls;
  });
  expect(polled.slice(2)).not.toContain(true);
});
