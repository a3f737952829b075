import { expect } from "vitest";
import { scenario, SECOND } from "./harness.js";

const ttl = (value: string) => ({ "Nats-TTL": value });

scenario("each message goes at its own time, through restarts", { allow_msg_ttl: true }, async (t) => {
  for (const value of ["1h", "10", "1m"]) await t.publish(`S.${value}`, ttl(value));
  await t.publish("S.plain");
  await t.world.sleep(9000);
  expect(await t.subjects()).toHaveLength(4);
  await t.world.sleep(1100);
  expect(await t.subjects()).toEqual(["S.1h", "S.1m", "S.plain"]);
  await t.restart("stop");
  await t.world.sleep(50_000);
  expect(await t.subjects()).toEqual(["S.1h", "S.plain"]);
  await t.restart("powerCut", 3_600_000);
  await t.world.sleep(100);
  expect(await t.subjects()).toEqual(["S.plain"]);
});

scenario("only a TTL of never outlasts max_age", { allow_msg_ttl: true, max_age: 5 * SECOND }, async (t) => {
  for (const value of ["never", "1h"]) await t.publish(`S.${value}`, ttl(value));
  await t.publish("S.plain");
  await t.world.sleep(5100);
  expect(await t.subjects()).toEqual(["S.never"]);
});

scenario("a TTL that is not allowed or not valid is refused", {}, async (t) => {
  expect(await t.code("S.a", ttl("5s"))).toBe(10166);
  await t.put("UPDATE", "S", { allow_msg_ttl: true });
  for (const value of ["0", "999ms", "-5", "soon"]) expect(await t.code("S.a", ttl(value))).toBe(10165);
  expect(await t.subjects()).toEqual([]);
});

const MARKED = { subject_delete_marker_ttl: 60 * SECOND, max_age: 600 * SECOND };

scenario("a subject that ages out leaves one marker, which leaves none", MARKED, async (t) => {
  await t.publish("S.a");
  await t.publish("S.a");
  await t.publish("S.purged", { "KV-Operation": "PURGE" });
  await t.world.sleep(601_000);
  const headers = { "Nats-Marker-Reason": "MaxAge", "Nats-TTL": "1m0s", "Nats-Rollup": "sub" };
  expect(await t.messages()).toMatchObject([{ sequence: 4, subject: "S.a", headers }]);
  await t.world.sleep(60_000);
  expect(await t.messages()).toEqual([]);
});

scenario("a TTL is raised to the marker's, and leaves none while its subject has more", MARKED, async (t) => {
  await t.publish("S.a");
  await t.publish("S.a", ttl("1s"));
  await t.world.sleep(59_000);
  expect((await t.messages())[1].headers).toEqual(ttl("60"));
  await t.world.sleep(2000);
  expect(await t.messages()).toMatchObject([{ sequence: 1 }]);
});

scenario("nothing expires from a sealed stream", { allow_msg_ttl: true }, async (t) => {
  await t.publish("S.a", ttl("5s"));
  await t.put("UPDATE", "S", { allow_msg_ttl: true, sealed: true });
  await t.world.sleep(10_000);
  expect(await t.subjects()).toEqual(["S.a"]);
});

for (const config of [{ allow_msg_ttl: true }, { subject_delete_marker_ttl: SECOND }]) {
  scenario(`no timer is left when nothing is due: ${Object.keys(config).join()}`, config, async (t) => {
    const timersWhenQuiet = () => t.world.sleep(100_000).then(() => t.host.machine.liveTimers);
    const idle = await timersWhenQuiet();
    await t.publish("S.a", ttl("5s"));
    await t.publish("S.b", ttl("never"));
    expect(await timersWhenQuiet()).toBe(idle);
  });
}
