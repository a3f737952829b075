import { expect, test } from "vitest";
import { withOrigin } from "./harness.js";

test("a stream stores a subject as its transform has it, and judges the message under that", async () => {
  const t = await withOrigin({
    subject_transform: { src: "S.*.*", dest: "T.{{wildcard(2)}}" },
    allow_atomic: true,
  });
  await t.publishAll("S.a.k", "S.other");
  expect((await t.publish("S.b.k", "", { "Nats-Expected-Last-Subject-Sequence": "1" })).seq).toBe(3);
  await t.publish("S.c.k", "", {
    "Nats-Batch-Id": "b",
    "Nats-Batch-Sequence": "1",
    "Nats-Batch-Commit": "1",
  });
  expect((await t.contents("S")).map(({ subject }) => subject)).toEqual(["T.k", "S.other", "T.k", "T.k"]);
});

test("what is stored and matches is republished with its place in the stream", async () => {
  const t = await withOrigin({ republish: { src: "S.a.>", dest: "out.>" } });
  const heard = t.listen("out.>");
  for (let time = 0; time < 2; time++) await t.publish("S.a.k", "one", { "Nats-Msg-Id": "1" });
  await t.publish("S.a.k", "refused", { "Nats-Expected-Last-Sequence": "9" });
  await t.publishAll("S.b", "S.a.k");
  const [first, , third] = await t.contents("S");
  const place = { "Nats-Stream": "S", "Nats-Subject": "S.a.k" };
  expect(heard.map(({ subject, body, headers }) => [subject, body, headers])).toEqual([
    [
      "out.k",
      "one",
      {
        ...place,
        "Nats-Msg-Id": "1",
        "Nats-Sequence": "1",
        "Nats-Last-Sequence": "0",
        "Nats-Time-Stamp": first.time,
      },
    ],
    [
      "out.k",
      "S.a.k",
      { ...place, "Nats-Sequence": "3", "Nats-Last-Sequence": "1", "Nats-Time-Stamp": third.time },
    ],
  ]);
});

test("headers_only gives the size in place of the payload, and another stream can capture it", async () => {
  const t = await withOrigin({ republish: { src: ">", dest: "out.>", headers_only: true } });
  await t.add("OUT", { subjects: ["out.>"] });
  await t.publish("S.a", "12345");
  expect(await t.contents("OUT")).toMatchObject([{ body: "", headers: { "Nats-Msg-Size": "5" } }]);
});

test("nothing is republished before it is synced, nor again after a restart", async () => {
  const t = await withOrigin({ republish: { src: ">", dest: "out.>" } });
  await t.add("OUT", { subjects: ["out.>"] });
  const heard = t.listen("out.>");
  t.bench.disk.stall(2000);
  t.bench.client.publish({ subject: "S.a", payload: "x" });
  await t.bench.world.advance(1000);
  expect(heard).toEqual([]);
  expect([await t.bodies("OUT"), heard.length]).toEqual([["x"], 1]);
  await t.bench.cutPowerWhenQuiet();
  await t.bench.start();
  expect(await t.bodies("OUT")).toEqual(["x"]);
});

test("a publisher cannot steer a republished message into the server's subjects", async () => {
  const t = await withOrigin({ retention: "workqueue" });
  await t.bench.createConsumer();
  await t.publishAll("S.job");
  const [{ reply }] = await t.bench.fetch(1);
  const destination = "{{wildcard(1)}}.ACK.>";
  await t.add("R", { subjects: ["in.x.>", "in.$JS.>"], republish: { src: "in.*.>", dest: destination } });
  await t.publish(`in.${reply.replace(".ACK", "")}`, "+ACK");
  expect([await t.bodies("R"), await t.bodies("S")]).toEqual([["+ACK"], ["S.job"]]);
});
