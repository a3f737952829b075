// The fuzzer's targets without the fuzzer, so that they keep up with the code, and what they found stays mended.
import { expect, test } from "vitest";
import { FILE_HEADER_BYTES, encodeFrame, SALT_BYTES, scanFrames } from "../../src/store/frames.js";
import { Bench } from "../durability/bench.js";
import { backUp, type Backup, restore } from "../sim/client/backup.js";
import * as api from "./targets/api.js";
import * as archive from "./targets/archive.js";
import * as cluster from "./targets/cluster.js";
import * as config from "./targets/config.js";
import * as leaf from "./targets/leaf.js";
import * as nats from "./targets/nats.js";
import * as store from "./targets/store.js";
import { sampleStore, Site } from "./sample-store.js";

test.each(Object.entries({ api, archive, cluster, config, leaf, nats, store }))(
  "%s passes its seeds",
  async (_, target) => {
    const seeds = await target.seeds();
    expect(seeds).not.toEqual([]);
    for (const seed of seeds) await target.fuzz(seed);
  },
);

test("a stream whose first_seq was raised above its messages is restored from its backup", async () => {
  const bench = await Bench.withStream();
  await bench.publishEach(2);
  await bench.api("STREAM.UPDATE.S", { name: "S", subjects: ["S.>"], first_seq: 100 });
  const backup = (await bench.run(backUp(bench.client, "S"))) as Backup;
  await bench.api("STREAM.DELETE.S");
  expect(await bench.run(restore(bench.client, backup))).toMatchObject({ messages: 2, last_seq: 2 });
  await bench.restart();
  expect(await bench.audit()).toEqual([]);
});

/** A server on the sample store, with each frame in one kind of file changed, under a right checksum. */
async function forged(suffix: string, change: (body: Buffer) => void) {
  const files = new Map(await sampleStore());
  const site = new Site();
  for (const [path, bytes] of files) {
    const salt = Buffer.from(bytes.subarray(FILE_HEADER_BYTES, FILE_HEADER_BYTES + SALT_BYTES));
    for (const { offset, body } of path.endsWith(suffix) ? scanFrames(salt, bytes) : []) {
      change(body);
      Buffer.concat(encodeFrame(salt, [body])).copy(bytes, offset);
    }
    site.machine.disk.write(path, bytes);
  }
  return site;
}

test("a stream whose files pass their checksums and make no sense is quarantined", async () => {
  const site = await forged(".ids", (body) => body.fill(0x7f));
  await site.world.run(site.start());
  expect(await site.world.run(site.api("STREAM.INFO.S", {}))).toMatchObject({ error: { err_code: 10194 } });
});

test("a store whose checkpoints pass their checksums and make no sense is refused, with what to do", async () => {
  const site = await forged(
    ".checkpoint",
    (body) => body.includes("{") && body.fill(0x7f, body.indexOf("{")),
  );
  await expect(site.world.run(site.start())).rejects.toMatchObject({
    code: "HOLDFAST_STORE_REFUSED",
    message: expect.stringMatching(/^Cannot open the store in \/data: .* Keep them for a report/),
  });
});
