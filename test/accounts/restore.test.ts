import { jetstreamManager } from "@nats-io/jetstream";
import { expect, test } from "vitest";
import { ArchiveWriter } from "../../src/streams/features/backup/archive.js";
import { account, lone } from "./support.js";

function archiveOf(count: number) {
  const writer = new ArchiveWriter({ config: {}, firstSequence: 1, lastSequence: count, lastTime: 0n });
  const content = { subject: "a", bytes: Buffer.alloc(1000), start: 0, end: 1000, headerBytes: 0 };
  for (let sequence = 1; sequence <= count; sequence++)
    writer.message({ ...content, sequence, seconds: 1, nanoseconds: 0 });
  writer.end();
  return writer.take();
}

test("a restore is held to its account's limits, and one that fails gives its room back", async () => {
  const nc = await (
    await lone(`accounts { ${account("A", "jetstream { max_file: 10000, max_streams: 2 }")} }`)
  ).as("A");
  const ask = async (subject: string, payload: string | Buffer) =>
    JSON.parse((await nc.request(subject, payload, { timeout: 30_000 })).string() || "{}");
  const restore = async (name: string, count: number) => {
    const begun = await ask(`$JS.API.STREAM.RESTORE.${name}`, JSON.stringify({ config: { name } }));
    let { error } = begun;
    for (const chunk of [archiveOf(count), ""]) error ??= (await ask(begun.deliver_subject, chunk)).error;
    return error?.description;
  };
  expect(await restore("S", 6)).toBeUndefined();
  expect(await restore("T", 6)).toMatch(/resource limits exceeded/);
  expect(await restore("T", 3)).toBeUndefined();
  expect(await restore("U", 0)).toMatch(/maximum number of streams/);
  expect(await (await jetstreamManager(nc)).streams.names().next()).toEqual(["S", "T"]);
});
