import { expect } from "vitest";
import { scenario } from "./harness.js";

const ASYNC = { persist_mode: "async" };

scenario("only an async stream answers while the disk is stalled", ASYNC, async (t) => {
  await t.visitor.create("T", {});
  await Promise.all([t.publish("S.a"), t.publish("T.a")]);
  t.host.machine.disk.stall(5000);
  expect((await t.publish("S.a")).seq).toBe(2);
  expect(await t.publish("T.a")).toBeUndefined();
});

scenario("a power cut may take acknowledged messages, but not their sequences", ASYNC, async (t) => {
  await t.publish("S.synced");
  await t.world.sleep(100);
  t.host.machine.disk.stall(500);
  await t.publish("S.a");
  await t.publish("S.b");
  await t.restart("powerCut", 1000);
  expect((await t.publish("S.after")).seq).toBeGreaterThan(3);
  expect(await t.subjects()).not.toContain("S.b");
  expect((await t.visitor.api("STREAM.INFO.S")).state.lost.msgs).toContain(3);
});

scenario("a clean stop loses nothing and leaves no gap", ASYNC, async (t) => {
  await t.publish("S.a");
  await t.restart("stop");
  await t.restart("stop");
  expect((await t.publish("S.b")).seq).toBe(2);
  expect(await t.subjects()).toEqual(["S.a", "S.b"]);
});
