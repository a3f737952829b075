// SEEDS=1-500 runs those seeds in place of the first few, and SEEDS=7 replays one.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { NATS_SERVERS, startNatsServer } from "../migration/nats-server.js";
import { spawnServer, temporaryFolder, testClient } from "../support/server.js";
import { EXCUSES } from "./deliberate.js";
import { Peer } from "./peer.js";
import { runSeed, Tally } from "./run.js";

const SEED_MS_MAX = 120_000;
const [first = 1, last = first] = (process.env.SEEDS || "1-15").split("-").map(Number);

async function startReference() {
  const reference = NATS_SERVERS.find(({ minor }) => minor === 15);
  if (!reference) throw new Error("put nats-server 2.15 on PATH, or name it in NATS_SERVERS");
  return new Peer(await testClient(await startNatsServer(reference.path), { noAsyncTraces: true }));
}

test(
  `Holdfast answers as nats-server does, for seeds ${first} to ${last}`,
  { timeout: Math.min(2 ** 31 - 1, SEED_MS_MAX * (last - first + 1)) },
  async () => {
    const theirs = await startReference();
    const ours = new Peer(await testClient(await spawnServer(["-js", "-sd", temporaryFolder()])));
    const tally = new Tally();
    for (let seed = first; seed <= last; seed++)
      for await (const report of runSeed(seed, ours, theirs, tally)) expect.fail(report);
    console.table(Object.fromEntries(tally));
    expect(tally.get("steps")).toBeGreaterThan(0);
  },
);

test("each difference that is excused has its row in the manual", () => {
  const page = readFileSync(new URL("../../docs/compatibility.md", import.meta.url), "utf8");
  const cells = page.split("|").map((cell) => cell.trim());
  expect(EXCUSES.map(({ row }) => row).filter((row) => !cells.includes(row))).toEqual([]);
});
