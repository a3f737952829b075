import type { Msg } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import { until } from "../support/server.js";
import { apiClient, errorCode, SECOND, withStream } from "./api-client.js";

const MIXED = ["s.a", "s.b", "s.a", "s.c", "s.a"];

describe.each(["file", "memory"])("a %s stream", (storage) => {
  const extent = ({ first_seq, last_seq, messages }: Record<string, number>) => [
    first_seq,
    last_seq,
    messages,
  ];

  test("discards its oldest messages at each limit", async () => {
    const cases: [object, number[]][] = [
      [{ max_msgs: 2 }, [4, 5, 2]],
      [{ max_msgs_per_subject: 1 }, [2, 5, 3]],
      [{ max_bytes: storage === "file" ? 110 : 70 }, [3, 5, 3]],
    ];
    for (const [limit, expected] of cases) {
      const { state } = await withStream({ storage, ...limit }, MIXED);
      expect(extent(await state()), JSON.stringify(limit)).toEqual(expected);
    }
  });

  test("that discards new messages refuses them at each limit", async () => {
    const perSubject = { max_msgs_per_subject: 1, discard_new_per_subject: true };
    for (const limit of [{ max_msgs: 1 }, { max_bytes: 40 }, perSubject]) {
      const { publish, state } = await withStream({ storage, discard: "new", ...limit }, ["s.a"]);
      expect(errorCode(await publish("s.a", "too many")), JSON.stringify(limit)).toBe(10077);
      expect(extent(await state())).toEqual([1, 1, 1]);
    }
  });

  test.each([{ max_msgs: 1 }, { max_bytes: 60 }])(
    "full at %o takes what no consumer has an interest in",
    async (limit) => {
      const { publish, putConsumer, state } = await withStream({
        retention: "interest",
        discard: "new",
        ...limit,
      });
      await putConsumer("c", { filter_subject: "s.a" });
      await publish("s.a", "kept");
      expect(errorCode(await publish("s.a", "refused"))).toBe(10077);
      expect(await publish("s.b", "dropped")).toEqual({ stream: "S", seq: 2 });
      expect(await state()).toMatchObject({ messages: 1, last_seq: 2 });
    },
  );

  test("applies a lowered limit at once", async () => {
    const { updateStream, state } = await withStream({ storage }, MIXED);
    await updateStream({ storage, max_msgs: 1 });
    expect(extent(await state())).toEqual([5, 5, 1]);
  });

  test("expires messages by age, and goes on numbering", async () => {
    const { publish, state } = await withStream({ storage, max_age: SECOND / 10 }, MIXED);
    await until(async () => (await state()).messages === 0);
    expect((await publish("s.a")).seq).toBe(6);
  });

  test("purges by filter, by sequence and all but the newest", async () => {
    const { api, state, publish } = await withStream({ storage }, [...MIXED, ...MIXED]);
    const purge = async (request?: object) => (await api("STREAM.PURGE.S", request)).purged;
    expect(await purge({ seq: 1 })).toBe(0);
    expect(await purge({ filter: "s.b" })).toBe(2);
    expect(await purge({ seq: 4 })).toBe(2);
    expect(await purge({ filter: "s.a", keep: 1 })).toBe(3);
    expect(extent(await state())).toEqual([4, 10, 3]);
    expect(await purge()).toBe(3);
    expect((await publish("s.a")).seq).toBe(11);
  });

  test("rolls up a subject, or everything", async () => {
    const { publish, state } = await withStream({ storage, allow_rollup_hdrs: true }, MIXED);
    await publish("s.a", "sum", { "Nats-Rollup": "sub" });
    expect(extent(await state())).toEqual([2, 6, 3]);
    await publish("s.a", "sum", { "Nats-Rollup": "all" });
    expect(extent(await state())).toEqual([7, 7, 1]);
  });
});

describe("a publish", () => {
  test("is numbered from first_seq", async () => {
    const { publish } = await withStream({ first_seq: 1000 });
    expect(await publish("s.a")).toEqual({ stream: "S", seq: 1000 });
  });

  test("is refused when too large, or a rollup that the stream does not allow", async () => {
    const { publish } = await withStream({ max_msg_size: 50 });
    expect(errorCode(await publish("s.a", "x".repeat(51)))).toBe(10054);
    expect(errorCode(await publish("s.a", "", { "Nats-Rollup": "all" }))).toBe(10111);
  });

  test("with a known id is a duplicate, even once the message is gone", async () => {
    const { publish, api } = await withStream();
    const once = () => publish("s.a", "", { "Nats-Msg-Id": "one" });
    expect(await Promise.all([once(), once()])).toEqual([
      { stream: "S", seq: 1 },
      { stream: "S", seq: 1, duplicate: true },
    ]);
    await api("STREAM.PURGE.S");
    expect((await once()).duplicate).toBe(true);
  });

  test("is stored only if what it expects holds", async () => {
    const { publish } = await withStream({}, ["s.a", "s.b"]);
    const outcome = async (subject: string, header: string, value: string, more = {}) => {
      const ack = await publish(subject, "", { [`Nats-Expected-${header}`]: value, ...more });
      return errorCode(ack) ?? ack.seq;
    };
    expect(await outcome("s.a", "Stream", "T")).toBe(10060);
    expect(await outcome("s.a", "Last-Sequence", "1")).toBe(10071);
    expect(await outcome("s.a", "Last-Subject-Sequence", "2")).toBe(10071);
    expect(await outcome("s.a", "Last-Msg-Id", "x")).toBe(10070);
    expect(await outcome("s.a", "Last-Subject-Sequence", "1")).toBe(3);
    expect(await outcome("s.new", "Last-Subject-Sequence", "0", { "Nats-Msg-Id": "x" })).toBe(4);
    expect(await outcome("s.a", "Last-Msg-Id", "x")).toBe(5);
    expect(await outcome("s.a", "Last-Sequence", "5")).toBe(6);
    const ofAnother = { "Nats-Expected-Last-Subject-Sequence-Subject": "s.b" };
    expect(await outcome("s.a", "Last-Subject-Sequence", "2", ofAnother)).toBe(7);
  });
});

describe("removing messages", () => {
  test("one at a time succeeds once", async () => {
    const { api } = await withStream({}, MIXED);
    expect((await api("STREAM.MSG.DELETE.S", { seq: 2 })).success).toBe(true);
    expect(errorCode(await api("STREAM.MSG.DELETE.S", { seq: 2 }))).toBe(10043);
    expect(errorCode(await api("STREAM.MSG.GET.S", { seq: 2 }))).toBe(10037);
  });

  test("is refused where it is denied", async () => {
    const { api } = await withStream({ deny_delete: true, deny_purge: true }, MIXED);
    expect(errorCode(await api("STREAM.MSG.DELETE.S", { seq: 2 }))).toBe(10057);
    expect(errorCode(await api("STREAM.PURGE.S"))).toBe(10110);
  });

  test("by a purge that is not understood removes none", async () => {
    const { api, state } = await withStream({}, MIXED);
    for (const body of ['{"keep":', "keep=1", { kep: 1 }, { keep: -1 }]) {
      expect(errorCode(await api("STREAM.PURGE.S", body))).toBe(10025);
    }
    expect(errorCode(await api("STREAM.PURGE.S", { keep: 1, seq: 1 }))).toBe(10003);
    expect((await state()).messages).toBe(5);
  });
});

describe("getting a message", () => {
  test("finds the same one through the API and directly", async () => {
    const { api, request } = await withStream({ allow_direct: true }, MIXED);
    const cases: [object, number | undefined][] = [
      [{ seq: 2 }, 2],
      [{ seq: 6 }, undefined],
      [{ last_by_subj: "s.b" }, 2],
      [{ last_by_subj: "s.*" }, 5],
      [{ last_by_subj: "s.z" }, undefined],
      [{ next_by_subj: "s.a", seq: 2 }, 3],
      [{ next_by_subj: "s.b", start_time: "2001-01-01T00:00:00Z" }, 2],
      [{ next_by_subj: "s.b", start_time: "2200-01-01T00:00:00Z" }, undefined],
    ];
    for (const [query, seq] of cases) {
      expect((await api("STREAM.MSG.GET.S", query)).message?.seq, JSON.stringify(query)).toBe(seq);
      const direct = await request("DIRECT.GET.S", query);
      expect(direct.headers?.code || direct.json(), JSON.stringify(query)).toBe(seq ?? 404);
    }
    expect((await request("DIRECT.GET.S.s.a")).string()).toBe("5");
  });

  test("gives its headers unless asked not to", async () => {
    const { api, request, publish } = await withStream({ allow_direct: true });
    await publish("s.a", "body", { Colour: "red" });
    const { message } = await api("STREAM.MSG.GET.S", { seq: 1 });
    expect([atob(message.hdrs), atob(message.data)]).toEqual(["NATS/1.0\r\nColour: red\r\n\r\n", "body"]);
    expect(Object.fromEntries((await request("DIRECT.GET.S", { seq: 1 })).headers ?? [])).toEqual({
      Colour: ["red"],
      "Nats-Stream": ["S"],
      "Nats-Subject": ["s.a"],
      "Nats-Sequence": ["1"],
      "Nats-Time-Stamp": [message.time],
    });
    expect((await request("DIRECT.GET.S", { seq: 1, no_hdr: true })).headers).toBeUndefined();
  });

  test("is refused when the request makes no sense", async () => {
    const { api, request } = await withStream({ allow_direct: true }, MIXED);
    for (const query of [{}, { seq: 1, last_by_subj: "s.a" }, { seq: -1 }]) {
      expect(errorCode(await api("STREAM.MSG.GET.S", query))).toBeOneOf([10003, 10025]);
      expect((await request("DIRECT.GET.S", query)).headers?.code).toBe(408);
    }
  });

  test("directly has no responder unless the stream allows it", async () => {
    const { request, updateStream } = await withStream({}, MIXED);
    await expect(request("DIRECT.GET.S.s.a")).rejects.toThrow(/no responders/);
    await updateStream({ allow_direct: true });
    expect((await request("DIRECT.GET.S.s.a")).string()).toBe("5");
  });
});

describe("a direct batch", () => {
  const summary = (responses: Msg[]) =>
    responses.map((m) => `${m.headers?.code || m.string()} left ${m.headers?.get("Nats-Num-Pending")}`);

  test("stops at its count or its bytes, and says how many are left", async () => {
    const { directBatch } = await withStream({ allow_direct: true }, MIXED);
    expect(summary(await directBatch({ next_by_subj: "s.a", batch: 2 }))).toEqual([
      "1 left 2",
      "3 left 1",
      "204 left 1",
    ]);
    expect(summary(await directBatch({ seq: 2, batch: 9, max_bytes: 5 }))).toEqual([
      "2 left 3",
      "3 left 2",
      "204 left 2",
    ]);
  });

  test("of many messages arrives whole and in order", async () => {
    const { directBatch } = await withStream({ allow_direct: true }, Array<string>(200).fill("s.a"));
    const responses = await directBatch({ seq: 1, batch: 1000 });
    expect(responses.slice(0, -1).map((m) => m.json())).toEqual(Array.from({ length: 200 }, (_, n) => n + 1));
  });

  test("is refused while others have the memory, and served once they have ended", async () => {
    const { createStream, publish, directBatch } = await apiClient({ memoryLimitBytes: 160 * 1024 * 1024 });
    await createStream({ allow_direct: true });
    await publish("s.a", "x".repeat(256 * 1024));
    const status = async () => (await directBatch({ seq: 1, batch: 9 })).at(-1)?.headers?.code;
    expect(new Set(await Promise.all(Array.from({ length: 60 }, status)))).toEqual(new Set([204, 429]));
    expect(await status()).toBe(204);
  });

  test("gives the last of each subject as of any sequence", async () => {
    const { directBatch } = await withStream({ allow_direct: true }, MIXED);
    const lastOfEach = async (up_to_seq: number) =>
      (await directBatch({ multi_last: ["s.*", "s.a"], up_to_seq })).slice(0, -1).map((m) => m.json());
    expect(await lastOfEach(0)).toEqual([2, 4, 5]);
    expect(await lastOfEach(4)).toEqual([2, 3, 4]);
    expect(await lastOfEach(2)).toEqual([1, 2]);
    expect((await directBatch({ multi_last: ["s.z"] }))[0]?.headers?.code).toBe(404);
  });
});
