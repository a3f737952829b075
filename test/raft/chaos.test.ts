import { expect, test } from "vitest";
import { Chaos } from "./chaos.js";

const SEEDS = Number(process.env.RAFT_SEEDS ?? 150);

test(
  "random faults break no guarantee, and the group falls silent once they stop",
  { timeout: 600_000 },
  () => {
    const seen = { terms: 0, commits: 0, reads: 0, changes: 0, installed: 0, repaired: 0 };
    for (let seed = 1; seed <= SEEDS; seed++) {
      const chaos = new Chaos(seed);
      try {
        chaos.storm();
        tally(seen, chaos.group);
        chaos.calm();
      } catch (error) {
        error.message = `seed ${seed}: ${error.message}`;
        throw error;
      }
    }
    // A storm in which nothing gets done would prove nothing.
    for (const [name, count] of Object.entries(seen)) expect(count, name).toBeGreaterThan(SEEDS / 5);
  },
);

function tally(seen, { referee, history, members }) {
  const events = [...members.values()].flatMap((member) => member.events);
  seen.terms += referee.leaders.size;
  seen.commits += referee.committed.size;
  seen.reads += referee.readsServed;
  seen.changes += [...history.values()].filter(
    (entry) => entry.kind === "membership" && entry.index > 1,
  ).length;
  for (const name of ["installed", "repaired"]) seen[name] += events.filter((event) => event === name).length;
}
