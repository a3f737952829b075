// A direct get of a key is answered at once if nothing that its client asked before is unanswered.
import { expect, test } from "vitest";
import { apiClient, withStream } from "./api-client.js";

const DIRECT = { allow_direct: true };

test("a get sees the purge that its client sent just before, and not the one just after", async () => {
  const t = await withStream(DIRECT, ["s.a", "s.b"]);
  const get = (key: string) => t.request(`DIRECT.GET.S.${key}`);
  const [before, , purged, kept] = await Promise.all([
    get("s.a"),
    t.api("STREAM.PURGE.S", { filter: "s.a" }),
    get("s.a"),
    get("s.b"),
  ]);
  expect([before.string(), purged.headers.code, kept.string()]).toEqual(["1", 404, "2"]);
});

test.each([
  ["no headers", "s.a", undefined],
  ["stored headers", "s.a", { Colour: "grün", Filler: "f".repeat(300) }],
  ["a non-ASCII key", "s.größe.日本😀", undefined],
  ["long headers and a long non-ASCII key", `s.${"日".repeat(1000)}`, { Filler: "f".repeat(6000) }],
])("values of any size with %s are answered whole", async (_, key, fields) => {
  const t = await withStream(DIRECT);
  // Answers of up to 8 KiB share a buffer, so small ones follow large ones.
  for (const size of [0, 5000, 7, 7700, 8000, 8050, 8191, 8192, 8193, 100_000, 20]) {
    const value = `<${size}>`.repeat(size).slice(0, size);
    const { seq } = await t.publish(key, value, fields);
    const { message } = await t.api("STREAM.MSG.GET.S", { seq });
    const answers = await Promise.all([
      t.request(`DIRECT.GET.S.${key}`),
      t.request(`DIRECT.GET.S.${key}`),
      t.request("DIRECT.GET.S", { last_by_subj: key }),
    ]);
    for (const answer of answers) {
      expect(answer.string()).toBe(value);
      expect(
        Object.fromEntries(answer.headers.keys().map((name) => [name, answer.headers.get(name)])),
      ).toEqual({
        ...fields,
        "Nats-Stream": "S",
        "Nats-Subject": key,
        "Nats-Sequence": String(seq),
        "Nats-Time-Stamp": message.time,
      });
    }
  }
});

test("a key is not answered for unless the stream allows direct gets", async () => {
  const t = await withStream({ allow_direct: false }, ["s.a"]);
  await expect(t.request("DIRECT.GET.S.s.a")).rejects.toThrow(/no responders/);
});

test("gets of a large value take turns, and so do not overrun max_pending", async () => {
  const t = await apiClient({ maxPayloadBytes: 8 * 1024 * 1024 });
  await t.createStream({ ...DIRECT, storage: "memory" });
  await t.publish("s.a", "x".repeat(5_000_000));
  const answers = await Promise.all(Array.from({ length: 16 }, () => t.request("DIRECT.GET.S.s.a")));
  expect(answers.map(({ data }) => data.length)).toEqual(Array(16).fill(5_000_000));
});
