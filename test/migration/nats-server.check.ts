import { randomBytes } from "node:crypto";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { headers } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { EXECUTABLE, spawnNode, spawnServer, temporaryFolder, until } from "../support/server.js";
import { type Client, clientOf, expectSameStreams, HOUR, migrate, SUCCESS } from "./harness.js";
import { NATS_SERVERS, startNatsServer } from "./nats-server.js";

const OBJECT = randomBytes(700_000);

const startHoldfast = (...flags: string[]) => spawnServer(["-js", "-sd", temporaryFolder(), ...flags]);

async function load(t: Client) {
  await t.jsm.streams.add({
    name: "LOG",
    subjects: ["log.>"],
    allow_rollup_hdrs: true,
    max_age: 24 * 3650 * HOUR,
  });
  await t.publish(1500, (index) => `log.${index % 7}`);
  const marked = headers();
  marked.append("Colour", "red");
  marked.append("Colour", "grün");
  await t.js.publish("log.héader", randomBytes(300), {
    headers: marked,
    msgID: "once",
    expect: { lastSequence: 1500 },
  });
  await t.js.publish("log.large", randomBytes(3 * 1024 * 1024));
  await t.js.publish("log.empty");
  await t.js.publish("log.last");
  await t.jsm.streams.purge("LOG", { seq: 10 });
  await t.jsm.streams.purge("LOG", { filter: "log.3" });
  await t.jsm.streams.deleteMessage("LOG", 1504, false);
  await t.consumer("LOG", "holes");
  await t.take("LOG", "holes", 6, [13]);
  await t.consumer("LOG", "done", { filter_subject: "log.2" });
  await t.take("LOG", "done", 3);
  await t.consumer("LOG", "late", { deliver_policy: "by_start_sequence", opt_start_seq: 1000 });
  await t.take("LOG", "late", 2, [1000, 1001]);
  await t.consumer("LOG", "new", { deliver_policy: "new" });

  await t.jsm.streams.add({ name: "JOBS", subjects: ["jobs"], retention: "workqueue" });
  await t.publish(10, () => "jobs");
  await t.consumer("JOBS", "workers");
  await t.take("JOBS", "workers", 6, [2, 5]);

  await t.jsm.streams.add({ name: "NEWS", subjects: ["news"], retention: "interest", storage: "memory" });
  for (const name of ["fast", "slow"]) await t.consumer("NEWS", name);
  await t.publish(8, () => "news");
  await t.take("NEWS", "fast", 6);
  await t.take("NEWS", "slow", 2);

  const { config } = await t.jsm.streams.add({ name: "SEALED", subjects: ["sealed"] });
  await t.publish(3, () => "sealed");
  await t.consumer("SEALED", "reader");
  await t.jsm.streams.update("SEALED", { ...config, sealed: true });
  await t.jsm.streams.add({ name: "EMPTY", subjects: ["empty"] });

  const bucket = await new Kvm(t.nc).create("settings", { history: 2 });
  for (let value = 0; value < 300; value++)
    await bucket.put(value % 97 === 0 ? `rare${value}` : "busy", `v${value}`);
  await bucket.delete("rare97");
  await bucket.purge("rare194");
  await (await new Objm(t.nc).create("files")).putBlob({ name: "blob" }, OBJECT);
  await until(async () => (await t.state("NEWS")).messages === 6 && (await t.state("JOBS")).messages === 6);
}

/** All that a client can see of the source, but for the time of asking. */
async function survey(t: Client) {
  const streams = await t.jsm.streams.list().next();
  const consumers = await Promise.all(streams.map(({ config }) => t.jsm.consumers.list(config.name).next()));
  return [...streams, ...consumers.flat()].map((info) => ({ ...info, ts: undefined }));
}

describe.each(NATS_SERVERS)("from nats-server $version", ({ path, minor }) => {
  async function setUp(config = "") {
    const [from, to] = await Promise.all([startNatsServer(path, { config }), startHoldfast()]);
    return { from, to, source: await clientOf(from), target: await clientOf(to) };
  }

  test("a loaded server arrives whole and is left as it was, and a second run catches up", async () => {
    const { from, to, source, target } = await setUp("max_payload: 4MB");
    await load(source);
    const before = await survey(source);
    expect(await migrate(from, to)).toMatchObject(SUCCESS);
    expect(await survey(source)).toEqual(before);
    await expectSameStreams(source, target);
    expect((await target.jsm.streams.info("SEALED")).config.sealed).toBe(true);
    expect(await (await new Objm(target.nc).open("files")).getBlob("blob")).toEqual(new Uint8Array(OBJECT));
    expect(await target.js.publish("log.again", "", { msgID: "once" })).toMatchObject({
      duplicate: true,
      seq: 1501,
    });

    await source.publish(5, () => "log.2");
    await source.jsm.streams.deleteMessage("LOG", 500, false);
    await source.jsm.streams.purge("LOG", { seq: 12 });
    await source.take("LOG", "done", 2);
    await source.take("LOG", "new", 3, [1505, 1507]);
    await source.take("JOBS", "workers", 2);
    await source.take("SEALED", "reader", 1);
    await source.jsm.consumers.delete("NEWS", "fast");
    await source.jsm.streams.delete("EMPTY");
    await (await new Kvm(source.nc).open("settings")).put("busy", "latest");
    const again = await migrate(from, to, "--prune");
    expect(again).toMatchObject({ ...SUCCESS, orphans: [{ name: "EMPTY", deleted: true }] });
    expect(again.streams.LOG).toMatchObject({
      copied: 5,
      removed: 2,
      verified: "messages",
      source_changed: false,
    });
    await expectSameStreams(source, target);

    expect(await target.take("LOG", "holes", 3)).toEqual([13, 14, 15]);
    expect(await target.take("LOG", "done", 1)).toEqual([45]);
    expect(await target.take("LOG", "late", 1)).toEqual([1000]);
    expect(await target.take("LOG", "new", 1)).toEqual([1505]);
    expect(await target.take("JOBS", "workers", 4)).toEqual([2, 5, 9, 10]);
    expect(await target.take("SEALED", "reader", 1)).toEqual([2]);
    expect(await target.jsm.consumers.list("NEWS").next()).toMatchObject([{ name: "slow", num_pending: 6 }]);
    const bucket = await new Kvm(target.nc).open("settings");
    expect(await bucket.get("busy")).toMatchObject({ revision: 303 });
    expect(await bucket.update("busy", "moved", 303)).toBe(304);
  });

  test("a run that is killed under load is resumed, with each server's own login", async () => {
    const from = await startNatsServer(path, { config: "authorization { user: old, password: one }" });
    const to = await startHoldfast("--auth", "two");
    const source = await clientOf(from, { user: "old", pass: "one" });
    const target = await clientOf(to, { token: "two" });
    const login = ["--user", "old", "--password", "one", "--to-token", "two"];
    await source.jsm.streams.add({ name: "BIG", subjects: ["big"] });
    await source.publish(3000, () => "big");

    const first = spawnNode([EXECUTABLE, "migrate", "--from", from.url, "--to", to.url, ...login]);
    await until(async () => (await target.state("BIG")).messages > 0);
    await first.stop("SIGKILL");
    await expect(target.js.publish("big")).rejects.toThrow("held for a migration");

    let isBusy = true;
    const publishing = (async () => {
      for (; isBusy; await new Promise((resolve) => setTimeout(resolve, 5))) await source.js.publish("big");
    })();
    const second = await migrate(from, to, ...login).finally(() => (isBusy = false));
    await publishing;
    expect(second).toMatchObject(SUCCESS);
    expect(second.streams.BIG.copied).toBeLessThan(second.streams.BIG.messages);
    expect(await migrate(from, to, ...login, "--quick")).toMatchObject({
      ...SUCCESS,
      streams: { BIG: { verified: "counts" } },
    });
    await expectSameStreams(source, target);
  });

  test("mirrors and sources go on at the target without a gap or a repeat", async () => {
    const { from, to, source, target } = await setUp();
    for (const name of ["A", "B"]) await source.jsm.streams.add({ name, subjects: [`${name}.*`] });
    await source.jsm.streams.add({ name: "COPY", mirror: { name: "A" } });
    await source.jsm.streams.add({
      name: "BOTH",
      sources: [{ name: "A" }, { name: "B", filter_subject: "B.0" }],
    });
    const counts = async (t: Client) => [(await t.state("COPY")).messages, (await t.state("BOTH")).messages];
    for (const round of [1, 2]) {
      await source.publish(8, (index) => `${index < 4 ? "A" : "B"}.${index % 2}`);
      await expect.poll(() => counts(source), { timeout: 20_000 }).toEqual([4 * round, 6 * round]);
      await source.jsm.streams.purge("A", { keep: 1 });
      expect(await migrate(from, to)).toMatchObject(SUCCESS);
      await expectSameStreams(source, target);
    }
    await target.publish(2, (index) => ["A.0", "B.0"][index]);
    await until(async () =>
      (await target.jsm.streams.info("BOTH")).sources!.every(({ lag, active }) => lag === 0 && active >= 0),
    );
    await expect.poll(() => counts(target), { timeout: 20_000 }).toEqual([9, 14]);
  });

  test("a consumer that is ahead of its stream is reported, and misses nothing", async () => {
    let from = await startNatsServer(path);
    let source = await clientOf(from);
    const messages = join(from.store, "jetstream", "$G", "streams", "S", "msgs");
    const saved = join(temporaryFolder(), "msgs");
    const restart = async (meanwhile: () => void) => {
      await from.stop();
      meanwhile();
      from = await startNatsServer(path, { store: from.store });
      source = await clientOf(from);
    };
    await source.jsm.streams.add({ name: "S", subjects: ["s"] });
    await source.publish(2, () => "s");
    await restart(() => cpSync(messages, saved, { recursive: true }));
    await source.publish(8, () => "s");
    await source.consumer("S", "C");
    await source.take("S", "C", 10);
    await restart(() => {
      rmSync(messages, { recursive: true });
      cpSync(saved, messages, { recursive: true });
    });
    await source.publish(1, () => "s");
    const { delivered } = await source.jsm.consumers.info("S", "C");

    const to = await startHoldfast();
    const { streams } = await migrate(from, to);
    const target = await clientOf(to);
    // Later releases move such a consumer back themselves as they start.
    if (minor === 9 || delivered.stream_seq > 3) {
      expect(streams.S.consumers).toMatchObject([{ name: "C", was_ahead_at: 10 }]);
      expect(await target.take("S", "C", 2)).toEqual([1, 2]);
    }
    expect(await target.take("S", "C", 1)).toEqual([3]);
  });

  test.runIf(minor >= 12)("counters count on, and a TTL runs from the first storing", async () => {
    const { from, to, source, target } = await setUp();
    const increment = headers();
    increment.set("Nats-Incr", "+5");
    const add = async (t: Client) => (await t.nc.request("count", "", { headers: increment })).json().val;
    await source.jsm.streams.add({ name: "COUNT", subjects: ["count"], allow_msg_counter: true });
    await source.jsm.streams.add({
      name: "BRIEF",
      subjects: ["brief.*"],
      allow_msg_ttl: true,
      subject_delete_marker_ttl: HOUR,
      max_msgs_per_subject: 1,
    });
    await add(source);
    await add(source);
    await source.js.publish("brief.long", "", { ttl: "1h" });
    await source.js.publish("brief.short", "", { ttl: "3s" });
    expect(await migrate(from, to, "--hold")).toMatchObject({
      ...SUCCESS,
      streams: { BRIEF: { held: true } },
    });
    await until(async () => (await source.state("BRIEF")).last_seq === 3);
    expect(await migrate(from, to)).toMatchObject(SUCCESS);
    await expectSameStreams(source, target);
    expect(await add(target)).toBe("15");
  });

  test("the two addresses the wrong way round change nothing", async () => {
    const { from, to, source, target } = await setUp();
    await target.jsm.streams.add({ name: "S" });
    expect(await migrate(to, from)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("is it Holdfast"),
    });
    expect(await source.jsm.streams.names().next()).toEqual([]);
  });
});
