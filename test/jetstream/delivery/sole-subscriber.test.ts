// A delivery to a subject's only subscriber passes by the router, unless the server is tracing.
import { describe, expect, test } from "vitest";
import { connectLine, rawClient } from "../../nats/harness.js";
import { jetstreamClient, testClient, testServer, until } from "../../support/server.js";
import { apiClient, headersOf } from "../api-client.js";
import { eventually, range, setUp } from "./harness.js";

async function subscriber({ url }, lines: string, options = {}) {
  const raw = await rawClient({ port: Number(new URL(url).port) });
  expect(await raw.exchange(connectLine(options) + lines)).toBe("");
  return raw;
}

/** All that the client is sent, up to a payload. */
async function through(raw, payload: string) {
  let heard = "";
  await until(async () => (heard += await raw.exchange()).includes(`${payload}\r\n`));
  return heard;
}

describe.each([
  ["ASCII", "S", "C", "s"],
  ["non-ASCII", "Größe", "消費者😀", "日本.é"],
  ["long non-ASCII", "é".repeat(100), "日".repeat(80), "ü".repeat(300)],
])("with %s names", (_, stream, consumer, prefix) => {
  test.each([true, false])(
    "a sole subscriber gets the same bytes as one of two (headers: %s)",
    async (headers) => {
      const t = await apiClient();
      const created = await t.api(`STREAM.CREATE.${stream}`, { name: stream, subjects: [`${prefix}.>`] });
      expect(created.error).toBeUndefined();
      await t.publish(`${prefix}.plain`, "één");
      await t.publish(`${prefix}.empty`);
      await t.publish(`${prefix}.headed`, "two", { Colour: "grün" });
      await t.publish(`${prefix}.bare`, "", { Colour: "red" });
      await t.publish(`${prefix}.large`, "x".repeat(100_000), { Colour: "blue" });
      await t.nc.request(`${prefix}.status`, "status", { headers: headersOf({ Status: "404" }) });
      await t.publish(`${prefix}.last`, "the end");

      const target = `out.${prefix}`;
      const raw = await subscriber(t.server, `SUB ${target} 1\r\n`, { headers });
      async function replay() {
        const config = { durable_name: consumer, ack_policy: "explicit", deliver_subject: target };
        const made = await t.api(`CONSUMER.CREATE.${stream}.${consumer}`, { stream_name: stream, config });
        expect(made.error).toBeUndefined();
        const heard = await through(raw, "the end");
        await t.api(`CONSUMER.DELETE.${stream}.${consumer}`);
        return heard;
      }
      const alone = await replay();
      const second = await subscriber(t.server, `SUB ${target} 1\r\n`, { headers });
      expect(await replay()).toBe(alone);
      expect(await through(second, "the end")).toBe(alone);
      expect(alone).toContain(`MSG ${prefix}.plain 1 $JS.ACK.${stream}.${consumer}.1.1.1.`);
      expect(alone.includes("Colour: grün")).toBe(headers);
    },
  );
});

test("a subscription with a maximum gets no more, and the rest are kept for the next", async () => {
  const t = await setUp();
  await t.publish(range(1, 10));
  const raw = await subscriber(t.server, "SUB out 1\r\nUNSUB 1 3\r\n");
  await t.consumer({ deliver_subject: "out" });
  const heard = await through(raw, "\r\n3");
  const next = t.listen("out");
  await eventually(() => next.seen().toSorted((a, b) => Number(a) - Number(b))).toEqual(
    range(4, 10).map(String),
  );
  expect((heard + (await raw.exchange())).match(/^MSG /gm)).toHaveLength(3);
});

test("deliveries count towards a maximum that is set after them", async () => {
  const t = await setUp();
  const raw = await subscriber(t.server, "SUB out 1\r\n");
  await t.consumer({ deliver_subject: "out" });
  await t.publish(["first", "second"]);
  await through(raw, "second");
  await raw.exchange("UNSUB 1 3\r\n");
  await t.publish(["third", "fourth"]);
  const heard = await through(raw, "third");
  await eventually(t.listen("out").seen).toEqual(["fourth"]);
  expect((heard + (await raw.exchange())).match(/^MSG /gm)).toHaveLength(1);
});

test("a sole subscriber is not given a subject that its user is denied", async () => {
  const server = await testServer({
    authorization: {
      users: [
        { user: "admin", password: "a" },
        { user: "reader", password: "r", permissions: { subscribe: { deny: ["s.secret"] } } },
      ],
    },
  });
  const { js, jsm } = await jetstreamClient(server, { user: "admin", pass: "a" });
  await jsm.streams.add({ name: "S", subjects: ["s.>"] });
  for (const subject of ["s.open", "s.secret", "s.last"]) await js.publish(subject);
  const reader = await testClient(server, { user: "reader", pass: "r" });
  const heard: string[] = [];
  reader.subscribe("*.*", { callback: (_, message) => void heard.push(message.subject) });
  await reader.flush();
  await jsm.consumers.add("S", { durable_name: "C", ack_policy: "explicit" });
  reader.publish("$JS.API.CONSUMER.MSG.NEXT.S.C", "3", { reply: "out.c" });
  await until(() => heard.includes("s.last"));
  expect(heard.filter((subject) => subject.startsWith("s."))).toEqual(["s.open", "s.last"]);
});
