import { describe, expect, test } from "vitest";
import { jetstreamClient, temporaryFolder, testServer, until } from "../support/server.js";
import { apiClient, apiOf, errorCode, headersOf, SECOND, withStream } from "./api-client.js";

describe("creating a stream", () => {
  test("fills in every default", async () => {
    const { api } = await apiClient();
    expect(await api("STREAM.CREATE.S", { name: "S" })).toEqual({
      type: "io.nats.jetstream.api.v1.stream_create_response",
      config: {
        name: "S",
        subjects: ["S"],
        retention: "limits",
        max_consumers: -1,
        max_msgs: -1,
        max_bytes: -1,
        max_age: 0,
        max_msgs_per_subject: -1,
        max_msg_size: -1,
        discard: "old",
        storage: "file",
        num_replicas: 1,
        duplicate_window: 120 * SECOND,
        compression: "none",
        allow_direct: false,
        mirror_direct: false,
        sealed: false,
        deny_delete: false,
        deny_purge: false,
        allow_rollup_hdrs: false,
        consumer_limits: {},
        allow_msg_ttl: false,
        metadata: { "_nats.level": "4", "_nats.req.level": "0", "_nats.ver": "2.14.5" },
      },
      created: expect.stringMatching(/^\d{4}-.*Z$/),
      state: {
        messages: 0,
        bytes: 0,
        first_seq: 0,
        first_ts: "0001-01-01T00:00:00Z",
        last_seq: 0,
        last_ts: "0001-01-01T00:00:00Z",
        consumer_count: 0,
      },
      ts: expect.any(String),
      did_create: true,
    });
  });

  test("again succeeds only with the same configuration, echoed or not", async () => {
    const { createStream } = await apiClient();
    const first = await createStream({ metadata: { team: "a" } });
    expect((await createStream({ metadata: { team: "a" } })).created).toBe(first.created);
    expect((await createStream(first.config)).created).toBe(first.created);
    expect(errorCode(await createStream({ metadata: { team: "b" } }))).toBe(10058);
  });

  test("takes the nulls and zero values that clients send for what they do not use", async () => {
    const { createStream } = await apiClient();
    const zeros = {
      placement: null,
      mirror: null,
      sources: [],
      metadata: null,
      max_msgs: 0,
      allow_atomic: false,
    };
    expect((await createStream({ ...zeros, compression: "none" })).config.max_msgs).toBe(-1);
  });

  test("keeps 64-bit durations and odd metadata exactly, through a restart", async () => {
    const storeDir = temporaryFolder();
    const body = '{"name":"S","max_age":3153600000000000001,"metadata":{"__proto__":"1234567890123456789"}}';
    const first = await apiClient({ storeDir });
    await first.request("STREAM.CREATE.S", body);
    await first.server.close();

    const { request, api } = apiOf((await jetstreamClient(await testServer({ storeDir }))).nc);
    const info = (await request("STREAM.INFO.S")).string();
    expect(info).toContain('"max_age":3153600000000000001');
    expect(info).toContain('"__proto__":"1234567890123456789"');
    expect((await api("STREAM.CREATE.S", body)).did_create).toBe(true);
    expect(errorCode(await api("STREAM.CREATE.T", { name: "T", subjects: ["S"] }))).toBe(10065);
  });

  test("refuses what is invalid, and creates nothing", async () => {
    const { createStream, api } = await apiClient();
    const cases: [object, number][] = [
      [{ name: "other" }, 10056],
      [{ colour: "red" }, 10025],
      [{ max_msgs: "ten" }, 10025],
      [{ max_msgs: 1.5 }, 10025],
      [{ max_msg_size: 2 ** 31 }, 10025],
      [{ retention: "forever" }, 10025],
      [{ metadata: { a: 1 } }, 10025],
      [{ subjects: ["a..b"] }, 10052],
      [{ subjects: ["a.*", "*.b"] }, 10052],
      [{ subjects: [">"] }, 10052],
      [{ subjects: ["$JS.API.INFO"] }, 10052],
      [{ subjects: ["$SYS.>"] }, 10052],
      [{ max_age: -1 }, 10052],
      [{ max_age: 1000 }, 10052],
      [{ max_age: SECOND, duplicate_window: 2 * SECOND }, 10052],
      [{ deny_purge: true, allow_rollup_hdrs: true }, 10052],
      [{ discard_new_per_subject: true }, 10052],
      [{ description: "d".repeat(4097) }, 10052],
      [{ sealed: true }, 10052],
      [{ num_replicas: 3 }, 10074],
      [{ num_replicas: -1 }, 10133],
      [{ max_bytes: 1e18 }, 10047],
      [{ max_bytes: 1e18, storage: "memory" }, 10028],
      [{ max_msgs: -2, pedantic: true }, 10157],
    ];
    for (const [config, code] of cases) {
      expect(errorCode(await createStream(config)), JSON.stringify(config)).toBe(code);
    }
    for (const body of ['{"name":', "[".repeat(100_000) + "]".repeat(100_000)]) {
      expect(errorCode(await api("STREAM.CREATE.S", body))).toBe(10025);
    }
    expect(errorCode(await api("STREAM.CREATE.a/b", { name: "a/b" }))).toBe(10128);
    expect((await api("STREAM.NAMES")).total).toBe(0);
  });

  test("gives a subject to just one of the clients that race for it", async () => {
    const { server } = await apiClient();
    const clients = await Promise.all([1, 2, 3, 4].map(() => jetstreamClient(server)));
    const responses = await Promise.all(
      clients.map(({ nc }, n) => apiOf(nc).api(`STREAM.CREATE.S${n}`, { name: `S${n}`, subjects: ["one"] })),
    );
    expect(responses.filter((response) => !response.error)).toHaveLength(1);
  });
});

describe("updating a stream", () => {
  test("frees the subjects it gives up and takes the new ones", async () => {
    const { api, updateStream, publish } = await withStream();
    const createOther = (subject: string) => api("STREAM.CREATE.T", { name: "T", subjects: [subject] });
    expect(errorCode(await createOther("s.*"))).toBe(10065);
    await updateStream({ subjects: ["moved.*"] });
    expect(errorCode(await createOther("moved.a"))).toBe(10065);
    expect(errorCode(await createOther("s.a"))).toBeUndefined();
    expect(errorCode(await updateStream())).toBe(10065);
    expect((await publish("moved.a")).stream).toBe("S");
    await api("STREAM.DELETE.T");
    expect(errorCode(await updateStream())).toBeUndefined();
  });

  test("cannot change storage, become a work queue or lift a denial", async () => {
    const denials = { deny_delete: true, deny_purge: true };
    const { updateStream, api } = await withStream(denials);
    for (const change of [
      { storage: "memory" },
      { retention: "workqueue" },
      { deny_delete: false },
      { deny_purge: false },
    ]) {
      expect(errorCode(await updateStream({ ...denials, ...change }))).toBe(10052);
    }
    expect(errorCode(await api("STREAM.UPDATE.T", { name: "T" }))).toBe(10059);
  });

  test("to be sealed stops every change to its messages, for good", async () => {
    const { updateStream, api, publish, state } = await withStream({}, ["s.a"]);
    expect((await updateStream({ sealed: true })).config).toMatchObject({ deny_purge: true, discard: "new" });
    expect(errorCode(await publish("s.a"))).toBe(10109);
    expect(errorCode(await api("STREAM.PURGE.S"))).toBe(10109);
    expect(errorCode(await api("STREAM.MSG.DELETE.S", { seq: 1 }))).toBe(10109);
    expect(errorCode(await updateStream())).toBe(10052);
    expect((await state()).messages).toBe(1);
  });

  test("cannot set consumer limits that a consumer already exceeds", async () => {
    const { updateStream, putConsumer } = await withStream();
    await putConsumer("greedy", { max_ack_pending: 50 });
    const { error } = await updateStream({ consumer_limits: { max_ack_pending: 10 } });
    expect(error).toMatchObject({ err_code: 10069, description: expect.stringContaining("greedy") });
  });
});

describe("reading about streams", () => {
  test("info pages subjects and lists deleted messages on request", async () => {
    const { api } = await withStream({}, ["s.c", "s.a", "s.b", "s.a", "s.b"]);
    await api("STREAM.MSG.DELETE.S", { seq: 2 });
    const info = await api("STREAM.INFO.S", { subjects_filter: "s.*", offset: 1, deleted_details: true });
    expect(info).toMatchObject({
      total: 3,
      offset: 1,
      state: { num_subjects: 3, num_deleted: 1, deleted: [2] },
    });
    expect(info.state.subjects).toEqual({ "s.b": 2, "s.c": 1 });
    expect(errorCode(await api("STREAM.INFO.__proto__"))).toBe(10059);
  });

  test("names and lists are sorted, paged and filtered by subject", async () => {
    const { api, jsm } = await apiClient();
    const names = Array.from({ length: 260 }, (_, n) => `S${1000 + n}`);
    await Promise.all(
      names
        .toReversed()
        .map((name) => api(`STREAM.CREATE.${name}`, { name, subjects: [`${name}.*`], storage: "memory" })),
    );
    expect((await api("STREAM.NAMES")).streams).toEqual(names);
    expect((await api("STREAM.NAMES", { subject: "S1007.>" })).streams).toEqual(["S1007"]);
    expect((await api("STREAM.NAMES", { subject: "none" })).streams).toBeNull();
    expect((await api("STREAM.LIST")).streams).toHaveLength(256);
    const listed = [];
    for await (const info of jsm.streams.list()) listed.push(info.config.name);
    expect(listed).toEqual(names);
  });

  test("account info sums what streams use and reserve", async () => {
    const { api, putConsumer, state } = await withStream({ max_bytes: 5000 }, ["s.a"]);
    await putConsumer("c");
    const { bytes } = await state();
    expect(await api("INFO")).toMatchObject({
      storage: bytes,
      memory: 0,
      reserved_storage: 5000,
      streams: 1,
      consumers: 1,
    });
  });
});

describe("requests", () => {
  test("of one client take effect in the order sent", async () => {
    const { api, createStream, putConsumer } = await apiClient();
    const responses = await Promise.all([
      createStream(),
      putConsumer("c"),
      api("CONSUMER.INFO.S.c"),
      api("STREAM.DELETE.S"),
      api("STREAM.INFO.S"),
    ]);
    expect(responses.map(errorCode)).toEqual([undefined, undefined, undefined, undefined, 10059]);
  });

  test("see what the client published before them, acknowledged or not", async () => {
    const { nc, api, state } = await withStream();
    for (const payload of ["a", "b", "c"]) nc.publish("s.a", payload);
    const [before, { purged }, after] = await Promise.all([state(), api("STREAM.PURGE.S"), state()]);
    expect([before.messages, purged, after.messages]).toEqual([3, 3, 0]);
  });

  test("in a flood are all answered", async () => {
    const { api, createStream } = await apiClient();
    const created = createStream();
    const infos = await Promise.all(Array.from({ length: 6000 }, () => api("STREAM.INFO.S")));
    expect((await created).did_create).toBe(true);
    expect(infos.filter((info) => info.error)).toEqual([]);
  });

  test("that need a cluster or a newer API say so", async () => {
    const { api, nc } = await withStream();
    expect(errorCode(await api("STREAM.LEADER.STEPDOWN.S"))).toBe(10010);
    const headers = headersOf({ "Nats-Required-Api-Level": "99" });
    expect(errorCode((await nc.request("$JS.API.STREAM.INFO.S", "", { headers })).json())).toBe(10185);
  });

  test("are not made by the server's own replies", async () => {
    const { nc, api } = await withStream();
    const total = async () => (await api("INFO")).api.total;
    const before = await total();
    nc.publish("$JS.API.STREAM.NAMES", "", { reply: "$JS.API.STREAM.LIST" });
    // The request is refused for its reply subject, so only the next INFO is counted.
    expect(await total()).toBe(before + 1);
  });

  test("are announced in advisories, which a stream can capture", async () => {
    const { api, createStream, updateStream, putConsumer } = await apiClient();
    await api("STREAM.CREATE.EVENTS", {
      name: "EVENTS",
      subjects: ["$JS.EVENT.ADVISORY.*.*.S.*", "$JS.EVENT.ADVISORY.*.*.S"],
    });
    await createStream();
    await updateStream({ max_msgs: 1 });
    await putConsumer("c");
    await api("CONSUMER.DELETE.S.c");
    await api("STREAM.DELETE.S");
    await until(async () => (await api("STREAM.INFO.EVENTS")).state.messages >= 5);
    const events = [];
    for (const seq of [1, 2, 3, 4, 5]) {
      const { action, consumer } = JSON.parse(
        atob((await api("STREAM.MSG.GET.EVENTS", { seq })).message.data),
      );
      events.push(`${action} ${consumer ?? "stream"}`);
    }
    expect(events).toEqual(["create stream", "modify stream", "create c", "delete c", "delete stream"]);
  });
});
