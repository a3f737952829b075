import { describe, expect, test } from "vitest";
import { errorCode, SECOND, withStream } from "./api-client.js";

describe("creating a consumer", () => {
  test("fills in every default", async () => {
    const { putConsumer } = await withStream({}, ["s.a", "s.b"]);
    expect(await putConsumer("c")).toEqual({
      type: "io.nats.jetstream.api.v1.consumer_create_response",
      stream_name: "S",
      name: "c",
      created: expect.any(String),
      config: {
        durable_name: "c",
        name: "c",
        deliver_policy: "all",
        ack_policy: "explicit",
        ack_wait: 30 * SECOND,
        max_deliver: -1,
        replay_policy: "instant",
        max_waiting: 512,
        max_ack_pending: 1000,
        num_replicas: 0,
        metadata: { "_nats.level": "4", "_nats.req.level": "0", "_nats.ver": "2.14.5" },
      },
      delivered: { consumer_seq: 0, stream_seq: 0 },
      ack_floor: { consumer_seq: 0, stream_seq: 0 },
      num_ack_pending: 0,
      num_redelivered: 0,
      num_waiting: 0,
      num_pending: 2,
      ts: expect.any(String),
    });
  });

  test("without a name generates one, and makes it expire", async () => {
    const { api } = await withStream();
    const info = await api("CONSUMER.CREATE.S", { stream_name: "S", config: {} });
    expect(info).toMatchObject({
      name: expect.stringMatching(/^\w{8}$/),
      config: { inactive_threshold: 5 * SECOND },
    });
  });

  test("reports the whole backlog as pending, though a subscriber is waiting for it", async () => {
    const { nc, putConsumer } = await withStream({}, ["s.a", "s.b"]);
    nc.subscribe("out");
    expect((await putConsumer("c", { deliver_subject: "out" })).num_pending).toBe(2);
  });

  test("shows a filtered push consumer as it was before its first delivery", async () => {
    const { nc, putConsumer } = await withStream({}, ["s.a", "s.b", "s.a", "s.b"]);
    nc.subscribe("out");
    const start = { consumer_seq: 0, stream_seq: 0 };
    for (const durable_name of ["c", ""]) {
      const config = { durable_name, ack_policy: "none", filter_subject: "s.b", deliver_subject: "out" };
      const info = await putConsumer(durable_name || "ephemeral", config);
      expect([info.delivered, info.ack_floor, info.num_pending]).toEqual([start, start, 2]);
    }
  });

  test("puts its ack floor just before its start", async () => {
    const { api, putConsumer } = await withStream({}, ["s.a", "s.b", "s.a", "s.b"]);
    await api("STREAM.PURGE.S", { seq: 3 });
    for (const [deliver_policy, stream_seq] of Object.entries({ all: 2, last: 3, new: 4 })) {
      const { ack_floor } = await putConsumer(deliver_policy, { deliver_policy });
      expect(ack_floor, deliver_policy).toEqual({ consumer_seq: 0, stream_seq });
    }
  });

  test("without acks inherits the stream's max_ack_pending only if it pulls", async () => {
    const { putConsumer } = await withStream({ consumer_limits: { max_ack_pending: 20 } });
    expect((await putConsumer("pull", { ack_policy: "none" })).config.max_ack_pending).toBe(20);
    const { config } = await putConsumer("push", { ack_policy: "none", deliver_subject: "out" });
    expect(config).not.toHaveProperty("max_ack_pending");
  });

  test("starts where its deliver policy says", async () => {
    const { api, putConsumer } = await withStream({}, ["s.a", "s.b", "s.a"]);
    const { time } = (await api("STREAM.MSG.GET.S", { seq: 1 })).message;
    const cases: [object, number][] = [
      [{ deliver_policy: "last" }, 1],
      [{ deliver_policy: "new" }, 0],
      [{ deliver_policy: "by_start_sequence", opt_start_seq: 2 }, 2],
      [{ deliver_policy: "by_start_time", opt_start_time: time }, 3],
      [{ deliver_policy: "last_per_subject", filter_subject: "s.*" }, 2],
      [{ filter_subjects: ["s.b", "s.c"] }, 1],
    ];
    for (const [index, [config, pending]] of cases.entries()) {
      expect((await putConsumer(`c${index}`, config)).num_pending, JSON.stringify(config)).toBe(pending);
    }
  });

  test("refuses what is invalid, and creates nothing", async () => {
    const { putConsumer, state } = await withStream();
    const push = { deliver_subject: "out" };
    const cases: [object, number][] = [
      [{ ack_policy: "maybe" }, 10025],
      [{ opt_start_time: "yesterday" }, 10025],
      [{ durable_name: "other" }, 10017],
      [{ num_replicas: 3 }, 10074],
      [{ ack_wait: -1 }, 10183],
      [{ backoff: [SECOND, SECOND], max_deliver: 1 }, 10116],
      [{ filter_subject: "s..a" }, 10052],
      [{ filter_subject: "s.a", filter_subjects: ["s.b"] }, 10136],
      [{ filter_subjects: ["s.a", "s.*"] }, 10138],
      [{ filter_subjects: [""] }, 10139],
      [{ opt_start_seq: 5 }, 10094],
      [{ deliver_policy: "by_start_time" }, 10094],
      [{ deliver_policy: "last_per_subject" }, 10094],
      [{ idle_heartbeat: SECOND }, 10088],
      [{ flow_control: true }, 10089],
      [{ max_expires: 1000 }, 10115],
      [{ deliver_subject: "out.*" }, 10079],
      [{ deliver_subject: "s.loop" }, 10081],
      [{ ...push, max_waiting: 5 }, 10080],
      [{ ...push, ack_policy: "none", max_ack_pending: 5 }, 10082],
      [{ ...push, idle_heartbeat: 1000 }, 10083],
      [{ ...push, flow_control: true }, 10108],
    ];
    for (const [config, code] of cases) {
      expect(errorCode(await putConsumer("c", config)), JSON.stringify(config)).toBe(code);
    }
    expect(errorCode(await putConsumer("a/b"))).toBe(10127);
    expect(errorCode(await putConsumer("n".repeat(256)))).toBe(10102);
    expect(errorCode(await putConsumer("c", { max_batch: -1 }, { pedantic: true }))).toBe(10157);
    expect((await state()).consumer_count).toBe(0);
  });

  test("refuses delivery to the API", async () => {
    const { putConsumer } = await withStream();
    expect(errorCode(await putConsumer("c", { deliver_subject: "$JS.API.STREAM.PURGE.S" }))).toBe(10112);
  });

  test("holds the body to what the subject names", async () => {
    const { api } = await withStream();
    const create = async (subject: string, config: object) =>
      errorCode(await api(`CONSUMER.${subject}`, { stream_name: "S", config }));
    expect(await create("CREATE.T.c", {})).toBe(10056);
    expect(await create("CREATE.S", { durable_name: "c" })).toBe(10020);
    expect(await create("DURABLE.CREATE.S.c", {})).toBe(10018);
    expect(await create("CREATE.S.c.s.a", { filter_subject: "s.>" })).toBe(10131);
    expect(await create("CREATE.S.c.s.a", { filter_subjects: ["s.a"] })).toBe(10137);
    expect(await create("CREATE.S.c.s.*", { filter_subject: "s.*" })).toBeUndefined();
    expect(await create("DURABLE.CREATE.S.d", { durable_name: "d" })).toBeUndefined();
  });

  test("keeps to the stream's limits, and inherits them", async () => {
    const consumer_limits = { max_ack_pending: 10, inactive_threshold: 60 * SECOND };
    const { putConsumer } = await withStream({ max_consumers: 1, consumer_limits });
    expect(errorCode(await putConsumer("c", { max_ack_pending: 11 }))).toBe(10121);
    expect(errorCode(await putConsumer("c", { inactive_threshold: 61 * SECOND }))).toBe(10153);
    expect((await putConsumer("c")).config).toMatchObject(consumer_limits);
    expect(errorCode(await putConsumer("d"))).toBe(10026);
    expect(errorCode(await putConsumer("c", { description: "an update" }))).toBeUndefined();
  });

  test("on a work queue never lets two share a message", async () => {
    const { putConsumer } = await withStream({ retention: "workqueue" });
    expect(errorCode(await putConsumer("a", { ack_policy: "all" }))).toBe(10098);
    expect(errorCode(await putConsumer("a", { deliver_policy: "new" }))).toBe(10101);
    expect(errorCode(await putConsumer("a", { filter_subject: "s.a.*" }))).toBeUndefined();
    expect(errorCode(await putConsumer("b"))).toBe(10099);
    expect(errorCode(await putConsumer("b", { filter_subject: "s.*.b" }))).toBe(10100);
    expect(errorCode(await putConsumer("b", { filter_subject: "s.b" }))).toBeUndefined();
    expect(errorCode(await putConsumer("b", { filter_subject: "s.>" }))).toBe(10100);
  });
});

describe("an existing consumer", () => {
  test("is created again, updated or left alone as the action says", async () => {
    const { putConsumer } = await withStream();
    expect(errorCode(await putConsumer("c", {}, { action: "update" }))).toBe(10149);
    const { created, config } = await putConsumer("c", {}, { action: "create" });
    expect((await putConsumer("c", config, { action: "create" })).created).toBe(created);
    expect(errorCode(await putConsumer("c", { max_deliver: 3 }, { action: "create" }))).toBe(10148);
    expect(await putConsumer("c", { max_deliver: 3 }, { action: "update" })).toMatchObject({
      created,
      config: { max_deliver: 3 },
    });
  });

  test("keeps its policies and its kind", async () => {
    const { putConsumer } = await withStream();
    await putConsumer("c");
    for (const change of [
      { deliver_policy: "new" },
      { ack_policy: "all" },
      { max_waiting: 1 },
      { deliver_subject: "out" },
    ]) {
      expect(errorCode(await putConsumer("c", change))).toBe(10012);
    }
  });

  test("stays durable through an update that leaves out its durable name", async () => {
    const { putConsumer } = await withStream();
    await putConsumer("c");
    const { config } = await putConsumer("c", { durable_name: "", name: "c", max_deliver: 3 });
    expect([config.durable_name, config.inactive_threshold]).toEqual(["c", undefined]);
  });

  test("moves to another deliver subject only once its subscriber has left", async () => {
    const { nc, putConsumer } = await withStream();
    const subscription = nc.subscribe("out");
    await putConsumer("c", { deliver_subject: "out" });
    expect(errorCode(await putConsumer("c", { deliver_subject: "elsewhere" }))).toBe(10013);
    subscription.unsubscribe();
    expect(errorCode(await putConsumer("c", { deliver_subject: "elsewhere" }))).toBeUndefined();
  });

  test("stays paused through an update, until it is resumed", async () => {
    const { api, putConsumer } = await withStream();
    await putConsumer("c");
    expect(
      await api("CONSUMER.PAUSE.S.c", { pause_until: "2200-01-01T01:00:00.000000001+01:00" }),
    ).toMatchObject({
      paused: true,
      pause_until: "2200-01-01T00:00:00.000000001Z",
    });
    expect((await putConsumer("c", { max_deliver: 3 })).paused).toBe(true);
    expect((await api("CONSUMER.PAUSE.S.c")).paused).toBe(false);
    expect(await api("CONSUMER.INFO.S.c")).not.toHaveProperty("paused");
  });

  test("is not listed, even as nothing, beside an error", async () => {
    const { api } = await withStream();
    for (const request of ["NAMES", "LIST"]) {
      const response = await api(`CONSUMER.${request}.missing`);
      expect(Object.keys(response).toSorted()).toEqual(["error", "limit", "offset", "total", "type"]);
    }
  });

  test("is listed in order of name, until it is deleted", async () => {
    const { api, putConsumer, request } = await withStream();
    for (const name of ["b", "constructor", "a"]) await putConsumer(name);
    expect((await api("CONSUMER.NAMES.S")).consumers).toEqual(["a", "b", "constructor"]);
    expect(await api("CONSUMER.LIST.S", { offset: 2 })).toMatchObject({
      total: 3,
      consumers: [{ name: "constructor" }],
    });
    expect((await api("CONSUMER.DELETE.S.constructor")).success).toBe(true);
    for (const verb of ["INFO", "DELETE", "PAUSE"]) {
      expect(errorCode(await api(`CONSUMER.${verb}.S.constructor`))).toBe(10014);
    }
    await expect(request("CONSUMER.MSG.NEXT.S.constructor")).rejects.toThrow(/no responders/);
  });
});
