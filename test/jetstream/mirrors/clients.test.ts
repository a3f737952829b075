import { Kvm } from "@nats-io/kv";
import { expect, test } from "vitest";
import { testCluster } from "../../support/cluster.js";
import { jetstreamClient, serverAndClient, testServer, until } from "../../support/server.js";
import { clientOf, eventually } from "../cluster/harness.js";

const countOf = async (jsm, name: string) => (await jsm.streams.info(name)).state.messages;
const troubleOf = (jsm, name: string) =>
  until(async () => (await jsm.streams.info(name)).mirror.error?.description);

test("a bucket can be mirrored and sourced", async () => {
  const { js, jsm } = await serverAndClient();
  const kvm = new Kvm(js);
  const origin = await kvm.create("origin", { history: 5 });
  await kvm.create("copy", { mirror: { name: "origin" }, history: 5 });
  const merged = await kvm.create("merged", { sources: [{ name: "origin" }], history: 5 });
  await origin.put("kept", "1");
  await origin.put("purged", "2");
  await origin.purge("purged");
  await eventually(async () => (await merged.get("purged"))?.operation).toBe("PURGE");
  expect((await merged.get("kept")).string()).toBe("1");
  await eventually(async () => (await jsm.streams.info("KV_copy")).state).toMatchObject({
    messages: 2,
    last_seq: 3,
  });
});

test("another account's stream is copied only as far as its exports allow", async () => {
  const api = "$JS.API.CONSUMER.CREATE.S.*.s.public";
  const service = { service: { account: "A", subject: api }, to: api.replace("$JS.API", "from.a") };
  const account = (user: string, more: object) => ({
    jetstream: true,
    users: [{ user, password: user }],
    ...more,
  });
  const server = await testServer({
    accounts: {
      A: account("a", { exports: [{ service: api }, { stream: "deliver.>" }] }),
      B: account("b", { imports: [service, { stream: { account: "A", subject: "deliver.b.>" } }] }),
      C: account("c", {}),
    },
  });
  const [a, b, c] = await Promise.all(
    ["a", "b", "c"].map((user) => jetstreamClient(server, { user, pass: user })),
  );
  await a.jsm.streams.add({ name: "S", subjects: ["s.*"] });
  for (const subject of ["s.public", "s.secret"]) await a.js.publish(subject);
  const mirror = { name: "S", filter_subject: "s.public", external: { api: "from.a", deliver: "deliver.b" } };

  await b.jsm.streams.add({ name: "S", mirror });
  await b.jsm.streams.add({ name: "WHOLE", mirror: { ...mirror, filter_subject: undefined } });
  await b.jsm.streams.add({
    name: "ASTRAY",
    mirror: { ...mirror, external: { api: "from.a", deliver: "deliver.c" } },
  });
  await c.jsm.streams.add({ name: "S", mirror });
  await eventually(() => countOf(b.jsm, "S")).toBe(1);
  expect(await troubleOf(b.jsm, "WHOLE")).toMatch(/no service import/);
  expect(await troubleOf(b.jsm, "ASTRAY")).toMatch(/no stream import brings deliver\.c\.M\.\*/);
  expect(await troubleOf(c.jsm, "S")).toMatch(/no service import/);
  expect([await countOf(b.jsm, "WHOLE"), await countOf(b.jsm, "ASTRAY"), await countOf(c.jsm, "S")]).toEqual([
    0, 0, 0,
  ]);
});

test("a cluster copies by its own domain, lists alternates, and goes on under new leaders", async () => {
  const cluster = await testCluster(3, () => ({ jetstreamDomain: "hub" }));
  const t = await clientOf(cluster.nodes[0]);
  await t.create();
  await t.jsm.streams.add({ name: "M", num_replicas: 3, mirror: { name: "S" } });
  await t.jsm.streams.add({ name: "NEAR", mirror: { name: "S", domain: "hub" } });
  await t.jsm.streams.add({ name: "FAR", mirror: { name: "S", domain: "leaf" } });
  for (const [at, name] of ["S", "M"].entries()) {
    await t.publish(at);
    await t.settled(3, name);
    expect(await t.api(`STREAM.LEADER.STEPDOWN.${name}`)).toMatchObject({ success: true });
  }
  await t.publish(2);
  for (const name of ["M", "NEAR"]) await until(async () => (await countOf(t.jsm, name)) === 3);
  expect(await troubleOf(t.jsm, "FAR")).toMatch(
    /no service import or leaf link leads to S under \$JS\.leaf\.API/,
  );
  expect((await t.jsm.streams.info("S")).alternates).toMatchObject([
    { name: "S", domain: "hub" },
    { name: "M" },
  ]);
});
