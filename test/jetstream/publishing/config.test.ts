import { expect } from "vitest";
import { PUBLISH_API_LEVEL } from "../../../src/streams/machine/publish.js";
import { API_LEVEL } from "../../../src/support/reference.js";
import { scenario, SECOND } from "./harness.js";

scenario("features that cannot go together are refused", {}, async (t) => {
  const mirror = { subjects: [], mirror: { name: "S" } };
  const faults = [
    [{ allow_msg_counter: true, discard: "new" }, 10052],
    [{ allow_msg_counter: true, retention: "interest" }, 10052],
    [{ allow_msg_counter: true, allow_msg_ttl: true }, 10052],
    [{ subject_delete_marker_ttl: SECOND / 2 }, 10052],
    [{ subject_delete_marker_ttl: SECOND, pedantic: true }, 10052],
    [{ persist_mode: "async", storage: "memory" }, 10052],
    [{ persist_mode: "async", allow_atomic: true }, 10052],
    [{ ...mirror, allow_msg_counter: true }, 10173],
    [{ ...mirror, allow_atomic: true }, 10198],
    [{ ...mirror, allow_batched: true }, 10209],
    [{ ...mirror, allow_msg_schedules: true }, 10186],
    [{ sources: [{ name: "S" }], allow_msg_schedules: true }, 10187],
  ] as const;
  for (const [config, code] of faults)
    expect((await t.put("CREATE", "T", config)).error?.err_code).toBe(code);
});

scenario("a feature sets the stream's API level, and some cannot be turned off", {}, async (t) => {
  const features = [
    ["allow_msg_ttl", true, "1", 10052],
    ["allow_msg_counter", true, "2", 10052],
    ["allow_msg_schedules", true, "2", 10052],
    ["persist_mode", "async", "2", 10052],
    ["allow_atomic", true, "2", undefined],
    ["allow_batched", true, "4", undefined],
  ] as const;
  for (const [name, value, level, code] of features) {
    const { config } = await t.put("CREATE", name, { [name]: value });
    expect(config).toMatchObject({ [name]: value, metadata: { "_nats.req.level": level } });
    expect((await t.put("UPDATE", name, {})).error?.err_code).toBe(code);
  }
});

scenario("a publish or a request may require an API level", {}, async (t) => {
  expect(PUBLISH_API_LEVEL).toBe(API_LEVEL);
  for (const subject of ["S.a", "$JS.API.STREAM.INFO.S"]) {
    expect(await t.code(subject, { "Nats-Required-Api-Level": `${API_LEVEL}` })).toBeUndefined();
    expect(await t.code(subject, { "Nats-Required-Api-Level": `${API_LEVEL + 1}` })).toBe(10185);
  }
});
