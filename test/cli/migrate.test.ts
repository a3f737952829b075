// With Holdfast as the source too. test/migration has nats-server.
import { expect, test } from "vitest";
import { compareMessages } from "../../src/cli/migrate/compare.js";
import { encodeRun } from "../../src/streams/features/migration/wire.js";
import { clientOf, expectSameStreams, migrate, SUCCESS } from "../migration/harness.js";
import { testCluster } from "../support/cluster.js";
import { testServer, until } from "../support/server.js";

async function withSource() {
  const from = await testServer();
  const source = await clientOf(from);
  await source.jsm.streams.add({ name: "S", subjects: ["s.*"], deny_purge: true });
  await source.publish(40, (index) => `s.${index % 3}`);
  for (const sequence of [1, 20, 40]) await source.jsm.streams.deleteMessage("S", sequence, false);
  await source.consumer("S", "C");
  await source.take("S", "C", 4, [4]);
  return { from, source };
}

test("a stream and its consumer move to a cluster, and outlast its leader", async () => {
  const [{ from, source }, cluster] = await Promise.all([withSource(), testCluster()]);
  expect(await migrate(from, cluster.nodes[0], "--replicas", "3")).toMatchObject(SUCCESS);
  const { leader } = (await (await clientOf(cluster.nodes[0])).jsm.streams.info("S")).cluster!;
  await cluster.node(leader!).stop();
  const target = await clientOf(cluster.except(leader!)[0]);
  await until(() => target.jsm.consumers.info("S", "C"));
  await expectSameStreams(source, target);
  expect(await target.take("S", "C", 1)).toEqual([4]);
  expect(await target.js.publish("s.0")).toMatchObject({ seq: 41 });
});

test("a target that has gone its own way is left in service, until it is replaced by name", async () => {
  const [{ from, source }, to] = await Promise.all([withSource(), testServer()]);
  const target = await clientOf(to);
  expect(await migrate(from, to)).toMatchObject(SUCCESS);
  await target.jsm.streams.deleteMessage("S", 7, false);
  expect(await migrate(from, to)).toMatchObject({
    code: 3,
    errors: [expect.stringContaining("message 7 is at the source")],
  });

  await Promise.all([source.js.publish("s.0", "theirs"), target.js.publish("s.0", "ours")]);
  expect(await migrate(from, to)).toMatchObject({
    code: 3,
    errors: [expect.stringContaining("messages of its own")],
  });
  expect(await migrate(from, from, "--replace", "S")).toMatchObject({
    code: 3,
    errors: [expect.stringContaining("the same stream")],
  });
  expect(await migrate(from, to, "--replace", "S")).toMatchObject(SUCCESS);
  await expectSameStreams(source, target);
});

test("a run after the cut-over moves no consumer back, though a trial of a held stream is undone", async () => {
  const [{ from }, to] = await Promise.all([withSource(), testServer()]);
  const target = await clientOf(to);
  expect(await migrate(from, to, "--hold")).toMatchObject(SUCCESS);
  expect(await target.take("S", "C", 1)).toEqual([4]);
  expect(await migrate(from, to)).toMatchObject(SUCCESS);
  expect(await target.take("S", "C", 2)).toEqual([4, 5]);
  expect(await migrate(from, to)).toMatchObject({
    code: 3,
    errors: [expect.stringContaining("consumer C has been used at the target")],
  });
  expect(await target.take("S", "C", 1)).toEqual([6]);
});

test("an import takes only well-formed messages, into a stream that is held, and shows none in an audit", async () => {
  const t = await clientOf(await testServer());
  const audits: string[] = [];
  t.nc.subscribe("$JS.EVENT.ADVISORY.API", { callback: (_, message) => audits.push(message.json().subject) });
  const message = {
    sequence: 5,
    seconds: 1e9,
    nanoseconds: 0,
    subject: "s",
    bytes: Buffer.from("x"),
    start: 0,
    end: 1,
    headerBytes: 0,
  };
  const send = async (run: Buffer, offset = 0) =>
    (await t.api("STREAM.IMPORT.S", { step: "messages", offset, records: run.toString("base64") })).error
      ?.description;
  await t.jsm.streams.add({ name: "S" });
  expect(await send(encodeRun([message]))).toContain("not held");

  await t.jsm.streams.update("S", { metadata: { "holdfast.migrating": "true" } });
  expect(await send(encodeRun([message]).subarray(0, -1))).toContain("cut short");
  expect(await send(encodeRun([message]), 9)).toContain("out of turn");
  expect(await send(encodeRun([message, message]))).toContain("out of order");
  expect(await send(encodeRun([{ ...message, subject: "a b" }]))).toContain("invalid subject");
  expect(await t.state("S")).toMatchObject({ last_seq: 0 });
  for (const _ of ["once", "again"]) expect(await send(encodeRun([message]))).toBeUndefined();
  expect(await t.state("S")).toMatchObject({ messages: 1, last_seq: 5, last_ts: "2001-09-09T01:46:40Z" });
  expect(audits).not.toContain("$JS.API.STREAM.IMPORT.S");
});

test.for(["subject", "time", "hdrs", "data"])("a comparison notices another %s", async (field) => {
  const message = { seq: 1, subject: "s", time: "2020-01-01T00:00:00Z", hdrs: "", data: "" };
  const stream = async function* (only: typeof message) {
    yield [only];
  };
  const other = { ...message, [field]: "2020-01-01T00:00:00.000000001Z" };
  await expect(compareMessages({ max_age: 0 }, stream(message), stream(other), () => {})).rejects.toThrow(
    "message 1 differs",
  );
});
