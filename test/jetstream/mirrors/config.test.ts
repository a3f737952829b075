import { expect, test } from "vitest";
import { withOrigin } from "./harness.js";

const to = (src: string, dest: string) => ({ src, dest });

test("a bad origin is refused with nats-server's code for a mirror, or for a source", async () => {
  const t = await withOrigin({ max_msg_size: 100 });
  for (const [origin, ...codes] of [
    [{ name: "a.b" }, 10142, 10141],
    [{ name: "T" }, 10052, 10052],
    [{ filter_subject: "a..b" }, 10049, 10049],
    [{ filter_subject: "a", subject_transforms: [to("a", "b")] }, 10150, 10144],
    [{ subject_transforms: [to("a..b", "b")] }, 10151, 10145],
    [{ subject_transforms: [to("*", "{{wildcard(2)}}")] }, 10154, 10146],
    [{ subject_transforms: [to("*", ""), to("a", "b")] }, 10152, 10147],
    [{ external: { api: "$JS.API" } }, 10021, 10021],
    [{ external: { api: "a", deliver: "*" } }, 10024, 10024],
    [{ consumer: { name: "C" } }, 10213, 10215],
    [{ consumer: { name: "C", deliver_subject: "d" }, opt_start_seq: 2 }, 10213, 10215],
  ] as const) {
    const mirror = await t.create("T", { mirror: { name: "S", ...origin } });
    const source = await t.create("T", { sources: [{ name: "S", ...origin }] });
    expect([origin, mirror.error?.err_code, source.error?.err_code]).toEqual([origin, ...codes]);
  }
  const mirror = { name: "S" };
  const through = { name: "S", consumer: { name: "C", deliver_subject: "d" } };
  for (const [config, code] of [
    [{ mirror, subjects: ["t"] }, 10034],
    [{ mirror, sources: [mirror] }, 10031],
    [{ mirror, first_seq: 2 }, 10143],
    [{ mirror, max_msg_size: 10 }, 10030],
    [{ mirror, allow_msg_counter: true }, 10173],
    [{ mirror_direct: true }, 10052],
    [{ sources: [mirror, mirror] }, 10140],
    [{ sources: [through, through] }, 10216],
    [{ subject_transform: to("a..b", "c") }, 10155],
    [{ subject_transform: to("a", "c.>") }, 10156],
    [{ republish: to(">", ">") }, 10052],
    [{ republish: to(">", "$JS.API.>") }, 10052],
  ] as const) {
    expect([config, (await t.create("T", config)).error?.err_code]).toEqual([config, code]);
  }
});

test("a mirror cannot be changed or added by an update", async () => {
  const t = await withOrigin();
  await t.add("M", { mirror: { name: "S" } });
  expect((await t.update("M", { mirror: { name: "S", filter_subject: "S.a" } })).error.err_code).toBe(10055);
  expect((await t.update("S", { mirror: { name: "OTHER" } })).error.err_code).toBe(10055);
  expect((await t.update("M", { mirror: { name: "S" }, max_msgs: 5 })).error).toBeUndefined();
});

test("streams may source each other only if no subject can go round", async () => {
  const t = await withOrigin({ sources: [{ name: "B", filter_subject: "B.>" }] });
  const createB = async (source: object) =>
    (await t.create("B", { subjects: ["B.>"], sources: [{ name: "S", ...source }] })).error?.description;
  expect(await createB({})).toBe("detected cycle");
  expect(await createB({ subject_transforms: [to("B.*", "B.x.{{wildcard(1)}}"), to("B.x.*", "B.$1")] })).toBe(
    "detected cycle",
  );
  expect(await createB({ filter_subject: "S.>" })).toBeUndefined();
  await t.publishAll("S.a", "B.a");
  expect([(await t.bodies("S")).sort(), (await t.bodies("B")).sort()]).toEqual([
    ["B.a", "S.a"],
    ["B.a", "S.a"],
  ]);
});

test("a stream may republish everything if its transform has moved it off its own subjects", async () => {
  const t = await withOrigin();
  const create = async (dest: string) =>
    (
      await t.create("T", {
        subjects: ["in.>"],
        subject_transform: to("in.>", dest),
        republish: to(">", ">"),
      })
    ).error;
  expect((await create("in.again.>")).description).toBe("detected cycle");
  expect(await create("out.>")).toBeUndefined();
});

test("a cycle through republishing is refused, whichever stream would close it", async () => {
  const t = await withOrigin({ republish: to("S.>", "B.>") });
  expect((await t.create("B", { subjects: ["B.>"], republish: to("B.>", "S.>") })).error.description).toBe(
    "detected cycle",
  );
  await t.add("C", { sources: [{ name: "B" }], republish: to("B.>", "S.>") });
  expect((await t.create("B", { subjects: ["B.>"] })).error.description).toBe("detected cycle");
});
