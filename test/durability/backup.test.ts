import { expect, test } from "vitest";
import { ArchiveWriter } from "../../src/streams/features/backup/archive.js";
import { crc32c } from "../../src/support/crc32c.js";
import { backUp, restore } from "../sim/client/backup.js";
import { statusOf } from "../sim/client/jetstream.js";
import { Bench, range } from "./bench.js";

const CONFIG = { name: "S", subjects: ["S.>"] };

async function backedUp() {
  const bench = await Bench.withStream();
  await bench.publishTogether(range(1, 100).map((at) => ({ bytes: 2000, headers: { "Nats-Msg-Id": at } })));
  return { bench, backup: await bench.run(backUp(bench.client, "S")) };
}

async function emptyServer() {
  const bench = new Bench();
  await bench.start();
  return bench;
}

function archiveOf(sequences, { lastSequence = 100, subject = "S.a", consumers = [] } = {}) {
  const writer = new ArchiveWriter({ config: CONFIG, firstSequence: 1, lastSequence, lastTime: 0n });
  const bytes = Buffer.from("hello");
  for (const sequence of sequences)
    writer.message({
      sequence,
      seconds: 1_600_000_000,
      nanoseconds: sequence,
      subject,
      bytes,
      start: 0,
      end: 5,
      headerBytes: 0,
    });
  for (const consumer of consumers) writer.consumer(consumer);
  writer.end();
  return writer.take();
}

test("the envelope's checksum is CRC-32C", () => {
  expect(crc32c(Buffer.from("123456789"))).toBe(0xe3069283);
});

test.each([
  ["the first", 1, 4096],
  ["one within a window that never fills", 3, 2 ** 20],
])("a backup is not called complete if a chunk goes unacknowledged: %s", async (_name, lost, window_size) => {
  const { bench } = await backedUp();
  let count = 0;
  const ended = new Promise((resolve) =>
    bench.client.subscribe("chunks", (chunk) => {
      if (chunk.payload.length === 0) resolve(statusOf(chunk));
      else if (++count !== lost) bench.client.publish({ subject: chunk.reply, payload: "" });
    }),
  );
  await bench.api("STREAM.SNAPSHOT.S", { deliver_subject: "chunks", chunk_size: 1024, window_size });
  expect(await bench.world.run(ended, 60_000)).toMatch(/^408/);
});

test("another server gets the messages, their gaps and times, the ids, and each consumer's unacknowledged work", async () => {
  const { bench } = await backedUp();
  await bench.createConsumer();
  await bench.consume(5);
  await bench.fetch(3);
  for (const seq of [1, 50, 100]) await bench.api("STREAM.MSG.DELETE.S", { seq, no_erase: true });
  const backup = await bench.run(backUp(bench.client, "S"));

  const other = await emptyServer();
  expect(await other.run(restore(other.client, backup, 999))).toEqual(await bench.state());
  await other.cutPowerWhenQuiet();
  await other.start();
  for (const seq of [2, 49, 99])
    expect(await other.api("STREAM.MSG.GET.S", { seq })).toEqual(
      await bench.api("STREAM.MSG.GET.S", { seq }),
    );
  expect(await other.api("CONSUMER.INFO.S.C")).toMatchObject({
    ack_floor: { stream_seq: 5 },
    num_ack_pending: 3,
    num_pending: 90,
  });
  await other.world.advance(31_000);
  expect(await other.consume(4)).toEqual([6, 7, 8, 9]);
  expect(await other.publish({ headers: { "Nats-Msg-Id": 50 } })).toMatchObject({ seq: 50, duplicate: true });
  expect((await other.publish()).seq).toBe(101);
});

test("a backup is the stream as it was when asked for, and goes no faster than it is acknowledged", async () => {
  const { bench, backup: undisturbed } = await backedUp();
  await bench.restart();
  const chunks = [];
  bench.client.subscribe("chunks", (chunk) => chunks.push(chunk));
  await bench.api("STREAM.SNAPSHOT.S", { deliver_subject: "chunks", chunk_size: 8192, window_size: 16_384 });
  await bench.api("STREAM.PURGE.S");
  await bench.publishEach(20);
  await bench.world.advance(5000);
  expect(chunks).toHaveLength(2);
  for (let at = 0; chunks[at].payload.length > 0; at++) {
    bench.client.publish({ subject: chunks[at].reply, payload: "" });
    await bench.world.advance(100);
  }
  expect(Buffer.concat(chunks.map(({ payload }) => payload)).equals(undisturbed.archive)).toBe(true);
  expect(bench.files(".segment").length).toBeLessThan(3);
});

test("a backup that meets a damaged block fails, and the next is whole without what was lost", async () => {
  const { bench } = await backedUp();
  await bench.stop();
  bench.flipMessage(".segment", 70);
  await bench.start();
  expect(await bench.run(backUp(bench.client, "S"))).toMatch(/^500 .*damaged/);
  expect((await bench.run(backUp(bench.client, "S"))).state.messages).toBe(99);
});

test("an archive that is not whole, not valid or not ours is refused by name, and leaves nothing", async () => {
  const { backup } = await backedUp();
  const { archive } = backup;
  const flipped = Buffer.from(archive);
  flipped[100_000] ^= 1;
  const frames = [];
  for (let at = 10; at < archive.length; at += 4 + archive.readUIntLE(at + 1, 3)) frames.push(at);
  const position = { consumerSequence: 0, streamSequence: 0, unacknowledged: [] };
  const cases = [
    [Buffer.alloc(0), /cut short/],
    [archive.subarray(0, -1), /cut short/],
    [flipped, /damaged/],
    // Without the frame of ids.
    [Buffer.concat([archive.subarray(0, frames[2]), archive.subarray(frames[3])]), /a part of it is missing/],
    [Buffer.concat([archive, Buffer.from("x")]), /follows its end/],
    [Buffer.from("\xff\x06\0\0S2sTwO....", "latin1"), /made by nats-server/],
    [Buffer.from("some other file"), /not a Holdfast backup/],
    [archiveOf([2, 1]), /sequence 1 is out of order/],
    [archiveOf([101]), /sequence 101 is out of order/],
    [archiveOf([1], { subject: "a\r\nb" }), /bad subject/],
    [archiveOf([1], { consumers: [{ config: { name: "a.b" }, created: 0n, position }] }), /consumer "a.b"/],
  ];
  const bench = await emptyServer();
  for (const [bytes, error] of cases) {
    expect(await bench.run(restore(bench.client, { ...backup, archive: bytes }))).toMatch(error);
    expect((await bench.api("STREAM.NAMES")).total).toBe(0);
  }
  await bench.world.advance(1000);
  expect(bench.files(".segment")).toEqual([]);
  await bench.stop();
});

test("a stream being restored has no claim to its name, and a client that goes silent leaves nothing", async () => {
  const { bench, backup } = await backedUp();
  expect(await bench.run(restore(bench.client, backup))).toMatch(/already in use/);
  await bench.api("STREAM.DELETE.S");
  const create = (at) =>
    at === backup.archive.length &&
    bench.client.request({ subject: "$JS.API.STREAM.CREATE.S", payload: '{"name":"S"}' });
  expect(await bench.run(restore(bench.client, backup, 50_000, create))).toMatch(/already in use/);
  expect((await bench.state()).messages).toBe(0);

  await bench.api("STREAM.DELETE.S");
  void restore(bench.client, backup, 50_000, (at) => at > 100_000 && new Promise(() => {}));
  await bench.world.advance(5000);
  expect([bench.files(".segment").length > 0, (await bench.api("STREAM.NAMES")).total]).toEqual([true, 0]);
  await bench.world.advance(30_000);
  expect(bench.files(".segment")).toEqual([]);
});

test("an archive that another program writes keeps its sequences, and its consumer is never ahead of them", async () => {
  const bench = await emptyServer();
  const advisories = [];
  bench.client.subscribe("$JS.EVENT.ADVISORY.STREAM.>", ({ subject }) =>
    advisories.push(subject.split(".")[4]),
  );
  const position = {
    consumerSequence: 9,
    streamSequence: 9e9,
    unacknowledged: [
      [7, 2, 1, 1, 0, "due"],
      [8, 3, 1, 1, 0, "due"],
    ],
  };
  const consumers = [{ config: { durable_name: "C", ack_policy: "explicit" }, created: 0n, position }];
  const archive = archiveOf([3, 7, 900], { lastSequence: 5e9, consumers });
  expect(await bench.run(restore(bench.client, { config: CONFIG, state: {}, archive }))).toMatchObject({
    messages: 3,
    first_seq: 3,
    first_ts: "2020-09-13T12:26:40.000000003Z",
    last_seq: 5e9,
  });
  expect((await bench.publish()).seq).toBe(5e9 + 1);
  expect(await bench.consume(10)).toEqual([7, 5e9 + 1]);
  await bench.run(backUp(bench.client, "S"));
  expect(advisories).toEqual([
    "RESTORE_CREATE",
    "CREATED",
    "RESTORE_COMPLETE",
    "SNAPSHOT_CREATE",
    "SNAPSHOT_COMPLETE",
  ]);
});
