// A stream is filled as `holdfast migrate` fills it, with gaps and with times that go back, and is then let go.
import { encodeRun } from "../../src/streams/features/migration/wire.js";
import type { StoredMessage } from "../../src/store/segments/stored-message.js";
import { outgoing } from "./client/visitor.js";
import type { SeededRandom } from "./platform/index.js";
import type { Site } from "./site.js";
import { demand } from "./violation.js";

const RUNS = 12;

export async function simulateImports(site: Site): Promise<void> {
  const { world } = site;
  const { random } = world;
  await site.start();
  const visitor = site.visitor({ provokes: true });
  const config = { subjects: ["S.>"], num_replicas: site.size, compression: random.pick(["none", "s2"]) };
  await visitor.create("S", { ...config, metadata: { "holdfast.migrating": "true" } });

  const sent: StoredMessage[] = [];
  const removed = new Set<number>();
  let lastSequence = 0;
  await site.underFaults(async () => {
    for (let runs = 0; runs < RUNS; runs++) {
      const from = sent.length;
      for (let left = random.integer(1, 10); left > 0; left--) sent.push(drawMessage(random, sent.at(-1)));
      const records = encodeRun(sent.slice(from)).toString("base64");
      await visitor.api("STREAM.IMPORT.S", { step: "messages", offset: 0, records });
      const { sequence } = random.pick(sent);
      removed.add(sequence);
      await visitor.api("STREAM.IMPORT.S", { step: "remove", seqs: [sequence] });
      await world.sleep(random.spread(1, 4000));
    }
    lastSequence = sent.at(-1)!.sequence + random.pick([0, 1e6]);
    await visitor.api("STREAM.IMPORT.S", {
      step: "end",
      last_seq: lastSequence,
      last_ts: "2020-01-01T00:00:00Z",
    });
    await site.reserve("S");
    await visitor.api("STREAM.UPDATE.S", { name: "S", ...config });
  });
  await site.strike();

  const expected = sent
    .filter(({ sequence }) => !removed.has(sequence))
    .map(({ sequence, seconds, nanoseconds, bytes }) => [
      sequence,
      seconds * 1000 + nanoseconds / 1e6,
      bytes,
    ]);
  const found = (await visitor.messages("S")).map(({ sequence, timeMs, payload }) => [
    sequence,
    timeMs,
    payload,
  ]);
  demand(
    found.join() === expected.join(),
    `the stream has ${found.join(" ")}, and not ${expected.join(" ")}`,
  );
  const { seq = 0 } = await visitor.insist(outgoing("S.a"));
  demand(seq > lastSequence, `sequence ${seq} was given out again`);
}

function drawMessage(random: SeededRandom, previous: StoredMessage | undefined): StoredMessage {
  const sequence = (previous?.sequence ?? 0) + random.pick([1, 1, 1, 2, 5000, 2 ** 33]);
  const seconds = (previous?.seconds ?? 1_500_000_000) + random.integer(-2, 3);
  const bytes = Buffer.from(`${sequence}`.padEnd(random.integer(1, 200), "."));
  const nanoseconds = 1e6 * random.integer(0, 999);
  return {
    sequence,
    seconds,
    nanoseconds,
    subject: "S.a",
    bytes,
    start: 0,
    end: bytes.length,
    headerBytes: 0,
  };
}
