import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CONSUMERS_SHOWN_MAX } from "../../src/monitor/metrics/metrics.js";
import { jetstreamClient, temporaryFolder } from "../support/server.js";
import { scrape, watchedServer } from "./harness.js";

test("/metrics follows messages from the client to the disk and on to a consumer", async () => {
  const watched = await watchedServer();
  const { js, jsm } = await jetstreamClient(watched);
  await jsm.streams.add({ name: "S" });
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  const before = await scrape(watched);
  for (let count = 0; count < 3; count++) await js.publish("S", "x");
  const published = await scrape(watched);
  const rise = (series: string) => published[series]! - before[series]!;
  expect(['messages_total{direction="in"}', "commands_total", "commit_seconds_count"].map(rise)).toEqual([
    3, 3, 3,
  ]);
  expect(rise("sync_seconds_count")).toBeGreaterThanOrEqual(3);

  await (await js.consumers.get("S", "C")).next();
  const after = await scrape(watched);
  expect(after).toMatchObject({
    healthy: 1,
    damage_found_total: 0,
    'stream_messages{account="$G",stream="S"}': 3,
    'consumer_pending_messages{account="$G",stream="S",consumer="C"}': 2,
    'consumer_unacknowledged_messages{account="$G",stream="S",consumer="C"}': 1,
  });
  expect(after["disk_free_bytes"]).toBeLessThanOrEqual(after["disk_size_bytes"]!);
});

test("past the limit, consumers that are held up keep their series and the rest are counted", async () => {
  const watched = await watchedServer();
  const { js, jsm } = await jetstreamClient(watched);
  await jsm.streams.add({ name: "S", storage: "memory" });
  await js.publish("S");
  const add = (name: string, deliver_policy: "new" | "all") =>
    jsm.consumers.add("S", { durable_name: name, deliver_policy, ack_policy: "explicit" });
  for (let first = 0; first < CONSUMERS_SHOWN_MAX; first += 100)
    await Promise.all(Array.from({ length: 100 }, (_, index) => add(`well${first + index}`, "new")));
  await add("last", "all");

  const series = await scrape(watched);
  expect(Object.keys(series).filter((name) => name.startsWith("consumer_status{"))).toHaveLength(
    CONSUMERS_SHOWN_MAX,
  );
  expect(series).toMatchObject({
    consumers_omitted: 1,
    consumers_pending_messages: 1,
    'consumers{status="caught_up"}': CONSUMERS_SHOWN_MAX,
    'consumer_status{account="$G",stream="S",consumer="last",status="no_subscriber"}': 1,
  });
});

test("a lost file shows as damage and as lost sequences, and needs attention", async () => {
  const storeDir = temporaryFolder();
  const first = await watchedServer({ storeDir });
  const { js, jsm } = await jetstreamClient(first);
  await jsm.streams.add({ name: "S" });
  for (let count = 0; count < 4; count++) await js.publish("S", Buffer.alloc(100_000));
  await first.server.close();
  const segments = readdirSync(join(storeDir, "streams")).filter((name) => /seg/.test(name));
  expect(segments).not.toEqual([]);
  for (const name of segments) rmSync(join(storeDir, "streams", name));

  const second = await watchedServer({ storeDir });
  const series = await scrape(second);
  expect(series).toMatchObject({ lost_sequences: 4, 'stream_lost_sequences{account="$G",stream="S"}': 4 });
  expect(series["damage_found_time_seconds"]).toBeGreaterThan(0);
  expect((await second.page("/statusz")).attention).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ kind: "damage", about: "watched" }),
      expect.objectContaining({ kind: "data_lost", severity: "critical", about: "$G > S" }),
    ]),
  );
});
