import { expect, test } from "vitest";
import { LEADERLESS_MS, QuorumWatch } from "../../src/streams/quorum-watch.js";
import { serverAndClient } from "../support/server.js";
import { eventually } from "./delivery/harness.js";

test("a full store is announced once, however many publishes it refuses", async () => {
  const { nc, js, jsm } = await serverAndClient({ maxFileStoreBytes: 1000 });
  const heard: unknown[] = [];
  nc.subscribe("$JS.EVENT.ADVISORY.SERVER.OUT_OF_STORAGE", {
    callback: (_, message) => heard.push(message.json()),
  });
  await jsm.streams.add({ name: "S", subjects: ["s"] });
  for (let attempt = 0; attempt < 3; attempt++)
    await expect(js.publish("s", "x".repeat(2000))).rejects.toThrow();
  await nc.flush();
  await eventually(() => heard).toMatchObject([
    { type: "io.nats.jetstream.advisory.v1.server_out_of_space", stream: "S" },
  ]);
});

test.for([
  ["is announced by the first replica that is up", "n2", [], undefined, 1],
  ["is left to an earlier replica", "n2", ["n1"], undefined, 0],
  ["is not announced if an election ends it", "n1", ["n2"], "n2", 0],
] as const)("a spell without a leader %s", ([, self, peers, elected, count]) => {
  const timers = new Set<() => void>();
  const after = (delayMs: number, callback: () => void) => {
    expect(delayMs).toBe(LEADERLESS_MS);
    timers.add(callback);
    return { cancel: () => timers.delete(callback) };
  };
  const leaders = [undefined, elected];
  const cluster = {
    mesh: { self, peers: new Map(peers.map((name) => [name, {}])) },
    leaderOf: () => leaders.shift(),
    watchLeaders: () => () => {},
    report: () => undefined,
  };
  const directory = {
    replicaOf: () => ({ consumerNames: ["C"] }),
    definitionOf: () => ({ config: { name: "S" }, replicas: ["n1", "n2", "n3"] }),
  };
  const heard: unknown[] = [];
  const advisories = { quorumLost: (...names: unknown[]) => heard.push(names.slice(0, 2)) };
  const clock = { after, monotonicMs: () => 0 };
  const watch = new QuorumWatch({ clock, directory, cluster, advisoriesOf: () => advisories });
  watch.review(7);
  watch.review(7);
  for (const fire of timers) fire();
  expect(heard).toEqual(Array(count).fill(["S", ["C"]]));
});
