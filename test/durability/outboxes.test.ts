import { expect, test } from "vitest";
import { MAX_BYTES } from "../../src/streams/machine/refusals.js";
import { storeFromOutbox } from "../../src/streams/outboxes.js";
import { Bench, range } from "./bench.js";

const SOURCE = { group: 1, part: 1 };
const streamOf = (bench) => bench.server.directory.streams(bench.server.accountNames[0]).get("S");

function message(position, length = 200) {
  const bytes = Buffer.from(`<${position}>`.padEnd(length, "."));
  return { position, subject: "S.a", bytes, start: 0, end: bytes.length, headerBytes: 0 };
}

function carry(bench, positions, { source = SOURCE, version = 1 } = {}) {
  const messages = positions.map((position) => message(position));
  return bench.run(storeFromOutbox(streamOf(bench).log, { source, destination: { version }, messages }));
}

async function positionsIn(bench) {
  const payloads = [];
  for (const sequence of range(1, (await bench.state()).last_seq)) payloads.push(await bench.get(sequence));
  return payloads.map((payload) => payload && Number(/\d+/.exec(payload)[0]));
}

test("each position of a source is stored once, through a power cut and a checkpoint", async () => {
  const bench = await Bench.withStream();
  await Promise.all([carry(bench, [2, 5]), carry(bench, [2, 5])]);
  await bench.cutPowerWhenQuiet();
  await bench.start();
  await carry(bench, [5, 6]);
  await bench.restart();
  expect(await carry(bench, [2, 6, 9])).toEqual({ outcome: "stored", through: 9 });
  await carry(bench, [1], { source: { group: 1, part: 2 } });
  expect(await positionsIn(bench)).toEqual([2, 5, 6, 9, 1]);
});

test("a batch stops at its first refusal, though a later message would fit", async () => {
  const bench = await Bench.withStream({ max_bytes: 1000, discard: "new" });
  const intake = await bench.run(
    storeFromOutbox(streamOf(bench).log, {
      source: SOURCE,
      destination: { version: 1 },
      messages: [message(1), message(2, 900), message(3)],
    }),
  );
  expect(intake).toEqual({ outcome: "refused", through: 1, refusal: MAX_BYTES });
  expect(await positionsIn(bench)).toEqual([1]);
});

test("a batch for an earlier version stores nothing, and says how far the source had got", async () => {
  const bench = await Bench.withStream();
  await carry(bench, [1]);
  await bench.api("STREAM.UPDATE.S", { name: "S", subjects: ["other"] });
  expect(await carry(bench, [1, 2])).toEqual({ outcome: "moved", through: 1 });
});

test("after a damaged batch, later messages are kept and still known", async () => {
  const bench = await Bench.withStream();
  for (const position of range(1, 5)) await carry(bench, [position]);
  await bench.cutPowerWhenQuiet();
  bench.acknowledged.set(3, "<3>");
  bench.flipMessage(".journal", 3);
  await bench.start();
  await carry(bench, [5, 6]);
  const positions = await positionsIn(bench);
  expect(positions.slice(0, 4)).toEqual([1, 2, undefined, 4]);
  // Nothing vouches for the last batch's sequences, so it is stored above the ceiling.
  expect(positions.slice(4).filter(Boolean)).toEqual([5, 6]);
});

test("a target forgets deleted consumers and streams after a while", async () => {
  const bench = await Bench.withStream();
  await bench.createStream({}, "DEAD");
  const dead = () => bench.server.directory.streams(bench.server.accountNames[0]).get("DEAD");
  const parts = () => [...dead().log.state.sources.all()].map(({ part }) => part);
  const dieOnce = async () => {
    await bench.createConsumer({ deliver_policy: "new", metadata: { "holdfast.dead_letter": "DEAD.s" } });
    await bench.send();
    const [{ reply }] = await bench.fetch(1);
    await bench.client.request({ subject: reply, payload: "+TERM" });
    await bench.world.sleep(500);
  };
  await bench.run(dieOnce());
  await bench.api("CONSUMER.DELETE.S.C");
  await bench.run(dieOnce());
  expect(parts()).toEqual([1, 2]);

  bench.machine.clockOffsetMs += 3_600_000;
  await bench.api("CONSUMER.DELETE.S.C");
  await bench.run(dieOnce());
  expect(parts()).toEqual([3]);

  bench.machine.clockOffsetMs += 3_600_000;
  await bench.api("STREAM.DELETE.S");
  await bench.createStream();
  bench.acknowledged.clear();
  await bench.run(dieOnce());
  await bench.restart();
  expect(parts()).toEqual([1]);
});
