// Numbers and times at the edges of what a Go client sends, and can read back.
import { expect, test } from "vitest";
import { isSameConfig } from "../../src/streams/api/config.js";
import { nanoseconds } from "../../src/monitor/format.js";
import { Query } from "../../src/monitor/query.js";
import { parseTime } from "../../src/support/time.js";
import { until } from "../support/server.js";
import { errorCode, withStream } from "./api-client.js";

const INT64_MAX = "9223372036854775807";
const YEAR_ONE = "0001-01-01T00:00:00Z";

test.each(["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-05:00"])(
  "a pause until %s has the longest duration left, and a year of four digits",
  async (pause_until) => {
    const { putConsumer, request } = await withStream();
    await putConsumer("C");
    for (const [subject, body] of [["PAUSE.S.C", { pause_until }], ["INFO.S.C"], ["LIST.S"]] as const) {
      const answer = (await request(`CONSUMER.${subject}`, body)).string();
      expect(answer).toContain(`"pause_remaining":${INT64_MAX}`);
      expect(answer).toContain('"pause_until":"9999-12-31T23:59:59');
    }
  },
);

test.each([
  [YEAR_ONE, YEAR_ONE, 2],
  ["0000-01-01T00:00:00+05:00", "0000-01-01T00:00:00Z", 2],
  ["1600-01-01T00:00:00Z", "1600-01-01T00:00:00Z", 2],
  ["1969-12-31T23:59:59.5Z", "1969-12-31T23:59:59.5Z", 2],
  ["2262-04-12T02:00:00+02:00", "2262-04-12T00:00:00Z", 0],
  ["9999-12-31T23:59:59-05:00", "9999-12-31T23:59:59.999999999Z", 0],
])("a start at %s is shown as %s, and finds %i messages", async (time, opt_start_time, count) => {
  const { api, putConsumer, request } = await withStream({ allow_direct: true }, ["s.a", "s.a"]);
  const consumer = await putConsumer("C", { deliver_policy: "by_start_time", opt_start_time: time });
  expect(consumer).toMatchObject({ num_pending: count, config: { opt_start_time } });
  expect(errorCode(await putConsumer("C", { ...consumer.config, description: "new" }))).toBeUndefined();
  expect((await api("STREAM.MSG.GET.S", { start_time: time })).message?.seq).toBe(count ? 1 : undefined);
  expect((await request("DIRECT.GET.S", { start_time: time })).headers?.code).toBe(count ? 0 : 404);

  const mirror = await api("STREAM.CREATE.M", { name: "M", mirror: { name: "S", opt_start_time: time } });
  expect(mirror.config.mirror.opt_start_time).toBe(opt_start_time);
  await until(async () => (await api("STREAM.INFO.M")).state.messages === count);
});

test("a pause until the year 1 is none, however it is written", async () => {
  const { api, putConsumer } = await withStream();
  await putConsumer("C", { pause_until: "9999-01-01T00:00:00Z" });
  await api("CONSUMER.PAUSE.S.C", { pause_until: "0001-01-01T01:00:00+01:00" });
  expect((await api("CONSUMER.INFO.S.C")).config).not.toHaveProperty("pause_until");
});

test("limits of the largest int64 are shown as given, and a JavaScript client can send them back", async () => {
  const { request, jsm } = await withStream();
  const limits = `"ack_wait":${INT64_MAX},"max_deliver":${INT64_MAX}`;
  const config = `{"durable_name":"C","ack_policy":"explicit",${limits}}`;
  await request("CONSUMER.CREATE.S.C", `{"stream_name":"S","config":${config}}`);
  await request("STREAM.UPDATE.S", `{"name":"S","max_msgs":${INT64_MAX}}`);
  await jsm.consumers.update("S", "C", { description: "new" });
  await jsm.streams.update("S", { description: "new" });
  expect((await request("CONSUMER.INFO.S.C")).string()).toContain(limits);
  expect((await request("STREAM.INFO.S")).string()).toContain(`"max_msgs":${INT64_MAX}`);
});

test("a configuration of format 1 still matches the request that made it", () => {
  const stored = { max_msgs: Number.MAX_SAFE_INTEGER, mirror: { name: "S" } };
  const asked = { max_msgs: 2 ** 62, mirror: { name: "S", opt_start_time: parseTime(YEAR_ONE) } };
  expect([isSameConfig(stored, asked), isSameConfig(stored, { ...asked, max_msgs: 1 })]).toEqual([
    true,
    false,
  ]);
});

test("monitoring takes and gives the largest int64", () => {
  expect(Query.ofUrl(`limit=${INT64_MAX}`).paging().limit).toBe(Number.MAX_SAFE_INTEGER);
  expect(String(nanoseconds(1e18))).toBe(INT64_MAX);
});
