import { expect, test } from "vitest";
import { withOrigin } from "./harness.js";

const FROM_S = { sources: [{ name: "S" }] };

test("sourced messages say where they came from, beside the stream's own", async () => {
  const t = await withOrigin();
  await t.add("L", { subjects: ["l.*"] });
  const subject_transforms = [{ src: "S.a", dest: "x.a" }, { src: "S.b" }];
  const sources = [
    { name: "S", subject_transforms },
    { name: "L", filter_subject: "l.*" },
  ];
  await t.add("T", { subjects: ["own"], sources });
  await t.add("NEXT", { sources: [{ name: "T" }] });
  for (const subject of ["S.c", "S.a", "own", "l.a"]) {
    await t.publishAll(subject);
    await t.info("T");
  }
  const origins = async (name) =>
    (await t.contents(name)).map((m) => [m.subject, m.headers["Nats-Stream-Source"]]);
  expect(await origins("T")).toEqual([
    ["x.a", "S 2 S.a\fS.b x.a\f> S.a"],
    ["own", undefined],
    ["l.a", "L 1 l.* > l.a"],
  ]);
  expect((await origins("NEXT"))[0]).toEqual(["x.a", "T 1 > > x.a"]);
  expect((await t.info("T")).sources).toMatchObject([
    { name: "S", lag: 0 },
    { ...sources[1], lag: 0 },
  ]);
});

test("a purge, a restart, or a source's removal and return copies nothing twice", async () => {
  const t = await withOrigin();
  await t.add("T", FROM_S);
  await t.publishAll("S.1");
  await t.info("T");
  await t.api("STREAM.PURGE.T");
  await t.update("T", {});
  await t.publishAll("S.2");
  expect(await t.bodies("T")).toEqual([]);
  await t.bench.restart();
  await t.update("T", FROM_S);
  expect(await t.bodies("T")).toEqual(["S.2"]);
});

test.each(["deleted and created again", "emptied by a restart"])(
  "an origin that is %s is read from its start",
  async (fate) => {
    const t = await withOrigin({ storage: "memory" });
    await t.add("T", FROM_S);
    await t.publishAll("S.1", "S.2");
    await t.info("T");
    await t.update("T", {});
    if (fate.startsWith("deleted")) await t.api("STREAM.DELETE.S");
    else await t.bench.restart();
    await t.bench.createStream({ storage: "memory" });
    await t.publishAll("S.3", "S.4", "S.5");
    await t.update("T", FROM_S);
    expect(await t.bodies("T")).toEqual(["S.1", "S.2", "S.3", "S.4", "S.5"]);
  },
);

test("a promoted mirror that is given its origin's sources goes on where they were", async () => {
  const t = await withOrigin();
  await t.add("OLD", FROM_S);
  await t.add("T", { mirror: { name: "OLD" } });
  await t.publishAll("S.1", "S.2");
  await t.info("T");
  await t.update("T", FROM_S);
  await t.publishAll("S.3");
  expect(await t.bodies("T")).toEqual(["S.1", "S.2", "S.3"]);
});

test("a full stream holds its source up, says why and how far behind it is, and misses nothing", async () => {
  const t = await withOrigin();
  await t.publishAll("S.1", "S.2", "S.3", "S.4", "S.5");
  await t.add("T", { ...FROM_S, max_msgs: 2, discard: "new" });
  const error = {
    err_code: 10045,
    description: "the next message can not be stored: maximum messages exceeded",
  };
  expect((await t.info("T")).sources).toMatchObject([{ lag: 3, error }]);
  await t.update("T", FROM_S);
  expect(await t.bodies("T")).toEqual(["S.1", "S.2", "S.3", "S.4", "S.5"]);
  expect((await t.info("T")).sources).toEqual([{ name: "S", lag: 0, active: 1 }]);
});

test("a sealed stream takes no more", async () => {
  const t = await withOrigin();
  await t.add("T", FROM_S);
  await t.update("T", { ...FROM_S, sealed: true });
  await t.publishAll("S.1");
  expect(await t.info("T")).toMatchObject({
    state: { messages: 0 },
    sources: [{ error: { err_code: 10109 } }],
  });
});

test("ids are compared across sources only if the stream has a duplicate window", async () => {
  const t = await withOrigin();
  await t.add("B", {});
  const sources = [{ name: "S" }, { name: "B" }];
  await t.add("ALL", { sources });
  await t.add("ONCE", { sources, duplicate_window: 60e9 });
  for (const subject of ["S.a", "B"]) await t.publish(subject, "same", { "Nats-Msg-Id": "1" });
  await t.publishAll("B");
  expect([await t.bodies("ALL"), await t.bodies("ONCE")]).toEqual([
    ["same", "same", "B"],
    ["same", "B"],
  ]);
});

test("a counter adds up its sources' totals and its own increments, whatever the sources have dropped", async () => {
  const counter = { allow_msg_counter: true, max_msgs_per_subject: 1 };
  const t = await withOrigin(counter);
  await t.add("B", counter);
  const add = (subject: string, amount: string) => t.publish(subject, "", { "Nats-Incr": amount });
  for (const amount of ["+4", "+6"]) await add("S.hits", amount);
  const into = (name, src) => ({ name, subject_transforms: [{ src, dest: "hits" }] });
  await t.add("T", { ...counter, subjects: ["hits"], sources: [into("S", "S.hits"), into("B", "B")] });
  expect((await t.contents("T"))[0]).toMatchObject({ body: '{"val":"10"}', headers: { "Nats-Incr": "10" } });
  for (let round = 0; round < 5; round++)
    for (const subject of ["S.hits", "B", "hits"]) await add(subject, "+1");
  const [{ body, headers }] = await t.contents("T");
  expect(body).toBe('{"val":"25"}');
  expect(JSON.parse(headers["Nats-Counter-Sources"])).toEqual({ S: { "S.hits": "15" }, B: { B: "5" } });
});

test("a counter says so if its source is not one", async () => {
  const t = await withOrigin();
  await t.add("T", { ...FROM_S, allow_msg_counter: true });
  await t.publishAll("S.a");
  expect((await t.info("T")).sources[0].error.description).toMatch(/does not hold a counter's total/);
});
