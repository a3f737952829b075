// Text that is not well formed: half of a surrogate pair in JSON, and bytes that are not UTF-8 in a subject.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test, vi } from "vitest";
import { check } from "../../../src/cli/offline/check.js";
import { startServer } from "../../../src/index.js";
import { ArchiveWriter } from "../../../src/streams/features/backup/archive.js";
import { parseJson } from "../../../src/support/json.js";
import { Bench } from "../../durability/bench.js";
import { unpack } from "../../fixtures/contents.js";
import { restore } from "../../sim/client/backup.js";
import { outgoing } from "../../sim/client/visitor.js";
import { World } from "../../sim/platform/index.js";
import { Site } from "../../sim/site.js";
import { Trace } from "../../sim/trace.js";
import { temporaryFolder } from "../../support/server.js";

const HALF = "😀".slice(0, 1);

test.each([
  [String.raw`"a\ud83d"`, "a\ufffd"],
  [String.raw`"\uDE00\uD83D\uDE00\ud83d"`, "\ufffd😀\ufffd"],
  [String.raw`"\\ud83d\ude00"`, "\\ud83d\ufffd"],
  [String.raw`{"\ud83d":["\\\ud83d"]}`, { "\ufffd": ["\\\ufffd"] }],
])("the JSON %s is read as well formed", (json, value) => {
  expect(parseJson(json)).toEqual(value);
});

test("a filter that is cut inside an emoji counts, delivers and forgets the same messages", async () => {
  const bench = await Bench.withStream({ max_msgs: 2, metadata: { [HALF]: HALF } });
  await bench.publish({ subject: `S.${HALF}` });
  await bench.createConsumer({ filter_subjects: [`S.${HALF}`] });
  await bench.publish({ subject: "S.other" });
  await bench.publish({ subject: `S.${HALF}` });
  const info = { num_pending: 1, config: { filter_subjects: ["S.\ufffd"] } };
  expect(await bench.api("CONSUMER.INFO.S.C")).toMatchObject(info);
  expect((await bench.api("STREAM.INFO.S")).config.metadata).toMatchObject({ "\ufffd": "\ufffd" });
  expect(await bench.consume(5)).toEqual([3]);
  await bench.restart();
  expect(bench.failures).toEqual([]);
});

test("an archive's subjects become UTF-8, and one with an empty token is matched alike everywhere", async () => {
  const writer = new ArchiveWriter({ config: {}, firstSequence: 1, lastSequence: 3, lastTime: 1n });
  const body = { seconds: 1, nanoseconds: 0, bytes: Buffer.from("x"), start: 0, end: 1, headerBytes: 0 };
  // The writer takes only text, so the byte that is not UTF-8 is put in as the subject is encoded.
  const write = vi.spyOn(Buffer.prototype, "write");
  write.mockImplementationOnce(function (this: Buffer, _: string, at: number) {
    return Buffer.from("S.\xff", "latin1").copy(this, at);
  } as never);
  for (const [at, subject] of ["S.é", "S.", "S.a"].entries())
    writer.message({ ...body, sequence: at + 1, subject });
  write.mockRestore();
  writer.end();
  const bench = new Bench();
  await bench.start();
  const config = { name: "S", subjects: ["S.>"] };
  await bench.run(
    restore(bench.client, { config, state: { messages: 3, last_seq: 3 }, archive: writer.take() }),
  );

  const expected = { "Nats-Expected-Last-Subject-Sequence": 1 };
  expect(await bench.publish({ subject: "S.\ufffd", headers: expected })).toMatchObject({ seq: 4 });
  await bench.createConsumer({ filter_subject: "S.*" });
  await bench.api("STREAM.MSG.DELETE.S", { seq: 2, no_erase: true });
  expect(await bench.consume(5)).toEqual([1, 3, 4]);
});

test.each([{ serverName: HALF }, { authorization: { token: HALF } }, { accounts: { [HALF]: {} } }])(
  "the options %j are refused",
  async (options) => {
    await expect(startServer({ port: 0, ...options })).rejects.toThrow(TypeError);
  },
);

function unpacked(name: string): string {
  const folder = temporaryFolder();
  unpack(fileURLToPath(new URL(name, import.meta.url)), folder);
  return folder;
}

test("a store on which such a filter stopped Holdfast 0.1.0 passes its check", async () => {
  vi.spyOn(process.stdout, "write").mockReturnValue(true);
  expect(await check([unpacked("standalone"), "--json"])).toBe(0);
});

test.each([[["standalone"]], [["n1", "n2", "n3"]]])("the stores %j open, and go on", async (stores) => {
  const world = new World(1);
  const site = new Site(world, stores.length, new Trace(world, undefined));
  for (const [at, folder] of stores.map(unpacked).entries()) {
    for (const path of readdirSync(folder, { recursive: true, encoding: "utf8" })) {
      const file = join(folder, path);
      if (statSync(file).isFile())
        world.machine(site.hosts[at]!).disk.write(`/data/${path}`, readFileSync(file));
    }
  }
  const visitor = site.visitor();
  async function visit(sequence: number) {
    await site.start();
    expect(await visitor.api("STREAM.INFO.S")).toMatchObject({
      state: { messages: 1, last_seq: sequence - 1 },
    });
    expect(await visitor.insist(outgoing("u.ab\ufffd"))).toMatchObject({ seq: sequence });
    expect(await visitor.api("CONSUMER.LIST.S")).toMatchObject({
      consumers: [
        { name: "C", num_pending: 1 },
        { name: "n\ufffd", num_pending: 1 },
      ],
    });
  }
  await world.run(visit(3));
  await world.run(visit(4));
});
