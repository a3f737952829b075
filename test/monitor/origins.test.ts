import { expect, test } from "vitest";
import { ORIGINS_SHOWN_MAX } from "../../src/monitor/metrics/metrics.js";
import { jetstreamClient, runExecutable, until } from "../support/server.js";
import { ACCOUNTS, ask, login, optionsOf, scrape, watchedServer } from "./harness.js";

type Watched = Awaited<ReturnType<typeof watchedServer>>;

const heldUp = async ({ page }: Watched) =>
  (await page("/statusz")).attention.filter(({ kind }) => kind === "origin_held_up");

test("a mirror that is full shows its lag and its cause everywhere, until it has room", async () => {
  const watched = await watchedServer();
  const { js, jsm } = await jetstreamClient(watched);
  await jsm.streams.add({ name: "S" });
  for (let count = 0; count < 5; count++) await js.publish("S");
  await jsm.streams.add({ name: "M", mirror: { name: "S" }, max_msgs: 2, discard: "new" });
  const labels = '{account="$G",stream="M",origin="S",api="",filter=">"}';
  await until(async () => (await scrape(watched))[`origin_held_up${labels}`] === 1);
  await until(async () => (await scrape(watched))[`origin_lag_messages${labels}`] === 3);

  expect(await heldUp(watched)).toEqual([
    {
      severity: "warning",
      kind: "origin_held_up",
      about: "$G > M",
      detail: expect.stringMatching(/^Its mirror of S is held up: .*maximum messages/),
    },
  ]);
  const { code, stdout } = await runExecutable(["status", "-s", watched.url]);
  expect(code).toBe(3);
  expect(stdout).toMatch(/^\$G > M +S +held up +3 +\d+s ago$/m);
  expect((await watched.page("/api/streams?sort=trouble&descending=true")).rows).toMatchObject([
    { name: "M", health: "held_up" },
    { name: "S", health: "healthy" },
  ]);
  expect((await watched.page("/api/origins?account=$G&stream=M")).rows).toMatchObject([
    { name: "S", lag: 3, error: expect.stringContaining("maximum messages") },
  ]);
  expect((await watched.get("/healthz")).status).toBe(200);

  await jsm.streams.update("M", { max_msgs: -1 });
  await until(async () => (await heldUp(watched)).length === 0);
  await until(async () => (await scrape(watched))[`origin_lag_messages${labels}`] === 0);
  expect(await scrape(watched)).toMatchObject({
    origins: 1,
    origins_held_up: 0,
    [`origin_held_up${labels}`]: 0,
  });
});

test("sources that share a cause are one concern, and past the limit those held up keep their series", async () => {
  const watched = await watchedServer();
  const { jsm } = await jetstreamClient(watched);
  await jsm.streams.add({ name: "S", subjects: ["s.*"], storage: "memory" });
  const well = Array.from({ length: ORIGINS_SHOWN_MAX }, (_, at) => ({
    name: "S",
    filter_subject: `s.${at}`,
  }));
  const gone = ["A", "B", "C", "D", "E"].map((name) => ({ name }));
  await jsm.streams.add({ name: "ALL", storage: "memory", sources: [...well, ...gone] });
  await until(async () => (await scrape(watched))["origins_held_up"] === 5);

  const series = await scrape(watched);
  expect(Object.keys(series).filter((name) => name.startsWith("origin_held_up{"))).toHaveLength(
    ORIGINS_SHOWN_MAX,
  );
  const last = '{account="$G",stream="ALL",origin="E",api="",filter=">"}';
  expect(series).toMatchObject({ origins_omitted: 5, [`origin_held_up${last}`]: 1 });
  expect(series[`origin_silent_seconds${last}`]).toBeUndefined();
  expect(await heldUp(watched)).toMatchObject([
    { about: "$G > ALL", detail: "Its sources A, B, C and 2 more are held up: stream not found." },
  ]);
  const { stdout } = await runExecutable(["status", "-s", watched.url]);
  expect(stdout).toMatch(/^\$G > ALL +A +held up +0 +never$[^]*^And 995 more/m);
});

test("sources that differ only in their transforms do not repeat a series", async () => {
  const watched = await watchedServer();
  const { jsm } = await jetstreamClient(watched);
  const sources = ["one", "two"].map((dest) => ({ name: "S", subject_transforms: [{ src: "s", dest }] }));
  await jsm.streams.add({ name: "ALL", sources });
  expect(await scrape(watched)).toMatchObject({ origins: 2, origins_omitted: 1 });
});

test("an account is told only of its own copies", async () => {
  const watched = await watchedServer(optionsOf(ACCOUNTS));
  const [ann, bob] = [
    await jetstreamClient(watched, login("ann")),
    await jetstreamClient(watched, login("bob")),
  ];
  await ann.jsm.streams.add({ name: "ANNS", mirror: { name: "GONE" } });
  await until(async () => (await heldUp(watched)).length === 1);
  expect((await ask(ann.nc, "SERVER.PING.STATUSZ")).data.origins).toMatchObject([{ stream: "ANNS" }]);
  expect(JSON.stringify(await ask(bob.nc, "SERVER.PING.STATUSZ"))).not.toMatch(/ANNS|GONE/);
});
