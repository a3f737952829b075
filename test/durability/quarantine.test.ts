// A throw in one stream's machine costs that stream until the bug is gone, and costs nothing else.
import { expect, onTestFinished, test, vi } from "vitest";
import { Catalog } from "../../src/node/catalog/catalog.js";
import { checkStore } from "../../src/server/offline.js";
import { StreamLog } from "../../src/streams/leader/log.js";
import { StreamReplica } from "../../src/streams/replica.js";
import { watchedServer } from "../monitor/harness.js";
import { plantBug, PLANTED } from "../sim/planted-bug.js";
import { jetstreamClient, runExecutable } from "../support/server.js";
import { Bench, KIB, range, STORE } from "./bench.js";

const OFFLINE = { code: 500, err_code: 10194, description: expect.stringContaining(PLANTED) };

function plantIn(server, step = "apply") {
  const { id } = server.directory.definitions("$G").get("S");
  const remove = plantBug(step, (group) => group.id === id);
  onTestFinished(remove);
  return remove;
}

/** Ten messages are in a checkpoint of S, ten more only in its log, and the next has thrown. */
async function quarantined(config = {}) {
  const bench = await Bench.withStream({ allow_direct: true, ...config });
  await bench.createStream({}, "OTHER");
  await bench.createConsumer();
  await bench.publishEach(10);
  await bench.restart();
  await bench.publishEach(10);
  const removeBug = plantIn(bench.server);
  expect((await bench.publish()).error).toBeDefined();
  return { bench, removeBug };
}

async function expectWhole(bench) {
  await bench.restart();
  expect(bench.complaints).toEqual([]);
  expect(await bench.missing()).toEqual([]);
  expect(await bench.consume(100)).toEqual(range(1, 21));
  await bench.restart();
  expect(bench.files(".tail")).toEqual([]);
}

test("every way of using the stream names the cause, before and after a start", async () => {
  const { bench } = await quarantined();
  const statusOf = async (subject, payload) =>
    (
      await bench.run(bench.client.request({ subject: `$JS.API.${subject}`, payload }))
    ).headerBlock.toString();
  for (const _ of ["at once", "after a start"]) {
    expect((await bench.publish()).error).toEqual(OFFLINE);
    for (const subject of ["STREAM.INFO.S", "STREAM.PURGE.S", "CONSUMER.INFO.S.C", "CONSUMER.NAMES.S"])
      expect((await bench.api(subject)).error, subject).toEqual(OFFLINE);
    expect(await statusOf("CONSUMER.MSG.NEXT.S.C", "1")).toMatch(/^NATS\/1.0 500 .*a planted bug/);
    expect(await statusOf("DIRECT.GET.S.S.a", "")).toMatch(/^NATS\/1.0 500 .*a planted bug/);
    expect(await bench.api("CONSUMER.WHY.S.C")).toMatchObject({
      status: "quarantined",
      detail: expect.stringContaining(PLANTED),
    });
    expect(await bench.api("STREAM.LIST")).toMatchObject({
      streams: [{ config: { name: "OTHER" } }],
      missing: ["S"],
      offline: { S: OFFLINE.description },
    });
    expect((await bench.publish({ subject: "OTHER.a" })).error).toBeUndefined();
    expect(bench.server.store.unhealthy()).toBeUndefined();
    await bench.restart();
  }
  expect(bench.failures).toEqual([]);
});

test("its log is kept, and does not hold the journal", async () => {
  const { bench, removeBug } = await quarantined();
  await bench.publishEach(200, () => ({ subject: "OTHER.a", bytes: 20 * KIB }));
  const journalBytes = bench.files(".journal").reduce((sum, path) => sum + bench.disk.read(path).length, 0);
  expect(journalBytes).toBeLessThan(2000 * KIB);
  expect(bench.locate(".journal", 15)).toBeUndefined();
  await bench.cutPowerWhenQuiet();
  await bench.start();
  removeBug();
  await expectWhole(bench);
});

test("its log outlasts a start that replaces a damaged journal", async () => {
  const { bench, removeBug } = await quarantined();
  await bench.publish({ subject: "OTHER.a", headers: { Mark: "spoilt" } });
  await bench.publish({ subject: "OTHER.a" });
  await bench.cutPowerWhenQuiet();
  const path = bench.files(".journal").find((each) => bench.disk.read(each).includes("spoilt"));
  bench.disk.flipBit(path, bench.disk.read(path).indexOf("spoilt"));
  await bench.start();
  expect(bench.complaints.join()).toContain("The journal is damaged");
  removeBug();
  await expectWhole(bench);
});

test("it can be deleted, and its name used again", async () => {
  const { bench } = await quarantined();
  await bench.restart();
  expect(bench.files(".tail")).toHaveLength(1);
  expect(await bench.api("STREAM.DELETE.S")).toMatchObject({ success: true });
  await bench.createStream();
  bench.acknowledged.clear();
  expect(await bench.publish()).toEqual({ stream: "S", seq: 1 });
  expect([...bench.files(".tail"), ...bench.files(".segment")]).toEqual([]);
});

test("deleting it removes the files that it never came to load", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(10, (at) => ({ headers: { "Nats-Msg-Id": at } }));
  const load = vi.spyOn(StreamReplica.prototype, "load").mockRejectedValue(new TypeError(PLANTED));
  onTestFinished(() => load.mockRestore());
  await bench.restart();
  expect(bench.files(".ids")).toHaveLength(1);
  expect(await bench.api("STREAM.DELETE.S")).toMatchObject({ success: true });
  await bench.world.advance(1000);
  expect([...bench.files(".ids"), ...bench.files(".segment")]).toEqual([]);
});

test("the files that it never came to load are kept for the next start", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(10, (at) => ({ headers: { "Nats-Msg-Id": at } }));
  const load = vi.spyOn(StreamReplica.prototype, "load").mockRejectedValue(new TypeError(PLANTED));
  onTestFinished(() => load.mockRestore());
  await bench.restart();
  load.mockRestore();
  await bench.restart();
  expect([...bench.files(".ids"), ...bench.files(".segment")]).toHaveLength(2);
  expect((await bench.api("STREAM.INFO.S")).state.messages).toBe(10);
});

test("a check runs, and names the stream and the cause", async () => {
  const { bench } = await quarantined();
  await bench.stop();
  const report = await bench.run(
    checkStore({ platform: bench.machine.boot(), storeDir: STORE, onProgress: () => {} }),
  );
  expect(report).toMatchObject({
    verdict: "quarantined",
    findings: [{ owner: expect.stringContaining("> S"), problem: expect.stringContaining(PLANTED) }],
  });
  expect(report.streams.find(({ name }) => name === "OTHER").state).toBeDefined();
});

async function watchedQuarantine() {
  const watched = await watchedServer();
  const { js, jsm } = await jetstreamClient(watched);
  await jsm.streams.add({ name: "S" });
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  onTestFinished(plantBug("apply", () => true));
  await expect(js.publish("S")).rejects.toThrow();
  await expect(js.publish("S")).rejects.toThrow(PLANTED);
  return watched;
}

test("it shows in status and the metrics", async () => {
  const watched = await watchedQuarantine();
  const metrics = await (await watched.get("/metrics")).text();
  expect(metrics).toContain('holdfast_replica_quarantined{account="$G",stream="S"} 1');
  expect(metrics).toContain('holdfast_consumers{status="quarantined"} 1');
  expect(metrics).toContain("holdfast_healthy 1");
  const status = await runExecutable(["status", "-s", watched.url]);
  expect(status).toMatchObject({
    code: 4,
    stdout: expect.stringMatching(/\$G > S: It is offline.*a planted bug/),
  });
  const why = await runExecutable(["why", "S", "-s", watched.url]);
  expect(why).toMatchObject({
    code: 3,
    stdout: expect.stringMatching(/^S > \*: quarantined.*a planted bug/),
  });
});

test("/jsz lists it with the cause, and no state", async () => {
  const { streams, account_details } = await (await watchedQuarantine()).page("/jsz?consumers=1");
  expect(streams).toBe(1);
  expect(account_details[0].stream_detail).toEqual([
    { name: "S", created: expect.any(String), cluster: {}, holdfast_quarantine: PLANTED },
  ]);
});

test("a probe of the stream fails with the cause, and does not say that it is gone", async () => {
  expect(await (await watchedQuarantine()).page("/healthz?account=$G&stream=S")).toMatchObject({
    status_code: 503,
    error: expect.stringContaining(PLANTED),
  });
});

test("the dashboard names the server that holds it", async () => {
  expect((await (await watchedQuarantine()).page("/api/streams")).rows).toMatchObject([
    { health: "quarantined", replicas: [{ name: "watched" }] },
  ]);
});

test("a throw in a leader's timer costs only its stream", async () => {
  const bench = await Bench.withStream({ max_age: 1e9 });
  await bench.createStream({}, "OTHER");
  await bench.publish();
  const send = vi.spyOn(StreamLog.prototype, "send").mockImplementation(() => {
    throw new TypeError(PLANTED);
  });
  onTestFinished(() => send.mockRestore());
  await bench.run(bench.world.sleep(3000));
  send.mockRestore();
  expect((await bench.publish()).error).toEqual(OFFLINE);
  expect((await bench.publish({ subject: "OTHER.a" })).error).toBeUndefined();
});

test("a throw in the catalog fails a start, and the entry is not applied again", async () => {
  const bench = await Bench.withStream({ storage: "memory" });
  await bench.stop();
  const apply = vi.spyOn(Catalog.prototype, "apply").mockImplementationOnce(() => {
    throw new TypeError(PLANTED);
  });
  onTestFinished(() => apply.mockRestore());
  await expect(bench.start()).rejects.toThrow(PLANTED);
  expect(apply).toHaveBeenCalledTimes(1);
});
