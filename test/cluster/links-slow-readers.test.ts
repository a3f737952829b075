import "../../src/protocols/stan/front-end.js";
import { expect, test } from "vitest";
import { encode, ProtobufFields } from "../../src/protocols/stan/wire.js";
import { backUp } from "../sim/client/backup.js";
import { range, RELAY, statusOf, withServers } from "./links-servers.js";

const OPTIONS = { maxPendingBytes: 256 * 1024, maxPayloadBytes: 128 * 1024, streamingClusterId: "test" };
const COUNT = 200;
const payloadOf = (number: number) => String(number).padEnd(8192);
const numbersIn = (got) =>
  got.filter(({ payload }) => payload.length > 0).map(({ payload }) => parseInt(payload));

/** A stream on n1 that holds six times `max_pending`. */
async function fill({ connect }) {
  const admin = await connect("n1");
  await admin.api("STREAM.CREATE.S", {
    name: "S",
    subjects: ["s"],
    allow_direct: true,
    placement: { tags: ["n1"] },
  });
  await Promise.all(
    range(COUNT).map((number) => admin.request({ subject: "s", payload: payloadOf(number) })),
  );
  return admin;
}

/** It reads in snatches, for longer in all than any request between nodes may take. */
async function readSlowly({ world, until }, reader, isDone) {
  for (let snatch = 0; snatch < 4; snatch++) {
    reader.socket.pause();
    await world.sleep(4000);
    reader.socket.resume();
    await world.sleep(2);
  }
  await until(() => isDone() || reader.closed);
  expect(reader.closed).toBe(false);
}

const consumer = (admin, name, config) =>
  admin.api(`CONSUMER.CREATE.S.${name}`, { stream_name: "S", config: { name, ...config } });
const ack_wait = 600e9;

const readings = {
  "a push consumer": (admin) =>
    consumer(admin, "C", { durable_name: "C", ack_policy: "explicit", ack_wait, deliver_subject: "out" }),
  "an ordered consumer": (admin) =>
    consumer(admin, "C", { ack_policy: "none", mem_storage: true, max_deliver: 1, deliver_subject: "out" }),
  "a pull": async (admin, reader) => {
    await consumer(admin, "C", { durable_name: "C", ack_policy: "explicit", ack_wait });
    await admin.flush();
    reader.publish({ subject: "$JS.API.CONSUMER.MSG.NEXT.S.C", payload: `{"batch":${COUNT}}` }, "out");
  },
  "a batch of direct gets": (_, reader) =>
    reader.publish({ subject: "$JS.API.DIRECT.GET.S", payload: `{"seq":1,"batch":${COUNT}}` }, "out"),
};

test.each(Object.keys(readings).flatMap((reading) => ["n2", RELAY].map((node) => [reading, node])))(
  "%s waits for a slow reader on %s",
  (reading, node) =>
    withServers(OPTIONS, async (cluster) => {
      const admin = await fill(cluster);
      const reader = await cluster.connect(node);
      const got = reader.collect("out");
      await reader.flush();
      reader.socket.pause();
      await cluster.world.sleep(50);
      await readings[reading](admin, reader);
      await readSlowly(cluster, reader, () => numbersIn(got).length >= COUNT);
      expect(numbersIn(got)).toEqual(range(COUNT));
      expect(got.map(statusOf)).not.toContain("503");
    }),
);

test("a reader that has stopped holds all of its consumers, and nobody else's", () =>
  withServers(OPTIONS, async (cluster) => {
    const admin = await fill(cluster);
    const [stopped, other] = [await cluster.connect("n2"), await cluster.connect("n2")];
    const got = range(20).map((number) => stopped.collect(`out.${number}`));
    const others = other.collect("other");
    await stopped.flush();
    stopped.socket.pause();
    for (const number of range(20)) {
      await consumer(admin, `C${number}`, {
        ack_policy: "none",
        deliver_subject: `out.${number}`,
        deliver_policy: "by_start_sequence",
        opt_start_seq: COUNT - 29,
      });
      await cluster.world.sleep(100);
    }
    await consumer(admin, "OTHER", { ack_policy: "none", deliver_subject: "other" });
    await cluster.world.sleep(1000);
    expect(others.length).toBe(COUNT);
    stopped.socket.resume();
    await cluster.until(() => got.every(({ length }) => length === 30) || stopped.closed);
    expect(got.map(({ length }) => length)).toEqual(got.map(() => 30));
  }));

test("a consumer goes on for another client once its slow reader has gone", () =>
  withServers(OPTIONS, async (cluster) => {
    const admin = await fill(cluster);
    const [first, second] = [await cluster.connect("n2"), await cluster.connect("n2")];
    first.collect("out");
    await first.flush();
    first.socket.pause();
    await readings["a push consumer"](admin);
    await cluster.world.sleep(1000);
    const got = second.collect("out");
    await cluster.until(() => numbersIn(got).at(-1) === COUNT);
    expect(numbersIn(got).at(-1)).toBe(COUNT);
  }));

test.each(["n1", "n2"])("a backup waits for a slow reader on %s", (node) =>
  withServers(OPTIONS, async (cluster) => {
    const admin = await fill(cluster);
    for (const _ of range(20))
      await admin.request({ subject: "s", payload: cluster.world.random.bytes(65_536) });
    const reader = await cluster.connect(node);
    const subscribe = reader.subscribe.bind(reader);
    reader.subscribe = (...args) => (reader.socket.pause(), subscribe(...args));
    const backup = backUp(reader, "S", { chunk_size: 32_768 });
    await cluster.world.sleep(4000);
    reader.socket.resume();
    expect(await backup).toHaveProperty("archive");
  }),
);

test.each(["n1", "n2", "n3"])("NATS Streaming waits for a slow reader on %s", (node) =>
  withServers(OPTIONS, async (cluster) => {
    const reader = await cluster.connect(node);
    const ask = async (subject, fields) =>
      new ProtobufFields((await reader.request({ subject, payload: encode(fields) })).payload);
    reader.subscribe("beat", ({ reply }) => reader.publish({ subject: reply, payload: "" }));
    await ask("_STAN.discover.test", [
      [1, "me"],
      [2, "beat"],
    ]);
    for (const number of range(COUNT))
      await ask("_STAN.pub.test.log", [
        [1, "me"],
        [2, `id${number}`],
        [3, "log"],
        [5, payloadOf(number)],
      ]);
    const got = reader.collect("out");
    await reader.flush();
    reader.socket.pause();
    const fromFirst = [
      [1, "me"],
      [2, "log"],
      [4, "out"],
      [5, COUNT],
      [6, 600],
      [10, 4],
    ];
    reader.publish({ subject: "_STAN.sub.test", payload: encode(fromFirst) }, "answer");
    await cluster.world.sleep(4000);
    reader.socket.resume();
    await cluster.until(() => got.length >= COUNT || reader.closed);
    expect(got.map(({ payload }) => new ProtobufFields(payload).sequence(1))).toEqual(range(COUNT));
  }),
);
