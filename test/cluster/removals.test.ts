// What clients see of a purge that takes many slices, and what becomes of it when its leader or its server is lost.
import { describe, expect, test, vi } from "vitest";
import { ConsumerService } from "../../src/streams/delivery/consumer-service.js";
import { Bench, range, SMALL } from "../durability/bench.js";
import { Rig, TUNING } from "./repair-fixture.js";

const COUNT = 200;
const EXPECTS_NONE = { "Nats-Expected-Last-Subject-Sequence": 0 };

describe("on one server", () => {
  const stateOf = (bench) => bench.server.directory.streams("$G").get("S").log.state;

  function ask(bench, subject, body) {
    const payload = body === undefined ? "" : JSON.stringify(body);
    return bench.client.request({ subject: `$JS.API.${subject}`, payload });
  }

  const parsed = async (bench, reply) => JSON.parse((await bench.run(reply)).payload.toString());

  /** A quarter of the way through a purge of "S.a". The last message is on "S.b". */
  async function purging(tuning = {}, prepare = async () => {}) {
    const bench = await Bench.withStream({ allow_direct: true }, { ...SMALL, removalSlice: 2, ...tuning });
    await bench.publishTogether([...range(1, COUNT).map(() => ({})), { subject: "S.b" }]);
    await prepare(bench);
    const purger = await bench.connect();
    bench.disk.latencyMs = { min: 1, max: 1 };
    const purged = purger.request({ subject: "$JS.API.STREAM.PURGE.S", payload: '{"filter":"S.a"}' });
    while (stateOf(bench).messages.index.first < COUNT / 4) await bench.world.advance(1);
    return { bench, purged };
  }

  test("a plain publish is acknowledged meanwhile, and is not purged", async () => {
    const { bench, purged } = await purging();
    expect((await bench.publish()).seq).toBe(COUNT + 2);
    expect(stateOf(bench).removals.isActive).toBe(true);
    expect(await parsed(bench, purged)).toMatchObject({ success: true, purged: COUNT });
    expect(await bench.state()).toMatchObject({ messages: 2, first_seq: COUNT + 1 });
  });

  test("an expectation is judged by the end of it, and later publishes keep their order", async () => {
    const { bench } = await purging();
    const first = [bench.send({ headers: EXPECTS_NONE }), bench.send()];
    await bench.world.advance(10);
    const acks = await bench.run(Promise.all([...first, bench.send()]));
    expect(acks.map(({ seq }) => seq)).toEqual(range(COUNT + 2, COUNT + 4));
  });

  test.each([
    ["STREAM.INFO.S", undefined, { state: { messages: 1 } }],
    ["STREAM.LIST", {}, { streams: [{ state: { messages: 1 } }] }],
    ["STREAM.MSG.GET.S", { seq: 1, next_by_subj: ">" }, { message: { seq: COUNT + 1 } }],
    ["CONSUMER.INFO.S.C", undefined, { num_pending: 1, ack_floor: { stream_seq: COUNT } }],
    ["STREAM.SNAPSHOT.S", { deliver_subject: "archive" }, { state: { messages: 1 } }],
  ])("%s shows it whole", async (subject, body, answer) => {
    const { bench } = await purging({}, (early) => early.createConsumer());
    expect(await parsed(bench, ask(bench, subject, body))).toMatchObject(answer);
  });

  test("so does a direct get", async () => {
    const { bench } = await purging();
    const { headerBlock } = await bench.run(ask(bench, "DIRECT.GET.S", { seq: 1, next_by_subj: ">" }));
    expect(headerBlock.toString()).toContain(`Nats-Sequence: ${COUNT + 1}`);
  });

  test("so does a pull", async () => {
    const { bench } = await purging({}, (early) => early.createConsumer());
    expect(await bench.consume(5)).toEqual([COUNT + 1]);
  });

  test("a consumer that waits for it says so", async () => {
    const advance = vi.spyOn(ConsumerService.prototype, "advance");
    const { bench } = await purging({}, (early) => early.createConsumer({ deliver_subject: "out" }));
    bench.client.subscribe("out", () => {});
    await bench.world.advance(5);
    const [service] = new Set(advance.mock.contexts);
    expect(service.explain().status).toBe("awaiting_removal");
    advance.mockRestore();
  });

  test("so does a mirror", async () => {
    const { bench } = await purging();
    await bench.createStream({ subjects: [], mirror: { name: "S" } }, "M");
    expect(stateOf(bench).removals.isActive).toBe(true);
    await bench.world.advance(2000);
    expect((await bench.api("STREAM.INFO.M")).state).toMatchObject({ messages: 1, last_seq: COUNT + 1 });
  });

  test("requests that cannot wait for its end are told so, and it goes on", async () => {
    const { bench, purged } = await purging({ removalWaitMs: 20 });
    expect((await parsed(bench, purged)).error.description).toMatch(/goes on by itself/);
    expect((await bench.api("STREAM.INFO.S")).error).toMatchObject({ code: 503, description: /removing/ });
    await bench.world.advance(2000);
    expect((await bench.state()).messages).toBe(1);
  });

  test.each(["a clean stop", "a power cut"])(
    "it ends after %s, without the commands that it held",
    async (fault) => {
      const { bench } = await purging();
      void bench.send({ headers: EXPECTS_NONE });
      while (!stateOf(bench).removals.isPostponing) await bench.world.advance(1);
      if (fault === "a clean stop") await bench.stop();
      else bench.machine.powerCut();
      await bench.start();
      expect(stateOf(bench).removals.isActive).toBe(true);
      expect((await bench.publish()).seq).toBe(COUNT + 2);
      expect(await bench.state()).toMatchObject({ messages: 2, first_seq: COUNT + 1 });
    },
  );

  test("a publish that waits for it is answered when the stream is deleted", async () => {
    const { bench } = await purging();
    const held = bench.send({ headers: EXPECTS_NONE });
    while (!stateOf(bench).removals.isPostponing) await bench.world.advance(1);
    await bench.api("STREAM.DELETE.S");
    expect((await bench.run(held)).error.code).toBe(503);
  });

  test.each([1, 3])("readers get a turn between the roll-ups of %i publishers", async (publisherCount) => {
    const subjects = range(1, 40).map((at) => `S.${at}`);
    const bench = await Bench.withStream({ allow_rollup_hdrs: true }, { ...SMALL, removalSlice: 2 });
    for (const subject of subjects) await bench.publishTogether(range(1, 12).map(() => ({ subject })));
    await bench.createConsumer();
    const headerBlock = Buffer.from("NATS/1.0\r\nNats-Rollup: sub\r\n\r\n");
    const rollUp = async (client) => {
      while (subjects.length > 0) await client.request({ subject: subjects.pop(), headerBlock, payload: "" });
    };
    const clients = [];
    while (clients.length < publisherCount) clients.push(await bench.connect());
    bench.disk.latencyMs = { min: 1, max: 1 };
    const rolledUp = Promise.all(clients.map(rollUp));
    while (subjects.length > 36) await bench.world.advance(1);

    expect((await bench.state()).messages % 11).toBe(40 % 11);
    expect(await bench.fetch(1)).toHaveLength(1);
    expect(subjects.length).toBeGreaterThan(10);
    await bench.run(rolledUp);
    expect((await bench.state()).messages).toBe(40);
  });

  test.each([
    [{ filter: "S.a" }, COUNT / 2, { messages: COUNT / 2, first_seq: 2 }],
    [{ filter: "*.b", keep: 3 }, COUNT / 2 - 3, { messages: COUNT / 2 + 3, first_seq: 1 }],
    [{ seq: 151 }, 150, { messages: COUNT - 150, first_seq: 151 }],
    [{ keep: 5 }, COUNT - 5, { messages: 5, first_seq: COUNT - 4 }],
  ])("in format 1, %j goes in parts", async (request, purged, state) => {
    const bench = await Bench.withStream({}, { ...SMALL, removalSlice: 8 });
    const { log } = bench.server.directory.streams("$G").get("S");
    vi.spyOn(log, "hasFormat2", "get").mockReturnValue(false);
    log.state.removals.slice = Infinity;
    await bench.publishTogether(range(1, COUNT).map((at) => ({ subject: at % 2 === 1 ? "S.a" : "S.b" })));
    await bench.createConsumer();
    const counts = [COUNT];
    log.progressed.add(() => counts.push(log.state.messages.index.count));

    expect(await bench.api("STREAM.PURGE.S", request)).toMatchObject({ purged });
    expect(Math.max(...counts.slice(1).map((count, at) => counts[at] - count))).toBeLessThanOrEqual(8);
    expect(await bench.state()).toMatchObject(state);
    expect((await bench.api("CONSUMER.INFO.S.C")).ack_floor.stream_seq).toBe(state.first_seq - 1);
  });

  test("a salvage gives no postponed publish the sequence of another", async () => {
    const { bench } = await purging({}, (early) => early.restart());
    const held = [bench.send({ headers: EXPECTS_NONE })];
    for (let left = 20; left > 0; left--, await bench.world.advance(0.25)) held.push(bench.send());
    await bench.run(Promise.all(held));
    await bench.publishEach(3);
    await bench.cutPowerWhenQuiet();
    for (const path of bench.files(".segment")) bench.disk.delete(path);
    await bench.start();
    expect(await bench.missing()).toEqual(range(1, COUNT + 1));
  });
});

describe("in a cluster", () => {
  const stateOn = (host, id) => host.server.directory.replicaOf(id).state;

  /** The story begins a quarter of the way through a purge that keeps five messages. */
  const purging = (story) =>
    Rig.run(
      async (rig) => {
        await rig.create();
        await rig.publish(COUNT);
        const [leader] = rig.cast();
        const { id } = rig.served(leader);
        void rig.request("$JS.API.STREAM.PURGE.S", '{"keep":5}', leader);
        while (stateOn(leader, id).messages.index.first < COUNT / 4) await rig.world.sleep(0.1);
        await story(rig, id);
        await rig.whole();
        expect((await rig.api("STREAM.INFO.S")).state).toMatchObject({ messages: 5, first_seq: COUNT - 4 });
        await rig.whole();
        for (const host of rig.hosts) expect(await rig.missingOn(host)).toEqual(range(1, COUNT - 5));
      },
      {},
      { ...TUNING, removalSlice: 2 },
    );

  test("the next leader ends it", () =>
    purging(async (rig, id) => {
      const [leader, follower] = rig.cast();
      leader.kill();
      expect(stateOn(follower, id).removals.isActive).toBe(true);
      await rig.until("a leader", () => rig.leader() !== undefined);
      expect((await rig.api("STREAM.INFO.S")).state.messages).toBe(5);
      await rig.start(leader);
    }));

  test("why a consumer waits is not put down to a lost leader", () =>
    Rig.run(
      async (rig) => {
        await rig.create();
        await rig.publish(COUNT);
        await rig.api("CONSUMER.CREATE.S.C", { stream_name: "S", config: { durable_name: "C" } });
        const [leader, follower] = rig.cast();
        const { log } = rig.served(leader);
        for (const { machine } of rig.hosts) machine.disk.latencyMs = { min: 50, max: 50 };
        void rig.request("$JS.API.STREAM.PURGE.S", '{"keep":5}', leader);
        await rig.until("the purge", () => log.removals.isBusy);
        const answer = await rig.request("$JS.API.CONSUMER.WHY.S.C", "", follower);
        expect(JSON.stringify(answer)).toMatch(/removing many messages/);
      },
      {},
      { ...TUNING, removalSlice: 2 },
    ));

  test("it ends after every node has stopped with it in a checkpoint", () =>
    purging(async (rig, id) => {
      const states = rig.hosts.map((host) => stateOn(host, id));
      await Promise.all(rig.hosts.map((host) => host.server.directory.replicaOf(id).group.checkpoint()));
      for (const host of rig.hosts) host.kill();
      expect(states.map(({ removals }) => removals.isActive)).toEqual([true, true, true]);
      await rig.start(...rig.hosts);
    }));
});
